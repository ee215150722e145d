"""filterpy's linear Kalman filter, compiled. Change the import, and a script gives the same numbers."""

from .functions import batch_filter, predict, predict_steadystate, rts_smoother, update, update_steadystate
from .linear import KalmanFilter
from .noise import Q_continuous_white_noise, Q_discrete_white_noise

__all__ = [
    "KalmanFilter",
    "Q_continuous_white_noise",
    "Q_discrete_white_noise",
    "batch_filter",
    "predict",
    "predict_steadystate",
    "rts_smoother",
    "update",
    "update_steadystate",
]
