"""The extended, iterated, unscented and cubature filters and their smoothers."""

import filterpy.kalman as peers
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Answer, System, assert_same, dense_filter, dense_smoother, random_problem, stream
from scipy import integrate, optimize

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference import callbacks

METHODS = ["extended", "iterated", "unscented", "cubature"]
methods = pytest.mark.parametrize("method", METHODS)


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def assert_linear_answer(y, model, method, system, tolerance=1e-8, **rows):
    filtered = dense_filter(system, y)
    assert_same(kalman.filter(y, model, method=method, **rows), filtered, tolerance)
    assert_same(stream(y, model, method=method, **rows), filtered, tolerance)
    assert_same(kalman.smooth(y, model, method=method, **rows), dense_smoother(system, y), tolerance)
    assert kalman.loglik(y, model, method=method, **rows) == pytest.approx(filtered.loglik, rel=tolerance)


@methods
@pytest.mark.parametrize("singular", [False, True])
def test_a_linear_model_gives_the_linear_answer(method, singular):
    s, y = random_problem(0, gaps=0.2, control=True, singular=singular)
    dynamics = models.Nonlinear(lambda x, dt, u: s.F @ x + s.B @ u, s.Q)
    model = Model(dynamics, observe.Normal(s.R, H=lambda x: s.H @ x), Gaussian(s.mean, s.cov))
    assert_linear_answer(y, model, method, s, u=s.u)


@methods
def test_a_constant_term_is_a_control(method):
    s, y = random_problem(1)
    s.B, s.u = np.array([[5.0], [-3.0], [1.0]]), np.ones((len(y), 1))
    dynamics = models.Nonlinear(lambda x, dt: s.F @ x + s.B[:, 0], s.Q, jacobian=lambda x, dt: s.F)
    assert_linear_answer(y, Model(dynamics, observe.Normal(s.R, H=s.H), Gaussian(s.mean, s.cov)), method, s, 1e-9)


@methods
def test_each_update_draws_new_sigma_points(method):
    live = kalman.Filter(
        Model(models.Level(1.0), observe.Normal(1.0, H=lambda x: x), Gaussian(0.0, 4.0)), method=method
    )
    live.update(3.0)
    live.update(3.0)
    assert_allclose([np.squeeze(live.mean), np.squeeze(live.cov)], [8 / 3, 4 / 9], rtol=1e-9)


def swing(x, dt):
    return np.array([x[0] + dt * x[1], x[1] - dt * np.sin(x[0])])


def swing_jacobian(x, dt):
    return np.array([[1, dt], [-dt * np.cos(x[0]), 1]])


def see(x):
    return np.array([np.sin(x[0]), x[0] * x[1]])


def see_jacobian(x):
    return np.array([[np.cos(x[0]), 0], [x[1], x[0]]])


Q, R, PRIOR = (
    np.array([[2e-3, 1e-3], [1e-3, 4e-3]]),
    np.array([[0.02, 0.005], [0.005, 0.03]]),
    Gaussian([0.8, 0.1], 0.05),
)
TIMES = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.25, 40))
Y = np.array([see([0.8 * np.cos(t), -0.8 * np.sin(t)]) for t in TIMES]) + np.random.default_rng(1).normal(
    0, 0.1, (40, 2)
)


def pendulum(f=swing, h=see, f_jacobian=None, h_jacobian=None):
    return Model(models.Nonlinear(f, Q, f_jacobian), observe.Normal(R, H=h, jacobian=h_jacobian), PRIOR)


def run_peer(peer, predict, update):
    peer.x, peer.P, peer.Q, peer.R = PRIOR.mean.copy(), PRIOR.cov.copy(), Q, R
    means, covs, loglik = [], [], 0.0
    for t, z in enumerate(Y):
        if t:
            predict(TIMES[t] - TIMES[t - 1])
        update(z)
        means.append(peer.x.copy())
        covs.append(peer.P.copy())
        loglik += peer.log_likelihood
    return Answer(np.array(means), np.array(covs), loglik)


@pytest.mark.parametrize(("jacobians", "tolerance"), [((swing_jacobian, see_jacobian), 1e-10), ((None, None), 1e-6)])
def test_extended_equals_filterpy(jacobians, tolerance):
    peer = peers.ExtendedKalmanFilter(2, 2)

    def predict(dt):
        peer.F, moved = swing_jacobian(peer.x, dt), swing(peer.x, dt)
        peer.predict()
        peer.x = moved

    expected = run_peer(peer, predict, lambda z: peer.update(z, see_jacobian, see))
    assert_same(kalman.filter(Y, pendulum(swing, see, *jacobians), times=TIMES, method="extended"), expected, tolerance)


@pytest.mark.parametrize(("method", "scaling"), [("unscented", (1, 2, 0)), ("cubature", (1, 0, 0))])
def test_sigma_point_methods_equal_filterpy(method, scaling):
    points = peers.MerweScaledSigmaPoints(2, *scaling)
    peer = peers.UnscentedKalmanFilter(2, 2, 1.0, see, swing, points)

    def update(z):
        peer.sigmas_f = points.sigma_points(peer.x, peer.P)  # So that the points carry the process noise too.
        peer.update(z)

    assert_same(kalman.filter(Y, pendulum(), times=TIMES, method=method), run_peer(peer, peer.predict, update))


def test_the_extended_smoother_is_the_textbook_one():
    model = pendulum(swing, see, swing_jacobian, see_jacobian)
    filtered = kalman.filter(Y, model, times=TIMES, method="extended")
    mean, cov = filtered.mean.copy(), filtered.cov.copy()
    for t, dt in reversed(list(enumerate(np.diff(TIMES)))):
        F = swing_jacobian(mean[t], dt)
        predicted = F @ cov[t] @ F.T + Q
        gain = cov[t] @ F.T @ np.linalg.inv(predicted)
        mean[t] += gain @ (mean[t + 1] - swing(mean[t], dt))
        cov[t] += gain @ (cov[t + 1] - predicted) @ gain.T
    assert_same(kalman.smooth(Y, model, times=TIMES, method="extended"), Answer(mean, cov, filtered.loglik))


def test_the_iterated_update_ends_at_the_mode():
    model = Model(models.Level(1.0), observe.Normal(0.01, H=lambda x: x**3), Gaussian(1.0, 1.0))
    mode = optimize.brentq(lambda x: (x - 1) - 3 * x**2 * (27 - x**3) / 0.01, 2, 4)
    run = kalman.filter([27.0], model, method="iterated")
    assert_same(run, Answer(np.array([[mode]]), np.array([[[1 / (1 + 9 * mode**4 / 0.01)]]]), 0), 1e-4, loglik=False)


COMPILED = numba.njit(swing), numba.njit(see)


@methods
def test_compiled_functions_equal_plain_ones(method):
    plain = kalman.smooth(Y, pendulum(), times=TIMES, method=method)
    assert_same(kalman.smooth(Y, pendulum(*COMPILED), times=TIMES, method=method), plain, 1e-7)


@methods
def test_states_of_very_different_scales(method):
    unit = np.array([1e-9, 1e9])
    dynamics = models.Nonlinear(lambda x, dt: unit * swing(x / unit, dt), Q * np.outer(unit, unit))
    prior = Gaussian(PRIOR.mean * unit, PRIOR.cov * np.outer(unit, unit))
    run = kalman.smooth(
        Y, Model(dynamics, observe.Normal(R, H=lambda x: see(x / unit)), prior), times=TIMES, method=method
    )
    rescaled = Answer(run.mean / unit, run.cov / np.outer(unit, unit), run.loglik)
    assert_same(rescaled, kalman.smooth(Y, pendulum(), times=TIMES, method=method), 1e-6)


def test_a_plain_function_stays_plain_python():
    gain = [1.0]
    model = Model(models.Level(0.0), observe.Normal(1e-12, H=lambda x: gain[0] * x), Gaussian(0.0, 1.0))
    assert kalman.filter([6.0], model).mean.item() == pytest.approx(6)
    gain[0] = 2.0
    assert kalman.filter([6.0], model).mean.item() == pytest.approx(3)
    gain.clear()
    with pytest.raises(ValueError, match="row 0.*IndexError"):
        kalman.filter([6.0], model)


@methods
def test_angles_either_side_of_pi_average_to_pi(method):
    dynamics = models.Nonlinear(lambda x, dt: wrap(x), 0.0, angles=[0])
    model = Model(dynamics, observe.Normal(0.04, H=wrap, angles=[0]), Gaussian(3.1, 0.04))
    run = kalman.smooth([np.nan, -3.1], model, method=method)
    assert_allclose(wrap(run.mean - np.pi), 0, atol=1e-9)
    assert_allclose(run.cov, 0.02, rtol=1e-8)


@methods
def test_a_spinning_angle_equals_the_unwrapped_linear_model(method):
    s = System([[1, 1], [0, 1]], np.diag([1e-3, 1e-4]), [[1, 0]], [[0.02]], [3.0, 0.8], np.diag([0.04, 0.01]))
    y = 3 + np.pi / 4 * np.arange(30) + np.random.default_rng(0).normal(0, 0.14, 30)
    dynamics = models.Nonlinear(lambda x, dt: np.array([wrap(x[0] + x[1]), x[1]]), s.Q, angles=[0])
    model = Model(dynamics, observe.Normal(0.02, H=s.H, angles=[0]), Gaussian(s.mean, s.cov))
    for verb, oracle in ((kalman.filter, dense_filter), (kalman.smooth, dense_smoother)):
        run, exact = verb(wrap(y), model, method=method), oracle(s, y)
        assert np.abs(run.mean[:, 0]).max() <= np.pi
        assert_same(Answer(exact.mean + wrap(run.mean - exact.mean), run.cov, run.loglik), exact, 1e-7)


def test_a_coordinated_turn_follows_a_circle():
    live = kalman.Filter(Model(models.CoordinatedTurn(0.0, 0.0), observe.Normal(1.0), Gaussian([5, 0, 0, 1, 0.2], 0.0)))
    live.predict(dt=4.0)
    assert_allclose(live.mean, [5 * np.cos(0.8), -np.sin(0.8), 5 * np.sin(0.8), np.cos(0.8), 0.2])


def noise_of_a_turn(start, dt, q, q_turn):
    model = Model(models.CoordinatedTurn(q, q_turn), observe.Normal(1.0), Gaussian(start, 0.0))
    run = kalman.filter(np.full((2, 2), np.nan), model, times=[0, dt])
    return run.mean[1], run.cov[1]


def assert_same_covariance(found, expected, tolerance):
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(found / scale, expected / scale, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("rate", "dt", "q", "q_turn"),
    [(0.0, 6.0, 0.02, 2e-3), (0.3, 4.0, 0.5, 1e-3), (-0.9, 15.0, 0.1, 1e-5), (0.1, 12.0, 0.0, 0.01)],
)
def test_a_turn_has_the_noise_of_many_fine_steps(rate, dt, q, q_turn):
    rng, paths, steps = np.random.default_rng(0), 20_000, 150
    h, position, velocity, rates = dt / steps, np.full(paths, 3 - 2j), np.full(paths, 7 + 4j), np.full(paths, rate)
    for _ in range(steps):
        kicks = rng.normal(size=(3, paths)) * np.sqrt([[q * h], [q * h], [q_turn * h]])
        turned = velocity * np.exp(1j * h * (rates + kicks[2] / 2)) + kicks[0] + 1j * kicks[1]
        position, velocity, rates = position + h * (velocity + turned) / 2, turned, rates + kicks[2]
    mean, cov = noise_of_a_turn([3, 7, -2, 4, rate], dt, q, q_turn)
    errors = np.c_[position.real, velocity.real, position.imag, velocity.imag, rates] - mean
    assert_same_covariance(cov, errors.T @ errors / paths, 0.04)


@pytest.mark.parametrize("rate", [0.0, 1e-9, 0.25, -1.0, 6.0])
def test_a_slight_drift_in_a_turn_has_the_noise_of_the_linearised_model(rate):
    q, q_turn, dt, velocity = 1e-7, 1e-9, 5.0, 12 - 5j

    def lyapunov(t, P):
        v, A, P = velocity * np.exp(1j * rate * t), np.zeros((5, 5)), P.reshape(5, 5)
        A[0, 1], A[2, 3], A[1, 3], A[3, 1], A[1, 4], A[3, 4] = 1, 1, -rate, rate, -v.imag, v.real
        return (A @ P + P @ A.T + np.diag([0, q, 0, q, q_turn])).ravel()

    exact = integrate.solve_ivp(lyapunov, (0, dt), np.zeros(25), rtol=1e-8, atol=1e-18).y[:, -1].reshape(5, 5)
    assert_same_covariance(noise_of_a_turn([0, 12, 0, -5, rate], dt, q, q_turn)[1], exact, 1e-3)


def test_a_turn_is_compiled_once_for_all_its_densities():
    noise_of_a_turn([0, 1, 0, 0, 0], 1.0, 0.1, 0.01)
    compilations = callbacks._compiled.cache_info().misses
    assert noise_of_a_turn([0, 1, 0, 0, 0], 2.0, 0.3, 0.07)[1][4, 4] == pytest.approx(0.14)
    assert callbacks._compiled.cache_info().misses == compilations


def test_a_turn_takes_no_control():
    model = Model(models.CoordinatedTurn(0.1, 0.01), observe.Normal(1.0), Gaussian(np.zeros(5), 1.0))
    with pytest.raises(ValueError, match="no control"):
        kalman.filter(np.zeros((3, 2)), model, u=np.ones((3, 2)))


def radar(x):
    return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])


@methods
def test_errors_are_as_large_as_the_covariances_say(method):
    """The normalised estimation error squared (NEES) averages one for each state. The target crosses a bearing of π."""
    prior = Gaussian([-1000, 5, 150, -15, 0.02], np.array([10, 1, 10, 1, 0.005]) ** 2)
    model = Model(models.CoordinatedTurn(0.1, 1e-6), observe.Normal([25, 1e-4], H=radar, angles=[1]), prior)

    def nees(verb, seed):
        truth, y = kalman.simulate(model, 25, rng=seed)
        run = verb(y, model, method=method)
        error = (run.mean - truth)[..., None]
        return np.mean(error * np.linalg.solve(run.cov, error))

    for verb in (kalman.filter, kalman.smooth):
        assert np.mean([nees(verb, seed) for seed in range(150)]) == pytest.approx(1, abs=0.1)


def test_a_nonlinear_model_asks_for_a_prior():
    with pytest.raises(ValueError, match="prior"):
        kalman.filter(Y[:, 0], Model(models.Nonlinear(swing, Q), observe.Normal(1.0, H=[1, 0])))


@pytest.mark.parametrize("h", [lambda x: np.ones(3), lambda x: np.array([np.nan, 1.0])])
def test_a_faulty_function_is_an_error(h):
    with pytest.raises(ValueError, match=r"\bH\b"):
        kalman.filter(Y, pendulum(h=h), times=TIMES)


@pytest.mark.parametrize("variance", [1e4, 1e6, 1e10])
def test_the_default_survives_a_vague_prior(variance):
    """Sigma points this far apart lie on all sides of the radar."""
    sensor = observe.Normal([0.25, 1e-4], H=lambda x: [np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])], angles=[1])
    dynamics = models.ConstantVelocity(2, 0.01)
    states, y = kalman.simulate(Model(dynamics, sensor, Gaussian([40, 1, 30, -1], 0.0)), 40, rng=0)
    result = kalman.smooth(y, Model(dynamics, sensor, Gaussian([10, 0, 10, 0], variance)))
    assert np.abs((result.mean - states) / result.std).max() < 4
    assert result.std.max() < 1


def test_a_turn_has_the_same_noise_alone_and_beside_another_part():
    rng, turn = np.random.default_rng(0), models.CoordinatedTurn(0.2, 0.01)
    times = rng.choice([0.0, 1.0, 1.0, 2.5], 30).cumsum()
    alone = Model(turn, observe.Normal(1.0), Gaussian([0, 5, 0, 0, 0.1], 0.01))
    beside = Model(
        turn + models.Level(1.0), observe.Normal(1.0, H=np.eye(6)[[0, 2]]), Gaussian([0, 5, 0, 0, 0.1, 0], 0.01)
    )
    y = kalman.simulate(alone, times=times, rng=rng).observations
    one, other = (kalman.smooth(y, model, times=times, method="extended") for model in (alone, beside))
    assert_allclose(one.mean, other.mean[:, :5], atol=1e-6)
    assert_allclose(one.cov, other.cov[:, :5, :5], atol=1e-6)
    assert_allclose(other.std[:, 5] ** 2, 0.01 + times - times[0])
