"""`kalman.compat` beside filterpy itself."""

import copy
import pickle

import filterpy.common
import filterpy.kalman
import numpy as np
import pytest
from filterpy_cases import IS_OLD
from numpy.testing import assert_allclose, assert_array_equal

from kalman import compat

ARRAYS = ["x", "P", "x_prior", "P_prior", "x_post", "P_post", "K", "S", "SI", "y", "z"]


def same(ours, theirs, what=""):
    if isinstance(theirs, tuple):
        for a, b in zip(ours, theirs, strict=True):
            same(a, b, what)
    elif theirs is not None:
        assert np.shape(ours) == np.shape(theirs), what
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(np.nan_to_num(theirs)).max(initial=1e-3), err_msg=what)


def covariance(rng, n):
    root = rng.normal(size=(n, n))
    return root @ root.T / n + np.eye(n)


def build(kind, seed, n=4, m=2, column=True):
    rng, kf = np.random.default_rng(seed), kind(n, m, 2)
    kf.x, kf.P = rng.normal(size=(n, 1) if column else n), covariance(rng, n)
    kf.F, kf.Q, kf.B = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0].T, covariance(rng, n), rng.normal(size=(n, 2))
    kf.H, kf.R, kf.M = rng.integers(-2, 3, (m, n)), covariance(rng, m), 0.02 * rng.normal(size=(n, m))
    return kf


def both(*args, **keywords):
    return [build(kind, *args, **keywords) for kind in (compat.KalmanFilter, filterpy.kalman.KalmanFilter)]


def ragged(rows):
    """Return rows of different shapes in a form that filterpy can count. Under NumPy 2, 1.4.5 cannot count a list."""
    return np.fromiter(rows, object) if IS_OLD else rows


def act(kf, rng):
    """Make one random call or edit, and return what it returns."""
    n, m, column = kf.dim_x, kf.dim_z, kf.x.ndim == 2
    z, u, k = rng.normal(size=m), rng.normal(size=(2, 1) if column else 2), rng.integers(n)
    zs = ragged([None if rng.random() < 0.3 else rng.normal(size=(m, 1) if column else m) for _ in range(4)])
    F, Q, R = 0.3 * rng.normal(size=(n, n)), covariance(rng, n), covariance(rng, m)
    Fs = [F, kf.F] * 2

    def edit(array, where, factor):
        array[where] *= factor

    actions = [
        lambda: kf.predict(),
        lambda: kf.predict(u),
        lambda: kf.predict(F=F, Q=Q),
        lambda: kf.predict(Q=0.5),
        lambda: kf.update(z),
        lambda: kf.update(z[:, None], R=R),
        lambda: kf.update(z.tolist(), R=2.0),
        lambda: kf.update(z[:, None] if column else z, H=rng.normal(size=(m, n))),
        lambda: kf.update(None),
        lambda: kf.update_correlated(z),
        lambda: kf.predict_steadystate(u),
        lambda: kf.update_steadystate(z),
        lambda: kf.get_prediction(u),
        lambda: kf.get_update(z),
        lambda: kf.measurement_of_state(kf.x),
        lambda: kf.batch_filter(zs, us=[u] * 4, update_first=bool(k % 2)),
        lambda: kf.rts_smoother(*kf.batch_filter(zs, Fs, Rs=[R, 3.0, None, R], us=[0 * u] * 4)[:2], Fs),
        lambda: edit(kf.P, np.s_[k:, k:], 5.0),
        lambda: edit(kf.x, np.s_[:k], 2.0),
        lambda: edit(kf.Q, np.s_[k, k], 1.5),
        lambda: edit(kf.H, np.s_[0, k], -1),
        lambda: edit(kf.K, np.s_[k], 0.5),
        lambda: setattr(kf, "x", rng.integers(5, size=n if k % 2 else (n, 1))),
        lambda: setattr(kf, "alpha", 1 + 0.05 * rng.random()),
        lambda: setattr(kf, "inv", np.linalg.pinv if k % 2 else np.linalg.inv),
    ]
    choice = rng.integers(len(actions))
    if choice == 18:
        kf.x = kf.x.astype(float)
    return actions[choice]()


@pytest.mark.parametrize("seed", range(40))
def test_random_calls_and_edits_equal_filterpy(seed):
    n, m = [(1, 1), (2, 1), (4, 2), (3, 5), (11, 9)][seed % 5]
    ours, theirs = both(seed, n, m, bool(seed % 2))
    for step in range(60):
        same(*(act(kf, np.random.default_rng([seed, step])) for kf in (ours, theirs)), f"step {step}")
        # Reading an attribute changes the path that the next call takes, so most steps read few.
        for name in np.random.default_rng(step).choice(ARRAYS, step % 3) if step % 10 else ARRAYS:
            same(getattr(ours, name), getattr(theirs, name), f"{name} at step {step}")


@pytest.mark.parametrize("column", [True, False])
def test_scores_equal_filterpy(column):
    filters = both(0, column=column)
    for z in ([1.0, 2.0], None, [500.0, 0.0]):
        same(*((kf.log_likelihood, kf.likelihood) for kf in filters))
        y = filters[1].y.ravel()
        same(filters[0].mahalanobis, np.sqrt(y @ filters[1].SI @ y))
        for kf in filters:
            kf.predict()
            kf.update(z)
        same(*((kf.residual_of([[3], [4]] if column else [3, 4]), kf.log_likelihood_of(None)) for kf in filters))
    same(*((kf.log_likelihood, kf.log_likelihood_of(kf.H @ kf.x + 1)) for kf in filters))
    same(filters[0].residual_of([3, 4]), filters[0].residual_of([[3], [4]]))
    assert 0 < filters[0].likelihood < filters[1].likelihood  # filterpy's has stopped at the least normal float.


@pytest.mark.skipif(IS_OLD, reason="filterpy 1.4.5 has no update_sequential")
def test_sequential_updates_equal_filterpy():
    ours, theirs = both(1, 4, 3)
    for kf in (ours, theirs):
        kf.predict()
        kf.update_sequential(0, 1.5)
        kf.update_sequential(1, np.array([2.0, 3.0]), R_i=2.0)
    for name in ARRAYS:
        same(getattr(ours, name), getattr(theirs, name), name)


def test_sequential_updates_equal_one_update():
    ours, theirs = both(1, 4, 3)
    ours.R = theirs.R = np.diag([1.0, 2.0, 3.0])
    ours.update_sequential(0, 1.5)
    ours.update_sequential(1, [2.0, 3.0])
    theirs.update([1.5, 2.0, 3.0])
    same(*((kf.x, kf.P, kf.z) for kf in (ours, theirs)))


def test_a_matrix_that_is_no_longer_a_covariance_gives_filterpys_numbers():
    filters = both(2)
    for kf in filters:
        kf.P[0, 1], kf.P[2, 2] = 3.0, -0.1
        kf.predict()
        kf.update([1, 2])
    same(*((kf.x, kf.P) for kf in filters))


def test_kept_arrays_stay_and_assigned_arrays_are_followed():
    kf, F, start = compat.KalmanFilter(2, 1), np.eye(2), np.array([0.0, 1.0])
    kf.x, kf.F, path = start, F, []
    for dt in (1.0, 2.0, 3.0):
        F[0, 1] = dt
        kf.predict()
        path.append(kf.x)
    assert_array_equal([start, *path], [[0, 1], [1, 1], [3, 1], [6, 1]])


def test_scalars_are_times_the_identity():
    kf = compat.KalmanFilter(2, 2)
    kf.P, kf.Q, kf.R, kf.H = 1, 1, 1, np.eye(2)
    assert_allclose(kf.get_update([2, 4])[0], [[1], [2]])
    assert_allclose(kf.get_prediction()[1], 2 * np.eye(2))
    assert_allclose(compat.predict(np.zeros(2), 1, Q=1)[1], 2 * np.eye(2))


@pytest.mark.parametrize("z", [[2, np.nan], [2, None], np.ma.array([2, 9], mask=[0, 1])])
def test_one_element_may_be_missing(z):
    kf = compat.KalmanFilter(2, 2)
    kf.H, kf.R = np.eye(2), np.array([[1, 0.5], [0.5, 1]])
    assert_allclose(copy.deepcopy(kf).batch_filter([z], update_first=True)[0], [[[1], [0]]])
    kf.update(z)
    assert_allclose(kf.x, [[1], [0]])
    assert_allclose([kf.log_likelihood, kf.mahalanobis], [-1 - np.log(4 * np.pi) / 2, np.sqrt(2)])


def test_the_smoother_has_none_of_the_known_faults():
    kf = compat.KalmanFilter(1, 1)
    kf.H, kf.P = 1, 2
    Fs, Qs = [1, 2], [0, 3]
    means, covs, _, _ = kf.batch_filter([3, 10], Fs, Qs)
    assert_allclose(compat.rts_smoother(means, covs, Fs, Qs)[0][0], [[3.2]])

    kf.x, kf.P, kf.B = np.array([10.0]), 1, 1
    means, covs, _, _ = kf.batch_filter([10, 20], us=[0, 10])
    assert_allclose(kf.rts_smoother(means, covs)[0], [[10], [20]])
    assert_allclose(compat.rts_smoother(means, covs, 1, 1, Bs=1, us=[0, 10])[0], [[10], [20]])

    kf.x, kf.P, kf.Q = np.zeros(1), 0, 0
    assert_array_equal(kf.rts_smoother(*kf.batch_filter([1, 2])[:2])[0], [[0], [0]])


def test_measurements_may_change_size():
    filters, Hs = both(3, column=False), [np.eye(4)[:3], np.eye(4)[:1]]
    for kf in filters:
        kf.B = None
    zs, Rs = [np.ones(3), np.ones(1)], [np.eye(3), np.eye(1)]
    means, covariances, _, _ = filters[0].batch_filter(zs, Hs=Hs, Rs=Rs)
    for t, (z, H, R) in enumerate(zip(zs, Hs, Rs, strict=True)):
        filters[1].dim_z = len(z)
        filters[1].predict()
        filters[1].update(z, R, H)
        same((means[t], covariances[t]), (filters[1].x, filters[1].P))
    same(*((kf.K, kf.y) for kf in filters))


def test_filterpys_own_tools_accept_it():
    savers = []
    for kf in both(4, column=not IS_OLD):  # Under NumPy 2, 1.4.5 cannot give the mahalanobis of a column.
        savers.append(filterpy.common.Saver(kf))
        kf.batch_filter(ones := np.ones((2, *kf.x[:2].shape)), us=ones, saver=savers[-1])
        kf.x[0] = 100.0
        savers[-1].to_array()
    for name in [*ARRAYS, "F", "log_likelihood"]:
        same(*(getattr(saver, name) for saver in savers), name)
    banks = [filterpy.kalman.IMMEstimator(pair, [0.5, 0.5], np.eye(2)) for pair in zip(both(5), both(6), strict=True)]
    for bank in banks:
        bank.predict()
        bank.update([1, 2])
    same(*((bank.x, bank.mu) for bank in banks))


def test_a_subclass_is_called_by_batch_filter():
    class Doubling(compat.KalmanFilter):
        def update(self, z, R=None, H=None):
            super().update(2 * z, R, H)

    zs = np.arange(6.0).reshape(3, 2)
    same(build(Doubling, 0).batch_filter(zs), build(compat.KalmanFilter, 0).batch_filter(2 * zs))


def test_a_subclass_may_compute_an_attribute():
    class Fixed(compat.KalmanFilter):
        F = property(lambda self: 2.0, lambda self, value: None)

    kf = Fixed(1, 1)
    kf.update(1.0, H=1)
    kf.predict()
    kf.x = np.array([[3.0]])
    kf.predict()
    assert kf.x == 6


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda kf: pickle.loads(pickle.dumps(kf))])
def test_a_copy_carries_on_alone(clone):
    kf = build(compat.KalmanFilter, 0)
    kf.update([1, 2])
    kf.track_id = 7
    twin = clone(kf)
    twin.predict()
    assert twin.track_id == 7 and not np.allclose(twin.x, kf.x)
    kf.predict()
    for name in ARRAYS:
        assert_array_equal(getattr(twin, name), getattr(kf, name))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda kf: kf.update([1, 2, 3]), r"z must have shape \(2,\)"),
        (lambda kf: kf.update([1, np.inf]), "z must be finite"),
        (lambda kf: kf.update([1, 2], R=np.eye(3)), r"R must have shape \(2, 2\)"),
        (lambda kf: kf.update([1, 2], R=0, H=np.zeros((2, 4))), "singular"),
        (lambda kf: kf.predict(F=np.full((4, 4), np.nan)), "F must be finite"),
        (lambda kf: kf.predict(u=[1, 2, 3]), "B must have shape"),
        (lambda kf: kf.batch_filter([[1, 2], [np.inf, 0]]), "in row 1, z must be finite"),
        (lambda kf: kf.batch_filter([[1, 2], [3]]), r"zs\[1\] must have shape"),
        (lambda kf: kf.batch_filter([[1, 2]] * 3, Fs=[kf.F]), "Fs must have an entry for each of the 3 rows"),
        (lambda kf: kf.rts_smoother(np.zeros((3, 4)), np.zeros((2, 4, 4))), "Xs and Ps"),
        (lambda kf: setattr(kf, "alpha", 0.5), "alpha"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    kf, untouched = (build(compat.KalmanFilter, 0) for _ in range(2))
    for each in (kf, untouched):
        each.update([1, 2])
    with pytest.raises(ValueError, match=message):
        call(kf)
    for name in ARRAYS:
        assert_array_equal(getattr(kf, name), getattr(untouched, name))


def test_a_control_with_no_matrix_warns():
    with pytest.warns(UserWarning, match="B is None"):
        compat.KalmanFilter(1, 1).predict(u=1.0)


def test_procedural_forms_equal_filterpy():
    kf, z, zs = build(compat.KalmanFilter, 0), np.array([[1.0], [2.0]]), ragged([[[1], [2]], None, [[3], [4]]])
    means, covs, _, _ = copy.deepcopy(kf).batch_filter(zs)
    calls = [
        ("predict", (10.0, 3.0, 1, 4.0, 1.0)),
        ("update", (np.float64(10), 3.0, 12.0, 2.0)),
        ("predict", (kf.x, kf.P, kf.F, kf.Q, z, kf.B, 1.02)),
        ("update", (kf.x, kf.P, z, kf.R, kf.H)),
        ("update", (kf.x, kf.P, None, kf.R, kf.H)),
        ("predict_steadystate", (kf.x, kf.F)),
        ("update_steadystate", (kf.x, z, kf.M, kf.H)),
        ("batch_filter", (kf.x, kf.P, zs, *([matrix] * 3 for matrix in (kf.F, kf.Q, kf.H, kf.R)))),
        ("rts_smoother", (means, covs, [kf.F] * 3, [kf.Q] * 3)),
    ]
    for name, args in calls:
        same(getattr(compat, name)(*args), getattr(filterpy.kalman, name)(*args), name)
    everything = compat.update(kf.x, kf.P, z, kf.R, kf.H, return_all=True)
    theirs = build(filterpy.kalman.KalmanFilter, 0)
    theirs.update(z)
    same(everything, (theirs.x, theirs.P, theirs.y, theirs.K, theirs.S, theirs.log_likelihood))


@pytest.mark.parametrize("name", ["Q_discrete_white_noise", "Q_continuous_white_noise"])
@pytest.mark.parametrize("dim", [2, 3, 4])
@pytest.mark.parametrize("order_by_dim", [True, False])
def test_process_noise_equals_filterpy(name, dim, order_by_dim):
    same(*(getattr(module, name)(dim, 0.7, 2.5, 3, order_by_dim) for module in (compat, filterpy.common)))


FORMS = {
    "integers": lambda a: a.astype(np.int64),
    "short integers": lambda a: a.astype(np.int16),
    "single precision": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f8"),
    "columns first": np.asfortranarray,
    "reversed integers": lambda a: np.flip(np.flip(a).astype(np.int64, order="C")),
    "lists": lambda a: a.tolist(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("n, m, column", [(1, 1, True), (3, 1, False), (3, 2, True), (2, 2, False), (2, 5, True)])
def test_every_form_of_an_array_gives_filterpys_numbers(form, n, m, column):
    rng = np.random.default_rng(n + m)
    shapes = (n, n), (m, n), (n, 1) if column else n, (m, 1) if column else m
    F, H, x, z = (rng.integers(-3, 4, shape).astype(float) for shape in shapes)
    P, Q, R = np.eye(n) + 1, np.eye(n) + 2, np.eye(m) + 3
    predicted = filterpy.kalman.predict(x, P, F, Q)
    updated = filterpy.kalman.update(*predicted, z, R, H)
    same(compat.predict(*map(form, (x, P, F, Q))), predicted)
    same(compat.update(*predicted, *map(form, (z, R, H))), updated)
    kf = compat.KalmanFilter(n, 1)
    kf.x, kf.P, kf.F, kf.Q, kf.H, kf.R = map(form, (x, P, F, Q, H, R))
    kf.predict()
    kf.update(form(z))
    same((kf.x, kf.P), updated)


def test_a_function_may_be_called_while_another_reads_its_arguments():
    class Noise:
        def __array__(self, dtype=None, copy=None):
            return compat.predict(np.zeros(2), 1, Q=1)[1]

    x, P = compat.predict(np.array([1.0, 2.0]), 5, F=3, Q=Noise())
    assert_allclose(x, [3, 6])
    assert_allclose(P, 47 * np.eye(2))
