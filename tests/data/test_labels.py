"""Labelled inputs give what the same numbers give as arrays in y's order, however they are arranged."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.data import inputs
from kalman.data.regressors import one_row_of_regressors

RNG = np.random.default_rng(7)
T, ALL = 20, 24
DAYS = pd.date_range("2024-03-20", periods=ALL, tz="Europe/Paris", name="day")
X = pd.DataFrame(RNG.normal(size=(ALL, 2)), DAYS, ["heat", "rain"])
Y = (2 * X.heat - X.rain + RNG.normal(size=ALL)).rename("y")[:T]
SIZES = pd.DataFrame(RNG.integers(3, 30, (ALL, 3)), DAYS, ["a", "b", "c"])
COUNTS = pd.DataFrame(RNG.integers(0, 4, (T, 3)), DAYS[:T], ["a", "b", "c"])
INDEXES = {
    "zoned": DAYS,
    "seconds": DAYS.tz_localize(None).as_unit("s"),
    "periods": pd.period_range("2020-01", periods=ALL, freq="M"),
    "durations": pd.timedelta_range("0s", periods=ALL, freq="h"),
    "text dates": DAYS.strftime("%Y-%m-%d"),
    "years": pd.Index(range(1990, 1990 + ALL), name="year"),
    "row numbers": pd.RangeIndex(ALL),
}


def shuffled(table):
    return table.sample(frac=1, random_state=1)


def regression(X, noise=1.0, **options):
    dynamics = models.Level(0.1) + models.Regression(X, **options)
    return Model(dynamics, observe.Normal(noise), Gaussian(np.zeros(3), 4.0))


def same(result, expected):
    assert_allclose(result.signal.mean.squeeze(), expected.signal.mean.squeeze(), rtol=1e-9)
    assert_allclose(result.expected.std.squeeze(), expected.expected.std.squeeze(), rtol=1e-9)


PLAIN = regression(X.to_numpy()[:T])


def plain():
    return kalman.smooth(Y.to_numpy(), PLAIN)


def plain_forecast():
    return plain().forecast(4, X=X.to_numpy()[T:])


@pytest.mark.parametrize("arrange", [shuffled, pd.DataFrame])
@pytest.mark.parametrize("name", INDEXES)
def test_regressors_go_by_row_label_and_serve_the_forecast(name, arrange):
    index = INDEXES[name]
    y, table = Y.set_axis(index[:T]), arrange(X.set_axis(index))
    result = kalman.smooth(y, regression(table))
    same(result, plain())
    same(result.forecast(4), plain_forecast())
    same(result.forecast(4, X=table[["rain", "heat"]]), plain_forecast())
    same(kalman.smooth(y, regression(2, names=["heat", "rain"]), X=table[["rain", "heat"]]), plain())
    with pytest.raises(ValueError, match="X lacks 1 of the 5 rows of the forecast"):
        result.forecast(5)
    with pytest.raises(ValueError, match="X lacks 1 of the 20 rows of y.*to_numpy"):
        kalman.smooth(y, regression(table.drop(index[3])))


def test_coefficients_are_those_of_least_squares():
    result = kalman.smooth(Y, Model(models.Regression(shuffled(X)), observe.Normal(1.0)))
    assert_allclose(result.mean[-1], np.linalg.lstsq(X[:T], Y)[0])


def test_every_verb_goes_by_label():
    model, y = regression(shuffled(X).tz_convert("UTC")), Y.to_numpy()
    same(kalman.filter(Y, model), kalman.filter(y, PLAIN))
    same(kalman.smooth(y, model, times=DAYS[:T]), plain())
    same(kalman.smooth(Y.reset_index(), model).forecast(2).forecast(2), second_half_of_forecast())
    assert kalman.loglik(Y, model) == pytest.approx(plain().loglik)
    assert_allclose(kalman.changepoints(Y, model).to_frame(), kalman.changepoints(y, PLAIN).to_frame())
    drawn = kalman.simulate(model, rng=0, times=DAYS[:T])
    assert_allclose(drawn.observations, kalman.simulate(PLAIN, T, 0).observations)
    assert_allclose(kalman.smooth(Y, model).components["regression"].mean, plain().components["regression"].mean)
    expected = kalman.fit(y, regression(X.to_numpy()[:T], None, q=None))
    fit = kalman.fit(Y, regression(shuffled(X), None, q=None))
    assert fit.loglik == pytest.approx(expected.loglik)
    assert kalman.loglik(Y, fit.model) == pytest.approx(expected.loglik)


def second_half_of_forecast():
    return plain().forecast(2, X=X.to_numpy()[T : T + 2]).forecast(2, X=X.to_numpy()[T + 2 :])


def test_tables_that_differ_between_models_are_never_shared():
    def scaled(size):
        return regression(size * shuffled(X))

    with pytest.raises(ValueError, match="X differs from one model to the next"):
        kalman.fit(Y, scaled, start={"size": 1.0})
    with pytest.raises(ValueError, match="X differs from one model to the next"):
        kalman.MultipleModels([scaled(1), scaled(2)], 0.9).filter(Y)
    options = {"start": {"size": 1.0}, "bounds": {"size": (0.01, 10)}}
    for table, array in [
        (lambda size: regression(size * X[:T]), lambda size: regression(size * X.to_numpy()[:T])),
        (lambda size: regression(shuffled(X), size), lambda size: regression(X.to_numpy()[:T], size)),
    ]:
        assert kalman.fit(Y, table, **options).params == pytest.approx(kalman.fit(Y, array, **options).params)


def test_columns_of_X_go_by_name():
    result, ahead = kalman.smooth(Y, regression(X[:T])), X[T:].reset_index(drop=True)
    for table in ahead[["rain", "heat"]].assign(other="text"), pd.DataFrame(ahead.to_numpy()):
        same(result.forecast(4, X=table), plain_forecast())
    renamed = kalman.smooth(Y, regression(X[:T], names=["h", "r"]))
    for table in ahead[["rain", "heat"]], ahead.set_axis(["h", "r"], axis=1)[["r", "h"]]:
        same(renamed.forecast(4, X=table), plain_forecast())
    same(plain().forecast(4, X=ahead), plain_forecast())
    with pytest.raises(ValueError, match="'rain' cannot be matched.*to_numpy"):
        result.forecast(4, X=ahead.rename(columns={"rain": "snow"}))
    table, named = X[:T].assign(y=Y), regression(2, names=["heat", "rain"])
    same(kalman.smooth(table, named, X=["rain", "heat"]), plain())
    same(kalman.smooth(table, regression(2, names=["h", "r"]), X=["heat", "rain"]), plain())


def test_several_regressions():
    def model(heat, rain):
        return dataclasses.replace(
            PLAIN, dynamics=models.Level(0.1) + models.Regression(heat) + models.Regression(rain)
        )

    result = kalman.smooth(Y, model(shuffled(X.heat), X.rain[::-1]))
    same(result.forecast(4), plain_forecast())
    mixed = kalman.smooth(Y, model(X.heat.to_numpy()[:T], shuffled(X.rain)))
    same(mixed.forecast(4, X=X[["rain", "heat"]]), plain_forecast())
    with pytest.raises(ValueError, match="part of the model's X has 20 rows"):
        mixed.forecast(4)


def test_one_row_of_regressors():
    row = pd.Series({"note": "wet", "rain": 2.0, "heat": 1.0})
    assert_array_equal(one_row_of_regressors(row, regression(X)), [1, 2])
    assert_array_equal(one_row_of_regressors(pd.Series([1.0, 2.0]), regression(X)), [1, 2])
    with pytest.raises(ValueError, match="'heat' cannot be matched"):
        one_row_of_regressors(row.drop("heat"), regression(X))


def test_a_default_index_beside_another_kind_goes_by_position():
    numbered = X[:T].reset_index(drop=True)
    for y in Y, Y.set_axis(INDEXES["years"][:T]), Y.to_numpy():
        same(kalman.smooth(y, regression(numbered)), plain())
    same(kalman.smooth(Y.reset_index(drop=True), regression(X[:T])), plain())
    table = X.assign(y=Y).reset_index()
    result = kalman.smooth(table[["day", "y"]][:T], regression(numbered))
    same(result.forecast(4, X=table[["heat", "rain"]][T:]), plain_forecast())
    same(result.forecast(4, X=shuffled(table).reset_index(drop=True)), plain_forecast())


@pytest.mark.parametrize(
    ("y", "table", "message"),
    [
        (Y, pd.concat([X, X]), "more than once"),
        (Y, X.tz_localize(None), "lacks 20 of the 20 rows"),
        (Y, X[:T].set_axis(range(5, 25)), "lacks 20 of the 20 rows"),
        (Y.set_axis(range(20, 40)), X[:T].reset_index(drop=True), "lacks 20 of the 20 rows"),
        (Y.set_axis([0, 1] * 10), X[:2].set_axis([1, 0]), "row numbers repeat"),
        (Y, X.set_index(["heat", "rain"], drop=False), "has the levels"),
    ],
)
def test_what_cannot_be_matched_is_refused(y, table, message):
    with pytest.raises(ValueError, match=f"{message}.*by position"):
        kalman.smooth(y, regression(table))


def test_control_times_and_noise_go_by_label():
    model = Model(models.ConstantVelocity(1, 0.1), observe.Normal(), Gaussian([0, 0], 1.0))
    table = pd.DataFrame({"times": np.arange(ALL) ** 1.5, "u": X.heat, "R": SIZES.a, "offset": X.rain}, DAYS)
    for index in DAYS, pd.Index(list("abcdefghijklmnopqrstuvwx")), pd.Index(RNG.permutation(ALL)):
        result = kalman.smooth(Y.set_axis(index[:T]), model, **shuffled(table.set_axis(index)))
        same(result, kalman.smooth(Y.to_numpy(), model, **{name: table[name].to_numpy()[:T] for name in table}))
    table, model = table.drop(columns="times"), dataclasses.replace(model, unit="D")
    result = kalman.smooth(Y, model, **table)
    same(result.forecast(4, **shuffled(table)), result.forecast(4, **{k: table[k].to_numpy()[T:] for k in table}))


def counting(sensor):
    return Model(models.Linear(np.eye(3), 0.01), sensor, Gaussian(np.zeros(3), 1.0))


@pytest.mark.parametrize(
    ("kind", "name"), [(observe.Poisson, "exposure"), (observe.Binomial, "trials"), (observe.Poisson, "offset")]
)
def test_a_value_for_each_column_goes_by_label(kind, name):
    sizes = SIZES / 30 if name == "offset" else SIZES
    expected = kalman.smooth(COUNTS.to_numpy(), counting(kind()), **{name: sizes.to_numpy()[:T]})
    table = shuffled(sizes)[["c", "a", "b"]]
    same(kalman.smooth(COUNTS, counting(kind()), **{name: table}), expected)
    own = kalman.smooth(COUNTS, counting(kind(**{name: table})))
    same(own, expected)
    same(own.forecast(4), expected.forecast(4, **{name: sizes.to_numpy()[T:]}))
    same(kalman.smooth(COUNTS, counting(kind(**{name: sizes[["c", "a", "b"]][:T]}))), expected)
    constant = kalman.smooth(COUNTS, counting(kind(**{name: sizes.to_numpy()[0]})))
    same(kalman.smooth(COUNTS, counting(kind(**{name: sizes.iloc[0][::-1]}))), constant)
    same(kalman.smooth(COUNTS, counting(kind()), **{name: sizes.iloc[0][::-1]}), constant)
    with pytest.raises(ValueError, match="'b' cannot be matched"):
        kalman.smooth(COUNTS, counting(kind()), **{name: table.rename(columns={"b": "z"})})


def test_one_of_several_sensors_has_labels():
    def model(exposure):
        sensors = [observe.Poisson(2.0, H=[1, 0, 0]), observe.Poisson(exposure, H=np.eye(3)[1:])]
        return counting(sensors)

    expected = kalman.smooth(COUNTS.to_numpy(), model(SIZES.to_numpy()[:T, 1:]))
    same(kalman.smooth(COUNTS, model(shuffled(SIZES[["c", "b"]]))), expected)


@pytest.mark.parametrize("dtype", ["int64", "Int64"])
def test_a_context_goes_by_label_and_keeps_its_integers(dtype):
    context = inputs.gather(Y, PLAIN, None, None, None, {"context": shuffled(SIZES.a.astype(dtype))}).items[0]
    assert_array_equal(context.series.rows["context"], SIZES.a.to_numpy()[:T], strict=True)


SHOPS = pd.concat({"north": X, "south": X[::-1].set_axis(DAYS)}, names=["shop"])
SALES = pd.concat({"north": Y, "south": 2 * Y[:-2]}, names=["shop"]).reset_index()


@pytest.mark.parametrize("layout", ["columns", "index"])
@pytest.mark.parametrize("table", [SHOPS, SHOPS.swaplevel(), SHOPS.rename_axis([None, None]), X])
def test_a_long_table_takes_rows_by_key_and_time(table, layout):
    y = shuffled(SALES if layout == "columns" else SALES.set_index(["shop", "day"]))
    own = kalman.smooth(y, regression(shuffled(table)), by="shop")
    backwards = shuffled(table)[["rain", "heat"]]
    given = kalman.smooth(y, regression(2, names=["heat", "rain"]), by="shop", X=backwards)
    for many, ahead in (own, own.forecast(2)), (given, given.forecast(2, X=backwards)):
        for shop, rows in SALES.groupby("shop"):
            values = (X if table is X else SHOPS.loc[shop]).to_numpy()
            expected = kalman.smooth(rows.y.to_numpy(), regression(values[: len(rows)]))
            same(many[shop], expected)
            same(ahead[shop], expected.forecast(2, X=values[len(rows) :][:2]))


@pytest.mark.parametrize("name", [None, "id"])
def test_a_long_table_takes_rows_by_its_own_index(name):
    table = SALES.join(SHOPS, on=["shop", "day"]).rename_axis(name)
    y, regressors = table[["y"]], shuffled(table[["heat", "rain"]])
    many = kalman.smooth(y, regression(regressors), by=shuffled(table.shop))
    same(many["north"], plain())
    with pytest.raises(ValueError, match="only for its own rows"):
        many["north"].forecast(1)  # The next row number is the other shop's.
    dated = kalman.smooth(table[["shop", "day", "y"]], regression(regressors), by="shop")
    ahead = dated.forecast(2, X=SHOPS.reset_index())
    same(ahead["north"], plain().forecast(2, X=X.to_numpy()[T : T + 2]))


def test_a_long_table_with_an_index_of_years():
    years = INDEXES["years"]
    y = SALES.drop(columns="day").set_axis(years[SALES.groupby("shop").cumcount()])
    many = kalman.smooth(y, regression(shuffled(X.set_axis(years))), by="shop")
    same(many.forecast(4)["north"], plain_forecast())


def test_a_long_table_with_numeric_times():
    numbered = SHOPS.rename(index=dict(zip(DAYS, range(ALL), strict=True)), level="day")
    y = SALES.assign(day=SALES.groupby("shop").cumcount())
    many = kalman.smooth(y, regression(shuffled(numbered)), by="shop", times="day")
    same(many.forecast(4)["north"], plain_forecast())


def test_an_array_of_series_shares_a_labelled_table():
    y, named = np.stack([Y, Y, Y])[:, :, None], regression(2, names=["heat", "rain"])
    many = kalman.smooth(y, regression(shuffled(X)), times=DAYS[:T])
    same(many.forecast(4)[2], plain_forecast())
    same(kalman.smooth(y, named, times=DAYS[:T], X=shuffled(X)[["rain", "heat"]])[1], plain())
    same(kalman.smooth(y, named, X=X[["rain", "heat"]][:T])[1], plain())
    wide = np.arange(1.0, 13).reshape(3, 4)
    assert_array_equal(many.forecast(4, R=pd.DataFrame(wide)).interval(), many.forecast(4, R=wide).interval())


def test_an_array_of_series_goes_by_the_name_of_its_numeric_times():
    y, years = np.stack([Y, Y, Y])[:, :, None], INDEXES["years"]
    table, named = shuffled(X.set_axis(years)), regression(2, names=["heat", "rain"])
    for model, rows in (named, {"X": table}), (regression(table), {}):
        many = kalman.smooth(y, model, times=years[:T], **rows)
        same(many[1], plain())
        same(many.forecast(4, **rows)[2], plain_forecast())


@pytest.mark.parametrize("name", [*INDEXES, "keys"])
def test_labels_outlast_a_file_and_a_pickle(name, tmp_path):
    index = pd.MultiIndex.from_product([["p", "q"], np.arange(12) / 2]) if name == "keys" else INDEXES[name]
    y, table = Y.set_axis(index[:T]), shuffled(X.set_axis(index))
    model = dataclasses.replace(regression(table), observation=observe.Normal(1.0, offset=table.heat))
    expected = kalman.smooth((Y - X.heat[:T]).to_numpy(), PLAIN)
    kalman.save(model, tmp_path / "model.json")
    for revived in kalman.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_allclose(kalman.smooth(y, revived).mean, expected.mean, rtol=1e-9)


def test_labels_belong_to_the_numbers_that_came_with_them():
    table = shuffled(X)
    model = regression(table)
    table.iloc[:], table.index = 0.0, DAYS
    same(kalman.smooth(Y, model), plain())
    level, part = model.dynamics.parts
    replaced = dataclasses.replace(model, dynamics=level + dataclasses.replace(part, X=X.to_numpy()[:T]))
    same(kalman.smooth(Y, replaced), plain())
