"""Ready-made dynamics. They use nothing that your own subclass of `kalman.Dynamics` could not."""

from .effects import Effects, Intercept
from .general import Continuous, Linear, Nonlinear
from .motion import ConstantAcceleration, ConstantVelocity, CoordinatedTurn
from .structural import ARMA, Cycle, Level, Regression, Seasonal, Trend

__all__ = [
    "ARMA",
    "ConstantAcceleration",
    "ConstantVelocity",
    "Continuous",
    "CoordinatedTurn",
    "Cycle",
    "Effects",
    "Intercept",
    "Level",
    "Linear",
    "Nonlinear",
    "Regression",
    "Seasonal",
    "Trend",
]
