"""Each family's log-density keeps its digits at any shape and size. A prior with no variance makes the signal known."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, loggamma, mpf

import kalman
from kalman import Gaussian, Model, models, observe

EPS = np.finfo(float).eps
SIZES = [1e-3, 0.4, 1.0, 7.0, 30.0, 1e3, 1e6, 1e9, 1e12, 1e15]


def poisson(y, signal, exposure):
    mean = exposure * exp(signal)
    return y * log(mean) - mean - loggamma(y + 1)


def negative_binomial(y, signal, r, exposure):
    mean = exposure * exp(signal)
    return loggamma(y + r) - loggamma(r) - loggamma(y + 1) + r * log(r / (r + mean)) + y * log(mean / (r + mean))


def gamma(y, signal, shape, exposure):
    rate = shape / (exposure * exp(signal))
    return shape * log(rate) + (shape - 1) * log(y) - rate * y - loggamma(shape)


def binomial(y, signal, trials):
    ways = loggamma(trials + 1) - loggamma(y + 1) - loggamma(trials - y + 1)
    return ways - y * log(1 + exp(-signal)) - (trials - y) * log(1 + exp(signal))


def student(y, signal, df, scale):
    constant = loggamma((df + 1) / 2) - loggamma(df / 2) - log(mpmath.pi * df) / 2 - log(scale)
    return constant - (df + 1) / 2 * log(1 + ((y - signal) / scale) ** 2 / df)


def normal(y, signal, R):
    return -((y - signal) ** 2 / R + log(2 * mpmath.pi * R)) / 2


def check(family, density, parameters, signal, ys):
    """Allow ten digits, and what a few roundings of a mean of up to 1e15, or of its logarithm, would do."""
    model = Model(models.Level(0.0), family(*parameters), Gaussian(signal, 0.0))
    for y in ys:
        with mpmath.workdps(60):
            want, moved = (density(mpf(y), mpf(signal) + shift, *map(mpf, parameters)) for shift in (0, 100 * EPS))
            allowed = 1e-10 * max(1, abs(want)) + (
                0 if family in (observe.Normal, observe.StudentT) else abs(moved - want)
            )
        live = kalman.Filter(model)
        live.step(y)
        for got in (kalman.loglik([y], model), kalman.filter([y], model).loglik, live.loglik):
            assert abs(got - want) <= allowed, (
                f"y = {y!r} under {model.observation} at {signal!r}: {got} for {float(want)}"
            )


def counts(mean, variance, most=1e15):
    """Return counts near the mean, where the terms cancel, and far from it."""
    near = [mean + z * math.sqrt(variance) for z in (-2, 0, 0.7, 6)]
    return sorted({float(min(max(round(y), 0), most)) for y in (0, 1, *near, mean / 2, 3 * mean, most)})


def signals_and_exposures(mean):
    """A mean may come from the signal or from the exposure."""
    return [(math.log(mean), 1.0), (0.3, mean / math.exp(0.3))]


@pytest.mark.parametrize("mean", SIZES)
def test_poisson(mean):
    for signal, exposure in signals_and_exposures(mean):
        check(observe.Poisson, poisson, [exposure], signal, counts(mean, mean))


@pytest.mark.parametrize("r", SIZES)
def test_negative_binomial(r):
    for mean in [1e-3, 5.0, 1e4, 1e9, 1e15]:
        for signal, exposure in signals_and_exposures(mean):
            check(observe.NegativeBinomial, negative_binomial, [r, exposure], signal, counts(mean, mean + mean**2 / r))


@pytest.mark.parametrize("shape", SIZES)
def test_gamma(shape):
    for mean in [1e-3, 5.0, 1e15]:
        ratios = [1e-12, 0.5, 1, 40, *(math.exp(z / math.sqrt(1 + shape)) for z in (-2, 0.7, 6))]
        for signal, exposure in signals_and_exposures(mean):
            check(observe.Gamma, gamma, [shape, exposure], signal, [mean * ratio for ratio in ratios])


@pytest.mark.parametrize("trials", [size for size in SIZES if size >= 1])
def test_binomial(trials):
    for signal in [-40.0, -20.0, -3.0, 0.0, 0.8, 20.0, 40.0]:
        p, q = 1 / (1 + math.exp(-signal)), 1 / (1 + math.exp(signal))
        check(observe.Binomial, binomial, [trials], signal, [*counts(trials * p, trials * p * q, trials), trials - 1])


@pytest.mark.parametrize("df", SIZES)
def test_student(df):
    for scale, centre in itertools.product([1e-3, 2.0, 1e15], [0.0, -30.0]):
        ys = [scale * (centre + z) for z in (0, 1e-4, -0.7, 6, 1e4, -1e12)]
        check(observe.StudentT, student, [df, scale], scale * centre, ys)


@pytest.mark.parametrize("R", SIZES)
def test_normal(R):
    for signal in [0.0, 1e6]:
        check(observe.Normal, normal, [R], signal, [signal + z * math.sqrt(R) for z in (0, -0.7, 6, 1e8)])
