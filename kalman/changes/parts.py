"""Changes that draw only some parts of a model afresh, while the others carry on."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..inference.infer import infer
from ..inference.job import Job
from ..model.gaussian import Gaussian
from ..model.model import Model
from . import segments


def checked_parts(parts: Any, model: Model | None) -> list[str] | None:
    """Return the labels that `parts=` gave."""
    if parts is None:
        return None
    if model is None:
        raise ValueError("parts= names parts of a model, so give one. With no model, seasons carry on as it is")
    parts = list(parts) if isinstance(parts, Iterable) and not isinstance(parts, str) else [parts]
    labels = list(model.components)[: len(model.dynamics.parts)]
    known = ", ".join(map(repr, labels))
    if not parts:
        raise ValueError(f"parts must name at least one of the model's parts ({known}), but is empty")
    for part in parts:
        if not isinstance(part, str):
            raise TypeError(f"parts must hold labels of the model's parts ({known}), not {part!r}")
        if part not in labels:
            raise ValueError(f"parts names {part!r}, but the model's parts are {known}")
    return parts


def fresh_states(model: Model, parts: list[str] | None) -> Any:
    """Return which states belong to the parts with those labels, or None if all do."""
    if parts is None:
        return None
    layout = model.structure().parts
    fresh = np.repeat([label in parts for label in model.components][: len(layout)], [part.n for part in layout])
    return None if fresh.all() else fresh


def _carried_on(model: Model, fresh: Any, before: Gaussian) -> Model:
    """Return the model of a segment in which only the fresh states start from the prior."""
    prior = Gaussian.from_root(model.structure().start(model.prior))
    cov = prior.cov * np.outer(fresh, fresh) + before.cov * np.outer(~fresh, ~fresh)
    return dataclasses.replace(model, prior=Gaussian(np.where(fresh, prior.mean, before.mean), cov))


def carrying_jobs(whole: Job, spans: list[tuple[int, int]], fresh: Any) -> Iterator[Job]:
    """Yield the job of each segment. What carries on starts from all that the earlier rows say of it."""
    for start, stop in spans:
        yield segments.cut(whole, start, stop)
        if stop < len(whole.series):
            ahead = segments.cut(whole, start, stop + 1)
            y = ahead.series.y.copy()
            y[-1] = np.nan
            mean, cov = infer(ahead._replace(series=dataclasses.replace(ahead.series, y=y))).outputs["state"]
            whole = whole._replace(model=_carried_on(whole.model, fresh, Gaussian(mean[-1], cov[-1])))
