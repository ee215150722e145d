"""What each release saved still loads whole, and carries on as it did in that release."""

import json
from pathlib import Path

import cases
import numpy as np
import pytest

import kalman

FOLDER = Path(__file__).parent / "0.1.0"
FIGURES = json.loads((FOLDER / "figures.json").read_text())


def assert_reads(figures, name):
    assert figures.keys() == FIGURES[name].keys()
    for key, value in figures.items():
        np.testing.assert_allclose(np.asarray(value, float), FIGURES[name][key], rtol=1e-9, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", cases.STREAMS)
def test_a_saved_stream_resumes(name):
    _, calls, before = cases.STREAMS[name]
    live = kalman.load(FOLDER / f"{name}.json")
    assert_reads(cases.read_stream(live), name)
    assert_reads(cases.read_stream(cases.feed(live, calls[before:])), f"{name}, resumed")


@pytest.mark.parametrize("name", cases.THINGS)
def test_a_saved_thing_loads(name):
    assert_reads(cases.read_thing(name, kalman.load(FOLDER / f"{name}.json")), name)
