"""Running one job over many series, where one that fails spoils no other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference import passes
from ..inference.passes import Job, Moments, Outcome
from .data import Dataset, Packed
from .parallel import map_series, report


@dataclass
class Jobs(Sequence[Job]):
    """Each series' job. `template` has all the rows. `models` has a model or an error for each, if they differ."""

    template: Job
    packed: Packed
    models: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, position: Any) -> Any:
        model = self.template.model if self.models is None else self.models[position]
        if isinstance(fault := self.packed.faults.get(position, model), Exception):
            raise fault
        return self.template._replace(model=model, series=self.template.series[self.packed.span(position)])


@dataclass
class Results:
    """What many jobs found. Tracks lie end to end, with NaN for a series that failed. The rest is by position."""

    loglik: Array
    tracks: dict[str, Moments]
    errors: dict[int, Exception] = field(default_factory=dict)
    outcomes: dict[int, Outcome] = field(default_factory=dict)


def joined(parts: list[Any], bounds: Any) -> Any:
    """Lay arrays end to end. In place of an exception, put NaN (or False) between its bounds."""
    like = next((part for part in parts if not isinstance(part, Exception)), np.empty(0))
    blank = False if like.dtype == bool else np.nan
    return np.concatenate(
        [
            np.full((rows, *like.shape[1:]), blank) if isinstance(part, Exception) else part
            for part, rows in zip(parts, np.diff(bounds), strict=True)
        ]
    )


def collect(outcomes: list[Any], bounds: Any) -> Results:
    """Join the outcomes of series that were run apart."""
    errors = {b: outcome for b, outcome in enumerate(outcomes) if isinstance(outcome, Exception)}
    good = {b: outcome for b, outcome in enumerate(outcomes) if b not in errors}
    loglik = np.array([good[b].loglik if b in good else np.nan for b in range(len(outcomes))])
    tracks = {}
    for name in next(iter(good.values())).tracks if good else ():
        halves = (
            [good[b].tracks[name][half] if b in good else errors[b] for b in range(len(loglik))] for half in (0, 1)
        )
        tracks[name] = Moments(*(joined(parts, bounds) for parts in halves))
    return Results(loglik, tracks, errors, {b: outcome._replace(tracks={}) for b, outcome in good.items()})


def run(jobs: Jobs, wanted: tuple[str, ...], full: bool = True, executor: Any = None) -> Results:
    """Run the jobs, keeping the tracks that `inference.passes.infer` would."""
    return collect(map_series(partial(passes.infer, wanted=wanted, full=full), jobs, executor), jobs.packed.bounds)


def jobs_for(dataset: Dataset, model: Any, smooth: bool, method: Any, gate: Any, models: Any = None) -> Jobs:
    """Return the jobs of a call for many series."""
    packed: Any = dataset.items
    return Jobs(Job(model, packed.whole.series, smooth, method, gate), packed, models)


def checked_run(dataset: Dataset, jobs: Jobs, wanted: tuple[str, ...], executor: Any) -> Results:
    """Run the jobs of a call, and tell the user of those that failed."""
    results, keys = run(jobs, wanted, True, executor), dataset.keys or []
    report({keys[position]: results.errors[position] for position in sorted(results.errors)}, len(keys))
    return results
