"""Expected values, predictions and intervals where the signal's posterior is far from Gaussian."""

import functools
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.diagnostics.residuals import SEED


@dataclass(frozen=True)
class Geometric(observe.Observation):
    def logpdf(self, y, signal):
        return y * signal - (y + 1) * np.logaddexp(0, signal)

    def given(self, signal):
        return stats.nbinom(1, special.expit(-signal))


FAMILIES = {
    "poisson": (observe.Poisson(2.0), lambda x: stats.poisson(2 * np.exp(x))),
    "negative binomial": (observe.NegativeBinomial(2.0), lambda x: stats.nbinom(2, 2 / (2 + np.exp(x)))),
    "binomial": (observe.Binomial(5), lambda x: stats.binom(5, special.expit(x))),
    "gamma": (observe.Gamma(1.5), lambda x: stats.gamma(1.5, scale=np.exp(x) / 1.5)),
    "own": (Geometric(), lambda x: stats.nbinom(1, special.expit(-x))),
}
PRIOR = Gaussian(-1.0, 2.0)
GRID = np.arange(-33, 12, 0.05)
families = pytest.mark.parametrize("family", FAMILIES)
noises = pytest.mark.parametrize("q", [0.05, 0.5])


@functools.cache
def case(family, q):
    """A random walk's data and model, and its exact posteriors on the grid: predicted, filtered, smoothed and ahead."""
    sensor, given = FAMILIES[family]
    y = np.zeros(100)
    y[[6, 7, 9, 45, 47, 70, 88]] = [1, 3, 1, 1, 2, 1, 1]
    if family == "gamma":
        y = np.random.default_rng(5).gamma(1.5, 0.3, 100)
    y[[25, 26, 27, 46, 80, 99]] = np.nan
    each = given(GRID)
    like = np.where(np.isnan(y)[:, None], 1.0, (each.pdf if family == "gamma" else each.pmf)(y[:, None]))
    move = stats.norm.pdf(GRID[:, None], GRID, q**0.5) * 0.05
    predicted, filtered, later = [stats.norm.pdf(GRID, -1, 2**0.5)], [], [np.ones(len(GRID))]
    for row in like:
        filtered.append(predicted[-1] * row / (predicted[-1] @ row))
        predicted.append(move @ filtered[-1])
    for row in like[:0:-1]:
        later.append(move @ (row * later[-1]))
    ahead = [predicted.pop()]
    for _ in range(2):
        ahead.append(move @ ahead[-1])
    tables = map(np.array, (predicted, filtered, np.multiply(filtered, later[::-1]), ahead))
    return y, Model(models.Level(q), sensor, PRIOR), each, *(p / p.sum(axis=1, keepdims=True) for p in tables)


def quantiles(posterior, values, probability):
    return np.array([np.interp(probability, p.cumsum() - p / 2, values) for p in posterior])


def assert_within(got, want, factor):
    assert_allclose(np.log(got / want), 0, atol=np.log(factor))


@families
@noises
@pytest.mark.parametrize("method", [None, "moments"])
def test_smoother_against_a_grid(family, q, method):
    y, model, each, _, _, smoothed, _ = case(family, q)
    expected, rates = kalman.smooth(y, model, method=method).expected, each.mean()
    assert expected.mean.sum() == pytest.approx((smoothed @ rates).sum(), rel=0.02)
    assert_within(expected.mean, smoothed @ rates, 1.1)
    assert_within(expected.median, quantiles(smoothed, rates, 0.5), 1.3)
    assert_within(expected.interval(0.9)[1], quantiles(smoothed, rates, 0.95), 1.2)
    std = np.sqrt(smoothed @ rates**2 - (smoothed @ rates) ** 2)
    assert_within(expected.std, std, 1.25)
    assert_within(np.median(expected.std / std), 1, 1.1)


@families
@noises
def test_filter_and_its_predictions_against_a_grid(family, q):
    y, model, each, predicted, filtered, _, _ = case(family, q)
    result, seen = kalman.filter(y, model), ~np.isnan(y)
    for got, want in (result.expected.mean, filtered), ((y - result.innovation.mean)[seen], predicted[seen]):
        assert got.sum() == pytest.approx((want @ each.mean()).sum(), rel=0.05)
        assert_within(got, want @ each.mean(), 1.25)
    assert_array_equal(kalman.smooth(y, model).innovation.mean, result.innovation.mean)


@families
@noises
@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_forecasts_against_a_grid(family, q, verb):
    y, model, each, *_, ahead = case(family, q)
    result = verb(y, model)
    future = result.forecast(3)
    assert_within(future.expected.mean, ahead @ each.mean(), 1.2)
    assert_within(future.expected.interval(0.9)[1], quantiles(ahead, each.mean(), 0.95), 1.2)
    assert_allclose(result.forecast(1).forecast(2).expected.mean, future.expected.mean[1:], rtol=1e-8)
    assert_array_equal(pickle.loads(pickle.dumps(future)).expected.mean, future.expected.mean)
    high, step = future.interval(0.98)[1][:, None], family != "gamma"
    assert ((ahead * each.cdf(high)).sum(axis=1) > 0.987).all()
    assert ((ahead * each.cdf(high - step)).sum(axis=1) < 0.993).all()


@families
@pytest.mark.parametrize("prior", [PRIOR, None])
def test_a_stream_agrees_with_the_filter(family, prior):
    y, model = case(family, 0.5)[0][:50], Model(models.Level(0.5), FAMILIES[family][0], prior)
    live, want = kalman.Filter(model), kalman.filter(y, model)
    for t, z in enumerate(y):
        if t:
            live.predict()
        is_checked = t in (10, 24, 26, 28, 45, 49)
        before = live.expect() if is_checked else None
        live.update(z)
        if is_checked:
            assert_allclose(live.expected.mean, want.expected.mean[t], rtol=0.02)
            assert_allclose(live.expected.interval()[1], want.expected.interval()[1][t], rtol=0.02)
            assert_allclose([*live.innovation.std, *before.std], want.innovation.std[t], rtol=0.02)
            assert_allclose(z - before.mean, live.innovation.mean, rtol=1e-6)


def test_a_stream_that_has_outrun_its_log():
    y, model = np.tile(case("poisson", 0.5)[0], 6), case("poisson", 0.5)[1]
    live = kalman.Filter(model)
    for z in y:
        live.step(z)
    expected = live.expected
    live.step(40)
    assert_allclose(expected.mean, kalman.filter(y, model).expected.mean[-1], rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_several_states_against_importance_sampling(family):
    """A trend, a season and two columns. The paths are drawn from the prior and weighed by the likelihood."""
    (sensor, given), rng, rows = FAMILIES[family], np.random.default_rng(2), 16
    y = np.zeros((rows, 2))
    y[3, 0], y[4, 1], y[9, 0], y[6:8], y[12, 1] = 1, 1, 1, np.nan, np.nan
    F, Q = np.array([[1, 1, 0], [0, 0.9, 0], [0, 0, -1]]), np.array([0.3, 0.01, 0.05])
    H, mean, variances = np.array([[1.0, 0, 1], [1, 0, -0.5]]), np.array([-3.0, 0, 0]), np.array([2, 0.05, 0.5])
    state, signals = rng.normal(mean, variances**0.5, (150_000, 3)), []
    for _ in range(rows + 2):
        signals.append(state @ H.T)
        state = state @ F.T + rng.normal(0, Q**0.5, state.shape)
    each = given(np.stack(signals, axis=1))
    padded = np.vstack([y, np.full((2, 2), np.nan)])
    weights = special.softmax(np.where(np.isnan(padded), 0, each.logpmf(np.nan_to_num(padded))).sum(axis=(1, 2)))
    rates = (2 * np.exp(np.stack(signals, axis=1))) if family == "poisson" else 5 * special.expit(np.stack(signals, 1))
    want = np.tensordot(weights, rates, 1)

    sensor = observe.Poisson(2.0, H=H) if family == "poisson" else observe.Binomial(5, H=H)
    model = Model(models.Linear(F, np.diag(Q)), sensor, Gaussian(mean, np.diag(variances)))
    result, live = kalman.smooth(y, model), kalman.Filter(model)
    assert result.expected.mean.sum() == pytest.approx(want[:rows].sum(), rel=0.05)
    assert_within(result.expected.mean, want[:rows], 1.2)
    assert_within(result.forecast(2).expected.mean, want[rows:], 1.3)
    assert_allclose(np.diagonal(result.expected.cov, axis1=1, axis2=2), result.expected.std**2)
    for z in y:
        live.step(z)
    assert_within(live.expected.mean, want[rows - 1], 1.4)
    assert_within(kalman.filter(y, model).expected.mean[-1], want[rows - 1], 1.4)


def test_a_constant_rate_is_gamma_at_every_total():
    """The totals run from a skewed posterior to a Gaussian one, through the change from one method to the other."""
    for total in (3, 10, 45, 50, 55, 70, 95, 100, 105, 1000):
        y = np.bincount(np.arange(total) * 7 % 20, minlength=20)
        expected, want = (
            kalman.smooth(y, Model(models.Level(0.0), observe.Poisson())).expected,
            stats.gamma(total, scale=0.05),
        )
        assert_allclose(expected.mean, want.mean(), rtol=0.006 if total > 3 else 0.02)
        assert_allclose(expected.median, want.median(), rtol=0.006 if total > 10 else 0.06)


def test_large_counts_are_not_run_again(monkeypatch):
    y, model = np.random.default_rng(0).poisson(500, 50), Model(models.Level(0.05), observe.Poisson())
    monkeypatch.setattr("kalman.inference.marginals.smoothed_track", None)
    result, live = kalman.smooth(y, model), kalman.Filter(model)
    for z in y:
        live.step(z)
    for each in (result, result.forecast(5)):
        assert_allclose(each.expected.mean, np.exp(each.signal.mean + each.signal.std**2 / 2))
    live.predict()
    assert_allclose(live.expect().mean, np.exp(live.mean + live.std**2 / 2))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize(
    "sensor, end", [(observe.Poisson(), 0), (observe.NegativeBinomial(9.0), 0), (observe.Binomial(20), 20)]
)
def test_a_season_that_is_always_at_the_end_of_its_range(verb, sensor, end):
    season = np.arange(100) % 5
    y = np.where(season == 3, end, np.random.default_rng(1).binomial(20, 0.2 + 0.1 * season))
    model, means = Model(models.Level(0) + models.Seasonal(5, 0.0), sensor), y.reshape(-1, 5).mean(axis=0)
    result, live = verb(y, model), kalman.Filter(model)
    future = result.forecast(5)
    assert_allclose(result.expected.mean[season == 3], end, atol=1e-12)
    assert_allclose(future.expected.mean, means, rtol=0.02)
    assert_allclose([bound[3] for bound in (*future.interval(), *future.expected.interval())], end, atol=1e-12)
    for z in y[:-2]:
        live.step(z)
    live.predict()
    assert_allclose(live.expect().mean, end, atol=1e-12)
    live.update(end)
    assert_allclose(live.expected.mean, end, atol=1e-12)


def test_zeros_alone_determine_nothing():
    result = kalman.filter(np.zeros(10), Model(models.Level(0.1), observe.Poisson()))
    assert np.isnan(result.expected.mean).all() and np.isnan(result.forecast(2).expected.mean).all()


@pytest.mark.parametrize("std", [10, 100, 1000])
def test_zeros_under_a_vague_prior(std):
    """The rate is cut off near 1 / 60, a small part of the way into the prior."""
    x = np.arange(-7 * std, 5, 0.02)
    posterior = special.softmax(stats.norm.logpdf(x, 0, std) - 60 * np.exp(x))
    result = kalman.smooth(np.zeros(60), Model(models.Level(0.0), observe.Poisson(), Gaussian(0.0, std**2)))
    assert_within(result.expected.mean, posterior @ np.exp(x), 1.02)


@pytest.mark.parametrize("weeks", [[3, 20, 21, 50, 77, 100, 130, 150], [5, 6, 8, 9, 11, 14, 20, 30]])
@pytest.mark.parametrize("has_prior", [True, False])
def test_a_filter_under_a_fixed_trend_against_a_grid(weeks, has_prior):
    """With no process noise, nothing makes a filter forget its first approximations."""
    y, exact = np.bincount(weeks, minlength=156), []
    level, slope = (a.ravel() for a in np.meshgrid(np.arange(-40, 8, 0.2), 0.003 * np.sinh(np.arange(-7, 7, 0.05))))
    logs = np.log(np.hypot(slope, 0.003)) - has_prior * (level**2 / 10 + slope**2 / 0.01) / 2
    for t, count in enumerate(y):
        signal = (level + slope * t).clip(max=50)
        logs = logs + count * signal - np.exp(signal)
        exact.append(special.softmax(logs) @ np.exp(signal))
    model = Model(
        models.Trend(0.0, 0.0), observe.Poisson(), Gaussian([0, 0], np.diag([10, 0.01])) if has_prior else None
    )
    first, got, live = 0 if has_prior else weeks[1] + 1, kalman.filter(y, model).expected.mean, kalman.Filter(model)
    assert got[first:].sum() == pytest.approx(sum(exact[first:]), rel=0.02)
    assert_within(got[first:], exact[first:], 1.15)
    for t, count in enumerate(y):
        if t:
            live.predict()
        live.update(count)
        if t and t % 31 == 0:
            assert_within(live.expected.mean, exact[t], 1.15)


@noises
def test_residuals_lie_in_their_counts_step_of_the_exact_prediction(q):
    y, model, each, predicted, *_ = case("poisson", q)
    seen, probability = ~np.isnan(y), stats.norm.cdf(kalman.filter(y, model).diagnose().residuals)
    below, upto = ((predicted * each.cdf(y[:, None] - step)).sum(axis=1) for step in (1, 0))
    uniform = np.random.default_rng(SEED).random(len(y))
    assert_allclose(probability[seen], (below + uniform * (upto - below))[seen], atol=0.01)


@pytest.mark.parametrize("zeros", [3, 5, 10, 30])
@pytest.mark.parametrize("noises", [(0.0, 0.0), (0.01, 1e-4)])
def test_a_slope_that_runs_off_does_so_upwards_after_a_first_success(zeros, noises):
    """The likelihood rises for ever with the slope, as in a logistic regression with separated data."""
    result = kalman.smooth([0] * zeros + [3], Model(models.Trend(*noises), observe.Binomial(10)))
    assert_allclose(result.expected.mean[:-1], 0, atol=1e-9)
    assert_allclose(result.forecast(2).expected.mean, 10)


def test_a_coefficient_that_runs_off_does_so_for_a_small_regressor():
    x = np.arange(20) % 2
    result = kalman.smooth(4 * (1 - x), Model(models.Level(0.0) + models.Regression(1), observe.Poisson()), X=x)
    assert_allclose(result.forecast(2, X=[1e-3, 0]).expected.mean, [0, 4], rtol=0.02)


@pytest.mark.parametrize("q", [0.5, 1.0, 2.0])
def test_a_forecast_after_a_long_run_of_zeros(q):
    """The rate has had time to sink far, and its mean comes from the few paths that have not."""
    y, grid = np.r_[1, 2, 0, 1, np.zeros(70)], np.arange(-70, 8, 0.05)
    move, masses = stats.norm.pdf(grid[:, None], grid, q**0.5), stats.norm.pdf(grid, -1, 2**0.5)
    for t, count in enumerate(y):
        masses = (move @ masses if t else masses) * stats.poisson.pmf(count, np.exp(grid))
        masses /= masses.sum()
    future = kalman.smooth(y, Model(models.Level(q), observe.Poisson(), PRIOR)).forecast(3)
    assert_within(future.expected.mean, masses @ np.exp(grid) * np.exp(q / 2 * np.arange(1, 4)), 1.3)
