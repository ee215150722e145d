"""Heavy tails with no prior, when one of the first readings is wild and nothing yet contradicts it."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import stream
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

PEAK = stats.t.logpdf(0, 4)
SENSORS = {
    "built in": observe.StudentT(4.0, 1.0),
    "own": observe.Custom(lambda y, s: PEAK - 2.5 * math.log1p((y - s) ** 2 / 4)),
}
DYNAMICS = {
    "level": models.Level(0.01),
    "velocity": models.ConstantVelocity(1, 0.001),
    "season": models.Level(0.01) + models.Seasonal(4, 0.0),
}
SEASONAL = Model(DYNAMICS["season"], SENSORS["built in"])
CLEAN = 5 + np.random.default_rng(3).normal(size=40)


def with_reading(row, value):
    y = CLEAN.copy()
    y[row] = value
    return y


@pytest.mark.parametrize("wild", [1e5, -1e12])
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_it_is_outvoted(dynamics, sensor, row, wild):
    """So far out it moves nothing, and adds just its own density."""
    model = Model(DYNAMICS[dynamics], SENSORS[sensor])
    without, y = kalman.smooth(with_reading(row, np.nan), model), with_reading(row, wild)
    smoothed, filtered = kalman.smooth(y, model), kalman.filter(y, model)
    assert_allclose(smoothed.mean, without.mean, atol=1e-3)
    assert smoothed.loglik == pytest.approx(without.loglik + stats.t.logpdf(wild - 5, 4), abs=1e-3)
    assert (abs(filtered.mean[-1] - without.mean[-1]) < without.std[-1]).all()
    assert_allclose(stream(y, model).mean[-1], filtered.mean[-1], atol=1e-6)


@pytest.mark.parametrize("fill", [1e20, 9.97e36])
@pytest.mark.parametrize("row", range(4))
def test_a_fill_value_in_the_first_season(row, fill):
    without = kalman.smooth(with_reading(row, np.nan), SEASONAL)
    assert_allclose(kalman.smooth(with_reading(row, fill), SEASONAL).mean, without.mean, atol=1e-5)
    filtered = kalman.filter(with_reading(row, fill), SEASONAL)
    assert (abs(filtered.mean[-1] - without.mean[-1]) < 2 * filtered.std[-1]).all() and filtered.std[-1].max() < 0.5


@pytest.mark.parametrize("row", [8, 12, 17])
def test_an_early_jump_is_not_bent_into_the_harmonics(row):
    truth = 5 * np.sin(2 * np.pi * np.arange(150) / 52.18) + 40 * (np.arange(150) >= row)
    model = Model(models.Level(0.05) + models.Seasonal(52.18, 0.0, harmonics=2), SENSORS["built in"])
    run = kalman.filter(truth + np.random.default_rng(row).normal(size=150), model)
    assert abs(np.ravel(run.signal.mean) - truth)[40:].max() < 4


@pytest.mark.parametrize("first", [np.nan, 1e5])
def test_a_vast_prior_is_as_good_as_none(first):
    y, model = with_reading(0, first), Model(DYNAMICS["level"], SENSORS["built in"])
    vague = Model(DYNAMICS["level"], SENSORS["built in"], Gaussian(0.0, 1e16))
    assert_allclose(kalman.smooth(y, vague).mean, kalman.smooth(y, model).mean, atol=1e-6)


def test_many_series_get_what_each_does_alone():
    rng = np.random.default_rng(0)
    y = 5 + rng.normal(size=(40, 30, 1)) + (rng.random((40, 30, 1)) < 0.08) * rng.normal(0, 300, (40, 30, 1))
    together = kalman.filter(y, SEASONAL)
    assert_allclose(together.mean, [kalman.filter(each, SEASONAL).mean for each in y], atol=1e-5)


@pytest.mark.parametrize("stop", [2, 6, 10, 25])
def test_a_saved_or_copied_filter_goes_on_alike(tmp_path, stop):
    y, live = with_reading(0, 1e3), kalman.Filter(SEASONAL)
    for z in y[:stop]:
        live.step(z)
    kalman.save(live, tmp_path / "live.json")
    for resumed in (kalman.load(tmp_path / "live.json"), copy.copy(live)):
        for z in y[stop:]:
            resumed.step(z)
        assert_allclose(resumed.mean, kalman.filter(y, SEASONAL).mean[-1], atol=1e-9)


def test_a_fixed_lag_smoother_recovers():
    live = kalman.FixedLagSmoother(SEASONAL, 5)
    for z in with_reading(0, 1e3):
        live.step(z)
    wanted = kalman.smooth(with_reading(0, np.nan), SEASONAL)
    assert (abs(live.smoothed.mean - wanted.mean[-6]) < wanted.std[-6]).all()


@pytest.mark.parametrize("late", [1, 8, 19])
def test_a_late_reading_gives_what_one_in_order_does(late):
    y, order, live = with_reading(0, 1e3), list(range(30)), kalman.Filter(SEASONAL, history=5)
    order.insert(late + 2, order.pop(late))
    for t in order:
        live.step(y[t], time=t)
    assert_allclose(live.mean, kalman.filter(y[:30], SEASONAL).mean[-1], atol=1e-9)


@pytest.mark.parametrize("verb", [kalman.filter, stream])
def test_a_gap_in_the_first_season_does_not_end_the_watch(verb):
    y = np.zeros(120)
    y[2], y[3] = 50, np.nan
    run = verb(y, Model(models.Level(0.01) + models.Seasonal(12, 0.001), observe.StudentT(4, 0.3)))
    assert abs(run.mean[-1]).max() < 0.01
