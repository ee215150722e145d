"""All that a running filter remembers, as plain values from which another carries on bit for bit.

A snapshot may have come from a damaged file, so `restore` checks every size before a kernel can meet it. Sensors are
referred to by their place in one list: the model's own, and then the others that updates brought.
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, sized, whole
from ..inference.history import Block, Log, checked_rows
from ..inference.layout import prior_at
from ..inference.opening import Opening
from ..inference.series import row_value
from ..inference.system import System, system_of
from ..kernels import families, history, packing
from ..kernels import stream as header
from ..kernels.arguments import REJECTED, Y
from ..kernels.packing import DIFFUSE, HEADER
from ..kernels.reading import note_reading, read_width
from ..kernels.records import locate, record_of
from ..model.gaussian import SquareRoot
from ..model.model import Model, sensors_of
from ..observe import family_of
from .feeds import MOST_FEEDS, Feed, values_of
from .stream import Stream
from .window import Window

_FLAGS = {"started": header.STARTED, "timed": header.TIMED, "unlike": header.UNLIKE}
_TOTALS = {"loglik": packing.LOGLIK, "nis": packing.NIS}
_COUNTERS = {"rank": packing.RANK, "age": packing.AGE, "due": packing.DUE}
_GATE = ("streak", "probation", "innovation", "variance")
_MOST = 2**53


def sensors_at(sensors: tuple[Any, ...], places: list[int]) -> tuple[Any, ...]:
    """Return the sensors at some places in the list."""
    return tuple(sensors[whole(place, "a sensor's place", 0, len(sensors) - 1)] for place in places)


def _number(value: Any, name: str) -> float:
    return float(sized(np.array(value), (), name))


def capture_belief(packed: Array) -> dict[str, Any]:
    """Name the parts of a packed belief."""
    mean, root, diffuse = map(np.array, SquareRoot.unpacked(packed))
    belief = {"mean": mean, "root": root, "diffuse": diffuse} | {
        name: float(packed[at]) for name, at in _TOTALS.items()
    }
    if d := len(diffuse):
        start = HEADER + mean.size + root.size + diffuse.size
        belief["information"] = packed[start : start + d * (d + 3 + len(mean))].reshape(d, -1).copy()
        belief |= {name: int(packed[at]) for name, at in _COUNTERS.items()}
    return belief


def restore_belief(belief: dict[str, Any], n: int, name: str, augmented: bool = False) -> Array:
    """Pack a belief about n states."""
    mean = sized(belief["mean"], (None if augmented else n,), f"{name}'s mean")
    root, diffuse = (sized(belief[part], (None, len(mean)), f"{name}'s {part}") for part in ("root", "diffuse"))
    if not ((d := len(diffuse)) <= n <= len(root) <= len(mean) <= 3 * n):
        raise ValueError(
            f"{name} does not fit {n} states: its root is {root.shape} and its diffuse rows {diffuse.shape}"
        )
    packed = SquareRoot(mean, root, diffuse).packed()
    for part, at in _TOTALS.items():
        packed[at] = _number(belief.get(part, 0.0), f"{name}'s {part}")
    if d and belief.get("information") is not None:
        packed[-d * (d + 3 + len(mean)) :] = sized(
            belief["information"], (d, d + 3 + len(mean)), f"{name}'s information"
        ).ravel()
        limits = {"rank": (0, d), "age": (0, _MOST), "due": (-_MOST, _MOST)}
        for part, at in _COUNTERS.items():
            packed[at] = whole(belief[part], f"{name}'s {part}", *limits[part])
    return packed


def capture(stream: Stream, with_last_update: bool = True) -> dict[str, Any]:
    """Return a copy of what a filter has learnt."""
    numbers, sensors = stream.state, list(stream.system.sensors)

    def refer(some: Any) -> list[int]:
        sensors.extend(sensor for sensor in some if not any(sensor is known for known in sensors))
        return [next(place for place, known in enumerate(sensors) if known is sensor) for sensor in some]

    state: dict[str, Any] = {"row": stream.row} | {name: bool(numbers[at]) for name, at in _FLAGS.items()}
    state["belief"] = capture_belief(stream.belief)
    if stream.log_jacobian:
        state["log_jacobian"] = stream.log_jacobian
    kept = [feed for feed in stream.feeds.values() if feed.channel.shape.is_gated or feed.channel.densities]
    state["feeds"] = [_capture_feed(feed, refer) for feed in kept]
    if with_last_update and read_width.call(stream.address):
        feed, prior = stream.last, capture_belief(numbers[prior_at(stream.engine.layout) :])
        reading = {
            "z": feed.vector(Y).copy(),
            "rejected": feed.vector(REJECTED).copy(),
            "values": feed.values_brought(),
        }
        state["last"] = _capture_feed(feed, refer) | reading | {"row": int(numbers[header.UPDATE_ROW]), "prior": prior}
        if not np.isnan(numbers[header.LAST_DT]):
            dt, constant = numbers[[header.LAST_DT, header.LAST_CONSTANT]].tolist()
            state["steady"] = {"dt": dt, "constant": constant, "reached": bool(numbers[header.STEADY])}
    if stream.log and stream.log.start is not None:
        blocks = stream.log.blocks(int(numbers[header.LOGGED]))
        state["log"] = [{"start": capture_belief(start), "rows": rows.copy()} for start, rows in blocks]
        state["densities"] = refer(stream.densities)
    if stream.opening:
        state["opening"] = vars(stream.opening) | {"start": capture_belief(stream.opening.start)}
    if isinstance(stream, Window):
        ends = stream.ends()
        sizes = [locate(stream.records, end, stream.n)[1:4] for end in ends[1:]]
        state["window"] = {
            "sizes": np.array(sizes, float).reshape(-1, 3),
            "numbers": stream.records.data[ends[0] : ends[-1]].copy(),
        }
    return state | {"sensors": sensors[len(stream.system.sensors) :]}


def _natural_signal(system: System) -> Array:
    k = system.structure.regressors
    return system.structure.signal(np.arange(2.0, k + 2)[None] if k else None)


def for_another_model(stream: Stream, model: Model) -> dict[str, Any]:
    """Return a snapshot from which a filter of another model goes on.

    The old sensors join the other ones, unless they read a natural signal or call a function that the new model does
    not have. New sensors that read the same as the old ones take over their gate.
    """
    state, old, new = capture(stream), stream.system, system_of(model)
    sensors, shift = [*old.sensors, *state["sensors"]], len(new.sensors)
    same_signal = np.array_equal(_natural_signal(old), _natural_signal(new))

    def is_gone(place: int) -> bool:
        H = sensors[place].H
        if type(stream.engine.gate) is tuple:  # A list of gates has none for them.
            return True
        if callable(H) and place < len(old.sensors) and not family_of(sensors[place]).is_own:
            return not any(H is sensor.H for sensor in new.sensors)
        return H is None and not same_signal

    def moved(feed: dict[str, Any] | None) -> dict[str, Any] | None:
        if feed is None or any(map(is_gone, feed["sensors"])):
            return None
        return feed | {"sensors": [place + shift for place in feed["sensors"]]}

    last, feeds = moved(state.get("last")), [moved(feed) for feed in state["feeds"]]
    if 0 < (limit := new.transition.rows) <= stream.row:
        raise ValueError(f"the model has the dynamics' matrices for {limit} rows only, and this is row {stream.row}")
    state |= {"last": last, "feeds": list(filter(None, feeds)), "sensors": sensors, "steady": None, "unlike": True}
    return state | {"densities": [place + shift for place in state.get("densities", [])]}


def restore(
    new_stream: Callable[..., Any], model: Model, method: Any, gate: Any, state: dict[str, Any], diffuse: bool = False
) -> Any:
    """Return a stream that stands where a snapshot was taken. With `diffuse` it has room for a diffuse belief."""
    system, last, window = system_of(model), state.get("last"), state.get("window")
    n, t = system.n, whole(state["row"], "the row", 0, (system.transition.rows or _MOST) - 1)
    if not state["started"] and (t or last is not None):
        raise ValueError("the filter has taken steps, but is marked as not started")
    belief = restore_belief(state["belief"], n, "the belief", window is not None)
    prior = None if last is None else restore_belief(last["prior"], n, "the last prior", window is not None)
    sizes = np.zeros((0, 3)) if window is None else sized(window["sizes"], (None, 3), "the window's sizes")
    diffuse = diffuse or bool(sizes[:, 2].any() or (sizes[:, 0] > 2 * n).any() or state.get("opening"))
    diffuse = diffuse or any(p is not None and (p[DIFFUSE] or p[packing.WIDTH] > 2 * n) for p in (belief, prior))
    stream = new_stream(model, method, gate, SquareRoot(np.zeros(n), np.eye(n), np.zeros((int(diffuse), n))).packed())
    if isinstance(stream, Window) != (window is not None):
        raise ValueError("a fixed-lag smoother has a window, and no other filter does")
    numbers = stream.state
    stream.belief[: len(belief)], numbers[header.ROW] = belief, t
    stream.log_jacobian = _number(state.get("log_jacobian", 0.0), "the log-Jacobian")
    for name, at in _FLAGS.items():
        numbers[at] = bool(state[name])
    sensors = system.sensors + (sensors_of(state["sensors"]) if state["sensors"] else ())
    if window is not None:
        _restore_window(stream, sizes, window["numbers"], int(belief[packing.WIDTH]))
    if state.get("log"):
        _restore_log(stream, state["log"], list(sensors_at(sensors, state["densities"])), state.get("opening"))
    elif state.get("opening"):
        raise ValueError("an opening needs a log")
    whole(len(state["feeds"]), "the number of sets of sensors", 0, MOST_FEEDS)
    for feed in state["feeds"]:
        _restore_feed(stream, feed, sensors)
    if last is not None and prior is not None:
        feed = _restore_last(stream, _restore_feed(stream, last, sensors), last, prior)
        if (steady := state.get("steady")) is not None and feed.sensors.stream.may_be_steady:
            numbers[header.LAST_DT], numbers[header.LAST_CONSTANT] = (
                _number(steady[k], f"the last {k}") for k in ("dt", "constant")
            )
            numbers[header.STEADY] = bool(steady["reached"]) and not (belief[DIFFUSE] or prior[DIFFUSE])
    return stream


def _capture_feed(feed: Feed, refer: Any) -> dict[str, Any]:
    channel = feed.channel
    state = {"sensors": refer(channel.measurement.sensors), "keywords": dict(feed.rows), "width": channel.m}
    if channel.shape.is_gated:
        state["gate"] = dict(zip(_GATE, map(np.array, feed.counters), strict=True))
    if channel.densities:
        state["step"] = channel.densities.call.step
    return state


def _restore_feed(stream: Stream, state: dict[str, Any], sensors: tuple[Any, ...]) -> Feed:
    rows = {name: row_value(name, value) for name, value in state["keywords"].items()}
    if any(value.shape[:1] != (1,) for value in rows.values()):
        raise ValueError("the keywords of an update must have one row each")
    width = whole(state["width"], "the number of elements", 1)
    feed = stream.feed(sensors_of(sensors_at(sensors, state["sensors"])), rows, width)
    if feed.channel.shape.is_gated:
        for name, counters in zip(_GATE, feed.counters, strict=True):
            counters[:] = sized(state["gate"][name], counters.shape, f"the gate's {name}", finite=name != "innovation")
    if feed.channel.densities:
        feed.channel.densities.call.step = _number(state["step"], "the step")
    return feed


def _restore_last(stream: Stream, feed: Feed, last: dict[str, Any], prior: Array) -> Feed:
    t, m = whole(last["row"], "the row of the last update", 0, stream.row), feed.channel.m
    feed.require_row(t)
    feed.set_context(feed.rows.get("context"))
    values = values_of(feed.channel, feed.rows) if last["values"] is None else last["values"]
    z, values = sized(last["z"], (m,), "the last observation", False), {sys.intern(k): v for k, v in values.items()}
    if not note_reading.call(stream.address, feed.address, feed.memory, t, z, values, {}):
        raise ValueError("the values of the last update do not fit its sensors")
    feed.vector(REJECTED)[:] = sized(last["rejected"], (m,), "what was rejected")
    stream.state[prior_at(stream.engine.layout) :][: len(prior)], stream.state[header.UPDATE_ROW] = prior, t
    stream.engine.scratch.stream.updated = feed.sensors
    return feed


def _restore_window(stream: Window, sizes: Array, numbers: Any, width: int) -> None:
    """Take up the earlier records. The augmented columns of each must be the e and δ of the one before."""
    n, numbers, end = stream.n, sized(numbers, (None,), "the window's numbers"), 0
    sized(sizes, (min(stream.row, stream.lag), 3), "the window's sizes")
    following = np.append(sizes[1:, 0], width)[: len(sizes)]
    if ((following != 2 * n) & (following != 2 * n + sizes[:, 2])).any():
        raise ValueError("the records in the window do not follow from one another")
    for size in sizes.tolist():
        width = whole(size[0], "a record's width", n, 3 * n)
        length, code = record_of(
            n, width, whole(size[1], "a record's rows", 0, width - n), whole(size[2], "a record's δ", 0, n)
        )
        if (end := end + length) > len(numbers) or numbers[end - 1] != code:
            raise ValueError("the window's numbers do not fit its sizes")
    stream.keep(numbers[:end])


def _checked_log(rows: Any, n: int, densities: int) -> Array:
    """Return a block of the log, whose observations must be possible, and of densities that it has."""
    rows = checked_rows(sized(rows, (None, None), "the log"), n)
    sites = rows[np.isin(rows[:, history.KIND], families.SITES)]
    for family, y, size, shape in sites[:, [history.KIND, history.Y, history.SIZE, history.SHAPE]].tolist():
        if family == families.OWN:
            whole(shape, "a density's place in the log", 0, densities - 1)
        elif not families.is_possible(int(family), y, size):
            raise ValueError(f"the log has the impossible observation {y}, at a size of {size}")
    if (rows[rows[:, history.KIND] == families.GAUSSIAN, history.SIZE] < 0).any():
        raise ValueError("the log has a negative variance")
    return rows


def _restore_log(stream: Stream, blocks: list[Any], densities: list[Any], opening: Any) -> None:
    n, stream.log, stream.densities = stream.n, Log(stream.engine.scratch, stream.n), densities
    known = _MOST if opening is None else len(densities)  # Only an opening keeps the densities, and calls them.
    *closed, last = (
        Block(
            restore_belief(block["start"], n, "the log's start"),
            _checked_log(block["rows"], n, known),
        )
        for block in blocks
    )
    stream.state[header.LOGGED], stream.state[header.LAST_MOVE] = stream.log.resume(closed, last)
    if opening is not None:
        start, fields = restore_belief(opening["start"], n, "the opening's start"), dataclasses.fields(Opening)
        counts: dict[str, Any] = {
            f.name: f.type(whole(int(opening[f.name]), f"the opening's {f.name}", 0, _MOST))
            for f in fields
            if f.type in (int, bool)
        }
        whole(counts["first"], "the opening's first row", 0, sum(len(block.rows) for block in [*closed, last]))
        held = opening["last_held"]
        held = None if held is None else sized(held, (None,), "the last row held back", finite=False)
        stream.set_opening(Opening(start, last_held=held, **counts))
