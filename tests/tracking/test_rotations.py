"""Rotations as states, against scipy's rotations and a multiplicative filter in plain NumPy."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

import kalman
from kalman import Gaussian, Model, angles, models, observe

DT, Q_GYRO, Q_BIAS = 0.02, 1e-4, 1e-6
GRAVITY, FIELD = np.array([0.0, 0.0, 9.81]), np.array([0.3, 0.1, -0.4])
SENSORS = [observe.Direction(GRAVITY, 0.25), observe.Direction(FIELD, 0.002)]
START = np.array([0.4, -2.0, 1.1])
PRIOR = Gaussian([*START, 0, 0, 0], [0.01] * 3 + [4e-4] * 3)
MODEL = Model(models.Attitude(Q_GYRO, Q_BIAS), SENSORS, PRIOR)
METHODS = [None, "extended", "iterated", "unscented", "cubature"]


def tumbling(rows, seed, spread=0.1):
    """Return the true states, the readings and the call's keywords, for a body that turns through every orientation."""
    rng, t = np.random.default_rng(seed), DT * np.arange(rows)
    rates = 3 * np.sin(np.outer(t, rng.uniform(0.3, 1.5, 3)) + rng.uniform(0, 6, 3))
    bias = rng.normal(0, 0.02, 3) + np.cumsum(rng.normal(0, np.sqrt(Q_BIAS * DT), (rows, 3)), axis=0)
    path = [Rotation.from_rotvec(START) * Rotation.from_rotvec(rng.normal(0, spread, 3))]
    for turn in Rotation.from_rotvec(rates[1:] * DT):
        path.append(path[-1] * turn)
    path = Rotation.concatenate(path)
    y = np.hstack([path.inv().apply(v) + rng.normal(0, s, (rows, 3)) for v, s in ((GRAVITY, 0.5), (FIELD, 0.002**0.5))])
    gyro = rates + bias + rng.normal(0, np.sqrt(Q_GYRO / DT), (rows, 3))
    return np.hstack([path.as_rotvec(), bias]), y, {"u": gyro, "times": t}


def errors(truth, mean):
    turn = Rotation.from_rotvec(np.array(mean[..., :3])).inv() * Rotation.from_rotvec(np.array(truth[..., :3]))
    return np.concatenate([turn.as_rotvec(), truth[..., 3:] - mean[..., 3:]], axis=-1)


def nees(truth, mean, cov):
    error = errors(truth, mean)
    return np.einsum("ti,ti->t", error, np.linalg.solve(cov, error[..., None])[..., 0])


def skew(v):
    return np.cross(np.eye(3), v)


def multiplicative(y, u):
    """The filter, and the Rauch-Tung-Striebel smoother, on an error state."""
    rotation, bias, P = Rotation.from_rotvec(START), np.zeros(3), PRIOR.cov
    Q = np.kron(
        [[Q_GYRO * DT + Q_BIAS * DT**3 / 3, -Q_BIAS * DT**2 / 2], [-Q_BIAS * DT**2 / 2, Q_BIAS * DT]], np.eye(3)
    )
    R, means, covs, links = np.diag([0.25] * 3 + [0.002] * 3), [], [], []
    nodes, weights = np.polynomial.legendre.leggauss(6)
    for t, reading in enumerate(y):
        if t:
            turn = (u[t] - bias) * DT
            average = np.tensordot(weights / 2, Rotation.from_rotvec(-np.outer((nodes + 1) / 2, turn)).as_matrix(), 1)
            F = np.block([[Rotation.from_rotvec(-turn).as_matrix(), -DT * average], [np.zeros((3, 3)), np.eye(3)]])
            links.append(P @ F.T)
            rotation, P = rotation * Rotation.from_rotvec(turn), F @ P @ F.T + Q
        expected = rotation.inv().apply([GRAVITY, FIELD])
        H = np.hstack([np.vstack([skew(v) for v in expected]), np.zeros((6, 3))])
        gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        change = gain @ (reading - expected.ravel())
        carry = block_diag(Rotation.from_rotvec(-change[:3]).as_matrix(), np.eye(3))
        if t:
            links[-1] = links[-1] @ np.linalg.inv(P), change, carry
        rotation, bias = rotation * Rotation.from_rotvec(change[:3]), bias + change[3:]
        P = carry @ (P - gain @ H @ P) @ carry.T
        means.append([*rotation.as_rotvec(), *bias])
        covs.append(P)
    means, shifts = np.array(means), [np.zeros(6)]
    for link, change, carry in links[::-1]:
        shifts.insert(0, link @ (change + carry.T @ shifts[0]))
    shifts = np.array(shifts)
    turned = Rotation.from_rotvec(means[:, :3]) * Rotation.from_rotvec(shifts[:, :3])
    return means, np.array(covs), np.hstack([turned.as_rotvec(), means[:, 3:] + shifts[:, 3:]])


@pytest.mark.parametrize("length", [0.0, 1e-9, 0.06, 0.064, 1.0, 3.1, 5.0, 20.0])
def test_the_arithmetic_is_scipys(length):
    rng, marks = np.random.default_rng(0), angles.marks_of(5, [4], [1], "it")
    anchors, steps = rng.normal(0, 2, (2, 50, 5))
    steps[:, 1:4] *= length / np.linalg.norm(steps[:, 1:4], axis=1, keepdims=True)
    turn = Rotation.from_rotvec(steps[:, 1:4])
    moved = angles.displaced(anchors, steps, marks)
    wanted = (Rotation.from_rotvec(anchors[:, 1:4]) * turn).as_rotvec()
    assert_allclose(angles.wrapped(moved, marks)[:, 1:4], wanted, atol=1e-13)
    assert_allclose(angles.difference(moved, anchors, marks), angles.wrapped(steps, marks), atol=1e-13)
    assert_allclose(angles.wrapped(steps, marks)[:, 1:4], turn.as_rotvec(), atol=1e-13)


def test_the_extended_filter_and_its_smoother_are_the_multiplicative_ones():
    _, y, call = tumbling(200, 0)
    means, covs, smoothed = multiplicative(y, call["u"])
    found = kalman.filter(y, MODEL, method="extended", **call)
    assert np.linalg.norm(means[:, :3], axis=1).max() > 3.1
    assert_allclose(found.mean, means, atol=1e-10)
    assert_allclose(found.cov, covs, atol=1e-13)
    assert_allclose(kalman.smooth(y, MODEL, method="extended", **call).mean, smoothed, atol=1e-9)


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("method", METHODS)
def test_errors_match_the_covariances_through_every_orientation(verb, method):
    each = []
    for seed in range(12):
        truth, y, call = tumbling(300, seed)
        found = verb(y, MODEL, method=method, **call)
        each.append(nees(truth, found.mean, found.cov).mean())
        assert np.linalg.norm(found.mean[:, :3], axis=1).max() <= np.pi
    assert 4.5 < np.mean(each) < 7.5


@pytest.mark.parametrize("method", METHODS)
def test_gravity_alone_never_makes_the_heading_seem_known(method):
    truth, y, call = tumbling(1500, 3)
    found = kalman.filter(
        y[:, :3], Model(MODEL.dynamics, SENSORS[0], Gaussian(PRIOR.mean, [0.3] * 3 + [4e-4] * 3)), method=method, **call
    )
    up = Rotation.from_rotvec(found.mean[:, :3]).inv().apply([0, 0, 1])
    heading = np.einsum("ti,tij,tj->t", up, found.cov[:, :3, :3], up)
    assert heading.min() > 0.27
    true_up = Rotation.from_rotvec(truth[:, :3]).inv().apply([0, 0, 1])
    assert np.degrees(np.linalg.norm(up - true_up, axis=1)[100:].mean()) < 0.8


@pytest.mark.parametrize("seed", range(6))
def test_the_default_finds_any_orientation_from_a_vague_prior(seed):
    truth, y, call = tumbling(200, seed, spread=5.0)
    model = Model(MODEL.dynamics, SENSORS, Gaussian(np.zeros(6), [10.0] * 3 + [4e-4] * 3))
    for verb, first in ((kalman.filter, 50), (kalman.smooth, 0)):
        found = verb(y, model, **call)
        assert nees(truth, found.mean, found.cov)[first:].mean() < 15


def own_f(x, dt, u):
    turned = Rotation.from_rotvec(x[1:4]) * Rotation.from_rotvec((u - x[4:]) * dt)
    return np.r_[x[0], turned.as_rotvec(), x[4:]]


def own_h(x):
    return Rotation.from_rotvec(x[1:4]).inv().apply([GRAVITY, FIELD]).ravel()


@pytest.mark.parametrize("method", ["extended", "iterated"])
def test_a_users_own_functions_give_the_built_in_result(method):
    _, y, call = tumbling(25, 1)
    Q = block_diag(0.0, MODEL.dynamics.transition(DT)[1])
    prior = Gaussian([7.0, *PRIOR.mean], block_diag(1.0, PRIOR.cov))
    own = Model(models.Nonlinear(own_f, Q, rotations=[1]), observe.Normal([0.25] * 3 + [0.002] * 3, H=own_h), prior)
    found, wanted = (kalman.smooth(y, model, method=method, **call) for model in (own, MODEL))
    assert_allclose(found.mean[:, 1:], wanted.mean, atol=1e-7)
    assert_allclose(found.cov[:, 1:, 1:], wanted.cov, atol=1e-9)


def test_check_takes_jacobians_in_the_bodys_frame():
    for u in ([0.0, 0.0, 0.001], [1.0, -0.5, 0.3]):
        assert kalman.check(MODEL, u=u).ok
    wrong = models.Nonlinear(own_f, 1e-4, lambda x, dt, u: np.eye(7), rotations=[1])
    report = kalman.check(Model(wrong, observe.Normal(1.0), Gaussian(np.ones(7), 0.1)), u=[1.0, 0.0, 0.0])
    assert "jacobian disagrees" in str(report)


@pytest.mark.parametrize("gate", [None, 0.9999])
def test_a_linear_sensor_reads_a_rotation_with_noise_in_the_bodys_frame(gate):
    truth, _, call = tumbling(600, 2)
    std = np.array([0.01, 0.05, 0.1])
    noise = Rotation.from_rotvec(np.random.default_rng(0).normal(0, std, (600, 3)))
    y = (Rotation.from_rotvec(truth[:, :3]) * noise).as_rotvec()
    model = Model(MODEL.dynamics, observe.Normal(std**2), PRIOR)
    found = kalman.smooth(y, model, gate=gate, **call)
    assert 2.7 < found.innovation.nis.mean() < 3.3 and found.rejected.sum() <= 1
    assert np.abs(errors(truth, found.mean)[:, :3]).max() < 0.05
    live, bank = kalman.Filter(model), kalman.FilterBank(model)
    bank.add(PRIOR.mean)
    assert_allclose(bank.distance(y[:40])[0], live.distance(y[:40]))
    live.step(y[0])
    assert_allclose(live.innovation.mean, errors(y[0], START), atol=1e-13)


def test_streams_banks_and_pure_steps_equal_the_batch(tmp_path):
    _, y, call = tumbling(60, 4)
    y[10:20, 3:] = np.nan
    wanted, smoothed = kalman.filter(y, MODEL, **call), kalman.smooth(y, MODEL, **call)
    live, bank = kalman.FixedLagSmoother(MODEL, 5), kalman.FilterBank(MODEL)
    ids, belief = bank.add(PRIOR.mean), Gaussian(PRIOR.mean, PRIOR.cov, rotations=[0])
    for t, (reading, u) in enumerate(zip(y, call["u"], strict=True)):
        live.step(reading, DT, u)
        if t:
            bank.predict(DT, u)
            belief = kalman.predict(belief, MODEL.dynamics, u=u, dt=DT)
        bank.update(ids, reading)
        belief = kalman.update(belief, reading, SENSORS)
        if t == 30:
            for name, thing in (("live", live), ("belief", belief)):
                kalman.save(thing, tmp_path / name)
            live, belief = kalman.load(tmp_path / "live"), kalman.load(tmp_path / "belief")
            bank, belief = pickle.loads(pickle.dumps((bank, belief)))
    for mean, cov in ((live.mean, live.cov), (bank.mean[0], bank.cov[0]), (belief.mean, belief.cov)):
        assert_allclose(mean, wanted.mean[-1], atol=1e-10)
        assert_allclose(cov, wanted.cov[-1], atol=1e-12)
    assert_allclose(live.smoothed.mean, smoothed.mean[-6], atol=1e-10)


def test_draws_have_the_reported_covariance():
    _, y, call = tumbling(80, 5)
    found = kalman.smooth(y, MODEL, **call)
    paths = found.sample(300, 0)
    assert 5.6 < np.mean([nees(path, found.mean, found.cov) for path in paths]) < 6.4
    belief = Gaussian([0.0, 3.0, 0.5], [1e-4, 0.01, 0.04], rotations=[0])
    draws = belief.sample(4000, 0)
    assert_allclose(errors(draws, np.tile(belief.mean, (4000, 1))).std(axis=0), belief.std, rtol=0.05)
    assert_allclose(belief.logpdf(draws).mean(), belief.logpdf(belief.mean) - 1.5, atol=0.1)
    states, readings = kalman.simulate(MODEL, rng=0, **call)
    assert 3 < kalman.filter(readings, MODEL, **call).diagnose(states).nees.mean() < 10


@pytest.mark.parametrize("kind", [kalman.ParticleFilter, kalman.EnsembleFilter])
def test_clouds_agree_with_the_kalman_filter(kind):
    _, y, call = tumbling(100, 0)
    model = Model(models.Attitude(0.02, 0.01), SENSORS, PRIOR)
    wanted, found = kalman.filter(y, model, **call), kind(model, 4000, rng=0).filter(y, **call)
    assert np.linalg.norm(wanted.mean[:, :3], axis=1).max() > 3.1
    assert nees(found.mean, wanted.mean, wanted.cov).mean() < 0.5
    assert_allclose(found.std[:, :3].mean(axis=0), wanted.std[:, :3].mean(axis=0), rtol=0.1)


def test_multiple_models_mix_rotations():
    truth, y, call = tumbling(400, 0)
    same = kalman.MultipleModels([MODEL, MODEL], 0.9)
    for verb in ("filter", "smooth"):
        wanted = getattr(kalman, verb)(y, MODEL, method="extended", **call)
        found = getattr(kalman.MultipleModels([MODEL, MODEL], 0.9, method="extended"), verb)(y, **call)
        assert nees(found.mean, wanted.mean, wanted.cov).max() < 1e-10
    y[150:250, :3] += np.random.default_rng(0).normal(0, 5, (100, 3))
    shaken = Model(MODEL.dynamics, [observe.Direction(GRAVITY, 25.0), SENSORS[1]], PRIOR)
    same = kalman.MultipleModels([MODEL, shaken], 0.99)
    for found in (same.filter(y, **call), same.smooth(y, **call)):
        assert found.probabilities[155:245, 1].mean() > 0.95 and nees(truth, found.mean, found.cov).mean() < 10


@numba.njit
def gravity_in_body(x):
    return angles.rotate(angles.inverse(angles.exp(angles.triple(x, 0))), (0.0, 0.0, 9.81))


def test_heavy_tails_and_gates_discount_shocks():
    truth, y, call = tumbling(300, 6)
    y[7::11, :3] += 30.0
    heavy = Model(MODEL.dynamics, [observe.StudentT(4, 0.45, H=gravity_in_body), SENSORS[1]], PRIOR)
    for verb in (kalman.filter, kalman.smooth):
        gated = verb(y, MODEL, gate=0.9999, **call)
        assert gated.rejected[7::11, :3].all() and gated.rejected[:, 0].sum() <= 28
        for found in (gated, verb(y, heavy, **call)):
            assert nees(truth, found.mean, found.cov).mean() < 12


def test_the_noises_can_be_fitted():
    _, y, call = tumbling(1000, 7)
    unknown = Model(models.Attitude(q_bias=Q_BIAS), [observe.Direction(GRAVITY), SENSORS[1]], PRIOR)
    fitted = kalman.fit(y, unknown, **call).model
    assert_allclose(fitted.sensors[0].R, 0.25, rtol=0.1)
    assert 0.4 < fitted.dynamics.q_gyro / Q_GYRO < 2.5


def test_a_context_moves_the_reference():
    _, y, call = tumbling(50, 8)
    wanted = kalman.filter(y[:, 3:], Model(MODEL.dynamics, SENSORS[1], PRIOR), **call)
    model = Model(MODEL.dynamics, observe.Direction(GRAVITY, 0.002), PRIOR)
    assert_allclose(kalman.filter(y[:, 3:], model, context=np.tile(FIELD, (50, 1)), **call).mean, wanted.mean)


STILL = np.zeros((4, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Model(MODEL.dynamics, SENSORS[0]), "rotation needs a prior"),
        (lambda: Model(MODEL.dynamics, observe.Normal(1.0, H=np.eye(3, 6, 1)), PRIOR), "must read all three"),
        (lambda: Model(MODEL.dynamics, observe.StudentT(4, 1.0), PRIOR), "needs Normal noise"),
        (lambda: Model(models.ConstantVelocity(3, 1.0), SENSORS[0], PRIOR), "needs a rotation in the state"),
        (lambda: Model(MODEL.dynamics, observe.Direction(GRAVITY, 1.0, rotation=3), PRIOR), r"one of \[0\]"),
        (lambda: Model(models.Nonlinear(own_f, 1.0, rotations=[0, 1, 2]), SENSORS[0], PRIOR), "only the first index"),
        (lambda: Model(models.Nonlinear(own_f, 1.0, rotations=[4]), SENSORS[0], PRIOR), "up to 6"),
        (lambda: observe.Direction([0, 0, 0], 1.0), "not zero"),
    ],
)
def test_models_without_a_meaning_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        kalman.filter(STILL, make(), u=STILL)


def test_bad_data_are_explained():
    model = Model(MODEL.dynamics, observe.Normal(1.0), PRIOR)
    with pytest.raises(ValueError, match="row 1.*all of a rotation or none"):
        kalman.filter([[0, 0, 0], [0, np.nan, 0]], model, u=STILL[:2])
    with pytest.raises(ValueError, match="three rates"):
        kalman.filter(STILL, model, u=STILL[:, :2])
    with pytest.raises(ValueError, match="needs u="):
        kalman.filter(STILL, model)
    with pytest.raises(ValueError, match="filterpy cannot do this job.*rotation"):
        kalman.compare(STILL, model, u=STILL)
