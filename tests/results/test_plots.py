"""Pictures show the numbers that the results hold."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import kalman
from kalman import Model, models, observe

LEVEL = Model(models.Level(0.1), observe.Normal(1.0))
CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal([[4.0, 3.0], [3.0, 4.0]]))


@pytest.fixture(autouse=True)
def drawn():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


def test_dates_names_gaps_and_rejected_points():
    index = pd.date_range("2024-03-20", periods=40, tz="Europe/Paris", name="$day_$")
    y = pd.Series(np.random.default_rng(0).normal(size=40), index, name="$cost_$")
    y.iloc[10:18], y.iloc[30] = np.nan, 25.0
    result, (_, ax) = kalman.smooth(y, LEVEL, gate=0.999), plt.subplots()
    assert result.plot(ax=ax) is ax
    days = date2num(index.to_pydatetime())
    assert_allclose(line(ax, "smoothed"), np.c_[days, result.mean], rtol=1e-12)
    assert_allclose(line(ax, "rejected"), [[days[30], 25.0]], rtol=1e-12)
    assert_allclose(line(ax, "missing")[:, 0], days[10:18], rtol=1e-12)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$day_$ (Europe/Paris)", "$cost_$")
    assert [patch.get_label() for patch in ax.patches] == ["gap"]
    ahead = result.forecast(5)
    assert ahead.plot(ax).collections[-1].get_paths()[0].vertices[:, 1].max() == ahead.interval()[1].max()


def test_a_track_has_ellipses_of_the_right_size_and_tilt():
    result = kalman.smooth(np.random.default_rng(0).normal(size=(30, 2)).cumsum(axis=0), CAR)
    ax = result.plot(level=0.9)
    assert_allclose(line(ax, "smoothed"), result.mean[:, ::2])
    ellipse = ax.patches[0]
    rim = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - result.mean[0, ::2]
    assert_allclose((rim @ np.linalg.inv(result.cov[0, ::2, ::2]) * rim).sum(axis=1), -2 * np.log(0.1))
    assert len(result.plot(kind="series")) == 2
    with pytest.raises(ValueError, match="a track needs"):
        kalman.smooth([1, 2], LEVEL).plot(kind="track")


def test_many_series_get_a_panel_each():
    y = np.random.default_rng(0).normal(size=(10, 20, 1))
    many = kalman.smooth(y, LEVEL)
    axes = many.plot()
    assert axes[0].get_title() == "8 of 10 series"
    assert_allclose(line(axes[3], "smoothed")[:, 1], many.mean[3, :, 0])


@pytest.mark.parametrize(
    "index", [pd.period_range("2020", periods=3, freq="Q"), pd.to_timedelta([0, 1, 2], "s"), list("abc")]
)
def test_other_indexes(index):
    x = line(kalman.filter(pd.Series([1.0, 2, 3], index), LEVEL).plot(), "filtered")[:, 0]
    assert len(x) == 3 and (np.diff(x) > 0).all()


@pytest.mark.parametrize("layout", ["constrained", None])
def test_the_legend_is_on_the_page_and_clear_of_a_forecast(layout):
    y = 3 * np.sin(np.arange(120) * np.pi / 6) + np.random.default_rng(0).normal(size=120) / 2
    result = kalman.smooth(y, Model(models.Level(0.01) + models.Seasonal(12, 0.001, 2), observe.Normal(0.3)))
    figure, ax = plt.subplots(figsize=(9, 3.8), layout=layout)
    result.forecast(36).plot(result.plot(ax))
    figure.canvas.draw()
    box, band = ax.get_legend().get_window_extent(), ax.collections[-1].get_paths()[0]
    assert not box.overlaps(band.get_extents(ax.transData))
    assert figure.bbox.count_contains(box.corners()) == 4


def test_the_stacked_ellipses_of_a_forecast_stay_pale():
    ax = kalman.smooth(np.random.default_rng(0).normal(size=(30, 2)), CAR).forecast(30).plot()
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, 0]
    x, y = ax.transData.transform(line(ax, "forecast")[-1]).astype(int)
    assert 200 < np.median(pixels[y - 40 : y + 40, x - 40 : x + 40]) < 240  # White is 255, and solid blue 31.


def test_an_observation_with_only_a_density_is_drawn_on_the_links_scale():
    class Counted(observe.Observation):
        def logpdf(self, y, signal):
            return y * signal - np.exp(signal)

    found = kalman.smooth([3.0, 5.0, 4.0], kalman.Model(models.Level(0.1), Counted(), kalman.Gaussian(1.0, 1.0)))
    lines = [line.get_ydata() for ax in found.plot().figure.axes for line in ax.lines]
    assert any(np.array_equal(line, found.signal.mean) for line in lines)
