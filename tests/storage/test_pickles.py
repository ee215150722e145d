"""A pickle refers to public names only, so that it outlives the layout of the source."""

import pickle
import pickletools
import subprocess
import sys

import cases
import numpy as np
import pytest

import kalman
from kalman import compat, pickling

PANEL = cases.NOISE[:60].reshape(3, 20, 1)


def fed(make, calls, before):
    return lambda: cases.feed(make(), calls[:before])


def smoothed():
    return kalman.smooth(cases.JUMP, cases.SEASONS)


def with_its_counts_read():
    estimate = kalman.smooth([0, 1, 0, 2, 0, 0], cases.RATE)
    assert estimate.expected.mean.shape == (6,)
    return estimate


def running():
    return cases.feed(kalman.Filter(cases.CAR), cases.steps(cases.TRACK[:4]))


def counting(kind, **settings):
    model = kalman.Model(kalman.models.Level(0.5), kalman.observe.Poisson(), kalman.Gaussian(0.0, 1.0))
    live = kind(model, **settings)
    for count in (0, 1, 0, 0):
        live.step(count, exposure=0.5)
    return live


def with_its_mean_read(quantity):
    assert np.isfinite(quantity.mean).all()
    return quantity


STREAMS = {name: fed(*stream) for name, stream in (cases.STREAMS | cases.PICKLED_STREAMS).items()}
THINGS = cases.THINGS | cases.PICKLED_THINGS
# How each is made, and a figure to read from it.
OTHERS = {
    "signal": (lambda: smoothed().signal, lambda thing: thing.std),
    "innovation": (lambda: smoothed().innovation, lambda thing: thing.nis),
    "a filter's innovation": (lambda: running().innovation, lambda thing: thing.std),
    "a filter's signal": (lambda: running().signal, lambda thing: thing.cov),
    "a filter's expected value": (lambda: with_its_mean_read(running().expected), lambda thing: thing.cov),
    "a filter's expected count": (lambda: counting(kalman.Filter).expected, lambda thing: thing.std),
    "a count's innovation": (lambda: with_its_mean_read(counting(kalman.Filter).innovation), lambda thing: thing.nis),
    "particles' expected count": (
        lambda: counting(kalman.ParticleFilter, size=200, rng=0).expected,
        lambda thing: thing.interval(),
    ),
    "skewed": (with_its_counts_read, lambda thing: thing.expected.std),
    "components": (lambda: smoothed().components, lambda thing: thing["level"].mean),
    "diagnosis": (lambda: smoothed().diagnose(), repr),
    "check": (lambda: kalman.check(cases.KNOWN), repr),
    "summary": (lambda: cases.THINGS["fit"]().summary(), repr),
    "many signals": (lambda: kalman.smooth(PANEL, cases.LEVEL).signal, lambda thing: thing.std),
    "many components": (lambda: kalman.smooth(PANEL, cases.LEVEL).components["level"], lambda thing: thing.mean),
    "many modes": (lambda: kalman.MultipleModels(cases.MODES, 0.7).filter(PANEL), lambda thing: thing.probabilities),
    "segmentations": (lambda: kalman.changepoints(PANEL, cases.KNOWN), lambda thing: thing.mean),
    "laplace": (lambda: kalman.laplace(lambda x: -((x - 1) ** 2), 0.0), lambda thing: thing.posterior.cov),
    "compat": (lambda: compat.KalmanFilter(2, 1), lambda thing: thing.P),
}


def through_pickle(thing):
    """Return a copy, after checking every name of ours in the pickle. Protocol 3 spells each name out."""
    operations = pickletools.genops(pickle.dumps(thing, 3))
    names = [argument.split() for operation, argument, _ in operations if operation.name == "GLOBAL"]
    ours = [(module, name) for module, name in names if module.partition(".")[0] == "kalman"]
    assert ours
    for module, name in ours:
        assert module in ("kalman", "kalman.models", "kalman.observe", "kalman.compat"), name
        assert name in sys.modules[module].__all__
    again = pickle.loads(pickle.dumps(thing))
    assert type(again) is type(thing)
    return again


@pytest.mark.parametrize("name", STREAMS)
def test_streams(name):
    live = STREAMS[name]()
    np.testing.assert_equal(cases.read_stream(through_pickle(live)), cases.read_stream(live))


@pytest.mark.parametrize("name", THINGS)
def test_models_and_results_with_all_that_they_have_worked_out(name):
    figures = cases.read_thing(name, thing := THINGS[name]())
    for key, value in cases.read_thing(name, through_pickle(thing)).items():
        np.testing.assert_array_equal(value, figures[key], err_msg=key)


@pytest.mark.parametrize("name", OTHERS)
def test_other_results(name):
    make, read = OTHERS[name]
    thing = make()
    np.testing.assert_array_equal(read(through_pickle(thing)), read(thing))


def test_every_name_has_its_class():
    assert all(isinstance(pickling.class_named(name), type) for name in pickling.HOMES)
    assert {*kalman.models.__all__} <= pickling.HOMES.keys()
    with pytest.raises(ValueError, match="no class 'Later'"):
        kalman.rebuild("Later")


def test_a_fresh_process_names_what_it_imports_late():
    script = """
import pickle, sys, numpy as np, kalman
assert not {"kalman.storage", "kalman.many.estimates", "pandas"} & sys.modules.keys()
model = kalman.Model(kalman.models.Level(1.0), kalman.observe.Normal(1.0))
sys.stdout.buffer.write(pickle.dumps(kalman.filter(np.ones((2, 3, 1)), model)))
"""
    data = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"kalman.many" not in data and b"kalman.model" not in data
    np.testing.assert_allclose(pickle.loads(data).mean, np.ones((2, 3, 1)))


def test_load_pickle_reads_those_of_today(tmp_path):
    (tmp_path / "today").write_bytes(pickle.dumps(live := running()))
    assert kalman.load_pickle(tmp_path / "today").belief == live.belief
