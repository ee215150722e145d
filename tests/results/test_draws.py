"""Draws of y have the joint distribution that closed forms and dense solves give."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

N = 20_000
R, Q = np.array([[1.0, 0.6], [0.6, 2.0]]), np.array([[0.5, -0.2], [-0.2, 0.3]])
PAIR = Model(models.Linear(np.eye(2), Q), observe.Normal(R), Gaussian([1.0, 2.0], 3.0))
LEVEL = Model(models.Level(0.5), observe.Normal(1.0), Gaussian(0.0, 2.0))


def assert_moments(draws, mean, cov):
    """To 4.5 standard errors of Gaussian draws."""
    draws, std = draws.reshape(len(draws), -1), np.sqrt(np.diag(cov))
    assert_allclose((draws.mean(axis=0) - np.ravel(mean)) / std, 0, atol=4.5 / np.sqrt(len(draws)))
    assert_allclose((np.cov(draws.T) - cov) / np.outer(std, std), 0, atol=4.5 * np.sqrt(2 / len(draws)))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_gaussian_draws_match_a_dense_solve(verb):
    y = np.array([[0.5, 3.0], [np.nan, 1.0], [2.0, 2.5], *[[np.nan, np.nan]] * 3])
    rows, seen = np.arange(6), ~np.isnan(y.ravel())
    signal = np.kron(np.full((6, 6), 3.0), np.eye(2)) + np.kron(np.minimum.outer(rows, rows), Q)
    noise, prior = np.kron(np.eye(6), R), np.tile([1.0, 2.0], 6)
    gain = np.linalg.solve((signal + noise)[np.ix_(seen, seen)], signal[seen]).T
    mean, cov = prior + gain @ (y.ravel() - prior)[seen], signal - gain @ signal[seen] + noise
    found = verb(y[:3], PAIR)
    assert found.simulate(5, 0).shape == (5, 3, 2)
    assert_moments(found.simulate(N, 0), mean[:6], cov[:6, :6])
    assert_moments(found.forecast(3).simulate(N, 1), mean[6:], cov[6:, 6:])


def test_shapes_seeds_and_bad_input():
    found = kalman.smooth([1.0, np.nan, 2.0], LEVEL)
    assert found.simulate().shape == (1, 3)
    assert found.simulate(0).shape == (0, 3)
    assert found.forecast(0).simulate(2).shape == (2, 0)
    assert_array_equal(found.simulate(4, 7), found.simulate(4, np.random.default_rng(7)))
    with pytest.raises(ValueError, match="n must"):
        found.simulate(-1)
    with pytest.raises(ValueError, match="a draw of y needs one"):
        kalman.smooth([1.0, 2.0], Model(models.Level(1.0), observe.Normal()), R=1.0).forecast(2).simulate()


def test_only_y_need_be_determined():
    y, sensor = [0.5, 1.5, 1.0], observe.Normal(1.0)
    found = kalman.filter(y, Model(models.Level(0.2) + models.Level(0.3), sensor))
    exact = kalman.smooth(y, Model(models.Level(0.5), sensor))
    assert_moments(found.simulate(4000, 0), exact.signal.mean, np.cov(exact.simulate(5 * N, 1).T))
    cov = exact.cov[-1, 0, 0] + 0.5 * np.minimum.outer([1, 2], [1, 2]) + np.eye(2)
    assert_moments(found.forecast(2).simulate(4000, 0), exact.mean[-1].repeat(2), cov)
    assert np.isnan(kalman.smooth([1.0], Model(models.Trend(1.0, 1.0), sensor)).forecast(2).simulate(3)).all()


def test_a_day_that_is_always_zero_stays_zero():
    y = np.random.default_rng(0).poisson(np.tile([0, 20, 30], 8))
    ahead = kalman.smooth(y, Model(models.Level(0.01) + models.Seasonal(3, 0.0), observe.Poisson())).forecast(3)
    draws = ahead.simulate(4000, 0)
    assert not draws[:, 0].any()
    assert_allclose(draws.mean(axis=0), ahead.expected.mean, rtol=0.03, atol=1e-9)


@pytest.mark.parametrize(("sensor", "spread"), [(observe.Poisson(), 0.0), (observe.NegativeBinomial(4.0), 0.5)])
def test_counts_beyond_the_integers_are_drawn(sensor, spread):
    found = kalman.filter([np.nan], Model(models.Level(0.0), sensor, Gaussian(60.0, 0.0)))
    draws = found.forecast(1).simulate(4000, 0) / np.exp(60)
    assert_allclose([draws.mean(), draws.std()], [1.0, spread], atol=0.03)


def test_a_forecast_uses_its_own_rows():
    rng = np.random.default_rng(0)
    model = Model(models.Level(0.5) + models.Regression(rng.normal(size=(20, 1))), observe.Normal(1.0))
    ahead = kalman.smooth(rng.normal(size=20), model).forecast(2, X=[3.0, -8.0], R=[0.1, 9.0], offset=[0.0, 50.0])
    draws = ahead.simulate(N, 0)
    assert_allclose(draws.mean(axis=0), ahead.expected.mean, atol=0.1)
    assert_allclose(draws.std(axis=0), ahead.innovation.std, rtol=0.03)


class Logistic(observe.Observation):
    def logpdf(self, y, signal):
        return -np.logaddexp(0, y - signal) - np.logaddexp(0, signal - y)

    def given(self, signal):
        return stats.logistic(signal)


@pytest.mark.parametrize(
    "sensor",
    [
        observe.LogNormal(0.2),
        observe.Poisson(2.0),
        observe.NegativeBinomial(4.0),
        observe.Gamma(3.0),
        observe.Binomial(12),
        observe.StudentT(5.0, 0.5),
        Logistic(),
    ],
    ids=lambda sensor: type(sensor).__name__,
)
def test_every_family_agrees_with_its_mean_and_interval(sensor):
    model = Model(models.Level(0.05), sensor, Gaussian(0.5, 0.3))
    y = kalman.simulate(model, 12, 3).observations[:, 0]
    smoothed = kalman.smooth(y, model)
    for found in smoothed, smoothed.forecast(3), kalman.filter(y, model).forecast(3):
        draws, (low, high) = found.simulate(4000, 0), found.interval(0.8)
        assert (np.abs(draws.mean(axis=0) - found.expected.mean) < 4.5 * draws.std(axis=0) / np.sqrt(4000)).all()
        assert (draws < low).mean(axis=0).max() < 0.125 and (draws <= low).mean(axis=0).min() > 0.075
        assert (draws > high).mean(axis=0).max() < 0.125 and (draws >= high).mean(axis=0).min() > 0.075
    assert_allclose(kalman.filter(y, model).simulate(5, 0), smoothed.simulate(5, 0))


def test_the_total_of_sparse_counts_is_not_overstated():
    y = np.zeros(100)
    y[[10, 11, 13, 60, 62]] = 1, 2, 1, 1, 1
    found = kalman.smooth(y, Model(models.Level(0.5), observe.Poisson()))
    # With a flat prior on the level, the posterior of the total rate is exactly Gamma(sum of y, 1).
    assert_allclose(found.simulate(4000, 0).sum(axis=1).mean(), y.sum(), rtol=0.08)


def test_a_row_with_no_exposure_has_no_draw():
    found = kalman.smooth([3, np.nan, 5], Model(models.Level(0.1), observe.Poisson()), exposure=[1.0, np.nan, 2.0])
    assert np.isnan(found.simulate(3, 0)).tolist() == [[False, True, False]] * 3


def test_a_forecast_goes_through_the_functions_themselves():
    dynamics = models.Nonlinear(lambda x, dt: x**2, [[0.0]])
    model = Model(dynamics, observe.Normal(0.0, H=lambda x: -x), Gaussian(0.0, 1.0))
    draws = kalman.filter([np.nan], model).forecast(2).simulate(4000, 0)
    assert stats.kstest(-draws[:, 0], stats.chi2(1).cdf).pvalue > 0.001
    assert_allclose(draws[:, 1], -(draws[:, 0] ** 2))


def test_linear_functions_give_the_linear_answer():
    y = [0.5, 1.5, np.nan, 1.0]
    model = Model(models.Nonlinear(lambda x, dt: x, [[0.5]]), observe.Normal(1.0, H=lambda x: x), LEVEL.prior)
    found, exact = kalman.smooth(y, model), kalman.smooth(y, LEVEL)
    reference = exact.simulate(5 * N, 1)
    assert_moments(found.simulate(4000, 0), exact.signal.mean, np.cov(reference.T))
    cov = exact.cov[-1, 0, 0] + 0.5 * np.minimum.outer([1, 2, 3], [1, 2, 3]) + np.eye(3)
    assert_moments(found.forecast(3).simulate(4000, 0), exact.mean[-1].repeat(3), cov)


def test_angles_are_wrapped():
    model = Model(models.Level(0.1), observe.Normal(0.1, angles=[0]), Gaussian(3.1, 0.1))
    draws = kalman.smooth([3.1, -3.1], model).simulate(500, 0)
    assert 2 < np.median(np.abs(draws)) < np.abs(draws).max() <= np.pi


def test_many_series_are_laid_out_as_they_came():
    y = np.array([[0.0, 1.0, 2.0], [100.0, 101.0, 102.0]])
    model = dataclasses.replace(LEVEL, prior=None)
    many = kalman.smooth(y[:, :, None], model)
    assert many.simulate(7, 0).shape == (2, 7, 3, 1)
    assert_allclose(many.simulate(2000, 0).mean(axis=1), many.expected.mean, atol=0.15)
    table = pd.DataFrame({"shop": ["a", "b"] * 3, "sales": y.T.ravel()})
    for long in kalman.smooth(table, model, by="shop"), kalman.smooth(table["sales"], model, by=table["shop"]):
        assert_allclose(long.simulate(2000, 0).mean(axis=0), long.expected.mean, atol=0.15)
        assert_allclose(long.forecast(4).simulate(2000, 0).mean(axis=1), long.forecast(4).expected.mean, atol=0.2)


@pytest.mark.parametrize("kind", [kalman.ParticleFilter, kalman.EnsembleFilter])
def test_a_cloud_draws_its_forecast(kind):
    y = [0.5, 1.5, 1.0]
    found, exact = kind(LEVEL, N, rng=0).filter(y), kalman.filter(y, LEVEL)
    cov = exact.cov[-1, 0, 0] + 0.5 * np.minimum.outer([1, 2], [1, 2]) + np.eye(2)
    assert_moments(found.forecast(2).simulate(4000, 0), exact.mean[-1].repeat(2), cov)
    with pytest.raises(TypeError, match="only in a forecast"):
        found.simulate()


def test_modes_switch_within_a_forecast():
    known = Gaussian(0.0, 0.0)
    modes = [Model(models.Level(0.0), observe.Normal(0.01, offset=offset), known) for offset in (0.0, 10.0)]
    transition = np.array([[0.9, 0.1], [0.3, 0.7]])
    is_high = kalman.MultipleModels(modes, transition).filter([0.0]).forecast(2).simulate(N, 0) > 5
    assert_allclose(is_high.mean(axis=0), [0.1, (transition @ transition)[0, 1]], atol=0.01)
    assert_allclose(is_high.all(axis=1).mean(), 0.1 * 0.7, atol=0.01)


def test_modes_of_different_sizes_draw_their_mixture():
    steady = Model(models.ConstantVelocity(1, 0.1), observe.Normal(0.2), Gaussian([0.0, 1.0], 1.0))
    turning = Model(models.ConstantAcceleration(1, 0.5), observe.Normal(0.2), Gaussian([0.0, 1.0, 0.0], 1.0))
    ahead = kalman.MultipleModels([steady, turning], 0.8).filter([0.0, 1.1, 2.6, 4.5]).forecast(1)
    assert_moments(ahead.simulate(N, 0), ahead.expected.mean, ahead.innovation.cov[0])
