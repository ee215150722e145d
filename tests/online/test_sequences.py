"""Random sequences of calls on every kind of running filter, beside the plain NumPy filter or the batch call."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import reference
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_allclose, assert_array_equal
from oracles import random_covariance
from scipy.special import gammaln, logsumexp

import kalman
from kalman import Gaussian, Model, models, observe

# Every filter tracks x, vx, y and vy, and most sensors read the two positions.
POSITIONS, NOISE = np.eye(4)[::2], np.array([[1.0, 0.3], [0.3, 2.0]])
PRIOR = Gaussian([0.5, 0.1, -0.5, 0.0], [1.0, 0.1, 1.0, 0.1])
SPEEDS = observe.Normal(np.diag([0.5, 0.25]), H=np.eye(4)[1::2])


def transition(dt, q):
    """Return F, Q and B."""
    axis = [[1, dt], [0, 1]], q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]), [[dt**2 / 2], [dt]]
    return [np.kron(np.eye(2), matrix) for matrix in axis]


def tracker(q=0.05, prior=PRIOR):
    return Model(models.ConstantVelocity(2, q), observe.Normal(NOISE), prior)


def sway(x, dt):
    return x + 0.3 * dt * np.sin(x[::-1])


def sway_slope(x, dt):
    return np.eye(4) + 0.3 * dt * np.diag(np.cos(x))[::-1]


def swaying(q=0.05):
    return Model(models.Nonlinear(sway, q, sway_slope), observe.Normal(NOISE, H=POSITIONS), PRIOR)


class Plain:
    """The plain filter, which takes the calls that a running filter does."""

    tolerance = 1e-8

    def __init__(self):
        self.mean, self.cov, self.loglik, self.q, self.is_started = PRIOR.mean, PRIOR.cov, 0.0, 0.05, False
        self.earlier = []  # Since the last edit: the belief before each prediction and after it, and F.

    def model(self, q):
        return tracker(q)

    def predict(self, dt, u=(0, 0), F=None, Q=None):
        own_F, own_Q, B = transition(dt, self.q)
        F, Q = own_F if F is None else F, own_Q if Q is None else Q
        mean, cov = reference.predict(self.mean, self.cov, F, Q)
        self.earlier.append((self.mean, self.cov, mean + B @ u, cov, F))
        self.mean, self.cov, self.is_started = mean + B @ u, cov, True

    def update(self, z, observation=None, H=POSITIONS, R=NOISE, offset=0.0):
        if observation is not None:
            H, R = observation.H, observation.R
        self.take(*reference.update(self.mean, self.cov, z - offset, H, R))

    def take(self, mean, cov, evidence):
        self.mean, self.cov, self.loglik, self.is_started = mean, cov, self.loglik + evidence, True

    def step(self, z, dt, **keywords):
        motion = {name: keywords.pop(name) for name in ("u", "F", "Q") if name in keywords}
        if self.is_started:
            self.predict(dt, **motion)
        self.update(z, **keywords)

    def now(self):
        return self.mean, self.cov, self.loglik

    def window(self, lag):
        means, covs = [self.mean], [self.cov]
        for mean, cov, predicted_mean, predicted_cov, F in self.earlier[::-1][:lag]:
            gain = cov @ F.T @ np.linalg.inv(predicted_cov)
            means.insert(0, mean + gain @ (means[0] - predicted_mean))
            covs.insert(0, cov + gain @ (covs[0] - predicted_cov) @ gain.T)
        return means, covs


class PlainCounts(Plain):
    tolerance = 1e-5

    def model(self, q):
        return Model(models.ConstantVelocity(2, q), observe.Poisson(), PRIOR)

    def update(self, z, observation=None, exposure=1.0):
        if observation is not None:
            return super().update(z, observation)
        density = (
            lambda y, s: y * (s + np.log(exposure)) - exposure * np.exp(s) - gammaln(y + 1),
            lambda y, s: y - exposure * np.exp(s),
            lambda y, s: -exposure * np.exp(s),
        )
        self.take(*reference.laplace_update(self.mean, self.cov, z, POSITIONS, *density))


class PlainExtended(Plain):
    def model(self, q):
        return swaying(q)

    def predict(self, dt, Q=None):
        Q = self.q * np.eye(4) if Q is None else Q
        self.cov = reference.predict(self.mean, self.cov, sway_slope(self.mean, dt), Q)[1]
        self.mean, self.is_started = sway(self.mean, dt), True


class PlainDetector:
    """A plain filter for each row at which the last change may have fallen, with its log-weight."""

    tolerance, hazard = 1e-8, 0.1

    def __init__(self):
        self.filters, self.weights = [], np.zeros(0)

    def step(self, z, dt, **keywords):
        stay = (1 - self.hazard) ** dt
        fresh = logsumexp(self.weights) + np.log(1 - stay) if self.filters else 0.0
        self.filters, self.weights = [*self.filters, Plain()], np.r_[self.weights + np.log(stay), fresh]
        for i, each in enumerate(self.filters):
            each.loglik = 0.0
            each.step(z, dt, **keywords)
            self.weights[i] += each.loglik

    def now(self):
        if not self.filters:
            return None
        loglik = logsumexp(self.weights)
        shares, means = np.exp(self.weights - loglik), np.array([each.mean for each in self.filters])
        mean = shares @ means
        covs = [each.cov + np.outer(each.mean - mean, each.mean - mean) for each in self.filters]
        return mean, np.tensordot(shares, covs, 1), loglik


class Batch:
    """Writes the calls down as rows: a prediction has nothing observed, and an update takes no time."""

    tolerance = 1e-8

    def __init__(self, run, varying=("H", "R")):
        self.run, self.varying, self.rows = run, varying, []

    def step(self, z, dt, H=POSITIONS, R=NOISE):
        self.rows.append({"y": z, "times": self.rows[-1]["times"] + dt if self.rows else 0.0, "H": H, "R": R})

    def predict(self, dt):
        for _ in range(1 if self.rows else 2):
            self.step(np.full(2, np.nan), dt)

    def update(self, z, observation=None, **keywords):
        self.step(z, 0.0, **(keywords if observation is None else {"H": observation.H, "R": observation.R}))

    def now(self):
        if not self.rows:
            return None
        result = self.run(
            **{name: np.array([row[name] for row in self.rows]) for name in ("y", "times", *self.varying)}
        )
        return result.mean[-1], result.cov[-1], result.loglik


def batch_filter(model, varying=("H", "R"), **options):
    return Batch(lambda y, **rows: kalman.filter(y, model, **options, **rows), varying)


def estimator(live):
    return live, Batch(copy.deepcopy(live).filter)


# Each kind makes a filter and its oracle, and lists what may be done to it besides steps, forks and failures.
FREE = "predict update sensor R H"
EVERYTHING = f"{FREE} offset u F Q edit save settle"
KINDS = {
    "Gaussian": (lambda: (kalman.Filter(tracker()), Plain()), EVERYTHING),
    "diffuse": (lambda: (kalman.Filter(tracker(prior=None)), batch_filter(tracker(prior=None))), f"{FREE} save"),
    "gated": (
        lambda: (kalman.Filter(tracker(), gate=0.99), batch_filter(tracker(), ["R"], gate=0.99)),
        "predict update R jump save",
    ),
    "counts": (
        lambda: (kalman.Filter(PlainCounts().model(0.05)), PlainCounts()),
        "predict update sensor exposure Q edit save",
    ),
    "extended": (lambda: (kalman.Filter(swaying(), method="extended"), PlainExtended()), f"{FREE} offset Q edit"),
    "unscented": (lambda: (kalman.Filter(swaying()), batch_filter(swaying())), "R H"),
    "FixedLagSmoother": (lambda: (kalman.FixedLagSmoother(tracker(), 3), Plain()), EVERYTHING),
    "MultipleModels": (lambda: estimator(kalman.MultipleModels([tracker(), tracker(3.0)], 0.9)), f"{FREE} save"),
    "ChangeDetector": (
        lambda: (kalman.ChangeDetector(tracker(), PlainDetector.hazard, outliers=0), PlainDetector()),
        "R H offset save",
    ),
    "ParticleFilter": (lambda: estimator(kalman.ParticleFilter(tracker(), 1000, rng=1)), "R H"),
    "EnsembleFilter": (lambda: estimator(kalman.EnsembleFilter(tracker(), 40, inflation=1.02, rng=1)), "R H"),
}
KEYWORDS = {
    "R": lambda rng: random_covariance(rng, 2) + np.eye(2),
    "H": lambda rng: POSITIONS + rng.normal(0, 0.2, (2, 4)),
    "offset": lambda rng: rng.normal(size=2),
    "exposure": lambda rng: rng.uniform(0.5, 2, 2),
    "u": lambda rng: rng.normal(0, 0.2, 2),
    "F": lambda rng: 0.9 * np.eye(4) + rng.normal(0, 0.1, (4, 4)),
    "Q": lambda rng: 0.1 * random_covariance(rng, 4),
}
MOTION, SENSING = ("u", "F", "Q"), ("R", "H", "offset", "exposure")
FAILURES = [
    lambda live: live.step([1.0, np.inf], 1.0),
    lambda live: live.step(np.array([np.inf, 1.0]), 2.0),
    lambda live: live.step([1.0, 2.0, 3.0], 1.0),
    lambda live: live.step(["one", "two"], 1.0),
    lambda live: live.step([1.0, 2.0], -1.0),
    lambda live: live.step([1.0, 2.0], 1.0, R=-1.0),
    lambda live: live.step([1.0, 2.0], 1.0, H=np.ones((2, 3))),
    lambda live: live.step([1.0, 2.0], 1.0, offset=[0.0, np.nan]),
    lambda live: live.step([1.0, 2.0], 1.0, colour=1.0),
]
SEEDS, LENGTHS = st.integers(0, 2**16).map(np.random.default_rng), st.sampled_from([1.0, 1.0, 0.25, 1.5])


class Machine(RuleBasedStateMachine):
    """A rule that its kind of filter does not allow takes a step instead."""

    def __init__(self, kind):
        super().__init__()
        make, allowed = KINDS[kind]
        (self.live, self.oracle), self.allowed = make(), allowed.split()
        self.handed_out, self.shift = [], 0.0

    @initialize(is_watched=st.booleans())
    def begin(self, is_watched):
        """Reading a filter could hide a fault, or cause one, so some are read only at the end."""
        self.is_watched = is_watched

    def reading(self, rng):
        z = rng.poisson(2.0, 2) if isinstance(self.oracle, PlainCounts) else rng.normal(self.shift, 1.0, 2)
        return np.where(rng.random(2) < 0.2, np.nan, z)

    def keywords(self, rng, names):
        return {name: KEYWORDS[name](rng) for name in names if name in self.allowed and rng.random() < 0.3}

    def call(self, name, *arguments, **keywords):
        """The filter gets arrays of its own, which are spoilt afterwards."""
        getattr(self.oracle, name)(*arguments, **keywords)
        arguments, keywords = [np.copy(a) if type(a) is np.ndarray else a for a in arguments], copy.deepcopy(keywords)
        getattr(self.live, name)(*arguments, **keywords)
        for array in (*arguments, *keywords.values()):
            if type(array) is np.ndarray:
                array[...] = 777.0

    @rule(rng=SEEDS, dt=LENGTHS, count=st.integers(1, 2))
    def plain_steps(self, rng, dt, count):
        for _ in range(count):
            self.call("step", self.reading(rng), dt)

    @rule(rng=SEEDS, dt=LENGTHS)
    def step(self, rng, dt=1.0):
        self.call("step", self.reading(rng), dt, **self.keywords(rng, MOTION + SENSING))

    @rule(rng=SEEDS)
    def long_run(self, rng):
        """Enough like rows for the covariance to settle, or some outliers for the gate to count."""
        if "settle" in self.allowed:
            for z in rng.normal(size=(80, 2)):
                self.call("step", z, 1.5)
        self.shift += 30 * ("jump" in self.allowed) * rng.choice([-1, 1])
        self.step(rng)

    @rule(rng=SEEDS, dt=LENGTHS)
    def predict(self, rng, dt):
        if "predict" not in self.allowed:
            return self.step(rng, dt)
        self.call("predict", dt, **self.keywords(rng, MOTION))

    @rule(rng=SEEDS, sensor=st.sampled_from(["its own", "another", "a new one"]))
    def update(self, rng, sensor):
        if "update" not in self.allowed:
            return self.step(rng)
        if sensor == "its own" or "sensor" not in self.allowed:
            return self.call("update", self.reading(rng), **self.keywords(rng, SENSING))
        new = observe.Normal(KEYWORDS["R"](rng), H=KEYWORDS["H"](rng))
        self.call("update", self.reading(rng), SPEEDS if sensor == "another" else new)

    @rule(rng=SEEDS, name=st.sampled_from(["mean", "cov", "belief", "model"]))
    def edit(self, rng, name):
        if "edit" not in self.allowed:
            return self.step(rng)
        oracle = self.oracle
        if name in ("mean", "belief"):
            oracle.mean = rng.normal(0, 0.3, 4)
        if name in ("cov", "belief"):
            oracle.cov = 0.3 * random_covariance(rng, 4)
        if name == "model":
            oracle.q = rng.uniform(0.02, 0.1)
        values = {"belief": Gaussian(oracle.mean, oracle.cov), "model": oracle.model(oracle.q)}
        setattr(self.live, name, values[name] if name in values else getattr(oracle, name))
        oracle.earlier = []
        with pytest.raises((ValueError, TypeError)):
            setattr(self.live, name, np.ones(3))

    @rule(failure=st.sampled_from(FAILURES))
    def fail(self, failure):
        with pytest.raises((ValueError, TypeError)):
            failure(self.live)

    @rule(rng=SEEDS, how=st.sampled_from(["copy", "deepcopy", "pickle", "save"]), keeps_original=st.booleans())
    def fork(self, rng, how, keeps_original):
        """One of the two goes on, and the other is led astray."""
        if how == "save" and "save" in self.allowed:
            with tempfile.TemporaryDirectory() as folder:
                kalman.save(self.live, Path(folder) / "filter.json")
                other = kalman.load(Path(folder) / "filter.json")
        elif how in ("save", "pickle"):
            other = pickle.loads(pickle.dumps(self.live))
        else:
            other = self.live.copy() if how == "copy" else copy.deepcopy(self.live)
        if not keeps_original:
            self.live, other = other, self.live
        other.step(self.reading(rng), 0.7)

    @invariant()
    def watch(self):
        if self.is_watched:
            self.check()

    def check(self):
        if (now := self.oracle.now()) is None:
            return
        close = {"rtol": self.oracle.tolerance, "atol": self.oracle.tolerance}
        for got, want in zip((self.live.mean, self.live.cov, self.live.loglik), now, strict=True):
            assert_allclose(got, want, **close)
            self.handed_out.append((got, np.copy(got)))
        if isinstance(self.live, kalman.FixedLagSmoother):
            for got, want in zip(self.live.window(), self.oracle.window(3), strict=True):
                assert_allclose(got[-len(want) :], want, **close)

    def teardown(self):
        self.check()
        for array, as_it_was in self.handed_out:
            assert_array_equal(array, as_it_was)


@pytest.mark.parametrize("kind", KINDS)
def test_any_sequence_of_calls(kind):
    run_state_machine_as_test(lambda: Machine(kind), settings=settings(max_examples=25, stateful_step_count=20))
