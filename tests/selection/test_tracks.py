"""What `smooth` does with latitude and longitude, when it has no model."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyproj
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import models, observe

EARTH, SECONDS = pyproj.Geod(ellps="WGS84"), np.arange(0.0, 750, 5)
PATH = np.column_stack([4 * SECONDS - 1500, 500 * np.sin(SECONDS / 150)])
NOISY = PATH + np.random.default_rng(0).normal(0, 10, PATH.shape)


def placed(metres, lat=48.0, lon=11.0):
    east, north = metres.T
    lon, lat, _ = EARTH.fwd(0 * east + lon, 0 * east + lat, np.degrees(np.arctan2(east, north)), np.hypot(east, north))
    return pd.DataFrame({"lat": lat, "lon": lon}, pd.Timestamp("2025-01-01") + pd.to_timedelta(SECONDS, "s"))


def distances(first, second):
    return EARTH.inv(*np.asarray(first).T[::-1], *np.asarray(second).T[::-1])[2]


def is_track(estimate):
    return any(isinstance(sensor, observe.LatLon) for sensor in estimate.model.sensors)


@pytest.mark.parametrize("place", [(48, 11), (-16, 180), (89.999, 30), (-90, 0)])
def test_a_track_is_smoothed_alike_anywhere(place):
    estimate = kalman.smooth(placed(NOISY, *place))
    errors = distances(estimate.signal.mean, placed(PATH, *place))
    assert np.sqrt(np.mean(errors**2)) < 6 and not estimate.rejected.any()
    assert_allclose(errors, distances(kalman.smooth(placed(NOISY)).signal.mean, placed(PATH)), atol=1e-3)
    assert pytest.approx(100, rel=0.2) == estimate.model.observation.R


def test_the_motion_is_that_which_was_drawn():
    walk = np.random.default_rng(1).normal(0, 20, PATH.shape).cumsum(axis=0) + NOISY - PATH
    assert isinstance(kalman.smooth(placed(walk)).model.dynamics, models.Continuous)
    assert isinstance(kalman.smooth(placed(NOISY)).model.dynamics, models.ConstantVelocity)


@pytest.mark.parametrize("metres", [NOISY, NOISY - PATH, NOISY + 900 * (SECONDS % 200 == 100)[:, None]])
def test_its_code_and_its_gate_give_its_result(metres):
    estimate = kalman.smooth(y := placed(metres))
    again = kalman.smooth(y, eval(estimate.choice.code), gate=estimate.choice.gate)
    assert distances(estimate.signal.mean, again.expected.mean).max() < 0.01


@pytest.mark.parametrize("wild", [(48.002, 11.0), (0.0, 0.0)])
def test_wild_fixes_are_left_out(wild):
    y = placed(NOISY)
    y.iloc[[0, 70, 100]] = wild
    estimate = kalman.smooth(y)
    assert np.flatnonzero(estimate.rejected).tolist() == [0, 70, 100] and "gate=" in estimate.choice.words
    assert distances(estimate.signal.mean, placed(PATH)).max() < 25


@pytest.mark.parametrize(
    "names", ["LAT LNG", "Latitude Long", "gps_lat gps_lon", "location-lat location-long", "lat(°N) lon(°E)"]
)
def test_the_usual_names_are_known(names):
    assert is_track(kalman.smooth(placed(NOISY).set_axis(names.split(), axis=1)))


@pytest.mark.parametrize("names", ["y x", "lat_error lon_error", "accel_lat accel_long", "lat gps_lon", "flat along"])
def test_other_names_are_plain_numbers(names):
    assert not is_track(kalman.smooth(placed(NOISY).set_axis(names.split(), axis=1)))


@pytest.mark.parametrize("y", [placed(NOISY).to_numpy(), placed(NOISY) * 1e7, placed(0 * NOISY)])
def test_no_names_or_no_degrees_or_no_motion_make_no_track(y):
    assert not is_track(kalman.smooth(y))


@pytest.mark.parametrize("order", [["lon", "lat"], ["lon", "depth", "lat"], ["depth", "lat", "lon"]])
def test_results_are_in_the_order_of_the_columns(order):
    y = placed(NOISY, -16, 180).assign(depth=np.random.default_rng(2).normal(size=len(PATH)))
    estimate = pickle.loads(pickle.dumps(kalman.smooth(y[order])))
    apart = kalman.smooth(y[["lat", "lon"]]), kalman.smooth(y["depth"])
    for read in (lambda each: each.table(), lambda each: each.forecast(3).table()):
        table = read(estimate)
        assert list(dict.fromkeys(name.split("_")[0] for name in table)) == order
        assert_allclose(table, pd.concat(map(read, apart), axis=1)[table.columns], rtol=1e-12)
    plane = [order.index("lat"), order.index("lon")]
    assert_allclose(estimate.signal.cov[:, plane][..., plane], apart[0].signal.cov)
    assert distances(estimate.simulate(1, 0)[0][:, plane], placed(PATH, -16, 180)).max() < 60
    assert estimate.plot().get_xlabel().startswith("km east")
    plt.close("all")


def test_error_ellipses_are_east_and_north_in_either_order():
    y, R = placed(NOISY), np.tile([[400.0, 50.0], [50.0, 25.0]], (len(PATH), 1, 1))
    estimate = kalman.smooth(y[["lon", "lat"]], R=R)
    assert_allclose(estimate.signal.std[:, ::-1], kalman.smooth(y, estimate.model, R=R).expected.std)


@pytest.mark.parametrize("shared", [True, False])
def test_many_tracks_may_lie_far_apart(shared):
    places = [(48, 11), (-48, -169)]
    y = pd.concat(placed(NOISY, *place).assign(trip=k, depth=NOISY[:, 1]) for k, place in enumerate(places))
    many = kalman.smooth(y[["lon", "lat", "trip", "depth"]], by="trip", shared=shared)
    assert distances(many.signal.mean[:, [1, 0]], pd.concat(placed(PATH, *place) for place in places)).max() < 20
    assert many.plot().get_xlabel().startswith("km east")
    plt.close("all")


def test_two_fixes_come_back_as_they_are():
    y = placed(PATH, -16, 180).iloc[[0, -1]]
    estimate = kalman.smooth(y)
    assert distances(estimate.signal.mean, y).max() < 1e-6 and estimate.signal.std.min() > 0


def test_what_no_track_can_take_is_refused():
    with pytest.raises(ValueError, match="offset= cannot apply to latitude"):
        kalman.smooth(placed(NOISY), offset=1.0)
    with pytest.raises(ValueError, match="17,000 km from its first fix"):
        kalman.smooth(pd.DataFrame({"lat": 0.0, "lon": np.arange(-180.0, 180.0)}))
