"""Ready-made dynamics. They use nothing that your own subclass of `kalman.Dynamics` could not."""

from .arima import ARIMA, ARMA
from .attitude import Attitude
from .each import Each
from .effects import Effects, Intercept
from .factors import Factors
from .general import Continuous, Linear, Nonlinear
from .motion import ConstantAcceleration, ConstantVelocity, CoordinatedTurn
from .structural import Cycle, Level, Regression, Seasonal, Trend

__all__ = [
    "ARIMA",
    "ARMA",
    "Attitude",
    "ConstantAcceleration",
    "ConstantVelocity",
    "Continuous",
    "CoordinatedTurn",
    "Cycle",
    "Each",
    "Effects",
    "Factors",
    "Intercept",
    "Level",
    "Linear",
    "Nonlinear",
    "Regression",
    "Seasonal",
    "Trend",
]
