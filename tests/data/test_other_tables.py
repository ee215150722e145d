"""polars, Arrow and xarray give what pandas gives, in every call that takes data."""

import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe

RNG = np.random.default_rng(0)
# The days have gaps and cross a clock change, so a call that lost the times or their zone gives other numbers.
STEPS = np.delete(np.arange(44), [5, 6, 7, 20])
DAYS = pd.date_range("2024-03-10", periods=47, tz="Europe/Paris", name="day", unit="us")
PLANS = pd.DataFrame({"day": DAYS, "price": RNG.uniform(4, 6, 47), "advert": RNG.uniform(0, 1, 47)})
SALES = pd.DataFrame({"day": DAYS[STEPS], "sales": RNG.normal(size=40).cumsum() + 9 * (STEPS > 25)})
SALES.loc[3, "sales"] = np.nan
JOINED = SALES.merge(PLANS)
LONG = pd.concat([JOINED.assign(shop="a"), JOINED.assign(shop="b", sales=-JOINED.sales)], ignore_index=True)

LEVEL = Model(models.Level(1.0), observe.Normal(2.0))
PRIOR = Gaussian([0.0], [[9.0]])
PROPER = [Model(models.Level(q), observe.Normal(2.0), prior=PRIOR) for q in (1.0, 9.0)]
EXPLAINED = Model(models.Level(1.0) + models.Regression(2, names=["price", "advert"]), observe.Normal(2.0))
DRIVEN = Model(models.Linear([[1.0]], [[1.0]], B=[[1.0]]), observe.Normal(2.0, H=[[1.0]]), unit="D")

FRAMES = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pl.from_pandas(frame).to_arrow(),
    "batch": lambda frame: pl.from_pandas(frame).to_arrow().to_batches()[0],
    "xarray": lambda frame: frame.set_index(["shop", "day"] if "shop" in frame else "day").to_xarray(),
}
COLUMNS = {
    "polars": pl.from_pandas,
    "arrow": pa.array,
    "chunked": lambda column: pa.chunked_array([pa.array(column)]),
    "xarray": lambda column: xr.DataArray(column.array, dims="row"),
}
CALLS = {
    "filter": lambda to: kalman.filter(to(SALES), LEVEL).mean,
    "smooth": lambda to: kalman.smooth(to(SALES), LEVEL).mean,
    "default": lambda to: kalman.smooth(to(SALES)).mean,
    "loglik": lambda to: kalman.loglik(to(SALES), LEVEL),
    "fit": lambda to: kalman.fit(to(SALES), Model(models.Level(), observe.Normal())).loglik,
    "changepoints": lambda to: kalman.changepoints(to(SALES)).probability,
    "times": lambda to: kalman.smooth(to(JOINED.drop(columns="advert")), LEVEL, times="day", R="price").mean,
    "by": lambda to: kalman.smooth(to(LONG), EXPLAINED, by="shop", X=["advert", "price"]).mean,
    "X": lambda to: kalman.smooth(to(SALES), EXPLAINED, X=to(PLANS[::-1])).mean,
    "R": lambda to: kalman.smooth(to(SALES), LEVEL, R=to(PLANS[["day", "price"]][::-1])).mean,
    "u": lambda to: kalman.filter(to(SALES.assign(day=DAYS[:40])), DRIVEN, u=to(PLANS[["day", "price"]][::-1])).mean,
    "modes": lambda to: kalman.MultipleModels(PROPER, 0.9).smooth(to(SALES)).mean,
    "particles": lambda to: kalman.ParticleFilter(PROPER[0], 200, rng=0).filter(to(SALES)).mean,
    "ensemble": lambda to: kalman.EnsembleFilter(PROPER[0], 50, rng=0).filter(to(SALES)).mean,
    "forecast": lambda to: kalman.smooth(to(SALES), EXPLAINED, X=to(PLANS)).forecast(3, X=to(PLANS[::-1])).signal.mean,
    "forecasts": lambda to: (
        kalman.smooth(to(LONG), EXPLAINED, by="shop", X=["price", "advert"])
        .forecast(3, X=to(pd.concat([PLANS.assign(shop="b", price=1.0), PLANS.assign(shop="a")], ignore_index=True)))
        .signal.mean
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_call_gives_what_pandas_gives(call):
    wanted = CALLS[call](lambda frame: frame.set_index(["shop", "day"] if "shop" in frame else "day"))
    for name, convert in (FRAMES | {"a column of dates": lambda frame: frame}).items():
        assert_array_equal(CALLS[call](convert), wanted, name)


@pytest.mark.parametrize("kind", FRAMES)
def test_times_nulls_and_zones_are_kept(kind):
    result = kalman.smooth(FRAMES[kind](SALES), LEVEL)
    assert_array_equal(result.mean, kalman.smooth(SALES.sales.to_numpy(), LEVEL, times=STEPS).mean)
    ahead = result.forecast(3).table()
    assert list(ahead.index) == list(DAYS[44:]) and str(ahead.index.tz) == "Europe/Paris" and "sales_mean" in ahead


@pytest.mark.parametrize("kind", FRAMES)
def test_compare_takes_them(kind):
    found, wanted = (kalman.compare(y, PROPER[0]) for y in (FRAMES[kind](SALES), SALES))
    assert found.max_difference < 1e-9
    assert_array_equal(found.trials["filter"].mean_difference, wanted.trials["filter"].mean_difference)


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_go_by_position_beside_any_row_numbers(kind):
    to, numbers = COLUMNS[kind], RNG.permutation(40)
    wanted = kalman.smooth(SALES.sales.to_numpy(), LEVEL, times=STEPS, R=JOINED.price.to_numpy()).mean
    for y in (to(SALES.sales), SALES.sales.to_numpy(), SALES.sales.set_axis(numbers)):
        result = kalman.smooth(y, LEVEL, times=to(SALES.day), R=to(JOINED.price))
        assert_array_equal(result.mean, wanted)
    assert list(result.forecast(times=to(PLANS.day[45:])).table().index) == list(DAYS[45:])
    renumbered = JOINED.price.set_axis(numbers)
    assert_array_equal(kalman.smooth(to(SALES.sales), LEVEL, times=STEPS, R=renumbered).mean, wanted)
    by = kalman.loglik(to(LONG.sales), LEVEL, by=to(LONG.shop), times=to(LONG.day))
    assert_allclose(by, kalman.loglik(SALES, LEVEL))
    drawn = kalman.simulate(PROPER[0], rng=0, times=to(SALES.day)).states
    assert_array_equal(drawn, kalman.simulate(PROPER[0], rng=0, times=STEPS).states)


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float32, pl.Decimal(5, 1)])
def test_plain_dates_and_other_numbers(dtype):
    frame = pl.DataFrame(
        {"y": pl.Series([1, None, 4]).cast(dtype), "on": [datetime.date(2024, 1, d) for d in (1, 2, 4)]}
    )
    for table in (frame, frame.to_arrow()):
        assert_array_equal(kalman.smooth(table, LEVEL).mean, kalman.smooth([1, None, 4], LEVEL, times=[0, 1, 3]).mean)


def test_an_input_with_no_times_is_never_cut_to_fit():
    y, R = SALES.dropna(), JOINED.price
    for each in [(pl.from_pandas(y), pl.from_pandas(R)), (y, pl.from_pandas(R)), (pl.from_pandas(y), R)]:
        with pytest.raises(ValueError, match="needs y's 39 rows, but has 40"):
            kalman.smooth(each[0], LEVEL, R=each[1])


def test_a_column_of_vectors_is_an_array():
    pairs = RNG.normal(size=(6, 2))
    both = Model(models.Each(models.Level(1.0), 2), observe.Normal(1.0))
    assert_array_equal(kalman.smooth(pl.Series(pairs), both).mean, kalman.smooth(pairs, both).mean)


@pytest.mark.parametrize("to", [pd.DataFrame, pl.from_pandas, FRAMES["arrow"]])
def test_mistakes_are_named_alike(to):
    with pytest.raises(ValueError, match=r"each of \['day', 'paid'\], so pick one as times="):
        kalman.smooth(to(SALES.assign(paid=SALES.day)), LEVEL)
    with pytest.raises(TypeError, match="column 'note' of y must hold real numbers"):
        kalman.smooth(to(SALES.assign(note="fine")), LEVEL)
    with pytest.raises(ValueError, match="X lacks 1 of the 40 rows"):
        kalman.smooth(to(SALES), EXPLAINED, X=to(PLANS[1:]))
    with pytest.raises(TypeError, match="goes to each call as X="):
        models.Regression(to(PLANS))


def test_regressors_are_matched_by_their_dates_under_any_name():
    wanted = kalman.smooth(JOINED, EXPLAINED, X=["price", "advert"]).mean
    plans = pl.from_pandas(PLANS[::-1].rename(columns={"day": "date"}))
    assert_array_equal(kalman.smooth(SALES.set_index("day").rename_axis(None), EXPLAINED, X=plans).mean, wanted)


def test_a_models_own_tables():
    wanted, own = kalman.smooth(JOINED, EXPLAINED, X=["price", "advert"]).mean, JOINED[["price", "advert"]]
    for X in (FRAMES["xarray"](PLANS[::-1]), pl.from_pandas(own), FRAMES["arrow"](own)):
        model = Model(models.Level(1.0) + models.Regression(X), observe.Normal(2.0))
        assert list(model.names[1:]) == ["price", "advert"]
        assert_array_equal(kalman.smooth(SALES, model).mean, wanted)
    counts = SALES.assign(sales=SALES.sales.abs().round())
    exposed = Model(models.Level(0.1), observe.Poisson(exposure=FRAMES["xarray"](PLANS[::-1]).price))
    plain = Model(models.Level(0.1), observe.Poisson(exposure=JOINED.price.to_numpy()))
    assert_array_equal(kalman.smooth(counts, exposed).mean, kalman.smooth(counts, plain).mean)


CUBE = xr.DataArray(
    RNG.normal(size=(3, 40, 2)),
    {"site": ["a", "b", "c"], "day": DAYS[STEPS], "probe": ["top", "low"], "height": ("site", [1, 2, 3]), "run": 7},
    ("site", "day", "probe"),
    "heat",
)
PAIR = Model(models.Level(1.0), [observe.Normal(2.0), observe.Normal(3.0)])


def test_xarrays_time_may_be_any_dimension():
    wanted = kalman.smooth(CUBE.to_numpy(), PAIR, times=STEPS).mean
    assert_array_equal(kalman.smooth(CUBE.transpose("day", "site", "probe"), PAIR).mean, wanted)
    assert_allclose(kalman.smooth(CUBE[0].T, PAIR).mean, wanted[0])
    assert "top_mean" in kalman.smooth(CUBE[0].T, PAIR).table()
    for cube in (CUBE.transpose("probe", "day", "site"), CUBE.to_dataset("probe")):
        result = kalman.smooth(cube, PAIR, by="site")
        assert result.keys == ["a", "b", "c"]
        assert_allclose(result["b"].mean, wanted[1])


def test_xarrays_keywords_are_matched_by_dimension_and_label():
    R = CUBE**2 + 1
    turned, wanted = R.T[::-1, ::-1, ::-1], kalman.smooth(CUBE.to_numpy(), PAIR, times=STEPS, R=R.to_numpy()).mean
    assert_array_equal(kalman.smooth(CUBE, PAIR, R=turned).mean, wanted)
    assert_allclose(kalman.smooth(CUBE, PAIR, R=turned, by="site")["c"].mean, wanted[2])
    assert_allclose(kalman.smooth(CUBE[2], PAIR, R=turned.sel(site="c")).mean, wanted[2])
    each = np.broadcast_to([[1.0], [2.0], [3.0]], (3, 40))
    wanted = kalman.smooth(CUBE.to_numpy(), PAIR, times=STEPS, R=each).mean
    assert_array_equal(kalman.smooth(CUBE, PAIR, R=CUBE.height[::-1]).mean, wanted)
    assert_allclose(kalman.smooth(CUBE, PAIR, R="height", by="site")["c"].mean, wanted[2])


def test_xarrays_times_may_be_a_coordinate_beside_the_index():
    wanted = kalman.smooth(SALES, LEVEL).mean
    dated = xr.DataArray(SALES.sales.to_numpy(), {"when": ("row", SALES.day.array)}, "row")
    assert_array_equal(kalman.smooth(dated, LEVEL).mean, wanted)
    for name in ("row", "elapsed"):
        counted = xr.DataArray(SALES.sales.to_numpy(), {name: ("row", STEPS)}, "row")
        assert_array_equal(kalman.smooth(counted, LEVEL, times=name).mean, wanted)
        assert_array_equal(kalman.smooth(counted, LEVEL, times=counted[name]).mean, wanted)


def test_the_forecast_of_a_cube_takes_each_series_own_values():
    result, R = kalman.smooth(CUBE[:2], PAIR), RNG.uniform(1, 9, (2, 3))
    labelled = xr.DataArray(R, {"site": ["a", "b"], "day": DAYS[44:]})
    assert_array_equal(result.forecast(3, R=labelled).interval(), result.forecast(3, R=R).interval())


def test_a_keyword_is_turned_as_y_is():
    y = xr.DataArray(RNG.normal(size=(2, 2)), {"year": [2000, 2003]}, ("probe", "year"))
    wanted = kalman.smooth(y.T.to_numpy(), PAIR, times=[0, 3], R=y.T.to_numpy() ** 2).mean
    assert_allclose(kalman.smooth(y, PAIR, times="year", R=y**2).mean, wanted)


def test_xarrays_that_fit_no_table_are_refused():
    with pytest.raises(ValueError, match=r"\['site'\] beside 'day' .* by="):
        kalman.smooth(CUBE.to_dataset("probe"), PAIR)
    with pytest.raises(ValueError, match="timestamps along each of"):
        kalman.smooth(CUBE[0].assign_coords(probe=DAYS[:2].rename("probe")), PAIR)
    with pytest.raises(ValueError, match="lacks y's site a"):
        kalman.smooth(CUBE, PAIR, R=CUBE[1:] ** 2)


def test_arrays_and_pandas_import_none_of_them():
    script = """
import sys, kalman
model = kalman.Model(kalman.models.Level(1.0), kalman.observe.Normal(1.0))
kalman.filter([1.0, 2.0], model, times=[0, 2], R=[1, 2]).forecast(1)
assert "pandas" not in sys.modules
import pandas
kalman.filter(pandas.Series([1.0, 2.0]), model)
assert not {"narwhals", "polars", "xarray"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
