"""Checking and converting the arguments of one step, for every kind of running filter."""

import datetime
import math
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..data.regressors import one_row_of_regressors
from ..inference.series import one_row
from ..inference.system import System
from ..kernels.arguments import PREDICT, UPDATE
from ..model.model import Model, sensors_of


def step_length(dt: Any, timed: bool, model: Model, moves: Any) -> float:
    """Return a stream's dt in the model's unit. Where nothing moves it may be missing, as the first of `diff` is."""
    if not moves and (dt is None or dt != dt):
        return 1.0
    if dt is None and timed:
        raise ValueError("this filter has been given a dt before, so it needs one in every step")
    if isinstance(dt, datetime.timedelta | np.timedelta64):
        from ..data.timestamps import duration_in

        dt = duration_in(dt, model)
    length = 1.0 if dt is None else dt if isinstance(dt, float) else floats(dt, "dt")
    if not ((isinstance(length, float) or length.ndim == 0) and 0 <= length < math.inf):
        raise ValueError(f"dt must be a number that is finite and not negative, but is {dt}")
    return float(length)


def take_matrices(system: System, action: int, rows: dict[str, Any], t: int) -> dict[str, Array]:
    """Take F and Q out of the keywords of a call that is to reach row t. A scalar is that times the identity."""
    n, matrices = system.n, {}
    for name in ("F", "Q"):
        if (value := rows.pop(name, None)) is not None:
            matrix = floats(value, name)
            if matrix.shape not in ((), (n, n)) and (name, matrix.shape) != ("Q", (n,)):
                raise ValueError(f"{name} must be a {n} x {n} matrix, but has shape {matrix.shape}")
            matrices[name] = matrix if matrix.ndim else np.diag(np.full(n, matrix))
    if action == UPDATE and matrices:
        raise TypeError(f"{next(iter(matrices))}= goes with predict or step, and not with update")
    if action == PREDICT and rows:
        raise TypeError(f"predict takes F= and Q=, but not {next(iter(rows))}=")
    if "F" in matrices and system.structure.nonlinear:
        raise ValueError("F= cannot take the place of nonlinear dynamics")
    if 0 < (limit := system.transition.rows) <= t:
        raise ValueError(f"the model has the dynamics' matrices for {limit} rows only. Pass later ones by keyword")
    return matrices


def keywords_of(rows: dict[str, Any], model: Model) -> dict[str, Any]:
    """Return a step's keywords as tables of one row. A labelled X is matched by name."""
    if hasattr(rows.get("X"), "iloc") and rows["X"].ndim == 1:
        rows = rows | {"X": one_row_of_regressors(rows["X"], model)}
    return one_row(rows)


def is_empty_scan(z: Any, observation: Any, rows: dict[str, Any], model: Model) -> bool:
    """Say whether z has no elements, from a sensor whose number of them may differ from call to call."""
    if z is None or np.size(z):
        return False
    sensors = model.sensors if observation is None else sensors_of(observation)
    if "H" in (keywords := keywords_of(rows, model)):
        return not keywords["H"].size
    return len(sensors) == 1 and callable(sensors[0].H)
