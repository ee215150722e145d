"""What a type checker makes of a user's script."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPT = """
from typing import assert_type

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import kalman
from kalman import models, observe

y, table = np.zeros(5), pd.DataFrame({"id": [1, 2], "y": [0.0, 1.0]})
model = kalman.Model(models.Level(1.0) + models.Seasonal(4), observe.Normal(kalman.Unknown(1.0)))

assert_type(kalman.filter([1.0, None], model, R=[1.0, 2.0], gate=0.999), kalman.Estimate)
assert_type(kalman.smooth(y, model, method="extended").forecast(3).signal.mean, NDArray[np.float64])
assert_type(kalman.smooth(table, model, by="id")[1], kalman.Estimate)
assert_type(kalman.smooth(y).diagnose(), kalman.Diagnosis)
print(kalman.smooth(y).choice, kalman.smooth(y, model).components["level"].std)
assert_type(kalman.loglik(y, model), float)
assert_type(kalman.fit(y, model).model, kalman.Model)
assert_type(kalman.fit(y, lambda q: model, start={"q": 1.0}).model, kalman.Model)
assert_type(kalman.fit(table, model, by="id", shared=False), kalman.Fits)
assert_type(kalman.changepoints(y, count=1).index, NDArray[np.int64])
assert_type(kalman.Filter(model, history=5).belief, kalman.Gaussian)
assert_type(kalman.FilterBank(model).add([[0.0]]), NDArray[np.int64])
assert_type(kalman.MultipleModels([model, model], 0.9).smooth(y).probabilities, NDArray[np.float64])
assert_type(kalman.ParticleFilter(model, rng=0).filter(y).ess, NDArray[np.float64])
assert_type(kalman.ChangeDetector(model, 0.01).probability(), float)

# Each of these is a mistake, and mypy objects to an ignore that is not needed.
kalman.filter(y, model, exposures=2.0)  # type: ignore[call-overload]
kalman.filter(y, model, method="unscanted")  # type: ignore[call-overload]
kalman.filter(y, models.Level(1.0))  # type: ignore[call-overload]
kalman.smooth(y, model).means  # type: ignore[attr-defined]
kalman.smoothe(y)  # type: ignore[attr-defined]
"""


def test_mypy_follows_a_users_script_and_finds_its_mistakes(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "kalman", tmp_path / "kalman", ignore=skipped)
    shutil.copytree(ROOT / "models", tmp_path / "kalman" / "models", ignore=skipped)
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nignore_missing_imports = true\nwarn_unused_ignores = true\nfollow_imports = silent\n"
        "[mypy-matplotlib.*,numba.*]\nfollow_imports = skip\n"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
