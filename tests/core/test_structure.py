"""Large models whose matrices are mostly zeros, against the plain NumPy filter and smoother."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.results import deferred

DYNAMICS = {
    "a long season": models.Level(0.1) + models.Seasonal(70, 0.05),
    "two seasons": models.Seasonal(7, 0.01) + models.Trend(0.1, 0.001) + models.Seasonal(66, 0.0),
    "harmonics": models.Level(0.1) + models.Seasonal(365.25, 0.001, harmonics=33),
    "a long lag": models.ARMA([0.5, *[0.0] * 70, 0.3], [0.4], 1.0),
    "a short season": models.Trend(0.1, 0.01) + models.Seasonal(26, 0.05),
}


def series(rows=200):
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows).cumsum() + np.resize(rng.normal(size=70), rows)
    return np.where(rng.random(rows) < 0.15, np.nan, y)


@pytest.mark.parametrize("name", DYNAMICS)
def test_against_statsmodels(name):
    (F, Q), y = DYNAMICS[name].transition(1.0), series()
    model = Model(DYNAMICS[name], observe.Normal(0.7, offset=2.0), Gaussian(np.ones(len(F)), 4.0))
    H, peer = model.structure().signal()[0], KalmanSmoother(1, len(F), len(F))
    peer.bind(y - 2.0)
    peer["design"], peer["obs_cov"], peer["transition"], peer["state_cov"] = H, [[0.7]], F, Q
    peer["selection"] = np.eye(len(F))
    peer.initialize_known(model.prior.mean, model.prior.cov)
    wanted, found = peer.smooth(), kalman.smooth(y, model)
    cov = np.moveaxis(wanted.smoothed_state_cov, -1, 0)
    assert_allclose(found.loglik, wanted.llf)
    assert_allclose(found.signal.mean, H[0] @ wanted.smoothed_state + 2.0, atol=1e-8)
    assert_allclose(found.signal.std**2, H[0] @ cov @ H[0], atol=1e-8)
    assert_allclose(found.mean, wanted.smoothed_state.T, atol=1e-8)
    assert_allclose(found.cov, cov, atol=1e-8)
    assert_allclose(kalman.filter(y, model).cov[-1], cov[-1], atol=1e-8)


@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize("prior", [None, 1e12])
@pytest.mark.parametrize(
    "sensor", [observe.Normal(0.7), observe.Normal(0.0), [observe.Normal(1.0), observe.Normal(9.0)]]
)
def test_the_signal_alone_is_that_of_the_whole_smoother(rows, prior, sensor):
    model = Model(DYNAMICS["a long season"], sensor, prior and Gaussian(np.zeros(70), prior))
    y = np.column_stack([series(rows), series(rows)[::-1]])[:, : len(model.sensors)]
    times = np.cumsum(1 + (np.arange(rows) % 17 == 0))
    found, wanted = kalman.smooth(y, model, times=times), kalman.smooth(y[None], model, times=times)
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert_allclose(each.signal.mean, wanted.signal.mean[0], rtol=1e-7, atol=1e-7)
        assert_allclose(each.signal.std, wanted.signal.std[0], rtol=1e-7, atol=1e-7)
        assert_allclose(each.signal.cov, wanted.signal.cov[0], rtol=1e-7, atol=1e-7)
        assert_allclose(each.loglik, wanted.loglik[0])
        assert_allclose(each.forecast(3).mean, wanted.forecast(3).mean[0], rtol=1e-6, atol=1e-6)


def test_who_reads_only_the_signal_does_not_smooth_the_state(monkeypatch):
    monkeypatch.setattr(deferred, "infer", None)
    found = kalman.smooth(series(400), Model(DYNAMICS["a long season"], observe.Normal(0.7)))
    assert np.isfinite(found.table().iloc[:, 1:]).all(axis=None) and len(found.forecast(2).table()) == 2
    assert "400 rows" in repr(found) and not found.rejected.any()


@pytest.mark.parametrize("n", [24, 31, 50])
@pytest.mark.parametrize("kind", ["plain", "singular", "graded"])
def test_dense_states_that_are_reflected_in_blocks(n, kind):
    rng = np.random.default_rng(n)
    F, G, H = rng.normal(size=(n, n)) / np.sqrt(n), rng.normal(size=(n, n)), rng.normal(size=(3, n))
    if kind == "singular":
        F[1::5], G[1::5], F[2], G[2] = 0.0, 0.0, F[0], G[0]
    y, units = rng.normal(size=(12, 3)), 10.0 ** rng.uniform(-8, 8, n) if kind == "graded" else np.ones(n)
    peer = KalmanSmoother(3, n, n)
    peer.bind(y)
    peer["design"], peer["obs_cov"], peer["transition"], peer["state_cov"] = H, np.eye(3), F, G @ G.T
    peer["selection"] = np.eye(n)
    peer.initialize_known(np.zeros(n), np.eye(n))
    dynamics = models.Linear(units[:, None] * F / units, np.outer(units, units) * (G @ G.T))
    wanted = peer.smooth()
    found = kalman.smooth(y, Model(dynamics, observe.Normal(1.0, H=H / units), Gaussian(np.zeros(n), units**2)))
    assert_allclose(found.mean / units, wanted.smoothed_state.T, atol=1e-9)
    assert_allclose(found.cov / np.outer(units, units), np.moveaxis(wanted.smoothed_state_cov, -1, 0), atol=1e-8)
