"""Fits under Student's t, where there may be no maximum and the filter cannot take every outlier's weight."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import kalman
from kalman import Model, models, observe
from kalman.data import inputs
from kalman.fitting.exact import ExactLikelihood
from kalman.fitting.parameterised import from_model
from kalman.fitting.space import Space

LEVEL = Model(models.Level(), observe.StudentT())


@pytest.mark.parametrize(("unit", "origin"), [(1.0, 0.0), (0.1, 7.0), (1e6, 0.0), (1.0, 1000.0)])
@pytest.mark.parametrize("seed", range(3))
def test_readings_that_mostly_repeat_have_no_maximum(seed, unit, origin):
    """With 54 repeats and 6 others, the likelihood goes as scale ** -(53 - 4 * 6) as the scale vanishes."""
    rng, y = np.random.default_rng(seed), np.zeros(60)
    y[rng.choice(np.arange(2, 58), 6, replace=False)] = rng.integers(1, 4, 6)
    fit = kalman.fit(origin + unit * y, LEVEL)
    assert not fit.converged and "NOT CONVERGED" in fit.summary()
    assert 1e-12 < fit.params["observation.scale"] / unit < 1e-6


@pytest.mark.parametrize("origin", [0.0, 1e4])
@pytest.mark.parametrize("seed", [0, 2, 5])
def test_a_scale_that_vanishes_beside_a_walk_is_a_maximum(seed, origin):
    """The changes are positively correlated, which noise in the readings can only contradict."""
    changes = np.convolve(np.random.default_rng(seed).normal(size=81), [1, 0.8], "valid")
    fit = kalman.fit(origin + np.append(0, changes.cumsum()), LEVEL)
    assert fit.converged and fit.params["level.q"] == pytest.approx(np.mean(changes**2), rel=1e-3)


def test_the_shift_of_a_mode_with_capped_weights_is_that_of_a_dense_solve():
    """After a gap the filter's variance is too large for an outlier's negative weight."""
    rng, q = np.random.default_rng(0), 0.3
    y = rng.normal(0, 0.3, 150)
    y[10:70] = y[80:140] = np.nan
    y[[70, 140]] = 5.0, -5.5
    series = inputs.read(y, None, None, {}).series
    parameterised, numbers = from_model(Model(models.Level(), observe.StudentT(4, 1.0)), series), np.array([q])
    space = Space(parameterised, numbers, 1.0, {})
    likelihood = ExactLikelihood(space, parameterised.model(numbers), [series], None, None)
    likelihood.value(space.locate(numbers))
    mode, seen = likelihood.scores[0].mode, np.isfinite(y)
    assert np.flatnonzero(mode.excess).tolist() == [70, 140]

    differences = np.diff(np.eye(seen.sum()), axis=0)
    prior = differences.T @ (differences / (q * np.diff(np.flatnonzero(seen)))[:, None])
    errors, pulls = (y - mode.sites.point)[seen], seen * rng.normal(size=150)
    assert_allclose(prior @ mode.sites.point[seen], 5 * errors / (4 + errors**2), atol=1e-7)
    expected = np.linalg.solve(prior + np.diag(5 * (4 - errors**2) / (4 + errors**2) ** 2), pulls[seen])
    assert_allclose(mode.shift_under(pulls + mode.undo_excess(mode.shift_under(pulls)))[seen], expected, atol=1e-7)


def test_multiple_models_that_never_differ_fit_a_scale_as_scipy_does():
    y = 3 * np.random.default_rng(0).standard_t(4, 60)
    model = Model(models.Intercept(0.0), observe.StudentT(4))
    fit = kalman.fit(y, kalman.MultipleModels([model] * 2, 0.9))
    assert fit.params["observation.scale"] == pytest.approx(scipy.stats.t.fit(y, f0=4, floc=0)[2], rel=1e-4)


@pytest.mark.parametrize("scale", [1e-7, 1.6e-9])
@pytest.mark.parametrize("seed", range(6))
def test_a_tiny_scale_drops_no_reading(scale, seed):
    y = 1.5 * np.random.default_rng(seed).normal(size=81).cumsum()
    heavy, exact = (Model(models.Level(2.25), sensor) for sensor in (observe.StudentT(4, scale), observe.Normal(0.0)))
    assert_allclose(kalman.smooth(y, heavy).mean[:, 0], y, atol=1e-5)
    # Laplace's approximation to the integral of each t density falls short of 1 by the same factor.
    shortfall = np.log(3 / 8 * np.sqrt(2 * np.pi * 4 / 5))
    assert kalman.loglik(y, heavy) == pytest.approx(kalman.loglik(y, exact) + len(y) * shortfall, abs=1e-2)
