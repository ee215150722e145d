"""What the tests of whole filterpy programs share."""

import copy
import re
from pathlib import Path
from types import SimpleNamespace

import filterpy
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kalman.compat import comparison

IS_OLD = filterpy.__version__.startswith("1.")
"""filterpy 1.4.5's unscented filter does not draw its points again after a prediction."""


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """Have `compare` run each job once."""
    monkeypatch.setattr(comparison, "TIMING_SECONDS", 1e-9)


def run(name, switched):
    """Run a program, as it is or with its imports changed, and return its variables."""
    path = Path(__file__).parent / "programs" / f"{name}.py"
    source, variables = path.read_text("utf-8"), {"__name__": name}
    if switched:
        source = re.sub(r"from filterpy\.\w+ import", "from kalman.compat import", source)
        assert "from filterpy" not in source
    exec(compile(source, path, "exec"), variables)
    return SimpleNamespace(**variables)


def loop(kf, readings, *update_arguments, controls=None, update_first=False, **keywords):
    """Return the means and covariances of a plain loop, on a copy of a filter."""
    kf, means, covariances = copy.deepcopy(kf), [], []
    for t, z in enumerate(readings):
        if t or not update_first:
            kf.predict() if controls is None else kf.predict(u=controls[t])
        for each in getattr(kf, "filters", [kf]):
            if hasattr(each, "points_fn"):  # As filterpy 2.0 does after a prediction.
                each.sigmas_f = each.points_fn.sigma_points(each.x, each.P)
        kf.update(z, *update_arguments, **keywords)
        means.append(kf.x.ravel().copy())
        covariances.append(kf.P.copy())
    return means, covariances


def agree(estimate, means, covariances, tolerance=1e-9):
    """Hold an estimate to a share of a standard deviation."""
    std = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    assert_allclose((estimate.mean - np.reshape(means, std.shape)) / std, 0, atol=tolerance)
    assert_allclose((estimate.cov - covariances) / std[:, None] / std[:, :, None], 0, atol=tolerance)
