"""What all three estimators do as running filters."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe

PRIOR, Y = Gaussian([0.5], [0.5]), np.array([1.0, 0.0, 2.0, 1.0])
WALK = Model(models.Level(0.1), observe.Normal(1.0), PRIOR)
KINDS = {
    "modes": lambda model: kalman.MultipleModels([model, model], 0.8),
    "particles": lambda model: kalman.ParticleFilter(model, 20_000, rng=0),
    "ensemble": lambda model: kalman.EnsembleFilter(model, 20_000, rng=0),
}
each_kind = pytest.mark.parametrize("start", KINDS.values(), ids=KINDS)


@each_kind
def test_Q_for_each_row_gives_the_exact_filter(start):
    Q, live = np.array([9.0, 0.5, 2.0, 0.0]), start(WALK)
    whole, exact = live.filter(Y, Q=Q), kalman.filter(Y, WALK, Q=Q)
    assert_allclose(whole.mean, exact.mean, atol=0.03)
    assert_allclose(whole.std, exact.std, rtol=0.03)
    assert_allclose(whole.innovation.nis, exact.innovation.nis, atol=0.05)
    for t, z in enumerate(Y):
        live.step(z, Q=Q[t])
        assert_allclose([live.mean, live.std], [whole.mean[t], whole.std[t]])


@each_kind
def test_Q_may_be_a_function_of_the_control(start):
    dynamics = models.Nonlinear(lambda x, dt, u: x, Q=lambda x, dt, u: dt * u[0] ** 2)
    live, u = start(dataclasses.replace(WALK, dynamics=dynamics)), np.array([1.0, 2.0, 0.5])
    whole, exact = live.filter(Y[:3], u=u), kalman.filter(Y[:3], WALK, Q=u**2)
    assert_allclose([whole.mean, whole.std], [exact.mean, exact.std], atol=0.03)
    for z, control in zip(Y[:3], u, strict=True):
        live.step(z, u=control)
    assert_allclose(live.cov, whole.cov[-1])


@pytest.mark.parametrize("kind", ["particles", "ensemble"])
def test_each_state_in_a_cloud_has_its_own_noise(kind):
    """The noise adds E[x xᵀ] / 4, where that of the mean would add less."""
    dynamics = models.Nonlinear(lambda x, dt: x, Q=lambda x, dt: np.outer(x, x) / 4)
    mean, cov = np.array([1.0, 0.0]), np.array([[1.0, 0.5], [0.5, 1.0]])
    live = KINDS[kind](Model(dynamics, observe.Normal(1.0), Gaussian(mean, cov)))
    live.predict()
    assert_allclose(live.cov, cov + (cov + np.outer(mean, mean)) / 4, atol=0.06)


@each_kind
def test_a_Q_function_that_gives_no_covariance_is_refused(start):
    live = start(dataclasses.replace(WALK, dynamics=models.Nonlinear(lambda x, dt: x, Q=lambda x, dt: -1.0)))
    with pytest.raises(ValueError, match="Q"):
        live.predict()


@pytest.mark.parametrize("error, raised", [(KeyboardInterrupt, KeyboardInterrupt), (ZeroDivisionError, ValueError)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_that_stops_halfway_changes_nothing(kind, error, raised):
    errors = []

    def sense(x, scale):
        if errors:
            raise errors[0]
        return scale * x

    def start():
        failing, sound = (Model(WALK.dynamics, observe.Normal(1.0, H=H), PRIOR) for H in (sense, lambda x, c: c + x))
        if kind == "modes":
            return kalman.MultipleModels([sound, failing], 0.8)
        return (kalman.ParticleFilter if kind == "particles" else kalman.EnsembleFilter)(failing, 100, rng=0)

    def read(live):
        return np.r_[live.mean, live.std, live.loglik, getattr(live, "filters", [live])[0].innovation.mean]

    live, twin = start(), start()
    for z in Y:
        live.step(z, context=1.0)
        twin.step(z, context=1.0)
        errors.append(error())
        with pytest.raises(raised):
            live.step(5.0, dt=2.0, context=3.0)
        errors.clear()
        assert_array_equal(read(live), read(twin))
        assert_array_equal(read(live.copy()), read(twin))


@each_kind
def test_another_sensor_survives_a_pickle(start):
    live = start(WALK)
    live.update([0.0, 1.0], observe.Normal([1.0, 4.0], H=[[1], [2]]), offset=0.5)
    again = pickle.loads(pickle.dumps(live))
    assert_array_equal(*(getattr(each, "filters", [each])[0].innovation.mean for each in (live, again)))


@each_kind
def test_a_result_does_not_follow_later_edits(start):
    class Walk(kalman.Dynamics):
        q = 0.1

        def transition(self, dt):
            return 1.0, self.q * dt

    result, walk.q = start(Model(walk := Walk(), WALK.observation, PRIOR)).filter(Y), 100.0
    exact = kalman.filter(Y, WALK)
    assert_allclose(result.predicted.std, exact.predicted.std, rtol=0.03)
    assert_allclose(result.forecast(2).std, exact.forecast(2).std, rtol=0.03)


def test_a_cloud_of_the_wrong_size_is_refused():
    live = KINDS["particles"](WALK)
    state = live.__getstate__()
    state["_clouds"][0].log_weights = np.zeros(3)
    with pytest.raises(ValueError, match="the weights"):
        live.__setstate__(state)
