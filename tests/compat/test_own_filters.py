"""`from_filterpy` and `compare`, given a user's own filter."""

import copy
import functools
import pickle
import threading
from dataclasses import replace

import filterpy.kalman
import numba
import numpy as np
import pandas as pd
import pytest
from filterpy_cases import IS_OLD, agree, loop, run, untimed  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from test_adapter import bent, bent_slope, extended, walk
from test_compat import build

import kalman
from kalman import Gaussian, Model, compat, models, observe

RNG = np.random.default_rng(0)
Y, U, VARIANCES = RNG.normal(size=(25, 2)), RNG.normal(size=(25, 2)), RNG.uniform(0.5, 3, (25, 2))
GAPPY, TIMES = Y.copy(), np.cumsum(RNG.integers(0, 3, 25))
GAPPY[4], GAPPY[9, 0], GAPPY[12, 1] = np.nan, np.nan, np.nan
SWITCH = np.array([[0.9, 0.1], [0.3, 0.7]])
EITHER = pytest.mark.parametrize("module", [filterpy.kalman, compat])
EITHER_ORDER = pytest.mark.parametrize("update_first", [False, True])


def linear(module, seed=0, column=True):
    kf = build(module.KalmanFilter, seed, 3, 2, column)
    kf.M = 0 * kf.M
    return kf


def plain_extended(module, seed=0, column=True):
    kf = extended(module, seed, column)
    kf.M = 0 * kf.M
    return kf


def sway(x, dt, u=(0.0, 0.0)):
    return x + dt * np.array([np.sin(x[1]) + u[0], -0.3 * x[0] + u[1], -0.1 * x[2]])


def unscented(points=None, dt=0.5, **keywords):
    points = points or compat.MerweScaledSigmaPoints(3, 0.7, 2.0, 1.0)
    kf = compat.UnscentedKalmanFilter(3, 2, dt, **{"hx": bent, "fx": sway} | keywords, points=points)
    kf.x, kf.P, kf.Q = np.array([0.3, -0.2, 0.1]), 0.2 * np.eye(3) + 0.05, 0.02 * np.eye(3)
    return kf


def interacting(module, filters):
    return module.IMMEstimator(filters, [0.8, 0.2], SWITCH)


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def subtract(a, b):
    y = np.subtract(a, b)
    y[1] = wrap(y[1])
    return y


def circular_mean(points, weights):
    mean = weights @ points
    mean[1] = np.arctan2(weights @ np.sin(points[:, 1]), weights @ np.cos(points[:, 1]))
    return mean


def assert_agreement(result, is_unscented=False, tolerance=1e-9):
    """Under filterpy 1.4.5 an unscented filter differs, and a note says why."""
    differs = IS_OLD and is_unscented
    assert (result.max_difference > tolerance) == ("leave out Q" in str(result)) == differs, result


@EITHER
@EITHER_ORDER
@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("jacobian, tolerance", [(bent_slope, 1e-9), (None, 1e-6)])
def test_an_extended_filter_converts(module, update_first, column, jacobian, tolerance):
    kf = plain_extended(module, column=column)
    shape = (-1, 2, *kf.x.shape[1:])
    expected = loop(kf, Y.reshape(shape), bent_slope, bent, controls=U.reshape(shape), update_first=update_first)
    model = kalman.from_filterpy(kf, bent, jacobian, update_first=update_first, u=None if update_first else U[0])
    agree(kalman.filter(Y, pickle.loads(pickle.dumps(model)), u=U, method="extended"), *expected, tolerance)


class WholePrediction:
    """Its Jacobian is a local variable, and is taken after the move, so it is not the derivative."""

    def predict(self, u):
        self.x = sway(self.x.ravel(), 0.5, u)[:, None]
        F = np.eye(3) + 0.5 * np.array([[0, np.cos(self.x[1, 0]), 0], [-0.3, 0, 0], [0, 0, -0.1]])
        self.P = F @ self.P @ F.T + np.diag([0.1, 0.1 + u[0] ** 2, 0.01])


@EITHER
def test_a_subclass_with_its_own_prediction_converts_to_the_same_numbers(module):
    kf = type("Own", (WholePrediction, module.ExtendedKalmanFilter), {})(3, 2)
    model = kalman.from_filterpy(kf, bent, bent_slope, u=U[0])
    agree(kalman.filter(Y, model, u=U, method="extended"), *loop(kf, Y[..., None], bent_slope, bent, controls=U))
    assert_agreement(kalman.compare(GAPPY, kf, Hx=bent, HJacobian=bent_slope, u=U))
    x, F = np.zeros(3), [[1, 0.5, 0], [-0.15, 1, 0], [0, 0, 0.95]]
    assert_allclose(model.dynamics.jacobian(x, 1.0, np.zeros(2)), F, atol=1e-12)
    with pytest.raises(TypeError) as caught:
        kalman.from_filterpy(kf, bent)
    assert "pass u=" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match="takes no dt"):
        kalman.filter(Y, model, u=U, times=2 * np.arange(25))


@EITHER
def test_a_loop_that_sets_the_jacobian_converts_even_where_the_heading_wraps(module):
    program = run("robot", module is compat)

    class Bare(module.ExtendedKalmanFilter):
        def predict_x(self, u):
            self.x = program.drive(self.x, u)

    kf, us, means, covariances = Bare(3, 2), np.c_[1 + U[:, 0] ** 2, np.where(TIMES > 5, U[:, 1], 0)], [], []
    live, functions = copy.deepcopy(kf), {"Hx": lambda x: x[:2], "HJacobian": lambda x: np.eye(2, 3)}
    for z, u in zip(Y, us, strict=True):
        live.F[:2, 2] = program.DT * u[0] * np.array([-np.sin(live.x[2, 0]), np.cos(live.x[2, 0])])
        live.predict(u)
        live.update(z[:, None], **functions)
        means.append(live.x)
        covariances.append(live.P)
    model = kalman.from_filterpy(kf, **functions, u=us[0])
    agree(kalman.filter(Y, model, u=us, method="extended"), means, covariances, 1e-7)
    result = kalman.compare(Y, kf, **functions, u=us)
    assert result.max_difference < 1e-7 and "F was set" in str(result)


@EITHER_ORDER
@pytest.mark.parametrize(
    "points, method",
    [(None, kalman.Unscented(0.7, 2, 1)), (compat.JulierSigmaPoints(3, 1.5), kalman.Unscented(1, 0, 1.5))],
)
def test_an_unscented_filter_converts(update_first, points, method):
    kf = unscented(points)
    model = kalman.from_filterpy(kf, update_first=update_first, u=None if update_first else U[0])
    agree(kalman.filter(Y, model, u=U, method=method), *loop(kf, Y, controls=U, update_first=update_first))
    assert_agreement(kalman.compare(Y, kf, u=U, update_first=update_first), True)


def test_compiled_functions_stay_compiled():
    fx, hx = numba.njit(lambda x, dt: 0.9 * x), numba.njit(lambda x: x[:2] ** 2)
    model = kalman.from_filterpy(unscented(dt=1.0, fx=fx, hx=hx))
    assert model.dynamics.f is fx and model.observation.H is hx


def test_angles_are_read_from_the_functions_that_subtract():
    kf = unscented(residual_x=subtract, residual_z=subtract, x_mean_fn=circular_mean, z_mean_fn=circular_mean)
    model = kalman.from_filterpy(kf)
    assert model.dynamics.angles == model.observation.angles == (1,)
    assert "sines and cosines" in str(kalman.compare(GAPPY, kf))
    assert kalman.from_filterpy(unscented(residual_z=lambda a, b: a - b)).observation.angles == ()


@EITHER
@EITHER_ORDER
@pytest.mark.parametrize("column", [False, True])
@pytest.mark.filterwarnings("ignore:u has no effect")
def test_an_interacting_filter_converts(module, update_first, column):
    kf = interacting(module, [linear(module, seed, column) for seed in (1, 2)])
    kf.filters[1].B = None
    kf.update(Y[0])  # The modes now differ in every way.
    native = kalman.from_filterpy(kf, update_first=update_first, u=None if update_first else U[0])
    assert type(native) is kalman.MultipleModels
    controls = U.reshape(-1, 2, *kf.x.shape[1:])
    agree(native.filter(Y, u=U), *loop(kf, Y, controls=controls, update_first=update_first))
    assert_agreement(kalman.compare(Y, kf, u=U, update_first=update_first))


def test_an_interacting_filter_of_nonlinear_filters_converts():
    class Complete(filterpy.kalman.ExtendedKalmanFilter):
        def predict(self, u=None):
            super().predict(0 if u is None else u)

        def update(self, z):
            super().update(z, bent_slope, bent)

    kf = interacting(filterpy.kalman, [unscented(), unscented(dt=0.1)])
    agree(kalman.from_filterpy(kf).filter(Y), *loop(kf, Y))
    kf = interacting(filterpy.kalman, [Complete(3, 2), Complete(3, 2)])
    kf.filters[1].Q *= 0.01
    agree(kalman.from_filterpy(kf, bent, bent_slope).filter(Y), *loop(kf, Y[..., None]))
    assert_agreement(kalman.compare(Y, kf, Hx=bent, HJacobian=bent_slope))


def test_a_bank_converts_and_filterpys_wrong_covariance_is_named():
    filters, H = [linear(compat, seed, column=False) for seed in (1, 2)], np.eye(2, 3)
    for each in filters:
        each.B = None
    ours, theirs = (module.MMAEFilterBank(filters, [0.3, 0.7], 3, H) for module in (compat, filterpy.kalman))
    agree(kalman.from_filterpy(ours).filter(Y), *loop(ours, Y))
    assert_agreement(kalman.compare(GAPPY, ours))
    result = kalman.compare(Y, theirs)
    assert result.trials["filter"].mean_difference.max() < 1e-9 < result.max_difference and "P is wrong" in str(result)


FILTERS = {
    "linear": (lambda: linear(filterpy.kalman), {}),
    "adapter": (lambda: linear(compat, column=False), {}),
    "extended": (lambda: plain_extended(filterpy.kalman), {"Hx": bent, "HJacobian": bent_slope, "residual": subtract}),
    "unscented": (unscented, {}),
    "interacting": (lambda: interacting(filterpy.kalman, [linear(filterpy.kalman, seed) for seed in (1, 2)]), {}),
    "interacting unscented": (lambda: interacting(compat, [unscented(), unscented(dt=0.1)]), {}),
}
ROWS = {
    "plain": {},
    "control": {"u": U},
    "times": {"u": U, "times": TIMES},
    "noise": {"R": VARIANCES, "Q": VARIANCES[:, [0, 1, 0]] / 10, "offset": U},
}


@EITHER_ORDER
@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("name", FILTERS)
def test_compare_runs_a_users_filter_and_leaves_it_unchanged(name, rows, update_first):
    make, functions = FILTERS[name]
    before = pickle.dumps(kf := make())
    assert_agreement(kalman.compare(GAPPY, kf, update_first=update_first, **functions, **rows), "unscented" in name)
    assert pickle.dumps(kf) == before


@pytest.mark.parametrize("name", ["linear", "interacting"])
def test_compare_takes_tables_and_many_series(name):
    table = pd.DataFrame(np.c_[Y, U], columns=["a", "b", "u", "v"]).assign(key=np.arange(25) % 2)
    assert_agreement(kalman.compare(table, FILTERS[name][0](), u=["u", "v"], by="key"))


@EITHER_ORDER
def test_compare_takes_columns_and_none_as_filterpy_does(update_first):
    class Pushed(filterpy.kalman.ExtendedKalmanFilter):
        def predict_x(self, u):
            self.F = 0.9 * np.eye(3)
            self.x = 0.9 * self.x + u[0, 0] * u[1, 0]

    zs = [None if t == 4 else z[:, None] for t, z in enumerate(Y)]
    for kf, functions in ((linear(filterpy.kalman), {}), (Pushed(3, 2), {"Hx": bent, "HJacobian": bent_slope})):
        result = kalman.compare(zs, kf, u=U[..., None], update_first=update_first, **functions)
        assert result.max_difference < 1e-9 and len(result.trials["filter"].mean_difference) == 25
    model = kalman.from_filterpy(kf, **functions, u=U[0, :, None])
    assert_allclose(model.prior.mean, np.full(3, U[0].prod()))
    assert_agreement(kalman.compare(np.stack([Y, -Y]), linear(filterpy.kalman), u=np.stack([U, 2 * U])))


def test_compare_passes_a_context_to_the_functions_that_take_one():
    gains = VARIANCES[:, 0]
    assert_agreement(kalman.compare(GAPPY, unscented(), context=gains), True)
    kf = plain_extended(filterpy.kalman, column=False)
    assert_agreement(kalman.compare(Y, kf, Hx=bent, HJacobian=lambda x: bent_slope(x), context=gains, u=U))


def test_a_filter_may_belong_to_what_cannot_be_copied():
    class Node:
        def __init__(self):
            self.lock, self.kf = threading.Lock(), unscented(fx=self.move)

        def move(self, x, dt):
            return sway(x, dt)

    assert_agreement(kalman.compare(Y, Node().kf), True)


class Doubling(filterpy.kalman.KalmanFilter):
    def update(self, z):
        super().update(2 * z)


def with_attributes(kf, **attributes):
    vars(kf).update(attributes)
    return kf


@pytest.mark.parametrize(
    "make, y, reason",
    [
        (lambda: with_attributes(linear(filterpy.kalman), Q=0.5, B=None), Y, "Q is not a matrix"),
        (lambda: with_attributes(Doubling(2, 2), H=np.eye(2)), Y, "its own update"),
        (lambda: unscented(compat.JulierSigmaPoints(3, -1.0)), Y, "nothing like these JulierSigmaPoints"),
        (lambda: unscented(compat.SimplexSigmaPoints(3)), Y, "nothing like these SimplexSigmaPoints"),
        (lambda: unscented(compat.JulierSigmaPoints(3, 1, sqrt_method=lambda P: np.linalg.cholesky(P))), Y, "sqrt_"),
        (lambda: interacting(filterpy.kalman, [walk(filterpy.kalman, q) for q in (1, 10)]), [200.0], "underflows"),
    ],
)
def test_compare_says_why_a_users_filter_differs(make, y, reason):
    result = kalman.compare(y, make())
    assert result.max_difference > 1e-3 and reason in str(result)


def in_degrees(a, b):
    return (a - b + 180) % 360 - 180


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: kalman.from_filterpy(unscented(residual_z=in_degrees)), ValueError, "radians.*residual_z"),
        (lambda: kalman.from_filterpy(unscented(residual_x=lambda a, b: b - a)), ValueError, "residual_x"),
        (lambda: kalman.from_filterpy(unscented(x_mean_fn=lambda s, w: s[0])), ValueError, "x_mean_fn"),
        (lambda: kalman.from_filterpy(with_attributes(unscented(), state_add=np.multiply)), ValueError, "state_add"),
        (lambda: kalman.from_filterpy(unscented(fx=lambda x, dt, u, k: x)), TypeError, "functools.partial"),
        (lambda: kalman.from_filterpy(unscented(), bent), TypeError, "for an extended filter"),
        (lambda: kalman.from_filterpy(unscented(), u=1, update_first=True), ValueError, "update_first"),
        (lambda: kalman.from_filterpy(compat.InformationFilter(2, 1)), TypeError, "not InformationFilter"),
        (lambda: kalman.compare(Y, compat.SquareRootKalmanFilter(2, 2)), TypeError, "not SquareRootKalmanFilter"),
        (lambda: kalman.compare(Y, plain_extended(compat)), TypeError, "pass the Hx"),
        (lambda: kalman.compare(Y, unscented(), method="extended"), TypeError, "has its own"),
        (lambda: kalman.compare(Y, kalman.from_filterpy(unscented()), Hx=bent), TypeError, "for a filterpy filter"),
        (
            lambda: kalman.from_filterpy(with_attributes(plain_extended(compat), predict_x=lambda u: None), bent),
            TypeError,
            "method of a subclass",
        ),
        (
            lambda: kalman.from_filterpy(interacting(compat, [unscented(), unscented(compat.JulierSigmaPoints(3))])),
            ValueError,
            "one method",
        ),
    ],
)
def test_what_cannot_be_converted_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_further_arguments_may_be_fixed():
    kf = unscented(fx=functools.partial(lambda x, dt, u, gain: sway(x, dt, gain * u), gain=2.0))
    expected = kalman.from_filterpy(unscented(), u=2 * U[0])
    assert_array_equal(kalman.from_filterpy(kf, u=U[0]).prior.mean, expected.prior.mean)


CAR = Model(models.ConstantVelocity(2, 0.01), observe.Normal(1.0), Gaussian(np.zeros(4), 10.0))


@pytest.mark.parametrize("keywords", [{}, {"times": TIMES, "R": VARIANCES}])
def test_compare_takes_our_own_multiple_models(keywords):
    native = kalman.MultipleModels([CAR, replace(CAR, dynamics=models.ConstantVelocity(2, 3.0))], SWITCH, [0.2, 0.8])
    result = kalman.compare(GAPPY, native, **keywords)
    assert result.max_difference < 1e-9 and result.against == "IMMEstimator" and "no multiple-model" in str(result)


@pytest.mark.parametrize(
    "other, reason",
    [
        (Model(models.CoordinatedTurn(1, 1), CAR.observation, Gaussian(np.zeros(5), 1.0)), "the same states"),
        (replace(CAR, observation=observe.StudentT(4, 1.0)), "StudentT"),
    ],
)
def test_compare_says_which_multiple_models_filterpy_cannot_express(other, reason):
    with pytest.raises(ValueError, match=f"filterpy cannot do this job.*{reason}"):
        kalman.compare(Y, kalman.MultipleModels([CAR, other], 0.9))
