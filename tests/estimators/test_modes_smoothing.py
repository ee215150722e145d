"""Smoothing with multiple models."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import softmax
from scipy.stats import multivariate_normal

import kalman
from kalman import Gaussian, Model, MultipleModels, models, observe

SWITCH = np.array([[0.9, 0.08, 0.02], [0.2, 0.7, 0.1], [0.0, 0.4, 0.6]])


def level(q, R=1.0):
    return Model(models.Level(q), observe.Normal(R), Gaussian(0.0, 1.0))


def velocity(q, R=1.0):
    return Model(models.ConstantVelocity(1, q), observe.Normal(R), Gaussian([0, 1], 1.0))


def enumerated(modes, transition, y):
    """Return the exact probabilities, means and variances, from a dense solve for every sequence of modes."""
    T, n, logs, means, variances = len(y), modes[0].prior.size, [], [], []
    paths, steps = list(itertools.product(range(len(modes)), repeat=T)), [m.dynamics.transition(1.0) for m in modes]
    for path in paths:
        moves = np.eye(T * n)
        for t in range(1, T):
            moves[t * n : (t + 1) * n, (t - 1) * n : t * n] = -steps[path[t]][0]
        spread, H = np.linalg.inv(moves), np.eye(T * n)[::n]
        mean = spread[:, :n] @ np.atleast_1d(modes[0].prior.mean)
        cov = spread @ block_diag(modes[0].prior.cov, *(steps[j][1] for j in path[1:])) @ spread.T
        S = H @ cov @ H.T + np.diag([modes[j].observation.R for j in path])
        gain = np.linalg.solve(S, H @ cov).T
        logs.append(np.log(transition[path[:-1], path[1:]]).sum() + multivariate_normal.logpdf(y, H @ mean, S))
        means.append(mean + gain @ (y - H @ mean))
        variances.append(np.diag(cov - gain @ H @ cov))
    weights, means = softmax(logs), np.array(means)
    mean = weights @ means
    variance = weights @ (variances + (means - mean) ** 2)
    return np.tensordot(weights, np.eye(len(modes))[paths], 1), mean.reshape(T, n), variance.reshape(T, n)


def drawn(modes, transition, rows, rng):
    """Return a sequence of modes, the states and what was seen of their first element."""
    path, prior = [rng.integers(len(modes))], modes[0].prior
    states = [rng.multivariate_normal(np.atleast_1d(prior.mean), np.atleast_2d(prior.cov))]
    for _ in range(rows - 1):
        path.append(rng.choice(len(modes), p=transition[path[-1]]))
        F, Q = modes[path[-1]].dynamics.transition(1.0)
        states.append(rng.multivariate_normal(F @ states[-1], Q))
    noise = rng.normal(size=rows) * np.sqrt([modes[j].observation.R for j in path])
    return np.array(path), np.array(states), np.array(states)[:, 0] + noise


def pendulum(x, dt):
    return np.array([x[0] + dt * x[1], x[1] - dt * np.sin(x[0])])


RNG = np.random.default_rng(3)
TIMES = np.cumsum(RNG.choice([0.0, 0.3, 0.5, 1.0], 40))
ALIKE = {
    "uneven, with a control": (
        Model(models.ConstantVelocity(2, 0.3), observe.Normal([[2, 1], [1, 3]]), Gaussian([0, 1, 0, 1], 10.0)),
        {"times": TIMES, "u": RNG.normal(size=(40, 2))},
    ),
    "no noise in y": (Model(models.ARMA([0.5, 0.2], [0.4], 1.0), observe.Normal(0.0)), {}),
    "a singular prior": (
        Model(models.Trend(0.0, 0.0) + models.Level(0.2), observe.Normal(1.0), Gaussian([0, 1, 0], np.ones((3, 3)))),
        {},
    ),
    "a known state": (
        Model(models.Level(0.5) + models.Intercept(3.0), observe.Normal(), Gaussian([0, 1], [1, 0])),
        {"R": RNG.uniform(1, 2, 40)},
    ),
    "a singular F": (
        Model(models.Linear([[0, 1], [0, 0]], [0, 1]), observe.Normal(0.5, H=[1, 1]), Gaussian([0, 0], 1.0)),
        {},
    ),
    "a vague prior": (Model(models.Trend(1e-3, 1e-4), observe.Normal(1e-2), Gaussian([0, 0], 1e10)), {}),
    "an angle": (
        Model(
            models.Nonlinear(lambda x, dt: x + 0.7 * dt, 0.05, angles=[0]), observe.Normal(0.1), Gaussian([3.0], 0.2)
        ),
        {},
    ),
    "nonlinear": (
        Model(models.Nonlinear(pendulum, 0.01), observe.Normal(0.05, H=lambda x: np.sin(x[:1])), Gaussian([1, 0], 0.1)),
        {"times": TIMES / 3},
    ),
}


@pytest.mark.parametrize("name", ALIKE)
def test_identical_modes_equal_the_smoother_of_one(name):
    model, rows = ALIKE[name]
    y = kalman.simulate(model, 40, rng=1, **rows).observations
    y[[0, 7, 8, 39]], y[20, 0] = np.nan, np.nan
    found, exact = MultipleModels([model] * 3, SWITCH).smooth(y, **rows), kalman.smooth(y, model, **rows)
    assert found.kind == "smoothed"
    assert_allclose(found.loglik, exact.loglik, rtol=1e-9)
    assert_allclose(found.probabilities, MultipleModels([model] * 3, SWITCH).filter(y, **rows).probabilities, atol=1e-8)
    for part in (lambda e: e, lambda e: e.signal, lambda e: e.expected, lambda e: e.predicted):
        assert_allclose(part(found).mean, part(exact).mean, rtol=1e-8, atol=1e-9)
        assert_allclose(part(found).cov, part(exact).cov, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    "modes", [[level(0.05), level(4.0)], [level(0.3, 0.2), level(0.3, 9.0)], [velocity(0.01), velocity(3.0)]]
)
def test_close_to_the_sum_over_all_sequences(modes):
    """The filter already errs, by merging. The backward pass adds little to that, and does better than Kim's."""
    transition, rng, errors, kims = np.array([[0.9, 0.1], [0.2, 0.8]]), np.random.default_rng(0), [], []
    for _ in range(25):
        y, bank = drawn(modes, transition, 7, rng)[2], MultipleModels(modes, transition)
        probabilities, mean, variance = enumerated(modes, transition, y)
        found, kim = bank.smooth(y), bank.filter(y).probabilities
        gaps = found.probabilities - probabilities, (found.mean - mean) / variance**0.5, found.std / variance**0.5 - 1
        errors.append([np.abs(gap).mean(axis=1) for gap in gaps])
        for t in reversed(range(6)):
            kim[t] *= transition @ (kim[t + 1] / (kim[t] @ transition))
        kims.append(np.abs(kim - probabilities).mean())
    overall, of_the_filter = np.mean(errors, axis=(0, 2)), np.mean(errors, axis=0)[:, -1]
    assert (overall < 1.5 * of_the_filter).all() and overall.max() < 0.1
    assert overall[0] < 0.6 * np.mean(kims)


def test_rows_with_nothing_in_them_change_no_earlier_row():
    bank, y = MultipleModels([velocity(0.01), velocity(1.0), velocity(9.0)], SWITCH), [0.0, 1, 2, 6, 12, 17]
    short, long = bank.smooth(y), bank.smooth([*y, np.nan, np.nan])
    for name in ("probabilities", "mean", "cov"):
        assert_allclose(getattr(long, name)[:6], getattr(short, name), atol=1e-10)
        assert_allclose(getattr(short, name)[-1], getattr(bank.filter(y), name)[-1], atol=1e-12)


def test_modes_that_never_switch_are_each_smoothed_alone():
    modes, y = [velocity(0.1), velocity(0.5, 2.0)], kalman.simulate(velocity(0.3), 12, rng=0).observations
    each, found = [kalman.smooth(y, mode) for mode in modes], MultipleModels(modes, 1.0).smooth(y)
    weights = softmax([one.loglik for one in each])
    assert_allclose(found.probabilities, np.tile(weights, (12, 1)))
    assert_allclose(found.mean, np.tensordot(weights, [one.mean for one in each], 1))


def test_beats_the_filter_on_a_manoeuvring_target():
    turns = np.r_[np.zeros(30), np.full(20, 0.15), np.zeros(30), np.full(15, -0.2), np.zeros(25)]
    truth = np.cumsum(10 * np.c_[np.cos(turns.cumsum()), np.sin(turns.cumsum())], axis=0)
    y, gps = truth + 3 * np.random.default_rng(0).normal(size=truth.shape), observe.Normal(9.0)
    straight = Model(models.ConstantVelocity(2, 0.001), gps, Gaussian([10, 10, 0, 0], 9.0))
    turning = Model(models.CoordinatedTurn(0.05, 0.005), gps, Gaussian([10, 10, 0, 0, 0], [9, 9, 9, 9, 0.01]))
    tracker = MultipleModels([straight, turning], 0.95)
    both = tracker.smooth(y), tracker.filter(y)
    smoothed, filtered = (np.sqrt(np.mean((each.signal.mean - truth) ** 2)) for each in both)
    assert smoothed < 0.65 * filtered
    smoothed, filtered = (np.abs(each.probabilities[:, 1] - (turns != 0)).mean() for each in both)
    assert smoothed < 0.7 * filtered
    assert np.mean(np.abs(both[0].signal.mean - truth) < 2 * both[0].signal.std) > 0.9


def test_units_and_a_wild_reading_do_no_harm():
    y = drawn([level(0.05), level(4.0)], np.array([[0.9, 0.1], [0.2, 0.8]]), 50, np.random.default_rng(1))[2]
    y[30] = 1e4
    found = []
    for unit in (1.0, 1e-9):
        modes = [Model(models.Level(q * unit**2), observe.Normal(unit**2), Gaussian(0.0, unit**2)) for q in (0.05, 4)]
        found.append(MultipleModels(modes, 0.9).smooth(y * unit))
    assert np.isfinite(found[0].cov).all()
    assert_allclose(found[1].mean * 1e9, found[0].mean, rtol=1e-7)
    assert_allclose(found[1].probabilities, found[0].probabilities, atol=1e-7)


@pytest.mark.parametrize(
    "sensor", [observe.Poisson(), observe.NegativeBinomial(5.0), observe.Binomial(40), observe.Gamma(3.0)]
)
def test_identical_modes_equal_the_laplace_smoother_of_one(sensor):
    model = Model(models.Level(0.02), sensor, Gaussian(2.0, 0.5))
    y = kalman.simulate(model, 50, rng=0).observations
    y[10:13] = np.nan
    found, joint = MultipleModels([model, model], 0.9).smooth(y), kalman.smooth(y, model)
    assert_allclose(found.mean, joint.mean, rtol=1e-6)
    assert_allclose(found.signal.std, joint.signal.std, rtol=1e-6)
    assert_allclose(found.loglik, joint.loglik, rtol=1e-8)
    assert_allclose(found.expected.mean, joint.expected.mean, rtol=0.05)


def test_counts_are_close_to_the_sum_over_all_sequences():
    y, qs = np.array([4.0, 6, 3, 21, 18, 25]), np.array([0.01, 1.0])
    modes = [Model(models.Level(q), observe.Poisson(), Gaussian(1.5, 0.3)) for q in qs]
    paths = np.array(list(itertools.product(range(2), repeat=6)))
    each = [kalman.smooth(y, modes[0], Q=qs[path]) for path in paths]
    weights = softmax([one.loglik for one in each] + np.log(np.where(np.diff(paths), 0.2, 0.8)).sum(axis=1))
    found = MultipleModels(modes, 0.8).smooth(y)
    assert_allclose(found.probabilities[:, 1], weights @ paths, atol=0.05)
    assert (np.abs(found.mean - np.tensordot(weights, [one.mean for one in each], 1)) < 0.15 * found.std).all()


def test_heavy_tails_pass_over_an_outlier():
    modes = [Model(models.Level(q), observe.StudentT(4.0, 0.3), Gaussian(0.0, 1.0)) for q in (0.01, 0.5)]
    y = 0.3 * np.random.default_rng(0).normal(size=40) + 60 * (np.arange(40) == 20)
    assert np.abs(MultipleModels(modes, 0.9).smooth(y).mean).max() < 0.5


def test_the_estimate_does_all_that_a_filtered_one_does():
    bank, rng = MultipleModels([level(0.05), level(4.0)], 0.9), np.random.default_rng(0)
    y = pd.Series(rng.normal(size=30).cumsum(), pd.date_range("2020-01-01", periods=30))
    found, filtered = pickle.loads(pickle.dumps(bank.smooth(y))), bank.filter(y)
    assert found.forecast(3).kind == "forecast"
    assert_allclose(found.forecast(3).interval(), filtered.forecast(3).interval())
    assert_allclose(found.innovation.mean, filtered.innovation.mean)
    assert found.to_frame().index.equals(y.index)
    assert found.plot() is not None
    assert found.forecast(3).simulate(5, rng=0).shape[:2] == (5, 3)
    many = bank.smooth(np.stack([y, -y])[:, :, None])
    assert_allclose(many.mean[1], -found.mean)
    assert_allclose(many.probabilities[1], found.probabilities)
    assert bank.smooth([]).probabilities.shape == (0, 2)
    assert_allclose(bank.smooth([1.0]).mean, [[0.5]])
