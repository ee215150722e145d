"""A radar that sees the range and bearing of a target, and counts."""

import functools

import numba
import numpy as np
import peers
from harness import Job

import kalman
from kalman import models, observe

Q, R = np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1]]) * 1e-3, np.diag([1.0, 1e-4])
START, P = np.array([500.0, 1.0, 300.0, 1.0]), np.diag([4.0, 0.1, 4.0, 0.1])


def functions(xp):
    def f(x, dt):
        return xp.array([x[0] + dt * x[1], 0.99 * x[1] + 0.01, x[2] + dt * x[3], 0.99 * x[3] + 0.01])

    def jacobian_f(x, dt):
        return xp.array(((1.0, dt, 0.0, 0.0), (0.0, 0.99, 0.0, 0.0), (0.0, 0.0, 1.0, dt), (0.0, 0.0, 0.0, 0.99)))

    def h(x):
        return xp.array([xp.sqrt(x[0] ** 2 + x[2] ** 2), xp.arctan2(x[2], x[0])])

    def jacobian_h(x):
        square = x[0] ** 2 + x[2] ** 2
        r = xp.sqrt(square)
        return xp.array(((x[0] / r, 0.0, x[2] / r, 0.0), (-x[2] / square, 0.0, x[0] / square, 0.0)))

    return f, jacobian_f, h, jacobian_h


def radar(rows, method, wrap):
    f, jacobian_f, h, jacobian_h = map(wrap, functions(np))
    sensor = observe.Normal(R, H=h, jacobian=jacobian_h)
    model = kalman.Model(models.Nonlinear(f, Q, jacobian_f), sensor, kalman.Gaussian(START, P))
    y = kalman.simulate(model, rows, rng=0).observations

    def ours():
        result = kalman.filter(y, model, method=method)
        return peers.last(result.mean, result.cov)

    return y, ours


def compiled(method):
    import kalman_py

    jnp = peers.jax().numpy
    (y, ours), (f, jacobian_f, h, jacobian_h) = radar(20_000, method, numba.njit), functions(jnp)
    if method == "extended":
        peer = kalman_py.ExtendedKalmanFilter(f, h, Q, R, START, P, jac_f=jacobian_f, jac_h=jacobian_h)
    else:
        peer = kalman_py.UnscentedKalmanFilter(f, h, Q, R, START, P)
    on_device = jnp.asarray(y)

    def theirs():
        result = peer.filter(on_device, 1.0, backend="jax")
        return peers.last(np.asarray(result.means), np.asarray(result.covs))

    return {"kalman": ours, "kalman-py": theirs}


def plain(method):
    from filterpy.kalman import ExtendedKalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter

    (y, ours), (f, jacobian_f, h, jacobian_h) = radar(2_000, method, lambda function: function), functions(np)

    class Extended(ExtendedKalmanFilter):
        def predict_x(self, u=0):
            self.F, self.x = jacobian_f(self.x, 1.0), f(self.x, 1.0)

    def theirs():
        points = MerweScaledSigmaPoints(4, 1.0, 2.0, 0.0)
        peer = Extended(4, 2) if method == "extended" else UnscentedKalmanFilter(4, 2, 1.0, h, f, points)
        peer.x, peer.P, peer.Q, peer.R = START.copy(), P.copy(), Q, R
        for z in y:
            peer.predict()
            peer.update(z, *((jacobian_h, h) if method == "extended" else ()))
        return np.append(peer.x, peer.P)

    return {"kalman": ours, "filterpy": theirs}


def counts(rows):
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(1.5 + np.sin(np.arange(rows) / 50))).astype(float)


def count_smoother():
    y, one = counts(100_000), np.eye(1)
    model = kalman.Model(models.Level(0.01), observe.Poisson(), kalman.Gaussian(1.0, 1.0))
    gaussian = peers.statsmodels("smooth", peers.System(one, 0.1 * one, one, one, one), y[:, None])
    return {"kalman": lambda: kalman.smooth(y, model) and None, "statsmodels (Gaussian)": gaussian}


def expected_counts(verb):
    y, model = counts(2_000), kalman.Model(models.Level(0.01), observe.Poisson(), kalman.Gaussian(1.0, 1.0))
    return {
        "kalman": lambda: verb(y, model).expected.mean.sum() and None,
        "kalman (the signal)": lambda: verb(y, model).signal.std.sum() and None,
    }


def count_stream():
    y = counts(10_000).tolist()

    def run(observation):
        live = kalman.Filter(kalman.Model(models.Level(0.01), observation, kalman.Gaussian(1.0, 1.0)))
        for z in y:
            live.step(z)

    return {"kalman": lambda: run(observe.Poisson()), "kalman (Gaussian)": lambda: run(observe.Normal(1.0))}


def particles(built_in):
    """The peer is the bootstrap filter as it is usually written out. They agree to within their sampling errors."""
    count, y = 10_000, 5 + np.sin(np.arange(200) / 10)

    def f(x, dt):
        return x + 0.1 * np.sin(x)

    dynamics = models.Level(0.1) if built_in else models.Nonlinear(f, 0.1)
    model = kalman.Model(dynamics, observe.Normal(1.0), kalman.Gaussian(5.0, 1.0))

    def by_hand():
        rng, means = np.random.default_rng(0), []
        x = rng.normal(5.0, 1.0, count)
        for z in y:
            weights = np.exp(-0.5 * (z - x) ** 2)
            weights /= weights.sum()
            means.append(weights @ x)
            x = x[np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)]
            x = (x if built_in else f(x, 1.0)) + rng.normal(0, 0.1**0.5, count)
        return np.array(means)

    return {"kalman": lambda: kalman.ParticleFilter(model, count, rng=0).filter(y).mean, "NumPy by hand": by_hand}


JOBS = [
    Job("10,000 particles, a built-in level, 200 rows", 2, functools.partial(particles, True), 0.02),
    Job("10,000 particles, a NumPy function, 200 rows", 1, functools.partial(particles, False), 0.02),
    *(Job(f"{m} filter, compiled functions", 2, functools.partial(compiled, m)) for m in ("extended", "unscented")),
    *(Job(f"{m} filter, plain functions", 3, functools.partial(plain, m)) for m in ("extended", "unscented")),
    Job("smooth Poisson level, 100,000 rows", 4, count_smoother),
    Job("the expected counts of a Poisson level, 2,000 rows", 0.1, functools.partial(expected_counts, kalman.smooth)),
    Job(
        "the filtered expected counts of a Poisson level, 2,000 rows",
        0.1,
        functools.partial(expected_counts, kalman.filter),
    ),
    Job("stream Poisson level, 10,000 steps", 0.5, count_stream),
]
