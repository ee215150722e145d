"""The covariance of a fit, the models drawn from it, and the coefficients in its summary."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import kalman
from kalman import Model, Unknown, models, observe

LEVEL = Model(models.Level(), observe.Normal())


def arma(rows, seed=0):
    return lfilter([1, 0.4], [1, -0.6], np.random.default_rng(seed).normal(size=rows))


def test_the_covariance_is_the_inverse_of_statsmodels_hessian():
    y = arma(400)
    fit = kalman.fit(y, Model(models.ARIMA((1, 0, 1)), observe.Normal(0)))
    theirs = sm.tsa.SARIMAX(y, order=(1, 0, 1)).fit(disp=False, cov_type="approx", pgtol=1e-10, factr=10)
    order = [list(fit.to_frame().index).index(name) for name in ("arima.ar[0]", "arima.ma[0]", "arima.q")]
    assert_allclose(fit.cov[np.ix_(order, order)], theirs.cov_params(), rtol=2e-3, atol=1e-6)


def test_the_covariance_has_a_row_for_each_row_of_the_table():
    y = np.random.default_rng(1).normal(size=(200, 2)) @ [[1, 0.5], [0, 1]]
    fit = kalman.fit(y, Model(models.Linear(np.zeros((2, 2)), [0, Unknown(1.0)]), observe.Normal(Unknown(np.eye(2)))))
    assert_allclose(np.sqrt(np.diag(fit.cov)), fit.to_frame()["stderr"])
    assert not fit.cov[0].any() and (fit.cov[3] == fit.cov[4]).all()


def test_draws_have_the_estimates_and_the_covariance_where_the_data_are_many():
    fit = kalman.fit(arma(3000), Model(models.ARMA(Unknown([0.0]), Unknown([0.0])), observe.Normal(0)))
    draws = np.array([[*m.dynamics.ar, *m.dynamics.ma, m.dynamics.q] for m in fit.sample(3000, rng=0)])
    errors = np.sqrt(np.diag(fit.cov))
    assert_allclose((draws.mean(axis=0) - fit.to_frame()["estimate"]) / errors, 0, atol=0.1)
    assert_allclose(np.cov(draws.T) / np.outer(errors, errors), fit.cov / np.outer(errors, errors), atol=0.08)


@pytest.mark.parametrize("seed", range(6))
def test_vague_variances_are_drawn_within_their_intervals(seed):
    rng = np.random.default_rng(seed)
    fit = kalman.fit(0.1 * rng.normal(size=40).cumsum() + rng.normal(size=40), LEVEL)
    draws = np.array([model.dynamics.q for model in fit.sample(2000, rng=1)])
    assert draws.min() >= 0 and 0.015 < np.mean(draws > fit.intervals["level.q"][1]) < 0.07


def test_draws_are_complete_models_with_the_fits_unit():
    y = pd.Series(arma(80).cumsum(), pd.date_range("2001", periods=80, freq="MS"))
    fit = kalman.fit(y, Model(models.Trend(), observe.Normal()))
    assert fit.sample(0) == [] and repr(fit.sample(2, rng=5)) == repr(fit.sample(2, np.random.default_rng(5)))
    for model in fit.sample(20, rng=0):
        assert model.unit == "M" and np.isfinite(kalman.loglik(y, model))


def unbounded(q):
    return Model(models.Level(q), observe.Normal(1.0))


def test_what_a_function_refuses_is_drawn_again():
    rng = np.random.default_rng(3)
    fit = kalman.fit(0.3 * rng.normal(size=30).cumsum() + rng.normal(size=30), unbounded, start={"q": 1.0})
    assert fit.stderr["q"] > fit.params["q"] / 2 and min(m.dynamics.q for m in fit.sample(200, rng=0)) >= 0
    with pytest.raises(ValueError, match="without the code"):
        pickle.loads(pickle.dumps(fit)).sample()


def test_there_is_nothing_to_draw_from_without_a_maximum():
    with pytest.raises(ValueError, match="found no maximum"):
        kalman.fit(np.full(30, 5.0), LEVEL).sample()


def test_the_summary_lists_the_coefficients_of_ordinary_least_squares():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"constant": 1.0, "price": rng.normal(size=60)})
    y = X @ [2.0, -1.0] + rng.normal(size=60)
    fit, theirs = kalman.fit(y, Model(models.Regression(X), observe.Normal())), sm.OLS(y, X).fit()
    assert_allclose(list(fit.coefficients.values()), np.column_stack([theirs.params, theirs.bse]), rtol=1e-6)
    line = next(line for line in fit.summary().splitlines() if line.startswith("price"))
    assert_allclose([float(word) for word in line.split()[1:3]], fit.coefficients["price"], rtol=1e-2)
    assert "AIC is not -2 loglik + 2k" in fit.summary()


def test_intervals_wait_for_a_function_and_say_if_it_has_changed():
    calls, noise = [], {"R": 1.0}

    def build(q):
        calls.append(q)
        return Model(models.Level(q), observe.Normal(noise["R"]))

    fit = kalman.fit(arma(200).cumsum(), build, start={"q": 1.0}, bounds={"q": (0, None)})
    before, noise["R"] = len(calls), 9.0
    with pytest.warns(UserWarning, match="no longer gives"):
        assert_allclose(fit.intervals["q"], fit.params["q"] + np.array([-1.96, 1.96]) * fit.stderr["q"], rtol=1e-4)
    assert len(calls) > before
