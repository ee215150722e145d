"""Slow, obvious answers to hold the library to. Nothing here shares code or a method with it."""

from dataclasses import dataclass
from typing import NamedTuple

import mpmath
import numpy as np
from scipy import linalg, optimize, stats

import kalman
from kalman import models, observe


class Answer(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    loglik: float

    @property
    def std(self):
        return np.sqrt(np.maximum(np.einsum("...ii->...i", self.cov), 0))


@dataclass
class System:
    """A linear Gaussian model. F, Q, H and R are constant or have a leading time axis; an infinite variance is flat."""

    F: np.ndarray
    Q: np.ndarray
    H: np.ndarray
    R: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    B: np.ndarray | None = None
    u: np.ndarray | None = None

    def __post_init__(self):
        for name in ("F", "Q", "H", "R", "mean", "cov"):
            setattr(self, name, np.asarray(getattr(self, name), float))

    def at(self, t):
        """F, Q, H, R and the control's push for row t."""
        push = np.zeros(len(self.mean)) if self.B is None else self.B @ self.u[t]
        return *(a[t] if a.ndim == 3 else a for a in (self.F, self.Q, self.H, self.R)), push

    @property
    def model(self):
        """The same system as the library describes it. Pass `rows` along with it."""
        _, _, H, R, _ = self.at(0)
        prior = kalman.Gaussian(self.mean, self.cov)
        return kalman.Model(models.Linear(self.F, self.Q, self.B), observe.Normal(R, H=H), prior)

    @property
    def rows(self):
        rows = {name: a for name, a in (("H", self.H), ("R", self.R)) if a.ndim == 3}
        return rows if self.u is None else rows | {"u": self.u}


def random_covariance(rng, n, rank=None):
    root = rng.normal(size=(n, n + 2 if rank is None else rank))
    return root @ root.T / (n + 2)


def random_problem(seed, n=3, m=2, steps=15, *, gaps=0.0, varying=False, control=False, diffuse=0, singular=False):
    """A random system and data drawn from it. The first `diffuse` states have a flat prior."""
    rng = np.random.default_rng(seed)

    def make(draw):
        return np.array([draw() for _ in range(steps)]) if varying else draw()

    def transition():
        rotation = np.linalg.qr(rng.normal(size=(n, n)))[0]
        return rotation * rng.uniform(0.7, 1.05, n)

    rank = n // 2 if singular else None
    system = System(
        F=make(transition),
        Q=make(lambda: random_covariance(rng, n, rank)),
        H=make(lambda: rng.normal(size=(m, n))),
        R=make(lambda: random_covariance(rng, m) + 0.1 * np.eye(m)),
        mean=rng.normal(size=n),
        cov=random_covariance(rng, n, rank),
    )
    if control:
        system.B, system.u = rng.normal(size=(n, 2)), rng.normal(size=(steps, 2))
    y = draw(system, steps, rng)
    y[rng.random(y.shape) < gaps] = np.nan
    system.cov[:diffuse] = system.cov[:, :diffuse] = system.mean[:diffuse] = 0
    system.cov[range(diffuse), range(diffuse)] = np.inf
    return system, y


def draw(system, steps, rng):
    """Observations from a system with a proper prior."""

    def noise(cov):
        scale = np.sqrt(np.where(np.diag(cov) > 0, np.diag(cov), 1))
        values, vectors = np.linalg.eigh(cov / np.outer(scale, scale))
        return scale * (vectors @ (np.sqrt(np.where(values > 1e-14, values, 0)) * rng.normal(size=len(cov))))

    x, y = system.mean + noise(system.cov), []
    for t in range(steps):
        F, Q, H, R, push = system.at(t)
        x = F @ x + push + noise(Q) if t else x
        y.append(H @ x + noise(R))
    return np.array(y)


def path_prior(system, steps):
    """The stacked states are N(mean + flat @ d, cov), where d has a flat prior."""
    n = len(system.mean)
    carry = np.eye(steps * n)  # Block (t, s) carries what entered at step s on to step t.
    for t in range(1, steps):
        carry[t * n : (t + 1) * n, : t * n] = system.at(t)[0] @ carry[(t - 1) * n : t * n, : t * n]
    later = [system.at(t) for t in range(1, steps)]
    pushes = np.concatenate([system.mean, *(row[4] for row in later)])
    noises = linalg.block_diag(np.where(np.isinf(system.cov), 0, system.cov), *(row[1] for row in later))
    return carry @ pushes, carry @ noises @ carry.T, carry[:, :n][:, np.isinf(np.diag(system.cov))]


def dense_joint(system, y):
    """The posterior of all states stacked, by conditioning one big Gaussian. All NaN if it is not yet proper."""
    mean, cov, flat = path_prior(system, len(y))
    seen = ~np.isnan(y).ravel()
    H = linalg.block_diag(*(system.at(t)[2] for t in range(len(y))))[seen]
    R = linalg.block_diag(*(system.at(t)[3] for t in range(len(y))))[np.ix_(seen, seen)]
    S, X, error = H @ cov @ H.T + R, H @ flat, y.ravel()[seen] - H @ mean
    if X.shape[1] and (len(X) < X.shape[1] or np.linalg.matrix_rank(X) < X.shape[1]):
        return Answer(mean * np.nan, cov * np.nan, np.nan)

    information = X.T @ np.linalg.solve(S, X)
    start = np.linalg.solve(information, X.T @ np.linalg.solve(S, error))
    error = error - X @ start
    gain = np.linalg.solve(S, H @ cov).T
    unexplained = flat - gain @ X
    deviance = (len(X) - X.shape[1]) * np.log(2 * np.pi) + error @ np.linalg.solve(S, error)
    return Answer(
        mean + flat @ start + gain @ error,
        cov - gain @ H @ cov + unexplained @ np.linalg.solve(information, unexplained.T),
        -(deviance + np.linalg.slogdet(S)[1] + np.linalg.slogdet(information)[1]) / 2,
    )


def dense_smoother(system, y):
    steps, n = len(y), len(system.mean)
    mean, cov, loglik = dense_joint(system, y.reshape(steps, -1))
    return Answer(mean.reshape(steps, n), np.einsum("titj->tij", cov.reshape(steps, n, steps, n)), loglik)


def dense_filter(system, y):
    """The filter, from its definition: the last row of the smoother of each opening stretch."""
    runs = [dense_smoother(system, y[: t + 1]) for t in range(len(y))]
    return Answer(np.array([r.mean[-1] for r in runs]), np.array([r.cov[-1] for r in runs]), runs[-1].loglik)


def precise(system, y, digits=100):
    """The textbook filter and smoother (Durbin and Koopman, 2012, section 4.4) in many digits, as two answers.

    A flat prior is a variance of 10^(digits / 3), which leaves a third of the digits after the smoother's cancellation.
    """
    with mpmath.workdps(digits):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        flat, vast = np.isinf(system.cov), mpmath.mpf(10) ** (digits // 3)
        x, P = exact(system.mean), np.where(flat, vast, exact(system.cov))
        identity = exact(np.eye(len(x)))
        loglik = int(flat.sum()) * mpmath.log(2 * mpmath.pi * vast) / 2
        tape, filtered, smoothed = [], [], []
        for t, z in enumerate(y.reshape(len(y), -1)):
            F, Q, H, R, push = map(exact, system.at(t))
            if t:
                x, P = F @ x + push, F @ P @ F.T + Q
            score, information, seen = x * 0, P * 0, ~np.isnan(z)
            if seen.any():
                H, error = H[seen], exact(z[seen]) - H[seen] @ x
                S = mpmath.matrix((H @ P @ H.T + R[np.ix_(seen, seen)]).tolist())
                inverse = np.array((S**-1).tolist())
                score, information = H.T @ inverse @ error, H.T @ inverse @ H
                loglik -= (len(H) * mpmath.log(2 * mpmath.pi) + mpmath.log(mpmath.det(S)) + error @ inverse @ error) / 2
            keep = identity - P @ information
            tape.append((F, keep, score, information))
            x, P = x + P @ score, keep @ P
            P = (P + P.T) / 2
            filtered.append((x, P))

        r, N = x * 0, P * 0
        for (x, P), (F, keep, score, information) in zip(filtered[::-1], tape[::-1], strict=True):
            smoothed.append((x + P @ r, P - P @ N @ P))
            r, N = F.T @ (score + keep.T @ r), F.T @ (information + keep.T @ N @ keep) @ F
        return tuple(
            Answer(np.array([x for x, _ in run], float), np.array([P for _, P in run], float), float(loglik))
            for run in (filtered, smoothed[::-1])
        )


def constant_velocity(times, q):
    """F and Q of one axis, for each row."""
    steps = np.diff(times, prepend=times[0])
    F = np.array([[[1, dt], [0, 1]] for dt in steps])
    return F, q * np.array([[[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]] for dt in steps])


def quadrature(logpdf, y, *, mean, variance, q, phi=1.0, grid):
    """The exact filter and smoother of x[t] = phi x[t-1] + N(0, q), on an even grid. `logpdf(t, x)` scores y[t]."""
    width = grid[1] - grid[0]
    move = stats.norm.pdf(grid[:, None], phi * grid, np.sqrt(q)) * width
    likelihood = [np.ones_like(grid) if np.isnan(z) else np.exp(logpdf(t, grid)) for t, z in enumerate(y)]
    mass, loglik, filtered = stats.norm.pdf(grid, mean, np.sqrt(variance)) * width, 0.0, []
    for weight in likelihood:
        loglik += np.log(mass @ weight)
        filtered.append(mass * weight / (mass @ weight))
        mass = move @ filtered[-1]
    future, smoothed = np.ones_like(grid), []
    for mass, weight in zip(filtered[::-1], likelihood[::-1], strict=True):
        smoothed.append(mass * future / (mass @ future))
        future = move.T @ (weight * future)
        future /= future.max()

    def moments(masses):
        centre = masses @ grid
        return Answer(centre[:, None], (masses @ grid**2 - centre**2)[:, None, None], loglik)

    return moments(np.array(filtered)), moments(np.array(smoothed[::-1]))


def dense_laplace(system, logpdf, y):
    """The joint mode of the path, its curvature and the Laplace evidence. `logpdf(y, signal)` acts on (T, m) arrays.

    The system's R is not used, and its Q and prior must be invertible.
    """
    steps, n = len(y), len(system.mean)
    y = y.reshape(steps, -1)
    mean, cov, _ = path_prior(system, steps)
    H, precision = linalg.block_diag(*(system.at(t)[2] for t in range(steps))), np.linalg.inv(cov)

    def terms(x, shift=0.0):
        return np.where(np.isnan(y), 0, logpdf(y, (H @ x).reshape(y.shape) + shift)).ravel()

    def derivative(x, weights, order, h=1e-2):
        return sum(w * terms(x, k * h) for k, w in enumerate(weights, -3)) / h**order

    def slope(x):
        return precision @ (x - mean) - H.T @ derivative(x, np.array([-1, 9, -45, 0, 45, -9, 1]) / 60, 1)

    def curvature(x):
        return precision - H.T * derivative(x, np.array([2, -27, 270, -490, 270, -27, 2]) / 180, 2) @ H

    def cost(x):
        return (x - mean) @ precision @ (x - mean) / 2 - terms(x).sum()

    mode = optimize.minimize(cost, mean, jac=slope, hess=curvature, method="trust-exact").x
    for _ in range(3):
        mode = mode - np.linalg.solve(curvature(mode), slope(mode))
    posterior = np.linalg.inv(curvature(mode))
    evidence = -cost(mode) + (np.linalg.slogdet(posterior)[1] - np.linalg.slogdet(cov)[1]) / 2
    return Answer(mode.reshape(steps, n), np.einsum("titj->tij", posterior.reshape(steps, n, steps, n)), evidence)


def stream(y, model, *, times=None, method=None, gate=None, **rows):
    """Feed a series to a `Filter` row by row, and gather what it reports."""
    live, means, covs = kalman.Filter(model, method=method, gate=gate), [], []
    for t, z in enumerate(y):
        step = {} if times is None or t == 0 else {"dt": times[t] - times[t - 1]}
        live.step(z, **step, **{name: values[t] for name, values in rows.items()})
        means.append(live.mean)
        covs.append(live.cov)
    n = np.size(means[0])
    return Answer(np.reshape(means, (-1, n)), np.reshape(covs, (-1, n, n)), live.loglik)


def assert_same(actual, expected, tolerance=1e-9, *, loglik=True):
    """Compare in units of the expected standard deviation, over the rows that `expected` has determined.

    A state that is known exactly is judged against a thousandth of its largest mean instead.
    """
    assert actual.mean.shape == expected.mean.shape
    rows = np.isfinite(expected.mean).all(axis=1)
    assert rows.any()
    mean, cov = expected.mean[rows], expected.cov[rows]
    std, size = Answer(mean, cov, 0).std, np.abs(mean).max(axis=0)
    std = np.where(std > 1e-20 * size, std, 1e-3 * size)
    assert np.max(np.abs(actual.mean[rows] - mean) / std) <= tolerance
    assert np.max(np.abs(actual.cov[rows] - cov) / (std[:, :, None] * std[:, None, :])) <= tolerance
    if loglik:
        assert abs(actual.loglik - expected.loglik) <= tolerance * max(1, abs(expected.loglik))
