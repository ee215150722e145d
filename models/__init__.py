"""Ready-made dynamics. They use nothing that your own subclass of `kalman.Dynamics` could not."""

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
    "Level",
    "Linear",
    "Nonlinear",
    "Regression",
    "Seasonal",
    "Trend",
]
