"""Laplace and moment-matching updates, against dense Newton solves, quadrature and KFAS."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Answer, System, assert_same, dense_laplace, quadrature, random_problem, stream
from scipy import optimize, special, stats
from statsmodels.discrete.discrete_model import Poisson

import kalman
from kalman import Gaussian, Model, models, observe

filters = pytest.mark.parametrize("verb", [kalman.filter, stream])
verbs = pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
COAL = Model(models.Level(0.01), observe.Poisson(), Gaussian(0.5, 1.0))

# For each family: the observation, the name of its size, and the distribution at a signal and a size.
FAMILIES = {
    "poisson": (observe.Poisson, "exposure", lambda s, size: stats.poisson(size * np.exp(s))),
    "binomial": (observe.Binomial, "trials", lambda s, size: stats.binom(size, special.expit(s))),
    "negative binomial": (
        lambda **H: observe.NegativeBinomial(2.5, **H),
        "exposure",
        lambda s, size: stats.nbinom(2.5, 2.5 / (2.5 + size * np.exp(s))),
    ),
    "gamma": (lambda **H: observe.Gamma(3.0, **H), None, lambda s, size: stats.gamma(3, scale=np.exp(s) / 3)),
    "student": (lambda **H: observe.StudentT(4.0, 1.5, **H), None, lambda s, size: stats.t(4, s, 1.5)),
}


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "logpmf") else distribution.logpdf(y)


def calm_system(m):
    system, _ = random_problem(0, n=2, m=m)
    system.F, system.Q = 0.9 * system.F, 0.2 * system.Q
    return system, models.Linear(system.F, system.Q), Gaussian(system.mean, system.cov)


@pytest.mark.parametrize(("make", "size_name", "given"), FAMILIES.values(), ids=FAMILIES)
def test_each_family_equals_a_dense_newton_solve(make, size_name, given):
    """Three channels share two states, with gaps, and with offsets and sizes that vary."""
    rng = np.random.default_rng(0)
    system, dynamics, prior = calm_system(m=3)
    offset, size = rng.normal(0, 0.5, (20, 3)), rng.integers(1, 8, (20, 3))
    y = given(offset, size).rvs(random_state=rng).astype(float)
    y[3, 1] = y[7] = np.nan
    model, rows = (
        Model(dynamics, make(H=system.H), prior),
        {"offset": offset} | ({size_name: size} if size_name else {}),
    )

    def exact(steps):
        return dense_laplace(system, lambda y, s: log_density(given(s + offset[:steps], size[:steps]), y), y[:steps])

    assert_same(kalman.smooth(y, model, **rows), exact(20), 1e-7)
    assert kalman.loglik(y, model, **rows) == pytest.approx(exact(20).loglik, rel=1e-8)
    assert_same(kalman.filter(y[:1], model, **{name: a[:1] for name, a in rows.items()}), exact(1), 1e-7)
    assert_same(stream(y, model, **rows), kalman.filter(y, model, **rows))


def test_student_t_outliers_keep_their_negative_curvature():
    system, dynamics, prior = calm_system(m=3)
    y = 1.5 * np.random.default_rng(0).standard_t(2, size=(20, 3))
    exact = dense_laplace(system, lambda y, s: stats.t.logpdf(y, 4, s, 1.5), y)
    run = kalman.smooth(y, Model(dynamics, observe.StudentT(4.0, 1.5, H=system.H), prior))
    assert_same(run, exact, 1e-7)


def test_different_kinds_of_sensor_in_one_model():
    rng = np.random.default_rng(1)
    system, dynamics, prior = calm_system(m=3)
    H = system.H[:, None]
    model = Model(dynamics, [observe.Poisson(H=H[0]), observe.Normal(0.5, H=H[1]), observe.Binomial(5, H=H[2])], prior)
    y = np.c_[rng.poisson(2, 15), rng.normal(size=15), rng.binomial(5, 0.4, 15)]
    y[rng.random(y.shape) < 0.2] = np.nan

    def logpdf(y, s):
        each = stats.poisson(np.exp(s[:, 0])), stats.norm(s[:, 1], np.sqrt(0.5)), stats.binom(5, special.expit(s[:, 2]))
        return np.transpose([log_density(distribution, column) for distribution, column in zip(each, y.T, strict=True)])

    assert_same(kalman.smooth(y, model), dense_laplace(system, logpdf, y), 1e-7)
    assert_same(kalman.filter(y[:1], model), dense_laplace(system, logpdf, y[:1]), 1e-7)


def test_the_filter_is_a_laplace_approximation_at_each_step(coal):
    mean, variance, steps = [0.5], [[1.0]], []
    for count in coal[:15]:
        system = System([[1]], [[0]], [[1]], [[0]], mean, variance)
        steps.append(dense_laplace(system, lambda y, s: stats.poisson.logpmf(y, np.exp(s)), np.array([count])))
        mean, variance = steps[-1].mean[0], steps[-1].cov[0] + 0.01
    means, covs, logliks = zip(*steps, strict=True)
    assert_same(kalman.filter(coal[:15], COAL), Answer(np.vstack(means), np.vstack(covs), sum(logliks)), 1e-7)


def test_the_coal_figures_of_kfas(coal):
    """The figures are from R's KFAS 1.6.0."""
    run = kalman.smooth(coal, COAL)
    assert run.loglik == pytest.approx(-175.99346702433, abs=1e-6)
    assert_allclose(run.mean[[0, 1, -1], 0], [1.13905197712467, 1.13668055211485, -0.494364466563312], atol=1e-7)
    assert_allclose(run.cov[[0, 1, -1], 0, 0], [0.0497396930725935, 0.043514235127292, 0.118869354412369], atol=1e-7)


def test_with_no_prior_a_fixed_regression_is_the_glm(coal):

    X = np.c_[np.ones(len(coal)), np.arange(len(coal))]
    peer, run = Poisson(coal, X).fit(disp=False), kalman.smooth(coal, Model(models.Regression(X), observe.Poisson()))
    evidence = peer.llf + np.linalg.slogdet(2 * np.pi * peer.cov_params())[1] / 2
    assert_same(run, Answer(np.tile(peer.params, (112, 1)), np.tile(peer.cov_params(), (112, 1, 1)), evidence), 1e-7)


@verbs
@pytest.mark.parametrize("derivatives", [(), (lambda y, s: y - math.exp(s), lambda y, s: -math.exp(s))])
def test_a_custom_poisson_equals_the_built_in_one(verb, derivatives, coal):
    custom = observe.Custom(lambda y, s: y * s - math.exp(s) - math.lgamma(y + 1), *derivatives)
    assert_same(verb(coal, Model(COAL.dynamics, custom, COAL.prior)), verb(coal, COAL), 1e-6)


@verbs
def test_newtons_method_is_iterated_and_does_not_overflow(verb):
    model = Model(models.Level(1.0), observe.Poisson(), Gaussian(0.0, 1.0))
    run = verb([20], model)
    assert (run.mean.item(), run.cov.item()) == pytest.approx((2.8424, 0.0551), abs=5e-5)
    assert verb([1_000_000], model).mean.item() == pytest.approx(13.8155, abs=5e-5)


@verbs
@pytest.mark.parametrize("count", [0, 1, 1e9])
def test_the_mode_is_found_from_any_prior(verb, count):
    for mean in (-700.0, -30.0, 0.0, 30.0, 700.0):
        for variance in (1e-6, 1.0, 1e12):
            mode = optimize.brentq(
                lambda x, m=mean, v=variance: count - np.exp(x) - (x - m) / v, -800, 700, maxiter=500
            )
            exact = Answer(np.array([[mode]]), np.array([[[1 / (1 / variance + np.exp(mode))]]]), 0)
            run = verb([count], Model(models.Level(1.0), observe.Poisson(), Gaussian(mean, variance)))
            assert_same(run, exact, 1e-6, loglik=False)


@verbs
def test_leading_zeros_are_not_forgotten(verb):
    run = verb([0] * 100 + [1], Model(models.Level(0.0), observe.Poisson()))
    assert np.exp(run.mean[-1, 0]) == pytest.approx(1 / 101)
    assert verb is kalman.smooth or np.isnan(run.mean[:100]).all()


def test_no_mode_at_all_is_said():
    with pytest.raises(ValueError, match="no mode.*prior"):
        kalman.smooth(np.zeros(20), Model(models.Level(0.01), observe.Poisson()))


def polio_like():
    """Sparse seasonal counts, from the model that Zeger (1988) made for polio."""
    rng, x = np.random.default_rng(0), [0.0]
    for shock in rng.normal(0, np.sqrt(0.29), 119):
        x.append(0.63 * x[-1] + shock)
    offset = 0.5 * np.cos(2 * np.pi * np.arange(120) / 12) - 0.2
    return rng.poisson(np.exp(x + offset)).astype(float), offset, 0.63, 0.29, Gaussian(0.0, 0.29 / (1 - 0.63**2))


@pytest.mark.parametrize("name", ["coal", "polio"])
def test_moments_are_close_to_the_exact_posterior(name, coal):
    y, offset, phi, q, prior = (coal, np.zeros(112), 1.0, 0.01, COAL.prior) if name == "coal" else polio_like()

    def logpdf(t, x):
        return stats.poisson.logpmf(y[t], np.exp(x + offset[t]))

    grid = np.linspace(-6, 6, 601)
    filtered, smoothed = quadrature(logpdf, y, mean=prior.mean, variance=prior.cov, q=q, phi=phi, grid=grid)
    model = Model(models.Linear(phi, q), observe.Poisson(), prior)
    run = kalman.filter(y, model, offset=offset, method="moments")
    assert np.sqrt(np.mean(((run.mean - filtered.mean) / filtered.std) ** 2)) < 0.06
    assert_same(stream(y, model, method="moments", offset=offset), run)
    run = kalman.smooth(y, model, offset=offset, method="moments")
    assert np.abs((run.mean - smoothed.mean) / smoothed.std).max() < 0.005
    assert_allclose(run.std, smoothed.std, rtol=0.01)


@verbs
@pytest.mark.parametrize("seed", range(3))
def test_student_t_keeps_the_track_among_wild_outliers(verb, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 0.1, 300).cumsum().cumsum()
    clean = truth + rng.normal(size=300)
    wild = clean + (rng.random(300) < 0.05) * rng.normal(0, 200, 300)

    def error(y, observation):
        run = verb(y, Model(models.ConstantVelocity(1, 0.01), observation, Gaussian([0, 0], 4.0)))
        assert (np.linalg.eigvalsh(run.cov) > 0).all()
        return np.sqrt(np.mean((run.mean[:, 0] - truth) ** 2))

    assert error(wild, observe.StudentT(4.0, 1.0)) < 1.3 * error(clean, observe.Normal(1.0))


@verbs
@pytest.mark.parametrize("z", [3.0, 5.0, 6.0, 7.0, 8.0, 12.0])
def test_student_t_finds_the_better_of_two_modes(verb, z):
    grid = np.linspace(-1, 13, 140_001)
    best = grid[np.argmax(stats.norm.logpdf(grid) + stats.t.logpdf(z, 4, grid, 0.05))]
    run = verb([z], Model(models.Level(1.0), observe.StudentT(4.0, 0.05), Gaussian(0.0, 1.0)))
    assert run.mean.item() == pytest.approx(best, abs=1e-4)
    assert 0 < run.cov.item() < np.inf


def student_by_hand(derivatives, **H):
    functions = [
        lambda y, s: math.log(3 / 8) - 2.5 * math.log1p((y - s) ** 2 / 4),
        lambda y, s: 5 * (y - s) / (4 + (y - s) ** 2),
        lambda y, s: -5 * (4 - (y - s) ** 2) / (4 + (y - s) ** 2) ** 2,
    ]
    return observe.Custom(*functions[: 1 + derivatives], **H)


@verbs
@pytest.mark.parametrize("far", [1e7, 1e9, 1e15, 1e20])
@pytest.mark.parametrize("q", [0.1, 100.0])
@pytest.mark.parametrize(
    "sensor", [partial(observe.StudentT, 4.0, 1.0), partial(student_by_hand, 0), partial(student_by_hand, 2)]
)
def test_a_wild_reading_is_counted_while_another_state_is_diffuse(verb, far, q, sensor):
    """So far out it moves nothing, and adds just its own density."""
    model = Model(models.Linear(np.eye(2), q), [sensor(H=[[1, 0]]), observe.Normal(1.0, H=[[0, 1]])])
    y = np.array([[0, np.nan], [0.3, np.nan], [np.nan, np.nan], [0.1, np.nan], [0, 1.0], [0.2, 1.1]])
    without = verb(y, model)
    y[2, 0] = far
    run = verb(y, model)
    assert run.loglik == pytest.approx(without.loglik + stats.t.logpdf(far, 4), abs=1e-4)
    assert_allclose(run.mean[3:], without.mean[3:], atol=1e-4)


def test_results_on_the_scale_of_the_counts(coal):
    """Large counts have a log-normal rate. For small ones, see test_expected.py."""
    run = kalman.smooth(100 * (1 + coal), Model(models.Level(0.01), observe.Poisson(exposure=3.0)))
    rate = stats.lognorm(run.std[:, 0], scale=3 * np.exp(run.mean[:, 0]))
    assert_allclose(run.expected.mean, rate.mean(), rtol=1e-8)
    assert_allclose(run.expected.interval(0.9), rate.interval(0.9), rtol=1e-8)

    forecast = run.forecast(5)
    rates = 3 * np.exp(stats.norm.ppf((np.arange(2000) + 0.5) / 2000, forecast.mean, forecast.std))
    below = stats.poisson.cdf(np.arange(900)[:, None, None], rates).mean(axis=2)
    assert_allclose(forecast.interval(0.9), [(below < 0.05).sum(axis=0), (below < 0.95).sum(axis=0)])


@verbs
@pytest.mark.parametrize(
    ("observation", "bad"),
    [(observe.Poisson(), -1), (observe.Poisson(), 0.5), (observe.Binomial(3), 4), (observe.Gamma(2.0), 0)],
)
def test_an_impossible_observation_is_refused(verb, observation, bad):
    with pytest.raises(ValueError, match="row 2"):
        verb([1, 2, bad], Model(models.Level(0.1), observation, Gaussian(0.0, 1.0)))


@pytest.mark.parametrize("unit", [1.0, 1e-12])
@pytest.mark.parametrize("slope", [False, True])
def test_the_student_t_smoother_follows_a_jump_that_the_dynamics_cannot_make(slope, unit):
    y = unit * (np.repeat([0.0, 1000.0], 50) + np.random.default_rng(0).normal(size=100))
    dynamics = models.Trend(0.01 * unit**2, 1e-4 * unit**2) if slope else models.Level(0.01 * unit**2)
    run = kalman.smooth(y, Model(dynamics, observe.StudentT(4.0, unit)))
    assert np.abs(run.mean[:, 0] - np.repeat([0.0, 1000 * unit], 50)).max() < 1.5 * unit
    assert run.std[:, 0].max() < unit


def test_a_series_with_no_mode_spares_the_others(coal):
    model = Model(models.Level(0.01), observe.Poisson())
    with pytest.warns(Warning, match="(?s)no mode.*prior"):
        both = kalman.smooth(np.stack([np.zeros(112), coal])[:, :, None], model)
    assert np.isnan(both.mean[0]).all()
    assert_allclose(both.mean[1], kalman.smooth(coal, model).mean)


@pytest.mark.parametrize("count", [1e11, 1e15])
def test_forecast_intervals_for_huge_counts(count):
    future = kalman.filter([count, count], Model(models.Level(0.01), observe.Poisson())).forecast(1)
    assert_allclose(np.ravel(future.interval(0.95)), stats.lognorm(0.1, scale=count).interval(0.95), rtol=2e-3)


@pytest.mark.parametrize("unit", [1e-140, 1e-80, 1e80, 1e140])
@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_heavy_tails_do_not_depend_on_the_units(verb, unit):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, 80).cumsum() + rng.standard_t(2, 80)
    found, wanted = (verb(y * k, Model(models.Level(0.1 * k**2), observe.StudentT(3, k))) for k in (unit, 1.0))
    np.testing.assert_allclose(found.mean / unit, wanted.mean, atol=1e-6)
    np.testing.assert_allclose(found.std / unit, wanted.std, atol=1e-6)


def test_a_filter_with_no_prior_starts_near_the_joint_mode():
    """Just after harmonics are determined, their next signals are too wide for one expansion each."""
    model = Model(models.Level(0.003) + models.Seasonal(24, harmonics=2, q=1e-4), observe.Poisson())
    rates = 2 * np.exp(0.6 * np.sin(2 * np.pi * np.arange(40) / 24))
    worst = []
    for y in (np.random.default_rng(seed).poisson(rates) for seed in range(12)):
        filtered, joint = kalman.filter(y, model), {t: kalman.smooth(y[: t + 1], model) for t in (19, 29, 39)}
        worst.append(max((np.abs(filtered.mean[t] - s.mean[t]) / s.std[t]).max() for t, s in joint.items()))
    assert np.median(worst) < 0.15 and max(worst) < 0.75
