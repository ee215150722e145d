"""A plain function is called once for a whole cloud only where that gives what a call for each state would."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference.vectorising import Vectorised

F = np.array([[0.9, 0.2], [-0.1, 0.8]])
WHOLE = {
    "elements": lambda x, dt: np.array([x[0] + dt * x[1], 0.9 * np.sin(x[1])]),
    "a tuple with a constant": lambda x, dt: (0.9 * x[0], 1.0),
    "a choice for each": lambda x, dt: np.stack(
        [np.where(x[0] > 0, x[0], 0.5 * x[1]), np.clip(x[1], -1, math.exp(dt))]
    ),
    "a matrix": lambda x, dt: F @ x,
    "rows": lambda x, dt: x @ F.T,
    "dot": lambda x, dt: np.dot(F, x),
    "a matrix within limits": lambda x, dt: np.clip(F @ x, -2, 2),
    "rows within limits": lambda x, dt: np.maximum(x @ F.T, -2),
    "a choice for each row": lambda x, dt: np.where(x[..., :1] > 0, x @ F.T, x),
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


def squared(v):
    return v @ v


HIDDEN = {
    "dot": lambda x: np.where(np.dot(x[0] - 1, x[0] - 1) < 1e-4, x, 0.9 * x),
    "a flattened product": lambda x: np.where(squared(np.ravel([x[0] - 1, x[1]])) < 0.01, x, 0.9 * x),
    "a mask": lambda x: x * (0.9 + 0.1 * (squared(np.append(x[0] - 1, x[1])) < 0.01)),
    "a maximum": lambda x: 0.9 * x + np.maximum(0.01 - squared(np.ravel([x[0] - 1, x[1]])), 0),
    "another name for it": lambda x, top=np.maximum: x + top(0.01 - squared(np.ravel([x[0] - 1, x[1]])), 0),
    "a narrow bump": lambda x: 0.9 * x + np.exp(-1e3 * squared(np.ravel([x[0] - 1, x[1]]))),
    "the size": lambda x: np.where((x[0] - 0.99) ** 2 * x.size < 1e-3, x, 0.9 * x),
    "an element of rows": lambda x: np.where(np.abs(x[0] - 1) < 0.01, x, x @ F.T),
    "an element of columns": lambda x: np.where(np.abs(x[..., :1][0] - 1) < 0.01, x, F @ x),
    "a transpose": lambda x: np.where(np.abs(x.T[0][..., None] - 1) < 0.01, x, F @ x),
    "a last axis": lambda x: np.where(np.abs(np.stack([x[0]], axis=-1)[0] - 1) < 0.01, x, F @ x),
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


@pytest.mark.parametrize("name", HIDDEN)
def test_a_mistake_cannot_hide_behind_a_rare_condition(name):
    """Only one state meets the condition, and it is none of those that are checked."""
    f, states = HIDDEN[name], np.random.default_rng(0).normal(size=(500, 2)) + [-5.0, 0.0]
    states[-2:] = [1.0, 0.0], [9.0, 0.0]
    found = Vectorised()(f, states, 2)
    assert found is None or np.allclose(found, [f(x) for x in states])
