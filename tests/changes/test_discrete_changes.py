"""Change points in small counts, coarse levels and longitudes, and under faint drifts, with no model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.signal import lfilter
from scipy.special import gammaln

from kalman import changepoints
from kalman.changes.discrete import WANDERING, Levels, _running


def table(counts, exposure, times):
    return np.column_stack([counts, exposure, times, gammaln(np.add(counts, 1))])


def test_a_constant_rate_equals_quadrature():
    counts, exposure = [3, 0, 17, 5, 1], np.array([2.0, 0.5, 9.0, 4.0, 3.0])
    exact = integrate.quad(lambda x: stats.poisson.pmf(counts, x * exposure).prod() * np.exp(-x), 0, 8, epsabs=0)[0]
    found = _running(table(counts, exposure, range(5)), np.array([[1.0, 0.0, 0.0, 0.0]]))
    assert found[0, -1] == pytest.approx(np.log(exact))


def test_every_kind_of_rate_predicts_with_probabilities():
    each = [_running(table([2, 0, 4, last], np.full(4, 0.7), [0, 1, 1, 3.5]), WANDERING) for last in range(600)]
    assert_allclose(sum(np.exp(totals[:, -1] - totals[:, -2]) for totals in each), 1, atol=1e-6)


def test_the_probabilities_of_levels_sum_to_one():
    sequences = np.array(list(itertools.product(range(2), repeat=6)), float)
    levels = Levels(sequences.ravel())
    assert sum(np.exp(levels.evidence(6 * k, 6 * k + 6)) for k in range(64)) == pytest.approx(1)


def autoregression(rng, rho, rows):
    return lfilter([1], [1, -rho], rng.normal(size=rows + 100))[100:]


def seasonal_counts(rng, rows):
    return rng.poisson(np.exp(2 * np.sin(2 * np.pi * np.arange(rows) / 52)))


UNCHANGED = {
    "two seasons of counts": (0.05, 60, lambda rng: seasonal_counts(rng, 100)),
    "six seasons of counts": (0.05, 40, lambda rng: seasonal_counts(rng, 300)),
    "a rate that returns": (0.05, 40, lambda rng: rng.poisson(np.exp(0.5 * autoregression(rng, 0.7, 300)))),
    "a rate that walks": (0.2, 30, lambda rng: rng.poisson(np.exp(0.1 * rng.normal(size=300).cumsum()))),
    "columns of rates": (0.05, 20, lambda rng: rng.poisson(np.exp(0.5 * autoregression(rng, 0.7, 200)), (3, 200)).T),
    "a faint walk": (0.2, 100, lambda rng: rng.normal(0.1 * rng.normal(size=300).cumsum())),
    "coarse rounding": (0.05, 60, lambda rng: np.round(autoregression(rng, 0.95, 300) / 10)),
    "AR 0.9 under noise": (0.05, 60, lambda rng: rng.normal(autoregression(rng, 0.9, 1000), 2)),
    "AR 0.95 under noise": (0.05, 60, lambda rng: rng.normal(autoregression(rng, 0.95, 300))),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_false_alarms_are_within_their_bound(name):
    rng, (bound, series, draw) = np.random.default_rng(7), UNCHANGED[name]
    assert sum(len(changepoints(draw(rng)).index) > 0 for _ in range(series)) <= bound * series


def _changed():
    rng, t = np.random.default_rng(2), np.arange(240)
    after = t >= 140
    yield "under a season", rng.poisson((1 + 4 * after) * np.exp(np.sin(t * np.pi / 6)))
    yield "overdispersed", rng.negative_binomial(3, 3 / (4 + 9 * after))
    yield "yes or no", rng.binomial(1, 0.05 + 0.85 * after)
    yield "in tenths, with gaps", np.where(t % 9 == 0, np.nan, 0.1 * rng.poisson(0.3 + 4 * after))
    yield "beside other columns", np.column_stack([rng.normal(size=(240, 2)), rng.poisson(0.3 + 4 * after)])
    yield "beside counts", np.column_stack([rng.poisson(1, 240), rng.normal(np.outer(after, [4, 0]))])


@pytest.mark.parametrize("y", [pytest.param(y, id=name) for name, y in _changed()])
def test_a_change_in_counts_is_found(y):
    for count in (None, 1):
        assert_allclose(changepoints(y, count=count).index, [140], atol=3)


@pytest.mark.parametrize(("seam", "west"), [(180, -180), (360, 0)])
@pytest.mark.parametrize("turn", [0.0, 0.02])
def test_a_track_across_the_seam(seam, west, turn):
    rng, t = np.random.default_rng(0), np.arange(200)
    lat, lon = rng.normal([-17 + turn * np.maximum(t - 150, 0), 0.001 * (t - 80)], 0.004)
    lon[30], lon[90] = np.nan, 179.99
    across, away = (changepoints(pd.DataFrame({"lat": lat, "lon": x})) for x in ((lon + seam - west) % 360 + west, lon))
    assert_allclose(across.index, [150] if turn else [], atol=2)
    assert_array_equal(across.index, away.index)
    assert_allclose(across.mean[:, 2], away.mean[:, 2] + seam, atol=1e-4)
