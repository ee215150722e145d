"""All that a live filter remembers, as plain values from which another carries on bit for bit.

A snapshot may have come from a damaged file, so `restore` checks every size before a kernel can meet it. Sensors are
referred to by their place in one list: the model's own, and then the others that updates brought.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Array, whole
from ..inference.opening import Opening, Reading
from ..inference.rig import Rig
from ..inference.series import row_value
from ..kernels.belief import Belief, Root
from ..kernels.sensors import ABSENT, GAUSSIAN
from ..model.model import sensors_of
from .live import MOST_RIGS, NO_LIMIT, Live
from .window import Window

_GATE = ("streak", "probation", "last", "rejected")
_READING = Reading._fields[2:]


def sized(value: Any, shape: tuple[int | None, ...], name: str, finite: bool = True) -> Array:
    """Return an array that must have that shape, in which None stands for any length."""
    fits = isinstance(value, np.ndarray) and value.dtype == float and value.ndim == len(shape)
    if not fits or any(wanted not in (None, length) for wanted, length in zip(shape, value.shape, strict=True)):
        raise ValueError(f"{name} must be an array of shape {shape}, not {getattr(value, 'shape', type(value))}")
    if finite and not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite")
    return value


def checked_root(value: dict[str, Any], n: int, name: str, passengers: bool = False) -> Root:
    """Return the square-root form of a belief about n states."""
    mean = sized(value["mean"], (None if passengers else n,), f"{name}'s mean")
    rows, flat = (sized(value[part], (None, len(mean)), f"{name}'s {part}") for part in ("rows", "flat"))
    if not (len(flat) <= n <= len(rows) <= len(mean) <= 3 * n):
        raise ValueError(f"{name} does not fit {n} states: its rows are {rows.shape} and its flat rows {flat.shape}")
    return Root(mean, rows, flat)


def _number(value: Any, name: str) -> float:
    return float(sized(np.array(value), (), name))


def _whole_belief(belief: Belief) -> Root:
    columns = slice(belief.width)
    parts = belief.mean[columns], belief.rows[: belief.count, columns], belief.flat[: belief.diffuse, columns]
    return Root(*map(np.array, parts))


def _load(belief: Belief, root: Root) -> None:
    count, diffuse, width = len(root.rows), len(root.flat), len(root.mean)
    belief.count, belief.diffuse, belief.width = count, diffuse, width
    belief.mean[:], belief.rows[:], belief.flat[:] = 0.0, 0.0, 0.0
    belief.mean[:width], belief.rows[:count, :width], belief.flat[:diffuse, :width] = root


def capture(live: Live) -> dict[str, Any]:
    """Return a copy of what a filter has learnt."""
    run, own = live.run, live.engine.observations
    places = {sensor: place for place, sensor in enumerate(own)}
    others: list[Any] = []

    def refer(sensors: tuple[Any, ...]) -> list[int]:
        for sensor in sensors:
            if sensor not in places:
                places[sensor] = len(own) + len(others)
                others.append(sensor)
        return [places[sensor] for sensor in sensors]

    state: dict[str, Any] = {"row": run.t, "started": bool(run.started), "loglik": run.belief.loglik}
    state["belief"] = _whole_belief(run.belief)._asdict()
    if run.belief.strained:
        state["strain"] = np.array([run.belief.offsets[: run.belief.n], run.belief.exposure[: run.belief.n]])
    kept = [(rig, rows) for rig, rows in live.rigs.values() if rig.hooks.screen or rig.densities]
    state["rigs"] = [_capture_rig(rig, rows, refer) for rig, rows in kept]
    if live.last:
        state["last"] = _capture_rig(*live.last, refer) | {"row": run.last_t, "prior": run.last_prior.root()._asdict()}
    if live.last and run.may_settle and not math.isnan(run.last_dt):
        state["steady"] = _capture_steady(live)
    if live.opening:
        state["opening"] = _capture_opening(live.opening, refer)
    if isinstance(live, Window):
        past = live.past()
        sizes = np.array([(len(rows), *flat.shape) for _, rows, flat in past], float).reshape(-1, 3)
        numbers = np.concatenate([np.zeros(0), *(part.ravel() for belief in past for part in belief)])
        state["window"] = {"sizes": sizes, "numbers": numbers}
    return state | {"sensors": others}


def restore(live: Live, state: dict[str, Any]) -> None:
    """Bring an untouched filter of the same model to where a snapshot was taken."""
    run, n = live.run, live.engine.structure.n
    sensors = live.engine.observations + (sensors_of(state["sensors"]) if state["sensors"] else ())

    def look_up(places: list[int]) -> tuple[Any, ...]:
        return sensors_of([sensors[whole(place, "a sensor's place", 0, len(sensors) - 1)] for place in places])

    t = whole(state["row"], "the row", 0, (live.engine.structure.rows or NO_LIMIT) - 1)
    belief = checked_root(state["belief"], n, "the belief", passengers=isinstance(live, Window))
    if isinstance(live, Window):
        _restore_window(live, state["window"], belief, t)
    _load(run.belief, belief)
    if state.get("strain") is not None:
        run.belief.strained = True
        run.belief.offsets[:n], run.belief.exposure[:n] = sized(state["strain"], (2, n), "the strain")
    run.t, run.started, run.belief.loglik = t, bool(state["started"]), _number(state["loglik"], "the log-likelihood")
    whole(len(state["rigs"]), "the number of sets of sensors", 0, MOST_RIGS)
    for rig in state["rigs"]:
        _restore_rig(live, rig, look_up)
    if (last := state.get("last")) is not None:
        live.last = _restore_rig(live, last, look_up)
        limit = live.engine.rig.limit
        run.last_t = whole(last["row"], "the row of the last update", 0, t if limit is None else min(t, limit - 1))
        _load(run.last_prior, checked_root(last["prior"], n, "the last prior"))
        if state.get("steady") is not None and run.may_settle:
            _restore_steady(live, state["steady"])
    if state.get("opening") is not None:
        if last is None or isinstance(live, Window):
            raise ValueError("only a Filter that has had an update can have an opening stretch")
        live.opening = _restore_opening(state["opening"], n, look_up)


def _capture_steady(live: Live) -> dict[str, Any]:
    """Return what says whether the covariance has settled, and if it has, the gains that are being reused."""
    run, sensors = live.run, live.run.sensors
    state = {"dt": run.last_dt, "normaliser": run.normaliser, "constant": sensors.constant[0].copy()}
    if run.settled:
        state |= {"gain": sensors.gain[0, :, : sensors.n].copy(), "precision": sensors.precision[0].copy()}
    return state


def _restore_steady(live: Live, state: dict[str, Any]) -> None:
    run, sensors = live.run, live.run.sensors
    run.last_dt, run.normaliser = _number(state["dt"], "the last dt"), _number(state["normaliser"], "the normaliser")
    sensors.kind[:] = np.where(np.isnan(sensors.last_y), ABSENT, GAUSSIAN)
    sensors.constant[0] = sized(state["constant"], (sensors.m,), "the constants")
    if state.get("gain") is not None:
        sensors.gain[0, :, : sensors.n] = sized(state["gain"], (sensors.m, sensors.n), "the gains")
        sensors.precision[0] = sized(state["precision"], (sensors.m,), "the precisions", finite=False)
        _load(run.prior, run.last_prior.root())
        run.settled = True


def _capture_rig(rig: Rig, rows: dict[str, Any], refer: Any) -> dict[str, Any]:
    state = {"sensors": refer(rig.tables.sensors), "keywords": dict(rows), "z": rig.sensors.last_y.copy()}
    if rig.hooks.screen:
        state["gate"] = {name: getattr(rig.hooks.gate, name).astype(float) for name in _GATE}
    if rig.densities:
        state["step"] = rig.densities.call.step
    return state


def _restore_rig(live: Live, state: dict[str, Any], look_up: Any) -> tuple[Rig, dict[str, Any]]:
    rows = {name: row_value(name, value) for name, value in state["keywords"].items()}
    if any(value.shape[:1] != (1,) for value in rows.values()):
        raise ValueError("the keywords of an update must have one row each")
    z = sized(state["z"], (None,), "the last observation", finite=False)
    rig = live.select(look_up(state["sensors"]), rows, len(z))
    rig.sensors.y[0] = rig.sensors.last_y[:] = z
    for name in _GATE if rig.hooks.screen else ():
        counters = getattr(rig.hooks.gate, name)
        values = sized(state["gate"][name], counters.shape, f"the gate's {name}", finite=name != "last")
        counters[:] = (
            values if name == "last" else [whole(count, f"the gate's {name}", 0, 1e6) for count in values.flat]
        )
    if rig.densities:
        rig.densities.call.step = state["step"]
    return rig, rows


def _restore_window(live: Window, state: dict[str, Any], present: Root, t: int) -> None:
    """Put the earlier beliefs back on tape. The passengers of each must be the sources of the one before."""
    run, n = live.run, live.engine.structure.n
    sizes = sized(state["sizes"], (min(t, live.lag), 3), "the window's sizes")
    numbers, at = sized(state["numbers"], (None,), "the window's numbers"), 0
    widths = np.append(sizes[:, 2], len(present.mean))
    if (widths[1:] != 2 * n + sizes[:, 1]).any():
        raise ValueError("the beliefs in the window do not follow from one another")
    for run.t, size in enumerate(sizes.tolist(), t - len(sizes)):
        count, diffuse, width = (whole(length, "a size in the window", 0, 3 * n) for length in size)
        block = numbers[at : (at := at + (1 + count + diffuse) * width)].reshape(1 + count + diffuse, width)
        parts = {"mean": block[0], "rows": block[1 : 1 + count], "flat": block[1 + count :]}
        _load(run.belief, checked_root(parts, n, "a belief in the window", passengers=True))
        live.keep()


def _capture_opening(opening: Opening, refer: Any) -> dict[str, Any]:
    """Stack the moves, and the readings of each set of sensors. `source` says which set each row had, or -1."""
    groups: dict[Any, list[Reading]] = {}
    for reading in filter(None, opening.readings):
        groups.setdefault(reading[:2], []).append(reading)
    places = {key: place for place, key in enumerate(groups)}
    state = {name: getattr(opening, name) for name in ("loglik", "diffuse", "held", "last_held", "varied")}
    state["start"] = opening.start._asdict()
    state["moves"] = [np.array(stack) for stack in zip(*opening.moves, strict=True)]
    state["source"] = np.array([-1 if reading is None else places[reading[:2]] for reading in opening.readings], float)
    state["readings"] = [
        {"sensors": refer(sensors), "widths": list(widths)}
        | {name: np.array([getattr(reading, name) for reading in group]) for name in _READING}
        for (sensors, widths), group in groups.items()
    ]
    return state


def _restore_opening(state: dict[str, Any], n: int, look_up: Any) -> Opening:
    source = sized(state["source"], (None,), "the opening's sources")
    T, stacks = len(source), zip(state["moves"], (n, n, 1), strict=True)
    moves = list(zip(*(sized(stack, (T, n, k), "the opening's moves") for stack, k in stacks), strict=True))
    readings: list[Reading | None] = [None] * T
    for place, group in enumerate(state["readings"]):
        rows, sensors = np.flatnonzero(source == place), look_up(group["sensors"])
        widths = tuple(whole(width, "a sensor's width", 1) for width, _ in zip(group["widths"], sensors, strict=True))
        m = sum(widths)
        shapes = zip(_READING, [(m,), (m, n), (m,), (m, m), (m,)], strict=True)
        tables = [sized(group[name], (len(rows), *shape), f"the opening's {name}", False) for name, shape in shapes]
        for row, *values in zip(rows, *tables, strict=True):
            readings[row] = Reading(sensors, widths, *values)
    last_held = state["last_held"]
    return Opening(
        checked_root(state["start"], n, "the opening's start"),
        _number(state["loglik"], "the opening's log-likelihood"),
        moves,
        readings,
        whole(state["diffuse"], "the opening's flat rows", 0, n),
        whole(state["held"], "the number of rows held back", 0, T),
        None if last_held is None else sized(last_held, (None,), "the last row held back", finite=False),
        bool(state["varied"]),
    )
