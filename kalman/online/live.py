"""Filtering one row at a time."""

import collections
import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.engine import Engine
from ..inference.errors import explain
from ..inference.opening import Opening
from ..inference.passes import Moments
from ..inference.rig import Rig
from ..kernels import status, stream
from ..kernels.belief import Belief, Root
from ..kernels.tracks import Track
from ..model.model import Model
from ..observe import Observation

NO_LIMIT = 2**62
MOST_RIGS = 64
NOTHING = np.zeros(0)


class Live:
    """An engine that is fed by hand.

    Attributes:
        rigs: The sets of sensors that were used lately, each with its latest row keywords, the most recent last.
        last: The sensors and the row keywords of the last update, if there has been one.
        control: The buffer that holds u, shape (k,), if the last step had one.
        direct: Whether the kernel can be called as things stand: with the same sensors and kind of control as last
            time, and no row keywords.
    """

    def __init__(self, model: Model, method: Any = None, gate: float | None = None) -> None:
        self.engine = engine = Engine(model, method, gate)
        self.run, n = engine.run, engine.structure.n
        self.run.undo, self.run.prior, self.run.last_prior = (Belief(n, 3 * n) for _ in range(3))
        engine.motion.dt = np.ones((1, 1))
        self.run.belief.load(engine.start)
        self.rigs: collections.OrderedDict[Any, tuple[Rig, dict[str, Any]]] = collections.OrderedDict()
        self.opening: Opening | None = None
        self.last: tuple[Rig, dict[str, Any]] | None = None
        self.direct = False
        self.control: Array | None = None
        self._is_controlled = False
        self._tracks: dict[int, Track] = {}

    def restart(self, belief: Root) -> None:
        """Forget everything, and start from another belief of the same size."""
        run, motion = self.run, self.engine.motion
        run.belief.load(belief)
        run.t, run.started, run.settled, run.last_dt = 0, False, False, math.nan
        motion.filled, motion.slot, self.opening = 0, 0, None
        for rig, _ in self.rigs.values():
            rig.reset()

    def select(self, sensors: tuple[Observation, ...], rows: dict[str, Any], width: int) -> Rig:
        """Observe through those sensors, with one row of keywords."""
        key = (sensors, width, *rows)
        rig, _ = self.rigs.get(key, (None, None))
        if rig is None:
            rig = self.engine.new_rig(sensors, rows, width)
            if width != rig.m:
                raise ValueError(f"z must have {rig.m} element(s), one for each in the signal, but has {width}")
            rig.sensors.y, rig.sensors.last_y = np.zeros((1, rig.m)), np.zeros(rig.m)
            self._inherit_gate(rig)
        self._use(rig, rows)
        self.rigs[key] = rig, rows
        self.rigs.move_to_end(key)
        if len(self.rigs) > MOST_RIGS:
            self.rigs.popitem(last=False)
        return rig

    def _use(self, rig: Rig, rows: dict[str, Any]) -> None:
        rig.bind(rows)
        if rig.sensors is not self.run.sensors:
            self.engine.use(rig)
            self.run.settled, self.run.last_dt = False, math.nan
            self.run.may_settle = self.engine.is_steady and not rows and self.run.tape is None

    def _inherit_gate(self, rig: Rig) -> None:
        """Let sensors that read the same, such as one made afresh for each fix, count their rejections together."""
        for old, _ in reversed(self.rigs.values()):
            pairs = zip(old.tables.sensors, rig.tables.sensors, strict=False)
            same = all(a.family == b.family and (a.H is b.H or np.array_equal(a.H, b.H)) for a, b in pairs)
            if same and rig.hooks.screen and old.tables.spans == rig.tables.spans:
                rig.hooks.gate = old.hooks.gate
                return

    def absent(self, sensors: Any, rows: dict[str, Any]) -> Array:
        """Return a row in which all is missing."""
        sensors = sensors or self.engine.observations
        known = [rig.m for key, (rig, _) in self.rigs.items() if key[0] == sensors]
        return np.full(known[-1] if known and "H" not in rows else self.engine.new_rig(sensors, rows, None).m, np.nan)

    def _set_control(self, u: Array | None) -> None:
        if u is not None and self.control is not None and self.control.shape == u.shape:
            self.control[:] = u
            return
        control = None if u is None else u.copy()
        self.engine.control(None if control is None else control[None])
        self.control, self._is_controlled = control, True

    def advance(self, action: int, z: Array, dt: float, u: Any, sensors: Any, rows: dict[str, Any]) -> None:
        """Predict, update by z, or both, as `kernels.stream` names them. The values in `rows` have one row."""
        engine, run, self.direct = self.engine, self.run, False
        moves = action == stream.MOVE or (action == stream.STEP and bool(run.started))
        limit, what = engine.structure.rows or NO_LIMIT, "the dynamics' matrices"
        if action != stream.MOVE:
            rig = self.select(sensors or engine.observations, rows, len(z))
            if rig.limit is not None and rig.limit < limit:
                limit, what = rig.limit, rig.varying
        if moves or (u is not None and not self._is_controlled):
            self._set_control(u)
        if moves and engine.structure.rows and dt:
            engine.structure.transition(dt)
        if run.t + moves >= limit:
            raise ValueError(f"the model has {what} for {limit} rows only. Pass later ones by keyword")
        run.limit = limit
        self.settle(stream.advance.call(run.address, z, dt, action), moves, action != stream.MOVE)
        if action != stream.MOVE:
            self.last = rig, rows
        if self.last and action == stream.MOVE:
            self._use(*self.last)
        if self.last and not (self.last[1] or engine.structure.rows or self.opening):
            self.direct = self._is_controlled and self.last[0].limit in (None, limit)

    def settle(self, outcome: int, moved: bool, observed: bool) -> None:
        """Deal with what a step returned."""
        engine = self.engine
        if outcome not in (status.DONE, status.STALLED, status.OPENING):
            raise explain(engine, outcome, self.run.t + moved)
        if self.opening or outcome == status.OPENING:
            opening, self.direct = self.opening or Opening.begin(engine), False
            self.opening = opening if opening.follow(engine, self.run.t, moved, observed, outcome) else None
        engine.warn_of_stalls()

    def describe(self, what: int) -> Moments:
        """Return the state, its signal, or the signal that was predicted for the last update."""
        engine, run = self.engine, self.run
        t = run.t
        if what != stream.STATE and self.last:
            self._use(*self.last)
        if what == stream.PREDICTED_SIGNAL:
            run.t = run.last_t
        elif what == stream.SIGNAL and engine.rig.limit is not None and t >= engine.rig.limit:
            raise ValueError(
                f"the model has {engine.rig.varying} for {engine.rig.limit} rows only, and this is row {t}"
            )
        name = ("state", "signal", "predicted_signal")[what]
        k, angles = (engine.structure.n, engine.angles) if what == stream.STATE else (engine.rig.m, run.sensors.angles)
        track = self._tracks.get(what)
        if track is None or track.mean.shape[1] != k or track.angles is not angles:
            track = self._tracks[what] = Track(mean=np.empty((1, k)), cov=np.empty((1, k, k)), angles=angles)
        if what != stream.STATE:
            engine.rig.prepare_signal()
            if engine.rig.functions:
                run.hooks.linearisation.every = True
        setattr(run, name, track)
        try:
            engine.check(stream.describe.call(run.address, what))
        finally:
            run.t = t
            setattr(run, name, None)
        return Moments(track.mean[0].copy(), track.cov[0].copy())
