"""A user's own observation is a subclass with one method, and works wherever a built-in one does."""

import dataclasses
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import stream
from scipy import stats

import kalman
from kalman import Gaussian, Model, Unknown, models, observe

RNG = np.random.default_rng(11)
COUNTS = RNG.negative_binomial(4, 4 / (4 + np.exp(1.5 + RNG.normal(0, 0.15, 60).cumsum()))).astype(float)
AMOUNTS = RNG.gamma(3.0, np.exp(RNG.normal(0, 0.15, 60).cumsum()) / 3)
COUNTS[[3, 17]] = AMOUNTS[[0, 9]] = np.nan
LEVEL, PRIOR = models.Level(0.03), Gaussian(0.5, 1.0)


# These use `math`, which refuses arrays and so shows that each call is for one element.
@dataclasses.dataclass(frozen=True)
class Amounts(observe.Observation):
    shape: float

    def logpdf(self, y, signal):
        k = self.shape
        return k * (math.log(k * y) - signal - y * math.exp(-signal)) - math.log(y) - math.lgamma(k)


@dataclasses.dataclass(frozen=True)
class Overdispersed(observe.Observation):
    r: float

    def logpdf(self, y, signal):
        ways = math.lgamma(y + self.r) - math.lgamma(self.r) - math.lgamma(y + 1)
        return ways + self.r * math.log(self.r) + y * signal - (y + self.r) * math.log(self.r + math.exp(signal))

    def given(self, signal):
        return stats.nbinom(self.r, self.r / (self.r + np.exp(signal)))


@dataclasses.dataclass(frozen=True)
class Counts(observe.Observation):
    def logpdf(self, y, signal):
        return y * signal - math.exp(signal) - math.lgamma(y + 1)

    def grad(self, y, signal):
        return y - math.exp(signal)

    def hess(self, y, signal):
        return -math.exp(signal)

    def given(self, signal):
        return stats.poisson(np.exp(signal))


def noisy(variance, **keywords):
    """Return an instance of a dataclass that is not frozen."""

    @dataclasses.dataclass
    class Noisy(observe.Observation):
        variance: float

        def logpdf(self, y, signal):
            return -((y - signal) ** 2 / self.variance + math.log(2 * math.pi * self.variance)) / 2

        def grad(self, y, signal):
            return (y - signal) / self.variance

        def given(self, signal):
            return stats.norm(signal, math.sqrt(self.variance))

    return Noisy(variance, **keywords)


# The user's class, the built-in one, their arguments, and data.
PAIRS = {
    "only logpdf": (Amounts, observe.Gamma, [3.0], AMOUNTS),
    "with given": (Overdispersed, observe.NegativeBinomial, [4.0], COUNTS),
    "with derivatives": (Counts, observe.Poisson, [], COUNTS),
    "not frozen": (noisy, observe.Normal, [0.4], AMOUNTS),
}
WITH_GIVEN = list(PAIRS)[1:]


def both(pair, call):
    """Return `call(y, make)` for the user's class and for the built-in one."""
    own, built_in, arguments, y = PAIRS[pair]
    return [call(y, lambda kind=kind, **keywords: kind(*arguments, **keywords)) for kind in (own, built_in)]


def fed(live, y):
    for z in y:
        live.step(z)
    return live


def level(sensor):
    return Model(LEVEL, sensor, PRIOR)


def two_states(sensor):
    return Model(models.Trend(0.03, 1e-4), sensor, Gaussian([0.5, 0], [1, 0.01]))


def columns(y):
    return np.c_[y, y[::-1]]


VERBS = {
    "filter": lambda y, make: kalman.filter(y, level(make())),
    "smooth": lambda y, make: kalman.smooth(y, two_states(make())),
    "no prior": lambda y, make: kalman.smooth(y, Model(models.Trend(0.03, 1e-4), make())),
    "moments": lambda y, make: kalman.smooth(y[:15], level(make()), method="moments"),
    "stream": lambda y, make: stream(y, level(make())),
    "times and offset": lambda y, make: kalman.smooth(y, level(make()), times=np.arange(60) ** 1.2, offset=y / 50),
    "H and offset": lambda y, make: kalman.smooth(columns(y), two_states(make(H=[[1, 0], [0.5, 2]], offset=[0, 0.3]))),
    "a function as H": lambda y, make: kalman.filter(y, level(make(H=lambda x: 0.8 * x + 0.1))),
    "beside another sensor": lambda y, make: kalman.smooth(columns(y), level([observe.Normal(9.0), make()])),
    "many series": lambda y, make: kalman.smooth(columns(y).T[:, :, None], level(make())),
    "forecast": lambda y, make: kalman.filter(y, two_states(make())).forecast(4),
    "FixedLagSmoother": lambda y, make: fed(kalman.FixedLagSmoother(level(make()), 4), y),
    "MultipleModels": lambda y, make: kalman.MultipleModels(
        [level(make()), Model(models.Level(0.5), make(), PRIOR)], 0.9
    ).filter(y),
    "ParticleFilter": lambda y, make: kalman.ParticleFilter(level(make()), 300, rng=0).filter(y[:10]),
    "ChangeDetector": lambda y, make: fed(kalman.ChangeDetector(level(make()), 0.05), y[:15]),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("pair", PAIRS)
def test_it_equals_the_built_in_family(pair, verb):
    got, want = both(pair, VERBS[verb])
    for name in ("mean", "cov", "loglik"):
        assert_allclose(getattr(got, name), getattr(want, name), rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "call",
    [
        lambda y, make: kalman.loglik(y, level(make())),
        lambda y, make: kalman.update(PRIOR, y[1], make()).mean,
        lambda y, make: kalman.smooth(y, level(make())).sample(3, rng=0),
        lambda y, make: kalman.changepoints(y[:20], level(make())).log_evidence,
    ],
    ids=["loglik", "update", "sample", "changepoints"],
)
@pytest.mark.parametrize("pair", PAIRS)
def test_the_other_verbs(pair, call):
    assert_allclose(*both(pair, call), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("pair", WITH_GIVEN)
def test_given_puts_results_on_the_scale_of_y(pair):
    got, want = both(pair, lambda y, make: kalman.smooth(y, level(make())))
    for name in ("expected", "innovation"):
        assert_allclose(getattr(got, name).mean, getattr(want, name).mean, rtol=1e-3, atol=1e-3)
        assert_allclose(getattr(got, name).std, getattr(want, name).std, rtol=1e-3)
    assert_allclose(got.forecast(3).expected.mean, want.forecast(3).expected.mean, rtol=1e-3)
    assert_allclose(got.forecast(3).interval(0.9), want.forecast(3).interval(0.9), rtol=1e-3)
    assert_allclose(got.diagnose().residuals, want.diagnose().residuals, atol=1e-3)


@pytest.mark.parametrize("pair", WITH_GIVEN)
def test_given_lets_y_be_drawn(pair):
    got, want = both(
        pair, lambda y, make: kalman.simulate(Model(models.Level(0), make(), Gaussian(1.0, 0.0)), 2000, rng=0)
    )
    assert stats.ks_2samp(got.observations.ravel(), want.observations.ravel()).pvalue > 1e-3


def test_without_given_the_error_says_what_is_needed():
    result = kalman.smooth(AMOUNTS, level(Amounts(3.0)))
    for call in (lambda: result.expected.mean, result.interval, lambda: kalman.simulate(result.model, 5)):
        with pytest.raises(TypeError, match="given"):
            call()


def test_the_derivatives_that_it_has_are_used():
    calls = set()

    class Watched(Counts):
        def grad(self, y, signal):
            calls.add("grad")
            return super().grad(y, signal)

        def hess(self, y, signal):
            calls.add("hess")
            return super().hess(y, signal)

    kalman.filter(COUNTS[:2], level(Watched()))
    assert calls == {"grad", "hess"}


@pytest.mark.parametrize("pair, name", [("only logpdf", "shape"), ("with given", "r"), ("not frozen", "variance")])
def test_unknown_fields_are_fitted(pair, name):
    own, built_in, _, y = PAIRS[pair]
    sensor = own(Unknown(1.0, low=0))
    got, want = (kalman.fit(y, Model(models.Level(), each, PRIOR)) for each in (sensor, built_in()))
    assert got.converged and got.loglik == pytest.approx(want.loglik, abs=1e-4)
    assert list(got.params.values()) == pytest.approx(list(want.params.values()), rel=1e-2)
    assert type(got.model.observation) is type(sensor) and isinstance(getattr(sensor, name), Unknown)
    assert getattr(got.model.observation, name) == got.params[f"observation.{name}"]
    with pytest.raises(ValueError, match=name):
        kalman.filter(y, level(sensor))


def test_instances_do_not_share_their_values():
    for shape in (3.0, 0.5, 3.0):
        got, want = (kalman.loglik(AMOUNTS, level(kind(shape))) for kind in (Amounts, observe.Gamma))
        assert got == pytest.approx(want, abs=1e-5)


def test_it_pickles_and_is_not_saved(tmp_path):
    live = fed(kalman.Filter(level(Amounts(3.0))), AMOUNTS[:30])
    resumed = fed(pickle.loads(pickle.dumps(live)), AMOUNTS[30:])
    assert resumed.loglik == pytest.approx(kalman.filter(AMOUNTS, level(observe.Gamma(3.0))).loglik, abs=1e-5)
    with pytest.raises(TypeError, match="Amounts"):
        kalman.save(live, tmp_path / "filter.json")


def test_an_error_in_logpdf_reaches_the_caller():
    class Broken(observe.Observation):
        def logpdf(self, y, signal):
            raise KeyError("no such table")

    with pytest.raises((KeyError, ValueError), match="no such table"):
        kalman.smooth(COUNTS, level(Broken()))


def test_a_subclass_with_no_logpdf_is_refused():
    class Empty(observe.Observation):
        pass

    for kind in (Empty, observe.Observation):
        with pytest.raises(TypeError, match="logpdf"):
            kalman.filter(COUNTS, level(kind()))


def assert_right_or_refused(make, want, cause):
    """A refusal may come when the class is made, or its instance, or at its first use. It must name its cause."""
    for verb in (kalman.filter, kalman.smooth, stream):
        try:
            got = verb(COUNTS, level(make()))
        except (TypeError, ValueError) as error:
            assert cause in str(error)
        else:
            assert_allclose(got.mean, verb(COUNTS, level(want)).mean, rtol=1e-5, atol=1e-6)
            assert got.loglik == pytest.approx(verb(COUNTS, level(want)).loglik, abs=1e-5)


def test_a_plain_subclass_of_a_family_is_that_family():
    class Visits(observe.Poisson):
        pass

    assert kalman.loglik(COUNTS, level(Visits(2.0))) == kalman.loglik(COUNTS, level(observe.Poisson(2.0)))


def test_a_logpdf_that_overrides_a_familys_is_never_ignored():
    def make():
        class Wider(observe.Poisson):
            def logpdf(self, y, signal):
                return Overdispersed(4.0).logpdf(y, signal)

        return Wider()

    assert_right_or_refused(make, observe.NegativeBinomial(4.0), "logpdf")


@pytest.mark.parametrize("base", [observe.Poisson, Counts])
@pytest.mark.parametrize(
    "name, value",
    [
        *(("family", value) for value in (0, 3, 6, 99, -1, "Poisson", None)),
        ("size_field", "nothing"),
        ("size_field", None),
        ("shape_field", "exposure"),
        ("discrete", "yes"),
        ("R", 1.0),
        ("angles", (5,)),
    ],
)
def test_odd_attributes_change_nothing_or_are_refused(base, name, value):
    assert_right_or_refused(lambda: type("Odd", (base,), {name: value})(), observe.Poisson(), name)
