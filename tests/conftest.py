"""Settings and data that all tests share."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "Agg"  # In the environment, so that scripts run by the tests open no window either.

# No deadline, because a first example may have to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

DATA = Path(__file__).parents[1] / "demos" / "data"


@pytest.fixture
def nile():
    """The Nile's annual flow, 1871-1970."""
    return np.loadtxt(DATA / "nile.csv", delimiter=",", skiprows=1, usecols=1)


@pytest.fixture
def coal():
    """Coal-mine explosions each year, 1851-1962."""
    return np.loadtxt(DATA / "coal.csv", delimiter=",", skiprows=1, usecols=1)
