"""Small inputs on which other libraries have gone wrong, through every way of running a linear filter."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import stream
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

filters = pytest.mark.parametrize("verb", [kalman.filter, stream])
verbs = pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])


def walk(q=1.0, R=1.0, mean=0.0, variance=1.0):
    return Model(models.Level(q), observe.Normal(R), Gaussian(mean, variance))


def plane(R=1.0):
    return Model(models.Linear(np.eye(2), 1.0), observe.Normal(R), Gaussian([0, 0], np.eye(2)))


def one_update(model, z):
    """The mean after one observation, by each of the single-step calls."""
    updated, stepped = kalman.Filter(model), kalman.Filter(model)
    updated.update(z)
    stepped.step(z)
    return np.array([updated.mean, stepped.mean, kalman.update(model.prior, z, model.observation).mean])


@pytest.mark.parametrize("z", [[2.0, 4.0], (2, 4), np.array([[2.0], [4.0]]), np.array([2, 4]), pd.Series([2, 4])])
def test_an_observation_is_never_broadcast(z):
    assert_allclose(one_update(plane(), z), [[1.0, 2.0]] * 3, strict=True)


@pytest.mark.parametrize("z", [2.0, [2.0], [1.0, 2.0, 3.0], np.ones((2, 2)), [1.0, np.inf], ["a", "b"]])
def test_a_bad_observation_is_refused_and_changes_nothing(z):
    live = kalman.Filter(plane())
    live.step([2, 4])
    with pytest.raises((ValueError, TypeError), match=r"\bz\b"):
        live.step(z)
    assert_allclose(live.mean, [1, 2])
    assert_allclose(live.cov, np.eye(2) / 2)


def test_scalar_noise_is_a_multiple_of_the_identity():
    live = kalman.Filter(plane())
    live.predict()
    assert_allclose(live.cov, 2 * np.eye(2))
    assert_allclose(kalman.predict(plane().prior, np.eye(2), 1.0).cov, 2 * np.eye(2))


@pytest.mark.parametrize("R", [1.0, [[1, 0.8], [0.8, 1]]])
@pytest.mark.parametrize("z", [[2, np.nan], [2, None], [2, pd.NA], np.ma.array([2, 99], mask=[False, True])])
def test_one_element_missing(z, R):
    assert_allclose(one_update(plane(R), z), [[1, 0]] * 3, atol=1e-15)
    y = z[None] if isinstance(z, np.ndarray) else [z]
    for verb in (kalman.filter, kalman.smooth):
        assert_allclose(verb(y, plane(R)).mean, [[1, 0]], atol=1e-15)


@filters
def test_a_gap_does_not_spread(verb):
    run = verb([1, np.nan, 3], walk())
    assert_allclose(run.mean[:, 0], [0.5, 0.5, 16 / 7])
    assert run.loglik == pytest.approx(stats.multivariate_normal.logpdf([1, 3], cov=[[2, 1], [1, 4]]))


@verbs
def test_nothing_but_gaps_leaves_the_prior(verb):
    run = verb([np.nan] * 3, walk(mean=5.0))
    assert_allclose(run.mean[:, 0], 5)
    assert_allclose(run.cov[:, 0, 0], [1, 2, 3])
    assert run.loglik == 0


def test_entry_t_carries_the_state_into_row_t():
    dynamics = models.Linear(np.reshape([99.0, 2.0], (2, 1, 1)), np.reshape([99.0, 3.0], (2, 1, 1)))
    assert kalman.smooth([3, 10], Model(dynamics, observe.Normal(1.0), Gaussian(0, 2))).mean[0, 0] == pytest.approx(3.2)


@verbs
def test_the_control_is_remembered(verb):
    model = Model(models.Linear(1.0, 1.0, B=1.0), observe.Normal(1.0), Gaussian(10, 1))
    assert_allclose(verb([10, 20], model, u=[99, 10]).mean[:, 0], [10, 20])


@verbs
def test_a_missing_or_unused_control_is_refused(verb):
    with pytest.raises((ValueError, TypeError), match=r"\bu\b"):
        verb([10, 20], Model(models.Linear(1.0, 1.0, B=1.0), observe.Normal(1.0), Gaussian(10, 1)))
    with pytest.raises((ValueError, TypeError), match=r"\bu\b"):
        verb([10, 20], walk(), u=[0, 10])


@verbs
def test_spacing_counts(verb):
    assert verb([0, 0, 10], walk(), times=[0, 1, 11]).mean[-1, 0] == pytest.approx(9.13793, abs=5e-6)


@verbs
def test_time_cannot_run_backwards(verb):
    with pytest.raises(ValueError, match="times|dt"):
        verb([0, 0, 10], walk(), times=[0, 2, 1])


def test_a_stream_that_was_given_a_dt_needs_one():
    live = kalman.Filter(walk())
    live.step(0.0)
    live.step(0.0, dt=0.1)
    with pytest.raises((ValueError, TypeError), match="dt"):
        live.step(0.0)


@verbs
def test_no_prior_is_not_a_big_number(verb):
    assert_allclose(verb([1e6] * 3, Model(models.Level(1e8), observe.Normal(1e8))).mean, 1e6, rtol=1e-14)


@verbs
def test_no_absolute_jitter(verb):
    assert_allclose(verb([2e-6], walk(R=1e-12, variance=1e-12)).mean, 1e-6, rtol=1e-14)


@verbs
@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e9, 1e100])
def test_results_do_not_depend_on_units(verb, unit, nile):
    def run(unit):
        return verb(nile * unit, Model(models.Trend(900 * unit**2, 4 * unit**2), observe.Normal(15000 * unit**2)))

    assert_allclose(run(unit).mean / unit, run(1).mean, rtol=1e-9)
    assert_allclose(run(unit).std / unit, run(1).std, rtol=1e-9)


@verbs
def test_singular_covariances(verb):
    certain = verb([1, 2], walk(q=0.0, variance=0.0))
    assert not certain.mean.any() and not certain.cov.any()
    exact = verb([3], walk(R=0.0))
    assert (exact.mean.item(), exact.cov.item()) == (3, 0)


def test_arrays_that_were_handed_out_never_change():
    live, kept = kalman.Filter(plane()), []
    for z in ([2, 4], [6, 7]):
        live.step(z)
        kept.append((live.mean, live.cov))
    assert_allclose([mean for mean, _ in kept], [[1, 2], [4, 5]])
    assert_allclose([cov[0, 0] for _, cov in kept], [0.5, 0.6])


@verbs
def test_inputs_are_neither_changed_nor_held(verb):
    F, y = np.eye(2), np.array([[2, np.nan], [1, 4]])
    model = Model(models.Linear(F, 1.0), observe.Normal(1.0), plane().prior)
    F[0, 0] = 99
    assert_array_equal(verb(y, model).mean, verb(y, plane()).mean)
    assert_array_equal(y, [[2, np.nan], [1, 4]])


@filters
def test_filters_never_estimate_parameters(verb):
    with pytest.raises(ValueError, match="fit"):
        verb([1.0, 2.0], Model(models.Level(), observe.Normal(1.0)))
