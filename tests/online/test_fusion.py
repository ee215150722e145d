"""Several sensors on one state, gates, and smoothing a stream."""

import datetime
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Answer, System, assert_same, constant_velocity, dense_smoother, precise, random_problem, stream

import kalman
from kalman import Gaussian, Model, models, observe


@pytest.mark.parametrize("speedometer_H", [[[0, 1]], lambda x: x[1:]], ids=["matrix", "function"])
def test_sensors_with_their_own_rates_and_accuracies(speedometer_H):
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([0, 0.2, 0.5], 40))
    y = np.c_[times, np.ones(40)] + rng.normal(size=(40, 2))
    y[rng.random((40, 2)) < [0.7, 0.2]] = np.nan
    R = np.c_[rng.uniform(1, 9, 40), np.full(40, 0.5)][:, :, None] * np.eye(2)
    filtered, smoothed = precise(System(*constant_velocity(times, 0.3), np.eye(2), R, [0, 0], 9 * np.eye(2)), y)

    gps, speedometer = observe.Normal(4.0), observe.Normal(0.5, H=speedometer_H)
    model = Model(models.ConstantVelocity(1, 0.3), [gps, speedometer], Gaussian([0, 0], 9.0))
    R[np.isnan(y[:, 0]), 0, 0] = np.nan  # A fix that never came has no accuracy.
    assert_same(kalman.filter(y, model, times=times, R=R), filtered, 1e-8)
    assert_same(kalman.smooth(y, model, times=times, R=R), smoothed, 1e-8)

    live, means, covs = kalman.Filter(model), [], []
    for t, dt in enumerate(np.diff(times, prepend=times[0])):
        live.predict(dt=dt)
        live.update(y[t, 1], speedometer)
        live.update(y[t, 0], gps, R=R[t, 0, 0])
        means.append(live.mean)
        covs.append(live.cov)
    assert_same(Answer(np.array(means), np.array(covs), live.loglik), filtered, 1e-8)


def test_a_rows_accuracy_is_not_reused():
    live = kalman.Filter(Model(models.Level(0.0), observe.Normal(1.0)))
    live.step(0.0, R=0.25)
    live.step(5.0)
    assert_allclose([np.squeeze(live.mean), np.squeeze(live.cov)], [1, 0.2])


def test_a_moving_sensor_locates_a_beacon_by_range():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    places, beacon = 50 * np.c_[np.cos(angles), np.sin(angles)], np.array([3.0, -2.0])
    ranges = np.linalg.norm(places - beacon, axis=1) + np.random.default_rng(0).normal(0, 0.5, 60)
    sensor = observe.Normal(0.25, H=lambda x, place: np.linalg.norm(x - place))
    model = Model(models.Linear(np.eye(2), 0.0), sensor, Gaussian([0, 0], 16.0))
    run = kalman.filter(ranges, model, context=places)
    assert_same(stream(ranges, model, context=places), run)
    assert_allclose(run.std[-1], 0.5 / np.sqrt(30), rtol=0.1)
    assert (np.abs(run.mean[-1] - beacon) < 3 * run.std[-1]).all()
    with pytest.raises((ValueError, TypeError), match="context"):
        kalman.filter(ranges, model)


CAR = Model(models.ConstantVelocity(2, 0.01), observe.Normal(1.0))
ROAD = np.outer(np.arange(150), [1, 0.5])
FIXES = ROAD + np.clip(np.random.default_rng(0).normal(size=ROAD.shape), -2, 2)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_outliers_are_reported_and_treated_as_missing(verb):
    wild, missing, rows = FIXES.copy(), FIXES.copy(), [20, 70, 71, 149]
    wild[rows] += [[40, 0], [-60, 90], [500, 500], [0, -30]]
    missing[rows] = np.nan
    run = verb(wild, CAR, gate=0.999)
    assert np.flatnonzero(run.rejected.reshape(150, -1).any(axis=1)).tolist() == rows
    assert_same(run, verb(missing, CAR), loglik=False)


@pytest.mark.parametrize("m", [1, 3])
def test_a_gate_passes_the_share_that_it_says(m):
    model = Model(models.Linear(np.zeros((m, m)), 1.0), observe.Normal(1.0), Gaussian(np.zeros(m), 1.0))
    y = np.random.default_rng(0).normal(0, np.sqrt(2), (20_000, m))
    assert kalman.filter(y, model, gate=0.99).rejected.mean() == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
@pytest.mark.parametrize("jump", [30, 1e6])
def test_the_track_recovers_after_a_real_jump(verb, jump):
    shift = jump * (np.arange(150) >= 60)[:, None]
    run = verb(FIXES + shift, CAR, gate=0.999)
    assert np.abs(run.mean[:, ::2] - ROAD - shift)[80:].max() < 3


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
def test_a_state_that_should_never_move_recovers_too(verb):
    y = np.repeat([0.0, 100.0], 60) + np.random.default_rng(0).normal(size=120)
    assert verb(y, Model(models.Level(0.0), observe.Normal(1.0)), gate=0.999).mean[-1, 0] == pytest.approx(100, abs=1)


@pytest.mark.parametrize("lag", [0, 1, 4])
@pytest.mark.parametrize("diffuse", [0, 1])
def test_a_fixed_lag_smoother_equals_smoothing_all_so_far(lag, diffuse):
    system, y = random_problem(1, steps=25, control=True, diffuse=diffuse)
    y[5], y[9, 0] = np.nan, np.nan
    live = kalman.FixedLagSmoother(system.model, lag)
    for t, z in enumerate(y):
        live.step(z, u=system.u[t])
        exact, first = dense_smoother(system, y[: t + 1]), max(t - lag, 0)
        assert_same(Answer(*live.window(), live.loglik), Answer(exact.mean[first:], exact.cov[first:], exact.loglik))
        assert_allclose([live.smoothed.mean, live.mean], exact.mean[[first, -1]], rtol=1e-9)


def test_a_fixed_lag_smoother_keeps_constant_memory():
    live, used = kalman.FixedLagSmoother(CAR, 5), []
    live.step(FIXES[0])
    tracemalloc.start()
    for _ in range(12):
        for z in FIXES:
            live.step(z)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] - used[3] < 20_000


def test_a_stream_counts_durations_in_the_models_unit():
    model = Model(models.Level(1.0), observe.Normal(1.0), unit="h")
    live = kalman.Filter(model)
    for z in (1.0, 3.0):
        live.step(z, datetime.timedelta(minutes=90))
    assert_allclose(live.mean, kalman.filter([1.0, 3.0], model, times=[0, 1.5]).mean[-1])
    with pytest.raises(ValueError, match="needs a unit"):
        kalman.Filter(Model(models.Level(1.0), observe.Normal(1.0))).predict(datetime.timedelta(1))


def test_any_order_of_calls_equals_the_pure_steps():
    """Calls that repeat the last one's form take a short cut, which must never outlive it."""
    rng, velocity = np.random.default_rng(0), models.ConstantVelocity(1, 0.3)
    position, speed = observe.Normal(1.0, H=[1, 0]), observe.Normal(0.2, H=[0, 1])
    belief = Gaussian([0.0, 0.0], 1.0)
    live = kalman.Filter(Model(velocity, position, belief))
    live.predict(0)
    for _ in range(60):
        verb, sensor = rng.choice(["step", "predict", "update"]), rng.choice([None, None, speed])
        u, rows = rng.choice([None, None, 0.5]), rng.choice([{}, {}, {"R": 4.0}])
        for z, dt in rng.uniform(0, 2, (2, 2)):
            if verb != "update":
                belief = kalman.predict(belief, *velocity.transition(dt), velocity.control(dt), u or 0.0)
            if verb != "predict":
                belief = kalman.update(belief, z, (verb == "update" and sensor) or position, **rows)
            if verb == "step":
                live.step(z, dt, u, **rows)
            elif verb == "predict":
                live.predict(dt, u)
            else:
                live.update(z, sensor, **rows)
            assert_allclose(live.mean, belief.mean, atol=1e-9)
            assert_allclose(live.cov, belief.cov, atol=1e-9)
