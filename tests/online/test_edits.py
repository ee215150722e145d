"""A running filter is a value: it can be started from a belief, edited, forked, and asked what it expects."""

import copy
import pickle

import numpy as np
import pytest
import reference
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Answer, assert_same, dense_filter, dense_smoother, random_covariance, random_problem, stream
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

SYSTEM, Y = random_problem(21, n=3, m=2, steps=200)
F, Q, H, R, MODEL = SYSTEM.F, SYSTEM.Q, SYSTEM.H, SYSTEM.R, SYSTEM.model
OTHER = random_problem(22, n=3, m=2)[0]
BELIEF = Gaussian(OTHER.mean, OTHER.cov)


@pytest.fixture(params=["Filter", "FixedLagSmoother"])
def start(request):
    """Makes a filter of either kind."""
    return kalman.Filter if request.param == "Filter" else lambda model: kalman.FixedLagSmoother(model, 3)


def fed(live, rows):
    for z in Y[:rows]:
        live.step(z)
    return live


def assert_at(live, mean, cov, loglik=None):
    assert_allclose(live.mean, mean, rtol=1e-9, atol=1e-11)
    assert_allclose(live.cov, cov, rtol=1e-9, atol=1e-11)
    if loglik is not None:
        assert live.loglik == pytest.approx(loglik, rel=1e-9, abs=1e-11)


def assert_goes_on_from(live, mean, cov, loglik, system=SYSTEM, predicts=True):
    """Take three more steps, beside the plain filter."""
    assert_at(live, mean, cov, loglik)
    for t, z in enumerate(Y[-3:]):
        if t or predicts:
            mean, cov = reference.predict(mean, cov, system.F, system.Q)
        mean, cov, evidence = reference.update(mean, cov, z, system.H, system.R)
        loglik += evidence
        live.step(z)
        assert_at(live, mean, cov, loglik)


def state_after(rows):
    if not rows:
        return SYSTEM.mean, SYSTEM.cov, 0.0
    means, covs, loglik = reference.filter(Y[:rows], SYSTEM.mean, SYSTEM.cov, F, Q, H, R)
    return means[-1], covs[-1], loglik


# Starting from a belief


@pytest.mark.parametrize("prior", [None, MODEL.prior])
def test_a_belief_takes_the_place_of_the_prior(prior):
    live = kalman.Filter(Model(MODEL.dynamics, MODEL.observation, prior), BELIEF)
    assert_goes_on_from(live, OTHER.mean, OTHER.cov, 0.0, predicts=False)


def test_a_belief_is_for_one_filter_alone():
    fed(kalman.Filter(MODEL, belief=BELIEF), 5)
    assert_goes_on_from(kalman.Filter(MODEL), *state_after(0), predicts=False)
    assert_array_equal(BELIEF.mean, OTHER.mean)


def test_a_belief_serves_a_nonlinear_model_that_has_no_prior():
    live = kalman.Filter(Model(models.Nonlinear(lambda x, dt: F @ x, Q), MODEL.observation), BELIEF)
    assert_goes_on_from(live, OTHER.mean, OTHER.cov, 0.0, predicts=False)


def test_a_belief_may_be_partly_flat():
    live = kalman.Filter(Model(models.Trend(0, 0), observe.Normal(4.0)), Gaussian([0, 2], [np.inf, 1]))
    live.step(7.0)
    assert_at(live, [7, 2], np.diag([4, 1]))


@pytest.mark.parametrize("belief", [Gaussian([0, 0], 1.0), Gaussian(0.0, 1.0), np.zeros(3), "extended"])
def test_a_bad_belief_is_refused(belief):
    kalman.Filter(MODEL, BELIEF)
    with pytest.raises((ValueError, TypeError), match="belief"):
        kalman.Filter(MODEL, belief)


# Edits. After 190 rows the covariance has settled, and an edit must unsettle it.


@pytest.mark.parametrize("rows", [0, 1, 190])
@pytest.mark.parametrize("name", ["mean", "cov", "belief", "model"])
def test_an_edit_holds_and_the_filter_goes_on(start, name, rows):
    live, (mean, cov, loglik) = fed(start(MODEL), rows), state_after(rows)
    setattr(live, name, {"mean": OTHER.mean, "cov": OTHER.cov, "belief": BELIEF, "model": OTHER.model}[name])
    mean, cov = OTHER.mean if name in ("mean", "belief") else mean, OTHER.cov if name in ("cov", "belief") else cov
    assert_goes_on_from(live, mean, cov, loglik, OTHER if name == "model" else SYSTEM, predicts=rows > 0)


def test_inflating_the_covariance(start):
    live, (mean, cov, loglik) = fed(start(MODEL), 190), state_after(190)
    live.cov = 10 * live.cov
    assert_goes_on_from(live, mean, 10 * cov, loglik)


@pytest.mark.parametrize("value, cov", [(2.0, 2 * np.eye(3)), ([1, 0, 3], np.diag([1.0, 0, 3])), (0, np.zeros((3, 3)))])
def test_a_covariance_is_read_as_a_gaussian_reads_it(start, value, cov):
    live, (mean, _, loglik) = fed(start(MODEL), 4), state_after(4)
    live.cov = value
    assert_goes_on_from(live, mean, cov, loglik)


def test_an_edit_takes_a_copy(start):
    live, mean, cov = fed(start(MODEL), 4), OTHER.mean.copy(), OTHER.cov.copy()
    live.mean, live.cov = mean, cov
    mean[:], cov[:] = 0, 0
    assert_goes_on_from(live, OTHER.mean, OTHER.cov, state_after(4)[2])


def test_an_edit_of_the_mean_keeps_the_digits_of_the_root():
    """The difference of the two states has a variance of 1e-12, which their covariance of 1e12 cannot show."""
    difference = observe.Normal(1e-12, H=[1, -1])
    live = kalman.Filter(Model(models.Linear(np.eye(2), 0.0), difference, Gaussian([0, 0], 1e12)))
    live.step(0.0)
    live.mean = [0.0, 0.0]
    live.step(2e-6)
    assert live.mean[0] - live.mean[1] == pytest.approx(1e-6, rel=1e-3)


def test_a_belief_ends_a_diffuse_start(start):
    live = fed(start(Model(MODEL.dynamics, MODEL.observation)), 1)
    assert np.isnan(live.mean).all()
    loglik, live.belief = live.loglik, BELIEF
    assert_goes_on_from(live, OTHER.mean, OTHER.cov, loglik)


def test_a_belief_that_is_still_diffuse_can_be_handed_on():
    model = Model(models.Trend(0, 0), observe.Normal(1.0))
    first = kalman.Filter(model)
    first.step(3.0)
    first.predict()
    second = kalman.Filter(model, first.belief)
    second.step(5.0)
    assert_at(second, [5, 2], [[1, 1], [1, 2]])


def test_the_window_follows_an_edit():
    live = fed(kalman.FixedLagSmoother(MODEL, 3), 10)
    live.belief = BELIEF
    for z in Y[10:13]:
        live.step(z)
    rows = np.vstack([[np.nan, np.nan], Y[10:13]])
    means, covs = reference.smooth(*reference.filter(rows, OTHER.mean, OTHER.cov, F, Q, H, R)[:2], F, Q)
    assert_allclose(live.window()[0], means, rtol=1e-9)
    assert_allclose(live.window()[1], covs, rtol=1e-9)


def test_a_new_model_keeps_the_gate_and_the_need_for_dt():
    live = kalman.Filter(Model(models.Level(0.1), observe.Normal(1.0), Gaussian(0.0, 1.0)), gate=0.99)
    for _ in range(30):
        live.step(0.0, dt=0.5)
    live.model = model = Model(models.Level(0.2), observe.Normal(2.0))
    assert live.model is model
    with pytest.raises(ValueError, match="dt"):
        live.step(0.0)
    live.step(50.0, dt=0.5)
    assert live.rejected and live.mean[0] == 0


@pytest.mark.parametrize(
    "name, value",
    [
        ("mean", [1.0, 2.0]),
        ("mean", 1.0),
        ("mean", [1.0, np.nan, 2.0]),
        ("mean", [1.0, np.inf, 2.0]),
        ("mean", np.eye(3)),
        ("mean", "abc"),
        ("cov", np.eye(2)),
        ("cov", -1.0),
        ("cov", [[1, 2, 0], [2, 1, 0], [0, 0, 1]]),
        ("cov", [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]),
        ("cov", np.full((3, 3), np.nan)),
        ("belief", Gaussian([0, 0], 1.0)),
        ("belief", (np.zeros(3), np.eye(3))),
        ("model", Model(models.Level(1.0), observe.Normal(1.0))),
        ("model", Model(models.Linear(F), MODEL.observation)),
        ("model", MODEL.dynamics),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(start, name, value):
    live = fed(start(MODEL), 4)
    with pytest.raises((ValueError, TypeError), match=name):
        setattr(live, name, value)
    assert live.model is MODEL
    assert_goes_on_from(live, *state_after(4))


# Arrays and forks

RUNNING = {
    "Filter": lambda: kalman.Filter(MODEL),
    "diffuse": lambda: kalman.Filter(Model(MODEL.dynamics, MODEL.observation)),
    "FixedLagSmoother": lambda: kalman.FixedLagSmoother(MODEL, 3),
    "MultipleModels": lambda: kalman.MultipleModels([MODEL, OTHER.model], 0.9),
    "ChangeDetector": lambda: kalman.ChangeDetector(MODEL, 0.05),
    "ParticleFilter": lambda: kalman.ParticleFilter(MODEL, 500, rng=0),
    "EnsembleFilter": lambda: kalman.EnsembleFilter(MODEL, 50, rng=0),
}


@pytest.mark.parametrize("name", ["mean", "cov", "std"])
@pytest.mark.parametrize("kind", RUNNING)
def test_arrays_are_read_only_and_never_change(kind, name):
    live = fed(RUNNING[kind](), 1)
    array = getattr(live, name)
    before = array.copy()
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 5.0
    fed(live, 3)
    assert_array_equal(array, before)


def test_an_edit_in_place_is_refused_whole(start):
    live = fed(start(MODEL), 4)
    with pytest.raises(ValueError, match="read-only"):
        live.cov *= 10
    with pytest.raises(ValueError, match="read-only"):
        live.gain[0] = 0
    assert_goes_on_from(live, *state_after(4))


@pytest.mark.parametrize("fork", [lambda live: live.copy(), copy.copy, copy.deepcopy], ids=["method", "copy", "deep"])
@pytest.mark.parametrize("kind", RUNNING)
def test_a_copy_goes_its_own_way(kind, fork):
    live = fed(RUNNING[kind](), 1)
    forked = fork(live)
    assert type(forked) is type(live)
    for z in Y[1:6]:
        forked.step(z + 0.1)
        live.step(z)
    for got, shift in ((live, 0.0), (forked, 0.1)):
        want = fed(RUNNING[kind](), 1)
        for z in Y[1:6]:
            want.step(z + shift)
        assert_at(got, want.mean, want.cov, want.loglik)


def test_an_edit_of_a_copy_leaves_the_original(start):
    live = fed(start(MODEL), 4)
    forked = live.copy()
    forked.belief, forked.model = BELIEF, OTHER.model
    assert_goes_on_from(live, *state_after(4))
    assert_goes_on_from(forked, OTHER.mean, OTHER.cov, state_after(4)[2], OTHER)


def test_edits_are_saved_and_pickled(start, tmp_path):
    live = fed(start(MODEL), 4)
    live.belief, live.model = BELIEF, OTHER.model
    kalman.save(live, tmp_path / "filter.json")
    for resumed in (kalman.load(tmp_path / "filter.json"), pickle.loads(pickle.dumps(live))):
        assert_goes_on_from(resumed, OTHER.mean, OTHER.cov, state_after(4)[2], OTHER)


# F and Q for one step


def filterpy_after(rows):
    peer = KalmanFilter(3, 2)
    peer.F, peer.Q, peer.H, peer.R = F, Q, H, R
    peer.x, peer.P, _ = state_after(rows)
    return peer


@pytest.mark.parametrize("rows", [1, 190])
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("given", [{"F": OTHER.F}, {"Q": OTHER.Q}, {"F": OTHER.F, "Q": OTHER.Q}, {"Q": 0.3}, {"Q": 0}])
def test_matrices_for_one_step_equal_filterpy(start, given, is_split, rows):
    live, peer = fed(start(MODEL), rows), filterpy_after(rows)
    for z, matrices in zip(Y[-4:], [given, {}, given, {}], strict=True):
        if is_split:
            live.predict(**matrices)
            live.update(z)
        else:
            live.step(z, **matrices)
        peer.predict(**matrices)
        peer.update(z)
        assert_at(live, peer.x, peer.P)


def test_a_matrix_that_is_edited_in_place_is_read_again(start):
    live, peer, matrices = fed(start(MODEL), 1), filterpy_after(1), {"F": F.copy(), "Q": Q.copy()}
    for z in Y[1:5]:
        matrices["F"][0, 1] += 0.1
        matrices["Q"] *= 2
        live.step(z, **matrices)
        peer.predict(**matrices)
        peer.update(z)
        assert_at(live, peer.x, peer.P)


def test_matrices_may_be_denser_than_the_models_own(start):
    """A given Q is that of the whole step, whatever its length, and the control still acts."""
    live = start(Model(models.ConstantVelocity(2, 0.5), observe.Normal(1.0), Gaussian([1, 2, 3, 4], 1.0)))
    rng = np.random.default_rng(0)
    move, noise, drift = rng.normal(size=(4, 4)), random_covariance(rng, 4), np.kron(np.eye(2), [[1, 2], [0, 1]])
    live.predict(2.0, [1.0, -1.0], Q=noise)
    mean, cov = drift @ [1, 2, 3, 4] + [2, 2, -2, -2], drift @ drift.T + noise
    assert_at(live, mean, cov)
    live.predict(2.0, F=move)
    assert_at(live, *reference.predict(mean, cov, move, 0.5 * np.kron(np.eye(2), [[8 / 3, 2], [2, 2]])))


def test_the_first_step_has_no_use_for_them(start):
    live = start(MODEL)
    live.step(Y[0], F=OTHER.F, Q=OTHER.Q)
    assert_goes_on_from(live, *state_after(1))


def test_the_window_uses_each_steps_matrices():
    system, y = random_problem(3, steps=6, varying=True)
    live = kalman.FixedLagSmoother(Model(MODEL.dynamics, MODEL.observation, system.model.prior), 5)
    for t, z in enumerate(y):
        live.step(z, F=system.F[t], Q=system.Q[t], H=system.H[t], R=system.R[t])
    assert_same(Answer(*live.window(), live.loglik), dense_smoother(system, y))


@pytest.mark.parametrize(
    "name, value",
    [("F", np.eye(2)), ("F", np.ones((3, 2))), ("F", F * np.nan), ("Q", np.eye(4)), ("Q", -Q), ("Q", Q * np.inf)],
)
def test_a_bad_matrix_is_refused_and_changes_nothing(start, name, value):
    live = fed(start(MODEL), 4)
    with pytest.raises(ValueError, match=name):
        live.predict(**{name: value})
    with pytest.raises(ValueError, match=name):
        live.step(Y[4], **{name: value})
    assert_goes_on_from(live, *state_after(4))


@pytest.mark.parametrize("diffuse", [0, 3])
@pytest.mark.parametrize("form", ["matrices", "diagonals", "numbers", "one number"])
def test_Q_as_a_row_keyword(form, diffuse):
    """Entry t carries the state into row t."""
    (system, y), rng = random_problem(5, steps=12, gaps=0.2, diffuse=diffuse), np.random.default_rng(0)
    matrices, variances = np.array([random_covariance(rng, 3) for _ in y]), rng.uniform(0.1, 2, (12, 3))
    model = system.model
    given, system.Q = {
        "matrices": (matrices, matrices),
        "diagonals": (variances, variances[:, :, None] * np.eye(3)),
        "numbers": (variances[:, 0], variances[:, :1, None] * np.eye(3)),
        "one number": (0.7, 0.7 * np.eye(3)),
    }[form]
    filtered, smoothed = dense_filter(system, y), dense_smoother(system, y)
    assert_same(kalman.filter(y, model, Q=given), filtered)
    assert_same(kalman.smooth(y, model, Q=given), smoothed)
    assert_same(stream(y, model, Q=given if np.ndim(given) else [given] * 12), filtered)
    assert kalman.loglik(y, model, Q=given) == pytest.approx(smoothed.loglik, rel=1e-9)


def test_Q_as_a_row_keyword_of_a_forecast_and_of_many_series():
    model, q = Model(models.Level(100.0), observe.Normal(1.0), Gaussian(0.0, 1.0)), np.array([9.0, 0.5, 1.5])
    assert_allclose(kalman.filter([0.0], model).forecast(3, Q=q).cov.ravel(), 0.5 + q.cumsum())
    assert_allclose(kalman.filter(np.zeros((4, 3, 1)), model, Q=q).cov.reshape(4, 3), [[1 / 2, 1 / 2, 2 / 3]] * 4)


@pytest.mark.parametrize("value", [np.ones(5), np.ones((6, 2, 2)), -np.ones(6), [1, 1, np.nan, 1, 1, 1]])
def test_a_bad_row_keyword_Q_is_refused(value):
    kalman.filter(Y[:6], MODEL, Q=np.ones(6))
    with pytest.raises(ValueError, match="Q"):
        kalman.filter(Y[:6], MODEL, Q=value)


# Noise that depends on the state


@pytest.mark.parametrize("method", [None, "extended", "cubature"])
@pytest.mark.parametrize("has_control", [False, True])
def test_Q_takes_the_mean_before_the_step(has_control, method):
    rng = np.random.default_rng(1)
    times, u = rng.uniform(0.5, 2, 10).cumsum(), rng.normal(size=(10, 3)) * has_control

    def noise(x, dt, u):
        return dt * np.diag(0.1 + np.sin(x) ** 2 + u**2)

    if has_control:
        dynamics, rows = models.Nonlinear(lambda x, dt, u: F @ x + u, noise), {"u": u}
    else:
        dynamics, rows = models.Nonlinear(lambda x, dt: F @ x, lambda x, dt: noise(x, dt, 0.0)), {}
    system, model = copy.copy(SYSTEM), Model(dynamics, MODEL.observation, MODEL.prior)
    system.B, system.u, system.Q = np.eye(3), u, np.zeros((10, 3, 3))
    for t in range(1, 10):
        system.Q[t] = noise(dense_smoother(system, Y[:t]).mean[-1], times[t] - times[t - 1], u[t])
    filtered, options = dense_filter(system, Y[:10]), {"times": times, "method": method} | rows
    assert_same(kalman.filter(Y[:10], model, **options), filtered, 1e-7)
    assert_same(stream(Y[:10], model, **options), filtered, 1e-7)
    assert_same(kalman.smooth(Y[:10], model, **options), dense_smoother(system, Y[:10]), 1e-7)


def test_Q_of_the_state_in_a_forecast_and_after_an_edit():
    model = Model(models.Nonlinear(lambda x, dt: 2 * x, lambda x, dt: x**2), observe.Normal(1.0), Gaussian([3.0], 1.0))
    assert_allclose(kalman.filter([np.nan], model).forecast(2).cov.ravel(), [4 + 9, 4 * 13 + 36])
    live = kalman.Filter(model)
    live.mean = [5.0]
    live.predict()
    assert_at(live, [10], [[4 + 25]])
    live.predict(Q=1.0)
    assert_at(live, [20], [[4 * 29 + 1]])


def test_a_Q_function_that_gives_no_covariance_is_refused():
    live = kalman.Filter(
        Model(models.Nonlinear(lambda x, dt: x - 2, lambda x, dt: x), observe.Normal(1.0), Gaussian([1.0], 1.0))
    )
    live.predict()
    with pytest.raises(ValueError, match="Q"):
        live.predict()
    assert_at(live, [-1], [[2]])


# What the filter expects, and what the last update did


@pytest.mark.parametrize(
    "sensor, rows, H_used, R_used, offset",
    [
        (None, {}, H, R, 0),
        (None, {"R": OTHER.R}, H, OTHER.R, 0),
        (None, {"H": OTHER.H, "offset": [1.0, -2.0]}, OTHER.H, R, np.array([1, -2])),
        (observe.Normal([1.0, 2.0, 3.0]), {}, np.eye(3), np.diag([1, 2, 3]), 0),
        (observe.Normal(OTHER.R, H=lambda x, at: H @ x - at), {"context": np.array([3.0, 4.0])}, H, OTHER.R, [-3, -4]),
    ],
    ids=["its own", "R", "H and offset", "another sensor", "context"],
)
def test_expect_and_distance(start, sensor, rows, H_used, R_used, offset):
    """Both are of the state as it stands, with no prediction, and neither leaves a trace."""
    live, (mean, cov, loglik) = fed(start(MODEL), 4), state_after(4)
    innovation, centre, S = live.innovation.mean, H_used @ mean + offset, H_used @ cov @ H_used.T + R_used
    expected = live.expect(sensor, **rows)
    assert isinstance(expected, Gaussian)
    assert_at(expected, centre, S)
    errors = np.random.default_rng(0).normal(size=(5, len(S)))
    distances = np.sum(errors * np.linalg.solve(S, errors.T).T, axis=1)
    for count in (5, len(S), 1, 0):
        got = live.distance(centre + errors[:count], sensor, **rows)
        assert got.shape == (count,)
        assert_allclose(got, distances[:count], rtol=1e-9)
    one = live.distance(centre + errors[0], sensor, **rows)
    assert np.ndim(one) == 0 and one == pytest.approx(distances[0], rel=1e-9)
    assert_array_equal(live.innovation.mean, innovation)
    assert_goes_on_from(live, mean, cov, loglik)


def test_asking_does_not_start_a_filter(start):
    live = start(MODEL)
    assert live.expect().logpdf(Y[0]) == pytest.approx(state_after(1)[2])
    live.distance(Y[0])
    assert_goes_on_from(live, *state_after(0), predicts=False)


def test_distance_leaves_out_what_is_missing():
    live, S = kalman.Filter(MODEL), H @ SYSTEM.cov @ H.T + R
    assert live.distance([np.nan, 2.0]) == pytest.approx((2 - H[1] @ SYSTEM.mean) ** 2 / S[1, 1])


def test_distance_wraps_angles():
    live = kalman.Filter(Model(models.Level(0.1), observe.Normal(0.01, angles=[0]), Gaussian(3.1, 0.03)))
    assert live.distance(-3.1) == pytest.approx((2 * np.pi - 6.2) ** 2 / 0.04)


def test_distance_is_not_seen_by_the_gate():
    live = kalman.Filter(Model(models.Level(0.0), observe.Normal(1.0), Gaussian(0.0, 1.0)), gate=0.99)
    for _ in range(39):
        live.step(0.0)
    for _ in range(10):
        assert live.distance(41.0) == pytest.approx(41**2 / (1 + 1 / 40))
    assert not live.rejected
    live.step(41.0)
    assert live.rejected and live.mean[0] == 0


@pytest.mark.parametrize("z", [[1.0, 2.0, 3.0], np.ones((4, 3)), np.ones((2, 2, 2)), 1.0])
def test_distance_refuses_a_reading_of_another_size(z):
    with pytest.raises(ValueError, match="z"):
        kalman.Filter(MODEL).distance(z)


def test_expect_of_counts_has_their_moments():
    expected = kalman.Filter(Model(models.Level(0.1), observe.Poisson(), Gaussian(1.0, 0.2))).expect(exposure=3.0)
    rate = stats.lognorm(0.2**0.5, scale=3 * np.e)
    assert_at(expected, rate.mean(), rate.mean() + rate.var())


def test_gain_and_nis_equal_filterpy(start):
    """The noises are correlated, and the later rows are in the steady state."""
    live, peer, nis = start(MODEL), filterpy_after(0), []
    for z in Y:
        live.step(z)
        peer.update(z)
        nis.append(peer.y @ np.linalg.solve(peer.S, peer.y))
        assert live.gain.shape == (3, 2) and np.ndim(live.innovation.nis) == 0
        assert_allclose(live.gain, peer.K, rtol=1e-8)
        assert live.innovation.nis == pytest.approx(nis[-1], rel=1e-8)
        peer.predict()
    for verb in (kalman.filter, kalman.smooth):
        assert_allclose(verb(Y, MODEL).innovation.nis, nis, rtol=1e-8, strict=True)
    assert_allclose(kalman.filter(np.stack([Y, Y]), MODEL).innovation.nis, [nis, nis], rtol=1e-8, strict=True)


def test_gain_and_nis_are_of_the_last_update(start):
    live, (mean, cov, _) = fed(start(MODEL), 4), state_after(4)
    live.update(2.0, observe.Normal(0.5, H=[0, 1, 0]))
    live.predict()
    assert_allclose(live.gain, cov[:, [1]] / (cov[1, 1] + 0.5), rtol=1e-9, strict=True)
    assert live.innovation.nis == pytest.approx((2 - mean[1]) ** 2 / (cov[1, 1] + 0.5))


def test_a_missing_element_has_no_gain_and_adds_nothing_to_nis():
    live, z, S = kalman.Filter(MODEL), [np.nan, 2.0], H @ SYSTEM.cov @ H.T + R
    live.step(z)
    assert_allclose(live.gain, np.c_[np.zeros(3), SYSTEM.cov @ H[1] / S[1, 1]], rtol=1e-9, atol=1e-15)
    nis = (2 - H[1] @ SYSTEM.mean) ** 2 / S[1, 1]
    assert [live.innovation.nis, kalman.filter([z], MODEL).innovation.nis[0]] == pytest.approx([nis, nis])


def test_there_is_no_gain_before_an_update():
    with pytest.raises(ValueError, match="no update"):
        _ = kalman.Filter(MODEL).gain


EYE = np.eye(2)


@pytest.mark.parametrize("dynamics", [models.Linear(EYE, 0.1), models.ConstantVelocity(1, 0.1)])
def test_F_and_Q_act_in_a_step_of_zero(dynamics):
    model = Model(dynamics, observe.Normal(1.0, H=EYE), Gaussian([1, 2], 1.0))
    live = kalman.Filter(model)
    live.predict(0.0, F=2 * EYE, Q=1.0)
    live.predict(0.0, Q=2.0)
    live.predict(0.0)
    assert_allclose([*live.mean, *live.cov.flat], [2, 4, 7, 0, 0, 7])
    assert_allclose(kalman.filter(np.full((2, 2), np.nan), model, times=[0, 0], Q=5.0).cov[1], 6 * EYE)


@pytest.mark.parametrize("order", [("mean", "cov"), ("cov", "mean")])
def test_a_filter_with_no_prior_is_started_by_edits(order):
    live = kalman.Filter(Model(models.Trend(0.1, 0.1), observe.Normal(1.0)))
    for name in order:
        setattr(live, name, {"mean": [1, 2], "cov": 3 * EYE}[name])
    assert_allclose([*live.mean, *live.cov.flat], [1, 2, 3, 0, 0, 3])


def test_another_model_may_have_another_signal():
    live = kalman.Filter(Model(models.Level(0.1) + models.Regression(1), observe.Normal(1.0), Gaussian([0, 0], EYE)))
    live.step(6, X=[2])
    for dynamics, z in [(models.Linear(EYE, 0.1), [np.nan] * 2), (models.ConstantVelocity(1, 0.1), np.nan)]:
        live.model = Model(dynamics, observe.Normal(1.0))
        live.update(z)
        assert_allclose(live.mean, [1, 2])


def test_a_smoother_is_copied_at_every_row_of_its_diffuse_phase():
    live = kalman.FixedLagSmoother(Model(models.Trend(0.1, 0.1), observe.Normal(1.0)), 3)
    for z in range(9):
        live.step(z * z)
        assert_allclose(live.copy().window()[0], live.window()[0])


def test_a_context_sets_the_size_of_what_is_expected():
    sensor = observe.Normal(3.0, H=lambda x, at: x[0] - at)
    live = kalman.Filter(Model(models.Level(1.0), observe.Normal(1.0), Gaussian(0.0, 1.0)))
    live.update([np.nan] * 2, sensor, context=[1, 2])
    assert live.distance([0, -1, -2], sensor, context=[1, 2, 3]) == pytest.approx(3 / 6)


@pytest.mark.parametrize("rows", [{"R": -0.5}, {"R": np.nan}, {"R": [[1, 5], [0, 1]]}, {"Q": 1.0}])
def test_distance_refuses_what_update_does(rows):
    live = kalman.Filter(Model(models.Linear(EYE, 0.1), observe.Normal(1.0), Gaussian([0, 0], 1.0)))
    for call in (live.update, live.distance):
        with pytest.raises((ValueError, TypeError), match=next(iter(rows))):
            call([1, 1], **rows)


def test_an_empty_scan_is_a_row_with_nothing_in_it():
    model = Model(models.Linear(EYE, 1.0), observe.Normal(1.0), Gaussian([0, 0], 1.0))
    live = kalman.Filter(model)
    live.step([], H=np.zeros((0, 2)))
    live.step([3, 3])
    assert_allclose(live.mean, [2, 2])
    with pytest.raises(ValueError, match="z must have 2"):
        live.step([], H=EYE)


def ranges(x, beacons):
    return x[0] - beacons


@pytest.mark.parametrize("kind", ["plain", "gated", "particles", "modes"])
@pytest.mark.parametrize("call", ["step", "update"])
@pytest.mark.parametrize("keyword", ["H", "context"])
def test_an_empty_scan_has_no_innovation(kind, call, keyword):
    sensor = observe.Normal(1.0, H=ranges if keyword == "context" else None)
    model = Model(models.Level(1.0), sensor, Gaussian(0.0, 1.0))
    live = {
        "plain": lambda: kalman.Filter(model),
        "gated": lambda: kalman.Filter(model, gate=0.99),
        "particles": lambda: kalman.ParticleFilter(model, 50_000, rng=0),
        "modes": lambda: kalman.MultipleModels([model, model], 0.9),
    }[kind]()
    full, empty = (np.ones((2, 1)), np.zeros((0, 1))) if keyword == "H" else (np.zeros(2), np.zeros(0))
    live.step([1.0, 2.0], **{keyword: full})
    loglik = live.loglik
    getattr(live, call)([], **{keyword: empty})
    variance, tolerance = 1 / 3 + (call == "step"), 0.03 if kind == "particles" else 1e-7
    for each in (live, live.copy()):
        assert_allclose([each.mean[0], each.cov[0, 0], each.loglik], [1, variance, loglik], tolerance)
        last = each.filters[1] if kind == "modes" else each
        assert np.isnan(last.innovation.mean).all() and np.isnan(last.innovation.nis) and not last.rejected
        assert_allclose(last.innovation.cov, variance + EYE, tolerance)


@pytest.mark.parametrize("gate", [None, 0.99])
def test_a_filter_can_be_saved_once_its_model_has_no_function(gate, tmp_path):
    model = Model(models.Level(1.0), observe.Normal(1.0, H=lambda x: x), Gaussian(0.0, 1.0))
    live = kalman.Filter(model, gate=gate)
    live.step(1.0)
    live.model = Model(models.Level(1.0), observe.Normal(1.5))
    kalman.save(live, tmp_path / "live.json")
    again = kalman.load(tmp_path / "live.json")
    again.step(2.5)
    assert_allclose([again.mean[0], again.cov[0, 0]], [1.5, 0.75])


def test_the_signal_of_counts_needs_no_copy_of_the_log(monkeypatch):
    live = kalman.Filter(Model(models.Level(1.0), observe.Poisson(), Gaussian(0.0, 4.0)))
    live.step(0)
    monkeypatch.setattr("kalman.online.readings._recent", None)
    assert_allclose([live.signal.mean, live.signal.std], [live.mean, live.std])


def test_an_interrupted_opening_keeps_the_last_update(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    live = kalman.Filter(Model(models.Trend(0.1, 0.1), observe.Poisson()))
    live.step(3)
    monkeypatch.setattr("kalman.inference.opening.Opening.follow", interrupt)
    with pytest.raises(KeyboardInterrupt):
        live.step(5, exposure=2.0, H=[2.0, 0.0])
    assert_allclose(live.signal.mean, [np.log(3)])


def test_distance_treats_readings_that_determine_each_other_alike():
    live = kalman.Filter(Model(models.Level(0.1), observe.Normal(0.0, H=[[1.0], [1.0]]), Gaussian(0.0, 1.0)))
    readings = np.array([[0.0, 100.0], [100.0, 0.0], [3.0, 3.0], [np.nan, 2.0]])
    assert_allclose(live.distance(readings), [np.inf, np.inf, 9, 4])


def test_a_refused_reading_does_not_change_what_is_expected():
    sensor = observe.Normal(1.0, H=lambda x: np.array([x[0] + x[1], x[0] * x[1]]))
    live = kalman.Filter(Model(models.Linear(EYE, 0.1), sensor, Gaussian([1, 2], 1.0)))
    live.step([3.0, 2.0])
    expected = live.expect()
    with pytest.raises(ValueError, match="3"):
        live.step([3.0, 2.0, 1.0])
    assert_at(live.expect(), expected.mean, expected.cov)
    live.step(None)
    assert live.innovation.mean.shape == (2,)


def test_a_reading_that_exact_sensors_rule_out_is_infinitely_far():
    model = Model(models.Level(1.0), observe.Normal(np.zeros((2, 2)), H=[[1.0], [3.0]]))
    (bank := kalman.FilterBank(model)).add([[0.0]], 4.0)
    scan, wanted = [[1.0, 3.0], [1.0, np.nan], [1.0, 3.01], [0.0, 100.0]], [0.25, 0.25, np.inf, np.inf]
    assert kalman.Filter(model, Gaussian(0.0, 4.0)).distance(scan) == pytest.approx(wanted)
    assert bank.distance(scan)[0] == pytest.approx(wanted)


def test_rounding_rules_out_no_reading():
    sensor = observe.Normal(np.zeros((3, 3)), H=[[1, 0], [0, 1], [1, 1]])
    live = kalman.Filter(Model(models.Linear(EYE, 0.0), sensor, Gaussian([1e9, 7.7e8], 1e-6)))
    a, b = 1e9 + 0.001, 7.7e8 + 0.0005
    assert live.distance([[a, b, a + b], [a, b, a + b + 0.001]]) == pytest.approx([1.25, np.inf], abs=1e-3)
