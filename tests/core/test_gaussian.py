"""Beliefs: the product of Gaussians and completing the square."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import random_covariance
from scipy import stats

import kalman
from kalman import Gaussian, observe


def random_belief(seed):
    rng = np.random.default_rng(seed)
    return Gaussian(rng.normal(size=3), random_covariance(rng, 3))


def test_precisions_add_and_scalars_stay_scalars():
    product = Gaussian(1.0, 1 / 2) * Gaussian(6.0, 1 / 3)
    assert (product.mean, product.precision, product.cov) == pytest.approx((4, 5, 1 / 5))
    stepped = kalman.update(kalman.predict(product, 2.0, 0.2), 10.0, observe.Normal(1.0))
    assert (stepped.mean, stepped.cov) == pytest.approx((9, 0.5))
    assert all(np.ndim(value) == 0 for b in (product, stepped) for value in (b.mean, b.cov, b.std, b.logpdf(0.0)))


def test_the_product_is_proportional_to_both_densities():
    a, b = random_belief(0), random_belief(1)
    evidence = stats.multivariate_normal.logpdf(a.mean, b.mean, a.cov + b.cov)
    for x in np.random.default_rng(0).normal(size=(5, 3)):
        assert a.logpdf(x) + b.logpdf(x) - (a * b).logpdf(x) == pytest.approx(evidence)


def test_flat_and_certain_factors():
    belief = Gaussian(3.0, 2.0)
    flat, certain = belief * Gaussian(0.0, np.inf), belief * Gaussian(1.0, 0.0)
    assert (flat.mean, flat.cov, certain.mean, certain.cov) == pytest.approx((3, 2, 1, 0))


def test_completing_the_square():
    scalar = Gaussian.from_quadratic(4.0, 2.0)
    assert (scalar.mean, scalar.cov) == pytest.approx((0.5, 0.25))
    a, b = random_belief(0).cov, np.array([1.0, 2.0, 3.0])
    assert_allclose(a @ Gaussian.from_quadratic(a, b).mean, b)
    assert_allclose(Gaussian.from_quadratic(a, b).precision, a)


def test_density_and_samples():
    belief = random_belief(2)
    x = belief.sample(50_000, np.random.default_rng(0))
    assert_allclose(x.mean(axis=0), belief.mean, atol=0.02)
    assert_allclose(np.cov(x.T), belief.cov, atol=0.03)
    assert_allclose(belief.logpdf(x[:5]), stats.multivariate_normal.logpdf(x[:5], belief.mean, belief.cov))


def test_beliefs_are_immutable():
    belief = random_belief(0)
    with pytest.raises(AttributeError):
        belief.mean = np.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        belief.cov[0, 0] = 9


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    "cov", [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[-1, 0], [0, 1]], np.eye(3), [[1, 0], [0, np.nan]]]
)
def test_what_is_not_a_covariance_is_refused(cov, unit):
    with pytest.raises(ValueError, match="cov"):
        Gaussian([0, 0], unit * np.array(cov))


def test_product_of_beliefs_that_each_know_only_a_combination():
    nothing = Gaussian([0, 0], np.inf)
    total = kalman.update(nothing, 3.0, observe.Normal(1.0, H=[1, 1]))
    difference = kalman.update(nothing, 1.0, observe.Normal(1.0, H=[1, -1]))
    assert_allclose((total * difference).mean, [2, 1])
    assert_allclose((total * difference).cov, np.eye(2) / 2, atol=1e-14)
