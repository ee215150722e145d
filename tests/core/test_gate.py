"""Gates, on simulations in which the truth and the bad readings are known."""

import numpy as np
import pytest
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference.system import system_of

ROWS, GATE = 200, 0.999
CORRELATED = np.array([[1.0, 0.9], [0.9, 1.0]])
ONE = np.array([[1.0, 0.0]])


def wander(rng, columns=1):
    return rng.normal(0, 0.1, (ROWS, columns)).cumsum(axis=0).cumsum(axis=0)


def level(rng):
    truth = rng.normal(0, 0.3, (ROWS, 1)).cumsum(axis=0)
    return Model(models.Level(0.09), observe.Normal(1.0)), truth, truth + rng.normal(size=truth.shape), {}


def velocity(rng):
    truth = wander(rng)
    return Model(models.ConstantVelocity(1, 0.01), observe.Normal(1.0)), truth, truth + rng.normal(size=truth.shape), {}


def correlated(rng):
    truth, noise = wander(rng, 2), rng.multivariate_normal([0, 0], CORRELATED, ROWS)
    return Model(models.ConstantVelocity(2, 0.01), observe.Normal(CORRELATED)), truth, truth + noise, {}


def two_sensors(rng):
    truth, sensors = wander(rng), [observe.Normal(1.0, H=ONE), observe.Normal(4.0, H=ONE)]
    y = truth + rng.normal(size=(ROWS, 2)) * [1, 2]
    y[1::2, 1] = np.nan
    return Model(models.ConstantVelocity(1, 0.01), sensors), truth, y, {}


def uneven(rng):
    steps = rng.exponential(size=(ROWS, 1))
    truth = (rng.normal(0, 0.3, (ROWS, 1)) * np.sqrt(steps)).cumsum(axis=0)
    y = truth + rng.normal(size=truth.shape)
    return Model(models.Level(0.09), observe.Normal(1.0)), truth, y, {"times": steps.cumsum()}


def nonlinear(rng):
    truth, sensor = level(rng)[1], observe.Normal(1.0, H=lambda x: x + 0.3 * np.sin(x / 3))
    y = sensor.H(truth) + rng.normal(size=truth.shape)
    return Model(models.Level(0.09), sensor, Gaussian(0.0, 1e4)), truth, y, {}


def counts(rng):
    truth = 2 + rng.normal(0, 0.03, (ROWS, 1)).cumsum(axis=0)
    return Model(models.Level(0.0009), observe.Poisson()), truth, rng.poisson(np.exp(truth)).astype(float), {}


FAULTS = {
    "first": ([0], []),
    "second": ([1], []),
    "first three": ([0, 1, 2], []),
    "after a gap": ([120], range(70, 120)),
    "burst": (range(80, 105), []),
    "late burst": (range(178, 192), []),
    "last two": ([198, 199], []),
    "scattered": (range(5, ROWS, 9), []),
}


def error(run, truth):
    """The root mean square error of the first state."""
    return np.sqrt(np.mean((run.mean[:, 0] - truth[:, 0]) ** 2))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("case", [level, velocity, correlated, two_sensors, uneven, nonlinear, counts])
def test_the_smoother_does_as_well_as_one_told_which_readings_are_bad(case, fault):
    bad, gap = map(list, FAULTS[fault])
    for seed in range(3):
        model, truth, y, keywords = case(np.random.default_rng(seed))
        y[gap] = np.nan
        told = y.copy()
        told[bad, : 2 if case is correlated else 1] = np.nan
        y[bad, 0] += 70
        run = kalman.smooth(y, model, gate=GATE, **keywords)
        rejected = run.rejected.reshape(ROWS, -1)
        assert rejected[bad, 0].all() and rejected.any(axis=1).sum() <= len(bad) + 3
        assert error(run, truth) < 1.2 * error(kalman.smooth(told, model, **keywords), truth)


@pytest.mark.parametrize("row", [10, 100, 192])
@pytest.mark.parametrize("size", [25, 1e5])
@pytest.mark.parametrize("case", [level, velocity, correlated, two_sensors, uneven])
def test_a_lasting_jump_is_put_where_it_began(case, size, row):
    for seed in range(3):
        model, truth, y, keywords = case(np.random.default_rng(seed))
        shift = size * (np.arange(ROWS) >= row)[:, None]
        run = kalman.smooth(y + shift, model, gate=GATE, **keywords)
        assert np.abs(run.mean[:, :1] - truth[:, :1] - shift).max() < 3.5
        assert run.rejected.reshape(ROWS, -1).any(axis=1).sum() <= 3


def test_a_lasting_jump_in_counts():
    rates = np.repeat([4.0, 90.0], 70)
    run = kalman.smooth(
        np.random.default_rng(0).poisson(rates), Model(models.Level(1e-4), observe.Poisson()), gate=GATE
    )
    assert np.abs(run.mean[:, 0] - np.log(rates)).max() < 0.25


@pytest.mark.parametrize("turn", [2, 30])
def test_a_sharp_turn_is_followed(turn):
    for seed in range(5):
        model, truth, y, _ = velocity(np.random.default_rng(seed))
        shift = turn * np.maximum(np.arange(ROWS) - 90, 0)[:, None]
        run = kalman.smooth(y + shift, model, gate=GATE)
        assert error(run, truth + shift) < 0.6 and run.rejected.sum() <= 3


def test_a_bad_first_reading_of_a_season():
    truth = np.tile([3.0, -1.0, 4.0, -6.0, 2.0, 0.0, -2.0], 12)
    y = truth + np.random.default_rng(0).normal(size=len(truth))
    y[3] += 60
    run = kalman.smooth(y, Model(models.Level(0.01) + models.Seasonal(7, 1e-4), observe.Normal(1.0)), gate=GATE)
    assert np.flatnonzero(run.rejected).tolist() == [3]


def seasons(seed, is_long):
    """A trend and a season with no prior: monthly effects, or three harmonics of a weekly year with an early gap."""
    rng, t = np.random.default_rng(seed), np.arange(ROWS)
    if is_long:
        dynamics = models.Trend(0.01, 1e-7) + models.Seasonal(52, 1e-5, harmonics=3)
        truth = 3 * np.sin(2 * np.pi * t / 52) + np.cos(4 * np.pi * t / 52)
    else:
        dynamics, truth = models.Trend(0.01, 0.0) + models.Seasonal(12, 1e-4), rng.normal(0, 3, 12)[t % 12]
    truth += 100 + 0.05 * t + rng.normal(0, 0.1, ROWS).cumsum()
    y = truth + rng.normal(0, 0.3, ROWS)
    y[22 : 28 if is_long else 22] = np.nan
    return Model(dynamics, observe.Normal(0.09)), truth, y


@pytest.mark.parametrize("row", [0, 1, 4, 11])
@pytest.mark.parametrize("is_long", [False, True])
def test_the_smoother_suspects_every_reading_that_could_not_be_checked(is_long, row):
    for seed in range(3):
        model, truth, y = seasons(seed, is_long)
        y[row] += 200
        gated = kalman.smooth(y, model, gate=GATE)
        assert gated.rejected[row] and gated.rejected.sum() <= 3
        for run in gated, kalman.smooth(y, Model(model.dynamics, observe.StudentT(4.0, 0.3))):
            assert np.abs(run.signal.mean.ravel() - truth).max() < 2


@pytest.mark.parametrize("size", [15, -500, 1e5])
@pytest.mark.parametrize("row", [0, 3, 8, 12, 19, 28])
def test_a_filter_does_not_extrapolate_from_a_barely_determined_season(row, size):
    for seed in range(3):
        model, truth, y = seasons(seed, is_long=True)
        y[row] += size
        errors = np.abs(kalman.filter(y, model, gate=GATE).signal.mean.ravel() - truth)
        assert errors[~np.isnan(y)].max() < 2 * abs(size) and errors[90:].max() < 1.5


@pytest.mark.parametrize("period", [15, 30])
def test_frequent_outliers_do_not_keep_a_season_undetermined(period):
    model, truth, y = seasons(0, is_long=True)
    y[::period] -= 500
    assert np.abs(kalman.filter(y, model, gate=GATE).signal.mean.ravel() - truth)[90:].max() < 1.5


@pytest.mark.parametrize("faulty", [0, 2])
@pytest.mark.parametrize("arrival", ["together", "in turn", "in separate updates"])
def test_a_faulty_sensor_does_not_overrule_good_ones(arrival, faulty):
    gains = np.array([1.0, 2.0, -0.5])
    sensors = [observe.Normal(1.0, H=gain * ONE) for gain in gains]
    rng, model = np.random.default_rng(3), Model(models.ConstantVelocity(1, 0.01), sensors)
    truth = wander(rng)
    y = truth * gains + rng.normal(size=(ROWS, 3))
    y[80:, faulty] += 90
    if arrival == "in turn":
        y[np.arange(ROWS)[:, None] % 3 != np.arange(3)] = np.nan
    if arrival == "in separate updates":
        live, track = kalman.Filter(Model(model.dynamics, sensors[0]), gate=GATE), []
        for readings in y:
            live.predict()
            for z, sensor in zip(readings, sensors, strict=True):
                live.update(z, sensor)
            track.append(live.mean[0])
    else:
        track = kalman.filter(y, model, gate=GATE).mean[:, 0]
    y[80:, faulty] = np.nan
    assert np.abs(track - kalman.filter(y, model).mean[:, 0])[80:].max() < 1.5


def test_sensors_that_read_different_sums_outvote_a_faulty_one():
    H = np.array([[1.0, 0.0], [0.6, 0.8], [-0.6, 0.8], [0.0, 1.0]])
    model = Model(models.Linear(np.eye(2), 0.01), [observe.Normal(1.0, H=h[None]) for h in H])
    y = np.random.default_rng(1).normal(size=(ROWS, 4))
    y[60:, 1] += 50
    assert np.abs(kalman.filter(y, model, gate=GATE).mean[60:]).max() < 1.5


def test_a_sensor_too_coarse_to_see_a_jump_does_not_forbid_it():
    truth = 30.0 * (np.arange(ROWS) >= 60)[:, None]
    y = truth + np.random.default_rng(0).normal(size=(ROWS, 2)) * [1, 100]
    run = kalman.filter(y, Model(models.Level(0.01), [observe.Normal(1.0), observe.Normal(1e4)]), gate=GATE)
    assert np.abs(run.mean - truth)[64:].max() < 3


def test_the_verdict_is_that_of_leaving_each_reading_out():
    model, _, y, _ = correlated(np.random.default_rng(7))
    y = y[:60]
    y[[0, 17, 40]] += [[30, 0], [1.5, -1.5], [0, 9]]  # The second is improbable only because of the correlation.
    rejected = kalman.smooth(y, model, gate=GATE).rejected
    for t in range(len(y)):
        others = kalman.smooth(np.where((rejected | (np.arange(len(y)) == t))[:, None], np.nan, y), model)
        residual = y[t] - others.mean[t, ::2]
        nis = residual @ np.linalg.solve(others.cov[t, ::2, ::2] + CORRELATED, residual)
        assert rejected[t] == (nis > stats.chi2.ppf(GATE, 2))
    assert rejected[[0, 17, 40]].all()


def test_clean_data_lose_the_share_that_the_gate_says():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, 30_000).cumsum() + rng.normal(size=30_000)
    run = kalman.smooth(y, Model(models.Level(0.09), observe.Normal(1.0)), gate=0.99)
    assert run.rejected.mean() == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("stiffness", [10, 100])
def test_dynamics_that_are_too_stiff_do_not_lose_the_track(stiffness):
    for seed in range(5):
        _, truth, y, _ = velocity(np.random.default_rng(seed))
        model = Model(models.ConstantVelocity(1, 0.01 / stiffness), observe.Normal(1.0))
        assert error(kalman.smooth(y, model, gate=GATE), truth) < 1.5 * error(kalman.smooth(y, model), truth)


@pytest.mark.parametrize("size", [40, 1e6])
@pytest.mark.parametrize("case", [level, velocity, correlated, two_sensors])
def test_a_filter_recovers_from_a_bad_first_fix(case, size):
    for seed in range(5):
        model, truth, y, _ = case(np.random.default_rng(seed))
        y[0, 0] += size
        assert np.abs(kalman.filter(y, model, gate=GATE).mean[7:, 0] - truth[7:, 0]).max() < 4


@pytest.mark.parametrize("fault", ["first", "after a gap", "burst", "jump"])
@pytest.mark.parametrize("case", [level, velocity])
def test_heavy_tails_need_no_gate(case, fault):
    for seed in range(3):
        model, truth, y, _ = case(np.random.default_rng(seed))
        bad, gap = map(list, FAULTS.get(fault, ([], [])))
        y[gap] = np.nan
        told = y.copy()
        told[bad], y[bad] = np.nan, y[bad] + 300
        shift = 300 * (fault == "jump") * (np.arange(ROWS) >= 90)[:, None]
        run = kalman.smooth(y + shift, Model(model.dynamics, observe.StudentT(4.0, 1.0)))
        assert error(run, truth + shift) < 1.4 * error(kalman.smooth(told, model), truth)


@pytest.mark.parametrize("size", [70, 1e7])
@pytest.mark.parametrize("fault", ["first", "after a gap", "burst", "scattered"])
@pytest.mark.parametrize(("case", "dynamics"), [(level, models.Level()), (velocity, models.ConstantVelocity(1))])
def test_fit_leaves_out_the_bad_readings(case, dynamics, fault, size):
    y, model = case(np.random.default_rng(1))[2], Model(dynamics, observe.Normal())
    bad, gap = map(list, FAULTS[fault])
    y[gap] = np.nan
    told = y.copy()
    told[bad], y[bad] = np.nan, y[bad] + size
    assert kalman.fit(y, model, gate=0.9999).params == pytest.approx(kalman.fit(told, model).params, rel=1e-3)


@pytest.mark.parametrize("size", [40, 1e7])
@pytest.mark.parametrize(("observation", "gate"), [(observe.Normal(), 0.9999), (observe.StudentT(8.0), None)])
def test_fit_does_not_take_a_jump_for_noise(observation, gate, size):
    step = 1.0 * (np.arange(ROWS) >= 120)[:, None]
    y = level(np.random.default_rng(2))[2] + size * step
    told = kalman.fit(y - (size - 1) * step, Model(models.Level() + models.Regression(1), observation), X=step)
    assert kalman.fit(y, Model(models.Level(), observation), gate=gate).params == pytest.approx(told.params, rel=0.02)


@pytest.mark.parametrize("case", [level, velocity, correlated])
def test_a_long_burst_is_not_taken_for_two_jumps(case):
    for seed in range(8):
        model, _, y, _ = case(np.random.default_rng(seed))
        y[80:108, 0] += 30
        assert kalman.smooth(y, model, gate=GATE).rejected[80:108].all()


@pytest.mark.parametrize("wild", [1e6, 1e9, 1e12, 1e15])
def test_a_gate_rejects_a_count_of_any_size(wild):
    y = np.random.default_rng(0).poisson(7, (200, 30)).astype(float)
    y[:, 20] = wild
    model = Model(models.Level(0.01), observe.Poisson())
    assert all(kalman.filter(series, model, gate=0.999).rejected[20] for series in y)


@pytest.mark.parametrize("shift", [(0, 0), (0, 50), (40, -30)])
def test_sensors_that_come_one_at_a_time_outvote_a_faulty_one_and_follow_a_jump(shift):
    """No two read the same quantity. Either the second goes wrong, or the state jumps where one of them cannot see."""
    H, rng = np.array([[1, 0], [0.6, 0.8], [-0.6, 0.8], [0, 1]]), np.random.default_rng(0)
    sensors = [observe.Normal(1.0, H=h) for h in H]
    live = kalman.Filter(Model(models.Linear(np.eye(2), 0.01), sensors[0], Gaussian([0, 0], 1.0)), gate=GATE)
    for t in range(120):
        live.predict()
        errors = (H @ shift if any(shift) else [0, 50, 0, 0]) if t >= 60 else np.zeros(4)
        for sensor, z in zip(sensors, errors + rng.normal(size=4), strict=True):
            live.update(z, sensor)
        if t >= 75:
            assert np.abs(live.mean - shift).max() < 2


def test_a_model_keeps_nothing_for_each_gate_that_it_meets():
    model = Model(models.Level(0.0), observe.Normal(1.0), Gaussian(0.0, 0.0))
    for probability in np.linspace(0.9, 0.99, 20):
        rejected = kalman.filter([2.0], model, gate=probability).rejected
        assert rejected[0] == (stats.chi2.cdf(4.0, 1) > probability)
    assert len(system_of(model).measurement({}, 1)._layouts) == 1
