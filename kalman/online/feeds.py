"""The sensors that a stream has been fed through, each with its scratch and the memory of its last reading."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.channel import Channel
from ..inference.engine import Engine
from ..inference.layout import sensors_blueprint
from ..inference.measurement import SMALL
from ..inference.series import has_sizes
from ..kernels import arguments as brought
from ..kernels.gate import split_counters
from ..kernels.stream import connect
from ..lazy import cached_property
from ..observe import Normal, Observation

MOST_FEEDS = 64
"""A stream forgets the sensors that it has used least lately, beyond so many sets."""


def plain_normal(observation: Any, n: int) -> tuple[int | None, dict[str, Any]] | None:
    """If an observation is a `Normal` of constants, return how many elements it has if it says, and its values.

    A kernel reads those as it reads a call's keywords, so a new such sensor needs no setting up.
    """
    if type(observation) is not Normal or observation.angles or type(observation.offset) is not float:
        return None
    H, R = observation.H, observation.R
    values, m = {"R": R, "offset": observation.offset}, None
    if H is not None:
        if type(H) is not np.ndarray or H.ndim > 2 or H.shape[-1] != n or len(H) > SMALL:
            return None
        values["H"], m = H, len(H) if H.ndim == 2 else 1
    if type(R) is float:
        return m, values
    is_constant = type(R) is np.ndarray and R.ndim <= 2 and len(R) <= SMALL and m in (None, len(R))
    return (len(R), values) if is_constant else None


class Feed:
    """One channel of a stream.

    Attributes:
        rows: The keywords that it was set up for, which every call must bring. Its context is the last update's.
        memory: As `kernels.arguments` lays it out. Sensors that read the same share it, and so share a gate.
    """

    def __init__(self, engine: Engine, channel: Channel, rows: dict[str, Any], memory: Array | None = None) -> None:
        self.channel, self.rows, self.n, shape = channel, rows, engine.system.n, channel.shape
        counters = shape.counters
        self.memory = (
            np.zeros(brought.memory_size(shape.m, self.n, shape.correlated, counters)) if memory is None else memory
        )
        if channel is engine.channel:
            self._scratch = engine.scratch
            self.address = connect.call(engine.scratch.address, channel.values.address, self.memory)
            return
        self.sensors = sensors = sensors_blueprint(engine.layout, shape).build()
        sensors.stream.own, sensors.stream.memory, self.address = channel.values, self.memory, sensors.address
        if channel.measurement.is_nonlinear or channel.measurement.own:
            channel.add_users_code(sensors, rows)

    @cached_property
    def sensors(self) -> Any:
        """Its scratch."""
        return self._scratch.sensors

    def reads_the_same(self, channel: Channel) -> bool:
        """Say whether another channel's sensors differ from these in their noise and offset at most."""
        mine, theirs = self.channel.measurement, channel.measurement
        if (mine.families, mine.spans, self.channel.shape.correlated) != (
            theirs.families,
            theirs.spans,
            channel.shape.correlated,
        ):
            return False
        return all(a.H is b.H or np.array_equal(a.H, b.H) for a, b in zip(mine.sensors, theirs.sensors, strict=True))

    def has_row(self, t: int) -> bool:
        """Say whether the sensors' own tables reach row t."""
        return not 0 < self.channel.values.rows <= t

    def require_row(self, t: int) -> None:
        """Refuse a row beyond the end of those tables."""
        if not self.has_row(t):
            values = self.channel.values
            raise ValueError(
                f"the model has {values.what_varies} for {values.rows} rows only, and this is row {t}. "
                "Pass later ones by keyword"
            )

    def vector(self, which: int, memory: Array | None = None) -> Array:
        """Return a view of one of the remembered vectors."""
        start = brought.VECTORS + which * self.channel.m
        return (self.memory if memory is None else memory)[start : start + self.channel.m]

    @property
    def counters(self) -> list[Array]:
        """Views of what the gate remembers: each sensor's streak and probation, and each innovation and variance."""
        k, m = len(self.channel.measurement.sensors), self.channel.m
        counters = self.memory[brought.memory_size(m, self.n, self.channel.shape.correlated, 0) :]
        return split_counters(counters, k, m)

    def values_brought(self, memory: Array | None = None) -> dict[str, Array]:
        """Return a copy of the values that came with the remembered reading, by the names that the kernel reads."""
        memory, m, n = self.memory if memory is None else memory, self.channel.m, self.n
        has, matrices = int(memory[brought.BROUGHT]), memory[brought.VECTORS + brought.MATRICES * m :]
        places = {
            "H": (brought.HAS_H, matrices[: m * n].reshape(m, n)),
            "offset": (brought.HAS_OFFSET, self.vector(brought.OFFSET, memory)),
            "R": (brought.HAS_NOISE, self.vector(brought.VARIANCE, memory)),
            "size": (brought.HAS_SIZE, self.vector(brought.SIZE, memory)),
        }
        if has & brought.HAS_MATRIX_R:
            places["R"] = brought.HAS_NOISE, matrices[m * n : m * (n + m)].reshape(m, m)
        return {name: value.copy() for name, (bit, value) in places.items() if has & bit}

    def set_context(self, context: Any) -> None:
        """Pass the context of the call in hand, if it has one, on to the sensors' functions."""
        if context is not None:
            self.channel.set_context(context)
            self.sensors.stream.context = brought.HAS_CONTEXT

    def recall_context(self) -> None:
        """Go back to the context of the last update."""
        if "context" in self.rows:
            self.channel.set_context(self.rows["context"])
            self.sensors.stream.context = 0


def values_of(channel: Channel, rows: dict[str, Any]) -> dict[str, Array]:
    """Check one row of keywords, and return them as the values that the kernel reads."""
    measurement, values = channel.measurement, {}
    if "H" in rows or "X" in rows:
        values["H"] = measurement.design(rows)[0]
    if "offset" in rows:
        values["offset"] = measurement.offset(rows)[0]
    if "R" in rows:
        values["R"] = measurement.noise(rows)[0]
    if has_sizes(rows):
        values["size"] = measurement.size(rows)[0]
    return values


def identity(sensors: Sequence[Observation]) -> tuple[int, ...]:
    """Return a key for some sensors, which holds for as long as they are kept alive."""
    return tuple(map(id, sensors))
