"""A user's density in any unit, whose peak may be narrow, flat, a plateau, or a corner that only particles can use."""

import math

import numpy as np
import pytest
from oracles import stream
from scipy import optimize
from scipy.special import expit, gammaln, log_ndtr

import kalman
from kalman import Gaussian, Model, models, observe

CORNERS = {
    "abs": [lambda y, s: -abs(y - s)],
    "abs with derivatives": [lambda y, s: -abs(y - s), lambda y, s: np.sign(y - s), lambda y, s: 0.0],
    "quantile": [lambda y, s: (s - y) * (0.8 - (y < s))],
    "barely rounded": [lambda y, s: -math.hypot(y - s, 1e-5)],
}


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
@pytest.mark.parametrize("prior", [None, Gaussian(0.0, 100.0)])
@pytest.mark.parametrize("functions", CORNERS.values(), ids=CORNERS)
def test_a_corner_is_named_as_the_cause(verb, prior, functions):
    """Laplace's method would give it a standard deviation of zero."""
    with pytest.raises(ValueError, match="not smooth"):
        verb([1.0, 2.5, 2.0, 4.0], Model(models.Level(1.0), observe.Custom(*functions), prior))


def test_a_corner_that_only_the_smoother_meets():
    """Each reading is too far from its prediction for the filter to reach it, but the second pulls the first there."""
    model = Model(models.Level(0.1), observe.Custom(*CORNERS["abs"]), Gaussian(0.0, 1.0))
    assert kalman.filter([1.5, 9.0], model).mean[:, 0] == pytest.approx([1.0, 2.1])
    with pytest.raises(ValueError, match="in row 0.*not smooth"):
        kalman.smooth([1.5, 9.0], model)


QUARTIC = [lambda y, s: -((y - s) ** 4), lambda y, s: 4 * (y - s) ** 3, lambda y, s: -12 * (y - s) ** 2]


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
@pytest.mark.parametrize("functions", [QUARTIC[:1], QUARTIC])
def test_a_flat_top_is_refused_only_if_the_mode_is_on_it(verb, functions):
    with pytest.raises(ValueError, match="no curvature"):
        verb([3.0], Model(models.Level(1.0), observe.Custom(*functions)))
    run = verb([3.0], Model(models.Level(1.0), observe.Custom(*functions), Gaussian(0.0, 1.0)))
    mode = optimize.brentq(lambda s: 4 * (3 - s) ** 3 - s, 0, 3)
    assert (run.mean.item(), run.cov.item()) == pytest.approx((mode, 1 / (1 + 12 * (3 - mode) ** 2)), abs=1e-5)


def test_the_edge_of_a_support_is_no_corner():
    """The signal is a Poisson rate itself, whose mode under a flat prior is the count."""
    run = kalman.smooth([1.0], Model(models.Level(1.0), observe.Custom(lambda y, s: y * np.log(s) - s)))
    assert (run.mean.item(), run.cov.item()) == pytest.approx((1.0, 1.0), abs=1e-5)


@pytest.mark.parametrize("width", [0.01, 0.1])
@pytest.mark.parametrize("variance", [1.0, 100.0, 1e4])
@pytest.mark.parametrize("z", [0.3, 3.0, 40.0, -150.0])
def test_a_narrow_peak_is_found_from_afar(width, variance, z):
    sensor = observe.Custom(lambda y, s: -math.hypot(y - s, width))
    mode = optimize.brentq(lambda s: (z - s) / math.hypot(z - s, width) - s / variance, -200, 200)
    run = kalman.filter([z], Model(models.Level(1.0), sensor, Gaussian(0.0, variance)))
    assert run.mean.item() == pytest.approx(mode, abs=1e-5)


@pytest.mark.parametrize("verb", [kalman.filter, stream, kalman.smooth])
@pytest.mark.parametrize("std", [3.0, 100.0])
def test_a_flat_top_does_not_leave_the_prior_as_it_was(verb, std):
    uniform = observe.Custom(lambda y, s: 0.0 if abs(y - s) < 2 else -math.inf)
    with pytest.raises(ValueError, match="no curvature"):
        verb([0.7, 1.5, 0.2], Model(models.Level(0.0), uniform, Gaussian(0.0, std**2)))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_matched_moments_take_no_cliff_for_certainty(verb):
    one_sided = observe.Custom(lambda y, s: s - y if y >= s else -1e10)
    with pytest.raises(ValueError, match="smooth"):
        verb([0.7], Model(models.Level(0.0), one_sided, Gaussian(0.0, 1.0)), method="moments")


# Each has a plateau, or is a parabola from afar. With them is whether y is in the signal's units, and some values.
SMOOTH = {
    "censored": (lambda y, s: log_ndtr(-s) if y <= 0 else -0.5 * (y - s) ** 2, True, [0, 1.2, 0.7, 0, 2, 1.1]),
    "censored far from zero": (lambda y, s: log_ndtr(20 - s) if y < 20.1 else -0.5 * (y - s) ** 2, True, [20, 21, 20]),
    "probit": (lambda y, s: log_ndtr(s if y else -s), False, [1, 1, 0, 1, 0, 1]),
    "cloglog": (lambda y, s: np.log(-np.expm1(-np.exp(s))) if y else -np.exp(s), False, [1, 1, 1, 0, 1, 0]),
    "lapse": (lambda y, s: np.log(0.02 + 0.96 * expit(s if y else -s)), False, [0, 1, 1, 0, 1]),
    "mixture": (lambda y, s: np.logaddexp(-0.5 * (y - s) ** 2, -4 - 0.005 * (y - s) ** 2), True, [0.3, -0.5, 0.8]),
    "skew normal": (lambda y, s: log_ndtr(8 * (y - s)) - 0.5 * (y - s) ** 2, True, [0.5, 1.5, 0.7]),
    "split normal": (lambda y, s: -0.5 * (y - s) ** 2 / (9 if y > s else 1), True, [-0.7, 2.0, 0.4]),
}


@pytest.mark.parametrize("unit", [1e-8, 0.03, 1.0, 1e6])
@pytest.mark.parametrize("precision", [0.0, 0.01])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_density_has_its_mode_and_curvature_in_any_unit(name, precision, unit):
    logpdf, has_unit, y = SMOOTH[name]

    def cost(s):
        return 0.5 * precision * s**2 - sum(logpdf(each, s) for each in y)

    mode = optimize.minimize_scalar(cost, bounds=(min(y) - 2, max(y) + 2), options={"xatol": 1e-9}).x
    curvature = (cost(mode + 1e-3) - 2 * cost(mode) + cost(mode - 1e-3)) / 1e-6
    y_unit, prior = unit if has_unit else 1.0, Gaussian(0.0, unit**2 / precision) if precision else None
    model = Model(models.Level(0.0), observe.Custom(lambda y, s: logpdf(y / y_unit, s / unit)), prior)
    smoothed, filtered = (verb(np.multiply(y, y_unit), model) for verb in (kalman.smooth, kalman.filter))
    assert (smoothed.mean[-1, 0] / unit, smoothed.std[-1, 0] / unit) == pytest.approx((mode, curvature**-0.5), abs=1e-4)
    assert abs(filtered.mean[-1, 0] - smoothed.mean[-1, 0]) < 1.5 * smoothed.std[-1, 0]


@pytest.mark.parametrize("unit", [1e-8, 0.03, 1.0])
def test_a_filter_does_not_ignore_a_censored_reading(unit):
    censored = observe.Custom(lambda y, s: log_ndtr((y - s) / unit))
    run = kalman.filter([0.0], Model(models.Level(0.0), censored, Gaussian(0.0, unit**2)))
    mode = optimize.minimize_scalar(lambda s: s**2 / 2 - log_ndtr(-s)).x
    assert run.mean.item() / unit == pytest.approx(mode, abs=1e-6)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("size", [1e6, 2e9, 1e11])
def test_large_terms_that_cancel_are_no_corner(verb, size):
    y, by_hand = size * np.array([1.0, 1.1, 0.9, 1.05]), observe.Custom(lambda y, s: y * s - np.exp(s) - gammaln(y + 1))
    found, wanted = (verb(y.round(), Model(models.Level(0.01), sensor)) for sensor in (by_hand, observe.Poisson()))
    assert found.std == pytest.approx(wanted.std, rel=1e-3)
    assert (abs(found.mean - wanted.mean) < 0.01 * wanted.std).all()
