"""Latitudes and longitudes give the track that metres would, anywhere on Earth."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyproj
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe

PLANE, R = models.ConstantVelocity(2, 50.0), np.array([[900.0, 500.0], [500.0, 400.0]])
ORIGINS = {"Liverpool": (53.4, -2.9), "the date line": (-16.5, 179.99), "the pole": (89.9, 10.0)}


def journey(origin, speed=300.0, rows=60):
    """Return metres, and the same as fixes by PROJ's own projection."""
    model = Model(PLANE, observe.Normal(R), Gaussian([0, speed, 0, speed], 1.0))
    metres = kalman.simulate(model, rows, 0).observations
    lon, lat = pyproj.Proj(proj="aeqd", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")(*metres.T, inverse=True)
    return metres, np.column_stack([lat, lon])


@pytest.mark.parametrize("speed", [300.0, 40_000.0])
@pytest.mark.parametrize("place", ORIGINS)
def test_fixes_give_the_track_of_their_metres(place, speed):
    (metres, fixes), sensor = journey(ORIGINS[place], speed), observe.LatLon(R, ORIGINS[place])
    fixes[7, 0], metres[7] = np.nan, np.nan
    ours, plain = kalman.smooth(fixes, Model(PLANE, sensor)), kalman.smooth(metres, Model(PLANE, observe.Normal(R)))
    assert_allclose(ours.mean, plain.mean, atol=1e-4)
    assert ours.loglik == pytest.approx(plain.loglik, abs=1e-4)
    assert_allclose(sensor.forward(ours.expected.mean), plain.signal.mean, atol=1e-4)
    assert_allclose(ours.innovation.nis, plain.innovation.nis, rtol=1e-4)
    assert_allclose(ours.diagnose().residuals, plain.diagnose().residuals, atol=1e-5)


def test_spreads_in_degrees_are_those_of_draws():
    _, fixes = journey((60.0, 0.0), 30_000.0)
    ahead = kalman.smooth(fixes, Model(PLANE, observe.LatLon(R))).forecast(1)
    draws = ahead.simulate(40_000, 0)[:, 0]
    assert_allclose(np.cov(draws.T), ahead.innovation.cov[0], rtol=0.04)
    assert_allclose(np.quantile(draws, [0.025, 0.975], axis=0), np.concatenate(ahead.interval()), atol=3e-5)
    low, high = ahead.expected.interval()
    assert_allclose(high - low, 2 * 1.959964 * np.sqrt(np.diagonal(ahead.expected.cov, 0, 1, 2)), rtol=1e-6)


def test_a_track_moved_across_the_date_line_gives_the_same_result_moved():
    _, fixes = journey((66.0, 0.0))
    fixes[20] += 0.01
    moved = np.column_stack([fixes[:, 0], (fixes[:, 1] + 179.8 + 180) % 360 - 180])
    assert np.ptp(moved[:, 1]) > 359
    here, there = (
        kalman.smooth(y, Model(models.ConstantVelocity(2), observe.LatLon(R)), gate=0.9999) for y in (fixes, moved)
    )
    assert here.model.observation.origin == tuple(fixes[0])
    assert list(np.flatnonzero(there.rejected)) == [20]
    assert_allclose((there.expected.mean - here.expected.mean + 1) % 360 - 1, np.tile([0, 179.8], (60, 1)), atol=1e-8)
    assert_allclose(there.innovation.mean, here.innovation.mean, atol=1e-8)
    assert "an outlying fix at row 20" in str(kalman.smooth(moved, there.model).diagnose())


def test_each_of_many_series_has_its_own_origin():
    y, model = np.array([journey(origin)[1] for origin in ORIGINS.values()]), Model(PLANE, observe.LatLon(R))
    many = pickle.loads(pickle.dumps(kalman.smooth(y, model)))
    assert_allclose(many.expected.mean, [kalman.smooth(one, model).expected.mean for one in y])
    assert_allclose(kalman.loglik(y, model), many.loglik)
    assert_allclose(many.forecast(2).expected.mean[1], kalman.smooth(y[1], model).forecast(2).expected.mean)
    assert kalman.fit(y, Model(models.ConstantVelocity(2), model.observation)).model.dynamics.q == pytest.approx(
        50, 0.5
    )
    assert "km east" in many.plot().get_xlabel()
    plt.close("all")


def test_a_stream_and_a_bank_equal_the_filter(tmp_path):
    _, fixes = journey(ORIGINS["the date line"], rows=12)
    model = Model(PLANE, observe.LatLon(R, ORIGINS["the date line"]), Gaussian(np.zeros(4), 1e6))
    whole, live, bank = kalman.filter(fixes, model), kalman.Filter(model), kalman.FilterBank(model)
    ids = bank.add(np.zeros(4))
    for t, z in enumerate(fixes):
        if t:
            live.predict()
            bank.predict()
        assert_allclose([live.distance(z), bank.distance(z)[0, 0]], whole.innovation.nis[t], rtol=1e-5)
        live.update(z)
        bank.update(ids, z)
        kalman.save(live, tmp_path / "live.json")
        live = kalman.load(tmp_path / "live.json")
    assert_allclose([live.mean, bank.mean[0]], whole.mean[[-1, -1]], rtol=1e-9)
    assert_allclose(live.expected.std, whole.expected.std[-1], rtol=1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: kalman.smooth([[53.0, 1.0], [120.0, 53.0]], model), "row 1, y is 120, .* latitude"),
        (lambda model: kalman.Filter(model).step([0.0, 0.0]), "origin="),
        (lambda model: kalman.smooth([[1.0]], Model(models.Level(1.0), model.observation)), "east and north"),
        (lambda model: observe.LatLon(1.0, (100, 0)), "origin must be"),
        (lambda model: kalman.MultipleModels([model, Model(PLANE, observe.LatLon(R, (1, 1)))], 0.9), "one origin"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(Model(PLANE, observe.LatLon(R)))


NEAR = kalman.Gaussian(np.zeros(4), 400.0)
ESTIMATORS = {
    "filter": kalman.Filter,
    "modes": lambda model: kalman.MultipleModels(
        [model, Model(PLANE, model.observation, kalman.Gaussian(np.ones(4), 1.0))], 0.9
    ),
    "particles": lambda model: kalman.ParticleFilter(model, 2000, rng=0),
    "ensemble": lambda model: kalman.EnsembleFilter(model, 200, rng=0),
}


def along_the_seam():
    """Return some metres and their fixes, which fall on both sides of longitude 180."""
    metres = np.column_stack([np.zeros(30), 3.0 * np.arange(30)]) + np.random.default_rng(0).normal(0, 20, (30, 2))
    metres[0] = 0.0
    return metres, observe.LatLon(origin=(10.0, 179.99999)).inverse(metres)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_running_filters_take_the_first_fix_as_their_origin(kind):
    (metres, fixes), sensor = along_the_seam(), observe.LatLon(400.0)
    live, plain = (ESTIMATORS[kind](Model(PLANE, each, NEAR)) for each in (sensor, observe.Normal(400.0)))
    for each in (live, plain):
        each.step([np.nan, np.nan])
    with pytest.raises(ValueError, match="R"):
        live.step([50.0, 50.0], R=-1.0)
    for fix, position in zip(fixes, metres, strict=True):
        live.predict()
        live.update(fix, sensor)
        plain.step(position)
        live = pickle.loads(pickle.dumps(live))
    assert_allclose(live.mean, plain.mean, atol=1e-5)
    assert (live.filters[0] if kind == "modes" else live).model.observation.origin == tuple(fixes[0])


@pytest.mark.parametrize("kind", ["modes", "particles", "ensemble"])
def test_other_estimators_give_degrees_across_the_seam(kind):
    metres, fixes = along_the_seam()
    found, plain = (
        ESTIMATORS[kind](Model(PLANE, sensor, NEAR)).filter(y)
        for sensor, y in ((observe.LatLon(400.0), fixes), (observe.Normal(400.0), metres))
    )
    in_metres = found.model.observation.forward
    assert_allclose(in_metres(found.expected.mean), plain.expected.mean, atol=0.01)
    assert np.abs(found.expected.mean[:, 1]).max() <= 180
    assert_allclose(found.expected.std * [110_608, 109_640], plain.expected.std[:, ::-1], rtol=1e-3)
    assert_allclose(found.innovation.nis, plain.innovation.nis, rtol=1e-3, atol=1e-6)
    for ours, theirs in ((found, plain), (found.forecast(3), plain.forecast(3))):
        (low, high), wanted = ours.interval(), theirs.interval()
        assert_allclose(in_metres(low), wanted[0], atol=0.1)
        assert_allclose(in_metres(high), wanted[1], atol=0.1)
        assert ((low < ours.expected.mean) & (ours.expected.mean < high)).all()


def test_multiple_models_of_fixes_can_be_fitted():
    metres, fixes = along_the_seam()
    found, plain = (
        ESTIMATORS["modes"](Model(PLANE, sensor, NEAR)).smooth(y)
        for sensor, y in ((observe.LatLon(), fixes), (observe.Normal(), metres))
    )
    assert_allclose(found.mean, plain.mean, atol=0.01)


def test_columns_in_the_wrong_order_are_refused():
    table = pd.DataFrame({"Longitude": [1.0, 1.1], "Latitude": [53.0, 53.1]})
    with pytest.raises(ValueError, match="latitude first, but y has 'Longitude' before 'Latitude'"):
        kalman.smooth(table, Model(PLANE, observe.LatLon(R)))
