"""The recursion over where the present segment began, for a whole series or for a stream."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Indices
from ..inference.engine import Engine
from ..inference.job import Job
from ..inference.system import System, needs_prior
from .kernels.bank import Bank, BankRecords, advance, backward

PAUSE = 20_000_000
"""Rough operations between pauses, in which Python notices Ctrl-C."""


class Posterior(NamedTuple):
    """The changes of the most probable segmentation, the probability of one at each row, and the evidence."""

    changes: Indices
    probability: Array
    log_evidence: float


def log_odds(hazard: float, dt: Any) -> Any:
    """Return the log-odds of a change within dt, where `hazard` is its chance within one unit of time."""
    rate = -math.log1p(-hazard) * dt
    with np.errstate(divide="ignore"):
        return rate + np.log(-np.expm1(-rate))


class Hypotheses:
    """At most `capacity` filters for one model, each started from the prior at a different row.

    Attributes:
        arrays: The memory of the bank: its integers, its other numbers, and its packed beliefs.
        engine: What steps the filters, and holds the rows that they are to see.
    """

    engine: Engine

    def __init__(self, system: System, capacity: int) -> None:
        if system.is_diffuse:
            raise needs_prior("a model with change points", "each new segment's state is drawn from it")
        slots, prior = capacity + 1, system.start
        self.bank = bank = Bank(prior=prior, capacity=capacity)
        self.arrays = np.tile(np.arange(slots), (2, 1)), np.zeros((5, slots)), np.tile(prior, (slots, 1))
        (bank.order, bank.start), numbers, bank.beliefs = self.arrays
        bank.born, bank.loglik, bank.weight, bank.share, bank.score = numbers
        rates = system.structure.rates
        self._is_static = bool(rates) and not any(matrix.any() for matrix in rates or ())

    def use(self, engine: Engine) -> None:
        """Step the filters with an engine that has its series loaded."""
        scratch = engine.scratch
        if engine.channel.shape.is_gated:
            # A filter with heavy tails watches for jumps by itself. Here they are the other hypotheses' business.
            scratch.sensors.gate = None
        self.bank.is_static = self._is_static and engine.F is None and engine.Q is None
        self.engine, self.bank.scratch = engine, scratch

    def advance(self, first: int, stop: int) -> None:
        """Take in those rows."""
        stride = 1 + PAUSE // (self.bank.capacity * (20 + self.engine.system.n**3))
        for t in range(first, stop, stride):
            self.engine.check(advance.call(self.bank.address, t, min(t + stride, stop)))


def started(job: Job, odds: Array, capacity: int, fresh: Any = None) -> Hypotheses:
    """Return hypotheses that are about to see a job's series, with those log-odds of a change at each row."""
    engine = job.engine()
    hypotheses = Hypotheses(engine.system, capacity)
    hypotheses.use(engine)
    hypotheses.bank.odds = odds[:, None]
    if fresh is not None:
        mean, factor, _ = engine.system.structure.start(job.model.prior)
        hypotheses.bank.fresh, hypotheses.bank.fresh_prior = fresh.astype(np.int64), np.vstack([mean, factor]) * fresh
    return hypotheses


def scan(job: Job, odds: Array, capacity: int, fresh: Any = None) -> Posterior:
    """Run the recursion over a series and back. The evidence lacks the prior probability of no change at all."""
    rows, hypotheses = len(job.series), started(job, odds, capacity, fresh)
    bank = hypotheses.bank
    bank.records = records = BankRecords(shares=np.empty((rows, capacity + 1)), portion=np.empty(rows))
    records.events, records.previous = np.empty((rows, 3), np.int64), np.empty(rows, np.int64)
    hypotheses.advance(0, rows)
    backward.call(bank.address)
    starts = [rows]
    while starts[-1]:
        starts.append(records.previous[starts[-1] - 1])
    records.portion[0] = 0.0
    return Posterior(np.array(starts[-2:0:-1], np.int64), records.portion.clip(0.0, 1.0), bank.evidence)
