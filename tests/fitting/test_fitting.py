"""`fit` against published estimates, closed forms and peers."""

import dataclasses
import io
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from conftest import DATA
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, Unknown, models, observe
from kalman.fitting import likelihood

LEVEL = Model(models.Level(), observe.Normal())
NILE = {"level.q": 1469.1762, "observation.R": 15098.5186}  # KFAS 1.6.0


def walk(rows, q=1.0, R=4.0, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(np.sqrt(q) * rng.normal(size=rows)) + np.sqrt(R) * rng.normal(size=rows)


def nudged_best(y, build, fit, **keywords):
    """Return the best log-likelihood that a simplex finds from some estimates, through the public verbs."""
    start = np.log(np.hstack(list(fit.params.values())))
    loss = lambda x: -kalman.loglik(y, build(*np.exp(x)), **keywords)  # noqa: E731
    return -scipy.optimize.minimize(loss, start, method="Nelder-Mead", options={"maxfev": 80}).fun


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_nile_in_any_units(nile, unit):
    fit = kalman.fit(nile * unit, LEVEL)
    assert fit.converged and fit.stderr.keys() == fit.params.keys() == NILE.keys()
    assert_allclose([fit.params[key] / unit**2 for key in NILE], list(NILE.values()), rtol=1e-6)
    assert fit.loglik == pytest.approx(kalman.loglik(nile * unit, fit.model), abs=1e-9)
    assert "level.q" in fit.summary() and pickle.loads(pickle.dumps(fit)).params == fit.params


@pytest.mark.parametrize("start", [0.0, 1e-12, 1e15])
def test_a_bad_start_does_no_harm(nile, start):
    fit = kalman.fit(nile, Model(models.Level(Unknown(start)), observe.Normal(Unknown(1.0))))
    assert fit.converged and fit.params == pytest.approx(NILE, rel=1e-5)


@pytest.mark.parametrize("R", [None, 0.0])
def test_aic_ranks_models_alike_in_any_units(nile, R):
    def differences(y):
        level, *others = (
            kalman.fit(y, Model(dynamics, observe.Normal(R)))
            for dynamics in (models.Level(), models.Trend(), models.Level() + models.Trend(0, 0), models.ARMA([0.99]))
        )
        return np.array([(other.aic - level.aic, other.bic - level.bic) for other in others])

    assert differences(nile)[0].min() > 0
    assert_allclose(differences(nile), differences(nile / 1000), atol=1e-4)


def test_a_regression_has_the_aic_of_its_own_likelihood():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 2)) * [1e-3, 1e4]
    y = X @ [500.0, 1e-4] + rng.normal(size=40)
    fit = kalman.fit(y, Model(models.Regression(X), observe.Normal()))
    residuals = y - X @ np.linalg.lstsq(X, y)[0]
    R = residuals @ residuals / 38
    assert fit.params["observation.R"] == pytest.approx(R, rel=1e-6)
    assert fit.stderr["observation.R"] == pytest.approx(R * np.sqrt(2 / 38), rel=1e-3)
    assert fit.aic == pytest.approx(-2 * scipy.stats.norm(0, np.sqrt(R)).logpdf(residuals).sum() + 6, abs=1e-5)


def test_a_full_R_about_a_fixed_mean_is_the_sample_covariance():
    y = np.random.default_rng(3).normal(size=(60, 3)) @ [[1e-4, 2, 0], [0, 1, 3e5], [0, 0, 1e5]]
    fit = kalman.fit(y, Model(models.Linear(np.eye(3), 0.0), observe.Normal(Unknown(np.eye(3)))))
    S = np.cov(y.T)
    assert fit.converged
    assert_allclose(fit.params["observation.R"], S, rtol=1e-5)
    assert_allclose(fit.stderr["observation.R"], np.sqrt((S**2 + np.outer(np.diag(S), np.diag(S))) / 59), rtol=1e-3)
    diagonal = kalman.fit(y, Model(models.Linear(np.eye(3), 0.0), observe.Normal()))
    assert_allclose(diagonal.params["observation.R"], np.diag(S), rtol=1e-6)


@pytest.mark.parametrize("series", ["co2", "elnino", "unemployment"])
def test_no_optimiser_in_statsmodels_does_better(series):
    y, period = {
        "co2": lambda: (sm.datasets.co2.load_pandas().data.co2.resample("QS").mean().to_numpy()[:80], 4),
        "elnino": lambda: (sm.datasets.elnino.load_pandas().data.to_numpy()[:6, 1:].ravel(), 12),
        "unemployment": lambda: (sm.datasets.macrodata.load_pandas().data.unemp.to_numpy()[:80], 4),
    }[series]()
    fit = kalman.fit(y, Model(models.Trend() + models.Seasonal(period), observe.Normal()))
    peer = sm.tsa.UnobservedComponents(y, "lltrend", seasonal=period, use_exact_diffuse=True)
    with warnings.catch_warnings(action="ignore"):
        best = max(peer.fit(method=m, maxiter=500, disp=False).llf for m in ("lbfgs", "nm", "powell"))
    assert fit.converged and fit.loglik >= best + (period + 1) * np.log(2 * np.pi) / 2 - 1e-7


@pytest.mark.parametrize("period, harmonics", [(52.18, 6), (365.25, 2), (365.25, 3), (365.25, 6)])
def test_slow_harmonics_whose_diffuse_start_is_ill_conditioned(period, harmonics):
    def build(q_level=None, q=None, R=None):
        return Model(models.Trend(q_level, 0) + models.Seasonal(period, q, harmonics), observe.Normal(R))

    truth = build(0.1, 0.01, 1.0)
    y = kalman.simulate(dataclasses.replace(truth, prior=Gaussian(np.zeros(len(truth.names)), 1)), 800, rng=0)[1]
    fit = kalman.fit(y, build())
    assert fit.converged and np.isfinite(list(fit.stderr.values())).all()
    assert fit.loglik > kalman.loglik(y, truth)


def test_the_van_drivers():
    """The variance and the effect of the seat-belt law are those of KFAS 1.6.0."""
    killed, law = np.loadtxt(DATA / "vans.csv", delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    fit = kalman.fit(killed, Model(models.Regression(law) + models.Level() + models.Seasonal(12, 0), observe.Poisson()))
    result = kalman.smooth(killed, fit.model)
    assert fit.converged and fit.params == pytest.approx({"level.q": 0.00059522982}, rel=1e-5)
    assert (result.mean[-1, 0], result.std[-1, 0]) == pytest.approx((-0.27638520, 0.14799844), rel=1e-5)


def test_a_variance_may_end_at_zero_or_on_a_bound(nile):
    fit = kalman.fit(nile, Model(models.Trend(), observe.Normal()))
    assert fit.converged and fit.params["trend.q_slope"] == 0 and fit.at_bound == ("trend.q_slope",)
    high = fit.intervals["trend.q_slope"][1]
    drop = fit.loglik - kalman.fit(nile, Model(models.Trend(q_slope=high), observe.Normal())).loglik
    assert drop == pytest.approx(1.92, abs=0.05)
    assert fit.stderr["trend.q_slope"] == pytest.approx(high / 1.96, rel=1e-4)
    for mark, bound in [(Unknown(100, high=500), 500), (Unknown(5000, low=4000), 4000)]:
        fit = kalman.fit(nile, Model(models.Level(mark), observe.Normal()))
        assert fit.converged and fit.params["level.q"] == pytest.approx(bound, rel=1e-12)


@pytest.mark.parametrize("y", [np.full(30, 5.0), np.zeros(30)])
def test_a_likelihood_with_no_maximum_has_not_converged(y):
    fit = kalman.fit(y, LEVEL)
    assert not fit.converged and "NOT CONVERGED" in fit.summary()
    assert np.isnan(fit.intervals["level.q"]).all()
    with pytest.warns(UserWarning, match="no maximum"):
        assert_allclose(kalman.smooth(y, LEVEL).mean[:, 0], y)


def test_parameters_that_cannot_be_told_apart_have_infinite_errors(nile):
    fit = kalman.fit(nile, Model(models.Level() + models.Level(), observe.Normal()))
    assert fit.params["level.q"] + fit.params["level_2.q"] == pytest.approx(NILE["level.q"], rel=1e-4)
    assert fit.stderr["level.q"] == np.inf and np.isfinite(fit.stderr["observation.R"])


def test_arma_agrees_with_statsmodels():
    y = kalman.simulate(Model(models.ARMA([1.2, -0.5], [0.4], 2.0), observe.Normal(0.0)), 200, rng=4).observations
    fit = kalman.fit(y, Model(models.ARMA(Unknown([0.0, 0.0]), [Unknown(0.0)]), observe.Normal(0.0)))
    peer = sm.tsa.SARIMAX(y, order=(2, 0, 1)).fit(disp=False, pgtol=1e-10, factr=10, cov_type="approx")
    assert_allclose(np.hstack(list(fit.params.values())), peer.params, rtol=1e-4)
    assert_allclose(np.hstack(list(fit.stderr.values())), peer.bse, rtol=1e-2)
    assert (fit.aic, fit.bic) == pytest.approx((peer.aic, peer.bic), abs=1e-5)


@pytest.mark.parametrize("ar", [[Unknown(0.5)], [Unknown(0.5), 0.0], Unknown(1.0), [Unknown(0.5, -2, 2)]])
def test_an_autoregression_stays_stationary_on_explosive_data(ar):
    fit = kalman.fit(1.05 ** np.arange(60), Model(models.ARMA(ar), observe.Normal(0.0)))
    assert 0.9 < np.ravel(fit.params["arma.ar"])[0] < 1


def test_a_moving_average_stays_invertible():
    y = np.tile([1.0, -1.0], 30)
    fit = kalman.fit(y, Model(models.ARMA(ma=[Unknown(0.0)]), observe.Normal(0.0)))
    assert fit.converged and -1 < fit.params["arma.ma"][0] < -0.999


def test_a_cycle_finds_its_period_and_damping():
    y = kalman.simulate(Model(models.Cycle(12, 1.0, 0.9), observe.Normal(0.5)), 400, rng=0).observations
    fit = kalman.fit(y, Model(models.Cycle(Unknown(9.0), damping=Unknown(1.0)), observe.Normal()))
    for key, truth in {"cycle.period": 12, "cycle.damping": 0.9, "cycle.q": 1.0, "observation.R": 0.5}.items():
        assert fit.converged and abs(fit.params[key] - truth) < 3 * fit.stderr[key] < truth * 2


@dataclasses.dataclass
class Drunkard(kalman.Dynamics):
    sigma: float

    def transition(self, dt):
        return 1.0, self.sigma**2 * dt


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_users_own_dynamics(nile, unit):
    own = Drunkard(Unknown(1.0, low=0))
    fit = kalman.fit(nile * unit, Model(own, observe.Normal()))
    assert fit.converged and (fit.params["drunkard.sigma"] / unit) ** 2 == pytest.approx(NILE["level.q"], rel=1e-4)
    assert isinstance(own.sigma, Unknown)


def test_a_function_with_starts_and_bounds(nile):
    def build(R, ratio=Unknown(1.0, 0, 10)):  # noqa: B008
        return Model(models.Level(ratio * R), observe.Normal(R))

    fit = kalman.fit(nile, build, start={"R": 1.0}, bounds={"R": (0, None)})
    assert fit.params == pytest.approx({"R": 15098.5186, "ratio": 1469.1762 / 15098.5186}, rel=1e-5)
    with pytest.raises(TypeError, match="start=.*'R'"):
        kalman.fit(nile, build)


def test_an_offset_that_starts_at_zero_in_large_units():
    y = 1e9 * (3 + np.random.default_rng(0).normal(size=50))
    fit = kalman.fit(y, Model(models.Level(0), observe.Normal(offset=Unknown(0.0)), Gaussian(0, 0)))
    assert fit.params == pytest.approx({"observation.offset": y.mean(), "observation.R": y.var()}, rel=1e-5)


def test_counts_by_the_laplace_evidence(coal):
    fit = kalman.fit(coal, Model(models.Level(), observe.Poisson()))
    assert fit.converged
    assert fit.loglik > nudged_best(coal, lambda q: Model(models.Level(q), observe.Poisson()), fit) - 1e-7


@pytest.mark.parametrize(
    "truth, unknown",
    [
        (observe.NegativeBinomial(4.0), observe.NegativeBinomial()),
        (observe.Gamma(5.0), observe.Gamma()),
        (observe.StudentT(4, 0.3), observe.StudentT(4)),
    ],
)
def test_the_noise_parameters_of_other_families(truth, unknown):
    prior = Gaussian(3.0, 0.1)
    y = kalman.simulate(Model(models.Level(0.01), truth, prior), 300, rng=2).observations
    fit = kalman.fit(y, Model(models.Level(), unknown, prior))
    key = list(fit.params)[-1]
    name = key.partition(".")[2]
    assert fit.converged and abs(fit.params[key] - getattr(truth, name)) < 3 * fit.stderr[key] < getattr(truth, name)

    def build(q, value):
        return Model(models.Level(q), dataclasses.replace(truth, **{name: value}), prior)

    assert fit.loglik > nudged_best(y, build, fit) - 1e-7


def test_counts_with_no_overdispersion_give_the_poisson_fit():
    y = np.random.default_rng(0).binomial(10, 0.5, 80)
    fit = kalman.fit(y, Model(models.Level(0), observe.NegativeBinomial()))
    assert fit.converged and fit.at_bound == ("observation.r",)
    assert fit.loglik == pytest.approx(kalman.loglik(y, Model(models.Level(0), observe.Poisson())), abs=1e-3)


@pytest.mark.parametrize("mean", [1e3, 1e7])
def test_large_counts_reach_the_poisson_limit(mean):
    y = np.random.default_rng(1).binomial(int(2 * mean), 0.5, 40)
    fit = kalman.fit(y, Model(models.Level(0), observe.NegativeBinomial()))
    assert fit.params["observation.r"] > 100 * mean
    assert fit.loglik == pytest.approx(kalman.loglik(y, Model(models.Level(0), observe.Poisson())), abs=0.5)


def test_a_nonlinear_model():
    def build(Q=None, R=None):
        dynamics = models.Nonlinear(lambda x, dt: 0.8 * x + np.sin(x), Q)
        return Model(dynamics, observe.Normal(R, H=lambda x: x + 0.1 * x**3), Gaussian([2.0], 1.0))

    y = kalman.simulate(build(0.1, 2.0), 80, rng=0).observations
    fit = kalman.fit(y, build())
    assert fit.converged and fit.loglik > nudged_best(y, build, fit) - 1e-7


def test_controls_and_noise_that_come_by_row():
    rng = np.random.default_rng(0)
    times, u, R = rng.exponential(size=80).cumsum(), rng.normal(size=80), rng.uniform(1, 3, 80)

    def build(q=None):
        return Model(models.ConstantVelocity(1, q), observe.Normal(), Gaussian([0, 0], 1.0))

    y = kalman.simulate(build(0.5), times=times, u=u, R=R, rng=1).observations
    fit = kalman.fit(y, build(), times=times, u=u, R=R)
    assert list(fit.params) == ["constant_velocity.q"]
    assert fit.loglik > nudged_best(y, build, fit, times=times, u=u, R=R) - 1e-8


@pytest.mark.parametrize("trend", [models.Trend(), models.Trend(q_level=1e-4), models.Trend(q_slope=0.05)])
def test_a_trend_stays_valid_between_whole_steps(trend):
    rng = np.random.default_rng(0)
    times = rng.exponential(size=100).cumsum()
    y = 5 * np.sin(times / 8) + 0.3 * rng.normal(size=100)
    fit = kalman.fit(y, Model(trend, observe.Normal()), times=times)
    found = fit.model.dynamics
    assert fit.converged and found.q_level == pytest.approx(found.q_slope / 12, rel=1e-2)


def test_too_few_observations_have_not_converged():
    assert not kalman.fit([1.0, 2.0], LEVEL).converged


def test_a_gate_keeps_outliers_out_of_the_fit():
    y = walk(200)
    wild, clean = y.copy(), y.copy()
    wild[[50, 90, 150]], clean[[50, 90, 150]] = [1e4, -300, 80], np.nan
    assert kalman.fit(wild, LEVEL, gate=0.9999).params == pytest.approx(kalman.fit(clean, LEVEL).params, rel=1e-6)


def test_many_series_share_parameters_or_not():
    y = np.stack([walk(60, seed=seed) for seed in range(4)])[:, :, None]
    fit = kalman.fit(y, LEVEL)
    # Series that share parameters are one long series whose level is forgotten between them.
    times = (np.arange(60) + 1e14 * np.arange(4)[:, None]).ravel()
    joined = kalman.fit(y.ravel(), Model(models.Level(fit.params["level.q"]), observe.Normal()), times=times)
    assert joined.params["observation.R"] == pytest.approx(fit.params["observation.R"], rel=1e-6)
    assert fit.loglik == pytest.approx(sum(kalman.loglik(each, fit.model) for each in y))
    with ThreadPoolExecutor(2) as executor:
        assert kalman.fit(y, LEVEL, executor=executor).params == pytest.approx(fit.params, rel=1e-6)
        alone = kalman.fit(y, LEVEL, shared=False, executor=executor)
    assert_allclose(alone.params["level.q"], [kalman.fit(each, LEVEL).params["level.q"] for each in y])


def test_one_bad_series_does_not_lose_the_others(coal):
    table = pd.DataFrame({"pit": ["quiet"] * 20 + ["busy"] * 112, "y": [0] * 20 + list(coal)})
    model = Model(models.Level(), observe.Poisson())
    wanted = kalman.fit(coal, model).params
    with pytest.warns(UserWarning, match="quiet.*no mode"):
        together = kalman.fit(table, model, by="pit")
    with pytest.warns(UserWarning, match="quiet.*no mode"):
        alone = kalman.fit(table, model, by="pit", shared=False)
    assert together.params == wanted == alone["busy"].params
    assert list(together.failures) == list(alone.failures) == ["quiet"] and list(alone.converged) == [False, True]
    assert "busy" in alone.summary()


def test_a_fit_keeps_the_unit_of_its_timestamps(nile):
    y = pd.Series(nile, pd.date_range("2020-01-01", periods=100, freq="D"))
    assert kalman.fit(y, LEVEL).model.unit == "D"


def test_smooth_fits_and_the_filters_refuse(nile):
    assert kalman.smooth(nile, LEVEL).model.dynamics.q == pytest.approx(NILE["level.q"], rel=1e-6)
    for call in (lambda: kalman.filter(nile, LEVEL), lambda: kalman.Filter(LEVEL)):
        with pytest.raises(ValueError, match="kalman.fit"):
            call()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda y: kalman.fit(y * np.nan, LEVEL), "no observations"),
        (lambda y: kalman.fit(np.append(y, np.inf), LEVEL), "row 100.*finite"),
        (lambda y: kalman.fit(np.column_stack([y, y]), LEVEL), "1 column"),
        (lambda y: kalman.fit(y, LEVEL, shared=False), "many series"),
        (lambda y: kalman.fit(y, LEVEL, method="best"), "method"),
        (lambda y: kalman.fit(y, LEVEL, start={"level.q": 1}), "function"),
        (lambda y: kalman.fit(y, LEVEL, u=y), "no control"),
        (lambda y: kalman.fit(y, "level"), "must be a kalman.Model"),
        (lambda y: kalman.fit(y, Model(models.Level(Unknown(-1)), observe.Normal())), "level.q.*positive"),
        (lambda y: kalman.fit(y, Model(models.Level(), observe.Normal(Unknown(1))), R=y), "overrides"),
    ],
)
def test_bad_input(nile, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(nile)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(nile, monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(likelihood, "PATIENCE", 0)
    kalman.fit(nile, LEVEL)
    assert ("fitting" in screen.getvalue()) == is_terminal


def test_intervals_cover_95_percent():
    truth, hits = Model(models.Level(1.0), observe.Normal(4.0), Gaussian(0, 1)), []
    for seed in range(200):
        states, y = kalman.simulate(truth, 305, rng=seed)
        fit = kalman.fit(y[:300], LEVEL)
        result = kalman.smooth(y[:300], fit.model)
        low, high = result.forecast(5).interval(0.95)
        (q_low, q_high), (R_low, R_high) = fit.intervals.values()
        inside = np.abs(states[:300] - result.mean) < 1.96 * result.std
        hits.append(
            [inside.mean(), np.mean((low < y[300:]) & (y[300:] < high)), q_low < 1 < q_high, R_low < 4 < R_high]
        )
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.04)  # 2.6 standard errors of a share of 200.
