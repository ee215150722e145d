"""Every dynamics with every observation, method and verb: a checked answer, or an error that says why."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import kalman
from kalman import Gaussian, Model, models, observe

T = 14
RNG = np.random.default_rng(5)
WHOLE_TIMES = RNG.integers(0, 3, T).cumsum() + np.arange(T)
UNEVEN_TIMES = RNG.uniform(0.4, 1.7, T).cumsum()
X = RNG.normal(size=(T, 2))


class Reverting(kalman.Dynamics):
    stationary = True

    def transition(self, dt):
        return np.exp(-dt / 3), 0.2 * -np.expm1(-2 * dt / 3)


DYNAMICS = {
    "linear": models.Linear(0.8, 0.1),
    "continuous": models.Continuous(-0.3, 0.1),
    "level": models.Level(0.05),
    "trend": models.Trend(0.05, 0.01),
    "dummy season": models.Level(0.05) + models.Seasonal(3, 0.01),
    "harmonics": models.Seasonal(7.5, 0.01, harmonics=1),
    "cycle": models.Cycle(6, 0.05, 0.9),
    "regression": models.Regression(X, 0.01),
    "arma": models.ARMA([0.5], [0.3], 0.1),
    "velocity": models.ConstantVelocity(1, 0.01),
    "acceleration": models.ConstantAcceleration(1, 0.001),
    "subclass": Reverting(),
}
WHOLE_STEPS_ONLY = {"linear", "dummy season", "arma"}

# Each observation, with scipy's log-density of y at a signal.
OBSERVATIONS = {
    "normal": (observe.Normal(0.5), lambda y, s: stats.norm.logpdf(y, s, 0.5**0.5)),
    "poisson": (observe.Poisson(2.0), lambda y, s: stats.poisson.logpmf(y, 2 * np.exp(s))),
    "negative binomial": (observe.NegativeBinomial(3.0), lambda y, s: stats.nbinom.logpmf(y, 3, 3 / (3 + np.exp(s)))),
    "gamma": (observe.Gamma(4.0), lambda y, s: stats.gamma.logpdf(y, 4, scale=np.exp(s) / 4)),
    "binomial": (observe.Binomial(6), lambda y, s: stats.binom.logpmf(y, 6, 1 / (1 + np.exp(-s)))),
    "student": (observe.StudentT(8.0, 2.0), lambda y, s: stats.t.logpdf(y, 8, s, 2)),
    "custom": (observe.Custom(lambda y, s: -np.log(np.pi * np.cosh(y - s))), lambda y, s: stats.hypsecant.logpdf(y, s)),
}
Y = np.array([2, 1, np.nan, 3, 2, 4, 1, np.nan, np.nan, 2, 3, 1, 2, 3])


def dense_path(model, times):
    """Write the whole path as flat @ d + noisy @ e, where d has a flat prior and e is standard normal."""
    structure = model.structure()
    start, n = structure.start(model.prior), structure.n
    maps = [np.hstack([start.diffuse.T, start.factor.T, np.zeros((n, n * (T - 1)))])]
    for t, dt in enumerate(np.diff(times), 1):
        F, Q = model.dynamics.transition(float(dt))
        values, vectors = np.linalg.eigh(np.atleast_2d(Q))
        maps.append(np.atleast_2d(F) @ maps[-1])
        maps[-1][:, len(start.diffuse) + n * t :][:, :n] = vectors * np.sqrt(values.clip(0))
    return np.array(maps), len(start.diffuse), structure.signal()


def dense_laplace(model, times, logpdf):
    """Return the mode, covariances and evidence by Newton's method on the whole path at once."""
    maps, flat, H = dense_path(model, times)
    seen, proper = ~np.isnan(Y), np.arange(maps.shape[2]) >= flat
    A, h = (H @ maps)[seen, 0], 1e-2

    def expand(w):
        f = [logpdf(Y[seen], A @ w + k * h) for k in (-2, -1, 0, 1, 2)]
        slope = (f[0] - 8 * f[1] + 8 * f[3] - f[4]) / (12 * h)
        weight = (f[0] - 16 * f[1] + 30 * f[2] - 16 * f[3] + f[4]) / (12 * h * h)
        return (
            w @ (proper * w) / 2 - f[2].sum(),
            proper * w - A.T @ slope,
            np.diag(proper) + A.T @ (weight[:, None] * A),
        )

    w = optimize.minimize(lambda w: expand(w)[:2], np.zeros(len(proper)), jac=True, method="L-BFGS-B").x
    for _ in range(4):
        value, gradient, hessian = expand(w)
        w = w - np.linalg.solve(hessian, gradient)
    evidence = -value - np.linalg.slogdet(hessian)[1] / 2 + flat * np.log(2 * np.pi) / 2
    return maps @ w, maps @ np.linalg.solve(hessian, maps.transpose(0, 2, 1)), evidence


def with_prior(dynamics, observation, diffuse):
    model = Model(dynamics, observation)
    return model if diffuse else Model(dynamics, observation, Gaussian(np.zeros(len(model.names)), 0.5))


@pytest.mark.parametrize("diffuse", [False, True], ids=["prior", "no prior"])
@pytest.mark.parametrize("kind", OBSERVATIONS)
@pytest.mark.parametrize("name", DYNAMICS)
def test_each_pairing(name, kind, diffuse):
    observation, logpdf = OBSERVATIONS[kind]
    model, times = with_prior(DYNAMICS[name], observation, diffuse), UNEVEN_TIMES
    if name in WHOLE_STEPS_ONLY:
        with pytest.raises(ValueError, match="whole steps"):
            kalman.smooth(Y, model, times=times)
        times = WHOLE_TIMES
    smoothed, (mean, cov, evidence) = kalman.smooth(Y, model, times=times), dense_laplace(model, times, logpdf)
    assert_allclose(smoothed.mean, mean, atol=1e-6)
    assert_allclose(smoothed.cov, cov, atol=1e-6, rtol=1e-6)
    assert smoothed.loglik == pytest.approx(evidence, abs=1e-6)
    assert kalman.loglik(Y, model, times=times) == pytest.approx(evidence, abs=1e-6)

    for method in (None, "moments"):
        filtered, live = kalman.filter(Y, model, times=times, method=method), kalman.Filter(model, method=method)
        for t, dt in enumerate(np.diff(times, prepend=times[0])):
            live.step(Y[t], dt)
            assert_allclose(live.mean, filtered.mean[t], atol=1e-9)
        assert live.loglik == pytest.approx(filtered.loglik, abs=1e-8)
    matched = kalman.smooth(Y, model, times=times, method="moments")
    assert np.abs((matched.mean - smoothed.mean) / smoothed.std).max() < 0.6

    ahead = smoothed.forecast(2, dt=2.0, **({"X": X[:2]} if name == "regression" else {}))
    F, Q = map(np.atleast_2d, model.dynamics.transition(2.0))
    assert_allclose(ahead.mean[0], F @ mean[-1], atol=1e-5)
    assert_allclose(ahead.cov[0], F @ cov[-1] @ F.T + Q, atol=1e-5, rtol=1e-5)
    if kind == "custom":
        with pytest.raises(TypeError, match="only a density"):
            ahead.interval()
    else:
        low, high = ahead.interval(0.9)
        assert (low <= ahead.expected.median).all() and (ahead.expected.median <= high).all()


@pytest.mark.parametrize("method", ["extended", "iterated", "unscented", "cubature", "laplace", "moments"])
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_functions_that_are_linear_give_the_linear_answer(kind, method):
    observation, velocity, prior = OBSERVATIONS[kind][0], DYNAMICS["velocity"], Gaussian([0.3, 0], 0.5)
    moves = models.Nonlinear(lambda x, dt: [x[0] + dt * x[1], x[1]], lambda dt: velocity.transition(dt)[1])
    nonlinear = Model(moves, dataclasses.replace(observation, H=lambda x: x[0]), prior)
    for verb in (kalman.filter, kalman.smooth):
        ours, linear = (
            verb(Y, m, times=UNEVEN_TIMES, method=method) for m in (nonlinear, Model(velocity, observation, prior))
        )
        assert_allclose(ours.mean, linear.mean, atol=1e-6)
        assert_allclose(ours.cov, linear.cov, atol=1e-6)
        assert_allclose(ours.signal.std, linear.signal.std, atol=1e-6)
        assert ours.loglik == pytest.approx(linear.loglik, abs=1e-6)


@pytest.mark.parametrize("kind", ["poisson", "negative binomial", "gamma", "binomial", "student"])
def test_forecast_intervals_and_moments_match_simulation(kind):
    model = Model(models.Level(0.0), OBSERVATIONS[kind][0], Gaussian(1.0, 0.3))
    ahead, rng = kalman.filter([np.nan], model).forecast(1), np.random.default_rng(0)
    draws = ahead.readout.draw(rng.normal(1.0, 0.3**0.5, (200_000, 1)), rng)
    assert_allclose(np.ravel(ahead.interval(0.8)), np.quantile(draws, [0.1, 0.9], method="inverted_cdf"), rtol=0.02)
    assert ahead.expected.mean[0] == pytest.approx(draws.mean(), rel=0.02)
    assert ahead.innovation.std[0] == pytest.approx(draws.std(), rel=0.02)


def test_covariance_of_expected_counts_is_lognormal():
    cov = np.array([[0.3, 0.2], [0.2, 0.4]])
    model = Model(models.Linear(np.eye(2), 0.0), observe.Poisson(), Gaussian([0.0, 1.0], cov))
    expected = kalman.filter([[np.nan, np.nan]], model).expected
    assert_allclose(expected.cov[0], np.outer(expected.mean, expected.mean) * np.expm1(cov), rtol=1e-7)
