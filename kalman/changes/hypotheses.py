"""The recursion over where the present segment began, for a whole series or for a stream."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array, fraction, whole, wrapped
from ..inference.engine import Engine
from ..inference.errors import explain
from ..inference.passes import Job
from ..inference.rig import Rig
from ..inference.series import Series
from ..kernels.belief import Belief
from ..kernels.forward import forward
from ..model.model import Model
from .kernels.bank import Bank, History, advance, look_back

_SCALARS = ("count", "rows", "clock", "evidence", "leader", "outliers")


class Posterior(NamedTuple):
    """The changes of the most probable segmentation, the probability of one at each row, and the evidence."""

    changes: Any
    probability: Array
    log_evidence: float


def log_odds(hazard: float, dt: Any) -> Any:
    """Return the log-odds of a change within dt, where `hazard` is its chance within one unit of time."""
    rate = -math.log1p(-hazard) * dt
    with np.errstate(divide="ignore"):
        return rate + np.log(-np.expm1(-rate))


class Hypotheses:
    """At most `capacity` filters for one model, each started from the prior at a different row."""

    def __init__(self, model: Model, method: Any, capacity: int) -> None:
        self.engine = engine = Engine(model, method)
        if len(engine.start.flat):
            raise ValueError(
                "change points need a prior with finite variances, because each new segment's state is drawn from it: "
                "Model(dynamics, observation, Gaussian(mean, cov))"
            )
        n, slots = engine.structure.n, capacity + 1
        self.bank = bank = Bank(run=engine.run, forward=forward.address, fresh=Belief(n, n), capacity=capacity)
        self._arrays = (np.tile(np.arange(slots), (2, 1)), np.zeros((5, slots)), aligned(slots, 5 * n + 4, n))
        (bank.order, bank.start), numbers, bank.beliefs = self._arrays
        bank.born, bank.loglik, bank.weight, bank.share, bank.score = numbers
        bank.fresh.load(engine.start)
        rates = engine.structure.rates
        bank.still = bool(rates) and not any(matrix.any() for matrix in rates or ())
        self._rigs: dict[Any, Rig] = {}

    def load(self, series: Series, stream: bool = False) -> None:
        """Point the filters at a series, or at one row of a stream, which the model has no tables for."""
        engine, width = self.engine, series.y.shape[1]
        key = (width, *series.rows)
        if key not in self._rigs:
            rig = self._rigs[key] = engine.new_rig(engine.observations, series.rows, width)
            # A filter with heavy tails watches for jumps by itself. Here they are the other hypotheses' business.
            rig.hooks.screen, rig.hooks.any = 0, bool(rig.hooks.linearise)
        if stream and (m := self._rigs[key].m) != width:
            raise ValueError(f"z must have {m} element(s), one for each in the signal, but has {width}")
        engine.use(self._rigs[key])
        engine.load(series, stream)

    def advance(self, first: int, stop: int) -> None:
        """Take in those rows, pausing often enough to notice Ctrl-C."""
        stride = 1 + 20_000_000 // (self.bank.capacity * (20 + self.engine.structure.n**3))
        for t in range(first, stop, stride):
            self.engine.check(advance.call(self.bank.address, t, min(t + stride, stop)))

    def step(self) -> None:
        """Take in the only row of a stream's tables."""
        if outcome := advance.call(self.bank.address, 0, 1):
            raise explain(self.engine, outcome, self.bank.rows)

    def memory(self) -> tuple[list[float], list[Any]]:
        """Return a copy of all that the rows so far have left behind."""
        return [getattr(self.bank, name) for name in _SCALARS], [array.copy() for array in self._arrays]

    def checked(self, scalars: list[Any], arrays: list[Any]) -> tuple[list[float], list[Any]]:
        """Return a copy that came from outside, if the kernels can safely take it."""
        count, rows, clock, evidence, leader, outliers = scalars
        capacity, shapes = self.bank.capacity, [array.shape for array in self._arrays]
        if [np.shape(array) for array in arrays] != shapes or any(np.isnan(array).any() for array in arrays):
            raise ValueError(f"the hypotheses must be arrays of numbers with the shapes {shapes}")
        if not np.array_equal(np.sort(arrays[0][0]), np.arange(capacity + 1)):
            raise ValueError("the order of the hypotheses must name each slot once")
        count, leader = whole(count, "the number of hypotheses", 0, capacity), whole(leader, "the leader", 0, capacity)
        outliers = outliers and fraction(outliers, "outliers")
        return [count, whole(rows, "rows", 0, 2**53), float(clock), float(evidence), leader, outliers], arrays

    def restore(self, memory: tuple[list[float], list[Any]]) -> None:
        """Go back to a copy."""
        for name, value in zip(_SCALARS, memory[0], strict=True):
            setattr(self.bank, name, value)
        for array, values in zip(self._arrays, memory[1], strict=True):
            array[:] = values

    @property
    def slots(self) -> Any:
        """The slots that are in use, oldest first."""
        return self.bank.order[: self.bank.count]

    def mixture(self) -> tuple[Array, Array]:
        """Return the mean and covariance of the state, averaged over the hypotheses."""
        n, angles, slots = self.engine.structure.n, self.engine.structure.angles, self.slots
        if not len(slots):
            return self.engine.start.mean.copy(), self.engine.start.rows.T @ self.engine.start.rows
        share, beliefs = self.bank.share[slots], self.bank.beliefs[slots, : n + 2, :n]
        centre = beliefs[share.argmax(), 0]
        offsets = wrapped(beliefs[:, 0] - centre, angles)
        shift = share @ offsets
        beliefs[:, 1] = offsets - shift
        sources = (np.sqrt(share)[:, None, None] * beliefs[:, 1:]).reshape(-1, n)
        return wrapped(centre + shift, angles), sources.T @ sources


def started(job: Job, odds: Array, capacity: int) -> Hypotheses:
    """Return hypotheses that are about to see a job's series, with those log-odds of a change at each row."""
    hypotheses = Hypotheses(job.model, job.method, capacity)
    hypotheses.load(job.series)
    hypotheses.bank.odds = odds[:, None]
    return hypotheses


def scan(job: Job, odds: Array, capacity: int) -> Posterior:
    """Run the recursion over a series and back. The evidence lacks the prior probability of no change at all."""
    rows, hypotheses = len(job.series), started(job, odds, capacity)
    bank = hypotheses.bank
    bank.history = history = History(shares=np.empty((rows, capacity + 1)), portion=np.empty(rows))
    history.events, history.previous = np.empty((rows, 3), np.int64), np.empty(rows, np.int64)
    hypotheses.advance(0, rows)
    look_back.call(bank.address)
    starts = [rows]
    while starts[-1]:
        starts.append(history.previous[starts[-1] - 1])
    history.portion[0] = 0.0
    return Posterior(np.array(starts[-2:0:-1], np.int64), history.portion.clip(0.0, 1.0), bank.evidence)
