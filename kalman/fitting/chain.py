"""The chain rule from a model's tables to the coordinates of a search.

Most pieces of a model are *affine*: their tables are a constant plus a multiple of each unknown number, which is found
once. Any other piece is written afresh at each point, and its tables are differenced. That asks nothing of a user's
code, and costs no pass over the data.
"""

import dataclasses
from typing import Any

import numpy as np

from .. import differences
from ..arrays import Array
from ..inference.series import Series
from ..model.model import Model
from ..model.parameters import is_built_in
from .parameterised import FreeParameter
from .space import Space
from .tables import Inexact, Tables

CENTRAL_STEP, FORWARD_STEP = 1e-5, 3e-8
"""For differences of the tables. These balance rounding against curvature, at errors of about 1e-10 and 1e-8."""
AFFINE = 1e-9
"""A piece is affine if that predicts its tables at another point to within this share of their terms."""
PROPORTIONAL = 1e-6
"""The same for proportion to a variance, which is judged by a forward difference."""
MOST_NUMBERS = 60_000_000
"""In the slopes of the tables, and in the gains. Beyond this, differences of the log-likelihood take less memory."""
CURVED_KINDS = ("ma", "damping", "positive")
"""Parameters of these kinds are seldom affine, so they are not tried."""
WHOLE = -1
"""The place of the only piece of a model that a user's function makes."""


class Chain:
    """The tables at any point of a space, and their derivatives there.

    Attributes:
        slopes: A column for each number of an affine piece, with the derivatives in that number. For the other
            pieces, whose columns are `curved`, they are in the coordinate, and are those of the last point.
        moving: Which entries of the tables have had a slope.
    """

    def __init__(self, space: Space, model: Model, data: list[Series]) -> None:
        self.space, self.labels = space, list(model.components)
        self.free: dict[int, list[FreeParameter]] = {}
        for parameter in space.parameterised.free:
            place = WHOLE if space.parameterised.template is None else self.labels.index(parameter.label)
            self.free.setdefault(place, []).append(parameter)
        self.tables = tables = Tables(model, data, list(range(len(self.labels)) if WHOLE in self.free else self.free))
        n = len(tables.stationary)
        if tables.size * space.size + max(map(len, data)) * n * 2 * (n + data[0].y.shape[1]) > MOST_NUMBERS:
            raise Inexact
        self.constant, self.slopes = tables.first.copy(), np.zeros((tables.size, space.size))
        self.values, self._trial = np.empty((2, tables.size))
        self._views, self._trial_views = tables.split(self.values), tables.split(self._trial)
        self.curved, self._rebuilt = np.zeros(space.size, bool), {}
        pieces = list(model.components.values())
        self.is_built_in = WHOLE not in self.free and all(map(is_built_in, pieces))
        for place, free in self.free.items():
            own = [k for parameter in free for k in range(parameter.span.start, parameter.span.stop)]
            is_known = place != WHOLE and is_built_in(pieces[place])
            if not is_known and tables.from_X[:, slice(None) if place == WHOLE else self._span(place)].any():
                self._require_plain_regressors(pieces if place == WHOLE else [pieces[place]])
            if place == WHOLE or not self._find_slopes(place, free, own, is_known):
                self.curved[own], self._rebuilt[place] = True, (own, is_known)
        self._scaled: dict[int, Any] = {}
        """For each variance that has been tried, the entries of the tables that are proportional to it, or None."""
        self.moving: Any
        self.moving = self.slopes.any(axis=1)
        self._has_affine = not self.curved.all()
        self._identity = np.eye(space.size)

    def _span(self, place: int) -> slice:
        return self.tables.parts[place].span if place < len(self.tables.parts) else slice(0)

    @staticmethod
    def _require_plain_regressors(pieces: list[Any]) -> None:
        """A user's `signal_for` may depend on the unknowns, and the tables do not hold it."""
        if any(getattr(piece, "regressors", 0) and not is_built_in(piece) for piece in pieces):
            raise Inexact

    def _write(self, views: Any, place: int, numbers: Array, checks_start: bool) -> Any:
        """Write a piece that has those numbers, and return it."""
        parameterised = self.space.parameterised
        if place == WHOLE:
            self.tables.write_model(views, piece := parameterised.model(numbers))
        else:
            self.tables.write(views, place, piece := parameterised.component(self.labels[place], numbers), checks_start)
        return piece

    def _probe(self, place: int, numbers: Array) -> Array:
        self._trial[:] = self.constant
        self._write(self._trial_views, place, numbers, False)
        return self._trial.copy()

    def _find_slopes(self, place: int, free: list[FreeParameter], own: list[int], is_known: bool) -> bool:
        """Turn each of a piece's numbers on alone, and say if it is affine. A user's may be so only in its noise."""
        is_noise = all(parameter.is_variance for parameter in free)
        if not (is_noise or is_known) or any(parameter.kind in CURVED_KINDS for parameter in free):
            return False
        # No two numbers at this point are alike, and none is special.
        sizes = self.space.numbers(self.space.starts[0] + 0.1 + 0.1 * np.sin(np.arange(self.space.size) ** 2))
        probes = np.eye(self.space.size)
        for parameter in free:
            if parameter.kind == "covariance":  # To stay one, an entry off the diagonal takes its two variances along.
                diagonal = parameter.span.start + np.flatnonzero(parameter.on_diagonal)
                i, j = (diagonal[index] for index in np.tril_indices(len(diagonal)))
                each = np.arange(parameter.span.start, parameter.span.stop)
                probes[each, i] = probes[each, j] = 1.0
                sizes[parameter.span] = np.sqrt(sizes[i] * sizes[j]) * np.where(i == j, 1.0, 0.5 / len(diagonal))
        try:
            zero = self._probe(place, 0 * sizes)
            whole = None if is_noise and is_known else self._probe(place, sizes) - zero
            if whole is not None and not _agree(2 * (self._probe(place, sizes / 2) - zero), whole, np.abs(zero)):
                return False
            changes = np.array([self._probe(place, probes[k] * sizes) for k in own]) - zero
        except (ValueError, ArithmeticError):  # Zero is not allowed.
            return False
        changes[np.isnan(changes)] = 0.0
        slopes = (2 * np.eye(len(own)) - probes[own][:, own]) @ changes / sizes[own, None]
        if whole is not None and not _agree(sizes[own] @ slopes, whole, np.abs(zero) + np.abs(changes).sum(axis=0)):
            return False
        self.constant, self.slopes[:, own] = zero, slopes.T
        return True

    def move_to(self, z: Array) -> Array:
        """Return the tables at a point. They are overwritten by the next."""
        self._numbers = numbers = self.space.numbers(z)
        np.add(self.constant, self.slopes @ np.where(self.curved, 0.0, numbers), out=self.values)
        self._pieces = {place: self._write(self._views, place, numbers, True) for place in self._rebuilt}
        return self.values

    def _forward_slope(self, place: int, z: Array, k: int) -> Array:
        """The library's own tables are smooth on the scale of the coordinates, so a forward difference is enough."""
        moved = z.copy()
        moved[k] += (step := FORWARD_STEP * max(1.0, abs(z[k])))
        numbers, before = self.space.numbers(moved), self._numbers[k]
        growth = (numbers[k] / before - 1) / step if before else 0.0
        if growth and self._scaled.get(k) is not None:
            return growth * self._scaled[k] * self.values
        piece = self.space.parameterised.nudged(self.labels[place], self._pieces[place], numbers)
        self.tables.write(self._trial_views, place, piece, False)
        slope = (self._trial - self.values) / step
        if growth and self.space.variances[k] and k not in self._scaled:
            self._scaled[k] = self._proportional(place, slope / growth)
        return slope

    def _proportional(self, place: int, change: Array) -> Any:
        """Mark a part's noise and start, if they are proportional to a variance, and it moves nothing else."""
        marks, span = np.zeros(self.tables.size, bool), self._span(place)
        views, fields = self.tables.split(marks), dataclasses.fields(self._pieces[place])
        views.Q[:, span, span] = views.cov[span, span] = True
        is_alone = sum(bool(field.metadata.get("noise")) for field in fields) == 1
        error, size = np.abs(change - marks * self.values), np.abs(self.values[marks]).max(initial=0.0)
        return marks if is_alone and (error <= PROPORTIONAL * size * marks).all() else None

    def _central_slope(self, place: int, z: Array, k: int, width: float) -> Array:
        step = np.zeros(len(z))
        step[k] = CENTRAL_STEP * max(width, 0.1 * abs(z[k]))

        def tables_at(z: Array) -> Array:
            self._write(self._trial_views, place, self.space.numbers(z), True)
            return self._trial.copy()

        return differences.central(tables_at, z, step) / step[k]

    def differentiate(self, z: Array, widths: Array) -> None:
        """Bring the slopes up to date at the last point."""
        for place, (own, is_known) in self._rebuilt.items():
            self._trial[:] = self.values
            for k in own:
                is_smooth = is_known and not self.space.is_unbounded[k]
                self.slopes[:, k] = (
                    self._forward_slope(place, z, k) if is_smooth else self._central_slope(place, z, k, widths[k])
                )
        if self._rebuilt:
            self.slopes[np.isnan(self.slopes)] = 0.0  # A table may be NaN beside a missing observation.
            if ((moving := self.slopes.any(axis=1)) > self.moving).any():
                self.moving = moving | self.moving

    def jacobian(self, z: Array) -> Array:
        """Return the matrix that takes the slopes' columns to derivatives in the coordinates."""
        return np.where(self.curved, self._identity, self.space.jacobian(z)) if self._has_affine else self._identity


def _agree(found: Array, wanted: Array, terms: Array) -> bool:
    return not (np.abs(found - wanted) > AFFINE * (terms + np.abs(wanted))).any()
