"""Interacting multiple models."""

import copy
import itertools
import pickle

import filterpy.kalman
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, poisson

import kalman
from kalman import Gaussian, Model, MultipleModels, Unknown, models, observe

PRIOR = Gaussian([0, 1, 0, 1], 10.0)
CARS = [
    Model(models.ConstantVelocity(2, q), observe.Normal(R), PRIOR)
    for q, R in [(0.01, 1), (1, 2), (9, [[4, 1], [1, 3]])]
]
SWITCH, FIRST = np.array([[0.9, 0.08, 0.02], [0.2, 0.7, 0.1], [0.0, 0.4, 0.6]]), np.array([0.5, 0.3, 0.2])
Y = kalman.simulate(CARS[1], 60, rng=0).observations


def level(q, R=1.0, mean=0.0, variance=1.0):
    return Model(models.Level(q), observe.Normal(R), Gaussian(mean, variance))


def test_equals_filterpy():
    theirs = filterpy.kalman.IMMEstimator([kalman.to_filterpy(car, update_first=True) for car in CARS], FIRST, SWITCH)
    ours = MultipleModels(CARS, SWITCH, FIRST @ SWITCH)
    whole, loglik = ours.filter(Y), 0.0
    for t, z in enumerate(Y):
        if t:
            theirs.predict()
        predicted = theirs.cbar.copy()
        theirs.update(z)
        ours.step(z)
        loglik += np.log(predicted @ theirs.likelihood)
        for found in [(ours.mean, ours.cov, ours.probabilities), (whole.mean[t], whole.cov[t], whole.probabilities[t])]:
            for value, expected in zip(found, (theirs.x, theirs.P, theirs.mu), strict=True):
                assert_allclose(value, expected, rtol=1e-9, atol=1e-11)
    assert_allclose([ours.loglik, whole.loglik], loglik, rtol=1e-11)


def test_two_rows_equal_the_sum_over_all_histories():
    """With one belief at the first row, mixing loses nothing until after the second."""
    qs, Rs, y = [0.5, 4.0, 9.0], [1.0, 1.0, 1.0], [1.0, 5.0]
    result = MultipleModels([level(q) for q in qs], SWITCH, FIRST).filter(y)
    fits = [kalman.filter(y, level(q, R)) for q, R in zip(qs, Rs, strict=True)]
    weights = np.array(
        [FIRST[i] * SWITCH[i, j] * np.exp(fits[j].loglik) for i, j in itertools.product(range(3), repeat=2)]
    )
    assert_allclose(result.loglik, np.log(weights.sum()))
    assert_allclose(result.mean[1], weights @ [fit.mean[1] for fit in fits * 3] / weights.sum())


@pytest.mark.parametrize("sensor", [observe.Normal(2.0), observe.Poisson(), observe.Normal(1.0, H=lambda x: x**3)])
def test_like_modes_give_the_plain_filter(sensor):
    model = Model(models.Level(0.1), sensor, Gaussian(1, 0.2))
    y, times = [3, np.nan, 1, 0, 2], [0, 1, 1, 4, 4.5]
    ours, plain = MultipleModels([model, model], 0.9).filter(y, times=times), kalman.filter(y, model, times=times)
    assert_allclose(ours.loglik, plain.loglik)
    is_count = isinstance(sensor, observe.Poisson)
    for a, b in [(ours, plain), (ours.forecast(2, dt=1), plain.forecast(2, dt=1))]:
        for name in ("predicted", "signal") if is_count else ("predicted", "signal", "expected", "innovation"):
            for member in ("mean", "std", "cov"):
                assert_allclose(getattr(getattr(a, name), member), getattr(getattr(b, name), member), rtol=1e-7)
        if not is_count:
            assert_allclose(a.interval(0.9), b.interval(0.9))
            continue
        # For counts the two approximate y's distribution in different ways.
        assert_allclose([a.expected.mean, a.expected.std], [b.expected.mean, b.expected.std], rtol=0.1)
        assert_allclose(a.innovation.std, b.innovation.std, rtol=0.1)


def grid_of_switching_rates(y, qs, stay):
    """Filter a level that starts as N(0, 4) over its modes and a grid, and return the mean rate at each row."""
    grid = np.linspace(-45, 8, 1500)
    steps = np.array([norm.pdf(grid[:, None], grid, q**0.5) * (grid[1] - grid[0]) for q in qs])
    masses, rates = np.tile(norm.pdf(grid, 0, 2), (2, 1)), []
    for t, count in enumerate(y):
        if t:
            masses = np.einsum("kij,kj->ki", steps, stay * masses + (1 - stay) * masses[::-1])
        masses = masses * (1.0 if np.isnan(count) else poisson.pmf(count, np.exp(grid)))
        masses /= masses.sum()
        rates.append(masses.sum(axis=0) @ np.exp(grid))
    return np.array(rates)


@pytest.mark.parametrize("qs", [(0.005, 0.05), (0.01, 0.5), (0.1, 3.0)])
def test_sparse_counts_have_the_right_total_and_a_forecast_is_right_or_refused(qs):
    y = np.zeros(120)
    y[[10, 11, 12, 70, 71, 100]] = [1, 3, 1, 2, 1, 1]
    result = MultipleModels([Model(models.Level(q), observe.Poisson(), Gaussian(0, 4)) for q in qs], 0.9).filter(y)
    rates = grid_of_switching_rates([*y, np.nan], qs, 0.9)
    assert result.expected.mean.sum() == pytest.approx(rates[:-1].sum(), rel=0.15)
    if qs[1] < 0.1:
        assert result.forecast(1).expected.mean[0] == pytest.approx(rates[-1], rel=0.25)
    else:
        with pytest.raises(ValueError, match="too sparse"):
            result.forecast(1).interval()


def test_the_likelihood_does_not_underflow():
    bank = MultipleModels([level(1.0), level(10.0)], 0.9)
    bank.predict()
    bank.update(200.0)
    assert_array_equal(bank.probabilities, [0, 1])
    assert_allclose([bank.mean[0], bank.loglik], [200 * 11 / 12, np.log(0.5) + norm.logpdf(200, 0, np.sqrt(12))])


def test_a_mode_whose_probability_underflowed_can_return():
    result = MultipleModels([level(0, mean=0, variance=0), level(0, mean=100, variance=0)], 1.0).filter([100, 0, 0])
    assert_allclose(result.probabilities, [[0, 1], [0.5, 0.5], [1, 0]], atol=1e-11)


def test_a_mode_that_cannot_be_reached_stays_out():
    result = MultipleModels([level(1.0), level(9.0)], [[1, 0], [1, 0]], [1, 0]).filter(Y[:, 0])
    assert_allclose(result.mean, kalman.filter(Y[:, 0], level(1.0)).mean)


def test_angles_average_across_the_cut():
    still = models.Nonlinear(lambda x, dt: x, 0.0, angles=[0])
    bank = MultipleModels([Model(still, observe.Normal(0.01), Gaussian(mean, 0.01)) for mean in (3.1, -3.1)], 0.5)
    result = bank.filter([np.nan, np.nan])
    means = [bank.mean, *result.mean, *result.predicted.mean, result.signal.mean[:1], result.expected.mean[:1]]
    assert_allclose(np.abs(means), np.pi)
    assert_allclose([bank.cov, *result.cov, *result.predicted.cov], 0.01 + (np.pi - 3.1) ** 2)


def test_innovations_and_intervals_have_each_modes_noise():
    result = MultipleModels([level(1.0, R=1.0), level(1.0, R=99.0, mean=4.0)], 0.9, [0.75, 0.25]).filter([np.nan])
    assert_allclose(result.innovation.std**2, 0.75 * 2 + 0.25 * 100 + 0.75 * 0.25 * 16)
    bounds = np.ravel(result.interval(0.9))
    assert_allclose(0.75 * norm.cdf(bounds, 0, np.sqrt(2)) + 0.25 * norm.cdf(bounds, 4, 10), [0.05, 0.95])


def test_states_of_different_sizes_are_matched_by_name():
    """Mixing at the first step, against the mixture's moments written out."""
    wide = Gaussian([1, 2, 3], [[2, 0.5, 0.3], [0.5, 1, 0.2], [0.3, 0.2, 4]])
    small = Model(
        models.Linear(np.eye(2), 0, names=["b", "a"]), observe.Normal(1.0, H=[1, 0]), Gaussian([5, 7], [1, 3])
    )
    large = Model(models.Linear(np.eye(3), 0, names=["a", "b", "c"]), observe.Normal(1.0, H=[0, 1, 0]), wide)
    bank = MultipleModels([large, small], 0.5)
    assert_allclose(bank.mean, [3.5, 4])
    bank.predict()
    gap = np.array([3, 1.5, 0])
    assert_allclose(bank.filters[0].mean, [4, 3.5, 3])
    assert_allclose(bank.filters[0].cov, (wide.cov + np.diag([3, 1, 4])) / 2 + np.outer(gap, gap))
    assert_allclose(bank.filters[1].cov, bank.filters[0].cov[1::-1, 1::-1])
    assert bank.filter([1.0]).names == ["b", "a"]


def test_a_turn_is_found_and_followed():
    heading = np.cumsum(np.r_[np.zeros(30), np.full(20, 0.15), np.zeros(30)])
    path = np.cumsum(10 * np.c_[np.cos(heading), np.sin(heading)], axis=0)
    y = path + np.random.default_rng(0).normal(size=path.shape)
    straight = Model(models.ConstantVelocity(2, 0.001), observe.Normal(1.0), Gaussian([10, 10, 0, 0], 4.0))
    turning = Model(
        models.CoordinatedTurn(0.05, 1e-3), observe.Normal(1.0), Gaussian([10, 10, 0, 0, 0], [4, 4, 4, 4, 0.01])
    )
    result = MultipleModels([straight, turning], 0.95).filter(y)
    assert result.probabilities[35:50, 1].mean() > 0.9 and result.probabilities[60:, 0].mean() > 0.7
    assert np.std(result.signal.mean - path) < 0.8 * np.std(y - path)


def test_a_stream_equals_the_series_through_pickles_and_errors():
    rng = np.random.default_rng(1)
    dt, u, R, y = rng.integers(0, 3, 60) / 2, rng.normal(size=(60, 2)), 1 + rng.random(60), Y.copy()
    y[5], y[8, 1] = np.nan, np.nan
    bank = MultipleModels(CARS, SWITCH)
    whole = bank.filter(y, times=np.cumsum(dt), u=u, R=R)
    for t in range(60):
        with pytest.raises(ValueError, match="z must be finite"):
            bank.step([np.inf, 0], 1.0, u[t])
        bank.step(y[t], dt[t], u[t], R=R[t])
        bank = [pickle.loads(pickle.dumps(bank)), copy.copy(bank)][t % 20 == 0] if t % 10 == 0 else bank
        assert_allclose(np.c_[bank.mean, bank.belief.cov], np.c_[whole.mean[t], whole.cov[t]], rtol=1e-9, atol=1e-12)
    assert_allclose(bank.loglik, whole.loglik)


def test_an_error_in_a_later_mode_undoes_the_earlier_ones():
    bank = MultipleModels([level(1.0), Model(models.Linear(1, 1), observe.Normal(1.0), Gaussian(0, 1))], 0.9)
    twin = copy.deepcopy(bank)
    for each in (bank, twin):
        each.step(1.0)
    with pytest.raises(ValueError, match=r"(?s)whole steps.*models\[1\]"):
        bank.step(2.0, dt=0.5)
    for each in (bank, twin):
        each.step(3.0)
    assert (bank.mean, bank.loglik) == (twin.mean, twin.loglik)


def test_what_would_describe_one_mode_alone_is_refused():
    bank = MultipleModels(CARS, SWITCH)
    for call in (bank.filter(Y).diagnose, bank.filter(Y).sample):
        with pytest.raises(TypeError):
            call()


def test_forecasts_carry_the_modes_on():
    bank = MultipleModels(CARS, SWITCH)
    ahead, padded = bank.filter(Y).forecast(3), bank.filter(np.r_[Y, np.full((3, 2), np.nan)])
    assert_allclose(ahead.cov, padded.cov[-3:])
    assert_allclose(ahead.probabilities[0], padded.probabilities[-4] @ SWITCH)
    assert ahead.kind == "forecast" and ahead.loglik == 0


def test_units_tables_and_many_series():
    small, plain = (MultipleModels([level(q * s**2, s**2, 0, s**2) for q in (0.1, 9)], 0.9) for s in (1e-12, 1.0))
    expected = plain.filter(Y[:, 0])
    assert_allclose(small.filter(1e-12 * Y[:, 0]).probabilities, expected.probabilities, rtol=1e-8)
    many = plain.filter(Y.T[:, :, None])
    assert_array_equal(many.probabilities[0], expected.probabilities)
    assert_allclose(many.innovation.std[0, :, 0], expected.innovation.std)
    assert_allclose(many.forecast(2).signal.std[0, :, 0], expected.forecast(2).signal.std)
    series = pd.Series(Y[:, 0], pd.date_range("2024", periods=60))
    assert pickle.loads(pickle.dumps(plain.filter(series))).to_frame().index.equals(series.index)
    assert plain.filter([]).probabilities.shape == (0, 2)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([level(1.0)], 0.9), "at least two"),
        ((CARS, SWITCH.T), "add up to 1 in each row"),
        ((CARS, np.eye(2)), r"transition must have shape \(3, 3\)"),
        ((CARS, 1.5), "transition must be a number from 0 to 1"),
        ((CARS, 0.9, [1, 1, -1]), "probabilities must be"),
        (([CARS[0], level(1.0)], 0.9), "matched by name"),
        (([level(1.0), level(1.0, variance=np.inf)], 0.9), r"models\[1\] needs a prior"),
        ((CARS, 1.0, "stationary"), "no one stationary distribution"),
        ((CARS, 0.9, "steady"), "numbers or 'stationary'"),
        ((CARS, 0.9, Unknown([0.5, 0.3, 0.2])), "cannot be Unknown"),
        ((CARS, Unknown(np.eye(2))), r"transition must have shape \(3, 3\)"),
        ((CARS[:2], [[Unknown(0.9), 0.1], [0, 1]]), "no Unknown, or at least two"),
        ((CARS, Unknown(SWITCH, 0, 0.95)), "no bounds"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MultipleModels(*arguments)


def test_unknown_parameters_are_refused_by_the_filter():
    bank = MultipleModels([level(1.0), level(None)])
    for call in (lambda: bank.filter([1.0]), lambda: bank.step(1.0), lambda: bank.mean):
        with pytest.raises(ValueError, match=r"unknown parameters \(models\[1\].level.q, transition\)"):
            call()


def test_states_of_one_size_in_another_order_are_matched_by_name():
    level, price = models.Level(0.3), models.Regression(np.sin(np.arange(20)), names=["price"])
    one = Model(level + price, observe.Normal(1.0), Gaussian([5, -1], [4, 2]))
    other = Model(price + level, observe.Normal(1.0), Gaussian([-1, 5], [2, 4]))
    y = kalman.simulate(one, 20, rng=0).observations
    mixed, exact = MultipleModels([one, other], 0.8).filter(y), kalman.filter(y, one)
    assert_allclose(mixed.mean, exact.mean)
    assert_allclose(mixed.cov, exact.cov, atol=1e-12)


def test_states_of_one_size_whose_names_disagree_are_refused():
    each = models.ConstantVelocity(3, 1.0), models.ConstantAcceleration(2, 1.0)
    modes = [Model(dynamics, observe.Normal(1.0, H=np.eye(6)[0]), Gaussian(np.zeros(6), 1.0)) for dynamics in each]
    with pytest.raises(ValueError, match="matched by name"):
        MultipleModels(modes, 0.9).filter([1.0, 2.0])
