"""`diagnose` flags wrong models and passes right ones, and `components` splits a signal."""

import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe


def car(q=0.5, R=4.0):
    return Model(models.ConstantVelocity(2, q), observe.Normal(R), Gaussian(np.zeros(4), 1.0))


def level(observation, q=0.01, mean=1.0):
    return Model(models.Level(q), observation, Gaussian(mean, 0.1))


RIGHT = {
    "correlated": car(R=[[4.0, 3.0], [3.0, 4.0]]),
    "slow": level(observe.Normal(1.0), 1e-4),
    "low counts": Model(models.ARMA([0.8], q=0.2), observe.Poisson()),
    "trials": level(observe.Binomial(1), mean=0.0),
}


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_a_right_model_passes(name, verb):
    alarms = 0
    for seed in range(20):
        states, y = kalman.simulate(RIGHT[name], 200, rng=seed)
        y[np.random.default_rng(seed).random(y.shape) < 0.1] = np.nan
        alarms += not verb(y, RIGHT[name]).diagnose(states).ok
    assert alarms <= 1


@pytest.mark.parametrize(
    "wrong, words, factors",
    [
        (car(R=4 / 9), "R seems about .* times too small", (1, 9)),
        (car(R=36.0), "R seems about .* times too large", (1, 1 / 9)),
        (car(q=0.005), "Q seems about .* times too small", (100, 1)),
        (car(q=5.0, R=1.0), "Q seems .* too large.\n- R seems .* too small", (0.1, 4)),
    ],
)
def test_it_says_which_noise_is_wrong_and_by_how_much(wrong, words, factors):
    diagnosis = kalman.filter(kalman.simulate(car(), 2000, rng=0).observations, wrong).diagnose()
    assert not diagnosis.ok and pd.Series([str(diagnosis)]).str.contains(words).item()
    assert (diagnosis.factors["Q"], diagnosis.factors["R"]) == pytest.approx(factors, rel=0.15)


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda y, t: y + 2.0 * (t % 12 == 0), "at lag 12"),
        (lambda y, t: y + 0.05 * t, "predictions run low"),
        (lambda y, t: y + 12.0 * (t == 77), "row 77"),
        (lambda y, t: y + (t > 400) * np.random.default_rng(1).normal(0, 2, 600), "larger in the last third"),
    ],
)
def test_it_names_what_the_model_lacks(change, words):
    model = level(observe.Normal(1.0))
    y = change(kalman.simulate(model, 600, rng=0).observations[:, 0], np.arange(600))
    assert words in kalman.smooth(y, model).diagnose().summary()


def test_overdispersed_counts_are_flagged():
    y = kalman.simulate(level(observe.NegativeBinomial(2.0), 0.001, 3.0), 300, rng=0).observations
    assert "NegativeBinomial" in kalman.smooth(y, level(observe.Poisson(), 0.001, 3.0)).diagnose().summary()


def test_quantile_residuals_lie_in_their_counts_own_step():
    y = np.random.default_rng(0).poisson(2.0, 500)
    known = Model(models.Level(0), observe.Poisson(), Gaussian(np.log(2.0), 0.0))
    probability = scipy.stats.norm.cdf(kalman.filter(y, known).diagnose().residuals)
    assert (scipy.stats.poisson(2).cdf(y - 1) <= probability).all()
    assert (probability <= scipy.stats.poisson(2).cdf(y)).all()


def test_the_statistics_are_those_of_the_textbook():
    model = RIGHT["correlated"]
    states, y = kalman.simulate(model, 50, rng=0)
    y[7, 0] = y[9] = np.nan
    result = kalman.filter(y, model)
    diagnosis, (v, S) = result.diagnose(states), (result.innovation.mean, result.innovation.cov)
    errors = states - result.mean
    assert diagnosis.nis[3] == pytest.approx(v[3] @ np.linalg.solve(S[3], v[3]))
    assert diagnosis.nis[7] == pytest.approx(v[7, 1] ** 2 / S[7, 1, 1]) and np.isnan(diagnosis.nis[9])
    assert_allclose(diagnosis.innovations.bounds[1][[3, 7]], scipy.stats.chi2([2, 1]).ppf(0.975))
    assert_allclose(diagnosis.nees, np.einsum("ti,tij,tj->t", errors, np.linalg.inv(result.cov), errors))


def test_the_residuals_agree_with_statsmodels(nile):
    peer = sm.tsa.UnobservedComponents(nile, "llevel", use_exact_diffuse=True).filter([15098.5, 1469.18])
    diagnosis = kalman.smooth(nile, Model(models.Level(1469.18), observe.Normal(15098.5))).diagnose()
    wanted = peer.standardized_forecasts_error[0, 1:]
    assert diagnosis.ok and np.isnan(diagnosis.residuals[0])
    assert_allclose(diagnosis.residuals[1:], wanted, rtol=1e-6)
    assert_allclose(diagnosis.autocorrelation, sm.tsa.acf(wanted, adjusted=True, nlags=20)[1:], atol=1e-8)


def test_the_truth_reveals_a_bias_that_the_innovations_hide():
    states, y = kalman.simulate(car(), 300, rng=0)
    result = kalman.filter(y + 6.0, dataclasses.replace(car(), prior=None))
    assert result.diagnose().ok and "Against the truth" in result.diagnose(states).summary()
    with pytest.raises(ValueError, match="truth must be the states"):
        result.diagnose(y)
    with pytest.raises(ValueError, match="nothing to diagnose"):
        result.forecast(3).diagnose()


def test_what_a_gate_rejects_is_counted_and_not_judged():
    y = kalman.simulate(car(), 300, rng=0).observations
    y[20::20] += 100
    assert kalman.filter(y, car(), gate=0.9999).diagnose().findings == [
        "The gate rejected 14 of 300 rows, which is more than chance explains."
    ]


def test_components_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), pd.Series(rng.normal(size=40), pd.period_range("2000Q1", periods=40, freq="Q"))
    dynamics = models.Trend(0.2, 0.01) + models.Seasonal(4, 0.1) + models.Regression(X)
    result = kalman.smooth(y + 3, Model(dynamics, observe.Normal(1.0, offset=3.0)))
    peer = sm.tsa.UnobservedComponents(y, "lltrend", seasonal=4, exog=X, mle_regression=False, use_exact_diffuse=True)
    peer, parts = peer.smooth([1.0, 0.2, 0.01, 0.1]), result.components
    assert list(parts) == ["trend", "seasonal", "regression", "offset"]
    assert_allclose(parts["trend"].mean, peer.level.smoothed, atol=1e-8)
    assert_allclose(parts["seasonal"].std ** 2, peer.seasonal.smoothed_cov, atol=1e-8)
    frame = parts.to_frame()
    assert frame.index.equals(y.index)
    assert_allclose(frame[list(parts)].sum(axis=1), result.signal.mean)


def test_an_undetermined_coefficient_spoils_only_the_rows_that_use_it():
    model = Model(models.Level(1.0) + models.Regression([0.0, 0.0, 1.0, 1.0]), observe.Normal(1.0))
    effect = kalman.filter([1.0, 2.0, np.nan, 5.0], model).components["regression"]
    assert_allclose(effect.mean, [0, 0, np.nan, 5 - 5 / 3])
    assert effect.std[2] == np.inf


def test_plots_show_the_results():
    states, y = kalman.simulate(car(), 50, rng=0)
    result = kalman.smooth(pd.DataFrame(y, columns=["$a^$", "b"]), car(R=0.1))
    diagnosis = result.diagnose(states)
    axes, (panel,) = diagnosis.plot(), result.components.plot()
    assert_allclose(axes[0].lines[1].get_ydata(), diagnosis.residuals[:, 1])
    assert_allclose(panel.lines[0].get_ydata(), result.mean[:, 0])
    for drawn in (axes[0], panel):
        drawn.figure.canvas.draw()
        plt.close(drawn.figure)


def test_a_common_factor_is_the_mean_nis_even_with_no_prior():
    model = Model(models.ConstantVelocity(2, q=0.5), observe.Normal(0.0))
    y = 3 * kalman.simulate(dataclasses.replace(model, prior=Gaussian([0] * 4, 1.0)), 200, rng=5).observations
    y[50, 0] = y[60] = np.nan
    estimate = kalman.filter(y, model)
    diagnosis = estimate.diagnose()
    assert_allclose(diagnosis.nis, estimate.innovation.nis)
    assert diagnosis.innovations.freedom == 400 - 3 - 4
    assert diagnosis.factors == pytest.approx({"Q": np.nansum(estimate.innovation.nis) / 393, "R": 1.0})
