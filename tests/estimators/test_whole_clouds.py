"""A plain function is called once for a whole cloud only where that gives what a call for each state would."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

F = np.array([[0.9, 0.2], [-0.1, 0.8]])
WHOLE = {
    "elements": lambda x, dt: np.array([x[0] + dt * x[1], 0.9 * np.sin(x[1])]),
    "a tuple with a constant": lambda x, dt: (0.9 * x[0], 1.0),
    "a choice for each": lambda x, dt: np.stack(
        [np.where(x[0] > 0, x[0], 0.5 * x[1]), np.clip(x[1], -1, math.exp(dt))]
    ),
    "a matrix": lambda x, dt: F @ x,
    "rows": lambda x, dt: x @ F.T,
}
EACH = {
    "a norm": lambda x, dt: x / max(1.0, np.linalg.norm(x)),
    "a branch": lambda x, dt: 0.5 * x if x[0] > 0 else x,
    "a rare branch": lambda x, dt: 0.5 * x if (x > 2.5).any() else 0.9 * x,
    "a sum": lambda x, dt: 0.9 * x - 1e-6 * x.sum(),
    "a box inside the cloud": lambda x, dt: x if np.all(np.abs([x[0] - 1, x[1]]) < 0.1) else 0.9 * x,
    "the same with no if": lambda x, dt: np.where(np.linalg.norm([x[0] - 1, x[1]]) < 0.1, x, 0.9 * x),
    "math": lambda x, dt: [math.sin(x[0]), x[1]],
}


def run(f, kind):
    calls = []

    def counted(x, dt):
        calls.append(None)
        return f(x, dt)

    def one_by_one(x, dt):
        return f(x.reshape(2), dt)

    y, sensor = np.sin(np.arange(10.0)), observe.Normal(1.0, H=lambda x: np.hypot(x[0], x[1]))
    found, wanted = (
        kind(Model(models.Nonlinear(each, 0.3), sensor, Gaussian([0.0, 0.0], 1.0)), 500, rng=0).filter(y).mean
        for each in (counted, one_by_one)
    )
    assert_allclose(found, wanted, atol=1e-10)
    return len(calls)


@pytest.mark.parametrize("kind", [kalman.ParticleFilter, kalman.EnsembleFilter])
@pytest.mark.parametrize("name", WHOLE)
def test_numpy_functions_take_the_whole_cloud(name, kind):
    assert run(WHOLE[name], kind) < 150


@pytest.mark.parametrize("name", EACH)
def test_others_are_called_for_each_state(name):
    assert run(EACH[name], kalman.ParticleFilter) >= 9 * 500
