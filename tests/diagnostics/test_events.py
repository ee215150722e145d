"""`diagnose` names each outlier and break once, by its date and with its size."""

import dataclasses
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

T = 120
ROWS = np.arange(T)
LEVEL = Model(models.Level(0.1), observe.Normal(1.0))
CAR = Model(models.ConstantVelocity(2, 0.01), observe.Normal([[1.0, 0.5], [0.5, 1.0]]))


def simulated(model, seed=0, mean=0.0):
    n = model.structure().n
    prior = model.prior or Gaussian(mean * np.eye(n)[0], 0.01)
    y = kalman.simulate(dataclasses.replace(model, prior=prior), T, rng=seed).observations
    return y[:, 0] if y.shape[1] == 1 else y


def found(diagnosis):
    return [(each.name, each.row) for each in diagnosis.outliers + diagnosis.breaks]


def test_the_nile(nile):
    flow = pd.Series(np.asarray(nile), np.arange(1871, 1971))
    diagnosis = kalman.smooth(flow, Model(models.Level(), observe.Normal())).diagnose()
    assert flow.index[np.nanargmax(np.abs(diagnosis.state_residuals))] == 1899
    assert flow.index[np.nanargmax(np.abs(diagnosis.observation_residuals))] == 1913
    assert diagnosis.ok and "a break in level at 1899" in str(diagnosis) and "an outlier at 1913" in str(diagnosis)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
@pytest.mark.parametrize("large", [15.0, 1e5])
def test_sizes_are_those_of_least_squares_and_nothing_is_masked(unit, large):
    dummies = np.column_stack([ROWS == 30, ROWS == 33, ROWS >= 60, ROWS >= 90]) * 1.0
    y = simulated(LEVEL) + dummies @ [large, -9, large, -8]
    diagnosis = kalman.filter(y * unit, Model(models.Level(0.1 * unit**2), observe.Normal(unit**2))).diagnose()
    assert found(diagnosis) == [("y", 30), ("y", 33), ("level", 60), ("level", 90)] and len(diagnosis.findings) == 2
    X, precision = np.column_stack([dummies, np.ones(T)]), np.linalg.inv(np.eye(T) + 0.1 * np.minimum.outer(ROWS, ROWS))
    cov = np.linalg.inv(X.T @ precision @ X)
    sizes, events = (cov @ X.T @ precision @ y)[:4], diagnosis.outliers + diagnosis.breaks
    assert_allclose([each.size / unit for each in events], sizes, rtol=1e-5)
    assert_allclose([each.statistic for each in events], sizes / np.sqrt(cov.diagonal()[:4]), rtol=1e-5)


def test_an_outlier_that_inflates_the_fitted_noise_hides_no_other():
    y = simulated(LEVEL) + 300 * (ROWS == 30) + 12 * (ROWS == 80)
    assert found(kalman.smooth(y, Model(models.Level(), observe.Normal())).diagnose())[:2] == [("y", 30), ("y", 80)]


def test_a_break_in_a_fixed_level_is_the_only_finding():
    model = Model(models.Level(0.0), observe.Normal(1.0))
    diagnosis = kalman.filter(simulated(model) + 3 * (ROWS >= 50), model).diagnose()
    assert found(diagnosis) == [("level", 50)] and len(diagnosis.findings) == 1


@pytest.mark.parametrize("q, R", [(0.1, 0.01), (1e-3, 1.0), (1e-5, 1e-4)])
def test_noise_that_is_too_small_makes_no_events(q, R):
    y, model = simulated(LEVEL), Model(models.Level(q), observe.Normal(R))
    assert not found(diagnosis := kalman.filter(y, model).diagnose()) and "too small" in str(diagnosis)
    assert found(kalman.filter(y + 30 * (ROWS == 70), model).diagnose()) == [("y", 70)]


AIRLINE = Model(models.ARIMA((0, 1, 1), (0, 1, 1, 4), q=1.0, ma=[-0.5], seasonal_ma=[-0.6]), observe.Normal(0.0))
SEASONAL = Model(models.Trend(0.1, 1e-4) + models.Seasonal(12, 0.01), observe.Normal(1.0))
X = np.random.default_rng(0).normal(size=T)
KINDS = {
    "slope": (SEASONAL, 8.0 * (ROWS - 60).clip(0), ("slope", 60), 8.0),
    "level beside a season": (SEASONAL, 12.0 * (ROWS >= 60), ("level", 60), 12.0),
    "first row": (SEASONAL, 20.0 * (ROWS == 0), ("y", 0), 20.0),
    "last row": (SEASONAL, 20.0 * (ROWS == T - 1), ("y", T - 1), 20.0),
    "ARIMA's level": (AIRLINE, 20.0 * (ROWS >= 60), ("level", 60), 20.0),
    "ARIMA's outlier": (AIRLINE, 20.0 * (ROWS == 60), ("y", 60), 20.0),
    "ARMA's shock": (
        Model(models.ARMA([0.7], q=1.0), observe.Normal(0.0)),
        20 * 0.7 ** (ROWS - 60) * (ROWS >= 60),
        ("arma", 60),
        20.0,
    ),
    "no noise at the start": (
        Model(models.Trend(0.0, 0.01), observe.Normal(0.0)),
        20.0 * (ROWS == 60),
        ("y", 60),
        20.0,
    ),
    "coefficient": (
        Model(models.Level(0.1) + models.Regression(X), observe.Normal(1.0)),
        20 * X * (ROWS >= 60),
        ("beta0", 60),
        20.0,
    ),
    "manoeuvre": (CAR, np.outer((ROWS - 60).clip(0), [0, 8.0]), ("vy", 60), 8.0),
    "one of two sensors": (CAR, np.outer(ROWS == 60, [0, 20.0]), ("1", 60), 20.0),
    "one of two copies": (
        Model(models.Each(models.Level(0.1), 2), observe.Normal(1.0)),
        np.outer(ROWS >= 60, [0, 20.0]),
        ("level[1]", 60),
        20.0,
    ),
    "prior": (dataclasses.replace(LEVEL, prior=Gaussian(0.0, 1.0)), 20.0, ("level", 0), 20.0),
    "nonlinear": (
        Model(models.CoordinatedTurn(0.01, 1e-6), observe.Normal(1.0), Gaussian([0, 5, 0, 0, 0.02], 1e-4)),
        np.outer(ROWS == 60, [50.0, 0]),
        ("0", 60),
        50.0,
    ),
    "heavy tails": (Model(models.Level(0.1), observe.StudentT(4.0, 1.0)), 20.0 * (ROWS >= 60), ("level", 60), 20.0),
}


@pytest.mark.parametrize("name", KINDS)
def test_one_event_is_named_once(name):
    model, change, event, size = KINDS[name]
    diagnosis = kalman.filter(simulated(model) + change, model).diagnose()
    assert found(diagnosis) == [event] and len(diagnosis.findings) == 1
    assert (diagnosis.outliers + diagnosis.breaks)[0].size == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize("observation", [observe.Poisson(), observe.LogNormal(0.005)])
def test_sizes_under_a_log_link_are_in_the_units_of_y(observation):
    model = Model(models.Level(1e-5), observation)
    y = np.where(ROWS < 60, simulated(model, 0, np.log(200)), simulated(model, 1, np.log(100))) + 500 * (ROWS == 20)
    diagnosis = kalman.smooth(y, model).diagnose()
    assert found(diagnosis) == [("y", 20), ("level", 60)] and len(diagnosis.findings) == 2
    (outlier,), (change,) = diagnosis.outliers, diagnosis.breaks
    assert (outlier.size, change.size, change.effect) == pytest.approx((500, np.log(0.5), -100), rel=0.2)


@pytest.mark.parametrize("seed", [56, 128, 276, 486])
def test_first_readings_that_disagree_under_heavy_tails_are_no_break(seed):
    model = Model(models.Level(0.1), observe.StudentT(4, 1.0))
    y = kalman.simulate(dataclasses.replace(model, prior=Gaussian(0, 0.1)), 100, rng=seed).observations
    assert not found(kalman.filter(y, model).diagnose())


def test_a_break_that_a_gate_or_a_gap_hid_is_dated_by_the_first_reading():
    y = simulated(LEVEL) + 20 * (ROWS >= 60)
    assert found(kalman.filter(y, LEVEL, gate=0.999).diagnose()) == [("level", 60)]
    y[55:65] = np.nan
    assert found(kalman.filter(y, LEVEL).diagnose()) == [("level", 65)]


@pytest.mark.parametrize(
    "index, text",
    [
        (pd.RangeIndex(T), "row 13"),
        (pd.RangeIndex(1886, 1886 + T), "1899"),
        (pd.date_range("1886", periods=T, freq="YS"), "1899"),
        (pd.date_range("1982", periods=T, freq="MS"), "1983-02"),
        (pd.date_range("1982", periods=T, freq="ME"), "1983-02"),
        (pd.period_range("1980", periods=T, freq="Q"), "1983Q2"),
        (pd.date_range("2020", periods=T, tz="Europe/Paris"), "2020-01-14"),
        (pd.date_range("2020", periods=T, freq="h"), "2020-01-01 13:00"),
        (pd.date_range("2020", periods=T, freq="s"), "2020-01-01 00:00:13"),
        (pd.Index([f"lot {i}" for i in ROWS]), "lot 13"),
    ],
)
def test_dates_are_written_as_a_person_would(index, text):
    diagnosis = kalman.filter(pd.Series(simulated(LEVEL) + 20 * (ROWS == 13), index), LEVEL).diagnose()
    assert diagnosis.outliers[0].when == text and f"an outlier at {text}, of +" in diagnosis.findings[0]


def test_times_date_an_event():
    diagnosis = kalman.filter(simulated(LEVEL) + 20 * (ROWS == 13), LEVEL, times=ROWS + 0.5).diagnose()
    assert diagnosis.outliers[0].when == "time 13.5"


def test_events_are_drawn_and_pickled():
    diagnosis = kalman.filter(simulated(LEVEL) + 20 * (ROWS >= 60), LEVEL).diagnose()
    assert pickle.loads(pickle.dumps(diagnosis)).breaks == diagnosis.breaks
    panel = diagnosis.plot()[-1]
    assert_allclose(panel.lines[0].get_ydata(), diagnosis.observation_residuals)
    assert_allclose(panel.lines[1].get_ydata(), diagnosis.state_residuals[:, 0])
    assert [text.get_text() for text in panel.texts] == ["row 60"]
    plt.close(panel.figure)


def test_a_diagnosis_that_was_pickled_without_events():
    diagnosis, old = kalman.filter(simulated(LEVEL), LEVEL).diagnose(), kalman.rebuild("Diagnosis")
    fields = "findings", "residuals", "innovations", "errors", "autocorrelation", "factors", "_data"
    old.__setstate__({name: getattr(diagnosis, name) for name in fields})
    assert old.outliers == old.breaks == [] and old.state_residuals is None and "consistent" in str(old)
    assert len(axes := old.plot()) == 4
    plt.close(axes[0].figure)
