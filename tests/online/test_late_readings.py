"""Readings with times of their own, which may come late, give what the sorted ones would."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Filter, FixedLagSmoother, Gaussian, Model, models, observe

LINE = Model(models.ConstantVelocity(1, 0.3), observe.Normal(1.0))
SPEED, COUNTER = observe.Normal(0.5, H=[0, 1]), observe.Poisson(H=[0.1, 0])
CASES = {
    "linear": (lambda **k: Filter(LINE, **k), SPEED),
    "gated": (lambda **k: Filter(LINE, gate=0.99, **k), SPEED),
    "heavy tails": (lambda **k: Filter(Model(LINE.dynamics, observe.StudentT(4, 1.0)), **k), SPEED),
    "turning": (
        lambda **k: Filter(
            Model(models.CoordinatedTurn(0.3, 0.01), observe.Normal(1.0, H=np.eye(1, 5)), Gaussian(np.ones(5), 1.0)),
            **k,
        ),
        observe.Normal(1.0, H=np.eye(1, 5, 2)),
    ),
    "counts join in": (lambda **k: Filter(LINE, Gaussian([0, 0], 1.0), **k), COUNTER),
    "fixed lag": (lambda **k: FixedLagSmoother(LINE, 3, **k), SPEED),
}


@pytest.mark.parametrize("name", CASES)
def test_late_readings_equal_the_sorted_ones(name, tmp_path):
    (new, other), rng = CASES[name], np.random.default_rng(1)
    times = np.arange(80) // 2 * 0.5 + np.where(rng.random(80) < 0.7, rng.random(80), 0.0)
    z = rng.poisson(2, 80) + 15.0 * (rng.random(80) < 0.1) + 20 * (times > 12)
    sensors = [other if k > 10 and rng.random() < 0.3 else None for k in range(80)]
    arrivals, live = np.argsort(times + 2 * rng.random(80) * (rng.random(80) < 0.3), kind="stable"), new(history=2.0)
    for count, k in enumerate(arrivals, 1):
        live.step(z[k], time=times[k], observation=sensors[k])
        if count % 16:
            continue
        seen, ordered = arrivals[:count], new()
        seen = seen[np.argsort(times[seen], kind="stable")]
        for j, dt in zip(seen, np.diff(times[seen], prepend=times[seen[0]]), strict=True):
            if j != seen[0]:
                ordered.predict(dt)
            ordered.update(z[j], sensors[j])
        for member in ("mean", "cov", "loglik"):
            assert_allclose(getattr(live, member), getattr(ordered, member), 1e-10, 1e-10)
        assert_allclose(live.innovation.mean, ordered.innovation.mean, 1e-10, 1e-10)
        assert live.time == times[seen].max()
        kalman.save(live, tmp_path / "live.json")
        live = [live, kalman.load(tmp_path / "live.json"), live.copy()][count // 16 % 3]


def test_timestamps_and_a_reading_from_before_the_first():
    stamps, z = pd.date_range("2024-01-01", periods=4, freq="2s", tz="Europe/Paris"), np.array([1.0, 2, 4, 3])
    live = Filter(LINE, history=pd.Timedelta("10s"))
    for k in (1, 3, 0, 2):
        live.step(z[k], time=stamps[k])
        live = pickle.loads(pickle.dumps(live))
    assert_allclose(live.mean, kalman.filter(z, LINE, times=stamps).mean[-1], rtol=1e-12)
    live.predict(time=stamps[-1] + pd.Timedelta("3s"))
    assert_allclose(live.mean, kalman.filter(z, LINE, times=stamps).forecast(1, dt=3).mean[0], rtol=1e-12)


def test_a_reading_is_kept_as_it_was_given():
    live, z = Filter(LINE, history=5), np.zeros(1)
    for time in (0, 2, 3, 1):
        z[0] = time**2
        live.step(z, time=time)
    assert_allclose(live.mean, kalman.filter([0.0, 1, 4, 9], LINE).mean[-1], rtol=1e-12)


def test_memory_is_bounded():
    live, sizes = Filter(LINE, history=3), []
    for time in range(200):
        live.step(1.0, time=time)
        sizes.append(len(pickle.dumps(live)))
    assert sizes[-1] < 1.1 * sizes[20]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda live: live.step(1.0, time=1.5), "3.5 late, but the filter has history=2"),
        (lambda live: live.step(np.inf, time=4.5), "finite"),
        (lambda live: live.step(1.0, time=np.nan), "time must be a finite"),
        (lambda live: live.step(1.0, dt=1.0, time=6), "dt= cannot apply"),
        (lambda live: live.predict(time=4), "cannot predict back"),
        (lambda live: live.step(1.0, time=pd.Timestamp("2024")), "same kind"),
    ],
)
def test_a_reading_that_is_refused_changes_nothing(call, message):
    live = Filter(LINE, history=2)
    for time in (0, 1, 2, 3, 5):
        live.step(time**2, time=time)
    with pytest.raises((ValueError, TypeError), match=message):
        call(live)
    live.step(16, time=4)
    assert_allclose(live.mean, kalman.filter(np.arange(6.0) ** 2, LINE).mean[-1], rtol=1e-12)


def test_an_edit_is_never_undone_by_a_late_reading():
    live = Filter(LINE, history=10)
    for time in range(4):
        live.step(1.0, time=time)
    live.mean = [5.0, 0.0]
    with pytest.raises(ValueError, match="before an edit"):
        live.step(1.0, time=2.5)


def test_steps_with_and_without_times_do_not_mix():
    timed, untimed = Filter(LINE, history=0.3), Filter(LINE, history=10)
    for time in (0.1, 0.4, 0.1):  # In doubles the last is a little more than 0.3 late.
        timed.step(1.0, time=time)
    with pytest.raises(ValueError, match="needs one in every step"):
        timed.predict(1.0)
    timed.step(1.0, time=9)
    untimed.step(1.0)
    untimed.step(1.0)
    with pytest.raises(ValueError, match="cannot tell the time"):
        untimed.step(1.0, time=9)


def test_pure_predict_takes_dynamics():
    belief = Gaussian([1.0, 2.0], [1.0, 3.0])
    ours, plain = kalman.predict(belief, LINE.dynamics, dt=0.5), kalman.predict(belief, *LINE.dynamics.transition(0.5))
    assert_allclose(np.c_[ours.mean, ours.cov], np.c_[plain.mean, plain.cov], rtol=1e-12)


def test_a_velocity_decays_and_starts_stationary():
    dynamics = models.ConstantVelocity(1, q=2.0, timescale=3.0)
    assert_allclose(dynamics.transition(2.0)[0], [[1, 3 * (1 - np.exp(-2 / 3))], [0, np.exp(-2 / 3)]], rtol=1e-12)
    assert_allclose(kalman.filter([0.0], Model(dynamics, observe.Normal(1.0))).cov[0], np.diag([1.0, 2 * 3 / 2]))
