"""The measurement model: some sensors side by side, with their parameters as tables over time.

A table has one row, or one for each row of y. `rows` are a call's keywords, which override the sensors' own.
"""

from typing import Any

import numpy as np

from .._compiled import objects
from ..angles import marks_of, rotations_in
from ..arrays import MOST_SENSORS, Array, at, block_diagonal, floats, square, whole
from ..kernels import arguments as brought
from ..kernels.angles import ANGLE
from ..kernels.sensors import SensorValues
from ..model.structure import Structure, arguments, side_by_side
from ..observe import Direction, Geometric, LatLon, Observation, family_of
from .layout import SensorLayout
from .series import SIZES, has_sizes

SMALL = 64
"""Up to so many elements, a stream keeps room for a full R in case a step brings one."""
_BRINGS = {"H": brought.HAS_H, "X": brought.HAS_H, "offset": brought.HAS_OFFSET, "R": brought.HAS_NOISE}
_BRINGS |= dict.fromkeys(SIZES, brought.HAS_SIZE) | {"context": brought.HAS_CONTEXT}


def takes_context(observation: Observation, given: bool) -> bool:
    """Say whether a sensor's function is to be passed the context."""
    if not callable(observation.H):
        return False
    if isinstance(observation, Geometric):
        return given
    fewest, most = arguments(observation.H)
    if fewest > 1 and not given:
        raise ValueError("H is a function of (x, context), so the call needs context=")
    return given and most > 1


def further_arguments(observation: Observation, structure: Structure, contexts: Any) -> Any:
    """Return what a sensor's function takes after the state, as a table over time, or None."""
    if isinstance(observation, Geometric):
        return observation.geometry(structure, contexts)
    return contexts if takes_context(observation, contexts is not None) else None


def by_element(value: Any, m: int, name: str, rows: int | None = None) -> Array:
    """Shape a parameter as (rows, m). A keyword's first axis is always time; a model's is so unless it fits m."""
    if type(value) is float:
        return np.full((1, m), value)
    table = floats(value, name)
    if table.ndim == 1:
        table = table[None] if rows is None and len(table) == m else table[:, None]
    if table.ndim > 2 or (table.ndim == 2 and table.shape[1] not in (1, m)):
        raise ValueError(f"{name} must be a number, or have shape (T,) or (T, {m}), but has shape {np.shape(value)}")
    return np.array(np.broadcast_to(table, (len(table) if table.ndim else 1, m)), order="C")


def design_table(H: Array, n: int, per_row: bool) -> Array:
    """Shape H as (rows, m, n)."""
    if per_row:
        table = H.reshape(-1, 1, 1) if H.ndim < 2 else H[:, None] if H.ndim == 2 else H
    else:
        table = H.reshape((1,) * (3 - H.ndim) + H.shape)
    if table.ndim != 3 or table.shape[2] != n:
        shape = H.shape[1:] if per_row else H.shape
        raise ValueError(f"H must have a column for each of the {n} states, but has shape {shape}")
    return table


class Measurement:
    """Some sensors, side by side.

    Attributes:
        families: That of each sensor.
        spans: The columns of y that each sensor has.
        m: How many columns there are in all.
        is_gaussian: Whether every sensor is.
        has_heavy_tails: Whether any has.
        may_have_many_modes: Whether some likelihood is not known to be log-concave.
        is_nonlinear: Whether some sensor's H is a function.
        needs_linearising: Whether that or some part of the dynamics is.
        sees_only_directions: Whether there are functions, all of which are those of a `Direction`.
        own: The sensors whose density is a user's.
        transforms: The sensors that transform y, each with its columns.
        maps: Those of them that are `LatLon`, whose two columns depend on both elements of the signal.
    """

    def __init__(self, sensors: tuple[Observation, ...], structure: Structure, state: Array, rows: Any, m: Any) -> None:
        """`rows` and `m`, the width of y if it is known, say what the calls will bring."""
        self.sensors: tuple[Any, ...] = sensors
        self.structure, self.families = structure, [family_of(sensor) for sensor in sensors]
        self.is_gaussian = all(family.is_gaussian for family in self.families)
        self.is_skewed = not all(family.is_gaussian or family.has_heavy_tails for family in self.families)
        self.has_heavy_tails = any(family.has_heavy_tails for family in self.families)
        self.is_nonlinear = any(callable(sensor.H) for sensor in sensors)
        self.needs_linearising = self.is_nonlinear or bool(structure.nonlinear)
        self.sees_only_directions = self.is_nonlinear and all(
            isinstance(s, Direction) for s in sensors if callable(s.H)
        )
        self.own = [sensor for sensor, family in zip(sensors, self.families, strict=True) if family.is_own]
        self.may_have_many_modes = self.has_heavy_tails or bool(self.own)
        self.spans: list[slice] = []
        self.m, self._keywords = 0, tuple(rows)
        self._own: dict[str, Any] = {}
        self._layouts: dict[Any, SensorLayout] = {}
        if rows:
            self._check_keywords(rows)
        for sensor in sensors:
            sets_own_size = (callable(sensor.H) and not isinstance(sensor, Geometric)) or "H" in rows
            size = m if sets_own_size and len(sensors) == 1 and m else self._size(sensor, state, rows)
            self.spans.append(slice(self.m, self.m + size))
            self.m += size
        whole(self.m, "the number of observed elements", 1, MOST_SENSORS)
        self.transforms: list[tuple[Any, slice]] = [
            (self.sensors[i], self.spans[i]) for i, family in enumerate(self.families) if family.transform
        ]
        self.maps = [(sensor, span) for sensor, span in self.transforms if isinstance(sensor, LatLon)]
        if widths := {span.stop - span.start for _, span in self.maps} - {2}:
            raise ValueError(
                f"LatLon needs a signal of east and north, but it has {widths.pop()} element(s). Give it an H"
            )

    def forward(self, y: Array) -> Array:
        """Return y, shape (T, m), on the scale that inference works on."""
        return self._mapped("forward", y)

    def inverse(self, transformed: Array) -> Array:
        """Return such values, shape (T, m, ...), on y's own scale."""
        return self._mapped("inverse", transformed)

    def _mapped(self, method: str, values: Array) -> Array:
        if not self.transforms:
            return values
        mapped = values.copy()
        with np.errstate(all="ignore"):
            for sensor, span in self.transforms:
                mapped[:, span] = getattr(sensor, method)(values[:, span])
        return mapped

    @np.errstate(all="ignore")
    def implied_signal(self, y: Array, rows: Any) -> Array:
        """Return the `H x` that best explains each observation by itself, or NaN. A count has a half added to it."""
        signal = y.copy()
        for family, span in zip(self.families, self.spans, strict=True):
            if family.link in ("log", "logit"):
                size, padded = self.size(rows)[:, span], y[:, span] + 0.5 * family.discrete
                signal[:, span] = np.log(padded / (size if family.link == "log" else size + 1 - padded))
        signal = signal - self.offset(rows)
        return np.where(np.isfinite(signal), signal, np.nan)

    def each(self, values: list[Any]) -> Any:
        """Repeat a value for each sensor into one for each element."""
        return np.array(
            [value for value, span in zip(values, self.spans, strict=True) for _ in range(span.stop - span.start)]
        )

    @property
    def gaussian(self) -> Any:
        """Which elements are Gaussian."""
        return self.each([family.is_gaussian for family in self.families])

    def layout(
        self, values: SensorValues, sigma_points: bool, moments: bool, gates: tuple[Any, ...], streams: bool
    ) -> SensorLayout:
        """Return the shape of these sensors. It is kept without its gates, of which a model may meet any number."""
        if (key := (values.R is None, sigma_points, moments, streams)) not in self._layouts:
            self._layouts[key] = self._layout(values, sigma_points, moments, streams)
        return self._layouts[key]._replace(gates=gates) if gates else self._layouts[key]

    def _layout(self, values: SensorValues, sigma_points: bool, moments: bool, streams: bool) -> SensorLayout:
        families, any_gaussian = self.families, any(family.is_gaussian for family in self.families)
        correlated = (
            values.R is not None
            or (self.is_nonlinear and sigma_points)
            or (streams and any_gaussian and self.m <= SMALL)
        )
        keywords = (0, 0, 0)
        if streams:
            size = families[0].size if len(families) == 1 else None
            allowed = brought.HAS_H * (not self.is_nonlinear) + brought.HAS_NOISE * any_gaussian
            required = sum({_BRINGS[name] for name in self._keywords if name in _BRINGS})
            size_key = {"exposure": objects.KEY_EXPOSURE, "trials": objects.KEY_TRIALS}.get(size or "", 0)
            keywords = allowed + brought.HAS_SIZE * bool(size_key), required, size_key
        edges, heavy = (0, *(span.stop for span in self.spans)), tuple(family.has_heavy_tails for family in families)
        return SensorLayout(
            edges, any_gaussian, self.is_gaussian, correlated, self.is_nonlinear, heavy, keywords, moments
        )

    def values(self, rows: Any) -> SensorValues:
        """Return all the tables."""
        if not rows and "values" in self._own:
            return self._own["values"]
        H, offset, R = self.design(rows), self.offset(rows), self.noise(rows)
        values = SensorValues(H=H, offset=offset, varying=len(H) > 1 or len(R) > 1)
        values.family = self.each([family.code for family in self.families])[None]
        setattr(values, "variance" if R.ndim == 2 else "R", R)
        lengths = {"H (or X)": len(H), "offset": len(offset), "R": len(R)}
        if not self.is_gaussian:
            values.size, values.shape = self.size(rows), self.shape()
            lengths["exposure (or trials)"] = len(values.size)
        varying = {name: length for name, length in lengths.items() if length != 1}
        if len(set(varying.values())) > 1:
            raise ValueError(f"what varies in time must have one row for each row of y, but the lengths are {varying}")
        values.what_varies, values.rows = next(iter(varying.items()), ("", 0))
        if (angles := self.angles(H)).any():
            values.angles = angles
        if not rows:
            self._own["values"] = values
        return values

    def shape(self) -> Array:
        """Return each element's shape parameter, or for a user's density its place among them."""
        places = iter(range(len(self.own)))
        shapes = [
            next(places) if family.is_own else getattr(sensor, family.shape) if family.shape else 1.0
            for sensor, family in zip(self.sensors, self.families, strict=True)
        ]
        return self.each(shapes).astype(float)[None]

    def _check_keywords(self, rows: Any) -> None:
        sensors = self.sensors
        uses = {
            "R": any(family.is_gaussian for family in self.families),
            "H": not any(callable(s.H) for s in sensors),
            "X": self.structure.regressors and "H" not in rows and any(s.H is None for s in sensors),
            **{name: any(family.size == name for family in self.families) for name in SIZES},
            "context": sum(takes_context(s, "context" in rows) for s in sensors),
        }
        for name in rows:
            if not uses.get(name, True):
                raise ValueError(f"{name}= was given, but nothing in this model can use it")

    def _size(self, sensor: Any, state: Array, rows: Any) -> int:
        if not callable(sensor.H):
            return (
                self._own_design(sensor, rows).shape[1]
                if "H" not in rows or len(self.sensors) > 1
                else self.design(rows).shape[1]
            )
        if isinstance(sensor, Geometric):
            return sensor.elements
        if family_of(sensor).is_gaussian and np.ndim(sensor.R):
            return sensor.R.shape[-1]
        context = []
        if takes_context(sensor, "context" in rows):
            contexts = np.atleast_1d(rows["context"])
            context = [contexts[has_context(contexts).argmax()]]
        with np.errstate(all="ignore"):
            return floats(getattr(sensor.H, "py_func", sensor.H)(state.copy(), *context), "the result of H").size

    def _own_design(self, sensor: Observation, rows: Any) -> Array:
        if sensor.H is not None:
            return design_table(floats(sensor.H, "H"), self.structure.n, False)
        X, k = rows.get("X"), self.structure.regressors
        if X is not None:
            X = X.reshape(-1, 1) if X.ndim < 2 else X
            if X.shape[1:] != (k,):
                raise ValueError(f"X must have {k} columns in each row, but has shape {X.shape[1:]}")
            return self.structure.signal(X)
        if "signal" not in self._own:
            self._own["signal"] = self.structure.signal()
        return self._own["signal"]

    def design(self, rows: Any) -> Array:
        """Return H, with zeros for the sensors that have a function."""
        if "H" in rows:
            H = design_table(rows["H"], self.structure.n, True)
            if self.m and H.shape[1] != self.m:
                raise ValueError(f"H must have a row for each of {self.m} observed elements, but has {H.shape[1]}")
            return np.ascontiguousarray(H)
        if "X" in rows or "H" not in self._own:
            blocks = [
                np.zeros((1, span.stop - span.start, self.structure.n)) if callable(s.H) else self._own_design(s, rows)
                for s, span in zip(self.sensors, self.spans, strict=True)
            ]
            if "X" in rows:
                return side_by_side(blocks, 1, "X and H")
            self._own["H"] = side_by_side(blocks, 1, "the sensors' H")
        return self._own["H"]

    def offset(self, rows: Any) -> Array:
        """Return the offsets."""
        if "offset" in rows:
            return by_element(rows["offset"], self.m, "offset", 0)
        if "offset" not in self._own:
            self._own["offset"] = self._joined([(s.offset, "offset") for s in self.sensors])
        return self._own["offset"]

    def _joined(self, values: list[tuple[Any, str]]) -> Array:
        blocks = [by_element(v, s.stop - s.start, name) for (v, name), s in zip(values, self.spans, strict=True)]
        return side_by_side(blocks, 1, "the sensors' parameters")

    def size(self, rows: Any) -> Array:
        """Return the exposures, trials and scales."""
        if "size" in rows:
            return rows["size"]
        if has_sizes(rows) or "size" not in self._own:
            values = []
            for sensor, family, span in zip(self.sensors, self.families, self.spans, strict=True):
                name = family.size or ""
                given = by_element(rows[name], self.m, name, 0)[:, span] if name in rows else None
                if name == "scale" and given is not None and (given <= 0).any():
                    raise ValueError(f"scale must be above zero, but has {given[given <= 0][0]:g}")
                values.append((getattr(sensor, name, 1.0) if given is None else given, name))
            if has_sizes(rows):
                return self._joined(values)
            self._own["size"] = self._joined(values)
        return self._own["size"]

    def noise(self, rows: Any) -> Array:
        """Return R: as variances (rows, m) if the elements are independent, and otherwise as (rows, m, m)."""
        m = self.m
        if "R" in rows:
            R = rows["R"]
            if R.ndim == 3 and R.shape[1:] != (m, m):
                raise ValueError(f"R must be a {m} x {m} matrix in each row, but has shape {R.shape[1:]}")
            return R if R.ndim == 3 else by_element(R, m, "R", 0)
        if "R" not in self._own:
            own: list[Any] = [s.R if f.is_gaussian else 0.0 for s, f in zip(self.sensors, self.families, strict=True)]
            sizes = [span.stop - span.start for span in self.spans]
            if all(type(R) is float or np.shape(R) in ((), (k,)) for R, k in zip(own, sizes, strict=True)):
                self._own["R"] = self._joined([(R, "R") for R in own])
            else:
                R = block_diagonal([square(np.asarray(R), k, "R") for R, k in zip(own, sizes, strict=True)]).reshape(
                    -1, m, m
                )
                variances = np.diagonal(R, axis1=1, axis2=2)
                self._own["R"] = np.array(
                    variances if np.count_nonzero(R) == np.count_nonzero(variances) else R, order="C"
                )
        return self._own["R"]

    def varying(self, rows: Any) -> str:
        """Name a table of the model's own that varies in time and that `rows` does not override, if there is one."""
        keywords = {"H": ("H", "X"), "offset": ("offset",), "R": ("R",), "size": SIZES}
        self.values(rows)
        for name, overriding in keywords.items():
            if len(self._own.get(name, ())) > 1 and not any(keyword in rows for keyword in overriding):
                return " or ".join(overriding[:2])
        return ""

    def angles(self, H: Array) -> Any:
        """Mark the elements that are said to be angles, and those that read just an angle or rotation of the state."""
        marks, of_state = np.zeros(self.m, np.int64), self.structure.angles
        for sensor, family, span in zip(self.sensors, self.families, self.spans, strict=True):
            if family.link == "identity" and sensor.angles:
                marks[span] = marks_of(span.stop - span.start, sensor.angles, (), type(sensor).__name__)
        if of_state.any():
            reads = np.nan_to_num(np.abs(H)).max(axis=0, initial=0.0)
            marks |= (reads @ (of_state == ANGLE) == 1) & (reads.sum(axis=1) == 1)
            for first in rotations_in(of_state):
                for place in self._readers(H, reads, first):
                    marks[place : place + 3] = of_state[first : first + 3]
        return marks

    def _readers(self, H: Array, reads: Array, first: int) -> list[int]:
        """Return where each linear reading of a rotation starts. Only one of the whole of it has a meaning."""
        elements, whole_rotation = np.flatnonzero(reads[:, first : first + 3].any(axis=1)), np.eye(3, H.shape[2], first)
        for place in elements[::3].tolist():
            rows = H[:, place : place + 3]
            if len(elements) % 3 or rows.shape[1] < 3 or not ((rows == whole_rotation) | np.isnan(rows)).all():
                raise ValueError(
                    f"states {first} to {first + 2} are a rotation, so a matrix H must read all three in order, and "
                    "nothing else with them. To see some part or function of it, make H a function"
                )
            if not self.gaussian[place : place + 3].all() or any(
                span.start <= place < span.stop for _, span in self.transforms
            ):
                raise ValueError("a reading of a rotation needs Normal noise. For outliers, give it a gate")
        return elements[::3].tolist()


def has_context(contexts: Any) -> Any:
    """Say which rows have a context."""
    if contexts.dtype == object:
        return np.array([context is not None for context in contexts], bool)
    return ~np.isnan(contexts).all(axis=tuple(range(1, contexts.ndim)))


def noise_matrix(R: Array, t: int) -> Array:
    """Return row t of what `Measurement.noise` gives, as a matrix."""
    return np.diag(at(R, t)) if R.ndim == 2 else at(R, t)
