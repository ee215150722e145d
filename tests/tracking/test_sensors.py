"""A radar equals the function that a user would write, and heavy-tailed fixes may each have their own scale."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

PLANE, PRIOR, R = models.ConstantVelocity(2, 0.01), Gaussian([-20, 0, 5, -0.8], [1, 0.1, 1, 0.1]), [0.25, 1e-3]
RADAR = Model(PLANE, observe.RangeBearing(R, at=(3, 1)), PRIOR)


def seen_from(x, place):
    return np.array([np.hypot(x[0] - place[0], x[2] - place[1]), np.arctan2(x[2] - place[1], x[0] - place[0])])


BY_HAND = Model(PLANE, observe.Normal(R, H=seen_from, angles=[1]), PRIOR)
FIXED, MOVING = np.tile([3.0, 1.0], (40, 1)), np.column_stack([np.arange(40) / 4, np.ones(40)])


@pytest.mark.parametrize("method", [None, "extended", "iterated", "cubature"])
@pytest.mark.parametrize("context", [None, MOVING], ids=["fixed", "moving"])
def test_a_radar_equals_its_function_as_the_bearing_wraps(method, context):
    places = FIXED if context is None else context
    y = kalman.simulate(BY_HAND, 40, 0, context=places).observations
    assert np.ptp(y[:, 1]) > 6
    assert_allclose(kalman.simulate(RADAR, 40, 0, context=context).observations, y, rtol=1e-10)
    for verb in (kalman.filter, kalman.smooth):
        ours, theirs = verb(y, RADAR, method=method, context=context), verb(y, BY_HAND, method=method, context=places)
        assert_allclose(ours.mean, theirs.mean, atol=1e-6)
        assert_allclose(ours.signal.std, theirs.signal.std, rtol=1e-6)


def test_a_radar_streams_is_saved_and_works_in_the_other_verbs(tmp_path):
    y = kalman.simulate(RADAR, 40, 0).observations
    whole, live, bank = kalman.filter(y, RADAR), kalman.Filter(RADAR), kalman.FilterBank(RADAR)
    ids = bank.add(PRIOR.mean)
    for t, z in enumerate(y):
        live.step(z)
        if t:
            bank.predict()
        bank.update(ids, z)
        kalman.save(live, tmp_path / "live.json")
        live = pickle.loads(pickle.dumps(kalman.load(tmp_path / "live.json")))
    assert_allclose([live.mean, bank.mean[0]], whole.mean[[-1, -1]], rtol=1e-9)
    assert kalman.check(RADAR).problems == []
    particles = kalman.ParticleFilter(RADAR, 5000, rng=0).filter(y)
    assert (np.abs(particles.mean - whole.mean) < whole.std).all()
    fit = kalman.fit(y, Model(PLANE, observe.RangeBearing(at=(3, 1)), PRIOR))
    assert_allclose(fit.model.observation.R, R, rtol=0.6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: observe.RangeBearing(R, at=MOVING), "context="),
        (lambda: kalman.filter(FIXED, Model(models.Level(1.0), RADAR.observation, Gaussian(0, 1))), r"\(x, y\)"),
        (lambda: kalman.filter(FIXED, RADAR, context=np.ones(40)), "context must be"),
        (lambda: kalman.filter(FIXED[:, 0], RADAR), "2"),
        (lambda: kalman.filter([1.0], Model(models.Level(1.0), observe.StudentT()), scale=[0.0]), "above zero"),
        (lambda: kalman.filter([1.0], Model(models.Level(1.0), observe.Normal(1.0)), scale=[1.0]), "nothing in this"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_each_fix_may_have_its_own_scale():
    rng = np.random.default_rng(0)
    scale, level = rng.uniform(0.2, 3, 200), rng.normal(0, 0.3, 200).cumsum()
    y, model = level + scale * rng.normal(size=200), Model(models.Level(0.09), observe.StudentT(1e8))
    gaussian = Model(models.Level(0.09), observe.Normal())
    for verb in (kalman.filter, kalman.smooth):
        assert_allclose(verb(y, model, scale=scale).mean, verb(y, gaussian, R=scale**2).mean, atol=1e-5)
    fits = [
        kalman.fit(y, Model(models.Level(), sensor), **rows).params["level.q"]
        for sensor, rows in [(model.observation, {"scale": scale}), (observe.Normal(), {"R": scale**2})]
    ]
    assert fits[0] == pytest.approx(fits[1], rel=1e-3)
    robust = Model(models.Level(0.09), observe.StudentT(4, 1.0))
    live = kalman.Filter(robust)
    for z, size in zip(y, scale, strict=True):
        live.step(z, scale=size)
    assert_allclose(live.mean, kalman.filter(y, robust, scale=scale).mean[-1], rtol=1e-9)
    with pytest.raises(ValueError, match="no scale of its own"):
        kalman.smooth(y, model, scale=scale).forecast(2).interval()
