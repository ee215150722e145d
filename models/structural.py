"""The parts of a structural time series. Each `q` is the variance that a step of 1 adds."""

import cmath
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kalman.arrays import MOST_STATES, Array, block_diagonal, floats, frozen, square, whole
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import check_parameter, holds_unknown, noise, parameter

Rates = tuple[Array, Array, None]
SLOW_DECAY = 0.1
"""Below this rate, sinh x - x loses digits, and four terms of its series keep them all."""


def _check_damping(part: Any) -> None:
    check_parameter(part, "damping", "positive")
    if not holds_unknown(part.damping) and part.damping > 1:
        raise ValueError(f"{type(part).__name__}'s damping must be at most 1, but is {part.damping:g}")


def _density(q: float, decay: float) -> float:
    """Return the density of the noise that adds a variance of q, over a step of 1, to a state that decays."""
    return q * 2 * decay / math.expm1(2 * decay) if decay else q


def _sinh_remainder(x: float) -> float:
    """Return (sinh x - x) / x³."""
    if abs(x) < SLOW_DECAY:
        return 1 / 6 + x**2 / 120 + x**4 / 5040 + x**6 / 362880
    return (math.sinh(x) - x) / x**3


@dataclass(frozen=True, eq=False)
class Level(Dynamics):
    """A random walk."""

    q: Any = noise()
    names = ("level",)

    def __post_init__(self) -> None:
        check_parameter(self, "q", "variance")

    def continuous_form(self) -> Rates:
        return np.zeros((1, 1)), np.full((1, 1), self.q), None


@dataclass(frozen=True, eq=False)
class Trend(Dynamics):
    """The local linear trend: each step adds the slope to the level, and independent noise to both.

    The slope is then multiplied by `damping`. If that is below 1, the slope is stationary. With `continuous`,
    the noises are white in continuous time and each q is a density, so that steps may be as short as you like.
    """

    q_level: Any = noise()
    q_slope: Any = noise()
    damping: Any = parameter("damping", 1.0)
    continuous: bool = field(default=False, kw_only=True)
    names, signal = ("level", "slope"), ((1.0, 0.0),)
    advice = (
        "A Trend's step can be split only if q_level is at least q_slope / 12, or more if it is damped. Count time in "
        "a smaller unit, or use Trend(..., continuous=True), which takes any times"
    )

    def __post_init__(self) -> None:
        check_parameter(self, "q_level", "variance")
        check_parameter(self, "q_slope", "variance")
        _check_damping(self)

    @property
    def stationary(self) -> tuple[bool, bool] | None:
        return (False, True) if self.damping < 1 else None

    def continuous_form(self) -> Rates:
        decay = math.log(self.damping)
        if self.continuous:
            return np.array([[0.0, 1.0], [0.0, decay]]), np.array([[self.q_level, 0.0], [0.0, self.q_slope]]), None
        # This density integrates to diag(q_level, q_slope) over a step of 1.
        q = _density(self.q_slope, decay)
        gain, extra = 1.0, q / 6
        if decay:
            gain = decay / math.expm1(decay)
            extra = q * _sinh_remainder(decay) * (decay / 2 / math.sinh(decay / 2)) ** 2
        return np.array([[0.0, gain], [0.0, decay]]), np.array([[self.q_level + extra, -q / 2], [-q / 2, q]]), None


@dataclass(frozen=True, eq=False)
class Cycle(Dynamics):
    """An oscillation whose amplitude and phase drift. It shrinks by `damping` in each step, and if so is stationary."""

    period: Any = parameter("positive")
    q: Any = noise()
    damping: Any = parameter("damping", 1.0)
    names, signal = ("cycle", "cycle_aux"), ((1.0, 0.0),)

    def __post_init__(self) -> None:
        check_parameter(self, "period", "positive")
        check_parameter(self, "q", "variance")
        _check_damping(self)

    def continuous_form(self) -> Rates:
        decay, turn = math.log(self.damping), 2 * math.pi / self.period
        return np.array([[decay, turn], [-turn, decay]]), _density(self.q, decay) * np.eye(2), None

    @property
    def stationary(self) -> float | None:
        return self.q / (1 - self.damping**2) if self.damping < 1 else None


@dataclass(frozen=True, eq=False)
class Seasonal(Dynamics):
    """A pattern that repeats every `period` steps and sums to about zero.

    By default it has an effect for each step of a whole period, and moves in whole steps. With `harmonics=k` it is a
    sum of k cycles, which takes any period and any times. The harmonic at half an even period only changes its sign
    from step to step: it has one state, and needs whole steps.
    """

    period: Any = parameter("positive")
    q: Any = noise()
    harmonics: int | None = None

    def __post_init__(self) -> None:
        check_parameter(self, "q", "variance")
        if self.harmonics is None:
            name = "a Seasonal's period (any other needs harmonics=)"
            object.__setattr__(self, "period", whole(self.period, name, 2, MOST_STATES))
        else:
            check_parameter(self, "period", "positive")
            object.__setattr__(self, "harmonics", whole(self.harmonics, "harmonics", 1, MOST_STATES // 2))

    @property
    def _alternates(self) -> bool:
        return self.harmonics is not None and 2 * self.harmonics == self.period

    @property
    def names(self) -> list[str]:
        if self.harmonics is None:
            return ["season", *(f"season_lag{lag}" for lag in range(1, self.period - 1))]
        pairs = [f"season_{wave}{k + 1}" for k in range(self.harmonics) for wave in ("cos", "sin")]
        return pairs[:-1] if self._alternates else pairs

    @property
    def signal(self) -> Array:
        n = len(self.names)
        return np.eye(1, n) if self.harmonics is None else np.resize([1.0, 0.0], (1, n))

    def continuous_form(self) -> Any:
        if self.harmonics is None or self._alternates:
            return None
        waves = [Cycle(self.period / (k + 1), self.q).continuous_form()[0] for k in range(self.harmonics)]
        return block_diagonal(waves), self.q * np.eye(2 * self.harmonics), None

    def discrete_form(self) -> tuple[Array, Array, None]:
        n = len(self.names)
        if self.harmonics is None:
            return np.vstack([-np.ones(n), np.eye(n - 1, n)]), self.q * np.eye(n, 1) * np.eye(1, n), None
        turns = [cmath.exp(2j * math.pi * k / self.period) for k in range(1, self.harmonics)]
        waves = [np.array([[turn.real, turn.imag], [-turn.imag, turn.real]]) for turn in turns]
        return block_diagonal([*waves, -np.eye(1)]), self.q * np.eye(n), None


def _undated(table: Any) -> Any:
    if table.ndim == 2 and any(dtype.kind == "M" for dtype in table.dtypes):
        raise TypeError("a table with its dates in a column goes to each call as X=, beside Regression(k)")
    return table


@dataclass(frozen=True, eq=False)
class Regression(Dynamics):
    """The effect of regressors, whose coefficients are the state. They are fixed, or drift if `q` is above zero.

    Args:
        X: The regressors, shape (T,) or (T, k); or just k, if each call is to pass them as `X=`. The rows of a Series
            or DataFrame are matched to y's by label, and may go on beyond them for a forecast.
        q: A variance, one for each coefficient, or None to estimate it.
        names: A name for each coefficient. By default, those of X's columns.

    Attributes:
        labels: `{"X": table}` with X as a DataFrame if it came as a pandas object, and otherwise None.
    """

    X: Any
    q: Any = field(default=0.0, metadata={"noise": True})
    names: Any = field(default=None, kw_only=True)
    labels: Any = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if hasattr(type(self.X), "dims"):  # xarray has labels, and its times may lie along either dimension.
            table = self.X.to_pandas()
            vars(self)["X"] = table.T if table.ndim == 2 and table.columns.dtype.kind == "M" else table
        object.__setattr__(self, "labels", self._labels_of_X())
        if hasattr(type(self.X), "to_pandas"):  # polars has none.
            vars(self)["X"] = _undated(self.X.to_pandas())
        if self.q is not None:
            check_parameter(self, "q", "variance", 2)
        names = getattr(self.X, "columns", None)
        if not isinstance(self.X, int):
            X = floats(self.X, "X")
            if X.ndim not in (1, 2) or np.isinf(X).any():
                raise ValueError(f"X must be finite, with shape (T,) or (T, k), but has shape {X.shape}")
            names = [self.X.name] if getattr(self.X, "name", None) is not None and X.ndim == 1 else names
            object.__setattr__(self, "X", frozen(X[:, None] if X.ndim == 1 else X))
        whole(self.regressors, "the number of regressors", 1, MOST_STATES)
        names = self.names if self.names is not None else names
        names = [f"beta{i}" for i in range(self.regressors)] if names is None else names
        object.__setattr__(self, "names", tuple(map(str, names)))

    def _labels_of_X(self) -> dict[str, Any] | None:
        """Labels outlast `dataclasses.replace`, as in a fit, for as long as X has the same numbers."""
        if hasattr(self.X, "iloc"):
            table = self.X.to_frame() if self.X.ndim == 1 else self.X
            numbers = floats(_undated(table), "X")  # Converted once, because mixed types are slow to read.
            return {"X": type(table)(numbers, table.index.copy(), table.columns.copy(), copy=True)}
        if not self.labels:
            return None
        return self.labels if np.array_equal(self.labels["X"].to_numpy(), self.X, equal_nan=True) else None

    @property
    def regressors(self) -> int:
        return self.X if isinstance(self.X, int) else self.X.shape[1]

    @property
    def signal(self) -> Array:
        if isinstance(self.X, int):
            raise ValueError(f"this Regression has no regressors of its own, so pass {self.X} for each row as X=")
        return self.signal_for(self.X)

    def signal_for(self, X: Array) -> Array:
        return X[:, None, :]

    def continuous_form(self) -> Rates:
        k = self.regressors
        return np.zeros((k, k)), square(np.asarray(self.q), k, "Regression's q"), None
