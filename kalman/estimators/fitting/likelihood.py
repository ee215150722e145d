"""The log-likelihood of multiple models, as their filter gives it."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ...angles import difference
from ...arrays import Array
from ...fitting.likelihood import IMPOSSIBLE, Likelihood, Mapper
from ...fitting.space import Space
from ...inference.job import Job
from ...inference.series import Series
from ..switching import Switching, Weighed
from .parameters import ParameterisedModes

KEPT_MODELS = 3
"""A difference moves one mode at a time, two ways. Keeping this many of each spares setting the others up again."""


def loglik_of(recipe: Switching, data: list[Series]) -> float:
    """Return the log-likelihood of some independent series."""
    return sum(recipe.weigh(series).loglik for series in data)


class ModesLikelihood(Likelihood):
    """The likelihood of any multiple models, with derivatives by differences.

    Attributes:
        guide: None, or a probability for each mode at each row of the series, end to end. The value is then the modes'
            log-densities weighed by those, whose maximum fits each mode to its own rows.
    """

    guide: Array | None = None

    def __init__(self, space: Space, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        super().__init__(space, data, method, mapper)
        self.rebuild = functools.partial(type(self), space, data, method, None)
        self._modes = [
            functools.lru_cache(KEPT_MODELS)(lambda *numbers, mode=mode: mode.model(np.array(numbers)))
            for mode in getattr(space.parameterised, "modes", ())
        ]
        self._engine = functools.lru_cache(KEPT_MODELS * len(self._modes))(
            lambda _, model, method: Job(model, data[0], method=method).engine()
        )

    def recipe(self, z: Array) -> Switching:
        """Return the models at a point."""
        parameterised: Any = self.space.parameterised
        numbers = self.space.numbers(z)
        if not isinstance(parameterised, ParameterisedModes):
            recipe = parameterised.model(numbers)._recipe
            return recipe if self.method is None else dataclasses.replace(recipe, method=self.method)
        models = [mode(*numbers[own].tolist()) for mode, own in zip(self._modes, parameterised.places, strict=True)]
        return parameterised.assemble(models, parameterised.transition(numbers))

    def weigh(self, z: Array) -> Weighed:
        """Return what the filter finds at each row of the series, end to end."""
        recipe, ends = self.recipe(z), np.cumsum([len(series) for series in self.data[:-1]], dtype=int)
        if len(self.data) == 1 and self._modes:
            engines = [self._engine(index, model, recipe.method) for index, model in enumerate(recipe.models)]
            return recipe.weigh(self.data[0], self.guide, engines)
        guides: Any = [None] * len(self.data) if self.guide is None else np.split(self.guide, ends)
        logliks, *tables = zip(*map(recipe.weigh, self.data, guides), strict=True)
        return Weighed(sum(logliks), *map(np.concatenate, tables))

    def residuals(self, z: Array) -> Array:
        """Return y less its predicted signal, or y itself where that is on another scale."""
        recipe, each = self.recipe(z), []
        for series in self.data:
            job = Job(recipe.models[0], series, method=recipe.method)
            predicted, measurement = recipe.run(job, None, True).outputs["predicted_signal"].mean, job.measurement
            is_direct = measurement.each([family.link == "identity" for family in measurement.families])
            each.append(
                difference(series.y, np.where(is_direct, predicted, 0.0), measurement.values(series.rows).angles)
            )
        return np.concatenate(each)

    def regressors(self) -> Array:
        """Return, as columns, what is known to vary in time and to have an unknown effect on y."""
        return np.empty((sum(map(len, self.data)), 0))

    def _loglik(self, z: Array) -> float:
        if self.guide is not None:
            return float(np.vdot(self.guide, self.weigh(z).evidence))
        if len(self.data) == 1:
            return self.weigh(z).loglik
        return sum(self.map(functools.partial(loglik_of, self.recipe(z)), self.shares))

    def _value(self, z: Array) -> float:
        try:
            return self._loglik(z)
        except IMPOSSIBLE:
            self._engine.cache_clear()  # An engine remembers that a function failed.
            raise

    def axes(self, z: Array, value: float) -> Array:
        """Return, as columns, steps along which the curvature is about 1."""
        self.calibrate(z, value)
        return np.diag(self.widths)
