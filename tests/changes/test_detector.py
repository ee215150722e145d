"""`ChangeDetector` as a running filter: its keywords, its failures, and what it saves."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from oracles import random_covariance

import kalman
from kalman import ChangeDetector, Gaussian, Model, models, observe
from kalman.changes.kernels import steps

LEVEL = Model(models.Level(0.1), observe.Normal(1.0), Gaussian(0.0, 9.0))
Y = np.random.default_rng(0).normal(np.repeat([0.0, 5.0], 6))
NO_CHANGE = 1e-300
"""A hazard with which a detector is one filter."""


def fed(detector, values):
    for z in values:
        detector.step(z)
    return detector


def assert_same(got, want):
    np.testing.assert_equal(got.__getstate__()["memory"], want.__getstate__()["memory"])


@pytest.mark.parametrize("q", [0.0, 0.1], ids=["static", "moving"])
def test_a_step_may_bring_its_own_matrices(q):
    detector = ChangeDetector(Model(models.Level(q), observe.Normal(1.0), LEVEL.prior), NO_CHANGE)
    mean, cov, loglik, one = np.zeros(1), np.full((1, 1), 9.0), 0.0, np.eye(1)
    for t, given in enumerate([{}, {"F": 0.5}, {}, {"Q": 2.0}, {"F": -1.0, "Q": [0.3], "R": 4.0}, {}]):
        if t:
            mean, cov = reference.predict(mean, cov, one * given.get("F", 1.0), one * given.get("Q", q))
        mean, cov, evidence = reference.update(mean, cov, Y[t : t + 1], one, one * given.get("R", 1.0))
        detector.step(Y[t], **given)
        loglik += evidence
        assert_allclose([detector.mean[0], detector.cov[0, 0], detector.loglik], [mean[0], cov[0, 0], loglik])


def test_a_control_lasts_for_one_step():
    model = Model(models.ConstantVelocity(1, 0.1), observe.Normal(1.0), Gaussian([0.0, 0.0], 9.0))
    detector, live = ChangeDetector(model, NO_CHANGE), kalman.Filter(model)
    for z, u in zip(Y, [None, 1.0, -2.0, None, None, 3.0], strict=False):
        detector.step(z, u=u)
        live.step(z, u=u)
        assert_allclose(detector.mean, live.mean, atol=1e-12)


def test_regressors_are_matched_by_label():
    X = pd.DataFrame({"price": [1.0, 2.0], "rain": [0.0, 5.0]})
    model = Model(models.Regression(X), observe.Normal(1.0), Gaussian([0.0, 0.0], 9.0))
    by_label, in_order = ChangeDetector(model, 0.1), ChangeDetector(model, 0.1)
    for z in Y[:3]:
        by_label.step(z, X=pd.Series({"rain": z, "price": 2.0}))
        in_order.step(z, X=[2.0, z])
    assert_same(by_label, in_order)


def test_an_interrupted_step_changes_nothing(monkeypatch):
    detector, advance = fed(ChangeDetector(LEVEL, 0.1, hypotheses=4), Y[:6]), steps.take_step.call

    def interrupted(*arguments):
        advance(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps.take_step, "call", interrupted)
        detector.step(50.0, dt=3.0)
    assert_same(fed(detector, Y[6:]), fed(ChangeDetector(LEVEL, 0.1, hypotheses=4), Y))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_density_that_fails_among_the_hypotheses_changes_nothing(error):
    calls_left = [np.inf]

    def logpdf(y, signal):
        calls_left[0] -= 1
        if calls_left[0] < 0:
            raise error
        return -np.logaddexp(y - signal, signal - y)

    model = Model(LEVEL.dynamics, observe.Custom(logpdf), LEVEL.prior)
    detector = fed(ChangeDetector(model, 0.1), Y[:5])
    fork, calls_left[0] = detector.copy(), 10**6
    detector.copy().step(3.0)
    calls_left[0] = (10**6 - calls_left[0]) // 2
    with pytest.raises(error):
        detector.step(3.0)
    calls_left[0] = np.inf
    assert_same(fed(detector, Y[5:8]), fed(fork, Y[5:8]))


@pytest.mark.parametrize("name", ["model", "method", "hypotheses", "mean", "belief"])
def test_what_would_be_ignored_cannot_be_assigned(name):
    detector = ChangeDetector(LEVEL, 0.1)
    with pytest.raises(AttributeError):
        setattr(detector, name, getattr(detector, name))


def test_before_the_first_step_it_has_the_prior():
    detector = pickle.loads(pickle.dumps(ChangeDetector(LEVEL, 0.1)))
    assert_array_equal([detector.mean, detector.std], [[0.0], [3.0]])
    assert (detector.loglik, detector.run_length, detector.probability()) == (0.0, 0, 0.0)


def test_the_memory_that_the_first_release_saved_resumes():
    content = json.loads((Path(__file__).parents[1] / "storage/0.1.0/detector.json").read_text())["content"]
    arrays = {
        name: np.reshape(content[name]["values"], content[name]["shape"]) for name in ("slots", "numbers", "beliefs")
    }
    plain = {name: value for name, value in content.items() if name != "type"}
    detector = ChangeDetector.from_members(**plain | arrays | {"model": LEVEL})
    used = arrays["slots"][0, :4].astype(int)
    shares, means, stds = arrays["numbers"][3, used], *arrays["beliefs"][used][:, [0, 2], 0].T
    assert_allclose(detector.mean, shares @ means)
    assert_allclose(detector.cov, shares @ (stds**2 + means**2) - (shares @ means) ** 2)
    assert_same(fed(ChangeDetector.from_members(**detector.members()), Y), fed(detector, Y))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("beliefs", lambda beliefs: beliefs[:-1]),
        ("beliefs", lambda beliefs: beliefs[:, :1]),
        ("beliefs", lambda beliefs: beliefs * np.nan),
        ("numbers", lambda numbers: numbers[:, :-1]),
        ("slots", lambda slots: slots + 1),
        ("slots", lambda slots: slots[:1]),
        ("counters", lambda counters: [5, *counters[1:]]),
        ("counters", lambda counters: [*counters[:4], 5, counters[5]]),
    ],
)
def test_a_damaged_memory_is_refused(name, damage):
    members = fed(ChangeDetector(LEVEL, 0.1, hypotheses=4), Y).members()
    with pytest.raises(ValueError, match="hypotheses|leader"):
        ChangeDetector.from_members(**members | {name: damage(members[name])})


def test_each_row_has_its_own_correlated_noise_and_context():
    rng, sensor = np.random.default_rng(1), observe.Normal(1.0, H=lambda x, context: context * x)
    linear = Model(models.Linear(np.eye(2), 0.1), observe.Normal(1.0, H=np.eye(2)), Gaussian([0.0, 0.0], 9.0))
    for model, name, draw in [
        (linear, "R", lambda: random_covariance(rng, 2) + np.eye(2)),
        (Model(linear.dynamics, sensor, linear.prior), "context", lambda: rng.uniform(1, 3, 2)),
    ]:
        detector, live = ChangeDetector(model, NO_CHANGE), kalman.Filter(model)
        for z in rng.normal(size=(5, 2)):
            given = {name: draw()}
            detector.step(z, **given)
            live.step(z, **given)
        assert_allclose([*detector.mean, detector.loglik], [*live.mean, live.loglik], rtol=1e-9)


def test_own_dynamics_are_asked_once_a_step_and_may_be_edited():
    class Walk(kalman.Dynamics):
        n, q, calls = 1, 0.1, 0

        def transition(self, dt):
            self.calls += 1
            return np.eye(1), self.q * dt * np.eye(1)

    walk = Walk()
    own, built_in = ChangeDetector(Model(walk, LEVEL.observation, LEVEL.prior), 0.1), ChangeDetector(LEVEL, 0.1)
    fed(own, Y[:4]), fed(built_in, Y[:4])
    walk.q, walk.calls = 2.0, 0
    for z in Y[4:]:
        own.step(z)
        built_in.step(z, Q=2.0)
    assert walk.calls == len(Y[4:])
    assert_allclose([own.mean[0], own.loglik], [built_in.mean[0], built_in.loglik])
