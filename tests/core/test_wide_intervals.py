"""Intervals for y where the signal spans many powers of ten, or a mode has no noise."""

import numpy as np
import pytest
from scipy import special, stats

import kalman
from kalman import Gaussian, Model, MultipleModels, models, observe

LOG_LINKS = {
    "poisson": (observe.Poisson(), lambda y, s: special.gammaincc(y + 1, np.exp(s))),
    "negative binomial": (
        observe.NegativeBinomial(2.0),
        lambda y, s: special.betainc(2, y + 1, special.expit(np.log(2) - s)),
    ),
    "gamma": (observe.Gamma(3.0), lambda y, s: special.gammainc(3, 3 * np.exp(np.log(y) - s))),
}


@pytest.mark.parametrize("std", [3.0, 10.0, 50.0, 100.0])
@pytest.mark.parametrize("family", LOG_LINKS)
def test_a_wide_interval_has_its_tails(family, std):
    sensor, cdf = LOG_LINKS[family]
    future = kalman.filter([np.nan], Model(models.Level(0.0), sensor, Gaussian(15.0, std**2))).forecast(1)
    signals = stats.norm(15.0, std).ppf((np.arange(20_000) + 0.5) / 20_000)
    low, high = np.ravel(future.interval(0.9))
    assert cdf(high, signals).mean() == pytest.approx(0.95, abs=1.1e-3)
    assert cdf(low, signals).mean() == pytest.approx(0.05, abs=1.1e-3) or (low == 0 and cdf(0, signals).mean() > 0.05)


@pytest.mark.parametrize("family", LOG_LINKS)
def test_a_forecast_whose_means_overflow(family):
    future = kalman.filter([3, 4, 2, 5], Model(models.ConstantVelocity(1, 0.01), LOG_LINKS[family][0])).forecast(700)
    low, high = map(np.ravel, future.interval(0.95))
    assert (low[100:] < 1e-40).all() and (high[1:] >= high[:-1]).all() and high[-1] == np.inf


def test_a_tail_that_is_far_below_the_mean():
    run = kalman.filter([np.nan], Model(models.Level(0.0), observe.Gamma(0.1), Gaussian(1.0, 0.0)))
    wanted = stats.gamma(0.1, scale=np.e / 0.1).interval(1 - 1e-9)
    np.testing.assert_allclose(np.ravel(run.interval(1 - 1e-9)), wanted, rtol=1e-5)


@pytest.mark.parametrize("point", [0.0, 5.0])
def test_a_mode_that_is_certain(point):
    sensors = observe.Normal(1.0), observe.Normal(0.0, offset=point)
    modes = [Model(models.Level(0.0), sensor, Gaussian(0.0, 0.0)) for sensor in sensors]
    run = MultipleModels(modes, transition=1.0, probabilities=[0.7, 0.3]).filter([np.nan])
    low = stats.norm.ppf(0.025 / 0.7)
    assert np.ravel(run.interval(0.95)) == pytest.approx([low, point or -low])
