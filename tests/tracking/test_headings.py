"""Angles with heavy tails give what the same readings do when they are not wrapped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

RNG = np.random.default_rng(0)
HEADING = 3.0 + 0.15 * np.arange(150) + np.cumsum(np.cumsum(RNG.normal(0, 0.003, 150)))
UNWRAPPED = HEADING + (0.05 * RNG.standard_t(2, 150)).clip(-2, 2)
PRIOR = Gaussian([3.0, 0.15], [0.1, 0.01])


def wrap(angle):
    return np.angle(np.exp(1j * angle))


def pair(prior=PRIOR, scale=0.05, q=1e-5):
    return [Model(models.ConstantVelocity(1, q), observe.StudentT(3, scale, angles), prior) for angles in ([0], ())]


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("options", [{}, {"method": "moments"}, {"gate": 0.99}])
@pytest.mark.parametrize("prior", [PRIOR, None])
def test_the_verbs(verb, options, prior):
    circular, plain = pair(prior)
    found, wanted = verb(wrap(UNWRAPPED), circular, **options), verb(UNWRAPPED, plain, **options)
    assert_allclose(wrap(found.mean - wanted.mean)[2:], 0.0, atol=1e-6)
    assert_allclose(found.loglik, wanted.loglik, atol=1e-5)
    assert_allclose(found.signal.mean, wrap(wanted.signal.mean), atol=1e-6)
    assert_allclose(found.innovation.mean[3:], wanted.innovation.mean[3:], atol=1e-6)


def test_a_fit():
    circular, plain = pair(scale=kalman.Unknown(0.1), q=kalman.Unknown(1e-4))
    found, wanted = kalman.fit(wrap(UNWRAPPED), circular), kalman.fit(UNWRAPPED, plain)
    assert_allclose(found.loglik, wanted.loglik, atol=1e-4)


def test_particles_and_streams():
    circular, plain = pair()
    found, wanted = (
        kalman.ParticleFilter(m, 300, rng=0).filter(y) for m, y in ((circular, wrap(UNWRAPPED)), (plain, UNWRAPPED))
    )
    assert_allclose(found.mean, wanted.mean, atol=1e-8)
    live = kalman.Filter(circular)
    for z in wrap(UNWRAPPED):
        live.step(z)
    assert_allclose(live.mean, kalman.filter(UNWRAPPED, plain).mean[-1], atol=1e-8)


def test_an_angle_in_the_state_needs_no_mention():
    dynamics = models.Nonlinear(lambda x, dt: [x[0] + dt * x[1], x[1]], pair()[0].dynamics.transition(1)[1], angles=[0])
    found = kalman.smooth(wrap(UNWRAPPED), Model(dynamics, observe.StudentT(3, 0.05, H=[1.0, 0.0]), PRIOR))
    assert_allclose(found.mean, wrap(kalman.smooth(UNWRAPPED, pair()[1]).mean), atol=1e-5)
