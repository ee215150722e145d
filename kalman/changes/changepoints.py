"""The verb `changepoints`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np

from ..arrays import fraction, whole
from ..data import inputs
from ..data.dataset import Data, Dataset
from ..hints import Labels, MethodLike, Observations, Values, VerbKeywords
from ..inference.job import Job
from ..inference.series import Series
from ..inference.transforms import transformed
from ..many.parallel import map_series
from ..model.calls import checked_model
from ..model.model import Model, with_unit
from ..observe import family_of
from ..selection.coordinates import column_groups
from . import segments
from .cleaning import unwrapped
from .hypotheses import Posterior
from .lines import fit_lines
from .parts import checked_parts, fresh_states
from .priors import with_prior
from .search import search
from .segmentation import Segmentation, Segmentations

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST_REFITS = 5


class _Keywords(VerbKeywords, total=False):
    count: int | None
    hazard: float | None
    hypotheses: int | None
    parts: str | Sequence[str] | None


@overload
def changepoints(
    y: Observations, model: Model | None = None, *, by: None = None, **keywords: Unpack[_Keywords]
) -> Segmentation: ...
@overload
def changepoints(
    y: Observations, model: Model | None = None, *, by: Labels, **keywords: Unpack[_Keywords]
) -> Segmentations: ...
def changepoints(
    y: Observations,
    model: Model | None = None,
    *,
    count: int | None = None,
    hazard: float | None = None,
    times: Values | None = None,
    u: Observations | None = None,
    by: Labels | None = None,
    method: MethodLike = None,
    hypotheses: int | None = None,
    executor: "Executor | None" = None,
    parts: str | Sequence[str] | None = None,
    **rows: Any,
) -> Any:
    """Find where the state was drawn afresh from the prior. Return a `Segmentation`, or one for each of many series.

    Args:
        y: As for `kalman.filter`, and so are `times`, `u`, `by`, `method`, `executor` and the row keywords.
        model: What holds within a segment. A prior or a parameter that it lacks is taken from the data. By default,
            each column follows a straight line with noise of its own, under seasons that carry on.
        count: The number of changes, if it is known.
        hazard: Otherwise, the chance of a change within one unit of time. By default one change is expected in all.
        hypotheses: The most filters that run at once. By default all up to 632 rows, falling to 20 for long series.
            The default model runs none.
        parts: The labels of the model's parts that a change draws afresh, such as `["level"]`. The others carry on.
    """
    if count is not None and hazard is not None:
        raise ValueError("count= fixes the number of changes, so hazard= cannot apply. Give one or the other")
    settings = {
        "count": None if count is None else whole(count, "count"),
        "hazard": None if hazard is None else fraction(hazard, "hazard"),
        "capacity": None if hypotheses is None else whole(hypotheses, "hypotheses", 2, 100_000),
    }
    if model is not None:
        model = checked_model(model, rows)
    elif extras := [name for name, value in {"u": u, "method": method, **rows}.items() if value is not None]:
        raise ValueError(f"{extras[0]}= was given, but the default model cannot use it. Give a model")
    parts = checked_parts(parts, model)
    dataset = inputs.gather(y, model, times, u, by, rows)
    one = functools.partial(_segment, model=model, unit=dataset.unit, method=method, settings=settings, parts=parts)
    if dataset.keys is None:
        return one(dataset.only(executor))
    return Segmentations(map_series(one, dataset.items, executor), dataset)


def _segment(
    data: Data, model: Model | None, unit: str | None, method: Any, settings: dict[str, Any], parts: Any
) -> Segmentation:
    if not len(data.series):
        raise ValueError("y must have at least one row, but is empty")
    if np.isinf(data.series.y).any():
        row = np.isinf(data.series.y).any(axis=1).argmax()
        raise ValueError(f"in row {row}, y must be finite, or NaN where it is missing, but is {data.series.y[row]}")
    if model is None:
        data = _seamless(data)
        job, found, lines = fit_lines(data.series, unit, settings["count"], settings["hazard"])
        return Segmentation(job, data, found, lines)
    model = with_unit(model, unit)
    if model.unknowns:
        job, found = _refitted(data, model, method, settings, parts)
    else:
        job = with_prior(transformed(Job(model, data.series, True, method)), (settings["count"] or 0) + 2)
        found = search(job, **settings, fresh=fresh_states(job.model, parts))
    return Segmentation(job, data, found, fresh=fresh_states(job.model, parts))


def _seamless(data: Data) -> Data:
    """Return the data with the longitude of each track carried on past ±180°."""
    y = data.series.y.copy()
    for _, longitude in (group for group in column_groups(data.columns, [y]) if len(group) == 2):
        y[:, longitude] = unwrapped(y[:, longitude])
    return dataclasses.replace(data, series=dataclasses.replace(data.series, y=y))


def _refitted(data: Data, model: Model, method: Any, settings: dict[str, Any], parts: Any) -> tuple[Job, Posterior]:
    """Fit the parameters within the segments and find the segments in turn, starting from the default's.

    Parameters that were fitted to the series as a whole would explain the changes away as noise.
    """
    from ..fitting.fit import complete

    job = with_prior(transformed(Job(complete(model, Dataset([data]), method, None), data.series, True, method)), 2)
    series, count = job.series, settings["count"]
    is_gaussian = all(family_of(sensor).is_gaussian for sensor in model.sensors)
    free = model if is_gaussian else dataclasses.replace(model, prior=job.model.prior)
    count = count if count is None or count <= np.count_nonzero(segments.steps(series)) else None
    changes = fit_lines(Series(series.y, series.dt), None, count)[1].changes
    for _ in range(MOST_REFITS):
        pieces = [Data(segments.alone(job, *span), data.flat) for span in segments.spans(changes, len(series))]
        fitted = complete(free, Dataset(pieces, list(range(len(pieces)))), method, None)
        job = with_prior(job._replace(model=dataclasses.replace(fitted, prior=model.prior)), len(changes) + 2)
        found = search(job, **settings, fresh=fresh_states(job.model, parts))
        if np.array_equal(found.changes, changes):
            break
        changes = found.changes
    return job, found
