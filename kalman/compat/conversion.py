"""Conversion between our models and filterpy's filters."""

from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, finite, vector
from ..inference.measurement import noise_matrix
from ..inference.system import needs_prior, system_of
from ..model.calls import checked_model
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..model.structure import arguments
from ..models import Linear, Nonlinear
from ..observe import Normal, family_of
from . import shapes
from .angles import angles_in, check_mean, check_sum
from .motion import Motion
from .originals import (
    BANK,
    EXTENDED,
    INTERACTING,
    LINEAR,
    UNSCENTED,
    Loop,
    ManyFilters,
    OneFilter,
    chain_of,
    copied,
    has_own_motion,
    kind_of,
    method_of,
    mixed,
    modes_of,
    state_of,
)
from .shapes import Function

if TYPE_CHECKING:
    from filterpy.kalman import KalmanFilter

    from ..estimators.filters import MultipleModels


@overload
def from_filterpy(
    kf: OneFilter,
    Hx: Function | None = None,
    HJacobian: Function | None = None,
    *,
    residual: Function | None = None,
    update_first: bool = False,
    u: ArrayLike | None = None,
) -> Model: ...


@overload
def from_filterpy(
    kf: ManyFilters,
    Hx: Function | None = None,
    HJacobian: Function | None = None,
    *,
    residual: Function | None = None,
    update_first: bool = False,
    u: ArrayLike | None = None,
) -> "MultipleModels": ...


def from_filterpy(
    kf: OneFilter | ManyFilters,
    Hx: Function | None = None,
    HJacobian: Function | None = None,
    *,
    residual: Function | None = None,
    update_first: bool = False,
    u: ArrayLike | None = None,
) -> "Model | MultipleModels":
    """Return the model that gives the numbers of a loop of `kf.predict()` and `kf.update(z)`, from its present state.

    A `Model` holds no method, so run an extended filter's with `method="extended"`, and an unscented filter's with
    `method=Unscented(alpha, beta, kappa)`. Its `times` count the filter's own steps.

    Args:
        kf: A linear, extended or unscented filter, filterpy's or `kalman.compat`'s, or an `IMMEstimator` or
            `MMAEFilterBank` of them, which gives `MultipleModels`. It is not changed.
        Hx: What an extended filter's `update` is given, as are the next two. A second argument is the `context=`.
        HJacobian: By default it is found numerically.
        residual: By default no element is an angle.
        update_first: Whether its x and P describe the first row. By default a prediction comes first.
        u: The control of that first prediction, if it has one.
    """
    u_is_column = u is not None and np.shape(u)[1:] == (1,)
    return converted(kf, Loop(Hx, HJacobian, residual, update_first, u_is_column), u)


def converted(kf: Any, loop: Loop, u: ArrayLike | None) -> "Model | MultipleModels":
    """Do the work of `from_filterpy`."""
    is_single = kind_of(kf) not in (INTERACTING, BANK)
    filters = [copied(kf)] if is_single else modes_of(kf)
    if loop.has_functions and EXTENDED not in map(kind_of, filters):
        raise TypeError(f"Hx, HJacobian and residual are for an extended filter, but kf is a {type(kf).__name__}")
    if u is not None and loop.update_first:
        raise ValueError("u= is the control of a first prediction, so it needs update_first to be False")
    if kind_of(kf) == INTERACTING and not loop.update_first:
        for each, weights in zip(filters, kf.omega.T, strict=True):
            each.x, each.P = mixed(kf.filters, weights)
    models = []
    for each in filters:
        dynamics, sensor = _dynamics(each, loop), _sensor(each, loop)
        prior = state_of(each) if loop.update_first else _predicted(each, dynamics, u)
        models.append(Model(dynamics, sensor, Gaussian(*prior)))
    if is_single:
        return models[0]
    from ..estimators.filters import MultipleModels

    return MultipleModels(models, *chain_of(kf), method=method_of(kf))


def _dynamics(kf: Any, loop: Loop) -> Linear | Nonlinear:
    if getattr(kf, "alpha", 1) != 1 or np.any(getattr(kf, "M", 0)):
        raise ValueError(
            "a Model has no fading memory and no correlated noise, so kf needs an alpha of 1 and an M of 0"
        )
    kind, n = kind_of(kf), np.size(kf.x)
    Q = shapes.matrix(kf.Q, (n, n), "Q")
    if kind == UNSCENTED:
        angles = angles_in(kf.residual_x, (n,), "residual_x")
        check_mean(kf.x_mean, len(kf.Wm), n, "x_mean_fn")
        check_sum(getattr(kf, "state_add", np.add), n, angles, "state_add")
        dt, fx = float(finite(kf._dt, "the filter's dt")), _checked(kf.fx, "fx", "x, dt", "u")
        return Nonlinear(fx if dt == 1 else _like(fx, partial(_in_steps, fx, dt)), Q, angles=angles)
    if has_own_motion(kf):
        motion = Motion(kf, loop.u_is_column)
        return Nonlinear(motion.moved, motion.noise, motion.jacobian)
    has_no_control = kf.B is None or (np.ndim(kf.B) == 0 and kf.B == 0 and kind == EXTENDED)
    B = None if has_no_control else kf.B if np.ndim(kf.B) else kf.B * np.eye(n)
    return Linear(shapes.matrix(kf.F, (n, n), "F"), Q, B)


def _sensor(kf: Any, loop: Loop) -> Normal:
    kind, n = kind_of(kf), np.size(kf.x)
    if kind == LINEAR:
        m = shapes.height(kf.H, n)
        return Normal(shapes.matrix(kf.R, (m, m), "R"), H=shapes.matrix(kf.H, (m, n), "H"))
    m = len(kf.R) if np.ndim(kf.R) == 2 else kf._dim_z if kind == UNSCENTED else kf.dim_z
    R = shapes.matrix(kf.R, (m, m), "R")
    if kind == UNSCENTED:
        check_mean(kf.z_mean, len(kf.Wm), m, "z_mean_fn")
        return Normal(R, angles_in(kf.residual_z, (m,), "residual_z"), H=_checked(kf.hx, "hx", "x", "context"))
    Hx, HJacobian, shape = loop.Hx, loop.HJacobian, np.shape(kf.x)
    if Hx is None:
        raise TypeError("an ExtendedKalmanFilter keeps no functions, so pass the Hx and HJacobian of its update")
    angles = angles_in(loop.residual or np.subtract, (m, *shape[1:]), "residual")
    H = _of_vectors(_checked(Hx, "Hx", "x", "context"), shape, Hx)
    jacobian = HJacobian and _of_vectors(_checked(HJacobian, "HJacobian", "x", "context"), shape, Hx)
    return Normal(R, angles, H=H, jacobian=jacobian)


def _predicted(kf: Any, dynamics: Linear | Nonlinear, u: ArrayLike | None) -> tuple[Array, Array]:
    """Return x and P after the first prediction of a filter, which is a copy."""
    x, P = state_of(kf)
    if isinstance(dynamics, Linear):
        _check_first_control(False, u, dynamics.B)
        return dynamics.F @ x + shapes.drift(dynamics.B, u, len(x)), dynamics.F @ P @ dynamics.F.T + dynamics.Q
    control = [] if u is None else [vector(u, "u")]
    try:
        if kind_of(kf) == UNSCENTED:
            kf.x, kf.P, kf.Q, kf.fx = x, P, dynamics.Q, lambda x, dt: dynamics.f(x, 1.0, *control)
            kf.predict()
            return kf.x, kf.P
        moved, F, Q = (function(x, 1.0, *control) for function in (dynamics.f, dynamics.jacobian, dynamics.Q))
        return moved, F @ P @ F.T + Q
    except (TypeError, IndexError) as error:
        if u is None:
            error.add_note("That was in the filter's first prediction. If it needs a control, pass u=.")
        raise


def _checked(function: Any, name: str, first: str, further: str) -> Any:
    """Return a user's function, if a model can give it every argument that it needs."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}")
    if arguments(function)[0] > first.count(",") + 2:
        raise TypeError(
            f"a model calls {name}({first}) or {name}({first}, {further}), but it needs {arguments(function)[0]} "
            "arguments. Fix the others with functools.partial"
        )
    return function


def _like(function: Function, wrapper: Any) -> Function:
    """Give a wrapper a function's signature, by which a model knows whether to pass a control or a context."""
    wrapper.__wrapped__ = function
    return wrapper


def _in_steps(fx: Function, dt: float, x: Array, steps: float, *u: Array) -> ArrayLike:
    return fx(x, steps * dt, *u)


def _of_vectors(function: Function, shape: tuple[int, ...], Hx: Function) -> Function:
    """Return a function of a state of that shape as one of a flat state, with the arguments of Hx."""
    takes_context = arguments(function)[1] > 1
    if len(shape) == 1 and takes_context == (arguments(Hx)[1] > 1):
        return function
    return _like(Hx, partial(_reshaped, function, shape, takes_context))


def _reshaped(function: Function, shape: tuple[int, ...], takes_context: bool, x: Array, *context: Any) -> ArrayLike:
    return function(x.reshape(shape), *context[:takes_context])


def to_filterpy(
    model: Model, dt: float = 1.0, *, update_first: bool = False, u: ArrayLike | None = None
) -> "KalmanFilter":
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
    require_expressible(model)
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


def require_expressible(model: Model) -> None:
    """Refuse a model that has something which no filter of filterpy's can express."""
    if any(len(part.rotations) for part in model.dynamics.parts):
        raise ValueError("filterpy cannot do this job: its states are plain numbers, but the model has a rotation")
    for sensor in model.sensors:
        family, name = family_of(sensor), type(sensor).__name__
        if family.transform:
            raise ValueError(
                f"filterpy cannot do this job: it takes y as it is, and not a {name} observation, which transforms y "
                "first. Transform y yourself, and use a Normal observation"
            )
        if not family.is_gaussian:
            raise ValueError(f"filterpy cannot do this job: it takes Gaussian noise only, not a {name} observation")
