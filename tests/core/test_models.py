"""The built-in dynamics and a user's own, against Gaussian processes, splines and statsmodels."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Answer, System, assert_same, dense_smoother, stream
from scipy import integrate, interpolate, linalg, stats
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents

import kalman
from kalman import Gaussian, Model, models, observe

RNG = np.random.default_rng(0)
TIMES = np.cumsum(RNG.exponential(size=60))
Y = np.sin(TIMES / 3) + 0.3 * RNG.normal(size=60)
GAPPY = np.where(RNG.random(60) < 0.1, np.nan, Y)
X = RNG.normal(size=(60, 2))


@dataclass
class MeanReverting(kalman.Dynamics):
    """All that a user has to write."""

    scale: float
    variance: float

    def transition(self, dt):
        decay = np.exp(-dt / self.scale)
        return decay, self.variance * (1 - decay**2)


def assert_signal_is_the_gaussian_process(model, kernel, R):
    K = kernel(np.abs(TIMES[:, None] - TIMES))
    S = K + R * np.eye(len(Y))
    run = kalman.smooth(Y, model, times=TIMES)
    assert_allclose(run.signal.mean, K @ np.linalg.solve(S, Y), atol=1e-10)
    assert_allclose(run.signal.std**2, np.diag(K - K @ np.linalg.solve(S, K)), rtol=1e-9)
    assert run.loglik == pytest.approx(stats.multivariate_normal.logpdf(Y, cov=S), rel=1e-10)
    assert_same(stream(Y, model, times=TIMES), kalman.filter(Y, model, times=TIMES))


def test_a_mean_reverting_subclass_is_a_gaussian_process():
    model = Model(MeanReverting(4.0, 2.0), observe.Normal(0.1), Gaussian(0.0, 2.0))
    assert_signal_is_the_gaussian_process(model, lambda lag: 2 * np.exp(-lag / 4), 0.1)


def test_a_sum_of_subclasses_adds_their_kernels():
    model = Model(
        MeanReverting(4.0, 2.0) + MeanReverting(0.5, 1.0), observe.Normal(0.1), Gaussian([0, 0], np.diag([2, 1]))
    )
    assert_signal_is_the_gaussian_process(model, lambda lag: 2 * np.exp(-lag / 4) + np.exp(-lag / 0.5), 0.1)


def test_a_stable_continuous_model_starts_stationary_and_is_matern():
    rate = 0.7
    dynamics = models.Continuous([[0, 1], [-(rate**2), -2 * rate]], np.diag([0, 4 * rate**3]))
    model = Model(dynamics, observe.Normal(0.1, H=[[1, 0]]))
    assert_signal_is_the_gaussian_process(model, lambda lag: (1 + rate * lag) * np.exp(-rate * lag), 0.1)


def test_constant_velocity_is_the_smoothing_spline():
    spline = interpolate.make_smoothing_spline(TIMES, Y, lam=0.09 / 0.02)
    run = kalman.smooth(Y, Model(models.ConstantVelocity(1, 0.02), observe.Normal(0.09)), times=TIMES)
    assert_allclose(run.mean, np.c_[spline(TIMES), spline(TIMES, 1)], atol=1e-7)


@pytest.mark.parametrize("dt", [1e-6, 0.3, 40.0])
def test_continuous_models_are_discretised_exactly(dt):
    A, Qc, B = np.array([[-0.1, 1], [-2, -3]]), np.array([[0.5, 0.1], [0.1, 1]]), np.array([[0.0], [1.0]])
    live = kalman.Filter(Model(models.Continuous(A, Qc, B), observe.Normal(1.0), Gaussian([1, 2], np.zeros((2, 2)))))
    live.predict(dt=dt, u=[3.0])

    def integral(f):
        return integrate.quad_vec(lambda s: f(linalg.expm(A * s)), 0, dt, epsrel=1e-12)[0]

    assert_allclose(live.mean, linalg.expm(A * dt) @ [1, 2] + integral(lambda F: F @ B @ [3]), rtol=1e-9)
    assert_allclose(live.cov, integral(lambda F: F @ Qc @ F.T), rtol=1e-9)


ANY_STEP = {
    "level": (1, lambda: models.Level(0.3)),
    "velocity": (4, lambda: models.ConstantVelocity(2, 0.3)),
    "acceleration": (6, lambda: models.ConstantAcceleration(2, 0.3)),
    "cycle": (2, lambda: models.Cycle(7.3, 0.3, damping=0.9)),
    "harmonics": (4, lambda: models.Seasonal(7.3, 0.3, harmonics=2)),
    "trend": (2, lambda: models.Trend(0.3, 0.1)),
    "sum": (3, lambda: models.Level(0.3) + models.Cycle(5, 0.1)),
}


@pytest.mark.parametrize(("n", "dynamics"), ANY_STEP.values(), ids=ANY_STEP)
def test_two_part_steps_equal_one(n, dynamics):
    model = Model(dynamics(), observe.Normal(1.0), Gaussian(np.arange(1.0, n + 1), np.eye(n)))
    whole, parts = kalman.Filter(model), kalman.Filter(model)
    whole.predict(dt=3.0)
    for dt in (0.7, 0.0, 2.3):
        parts.predict(dt=dt)
    assert_allclose(parts.mean, whole.mean, rtol=1e-12)
    assert_allclose(parts.cov, whole.cov, atol=1e-12)
    assert len(set(model.names)) == n


@pytest.mark.parametrize("dynamics", [models.Seasonal(4, 0.1), models.ARMA([0.5], [0.2], 1.0), models.Linear(0.5, 1.0)])
def test_discrete_models_refuse_a_fractional_step(dynamics):
    with pytest.raises(ValueError, match="dt|times"):
        kalman.filter([1.0, 2.0, 3.0], Model(dynamics, observe.Normal(1.0)), times=[0, 1, 2.5])


def test_motion_is_ordered_by_axis_and_takes_an_acceleration():
    live = kalman.Filter(
        Model(models.ConstantVelocity(2, 0.1), observe.Normal(1.0), Gaussian([0, 1, 10, 2], np.eye(4)))
    )
    live.predict(dt=2.0, u=[1.0, -1.0])
    assert_allclose(live.mean, [4, 3, 12, 0], atol=1e-14)


def test_constant_acceleration_integrates_white_jerk():
    chain = Model(models.Continuous(np.eye(3, k=1), np.diag([0, 0, 0.2])), observe.Normal(0.1, H=[[1, 0, 0]]))
    built_in = Model(models.ConstantAcceleration(1, 0.2), observe.Normal(0.1))
    assert_same(kalman.smooth(Y, built_in, times=TIMES), kalman.smooth(Y, chain, times=TIMES))


STRUCTURAL = {
    "trend": (lambda: models.Trend(0.2, 0.01), {"level": "lltrend"}, [0.2, 0.01]),
    "seasonal": (
        lambda: models.Trend(0.2, 0.01) + models.Seasonal(12, 0.05),
        {"level": "lltrend", "seasonal": 12},
        [0.2, 0.01, 0.05],
    ),
    "harmonics": (
        lambda: models.Level(0.2) + models.Seasonal(12, 0.05, harmonics=3),
        {"level": "llevel", "freq_seasonal": [{"period": 12, "harmonics": 3}]},
        [0.2, 0.05],
    ),
    "cycle": (
        lambda: models.Level(0.2) + models.Cycle(9, 0.05),
        {"level": "llevel", "cycle": True, "stochastic_cycle": True},
        [0.2, 0.05, 2 * np.pi / 9],
    ),
    "regression": (
        lambda: models.Level(0.2) + models.Regression(X),
        {"level": "llevel", "exog": X, "mle_regression": False},
        [0.2],
    ),
}


@pytest.mark.parametrize(("dynamics", "options", "params"), STRUCTURAL.values(), ids=STRUCTURAL)
def test_structural_models_equal_statsmodels(dynamics, options, params):
    peer = UnobservedComponents(GAPPY, use_exact_diffuse=True, **options).smooth([0.1, *params])
    loglik = peer.llf_obs.sum() + peer.model.k_states * np.log(2 * np.pi) / 2
    run = kalman.smooth(GAPPY, Model(dynamics(), observe.Normal(0.1)))
    assert_same(run, Answer(peer.smoothed_state.T, peer.smoothed_state_cov.T, loglik), 1e-8)


@pytest.mark.parametrize("R", [0.0, 0.2])
@pytest.mark.parametrize(("ar", "ma"), [([0.8], []), ([], [0.5, 0.2]), ([0.5, 0.3], [0.4]), ([0.6], [0.4, -0.2, 0.1])])
def test_arma_equals_statsmodels(ar, ma, R):
    peer = SARIMAX(GAPPY, order=(len(ar), 0, len(ma)), measurement_error=True, tolerance=0).smooth([*ar, *ma, R, 0.7])
    run = kalman.smooth(GAPPY, Model(models.ARMA(ar, ma, 0.7), observe.Normal(R)))
    assert run.loglik == pytest.approx(peer.llf, rel=1e-9)
    assert_allclose(run.signal.mean, peer.smoothed_state[0], atol=1e-9)
    assert_allclose(run.forecast(4).interval(0.95), peer.get_forecast(4).conf_int(0.05).T, rtol=1e-8)


def test_a_fixed_regression_is_least_squares():
    run = kalman.smooth(Y, Model(models.Regression(X), observe.Normal(0.1)))
    assert_allclose(run.mean, np.tile(np.linalg.lstsq(X, Y)[0], (60, 1)), rtol=1e-10)
    assert_allclose(run.cov[0], 0.1 * np.linalg.inv(X.T @ X), rtol=1e-10)


def test_stationary_parts_start_stationary_and_the_rest_diffuse():
    system = System(np.diag([1, 0.6]), np.diag([0.1, 0.32]), [[1, 1]], [[0.2]], [0, 0], np.diag([np.inf, 0.5]))
    model = Model(models.Level(0.1) + models.ARMA([0.6], [], 0.32), observe.Normal(0.2))
    assert_same(kalman.smooth(GAPPY, model), dense_smoother(system, GAPPY))
