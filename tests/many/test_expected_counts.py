"""The expected values and intervals of many series of counts, which are worked out for them all at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference.marginals import Marginals

LEVEL = models.Level(0.1)
MODELS = {
    "counts": Model(LEVEL, observe.Poisson(), Gaussian(0.0, 1.0)),
    "a season with no prior": Model(LEVEL + models.Seasonal(3, 0.01), observe.NegativeBinomial(4.0)),
    "shares beside a gauge": Model(models.Trend(0.1, 0.001), [observe.Binomial(5000), observe.Normal(9.0)]),
    "amounts": Model(LEVEL, observe.Gamma(2.0)),
}


def readings(name):
    """Sparse, ordinary and large counts, with gaps."""
    rng, rates = np.random.default_rng(0), np.array([0.5, 1, 2, 3, 8, 30, 900])[:, None, None]
    y = rng.poisson(rates, (7, 40, len(MODELS[name].sensors))) + 0.5 * (name == "amounts")
    return np.where(rng.random(y.shape) < 0.1, np.nan, y)


def ragged():
    """A long table of counts and its keys. Series 2 has a season of zeros, 3 is too short for one, and 4 is invalid."""
    y, lengths = readings("counts")[..., 0], [40, 9, 33, 2, 40, 25, 31]
    y[2, ::3], y[4, 7] = 0.0, -1.0
    table = pd.Series(np.concatenate([each[:length] for each, length in zip(y, lengths, strict=True)]))
    return table, np.arange(7).repeat(lengths)


def assert_alike(many, one, rows):
    assert_allclose(many.expected.mean[rows].squeeze(), one.expected.mean.squeeze(), rtol=1e-6)
    assert_allclose(many.expected.std[rows].squeeze(), one.expected.std.squeeze(), rtol=1e-6)
    for found, wanted in zip(many.interval(0.9), one.interval(0.9), strict=True):
        assert_allclose(found[rows].squeeze(), wanted.squeeze(), rtol=1e-4)  # Each has the nodes that its batch needs.


@pytest.mark.parametrize("name", MODELS)
def test_each_series_gets_what_it_would_alone_with_no_python_for_it(name, monkeypatch):
    y, model = readings(name), MODELS[name]
    smoothed = kalman.smooth(y, model)
    ahead = smoothed.forecast(4)
    with monkeypatch.context() as patch:
        patch.delattr(Marginals, "marginal")
        assert smoothed.expected.mean.size and ahead.table().size
    for b in range(len(y)):
        one = kalman.smooth(y[b], model)
        assert_alike(smoothed, one, b)
        assert_alike(ahead, one.forecast(4), b)
        assert_allclose(ahead.innovation.std[b].squeeze(), one.forecast(4).innovation.std.squeeze(), rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(ahead)).expected.mean, ahead.expected.mean)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_ragged_series_of_which_some_fail_or_have_no_mode(verb):
    model, (table, by) = MODELS["a season with no prior"], ragged()
    exposure = np.random.default_rng(1).uniform(0.5, 2, len(by))
    with pytest.warns(UserWarning, match="series 4"):
        many = verb(table, model, by=by, exposure=exposure)
    with pytest.warns(UserWarning, match="series 4"):
        ahead = many.forecast(3, exposure=2.0)
    assert np.isnan(many.expected.mean[by == 4]).all() and np.isnan(ahead.expected.mean[4]).all()
    for b in (0, 1, 2, 3, 5, 6):
        one = verb(table[by == b], model, exposure=exposure[by == b])
        assert_alike(many, one, by == b)
        assert_alike(ahead, one.forecast(3, exposure=2.0), b)


def assert_drawn_from(draws, estimate):
    """Hold draws of y, along the first axis, to the moments and the intervals that quadrature gives."""
    expected, (lower, upper) = estimate.expected.mean, estimate.interval(0.9)
    draws = draws.reshape(len(draws), *expected.shape)
    assert np.all(abs(draws.mean(axis=0) - expected) < 5 * draws.std(axis=0) / len(draws) ** 0.5)
    allowed = 0.05 + 5 * (0.05 * 0.95 / len(draws)) ** 0.5
    assert (draws < lower).mean(axis=0).max() < allowed and (draws > upper).mean(axis=0).max() < allowed
    assert (draws <= lower).mean(axis=0).min() > 0.1 - allowed and (draws >= upper).mean(axis=0).min() > 0.1 - allowed


@pytest.mark.parametrize("name", MODELS)
def test_new_readings_are_drawn_for_all_the_series_at_once(name, monkeypatch):
    y, model = readings(name), MODELS[name]
    smoothed = kalman.smooth(y, model)
    with monkeypatch.context() as patch:
        patch.delattr(kalman.Estimate, "simulate")
        past, ahead = smoothed.simulate(4000, 0), smoothed.forecast(4).simulate(4000, 0)
    for b in range(len(y)):
        one = kalman.smooth(y[b], model)
        assert_drawn_from(past[b], one)
        assert_drawn_from(ahead[b], one.forecast(4))
        totals = [
            np.log1p(draws.reshape(4000, 4, -1)[..., 0].sum(axis=1))
            for draws in (ahead[b], one.forecast(4).simulate(4000, 1))
        ]
        assert_allclose(totals[0].std(), totals[1].std(), rtol=0.1)


def test_new_readings_of_ragged_series_of_which_some_fail_or_have_no_mode():
    model, (table, by) = MODELS["a season with no prior"], ragged()
    with pytest.warns(UserWarning, match="series 4"):
        draws = kalman.smooth(table, model, by=by).simulate(4000, 0)
    assert np.isnan(draws[:, by == 4]).all() and not draws[:, by == 2][:, ::3].any()
    assert_array_equal(np.isnan(draws[0, by == 3]), table[by == 3].isna())
    for b in (0, 5, 6):
        assert_drawn_from(draws[:, by == b], kalman.smooth(table[by == b].to_numpy(), model))


def test_matching_moments():
    y, model = readings("counts"), MODELS["counts"]
    many = kalman.smooth(y, model, method="moments")
    for b in (0, 3, 6):
        one = kalman.smooth(y[b], model, method="moments")
        assert_allclose(many.mean[b], one.mean, atol=1e-8)
        assert_allclose(many.loglik[b], one.loglik)
        assert_alike(many, one, b)


def test_series_that_are_too_long_for_the_compiled_loop(monkeypatch):
    monkeypatch.setattr(kalman.many.groups, "BLOCK", 50)
    y, model = readings("counts")[:2], MODELS["counts"]
    many, one = kalman.smooth(y, model), kalman.smooth(y[1], model)
    assert_alike(many, one, 1)
    assert_alike(many.forecast(2), one.forecast(2), 1)
