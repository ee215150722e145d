"""The compiled kernels against the plain NumPy filter that the manual shows."""

from pathlib import Path

import numpy as np
import pytest
import reference
from oracles import Answer, assert_same, dense_filter, dense_laplace, dense_smoother, random_problem, stream
from scipy import stats
from scipy.special import expit

import kalman
from kalman import Model, observe

# For each family: the observation, then the log-density of y at a signal s and its two derivatives.
FAMILIES = {
    "Poisson": (
        lambda H: observe.Poisson(3.0, H=H),
        lambda y, s: stats.poisson.logpmf(y, 3 * np.exp(s)),
        lambda y, s: y - 3 * np.exp(s),
        lambda y, s: -3 * np.exp(s),
    ),
    "Binomial": (
        lambda H: observe.Binomial(12, H=H),
        lambda y, s: stats.binom.logpmf(y, 12, expit(s)),
        lambda y, s: y - 12 * expit(s),
        lambda y, s: -12 * expit(s) * expit(-s),
    ),
    "Gamma": (
        lambda H: observe.Gamma(2.5, H=H),
        lambda y, s: stats.gamma.logpdf(y, 2.5, scale=np.exp(s) / 2.5),
        lambda y, s: 2.5 * (y * np.exp(-s) - 1),
        lambda y, s: -2.5 * y * np.exp(-s),
    ),
}


def plain(system, y):
    """Return the reference's filter and smoother."""
    means, covs, loglik = reference.filter(y, system.mean, system.cov, system.F, system.Q, system.H, system.R)
    return Answer(means, covs, loglik), Answer(*reference.smooth(means, covs, system.F, system.Q), loglik)


def test_the_manual_shows_the_file():
    page = (Path(__file__).parents[2] / "docs" / "mathematics.md").read_text("utf-8")
    assert f"```python\n{Path(reference.__file__).read_text('utf-8')}```\n" in page


@pytest.mark.parametrize("seed", range(3))
def test_the_reference_equals_conditioning_the_whole_path(seed):
    system, y = random_problem(seed, gaps=0.3)
    filtered, smoothed = plain(system, y)
    assert_same(filtered, dense_filter(system, y))
    assert_same(smoothed, dense_smoother(system, y))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_finds_the_mode_that_an_optimiser_does(family):
    system, y, density = random_problem(4)[0], np.array([11.0, 1.0]), FAMILIES[family][1:]
    mean, cov, evidence = reference.laplace_update(system.mean, system.cov, y, system.H, *density)
    assert_same(Answer(mean[None], cov[None], evidence), dense_laplace(system, density[0], y[None]), 1e-7)


@pytest.mark.parametrize("gaps", [0.0, 0.25])
@pytest.mark.parametrize("n, m", [(1, 1), (2, 1), (2, 5), (3, 2), (4, 2), (5, 3), (8, 1), (9, 4), (17, 6), (33, 12)])
def test_filter_smoother_and_stream(n, m, gaps):
    """With no gaps there are enough rows for the covariance to settle."""
    system, y = random_problem(100 * n + m, n, m, steps=150, gaps=gaps)
    filtered, smoothed = plain(system, y)
    assert_same(kalman.filter(y, system.model), filtered)
    assert_same(stream(y, system.model), filtered)
    assert_same(kalman.smooth(y, system.model), smoothed)
    assert kalman.loglik(y, system.model) == pytest.approx(filtered.loglik, rel=1e-10)


@pytest.mark.parametrize("n, m", [(1, 1), (3, 2), (2, 4)])
@pytest.mark.parametrize("family", FAMILIES)
def test_laplace_filter_and_stream(family, n, m):
    (observation, *density), rng = FAMILIES[family], np.random.default_rng([n, m])
    system = random_problem(n + m, n, m)[0]
    y = np.where(rng.random((8, m)) < 0.2, np.nan, rng.integers(family == "Gamma", 12, (8, m)))
    mean, cov, rows = system.mean, system.cov, []
    for z in y:
        rows.append(reference.laplace_update(mean, cov, z, system.H, *density))
        mean, cov = reference.predict(*rows[-1][:2], system.F, system.Q)
    means, covs, evidences = map(np.array, zip(*rows, strict=True))
    model = Model(system.model.dynamics, observation(system.H), system.model.prior)
    assert_same(kalman.filter(y, model), Answer(means, covs, evidences.sum()), 1e-6)
    assert_same(stream(y, model), Answer(means, covs, evidences.sum()), 1e-6)
