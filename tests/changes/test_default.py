"""Change points with no model: the evidence against dense algebra, and what is and is not marked."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_t

from kalman import changepoints
from kalman.changes.kernels import lines as kernels
from kalman.changes.kernels import noises
from kalman.changes.line_search import KINDS, Columns, LineSearch


def dense_evidence(y, times, noise, rho, white, step=0.0):
    """Return the log-evidence under one kind of normal noise, and perhaps a step as a third regressor."""
    rows, lags = len(y), np.abs(np.subtract.outer(times, times))
    if rho == 1:
        cov = 1 + np.minimum.outer(times, times) - times[0]
    else:
        cov = rho ** (lags if rho > 0 else np.abs(np.subtract.outer(range(rows), range(rows)))) / (1 - rho**2)
    cov, scale = (1 - white) * cov + white * np.eye(rows), noise / (white + (1 - white) / (1 + rho))
    if np.any(step):
        cov += np.outer(step, step) * kernels.STEP_VARIANCE / dense_variance(y, times, cov, scale)
    return dense_line(y, times, cov, scale)


def regressors(times):
    return np.column_stack([np.ones(len(times)), (times - times[0]) / np.ptp(times) - 0.5])


def dense_variance(y, times, cov, scale):
    root = np.linalg.cholesky(cov)
    squares = np.linalg.lstsq(np.linalg.solve(root, regressors(times)), np.linalg.solve(root, y))[1][0]
    return (2 * scale + squares) / len(y)


def dense_line(y, times, cov, scale):
    """Return the log-evidence for a line under noise of that shape, as a mixture of two multivariate t densities."""
    X, variance = regressors(times), dense_variance(y, times, cov, scale)
    densities = [
        multivariate_t.logpdf(y, shape=scale * (cov + X @ np.diag([1, rise]) @ X.T / variance), df=2)
        for rise in (0, kernels.RISE_VARIANCE)
    ]
    return logsumexp(densities, b=[1 - kernels.SLOPED, kernels.SLOPED])


def dense_second_order(y, times, noise):
    """Return the term for autoregressions of order two, from Burg's partial correlations."""
    residuals = y - np.polyval(np.polyfit(times, y, 1), times)
    ahead, behind, partial = residuals[1:], residuals[:-1], []
    for _ in range(2):
        partial.append(2 * ahead @ behind / (ahead @ ahead + behind @ behind))
        ahead, behind = (ahead - partial[-1] * behind)[1:], (behind - partial[-1] * ahead)[:-1]
    first, second = partial
    response = lfilter([1], [1, -first * (1 - second), -second], np.eye(1, 5000)[0])
    covariances = np.correlate(np.pad(response, (0, len(y) - 1)), response)
    variances = np.array([(1 - first**2) * (1 + second) / (1 - second), 1 - second**2]) / len(y)
    weight = noises.SECOND_ORDER / 4 * np.sqrt(2 * np.pi * variances).prod()
    return np.log(weight) + dense_line(y, times, toeplitz(covariances), noise / (covariances[0] - covariances[1]))


def gappy(is_even):
    rng = np.random.default_rng(0)
    times = np.arange(60.0) if is_even else rng.uniform(0.3, 2, 60).cumsum()
    y = rng.uniform(-1, 1, 60) + 0.02 * times  # Its tails are too light for Student's t to be tried.
    y[[20, 21, 40]] = np.nan
    return y, times, LineSearch(Columns(y[None], np.array([0.7]), np.zeros(1)), times, np.zeros(60), False)


@pytest.mark.parametrize("is_even", [True, False])
def test_evidence_equals_dense_algebra(is_even):
    y, times, search = gappy(is_even)
    search.lines.fewest_for_drift = np.inf
    seen = 5 + np.flatnonzero(~np.isnan(y[5:55]))
    terms = [prior + dense_evidence(y[seen], times[seen], 0.7, rho, white) for rho, white, prior in KINDS]
    residuals = y[seen] - np.polyval(np.polyfit(times[seen], y[seen], 1), times[seen])
    rho = residuals[1:] @ residuals[:-1] / (residuals @ residuals)
    weight = noises.ANY_CORRELATION / 2 * np.sqrt(2 * np.pi * (1 - rho**2) / len(seen))
    terms.append(np.log(weight) + dense_evidence(y[seen], times[seen], 0.7, rho, 0.0))
    terms.append(dense_second_order(y[seen], times[seen], 0.7))
    fitted = noises.ANY_CORRELATION + noises.SECOND_ORDER + noises.ANY_DRIFT
    assert np.exp(KINDS[:, 2]).sum() + fitted == pytest.approx(1)
    assert search.evidence(5, 55) == pytest.approx(logsumexp(terms) + np.log(1 - kernels.HEAVY), abs=1e-6)


@pytest.mark.parametrize("is_even", [True, False])
def test_a_shift_equals_dense_algebra(is_even):
    y, times, search = gappy(is_even)
    found, seen = np.empty(60), np.flatnonzero(~np.isnan(y))
    kernels.shift.call(search.lines.address, 0, np.array([60]), found)
    for row in (1, 13, 20, 22, 41, 59):
        terms = [p + dense_evidence(y[seen], times[seen], 0.7, rho, white, seen >= row) for rho, white, p in KINDS]
        assert found[row] == pytest.approx(logsumexp(terms) + np.log(1 - kernels.HEAVY), abs=1e-6)


def test_the_fitted_drift_is_near_quadrature():
    rng, times = np.random.default_rng(3), np.arange(150.0)
    y = 0.1 * lfilter([1], [1, -0.95], rng.normal(size=150)) + 0.3 * rng.normal(size=150)
    search = LineSearch(Columns(y[None], np.array([0.1]), np.zeros(1)), times, np.zeros(150), False)
    search.evidence(0, 150)
    shares, longest = (np.arange(12) + 0.5) / 12, np.log(150)
    rhos, whites = 1 - np.exp(-longest * shares), expit(-2 + (1.5 * longest + 2) * shares)
    grid = [dense_evidence(y, times, 0.1, rho, white) for rho in rhos for white in whites]
    assert search.lines.terms[-1] == pytest.approx(logsumexp(grid, b=noises.ANY_DRIFT / len(grid)), abs=1)


def test_one_change_against_every_placement():
    rng, odds, distances = np.random.default_rng(1), np.append(-np.inf, np.zeros(79)), []
    for _ in range(20):
        y = rng.normal(0.9 * (np.arange(80) >= 30), 0.5)
        search = LineSearch(Columns(y[None] - y.mean(), np.array([0.25]), np.zeros(1)), np.arange(80.0), odds, False)
        exact = np.array([search.evidence(0, t) + search.evidence(t, 80) for t in range(1, 80)])
        found = search.posterior(1)
        assert exact[found.changes[0] - 1] > exact.max() - 0.5
        assert found.log_evidence == pytest.approx(logsumexp(exact), abs=0.5)
        distances.append(np.abs(found.probability[1:] - np.exp(exact - logsumexp(exact))).sum() / 2)
    # Rows are compared under normal noise, which matters only where an odd value lies beside the change.
    assert np.median(distances) < 0.05


@pytest.mark.parametrize("rho", [-0.6, -0.2, 0.15, 0.4, 0.6, 0.78, 0.99])
def test_a_long_autoregression_has_no_change(rho):
    noise = np.random.default_rng(0).normal(size=(4, 30_000))
    assert not any(len(changepoints(y).index) for y in lfilter([1], [1, -rho], noise))


UNCHANGED = {
    "AR 0.9": lambda rng: lfilter([1], [1, -0.9], rng.normal(size=170))[50:],
    "AR -0.6": lambda rng: lfilter([1], [1, 0.6], rng.normal(size=120)),
    "MA": lambda rng: lfilter([1, 0.7], [1], rng.normal(size=40)),
    "walk with drift": lambda rng: rng.normal(0.3, size=150).cumsum(),
    "walk with a gap": lambda rng: np.where(np.arange(240) // 80 == 1, np.nan, rng.normal(size=240).cumsum()),
    "heavy tails": lambda rng: rng.standard_t(2.5, 150),
    "skewed": lambda rng: rng.gamma(1.5, size=150),
    "sparse counts": lambda rng: rng.poisson(0.1, 250),
    "rounded": lambda rng: rng.normal(0, 0.3, 150).round(),
    "season": lambda rng: rng.normal(5 * np.sin(np.arange(240) / 7.3)),
    "growing season": lambda rng: rng.normal(np.arange(144) * (1 + 0.3 * np.resize([1, -2, 0, 1], 144))),
    "AR 2 that swings": lambda rng: lfilter([1], [1, -1.5, 0.85], rng.normal(size=300))[50:],
    "slow drift under noise": lambda rng: rng.normal(0.12 * rng.normal(size=1200).cumsum()),
    "fast drift under noise": lambda rng: rng.normal(rng.normal(size=700).cumsum()),
    "price": lambda rng: 30 * np.exp(0.04 * rng.normal(size=600).cumsum()),
    "rain": lambda rng: rng.gamma(0.8, 5, 120) * (rng.random(120) < 0.4),
    "columns": lambda rng: rng.normal(size=(100, 1)).cumsum(axis=0) + rng.normal(size=(100, 4)).cumsum(axis=0) / 3,
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_no_change_is_rarely_given_one(name):
    rng = np.random.default_rng(7)
    results = [changepoints(UNCHANGED[name](rng)) for _ in range(60)]
    assert sum(len(found.index) > 0 for found in results) <= 3
    assert np.median([found.log_bayes_factor for found in results]) < 0


def _changed():
    rng, after = np.random.default_rng(2), np.arange(200) >= 120
    noise = rng.normal(size=(200, 6))
    yield "variance", noise[:, 0] * (1 + 4 * after)
    yield "stuck", np.where(after, 0.3, noise[:, 1])
    yield "counts", rng.poisson(0.1 + 3 * after)
    yield "crash of a price", np.exp(0.03 * noise[:, 5].cumsum() - after)
    yield "rains begin", np.exp(noise[:, 0]) * (noise[:, 1] > np.where(after, -1.5, 1.5))
    yield "jump in a walk", noise[:, 2].cumsum() + 40 * after
    yield "large shift under a season", np.resize([4, -3, 0, 6, -7], 200) + noise[:, 3] + 500 * after
    yield "one column under a common noise", 10 * noise[:, :1] + noise[:, 1:] + np.outer(after, [4, 0, 0, 0, 0])
    yield "a little in every column", noise + 1.2 * after[:, None]
    yield "copies and blanks", (noise[:, 4] + 4 * after)[:, None] * [1, 1, -2, 0, np.nan]


@pytest.mark.parametrize("y", [pytest.param(y, id=name) for name, y in _changed()])
def test_a_change_is_found(y):
    for count in (None, 1):
        found = changepoints(y, count=count)
        assert_allclose(found.index, [120], atol=3)
        assert found.probability[112:129].sum() > 0.9 and found.log_bayes_factor > 3


def test_each_segment_has_its_own_noise():
    found = changepoints(np.random.default_rng(0).normal(0, np.repeat([1, 6], 400)))
    assert_allclose([segment.model.observation.R for segment in found.segments], [1, 36], rtol=0.25)
    assert not len(found.outliers)
    assert pickle.loads(pickle.dumps(found)).log_bayes_factor == found.log_bayes_factor


@pytest.mark.parametrize(("scale", "shift", "tick"), [(1, 0, 1), (-1e-9, 1, 0.5), (1e9, 0, 3600), (1, 0, 0.1)])
def test_seasons_carry_on_in_any_units(scale, shift, tick):
    rng, t = np.random.default_rng(4), np.arange(132)
    truth = np.resize(4 * rng.normal(size=12), 132) + 5.0 * (t >= 67)
    y = truth[:120] + 0.3 * rng.normal(size=120)
    found, usual = changepoints(scale * y + shift, times=tick * t[:120]), changepoints(y)
    assert_array_equal(found.index, [67])
    assert found.log_bayes_factor == pytest.approx(usual.log_bayes_factor, abs=1e-3)
    fitted = [segment.expected.mean for segment in (*found.segments, found.segments[-1].forecast(12))]
    assert_allclose((np.concatenate(fitted) - shift) / scale, truth, atol=0.5)


def test_each_column_has_its_own_seasons():
    rng, t = np.random.default_rng(5), np.arange(140)
    truth = np.column_stack([8.0 * (t >= 90), np.resize([5, 4, 4, 3, 2, -9, -9], 140)])
    found = changepoints(pd.DataFrame(truth + 0.3 * rng.normal(size=(140, 2)), pd.date_range("2020", periods=140)))
    assert_array_equal(found.index, [90])
    assert_allclose(np.concatenate([segment.expected.mean for segment in found.segments]), truth, atol=0.4)


def test_weekends_are_no_changes():
    hours = pd.date_range("2021-03-01", periods=24 * 7 * 8, freq="h")
    busy = (hours.day_of_week < 5) & (hours.hour >= 8) & (hours.hour < 18)
    assert not len(changepoints(pd.Series(np.random.default_rng(0).normal(10.0 * busy), hours)).index)


def test_gaps_and_uneven_times():
    rng = np.random.default_rng(6)
    y, times = rng.normal(np.repeat([0, 7], 60)), np.repeat(rng.uniform(0.2, 3, 60).cumsum(), 2)
    found = changepoints(y, times=times)
    assert_array_equal(found.index, [60])
    assert not found.probability[1::2].any()
    y[52:66] = np.nan
    found = changepoints(y, count=1)
    assert_array_equal(found.index, [66])
    assert_allclose(found.probability[52:67], 1 / 15, atol=0.002)


@pytest.mark.parametrize("count", [0, 3, 39])
def test_any_count_can_be_asked_for(count):
    found = changepoints(np.random.default_rng(0).normal(size=40), count=count)
    assert len(found.index) == count and found.probability.sum() == pytest.approx(count, abs=0.1)


def test_a_long_series_with_many_shifts():
    rng = np.random.default_rng(8)
    lengths = rng.integers(60, 300, 40)
    found = changepoints(rng.normal(np.repeat(np.arange(40) % 2 * 3.5, lengths)))
    assert_allclose(found.index, lengths.cumsum()[:-1], atol=3)


def test_many_series_share_the_states_of_their_lines():
    y = np.random.default_rng(9).normal(np.repeat([0, 30], 30), size=(2, 60))
    y[1] += np.resize([5, -5, 3, -3], 60)
    found = changepoints(y[:, :, None])
    assert len(found[0].model.names) == 2 < len(found[1].model.names)
    assert_array_equal(found.cov[1], found[1].cov[:, :2, :2])
    assert list(found.to_frame()) == ["segment", "probability", "level", "slope", "level_std", "slope_std"]


def test_a_large_shift_is_not_taken_for_a_season():
    rng = np.random.default_rng(1)
    results = [changepoints(rng.normal(30.0 * (np.arange(40) >= row))) for row in range(5, 35)]
    assert [list(found.index) for found in results] == [[row] for row in range(5, 35)]
    assert sum(len(found.model.names) > 2 for found in results) <= 2


def test_exact_steps_in_a_short_series():
    assert_array_equal(changepoints(np.repeat([3, 4], 6)).index, [6])
    assert_array_equal(changepoints(np.repeat([1.5, 7, 2], 7)).index, [7, 14])


@pytest.mark.parametrize(("period", "dates"), [(41, None), (60, None), (10, "D"), (31, "h")])
def test_a_shift_under_a_jagged_season_or_one_that_is_not_the_calendars(period, dates):
    rng, after = np.random.default_rng(0), np.arange(300) >= 170
    index, hits = dates and pd.date_range("2020", periods=300, freq=dates), 0
    for _ in range(20):
        found = changepoints(pd.Series(np.resize(3 * rng.normal(size=period), 300) + rng.normal(2.0 * after), index))
        hits += len(found.index) == 1 and abs(found.index[0] - 170) <= 5
    assert hits >= 18


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_values_that_cannot_be_squared_are_refused(scale):
    with pytest.raises(ValueError, match="column 1 of y .* Rescale"):
        changepoints(np.random.default_rng(0).normal(size=(50, 2)) * [1, scale])


def test_a_season_with_a_very_long_gap():
    times = np.append(np.arange(60), 12_000 + np.arange(60))
    y = np.random.default_rng(0).normal(np.resize([9, -3, 0, -6], 120))
    assert not len(changepoints(y, times=times).index)
