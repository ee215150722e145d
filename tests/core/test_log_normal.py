"""`LogNormal` against scipy's densities, closed forms, and `Normal` on the logarithm."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

R = np.array([[0.3, 0.1], [0.1, 0.2]])
Q, PRIOR = np.array([[0.05, 0.02], [0.02, 0.04]]), Gaussian([1.0, 2.0], [[0.5, 0.1], [0.1, 0.4]])
PAIR = Model(models.Linear(np.eye(2), Q), observe.LogNormal(R), PRIOR)
LEVEL = Model(models.Level(0.02), observe.LogNormal(0.09), Gaussian(2.0, 0.5))


def amounts(seed, rows=60, columns=()):
    rng = np.random.default_rng(seed)
    y = np.exp(2 + rng.normal(0, 0.14, (rows, *columns)).cumsum(axis=0) + rng.normal(0, 0.3, (rows, *columns)))
    y[rng.random(y.shape) < 0.1] = np.nan
    return y


def logged(model):
    """The model of log y."""
    return dataclasses.replace(model, observation=observe.Normal(model.observation.R))


def jacobian(y):
    return -np.nansum(np.log(y))


def test_loglik_is_the_dense_density_of_y():
    y = amounts(0, 8, (2,))
    seen, rows = ~np.isnan(y.ravel()), np.arange(8)
    cov = np.kron(np.ones((8, 8)), PRIOR.cov) + np.kron(np.minimum.outer(rows, rows), Q) + np.kron(np.eye(8), R)
    joint = stats.multivariate_normal(np.tile(PRIOR.mean, 8)[seen], cov[np.ix_(seen, seen)])
    exact = joint.logpdf(np.log(y.ravel()[seen])) + jacobian(y)
    live = kalman.Filter(PAIR)
    for z in y:
        live.step(z)
    found = [kalman.loglik(y, PAIR), kalman.filter(y, PAIR).loglik, kalman.smooth(y, PAIR).loglik, live.loglik]
    assert_allclose(found, exact, rtol=1e-12)
    assert_allclose(kalman.loglik([5.0], LEVEL), stats.lognorm(np.sqrt(0.59), scale=np.exp(2)).logpdf(5.0))
    assert_allclose(LEVEL.observation.logpdf(5.0, 2.0), stats.lognorm(0.3, scale=np.exp(2)).logpdf(5.0))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("prior", [PRIOR, None])
def test_quantities_are_those_of_a_log_normal(verb, prior):
    y, model = amounts(1, 20, (2,)), dataclasses.replace(PAIR, prior=prior)
    y[0] = 7.0
    found, plain = verb(y, model), verb(np.log(y), logged(model))
    assert_array_equal(found.y, y)
    assert_array_equal(found.mean, plain.mean)
    assert_array_equal(found.signal.mean, plain.signal.mean)
    assert_allclose(found.loglik, plain.loglik + jacobian(y))
    for ours, theirs in (found, plain), (found.forecast(3), plain.forecast(3)):
        mean, std = theirs.signal.mean, theirs.signal.std
        response = stats.lognorm(std, scale=np.exp(mean + np.diag(R) / 2))
        new = stats.lognorm(np.sqrt(std**2 + np.diag(R)), scale=np.exp(mean))
        assert_allclose([ours.expected.mean, ours.expected.std], [new.mean(), response.std()])
        assert_allclose(ours.expected.interval(0.9), response.interval(0.9))
        assert_allclose(ours.interval(0.9), new.interval(0.9))
        assert_allclose(ours.expected.cov, np.einsum("ti,tj,tij->tij", *[new.mean()] * 2, np.expm1(theirs.signal.cov)))
    predicted, S = np.exp(plain.predicted.mean + plain.innovation.std**2 / 2)[1:], plain.innovation.cov[1:]
    assert_allclose(found.innovation.mean[1:], y[1:] - predicted)
    assert_allclose(found.innovation.cov[1:], predicted[:, :, None] * predicted[:, None] * np.expm1(S))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_a_gate_judges_the_logarithm_and_what_it_rejects_has_no_jacobian(verb):
    y = amounts(2)
    y[[10, 30]] = 1e-4, 1e5
    found, plain = verb(y, LEVEL, gate=0.999), verb(np.log(y), logged(LEVEL), gate=0.999)
    assert found.rejected[[10, 30]].all()
    assert_array_equal(found.rejected, plain.rejected)
    assert_allclose(found.loglik, verb(np.where(found.rejected, np.nan, y), LEVEL).loglik)
    assert_allclose(verb(np.stack([y, y])[:, :, None], LEVEL, gate=0.999).loglik, found.loglik)
    live = kalman.Filter(LEVEL, gate=0.999)
    for z in y:
        live.step(z)
    assert_allclose(live.loglik, kalman.filter(y, LEVEL, gate=0.999).loglik)
    assert_allclose(kalman.loglik(y, LEVEL, gate=0.999), kalman.smooth(y, LEVEL, gate=0.999).loglik)


def test_noise_for_each_row():
    y, noise, model = amounts(3), np.linspace(0.05, 0.5, 60), Model(models.Level(0.02), observe.LogNormal())
    found, plain = kalman.smooth(y, model, R=noise), kalman.smooth(np.log(y), logged(model), R=noise)
    assert_allclose(found.loglik, plain.loglik + jacobian(y))
    assert_allclose(found.expected.mean, np.exp(plain.signal.mean + (plain.signal.std**2 + noise) / 2))
    assert_allclose(found.forecast(2, R=0.1).interval(), np.exp(plain.forecast(2, R=0.1).interval()))
    with pytest.raises(ValueError, match="the mean of y needs one"):
        _ = found.forecast(2).expected


def test_beside_other_families():
    rng = np.random.default_rng(4)
    y = np.column_stack([rng.normal(2, 1, 30), amounts(4, 30), rng.poisson(7, 30)])
    sensors = [observe.Normal(1.0), observe.LogNormal(0.09), observe.Poisson()]
    model = Model(models.Level(0.02), sensors, Gaussian(2.0, 0.5))
    other = dataclasses.replace(model, observation=[sensors[0], observe.Normal(0.09), sensors[2]])
    z = np.column_stack([y[:, 0], np.log(y[:, 1]), y[:, 2]])
    found, plain = kalman.smooth(y, model), kalman.smooth(z, other)
    assert_array_equal(found.mean, plain.mean)
    assert_allclose(found.loglik, plain.loglik + jacobian(y[:, 1]))
    assert_allclose(found.interval()[1][:, 1], np.exp(plain.interval()[1][:, 1]))
    assert_allclose(found.expected.mean[:, [0, 2]], plain.expected.mean[:, [0, 2]])
    assert_allclose(found.diagnose().residuals, plain.diagnose().residuals)
    ahead = found.forecast(1)
    assert_allclose(np.cov(ahead.simulate(40_000, 0)[:, 0].T), ahead.innovation.cov[0], rtol=0.05, atol=0.03)
    live = kalman.Filter(model)
    for row in y:
        live.step(row)
    assert_allclose(live.loglik, kalman.filter(y, model).loglik)
    unknown = dataclasses.replace(model, observation=[sensors[0], observe.LogNormal(), sensors[2]])
    plain_unknown = dataclasses.replace(model, observation=[sensors[0], observe.Normal(), sensors[2]])
    assert_allclose(kalman.fit(y, unknown).aic, kalman.fit(z, plain_unknown).aic - 2 * jacobian(y[:, 1]))


@pytest.mark.parametrize("gate", [None, 0.999])
def test_fit_is_that_of_the_logarithm_with_the_jacobian(gate):
    y, model = amounts(5, 150), Model(models.Level(), observe.LogNormal())
    y[40] = 1e6 if gate else 9.0
    found, plain = kalman.fit(y, model, gate=gate), kalman.fit(np.log(y), logged(model), gate=gate)
    shift = jacobian(np.delete(y, 40) if gate else y)
    assert found.params == plain.params
    assert found.stderr == plain.stderr
    assert_allclose(
        [found.loglik, found.aic, found.bic],
        np.array([plain.loglik, plain.aic, plain.bic]) + [shift, -2 * shift, -2 * shift],
    )
    assert_allclose(found.loglik, kalman.loglik(y, found.model, gate=gate))
    assert_allclose(kalman.smooth(y, model, gate=gate).loglik, found.loglik)


def test_fit_of_a_function():
    y = amounts(6)
    found = kalman.fit(
        y, lambda R: Model(models.Level(0.02), observe.LogNormal(R)), start={"R": 0.1}, bounds={"R": (0, None)}
    )
    assert_allclose(found.loglik, kalman.fit(y, Model(models.Level(0.02), observe.LogNormal())).loglik)


@pytest.mark.parametrize("pool", [False, True])
def test_many_series_are_each_alone(pool):
    y = np.stack([amounts(seed) for seed in range(4)])[:, :, None]
    with ThreadPoolExecutor(2) as executor:
        many = kalman.smooth(y, LEVEL, executor=executor if pool else None)
    each = [kalman.smooth(one, LEVEL) for one in y]
    assert_allclose([many.loglik, kalman.loglik(y, LEVEL)], [[one.loglik for one in each]] * 2)
    assert_allclose(many[2].loglik, each[2].loglik)
    assert_array_equal(many.y, y)
    assert_allclose(many.expected.mean, [one.expected.mean for one in each])
    assert_allclose(many.innovation.mean, [one.innovation.mean for one in each])
    assert_allclose(many.forecast(2).interval()[1], [one.forecast(2).interval()[1] for one in each])


def test_many_series_are_fitted():
    y, model = np.stack([amounts(seed) for seed in range(3)])[:, :, None], Model(models.Level(), observe.LogNormal())
    alone = [kalman.fit(one, model).loglik for one in y]
    assert_allclose(kalman.smooth(y, model, shared=False).loglik, alone)
    assert_allclose(kalman.fit(y, model, shared=False).loglik, alone)
    assert_allclose(kalman.fit(y, model).loglik, kalman.fit(np.log(y), logged(model)).loglik + jacobian(y))


@pytest.mark.parametrize("bad", [0.0, -2.5, np.inf])
def test_an_impossible_y_is_named_with_its_row(bad):
    y, unknown = amounts(7), Model(models.Level(), observe.LogNormal())
    y[12] = bad
    message = f"in row 12, y is {bad:g}, but a LogNormal observation must be positive"
    calls = [
        lambda: kalman.filter(y, LEVEL),
        lambda: kalman.filter(y, LEVEL, gate=0.99),
        lambda: kalman.smooth(y, LEVEL, gate=0.99),
        lambda: kalman.loglik(y, LEVEL),
        lambda: kalman.smooth(y, unknown),
        lambda: kalman.fit(y, unknown),
        lambda: kalman.fit(y, unknown, gate=0.99),
        lambda: kalman.ParticleFilter(LEVEL, 200, rng=0).filter(y),
        lambda: kalman.EnsembleFilter(LEVEL, 50, rng=0).filter(y),
        lambda: kalman.MultipleModels([LEVEL, LEVEL], 0.9).filter(y),
    ]
    if bad < np.inf:
        calls += [lambda: kalman.changepoints(y, LEVEL), lambda: kalman.changepoints(y, unknown)]
    for call in calls:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.warns(UserWarning, match=message):
        many = kalman.smooth(np.stack([amounts(8), y])[:, :, None], LEVEL)
    assert_allclose(many.loglik, [kalman.loglik(amounts(8), LEVEL), np.nan])


RUNNING = {
    "filter": lambda model: kalman.Filter(model),
    "lag": lambda model: kalman.FixedLagSmoother(model, 3),
    "detector": lambda model: kalman.ChangeDetector(model, 0.02),
    "particles": lambda model: kalman.ParticleFilter(model, 300, rng=0),
    "ensemble": lambda model: kalman.EnsembleFilter(model, 50, rng=0),
    "modes": lambda model: kalman.MultipleModels([model, dataclasses.replace(model, dynamics=models.Level(0.5))], 0.9),
}


@pytest.mark.parametrize("kind", RUNNING)
def test_running_filters_survive_bad_readings_and_being_saved(kind, tmp_path):
    y, live, plain = amounts(9, 20), RUNNING[kind](LEVEL), RUNNING[kind](logged(LEVEL))
    for t, z in enumerate(y):
        live.step(z)
        plain.step(np.log(z))
        if t == 5:
            with pytest.raises(ValueError, match="in row 6, z is -1, but a LogNormal observation must be positive"):
                live.step(-1.0)
            live = pickle.loads(pickle.dumps(live.copy()))
        if t == 10 and kind not in ("particles", "ensemble"):
            kalman.save(live, tmp_path / "live.json")
            live = kalman.load(tmp_path / "live.json")
    assert_allclose(live.mean, plain.mean)
    assert_allclose(live.loglik, plain.loglik + jacobian(y))
    if hasattr(live, "filter"):
        assert_allclose(live.filter(y).loglik, live.loglik)
        assert_allclose(
            live.filter(np.stack([y, y])[:, :, None]).loglik[1],
            plain.filter(np.log([y, y])[:, :, None]).loglik[1] + jacobian(y),
        )


def test_other_estimators_agree_with_the_exact_filter_on_the_scale_of_y():
    y = amounts(10, 15)
    exact = kalman.filter(y, LEVEL)
    estimators = [
        (kalman.MultipleModels([LEVEL, LEVEL], 0.9), 1e-6),
        (kalman.ParticleFilter(LEVEL, 20_000, rng=0), 0.04),
        (kalman.EnsembleFilter(LEVEL, 20_000, rng=0), 0.04),
    ]
    for estimator, tolerance in estimators:
        found = estimator.filter(y)
        assert_allclose(found.table(), exact.table(), rtol=tolerance)
        assert_allclose(found.forecast(2).table(), exact.forecast(2).table(), rtol=tolerance)
        assert_allclose(y - found.innovation.mean, y - exact.innovation.mean, rtol=tolerance)
    with pytest.raises(ValueError, match="must all see y on one scale"):
        kalman.MultipleModels([LEVEL, logged(LEVEL)], 0.9)


def test_a_stream_expects_and_measures_on_the_scale_of_y():
    y, live = amounts(11, 10, (2,)), kalman.Filter(PAIR)
    y[-1] = 6.0, 9.0
    whole = kalman.filter(y, PAIR)
    for z in y[:-1]:
        live.step(z)
    live.predict()
    assert_allclose(live.expect().mean, y[-1] - whole.innovation.mean[-1])
    assert_allclose(live.expect().cov, whole.innovation.cov[-1])
    assert_allclose(live.distance(y[-1]), whole.innovation.nis[-1])
    live.update(y[-1])
    assert_allclose(live.innovation.mean, whole.innovation.mean[-1])
    assert_allclose(live.expected.mean, whole.expected.mean[-1])
    assert_allclose(live.signal.mean, whole.signal.mean[-1])


def test_an_update_may_bring_the_sensor():
    sensor, live = observe.LogNormal(0.09), kalman.Filter(logged(LEVEL))
    for _ in range(3):
        live.update(5.0, sensor)
        live.update(np.log(5.0))
    plain = kalman.filter(np.log([5.0] * 6), logged(LEVEL), times=np.zeros(6))
    assert_allclose([live.mean[0], live.loglik], [plain.mean[-1, 0], plain.loglik - 3 * np.log(5.0)])
    assert_allclose(kalman.update(Gaussian(0.0, 1.0), np.exp(2.0), observe.LogNormal(1.0)).mean, 1.0)


@pytest.mark.parametrize("noise", [0.09, None])
def test_change_points_are_those_of_the_logarithm(noise):
    y = np.exp(np.repeat([1.0, 3.0], 25) + np.random.default_rng(12).normal(0, 0.3, 50))
    model = Model(models.Level(0.0), observe.LogNormal(noise))
    found, plain = kalman.changepoints(y, model), kalman.changepoints(np.log(y), logged(model))
    assert found.index.tolist() == [25]
    assert_allclose(found.probability, plain.probability)
    assert_allclose(found.log_evidence, plain.log_evidence + jacobian(y))
    assert_allclose(found.log_bayes_factor, plain.log_bayes_factor)
    assert_array_equal(found.segments[1].y[:, 0], y[25:])
    assert_allclose(found.segments[1].interval(), np.exp(plain.segments[1].interval()))


def test_diagnosis_is_that_of_the_logarithm():
    y, model = amounts(13, 200), dataclasses.replace(LEVEL, observation=observe.LogNormal(0.005))
    found, plain = kalman.filter(y, model).diagnose(), kalman.filter(np.log(y), logged(model)).diagnose()
    assert found.findings == plain.findings != []
    assert_allclose(found.residuals, plain.residuals)


def test_simulate_draws_y():
    found, plain = kalman.simulate(PAIR, 30, 0), kalman.simulate(logged(PAIR), 30, 0)
    assert_allclose(found.observations, np.exp(plain.observations))


def test_models_and_estimates_are_saved_and_plotted(tmp_path):
    kalman.save(PAIR, tmp_path / "model.json")
    assert repr(kalman.load(tmp_path / "model.json").observation) == repr(PAIR.observation)
    assert repr(LEVEL.observation) == "LogNormal(R=0.09)"
    found = kalman.smooth(pd.Series(amounts(14), name="sales"), LEVEL)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(found)).table(), found.table())
    drawn = {line.get_label(): line.get_ydata() for line in found.plot().lines}
    plt.close("all")
    assert_array_equal(drawn["data"], amounts(14))
    assert_allclose(drawn["smoothed"], np.exp(found.signal.mean + 0.09 / 2))


def test_filterpy_is_not_given_it():
    with pytest.raises(ValueError, match="not a LogNormal observation"):
        kalman.to_filterpy(LEVEL)
