"""Whatever stays in the compiled loop over many series equals each series run alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.many import batch

SEASON = models.Level(0.02) + models.Seasonal(4, 0.01)
TURN = Model(
    models.CoordinatedTurn(0.1, 1e-4), observe.RangeBearing([1.0, 1e-4]), Gaussian([200, 5, 90, 0, 0.05], 0.01)
)
PLAIN = Model(
    models.Nonlinear(lambda x, dt: 0.9 * x + np.sin(x), 0.1), observe.Normal(0.5, H=lambda x: x**3), Gaussian(2.0, 0.1)
)
START = Gaussian([1.5, 0, 0, 0], 0.3)
CASES = {
    "gaussian": (Model(SEASON, observe.Normal(1.0), START), {}),
    "no prior": (Model(SEASON, observe.Normal(1.0)), {}),
    "logarithm": (Model(SEASON, observe.LogNormal(0.1)), {}),
    "poisson": (Model(SEASON, observe.Poisson(), START), {}),
    "poisson with no prior": (Model(SEASON, observe.Poisson()), {}),
    "binomial beside gaussian": (Model(SEASON, [observe.Binomial(9), observe.Normal(1.0)], START), {}),
    "heavy tails": (Model(SEASON, observe.StudentT(3, 0.5)), {}),
    "gate": (Model(SEASON, observe.Normal(1.0), START), {"gate": 0.9}),
    "compiled functions": (TURN, {}),
    "plain functions": (PLAIN, {"method": "iterated"}),
}


def fleet(model, gaps):
    rng = np.random.default_rng(0)
    source = Model(model.dynamics, model.observation, model.prior or START)
    y = np.array([kalman.simulate(source, 30, rng).observations for _ in range(7)])
    y[rng.random(y.shape[:2]) < gaps] = np.nan
    return y


def check_same(many, each):
    for name in ("mean", "cov", "loglik"):
        assert_allclose(getattr(many, name), [getattr(one, name) for one in each], rtol=1e-7, atol=1e-8)
    for name in ("signal", "expected", "predicted"):
        for half in ("mean", "std"):
            wanted = [getattr(getattr(one, name), half) for one in each]
            assert_allclose(getattr(getattr(many, name), half), wanted, rtol=1e-6, atol=1e-7)
    for name, part in many.components.items():
        assert_allclose(part.std, [one.components[name].std for one in each], rtol=1e-6, atol=1e-7)
    assert_array_equal(many.rejected, [one.rejected for one in each])
    assert_array_equal(many.times, [one.times for one in each])


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("case", CASES)
def test_estimates_and_their_forecasts(case, verb, gaps):
    model, options = CASES[case]
    y = fleet(model, gaps)
    many, each = verb(y, model, **options), [verb(series, model, **options) for series in y]
    check_same(many, each)
    check_same(many.forecast(3), [one.forecast(3) for one in each])
    check_same(many.forecast(2).forecast(2), [one.forecast(2).forecast(2) for one in each])
    assert_allclose(kalman.loglik(y, model, **options), [kalman.loglik(series, model, **options) for series in y])


@pytest.mark.parametrize(
    ("case", "verb"),
    [("poisson with no prior", kalman.smooth), ("gate", kalman.filter), ("compiled functions", kalman.smooth)],
)
def test_no_series_is_run_alone(case, verb, monkeypatch):
    model, options = CASES[case]
    y = fleet(model, 0.2)
    monkeypatch.setattr(batch, "infer", None)
    assert not verb(y, model, **options).errors


def test_series_of_counts_that_have_no_mode_or_are_impossible_spoil_no_other():
    model, y = CASES["poisson with no prior"][0], fleet(CASES["poisson"][0], 0.0)
    y[1, ::4], y[2, 5] = 0.0, -1.0
    with pytest.warns(UserWarning, match="series 2: in row 5"):
        many = kalman.smooth(y, model)
    for b in (0, 1, 3):
        assert_allclose(many.mean[b], kalman.smooth(y[b], model).mean, atol=1e-7)


def test_forecasts_go_on_from_each_series_own_end():
    rng, model = np.random.default_rng(1), Model(models.Trend(0.1, 0.01), observe.Normal(1.0), unit="D")
    ends = {"a": 20, "b": 20, "c": 13, "short": 1, "also short": 1, "bad": 9}
    months = pd.date_range("2024-01-31", periods=20, freq="ME")
    table = pd.concat(pd.DataFrame({"id": key, "t": months[:k], "y": rng.normal(size=k)}) for key, k in ends.items())
    table = table.reset_index(drop=True)
    table.loc[len(table) - 1, "y"] = np.inf
    with pytest.warns(UserWarning, match="bad"):
        many = kalman.filter(table, model, times="t", by="id")
        ahead = pickle.loads(pickle.dumps(many.forecast(3, R=[1.0, 2.0, 3.0])))
    assert list(ahead.errors) == ["bad"] and np.isnan(ahead.mean[-1]).all()
    for position, key in enumerate(list(ends)[:-1]):
        wanted = many[key].forecast(3, R=[1.0, 2.0, 3.0])
        assert_allclose(ahead.interval()[1][position], wanted.interval()[1])
        pd.testing.assert_frame_equal(ahead[key].table(), wanted.table())


def test_forecasts_take_each_series_own_controls():
    rng, model = np.random.default_rng(2), Model(models.ConstantVelocity(1, 0.1), observe.Normal(1.0))
    y, u = rng.normal(size=(5, 10, 1)), rng.normal(size=(5, 4, 1))
    ahead = kalman.smooth(y, model).forecast(4, u=u, dt=0.5)
    assert_allclose(
        ahead.mean, [kalman.smooth(a, model).forecast(4, u=b, dt=0.5).mean for a, b in zip(y, u, strict=True)]
    )


@pytest.mark.parametrize("case", ["gaussian", "no prior", "compiled functions"])
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_samples_have_the_smoothers_moments_and_are_independent(case, gaps):
    model = CASES[case][0]
    many = kalman.smooth(fleet(model, gaps), model)
    for each in (many, many.forecast(4)):
        scores = (each.sample(2000, 0) - each.mean[:, None]) / each.std[:, None]
        assert np.abs(scores.mean(axis=1)).max() < 0.11 and np.abs(scores.std(axis=1) - 1).max() < 0.08
        assert np.abs((scores[1:, :, :1] * scores[:-1]).mean(axis=1)).max() < 0.11


@pytest.mark.parametrize("by", [None, "id", ["site", "id"]])
def test_the_tables_of_forecasts_are_each_series_own(by):
    rng, model = np.random.default_rng(0), Model(models.Trend(0.1, 0.01), observe.Normal(1.0))
    y = rng.normal(size=(4, 9, 1))
    y[2, 3] = np.inf
    if by:
        days = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(36) % 12, "D")
        y = pd.DataFrame({"id": np.repeat(list("dbca"), 9), "site": 7, "flow": y.ravel()}, days.rename("day"))
        y = y.sort_index(kind="stable")[[*np.atleast_1d(by), "flow"]]
    with pytest.warns(UserWarning, match="1 of 4 series failed"):
        ahead = kalman.filter(y, model, by=by).forecast(3, dt=1)
    for read in (lambda each: each.table(0.8), lambda each: each.to_frame()):
        wanted = pd.concat({key: read(each) for key, each in ahead.items()}, names=list(np.atleast_1d(by or "series")))
        pd.testing.assert_frame_equal(read(ahead), wanted)


@pytest.mark.parametrize("sensor", [observe.Normal(1.0), observe.Poisson()])
@pytest.mark.parametrize("name", ["offset", "X"])
def test_a_row_whose_signal_is_unknown_draws_nan(name, sensor):
    y, values = np.random.default_rng(0).poisson(3, (3, 8, 1)).astype(float), np.ones((3, 8, 1))
    y[:, 3] = values[:, 3] = np.nan
    dynamics = models.Level(0.1) + models.Regression(1) if name == "X" else models.Level(0.1)
    prior = Gaussian(np.zeros(1 + (name == "X")), 1.0)
    draws = kalman.smooth(y, Model(dynamics, sensor, prior), **{name: values}).simulate(2, 0)
    assert_array_equal(np.isnan(draws), np.isnan(y)[:, None].repeat(2, axis=1))
