"""Where fitting, change points, tables and executors meet."""

from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Model, models, observe
from kalman.command.main import main
from kalman.inference.engine import Engine

LEVEL = Model(models.Level(), observe.Normal())
WALKS = np.random.default_rng(0).normal(size=(2, 3, 40, 1))
WALKS = WALKS[0].cumsum(axis=1) + WALKS[1]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def shifts():
    """Two interleaved series, which jump on their 10th and 20th days."""
    noise, day = np.random.default_rng(1).normal(size=(2, 60)), np.repeat(np.arange(30), 2)
    jumps = 30.0 * (day >= np.tile([10, 20], 30))
    dates = pd.DatetimeIndex(pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), name="date")
    return pd.DataFrame({"shop": ["a", "b"] * 30, "x": jumps + noise[0], "y": 1e4 + jumps + noise[1]}, dates)


def test_the_changes_of_a_long_table_keep_its_rows(shifts):
    found = kalman.changepoints(shifts, by="shop")
    table = found.to_frame()
    assert table.index.equals(shifts.index)
    for (key, one), day in zip(found.items(), (10, 20), strict=True):
        own = (shifts["shop"] == key).to_numpy()
        assert_array_equal(one.segment, np.arange(30) >= day)
        assert_array_equal(found.cov[own], one.cov)
        pd.testing.assert_frame_equal(table[own].drop(columns="shop"), one.to_frame(), check_freq=False)
    assert [ax.get_ylabel() for ax in found.plot()] == ["a: x", "b: x"]


def test_the_table_of_changes_has_nan_for_a_series_that_failed():
    y = WALKS.copy()
    y[1, 5] = np.inf
    with pytest.warns(UserWarning, match="1 of 3"):
        table = kalman.changepoints(y).to_frame()
    assert table.loc[1].isna().all(axis=None) and table.loc[[0, 2]].notna().all(axis=None)


def test_the_command_draws_each_column_of_each_segmentation_apart(shifts, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(plt.Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    shifts.to_csv(tmp_path / "in.csv")
    files = [str(tmp_path / name) for name in ("in.csv", "out.csv", "plot.png")]
    assert not main(["changepoints", files[0], "--by", "shop", "-o", files[1], "--plot", files[2]])
    labels = [(ax.get_title(), ax.get_ylabel()) for ax in figures[0].axes]
    assert labels == [("shop a", "x"), ("", "y"), ("shop b", "x"), ("", "y")]


@pytest.mark.parametrize("model", [None, LEVEL])
def test_a_forecast_asks_for_the_noise_that_the_rows_brought(model):
    estimate = kalman.smooth(WALKS[0, :, 0], model, R=np.ones(40))
    with pytest.raises(ValueError, match="R="):
        estimate.forecast(2).interval()
    assert "95% interval" in estimate.forecast(2).plot().get_legend_handles_labels()[1]
    low, high = (ahead := estimate.forecast(2, R=4.0)).interval()
    assert_allclose(high - low, 2 * 1.959964 * np.sqrt(ahead.signal.std**2 + 4), rtol=1e-6)


@pytest.mark.parametrize("model", [None, LEVEL])
def test_smooth_fits_shared_parameters_on_the_executor(model):
    class Counting(ThreadPoolExecutor):
        maps = 0

        def map(self, *args):
            self.maps += 1
            return super().map(*args)

    with Counting(2) as executor:
        shared = kalman.smooth(WALKS, model, executor=executor)
    assert executor.maps > 3
    assert_allclose(shared.mean, kalman.smooth(WALKS, model).mean, atol=1e-5)


def test_one_series_has_nothing_to_share():
    with pytest.raises(ValueError, match="shared=False is for many series"):
        kalman.smooth(WALKS[0], LEVEL, shared=False)


def test_a_fit_in_place_of_a_model_is_told_what_to_pass():
    with pytest.raises(TypeError, match=r"not a Fit\. Pass its \.model$"):
        kalman.smooth(WALKS[0], kalman.fit(WALKS[0], LEVEL))


def test_a_gaussian_fit_sets_up_one_engine_to_search_and_one_to_report(monkeypatch):
    built, build = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda *args, **named: built.append(build(*args, **named)))
    fit = kalman.fit(WALKS[0], LEVEL)
    assert fit.converged and len(built) == 1
    assert fit.aic < fit.bic and len(built) == 2
