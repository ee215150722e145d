"""The command, from start to exit, beside what pandas takes to read and rewrite the same file."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Job

import kalman
from kalman import models, observe


def million_rows():
    folder, rows, rng = tempfile.TemporaryDirectory(), 1_000_000, np.random.default_rng(0)
    values = np.cumsum(rng.normal(size=rows)) + 2 * rng.normal(size=rows)
    values[rng.random(rows) < 0.1] = np.nan
    table = pd.DataFrame({"time": pd.date_range("2020-01-01", periods=rows, freq="min"), "value": values.round(3)})
    table.to_csv(Path(folder.name, "in.csv"), index=False)
    kalman.save(kalman.Model(models.Level(1.0), observe.Normal(4.0), unit="min"), Path(folder.name, "model.json"))

    def ours():
        data, model, output = (str(Path(folder.name, name)) for name in ("in.csv", "model.json", "out.csv"))
        command = [sys.executable, "-m", "kalman", "smooth", data, "--model", model, "-o", output, "-q"]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])

    def theirs():
        pd.read_csv(Path(folder.name, "in.csv")).to_csv(Path(folder.name, "copy.csv"), index=False)

    return {"kalman": ours, "pandas, read and rewrite": theirs}


JOBS = [Job("the command smooths a million rows", 1 / 5, million_rows)]
