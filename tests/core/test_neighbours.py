"""The compiled correction for neighbours, against dense algebra and fine quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import kalman
from kalman import models, observe
from kalman.inference.job import Moments
from kalman.inference.kernels.quadrature import find_quantiles
from kalman.inference.neighbours import TEMPERING, Track
from kalman.inference.skew import SCORES, TAILS
from kalman.kernels import families

SIZE, SHAPE = 7.0, 2.5
LIKELIHOODS = {
    families.POISSON: lambda y, x: y * x - SIZE * np.exp(x),
    families.NEGATIVE_BINOMIAL: lambda y, x: y * x - (y + SHAPE) * np.log1p(SIZE / SHAPE * np.exp(x)),
    families.BINOMIAL: lambda y, x: y * x - SIZE * np.logaddexp(0, x),
    families.GAMMA: lambda y, x: -SHAPE * (x + y / SIZE * np.exp(-x)),
}


@pytest.mark.parametrize("shape", [0.7, 3.0, 50.0])
def test_both_tails_of_the_logarithm_of_a_gamma(shape):
    work, found, exact = np.empty((4, 4001)), np.empty(len(SCORES)), stats.loggamma(shape)
    work[0] = np.linspace(exact.ppf(1e-18), exact.isf(1e-18), 4001)
    work[1] = exact.logpdf(work[0])
    find_quantiles.call(work, 4000, TAILS, len(TAILS) - 1, found)
    tails = stats.norm.sf(np.abs(SCORES))
    assert_allclose(found, np.where(SCORES < 0, exact.ppf(tails), exact.isf(tails)), atol=1e-4)


def posterior(prior, H, points, slopes, weights):
    """Return the mean and covariance of all the states together, given the sites of the first so many signals."""
    H = H[: len(points)]
    cov = np.linalg.inv(np.linalg.inv(prior) + H.T * weights @ H)
    return cov @ H.T @ (slopes + weights * points), cov


@pytest.mark.parametrize("family", LIKELIHOODS)
@pytest.mark.parametrize("scale", [0.02, 0.1, 0.5])
@pytest.mark.parametrize("kind", ["smoothed", "filtered", "predicted"])
def test_a_track_against_the_joint_gaussian(family, scale, kind):
    """Two states and two columns. The scales run from where one node does for a neighbour to where it takes seven."""
    T, t, rng, loglik = 8, 5, np.random.default_rng(0), LIKELIHOODS[family]
    F, H = np.array([[0.9, 0.3], [0.0, -0.7]]), np.array([[1.0, 0.0], [0.8, -0.6]])
    moves = np.linalg.inv(np.eye(2 * T) - np.kron(np.eye(T, k=-1), F))
    prior, design = scale * moves @ moves.T, np.kron(np.eye(T), H)
    y, points, h = rng.integers(3, 7, 2 * T), rng.normal(0, 0.3 * scale**0.5, 2 * T), 1e-4
    below, at, above = (loglik(y, points + step) for step in (-h, 0, h))
    slopes, weights = (above - below) / (2 * h), (2 * at - above - below) / h**2
    given = [posterior(prior, design, *(a[: 2 * k] for a in (points, slopes, weights))) for k in range(T + 1)]

    def states(seen):
        means = [given[k][0].reshape(T, 2)[i] for i, k in enumerate(seen)]
        return Moments(
            np.array(means), np.array([given[k][1].reshape(T, 2, T, 2)[i, :, i] for i, k in enumerate(seen)])
        )

    filtered, predicted, smoothed = states(range(1, T + 1)), states(range(T)), states([T] * T)
    state, before = (smoothed, smoothed) if kind == "smoothed" else (filtered, predicted)
    gains = np.roll(filtered.spread, 1, axis=0) @ F.T @ np.linalg.inv(predicted.spread)
    signal = Moments(state.mean @ H.T, (H @ state.spread @ H.T).diagonal(0, 1, 2))
    sites = np.stack(np.broadcast_arrays(family, y, SIZE, SHAPE, points, slopes, weights), axis=1).reshape(T, 2, -1)
    seen = {"smoothed": T, "filtered": t + 1, "predicted": t}[kind]
    mean, cov = design @ given[seen][0], design @ given[seen][1] @ design.T
    gaussian = Moments(mean.reshape(T, 2)[[t]], cov.diagonal().reshape(T, 2)[[t]])
    track = Track(state, signal, before, gains, np.tile(H, (T, 1, 1)), sites)
    found = track.marginal([t], gaussian, [], is_predicted=kind == "predicted", is_smoothed=kind == "smoothed")

    z, (nodes, masses) = np.linspace(-9, 9, 1801), np.polynomial.hermite_e.hermegauss(20)
    for column, i in enumerate((2 * t, 2 * t + 1)):
        std, logs = cov[i, i] ** 0.5, -z * z / 2
        explained = (cov[i] ** 2 / cov[i, i] / cov.diagonal())[: 2 * seen].clip(max=1)
        for j, share in enumerate(explained):
            x = mean[j] + cov[i, j] / std * z[:, None] + (cov[j, j] * (1 - share)) ** 0.5 * nodes
            ratios = loglik(y[j], x) - (slopes[j] - weights[j] / 2 * (x - points[j])) * (x - points[j])
            logs += (share / explained.max()) ** TEMPERING * special.logsumexp(ratios, axis=1, b=masses)
        density = special.softmax(logs)
        for score in (-2.0, 0.0, 2.0):
            wanted = np.interp(stats.norm.cdf(score), density.cumsum() - density / 2, mean[i] + std * z)
            assert found.at(score)[0, column] == pytest.approx(wanted, abs=2e-3 * std)


def test_a_long_series_of_two_columns_repeats_itself_across_batches():
    y = np.tile([[3.0, 0], [1, 2], [np.nan, 1], [0, 0], [6, np.nan], [2, 1], [1, 0]], (100, 1))
    model = kalman.Model(models.Level(0.1), observe.Poisson(H=[[1.0], [0.5]]))
    result = kalman.smooth(y, model)
    for values in result.expected.mean, *result.expected.interval(), *result.interval():
        assert_allclose(values[70:-77], values[77:-70], rtol=1e-5)


def test_intervals_of_large_counts_in_and_beside_a_gap():
    """The gap needs close nodes and the rest do not. With such counts the signal is Gaussian."""
    y = np.full(1200, 300.0)
    y[600:610] = np.nan
    result = kalman.smooth(y, kalman.Model(models.Level(0.002), observe.Poisson()))
    high, z = result.interval()[1], np.linspace(-8, 8, 4001)
    for t in (0, 300, 599, 600, 605, 1199):
        given = stats.poisson(np.exp(result.signal.mean[t] + result.signal.std[t] * z))
        assert given.cdf(high[t] - 1) @ special.softmax(-z * z / 2) < 0.975
        assert given.cdf(high[t]) @ special.softmax(-z * z / 2) >= 0.975
