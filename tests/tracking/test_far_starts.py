"""Priors whose means are far from the truth, gates beside them, and a wild first fix."""

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import kalman
from kalman import Gaussian, Model, models, observe

GRAVITY, FIELD = np.array([0, 0, 9.81]), np.array([0.0, 20, -44])
IMU = Model(
    models.Attitude(1e-5, 1e-7),
    [observe.Direction(GRAVITY, 0.09), observe.Direction(FIELD, 4.0)],
    Gaussian(np.zeros(6), [10.0] * 3 + [0.0025] * 3),
)


def seen_from(body):
    return np.hstack([body.inv().apply(GRAVITY), body.inv().apply(FIELD)])


def tumbling(seed, rows=300, dt=0.02):
    rng, times = np.random.default_rng(seed), dt * np.arange(rows)
    rates, bodies = 4 * np.sin(np.outer(times, [0.5, 0.8, 1.3]) + rng.normal(size=3)), [rng.normal(size=4)]
    for step in Rotation.from_rotvec(rates[1:] * dt + rng.normal(0, np.sqrt(1e-5 * dt), (rows - 1, 3))):
        bodies.append((Rotation.from_quat(bodies[-1]) * step).as_quat())
    body = Rotation.from_quat(bodies)
    y = seen_from(body) + rng.normal(size=(rows, 6)) * np.repeat([0.3, 2.0], 3)
    return body, y, {"times": times, "u": rates + rng.normal(0, 0.05, 3)}


def errors(estimate, body):
    return (Rotation.from_rotvec(estimate.mean[:, :3]).inv() * body).as_rotvec()


@pytest.mark.parametrize("turn", [[45, 0, 0], [0, 0, 90], [180, 0, 0], [0, 0, 180], [100, -100, 100]])
@pytest.mark.parametrize("gate", [None, 0.999])
@pytest.mark.parametrize("in_turn", [False, True])
def test_a_body_at_rest_is_found_in_any_orientation(turn, gate, in_turn):
    body = Rotation.from_rotvec(turn, degrees=True)
    y = np.tile(seen_from(body), (100, 1))
    if in_turn:
        y[::2, 3:] = y[1::2, :3] = np.nan
    found = kalman.filter(y, IMU, times=0.01 * np.arange(100), u=np.zeros((100, 3)), gate=gate)
    assert np.degrees(np.abs(errors(found, body)[-1])).max() < 0.3
    assert not found.rejected.any()


def test_a_gate_takes_the_jump_after_a_gyro_glitch():
    for seed in range(8):
        body, y, rows = tumbling(seed)
        rows["u"][100:103, 0] += 10
        found = kalman.filter(y, IMU, gate=0.999, **rows)
        assert np.degrees(np.linalg.norm(errors(found, body)[-1])) < 3
        assert np.abs(found.mean[:, 3:]).max() < 20


def test_no_turn_lets_in_readings_of_the_wrong_length():
    body, y, rows = tumbling(0)
    y[100:140, :3] *= 2
    found = kalman.filter(y, IMU, gate=0.999, **rows)
    assert found.rejected[100:140, 0].all()
    assert np.degrees(np.linalg.norm(errors(found, body)[20:], axis=1)).max() < 3


@pytest.mark.parametrize("silent", [slice(None), slice(3, None)], ids=["both", "compass"])
def test_the_smoother_is_consistent_before_the_first_reading(silent):
    nees = []
    for seed in range(12):
        body, y, rows = tumbling(seed, 150)
        y[:20, silent] = np.nan
        found = kalman.smooth(y, IMU, **rows)
        error = errors(found, body)[19]
        nees.append(error @ np.linalg.solve(found.cov[19, :3, :3], error) / 3)
        assert_allclose(found.loglik, kalman.loglik(y, IMU, **rows))
    assert 0.4 < np.mean(nees) < 2


def test_a_prior_that_matters_keeps_its_mean():
    model = Model(models.Attitude(0.0, 0.0), observe.Normal(0.25), Gaussian(np.zeros(6), [0.25] * 3 + [0.0] * 3))
    found = kalman.smooth([[np.nan] * 3, [0.4, 0, 0]], model, u=np.zeros((2, 3)))
    assert_allclose(found.mean[:, :3], [[0.2, 0, 0]] * 2, atol=1e-9)


@pytest.mark.parametrize("gate", [None, 0.999])
def test_a_vague_prior_that_is_centred_on_the_radar(gate):
    path = [300.0, 400.0] + np.outer(np.arange(40), [2, 1])
    y = np.column_stack([np.hypot(*path.T), np.arctan2(path[:, 1], path[:, 0])])
    prior = Gaussian(np.zeros(4), [1e6, 100, 1e6, 100])
    found = kalman.filter(y, Model(models.ConstantVelocity(2, 0.05), observe.RangeBearing([1, 1e-4]), prior), gate=gate)
    assert_allclose(found.mean[[0, -1], ::2], path[[0, -1]], atol=0.05)


@pytest.mark.parametrize("wild", [(33.9, 151.2), (-33.9, -151.2), (51.5, -0.1)])
def test_a_wild_first_fix_is_not_the_origin(wild):
    times = 5.0 * np.arange(60)
    lon, lat, _ = pyproj.Geod(ellps="WGS84").fwd([151.2] * 60, [-33.9] * 60, [90] * 60, 5 * times)
    y, model = np.column_stack([lat, lon]), Model(models.ConstantVelocity(2, 0.01), observe.LatLon(100.0))
    y[0] = wild
    found = kalman.smooth(y, model, times=times, gate=0.999)
    assert found.model.observation.origin == tuple(y[1])
    assert_allclose(found.mean[30, 1::2], [5, 0], atol=0.01)
    assert np.flatnonzero(found.rejected).tolist() == [0]


def test_errors_that_name_their_cause():
    u = np.zeros((9, 3))
    u[5] = np.nan
    with pytest.raises(ValueError, match="in row 5, u must be finite"):
        kalman.filter(np.tile(np.r_[GRAVITY, FIELD], (9, 1)), IMU, u=u)
    with pytest.raises(ValueError, match="needs origin="):
        kalman.update(Gaussian([0, 0], 1e6), [53, -3], observe.LatLon(100.0))
    with pytest.raises(TypeError, match="model.dynamics"):
        kalman.predict(IMU.prior, IMU, dt=1.0)
    with pytest.raises(TypeError, match="history must"):
        kalman.Filter(IMU, history="2s")
