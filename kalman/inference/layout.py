"""What depends on shapes alone, and the scratch that each shape needs. Layouts never change, so calls share them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._compiled.blueprints import Blueprint
from .._compiled.lanes import aligned
from .._compiled.structs import UNSET
from ..kernels.arguments import Readings, Stream
from ..kernels.belief import Belief
from ..kernels.diffuse import DiffuseWork
from ..kernels.gate import Gates, counters_size
from ..kernels.least_squares import LeastSquares
from ..kernels.outputs import Output
from ..kernels.packing import packed_size
from ..kernels.scratch import Scratch
from ..kernels.sensors import Sensors, Whitening
from ..kernels.sites import Sites
from ..kernels.smoother import Backward
from ..kernels.stream import BELIEF
from ..kernels.transition import MOST_SLOTS, Transition
from .gates import Gate

HEAVY_TAILED_GATE = Gate(0.999)
"""With no gate, a run of heavy-tailed readings that fail this one means that the track is lost."""


class Layout(NamedTuple):
    """The shape of a filter."""

    n: int
    controls: int
    nonlinear: bool
    needs_control: bool
    angles: tuple[int, ...]
    diffuse: bool
    smooths: bool
    streams: bool

    @property
    def columns(self) -> int:
        """The state's, and in a smoother those of the previous step's e and δ."""
        return self.n * (1 + self.smooths * (1 + self.diffuse))


class SensorLayout(NamedTuple):
    """The shape of some sensors. Sensor s has the elements from `edges[s]` to `edges[s + 1]`.

    Attributes:
        heavy: Which of the sensors have heavy tails.
        gates: The gate of each or None, or nothing if the call has no `gate=`.
        keywords: For a stream, the `allowed`, `required` and `size_key` of its `Readings`.
    """

    edges: tuple[int, ...]
    any_gaussian: bool
    all_gaussian: bool
    correlated: bool
    nonlinear: bool
    heavy: tuple[bool, ...]
    keywords: tuple[int, int, int]
    moments: bool = False
    gates: tuple[Gate | None, ...] = ()

    @property
    def m(self) -> int:
        return self.edges[-1]

    @property
    def counters(self) -> int:
        """How many numbers their gates remember."""
        return counters_size(len(self.heavy), self.m) if self.is_gated else 0

    @property
    def is_gated(self) -> bool:
        return bool(self.gates) or any(self.heavy)

    @property
    def is_plain(self) -> bool:
        """Whether an update is linear and Gaussian, and nothing else."""
        return self.all_gaussian and not (self.nonlinear or self.gates)


def _gate(shape: SensorLayout, n: int) -> Gates:
    from scipy.special import chdtri

    gate, given = Gates(shape.edges, n), shape.gates or (None,) * len(shape.heavy)
    each = [own or HEAVY_TAILED_GATE for own in given]
    gate.rejects = np.array([own is not None for own in given], np.int64)
    gate.watched, gate.patience = gate.rejects | shape.heavy, np.array([own.reopen or 0 for own in each], np.int64)
    gate.thresholds = chdtri(np.arange(max(np.diff(shape.edges)) + 1), [[1 - own.probability] for own in each])
    return gate


def _sensors(layout: Layout, shape: SensorLayout) -> Sensors:
    m, n = shape.m, layout.n
    sensors = Sensors(m, n, layout.columns, layout.diffuse)
    sensors.any_gaussian = shape.any_gaussian
    sensors.whitening = Whitening(m, n) if shape.correlated else UNSET
    sensors.gate = _gate(shape, n) if shape.is_gated else None
    if not shape.all_gaussian:
        sensors.sites = Sites(m)
        sensors.sites.match_moments = shape.moments
    if layout.streams:
        sensors.y, sensors.stream = np.zeros((1, m)), Readings(m, n, shape.correlated)
        sensors.stream.allowed, sensors.stream.required, sensors.stream.size_key = shape.keywords
        sensors.stream.may_be_steady = shape.is_plain and not (layout.smooths or layout.nonlinear)
    return sensors


def _stream(layout: Layout) -> Stream:
    n = layout.n
    stream = Stream(F=aligned(1, n, n), Q=aligned(1, n, n), output=Output(), takes_F=not layout.nonlinear)
    stream.angles = np.array(layout.angles) if any(layout.angles) else None
    stream.u, stream.prior_at = np.zeros((1, max(layout.controls, 1))), prior_at(layout)
    # Python must first tell each function whether there is a control.
    stream.controls, stream.needs_control = (0, True) if layout.nonlinear else (layout.controls, layout.needs_control)
    return stream


def new_scratch(layout: Layout, shape: SensorLayout | None, slots: int = MOST_SLOTS) -> Scratch:
    """Make the scratch for a layout, with that of some sensors if they are known."""
    n, columns, diffuse = layout.n, layout.columns, layout.diffuse
    scratch = Scratch(belief=Belief(n, columns, diffuse), before=Belief(n, n, diffuse, 0))
    scratch.transition = Transition(n, layout.controls, slots, layout.controls > 0 or layout.nonlinear)
    scratch.sensors = _sensors(layout, shape) if shape else UNSET
    if diffuse:
        scratch.solution, scratch.diffuse_work = LeastSquares(n, columns), DiffuseWork(n)
    if layout.streams or layout.nonlinear or not (shape and shape.is_plain):
        scratch.prior, scratch.trial, scratch.site_trial = (Belief(n, columns, diffuse) for _ in range(3))
    if layout.streams or not shape or shape.nonlinear:
        scratch.before_iterating = Belief(n, columns, diffuse)
    if layout.streams:
        scratch.stream, scratch.transition.dt = _stream(layout), np.ones((1, 1))
    return scratch


def belief_size(layout: Layout) -> int:
    """Return the most numbers in a packed belief."""
    return packed_size(layout.columns, layout.columns, layout.n * layout.diffuse)


def prior_at(layout: Layout) -> int:
    """Return where a stream's state keeps the prior of the last update."""
    return BELIEF + belief_size(layout)


@functools.lru_cache(maxsize=256)
def scratch_blueprint(layout: Layout, shape: SensorLayout | None) -> Blueprint[Scratch]:
    """Return the plan of `new_scratch`."""
    return Blueprint(new_scratch(layout, shape))


@functools.lru_cache(maxsize=256)
def sensors_blueprint(layout: Layout, shape: SensorLayout) -> Blueprint[Sensors]:
    """Return the plan of the scratch of further sensors."""
    return Blueprint(_sensors(layout, shape))


@functools.lru_cache(maxsize=64)
def backward_blueprint(n: int, diffuse: bool) -> Any:
    """Return the plan of a backward pass's scratch."""
    return Blueprint(Backward(n, diffuse))
