"""What inference is asked, and what it answers."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..model.model import Model
from ..observe import family_of
from .engine import Engine
from .measurement import Measurement
from .series import Series
from .system import system_of

STATES, SIGNALS = ("state", "predicted"), ("signal", "predicted_signal")
"""The outputs of a pass."""


class Moments(NamedTuple):
    """Means (T, k), with either covariances (T, k, k) or variances (T, k)."""

    mean: Array
    spread: Array

    @property
    def variance(self) -> Array:
        """The variances, whichever it has."""
        return self.spread if self.spread.ndim == 2 else self.spread.diagonal(0, 1, 2)


class Job(NamedTuple):
    """What to infer, and how. `start` is a packed belief about the time before row 0, to use in place of the prior."""

    model: Model
    series: Series
    smooth: bool = False
    method: Any = None
    gate: Any = None
    start: Array | None = None

    @property
    def measurement(self) -> Measurement:
        """The model's sensors, as this series uses them."""
        return system_of(self.model).measurement(self.series.rows, self.series.y.shape[1])

    def engine(self, smooths: bool = False) -> Engine:
        """Return an engine at the start of the series."""
        system, series = system_of(self.model), self.series
        measurement = system.measurement(series.rows, series.y.shape[1])
        engine = Engine(system, measurement, series.rows, self.method, self.gate, start=self.start, smooths=smooths)
        engine.load(series, self.start is not None)
        engine.restart(self.start is not None)
        return engine


def with_verdict(job: Job, rejected: Any, jumps: Any) -> Job:
    """Return a job with no gate, that lacks the rejected readings and has the jumps."""
    y = job.series.y if rejected is None else np.where(rejected, np.nan, job.series.y)
    return job._replace(series=dataclasses.replace(job.series, y=y, jumps=jumps), gate=None)


def has_hindsight(job: Job) -> bool:
    """Say whether a job must be judged before it is run: it smooths, under a gate or with heavy tails."""
    return job.smooth and (
        job.gate is not None or any(family_of(sensor).has_heavy_tails for sensor in job.model.sensors)
    )


class Outcome(NamedTuple):
    """What a pass found.

    Attributes:
        outputs: Those that were wanted, by name.
        last: The belief at the last row, packed.
        rejected: If there is a gate, what it left out, in the shape of y.
        jumps: The noise that was added to let a sensor back in, as `Series.jumps`.
        approximation: For a non-Gaussian smoother, the Gaussian model that stood for it.
        turned: If a smoother had to turn the prior of a rotation, the prior that it took.
    """

    loglik: float
    outputs: dict[str, Moments]
    last: Array
    rejected: Any = None
    jumps: Any = None
    approximation: Any = None
    turned: Any = None
