"""An estimate whose state is not smoothed until it is read."""

import threading
from typing import Any

from ..arrays import Array
from ..data.dataset import Data
from ..inference.infer import infer
from ..inference.job import Job, Moments, Outcome
from ..inference.signals import SignalSmoother
from ..inference.system import snapshot
from ..inference.transforms import log_jacobian
from ..lazy import cached_property
from ..pickling import register_classes
from .estimate import Estimate


class DeferredEstimate(Estimate):
    """An `Estimate` with many states. Who reads only the signal does not pay for their covariances."""

    def __init__(self, job: Job, data: Data) -> None:
        smoother = SignalSmoother(job)
        self._pending = smoother, threading.Lock()
        self._data, self.model, self._job = data, job.model, job._replace(model=snapshot(job.model))
        self._summary, self.loglik = Outcome(smoother.loglik, {}, smoother.last), smoother.loglik + log_jacobian(job)
        self._outputs = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_signal": self._signal, "_pending": None}

    @cached_property
    def _outcome(self) -> Outcome:  # type: ignore[override]
        return infer(self._job, known=self._summary)

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self._outcome.outputs["state"].mean

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        return self._outcome.outputs["state"].spread

    @cached_property
    def _signal(self) -> Moments | None:
        smoother, lock = self._pending
        with lock:
            return smoother.signal()

    def output(self, name: str, full: bool) -> Moments:
        if name != "signal" or (full and self._job.series.y.shape[1] > 1) or self._signal is None:
            return super().output(name, full)
        mean, variance = self._signal
        return Moments(mean, variance[:, :, None] if full else variance)

    def output_mean(self, name: str) -> Array:
        return self.output(name, False).mean


register_classes()
