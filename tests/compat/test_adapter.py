"""The adapter's extended and multiple-model filters, its memory of controls, and a state that changes size."""

import copy
import pickle

import filterpy.kalman
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.stats import norm
from test_compat import ARRAYS, build, covariance, same

from kalman import compat
from kalman.compat import controls

MODULES = compat, filterpy.kalman


def bent(x, gain=1.0):
    return gain * np.sin(x[:2]) + x[-1]


def bent_slope(x, gain=1.0):
    return np.c_[gain * np.diag(np.cos(np.ravel(x)[:2])), np.ones(2)]


def extended(module, seed=0, column=True):
    return build(module.ExtendedKalmanFilter, seed, 3, 2, column)


def act(kf, rng):
    shape = (2, *kf.x.shape[1:])
    z, u, R = rng.normal(size=shape), rng.normal(size=shape), covariance(rng, 2)
    actions = [
        lambda: kf.predict(u),
        lambda: kf.predict_x(u),
        lambda: kf.update(z, bent_slope, bent),
        lambda: kf.update(z, bent_slope, bent, R, 2.0, (2.0,)),
        lambda: kf.update(z, bent_slope, bent, R=3.0, residual=lambda a, b: np.tanh(a - b)),
        lambda: kf.update(None, bent_slope, bent),
        lambda: (kf.predict_update(z, bent_slope, bent, 0.5, 0.5, u), kf.predict(u)),
        lambda: kf.P.__imul__(1.5),
        lambda: kf.x.__iadd__(1.0),
    ]
    actions[rng.integers(len(actions))]()


@pytest.mark.parametrize("seed", range(10))
def test_random_calls_on_an_extended_filter_equal_filterpy(seed):
    filters = [extended(module, seed, bool(seed % 2)) for module in MODULES]
    for kf in filters:
        kf.update(np.ones_like(kf.x[:2]), bent_slope, bent)
    for step in range(50):
        for kf in filters:
            act(kf, np.random.default_rng([seed, step]))
        ours, theirs = filters
        for name in [*ARRAYS, "log_likelihood"] if step % 3 == 0 else ():
            same(getattr(ours, name), np.linalg.inv(theirs.S) if name == "SI" else getattr(theirs, name), name)


def test_an_extended_filter_takes_a_number_and_has_no_control_by_default():
    filters = [module.ExtendedKalmanFilter(2, 1) for module in MODULES]
    for kf in filters:
        kf.x, kf.F, kf.R = np.array([3, 4]), np.array([[1, 1], [0, 1]]), 5
        kf.predict()
        kf.update(9.0, lambda x: x[None] / np.hypot(*x), lambda x: np.hypot(*x))
    same(*((kf.x, kf.P, kf.y, kf.z) for kf in filters))
    assert_allclose(filters[0].mahalanobis, abs(filters[1].y[0]) / np.sqrt(filters[1].S[0, 0]))
    with pytest.warns(UserWarning, match="no effect"):
        filters[0].predict([1.0, 2.0, 3.0])


def test_a_small_residual_beside_a_large_state_keeps_its_digits():
    kf = compat.ExtendedKalmanFilter(2, 1)
    kf.x = np.array([1e15, 0.0])
    kf.update(3e-9, lambda x: [[1.0, 1.0]], lambda x: x[1])
    assert_allclose(kf.x[1], 1e-9, rtol=1e-12)


@pytest.mark.parametrize("inv", [np.linalg.inv, np.linalg.pinv])
@pytest.mark.parametrize("z", [[2, np.nan], [2, None], np.ma.array([2, 9], mask=[0, 1])])
def test_an_extended_filter_leaves_out_a_missing_element(z, inv):
    kf = compat.ExtendedKalmanFilter(2, 2)
    kf.R, kf.inv = np.array([[1, 0.5], [0.5, 1]]), inv
    kf.update(z, lambda x: np.eye(2), lambda x: x)
    assert_allclose(kf.x, [[1], [0]])
    assert_allclose(kf.log_likelihood, norm.logpdf(2, 0, np.sqrt(2)))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda kf: kf.update([1, 2, 3], bent_slope, bent), "z must have the 2 element"),
        (lambda kf: kf.update([1, np.inf], bent_slope, bent), "z must be finite"),
        (lambda kf: kf.update([1, 2], bent_slope, lambda x: [1, np.nan]), "result of Hx must be finite"),
        (lambda kf: kf.update([1, 2], lambda x: np.eye(2), bent), r"HJacobian must have shape \(2, 3\)"),
        (lambda kf: kf.update([1, 2], lambda x: np.full((2, 3), np.nan), bent), "HJacobian must be finite"),
        (lambda kf: kf.update([1, 2], bent_slope, bent, residual=lambda a, b: a * np.nan), "residual must be finite"),
        (lambda kf: kf.update([1, 2], lambda x: np.zeros((2, 3)), bent, R=0), "singular"),
        (lambda kf: kf.predict_update([1, 2, 3], bent_slope, bent), "z must have"),
    ],
)
def test_an_extended_filter_refuses_bad_input_and_changes_nothing(call, message):
    kf, untouched = extended(compat), extended(compat)
    with pytest.raises(ValueError, match=message):
        call(kf)
    for name in ARRAYS:
        assert_array_equal(getattr(kf, name), getattr(untouched, name))


def test_a_failure_after_a_subclass_has_moved_x_changes_nothing():
    class Moving(compat.ExtendedKalmanFilter):
        def predict_x(self, u=0):
            self.x += 1
            self.F = u

    kf = Moving(1, 1)
    with pytest.raises(ValueError, match="F must be finite"):
        kf.predict(np.nan)
    kf.predict(2.0)
    assert (kf.x, kf.x_prior, kf.P) == (1, 1, 5)


def test_an_extended_filter_pickles():
    kf = extended(compat)
    kf.predict([1, 2])
    twin = pickle.loads(pickle.dumps(kf))
    for each in (kf, twin):
        each.update([1, 2], bent_slope, bent)
    assert_array_equal(twin.x, kf.x)


def walk(module, Q):
    kf = module.KalmanFilter(1, 1)
    kf.H, kf.Q = np.eye(1), Q * np.eye(1)
    return kf


BANKS = {
    "mu": lambda module, filters: module.IMMEstimator(filters, [0.5, 0.5], np.eye(2)),
    "p": lambda module, filters: module.MMAEFilterBank(filters, [0.5, 0.5], 1),
}


@pytest.mark.parametrize("name", BANKS)
@pytest.mark.parametrize("members", MODULES)
def test_an_outlier_does_not_make_modes_tie(name, members):
    bank = BANKS[name](compat, [walk(members, 1), walk(members, 10)])
    bank.predict()
    bank.update(200.0)
    assert_allclose(getattr(bank, name), [0, 1], atol=1e-300)
    assert_allclose([bank.x.item(), bank.P.item()], [200 * 11 / 12, 11 / 12])
    bank.predict()
    bank.update(200.0)
    assert np.isfinite(bank.x).all()


def test_likelihoods_stay_in_order_however_small():
    likelihoods = []
    for z in (1, 50, 53.1, 53.3, 54, 55, 60, 200, 1e3, 1e4):
        (kf := walk(compat, 1)).update(z)
        likelihoods.append(kf.likelihood)
    assert (np.diff(likelihoods) < 0).all() and likelihoods[-1] / 100 > 0
    assert_allclose(likelihoods[:3], norm.pdf([1, 50, 53.1], 0, np.sqrt(2)), rtol=1e-9)
    bank = BANKS["mu"](filterpy.kalman, [walk(compat, 1), walk(compat, 10)])
    bank.predict()
    bank.update(200.0)
    assert bank.mu[1] > 0.999


def test_multiple_models_equal_filterpy():
    switch = np.array([[0.9, 0.1], [0.3, 0.7]])
    banks = [module.IMMEstimator([build(module.KalmanFilter, k) for k in (1, 2)], [1, 3], switch) for module in MODULES]
    for z in np.random.default_rng(0).normal(size=(20, 2, 1)):
        for bank in banks:
            bank.predict(z)
            bank.update(z)
        same(*((bank.x, bank.P, bank.mu, bank.likelihood, bank.x_post, bank.P_prior) for bank in banks))
    before = banks[0].mu
    banks[0].predict()
    banks[0].update(None)
    assert_allclose(banks[0].mu, before @ switch)


def test_a_bank_has_the_moments_of_its_mixture():
    bank = BANKS["p"](compat, [walk(compat, 1), walk(compat, 10)])
    bank.predict()
    bank.update(3.0)
    variances = np.array([2, 11]) / [3, 12]
    p = norm.pdf(3, 0, np.sqrt([3, 12])) / norm.pdf(3, 0, np.sqrt([3, 12])).sum()
    mean = p @ (3 * variances)
    assert_allclose([*bank.p, bank.x.item(), bank.P.item()], [*p, mean, p @ (variances + (3 * variances - mean) ** 2)])


def drive(kf, us, update_first=False, seed=0):
    """Run a plain loop, with a gap."""
    means, covariances = [], []
    for t, z in enumerate(np.random.default_rng(seed).normal(size=(len(us), 2))):
        if not update_first:
            kf.predict(us[t])
        kf.update(None if t == 3 else z)
        means.append(kf.x)
        covariances.append(kf.P)
        if update_first:
            kf.predict(us[(t + 1) % len(us)])
    return np.array(means), np.array(covariances)


def smoothed_without_control(kf, means, covariances, us):
    """Take the control's own response out of the means, smooth in filterpy, and put it back."""
    response = np.zeros_like(means)
    for t in range(1, len(means)):
        response[t] = kf.F @ response[t - 1] + (0 if us[t] is None else (kf.B @ us[t]).reshape(means[t].shape))
    return build(filterpy.kalman.KalmanFilter, 0).rts_smoother(means - response, covariances)[0] + response


US = list(np.random.default_rng(5).normal(0, 10, (12, 2)))


@pytest.mark.parametrize("update_first", [False, True])
@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("us", [US, [None] * 5 + US[5:], US[:5] + [None] * 7], ids=["all", "late", "early"])
def test_the_smoother_remembers_the_controls_of_a_loop(update_first, column, us):
    kf = build(compat.KalmanFilter, 0, column=column)
    means, covariances = drive(kf, us, update_first)
    kf.get_prediction([1, 2])
    drive(kf, US[::-1], seed=1)
    for each in (kf, copy.copy(kf), copy.deepcopy(kf), pickle.loads(pickle.dumps(kf))):
        for part in (np.s_[:], np.s_[2:9]):
            expected = smoothed_without_control(kf, means[part], covariances[part], us[part])
            same(each.rts_smoother(means[part], covariances[part])[0], expected)


def test_the_smoother_remembers_across_batches_loops_and_a_failure():
    kf, zs = build(compat.KalmanFilter, 0), np.ones((4, 2))
    runs = [kf.batch_filter(zs, us=US[:4])[:2], drive(kf, US[4:8])]
    with pytest.raises(ValueError, match="finite"):
        kf.batch_filter([[1, 2], [np.inf, 0]], us=US, saver=compat.Saver(kf))
    runs.append(kf.batch_filter(zs, us=US[8:], saver=compat.Saver(kf))[:2])
    means, covariances = map(np.concatenate, zip(*runs, strict=True))
    same(kf.rts_smoother(means, covariances)[0], smoothed_without_control(kf, means, covariances, US))


def test_the_smoother_tells_apart_two_predictions_from_one_state():
    kf, runs = walk(compat, 1), []
    kf.B = 1
    for u in (10, -4):
        kf.x, kf.P = np.array([10.0]), np.eye(1)
        kf.predict(u)
        kf.update(10 + u)
        runs.append([[10.0], kf.x])
        kf.predict(0)
    for means in runs:
        assert_allclose(kf.rts_smoother(means, [[[1.0]], kf.P_post])[0], means)


def test_the_smoother_says_when_it_cannot_know_the_controls(monkeypatch):
    monkeypatch.setattr(controls, "BLOCK_BYTES", 128)
    monkeypatch.setattr(controls, "MOST_BYTES", 256)
    kf = build(compat.KalmanFilter, 0)
    means, covariances = drive(kf, US)
    expected = smoothed_without_control(kf, means, covariances, US)
    same(kf.rts_smoother(means[-5:], covariances[-5:])[0], expected[-5:])
    with pytest.raises(ValueError, match="only the last 6 controls.*us="):
        kf.rts_smoother(means, covariances)
    with pytest.warns(UserWarning, match="us="):
        kf.rts_smoother(means + 1, covariances)
    same(kf.rts_smoother(means, covariances, us=US)[0], expected)


@pytest.mark.parametrize("kind", ["KalmanFilter", "ExtendedKalmanFilter"])
@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("sets_dim_x", [False, True])
def test_the_state_may_grow_and_shrink(kind, column, sets_dim_x):
    filters = [build(getattr(module, kind), 0, 2, 2, column) for module in MODULES]
    for step, n in enumerate([2, 4, 4, 9, 3, 1]):
        for kf in filters:
            rng, kept = np.random.default_rng(step), min(n, len(kf.x))
            kf.x = np.concatenate([kf.x[:kept], np.ones((n - kept, *kf.x.shape[1:]))])
            kf.P = block_diag(kf.P[:kept, :kept], 5 * np.eye(n - kept))
            kf.F, kf.Q, kf._I = rng.normal(size=(n, n)), np.eye(n), np.eye(n)
            kf.B, kf.H = rng.normal(size=(n, 2)), rng.normal(size=(2, n))
            kf.dim_x = n if sets_dim_x else 2
            z = rng.normal(size=(2, *kf.x.shape[1:]))
            if step % 2:
                kf.predict(z)
            kf.update(z) if kind == "KalmanFilter" else kf.update(
                z, lambda x, H: H, lambda x, H: H @ x, None, kf.H, kf.H
            )
        for name in ("x", "P", "x_prior", "P_post", "K", "y") if step else ():
            same(*(getattr(kf, name) for kf in filters), f"{name} at step {step}")
        filters[0] = copy.deepcopy(filters[0]) if step == 2 else filters[0]


def test_a_state_that_has_grown_runs_in_a_batch_and_smooths():
    kf, large, zs = build(compat.KalmanFilter, 1, 2), build(filterpy.kalman.KalmanFilter, 0), np.ones((12, 2))
    kf.predict([1, 2])
    kf.x = large.x
    with pytest.raises(ValueError, match=r"also give P shape \(4, 4\)"):
        kf.predict()
    for name in "PFQBHR":
        setattr(kf, name, getattr(large, name))
    kf.test_matrix_dimensions()
    same(kf.residual_of([1, 2], kf.x), [[1], [2]] - large.H @ large.x)
    means, covariances, _, _ = kf.batch_filter(zs, us=US)
    same(means, large.batch_filter(zs[..., None], us=np.array(US)[..., None])[0])
    same(kf.rts_smoother(means, covariances)[0], smoothed_without_control(kf, means, covariances, US))
