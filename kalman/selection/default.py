"""What `smooth` does when it is given no model."""

from functools import partial
from typing import Any

import numpy as np

from ..data.dataset import Data, Dataset
from ..fitting.fit import readable
from ..inference.job import Job
from ..inference.series import Series
from ..many import batch, parallel
from ..results.estimate import Estimate
from ..results.tables import column_names
from .choice import Choice, Choices, side_by_side
from .columns import SideBySide, split
from .contest import choose
from .estimates import ChosenEstimate
from .excerpts import column_of
from .many import ChosenEstimates

ABOUT_THE_STATE = ("H", "Q", "context")
"""Row keywords that mean nothing until there is a model."""


def _check(series: Series) -> None:
    if not (columns := series.y.shape[1]):
        raise ValueError(f"y must have at least one column, but has shape {series.y.shape}")
    if names := [name for name in ABOUT_THE_STATE if name in series.rows] + ["u"] * (series.u is not None):
        raise ValueError(f"{names[0]}= describes a model's state, so it needs a model")
    if "X" in series.rows and columns > 1:
        raise ValueError("with no model, X= goes with one column. For more, use models.Each with a models.Regression")


def _choices(data: list[Series], unit: str | None, method: Any, gate: Any, mapper: Any = None) -> list[Choice]:
    """Choose a model for each column of some series."""
    _check(data[0])

    def for_column(i: int) -> Choice:
        return choose([column_of(series, i) for series in data], unit, method, gate, mapper)

    if (columns := data[0].y.shape[1]) == 1:
        return [for_column(0)]
    choices = parallel.map_series(for_column, range(columns), threads=False)
    for i, error in parallel.failures(list(range(columns)), choices).items():
        error.add_note(f"That was in column {i}.")
        raise error
    return choices


def _smoothed(choices: list[Choice], method: Any, gate: Any, data: Data) -> Estimate:
    if len(choices) == 1:
        return ChosenEstimate.smoothed(choices[0], data, method, gate)
    R = data.series.rows.get("R", np.zeros(()))
    if np.ndim(R) == 3 and np.nan_to_num(R * (1 - np.eye(len(choices)))).any():  # These columns are not independent.
        joint = Estimate(Job(side_by_side([choice.model for choice in choices]), data.series, True, method, gate), data)
        vars(joint)["choice"] = Choices(zip(column_names(data), choices, strict=True))
        return joint
    pairs = zip(choices, split(data), strict=True)
    return SideBySide([ChosenEstimate.smoothed(choice, column, method, gate) for choice, column in pairs], data)


def _smoothed_alone(method: Any, gate: Any, data: Data) -> Estimate:
    return _smoothed(_choices([data.series], data.unit, method, gate), method, gate, data)


def smooth_by_default(dataset: Dataset, method: Any, gate: Any, shared: bool, executor: Any) -> Any:
    """Choose a model for each column, and smooth. Many series share each column's if `shared`."""
    if dataset.keys is None:
        return _smoothed_alone(method, gate, dataset.items[0])
    run = partial(_smoothed_alone, method, gate)
    if shared:
        mapper = parallel.checked_executor(executor) and executor.map
        choices = _choices(list(readable(dataset)[0].values()), dataset.unit, method, gate, mapper)
        run = partial(_smoothed, choices, method, gate)
    each = parallel.map_series(run, dataset.items, executor, worth=parallel.CHOICE_WORTH_A_THREAD)
    parallel.report(parallel.failures(dataset.keys, each), len(each))
    models = [getattr(one, "model", one) for one in each] if not shared else None
    model = side_by_side([choice.model for choice in choices]) if shared else None
    return ChosenEstimates.of_each(dataset, batch.jobs_for(dataset, model, True, method, gate, models), each)
