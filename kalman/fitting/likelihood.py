"""The log-likelihood as a function of the coordinates of a search, with its derivatives."""

import contextlib
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import differences
from ..arrays import Array
from ..inference import passes
from ..inference.job import Job
from ..inference.series import Series
from ..model.model import Model
from .criteria import evidence, is_too_sparse
from .score import Basis, Score
from .space import Space

Mapper = Callable[[Callable[[Any], Any], list[Any]], Any]
"""Applies a function to each item, perhaps in parallel."""
IMPOSSIBLE = (ValueError, ArithmeticError, RuntimeWarning)
"""What a model may raise at parameters that make no sense."""
PATIENCE = 2.0
"""Seconds before progress is shown."""
GRADIENT_STEP, CURVATURE_STEP, CALIBRATION_STEP = 1e-3, 0.02, 0.1
"""In widths. They are short beside the peak, yet change the log-likelihood by far more than its rounding error."""
SCORE_STEPS = (1e-5, 1e-3, 3e-2)
"""For differences of the exact gradient. Each is tried if rounding has spoilt the one before."""
ASYMMETRY = 3e-3
"""The share by which a Hessian may differ from its transpose before rounding is taken to have spoilt it."""


def loglik_of(model: Model, method: Any, data: list[Series]) -> float:
    """Return the log-likelihood of some independent series."""
    return sum(passes.run(Job(model, series, True, method), ()).loglik for series in data)


def _profile_of(model: Model, method: Any, data: list[Series]) -> float:
    """Return the same at the best values of the diffuse states."""
    return sum(evidence(model, method, series).profile for series in data)


def _radius(coefficients: Any) -> float:
    return float(np.abs(np.roots(np.append(1.0, coefficients))).max(initial=0.0))


class Likelihood:
    """The likelihood of any model, with derivatives by differences. Where a model is impossible it is minus infinity.

    Attributes:
        widths: For each coordinate, about how far it must move to matter. Differences are small beside this.
        precision: The gain in log-likelihood that is too small to resolve.
        tick: Called with each value that is worked out.
        rebuild: Returns the same likelihood with work arrays of its own, and no executor.
    """

    precision, is_exact = 1e-11, False

    def __init__(self, space: Space, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        self.space, self.method, self.widths = space, method, np.full(space.size, 0.3)
        self.data = data
        shares = min(len(data), os.cpu_count() or 1) if mapper else 1
        self.shares: list[Any] = [data[k::shares] for k in range(shares)]
        self.map: Mapper = mapper or map
        self.tick: Callable[[float], Any] = float
        self.rebuild: Callable[[], Likelihood] = functools.partial(Likelihood, space, data, method, None)

    @contextlib.contextmanager
    def progress(self, title: str) -> Iterator[None]:
        """Count evaluations on a terminal, once they have proved slow."""
        if not (sys.stderr and sys.stderr.isatty()):
            yield
            return
        from tqdm import tqdm

        best = -np.inf
        with tqdm(desc=title, unit=" evaluations", delay=PATIENCE, leave=False) as bar:

            def tick(value: float) -> None:
                nonlocal best
                best = max(best, value)
                bar.set_postfix_str(f"loglik {best:.4f}", refresh=False)
                bar.update()

            self.tick = tick
            yield
        self.tick = float

    @functools.cached_property
    def _first_regime(self) -> list[Any]:
        return self._regime(self.space.parameterised.values(self.space.numbers(self.space.starts[0])))[1]

    @functools.cached_property
    def _objective(self) -> Callable[[Model, Any, list[Series]], float]:
        """The diffuse likelihood, unless the data are too sparse for it."""
        model = self.space.parameterised.model(self.space.numbers(self.space.starts[0]))
        return _profile_of if is_too_sparse(model, self.method, self.data) else loglik_of

    def _regime(self, values: dict[str, Any]) -> tuple[Model, list[Any]]:
        """Return a model, and what must not change in a search: which states are diffuse, and what is invertible."""
        parameterised = self.space.parameterised
        model, regime = parameterised.build(values), []
        if model.prior is None and not self.space.noises.all():
            regime.append(model.structure().start(None).diffuse.any(axis=0).tolist())
        for key in sorted({parameter.key for parameter in parameterised.free if parameter.kind == "real"}):
            if parameterised.kinds[key] in ("ar", "ma"):
                regime.append(_radius(values[key] * (-1 if parameterised.kinds[key] == "ar" else 1)) < 1)
        return model, regime

    def _value(self, numbers: Array) -> float:
        model, regime = self._regime(self.space.parameterised.values(numbers))
        if regime != self._first_regime:
            return -math.inf
        return sum(self.map(functools.partial(self._objective, model, self.method), self.shares))

    def value(self, z: Array) -> float:
        """Return the log-likelihood."""
        try:
            value = self._value(self.space.numbers(z))
        except IMPOSSIBLE:
            value = -math.inf
        self.tick(value)
        return value if math.isfinite(value) else -math.inf

    def calibrate(self, z: Array, value: float) -> None:
        """Set each width to about one standard error, as the curvature at a point suggests."""
        for k, axis in enumerate(np.eye(len(z))):
            widest = 1e30 if self.space.is_unbounded[k] else 1.0
            for _ in range(16):  # Each round may change the width a hundredfold, so these span any units.
                step = CALIBRATION_STEP * self.widths[k] * axis
                curvature = abs(differences.second(self.value, z, step, value)) / CALIBRATION_STEP**2
                factor = 0.1 if curvature == math.inf else float(np.clip((curvature + 1e-300) ** -0.5, 1e-2, 1e2))
                self.widths[k] = min(widest, max(self.widths[k] * factor, 1e-9 * abs(z[k])))
                if 0.3 < factor < 3 or self.widths[k] == widest:
                    break

    def gradient(self, z: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""
        value, gradient = self.value(z), np.zeros(len(z))
        for k, step in enumerate(np.diag(GRADIENT_STEP * self.widths) if value > -math.inf else ()):
            slopes = [slope for slope in differences.one_sided(self.value, z, step, value) if math.isfinite(slope)]
            gradient[k] = sum(slopes) / max(1, len(slopes)) / step[k]
        return value, gradient

    def curvature(self, z: Array, value: float, gradient: Array) -> Array:
        """Return minus the Hessian, which is not finite beside an impossible model."""
        self.calibrate(z, value)
        sizes = CURVATURE_STEP * self.widths
        hessian = differences.hessian(lambda step: differences.second(self.value, z, step, value), np.diag(sizes))
        return -hessian / np.outer(sizes, sizes)


class ExactLikelihood(Likelihood):
    """The likelihood of a linear Gaussian model in its noise covariances, with the exact gradient."""

    precision, is_exact = 1e-14, True

    def __init__(self, space: Space, data: list[Series], basis: Basis, mapper: Mapper | None) -> None:
        super().__init__(space, data, None, mapper)
        self.shares = [Score(basis, share) for share in self.shares]
        self.widths[:] = 1.0
        self.rebuild = functools.partial(ExactLikelihood, space, data, basis, None)

    def _score(self, numbers: Array, gradient: bool) -> Any:
        each = self.map(operator.methodcaller("__call__", numbers, gradient), self.shares)
        return tuple(map(sum, zip(*each, strict=True)))

    def _value(self, numbers: Array) -> float:
        return self._score(numbers, False)[0]

    def calibrate(self, z: Array, value: float) -> None:
        """These coordinates have no units, and their widths suit any data."""

    def gradient(self, z: Array) -> tuple[float, Array]:
        try:
            value, slopes = self._score(self.space.numbers(z), True)
        except IMPOSSIBLE:
            return -math.inf, 0 * z
        self.tick(value)
        if np.isnan(slopes).any():
            return super().gradient(z)
        gradient = slopes @ self.space.jacobian(z)
        return (value, gradient) if np.isfinite(gradient).all() else (-math.inf, 0 * z)

    def curvature(self, z: Array, value: float, gradient: Array) -> Array:
        # Rounding error shows as asymmetry, and calls for a longer step.
        for size in SCORE_STEPS:
            each = [self.gradient(z + step) for step in size * np.eye(len(z))]
            curvatures = np.array(
                [(gradient - other) / (size if there > -math.inf else np.nan) for there, other in each]
            )
            scales = np.sqrt(np.abs(np.diag(curvatures)) + 1e-3)
            if not (np.abs(curvatures - curvatures.T) > max(ASYMMETRY, 3 * size) * np.outer(scales, scales)).any():
                break
        return (curvatures + curvatures.T) / 2
