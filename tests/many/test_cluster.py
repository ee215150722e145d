"""Many series on a real Dask cluster, with worker processes on this machine."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import kalman
from kalman import Model, models, observe
from kalman.many.parallel import map_series

CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal(4.0))


@pytest.fixture(scope="module")
def executor():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client.get_executor()


def test_the_work_is_done_in_other_processes(executor):
    workers = map_series(lambda _: os.getpid(), range(5), executor)
    assert all(isinstance(pid, int) and pid != os.getpid() for pid in workers)


def test_an_array_equals_its_series_and_a_bad_one_is_reported(executor):
    y = np.random.default_rng(0).normal(size=(150, 25, 2)).cumsum(axis=1)
    y[::7, 3], y[5, 9] = np.nan, np.inf
    with pytest.warns(UserWarning, match="1 of 150 series failed.*series 5: in row 9"):
        many = kalman.smooth(y, CAR, executor=executor)
    assert np.isnan(many.mean[5]).all()
    for b in set(range(150)) - {5}:
        single = kalman.smooth(y[b], CAR)
        assert_allclose(many.mean[b], single.mean, rtol=1e-9, atol=1e-12)
        assert_allclose(many.cov[b], single.cov, rtol=1e-9, atol=1e-12)
    assert_allclose(kalman.loglik(y[6:], CAR, executor=executor), many.loglik[6:], rtol=1e-12)


def test_a_long_table_fitted_apart(executor):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"id": np.repeat(["a", "b", "c"], [30, 45, 20]), "x": rng.normal(size=95).cumsum()})
    table.index = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.groupby("id").cumcount().to_numpy(), "D")
    unknown = Model(models.Level(), observe.Normal(0.5))
    many = kalman.smooth(table, unknown, by="id", shared=False, executor=executor)
    for key, rows in table.groupby("id"):
        single = kalman.smooth(rows.x, unknown)
        assert_allclose(many.mean[table.id == key], single.mean, rtol=1e-9)
        pd.testing.assert_frame_equal(many[key].forecast(2).to_frame(), single.forecast(2).to_frame(), check_freq=False)


def test_a_shared_fit_is_split_by_its_size_and_not_by_the_callers_cores(monkeypatch):
    class Recording(ThreadPoolExecutor):
        def map(self, function, shares):
            counts.append(len(shares))
            return super().map(function, shares)

    monkeypatch.setattr("kalman.fitting.likelihood.cores", lambda: 1)
    rng, counts = np.random.default_rng(2), []
    y = rng.normal(size=(12, 5000, 1)).cumsum(axis=1) + rng.normal(size=(12, 5000, 1))
    unknown = Model(models.Level(), observe.Normal())
    with Recording(2) as pool:
        shared = kalman.fit(y, unknown, executor=pool)
    assert set(counts) == {6}
    assert shared.loglik == pytest.approx(kalman.fit(y, unknown).loglik, abs=1e-5)
