"""What must hold of any model."""

import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe

quick = settings(max_examples=40, derandomize=True, deadline=None)


def covariance(rng, n, rank):
    root = rng.normal(size=(n, rank))
    return root @ root.T


@st.composite
def problems(draw):
    """F, Q, H, R, the prior covariance or None, and y with gaps. Sizes straddle the kernels' vector widths."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, m = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 9, 17, 33])), draw(st.integers(1, 4))
    F = np.linalg.qr(rng.normal(size=(n, n)))[0] * rng.uniform(0.8, 1)
    y = rng.normal(size=(2 * n + 20, m))
    y[rng.random(y.shape) < draw(st.sampled_from([0, 0.2]))] = np.nan
    P = None if n < 6 and draw(st.booleans()) else covariance(rng, n, draw(st.integers(0, n)))
    return F, covariance(rng, n, draw(st.integers(0, n))), rng.normal(size=(m, n)), covariance(rng, m, m + 2), P, y


def build(F, Q, H, R, P):
    return Model(models.Linear(F, Q), observe.Normal(R, H=H), None if P is None else Gaussian(np.zeros(len(F)), P))


@quick
@given(problems(), st.integers(0, 100))
def test_units_change_nothing(problem, seed):
    F, Q, H, R, P, y = problem
    a, b = (10.0 ** np.random.default_rng(seed).uniform(-9, 9, k) for k in (len(F), len(R)))
    aa = np.outer(a, a)
    scaled = build(
        F * np.outer(a, 1 / a), Q * aa, H * np.outer(b, 1 / a), R * np.outer(b, b), P if P is None else P * aa
    )
    for verb in (kalman.filter, kalman.smooth):
        plain, other = verb(y, build(*problem[:5])), verb(y * b, scaled)
        assert_allclose(other.mean / a, plain.mean, rtol=1e-6, atol=1e-7)
        assert_allclose(other.std / a, plain.std, rtol=1e-6, atol=1e-7)


@quick
@given(problems())
def test_the_order_of_sensors_changes_nothing(problem):
    F, Q, H, R, P, y = problem
    plain, other = (
        kalman.smooth(y, build(*problem[:5])),
        kalman.smooth(y[:, ::-1], build(F, Q, H[::-1], R[::-1, ::-1], P)),
    )
    assert_allclose(other.mean, plain.mean, atol=1e-8)
    assert_allclose(other.loglik, plain.loglik, rtol=1e-10)


@quick
@given(problems())
def test_covariances_are_valid_and_smoothing_adds_no_variance(problem):
    model, y = build(*problem[:5]), problem[5]
    filtered, smoothed = kalman.filter(y, model), kalman.smooth(y, model)
    known = np.isfinite(filtered.std).all(axis=1)
    assert_array_equal(smoothed.cov, smoothed.cov.transpose(0, 2, 1))
    for cov in (filtered.cov[known], smoothed.cov, filtered.cov[known] - smoothed.cov[known]):
        assert np.linalg.eigvalsh(cov).min() >= -1e-12 * filtered.cov[known].max()


@quick
@given(problems(), st.integers(0, 20), st.integers(0, 6))
def test_streaming_equals_whole_series_and_saving_midway_changes_nothing(problem, pause, lag):
    model, y = build(*problem[:5]), problem[5]
    live, resumed = kalman.FixedLagSmoother(model, lag), kalman.Filter(model)
    whole = kalman.Filter(model)
    for t, z in enumerate(y):
        resumed = pickle.loads(pickle.dumps(resumed)) if t == pause else resumed
        for each in (live, resumed, whole):
            each.step(z)
    smoothed = kalman.smooth(y, model)
    assert (resumed.belief, resumed.loglik) == (whole.belief, whole.loglik)
    assert_allclose(whole.mean, smoothed.mean[-1], atol=1e-9)
    assert_allclose(whole.loglik, smoothed.loglik, rtol=1e-10)
    assert_allclose(live.window()[0], smoothed.mean[-lag - 1 :], atol=1e-9)
    assert_allclose(live.window()[1], smoothed.cov[-lag - 1 :], atol=1e-9)
