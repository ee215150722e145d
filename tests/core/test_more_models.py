"""ARIMA, Factors, Each, a stationary Linear and a damped Trend, with their parameters given."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats
import statsmodels.api as sm

import kalman
from kalman import Gaussian, Model, Unknown, models, observe
from kalman.model.parameters import noise

EXACT = observe.Normal(0.0)
COV = np.array([[1.0, 0.6], [0.6, 2.0]])


def walk(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).cumsum(axis=0)


@dataclasses.dataclass
class Decay(kalman.Dynamics):
    q: float = noise()
    floor: float = 0.5
    stationary = True

    def transition(self, dt):
        return 0.8**dt, (self.q + self.floor) * (1 - 0.64**dt)


@pytest.mark.parametrize(("d", "D"), [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (3, 2)])
@pytest.mark.parametrize("orders", [(0, 0, 0, 0), (2, 1, 1, 0), (1, 2, 0, 1), (1, 0, 1, 1)])
def test_arima_has_the_likelihood_of_the_differences(d, D, orders):
    p, q, P, Q = orders
    given = {"ar": [0.5, -0.3][:p], "ma": [0.4, 0.2][:q], "seasonal_ar": [0.3][:P], "seasonal_ma": [-0.6][:Q]}
    y = walk(60)
    w = sm.tsa.statespace.tools.diff(y, d, D, 4)
    peer = sm.tsa.SARIMAX(w, order=(p, 0, q), seasonal_order=(P, 0, Q, 4), tolerance=0)
    model = Model(models.ARIMA((p, d, q), (P, D, Q, 4), 1.7, **given), EXACT)
    assert kalman.loglik(y, model) == pytest.approx(peer.loglike([*np.concatenate([*given.values()]), 1.7]), rel=1e-8)


def test_arima_fills_gaps_and_forecasts_as_statsmodels_does():
    y = walk(70)
    y[[20, 21, 50]] = np.nan
    peer = sm.tsa.SARIMAX(y, order=(1, 1, 1), seasonal_order=(0, 1, 1, 4), use_exact_diffuse=True)
    peer = peer.smooth([0.5, 0.3, -0.6, 2.0])
    ours = kalman.smooth(y, Model(models.ARIMA((1, 1, 1), (0, 1, 1, 4), 2.0, ar=0.5, ma=0.3, seasonal_ma=-0.6), EXACT))
    np.testing.assert_allclose(ours.signal.mean, peer.smoother_results.smoothed_forecasts[0], atol=1e-7)
    np.testing.assert_allclose(ours.forecast(9).signal.mean, peer.forecast(9), atol=1e-7)
    np.testing.assert_allclose(ours.forecast(9).signal.std, peer.get_forecast(9).se_mean, atol=1e-7)


def test_factors_agree_with_statsmodels():
    y, rng = walk(40, 4), np.random.default_rng(1)
    y[rng.random(y.shape) < 0.1] = np.nan
    loadings, ar, R = rng.normal(size=(4, 2)), 0.25 * rng.normal(size=(2, 2, 2)), np.arange(1.0, 5)
    peer = sm.tsa.DynamicFactor(y, 2, 2).smooth([*loadings.ravel(), *R, *np.hstack(list(ar)).ravel()])
    ours = kalman.smooth(y, Model(models.Factors(2, 2, loadings=loadings, ar=ar), observe.Normal(R)))
    assert ours.loglik == pytest.approx(peer.llf, rel=1e-9)
    np.testing.assert_allclose(ours.mean, peer.smoothed_state.T, atol=1e-8)


def test_a_stationary_linear_starts_from_its_long_run():
    F, y = np.array([[0.5, 0.3], [-0.2, 0.7]]), walk(20, 2)
    prior = Gaussian(np.zeros(2), scipy.linalg.solve_discrete_lyapunov(F, COV))
    found = kalman.loglik(y, Model(models.Linear(F, COV, stationary=True), observe.Normal(1.0)))
    assert found == pytest.approx(kalman.loglik(y, Model(models.Linear(F, COV), observe.Normal(1.0), prior)))


@pytest.mark.parametrize("damping", [1e-4, 0.3, 0.9, 0.91, 1 - 1e-6])
@pytest.mark.parametrize("q_level", [0.0, 0.7])
def test_a_damped_trend_is_the_discrete_one(damping, q_level):
    F, Q = np.array([[1, 1], [0, damping]]), np.diag([q_level, 0.2])
    part, y, times = models.Trend(q_level, 0.2, damping), walk(12), np.cumsum([1, 1, 3, 2] * 3)
    np.testing.assert_allclose(part.transition(1.0), [F, Q], atol=1e-13)
    prior = Gaussian([0, 0], [np.inf, 0.2 / (1 - damping**2)])
    plain = Model(models.Linear(F, Q), observe.Normal(1.0, H=[1, 0]), prior)
    found = kalman.loglik(y, Model(part, observe.Normal(1.0)), times=times)
    assert found == pytest.approx(kalman.loglik(y, plain, times=times))


def swing(x, dt):
    return 0.9 * x + np.sin(x) * dt


PARTS = {
    "sum": models.Trend(0.5, 0.1, 0.8) + models.Seasonal(4, 0.1) + models.Cycle(7, 0.3, 0.9),
    "regression": models.Level(0.3) + models.Regression(walk(25, 2, seed=3), 0.1),
    "arima": models.ARIMA((1, 1, 1), q=1.0, ar=0.4, ma=0.2),
    "own": Decay(1.0),
    "varying": models.Linear(np.linspace(0.5, 1, 25).reshape(-1, 1, 1), 1.0),
    "motion": models.ConstantVelocity(1, 0.2),
}


@pytest.mark.parametrize("name", PARTS)
def test_independent_copies_are_separate_models(name):
    y, sensor = walk(25, 3), observe.Normal(0.7)
    y[5, 1] = np.nan
    together = kalman.smooth(y, Model(models.Each(PARTS[name], 3), sensor))
    alone = [kalman.smooth(column, Model(PARTS[name], sensor)) for column in y.T]
    assert together.loglik == pytest.approx(sum(one.loglik for one in alone))
    for label, component in together.components.items():
        np.testing.assert_allclose(component.mean.T, [one.components[label].mean for one in alone], atol=1e-8)


@pytest.mark.parametrize(
    ("part", "start", "u"),
    [
        (models.Nonlinear(swing, 0.1), [0.3], None),
        (models.Nonlinear(swing, lambda dt: 0.1 * dt), [0.3, 0.1], None),
        (models.Nonlinear(lambda x, dt, u: swing(x, dt) + u, lambda x, dt: 1 + x**2), [0.3], walk(8)),
        (models.CoordinatedTurn(0.1, 0.01), [0, 1, 0, 1, 0.1], None),
        (models.Linear(0.9, 1.0, 2.0), [0.3], walk(8)),
    ],
)
def test_copies_of_functions_and_controls(part, start, u):
    sensor, start = observe.Normal(1.0), np.array(start, float)
    y = walk(8, 2 * (2 if len(start) > 1 else 1))
    run = {"u": u, "method": "extended" if part.function else None}
    together = kalman.loglik(y, Model(models.Each(part, 2), sensor, Gaussian(np.tile(start, 2), 1.0)), **run)
    alone = [kalman.loglik(own, Model(part, sensor, Gaussian(start, 1.0)), **run) for own in np.hsplit(y, 2)]
    assert together == pytest.approx(sum(alone))


def test_copies_match_regressors_by_label():
    X, y = pd.DataFrame(walk(12, 2, seed=1), columns=["a", "b"], index=range(5, 17)), walk(10, 2)
    table = pd.DataFrame(y, index=range(5, 15))
    result = kalman.smooth(table, Model(models.Each(models.Regression(X[::-1]), 2), observe.Normal(1.0)))
    wanted = X.to_numpy()[10:] @ np.linalg.lstsq(X[:10], y)[0]
    np.testing.assert_allclose(result.forecast(2).signal.mean, wanted)


@pytest.mark.parametrize("damping", [[1.0, 1.0], [0.9, 0.5]])
def test_correlated_trends_have_a_covariance_for_each_noise(damping):
    values = {"q_level": COV, "q_slope": COV[::-1, ::-1], "damping": damping}
    F, Q = models.Each(models.Trend(), 2, True, values=values).transition(1.0)
    np.testing.assert_allclose(F, scipy.linalg.block_diag(*([[1, 1], [0, own]] for own in damping)), atol=1e-12)
    np.testing.assert_allclose(Q, np.kron(COV, np.diag([1, 0])) + np.kron(COV[::-1, ::-1], np.diag([0, 1])), atol=1e-12)


def test_correlated_moving_averages_have_the_dense_likelihood():
    y, ma = walk(10, 2), [0.5, -0.3]
    part = models.Each(models.ARIMA((0, 0, 1)), 2, True, values={"q": COV, "ma": np.c_[ma]})
    mixing = np.kron(np.eye(10, 11, 1), np.eye(2)) + np.kron(np.eye(10, 11), np.diag(ma))
    dense = scipy.stats.multivariate_normal(cov=mixing @ np.kron(np.eye(11), COV) @ mixing.T)
    assert kalman.loglik(y, Model(part, EXACT)) == pytest.approx(dense.logpdf(y.ravel()))


STATIONARY = [
    models.ARIMA((1, 0, 1), (1, 0, 0, 3), 1.0, ar=0.5, ma=0.2, seasonal_ar=0.3),
    models.Factors(1, 2, loadings=[1.0, 2.0], ar=[0.5, 0.2]) + models.Each(models.ARMA(0.5, (), 1.0), 2),
    models.Factors(2, 0, loadings=np.tri(3, 2)),
    models.Each(models.Cycle(5, damping=0.8), 2, True, values={"q": COV}),
    models.Linear(0.5 * np.eye(2), COV, stationary=[True, True]),
]


@pytest.mark.parametrize("part", STATIONARY)
def test_every_verb_and_both_kinds_of_file(part, tmp_path):
    model = Model(part, observe.Normal(0.5))
    y = kalman.simulate(model, 15, 0).observations
    wanted, live = kalman.filter(y, model), kalman.Filter(model)
    for row in y:
        live.step(row)
    np.testing.assert_allclose(live.mean, wanted.mean[-1], atol=1e-10)
    np.testing.assert_allclose(kalman.loglik(np.stack([y, y]), model), wanted.loglik)
    kalman.save(live, tmp_path / "live.json")
    for copy in kalman.load(tmp_path / "live.json").model, pickle.loads(pickle.dumps(model)):
        assert kalman.loglik(y, copy) == pytest.approx(wanted.loglik)


@pytest.mark.parametrize(
    "part",
    [
        models.ARIMA((1, 1, 1), (0, 1, 1, 4), ma=[Unknown(0.2)]),
        models.Factors(1, 2) + models.Each(models.Level(), 3, correlated=True),
        models.Each(models.Trend(damping=Unknown(0.9)) + models.ARIMA((2, 0, 0)), 2),
    ],
)
def test_unknowns_are_saved_and_checked(part, tmp_path):
    model = Model(part, observe.Normal())
    kalman.save(model, tmp_path / "model.json")
    assert kalman.load(tmp_path / "model.json").unknowns == pickle.loads(pickle.dumps(model)).unknowns == model.unknowns
    assert kalman.check(model).problems == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.ARIMA((1, 1)), r"order must be \(p, d, q\)"),
        (lambda: models.ARIMA((1, -1, 0)), "ARIMA's d must be a whole number"),
        (lambda: models.ARIMA((1, 0, 0), (1, 0, 0, 1)), "period"),
        (lambda: models.ARIMA((1, 0, 0), ar=[0.1, 0.2]), "as many numbers as its order, 1, but has 2"),
        (lambda: kalman.loglik([1.0], Model(models.ARIMA((1, 0, 0), q=1.0, ar=1.5), EXACT)), "does not decay"),
        (lambda: models.Factors(0), "count"),
        (lambda: models.Factors(2, loadings=np.ones((3, 1))), r"shape \(columns, 2\)"),
        (lambda: models.Factors(2, 2, ar=np.eye(2)), r"shape \(2, 2, 2\)"),
        (lambda: kalman.fit(walk(9, 2), Model(models.Factors(3), observe.Normal())), "at least as many columns"),
        (lambda: kalman.filter(walk(9, 2), Model(models.Factors(1), EXACT)), "factors.loadings"),
        (lambda: models.Each(models.Level, 2), "part must be"),
        (lambda: models.Each(models.Level(), 0), "columns"),
        (lambda: models.Each(models.Level(), 2, values={"r": [1, 2]}), "names no parameter"),
        (lambda: models.Each(models.Level(), 2, values={"q": [1, 2, 3]}), "each of 2 copies"),
        (lambda: models.Each(models.Level(), 2, values={"q": [1, -2]}), "cannot be negative"),
        (lambda: models.Each(models.Level(), 2, True, values={"q": [[1, 2], [2, 1]]}), "not a covariance"),
        (lambda: models.Linear(0.5, 1.0, stationary="yes"), "stationary must be"),
        (lambda: models.Trend(damping=1.1), "at most 1"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
