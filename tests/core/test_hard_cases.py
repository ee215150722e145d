"""Problems on which textbook filters lose all their digits, against arithmetic with a hundred or more."""

import functools

import numpy as np
import pytest
from oracles import System, assert_same, constant_velocity, draw, precise, random_problem, stream
from scipy import linalg

import kalman
from kalman import models, observe


def linear(system, steps):
    return system, system.model, draw(system, steps, np.random.default_rng(0)), None


def moving(times, q, R, prior):
    """A constant-velocity model, and the track of something that starts near the origin whatever the prior says."""
    F, Q = constant_velocity(times, q)
    y = draw(System(F, Q, [[1, 0]], [[R]], [0, 1], np.eye(2)), len(times), np.random.default_rng(0))
    system = System(F, Q, [[1, 0]], [[R]], [0, 0], prior * np.eye(2))
    model = kalman.Model(models.ConstantVelocity(1, q), observe.Normal(R), kalman.Gaussian(system.mean, system.cov))
    return system, model, y, times


def vague_prior_and_precise_sensor():
    return moving(np.arange(50.0), q=1e-8, R=1e-6, prior=1e12)


def nearly_parallel_sensors(d=1e-8):
    H = [[1, 1, 1], [1, 1, 1 + d]]
    return linear(System(np.eye(3), np.zeros((3, 3)), H, d**2 * np.eye(2), np.zeros(3), np.eye(3)), 10)


def units_far_apart():
    s, _ = random_problem(0)
    unit = np.array([1e-9, 1, 1e9])
    square = np.outer(unit, unit)
    return linear(System(s.F * unit[:, None] / unit, s.Q * square, s.H / unit, s.R, s.mean * unit, s.cov * square), 40)


def tiny_variances():
    s, _ = random_problem(1)
    return linear(System(s.F, s.Q * 1e-24, s.H, s.R * 1e-24, s.mean * 1e-12, s.cov * 1e-24), 40)


def long_outage():
    return moving(np.r_[np.arange(20.0), 1e6 + np.arange(20.0)], q=1.0, R=1.0, prior=10.0)


def arma_observed_exactly():
    F, shock = np.array([[0.5, 1], [0.3, 0]]), np.array([1, 0.5])
    Q = np.outer(shock, shock)
    return linear(System(F, Q, [[1, 0]], [[0]], [0, 0], linalg.solve_discrete_lyapunov(F, Q)), 25)


def known_constant_state():
    return linear(System([[0.9, 0.5], [0, 1]], np.diag([1, 0]), [[1, 1]], [[1]], [0, 3], np.diag([1, 0])), 40)


def decaying_state_without_noise():
    return linear(System([[0.75, 0.25], [0.25, 0.75]], np.zeros((2, 2)), [[1, 0]], [[1]], [0, 0], np.eye(2)), 80)


CASES = [
    vague_prior_and_precise_sensor,
    nearly_parallel_sensors,
    units_far_apart,
    tiny_variances,
    long_outage,
    arma_observed_exactly,
    known_constant_state,
    decaying_state_without_noise,
]


@functools.cache
def solved(case):
    system, model, y, times = case()
    return model, y, times, *precise(system, y)


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
@pytest.mark.parametrize("case", CASES)
def test_hard_case(case, verb):
    model, y, times, filtered, smoothed = solved(case)
    assert_same(verb(y, model, times=times), smoothed if verb is kalman.smooth else filtered, 1e-5)


@pytest.mark.parametrize("harmonics", [1, 2, 3])
def test_diffuse_start_with_yearly_harmonics_on_daily_data(harmonics):
    """Over the first days the harmonics are almost the same curve, so the start is almost singular."""
    angles = 2 * np.pi * np.arange(1, harmonics + 1) / 365.25
    F = linalg.block_diag(1, *([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles))
    n, days = len(F), np.arange(200)
    system = System(
        F, np.diag([0.01] + [0] * (n - 1)), [[1] + [1, 0] * harmonics], [[1]], [0] * n, np.diag([np.inf] * n)
    )
    y = 10 + 3 * np.sin(angles[0] * days) + np.random.default_rng(0).normal(size=len(days))
    model = kalman.Model(models.Level(0.01) + models.Seasonal(365.25, 0.0, harmonics=harmonics), observe.Normal(1.0))
    filtered, smoothed = precise(system, y, digits=200)
    filtered.mean[:30] = np.nan  # Until then the answer turns on the last digit of each cosine.
    assert_same(kalman.filter(y, model), filtered, 1e-5)
    assert_same(stream(y, model), filtered, 1e-5)
    assert_same(kalman.smooth(y, model), smoothed, 1e-5)
