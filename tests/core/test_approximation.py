"""`laplace` against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import random_covariance
from scipy import optimize, special, stats
from statsmodels.discrete.discrete_model import Logit

import kalman


def assert_found(result, mean, cov, log_evidence, tolerance=1e-7):
    std = np.sqrt(np.diag(np.atleast_2d(cov)))
    assert np.shape(result.posterior.mean) == np.shape(mean)
    assert_allclose((result.posterior.mean - mean) / std, 0, atol=tolerance)
    assert_allclose((result.posterior.cov - cov) / np.outer(std, std), 0, atol=tolerance)
    assert result.log_evidence == pytest.approx(log_evidence, abs=tolerance)


@pytest.mark.parametrize("given", [(), ("grad",), ("hess",), ("grad", "hess")])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e-9, 1, 1e9], [1e-30, 1e-30, 1e-30], [1e30, 1e20, 1e30]])
def test_a_gaussian_is_recovered_in_any_units(units, given):
    units, precision = np.array(units), random_covariance(np.random.default_rng(0), 3)
    mean, precision = np.array([30, -2, 0]) * units, precision / np.outer(units, units)
    derivatives = {"grad": lambda x: precision @ (mean - x), "hess": lambda x: -precision}
    result = kalman.laplace(
        lambda x: 7 - (x - mean) @ precision @ (x - mean) / 2,
        np.zeros(3),
        **{name: derivatives[name] for name in given},
    )
    evidence = 7 - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    assert_found(result, mean, np.linalg.inv(precision), evidence)


@pytest.mark.parametrize(("mean", "std"), [(1e9, 1e-2), (1e-12, 1e-13), (-1e15, 1e14)])
def test_a_distant_or_narrow_peak(mean, std):
    assert_found(kalman.laplace(stats.norm(mean, std).logpdf, 0), mean, std**2, 0)


@pytest.mark.parametrize("start", [1e-6, 1, 1e4])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("k", [0.1, 4, 1000])
def test_stirlings_formula_from_a_bounded_support(k, unit, start):
    result = kalman.laplace(lambda x: k * math.log(x / unit) - x / unit, start * unit)
    assert_found(result, k * unit, k * unit**2, k * np.log(k) - k + np.log(2 * np.pi * k * unit**2) / 2)


@pytest.mark.parametrize("start", [-50, 0, 300])
@pytest.mark.parametrize("count", [0, 20, 1e6])
def test_a_log_rate_is_iterated_to_its_mode(count, start):
    def logp(x):
        return count * x - np.exp(x) - x**2 / 2

    mode = optimize.brentq(lambda x: count - np.exp(x) - x, -5, 20, xtol=1e-15)
    variance = 1 / (1 + np.exp(mode))
    evidence = logp(mode) + np.log(2 * np.pi * variance) / 2
    assert_found(kalman.laplace(logp, start), mode, variance, evidence, 1e-7 if count < 100 else 1e-5)


def test_a_start_in_a_convex_tail():
    assert_found(kalman.laplace(lambda x: -2 * np.log1p((x - 5) ** 2 / 3), 1e4), 5.0, 0.75, np.log(1.5 * np.pi) / 2)


def test_a_start_at_which_one_parameter_has_no_effect():
    t = np.linspace(0, 2, 9)
    result = kalman.laplace(lambda p: -((3 * np.exp(-t) - p[0] * np.exp(p[1] * t)) ** 2).sum() / 2, [0, 0])
    slopes = np.exp(-t) * np.array([np.ones(9), 3 * t])
    precision = slopes @ slopes.T
    assert_found(
        result, np.array([3, -1]), np.linalg.inv(precision), -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    )


def test_a_curved_valley():
    hessian = optimize.rosen_hess(np.ones(2))
    result = kalman.laplace(lambda x: -optimize.rosen(x), [-1.2, 1])
    assert_found(result, np.ones(2), np.linalg.inv(hessian), -np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2)


def test_logistic_regression_on_an_uncentred_year():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(200), rng.uniform(2000, 2010, 200), rng.normal(size=200)]
    y = rng.random(200) < special.expit(X @ [-601.5, 0.3, 1])
    peer = Logit(y, X).fit(disp=False, tol=1e-6)
    result = kalman.laplace(lambda b: special.log_expit(np.where(y, X @ b, -X @ b)).sum(), np.zeros(3))
    assert_found(
        result, peer.params, peer.cov_params(), peer.llf + np.linalg.slogdet(2 * np.pi * peer.cov_params())[1] / 2
    )


@pytest.mark.parametrize(
    ("logp", "start"),
    [
        (lambda x: x[0] ** 2 - x[1] ** 2, [0, 0]),
        (lambda x: x[0] ** 2 - x[1] ** 2, [0, 1]),
        (lambda x: x[0] * x[1], [0, 0]),
        (lambda x: x**2, 0),
    ],
)
def test_a_saddle_is_an_error(logp, start):
    with pytest.raises(ValueError, match="saddle"):
        kalman.laplace(logp, start)


NO_MODE = {
    "slope": (lambda x: x, 0),
    "bowl": (lambda x: x**2, 1),
    "constant": (lambda x: 3.0, 0),
    "logarithm": (np.log, 1),
    "zero count": (lambda x: -np.exp(x), 0),
    "zero count and a constant": (lambda x: 100 - np.exp(x), 0),
    "separated classes": (special.log_expit, 0),
    "edge of the support": (stats.expon.logpdf, 1),
    "pole": (stats.gamma(0.5).logpdf, 1),
    "corner": (lambda x: -abs(x), 1),
    "flat top": (lambda x: -(x**4), 1),
    "inflection": (lambda x: x**3, -1),
    "ridge": (lambda x: -((x[0] - 0.3 * x[1]) ** 2), [1, 2]),
    "unused parameter": (lambda x: -(x[0] ** 2), [1, 2]),
    "beside a saddle": (lambda x: x[0] ** 2 - x[1] ** 2, [1, 1]),
}


@pytest.mark.parametrize(("logp", "start"), NO_MODE.values(), ids=NO_MODE)
def test_no_mode_is_an_error(logp, start):
    with pytest.raises(ValueError, match="no mode"):
        kalman.laplace(logp, start)


@pytest.mark.parametrize("wrong", [{"grad": lambda x: 1 - x}, {"grad": lambda x: x}, {"hess": lambda x: -1.1}])
def test_wrong_derivatives_are_noticed(wrong):
    with pytest.raises(ValueError, match="grad and hess"):
        kalman.laplace(lambda x: -(x**2) / 2, 3, **wrong)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.log, -1), "finite at start"),
        ((np.sum, np.eye(2)), "start must"),
        ((np.sum, np.nan), "start must"),
        ((np.cos, [0, 0]), "logp must return a number"),
        ((lambda x: -x @ x, [1, 1], np.sum), r"grad must return shape \(2,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kalman.laplace(*arguments)
