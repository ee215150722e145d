"""Tables hold the estimate of y, under the names that the command writes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

LEVEL = Model(models.Level(1.0), observe.Normal(1.0), Gaussian(0.0, 1.0))
DAYS = pd.date_range("2024-01-01", periods=3, name="day")
ENDS = ["_mean", "_std", "_low", "_high"]


def band(mean, variance, level):
    return np.column_stack([mean, np.sqrt(variance), *stats.norm(mean, np.sqrt(variance)).interval(level)])


def test_past_rows_bound_the_mean_and_a_forecast_bounds_y():
    found = kalman.filter(pd.Series([1.0, np.nan, 3.0], DAYS, name="sales"), LEVEL)
    table, ahead = found.table(0.8), found.forecast(2).table(0.8)
    assert list(table) == ["sales", *("sales" + end for end in ENDS)] == ["sales", *ahead]
    assert_index_equal(table.index, DAYS)
    assert_index_equal(ahead.index, pd.date_range("2024-01-04", periods=2, name="day"))
    assert_allclose(table, np.column_stack([[1, np.nan, 3], band([0.5, 0.5, 16 / 7], [0.5, 1.5, 5 / 7], 0.8)]))
    assert_allclose(ahead, band([16 / 7] * 2, 5 / 7 + np.array([2, 3]), 0.8))
    with pytest.raises(ValueError, match="the level"):
        found.table(95)


def test_unnamed_columns_a_gate_and_no_rows():
    pair = Model(models.Level(1.0), [observe.Normal(1.0)] * 2, LEVEL.prior)
    table = kalman.filter([[0.0, 0.0], [0.0, 99.0], [1.0, 1.0]], pair, gate=0.999).table()
    assert list(table) == [f"y[{i}]{end}" for i in range(2) for end in ["", *ENDS]] + ["y[0]_y[1]_rejected"]
    assert table.iloc[:, -1].tolist() == [0, 1, 0]
    assert kalman.filter([], LEVEL, gate=0.99).table().shape == (0, 6)
    assert kalman.filter([1.0], LEVEL).forecast(0).table().shape == (0, 4)


def test_a_forecast_of_counts_is_bounded_by_counts():
    known = Model(models.Level(0.0), observe.Poisson(), Gaussian(np.log(4.0), 0.0))
    table = kalman.smooth([3, 5], known).forecast(1, exposure=2.0).table()
    assert_allclose(table, [[8.0, np.sqrt(8.0), *stats.poisson(8.0).interval(0.95)]])


@pytest.mark.parametrize("gate", [None, 0.999])
def test_many_series_have_the_tables_of_each(gate):
    long = pd.DataFrame({"shop": ["b", "a"] * 3, "day": DAYS.repeat(2), "sales": [1.0, 0.0, 2.0, 50.0, np.nan, 1.0]})
    many = kalman.filter(long, LEVEL, by="shop", gate=gate)
    table, ahead = many.table(0.9), many.forecast(2).table(0.9)
    assert table.index.equals(long.index)
    for shop, rows in long.groupby("shop"):
        alone = kalman.filter(rows[["day", "sales"]], LEVEL, gate=gate)
        assert_frame_equal(table[table["shop"] == shop].drop(columns="shop"), alone.table(0.9))
        assert_frame_equal(ahead.loc[shop], alone.forecast(2).table(0.9), check_freq=False)
    y = long["sales"].to_numpy().reshape(2, 3, 1)
    assert_allclose(kalman.filter(y, LEVEL, gate=gate).table().loc[1], kalman.filter(y[1], LEVEL, gate=gate).table())


def test_a_series_that_failed_has_no_estimate():
    with pytest.warns(UserWarning, match="1 of 2 series"):
        table = kalman.smooth(np.array([[[1.0], [np.inf]], [[1.0], [2.0]]]), LEVEL).table()
    assert table["y_mean"].isna().tolist() == [True, True, False, False]


def test_other_estimators_have_tables_for_many_series():
    y = np.array([[[1.0], [0.0]], [[1.0], [2.0]]])
    found, exact = kalman.MultipleModels([LEVEL, LEVEL], 0.9).filter(y), kalman.filter(y, LEVEL)
    assert_frame_equal(found.table(), exact.table())
    assert_frame_equal(found.forecast(2).table(), exact.forecast(2).table())
