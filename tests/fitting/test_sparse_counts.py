"""Fits to counts that are mostly zero, against a filter on a grid and against closed forms."""

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import scipy.special
from scipy.stats import binom, nbinom, norm, poisson

import kalman
from kalman import Model, models, observe

GRID, SPACING = np.linspace(-400, 400, 16001, retstep=True)
RATE = np.exp(GRID.clip(-300, 30))
FAMILIES = {
    "Poisson": (observe.Poisson(), lambda y: poisson.pmf(y, RATE), [0, 0, 0, 25, 0, 0, 0, 0] * 7),
    "NegativeBinomial": (
        observe.NegativeBinomial(20.0),
        lambda y: nbinom.pmf(y, 20, 20 / (20 + RATE)),
        [0, 0, 0, 0, 0, 60, 0, 0, 0] * 7,
    ),
    "Binomial": (
        observe.Binomial(6),
        lambda y: binom.pmf(y, 6, scipy.special.expit(GRID.clip(-300, 300))),
        ([0] * 9 + [6] * 7 + [2] + [0] * 5 + [6] * 4) * 3 + [1, 0, 0, 4],
    ),
}


def grid_loglik(pmf, y, q):
    """The exact log-likelihood of a random walk with a flat start."""
    move, likelihoods = norm.pdf(GRID, 0, np.sqrt(q)) * SPACING, {count: pmf(count) for count in set(y)}
    density, loglik = np.ones(len(GRID)), 0.0
    for count in y:
        density = density * likelihoods[count]
        total = density.sum() * SPACING
        density, loglik = scipy.signal.fftconvolve(density / total, move, "same"), loglik + np.log(total)
    return loglik


@pytest.mark.parametrize("name", FAMILIES)
def test_bursts_among_zeros_come_near_the_exact_maximum(name):
    sensor, pmf, y = FAMILIES[name]
    best = scipy.optimize.minimize_scalar(
        lambda z: -grid_loglik(pmf, y, np.exp(z)), bounds=(1, 7), method="bounded", options={"xatol": 1e-2}
    )
    fit = kalman.fit(y, Model(models.Level(), sensor))
    rough = kalman.fit(y, Model(models.Level(), sensor), method="laplace")
    lost, lost_by_laplace = (-best.fun - grid_loglik(pmf, y, each.params["level.q"]) for each in (fit, rough))
    assert fit.converged and lost < 0.5**2 / 2 < lost_by_laplace  # Half a standard error from the exact maximum.
    assert fit.loglik == pytest.approx(-best.fun, abs=0.5)
    assert kalman.smooth(y, Model(models.Level(), sensor)).model.dynamics.q == fit.params["level.q"]


def test_a_method_that_was_chosen_is_kept():
    sensor, _, y = FAMILIES["Poisson"]
    fit = kalman.fit(y, Model(models.Level(), sensor), method="laplace")
    nearby = [kalman.loglik(y, Model(models.Level(k * fit.params["level.q"]), sensor)) for k in (0.99, 1, 1.01)]
    assert fit.loglik == pytest.approx(nearby[1]) and np.argmax(nearby) == 1


@pytest.mark.parametrize(
    "sensor, usual",
    [(observe.Poisson(), 0), (observe.NegativeBinomial(), 0), (observe.Binomial(30), 0), (observe.Binomial(30), 30)],
)
def test_fewer_events_than_diffuse_states_show_no_noise(sensor, usual):
    """Single events, far apart, are what a fixed rate gives. Yet the diffuse likelihood grows with the noise."""
    y = np.full(120, usual)
    y[[14, 57, 100]] = abs(usual - 1)
    fit = kalman.fit(y, Model(models.Trend() + models.Seasonal(30, harmonics=1), sensor))
    assert fit.converged
    assert [fit.params[key] for key in ("trend.q_level", "trend.q_slope", "seasonal.q")] == [0, 0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_a_few_more_events_than_diffuse_states_do_not_make_the_rate_leap(seed):
    rng, y = np.random.default_rng(seed), np.zeros(156)
    y[rng.choice(156, 7, replace=False)] = rng.integers(1, 3, 7)
    fit = kalman.fit(y, Model(models.Trend() + models.Seasonal(52, harmonics=2), observe.Poisson()))
    assert fit.converged and max(fit.params.values()) < 1
