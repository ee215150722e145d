"""`compare`, and conversion to and from filterpy."""

from dataclasses import replace

import filterpy.kalman
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from filterpy_cases import IS_OLD, untimed  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, compat, models, observe

CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal([[4, 1], [1, 3]]), Gaussian([50, 1, 20, 0], 10.0))
RNG = np.random.default_rng(0)
TIMES, U = np.cumsum(RNG.integers(0, 4, 30) / 2), RNG.normal(size=(30, 2))


def radar(x):
    return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])


RADAR = Model(
    models.CoordinatedTurn(0.01, 1e-5),
    observe.Normal([1.0, 1e-4], H=radar, angles=[1]),
    Gaussian([-100, 0, 20, -2, 0.01], [4, 1, 4, 1, 1e-4]),
)


def data(model, **keywords):
    y = kalman.simulate(model, 30, rng=1, **keywords).observations
    y[4], y[9, 0] = np.nan, np.nan
    return y


@pytest.mark.parametrize(
    "model, method, keywords, against, smooths",
    [
        (CAR, None, {}, "KalmanFilter", True),
        (CAR, None, {"times": TIMES, "R": 1 + U**2, "offset": U}, "KalmanFilter", True),
        (CAR, None, {"u": U, "times": TIMES}, "KalmanFilter", False),
        (CAR, "unscented", {}, "UnscentedKalmanFilter", True),
        (RADAR, None, {}, "UnscentedKalmanFilter", True),
        (RADAR, kalman.Unscented(0.5, 2, 1), {"times": TIMES}, "UnscentedKalmanFilter", False),
        (RADAR, "cubature", {}, "UnscentedKalmanFilter", True),
        (RADAR, "extended", {"times": TIMES}, "ExtendedKalmanFilter", False),
    ],
)
def test_the_libraries_agree(model, method, keywords, against, smooths):
    result = kalman.compare(data(model, **keywords), model, method=method, **keywords)
    differs = IS_OLD and against == "UnscentedKalmanFilter"
    assert (result.max_difference > (1e-6 if method == "extended" else 1e-9)) == differs
    assert ("filterpy 1.4.5 updates with the sigma points" in str(result)) == differs
    assert result.against == against and result.speedup > 0
    assert ("smoother" in result.trials) == smooths != ("not compared" in str(result))


def test_functions_with_a_control_a_context_and_jacobians():
    swing = models.Nonlinear(lambda x, dt, u: np.sin(x) + u, 0.1, lambda x, dt, u: np.cos(x))
    sensor = observe.Normal(1.0, H=lambda x, c: c * x**2, jacobian=lambda x, c: 2 * c * x)
    for method in ("extended", "unscented"):
        model = Model(swing, sensor, Gaussian(1, 1))
        result = kalman.compare(U[:, 0], model, u=U[:, 1], context=1 + TIMES, method=method)
        assert (result.max_difference > 1e-9) == (IS_OLD and method == "unscented")


def test_with_no_process_noise_every_version_of_the_unscented_filter_agrees():
    model = replace(CAR, dynamics=models.ConstantVelocity(2, 0.0))
    assert kalman.compare(data(model), model, method="unscented").trials["filter"].max_difference < 1e-9


def test_with_no_prior_filterpy_starts_where_the_state_is_known(nile):
    result = kalman.compare(nile, Model(models.Trend(1469.0, 1.0), observe.Normal(15099.0)))
    assert result.max_difference < 1e-9 and "row 1" in result.notes[0]


def test_tables_and_many_series():
    y = data(CAR)
    assert kalman.compare(np.stack([y, -y]), CAR).max_difference < 1e-9
    assert kalman.compare(pd.DataFrame(y, pd.date_range("2020", periods=30, freq="2s")), CAR).max_difference < 1e-9


def test_a_loss_of_precision_shows_in_any_units():
    for unit in (1.0, 2.0**-30):
        dynamics, sensor = models.ConstantVelocity(1, 1e-8 * unit**2), observe.Normal(1e-6 * unit**2)
        result = kalman.compare(
            unit * (np.arange(30) + 1e-3 * U[:, 0]), Model(dynamics, sensor, Gaussian([0, 0], 1e12 * unit**2))
        )
        assert result.max_difference > 0.01


def test_a_smoother_that_fails_in_filterpy_is_noted():
    result = kalman.compare([1.0, 2.0], Model(models.Level(0), observe.Normal(1.0), Gaussian(0, 0)))
    assert result.max_difference == 0 and "Singular" in result.notes[0]


@pytest.mark.parametrize(
    "model, keywords, reason",
    [
        (Model(models.Level(1.0), observe.Poisson()), {}, "Poisson"),
        (Model(models.Level(1.0), observe.LogNormal(1.0)), {}, "LogNormal observation, which transforms"),
        (Model(models.Level(1.0), observe.Normal(1.0)), {"gate": 0.99}, "gate"),
        (Model(models.Level(1.0), observe.Normal(1.0)), {"method": "iterated"}, "iterated"),
        (Model(models.Seasonal(12, 1.0), observe.Normal(1.0)), {}, "diffuse"),
        (Model(models.Level(0), observe.Normal(0.0), Gaussian(1, 0)), {}, "in row 0"),
    ],
)
def test_it_says_why_filterpy_cannot(model, keywords, reason):
    with pytest.raises(ValueError, match=f"filterpy cannot do this job.*{reason}"):
        kalman.compare([1.0, 1.0, 1.0], model, **keywords)


def test_the_plot_shows_differences_and_times():
    rows, bars = kalman.compare(data(CAR), CAR).plot()
    assert len(rows.lines) == len(bars.patches) == 4
    plt.close("all")


@pytest.mark.parametrize("kind", [filterpy.kalman.KalmanFilter, compat.KalmanFilter])
@pytest.mark.parametrize("update_first", [False, True])
def test_from_filterpy_gives_its_numbers(kind, update_first):
    kf = kind(2, 1)
    kf.x, kf.F, kf.H, kf.R = np.array([[3], [1]]), np.array([[1, 1], [0, 1]]), np.array([[1, 0]]), 5
    model = kalman.from_filterpy(kf, update_first=update_first)
    back = kalman.to_filterpy(model, update_first=update_first)
    assert_allclose(np.c_[back.x, back.P], np.c_[kf.x, kf.P], atol=1e-12)
    means, covs, _, _ = kf.batch_filter(U[:, 0], update_first=update_first)
    ours = kalman.filter(U[:, 0], model)
    assert_allclose(ours.mean, means[:, :, 0], rtol=1e-9)
    assert_allclose(ours.cov, covs, rtol=1e-9, atol=1e-12)


def test_conversion_with_a_control():
    y, kf = kalman.simulate(CAR, 30, rng=1).observations, kalman.to_filterpy(CAR, 0.5, u=U[0])
    model, expected = kalman.from_filterpy(kf, u=U[0]), kalman.filter(y, CAR, times=np.arange(30) / 2, u=U).mean
    assert_allclose(kf.batch_filter(y, us=U)[0], expected, rtol=1e-9)
    assert_allclose(kalman.filter(y, model, u=U).mean, expected, rtol=1e-9)
    assert_allclose(kalman.to_filterpy(CAR).batch_filter(y)[0], kalman.filter(y, CAR).mean, rtol=1e-9)


def test_a_converted_filter_shares_no_memory():
    kf = kalman.to_filterpy(CAR, update_first=True)
    model = kalman.from_filterpy(kf, update_first=True)
    kf.x[:], kf.R[:] = 0, 0
    assert_array_equal(model.prior.mean, [50, 1, 20, 0])
    assert model.observation.R[0, 0] == CAR.observation.R[0, 0] == 4


@pytest.mark.parametrize(
    "model, reason",
    [
        (RADAR, "is linear"),
        (replace(CAR, prior=None), "diffuse"),
        (replace(CAR, observation=observe.Poisson()), "Poisson"),
        (replace(CAR, observation=observe.Normal(1.0, offset=2.0)), "offset"),
        (replace(CAR, observation=observe.Normal(np.ones((3, 1, 1)) * np.eye(2))), "varies"),
        (Model(models.Linear(0.0, 1.0), observe.Normal(1.0), Gaussian(0, 1)), "update_first"),
    ],
)
def test_to_filterpy_refuses_what_it_would_lose(model, reason):
    with pytest.raises(ValueError, match=reason):
        kalman.to_filterpy(model)


def test_from_filterpy_refuses_what_it_would_lose():
    kf = filterpy.kalman.KalmanFilter(1, 1)
    kf.alpha = 1.02
    with pytest.raises(ValueError, match="fading"):
        kalman.from_filterpy(kf)
    with pytest.raises(TypeError, match="ExtendedKalmanFilter"):
        kalman.from_filterpy(filterpy.kalman.ExtendedKalmanFilter(1, 1))


def test_noise_given_for_each_row_reaches_filterpy():
    rng = np.random.default_rng(3)
    model = Model(models.ConstantVelocity(1, q=0.5), observe.Normal(2.0), Gaussian([0, 0], 10.0))
    times = np.cumsum(rng.integers(0, 3, 30))
    result = kalman.compare(rng.normal(size=30), model, times=times, Q=rng.uniform(0.1, 3, (30, 2)))
    assert list(result.trials) == ["filter", "smoother"]
    assert result.max_difference < 1e-9
