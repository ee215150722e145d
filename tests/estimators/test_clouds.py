"""Particle and ensemble filters, against the exact filter and against quadrature."""

import copy
import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kalman
from kalman import EnsembleFilter, Gaussian, Model, ParticleFilter, models, observe
from kalman.estimators.sampling import Sampling

CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal([[4, 1], [1, 3]]), Gaussian([0, 1, 0, 1], 2.0))
WALK = Model(models.Level(0.1), observe.Normal(1.0), Gaussian(0.5, 0.5))
RNG = np.random.default_rng(0)
DT, U = RNG.integers(0, 3, 12) / 2, RNG.normal(size=(12, 2))
ROWS = {"times": np.cumsum(DT), "u": U, "offset": U[::-1]}
Y = kalman.simulate(CAR, rng=1, **ROWS).observations
Y[3], Y[6, 0] = np.nan, np.nan
both = pytest.mark.parametrize("kind", [ParticleFilter, EnsembleFilter])


def error(found, exact):
    """The largest error in a mean or a standard deviation, in standard deviations."""
    return np.nanmax(np.abs([found.mean - exact.mean, found.std - exact.std]) / exact.std)


@both
def test_converges_to_the_exact_filter(kind):
    exact = kalman.filter(Y, CAR, **ROWS)
    rough, fine = (kind(CAR, size, rng=0).filter(Y, **ROWS) for size in (1000, 100_000))
    assert error(fine, exact) < min(0.04, error(rough, exact) / 4)
    assert abs(fine.loglik - exact.loglik) < 0.05
    for name in ("predicted", "signal", "innovation"):
        assert error(getattr(fine, name), getattr(exact, name)) < 0.04
    assert error(fine.forecast(3, dt=1), exact.forecast(3, dt=1)) < 0.04


def on_a_grid(y, density):
    """Filter `WALK`'s dynamics by quadrature."""
    x = np.linspace(-6, 7, 1301)
    belief, kernel = stats.norm.pdf(x, 0.5, np.sqrt(0.5)) * 0.01, stats.norm.pdf(x[:, None] - x, 0, np.sqrt(0.1)) * 0.01
    means, stds, loglik = [], [], 0.0
    for value in y:
        belief = belief * density(value, x)
        loglik, belief = loglik + np.log(belief.sum()), belief / belief.sum()
        means, stds = [*means, belief @ x], [*stds, np.sqrt(belief @ (x - belief @ x) ** 2)]
        belief = kernel @ belief
    return np.array(means), np.array(stds), loglik


@numba.njit
def laplace(y, signal):
    return -abs(y - signal) - np.log(2.0)


@pytest.mark.parametrize(
    "sensor, density",
    [
        (observe.Poisson(1.5), lambda y, x: stats.poisson.pmf(y, 1.5 * np.exp(x))),
        (observe.NegativeBinomial(3.0), lambda y, x: stats.nbinom.pmf(y, 3, 3 / (3 + np.exp(x)))),
        (observe.Binomial(5), lambda y, x: stats.binom.pmf(y, 5, 1 / (1 + np.exp(-x)))),
        (observe.Gamma(2.0), lambda y, x: stats.gamma.pdf(y, 2, scale=np.exp(x) / 2)),
        (observe.StudentT(3.0, 0.7), lambda y, x: stats.t.pdf(y, 3, x, 0.7)),
        (observe.Custom(laplace), stats.laplace.pdf),
        (observe.Normal(1.0, H=numba.njit(lambda x: x[0] ** 2)), lambda y, x: stats.norm.pdf(y, x**2)),
    ],
)
def test_particles_converge_to_quadrature(sensor, density):
    y = np.array([1, 0, 0, 2, 4, 3, 1, 0]) + 0.5 * isinstance(sensor, observe.Gamma)
    mean, std, loglik = on_a_grid(y, density)
    found = ParticleFilter(replace(WALK, observation=sensor), 100_000, rng=0).filter(y)
    assert np.abs([(found.mean[:, 0] - mean) / std, found.std[:, 0] / std - 1]).max() < 0.03
    assert abs(found.loglik - loglik) < 0.04


def test_particles_take_mixed_sensors_and_no_exposure():
    model = replace(WALK, observation=[observe.Normal(1.0), observe.Poisson()])
    y, exposure = [[1, 2], [np.nan, 0]], [1.0, 0.0]
    mean, std, loglik = on_a_grid([1], lambda y, x: stats.norm.pdf(1, x) * stats.poisson.pmf(2, np.exp(x)))
    found = ParticleFilter(model, 50_000, rng=0).filter(y, exposure=exposure)
    assert_allclose([*found.mean[:, 0], found.loglik], [*mean, *mean, loglik], atol=0.015)


@both
def test_plain_functions_are_called_with_their_control_and_context(kind):
    moving = models.Nonlinear(lambda x, dt, u: 0.5 * x + dt * u, 1.0)
    model = Model(moving, observe.Normal(1.0, H=lambda x, c: c * x), WALK.prior)
    y, u, context = [1, np.nan, 2], [0, 1, -1], np.array([2, np.nan, 1])
    found = kind(model, 200, rng=0).filter(y, u=u, context=context)
    linear = Model(models.Linear(0.5, 1.0, 1.0), observe.Normal(1.0), WALK.prior)
    expected = kind(linear, 200, rng=0).filter(y, u=u, H=context)
    assert_allclose([found.mean[:, 0], found.signal.std], [expected.mean[:, 0], expected.signal.std])


@both
def test_angles_cross_the_cut(kind):
    turning = models.Nonlinear(numba.njit(lambda x, dt: (x + 0.02 + np.pi) % (2 * np.pi) - np.pi), 1e-3, angles=[0])
    model, y = Model(turning, observe.Normal(0.01), Gaussian(3.1, 0.01)), [-3.1, 3.1, -3.0]
    found, exact = kind(model, 20_000, rng=0).filter(y), kalman.filter(y, model)
    assert np.abs(np.angle(np.exp(1j * (found.mean - exact.mean)))).max() < 0.003
    assert_allclose(found.std, exact.std, rtol=0.03)


@both
def test_a_stream_equals_the_series_through_pickles_and_errors(kind):
    live = kind(CAR, 500, rng=np.random.default_rng(3))
    whole = live.filter(Y, **ROWS)
    for t, z in enumerate(Y):
        with pytest.raises(ValueError, match="z must be finite"):
            live.step([np.inf, 0], 1.0, U[t])
        live.step(z, DT[t], U[t], offset=ROWS["offset"][t])
        kept, live = live, copy.copy(live) if t % 2 else pickle.loads(pickle.dumps(live))
        kept.predict(1.0)
        assert_allclose(np.c_[live.mean, live.cov], np.c_[whole.mean[t], whole.cov[t]])
        assert_allclose(live.innovation.mean, whole.innovation.mean[t])
    assert_allclose(live.loglik, whole.loglik)


@both
def test_another_sensor_is_fused(kind):
    found, exact = kind(WALK, 50_000, rng=0), kalman.Filter(WALK)
    for live in (found, exact):
        live.predict(2.0)
        live.update(1.0)
        live.update([0.0, 3.0], observe.Normal([1.0, 4.0], H=[[1], [2]]))
    assert error(found, exact) < 0.02


@both
def test_seeds_units_and_many_series(kind):
    y = [1.0, 0.5, 2.0]
    first, again, other = (kind(WALK, 300, rng=seed).filter(y).mean for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    tiny = Model(models.Level(0.1e-24), observe.Normal(1e-24), Gaussian(0.5e-12, 0.5e-24))
    assert_allclose(kind(tiny, 300, rng=0).filter(np.multiply(y, 1e-12)).mean, 1e-12 * first)
    many = kind(WALK, 300, rng=0).filter(np.reshape(y * 2, (2, 3, 1)))
    assert many.ess.shape == (2, 3) and 0 < np.abs(many.mean[0] - many.mean[1]).max() < 0.3
    assert_allclose(many.signal.mean, many.mean)


def test_a_collapse_is_reported_and_nothing_underflows():
    with pytest.warns(RuntimeWarning, match="first in row 1"):
        result = ParticleFilter(WALK, 1000, rng=0).filter([0, 200.0])
    assert np.isfinite(result.mean).all() and result.loglik < -1e4 and result.ess[1] < 2


def test_resampling_can_be_turned_off():
    never, always = (ParticleFilter(WALK, 100, resample=share, rng=0) for share in (0, 1))
    for live in (never, always):
        live.step(1.0)
        live.predict()
    assert never.ess < 99 and always.ess == pytest.approx(100)
    assert_allclose(never.weights @ never.particles, never.mean)


def test_an_ensemble_takes_exact_observations_and_inflation():
    exact = EnsembleFilter(replace(WALK, observation=observe.Normal(0.0)), 50, rng=0)
    exact.step(3.0)
    assert_allclose(exact.members, 3.0)
    wide = EnsembleFilter(replace(WALK, dynamics=models.Level(0)), 50, inflation=1.1, rng=0)
    before = wide.belief
    wide.predict()
    assert_allclose([wide.mean, wide.std], [before.mean, 1.1 * before.std])


@pytest.mark.parametrize(
    "kind, change, y, message",
    [
        (ParticleFilter, {"prior": None}, [1], "needs a prior"),
        (ParticleFilter, {"observation": observe.Normal(0.0)}, [1], "R is singular"),
        (ParticleFilter, {"observation": observe.Poisson()}, [1, -1], "in row 1, y is -1"),
        (ParticleFilter, {"observation": observe.Custom(lambda y, x: -np.inf)}, [1], "no particle"),
        (ParticleFilter, {"observation": observe.Custom(lambda y, x: 1 / 0)}, [1], "ZeroDivisionError"),
        (ParticleFilter, {}, [[1, 2]], "y must have 1 column"),
        (EnsembleFilter, {"observation": observe.Poisson()}, [1], "Use ParticleFilter"),
        (EnsembleFilter, {"dynamics": models.Nonlinear(lambda x, dt: x * np.nan, 1.0)}, [1, 1], "in row 1, the dyn"),
        (EnsembleFilter, {"dynamics": models.Linear(1, 1, 1)}, [1, 1], "needs u="),
    ],
)
def test_bad_input_is_explained(kind, change, y, message):
    with pytest.raises(ValueError, match=message):
        kind(replace(WALK, **change), 100, rng=0).filter(y)


@both
def test_paths_and_files_are_refused_and_not_taken_from_another_method(kind, tmp_path):
    with pytest.raises(TypeError, match=kind.__name__):
        kalman.save(kind(WALK, 100), tmp_path / "cloud.json")
    with pytest.raises(TypeError, match="only filters"):
        kind(WALK, 100, rng=0).filter([1.0]).sample()


@pytest.mark.parametrize("q", [0.0, 1e-16])
@pytest.mark.parametrize("seed", range(3))
def test_particles_with_no_process_noise_keep_their_variety(q, seed):
    line = Model(models.ConstantVelocity(1, q), observe.Normal(2.0), Gaussian([1, 0], [4, 1]))
    y = kalman.simulate(line, 400, rng=seed).observations
    found, exact = ParticleFilter(line, rng=seed).filter(y), kalman.filter(y, line)
    assert np.abs((found.mean - exact.mean) / exact.std).max() < 0.5
    assert_allclose(found.std, exact.std, rtol=0.25)


def test_a_squared_signal_has_the_intervals_of_a_chi_square():
    model = Model(models.Level(0.0), observe.Normal(0.04, H=lambda x: x**2), Gaussian(0.0, 1.0))
    running = ParticleFilter(model, 50_000, rng=0)
    result, exact = running.filter([np.nan]), stats.chi2(1).ppf([0.025, 0.975])
    running.update(np.nan)
    for quantity in (result.signal, result.expected, running.signal, running.expected):
        assert_allclose(np.ravel(quantity.interval(0.95)), exact, rtol=0.04, atol=2e-4)
    squares = stats.chi2(1).ppf((np.arange(10_000) + 0.5) / 10_000)
    below = [stats.norm(squares, 0.2).cdf(end).mean() for end in result.interval(0.95)]
    assert_allclose(below, [0.025, 0.975], atol=0.003)


def test_expected_counts_match_a_grid():
    model = Model(models.Level(0.0), observe.Poisson(exposure=3.0), Gaussian(0.0, 9.0))
    running = ParticleFilter(model, 100_000, rng=0)
    result, grid = running.filter([0.0]), np.linspace(-18, 5, 20_001)
    running.update(0.0)
    rate = 3 * np.exp(grid)
    weights = stats.norm(0, 3).pdf(grid) * np.exp(-rate)
    weights /= weights.sum()
    for expected in (result.expected, running.expected):
        assert_allclose(expected.mean, weights @ rate, rtol=0.02)
        assert_allclose(np.ravel(expected.interval(0.8)), np.interp([0.1, 0.9], weights.cumsum(), rate), rtol=0.06)
    below = stats.poisson(rate).cdf(np.arange(20)[:, None]) @ weights
    assert_array_equal(np.ravel(result.interval(0.95)), np.searchsorted(below, [0.025, 0.975]))
    assert_array_equal(pickle.loads(pickle.dumps(result)).expected.interval(), result.expected.interval())


def test_all_that_a_particle_estimate_lacks_takes_one_more_pass(monkeypatch):
    estimate = ParticleFilter(replace(WALK, observation=observe.Poisson()), 500, rng=0).filter([1, 0, 3, 2])
    passes, run = [], Sampling.run
    monkeypatch.setattr(Sampling, "run", lambda *arguments: passes.append(arguments) or run(*arguments))
    for name in ("predicted", "innovation", "signal", "expected"):
        assert np.isfinite(getattr(estimate, name).interval()).all()
    assert np.isfinite(estimate.interval()).all()
    assert len(passes) == 1
