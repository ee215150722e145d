"""Change points, against the enumeration of all segmentations and against quadrature."""

import functools
import itertools
import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm, poisson

import kalman
from kalman import ChangeDetector, Gaussian, Model, changepoints, models, observe
from kalman.changes.kernels import bank

LEVEL = Model(models.Level(0.0), observe.Normal(1.0), Gaussian(0.0, 25.0))
RATE = Model(models.Level(0.0), observe.Poisson(), Gaussian(0.0, 4.0))
SHORT = np.array([0.3, -0.8, 0.5, 3.9, np.nan, 3.1, 4.6, 0.2, 1.4])
UNEVEN = np.array([0.0, 0.4, 1.0, 3.5, 4.0, 4.0, 4.7, 6.0, 6.2])


def staircase(levels, length, seed=0):
    return np.repeat(levels, length) + np.random.default_rng(seed).normal(size=len(levels) * length)


def enumerate_all(evidence, log_prior, rows):
    """Return the best changes, the probability of one at each row, and the evidence. The prior need not sum to 1."""
    every = [changes for k in range(rows) for changes in itertools.combinations(range(1, rows), k)]
    evidence, priors = functools.cache(evidence), np.array([log_prior(list(changes)) for changes in every])
    joint = priors - logsumexp(priors) + [sum(map(evidence, (0, *c), (*c, rows))) for c in every]
    probability = np.exp(joint - logsumexp(joint)) @ np.array([np.isin(range(rows), c) for c in every])
    return every[joint.argmax()], probability, logsumexp(joint)


def drifting_line(y, times):
    """Return a model, and its evidence for a segment from the dense covariance."""

    def evidence(start, stop):
        seen = ~np.isnan(y[start:stop])
        t = (times[start:stop] - times[start])[seen]
        cov = 9.0 + 0.5 * np.outer(t, t) + 0.2 * np.minimum.outer(t, t) + 0.7 * np.eye(len(t))
        return multivariate_normal.logpdf(y[start:stop][seen], 1.0 + 0.1 * t, cov) if len(t) else 0.0

    return Model(models.Trend(0.2, 0.0), observe.Normal(0.7), Gaussian([1.0, 0.1], [9.0, 0.5])), evidence


def with_hazard(hazard, times):
    stay = (1 - hazard) ** np.diff(times, prepend=times[0])
    return lambda changes: np.log((1 - stay[changes]) / stay[changes] + 1e-300).sum()


def rate_evidence(y, variance=4.0):
    """Return the evidence for a segment of counts, by quadrature over the log-rate."""
    grid = np.linspace(-12, 8, 2001)
    sums = np.cumsum(np.vstack([0 * grid, poisson.logpmf(y[:, None], np.exp(grid))]), axis=0)
    prior = norm.logpdf(grid, 0, np.sqrt(variance)) + np.log(grid[1] - grid[0])
    return lambda start, stop: logsumexp(sums[stop] - sums[start] + prior, axis=-1)


def one_change_in_level(y):
    """Return the log-evidence for a change at each of the rows from 1, under LEVEL, in closed form."""

    def sums(values):
        n = np.arange(1, len(values))
        return -0.5 * np.log1p(25 * n) + 0.5 * np.cumsum(values)[:-1] ** 2 / (n + 1 / 25)

    return sums(y) + sums(y[::-1])[::-1] + norm.logpdf(y).sum()


def distance(probability, log_exact):
    return 0.5 * np.abs(probability[1:] - np.exp(log_exact - logsumexp(log_exact))).sum()


@pytest.mark.parametrize("times", [np.arange(9.0), UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("count", [None, 0, 1, 2, 4])
def test_equals_enumeration(times, count):
    model, evidence = drifting_line(SHORT, times)
    dt = np.diff(times, prepend=0) + 1e-300
    prior = with_hazard(0.2, times) if count is None else lambda c: np.log(dt[c]).sum() if len(c) == count else -np.inf
    best, probability, log_evidence = enumerate_all(evidence, prior, len(SHORT))
    result = changepoints(SHORT, model, times=times, count=count, hazard=0.2 if count is None else None)
    assert_array_equal(result.index, best)
    assert_allclose(result.probability, probability, atol=1e-11)
    assert_allclose(result.log_evidence, log_evidence, rtol=1e-11)
    assert_allclose(result.log_bayes_factor, log_evidence - evidence(0, len(SHORT)), atol=1e-10)


def test_default_hazard_expects_about_one_change():
    y = staircase([0, 3], 25)
    assert_allclose(changepoints(y, LEVEL).probability, changepoints(y, LEVEL, hazard=1 / 50).probability)


def test_states_are_those_of_each_segment_alone():
    y = staircase([0, 6], 30)
    result = changepoints(y, LEVEL, count=1)
    variance = 1 / (30 + 1 / 25)
    means = variance * y.reshape(2, 30).sum(axis=1)
    assert_allclose(result.mean[:, 0], np.repeat(means, 30))
    assert_allclose(result.std**2, variance)
    assert_allclose([result.before[0].mean[0], result.after[0].mean[0]], means)
    assert_allclose(result.segments[-1].forecast(1).mean[0, 0], means[1])


def test_coal_matches_quadrature(coal):
    evidence = rate_evidence(coal)
    exact = np.array([evidence(0, t) + evidence(t, len(coal)) for t in range(1, len(coal))])
    result = changepoints(coal, RATE, count=1)
    assert 1851 + result.index[0] == 1892
    assert distance(result.probability, exact) < 0.001
    assert result.log_evidence == pytest.approx(logsumexp(exact) - np.log(len(exact)), abs=0.01)


def test_any_number_of_changes_in_counts_uses_the_joint_evidence():
    y = np.array([0, 0, 1, 0, 6, 9, 5, 1, 2.0])
    best, probability, log_evidence = enumerate_all(
        lambda start, stop: kalman.loglik(y[start:stop], RATE), with_hazard(0.1, np.arange(9)), 9
    )
    result = changepoints(y, RATE, hazard=0.1)
    assert_array_equal(result.index, best)
    assert_allclose(result.probability, probability, atol=1e-5)
    assert result.log_evidence == pytest.approx(log_evidence, abs=1e-5)


def test_long_series_of_counts():
    y = np.random.default_rng(0).poisson(np.repeat([1, 6, 0.3, 4] * 2, 250))
    assert_allclose(changepoints(y, RATE).index, np.arange(1, 8) * 250, atol=4)


@pytest.mark.parametrize("levels", [[0, 0], [0, 0.15], [0, 1], [0, 3, 10, 3, 3, 3, 3, 3]], ids=str)
def test_one_change_in_a_long_series(levels):
    y = staircase(levels, 8000 // len(levels))
    exact, result = one_change_in_level(y), changepoints(y, LEVEL, count=1)
    assert result.probability.sum() == pytest.approx(1)
    assert exact[result.index[0] - 1] > exact.max() - 0.5
    assert distance(result.probability, exact) < 0.05
    assert result.log_evidence == pytest.approx(logsumexp(exact) - np.log(len(exact)), abs=0.05)


@pytest.mark.parametrize("levels", [[0, 0], [0, 0.4, 0], [0, 2, -1, 5]], ids=str)
def test_merging_loses_little(levels):
    y = staircase(levels, 2400 // len(levels))
    few, every = changepoints(y, LEVEL, hypotheses=20), changepoints(y, LEVEL, hypotheses=len(y))
    assert_allclose(few.index, every.index, atol=30)
    assert few.log_evidence == pytest.approx(every.log_evidence, abs=0.5)
    assert np.abs(np.cumsum(few.probability - every.probability)).max() < 0.25


def test_small_change_in_a_long_series_survives_merging():
    y = staircase([0, 0.08], 25_000)
    exact, (index,) = one_change_in_level(y), changepoints(y, LEVEL).index
    assert exact[index - 1] > exact.max() - 0.5


def test_work_and_memory_are_linear_with_no_change(monkeypatch):
    steps, peaks, advance = [], [], bank.advance.call
    changepoints([0.0, 1.0], LEVEL)

    def counted(address, first, stop):
        steps[-1] += (stop - first) * bank.Bank.from_address(address).capacity
        return advance(address, first, stop)

    monkeypatch.setattr(bank.advance, "call", counted)
    for rows in (25_000, 100_000):
        y = staircase([0], rows)
        steps.append(0)
        tracemalloc.start()
        assert len(changepoints(y, LEVEL).index) == 0
        peaks.append(tracemalloc.get_traced_memory()[1] / rows)
        tracemalloc.stop()
    assert steps[1] == 4 * steps[0]
    assert max(peaks) < 400


@pytest.mark.parametrize("levels", [np.arange(60) % 2 * 10, np.arange(60) * 10], ids=["square", "stairs"])
@pytest.mark.parametrize(
    "options", [{}, {"count": 59}, {"model": Model(models.Level(0.0), observe.Normal(1.0))}], ids=lambda o: str(list(o))
)
def test_many_large_steps(levels, options):
    assert_array_equal(changepoints(staircase(levels, 25), **options).index, np.arange(1, 60) * 25)


@pytest.mark.parametrize("dynamics", [models.Level(0.0), models.Level()], ids=["R", "R and q"])
def test_unknown_noise_is_fitted_within_the_segments(dynamics):
    result = changepoints(staircase(np.arange(12) % 2 * 8, 40), Model(dynamics, observe.Normal()))
    assert_array_equal(result.index, np.arange(1, 12) * 40)
    assert pytest.approx(1, abs=0.15) == result.model.observation.R


def test_unknown_dispersion_of_counts():
    mean = np.repeat([3.0, 40.0, 3.0], 80)
    y = np.random.default_rng(0).negative_binomial(8, 8 / (8 + mean))
    result = changepoints(y, Model(models.Level(0.0), observe.NegativeBinomial(kalman.Unknown(1.0))))
    assert_array_equal(result.index, [80, 160])
    assert 5 < result.model.observation.r < 13


@pytest.mark.parametrize(("rows", "rho"), [(30, 0.0), (100, 0.0), (200, 0.5)])
def test_noise_rarely_gets_a_change(rows, rho):
    noise = lfilter([1], [1, -rho], np.random.default_rng(rows).normal(size=(100, rows)))
    assert np.mean([len(changepoints(y).index) > 0 for y in noise]) <= 0.05


def test_defaults_mark_what_a_person_would(nile):
    t, noise = np.arange(200.0), np.random.default_rng(1).normal(size=200)
    assert_array_equal(changepoints(nile).index, [28])
    assert len(changepoints(0.5 * t + noise).index) == 0
    assert_allclose(changepoints(0.5 * np.abs(t - 120) + noise).index, [120], atol=4)
    assert_array_equal(changepoints(np.repeat([0.0, 1.0, 0.0], 30)).index, [30, 60])
    spiked = changepoints(noise + 30 * (t == 70) + 6 * (t >= 150))
    assert (list(spiked.index), list(spiked.outliers)) == ([150], [70])
    both = np.column_stack([noise + 6 * (t >= 50), 1e6 * (noise[::-1] + 6 * (t >= 150))])
    assert_array_equal(changepoints(both).index, [50, 150])


@pytest.mark.parametrize("y", [[1.0], [1.0, 2.0], np.zeros(40), np.full(40, 0.1), np.arange(40) / 7, [np.nan] * 5])
def test_plain_series_have_no_change(y):
    assert len(changepoints(y).index) == 0


@pytest.mark.parametrize(("scale", "shift", "tick"), [(1e-12, 0, 1), (1e12, 0, 1e-6), (-3, 1e6, 86400)])
@pytest.mark.parametrize("model", [None, Model(models.Trend(0.0, 0.0), observe.Normal())], ids=["default", "unknown R"])
def test_units_do_not_matter(nile, scale, shift, tick, model):
    usual, other = changepoints(nile, model), changepoints(scale * nile + shift, model, times=tick * np.arange(100.0))
    assert_array_equal(other.index, usual.index)
    assert_allclose(other.probability, usual.probability, atol=1e-4)
    assert other.log_evidence + 100 * np.log(abs(scale)) == pytest.approx(usual.log_evidence, abs=1e-3)


def test_a_change_in_a_gap_is_marked_at_its_end():
    y = staircase([0, 8], 50)
    y[45:60] = np.nan
    for count in (None, 1):
        result = changepoints(y, LEVEL, count=count)
        assert_array_equal(result.index, [60])
        assert_allclose(result.probability[45:61], result.probability[60])


def _pairings():
    rng, t = np.random.default_rng(2), np.arange(80)
    after, noise, x = t >= 40, rng.normal(size=80), rng.uniform(1, 3, 80)
    level, normal, step = models.Level(0.0), observe.Normal(1.0), 8.0 * after
    season, F = 10 * np.array([1, -2, 3, -2])[t % 4], np.where(t % 2, 2.0, 0.5)
    logpdf = observe.Custom(lambda y, signal: -0.5 * (y - signal) ** 2)
    cubic = observe.Normal(1.0, H=lambda state: state + 0.01 * state**3)
    yield "regression", 100 + x * (2 + step) + noise, Model(level + models.Regression(x[:, None]), normal), {}
    yield "season", 100 + season + step + noise, Model(models.Seasonal(4, 0.0) + level, normal), {}
    yield "arma", step + noise, Model(level + models.ARMA([0.3], [], 0.5), normal), {}
    yield "exposure", rng.poisson(x * (1 + 2 * step)), Model(level, observe.Poisson(x)), {}
    yield "trials", rng.binomial(20, 0.1 + step / 11), Model(level, observe.Binomial()), {"trials": np.full(80, 20)}
    yield "heavy tails", step + noise + 50 * (t == 20), Model(level, observe.StudentT(3.0, 1.0)), {}
    yield "control", t + 100 * after + noise, Model(models.Linear(1.0, 0.0, 1.0), normal), {"u": np.ones(80)}
    yield "varying", (5 + step) * (1 + t % 2) + noise, Model(models.Linear(F[:, None, None], 0.0), normal), {}
    yield "exact", step, Model(level, observe.Normal(0.0), LEVEL.prior), {}
    yield "nonlinear", step + noise, Model(level, cubic, LEVEL.prior), {}
    yield "custom", (step + noise)[30:50], Model(level, logpdf, LEVEL.prior), {}


@pytest.mark.parametrize(("y", "model", "rows"), [pytest.param(*rest, id=name) for name, *rest in _pairings()])
def test_any_model(y, model, rows):
    for count in (None, 1):
        result = changepoints(y, model, count=count, **rows)
        assert_array_equal(result.index, [len(y) // 2])
        assert np.isfinite(result.mean).all() and result.log_evidence > -np.inf


def test_tables_and_plots():
    index = pd.period_range("2001-01", periods=60, freq="M")
    y = pd.Series(staircase([0, 8], 30), index, name="$cost$")
    result = changepoints(y)
    assert list(result.labels) == [index[30]]
    assert list(result.to_frame().loc[index[29:31], "segment"]) == [0, 1]
    top, bottom = result.plot()
    top.figure.canvas.draw()
    assert_array_equal(bottom.lines[0].get_ydata(), result.probability)
    assert np.isnan(top.lines[1].get_ydata()).sum() == 1
    plt.close("all")
    assert_array_equal(pickle.loads(pickle.dumps(result)).mean, result.mean)


def test_many_series():
    a, b = staircase([0, 8], 20), staircase([0, 0, 0, 8], 10)
    assert [list(index) for index in changepoints(np.stack([a, b])[:, :, None]).index] == [[20], [30]]
    table = pd.DataFrame({"y": np.column_stack([a, b, a + np.inf]).ravel(), "shop": ["a", "b", "c"] * 40})
    with pytest.warns(UserWarning, match="1 of 3 series failed"):
        result = changepoints(table, LEVEL, by="shop")
    assert_array_equal(result.probability[1::3], changepoints(b, LEVEL).probability)
    assert list(result["a"].labels) == [60] and list(result.errors) == ["c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 9}, "count must be at most 8"),
        ({"count": -1}, "count"),
        ({"count": 1, "hazard": 0.1}, "hazard= cannot apply"),
        ({"hazard": 1.5}, "hazard"),
        ({"hypotheses": 1}, "hypotheses"),
        ({"exposure": 2.0}, "exposure= was given"),
        ({"y": []}, "at least one row"),
        ({"y": [1.0, np.inf]}, "in row 1, y must be finite"),
        ({"model": RATE, "y": [1, 2, -1]}, "in row 2, y is -1"),
        ({"model": Model(models.Level(0.0), observe.Poisson()), "y": [1, 2, -1]}, "in row 2, y is -1"),
        ({"model": Model(models.Level(0.0), observe.Normal(1.0), Gaussian(0, np.inf))}, "finite variances"),
        ({"model": Model(models.Level(0.0), observe.Normal(0.0), LEVEL.prior), "count": 1}, "cannot produce"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        changepoints(**{"y": SHORT, **options})


def fed(detector, values):
    for z in values:
        detector.step(z)
    return detector


def test_detector_equals_enumeration_at_every_step():
    model, evidence = drifting_line(SHORT, UNEVEN)
    detector = ChangeDetector(model, 0.2, outliers=0)
    for t, (z, dt) in enumerate(zip(SHORT, np.diff(UNEVEN, prepend=0), strict=True)):
        detector.step(z, dt)
        _, probability, log_evidence = enumerate_all(evidence, with_hazard(0.2, UNEVEN), t + 1)
        assert detector.probability() == pytest.approx(probability[-1], abs=1e-12)
        assert detector.loglik == pytest.approx(log_evidence)
    unchanged = np.exp(evidence(0, 9) + UNEVEN[-1] * np.log(0.8) - log_evidence)
    assert detector.probability(within=100) == pytest.approx(1 - unchanged)


def test_detector_state_is_the_mixture():
    detector = fed(ChangeDetector(LEVEL, 0.3, outliers=0), [0.0, 3.0])
    changed, variances = detector.probability(), 1 / (np.array([2, 1]) + 1 / 25)
    shares, means = np.array([1 - changed, changed]), 3 * variances
    assert_allclose(detector.mean, shares @ means)
    assert_allclose(detector.cov, shares @ (variances + means**2) - (shares @ means) ** 2)


def test_detector_tells_an_outlier_from_a_shift():
    calm = staircase([0], 200)
    outlier = fed(ChangeDetector(LEVEL, 0.01), [*calm, 10.0])
    assert outlier.probability(within=1) == pytest.approx(0.5, abs=0.01)
    outlier.step(0.2)
    assert outlier.probability(within=5) < 0.02 and abs(outlier.mean[0]) < 0.2 and outlier.run_length == 202
    shift = fed(ChangeDetector(LEVEL, 0.01), [*calm, 10.0, 10.2])
    assert shift.probability(within=2) > 0.99 and abs(shift.mean[0] - 10) < 0.3 and shift.run_length == 2


def test_detector_pickles_in_bounded_memory():
    y = np.random.default_rng(0).poisson(np.repeat([2, 9], 1500))
    detector = fed(ChangeDetector(RATE, 0.001), y[:300])
    stored = pickle.dumps(detector)
    copy = fed(pickle.loads(stored), y[300:])
    fed(detector, y[300:])
    assert (copy.loglik, copy.mean[0]) == (detector.loglik, detector.mean[0])
    assert abs(copy.run_length - 1500) < 5
    assert len(pickle.dumps(detector)) <= len(stored) + 8


def test_detector_takes_rows_and_controls():
    model = Model(models.Linear(1.0, 0.1, 1.0), observe.Normal(1.0), LEVEL.prior)
    detector, live = ChangeDetector(model, 1e-15), kalman.Filter(model)
    for z, u, R in [(0.5, None, None), (None, 1.0, None), (2.0, 2.0, 0.3), (3.0, 0.5, None)]:
        detector.step(z, u=u, R=R)
        live.step(z, u=u, R=R)
        assert_allclose([detector.mean, detector.std], [live.mean, live.std], rtol=1e-9)
    with pytest.raises(ValueError, match="needs u="):
        detector.step(1.0)


def test_detector_survives_bad_input():
    detector = fed(ChangeDetector(RATE, 0.1), [1, 2])
    for z, dt, message in [(-1, None, "in row 2"), (np.inf, None, "in row 2"), ([1, 2], None, "z must"), (1, -1, "dt")]:
        with pytest.raises(ValueError, match=message):
            detector.step(z, dt)
    assert fed(detector, [3]).loglik == fed(ChangeDetector(RATE, 0.1), [1, 2, 3]).loglik
    with pytest.raises(ValueError, match="needs a prior"):
        ChangeDetector(Model(models.Level(0.0), observe.Normal(1.0)), 0.1)
    with pytest.raises(ValueError, match="fit"):
        ChangeDetector(Model(models.Level(), observe.Normal(1.0), LEVEL.prior), 0.1)


def test_noise_is_fitted_within_the_segments_of_dynamics_with_a_matrix_for_each_row():
    rng = np.random.default_rng(4)
    F = rng.uniform(0.99, 1.01, 150)
    shape = np.cumprod(F)
    y = np.repeat([1.0, 7.0, -2.0], 50) * shape + rng.normal(size=150)
    found = kalman.changepoints(y, Model(models.Linear(F[:, None, None], 0.0), observe.Normal()))
    squares = sum(np.linalg.lstsq(shape[k : k + 50, None], y[k : k + 50])[1][0] for k in (0, 50, 100))
    assert list(found.index) == [50, 100]
    np.testing.assert_allclose(found.model.observation.R, squares / 147, rtol=1e-3)


def test_an_unknown_transition_beside_a_matrix_for_each_row_is_fitted_within_the_segments():
    y = staircase([4.0, 12.0, 4.0, 12.0], 40)
    timed, constant = (
        changepoints(y, Model(models.Linear(kalman.Unknown(0.9), Q), observe.Normal(), Gaussian(8.0, 25.0)))
        for Q in (np.full((160, 1, 1), 1e-4), 1e-4)
    )
    assert_array_equal(timed.index, [40, 80, 120])
    assert pytest.approx(1, abs=0.2) == timed.model.observation.R
    assert_allclose(timed.model.observation.R, constant.model.observation.R, rtol=1e-3)
    assert_allclose(timed.model.dynamics.F, constant.model.dynamics.F, rtol=1e-4)


def test_matrices_for_each_row_are_cut_whatever_the_constructor():
    class Still(models.Linear):
        def __init__(self, rows):
            super().__init__(np.ones((rows, 1, 1)), 0.0)

    y = np.repeat([1.0, 9.0], 10)
    found = changepoints(y, Model(Still(20), observe.Normal(1.0), Gaussian(0.0, 50.0)))
    assert_array_equal(found.index, [10])
    assert_allclose(found.mean[:, 0], y * 10 / (10 + 1 / 50))
