"""pandas objects and timestamps give what the same numbers give as arrays."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Model, models, observe

LEVEL = Model(models.Level(0.5), observe.Normal(2.0))
MOTION = Model(models.ConstantVelocity(1, 1e-6), observe.Normal(2.0))


def values(count):
    return np.random.default_rng(count).normal(size=count).cumsum()


def level(unit):
    return Model(LEVEL.dynamics, LEVEL.observation, unit=unit)


def bare(index):
    """The same timestamps, as if read from a file."""
    return index if isinstance(index, pd.PeriodIndex) else type(index)(index, freq=None)


INDEXES = {
    freq: pd.date_range("2021-01-01", periods=43, freq=freq, name="when")
    for freq in ["s", "250ms", "15min", "h", "D", "2D", "B", "W", "4W", "MS", "ME", "BME", "QS", "QE", "YS", "YE"]
} | {
    "days over a clock change": pd.date_range("2021-03-01", periods=43, tz="Europe/London"),
    "days up to a clock change": pd.date_range(end="2021-03-29", periods=43, tz="Europe/London"),
    "days that lack a midnight": pd.date_range("2018-10-20", periods=43).tz_localize(
        "America/Sao_Paulo", nonexistent="shift_forward"
    ),
    "weeks over clock changes": pd.date_range("2021-03-01", periods=43, freq="W", tz="America/New_York"),
    "hours over a clock change": pd.date_range("2021-10-30", periods=43, freq="h", tz="Europe/London"),
    "days of another zone": pd.date_range("2021-03-01", periods=43, tz="UTC").tz_convert("Europe/Paris"),
    "six hours in UTC": pd.date_range("2021-03-01", periods=43, freq="6h", tz="UTC"),
    "six hours over a clock change": pd.date_range("2021-03-25", periods=43, freq="6h", tz="Europe/Paris"),
    "zoned months": pd.date_range("2021-01-01", periods=43, freq="MS", tz="Australia/Sydney"),
    "zoned weekdays": pd.date_range("2021-03-01", periods=43, freq="B", tz="America/New_York"),
    "periods of a day": pd.period_range("2021-01-01", periods=43, freq="D"),
    "periods of a millisecond": pd.period_range("2021-01-01", periods=43, freq="ms"),
    "durations of days": pd.timedelta_range("0s", periods=43, freq="2D"),
    "mid-month": pd.date_range("2021-01-01", periods=43, freq="MS") + pd.Timedelta(days=14),
    "periods": pd.period_range("2021-01", periods=43, freq="M"),
    "durations": pd.timedelta_range("0s", periods=43, freq="10min"),
}


RESOLUTIONS = ["s", "ms", "us", "ns"]


@pytest.fixture(params=RESOLUTIONS)
def resolution(request):
    return request.param


@pytest.fixture(
    params=[
        (name, resolution) for name in INDEXES for resolution in RESOLUTIONS if (name, resolution) != ("250ms", "s")
    ],
    ids=" in ".join,
)
def index(request):
    name, resolution = request.param
    return INDEXES[name] if "periods" in name else INDEXES[name].as_unit(resolution)


@pytest.mark.parametrize("strip", [False, True])
def test_a_regular_index_counts_its_own_period_and_forecasts_continue_it(index, strip):
    index, y = bare(index) if strip else index, values(40)
    result, plain = kalman.smooth(pd.Series(y, index[:40]), LEVEL), kalman.smooth(y, LEVEL)
    assert_array_equal(result.mean, plain.mean)
    assert result.to_frame().index.equals(index[:40])
    ahead = result.forecast(3)
    assert list(ahead.to_frame().index) == list(index[40:])
    assert ahead.to_frame().index.name == index.name
    assert_allclose(ahead.std, plain.forecast(3).std, rtol=1e-12)
    assert list(result.forecast(1).forecast(2).to_frame().index) == list(index[41:])


def test_absent_rows_are_missing(index):
    y, kept = values(43), np.delete(np.arange(43), [3, 4, 17, 30])
    holes = np.full(43, np.nan)
    holes[kept] = y[kept]
    result, plain = kalman.smooth(pd.Series(y, index).iloc[kept], LEVEL), kalman.smooth(holes, LEVEL)
    assert_allclose(result.mean, plain.mean[kept], rtol=1e-10)
    assert result.loglik == pytest.approx(plain.loglik)


def test_a_long_table_and_times_count_as_an_index_does(index):
    kept = np.delete(np.arange(40), [3, 4, 17, 30])
    y, plain = values(36), kalman.smooth(values(36), LEVEL, times=kept)
    table = pd.DataFrame({"id": np.repeat(["a", "b"], 36), "when": index[np.tile(kept, 2)], "y": np.tile(y, 2)})
    for result in (
        kalman.smooth(y, LEVEL, times=index[kept]),
        kalman.smooth(np.stack([y, y])[:, :, None], LEVEL, times=index[kept])[1],
        kalman.smooth(table[::-1], LEVEL, by="id")["a"],
    ):
        assert_array_equal(result.times, kept)
        assert result.loglik == pytest.approx(plain.loglik)
        assert list(result.forecast(3).to_frame().index) == list(index[40:])


@pytest.mark.parametrize("arrow", [False, True])
@pytest.mark.parametrize(
    ("zone", "step", "unit", "length"),
    [
        ("Europe/Paris", "D", "D", 1),
        ("Europe/Paris", "D", "W", 1 / 7),
        ("UTC", "6h", "D", 0.25),
        ("UTC", "3s", "ms", 3000),
    ],
)
def test_zoned_timestamps_in_every_verb(zone, step, unit, length, resolution, arrow):
    index = pd.date_range("2024-03-20", periods=30, freq=step, tz=zone).as_unit(resolution)
    column = pd.Series(index, dtype=pd.ArrowDtype(pa.timestamp(resolution, zone)) if arrow else None)
    table, times = pd.DataFrame({"when": column, "y": values(30)}), length * np.arange(30)
    model = Model(LEVEL.dynamics, LEVEL.observation, kalman.Gaussian(0.0, 9.0), unit=unit)
    for verb in kalman.filter, kalman.smooth, kalman.changepoints:
        assert_allclose(verb(table, model).to_frame(), verb(values(30), model, times=times).to_frame(), rtol=1e-9)
    assert_allclose(
        kalman.simulate(model, rng=0, times=column).states, kalman.simulate(model, rng=0, times=times).states
    )
    unknown = Model(models.Level(), observe.Normal(0.1), unit=unit)
    assert kalman.fit(table, unknown).params == pytest.approx(kalman.fit(values(30), unknown, times=times).params, 1e-5)


@pytest.mark.parametrize("other", RESOLUTIONS)
def test_a_forecast_may_have_another_resolution(resolution, other):
    index = pd.date_range("2024-03-27", periods=7, tz="Europe/Paris")
    result = kalman.filter(pd.Series(values(4), index[:4].as_unit(resolution)), LEVEL)
    assert_allclose(result.forecast(times=index[4:].as_unit(other)).times, [4, 5, 6])
    assert_allclose(result.forecast(1, dt=pd.Timedelta("6h").as_unit(other)).times, [3.25])
    soon = kalman.filter(pd.Series(values(4), index[:4].as_unit(resolution)), MOTION).forecast(1, dt=0.25)
    assert soon.to_frame().index[0] == index[3] + pd.Timedelta("250ms")


def test_dates_beyond_the_range_of_nanoseconds():
    years = pd.DatetimeIndex(np.array(["1500", "1501", "1502", "1504", "1505"], "M8[s]"))
    result = kalman.filter(pd.Series(values(4), years[:4]), LEVEL)
    assert_array_equal(result.times, [0, 1, 2, 4])
    assert result.forecast(1).to_frame().index[0] == years[4]


@pytest.mark.parametrize(
    ("spellings", "step"),
    [(["M", "MS", "ME", "BM"], 12), (["Q", "3M", "QE-NOV", "Q-DEC"], 4), (["Y", "A", "YS", "4Q"], 1)]
    + [(["D", "d", "24h", "24H", "1440T"], 365), (["W", "7D", "W-MON"], 365 / 7), (["1.5h", "90min"], 5840)],
)
def test_every_spelling_of_a_unit(spellings, step):
    y = pd.Series(values(2), pd.to_datetime(["2021-01-01", "2022-01-01"]))
    for unit in spellings:
        assert kalman.filter(y, level(unit)).times[1] == step


def test_an_index_with_holidays_of_its_own_counts_weekdays():
    index = pd.date_range("2024-01-01", periods=20, freq=pd.offsets.CDay(holidays=["2024-01-03"]))
    assert_array_equal(kalman.filter(pd.Series(values(20), index), LEVEL).times[:5], [0, 1, 3, 4, 5])


def test_motion_counts_elapsed_seconds_through_a_clock_change(resolution):
    seconds = np.array([0, 1800, 3000, 3601 if resolution == "s" else 3600.5, 7000, 7300, 11000])
    index = (pd.Timestamp("2021-10-31 00:00", tz="UTC") + pd.to_timedelta(seconds, "s")).tz_convert("Europe/London")
    index = index.as_unit(resolution)
    result, plain = kalman.filter(pd.Series(values(7), index), MOTION), kalman.filter(values(7), MOTION, times=seconds)
    assert_allclose(result.mean, plain.mean, rtol=1e-12)
    later = index[-1] + pd.Timedelta("90s")
    for ahead in result.forecast(1, dt="90s"), result.forecast(1, dt=90), result.forecast(times=[later]):
        assert list(ahead.to_frame().index) == [later]
        assert_allclose(ahead.cov, plain.forecast(1, dt=90).cov, rtol=1e-12)
    with pytest.raises(ValueError, match="uneven"):
        result.forecast(2)
    with pytest.raises(ValueError, match="must follow the last row"):
        result.forecast(times=index[:1])


@pytest.mark.parametrize(
    ("unit", "times"), [("D", [0, 1, 4, 5]), ("B", [0, 1, 2, 3]), ("h", [0, 24, 96, 120]), ("W", np.r_[0, 1, 4, 5] / 7)]
)
def test_the_unit_says_what_a_step_is(unit, times, resolution):
    y = pd.Series(
        values(4), pd.to_datetime(["2024-01-04", "2024-01-05", "2024-01-08", "2024-01-09"]).as_unit(resolution)
    )
    assert kalman.loglik(y, level(unit)) == pytest.approx(kalman.loglik(values(4), LEVEL, times=times))


def test_a_business_week_is_followed_by_monday(resolution):
    y = pd.Series(values(5), bare(pd.date_range("2024-01-08", periods=5, unit=resolution)))
    assert kalman.filter(y, level("B")).forecast(1).to_frame().index[0] == pd.Timestamp("2024-01-15")


def test_irregular_timestamps_are_refused_with_a_suggestion(resolution):
    index = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 7, 8, 21, 43, 48, 77], "min")
    with pytest.raises(ValueError, match='no clear period.*unit="min"'):
        kalman.smooth(pd.Series(values(7), index.as_unit(resolution)), LEVEL)


@pytest.mark.parametrize(
    "spell",
    [
        lambda index: index.to_numpy(),
        lambda index: index.to_numpy().astype("M8[D]"),
        lambda index: list(index.to_pydatetime()),
        lambda index: list(index.date),
        lambda index: [str(day) for day in index.date],
        lambda index: pd.Series(index).astype("timestamp[us][pyarrow]"),
        pd.Series,
    ],
)
def test_every_spelling_of_timestamps(spell, resolution):
    days = np.array([0, 1, 2, 5, 6])
    index = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).as_unit(resolution)
    result = kalman.filter(values(5), LEVEL, times=spell(index))
    assert_array_equal(result.cov, kalman.filter(values(5), LEVEL, times=days).cov)
    assert result.forecast(1).to_frame().index[0].date() == datetime.date(2024, 1, 8)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "float64[pyarrow]", object])
def test_nullable_types(dtype):
    model = Model(models.Level(1.0), observe.Normal(1.0), kalman.Gaussian(0.0, 1.0))
    y = pd.Series([1, pd.NA, 3], dtype=dtype)
    for table in y, y.to_frame():
        assert_allclose(kalman.filter(table, model).mean[:, 0], [0.5, 0.5, 16 / 7])


def test_a_numeric_index_is_kept_and_continued_but_is_not_times():
    y = pd.Series(values(4), pd.Index([1990, 1995, 2000, 2005], name="year"))
    result = kalman.smooth(y, LEVEL)
    assert_array_equal(result.mean, kalman.smooth(values(4), LEVEL).mean)
    expected = pd.DataFrame({"level": result.mean[:, 0], "level_std": result.std[:, 0]}, y.index)
    pd.testing.assert_frame_equal(result.to_frame(), expected)
    pd.testing.assert_index_equal(result.forecast(2).to_frame().index, pd.Index([2010, 2015], name="year"))


def test_arguments_may_name_columns():
    t, R, u = np.array([0.0, 1, 3, 4, 9]), np.arange(1.0, 6), values(5) ** 2
    table = pd.DataFrame({"t": t, "x": values(5), "noise": R, "push": u})
    result = kalman.smooth(table, MOTION, times="t", R="noise", u="push")
    assert_array_equal(result.mean, kalman.smooth(values(5), MOTION, times=t, R=R, u=u).mean)


def test_a_column_of_timestamps_is_the_times():
    table = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"]), "x": values(3)})
    assert kalman.loglik(table, LEVEL) == kalman.loglik(values(3), LEVEL, times=[0, 1, 3])


def test_iso_dates_as_a_file_reader_leaves_them_are_timestamps():
    table = pd.DataFrame({"month": ["2024-01", "2024-02", "2024-04"], "x": values(3)})
    for y in table, table.set_index("month"):
        assert kalman.loglik(y, LEVEL) == kalman.loglik(values(3), LEVEL, times=[0, 1, 3])


def test_a_fitted_model_keeps_its_unit(resolution):
    y = pd.Series(values(43), INDEXES["B"].as_unit(resolution))
    for model in kalman.smooth(y).model, kalman.smooth(y, Model(models.Level(), observe.Normal())).model:
        assert model.unit == "B"
        assert kalman.loglik(y.iloc[::5], model) == kalman.loglik(y.to_numpy()[::5], model, times=np.arange(0, 43, 5))


def test_results_outlive_changes_to_the_table():
    y = pd.Series(values(5), INDEXES["D"][:5])
    result, expected = kalman.smooth(y, LEVEL), kalman.smooth(values(5), LEVEL).innovation.mean
    y.iloc[:], y.index.name = 0.0, "other"
    assert_array_equal(result.innovation.mean, expected)
    assert result.to_frame().index.name == "when"


DAYS = pd.date_range("2024-01-04", periods=3)


@pytest.mark.parametrize(
    ("y", "model", "keywords", "message"),
    [
        (pd.Series(values(3), DAYS[::-1]), LEVEL, {}, "backwards, but row 1"),
        (pd.Series(values(3), pd.to_datetime(["2024-01-01", None, "2024-01-03"])), LEVEL, {}, "row 1 is NaT"),
        (pd.Series(values(3), DAYS), level("B"), {}, "in row 2, the time is 2024-01-06"),
        (pd.Series(values(3), DAYS), level("fortnight"), {}, "unit must be"),
        (pd.Series(values(3), DAYS), LEVEL, {"R": pd.Series([1, 2, 3], DAYS.shift(1))}, "R lacks 1 of the 3 rows of y"),
        (pd.DataFrame({"x": [1, "two", 3]}), LEVEL, {}, "in row 1, column 'x' of y.*'two'"),
        (pd.DataFrame({"x": values(3)}), LEVEL, {"times": "t"}, "times='t' must name a column"),
        (pd.DataFrame({"x": values(3), "a": DAYS, "b": DAYS}), LEVEL, {}, "pick one as times="),
        (values(3), LEVEL, {"by": "id"}, "must be a pandas"),
    ],
)
def test_mistakes_are_named(y, model, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kalman.smooth(y, model, **keywords)


def test_a_notebook_shows_names_as_text():
    model = Model(models.Regression(pd.DataFrame({"<b>x</b>": values(3)})), observe.Normal(1.0))
    shown = kalman.smooth(values(3), model)._repr_html_()
    assert "&lt;b&gt;x" in shown and "<b>" not in shown


def test_arrays_never_import_pandas():
    script = (
        "import sys, numpy as np, kalman; model = kalman.Model(kalman.models.Level(1), kalman.observe.Normal(1));"
        "kalman.smooth([1, 2], model, times=[0, 2]).forecast(2); kalman.smooth(np.ones((2, 3, 1)), model).forecast(1);"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=kalman.__path__[0] + "/..").returncode == 0


@pytest.mark.parametrize(("unit", "cause"), [("B", "counts weekdays"), ("SMS", "must fall on steps")])
def test_a_time_off_the_unit_gives_its_row(unit, cause):
    y = pd.Series(1.0, pd.to_datetime(["2024-02-01", "2024-02-15", "2024-02-17"]))
    with pytest.raises(ValueError, match="in row 2, the time is 2024-02-17") as caught:
        kalman.filter(y, kalman.Model(kalman.models.Level(1.0), kalman.observe.Normal(1.0), unit=unit))
    assert caught.value.row == 2 and cause in caught.value.cause
