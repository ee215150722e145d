"""A nonlinear model with no prior starts from what its linear sensors determine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

MOTION, GPS = models.ConstantVelocity(2, 0.1), observe.Normal(4.0)
RADAR = observe.RangeBearing([1.0, 1e-4], at=(-300.0, 50.0))
START = Gaussian([20.0, 3.0, -10.0, 1.0], 1.0)
METHODS = [None, "extended", "iterated", "unscented"]


def readings(first_radar):
    y = kalman.simulate(Model(MOTION, [GPS, RADAR], START), 40, 0).observations
    y[:first_radar, 2:] = np.nan
    return y


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("method", METHODS)
def test_it_goes_on_from_the_linear_rows(verb, method):
    y = readings(2)
    found, opening = verb(y, Model(MOTION, [GPS, RADAR]), method=method), kalman.filter(y[:2, :2], Model(MOTION, GPS))
    belief = kalman.predict(Gaussian(opening.mean[-1], opening.cov[-1]), MOTION)
    wanted = verb(y[2:], Model(MOTION, [GPS, RADAR], belief), method=method)
    assert_allclose(found.mean[2:], wanted.mean, atol=1e-7)
    assert_allclose(found.cov[2:], wanted.cov, atol=1e-7)
    assert_allclose(found.signal.mean[2:], wanted.signal.mean, atol=1e-7)
    assert_allclose(found.loglik, opening.loglik + wanted.loglik)
    if verb is kalman.filter:
        assert np.isnan(found.signal.mean[0, 2:]).all() and np.isinf(found.signal.std[0, 2:]).all()
    else:
        assert np.isfinite(found.signal.std).all()


@pytest.mark.parametrize("radar", [RADAR, observe.StudentT(4, [1.0, 0.01], H=lambda x: RADAR.H(x, GEOMETRY))])
@pytest.mark.parametrize("gate", [None, 0.9999])
def test_the_linear_sensors_of_the_same_row_count(radar, gate):
    y = readings(1)
    for verb in (kalman.filter, kalman.smooth):
        found = verb(y, Model(MOTION, [GPS, radar]), method="iterated", gate=gate)
        wanted = verb(y, Model(MOTION, [GPS, radar], Gaussian(START.mean, 1e8)), method="iterated", gate=gate)
        assert_allclose(found.mean[1:], wanted.mean[1:], atol=1e-4)
        assert_allclose(found.cov[1:], wanted.cov[1:], atol=1e-4)


GEOMETRY = np.array([[1.0, 0, 0, 0, -300], [0, 0, 1, 0, 50]])


@pytest.mark.parametrize("method", METHODS)
def test_nonlinear_dynamics_start_from_a_reading_of_the_whole_state(method):
    turn, sensor = models.CoordinatedTurn(0.1, 1e-4), observe.Normal([4, 1, 4, 1, 1e-3], H=np.eye(5))
    y = kalman.simulate(Model(turn, sensor, Gaussian([0, 10, 0, 0, 0.1], 1e-3)), 30, 0).observations
    y[1:, 1::2] = np.nan
    later = y.copy()
    later[0] = np.nan
    for verb in (kalman.filter, kalman.smooth):
        found = verb(y, Model(turn, sensor), method=method)
        wanted = verb(later, Model(turn, sensor, Gaussian(y[0], sensor.R)), method=method)
        assert_allclose(found.mean, wanted.mean, atol=1e-6)
        assert_allclose(found.forecast(3).cov, wanted.forecast(3).cov, atol=1e-6)


def test_a_stream_takes_a_function_once_it_can():
    y, live = readings(1), kalman.FixedLagSmoother(Model(MOTION, GPS), 3)
    live.step(y[0, :2], 1.0)
    with pytest.raises(ValueError, match="needs a prior"):
        live.update([300.0, 0.0], RADAR)
    for row in y[1:]:
        live.step(row[:2], 1.0)
        live.update(row[2:], RADAR)
        assert np.isfinite(live.gain).all()
    assert_allclose(live.smoothed.mean, kalman.smooth(y, Model(MOTION, [GPS, RADAR])).mean[-4], atol=0.01)


def test_it_can_be_fitted_and_diagnosed():
    y = readings(2)
    fit = kalman.fit(y, Model(models.ConstantVelocity(2), [GPS, RADAR]))
    grid = [kalman.loglik(y, Model(models.ConstantVelocity(2, q), [GPS, RADAR])) for q in np.geomspace(0.01, 1, 30)]
    assert 0 <= fit.loglik - max(grid) < 0.05
    assert kalman.smooth(y, fit.model).diagnose().ok


def test_the_error_names_the_row():
    y = readings(3)
    y[1:5, :2] = np.nan
    with pytest.raises(ValueError, match="in row 3, a function is needed before.*needs a prior"):
        kalman.filter(y, Model(MOTION, [GPS, RADAR]))
    with pytest.raises(ValueError, match="in row 1, .*needs a prior"):
        kalman.filter(y[:, :2], Model(models.CoordinatedTurn(1.0, 1.0), GPS))
