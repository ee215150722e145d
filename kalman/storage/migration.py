"""What format version 1 held of a filter, in today's terms. Files and pickles of 0.1.0 both come through here.

Only shapes are checked. The result goes through `online.snapshot.restore`, as any other state does.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ..angles import wrapped
from ..arrays import Array, root, sized, whole
from ..inference.predictive import Readout
from ..kernels import history
from ..kernels.families import GAUSSIAN
from ..kernels.records import record_of
from ..model.gaussian import Gaussian
from ..model.model import Model, sensors_of
from ..observe import OWN, family_of

UNKNOWN_VARIANCE = 1e300
"""Version 1 did not keep a gate's last predicted variance. With this one, the next reading counts as checked."""


def belief(old: dict[str, Any], loglik: float = 0.0) -> dict[str, Any]:
    """Return a belief whose flat rows have become diffuse rows, of which the data have said nothing yet."""
    return {"mean": old["mean"], "root": old["rows"], "diffuse": old["flat"], "loglik": loglik}


def filter_state(old: dict[str, Any], timed: bool, model: Model) -> dict[str, Any]:
    """Return a filter's snapshot. The steady state is left out: the filter finds it again within two steps."""
    state = {name: old[name] for name in ("row", "started", "sensors")}
    state["belief"] = present = belief(old["belief"], old["loglik"])
    state["feeds"] = [_feed(rig) for rig in old["rigs"]]
    if old.get("strain") is not None:  # Its first row holds the means of the noises that the root multiplies.
        means = sized(old["strain"], (2, None), "the strain")[0]
        present["mean"] = present["mean"] + means @ present["root"][: len(means)]
    if (last := old.get("last")) is not None:
        rejected = last["gate"]["rejected"][0] if "gate" in last else np.zeros(len(last["z"]))
        reading = {"z": last["z"], "rejected": rejected, "values": None}
        state["last"] = _feed(last) | reading | {"row": last["row"], "prior": belief(last["prior"])}
    if old.get("window") is not None:
        state["window"] = _window(old["window"], len(model.names))
    if old.get("opening") is not None:
        state |= _opening(old["opening"], model.sensors + (sensors_of(old["sensors"]) if old["sensors"] else ()))
    is_unlike = bool(timed or old["sensors"] or (last and last["keywords"]))
    return state | {"timed": timed, "unlike": is_unlike}


def last_update(kind: str, old: Any) -> Gaussian:
    """Return a filter's "Quantity" (the signal), "Expected" or "Innovation", from the signal that it kept."""
    mean, cov = old._mean, old._cov
    if kind != "Quantity":
        readout, is_innovation = _readout(old.readout), kind == "Innovation"
        expected = readout.moments(mean[None], np.diag(cov)[None])[0]
        cov = readout.covariance(mean[None], cov[None], with_noise=is_innovation)[0]
        mean = (wrapped(old.y - expected, readout.angles) if is_innovation else expected)[0]
    # A Gaussian's mean can be NaN, as that of a missing element's innovation is, only where nothing is known.
    return Gaussian(mean, np.where(np.diag(np.isnan(mean)), np.inf, cov))


def _readout(old: Any) -> Readout:
    """Return today's readout, through a stand-in for the measurement that gives the tables which the old one kept."""
    families = [family_of(sensor) for sensor in old.tables.sensors]
    gaussian = old.tables.family[0] == GAUSSIAN
    measurement: Any = SimpleNamespace(
        **vars(old.tables), families=families, gaussian=gaussian, is_gaussian=gaussian.all(), transforms=[]
    )
    measurement.noise, measurement.size = lambda rows: old.R, lambda rows: old.sizes
    measurement.maps = []
    measurement.design, measurement.angles = lambda rows: None, lambda H: old.angles
    return Readout(measurement, {})


def _feed(rig: dict[str, Any]) -> dict[str, Any]:
    feed = {"sensors": rig["sensors"], "keywords": rig["keywords"], "width": len(rig["z"]), "step": rig.get("step")}
    if gate := rig.get("gate"):
        feed["gate"] = {
            "streak": gate["streak"],
            "probation": gate["probation"],
            "innovation": gate["last"],
            "variance": np.full(len(rig["z"]), UNKNOWN_VARIANCE),
        }
    return feed


def _window(old: dict[str, Any], n: int) -> dict[str, Array]:
    """Lay each earlier belief out as `kernels.records` does."""
    numbers, sizes, parts = sized(old["numbers"], (None,), "the window's numbers"), [], [np.zeros(0)]
    for size in sized(old["sizes"], (None, 3), "the window's sizes").tolist():
        count, d, width = (whole(length, "a size in the window", 0, 3 * n) for length in size)
        block, numbers = np.split(numbers, [(1 + count + d) * width])
        mean, rows, extra, diffuse = np.split(block.reshape(1 + count + d, width), [1, 1 + n, 1 + count])
        sizes.append((width, count - n, d))
        parts += [extra[:, n:], rows, diffuse, mean, np.array(record_of(n, *sizes[-1])[1])]
    return {"sizes": np.array(sizes, float).reshape(-1, 3), "numbers": np.concatenate(parts, axis=None)}


def _opening(old: dict[str, Any], sensors: tuple[Any, ...]) -> dict[str, Any]:
    """Return the opening, and its moves and readings as the log."""
    start, source = belief(old["start"], old["loglik"]), sized(old["source"], (None,), "the opening's sources")
    n, rows = len(start["mean"]), []
    densities: list[int] = []
    shapes = zip(old["moves"], (n, n, 1), strict=True)
    F, Q, drift = (sized(stack, (len(source), n, k), "the opening's moves") for stack, k in shapes)
    for t, place in enumerate(source.tolist()):
        if t:
            rows.append(_row(history.NEW_MOVE, drift[t, :, 0]))
            rows += [_row(history.MATRIX_ROW, line) for line in (*F[t].T, *root(Q[t], "the opening's Q"))]
        if place >= 0:
            group = old["readings"][whole(place, "a source in the opening")]
            rows += _observations(group, int(np.count_nonzero(source[:t] == place)), sensors, densities)
    opening = {name: old[name] for name in ("held", "last_held", "varied")}
    opening |= {"start": start, "first": 0, "open_directions": old["diffuse"], "updates": int((source >= 0).sum())}
    opening |= {"solved": opening["updates"], "has_counts": True, "is_exact": False, "waiting": True}
    opening["until"] = 1  # It ends as soon as the state is determined, as it would have.
    log = [{"start": start, "rows": np.reshape(rows, (-1, history.VECTOR + n))}]
    return {"opening": opening, "log": log, "densities": densities}


def _observations(group: dict[str, Any], t: int, sensors: tuple[Any, ...], densities: list[int]) -> list[Array]:
    """Return the log's rows for one reading of a group. The places of users' own densities are added to the list."""
    y, H, offset, R, size = (group[name][t] for name in ("y", "H", "offset", "R", "size"))
    rows, gaussian, stop = [], [], 0
    for place, width in zip(group["sensors"], group["widths"], strict=True):
        sensor = sensors[whole(place, "a sensor's place", 0, len(sensors) - 1)]
        family, first, stop = family_of(sensor), stop, stop + whole(width, "a sensor's width", 1, len(y))
        seen = [i for i in range(first, stop) if not np.isnan(y[i])]
        if family.is_gaussian:
            gaussian += seen
            continue
        if family is OWN and place not in densities:
            densities.append(place)
        shape = densities.index(place) if family is OWN else getattr(sensor, family.shape) if family.shape else 0.0
        shapes = np.broadcast_to(shape, width)
        rows += [_row(family.code, H[i], y[i], offset[i], size[i], shapes[i - first]) for i in seen]
    variances, axes = np.linalg.eigh(R[np.ix_(gaussian, gaussian)])  # The log's observations are independent.
    for variance, axis in zip(variances.clip(0.0), axes.T, strict=True):
        rows.append(_row(GAUSSIAN, axis @ H[gaussian], axis @ (y - offset)[gaussian], size=variance))
    return rows


def _row(kind: int, vector: Array, y: float = 0.0, offset: float = 0.0, size: float = 0.0, shape: float = 0.0) -> Array:
    return np.concatenate([[kind, y, offset, size, shape], vector])
