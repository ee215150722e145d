"""Saving, pickling and copying change nothing, and `load` refuses damaged files."""

import copy
import json
import os
import pickle
import random
import tracemalloc
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import pytest

import kalman
from kalman import Filter, FixedLagSmoother, Gaussian, Model, Unknown, models, observe

RNG = np.random.default_rng(0)
CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal([[4.0, 1.0], [1.0, 3.0]]), unit="s")
TRACK = np.cumsum(RNG.normal(size=(24, 2)), axis=0)
TRACK[5, 0] = TRACK[9] = np.nan
JUMP = np.where(np.arange(24) < 8, 0.0, 50.0) + RNG.normal(size=24)
LEVEL = Model(models.Level(0.1), observe.Normal(1.0))
SPEED = observe.Normal(0.3, H=[[0.0, 1.0, 0.0, 0.0]])
COUNTS = [0, 0, None, 0, 0, 0, 0, 1, 0, 3, 2, 0, 5]


def logpdf(y, signal):
    return -np.logaddexp(signal - y, y - signal)


def steps(values, **keywords):
    return [("step", (z,), {name: value[t] for name, value in keywords.items()}) for t, z in enumerate(values)]


FUSED = [
    call
    for t, z in enumerate(TRACK[:8])
    for call in (("step", (z, 0.5), {}), ("predict", (0.1,), {}), ("update", (40.0 * (t > 2), SPEED), {}))
]
STREAMS = {
    "uneven steps": (lambda: Filter(CAR), steps(TRACK, dt=RNG.random(24))),
    "control": (lambda: Filter(CAR), steps(TRACK, u=RNG.random((24, 2)), R=1 + RNG.random(24))),
    "gate": (lambda: Filter(LEVEL, gate=0.999), steps(JUMP)),
    "heavy tails": (lambda: Filter(Model(models.Level(0.1), observe.StudentT(4, 1.0))), steps(JUMP)),
    "fused": (lambda: Filter(CAR, gate=0.99), FUSED),
    "opening": (lambda: Filter(Model(models.Level(0.01), observe.Poisson())), steps(COUNTS, exposure=range(1, 14))),
    "opening trend": (lambda: Filter(Model(models.Trend(0.1, 0.01), observe.Poisson())), steps(COUNTS)),
    "varying": (lambda: Filter(Model(models.Regression(TRACK[10:]), observe.Normal(1.0))), steps(JUMP[:14])),
    "turn": (
        lambda: Filter(
            Model(models.CoordinatedTurn(0.5, 0.01), observe.Normal(1.0), Gaussian(np.zeros(5), 1.0)),
            method=kalman.Unscented(0.5),
        ),
        steps(TRACK[:10]),
    ),
    "lag": (lambda: FixedLagSmoother(CAR, 3), steps(TRACK)),
    "lag fused": (lambda: FixedLagSmoother(CAR, 5, gate=0.99), FUSED),
    "lag season": (
        lambda: FixedLagSmoother(Model(models.Level(1.0) + models.Seasonal(4, 0.0), observe.Normal(1.0)), 2),
        steps(JUMP[:12]),
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.json"


def through_file(thing, path):
    kalman.save(thing, path)
    return kalman.load(path)


def through_pickle(thing, path):
    return pickle.loads(pickle.dumps(thing))


def deep_copy(thing, path):
    return copy.deepcopy(thing)


def bits(live):
    values = [live.mean, live.cov, live.loglik, live.rejected, live.innovation.mean, live.innovation.cov]
    values += [live.signal.mean, *(live.window() if isinstance(live, FixedLagSmoother) else ())]
    return [repr(np.asarray(value).tolist()) for value in values]


def check_resumes(make, calls, revive):
    steady, resumed = make(), revive(make())
    for name, arguments, keywords in calls:
        for live in (steady, resumed):
            getattr(live, name)(*arguments, **keywords)
        resumed = revive(resumed)
        assert type(resumed) is type(steady) and bits(resumed) == bits(steady)


@pytest.mark.parametrize("revive", [through_file, through_pickle, deep_copy])
@pytest.mark.parametrize("stream", STREAMS)
def test_a_filter_that_is_revived_at_every_step_keeps_every_bit(stream, revive, path):
    check_resumes(*STREAMS[stream], lambda live: revive(live, path))


def test_a_filter_with_functions_pickles():
    model = Model(models.Level(0.1), observe.Custom(logpdf), Gaussian(0.0, 1.0))
    steady, resumed = Filter(model), Filter(model)
    for z in JUMP[:6]:
        resumed = through_pickle(resumed, None)
        steady.step(z), resumed.step(z)
        assert (resumed.belief, resumed.loglik) == (steady.belief, steady.loglik)


def test_a_window_runs_on_long_after_loading(path):
    steady = FixedLagSmoother(LEVEL, 4)
    for z in JUMP:
        steady.step(z)
    resumed = through_file(steady, path)
    for z in np.tile(JUMP, 3):
        steady.step(z), resumed.step(z)
        assert bits(resumed) == bits(steady)


def test_a_copy_is_independent_and_remembers_that_it_needs_dt(path):
    live = Filter(LEVEL)
    live.step(1.0, dt=2.0)
    before = live.mean
    for other in (copy.copy(live), through_file(live, path)):
        with pytest.raises(ValueError, match="given a dt before"):
            other.step(2.0)
        other.step(5.0, dt=1.0)
        assert live.mean == before != other.mean


MODELS = [
    CAR,
    Model(
        models.Trend(1.0, 0.1) + models.Seasonal(7.5, 0.1, harmonics=2) + models.Cycle(9, 0.2, 0.9), observe.Normal(1.0)
    ),
    Model(models.ARMA([0.5], [0.2], 1.0) + models.Regression(np.arange(24.0), names=["größe"]), observe.Normal(0.5)),
    Model(models.Linear(RNG.random((24, 5, 5)), 1.0), observe.Normal(1.0, H=np.ones(5)), Gaussian(np.zeros(5), 2.0)),
    Model(models.Continuous(-0.5, 1.0), [observe.Normal(1.0), observe.StudentT(5, 2.0, offset=1.0)]),
    Model(models.Trend(1.0, 0.1), observe.Normal(1.0), Gaussian([0.0, 1.0], [np.inf, 2.0])),
    Model(models.Level(0.1), observe.Normal(1.0), Gaussian.from_quadratic(3.0, 0.7)),
]


@pytest.mark.parametrize("revive", [through_file, through_pickle])
@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_the_same_results(model, revive, path):
    y = TRACK if model is CAR or len(model.sensors) == 2 else JUMP
    before, other = kalman.smooth(y, model), revive(model, path)
    after = kalman.smooth(y, other)
    assert (after.loglik, after.names, other.unit) == (before.loglik, before.names, model.unit)
    np.testing.assert_array_equal(after.cov, before.cov)


def test_unknowns_and_gaussians_are_kept(path):
    model = through_file(Model(models.Level() + models.ARMA([Unknown(0.3, -1, 1)], q=1), observe.Gamma()), path)
    assert model.unknowns == ["level.q", "arma.ar", "observation.shape"]
    assert model.dynamics.parts[1].ar[0] == Unknown(0.3, -1, 1)
    for belief in (Gaussian(0.1, 1 / 3), Gaussian([1, 2], [np.inf, 0.0]), Gaussian([1, 2], 1.0) * Gaussian([0, 1], 3)):
        assert through_file(belief, path) == through_pickle(belief, path) == belief


@pytest.mark.parametrize("revive", [through_file, through_pickle])
def test_a_fit_keeps_its_figures_and_its_unit(revive, path, nile):
    flow = pd.Series(nile, pd.date_range("1871", periods=100, freq="YS"))
    fit = kalman.fit(flow, Model(models.Level(), observe.Normal()))
    fit.failures.update({3: "empty", ("north", 2): "empty"})
    other = revive(fit, path)
    same = {"model": None, "posterior": None}
    np.testing.assert_equal(other.__getstate__() | same, fit.__getstate__() | same)
    assert other.model.unit == "Y" and repr(other.sample(3, rng=1)) == repr(fit.sample(3, rng=1))
    assert kalman.loglik(flow, other.model) == kalman.loglik(flow, fit.model)


def test_an_estimate_pickles_with_what_it_has_worked_out():
    estimate = kalman.smooth(TRACK, CAR)
    signal = estimate.expected.mean
    other = through_pickle(estimate, None)
    np.testing.assert_array_equal(other.expected.mean, signal)
    np.testing.assert_array_equal(other.forecast(3).interval(), estimate.forecast(3).interval())


def test_a_file_of_version_1_still_loads():
    live = kalman.load(Path(__file__).parent / "version-1.json")
    # Prior N(0, 1), q = R = 1, after y = [1, NaN]. With a 3 the mean is 16/7.
    live.step(3.0)
    assert live.mean == pytest.approx([16 / 7], rel=1e-14) and live.model.unit == "D" and live.gate == 0.999


class Mine(models.Level):
    pass


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (Model(models.Level(1), observe.Custom(logpdf)), r"Model\.observation\.logpdf .* a function"),
        (Filter(Model(Mine(1), observe.Normal(1))), r"Filter\.model\.dynamics .* Mine.*pickle"),
        ([LEVEL], "thing must be a Model"),
        ("model.json", r"\(thing, path\)"),
    ],
)
def test_what_cannot_be_saved_says_so_and_keeps_the_old_file(thing, message, path):
    path.write_text("old")
    with pytest.raises(TypeError, match=message):
        kalman.save(thing, path)
    assert path.read_text() == "old"


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        kalman.save(LEVEL, path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def document(content, version=2):
    return json.dumps({"format": "kalman", "version": version, "content": content})


def model_with(dynamics, **rest):
    return {"type": "Model", "dynamics": dynamics, "observation": {"type": "Normal", "R": 1.0}, **rest}


HUGE_SUM = {"type": "Sum", "terms": [{"type": "ConstantVelocity", "ndim": 1000, "q": 1.0}] * 1000}
ONE_STATE = {"belief": {"root": {"type": "array", "shape": [1, 1], "values": [1.0]}}}
REFUSALS = {
    "not JSON": "",
    "not written by kalman.save": "[1, 2]",
    "version 3": document(None, 3),
    "unknown type 'print'": document(model_with({"type": "print"})),
    "cannot be negative": document(model_with({"type": "Level", "q": -1})),
    "from 2 to 2,000": document(model_with({"type": "Seasonal", "period": 10**9})),
    "array's length": document(
        model_with({"type": "Regression", "X": {"type": "array", "shape": [0, 10**9], "values": []}})
    ),
    "Gaussian's size": document({"type": "Gaussian", "mean": [0] * 50_000, "cov": 1}),
    "more states": document({"type": "Filter", "model": model_with(HUGE_SUM), "state": ONE_STATE}),
    "nested": "[" * 200_000,
    "nested more": document(model_with(json.loads("[" * 100 + "]" * 100))),
    "JSON values": '{"format": "kalman", "content": [' + "[]," * 2_000_000,
    "MiB": 2**30,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_its_cause_and_takes_little_memory(message, path):
    with open(path, "w") as file:
        file.truncate(REFUSALS[message]) if message == "MiB" else file.write(REFUSALS[message])
    load = kalman.load
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"cannot load .*saved.json: .*{message}"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        if not (isinstance(key, int) and key > 2):
            yield node, key
            yield from places(node[key])


def damaged(text, rng):
    """Cut the text, change a character, or drop, replace or swap a value."""
    how, at = rng.randrange(8), rng.randrange(len(text))
    if how < 2:
        return text[:at] + (rng.choice('0123456789-e[]{}",\0') + text[at + 1 :]) * how
    tree = json.loads(text)
    (node, key), (other, other_key) = rng.sample(list(places(tree)), 2)
    if how == 2:
        del node[key]
    else:
        junk = [None, True, -1, 0, 1, 2, 7, 0.5, 10**9, 10**400, 1e308, "nan", "x", [], {}, [[]]]
        node[key] = copy.deepcopy(other[other_key]) if how < 5 else rng.choice(junk)
    return json.dumps(tree)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("stream", "before"),
    [(stream, 6) for stream in ("control", "fused", "opening", "opening trend", "varying", "lag season", "lag fused")]
    + [("lag season", 2), ("control", 1), ("gate", 10), ("steady", 100)],
)
def test_a_damaged_file_is_refused_or_gives_a_working_filter(stream, before, path):
    make, calls = STREAMS.get(stream) or cases.STREAMS[stream][:2]
    kalman.save(cases.feed(make(), calls[:before]), path)
    check_damage(path.read_text(), calls[before : before + 4], make().mean.shape, path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stream", ["fused", "zeros-trend", "lag-diffuse", "lag-nearly-singular"])
def test_so_is_a_damaged_file_of_version_1(stream, path):
    make, calls, before = cases.STREAMS[stream]
    text = (Path(__file__).parent / "0.1.0" / f"{stream}.json").read_text()
    check_damage(text, calls[before : before + 4], make().mean.shape, path)


def check_damage(text, calls, shape, path):
    rng, refused, trials = random.Random(0), 0, int(os.environ.get("KALMAN_FUZZ_TRIALS", 200))
    for _ in range(trials):
        path.write_text(damaged(text, rng))
        try:
            live = kalman.load(path)
        except ValueError as error:
            assert str(error).startswith("cannot load")
            refused += 1
            continue
        try:
            for name, arguments, keywords in calls:
                getattr(live, name)(*arguments, **keywords)
                bits(live)
        except ValueError:  # What is loaded may be a sound filter that these rows do not suit.
            assert live.mean.shape == shape
    assert trials / 2 < refused < trials


def _switching():
    modes = [Model(models.Level(q), observe.Normal(1.0), Gaussian(0.0, 9.0)) for q in (0.01, 0.3, 4.0)]
    return kalman.MultipleModels(modes, 0.7)


def _detector():
    return kalman.ChangeDetector(Model(models.Level(0.01), observe.Normal(1.0), Gaussian(0.0, 9.0)), 0.05, hypotheses=4)


@pytest.mark.parametrize("build", [_switching, _detector])
def test_modes_and_detectors_resume_bit_for_bit_after_every_step(build, tmp_path):
    live, resumed = build(), build()
    for z in np.random.default_rng(0).normal(np.repeat([0.0, 5.0], 8)):
        resumed = through_file(resumed, tmp_path / "saved.json")
        live.step(z, dt=0.5)
        resumed.step(z, dt=0.5)
        assert (resumed.mean, resumed.cov, resumed.loglik) == (live.mean, live.cov, live.loglik)
    with pytest.raises(ValueError, match="dt"):
        through_file(resumed, tmp_path / "saved.json").step(0.0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content["slots"]["values"].__setitem__(0, 99),
        lambda content: content["counters"].__setitem__(0, 5),
        lambda content: content["counters"].__setitem__(4, -1),
        lambda content: content.update(hypotheses=100_000),
        lambda content: content.update(hypotheses=3),
    ],
)
def test_a_damaged_detector_is_refused(damage, tmp_path):
    path = tmp_path / "saved.json"
    kalman.save(_detector(), path)
    document = json.loads(path.read_text())
    damage(document["content"])
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="cannot load"):
        kalman.load(path)


def test_separate_fits_are_saved_with_their_failures(tmp_path):
    y = np.random.default_rng(0).normal(size=(3, 30, 1)).cumsum(axis=1)
    y[1] = np.nan
    with pytest.warns(UserWarning, match="1 of 3"):
        fits = kalman.fit(y, Model(models.Level(), observe.Normal()), shared=False)
    again = through_file(fits, tmp_path / "saved.json")
    assert again.summary() == fits.summary() and list(again.failures) == [1]
    np.testing.assert_array_equal(again.params["level.q"], fits.params["level.q"])


def test_a_table_with_no_rows_is_refused(path):
    kalman.save(Filter(LEVEL), path)
    path.write_text(path.read_text().replace('"offset": 0.0', '"offset": []'))
    with pytest.raises(ValueError, match="cannot load .*offset has no rows"):
        kalman.load(path)


def test_a_window_that_has_steps_but_has_not_started_is_refused(path):
    kalman.save(cases.feed(FixedLagSmoother(LEVEL, 2), steps(JUMP[:4])), path)
    path.write_text(path.read_text().replace('"started": true', '"started": false'))
    with pytest.raises(ValueError, match="cannot load .*not started"):
        kalman.load(path)


def test_a_transition_that_was_edited_to_a_number_is_the_probability_of_staying(tmp_path):
    modes = [Model(models.Level(q), observe.Normal(1.0), Gaussian(0.0, 1.0)) for q in (0.5, 4.0)]
    kalman.save(kalman.MultipleModels(modes, 0.9), path := tmp_path / "modes.json")
    document = json.loads(path.read_text())
    document["content"]["transition"] = 0.7
    path.write_text(json.dumps(document))
    loaded, built = kalman.load(path), kalman.MultipleModels(modes, 0.7)
    for z in (1.0, 4.0, -2.0):
        loaded.step(z)
        built.step(z)
    assert [*loaded.mean, loaded.loglik] == pytest.approx([*built.mean, built.loglik])
