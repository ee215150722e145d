"""Conversion between a `Model` and filterpy's `KalmanFilter`."""

from typing import Any

import numpy as np

from ..data.inputs import checked_model
from ..inference.measurement import noise_matrix
from ..inference.system import needs_prior, system_of
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..models import Linear
from ..observe import Normal, family_of
from . import shapes


def from_filterpy(kf: Any, *, update_first: bool = False, u: Any = None) -> Model:
    """Return the model for which `kalman.filter(zs, model)` gives the numbers of `kf.batch_filter(zs)`.

    Args:
        kf: A `KalmanFilter`, filterpy's or `kalman.compat`'s. It is not changed.
        update_first: Whether its x and P describe the first row. By default a prediction comes first.
        u: The control of that first prediction, if it has one.
    """
    if not all(hasattr(kf, name) for name in ("dim_x", "x", "P", "F", "Q", "B", "H", "R", "batch_filter")):
        raise TypeError(
            f"kf must be a linear KalmanFilter, not {type(kf).__name__}. For a nonlinear one, give its functions to "
            "models.Nonlinear and observe.Normal"
        )
    if getattr(kf, "alpha", 1) != 1 or np.any(getattr(kf, "M", 0)):
        raise ValueError(
            "a Model has no fading memory and no correlated noise, so kf needs an alpha of 1 and an M of 0"
        )
    _check_first_control(update_first, u, kf.B)
    n = kf.dim_x
    m = shapes.height(kf.H, n)
    x, (P, F, Q) = shapes.elements(kf.x, n, "x"), (shapes.matrix(getattr(kf, name), (n, n), name) for name in "PFQ")
    B = None if kf.B is None else kf.B if np.ndim(kf.B) else kf.B * np.eye(n)
    if not update_first:
        x, P = F @ x + shapes.drift(B, u, n), F @ P @ F.T + Q
    sensor = Normal(shapes.matrix(kf.R, (m, m), "R"), H=shapes.matrix(kf.H, (m, n), "H"))
    return Model(Linear(F, Q, B), sensor, Gaussian(x, P))


def to_filterpy(model: Model, dt: float = 1.0, *, update_first: bool = False, u: Any = None) -> Any:
    """Return the filterpy `KalmanFilter` for which `batch_filter(zs)` gives the numbers of `kalman.filter(zs, model)`.

    Args:
        model: A linear model with a prior, Normal noise, and matrices that do not vary.
        dt: The length of a step.
        update_first: Whether x and P are to be the prior itself. By default they are what a prediction turns into the
            prior, so P is not a covariance if the prior is narrower than Q.
        u: The control of that first prediction, if it has one.
    """
    from filterpy.kalman import KalmanFilter

    system = system_of(checked_model(model, {}))
    structure = system.structure
    require_normal(model)
    if structure.nonlinear or any(callable(sensor.H) for sensor in model.sensors):
        raise ValueError("filterpy's KalmanFilter is linear, but the model has a function for its dynamics or its H")
    if system.is_diffuse:
        raise needs_prior("the model", "filterpy has no diffuse start")
    measurement, start = system.measurement({}, None), structure.start(model.prior)
    H, offset, R = measurement.design({}), measurement.offset({}), measurement.noise({})
    if varying := "F, Q or B" if structure.rows else measurement.varying({}):
        raise ValueError(f"filterpy's KalmanFilter holds one value of each matrix, but the model's {varying} varies")
    if offset.any() or measurement.angles(H).any():
        raise ValueError("filterpy's KalmanFilter has no offset and no angles, but the model has")
    F, Q, B = structure.transition(dt)
    _check_first_control(update_first, u, B)
    x: Any = start.mean
    P: Any = start.factor.T @ start.factor
    if not update_first:
        try:
            x, P = np.linalg.solve(F, x - shapes.drift(B, u, len(x))), np.linalg.solve(F, np.linalg.solve(F, P - Q).T)
        except np.linalg.LinAlgError:
            raise ValueError(
                "F is singular, so no state predicts the prior. Pass update_first=True, here and to batch_filter"
            ) from None
    kf = KalmanFilter(structure.n, measurement.m, structure.controls)
    kf.x, kf.P, kf.F, kf.Q, kf.H, kf.R = map(np.array, (x, P, F, Q, H[0], noise_matrix(R, 0)))
    kf.B = None if B is None or not (structure.needs_control or u is not None) else B.copy()
    return kf


def _check_first_control(update_first: bool, u: Any, B: Any) -> None:
    if u is not None and (update_first or B is None):
        raise ValueError("u= is the control of a first prediction, so it needs a B, and update_first to be False")


def require_normal(model: Model) -> None:
    """Refuse a model whose noise filterpy cannot describe."""
    for sensor in model.sensors:
        if not (family := family_of(sensor)).is_gaussian or family.transform:
            name = type(sensor).__name__
            raise ValueError(f"filterpy cannot do this job: it takes Gaussian noise only, not a {name} observation")
