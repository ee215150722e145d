"""What each release saved still loads whole, and carries on as it did in that release."""

import json
from pathlib import Path

import cases
import numpy as np
import pytest

import kalman

FOLDER = Path(__file__).parent / "0.1.0"
FIGURES = json.loads((FOLDER / "figures.json").read_text())

NEARLY_SINGULAR = {"nearly-singular", "lag-nearly-singular"}
"""These were stored with standard deviations of 3e5, and a mean that large is rounded by about 1e-10."""


@pytest.fixture(autouse=True)
def gaussian_signals(monkeypatch):
    """0.1.0 predicted counts from a Gaussian signal, so its innovations are reproduced only by doing the same."""
    monkeypatch.setattr("kalman.online.readings.NARROW", np.inf)


def files(saved, pickled):
    return [(name, "json") for name in saved] + [(name, "pickle") for name in saved | pickled]


def opened(name, suffix):
    return (kalman.load if suffix == "json" else kalman.load_pickle)(FOLDER / f"{name}.{suffix}")


def count_innovation(name):
    """0.1.0 predicted a count from a Gaussian signal, where the signal is skewed. So ask a filter that was never saved.

    An opening's file holds all its steps. Any other holds only the belief, so that filter starts from there.
    """
    make, calls, before = cases.STREAMS[name]
    if name != "counts":
        return cases.feed(make(), calls).innovation.mean
    belief = kalman.Gaussian(FIGURES[name]["mean"], FIGURES[name]["cov"])
    live = kalman.Filter(make().model, belief, method="moments")
    live.update(None)
    return cases.feed(live, calls[before:]).innovation.mean


def assert_reads(figures, name):
    expected = FIGURES[name]
    if name in ("zeros, resumed", "zeros-trend, resumed", "counts, resumed"):
        expected = expected | {"innovation": count_innovation(name.removesuffix(", resumed"))}
    atol = 1e-10 if name.removesuffix(", resumed") in NEARLY_SINGULAR else 1e-12
    assert figures.keys() == FIGURES[name].keys()
    for key, value in figures.items():
        np.testing.assert_allclose(np.asarray(value, float), expected[key], rtol=1e-9, atol=atol, err_msg=key)


@pytest.mark.parametrize(("name", "suffix"), files(cases.STREAMS, cases.PICKLED_STREAMS))
def test_a_saved_stream_resumes(name, suffix):
    _, calls, before = (cases.STREAMS | cases.PICKLED_STREAMS)[name]
    live = opened(name, suffix)
    assert_reads(cases.read_stream(live), name)
    assert_reads(cases.read_stream(cases.feed(live, calls[before:])), f"{name}, resumed")


@pytest.mark.parametrize(("name", "suffix"), files(cases.THINGS, cases.PICKLED_THINGS))
def test_a_saved_thing_loads(name, suffix):
    assert_reads(cases.read_thing(name, opened(name, suffix)), name)


def test_every_file_is_tested():
    tested = files(cases.STREAMS | cases.THINGS, cases.PICKLED_STREAMS | cases.PICKLED_THINGS)
    assert {path.name for path in FOLDER.iterdir()} == {"figures.json", *map(".".join, tested)}


@pytest.mark.parametrize("name", cases.STREAMS)
def test_a_migrated_stream_can_be_saved_again(name, tmp_path):
    _, calls, before = cases.STREAMS[name]
    kalman.save(opened(name, "json"), tmp_path / "again.json")
    live = cases.feed(kalman.load(tmp_path / "again.json"), calls[before:])
    assert_reads(cases.read_stream(live), f"{name}, resumed")
