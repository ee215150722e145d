"""The log-likelihood as a function of the coordinates of a search, with its derivatives."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import differences
from ..arrays import Array
from ..inference import passes
from ..inference.job import Job
from ..inference.series import Series
from ..inference.system import system_of
from ..lazy import cached_property
from ..many.parallel import BATCHES, cores
from ..model.gaussian import SquareRoot
from ..model.model import Model
from .criteria import evidence, is_too_sparse
from .space import Space

Mapper = Callable[[Callable[[Any], Any], list[Any]], Any]
"""Applies a function to each item, perhaps in parallel."""
IMPOSSIBLE = (ValueError, ArithmeticError, RuntimeWarning)
"""What a model may raise at parameters that make no sense."""
ROWS_IN_A_TASK = 10_000
"""An executor does not say how many workers it has. Fewer rows than this take less time to filter than to send."""
PATIENCE = 2.0
"""Seconds before progress is shown."""
GRADIENT_STEP, CURVATURE_STEP, CALIBRATION_STEP = 1e-3, 0.02, 0.1
"""In widths. They are short beside the peak, yet change the log-likelihood by far more than its rounding error."""


def loglik_of(model: Model, method: Any, data: list[Series]) -> float:
    """Return the log-likelihood of some independent series."""
    return sum(passes.run(Job(model, series, True, method), ()).loglik for series in data)


def _profile_of(model: Model, method: Any, data: list[Series]) -> float:
    """Return the same at the best values of the diffuse states."""
    return sum(evidence(model, method, series).profile for series in data)


def _radius(coefficients: Any) -> float:
    return float(np.abs(np.roots(np.append(1.0, coefficients))).max(initial=0.0))


def _diffuse_states(model: Model) -> Any:
    return SquareRoot.unpacked(system_of(model).start).diffuse.any(axis=0).tolist()


class Likelihood:
    """The likelihood of any model, with derivatives by differences. Where a model is impossible it is minus infinity.

    Attributes:
        widths: For each coordinate, about how far it must move to matter. Differences are small beside this.
        precision: The gain in log-likelihood that is too small to resolve.
        tick: Called with each value that is worked out.
        rebuild: Returns the same likelihood with work arrays of its own, and no executor.
    """

    precision, is_exact, has_information = 1e-11, False, False

    def __init__(self, space: Space, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        self.space, self.method, self.widths = space, method, np.full(space.size, 0.3)
        self.data = data
        tasks = max(cores(), min(sum(map(len, data)) // ROWS_IN_A_TASK, BATCHES))
        shares = min(len(data), tasks) if mapper else 1
        self.shares: list[Any] = [data[k::shares] for k in range(shares)]
        self.map: Mapper = mapper or map
        self.tick: Callable[[float], Any] = float
        self.rebuild: Callable[[], Likelihood] = functools.partial(Likelihood, space, data, method, None)
        loose = {parameter.key for parameter in space.parameterised.free if parameter.kind == "real"}
        self._polynomials = sorted(key for key in loose if space.parameterised.kinds[key] in ("ar", "ma"))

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

    @cached_property
    def _first_model(self) -> Model:
        return self.space.parameterised.model(self.space.numbers(self.space.starts[0]))

    @property
    def states(self) -> int:
        """How many the models have."""
        return system_of(self._first_model).n

    @cached_property
    def _objective(self) -> Callable[[Model, Any, list[Series]], float]:
        """The diffuse likelihood, unless the data are too sparse for it."""
        return _profile_of if is_too_sparse(self._first_model, self.method, self.data) else loglik_of

    def _are_roots_inside(self, z: Array) -> list[bool]:
        """Say which polynomials are stable, of those whose coordinates do not see to that."""
        parameterised = self.space.parameterised
        values = parameterised.values(self.space.numbers(z))
        return [_radius(values[key] * (-1 if parameterised.kinds[key] == "ar" else 1)) < 1 for key in self._polynomials]

    def _keeps_roots(self, z: Array) -> bool:
        """Say whether what was stationary or invertible at the start still is, and what was not, is not."""
        return not self._polynomials or self._are_roots_inside(z) == self._are_roots_inside(self.space.starts[0])

    def _value(self, z: Array) -> float:
        model = self.space.parameterised.model(self.space.numbers(z))
        may_change_start = model.prior is None and not self.space.noises.all()
        if not self._keeps_roots(z) or (
            may_change_start and _diffuse_states(model) != _diffuse_states(self._first_model)
        ):
            return -math.inf
        return sum(self.map(functools.partial(self._objective, model, self.method), self.shares))

    def value(self, z: Array) -> float:
        """Return the log-likelihood."""
        try:
            value = self._value(z)
        except IMPOSSIBLE:
            value = -math.inf
        self.tick(value)
        return value if math.isfinite(value) else -math.inf

    def is_models_own(self) -> bool:
        """Say whether each value is sure to be what `kalman.loglik` gives for the model there."""
        return self._objective is loglik_of

    def prepare(self, z: Array) -> None:
        """Take note that a climb will probably start here, so that its value need not be worked out twice."""

    def calibrate(self, z: Array, value: float) -> None:
        """Set each width to about one standard error, as the curvature at a point suggests."""
        self._calibrate(z, value, range(len(z)))

    def _calibrate(self, z: Array, value: float, which: Any) -> None:
        for k in which:
            axis = 1.0 * (np.arange(len(z)) == k)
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
