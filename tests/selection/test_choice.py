"""What `smooth` does with no model."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import kalman
from kalman import Model, models, observe
from kalman.selection.seasons import find_seasons


def wave(rows, period):
    return np.sin(2 * np.pi * np.arange(rows) / period)


def draw(kind, seed=0, rows=144):
    """Return a series, and the mean about which it was drawn."""
    rng, t = np.random.default_rng(seed), np.arange(rows)
    noise = rng.normal(size=rows)
    if kind == "level":
        return (mean := 0.3 * rng.normal(size=rows).cumsum()) + noise, mean
    if kind == "season":
        return (mean := 0.05 * t + 3 * wave(rows, 12)) + noise, mean
    if kind == "growth":
        return (mean := 100 * np.exp(0.015 * t + 0.3 * wave(rows, 12))) * np.exp(0.03 * noise), mean
    if kind == "counts":
        return rng.poisson(mean := np.exp(0.3 + np.sin(t / 20))).astype(float), mean
    if kind == "outcomes":
        return 1.0 * (rng.random(rows) < (mean := np.full(rows, 0.6))), mean
    return (mean := 10 * np.sin(t / 20)) + noise + 200 * (rng.random(rows) < 0.04), mean


KINDS = {
    "level": (observe.Normal, []),
    "season": (observe.Normal, [12]),
    "growth": (observe.LogNormal, [12]),
    "counts": (observe.Poisson, []),
    "outcomes": (observe.Binomial, []),
    "outliers": (observe.StudentT, []),
}


def periods(model):
    return [part.period for part in model.dynamics.parts if isinstance(part, models.Seasonal)]


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("kind", KINDS)
def test_it_chooses_the_kind_that_was_drawn_and_comes_closer_to_the_truth(kind):
    y, truth = draw(kind)
    estimate = kalman.smooth(y)
    assert (type(estimate.model.observation), periods(estimate.model)) == KINDS[kind]
    assert rms(estimate.signal.mean - truth) < 0.5 * rms(y - truth)
    assert estimate.signal.std.min() > 0


@pytest.mark.parametrize("kind", KINDS)
def test_its_model_and_its_line_of_code_give_its_result(kind):
    y, _ = draw(kind)
    estimate = kalman.smooth(y)
    again = kalman.smooth(y, estimate.model)
    for name in ("mean", "std", "cov"):
        assert_allclose(getattr(estimate.signal, name), getattr(again.expected, name), rtol=1e-12)
    assert_allclose(estimate.mean, again.mean, rtol=1e-12)
    assert_allclose(kalman.smooth(y, eval(estimate.choice.code)).expected.mean, again.expected.mean, 1e-3, 1e-3)
    assert estimate.choice.code in repr(estimate)
    assert estimate.choice.words[1:] in repr(estimate)


@pytest.mark.parametrize("kind", KINDS)
def test_forecasts_agree_with_their_draws_and_with_a_pickle(kind):
    estimate = kalman.smooth(draw(kind)[0])
    ahead = estimate.forecast(8)
    draws = ahead.simulate(20_000, 0)
    assert_allclose(draws.mean(axis=0), ahead.signal.mean, atol=0.05 * ahead.innovation.std.max())
    low, high = ahead.interval(0.9)
    assert ((draws < low).mean(axis=0) < 0.06).all() and ((draws > high).mean(axis=0) < 0.06).all()
    assert_allclose(estimate.forecast(3).forecast(5).signal.mean, ahead.signal.mean[3:], rtol=1e-3)
    assert_allclose(pickle.loads(pickle.dumps(estimate)).forecast(8).table(), ahead.table())
    assert_allclose(pickle.loads(pickle.dumps(ahead)).table(), ahead.table())


def test_a_forecast_is_the_median_of_the_three_trends():
    y = np.random.default_rng(3).normal(0.2, size=80).cumsum() + np.random.default_rng(4).normal(size=80)
    trends = models.Level(), models.Trend(None, 0.0, continuous=True), models.Trend(continuous=True)
    each = [kalman.smooth(y, Model(trend, observe.Normal())).forecast(6).signal.mean for trend in trends]
    assert_allclose(kalman.smooth(y).forecast(6).signal.mean, np.median(each, axis=0), rtol=1e-6)


@pytest.mark.parametrize("curve", [np.square, lambda t: 300 - 2 * np.abs(t - 150)])
def test_a_plain_slope_is_carried_on(curve):
    truth = curve(np.arange(205.0))
    ahead = kalman.smooth(truth[:200] + np.random.default_rng(0).normal(size=200)).forecast(5).signal.mean
    assert ahead[-1] - truth[199] == pytest.approx(truth[-1] - truth[199], rel=0.2)


def test_an_outlier_does_not_cost_growth_its_logarithm():
    y, truth = draw("growth")
    y[100] *= 1.6
    estimate = kalman.smooth(y)
    assert isinstance(estimate.model.observation, observe.LogNormal)
    assert rms(estimate.signal.mean / truth - 1) < 0.03


def test_hours_have_a_day_and_a_week():
    rows, rng = 24 * 7 * 4, np.random.default_rng(0)
    truth = 3 * wave(rows + 48, 24) + 2 * wave(rows + 48, 168)
    y = pd.Series(truth[:rows] + rng.normal(size=rows), pd.date_range("2024-01-01", periods=rows, freq="h"))
    estimate = kalman.smooth(y)
    assert periods(estimate.model) == [24, 168] and estimate.model.unit == "h"
    assert rms(estimate.forecast(48).signal.mean - truth[rows:]) < 0.4


def test_a_wandering_track_at_uneven_times_has_no_season():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta((3600 * rng.exponential(size=500) ** 2).cumsum().round(), "s")
    y = (np.sqrt(np.diff(times.asi8, prepend=times.asi8[0])) * rng.normal(size=500)).cumsum()
    assert periods(kalman.smooth(y, times=times).model) == []


@pytest.mark.parametrize("period", [5, 12, 17.3, 50])
def test_a_period_is_found_with_no_dates(period):
    y = 2 * wave(400, period) + np.random.default_rng(0).normal(size=400)
    assert [season.period for season in find_seasons(y, np.arange(400.0), None)] == [pytest.approx(period, rel=0.01)]


def test_few_random_walks_are_given_a_season():
    walks = np.random.default_rng(0).normal(size=(100, 120)).cumsum(axis=1)
    assert sum(bool(find_seasons(y, np.arange(120.0), None)) for y in walks) <= 8


def test_counts_have_no_negative_bound():
    assert kalman.smooth(draw("counts")[0]).forecast(12).interval(0.99)[0].min() == 0


@pytest.mark.parametrize(
    "y", [7 * np.eye(100)[40], [0, 1, 0, 0, 2], np.random.default_rng(0).binomial(1, 0.08, 150) * 40]
)
def test_the_sparsest_counts_are_forecast_near_their_mean(y):
    ahead = kalman.smooth(y).forecast(10)
    assert_allclose(ahead.signal.mean, np.mean(y), rtol=0.5)
    assert ahead.interval()[0].min() == 0


def test_one_outlier_does_not_drag_a_short_series():
    y = 10 + np.random.default_rng(0).normal(size=15) + 1000 * np.eye(15)[7]
    assert_allclose(kalman.smooth(y).signal.mean, 10, atol=1.5)


def test_a_random_walk_is_not_called_exact():
    assert kalman.smooth(np.random.default_rng(1).normal(size=200).cumsum()).signal.std.min() > 0.1


def test_each_column_is_smoothed_in_its_own_units():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 10, 200))
    truth = np.column_stack([np.sin(times), np.cos(times)])
    y = truth + 0.3 * rng.normal(size=truth.shape)
    plain = kalman.smooth(y, times=times).signal.mean
    assert np.std(plain - truth) < 0.1
    assert_allclose(kalman.smooth(y * [1e-9, 1e9], times=times * 1e5).signal.mean / [1e-9, 1e9], plain, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("y", [[], [3.0], [3.0, 5.0], [np.nan] * 4, [7.0] * 20, [0.0] * 5, [1.0, 2.0, 3.0, 4.0]])
def test_what_has_no_noise_to_remove_is_left_alone(y, unit):
    with warnings.catch_warnings(action="error"):
        assert_allclose(kalman.smooth(np.array(y) * unit).signal.mean / unit, y, rtol=1e-9)


def test_noise_may_be_given_by_row():
    y, R = draw("level")[0], np.resize([0.5, 2.0], 144)
    estimate = kalman.smooth(y, R=R)
    assert_allclose(estimate.mean, kalman.smooth(y, Model(models.Level(), observe.Normal()), R=R).mean, atol=1e-5)


def test_exposure_trials_and_regressors_shape_the_model():
    rng = np.random.default_rng(0)
    size, x = rng.integers(50, 500, 100), rng.normal(size=100)
    assert_allclose(kalman.smooth(rng.poisson(0.2 * size), exposure=size).signal.mean, 0.2 * size, rtol=0.1)
    assert_allclose(kalman.smooth(rng.binomial(size, 0.7), trials=size).signal.mean, 0.7 * size, rtol=0.05)
    estimate = kalman.smooth(3 * x + 0.3 * rng.normal(size=100), X=x)
    assert estimate.mean[-1, -1] == pytest.approx(3, abs=0.1)
    assert_allclose(estimate.forecast(2, X=[1.0, -1.0]).signal.mean, [3, -3], atol=0.3)


def test_a_gate_rejects_the_outliers():
    y, truth = draw("outliers")
    estimate = kalman.smooth(y, gate=0.9999)
    assert np.array_equal(estimate.rejected, y > 100)
    assert rms(estimate.signal.mean - truth) < 0.5


@pytest.mark.parametrize("keyword", ["H", "Q", "u"])
def test_what_needs_a_model_says_so(keyword):
    with pytest.raises(ValueError, match=f"{keyword}= .* needs a model"):
        kalman.smooth(np.arange(5.0), **{keyword: np.ones(5)})


def test_a_long_series_is_judged_on_every_scale():
    rng, t = np.random.default_rng(0), np.arange(60_000)
    truth = np.sin((t / 4000) ** 1.5)
    found = kalman.smooth(truth + rng.normal(size=len(t)))
    assert rms(found.signal.mean - truth) < 0.08 and "season" not in found.choice.words


@pytest.fixture(scope="module")
def table():
    columns = {kind: draw(kind)[0] for kind in ("level", "season", "growth")}
    return pd.DataFrame(columns, pd.period_range("2000-01", periods=144, freq="M"))


def test_columns_run_apart_equal_their_joint_model(table):
    apart = kalman.smooth(table)
    joint = kalman.smooth(table, apart.model)
    assert list(apart.choice) == list(table) and apart.names[0] == "level[level]"
    assert apart.loglik == pytest.approx(joint.loglik)
    pairs = [(apart, joint), (apart.signal, joint.expected)]
    for ours, theirs in pairs:
        for name in ("mean", "std", "cov"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9)
    assert_allclose(apart.innovation.nis[20:], joint.innovation.nis[20:], rtol=1e-6)
    assert_allclose(apart.table(), joint.table(), rtol=1e-6)
    assert_allclose(sum(part.mean for part in apart.components.values()), joint.signal.mean, atol=1e-8)
    assert apart.diagnose().findings == joint.diagnose().findings
    assert apart.sample(2, 0).shape == joint.sample(2, 0).shape


def test_a_forecast_of_columns_is_that_of_each(table):
    ahead = pickle.loads(pickle.dumps(kalman.smooth(table))).forecast(5)
    pd.testing.assert_frame_equal(
        ahead.table(), pd.concat([kalman.smooth(table[c]).forecast(5).table() for c in table], axis=1)
    )
    assert ahead.simulate(4, 0).shape == (4, 5, 3)


def test_correlated_noise_keeps_the_columns_together():
    y, R = np.column_stack([draw("level", seed)[0] for seed in (0, 1)]), np.tile([[1.0, 0.8], [0.8, 1.0]], (144, 1, 1))
    estimate = kalman.smooth(y, R=R)
    assert_allclose(estimate.signal.cov, kalman.smooth(y, estimate.model, R=R).signal.cov)
    assert estimate.signal.cov[50, 0, 1] > 0


def test_series_that_share_nothing_each_get_their_own_choice(table):
    many = kalman.smooth(table.to_numpy().T[:, :, None], shared=False)
    alone = [kalman.smooth(table[[name]].to_numpy()) for name in table]
    assert [choice.code for choice in many.choice.values()] == [one.choice.code for one in alone]
    assert_allclose(many.signal.mean, [one.signal.mean for one in alone])
    assert_allclose(many.forecast(3).signal.std, [one.forecast(3).signal.std for one in alone])
    assert_allclose(many.mean[0, :, 0], alone[0].mean[:, 0])
    assert not many.mean[0, :, 1:].any() and not many.components["seasonal"].mean[0].any()
    assert many.cov.shape == many.predicted.cov.shape == (3, 144, len(many.names), len(many.names))
    assert many.sample(2, 0).shape == (3, 2, 144, len(many.names))
    assert len(many.to_frame()) == len(many.table()) == 3 * 144


def test_series_that_share_a_model_share_its_season():
    y = np.array([draw("season", seed)[0] for seed in range(5)])[:, :, None]
    many = pickle.loads(pickle.dumps(kalman.smooth(y)))
    assert periods(many.model) == [12] and many.choice.model.names == many.names
    assert_allclose(many.signal.mean, kalman.smooth(y, many.model).expected.mean, atol=1e-9)


def test_threads_may_read_many_series_of_several_columns(monkeypatch):
    y = np.array([draw("level", seed)[0] for seed in range(6)]).reshape(3, 2, -1).swapaxes(1, 2)
    many = kalman.smooth(y)

    def in_a_thread(read, items):
        pool = ThreadPoolExecutor(1)
        try:
            return list(pool.map(read, items, timeout=60))
        finally:
            pool.shutdown(wait=False)

    monkeypatch.setattr("kalman.many.estimates.map_series", in_a_thread)
    for name in ("mean", "median", "std"):
        assert_allclose(getattr(many.signal, name)[1], getattr(many[1].signal, name))


@pytest.mark.parametrize("unit", [1e-140, 1e140])
@pytest.mark.parametrize("kind", ["level", "season", "growth", "outliers"])
def test_units_do_not_matter(kind, unit):
    y = draw(kind)[0]
    assert_allclose(kalman.smooth(y * unit).forecast(3).table() / unit, kalman.smooth(y).forecast(3).table(), 1e-5)


@pytest.mark.parametrize("kind, unit", [("level", 1e-150), ("growth", 1e150), ("season", 1e300)])
def test_units_beyond_doubles_are_refused(kind, unit):
    with pytest.raises(ValueError, match="Use other units"):
        kalman.smooth(draw(kind)[0] * unit)


def test_a_forecast_of_amounts_stops_at_zero():
    y = np.random.default_rng(0).exponential(size=200)
    estimate = kalman.smooth(y)
    ahead, free = estimate.forecast(30), kalman.smooth(y, estimate.model).forecast(30)
    assert free.interval()[0].max() < 0 and not ahead.interval()[0].any() and ahead.simulate(100, 0).min() == 0
    assert_allclose(ahead.interval()[1], free.interval()[1], rtol=0.1)
    assert ahead.forecast(5).interval()[0].min() == 0
    assert kalman.smooth(y - 0.1).forecast(30).interval()[0].max() < 0


def test_falling_counts_stop_at_zero_and_a_position_does_not():
    rng, line = np.random.default_rng(0), 200 - 3.5 * np.arange(80)
    assert kalman.smooth(rng.poisson(line[:50])).forecast(30).table().min().min() == 0
    assert_allclose(kalman.smooth(rng.normal(line[:50])).forecast(30).signal.mean, line[50:], atol=2)


def test_a_switch_is_forecast_to_stay_where_it_is():
    assert_allclose(kalman.smooth(2.5 * (np.arange(60) > 40)).forecast(30).signal.mean, 2.5, rtol=1e-6)


def test_a_forecast_comes_back_after_a_swing():
    rng, truth = np.random.default_rng(0), 5 * wave(660, 12)
    shocks = rng.normal(size=600) - 2.0 * (np.arange(600) > 595)
    estimate = kalman.smooth(y := truth[:600] + lfilter([1], [1, -0.8], shocks) + 0.5 * rng.normal(size=600))
    assert estimate.model.dynamics.parts[-1].ar == pytest.approx([0.8], abs=0.08)
    ahead = estimate.forecast(60)
    assert rms(ahead.signal.mean[30:] - truth[630:]) < 0.7
    assert ahead.innovation.std[-1] == pytest.approx(np.sqrt(1 / (1 - 0.8**2) + 0.25), rel=0.2)
    assert_allclose(kalman.smooth(y, eval(estimate.choice.code)).signal.mean, estimate.signal.mean, atol=1e-3)
