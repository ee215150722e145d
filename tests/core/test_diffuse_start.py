"""With no prior, every verb gives what generalised least squares on the first state does."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import kalman
from kalman import Model, models, observe

EPS = np.finfo(float).eps
ROUNDING, CLEAR = 1e-14, 1e-9
"""A relative singular value is zero below the first, and is not above the second. Between them doubles cannot tell."""
AHEAD = 3
"""The rows that are forecast."""


class Part(NamedTuple):
    """Dynamics, and the same written out: x ← F x + G e. `start` is a root of the first covariance, or None if flat."""

    dynamics: Any
    F: np.ndarray
    G: np.ndarray
    H: np.ndarray
    start: np.ndarray | None = None


def level(q):
    return Part(models.Level(q), np.eye(1), np.sqrt([[q]]), np.ones(1))


def trend(q_level, q_slope):
    return Part(models.Trend(q_level, q_slope), np.tri(2).T, np.diag([q_level, q_slope]) ** 0.5, np.eye(2)[0])


def dummy_season(period, q):
    F, first = np.eye(period - 1, k=-1), np.eye(period - 1, 1)
    F[0] = -1
    return Part(models.Seasonal(period, q), F, q**0.5 * first, first[:, 0])


def rotation(period):
    c, s = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return np.array([[c, s], [-s, c]])


def harmonic_season(period, q, harmonics):
    n = 2 * harmonics - (2 * harmonics == period)
    F = linalg.block_diag(*(rotation(period / k) for k in range(1, harmonics + 1)))[:n, :n]
    return Part(models.Seasonal(period, q, harmonics=harmonics), F, q**0.5 * np.eye(n), np.resize([1.0, 0.0], n))


def cycle(period, q, damping):
    start = np.eye(2) * np.sqrt(q / (1 - damping**2)) if damping < 1 else None
    return Part(models.Cycle(period, q, damping), damping * rotation(period), q**0.5 * np.eye(2), np.eye(2)[0], start)


def arma(ar, ma, q):
    """Of order (2, 1)."""
    F, G = np.array([[ar[0], 1], [ar[1], 0]]), q**0.5 * np.array([[1], [ma]])
    start = np.linalg.cholesky(linalg.solve_discrete_lyapunov(F, G @ G.T))
    return Part(models.ARMA(ar, [ma], q), F, G, np.eye(2)[0], start)


def regression(x, q=0.0):
    """`x` goes on for the rows that are forecast."""
    return Part(models.Regression(x[:-AHEAD], q), np.eye(1), np.sqrt([[q]]), x[:, None])


class Solution(NamedTuple):
    """The states at some rows, with the signal as a last column. `sizes` has a typical size for each column."""

    mean: np.ndarray
    std: np.ndarray
    loglik: float
    sizes: np.ndarray
    condition: float
    is_clear: bool

    def __getitem__(self, index):
        rows, columns = index
        return self._replace(mean=self.mean[rows, columns], std=self.std[rows, columns], sizes=self.sizes[columns])

    def check(self, mean, std):
        """Allow 1e-5 standard deviations (1e-8 of its size for what is known exactly), and more if ill conditioned."""
        unknown = np.isnan(self.mean)
        assert_array_equal(np.isnan(mean), unknown, "which are undetermined")
        assert_array_equal(np.isinf(std), unknown, "which have an infinite variance")
        allowed = 1e-5 * np.maximum(self.std, 1e-3 * self.sizes)
        allowed = (allowed + 1e3 * EPS * self.condition * np.maximum(self.std, self.sizes))[~unknown]
        assert np.max(np.abs(mean[~unknown] - self.mean[~unknown]) / allowed, initial=0) <= 1
        assert np.max(np.abs(std[~unknown] - self.std[~unknown]) / allowed, initial=0) <= 1

    def check_estimate(self, estimate, rows=slice(None)):
        self[:, :-1].check(estimate.mean[rows], estimate.std[rows])
        self[:, -1].check(estimate.signal.mean[rows], estimate.signal.std[rows])

    def check_loglik(self, loglik):
        assert loglik == pytest.approx(self.loglik, rel=0, abs=1e-5 + 1e3 * EPS * self.condition)


class Problem:
    """A sum of parts and data from it, as linear functions of the flat states d and of standard normal noises e.

    The states at row t, and then the signal, are `A[t] d + B[t] e`. The observations are `X d + Z e`.
    """

    def __init__(self, parts, R, rows, *, missing=(), unit=1.0, seed=0, H=None):
        self.rows, self.unit, total = rows, unit, rows + AHEAD
        self.model = Model(sum((p.dynamics for p in parts[1:]), parts[0].dynamics), observe.Normal(R, H=H))
        regressors = [p.H[rows:] for p in parts if p.H.ndim == 2]
        self.future = {"X": np.hstack(regressors)} if regressors else {}
        F, G = linalg.block_diag(*(p.F for p in parts)), linalg.block_diag(*(p.G for p in parts))
        G, H = G[:, G.any(axis=0)], np.hstack([np.broadcast_to(p.H, (total, len(p.F))) for p in parts])
        flat = np.concatenate([[p.start is None] * len(p.F) for p in parts])
        self.is_regressor = np.concatenate([[p.H.ndim == 2] * len(p.F) for p in parts])[flat]
        start = linalg.block_diag(*(0 * p.F if p.start is None else p.start for p in parts))[:, ~flat]

        first, k = start.shape[1], G.shape[1]
        A, B = np.eye(len(F))[:, flat], np.hstack([start, np.zeros((len(F), k * total + total))])
        self.A, self.B = np.empty((total, len(F) + 1, A.shape[1])), np.empty((total, len(F) + 1, B.shape[1]))
        for t in range(total):
            if t:
                A, B = F @ A, F @ B
                B[:, first + k * t : first + k * (t + 1)] = G
            self.A[t], self.B[t] = np.vstack([A, H[t] @ A]), np.vstack([B, H[t] @ B])
        self.X, self.Z = self.A[:rows, -1], self.B[:rows, -1].copy()
        self.Z[:, -total:] = R**0.5 * np.eye(rows, total)

        rng, largest = np.random.default_rng(seed), np.abs(self.X).max(axis=0)
        self.sizes = np.full(len(F) + 1, unit)
        self.sizes[:-1][flat] /= np.where(largest > 0, largest, 1)
        self.y = self.X @ rng.normal(0, 5 * self.sizes[:-1][flat]) + self.Z @ rng.normal(size=self.Z.shape[1])
        self.y[list(missing)] = np.nan

    def solve(self, stop, at):
        """Return the solution at the rows `at`, given the rows before `stop`.

        What X cannot explain of y tells of e, and then d = X⁺ (y - Z e). That holds where R is zero too.
        """
        seen = np.flatnonzero(~np.isnan(self.y[:stop]))
        y, X, Z = self.y[seen], self.X[seen], self.Z[seen]
        # A regressor has units of its own. Any other column is made of terms of size 1, however they cancel.
        norms = np.linalg.norm(X, axis=0)
        scale = np.where(self.is_regressor & (norms > 0), norms, np.maximum(norms, 1))
        U, s, Vt = np.linalg.svd(X / scale)
        rank = int(np.sum(s > ROUNDING * s.max(initial=0)))
        s, contrasts, null = s[:rank], U[:, rank:].T, Vt[rank:].T
        condition = s[0] / s[-1] if rank else 1.0

        basis, triangle = np.linalg.qr((contrasts @ Z).T)
        whitened = np.linalg.solve(triangle.T, contrasts @ y)
        A = self.A[at] / scale
        weights = A @ Vt[:rank].T / s @ U[:, :rank].T
        effect = self.B[at] - weights @ Z
        mean = weights @ y + effect @ (basis @ whitened)
        std = np.linalg.norm(effect - effect @ basis @ basis.T, axis=-1)

        # Whatever depends on the null space of X is undetermined.
        noise = 300 * EPS * condition
        leak = np.linalg.norm(A @ null, axis=-1) / np.maximum(np.linalg.norm(A, axis=-1), 1e-300)
        mean[leak > noise], std[leak > noise] = np.nan, np.inf
        is_clear = condition < 1 / CLEAR and not np.any((leak > 1e-12) & (leak < 1e-5))

        # The product of the singular values of X itself that are not zero, from those of the scaled X.
        null = np.where(np.linalg.norm(null, axis=1, keepdims=True) > noise, null, 0) / scale[:, None]
        null = null[np.argsort(-np.linalg.norm(null, axis=1))]
        log_volume = np.log(s).sum() + np.log(scale).sum() + log_diagonal(np.linalg.qr(null).R)
        loglik = -(whitened @ whitened + len(whitened) * np.log(2 * np.pi)) / 2 - log_diagonal(triangle) - log_volume
        return Solution(mean, std, loglik, self.sizes, condition, is_clear)

    def smoothed(self):
        """Return the solution at every row, those of the forecast included."""
        return self.solve(self.rows, slice(None))

    def check_smoother(self):
        want, got = self.smoothed(), kalman.smooth(self.y, self.model)
        assert want.is_clear
        want[: self.rows, :].check_estimate(got)
        want[self.rows :, :].check_estimate(got.forecast(AHEAD, **self.future))
        want.check_loglik(got.loglik)
        want.check_loglik(kalman.loglik(self.y, self.model))

    def check_filter_and_stream(self):
        got, live, last = kalman.filter(self.y, self.model), kalman.Filter(self.model), self.rows - 1
        # This much holds even in rows whose rank doubles cannot tell.
        is_seen = ~np.isnan(self.y)
        assert np.isfinite(got.signal.mean[is_seen]).all()
        first, d = is_seen.argmax(), self.X.shape[1]
        chosen = {0, first, first + 1, first + d // 2, first + d - 1, first + d, first + 2 * d, last // 2, last}
        for t, z in enumerate(self.y):
            live.step(z)
            if t in chosen and ((want := self.solve(t + 1, [t])).is_clear or t == last):
                want.check_estimate(got, [t])
                want[0, :-1].check(live.mean, live.std)
                want[:, -1].check(np.ravel(live.signal.mean), np.ravel(live.signal.std))
                want.check_loglik(live.loglik)
        want.check_loglik(got.loglik)
        self.solve(self.rows, slice(self.rows, None)).check_estimate(got.forecast(AHEAD, **self.future))

    def check(self):
        self.check_smoother()
        self.check_filter_and_stream()


def log_diagonal(triangle):
    return np.log(np.abs(np.diag(triangle))).sum()


def draw_regressor(rng, rows):
    t = np.arange(rows + AHEAD)
    shapes = [
        rng.normal(size=len(t)),
        rng.normal(size=len(t)) + 10 ** rng.uniform(2, 7),  # An offset.
        1 / (1 + np.exp(-(t - rows / 2) * rng.uniform(30, 90) / rows)),  # It starts between 1e-20 and 1e-6.
        np.maximum(np.sin(np.pi * (1 + t / rng.integers(4, 12))), 0),  # It starts with sin(pi), which is 1e-16.
        1.0 * (t >= rows - rng.integers(1, 6)),  # A late intervention.
        1.0 * (t == rng.integers(rows)),  # A pulse, which may fall in a gap.
        np.ones(len(t)),  # The same as a level.
    ]
    return shapes[rng.integers(len(shapes))] * 10 ** rng.choice([0, rng.uniform(-9, 9)])


def draw_problem(rng):
    rows, unit = int(rng.integers(30, 90)), 10 ** rng.choice([0, rng.uniform(-9, 9)])
    R = unit**2 * rng.choice([1, 1, 1, 1e-4, 1e-30, 0])

    def noise():
        return unit**2 * 10 ** rng.uniform(-3, 0)

    def q():
        return noise() * rng.integers(2)

    def overlapping():
        period = int(rng.integers(3, 8))
        short = dummy_season(period, q()) if rng.integers(2) else harmonic_season(period, q(), 1)
        return [short, harmonic_season(period * int(rng.integers(2, 4)), q(), 3)]

    def regressor():
        x = draw_regressor(rng, rows)
        return [regression(x, q() / np.abs(x).max() ** 2 if rng.random() < 0.3 else 0.0)]

    bases = [
        lambda q: level(q),
        lambda q: trend(q, q * rng.choice([0, 0.01])),
        lambda q: trend(0.0, q / 100),
        lambda q: arma([rng.uniform(-0.5, 0.5), rng.uniform(-0.8, 0.4)], rng.uniform(-0.8, 0.8), q or noise()),
    ]
    others = [
        lambda: [dummy_season(int(rng.integers(2, 13)), q())],
        lambda: [harmonic_season(float(rng.choice([4, 6, 7, 12.5, 24])), q(), 2)],
        lambda: [harmonic_season(float(rng.choice([168, 365.25, 1000])), q() / 100, int(rng.integers(1, 4)))],
        lambda: [cycle(rng.uniform(3, 60), noise(), rng.choice([1, 0.9]))],
        lambda: [bases[3](noise())],
        overlapping,
        regressor,
        regressor,
        regressor,
    ]
    # Exact observations need some process noise, or each row would have to repeat what the others say.
    parts = [bases[rng.integers(len(bases))](q() if unit**2 <= R else noise())]
    parts += [part for i in rng.choice(len(others), rng.integers(1, 4), replace=False) for part in others[i]()]
    missing = [*range(rng.choice([0, 0, 1, 12])), *np.flatnonzero(rng.random(rows) < rng.choice([0, 0.15]))]
    return Problem(parts, R, rows, missing=missing, unit=unit, seed=rng)


@pytest.mark.parametrize("seed", range(120))
def test_sums_of_parts(seed):
    rng = np.random.default_rng(seed)
    while not (problem := draw_problem(rng)).smoothed().is_clear:
        pass
    problem.check()


STEPS = np.arange(80.0 + AHEAD)
CASES = {
    "a regressor that starts at 1e-26": lambda: [level(0.0), regression(np.exp(-(((STEPS - 62) / 8) ** 2)))],
    "rounding dust": lambda: [level(0.05), regression(np.maximum(np.cos(np.pi * (0.5 + STEPS / 9)), 0))],
    "a regressor with a large offset": lambda: [level(0.0), regression(2.46e6 + STEPS / 24)],
    "regressors of 1e-12 and 1e12": lambda: [regression(1e-12 * np.sin(STEPS)), regression(1e12 * np.cos(STEPS))],
    "an intervention in the last row": lambda: [trend(0.1, 0.0), regression(1.0 * (STEPS >= 79))],
    "an intervention in the forecast": lambda: [trend(0.1, 0.0), regression(1.0 * (STEPS >= 81))],
    "a regressor twice": lambda: [level(0.1), regression(np.sqrt(STEPS)), regression(1000 * np.sqrt(STEPS))],
    "two levels": lambda: [level(0.1), trend(0.0, 0.001)],
    "dummy seasons that overlap": lambda: [level(0.1), dummy_season(4, 0.01), dummy_season(6, 0.0)],
    "harmonics that overlap": lambda: [level(0.1), harmonic_season(5, 0.0, 2), harmonic_season(15, 0.01, 6)],
    "a fifth of a long season": lambda: [trend(0.01, 0.0), harmonic_season(400, 1e-4, 3)],
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_designs(case):
    Problem(CASES[case](), 0.5, 80).check()


@pytest.mark.parametrize("R", [0.0, 1e-30])
def test_exact_observations(R):
    Problem([trend(0.2, 0.01), dummy_season(5, 0.0), harmonic_season(200, 0.0, 2)], R, 80, missing=[0, 1, 9]).check()


def test_a_wave_that_is_seen_only_where_it_is_zero():
    """In doubles sin(pi) is 1e-16, which must not pass for a reading of the sine."""
    problem = Problem([level(0.1), harmonic_season(4, 0.0, 1)], 1.0, 60, missing=range(1, 60, 2))
    assert np.isnan(problem.smoothed().mean[0]).tolist() == [False, False, True, False]
    problem.check()


@pytest.mark.parametrize("gap", [0, 1, 2, 7])
@pytest.mark.parametrize(
    "F",
    [[[1, 1, 0], [0, 0, 1], [0, 0, 0]], [[0.5, 0.5, 0], [0.5, 0.5, 1], [0, 0, 1]], [[0, 1, 0], [0, 0, 1], [0, 0, 0]]],
    ids=["a level and a delay", "an average", "a delay"],
)
def test_singular_transition_with_a_leading_gap(F, gap):
    """What F forgets before the first reading is undetermined at the start, and determined by the noise afterwards."""
    part = Part(models.Linear(F, 0.25), np.array(F, float), 0.5 * np.eye(3), np.eye(3)[0])
    Problem([part], 1.0, 25, missing=range(gap), H=part.H).check()


@pytest.mark.parametrize(
    "dynamics, gap",
    [
        (models.Continuous([[0, 1], [0, -0.5]], [0, 2.0]), 500),
        (models.Linear([[1, 1, 0], [0, 0.9, 1], [0, 0, 0.6]], [0.5, 0.1, 0.1]), 3000),
        (models.ConstantAcceleration(1, 0.3), 20_000),
    ],
    ids=["a velocity that decays", "two rates of decay", "constant acceleration"],
)
def test_a_long_leading_gap_changes_nothing(dynamics, gap):
    """Where F has an inverse, a flat prior stays flat."""
    y = np.random.default_rng(5).normal(size=30).cumsum()
    model = Model(dynamics, observe.Normal(0.5, H=np.eye(len(dynamics.transition(1.0)[0]))[0]))
    for verb in (kalman.filter, kalman.smooth):
        want, got = verb(y, model), verb(np.r_[np.full(gap, np.nan), y], model)
        assert_allclose(got.std[gap:], want.std, rtol=1e-5)
        assert_allclose(got.mean[gap:] / want.std, want.mean / want.std, rtol=0, atol=1e-5)


OPENINGS = ["a regressor that starts at 1e-26", "harmonics that overlap", "a fifth of a long season"]


@pytest.mark.parametrize("case", OPENINGS)
def test_many_series(case):
    """Some share their gaps and some do not."""
    gaps = [[], [], [0, 1, 2], [], [5, 40], [0, 1, 2]] * 2
    problems = [Problem(CASES[case](), 0.5, 80, missing=missing, seed=seed) for seed, missing in enumerate(gaps)]
    y, model = np.array([problem.y for problem in problems])[:, :, None], problems[0].model
    filtered, smoothed, logliks = kalman.filter(y, model), kalman.smooth(y, model), kalman.loglik(y, model)
    for i, problem in enumerate(problems):
        want = problem.solve(80, slice(80))
        want[:, :-1].check(smoothed.mean[i], smoothed.std[i])
        want[:, -1].check(smoothed.signal.mean[i, :, 0], smoothed.signal.std[i, :, 0])
        want[-1, :-1].check(filtered.mean[i, -1], filtered.std[i, -1])
        for loglik in (filtered.loglik, smoothed.loglik, logliks):
            want.check_loglik(loglik[i])


@pytest.mark.parametrize("lag", [4, 100])
@pytest.mark.parametrize("case", OPENINGS)
def test_fixed_lag_smoother(case, lag):
    problem = Problem(CASES[case](), 0.5, 80, missing=[0, 6])
    live = kalman.FixedLagSmoother(problem.model, lag)
    for t, z in enumerate(problem.y):
        live.step(z)
        if t in (2, 55, 79):
            means, covs = live.window()
            want = problem.solve(t + 1, slice(max(0, t - lag), t + 1))
            want[:, :-1].check(means, np.sqrt(np.einsum("tii->ti", covs)))
            want.check_loglik(live.loglik)


@pytest.mark.parametrize("case", OPENINGS)
def test_a_stream_that_is_stored_at_every_row(case, tmp_path):
    problem = Problem(CASES[case](), 0.5, 80)
    live = kalman.Filter(problem.model)
    for t, z in enumerate(problem.y):
        if t % 8 == 3:
            kalman.save(live, tmp_path / "filter.json")
        live = kalman.load(tmp_path / "filter.json") if t % 8 == 3 else pickle.loads(pickle.dumps(live))
        live.step(z)
    want = problem.solve(80, [79])
    want[0, :-1].check(live.mean, live.std)
    want.check_loglik(live.loglik)


@pytest.mark.parametrize("case", ["a regressor that starts at 1e-26", "rounding dust", "a fifth of a long season"])
def test_samples(case):
    """The states and the signal, in which their errors cancel, are within five standard errors."""
    parts, count = CASES[case](), 2000
    problem = Problem(parts, 0.5, 80, missing=[3, 30])
    want, paths = problem.solve(80, slice(80)), kalman.smooth(problem.y, problem.model).sample(count, rng=0)
    H = np.hstack([np.broadcast_to(part.H, (80 + AHEAD, len(part.F))) for part in parts])[:80]
    errors = (np.dstack([paths, np.sum(paths * H, axis=2)]) - want.mean) / want.std
    assert np.abs(errors.mean(axis=0)).max() < 5 / np.sqrt(count)
    assert np.abs(errors.std(axis=0) - 1).max() < 5 / np.sqrt(2 * count)


# Series that are too long for a dense covariance have fixed seasons, and so are regressions on waves.


def waves(rows, period, harmonics):
    """The regressors of a season that does not drift, in the order of its states."""
    angles = 2 * np.pi * (np.arange(rows)[:, None] * np.array(harmonics) % period) / period
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(rows, -1)


def least_squares(X, y, q_level=0.0):
    """Return the coefficients, their standard deviations, and the integral of the likelihood over them.

    The errors are unit noise plus a random walk from zero, whose differences have a tridiagonal covariance.
    """
    table, log_determinant = np.c_[X, y], 0.0
    if q_level:
        bands = np.array([np.r_[1, np.full(len(y) - 1, 2 + q_level)], np.full(len(y), -1.0)])
        root = linalg.cholesky_banded(bands, lower=True)
        table = linalg.solve_banded((1, 0), root, np.diff(table, axis=0, prepend=0))
        log_determinant = np.log(root[0]).sum()
    triangle = np.linalg.qr(table, mode="r")
    inverse, constant = np.linalg.inv(triangle[:-1, :-1]), (len(y) - X.shape[1]) * np.log(2 * np.pi)
    loglik = -(triangle[-1, -1] ** 2 + constant) / 2 - log_diagonal(triangle[:-1, :-1]) - log_determinant
    return inverse @ triangle[:-1, -1], np.linalg.norm(inverse, axis=1), loglik


def seasonal_regression(rows, q_level, seasons):
    """Return a level and fixed seasons, their regressors, and data."""
    dynamics = sum((models.Seasonal(period, 0.0, harmonics=k) for period, k in seasons), models.Level(q_level))
    X = np.hstack([np.ones((rows, 1)), *(waves(rows, period, range(1, k + 1)) for period, k in seasons)])
    rng = np.random.default_rng(rows)
    y = 50 + X @ rng.normal(0, 3, X.shape[1]) + rng.normal(0, q_level**0.5, rows).cumsum() + rng.normal(size=rows)
    return dynamics, X, y


@pytest.mark.parametrize(
    "rows, q_level, seasons",
    [
        (900, 0.0, [(365.25, 10)]),
        (50, 0.0, [(365.25, 3)]),
        (800, 0.02, [(7, 2), (365.25, 15)]),
        (20_000, 1e-4, [(48, 4), (336, 2), (17_532, 2)]),
    ],
    ids=["daily", "fifty days", "daily with a week", "half-hourly"],
)
@pytest.mark.parametrize("as_regression", [False, True])
def test_long_seasons(rows, q_level, seasons, as_regression):
    dynamics, X, y = seasonal_regression(rows, q_level, seasons)
    beta, std, loglik = least_squares(X, y, q_level)
    dynamics = models.Level(q_level) + models.Regression(X[:, 1:]) if as_regression else dynamics
    result = kalman.smooth(y, Model(dynamics, observe.Normal(1.0)))
    assert np.abs((result.mean[0] - beta) / std).max() < 1e-5
    assert_allclose(result.std[0], std, rtol=1e-6)
    assert result.loglik == pytest.approx(loglik, abs=1e-5)


def test_redundant_seasons_over_200_000_rows():
    """The third harmonic of 33 is the first of 11, and rounding that builds up must not tell them apart."""
    dynamics, X, y = seasonal_regression(200_000, 0.0, [(11, 1), (33, 3)])
    model, X = Model(dynamics, observe.Normal(1.0)), X[:, :-2]
    beta, _, loglik = least_squares(X, y)
    std = np.linalg.norm(np.linalg.qr(X).Q, axis=1)
    filtered, smoothed = kalman.filter(y, model), kalman.smooth(y, model)
    undetermined = np.array([0, 1, 1, 0, 0, 0, 0, 1, 1], bool)
    assert (np.isnan(smoothed.mean) == undetermined).all()
    assert (np.isnan(filtered.mean[33:]) == undetermined).all()
    assert np.abs((smoothed.signal.mean - X @ beta) / std).max() < 1e-5
    assert_allclose(smoothed.signal.std, std, rtol=1e-5)
    assert abs(filtered.signal.mean[-1] - X[-1] @ beta) < 1e-5 * std[-1]
    # Each of the two columns that are there twice adds a factor of √2 to the product of the singular values.
    assert [filtered.loglik, smoothed.loglik] == pytest.approx([loglik - np.log(2)] * 2, rel=0, abs=1e-5)


def test_the_fitted_noise_is_the_residual_variance():
    dynamics, X, y = seasonal_regression(900, 0.0, [(365.25, 6)])
    variance = np.sum((y - X @ least_squares(X, y)[0]) ** 2) / (X.shape[0] - X.shape[1])
    found = kalman.fit(y, Model(dynamics, observe.Normal()))
    assert found.converged
    assert found.params["observation.R"] == pytest.approx(variance, rel=1e-5)


def test_a_fitted_level_beside_a_long_season():
    from scipy.optimize import minimize_scalar

    _, X, y = seasonal_regression(700, 0.05, [(7, 2), (365.25, 12)])
    best = minimize_scalar(lambda log_q: -least_squares(X, y, np.exp(log_q))[2], (-4, -2))
    dynamics = models.Level() + models.Seasonal(7, 0.0, harmonics=2) + models.Seasonal(365.25, 0.0, harmonics=12)
    found = kalman.fit(y, Model(dynamics, observe.Normal(1.0)))
    assert found.converged
    assert found.loglik == pytest.approx(-best.fun, abs=1e-4)
    assert list(found.params.values()) == pytest.approx([np.exp(best.x)], rel=1e-2)


def poisson_regression(X, y):
    import statsmodels.api as sm

    return sm.GLM(y, X, sm.families.Poisson()).fit(tol=1e-12)


def test_counts_equal_poisson_regression():
    dynamics, X, _ = seasonal_regression(900, 0.0, [(365.25, 4)])
    y = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * X[:, 1]))
    want, result = poisson_regression(X, y), kalman.smooth(y, Model(dynamics, observe.Poisson()))
    assert np.abs((result.mean[0] - want.params) / want.bse).max() < 1e-5
    assert_allclose(result.std[0], want.bse, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("period, harmonics, rate, rows", [(168, 4, 1.5, 200), (500, 2, 6.0, 550)])
def test_count_filter_with_a_long_season(period, harmonics, rate, rows, seed):
    """The filter approximates each row as it comes, and yet must end within a standard deviation of the regression."""
    dynamics, X, _ = seasonal_regression(rows, 0.0, [(period, harmonics)])
    y = np.random.default_rng(seed).poisson(rate * np.exp(0.4 * X[:, 1]))
    want, model = poisson_regression(X, y), Model(dynamics, observe.Poisson())
    live = kalman.Filter(model)
    for z in y:
        live.step(z)
    for signal in (kalman.filter(y, model).signal.mean[-1], live.signal.mean):
        assert abs(signal - X[-1] @ want.params) < np.sqrt(X[-1] @ want.cov_params() @ X[-1])


@pytest.mark.parametrize("period, closed", [(5, [0]), (12, [3, 4])])
def test_seasons_whose_counts_are_always_zero(period, closed):
    """As in a Poisson regression, each season's rate is its mean count."""
    season = np.arange(40 * period) % period
    y = np.random.default_rng(3).poisson(30 - season) * ~np.isin(season, closed)
    result = kalman.smooth(y, Model(models.Level(0) + models.Seasonal(period, 0.0), observe.Poisson()))
    rates = y.reshape(-1, period).mean(axis=0)
    assert_allclose(result.expected.mean, rates[season], rtol=0.01, atol=0.03)
    assert_allclose(result.forecast(period).expected.mean, rates, rtol=0.01, atol=0.03)


@pytest.mark.parametrize("q", 10.0 ** np.arange(-16, -9, 0.25))
def test_noise_near_rounding_determines_nothing_more(q):
    """Five of twelve seasons are seen, and their noises are lost beside the sensor's."""
    y = np.where(np.isin(np.arange(120) % 12, [2, 3, 5, 7, 11]), np.random.default_rng(0).normal(size=120), np.nan)
    result = kalman.smooth(y, Model(models.Level(q) + models.Seasonal(12, 3 * q), observe.Normal(5.0)))
    assert np.isnan(result.mean[:, 0]).all()
    assert_allclose(result.signal.mean, np.tile(y.reshape(10, 12).mean(axis=0), 10), atol=1e-7)
