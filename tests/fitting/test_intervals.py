"""Intervals against closed-form profile likelihoods, and against fits with one parameter given."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import kalman
from kalman import Gaussian, Model, Unknown, models, observe
from kalman.fitting import uncertainty

CRITICAL = stats.chi2(1).ppf(0.95) / 2
LEVEL = Model(models.Level(), observe.Normal())


def student(**p):
    return Model(models.Level(p.get("q")), observe.StudentT(p.get("df", Unknown(5.0)), p.get("scale")))


def counts(**p):
    return Model(models.Level(p.get("q")), observe.NegativeBinomial(p.get("r")))


def cycle(**p):
    return Model(models.Cycle(9.0, p.get("q"), p.get("damping", Unknown(0.8))), observe.Normal(p.get("R")))


def trend(**p):
    return Model(models.Trend(p.get("q_level"), p.get("q_slope")), observe.Normal(p.get("R")))


def capped(**p):
    return Model(models.Level(p.get("q", Unknown(0.1, high=0.5))), observe.Normal(p.get("R")))


def arma(**p):
    ar, ma = p.get("ar", Unknown([0.0])), p.get("ma", Unknown([0.0]))
    return Model(models.ARMA(ar, ma, p.get("q")), observe.Normal(0.0))


def draw(model, rows, seed):
    prior = Gaussian(np.full(len(model.names), 3.0), 0.1)
    return kalman.simulate(Model(model.dynamics, model.observation, prior), rows, rng=seed).observations


CASES = {
    "heavy tails": (student, {"q": 0.02, "df": 3.0, "scale": 1.0}, 150),
    "nearly Gaussian tails": (student, {"q": 0.02, "df": 30.0, "scale": 1.0}, 150),
    "overdispersion": (counts, {"q": 0.005, "r": 5.0}, 80),
    "little overdispersion": (counts, {"q": 0.005, "r": 300.0}, 80),
    "damping": (cycle, {"q": 0.1, "damping": 0.95, "R": 1.0}, 100),
    "fixed slope": (trend, {"q_level": 1.0, "q_slope": 0.0, "R": 1.0}, 60),
    "smooth trend": (trend, {"q_level": 0.0, "q_slope": 0.05, "R": 1.0}, 60),
    "upper bound": (capped, {"q": 1.0, "R": 1.0}, 80),
    "arma": (arma, {"ar": [0.9], "ma": [0.5], "q": 1.0}, 50),
}
BOUNDS = {"damping": (0, 1), "ar": (-1, 1), "ma": (-1, 1)}


@pytest.mark.parametrize("name, seed", [(name, 1) for name in CASES] + [("fixed slope", 3)])
def test_an_interval_ends_where_a_likelihood_ratio_test_rejects(name, seed):
    """In the last case a second ridge, on which the slope does the moving, overtakes the first."""
    build, truth, rows = CASES[name]
    y = draw(build(**truth), rows, seed)
    fit = kalman.fit(y, build())
    for key, ends in fit.intervals.items():
        field = key.partition(".")[2]
        bounds = (0, 0.5) if (build, field) == (capped, "q") else BOUNDS.get(field, (0, math.inf))
        assert ends[0] <= fit.params[key] <= ends[1]
        for end, bound in zip(ends, bounds, strict=True):
            drop = fit.loglik - kalman.fit(y, build(**{field: np.minimum(end, 1e7)})).loglik
            if end == pytest.approx(bound, abs=2e-6):
                assert drop < CRITICAL, key
            else:
                assert drop == pytest.approx(CRITICAL, abs=0.03), key


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_mean_and_variance_of_a_small_sample(unit):
    y = unit * np.random.default_rng(0).normal(3, 1, 6)
    fit = kalman.fit(y, Model(models.Level(0), observe.Normal(offset=Unknown(0.0)), Gaussian(0, 0)))
    half = y.std() * math.sqrt(math.expm1(2 * CRITICAL / 6))
    ratios = [optimize.brentq(lambda x: 3 * (math.log(x) + 1 / x - 1) - CRITICAL, 1, far) for far in (0.01, 100)]
    assert_allclose(np.subtract(fit.intervals["observation.offset"], y.mean()), [-half, half], rtol=0.01)
    assert_allclose(fit.intervals["observation.R"], y.var() * np.array(ratios), rtol=0.01)


def test_each_element_of_a_covariance():
    y = np.random.default_rng(4).normal(size=(12, 2)) @ [[1e-3, 80], [0, 60]]
    fit = kalman.fit(y, Model(models.Linear(np.eye(2), 0.0), observe.Normal(Unknown(np.eye(2)))))
    S = np.cov(y.T)

    def drop(a, b, c):
        ratio = np.linalg.solve([[a, c], [c, b]], S)
        return 5.5 * (np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 2) if a * b > c * c else np.inf

    for end in fit.intervals["observation.R"]:
        ratios = np.diag(end) / np.diag(S)
        assert_allclose(5.5 * (np.log(ratios) + 1 / ratios - 1), CRITICAL, atol=0.03)
        best = optimize.minimize(
            lambda x, c=end[0, 1]: drop(*np.exp(x), c), np.log(9 * np.diag(S)), method="Nelder-Mead"
        )
        assert best.fun == pytest.approx(CRITICAL, abs=0.03)


def test_two_levels_may_each_take_all_of_the_variance(nile):
    two = kalman.fit(nile, Model(models.Level() + models.Level(), observe.Normal()))
    high = kalman.fit(nile, LEVEL).intervals["level.q"][1]
    assert_allclose([two.intervals["level.q"], two.intervals["level_2.q"]], [(0, high)] * 2, rtol=0.02)


def test_intervals_wait_until_they_are_read_and_outlive_the_data(nile, monkeypatch):
    wanted, y, calls = kalman.fit(nile, LEVEL).intervals, nile.copy(), []
    interval = uncertainty.interval
    monkeypatch.setattr(uncertainty, "interval", lambda *given: calls.append(1) or interval(*given))
    with ThreadPoolExecutor(2) as executor:
        fit = kalman.fit(y[None, :, None], LEVEL, executor=executor)
    y[:] = 0.0
    assert fit.stderr["level.q"] > 0 and not calls
    assert fit.intervals == wanted and fit.intervals is fit.intervals and len(calls) == 2


def test_intervals_do_not_follow_a_variable_that_changes_after_the_fit(nile):
    R = 15000.0
    fit = kalman.fit(nile, lambda q: Model(models.Level(q), observe.Normal(R)), start={"q": 1}, bounds={"q": (0, None)})
    wanted = kalman.fit(nile, Model(models.Level(), observe.Normal(R))).intervals["level.q"]
    R = 1.0
    assert_allclose(fit.intervals["q"], wanted, rtol=0.02)


def test_a_fit_that_was_never_read_is_stored_as_plain_numbers(nile, tmp_path):
    wanted, pickled = kalman.fit(nile, LEVEL), pickle.dumps(kalman.fit(nile, LEVEL))
    kalman.save(kalman.fit(nile, LEVEL), tmp_path / "fit.json")
    assert b"uncertainty" not in pickled
    for fit in (pickle.loads(pickled), kalman.load(tmp_path / "fit.json")):
        assert (fit.stderr, fit.intervals) == (wanted.stderr, wanted.intervals)


def test_the_loadings_of_a_factor_that_may_not_be_there_can_have_either_sign():
    y = np.random.default_rng(0).normal(size=(80, 4))
    fit = kalman.fit(y, Model(models.Factors(1, 0), observe.Normal()))
    low, high = fit.intervals["factors.loadings"]
    assert (low < -0.1).all() and (high > 0.1).all()
