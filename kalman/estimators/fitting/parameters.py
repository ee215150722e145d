"""Multiple models as a function of their unknown numbers."""

import dataclasses
from typing import Any

import numpy as np

from ...arrays import Array
from ...fitting.parameterised import FreeParameter, ParameterisedModel
from ...model.model import Model
from ..filters import MultipleModels
from ..switching import Switching, relabelled
from ..transitions import as_matrix, is_stay, is_unknown, long_run, split

TRANSITION = "transition"


class ParameterisedModes(ParameterisedModel):
    """The unknowns of all the modes, and then those of the transition.

    In each row of a transition matrix, one unknown entry is the *remainder* that makes it add up to 1. The remainders
    are not free, and follow the `size` numbers that are.

    Attributes:
        modes: Each mode's own parameterised model.
        places: Where each mode's numbers lie among all.
        entries: Where the transition's free numbers go in it, flattened.
        rows: For each row of the matrix that has unknowns, where its free numbers lie and what its unknowns add up to.
        remainders: The same as `entries`, for those.
    """

    def __init__(self, recipe: Switching, modes: list[ParameterisedModel]) -> None:
        super().__init__(self._build, {})
        self.recipe, self.modes, self.labels = recipe, modes, recipe.labels()
        self.places = [self._add_mode(mode, labels) for mode, labels in zip(modes, self.labels, strict=True)]
        self.rows: list[tuple[slice, float]] = []
        self.remainders: list[int] = []
        self.entries: list[int] = []
        self.first_of_transition = self.size
        if is_unknown(recipe.transition):
            self._add_transition(recipe.transition)

    def _add(self, parameter: FreeParameter) -> None:
        self.free.append(parameter._replace(span=slice(self.size, self.size + len(parameter.indices))))
        self.size += len(parameter.indices)

    def _add_mode(self, mode: ParameterisedModel, labels: dict[str, str]) -> Any:
        places: list[int] = []
        for own, fixed in mode.fixed.items():
            if (key := relabelled(own, labels)) not in self.fixed:
                self.fixed[key], self.kinds[key] = fixed, mode.kinds[own]
                for parameter in (parameter for parameter in mode.free if parameter.key == own):
                    self._add(parameter._replace(key=key))
            elif fixed.shape != self.fixed[key].shape:
                raise ValueError(f"{key} is shared by models in which it has different shapes")
            places += [k for p in self.free if p.key == key for k in range(p.span.start, p.span.stop)]
        return np.array(places, int)

    def _add_entry(self, index: int, start: float, low: float = 0.0, high: float = 1.0) -> None:
        self._add(FreeParameter(TRANSITION, "real", np.array([index]), np.array([index]), np.array([start]), low, high))
        self.entries.append(index)

    def _add_transition(self, transition: Any) -> None:
        self.kinds[TRANSITION], count = "real", len(self.modes)
        if is_stay(transition):
            self.fixed[TRANSITION], high = np.zeros(()), 1.0 if transition.high is None else min(transition.high, 1.0)
            return self._add_entry(0, transition.start, max(transition.low or 0.0, 0.0), high)
        start, marks = map(np.array, split(transition))
        self.fixed[TRANSITION] = np.where(marks, 0.0, start)
        for i in np.flatnonzero(marks.any(axis=1)).tolist():
            remainder, first = i if marks[i, i] else int(marks[i].argmax()), self.size
            for j in np.flatnonzero(marks[i] & (np.arange(count) != remainder)).tolist():
                self._add_entry(i * count + j, start[i, j])
            self.rows.append((slice(first, self.size), float(start[i] @ marks[i])))
            self.remainders.append(i * count + remainder)

    def extended(self, numbers: Array) -> Array:
        """Return the free numbers, followed by the remainders."""
        if len(numbers) > self.size:
            return numbers
        return np.concatenate([numbers, [max(total - sum(numbers[span].tolist()), 0.0) for span, total in self.rows]])

    def values(self, numbers: Array, fixed: bool = True) -> dict[str, Any]:
        values = {
            relabelled(key, labels): value
            for mode, places, labels in zip(self.modes, self.places, self.labels, strict=True)
            for key, value in mode.values(numbers[places], fixed).items()
        }
        if self.rows:
            values[TRANSITION] = self.transition(self.extended(numbers)) - self.fixed[TRANSITION] * (not fixed)
        elif self.entries:
            values[TRANSITION] = float(numbers[-1])
        return values

    def transition(self, numbers: Array) -> Array:
        """Return the matrix that has those numbers, which include the remainders."""
        if not self.rows:
            return as_matrix(numbers[-1], len(self.modes)) if self.entries else self.recipe.transition
        matrix = self.fixed[TRANSITION].copy()
        matrix.put(self.entries + self.remainders, numbers[self.first_of_transition :])
        return matrix

    def transition_slopes(self, by_entry: Array) -> Array:
        """Turn derivatives in the matrix into derivatives in its numbers."""
        if self.rows or not self.entries:
            return by_entry.take(self.entries + self.remainders)
        return np.array([by_entry.trace() - (by_entry.sum() - by_entry.trace()) / (len(by_entry) - 1)])

    def assemble(self, models: list[Model], transition: Array) -> Switching:
        """Join complete models and a matrix."""
        first = long_run(transition) if isinstance(self.recipe.probabilities, str) else self.recipe.probabilities
        return dataclasses.replace(self.recipe, models=tuple(models), transition=transition, probabilities=first)

    def _build(self, values: dict[str, Any]) -> Any:
        models = [
            mode.build({key: values[relabelled(key, labels)] for key in mode.fixed})
            for mode, labels in zip(self.modes, self.labels, strict=True)
        ]
        recipe = self.assemble(models, as_matrix(values.get(TRANSITION, self.recipe.transition), len(models)))
        return MultipleModels(models, recipe.transition, recipe.probabilities, method=recipe.method)
