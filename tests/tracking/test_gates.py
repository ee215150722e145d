"""`Gate`, and a gate for each sensor."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2

import kalman
from kalman import Gate, Gaussian, Model, models, observe

LEVEL = Model(models.Level(0.001), observe.Normal(1.0), Gaussian(0.0, 1.0))
PAIR = Model(LEVEL.dynamics, [observe.Normal(1.0), observe.Normal(1.01)], LEVEL.prior)
VERBS = [kalman.filter, kalman.smooth]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).clip(-2.2, 2.2)


@pytest.mark.parametrize("verb", VERBS)
def test_a_probability_is_short_for_a_gate(verb):
    y = noise(200) + 30.0 * (np.arange(200) >= 100)
    assert_array_equal(verb(y, LEVEL, gate=Gate(0.999)).mean, verb(y, LEVEL, gate=0.999).mean)


@pytest.mark.parametrize("reopen", [1, 2, 5, 12, 50])
def test_a_filter_follows_a_jump_at_that_reading(reopen):
    found = kalman.filter(noise(200) + 30.0 * (np.arange(200) >= 100), LEVEL, gate=Gate(0.999, reopen))
    assert_array_equal(np.flatnonzero(found.rejected), 100 + np.arange(reopen - 1))
    assert abs(found.mean[-1, 0] - 30) < 0.5


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("burst", [slice(100, 140), slice(260, 300)])
@pytest.mark.parametrize("reopen", [None, 45])
def test_a_shorter_burst_is_no_jump(verb, burst, reopen):
    y = noise(300)
    y[burst] += 30.0
    found = verb(y, LEVEL, gate=Gate(0.999, reopen))
    assert_array_equal(found.rejected, y > 10)
    assert_allclose(found.mean, verb(np.where(y > 10, np.nan, y), LEVEL).mean, atol=1e-10)


def test_a_smoother_puts_a_longer_one_where_it_began_unless_that_is_ruled_out():
    y = noise(300) + 30.0 * (np.arange(300) >= 200)
    found = kalman.smooth(y, LEVEL, gate=Gate(0.999, 45))
    assert not found.rejected.any() and found.mean[199, 0] < 1 < 29 < found.mean[200, 0]
    assert_array_equal(kalman.smooth(y, LEVEL, gate=Gate(0.999, None)).rejected, y > 10)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("gates", "wanted"),
    [([0.99, 0.999999], [(50, 0), (120, 0), (150, 1)]), ([None, Gate(0.99)], [(80, 1), (150, 1)]), ([None, None], [])],
)
def test_each_sensor_has_its_own(verb, gates, wanted):
    y = noise(200, 2)
    y[[50, 80, 120, 150], [0, 1, 0, 1]] = 4.0, 4.0, 9.0, 9.0
    assert chi2.ppf(0.99, 1) < 4.0**2 < chi2.ppf(0.999999, 1)
    found = verb(y, PAIR, gate=gates)
    assert list(map(tuple, np.argwhere(found.rejected))) == wanted
    assert_allclose(found.mean, verb(np.where(found.rejected, np.nan, y), PAIR).mean, atol=1e-10)
    assert found.diagnose() is not None


def test_a_stream_knows_each_sensors_gate_and_keeps_it(tmp_path):
    live = kalman.Filter(PAIR, gate=[None, Gate(0.99, None)])
    for t in range(12):
        for sensor, rejected in zip(PAIR.sensors, (False, True), strict=True):
            live.step(20.0 if rejected else 4.0 * (-1) ** t, observation=sensor)
            assert live.rejected == rejected
        kalman.save(live, tmp_path / "live")
        live = pickle.loads(pickle.dumps(kalman.load(tmp_path / "live")))
        assert live.gate == (None, Gate(0.99, None))
    with pytest.raises(ValueError, match="which is this observation"):
        live.update(0.0, observe.Normal(4.0))


def test_a_fit_and_many_series_take_them():
    y = noise(3, 150, 2)
    y[:, ::10, 1] = 50.0
    unknown = Model(LEVEL.dynamics, [observe.Normal(1.0), observe.Normal()], LEVEL.prior)
    assert_allclose(kalman.fit(y[0], unknown, gate=[None, 0.999]).model.sensors[1].R, 1.0, rtol=0.25)
    assert_array_equal(kalman.filter(y, PAIR, gate=[None, 0.999]).rejected, y == 50.0)


@pytest.mark.parametrize("sensor", [observe.RangeBearing([1.0, 1e-4]), observe.Normal(1.0, H=lambda x: x[::2])])
def test_a_bank_gates_functions_and_readings_with_their_own_noise(sensor):
    model = Model(models.ConstantVelocity(2, 0.01), sensor, Gaussian([100.0, 0.0, 0.0, 0.0], 1.0))
    bank, live = kalman.FilterBank(model, gate=Gate(0.999, 3)), kalman.Filter(model, gate=Gate(0.999, 3))
    ids = bank.add(model.prior.mean)
    for t, z in enumerate([[100.0, 0.0]] * 8 + [[160.0, 0.0]] * 5):
        rows = {"R": [2.0, 1e-3]} if t % 2 else {}
        live.update(z, **rows)
        assert len(bank.update(ids, z, **rows)) == live.rejected == (t in (8, 9))
        assert_allclose(bank.mean[0], live.mean, atol=1e-10)
        bank = bank.copy()
        bank.predict()
        live.predict()


@pytest.mark.parametrize(
    ("gate", "message"),
    [(lambda: Gate(5), "probability"), (lambda: Gate(0.9, 0), "reopen"), (lambda: [0.9], "each of the 2 sensor")],
)
def test_bad_gates_are_explained(gate, message):
    with pytest.raises(ValueError, match=message):
        kalman.filter(noise(5, 2), PAIR, gate=gate())
