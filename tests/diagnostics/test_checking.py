"""`check` finds each kind of fault, and passes sound models."""

import math

import numba
import numpy as np
import pytest

import kalman
from kalman import Gaussian, Model, Unknown, models, observe

NOISE = observe.Normal(1.0)


def swing(x, dt):
    return np.array([x[0] + dt * x[1], x[1] - dt * np.sin(x[0])])


def swing_jacobian(x, dt):
    return np.array([[1, dt], [-dt * np.cos(x[0]), 1]])


def pendulum(f=swing, jacobian=swing_jacobian, Q=0.01, H=lambda x: np.sin(x[0]), H_jacobian=None, variance=0.1):
    return Model(
        models.Nonlinear(f, Q, jacobian), observe.Normal(1.0, H=H, jacobian=H_jacobian), Gaussian([0, 0], variance)
    )


def radar(x):
    return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])


def radar_jacobian(x):
    r = np.hypot(x[0], x[2])
    return np.array([[x[0] / r, 0, x[2] / r, 0], [-x[2] / r**2, 0, x[0] / r**2, 0]])


def tracker(sensor):
    return Model(models.ConstantVelocity(2, 0.1), sensor, Gaussian([-1e4, 5, 0, 1], [1e4, 1, 1e4, 1]))


class Own(kalman.Dynamics):
    def __init__(self, transition):
        self.transition = transition


SOUND = {
    "level with unknowns": Model(models.Level() + models.Cycle(Unknown(9.0)), observe.Normal()),
    "dummy seasons": Model(models.Trend(1, 1) + models.Seasonal(52, 0.0), observe.Poisson()),
    "every harmonic": Model(models.Level(1) + models.Seasonal(12, 0.0, harmonics=6), NOISE),
    "slow harmonics": Model(models.Trend(1, 1) + models.Seasonal(365.25, 0.0, harmonics=10), NOISE),
    "arma": Model(models.Level(1) + models.ARMA([0.5], [0.4, 0.2], 1.0), NOISE),
    "explosive": Model(models.Linear(np.diag([1.1, 1.2, 5]), 1.0), observe.Normal(1.0, H=[[1, 1, 1]])),
    "late regressor": Model(models.Level(1) + models.Regression(np.arange(900) > 800), NOISE),
    "far units": Model(models.Linear([[1, 1e-18], [0, 1]], [1e-18, 1e18]), observe.Normal(1.0, H=[[1e9, 0]])),
    "turn": Model(models.CoordinatedTurn(0.1, 0.01), NOISE, Gaussian([0, 1, 0, 0, 0], 1.0)),
    "pendulum": pendulum(),
    "vague pendulum": pendulum(variance=1e10),
    "math module": pendulum(H=lambda x: math.sqrt(x[0] + 0.5), H_jacobian=lambda x: [0.5 / math.sqrt(x[0] + 0.5), 0]),
    "radar at a bearing of pi": tracker(observe.Normal([1, 1e-4], H=radar, jacobian=radar_jacobian, angles=[1])),
    "custom": Model(models.Level(1), observe.Custom(lambda y, s: y * s - np.exp(s), lambda y, s: y - np.exp(s))),
}


@pytest.mark.parametrize("model", SOUND.values(), ids=SOUND)
def test_a_sound_model_passes(model):
    report = kalman.check(model)
    assert report.problems == []
    assert report.ok and str(report) == "No problems found."


FAULTY = {
    "columns of H": (Model(models.Trend(1, 1), observe.Normal(1.0, H=[[1, 0, 0]])), "H must have a column for each"),
    "size of R": (Model(models.Level(1), observe.Normal(np.eye(2))), "R must be"),
    "size of the prior": (Model(models.Trend(1, 1), NOISE, Gaussian(0, 1)), "prior has 1 elements"),
    "result of f": (pendulum(f=lambda x, dt: np.ones(3)), "f: it must return shape (2,)"),
    "compiled index": (pendulum(f=numba.njit(lambda x, dt: x * x[2])), "IndexError"),
    "result of the jacobian": (pendulum(jacobian=lambda x, dt: np.eye(3)), "jacobian must return shape (2, 2)"),
    "NaN": (pendulum(H=lambda x: np.log(x[0] - 9)), "must be finite"),
    "no prior": (Model(models.Nonlinear(swing, np.eye(2)), NOISE), "needs a prior"),
    "transposed jacobian": (pendulum(jacobian=lambda x, dt: swing_jacobian(x, dt).T), "[0, 1] is -1 but should be 1"),
    "forgotten dt": (pendulum(jacobian=lambda x, dt: swing_jacobian(x, 1)), "[0, 1] is 1 but should be 2"),
    "right only at the mean": (pendulum(H_jacobian=lambda x: [1, 0]), "H: its jacobian disagrees"),
    "small entry": (tracker(observe.Normal(1.0, H=radar, jacobian=lambda x: radar_jacobian(x) * [[1], [-1]])), "[1, "),
    "custom grad": (Model(models.Level(1), observe.Custom(lambda y, s: -((y - s) ** 2), lambda y, s: y - s)), "grad"),
    "impossible Q": (Model(Own(lambda dt: (np.eye(2), [[1, 2], [2, 1]])), NOISE), "not positive semidefinite"),
    "lopsided Q": (pendulum(Q=lambda dt: [[1, 0.5], [0, 1]]), "not symmetric"),
    "negative Q in a long step": (Model(Own(lambda dt: (1, 1.5 - dt)), NOISE), "negative variance"),
    "speedometer alone": (Model(models.ConstantVelocity(1, 1), observe.Normal(1.0, H=[[0, 1]])), "cannot see x "),
    "one axis": (tracker(observe.Normal(1.0, H=lambda x: x[0] ** 2)), "cannot see y, vy"),
    "range alone": (tracker(observe.Normal(1.0, H=lambda x: radar(x)[0])), "only in combination"),
    "two levels": (
        Model(models.Level(1) + models.Seasonal(365.25, 0.0, harmonics=4) + models.Level(2), NOISE),
        "see level, level_2 only in combination",
    ),
    "constant regressor": (Model(models.Level(1) + models.Regression(np.full(30, 1e9)), NOISE), "only in combination"),
}


@pytest.mark.parametrize(("model", "message"), FAULTY.values(), ids=FAULTY)
def test_a_fault_is_named(model, message):
    report = kalman.check(model)
    assert not report.ok
    assert len(report.problems) == 1
    assert message in report.problems[0] and message in str(report)


def test_several_faults_are_listed_together():
    model = pendulum(jacobian=lambda x, dt: np.eye(2), Q=lambda dt: -np.eye(2), H_jacobian=lambda x: [0, 1])
    assert str(kalman.check(model)).startswith("3 problems found:\n- ")


def test_a_moving_sensor_sees_what_a_still_one_cannot():
    sensor = observe.Normal(1.0, H=lambda x, place: np.linalg.norm(x - place))
    model = Model(models.Linear(np.eye(2), 0.0), sensor, Gaussian([0, 0], 1.0))
    assert "context=" in str(kalman.check(model))
    assert "combination" in str(kalman.check(model, context=[[9, 9], [9, 9]]))
    assert kalman.check(model, context=[[9, 9], [9, -9]]).ok


def test_a_controlled_function_is_given_the_control():
    model = pendulum(f=lambda x, dt, u: swing(x, dt) + u, jacobian=lambda x, dt, u: swing_jacobian(x, dt))
    assert "u=" in str(kalman.check(model))
    assert kalman.check(model, dt=0.1, u=[0, 1]).ok


def test_a_built_in_part_may_be_given_another_constructor():
    class Walk(models.Level):
        def __init__(self):
            super().__init__()

    assert kalman.check(Model(Walk(), observe.Normal(1.0))).problems == []
