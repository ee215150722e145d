"""Fitting multiple models."""

import concurrent.futures
import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import kalman
from kalman import Gaussian, Model, MultipleModels, Unknown, models, observe

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")


def chain(count, rows, rng, stay=0.9):
    path = [0]
    for _ in range(rows - 1):
        path.append(path[-1] if rng.random() < stay else (path[-1] + rng.integers(1, count)) % count)
    return np.array(path)


def regimes(kind, count, seed=1, rows=400):
    """Return y, the regressors, and our model and statsmodels' of them."""
    rng = np.random.default_rng(seed)
    path, X = chain(count, rows, rng), rng.normal(size=(rows, 2))
    y = rng.normal(size=rows) * (1.0 if kind == "mean" else np.array([1, 4, 0.25])[path])
    y += 1.0 if kind == "variance" else np.array([0, 2.5, -3])[path]
    y += (X * np.array([[1, -1], [2, 0.5], [0, 1]])[path]).sum(axis=1) * (kind == "regressors")
    mean, noise = models.Intercept(), observe.Normal()
    build = {
        "mean": lambda: Model(models.Intercept(), noise),
        "variance": lambda: Model(mean, observe.Normal()),
        "regressors": lambda: Model(models.Intercept() + models.Effects(X), observe.Normal()),
    }[kind]
    settings = {"switching_trend": kind != "variance", "switching_variance": kind != "mean"}
    theirs = MarkovRegression(y, count, exog=X if kind == "regressors" else None, **settings)
    return y, X, MultipleModels([build() for _ in range(count)]), theirs


def their_order(values, theirs):
    """Return a fit's numbers as statsmodels lists them."""
    found = []
    for name in theirs.param_names:
        base, _, index = name.rstrip("]").partition("[")
        prefix = f"models[{index}]." if index else ""
        if base == "p":
            found.append(values["transition"][tuple(map(int, index.split("->")))])
        elif base in ("const", "sigma2"):
            found.append(values[prefix + ("intercept.value" if base == "const" else "observation.R")])
        else:
            found.append(values[prefix + "effects.coefficients"][int(base[1:]) - 1])
    return np.array(found)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("kind", ["mean", "variance", "regressors"])
def test_equals_statsmodels(kind, count):
    y, _, ours, theirs = regimes(kind, count)
    fit, best = kalman.fit(y, ours), theirs.fit()
    same = theirs.smooth(their_order(fit.params, theirs), cov_type="approx")
    assert fit.converged and fit.loglik > best.llf - 1e-7
    assert_allclose([fit.loglik, fit.aic, fit.bic], [same.llf, same.aic, same.bic], rtol=1e-11)
    assert_allclose(fit.model.filter(y).probabilities, same.filtered_marginal_probabilities, atol=1e-10)
    assert_allclose(fit.model.smooth(y).probabilities, same.smoothed_marginal_probabilities, atol=1e-10)
    assert_allclose(fit.model.smooth(y).expected.mean, same.predict(probabilities="smoothed"), atol=1e-10)
    if not fit.at_bound:
        assert_allclose(their_order(fit.stderr, theirs), same.bse, rtol=2e-3)
        assert np.abs(theirs.score(same.params) * same.bse).max() < 1e-4


def test_intervals_are_those_of_the_profile_likelihood():
    y, _, ours, theirs = regimes("mean", 2)
    fit = kalman.fit(y, ours)
    low, high = fit.intervals["transition"]
    assert_allclose(low, 1 - high[:, ::-1], atol=1e-3)
    assert_allclose(fit.stderr["transition"], fit.stderr["transition"][:, ::-1])
    start = their_order(fit.params, theirs)
    for k, side in [(0, 0), (0, 1), (2, 0), (4, 1)]:
        end = their_order({key: ends[side] for key, ends in fit.intervals.items()}, theirs)[k]
        rest = minimize(
            lambda x, k=k, end=end: -theirs.loglike(np.insert(x, k, end)), np.delete(start, k), method="Nelder-Mead"
        )
        assert 2 * (fit.loglik + rest.fun) == pytest.approx(3.84, abs=0.06)


@pytest.mark.parametrize("unit, origin", [(1e-7, 0.0), (1e6, 1e10)])
def test_units_do_not_matter(unit, origin):
    y, X, ours, _ = regimes("regressors", 2)
    other = [Model(models.Intercept() + models.Effects(X * [1e5, 1e-4] + [1e7, 0]), observe.Normal()) for _ in "ab"]
    plain, scaled = kalman.fit(y, ours), kalman.fit(unit * y + origin, MultipleModels(other))
    assert scaled.converged
    assert scaled.loglik + len(y) * np.log(unit) == pytest.approx(plain.loglik, abs=1e-5)
    assert_allclose(np.sort(scaled.params["transition"], None), np.sort(plain.params["transition"], None), rtol=1e-4)


def test_a_function_reaches_the_same_peak():
    y, _, ours, _ = regimes("mean", 2, rows=150)

    def build(means, R, stays):
        modes = [Model(models.Intercept(mean), observe.Normal(R)) for mean in means]
        return MultipleModels(modes, [[stays[0], 1 - stays[0]], [1 - stays[1], stays[1]]], "stationary")

    start, bounds = {"means": [0.0, 0.0], "R": 1.0, "stays": [0.8, 0.8]}, {"R": (0, None), "stays": (0, 1)}
    fit, direct = kalman.fit(y, build, start=start, bounds=bounds), kalman.fit(y, ours)
    assert fit.converged and isinstance(fit.model, MultipleModels)
    assert fit.loglik == pytest.approx(direct.loglik, abs=1e-6)
    assert fit.stderr["R"] == pytest.approx(direct.stderr["observation.R"], rel=1e-2)
    assert_allclose(fit.intervals["R"], direct.intervals["observation.R"], rtol=1e-2)


@pytest.mark.parametrize("unit", [1.0, 1e5])
def test_modes_with_a_state_are_told_apart(unit):
    rng = np.random.default_rng(0)
    path = chain(2, 500, rng, 0.96)
    y = unit * (np.cumsum(rng.normal(size=500) * np.array([0.2, 4.0])[path]) + rng.normal(size=500))
    y[100:110], sensor, prior = np.nan, observe.Normal(), Gaussian(0.0, unit**2)
    bank = MultipleModels([Model(models.Level(), sensor, prior) for _ in range(2)], Unknown(0.8))
    fit = kalman.fit(y, bank)
    assert fit.converged
    assert (
        list(fit.params) == bank.unknowns == ["models[0].level.q", "observation.R", "models[1].level.q", "transition"]
    )

    def loglik(x):
        modes = [Model(models.Level(q * unit**2), observe.Normal(x[2] * unit**2), prior) for q in x[:2]]
        return MultipleModels(modes, x[3]).filter(y).loglik

    bounds = [(0, None), (0, None), (0, None), (0, 1)]
    best = minimize(lambda x: -loglik(x), [0.04, 16, 1, 0.96], method="Nelder-Mead", bounds=bounds, tol=1e-5)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert fit.params["transition"] == pytest.approx(best.x[3], abs=1e-3)
    assert 0 < fit.stderr["transition"] < 0.03
    assert_allclose(bank.smooth(y).probabilities, fit.model.smooth(y).probabilities)


def test_modes_that_share_every_part_are_one_model():
    model = Model(models.Level(), observe.Normal(), Gaussian(0.0, 4.0))
    y = kalman.simulate(Model(models.Level(0.5), observe.Normal(2.0), model.prior), 100, rng=0).observations
    fit, alone = kalman.fit(y, MultipleModels([model, model], 0.9)), kalman.fit(y, model)
    assert fit.params == pytest.approx(alone.params, rel=1e-4)
    assert fit.stderr == pytest.approx(alone.stderr, rel=1e-2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("trap", ["outlier", "ties", "short"])
def test_no_variance_collapses(trap, seed):
    y = np.random.default_rng(seed).normal(size=20 if trap == "short" else 120)
    if trap != "short":
        y[50 : 51 if trap == "outlier" else 75] = 12.0 if trap == "outlier" else 0.0
    fit = kalman.fit(y, MultipleModels([Model(models.Intercept(), observe.Normal()) for _ in range(2)]))
    assert fit.converged
    assert min(fit.params[f"models[{j}].observation.R"] for j in range(2)) > 1e-3
    assert fit.stderr["transition"].min() > 1e-3


def test_given_entries_of_the_transition_stay():
    y = np.random.default_rng(0).normal(size=100) + 8 * (np.arange(100) >= 40)
    noise = observe.Normal()
    modes = [Model(models.Intercept(), noise) for _ in range(2)]
    fit = kalman.fit(-y, MultipleModels(modes, [[Unknown(0.9), Unknown(0.1)], [0, 1]], [1, 0]))
    assert_allclose(fit.params["transition"], [[39 / 40, 1 / 40], [0, 1]], atol=1e-5)
    assert fit.params["models[1].intercept.value"] == pytest.approx(-y[40:].mean())
    assert not fit.stderr["transition"][1].any()


def test_counts_switch_too():
    rng = np.random.default_rng(0)
    path = chain(2, 200, rng)
    y = rng.poisson(np.array([1.0, 30.0])[path])
    fit = kalman.fit(y, MultipleModels([Model(models.Intercept(), observe.Poisson()) for _ in range(2)]))
    rates = np.exp([fit.params[f"models[{j}].intercept.value"] for j in range(2)])
    assert_allclose(np.sort(rates), [y[path == j].mean() for j in range(2)], rtol=1e-3)


def test_gaps_repeated_times_and_many_series():
    rng = np.random.default_rng(2)
    y = np.stack([rng.normal(size=(80, 2)) * [1, 3] + 4 * chain(2, 80, rng)[:, None] for _ in range(3)])
    y[0, 5:9], y[1, 20, 0], times = np.nan, np.nan, np.cumsum(rng.choice([0, 1, 2.5], 80))

    def bank(H):
        sensors = [observe.Normal(H=H, offset=Unknown([0.0, 0.0])) for _ in range(2)]
        return MultipleModels([Model(models.Level(0.0), s, Gaussian(0.0, 0.0)) for s in sensors])

    fit = kalman.fit(y, bank(np.ones((2, 1))), times=times)
    assert fit.converged
    assert fit.loglik == pytest.approx(fit.model.filter(y, times=times).loglik.sum())
    for j, key in np.ndindex(2, 2):  # At the peak, each mean is the average of its own rows.
        weights = fit.model.smooth(y, times=times).probabilities[:, :, j] * np.isfinite(y[:, :, key])
        mean = np.nansum(weights * y[:, :, key]) / weights.sum()
        assert fit.params[f"models[{j}].observation.offset"][key] == pytest.approx(mean, abs=1e-5)
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        each = kalman.fit(y, bank(np.ones((2, 1))), times=times, shared=False, executor=executor)
    assert each.converged.all() and each.loglik.sum() > fit.loglik


def test_regressors_go_by_label_and_on_into_a_forecast():
    y, X, ours, _ = regimes("regressors", 2, rows=120)
    dates = pd.date_range("2020-01-01", periods=120)
    y, X = pd.Series(y, dates), pd.DataFrame(X, dates, ["a", "b"])
    bank = MultipleModels([Model(models.Intercept() + models.Effects(X[::-1]), observe.Normal()) for _ in range(2)])
    fit = kalman.fit(y, bank)
    assert fit.loglik == pytest.approx(kalman.fit(y.to_numpy(), ours).loglik)
    found = fit.model.smooth(y[:118])
    weights = found.probabilities[-1] @ fit.model.transition
    means = [m.dynamics.parts[0].value + X.iloc[118] @ m.dynamics.parts[1].coefficients for m in fit.model.models]
    assert found.forecast(2).expected.mean[0] == pytest.approx(weights @ means)
    assert found.forecast(2, X=X[118:][["b", "a"]]).expected.mean[0] == pytest.approx(weights @ means)


def test_fits_and_unknown_models_are_saved_and_pickled(tmp_path):
    y, _, ours, _ = regimes("regressors", 2, rows=100)
    shared = regimes("mean", 2, rows=100)[2]
    fit = kalman.fit(y, ours)

    def saved(thing):
        kalman.save(thing, tmp_path / "it.json")
        return kalman.load(tmp_path / "it.json")

    for restored in (saved, copy.copy, lambda thing: pickle.loads(pickle.dumps(thing))):
        assert restored(fit).model.filter(y).loglik == pytest.approx(fit.loglik, rel=1e-12)
        assert restored(fit).summary() == fit.summary()
        assert restored(shared).unknowns == shared.unknowns
        assert kalman.fit(y, restored(ours)).loglik == pytest.approx(fit.loglik)


def test_the_covariance_and_draws_follow_the_errors():
    y, _, ours, theirs = regimes("mean", 2)
    fit = kalman.fit(y, ours)
    names, cov = (
        list(fit.to_frame().index),
        theirs.smooth(their_order(fit.params, theirs), cov_type="approx").cov_params(),
    )
    keys = ["transition[0, 0]", "transition[1, 0]", "models[0].intercept.value", "models[1].intercept.value"]
    places = [names.index(key) for key in [*keys, "observation.R"]]
    assert_allclose(fit.cov[np.ix_(places, places)], cov, rtol=1e-2, atol=1e-7)
    drawn = np.array([each.transition for each in fit.sample(300, rng=0)])
    assert_allclose(drawn.std(axis=0), fit.stderr["transition"], rtol=0.15)


def test_log_normal_modes_are_normal_ones_of_the_logarithm():
    y, _, ours, _ = regimes("mean", 2, rows=100)
    noise = observe.LogNormal()
    bank = MultipleModels([Model(models.Intercept(), noise) for _ in range(2)])
    fit = kalman.fit(np.exp(y), bank)
    assert fit.loglik == pytest.approx(kalman.fit(y, ours).loglik - y.sum())
    assert bank.smooth(np.exp(y)).loglik == pytest.approx(fit.loglik)


def test_what_cannot_be_fitted_says_why():
    y = np.arange(10.0)
    with pytest.raises(ValueError, match=r"models\[0\] needs a prior"):
        kalman.fit(y, MultipleModels([Model(models.Level(), observe.Normal()) for _ in range(2)]))
    with pytest.raises(TypeError, match="no gate"):
        kalman.fit(y, regimes("mean", 2)[2], gate=0.99)
    with pytest.raises(ValueError, match="has 400 rows, but 10"):
        kalman.fit(y, regimes("regressors", 2)[2])
