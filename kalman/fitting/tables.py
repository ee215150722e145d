"""All of a linear model's numbers in one vector, into which each part and each sensor writes its own.

A search changes that vector, and builds no models. The derivatives of the log-likelihood are laid out in the same way.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, floats, square
from ..inference.measurement import by_element, design_table
from ..inference.series import Series, has_sizes
from ..inference.system import system_of
from ..model.gaussian import Gaussian, SquareRoot
from ..model.model import Model
from ..model.structure import Part, declared_start
from ..observe import Normal, family_of


class Matrices(NamedTuple):
    """Views of the vector. A table that a keyword of the call overrides has no rows.

    Attributes:
        F, Q, B: First for a step of zero, and then for each distinct step, or for each row if they vary in time.
        H, offset, R, size, shape: As `Measurement` gives them. H lacks what comes from `X=`.
        mean, cov: Those of the start, but for the long-run covariance of the stationary states.
    """

    F: Any
    Q: Any
    B: Any
    H: Any
    offset: Any
    R: Any
    size: Any
    shape: Any
    mean: Any
    cov: Any


class Inexact(Exception):
    """The tables cannot hold a model, or the exact gradient does not hold for it, so differences must serve."""


def _distinct_steps(data: list[Series]) -> Array:
    """Return the lengths of the steps that some series take, and 1."""
    each = (series.dt[0].tolist() if len(series.dt) == 1 else np.unique(series.dt[1:]).tolist() for series in data)
    return np.array(sorted({1.0}.union(*each) - {0.0}))


def _has_matrix_R(sensor: Any) -> bool:
    return isinstance(sensor, Normal) and np.ndim(sensor.R) > 1 and sensor.R.shape[-1] > 1


class Tables:
    """The layout of that vector, for some series and for models that are like one model.

    A model's *pieces* are its parts and then its sensors, and `free` has the places of those that may change.

    Attributes:
        size: The vector's length.
        one: The place in F and Q of a step of 1.
        stationary, diffuse: Which states start from their long-run distribution, and the flat directions of the start.
        is_unset: Which states have either start, and not one that their part spells out.
        from_X: Which entries of H each series has its own regressors in.
    """

    def __init__(self, model: Model, data: list[Series], free: list[int]) -> None:
        system, rows, m = system_of(model), data[0].rows, data[0].y.shape[1]
        structure, measurement, n = system.structure, system.measurement(rows, m), system.n
        self.parts, self.spans, self.steps = structure.parts, measurement.spans, _distinct_steps(data)
        if measurement.needs_linearising or "Q" in rows or (structure.rows and len(self.steps) > 1):
            raise Inexact
        self.one, self.has_prior = 1 + int(self.steps.searchsorted(1.0)), model.prior is not None
        self.has_rows, self.diffuse = bool(structure.rows), SquareRoot.unpacked(system.start).diffuse
        self.natural = [span for span, sensor in zip(self.spans, model.sensors, strict=True) if sensor.H is None]
        self.stationary, self.from_X = np.zeros(n, bool), np.zeros((m, n), bool)
        for part in self.parts:
            self.stationary[part.span] = not self.has_prior and declared_start(part)[0]
            for span in self.natural if "X" in rows and part.dynamics.regressors else ():
                self.from_X[span, part.span] = True

        self.is_unset = self.stationary | self.diffuse.any(axis=0)

        own, count = measurement.values(rows), 1 + (structure.rows or len(self.steps))
        may_change = [sensor for place, sensor in enumerate(model.sensors, len(self.parts)) if place in free]
        is_correlated = own.R is not None or any(map(_has_matrix_R, may_change))
        has_own_size = not (measurement.is_gaussian or has_sizes(rows))
        for family in map(family_of, may_change):
            if family.is_own or (family.size == "scale" and not has_own_size):
                raise Inexact
        self.shapes = Matrices(
            F=(count, n, n),
            Q=(count, n, n),
            B=(count, n, structure.controls),
            H=(0 if "H" in rows else 1 if "X" in rows else len(own.H), m, n),
            offset=(0 if "offset" in rows else len(own.offset), m),
            R=(0 if "R" in rows else len(measurement.noise(rows)), m, *(m,) * is_correlated),
            size=(len(own.size) if has_own_size else 0, m),
            shape=(0 if measurement.is_gaussian else 1, m),
            mean=(n,),
            cov=(n, n),
        )
        edges = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.places, self.size = Matrices(*itertools.starmap(slice, itertools.pairwise(edges))), edges[-1]
        self.first = np.zeros(self.size)
        first = self.split(self.first)
        first.F[0], first.shape[...] = np.eye(n), 1.0 if measurement.is_gaussian else own.shape
        self.write_model(first, model)

    def split(self, vector: Any) -> Matrices:
        """Return the views of a vector."""
        return Matrices(*(vector[place].reshape(shape) for place, shape in zip(self.places, self.shapes, strict=True)))

    def step_numbers(self, series: Series) -> Any:
        """Return the place in F, Q and B of the step into each row. The first is unused."""
        numbers = np.arange(1, len(series) + 1)
        if self.has_rows:
            numbers *= series.dt[:, 0] > 0
        else:
            numbers[:] = self.steps.searchsorted(series.dt[:, 0], side="right")
        numbers[:1] = 1
        return numbers

    def write_model(self, target: Matrices, model: Model) -> None:
        """Write all the pieces of a model, and its prior."""
        pieces = model.dynamics.parts + model.sensors
        if len(pieces) != len(self.parts) + len(self.spans) or self.has_prior != (model.prior is not None):
            raise Inexact
        for place, piece in enumerate(pieces):
            self.write(target, place, piece)
        if model.prior is not None:
            self._write_start(target, slice(None), model.prior)

    def write(self, target: Matrices, place: int, piece: Any, checks_start: bool = True) -> None:
        """Write one piece. Unless it `checks_start`, it is written over one that has the same kind of start."""
        if place >= len(self.parts):
            return self._write_sensor(target, self.spans[place - len(self.parts)], piece)
        part = Part(piece, span := self.parts[place].span)
        target.F[1:, span, span], target.Q[1:, span, span], B = part.transitions(self.steps, target.B.size > 0)
        if B is not None:
            target.B[1:, span] = B
        has_its_signal = not checks_start and type(getattr(type(piece), "signal", None)) is tuple
        if not has_its_signal and len(target.H) and self.natural and not (piece.regressors and self.from_X.any()):
            signal = part.signal()
            for columns in self.natural:
                target.H[:, columns, span] = signal
        if not self.has_prior and (checks_start or not self.stationary[span].any()):
            marked, given = declared_start(part)
            if given is not None:
                self._write_start(target, span, given)
            elif checks_start and (marked == self.diffuse[:, span].any(axis=0)).any():
                raise ValueError("the states that are diffuse must stay so throughout a search")

    def _write_start(self, target: Matrices, span: slice, start: Any) -> None:
        """Write a `Gaussian`, or a covariance about zero. A plain variance is spared the cost of making one."""
        n = len(target.mean[span])
        if isinstance(start, float) and 0 <= start < math.inf and not self.is_unset[span].any():
            target.mean[span], target.cov[span, span] = 0.0, start * np.eye(n)
            return
        start = start if isinstance(start, Gaussian) else Gaussian(np.zeros(n), start)
        mean, factor, flat = SquareRoot.unpacked(start.packed)
        if not np.array_equal(flat.any(axis=0), self.diffuse[:, span].any(axis=0)) or self.stationary[span].any():
            raise ValueError("the states that are diffuse must stay so throughout a search")
        target.mean[span], target.cov[span, span] = mean, factor.T @ factor

    def _write_sensor(self, target: Matrices, span: slice, sensor: Any) -> None:
        family, k = family_of(sensor), span.stop - span.start
        if len(target.H) and sensor.H is not None:
            target.H[:, span] = design_table(floats(sensor.H, "H"), target.H.shape[2], False)
        if len(target.offset):
            target.offset[:, span] = by_element(sensor.offset, k, "offset")
        if len(target.R) and family.is_gaussian:
            R = np.asarray(sensor.R)
            if target.R.ndim == 3:
                target.R[:, span, span] = square(R, k, "R")
            elif R.ndim > 1 and np.count_nonzero(R) > np.count_nonzero(R.diagonal(0, -2, -1)):
                raise Inexact
            else:
                target.R[:, span] = R.diagonal(0, -2, -1) if R.ndim > 1 else R
        if len(target.size):
            target.size[:, span] = by_element(getattr(sensor, family.size or "", 1.0), k, family.size or "")
        if family.shape:
            target.shape[:, span] = getattr(sensor, family.shape)
