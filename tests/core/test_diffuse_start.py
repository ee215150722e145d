"""Diffuse starts that are nearly singular, against least squares on the whole series."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Model, models, observe

DAYS = np.arange(900)


def daily(harmonics):
    """A line and a yearly cycle: the model, its regressors in the order of its states, and data."""
    waves = [wave(2 * np.pi * (k + 1) * DAYS / 365.25) for k in range(harmonics) for wave in (np.cos, np.sin)]
    X, rng = np.column_stack([np.ones(len(DAYS)), DAYS, *waves]), np.random.default_rng(harmonics)
    y = X @ np.r_[50, 0.01, rng.normal(0, 5, 2 * harmonics)] + rng.normal(size=len(DAYS))
    return models.Trend(0, 0) + models.Seasonal(365.25, 0, harmonics=harmonics), X, y


def least_squares(X, y):
    """Return the coefficients, their standard deviations, and the integral of the likelihood over them."""
    Q, R = np.linalg.qr(X)
    beta = np.linalg.solve(R, Q.T @ y)
    squares = np.sum((y - X @ beta) ** 2) + (len(y) - len(beta)) * np.log(2 * np.pi)
    return beta, np.linalg.norm(np.linalg.inv(R), axis=1), -squares / 2 - np.log(np.abs(np.diag(R))).sum()


@pytest.mark.parametrize("as_regression", [False, True])
@pytest.mark.parametrize("harmonics", [3, 6, 10])
def test_daily_data_with_a_yearly_cycle(harmonics, as_regression):
    dynamics, X, y = daily(harmonics)
    beta, std, loglik = least_squares(X, y)
    result = kalman.smooth(y, Model(models.Regression(X) if as_regression else dynamics, observe.Normal(1.0)))
    assert np.abs((result.mean[0] - beta) / std).max() < 1e-5
    assert_allclose(result.std[0], std, rtol=1e-8)
    assert result.loglik == pytest.approx(loglik, abs=1e-5)


def test_a_series_that_ends_while_strained():
    dynamics, X, y = daily(3)
    beta, std, loglik = least_squares(X[:50], y[:50])
    result = kalman.smooth(y[:50], Model(dynamics, observe.Normal(1.0)))
    assert np.abs((result.mean[0] - beta) / std).max() < 1e-5
    assert_allclose(result.signal.mean, X[:50] @ beta, atol=1e-6)
    assert_allclose(result.forecast(1).signal.mean, X[50] @ beta, atol=1e-6)
    assert result.loglik == pytest.approx(loglik, abs=1e-5)


def test_a_stream_that_is_saved_while_strained():
    dynamics, X, y = daily(4)
    model = Model(dynamics, observe.Normal(1.0))
    filtered, live = kalman.filter(y, model), kalman.Filter(model)
    for t, z in enumerate(y):
        live = pickle.loads(pickle.dumps(live)) if t in (7, 30) else live
        live.step(z)
        assert_allclose(live.mean, filtered.mean[t], rtol=1e-9)
    assert live.loglik == pytest.approx(least_squares(X, y)[2], abs=1e-5)


def test_many_series():
    dynamics, X, y = daily(4)
    ys = np.stack([y, -y, y[::-1]] * 10)
    result = kalman.smooth(ys[:, :, None], Model(dynamics, observe.Normal(1.0)))
    assert_allclose(result.loglik, [least_squares(X, y)[2] for y in ys], atol=1e-5, rtol=0)


def test_counts_equal_poisson_regression():
    import statsmodels.api as sm

    dynamics, X, _ = daily(4)
    y = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * X[:, 2]))
    reference, result = (
        sm.GLM(y, X, sm.families.Poisson()).fit(tol=1e-12),
        kalman.smooth(y, Model(dynamics, observe.Poisson())),
    )
    assert np.abs((result.mean[0] - reference.params) / reference.bse).max() < 1e-5
    assert_allclose(result.std[0], reference.bse, rtol=1e-6)


def test_the_fitted_noise_is_the_residual_variance():
    dynamics, X, y = daily(6)
    variance = np.sum((y - X @ least_squares(X, y)[0]) ** 2) / (X.shape[0] - X.shape[1])
    found = kalman.fit(y, Model(dynamics, observe.Normal()))
    assert found.converged
    assert found.params["observation.R"] == pytest.approx(variance, rel=1e-5)
