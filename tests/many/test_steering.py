"""Gates with hindsight, heavy tails and openings give each of many series what it gets alone, in compiled code."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.many import batch, judging
from kalman.many.estimates import Estimates

LEVEL, SEASON = models.Level(0.05), models.Level(0.02) + models.Seasonal(4, 0.001)
HARMONICS = models.Level(0.01) + models.Seasonal(30.5, 1e-4, harmonics=2)
JUDGED = {
    "gate": (Model(SEASON, observe.Normal(1.0)), {"gate": 0.99}),
    "gate with a prior": (Model(LEVEL, observe.Normal(1.0), Gaussian(8.0, 4.0)), {"gate": 0.999}),
    "gate on one of two": (Model(LEVEL, [observe.Normal(1.0), observe.Normal(2.0)]), {"gate": [0.99, None]}),
    "gate on logarithms": (Model(LEVEL, observe.LogNormal(0.02)), {"gate": 0.99}),
    "gate on counts": (Model(models.Level(0.002), observe.Poisson()), {"gate": 0.99}),
    "heavy tails": (Model(SEASON, observe.StudentT(3, 1.0)), {}),
    "heavy tails and a gate": (Model(LEVEL, observe.StudentT(4, 1.0)), {"gate": 0.999}),
}


def readings(model, hard=True):
    """Series with isolated outliers and gaps. If `hard`, the first have a jump, a burst and a bad first reading."""
    rng = np.random.default_rng(0)
    y = 8 + rng.normal(0, 0.1, (8, 50, 1)).cumsum(axis=1) + rng.normal(0, 0.6, (8, 50, len(model.sensors)))
    y[1::2][rng.random(y[1::2].shape) < 0.15] = np.nan
    y[2:, [17, 31], 0] += 25
    y[4, -1, 0] = y[4, 40, 0] = 30
    if hard:
        y[0, 25:] += 30
        y[1, 20:26, 0] += 20
        y[5, 0, 0] = 30
    return y.round() if isinstance(model.observation, observe.Poisson) else y


def check_same(many, each, join=np.array):
    for name in ("mean", "std"):
        assert_allclose(getattr(many, name), join([getattr(one, name) for one in each]), rtol=1e-6, atol=1e-7)
    assert_allclose(many.loglik, [one.loglik for one in each], rtol=1e-7)
    assert_array_equal(many.rejected, join([one.rejected for one in each]))
    assert_array_equal(many.times, join([one.times for one in each]))
    for name in ("signal", "predicted"):
        assert_allclose(getattr(many, name).std, join([getattr(one, name).std for one in each]), rtol=1e-5)


@pytest.fixture
def nothing_alone(monkeypatch):
    monkeypatch.setattr(batch, "infer", None)
    monkeypatch.setattr(Estimates, "_result", None)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("case", JUDGED)
def test_outliers_bursts_and_jumps(case, verb):
    model, options = JUDGED[case]
    y = readings(model)
    many, each = verb(y, model, **options), [verb(series, model, **options) for series in y]
    assert many.rejected.any() == bool(options)
    check_same(many, each)
    check_same(many.forecast(2), [one.forecast(2) for one in each])
    assert_allclose(many.forecast(2).interval()[1], [one.forecast(2).interval()[1] for one in each], rtol=1e-6)


@pytest.mark.parametrize("case", JUDGED)
def test_isolated_outliers_take_no_python_for_each_series(case, nothing_alone, monkeypatch):
    model, options = JUDGED[case]
    monkeypatch.setattr(judging, "Streaks", None)
    many = kalman.smooth(readings(model, hard=False), model, **options)
    assert not many.errors and np.isfinite(many.predicted.mean[:, -1]).all() and np.isfinite(many.times).all()
    for each in (many, many.forecast(3)):
        assert np.isfinite(each.sample(2)).all()
        assert isinstance(model.observation, observe.Poisson) or np.isfinite(each.simulate(2)).all()


@pytest.mark.parametrize("case", ["gate", "gate on logarithms", "heavy tails and a gate"])
def test_a_ragged_table_with_a_series_that_fails(case):
    model, options = JUDGED[case]
    each = [series[:rows, 0] for series, rows in zip(readings(model), [50, 41, 1, 35, 50, 20, 3, 9], strict=True)]
    each[-1][4] = -1.0 if case == "gate on logarithms" else np.inf
    table = pd.concat([pd.DataFrame({"id": b, "y": y}) for b, y in enumerate(each)], ignore_index=True)
    alone = [kalman.smooth(y, model, **options) for y in each[:-1]]
    many = kalman.smooth(table.y[table.id < 7], model, by=table.id[table.id < 7], **options)
    check_same(pickle.loads(pickle.dumps(many)), alone, np.concatenate)
    with ThreadPoolExecutor(1) as executor:
        for where in (None, executor):
            with pytest.warns(UserWarning, match="1 of 8 series failed"):
                spoilt = kalman.smooth(table.y, model, by=table.id, executor=where, **options)
            assert_allclose(spoilt.loglik, [*many.loglik, np.nan])
            assert_array_equal(spoilt.rejected, [*many.rejected, *[False] * 9])
            assert_array_equal(np.isnan(spoilt.simulate(1)[0, -10:]).ravel(), [False, *[True] * 9])


@pytest.mark.parametrize(
    ("dynamics", "rate"),
    [
        (LEVEL, 0.3),
        (SEASON, 0.7),
        (models.Trend(0.02, 1e-4) + models.Seasonal(12, 0.0), 8.0),
        (HARMONICS, 8.0),
        (LEVEL + models.Regression(1), 2.0),
    ],
)
def test_the_first_counts_with_no_prior(dynamics, rate, monkeypatch):
    rng, model = np.random.default_rng(1), Model(dynamics, observe.Poisson())
    y, X = rng.poisson(rate, (8, 45, 1)).astype(float), rng.normal(size=(8, 45, 1))
    y[::2][rng.random(y[::2].shape) < 0.15], y[1, :6], X[2, :9] = np.nan, 0.0, 0.0
    rows = {"X": X} if model.structure().regressors else {}
    each = [kalman.filter(y[b], model, **{name: X[b] for name in rows}) for b in range(len(y))]
    if dynamics is not HARMONICS:  # Its first rows barely tell its states apart, so it is handed back.
        monkeypatch.setattr(batch, "infer", None)
    check_same(kalman.filter(y, model, **rows), each)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("case", ["gate", "gate on counts", "heavy tails"])
def test_draws_have_the_smoothers_moments(case, verb):
    model, options = JUDGED[case]
    y = readings(model)[:4]
    many, smoothed = verb(y, model, **options), kalman.smooth(y, model, **options)
    scores = (many.sample(1500, 0) - smoothed.mean[:, None]) / smoothed.std[:, None]
    assert np.abs(scores.mean(axis=1)).max() < 0.12 and np.abs(scores.std(axis=1) - 1).max() < 0.09
    if case != "gate on counts":
        draws, (low, high) = many.simulate(1500, 0), smoothed.interval(0.8)
        assert np.abs(((draws > low[:, None]) & (draws < high[:, None])).mean(axis=1) - 0.8).max() < 0.05


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_forecasts_of_sparse_counts_keep_their_skew_through_a_pickle(verb):
    model, y = Model(LEVEL, observe.Poisson()), np.random.default_rng(2).poisson(0.5, (3, 20, 1)).astype(float)
    y[1, 3] = -1.0
    with pytest.warns(UserWarning, match="1 of 3 series failed"):
        ahead = pickle.loads(pickle.dumps(verb(y, model).forecast(2, exposure=[1.0, 5.0])))
    for b in (0, 2):
        wanted = verb(y[b], model).forecast(2, exposure=[1.0, 5.0]).table()
        assert_allclose(ahead.table().loc[b], wanted, rtol=1e-6)


def test_a_vague_rotation_with_a_late_first_reading_is_turned_as_it_is_alone():
    up, north = np.array([0.0, 0.0, 1.0]), np.array([1.0, 0.0, 0.0])
    sensors = [observe.Direction(up, 1e-3), observe.Direction(north, 1e-3)]
    model = Model(models.Attitude(1e-4, 1e-6), sensors, Gaussian(np.zeros(6), [10.0] * 3 + [1e-4] * 3))
    y, u = np.tile([0.0, 1.0, 0.0, 0.0, 0.0, 1.0], (2, 12, 1)), np.full((2, 12, 3), 0.01)
    y[0, :4] = np.nan
    each = [kalman.smooth(series, model, u=u[0]).mean for series in y]
    assert_allclose(kalman.smooth(y, model, u=u).mean, each, atol=1e-9)


@pytest.mark.parametrize("days", [np.arange(12), np.arange(12) ** 2])
def test_times_count_from_each_series_own_first_timestamp(days):
    stamps = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"id": np.repeat([0, 1, 2], [5, 1, 6]), "t": stamps, "y": np.arange(12.0)})
    many = kalman.smooth(table, Model(LEVEL, observe.Normal(1.0), unit="h"), times="t", by="id")
    assert_array_equal(many.times, 24.0 * (days - days[[0, 5, 6]].repeat([5, 1, 6])))
    assert_array_equal(many.forecast(2, dt=1).times, [one.forecast(2, dt=1).times for one in many])
