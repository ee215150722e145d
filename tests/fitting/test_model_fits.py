"""Fits of ARIMA, Factors, Each and a damped Trend, and the coordinates that they are searched in."""

import dataclasses
import pickle

import numpy as np
import pytest
import scipy.signal
import statsmodels.api as sm

import kalman
from kalman import Model, Unknown, models, observe
from kalman.data import inputs
from kalman.fitting.parameterised import from_function, from_model
from kalman.fitting.space import Space
from kalman.fitting.starts import typical
from kalman.fitting.vector_ar import VectorAutoregression

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore::statsmodels.tools.sm_exceptions.ModelWarning")
EXACT = observe.Normal(0.0)


def levels(rows, seed=0):
    rng = np.random.default_rng(seed)
    steps = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], rows)
    return (steps.cumsum(axis=0) + rng.normal(size=(rows, 2))) * [1, 30]


def panel(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    factor = scipy.signal.lfilter([1], [1, -0.7], rng.normal(size=(rows, 1)), axis=0)
    y = factor * rng.normal(size=columns) + rng.normal(size=(rows, columns))
    return np.where(rng.random(y.shape) < 0.1, np.nan, y)


def test_the_airline_model_reaches_the_peak_of_the_differences(tmp_path):
    y = np.log(sm.datasets.macrodata.load_pandas().data["realinv"].to_numpy()[:80])
    w = 100 * sm.tsa.statespace.tools.diff(y, 1, 1, 4)
    peer = sm.tsa.SARIMAX(w, order=(0, 0, 1), seasonal_order=(0, 0, 1, 4)).fit(disp=0)
    fit = kalman.fit(y, Model(models.ARIMA((0, 1, 1), (0, 1, 1, 4)), EXACT))
    assert list(fit.params) == ["arima.q", "arima.ma", "arima.seasonal_ma"]
    assert fit.converged and 0 <= fit.loglik - len(w) * np.log(100) - peer.llf + 1e-6 < 0.01
    kalman.save(fit, tmp_path / "fit.json")
    assert kalman.loglik(y, kalman.load(tmp_path / "fit.json").model) == pytest.approx(fit.loglik)


@pytest.mark.parametrize(("name", "order"), [("unemp", (2, 1, 2)), ("infl", (1, 1, 1)), ("tbilrate", (2, 0, 1))])
def test_arima_is_not_below_statsmodels(name, order):
    y = sm.datasets.macrodata.load_pandas().data[name].to_numpy()
    peer = sm.tsa.SARIMAX(y, order=order, simple_differencing=True).fit(disp=0, maxiter=500)
    assert kalman.fit(y, Model(models.ARIMA(order), EXACT)).loglik > peer.llf - 1e-5


def test_factors_are_not_below_statsmodels_in_any_units():
    y, units, model = panel(60, 4), np.array([-1e-4, 1, 1e5, 30]), Model(models.Factors(1), observe.Normal())
    peer = sm.tsa.DynamicFactor(y, 1, 1).fit(disp=0, maxiter=500)
    fit, scaled = kalman.fit(y, model), kalman.fit(y * units, model)
    assert fit.converged and fit.loglik > peer.llf - 1e-5
    assert scaled.loglik + np.isfinite(y).sum(axis=0) @ np.log(abs(units)) == pytest.approx(fit.loglik, abs=1e-5)
    assert fit.params["factors.loadings"][0, 0] > 0 < scaled.params["factors.loadings"][0, 0]
    assert pickle.loads(pickle.dumps(kalman.smooth(y, model))).loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize("part", [models.Level(), models.ARIMA((1, 1, 0)), models.Linear([[Unknown(0.5)]])])
def test_independent_copies_fit_as_they_do_alone(part):
    y = levels(50)
    together = kalman.fit(y, Model(models.Each(part, 2), observe.Normal()))
    alone = [kalman.fit(column, Model(part, observe.Normal())) for column in y.T]
    assert together.loglik == pytest.approx(sum(one.loglik for one in alone), abs=1e-4)


@dataclasses.dataclass
class Walk(kalman.Dynamics):
    q: float = dataclasses.field(default=None, metadata={"noise": True})

    def transition(self, dt):
        return 1.0, self.q * dt


def test_correlated_copies_fit_as_a_full_covariance_does():
    y = levels(60)
    plain = kalman.fit(y, Model(models.Linear(np.eye(2), Unknown(np.eye(2))), observe.Normal()))
    Q = plain.params["linear.Q"]
    fit = kalman.fit(y, Model(models.Each(models.Level(), 2, correlated=True), observe.Normal()))
    np.testing.assert_allclose(fit.params["level.q"], Q, rtol=1e-3)
    own = kalman.fit(y, Model(models.Each(Walk(), 2, correlated=True), observe.Normal()))
    assert own.loglik == pytest.approx(plain.loglik, abs=1e-5)
    stds = np.sqrt(np.diag(Q))
    given = kalman.fit(y / stds, Model(models.Each(models.Level(1.0), 2, correlated=True), observe.Normal()))
    np.testing.assert_allclose(given.params["level.q"], Q / np.outer(stds, stds), rtol=1e-3)


def test_an_unknown_damping_fits_as_the_discrete_form_does():
    rng = np.random.default_rng(2)
    y = scipy.signal.lfilter([1], [1, -0.8], rng.normal(size=120)).cumsum() + rng.normal(size=120)

    def discrete(damping=Unknown(0.5, 0, 0.999), q=Unknown(1.0, 0), R=Unknown(1.0, 0)):  # noqa: B008
        part = models.Linear([[1, 1], [0, damping]], [0, q], stationary=[False, True])
        return Model(part, observe.Normal(R, H=[1, 0]))

    fit, wanted = (
        kalman.fit(y, Model(models.Trend(0.0, damping=Unknown(1.0)), observe.Normal())),
        kalman.fit(y, discrete),
    )
    assert fit.params["trend.damping"] == pytest.approx(wanted.params["damping"], abs=1e-4)
    assert fit.loglik == pytest.approx(wanted.loglik, abs=1e-6)


@pytest.mark.parametrize(("count", "order"), [(1, 1), (1, 3), (3, 1), (2, 3)])
def test_a_vector_autoregression_is_stationary_and_can_be_located(count, order):
    coordinates, rng = VectorAutoregression(order * count**2, count), np.random.default_rng(0)
    z = 0.3 * rng.normal(size=coordinates.size)
    np.testing.assert_allclose(coordinates.locate(coordinates.numbers(z)), z, atol=1e-9)
    part = models.Factors(count, order, ar=coordinates.numbers(6 * z).reshape(order, count, count))
    assert np.abs(np.linalg.eigvals(part.discrete_form()[0])).max() < 1


def space_of(model, y):
    series = inputs.gather(y, model, None, None, None, {}).items[0].series
    parameterised = from_model(model, series)
    return Space(parameterised, typical(parameterised, [series]), 1.0, {})


def test_the_jacobian_is_the_derivative_of_every_kind_of_number():
    each = models.Each(models.Level(1.0) + models.Trend(damping=Unknown(0.9)), 3, correlated=True)
    parts = models.Factors(2, 2) + each + models.Each(models.ARIMA((2, 0, 1)), 3)
    space = space_of(Model(parts, observe.StudentT(Unknown(5.0))), panel(40, 3))
    z = np.random.default_rng(0).normal(size=space.size)
    wanted = [(space.numbers(z + step) - space.numbers(z - step)) / 2e-6 for step in 1e-6 * np.eye(space.size)]
    np.testing.assert_allclose(space.jacobian(z), np.transpose(wanted), rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(space.numbers(space.locate(space.numbers(z / 3))), space.numbers(z / 3), atol=1e-4)


def test_fixing_the_signs_of_factors_leaves_the_likelihood_smooth():
    y = panel(30, 3)
    space = space_of(Model(models.Factors(2, 2), observe.Normal()), y)
    for first in (0, 2):
        z = np.random.default_rng(1).normal(size=space.size)
        sides = [
            space.parameterised.model(space.numbers(np.where(np.arange(len(z)) == first, x, z))) for x in (-1e-9, 0)
        ]
        assert kalman.loglik(y, sides[0]) == pytest.approx(kalman.loglik(y, sides[1]), rel=1e-7)
        assert (np.diag(sides[0].dynamics.loadings) >= 0).all()


def test_one_component_is_that_of_the_whole_model():
    space = space_of(Model(models.Level(1.0) + models.ARIMA((1, 0, 1)), observe.Normal()), levels(30)[:, 0])
    parameterised, numbers = space.parameterised, space.numbers(space.starts[0])
    for label, part in parameterised.model(numbers).components.items():
        assert repr(parameterised.component(label, numbers)) == repr(part)
    assert from_function(lambda q: Model(models.Level(q), EXACT), {"q": 1.0}, {}).component("level", numbers) is None


def test_a_users_field_declares_its_kind():
    @dataclasses.dataclass
    class Decay(kalman.Dynamics):
        rate: float = dataclasses.field(metadata={"kind": "damping"})

        def transition(self, dt):
            return self.rate, 1.0

    y = 1.1 ** np.arange(30)
    assert 0.999 < kalman.fit(y, Model(Decay(Unknown(0.5)), observe.Normal(1.0))).params["decay.rate"] < 1


@pytest.mark.parametrize("orders", [(2, 0, 0, 0), (0, 0, 2, 0), (3, 0, 1, 0), (1, 1, 2, 1), (0, 2, 0, 1)])
def test_the_first_start_of_an_arima_is_all_but_its_peak(orders):
    p, P, q, Q = orders
    y = scipy.signal.lfilter([1, 0.4, 0, 0, -0.5], [1, -1.5, 0.5], np.random.default_rng(3).normal(size=90))
    model = Model(models.ARIMA((p, 1, q), (P, 0, Q, 4)), EXACT)
    space = space_of(model, y)
    start = kalman.loglik(y, space.parameterised.model(space.numbers(space.starts[0])))
    assert start == pytest.approx(kalman.fit(y, model).loglik, abs=0.1)


@pytest.mark.parametrize("q_level", [None, 1.0])
def test_an_unknown_damping_fits_over_steps_shorter_than_one(q_level):
    y, times = levels(40)[:, 0], np.random.default_rng(0).uniform(0.2, 2, 40).cumsum()
    fixed, free = (Model(models.Trend(q_level, damping=d), observe.Normal()) for d in (0.7, Unknown(0.7)))
    assert kalman.fit(y, free, times=times).loglik > kalman.fit(y, fixed, times=times).loglik - 1e-6


def test_a_unit_root_is_reported_and_its_aic_does_not_depend_on_the_units():
    y = np.random.default_rng(0).normal(100, 1, 80)
    fits = [kalman.fit(scale * y, Model(models.ARIMA((1, 0, 1)), EXACT)) for scale in (1.0, 1e3)]
    assert all("arima.ar" in fit.at_bound for fit in fits)
    assert fits[1].aic - fits[0].aic == pytest.approx(2 * 80 * np.log(1e3), abs=0.01)


def test_many_parameters_get_the_same_errors_from_a_hessian_that_waits(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.outer(scipy.signal.lfilter([1], [1, -0.7], rng.normal(size=150)), rng.uniform(0.5, 2, 7))
    y, model = y + rng.normal(size=y.shape), Model(models.Factors(1), observe.Normal())
    waiting = kalman.fit(y, model)
    monkeypatch.setattr("kalman.fitting.search.MANY", 1000)
    at_once = kalman.fit(y, model)
    assert waiting.converged and waiting.loglik == pytest.approx(at_once.loglik, abs=1e-6)
    np.testing.assert_allclose(np.diag(waiting.cov), np.diag(at_once.cov), rtol=0.01)
