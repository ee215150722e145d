"""A running filter's state, and the engine that advances it.

Every call goes to the kernel as it came. If that cannot read it, `Stream.recover` converts it and calls again.
"""

import copy
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array, square, vector
from ..inference.engine import Engine
from ..inference.errors import Failure
from ..inference.history import Log
from ..inference.layout import belief_size, prior_at
from ..inference.opening import Opening
from ..inference.origins import first_fix, lacks_origin, located, origins_of
from ..inference.system import system_of
from ..inference.transforms import row_log_jacobians
from ..kernels import status, stream
from ..kernels.arguments import PREDICT, REJECTED, STEP, Y
from ..kernels.families import STUDENT
from ..kernels.laplace import is_watched
from ..kernels.packing import DIFFUSE
from ..kernels.reading import read_loglik
from ..kernels.stream import BELIEF, LAST_MOVE, LOGGED, ROW, STARTED, TIMED
from ..model.model import Model, sensors_of
from .arguments import is_empty_scan, keywords_of, step_length, take_matrices
from .feeds import MOST_FEEDS, Feed, identity, plain_normal, values_of


class Stream:
    """An engine that is fed by hand.

    Attributes:
        state: As `kernels.stream` lays it out.
        feeds: The sensors that were used lately, the most recent last.
        sensors: The address of the feed to try first for the model's own sensors, or zero.
        known: For the id of another observation, the address of its feed, its values or None, and itself.
        log: With skewed sensors, or for the opening of heavy-tailed ones, the recent steps.
        densities: The users' own observations that the log refers to.
        transforms: Whether some feed transforms its readings. The kernel is never given those as they came.
        log_jacobian: What those transforms add to the kernel's log-likelihood.
        origin: That of a `LatLon` which has none of its own, once it is known.
    """

    smooths = False
    log: Log | None = None
    opening: Opening | None = None
    densities: list[Any] = []
    transforms = False
    log_jacobian = 0.0
    origin: Any = None

    def __init__(self, model: Model, method: Any, gate: Any, start: Array | None = None) -> None:
        self.model, self.system = model, (system := system_of(model))
        measurement, self.n = system.plain_measurement, system.n
        self.engine = engine = Engine(
            system, measurement, {}, method, gate, start=start, smooths=self.smooths, streams=True
        )
        self.address, self.advance, self.lock = engine.scratch.address, stream.advance.call, threading.RLock()
        self.state = np.zeros(prior_at(engine.layout) + belief_size(engine.layout))
        stream.start.call(self.address, system.transition.address, self.state, engine.start)
        if system.may_be_edited:
            engine.scratch.transition.may_be_edited = True
        self.feeds: dict[Any, Feed] = {}
        self.known: dict[int, tuple[int, Any, Any]] = {}
        self.sensors = 0
        self._own = None if lacks_origin(system.sensors) else identity(system.sensors)
        if measurement:
            feed = self._add((identity(system.sensors), measurement.m), Feed(engine, engine.channel, {}))
            self.sensors = 0 if measurement.transforms else feed.address

    @property
    def row(self) -> int:
        return int(self.state[ROW])

    @property
    def belief(self) -> Array:
        """A view of the packed belief."""
        return self.state[BELIEF : prior_at(self.engine.layout)]

    @property
    def last(self) -> Feed:
        """The feed of the last update."""
        if (feed := self._last_if_any()) is None:
            raise ValueError("the filter has had no update yet")
        return feed

    def _last_if_any(self) -> Feed | None:
        return self.feed_at(self.engine.scratch.stream._updated)

    def feed_at(self, address: int) -> Feed | None:
        """Return the feed whose scratch is there."""
        return next((feed for feed in self.feeds.values() if feed.address == address), None)

    def _add(self, key: Any, feed: Feed) -> Feed:
        if (values := feed.channel.values).what_varies and not values.rows:
            raise ValueError(f"the model's {values.what_varies} has no rows")
        if not feed.channel.shape.all_gaussian:
            self._take_sites(feed)
        if len(self.feeds) >= MOST_FEEDS:
            self._drop_feeds([next(old for old in self.feeds if not self._is_in_use(old))])
        self.feeds[key] = feed
        self.transforms = self.transforms or bool(feed.channel.measurement.transforms)
        if feed.channel.shape.is_gated:
            self._link_gates()
        return feed

    def _is_in_use(self, key: Any) -> bool:
        return self.feeds[key].address in (self.sensors, self.engine.scratch.stream._updated)

    def _drop_feeds(self, keys: Iterable[Any]) -> None:
        """Forget some feeds, but none that the kernel may still be given."""
        for key in keys:
            if not self._is_in_use(key):
                del self.feeds[key]
        self.known.clear()
        self._link_gates()

    def _link_gates(self) -> None:
        """Chain the gates, so that one sensor's good readings can speak against another's bad ones."""
        following = None
        for feed in self.feeds.values():
            if feed.channel.shape.is_gated:
                feed.sensors.gate.next, following = following, feed.sensors
        self.engine.scratch.stream.gated = following

    def _take_sites(self, feed: Feed) -> None:
        """Get ready to log the steps of non-Gaussian sensors."""
        if own := feed.channel.measurement.own if self.belief[DIFFUSE] or self.opening else []:
            feed.sensors.stream.first_density, self.densities = len(self.densities), [*self.densities, *own]
        is_needed = feed.channel.measurement.is_skewed or (self.belief[DIFFUSE] and is_watched(STUDENT, self.n))
        if self.log is None and is_needed and not self.system.rotations:  # A log has no place for a change of chart.
            self.log = Log(self.engine.scratch, self.n)

    def feed(self, sensors: Any, rows: dict[str, Any], width: int | None, key: Any = None) -> Feed:
        """Return the feed for some sensors, when calls bring such rows and so many elements."""
        engine, name = self.engine, key or identity(sensors)
        if width is None:
            fitting = [
                feed for (old, _, *keywords), feed in self.feeds.items() if old == name and keywords == sorted(rows)
            ]
            is_known = fitting and "H" not in rows and "context" not in rows
            width = fitting[-1].channel.m if is_known else self.system.measurement(rows, None, sensors).m
        key = (name, width, *sorted(rows))
        if key in self.feeds:
            self.feeds[key] = feed = self.feeds.pop(key)
            return feed
        measurement = self.system.measurement(rows, width, sensors)
        if measurement.m != width:
            raise ValueError(f"z must have {measurement.m} element(s), one for each in the signal, but has {width}")
        channel = engine.new_channel(measurement, rows)
        alike = [feed for feed in self.feeds.values() if feed.reads_the_same(channel)] if channel.shape.is_gated else []
        return self._add(key, Feed(engine, channel, dict(rows), alike[-1].memory if alike else None))

    def own_feed(self, width: int) -> Feed | None:
        """Return the feed of the model's own sensors with no keywords, if there is one. It spares a `convert`."""
        return self.feeds.get((self._own, width))

    def look_up(self, observation: Any) -> tuple[int, Any, Any]:
        """Return what `known` is to have for an observation. All plain Normals of one shape share a feed."""
        if (
            self.opening
            or not (plain := plain_normal(observation, self.n))
            or (observation.H is None and self.system.structure.regressors)
        ):
            return 0, None, None
        (m, values), H = plain, observation.H
        tells_apart = H is not None and (self.engine.gate is not None or self.system.angles is not None)
        key = ("normal", H is None, m, tells_apart and H.tobytes(), type(self.engine.gate) is tuple and id(observation))
        feed = self.feeds.get((key, m)) or self.feed((observation,), {}, m, key)
        return self._remember(observation, feed, values)

    def _remember(self, observation: Any, feed: Feed, values: Any) -> tuple[int, Any, Any]:
        if len(self.known) >= MOST_FEEDS:
            self.known.clear()
        self.known[id(observation)] = entry = feed.address, values, observation
        return entry

    def locate(self, sensors: Any, z: Array | None, rows: dict[str, Any]) -> Any:
        """Return some sensors with an origin for each `LatLon`. If there is none yet, a fix in z becomes it."""
        if not lacks_origin(sensors):
            return sensors
        origins = (self.origin,) if self.origin else origins_of(self.system.sensors)
        if not origins and z is not None and lacks_origin(self.system.sensors):
            measurement = self.feed(sensors, rows, len(z)).channel.measurement
            origins = first_fix(measurement, z[None])
        if not origins:
            return sensors
        self.origin = origins[0]
        return located(sensors, self.origin)

    def convert(self, z: Any, observation: Any, rows: dict[str, Any]) -> tuple[Feed, Array | None, dict[str, Any], Any]:
        """Check a reading. Return its feed, z, the values that it brings, and its context or None."""
        sensors = self.system.sensors if observation is None else sensors_of(observation)
        z = None if z is None else vector(z, "z")
        rows = keywords_of(rows, self.model)
        sensors = self.locate(sensors, z, rows)
        feed = self.feed(sensors, rows, None if z is None else len(z))
        if "R" in rows and not feed.channel.shape.correlated and np.ndim(rows["R"]) == 3:  # It has no room for that.
            feed = self.feed(sensors, rows, feed.channel.m, ("correlated", identity(sensors)))
        return feed, z, values_of(feed.channel, rows), rows.get("context")

    def call(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Make any call. `Filter` spells the commonest ones out, since one more call would be much of their time."""
        sensors, values = self.sensors, None
        if observation is not None:
            sensors, values, _ = self.known.get(id(observation)) or self.look_up(observation)
        if outcome := self.advance(self.address, sensors, action, z, dt, u, values, rows):
            self.recover(outcome, action, z, dt, u, observation, rows)

    def recover(
        self, outcome: int, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]
    ) -> None:
        """Deal with a call for which the kernel did not return `DONE`."""
        if status.is_done(outcome):
            return self._after(outcome, action)
        if outcome == status.FULL and observation is None and (feed := self.feed_at(self.sensors)):
            self.make_room(feed.channel.m)
            return self.call(action, z, dt, u, None, rows)
        if outcome == status.FUNCTION_FAILED:  # A user's code is not run again to learn why.
            feed = self.feed_at(self.engine.scratch._sensors)
            raise Failure(self.engine, self.engine.scratch.t, feed and feed.channel).error(outcome)
        if outcome == status.UNREADABLE and self.sensors and action == STEP and observation is None and not rows:
            length = None if dt is None else step_length(dt, True, self.model, self.state[STARTED])
            numbers = None if z is None else vector(z, "z")
            if not (outcome := self.advance(self.address, self.sensors, STEP, numbers, length, u, None, rows)):
                return None
            if outcome != status.UNREADABLE:
                return self.recover(outcome, STEP, numbers, length, u, None, rows)
        origin, kept = self.origin, set(self.feeds)
        try:
            self._call_again(action, z, dt, u, observation, rows)
        except BaseException:
            self.origin = origin
            self._drop_feeds(self.feeds.keys() - kept)  # Or their width would pass for that of the next reading.
            raise

    def _call_again(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Convert a call's arguments, and make it."""
        moves = action == PREDICT or (action == STEP and bool(self.state[STARTED]))
        length, t = step_length(dt, bool(self.state[TIMED]), self.model, moves), self.row + moves
        matrices = take_matrices(self.system, action, rows, t)
        if moves or u is not None:
            u = self._set_control(u)
        dt = None if dt is None else length
        is_empty = action == PREDICT or is_empty_scan(z, observation, rows, self.model)
        feed: Feed | None
        if not is_empty:
            feed, z, values, context = self.convert(z, observation, rows)
        elif action != PREDICT and (feed := self._last_if_any()) and feed.has_row(t):
            # An empty scan is a missing reading of the last sensors, so no earlier innovation passes for its own.
            z, values, context = None, feed.values_brought(), feed.rows.get("context")
        else:
            if moves:
                self._take(None, PREDICT, None, dt, u, None, matrices)
            self.state[STARTED] = True
            return None
        feed.require_row(t)
        try:
            feed.set_context(context)
            take = self._take_transformed if z is not None and feed.channel.measurement.transforms else self._take
            take(feed, action, z, dt, u, values, matrices)
            if context is not None:
                feed.rows["context"] = context
        finally:
            feed.recall_context()
        if is_empty or self.opening or "X" in feed.rows or context is not None or feed.channel.measurement.transforms:
            return
        if observation is None:
            self.sensors = feed.address
        elif not isinstance(observation, list):
            self._remember(observation, feed, None)

    def _set_control(self, u: Any) -> Array | None:
        """Check a control. A nonlinear model's functions are told whether there is one."""
        engine, u = self.engine, None if u is None else vector(u, "u")
        buffer = None if u is None else u[None].copy()
        engine.set_control(buffer)
        if engine.layout.nonlinear:
            arguments = engine.scratch.stream
            arguments.controls, arguments.needs_control = (0, False) if u is None else (len(u), True)
            if u is not None:
                arguments.u = buffer
        return u

    def _take(self, feed: Feed | None, action: int, z: Any, dt: Any, u: Any, values: Any, matrices: Any) -> None:
        """Make a call that has been converted."""
        sensors = feed.sensors.stream if feed else None
        context, last = sensors.context if sensors else 0, self.opening and self._last_if_any()
        while True:
            before = (self.state.copy(), feed.memory.copy(), copy.copy(self.opening)) if self.opening and feed else None
            outcome = self.advance(
                self.address, feed.address if feed else 0, action, z, dt, u, values or None, matrices
            )
            if outcome != status.FULL:
                break
            self.make_room(feed.channel.m if feed else 0)
            if sensors:
                sensors.context = context
        if not status.is_done(outcome):
            raise self._error(outcome, feed, z, dt, values, matrices)
        try:
            self._after(outcome, action)
        except BaseException:
            if before and feed:
                self.state[:], feed.memory[:], self.opening = before
                self.engine.scratch.stream.updated = last and last.sensors
            raise

    def _take_transformed(self, feed: Feed, action: int, z: Any, *rest: Any) -> None:
        """Do as `_take` does, for sensors that transform their reading."""
        measurement, feed.channel.original = feed.channel.measurement, z[None]
        self._take(feed, action, measurement.forward(z[None])[0], *rest)
        is_used = ~np.isnan(z) & (feed.vector(REJECTED) == 0)
        self.log_jacobian += float(row_log_jacobians(measurement, z[None], is_used[None])[0])

    def set_step(self, dt: float, matrices: dict[str, Array]) -> None:
        """Give the engine a step's length, F and Q as tables, for the code outside the kernels."""
        engine = self.engine
        engine.dt = np.array([[dt]])
        engine.F, engine.Q = (square(matrices[name], self.n, name)[None] if name in matrices else None for name in "FQ")

    def _error(self, outcome: int, feed: Feed | None, z: Any, dt: Any, values: Any, matrices: Any) -> Exception:
        if outcome == status.UNREADABLE:
            return ValueError("the call cannot be read")
        engine, t = self.engine, self.engine.scratch.t
        self.set_step(1.0 if dt is None else dt, matrices)
        if feed is None:
            return Failure(engine, t).error(outcome)
        feed.channel.y = np.full((1, feed.channel.m), np.nan) if z is None else z[None]
        tables = {name: value[None] for name, value in values.items()}
        return Failure(engine, t, feed.channel, feed.channel.measurement.values(feed.rows | tables)).error(outcome)

    def make_room(self, m: int) -> None:
        """Open another block of the log, for sensors of m elements."""
        self._drop_spare_log()
        if self.log:
            read_loglik.call(self.address)
            self.log.open_block(self.engine.conclude()[1], max(m, 1), int(self.state[LOGGED]), self.opening is not None)
            self.state[LOGGED] = self.state[LAST_MOVE] = 0

    def _after(self, outcome: int, action: int) -> None:
        """Follow the opening, if there is one."""
        may_open = outcome in (status.UNDETERMINED, status.HELD_BACK, status.UNCHECKED)
        if self.log and action != PREDICT and (self.opening or may_open):
            feed, count = self.last, int(self.state[LOGGED])
            opening = self.opening or Opening.begin(
                self.engine, feed.sensors, sum(len(b.rows) for b in self.log.blocks(count))
            )
            better, goes_on = opening.follow(self.engine, outcome, feed.vector(Y), self.log, count, self.densities)
            if better is not None:
                self._adopt(better)
            self.set_opening(opening if goes_on else None)
            if not goes_on:
                self._drop_spare_log()
        self.engine.warn_of_stalls()

    def _adopt(self, better: Array) -> None:
        """Go on from the opening's joint mode."""
        self.belief[:] = better

    def _drop_spare_log(self) -> None:
        """Stop logging if only an opening could use that, and none can come."""
        is_skewed = any(feed.channel.measurement.is_skewed for feed in self.feeds.values())
        if not (is_skewed or self.opening or self.belief[DIFFUSE]):
            self.log, self.engine.scratch.history = None, UNSET
            self.state[LOGGED] = self.state[LAST_MOVE] = 0

    def set_opening(self, opening: Opening | None) -> None:
        """While there is an opening, every update comes through Python."""
        self.opening = opening
        if opening:
            self.sensors = 0
            self.known.clear()

    def replace(self, packed: Array) -> None:
        """Make a packed Gaussian the belief. It is diffuse only if this stream has room for that."""
        if not stream.replace_state.call(self.address, packed):
            raise ValueError("a fixed-lag smoother can be edited only when its state is determined, before and after")
        self.opening = None
        if self.log:
            self.log = Log(self.engine.scratch, self.n)
            self.state[LOGGED] = self.state[LAST_MOVE] = 0
