"""A user's density whose peak is narrow, flat, or a corner that only particles can use."""

import math

import numpy as np
import pytest
from oracles import stream
from scipy import optimize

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
