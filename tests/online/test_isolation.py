"""No call, thread, failure or later edit reaches into another's state."""

import dataclasses
import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe

PREAMBLE = "import numpy as np, kalman\nfrom kalman import Gaussian, Model, models, observe\n"
WALK = np.random.default_rng(7).normal(size=30).cumsum()


def run_apart(code):
    """Run what could crash or interrupt the interpreter in a process of its own."""
    done = subprocess.run([sys.executable, "-c", PREAMBLE + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]


@pytest.mark.parametrize(
    "dynamics, R",
    [
        ([models.Level(1e-3), models.Level(50.0)], 0.004),
        ([models.Level(400.0), models.Level(1e-5), models.Level(1.0)], 0.05),
        ([models.ConstantVelocity(1, 1e-4), models.ConstantVelocity(1, 300.0)], 0.01),
    ],
)
def test_streamed_multiple_models_equal_the_whole_series(dynamics, R):
    """A mode whose covariance has settled is still mixed with the others."""
    rng, n = np.random.default_rng(4), len(dynamics[0].names)
    y = np.cumsum(np.repeat([0.01, 15, 0.01, 15], 60) * rng.normal(size=240)) + rng.normal(0, R**0.5, 240)
    live = kalman.MultipleModels([Model(d, observe.Normal(R), Gaussian(np.zeros(n), 2.0)) for d in dynamics], 0.9)
    whole = live.filter(y)
    for t, z in enumerate(y):
        live.step(z)
        assert_allclose(live.std, whole.std[t], rtol=1e-8)
        assert_allclose(live.mean, whole.mean[t], rtol=1e-8, atol=1e-10)
    assert live.loglik == pytest.approx(whole.loglik, rel=1e-10)


def test_threads_may_read_a_filter_and_share_a_model():
    run_apart("""
import sys
from concurrent.futures import ThreadPoolExecutor

sys.setswitchinterval(1e-6)
model = Model(models.ConstantVelocity(2, 0.3), observe.Normal(2.0), Gaussian(np.zeros(4), 5.0))
y = np.random.default_rng(0).normal(size=(6, 2))
live, lagged = kalman.Filter(model), kalman.FixedLagSmoother(model, 2)
modes, detector = kalman.MultipleModels([model, model], 0.8), kalman.ChangeDetector(model, 0.1)
for each in (live, lagged, modes, detector):
    for z in y:
        each.step(z)

def first_step(z):
    own = kalman.Filter(model)
    own.step(z)
    return own.mean

reads = [
    lambda: live.cov, lambda: live.std, lambda: live.belief.cov, lambda: live.signal.cov, lambda: live.innovation.cov,
    lambda: lagged.smoothed.cov, lambda: modes.cov, lambda: detector.cov, lambda: kalman.smooth(y, model).mean,
    lambda: first_step(y[0]), lambda: first_step(y[1]),
    lambda: kalman.predict(model.prior, 2.0, 1.0).cov, lambda: kalman.predict(model.prior, 3.0, 1.0).cov,
]
wanted = [read() for read in reads]

def work(seed):
    for i in np.random.default_rng(seed).integers(len(reads), size=1500):
        assert np.array_equal(reads[i](), wanted[i]), i

with ThreadPoolExecutor(4) as pool:
    list(pool.map(work, range(4)))
""")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer")
def test_ctrl_c_is_never_taken_for_a_model_error():
    run_apart("""
import signal

model = Model(models.Linear(0.8, 0.5), observe.Normal(2.0, H=lambda x: x + np.sin(x)), Gaussian(0.0, 1.0))
y = np.ones(300_000)
kalman.smooth(y[:4], model)
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
for i in range(100):
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.008 + i * 7e-5)
        kalman.smooth(y, model)
    except KeyboardInterrupt:
        continue
    raise AssertionError("an interrupt was lost")
""")


@pytest.mark.parametrize("error, raised", [(KeyboardInterrupt, KeyboardInterrupt), (ZeroDivisionError, ValueError)])
def test_a_step_that_fails_halfway_is_undone(error, raised):
    """The prediction has been made by the time that the sensor's function raises."""
    errors = []

    def sense(x):
        if errors:
            raise errors.pop()
        return x[0]

    model = Model(models.Trend(0.5, 0.1), observe.Normal(1.0, H=sense), Gaussian([0, 1], 2.0))
    for live in (kalman.Filter(model), kalman.FixedLagSmoother(model, 2)):
        for z in WALK[:5]:
            errors.append(error())
            with pytest.raises(raised):
                live.step(z)
            live.step(z)
        want = kalman.filter(WALK[:5], model)
        assert_allclose([*live.mean, live.loglik], [*want.mean[-1], want.loglik], rtol=1e-10)


@pytest.mark.parametrize("outliers", [1, 3, 4, 6])
@pytest.mark.parametrize(
    "failure",
    [{"z": [-np.inf, 0.0]}, {"z": [1.0]}, {"z": [-40.0, 0.0], "R": -1.0}, {"z": [0.0, 0.0], "dt": np.nan}],
    ids=["infinite", "too short", "negative R", "bad dt"],
)
def test_a_failed_call_leaves_the_gate_as_it_was(failure, outliers):
    model = Model(models.ConstantVelocity(2, 1e-4), observe.Normal(2.0), Gaussian(np.zeros(4), 1.0))
    y, live = np.repeat([[0.0, 0.0], [-40.0, 25.0]], [15, 10], axis=0), kalman.Filter(model, gate=0.99)
    want = kalman.filter(y, model, gate=0.99)
    for t, z in enumerate(y):
        if t == 15 + outliers:
            with pytest.raises(ValueError):
                live.step(**failure)
        live.step(z)
        assert live.rejected == want.rejected[t]
        assert_allclose(live.mean, want.mean[t], rtol=1e-9, atol=1e-12)


def test_a_failed_call_with_a_dt_does_not_make_dt_needed():
    live = kalman.Filter(Model(models.Level(2.0), observe.Normal(1.0), Gaussian(0.0, 1.0)))
    live.step(0.0)
    with pytest.raises(ValueError):
        live.step(np.inf, dt=3.0)
    live.predict()
    assert live.cov[0, 0] == pytest.approx(2.5)


def test_a_compiled_function_is_checked_on_every_call():
    """Compiled code would read past the end of a shorter control or context."""
    dynamics = models.Nonlinear(numba.njit(lambda x, dt, u: (x[0] + u[1],)), 0.5)
    model = Model(dynamics, observe.Normal(2.0, H=numba.njit(lambda x, at: x[0] - at[3])), Gaussian(0.0, 1.0))
    good, live = {"u": np.ones((5, 2)), "context": np.ones((5, 4))}, kalman.Filter(model)
    kalman.smooth(WALK[:5], model, **good)
    for _ in range(2):
        live.step(0.0, u=np.ones(2), context=np.ones(4))
    for name in good:
        bad = good | {name: np.ones((5, 1))}
        with pytest.raises((ValueError, IndexError)):
            kalman.smooth(WALK[:5], model, **bad)
        with pytest.raises((ValueError, IndexError)):
            live.step(0.0, **{name: rows[0] for name, rows in bad.items()})


def test_a_Q_function_is_asked_at_every_step():
    density = {"now": 2.0}
    dynamics = models.Nonlinear(lambda x, dt: x, Q=lambda dt: [density["now"] * dt, 0.0])
    model = Model(dynamics, observe.Normal(1.0), Gaussian([0, 0], 1.0))
    live, variance = kalman.Filter(model), 1.0
    for density["now"] in (2.0, 2.0, 30.0, 0.0, 5.0):
        live.predict(0.5)
        variance += density["now"] / 2
        assert live.cov[0, 0] == pytest.approx(variance)
        assert kalman.filter(np.full((3, 2), np.nan), model).cov[-1, 0, 0] == pytest.approx(1 + 2 * density["now"])


@pytest.mark.parametrize("times", [None, np.sqrt(np.arange(30.0))])
def test_edited_dynamics_are_old_or_new_and_never_a_mixture(times):
    @dataclasses.dataclass(frozen=True)
    class Decay(kalman.Dynamics):
        settings: dict
        stationary = True

        def transition(self, dt):
            kept = self.settings["kept"] ** dt
            return kept, self.settings["variance"] * (1 - kept**2)

    def loglik(model):
        return kalman.loglik(WALK, model, times=times)

    settings = {"kept": 0.7, "variance": 2.0}
    model = Model(Decay(settings), observe.Normal(0.5))
    old = loglik(model)
    settings.update(kept=0.95, variance=40.0)
    assert loglik(model) in (old, loglik(Model(Decay(dict(settings)), observe.Normal(0.5))))


def test_a_result_does_not_follow_later_edits_of_its_dynamics():
    """It gives what it would have given, or says that the model has changed."""

    class Drift(kalman.Dynamics):
        def __init__(self, q):
            self.q = q

        def transition(self, dt):
            return 1.0, self.q * dt

    dynamics = Drift(0.3)
    result = kalman.smooth(WALK, Model(dynamics, observe.Normal(2.0)))
    want = kalman.smooth(WALK, Model(models.Level(0.3), observe.Normal(2.0)))
    dynamics.q = 50.0
    for read in (lambda e: e.signal.std, lambda e: e.innovation.std, lambda e: e.forecast(2, dt=2.5).std):
        try:
            got = read(result)
        except ValueError as error:
            assert "model" in str(error)
        else:
            assert_allclose(got, read(want))


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
def test_a_result_does_not_follow_later_edits_of_its_inputs(verb):
    model, rng = Model(models.ConstantVelocity(1, 0.2), observe.Normal(1.0)), np.random.default_rng(0)
    inputs = {name: rng.uniform(1, 2, 30).cumsum() for name in ("y", "times", "u", "R", "offset")}
    want = verb(model=model, **{name: array.copy() for name, array in inputs.items()})
    result = verb(model=model, **inputs)
    for array in inputs.values():
        array *= 3
    for name in ("signal", "predicted", "innovation"):
        assert_array_equal(getattr(result, name).mean, getattr(want, name).mean)
        assert_array_equal(getattr(result, name).std, getattr(want, name).std)


@pytest.mark.parametrize("method", [None, "extended"])
@pytest.mark.parametrize("spoilt", ["x", "u", "context"])
def test_a_function_may_change_its_arguments(spoilt, method):
    """It gets the right result, or is stopped by an array that is read-only."""

    def run(spoilt):
        def spoil(**arguments):
            if spoilt in arguments:
                arguments[spoilt] *= 2

        def move(x, dt, u):
            moved = 0.8 * x + u
            spoil(x=x, u=u)
            return moved

        def sense(x, at):
            distance = np.linalg.norm(x - at)
            spoil(x=x, context=at)
            return distance

        model = Model(models.Nonlinear(move, 0.2), observe.Normal(0.5, H=sense), Gaussian([1, -1], 1.0))
        return kalman.smooth(9 + WALK / 5, model, u=u, context=context, method=method).mean

    u, context = np.full((30, 2), 0.1), np.full((30, 2), 7.0)
    want = run(None)
    try:
        assert_allclose(run(spoilt), want)
    except ValueError as error:
        assert "read-only" in str(error)
    assert (u == 0.1).all() and (context == 7).all()


@pytest.mark.parametrize("name", ["particles", "weights", "members", "probabilities"])
def test_an_edit_to_a_running_estimator_is_never_lost(name):
    model = Model(models.Level(0.5), observe.Normal(3.0), Gaussian(1.0, 2.0))
    live = {
        "members": kalman.EnsembleFilter(model, 20, rng=0),
        "probabilities": kalman.MultipleModels([model, model], 0.9),
    }.get(name, kalman.ParticleFilter(model, 100, rng=0))
    live.step(0.0)
    with pytest.raises(ValueError, match="read-only"):
        getattr(live, name)[0] = 0.25


@pytest.mark.parametrize(
    "start",
    [
        lambda model: kalman.MultipleModels([model, model], 0.9),
        lambda model: kalman.ChangeDetector(model, 0.1),
        lambda model: kalman.ParticleFilter(model, 100, rng=0),
        lambda model: kalman.EnsembleFilter(model, 20, rng=0),
    ],
    ids=["MultipleModels", "ChangeDetector", "ParticleFilter", "EnsembleFilter"],
)
def test_a_mean_that_is_assigned_is_refused_or_used(start):
    live = start(Model(models.Level(0.5), observe.Normal(3.0), Gaussian(1.0, 2.0)))
    live.step(0.0)
    try:
        live.mean = [50.0]
    except (AttributeError, TypeError, ValueError):
        assert abs(live.mean[0]) < 2
    else:
        live.step(50.0)
        assert live.mean[0] == pytest.approx(50, abs=2)


@pytest.mark.parametrize("start", [kalman.Filter, lambda model: kalman.FixedLagSmoother(model, 2)])
def test_a_belief_wraps_angles_as_the_mean_does(start):
    dynamics = models.Nonlinear(lambda x, dt: x - 0.9 * dt, 0.001, angles=[1])
    live = start(Model(dynamics, observe.Normal(0.1), Gaussian([0.0, 0.0], 0.01)))
    for _ in range(9):
        live.predict()
    assert_allclose([live.mean, live.belief.mean], [[-8.1, 2 * np.pi - 8.1]] * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
@pytest.mark.parametrize(
    "code",
    [
        """
result = kalman.filter([2.0, 1.0], Model(models.Seasonal(1101, 0.1), observe.Normal(1.0)))
assert np.allclose(result.signal.mean, [2, 1])
""",
        """
live = kalman.Filter(Model(models.Trend(1.0, 0.1), observe.Normal(9.0, H=np.tile([1.0, 0.0], (90_000, 1)))))
live.step(np.full(90_000, 3.0))
assert np.allclose(live.signal.mean, 3) and np.allclose(live.signal.std, 0.01) and np.allclose(live.expected.mean, 3)
""",
    ],
    ids=["1,100 states", "90,000 sensors"],
)
def test_a_model_within_the_stated_limits_fits_in_4_GB(code):
    run_apart("import resource\nresource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))" + code)
