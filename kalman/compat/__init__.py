"""Every name in `filterpy.kalman` and `filterpy.common`. Change the import, and a script gives the same numbers.

The linear and extended filters are compiled. What is not defined here is filterpy's own, imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .extended import ExtendedKalmanFilter
from .functions import batch_filter, predict, predict_steadystate, rts_smoother, update, update_steadystate
from .linear import KalmanFilter
from .noise import Q_continuous_white_noise, Q_discrete_white_noise

if TYPE_CHECKING:
    from filterpy.common import (
        Saver,
        inv_diagonal,
        kinematic_kf,
        kinematic_state_transition,
        linear_ode_discretation,
        order_by_derivative,
        outer_product_sum,
        pprint,
        pretty_str,
        reshape_z,
        runge_kutta4,
        van_loan_discretization,
    )
    from filterpy.kalman import (
        CubatureKalmanFilter,
        EnsembleKalmanFilter,
        FadingKalmanFilter,
        FixedLagSmoother,
        InformationFilter,
        JulierSigmaPoints,
        MerweScaledSigmaPoints,
        SimplexSigmaPoints,
        SquareRootKalmanFilter,
        UnscentedKalmanFilter,
        ckf_transform,
        spherical_radial_sigmas,
        unscented_transform,
    )

    from .modes import IMMEstimator, MMAEFilterBank

__all__ = [
    "CubatureKalmanFilter",
    "EnsembleKalmanFilter",
    "ExtendedKalmanFilter",
    "FadingKalmanFilter",
    "FixedLagSmoother",
    "IMMEstimator",
    "InformationFilter",
    "JulierSigmaPoints",
    "KalmanFilter",
    "MMAEFilterBank",
    "MerweScaledSigmaPoints",
    "Q_continuous_white_noise",
    "Q_discrete_white_noise",
    "Saver",
    "SimplexSigmaPoints",
    "SquareRootKalmanFilter",
    "UnscentedKalmanFilter",
    "batch_filter",
    "ckf_transform",
    "inv_diagonal",
    "kinematic_kf",
    "kinematic_state_transition",
    "linear_ode_discretation",
    "order_by_derivative",
    "outer_product_sum",
    "pprint",
    "predict",
    "predict_steadystate",
    "pretty_str",
    "reshape_z",
    "rts_smoother",
    "runge_kutta4",
    "spherical_radial_sigmas",
    "unscented_transform",
    "update",
    "update_steadystate",
    "van_loan_discretization",
]


def __getattr__(name: str) -> Any:
    if name in ("IMMEstimator", "MMAEFilterBank"):
        return getattr(importlib.import_module(".modes", __name__), name)
    if not name.startswith("_"):
        for module in map(importlib.import_module, ("filterpy.kalman", "filterpy.common")):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
