"""Bad input is refused with its cause and row, and odd but valid input behaves sensibly."""

import os
import signal
import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman._compiled.lanes import LANES

LEVEL = Model(models.Level(1.0), observe.Normal(1.0))
PLANE = Model(models.ConstantVelocity(2, 1.0), observe.Normal(1.0))
COUNTS = Model(models.Level(0.1), observe.Poisson(), Gaussian(0, 1))
DRIVEN = Model(models.Linear(1.0, 1.0, B=1.0), observe.Normal(1.0))
VERBS = [kalman.filter, kalman.smooth, kalman.loglik]


def nonlinear(f=lambda x, dt: x, h=lambda x: x):
    return Model(models.Nonlinear(f, 1.0), observe.Normal(1.0, H=h), Gaussian(0.0, 0.01))


def fails_above_five(x, dt):
    if x[0] > 5:
        raise KeyError("lost")
    return x


class Indefinite(kalman.Dynamics):
    def transition(self, dt):
        return np.eye(1), [[1.5 - dt]]


CASES = {
    "transposed": (np.zeros((2, 5)), PLANE, {}, "2 column.*transposing"),
    "four axes": (np.zeros((2, 2, 2, 2)), LEVEL, {}, "shape"),
    "ragged": ([[1, 2], [3]], PLANE, {}, "different lengths"),
    "infinite": ([1, 2, np.inf], LEVEL, {}, "row 2.*y must be finite"),
    "infinite at a diffuse row": ([-np.inf, 2], LEVEL, {}, "row 0.*y must be finite"),
    "complex": ([1, 2j], LEVEL, {}, "row 1.*real numbers"),
    "text": ([1, "2"], LEVEL, {}, "row 1.*real numbers"),
    "negative count": ([1, -1], COUNTS, {}, "row 1.*whole number"),
    "fractional count": ([1, 1.5], COUNTS, {}, "row 1.*whole number"),
    "count with no exposure": ([1, 1], COUNTS, {"exposure": [1, 0]}, "row 1.*exposure 0"),
    "missing exposure": ([1, 1], COUNTS, {"exposure": [1, np.nan]}, "row 1.*exposure nan"),
    "too many successes": ([1, 3], Model(models.Level(1), observe.Binomial(2)), {}, "row 1.*trials"),
    "backwards": ([1, 2, 3], LEVEL, {"times": [0, 2, 1]}, "backwards.*row 2"),
    "missing time": ([1, 2, 3], LEVEL, {"times": [0, np.nan, 1]}, "times.*row 1"),
    "too few times": ([1, 2, 3], LEVEL, {"times": [0, 1]}, "times.*3 rows"),
    "negative R": ([1, 2], LEVEL, {"R": [1, -1]}, "row 1.*R is not a covariance"),
    "missing R": ([1, 2], LEVEL, {"R": [1, np.nan]}, "row 1.*R is not a covariance"),
    "impossible R": (np.ones((2, 2)), PLANE, {"R": [np.eye(2), [[1, 2], [2, 1]]]}, "row 1.*semidefinite"),
    "missing offset": ([1, 2], LEVEL, {"offset": [0, np.nan]}, "row 1.*offset"),
    "wrong H": ([1, 2], LEVEL, {"H": np.ones((2, 1, 3))}, "H must have a column for each"),
    "no u": ([1, 2], DRIVEN, {}, "needs u="),
    "missing u": ([1, np.nan], DRIVEN, {"u": [0, np.nan]}, "row 1.*u must be finite"),
    "wide u": ([1, 2], DRIVEN, {"u": np.ones((2, 2))}, "u must have 1"),
    "unused u": ([1, 2], LEVEL, {"u": [1, 1]}, "no control"),
    "unused exposure": ([1, 2], LEVEL, {"exposure": [1, 1]}, "exposure=.*nothing"),
    "unused context": ([1, 2], LEVEL, {"context": [1, 1]}, "context=.*nothing"),
    "misspelt": ([1, 2], LEVEL, {"time": [0, 1]}, "unexpected keyword 'time'"),
    "unknown method": ([1, 2], LEVEL, {"method": "best"}, "method must be"),
    "gate in percent": ([1, 2], LEVEL, {"gate": 99.9}, "gate must be a probability"),
    "not a model": ([1, 2], models.Level(1.0), {}, "kalman.Model"),
    "wrong prior": ([1], Model(models.Trend(1, 1), observe.Normal(1), Gaussian(0, 1)), {}, "prior has 1"),
    "short regressors": ([1, 2, 3], Model(models.Regression([1, 2]), observe.Normal(1)), {}, "2 rows"),
    "certain of another": ([1, 2], Model(models.Level(0), observe.Normal(0)), {}, "row 1.*impossible"),
    "Q for one dt": (
        [1, 2, 3],
        Model(Indefinite(), observe.Normal(1)),
        {"times": [0, 1, 4]},
        "row 2.*negative variance",
    ),
    "f raises": ([0, 50, 0], nonlinear(fails_above_five), {}, "row 2.*KeyError"),
    "compiled f raises": ([0, 50, 0], nonlinear(numba.njit(fails_above_five)), {}, "row 2.*KeyError"),
    "compiled f overruns": ([0, 1], nonlinear(numba.njit(lambda x, dt: x[3])), {}, "f failed.*out of bounds"),
    "f's shape": ([0, 1], nonlinear(lambda x, dt: [1, 2]), {}, r"row 1.*shape \(1,\)"),
    "compiled f's shape": ([0, 1], nonlinear(numba.njit(lambda x, dt: (x[0], x[0]))), {}, r"row 1.*shape \(1,\)"),
    "h gives NaN": ([0, 1], nonlinear(h=lambda x: x * np.nan), {}, "row 0.*NaN"),
    "logpdf raises": (
        [1],
        Model(models.Level(1), observe.Custom(lambda y, s: {}[y]), Gaussian(0, 1)),
        {},
        "row 0.*Key",
    ),
    "nonlinear with no prior": (
        np.zeros((2, 2)),
        Model(models.CoordinatedTurn(1, 1), observe.Normal(1)),
        {},
        "needs a prior",
    ),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("case", CASES)
def test_refusal_names_its_cause(case, verb):
    y, model, options, message = CASES[case]
    with pytest.raises((ValueError, TypeError), match=message):
        verb(y, model, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.Seasonal(10**9, 1.0), "period"),
        (lambda: models.Seasonal(12, 1.0, harmonics=10**9), "harmonics"),
        (lambda: models.ConstantVelocity(10**9, 1.0), "ndim"),
        (lambda: models.Level(-1.0), "negative"),
        (lambda: models.Level("1"), "real numbers"),
        (lambda: models.Linear(np.ones((2, 3)), 1.0), "square"),
        (lambda: models.Linear(np.eye(2), [[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: models.Linear(np.eye(2), np.diag([1e12, -1e-3])), "negative variance"),
        (lambda: observe.Normal([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: Gaussian([0, 0], [1, 1, 1]), "2 variances"),
        (lambda: Gaussian(np.nan, 1), "finite"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("make", [kalman.Filter, lambda model: kalman.FixedLagSmoother(model, 2)])
@pytest.mark.parametrize(
    "bad",
    [
        lambda f: f.step(np.array([1.0, np.inf]), 1.0),
        lambda f: f.step([1.0], 1.0),
        lambda f: f.step(np.ones(3), 1.0),
        lambda f: f.step(["1", "2"], 1.0),
        lambda f: f.step(np.array([1j, 2]), 1.0),
        lambda f: f.step([1.0, 2.0], -1.0),
        lambda f: f.step([1.0, 2.0], np.nan),
        lambda f: f.step([1.0, 2.0]),
        lambda f: f.step([1.0, 2.0], 1.0, R=-1.0),
        lambda f: f.step([1.0, 2.0], 1.0, u=[np.nan, 0]),
        lambda f: f.update(-1, observe.Poisson(H=[0, 1, 0, 0])),
        lambda f: f.predict("soon"),
    ],
)
def test_a_running_filter_is_unchanged_by_an_error(make, bad):
    hit, clean = make(PLANE), make(PLANE)
    for live in (hit, clean):
        for t in range(4):
            live.step([t, t * t], 0.5)
    with pytest.raises((ValueError, TypeError)):
        bad(hit)
    assert_array_equal(hit.innovation.mean, clean.innovation.mean)
    for live in (hit, clean):
        live.step([4.0, 16.0], 0.5)
    assert (hit.belief, hit.loglik) == (clean.belief, clean.loglik)
    if isinstance(hit, kalman.FixedLagSmoother):
        assert hit.smoothed == clean.smoothed


@pytest.mark.parametrize("verb", VERBS[:2])
@pytest.mark.parametrize("model", [LEVEL, COUNTS, nonlinear()])
def test_empty_series(model, verb):
    result = verb([], model)
    assert (result.mean.shape, result.cov.shape, result.signal.std.shape, result.loglik) == ((0, 1), (0, 1, 1), (0,), 0)


@pytest.mark.parametrize("verb", VERBS[:2])
def test_one_point_constant_and_all_missing_series(verb):
    assert_allclose(verb([3], LEVEL).mean, [[3]])
    assert_allclose(verb([3] * 50, LEVEL).mean, 3)
    nothing = verb([None] * 3, LEVEL)
    assert np.isnan(nothing.mean).all() and np.isinf(nothing.std).all() and nothing.loglik == 0
    assert_allclose(verb([None] * 3, COUNTS).cov.ravel(), [1, 1.1, 1.2])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = [
    lambda a: a.astype(int),
    lambda a: a.astype(np.float32),
    lambda a: a.astype(">f8"),
    np.asfortranarray,
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    lambda a: a[::-1].copy()[::-1],
    read_only,
    np.ndarray.tolist,
]


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_array(form):
    rng = np.random.default_rng(0)
    y, u, R = rng.integers(1, 9, (3, 12, 2)).astype(float)
    given = {"times": np.arange(12.0) ** 2, "u": u, "R": R, "H": rng.integers(-3, 4, (12, 2, 4)).astype(float)}
    formed = {name: form(value) for name, value in given.items()}
    assert_array_equal(kalman.smooth(form(y), PLANE, **formed).mean, kalman.smooth(y, PLANE, **given).mean)
    assert kalman.loglik(form(y), PLANE) == kalman.loglik(y, PLANE)
    live = kalman.Filter(PLANE)
    for z in form(y):
        live.step(z)
    assert_allclose(live.mean, kalman.filter(y, PLANE).mean[-1], rtol=1e-12)


def test_results_do_not_follow_later_changes_to_the_inputs():
    y, R = np.array([1.0, 2.0, 4.0]), np.ones(3)
    result, expected = kalman.filter(y, LEVEL, R=R), kalman.filter(y, LEVEL).innovation
    y[:], R[:] = 0, 9
    assert_allclose(result.innovation.mean, expected.mean)
    assert_allclose(result.innovation.std, expected.std)


def test_a_function_that_has_changed_is_not_used_for_late_results():
    gain = [1.0]
    result = kalman.filter([1.0, 2.0], nonlinear(h=lambda x: gain[0] * x))
    gain[0] = 2.0
    with pytest.raises(ValueError, match="no longer"):
        _ = result.innovation.mean


def test_a_forecast_never_reuses_old_rows():
    result = kalman.smooth([1, 2, 3], Model(models.Regression([1.0, 2.0, 3.0]), observe.Normal(1.0)))
    with pytest.raises(ValueError, match="only for its own rows"):
        result.forecast(3)
    assert_allclose(result.forecast(2, X=[4, 5]).signal.mean, [4, 5])


def peak_memory(action):
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("model", "n", "m"), [(LEVEL, 1, 1), (PLANE, 4, 2)])
def test_memory(model, n, m):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((200_000, m)) < 0.1, np.nan, 1.0)
    whole, tenth = (peak_memory(lambda rows=rows: kalman.loglik(y[:rows], model)) for rows in (200_000, 20_000))
    assert whole < tenth + 1000
    assert whole < 12_500 * max(LANES, 4)  # A long series has room for a filter in each lane.
    assert peak_memory(lambda: kalman.smooth(y, model)) < 4 * 8 * len(y) * (m + n + n * n)


@pytest.mark.parametrize("make", [kalman.Filter, lambda model: kalman.FixedLagSmoother(model, 5)])
def test_a_stream_with_varying_steps_keeps_flat_memory(make):
    live, steps = make(PLANE), np.random.default_rng(0).exponential(size=5_000).tolist()

    def feed():
        for dt in steps:
            live.step((dt, -dt), dt)

    assert peak_memory(feed) < 20_000
    assert np.linalg.eigvalsh(live.cov).min() > 0


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_call():
    """Left alone, this call would take minutes."""
    script = """
import signal, threading, numpy as np, kalman
signal.signal(signal.SIGINT, signal.default_int_handler)
sensor, prior = kalman.observe.Normal(1.0, H=np.ones(200)), kalman.Gaussian(np.zeros(200), 1)
model = kalman.Model(kalman.models.Linear(np.eye(200), 1.0), sensor, prior)
kalman.loglik([1.0], model)
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
kalman.loglik(np.tile([1.0, np.nan], 2_000_000), model)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=90).returncode == -signal.SIGINT
