"""Parts of the signal that are parameters and not states, so that each of multiple models keeps its own."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kalman.arrays import Array, frozen
from kalman.model.dynamics import Dynamics
from kalman.model.gaussian import Gaussian
from kalman.model.parameters import Unknown, check_parameter, holds_unknown

from .structural import Rates, Regression


def _always_one(part: Dynamics) -> Gaussian:
    """Return the start of a state that is 1. It is made when asked for, so that importing compiles nothing."""
    return Gaussian([1.0], 0.0)


@dataclass(frozen=True, eq=False)
class Intercept(Dynamics):
    """A constant in the signal, which is unknown if it is left out. Its state is always 1."""

    value: Any = Unknown(0.0)
    names, stationary = ("intercept",), property(_always_one)

    def __post_init__(self) -> None:
        check_parameter(self, "value")

    @property
    def signal(self) -> Array:
        return np.full((1, 1), self.value)

    def continuous_form(self) -> Rates:
        return np.zeros((1, 1)), np.zeros((1, 1)), None


@dataclass(frozen=True, eq=False)
class Effects(Regression):
    """`X @ coefficients` in the signal, with coefficients that are unknown if they are left out. Its state is always 1.

    Args:
        X: As for `Regression`.
        coefficients: One for each column of X.
    """

    coefficients: Any = None
    q: Any = field(default=0.0, init=False, repr=False)
    names: Any = field(default=None, init=False, repr=False)
    stationary = property(_always_one)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "names", ("effects",))  # That is the state's. The columns of X keep their own.
        if self.coefficients is None:
            object.__setattr__(self, "coefficients", Unknown(np.zeros(self.regressors)))
        check_parameter(self, "coefficients", ndim=1)
        if not holds_unknown(self.coefficients):
            object.__setattr__(self, "coefficients", frozen(np.atleast_1d(self.coefficients)))
            if len(self.coefficients) != self.regressors:
                raise ValueError(
                    f"Effects needs a coefficient for each of {self.regressors} regressors, "
                    f"but has {len(self.coefficients)}"
                )

    def signal_for(self, X: Array) -> Array:
        return (X @ self.coefficients)[:, None, None]

    def continuous_form(self) -> Rates:
        return np.zeros((1, 1)), np.zeros((1, 1)), None
