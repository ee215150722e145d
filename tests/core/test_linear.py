"""Linear Gaussian inference against a dense solve, statsmodels, filterpy and KFAS."""

import copy
import tracemalloc

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import (
    Answer,
    System,
    assert_same,
    constant_velocity,
    dense_filter,
    dense_joint,
    dense_smoother,
    precise,
    random_problem,
    stream,
)
from scipy import stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import kalman
from kalman import models, observe

seeds = st.integers(0, 10_000)
problems = st.builds(
    random_problem,
    seeds,
    n=st.integers(1, 6),
    m=st.integers(1, 4),
    gaps=st.sampled_from([0.0, 0.3]),
    varying=st.booleans(),
    control=st.booleans(),
)


def assert_all_verbs(system, y, filtered, smoothed, tolerance=1e-9):
    assert_same(kalman.filter(y, system.model, **system.rows), filtered, tolerance)
    assert_same(kalman.smooth(y, system.model, **system.rows), smoothed, tolerance)
    assert kalman.loglik(y, system.model, **system.rows) == pytest.approx(filtered.loglik, rel=tolerance)


@pytest.mark.parametrize("diffuse", [0, 2])
def test_the_two_oracles_agree(diffuse):
    system, y = random_problem(0, gaps=0.2, varying=True, control=True, diffuse=diffuse)
    filtered, smoothed = precise(system, y)
    assert_same(filtered, dense_filter(system, y), 1e-11)
    assert_same(smoothed, dense_smoother(system, y), 1e-11)


@given(problems)
def test_equals_a_dense_solve(problem):
    assert_all_verbs(*problem, dense_filter(*problem), dense_smoother(*problem))


@given(seeds, st.integers(2, 5), st.booleans())
def test_singular_noise_and_prior(seed, n, varying):
    system, y = random_problem(seed, n, gaps=0.2, varying=varying, singular=True)
    assert_all_verbs(system, y, dense_filter(system, y), dense_smoother(system, y))


@pytest.mark.parametrize("seed", range(4))
def test_singular_correlated_sensor_noise(seed):
    system, y = random_problem(seed, n=4, m=3, gaps=0.2)
    root = np.random.default_rng(seed).integers(1, 5, size=(3, 2)) * [[1, 1], [1, -1], [-1, 1]]
    system.R = root @ root.T / 4
    assert_all_verbs(system, y, *precise(system, y))


@given(seeds, st.integers(1, 4), st.integers(1, 3), st.booleans(), st.booleans())
def test_exact_diffuse_start(seed, diffuse, m, varying, control):
    system, y = random_problem(seed, 4, m, gaps=0.2, varying=varying, control=control, diffuse=diffuse)
    filtered, smoothed = precise(system, y)
    filtered.mean[filtered.std.max(axis=1) > 1e10] = np.nan
    assert_all_verbs(system, y, filtered, smoothed)


@pytest.mark.parametrize(("n", "m"), [(9, 3), (17, 1), (2, 12), (50, 20)])
def test_large_models(n, m):
    system, y = random_problem(n, n, m, steps=6, gaps=0.1)
    assert_all_verbs(system, y, dense_filter(system, y), dense_smoother(system, y))


def by_statsmodels(system, y):
    steps, (m, n) = len(y), system.H.shape[-2:]
    F, Q, H, R, push = (np.stack(a, axis=-1) for a in zip(*map(system.at, range(steps)), strict=True))
    peer = KalmanSmoother(m, n, tolerance=0)
    peer.bind(np.ascontiguousarray(y))
    peer["design"], peer["obs_cov"], peer["selection"] = H, R, np.eye(n)
    # There, entry t carries the state from t to t + 1.
    peer["transition"], peer["state_cov"], peer["state_intercept"] = (np.roll(a, -1, axis=-1) for a in (F, Q, push))
    peer.initialize_known(system.mean, system.cov)
    run = peer.smooth()
    return (
        Answer(run.filtered_state.T, run.filtered_state_cov.T, run.llf),
        Answer(run.smoothed_state.T, run.smoothed_state_cov.T, run.llf),
    )


@given(problems)
def test_equals_statsmodels(problem):
    assert_all_verbs(*problem, *by_statsmodels(*problem))


def test_a_converged_covariance_resumes_after_gaps():
    system, y = random_problem(3, steps=900)
    y[300:305], y[600, 0], y[-1, 1] = np.nan, np.nan, np.nan
    filtered, smoothed = by_statsmodels(system, y)
    assert_all_verbs(system, y, filtered, smoothed)
    assert_same(stream(y, system.model), filtered)


def test_a_slowly_converging_covariance_is_not_frozen_early():
    system = System([[1]], [[1e-9]], [[1]], [[1]], [0], [[3.2e-5]])
    y = np.random.default_rng(0).normal(size=(50_000, 1))
    assert_all_verbs(system, y, *by_statsmodels(system, y))


@given(seeds, st.integers(1, 5), st.integers(1, 3))
def test_equals_filterpy(seed, n, m):
    system, y = random_problem(seed, n, m)
    peer = KalmanFilter(n, m)
    peer.F, peer.Q, peer.H, peer.R, peer.x, peer.P = system.F, system.Q, system.H, system.R, system.mean, system.cov
    means, covs, loglik = [], [], 0.0
    for z in y:
        peer.update(z)
        means.append(peer.x.copy())
        covs.append(peer.P.copy())
        loglik += peer.log_likelihood
        peer.predict()
    filtered = Answer(np.array(means), np.array(covs), loglik)
    assert_all_verbs(system, y, filtered, Answer(*peer.rts_smoother(filtered.mean, filtered.cov)[:2], loglik))


@given(seeds, st.integers(0, 3), st.booleans())
def test_streaming_equals_filter(seed, diffuse, control):
    system, y = random_problem(seed, gaps=0.3, control=control, diffuse=diffuse)
    varied, _ = random_problem(seed + 1, varying=True)
    system.H, system.R = varied.H, varied.R
    whole, live = kalman.filter(y, system.model, **system.rows), stream(y, system.model, **system.rows)
    assert_same(live, whole, 1e-11)
    assert np.array_equal(np.isnan(live.mean), np.isnan(whole.mean))


def test_pure_steps_equal_a_dense_solve():
    system, y = random_problem(1, gaps=0.2)
    belief, sensor = kalman.Gaussian(system.mean, system.cov), observe.Normal(system.R, H=system.H)
    for t, z in enumerate(y):
        belief = kalman.update(kalman.predict(belief, system.F, system.Q) if t else belief, z, sensor)
    exact = dense_smoother(system, y)
    assert_allclose(belief.mean, exact.mean[-1], rtol=1e-9)
    assert_allclose(belief.cov, exact.cov[-1], rtol=1e-9)


def test_irregular_and_repeated_times():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([0, 0.1, 1, 7], 25))
    system = System(*constant_velocity(times, 0.3), [[1, 0]], [[2]], [1, 0], np.eye(2))
    model = kalman.Model(models.ConstantVelocity(1, 0.3), observe.Normal(2.0), kalman.Gaussian([1, 0], np.eye(2)))
    y = rng.normal(size=25).cumsum()
    filtered, smoothed = precise(system, y)
    assert_same(kalman.filter(y, model, times=times), filtered)
    assert_same(stream(y, model, times=times), filtered)
    assert_same(kalman.smooth(y, model, times=times), smoothed)


def test_an_undetermined_state_is_nan_with_infinite_variance():
    run = kalman.filter([3.0, 5.0], kalman.Model(models.ConstantVelocity(1, 0.0), observe.Normal(1.0)))
    assert_allclose(run.mean, [[3, np.nan], [5, 2]])
    assert_allclose(run.std, [[1, np.inf], [1, np.sqrt(2)]])


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_predictions_innovations_and_signals(verb):
    system, y = random_problem(2)
    run, exact = verb(y, system.model), dense_filter(system, y)
    F, H = system.F, system.H
    mean = np.array([system.mean, *exact.mean[:-1] @ F.T])
    cov = np.array([system.cov, *F @ exact.cov[:-1] @ F.T + system.Q])
    assert_same(run.predicted, Answer(mean, cov, 0), loglik=False)
    assert_same(run.innovation, Answer(y - mean @ H.T, H @ cov @ H.T + system.R, 0), loglik=False)
    assert_same(run.signal, Answer(run.mean @ H.T, H @ run.cov @ H.T, 0), loglik=False)


def test_a_forecast_is_a_run_over_missing_rows():
    system, y = random_problem(4)
    exact = dense_smoother(system, np.vstack([y, np.full((5, 2), np.nan)]))
    ahead = Answer(exact.mean[-5:], exact.cov[-5:], 0)
    forecast = kalman.smooth(y, system.model).forecast(5)
    assert_same(forecast, ahead, loglik=False)
    future = Answer(ahead.mean @ system.H.T, system.H @ ahead.cov @ system.H.T + system.R, 0)
    assert_allclose(forecast.interval(0.9), stats.norm.interval(0.9, future.mean, future.std), rtol=1e-9)


@pytest.mark.parametrize("diffuse", [0, 2])
def test_sampled_paths_have_the_joint_posterior(diffuse):
    system, y = random_problem(5, n=2, m=1, steps=6, gaps=0.2, control=True, diffuse=diffuse)
    paths = kalman.smooth(y, system.model, **system.rows).sample(20_000, np.random.default_rng(0))
    assert paths.shape == (20_000, 6, 2)
    exact = dense_joint(system, y)
    white = np.linalg.solve(np.linalg.cholesky(exact.cov), (paths.reshape(20_000, -1) - exact.mean).T)
    assert_allclose(white.mean(axis=1), 0, atol=0.03)
    assert_allclose(np.cov(white), np.eye(12), atol=0.04)


def test_simulated_noise_has_the_model_covariances():
    system, _ = random_problem(6)
    system.F *= 0.8
    x, y = kalman.simulate(system.model, 40_000, rng=np.random.default_rng(0))
    assert_allclose(np.cov((x[1:] - x[:-1] @ system.F.T).T), system.Q, atol=0.03 * system.Q.max())
    assert_allclose(np.cov((y - x @ system.H.T).T), system.R, atol=0.03 * system.R.max())


def test_loglik_keeps_no_history():
    system, y = random_problem(0, n=8, m=1)
    y = np.resize(y, 200_000)
    kalman.loglik(y[:10], system.model)
    tracemalloc.start()
    kalman.loglik(y, system.model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * y.nbytes


def test_the_nile_figures_of_kfas(nile):
    """The figures are from R's KFAS 1.6.0."""
    model = kalman.Model(models.Level(1469.1), observe.Normal(15099.0))
    filtered, smoothed = kalman.filter(nile, model), kalman.smooth(nile, model)
    rows = [0, 1, -1]
    assert smoothed.loglik == pytest.approx(-632.545625115673, rel=1e-12)
    assert_allclose(filtered.mean[rows, 0], [1120, 1140.92783993482, 798.370292608364], rtol=1e-12)
    assert_allclose(filtered.cov[rows, 0, 0], [15099, 7899.73637939691, 4032.15794180848], rtol=1e-10)
    assert_allclose(smoothed.mean[rows, 0], [1111.6683191268, 1110.85766462181, 798.370292608364], rtol=1e-12)
    assert_allclose(smoothed.cov[rows, 0, 0], [4032.15794180848, 3242.93007322472, 4032.15794180848], rtol=1e-10)

    nile[20:40] = nile[60:80] = np.nan
    smoothed = kalman.smooth(nile, model)
    assert smoothed.loglik == pytest.approx(-380.587062775303, rel=1e-12)
    assert_allclose(smoothed.mean[rows, 0], [1111.32094657359, 1110.47649347148, 798.315114618078], rtol=1e-12)


def test_many_series_equal_each_alone():
    system, _ = random_problem(0)
    y = np.array([random_problem(seed, gaps=gaps)[1] for seed, gaps in enumerate([0, 0, 0.3, 0.3])])
    together = kalman.smooth(y, system.model)
    for b, series in enumerate(y):
        assert_same(Answer(together.mean[b], together.cov[b], together.loglik[b]), dense_smoother(system, series))


@pytest.mark.parametrize("other", [None, observe.Normal(9.0)])
def test_a_copied_filter_may_predict_first(other):
    live = kalman.Filter(kalman.Model(models.Level(1.0), observe.Normal(1.0)))
    live.step(1.0)
    live.update(2.0, other)
    resumed = copy.deepcopy(live)
    for each in (live, resumed):
        each.predict()
        each.update(3.0)
        each.step(4.0)
    assert_allclose([*resumed.mean, resumed.loglik], [*live.mean, live.loglik])
