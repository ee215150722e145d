"""Changes that draw only some parts of a model afresh, while the others carry on."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import models
from ..arrays import Array
from ..data.dataset import Data
from ..inference.infer import infer
from ..inference.job import Job, Moments
from ..inference.series import UNIT_STEP
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..results.estimate import Estimate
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


def joined(whole: Job, changes: Any, fresh: Any) -> Job | None:
    """Return the job of smoothing all the segments at once, if the model is linear: a change is then a transition."""
    structure, series, sensors = whole.model.structure(), whole.series, whole.measurement
    if structure.nonlinear or sensors.is_nonlinear:
        return None
    rows, n, prior = len(series), structure.n, Gaussian.from_root(structure.start(whole.model.prior))
    dt = segments.steps(series)
    dt[0] = 1.0
    # The last column of the control is always 1, and brings the prior's mean.
    u = (
        np.ones((rows, 1))
        if series.u is None
        else np.column_stack([np.broadcast_to(series.u, (rows, structure.controls)), np.ones(rows)])
    )
    F, Q, B = np.empty((rows, n, n)), np.empty((rows, n, n)), np.zeros((rows, n, u.shape[1]))
    for step in np.unique(dt):
        at = dt == step
        for table, matrix in zip((F, Q, B[:, :, :-1]), structure.transition(step), strict=True):
            if matrix is not None:
                table[at] = np.broadcast_to(matrix, table.shape)[at]
    if "Q" in series.rows:
        Q[:] = whole.engine().Q
    F[changes] *= ~fresh[:, None]
    B[changes] *= ~fresh[:, None]
    B[changes, :, -1] = prior.mean * fresh
    Q[changes] = Q[changes] * np.outer(~fresh, ~fresh) + prior.cov * np.outer(fresh, fresh)
    H = sensors.design(series.rows)
    own = {name: table for name, table in series.rows.items() if name not in ("X", "Q")}
    own["H"] = np.array(np.broadcast_to(H, (rows, *H.shape[1:])))
    model = Model(models.Linear(F, Q, B), whole.model.observation, prior)
    return whole._replace(model=model, series=dataclasses.replace(series, dt=UNIT_STEP, u=u, rows=own))


class Stretch(Estimate):
    """One segment's rows of an estimate of the whole series, in which later segments inform what carried on."""

    def __init__(self, job: Job, data: Data, whole: Estimate, span: slice) -> None:
        self._whole, self._span = whole, span
        super().__init__(job, data, infer(job)._replace(outputs={"state": Moments(whole.mean[span], whole.cov[span])}))

    def _run_again(self, wanted: tuple[str, ...], full: bool) -> dict[str, Moments]:
        return {name: Moments(*(table[self._span] for table in self._whole.output(name, full))) for name in wanted}

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        return self._whole.sample(n, rng)[:, self._span]

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self._whole._draw(n, rng)[self._span]
