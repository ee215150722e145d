"""`diagnose` suggests what the model lacks, and nothing that it has or cannot use."""

import numpy as np
import pytest

import kalman
from kalman import Gaussian, Model, models, observe

ROWS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=400)
WEEKLY, CURVED, SPIKED = NOISE + 2.0 * (ROWS % 7 == 0), NOISE + 0.002 * ROWS**2, NOISE + 1e4 * (ROWS == 200)
GROWING = 50 + NOISE * np.where(ROWS > 250, 3, 1)
COUNTS = np.random.default_rng(0).poisson(np.where(ROWS > 250, np.exp(4 + 0.3 * NOISE), np.exp(4)))
NORMAL, LEVEL, CAR = observe.Normal(1.0), models.Level(1e-3), models.ConstantVelocity(1, 1e-6)
CASES = {
    "level, weekly": (WEEKLY, LEVEL, NORMAL, "A season", "period"),
    "tracker, weekly": (WEEKLY, CAR, NORMAL, "at lag 7", "season"),
    "continuous, weekly": (WEEKLY, models.Continuous([[0.0]], 1e-3), NORMAL, "at lag 7", "season"),
    "wrong season": (WEEKLY, LEVEL + models.Seasonal(4, 0.0), NORMAL, "season's period", "A season"),
    "ARIMA, weekly": (
        WEEKLY,
        models.ARIMA((0, 1, 1), q=1.0, ma=[-0.95]),
        observe.Normal(0.0),
        "seasonal=(0, 1, 1, 7)",
        "ARMA part",
    ),
    "ARIMA, short": (NOISE, models.ARIMA((0, 1, 0), q=2.0), observe.Normal(0.0), "order (0, 1, 0)", "chases"),
    "level, curved": (CURVED, LEVEL, NORMAL, "A trend", "slope"),
    "trend, curved": (CURVED, models.Trend(1e-3, 1e-7), NORMAL, "slope changes", "A trend"),
    "tracker, curved": (CURVED, CAR, NORMAL, "higher order of motion", "trend"),
    "level, spiked": (SPIKED, LEVEL, NORMAL, "StudentT", "Regression"),
    "heavy tails, spiked": (SPIKED, LEVEL, observe.StudentT(4.0, 0.9), "an outlier at row 200", "StudentT"),
    "level, growing": (GROWING, LEVEL, NORMAL, "LogNormal", "season"),
    "negative, growing": (GROWING - 50, LEVEL, NORMAL, "last third", "LogNormal"),
    "logged, growing": (GROWING, models.Level(1e-7), observe.LogNormal(4e-4), "last third", "LogNormal"),
    "counts, growing": (COUNTS, models.Level(1e-5), observe.Poisson(), "last third", "Log"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_suits_the_model(name):
    y, dynamics, observation, wanted, unwanted = CASES[name]
    findings = " ".join(kalman.filter(y, Model(dynamics, observation)).diagnose().findings)
    assert wanted in findings and unwanted not in findings


def test_a_nonlinear_model_is_not_told_of_seasons():
    model = Model(models.Nonlinear(lambda x, dt: x, 1e-3), NORMAL, Gaussian(0.0, 1.0))
    findings = " ".join(kalman.filter(WEEKLY, model).diagnose().findings)
    assert "at lag 7" in findings and "season" not in findings


def test_a_gate_is_not_suggested_twice():
    (finding,) = kalman.filter(NOISE + 6.0 * (ROWS == 200), Model(LEVEL, NORMAL), gate=1 - 1e-14).diagnose().findings
    assert "an outlier at row 200" in finding and "gate" not in finding and "StudentT" not in finding
