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
from .choice import Choice, side_by_side
from .columns import Groups, SideBySide, named_choices, part_of
from .contest import choose
from .coordinates import column_groups
from .estimates import ChosenEstimate
from .excerpts import columns_of
from .many import ChosenEstimates
from .tracks import choose_motion

ABOUT_THE_STATE = ("H", "Q", "context")
"""Row keywords that mean nothing until there is a model."""


def _check(series: Series) -> None:
    if not (columns := series.y.shape[1]):
        raise ValueError(f"y must have at least one column, but has shape {series.y.shape}")
    if names := [name for name in ABOUT_THE_STATE if name in series.rows] + ["u"] * (series.u is not None):
        raise ValueError(f"{names[0]}= describes a model's state, so it needs a model")
    if "X" in series.rows and columns > 1:
        raise ValueError("with no model, X= goes with one column. For more, use models.Each with a models.Regression")


def _choices(
    data: list[Series], table: Data, method: Any, gate: Any, mapper: Any = None
) -> tuple[list[Choice], Groups]:
    """Choose a model for each column or track of some series. The `table` gives their names and their unit."""
    _check(data[0])
    groups = column_groups(table.columns, [series.y for series in data])

    def for_group(group: list[int]) -> Choice:
        chooser = choose if len(group) == 1 else choose_motion
        return chooser([columns_of(series, group) for series in data], table.unit, method, gate, mapper)

    if len(groups) == 1:
        return [for_group(groups[0])], groups
    choices = parallel.map_series(for_group, groups, threads=False)
    for i, error in parallel.failures([group[0] for group in groups], choices).items():
        error.add_note(f"That was in column {table.columns[i] if table.columns else i!r}.")
        raise error
    return choices, groups


def _correlates(series: Series, groups: Groups) -> bool:
    """Say whether `R=` ties together columns that have different models."""
    if np.ndim(R := series.rows.get("R", 0.0)) < 3:
        return False
    is_tied = np.nan_to_num(R).any(axis=0)
    for group in groups:
        is_tied[np.ix_(group, group)] = False
    return bool(is_tied.any())


def _smoothed(choices: list[Choice], groups: Groups, method: Any, gate: Any, data: Data) -> Estimate:
    is_in_order = bool((np.diff(np.concatenate(groups)) > 0).all())
    if len(choices) == 1 and is_in_order:
        return ChosenEstimate.smoothed(choices[0], data, method, gate)
    if not _correlates(data.series, groups):
        pairs = zip(choices, groups, strict=True)
        each = [ChosenEstimate.smoothed(choice, part_of(data, group), method, gate) for choice, group in pairs]
        return SideBySide(each, groups, data)
    if any(len(group) > 1 for group in groups):
        raise ValueError("R= correlates columns that lie beside a latitude and a longitude, which needs a model")
    joint = Estimate(Job(side_by_side([choice.model for choice in choices]), data.series, True, method, gate), data)
    vars(joint)["choice"] = named_choices(choices, groups, data)
    return joint


def _smoothed_alone(method: Any, gate: Any, data: Data) -> Estimate:
    return _smoothed(*_choices([data.series], data, method, gate), method, gate, data)


def smooth_by_default(dataset: Dataset, method: Any, gate: Any, shared: bool, executor: Any) -> Any:
    """Choose a model for each column or track, and smooth. Many series share those models if `shared`."""
    if dataset.keys is None:
        return _smoothed_alone(method, gate, dataset.items[0])
    packed: Any = dataset.items
    model: Any = None
    run = partial(_smoothed_alone, method, gate)
    if shared:
        mapper = parallel.checked_executor(executor) and executor.map
        choices, groups = _choices(list(readable(dataset)[0].values()), packed.whole, method, gate, mapper)
        run, model = partial(_smoothed, choices, groups, method, gate), side_by_side([each.model for each in choices])
    each = parallel.map_series(run, packed, executor, worth=parallel.CHOICE_WORTH_A_THREAD)
    parallel.report(parallel.failures(dataset.keys, each), len(each))
    gate = next((one._job.gate for one in each if isinstance(one, Estimate) and one._job.gate), None)
    models = None if shared else [getattr(one, "model", one) for one in each]
    jobs = batch.Jobs(Job(model, packed.whole.series, True, method, gate), packed.bounds, models=models)
    return ChosenEstimates.of_each(dataset, jobs, each)
