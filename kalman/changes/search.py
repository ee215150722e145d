"""The posterior over the segmentations of one series, under a complete model."""

import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.job import Job
from . import segments
from .candidates import Shortlist, divide
from .hypotheses import Posterior, log_odds, scan

FEWEST_HYPOTHESES = 20
FILTER_STEPS = 400_000
"""A short series has as many hypotheses as this many steps pay for. Up to 632 rows, that is all of them."""
FEWEST_CELLS, MOST_CELLS = 32, 1024
MOST_LAYERED_NODES = 20_000_000


def _log_placements(weights: Array, count: int) -> float:
    """Return the logarithm of the sum, over all choices of `count` rows, of the product of their weights."""
    weights = weights[weights > 0]
    if np.ptp(weights) == 0:
        ways = math.lgamma(len(weights) + 1) - math.lgamma(count + 1) - math.lgamma(len(weights) - count + 1)
        return ways + count * math.log(weights[0])
    logs, sums = np.log(weights), np.zeros(len(weights))
    for k in range(count):
        sums = np.logaddexp.accumulate(logs[k:] + sums[: len(logs) - k])
    return float(sums[-1])


def _focus(probability: Array) -> Array:
    """Say where cells should be fine: where a change is probable, in the tails of that, and a little everywhere."""
    root = np.sqrt(probability + 1e-200)
    return root / root.sum() + 0.25 / len(root)


def _zoom(job: Job, odds: Array, rough: Posterior, count: int, cells: int, fresh: Any) -> Shortlist:
    """Place `count` changes on the rows that a rough posterior points to, and then on those that the result does."""
    singles = rough.changes[np.argsort(-rough.probability[rough.changes], kind="stable")[: cells // 4 + count]]
    focus, shape = _focus(rough.probability), np.exp(odds) + 1e-300
    found = Posterior(singles, rough.probability, math.nan)
    for _ in range(6):
        edges = divide(focus, cells, np.append(singles, found.changes))
        shortlist = Shortlist(job, odds, shape, edges, count, 2 * MOST_CELLS, fresh)
        last, found, unresolved = found, shortlist.posterior(), shortlist.unresolved()
        if np.array_equal(found.changes, last.changes) and abs(found.log_evidence - last.log_evidence) < 0.01 * count:
            break
        # A posterior that is spread over many cells gains nothing from finer ones.
        if np.add.reduceat(unresolved, edges).max() < max(0.02, 4 / cells):
            break
        focus = 0.3 * focus / focus.sum() + 0.7 * unresolved / unresolved.sum()
    return shortlist


def _rates(dt: Array, count: int | None, hazard: float | None) -> tuple[Array, float]:
    """Return the steps and the hazard. By default one change is expected, or `count`; fewer in a handful of rows."""
    places = int(np.count_nonzero(dt))
    if count is not None and count > places:
        raise ValueError(f"count must be at most {places}, the number of steps between distinct times, but is {count}")
    if hazard is not None:
        return dt, hazard
    return dt * (places / (dt.sum() or 1.0)), (count or 1) / (max(places, 9) + (count or 1))


def change_prior(dt: Array, count: int | None, hazard: float | None) -> tuple[Array, float]:
    """Return the log-weight of a change at each row, and the log-sum over all segmentations of their products."""
    dt, hazard = _rates(dt, count, hazard)
    if count is None:
        return log_odds(hazard, dt), -math.log1p(-hazard) * dt.sum()
    with np.errstate(divide="ignore"):
        return np.log(hazard * dt), _log_placements(hazard * dt, count) if count else 0.0


def search(
    job: Job, count: int | None = None, hazard: float | None = None, capacity: int | None = None, fresh: Any = None
) -> Posterior:
    """Find `count` changes, all placements in time being alike, or any number, with that hazard per unit of time.

    The job has been through `segments.with_own_rows`. `fresh` marks the states that a change draws afresh, if not all.
    """
    rows, dt = len(job.series), segments.steps(job.series)
    weights, normaliser = change_prior(dt, count, hazard)
    if count == 0 or not dt.any():
        return Posterior(np.zeros(0, np.int64), np.zeros(rows), segments.evidence(job, 0, rows))
    dt, hazard = _rates(dt, count, hazard)
    odds, capacity = log_odds(hazard, dt), min(rows, capacity or max(FEWEST_HYPOTHESES, FILTER_STEPS // rows))
    found, is_gaussian = scan(job, odds, capacity, fresh), job.measurement.is_gaussian
    cells = max(FILTER_STEPS * (25 if is_gaussian else 5) // rows, FEWEST_CELLS)
    if count is None:
        if is_gaussian or fresh is not None:
            return found._replace(log_evidence=float(found.log_evidence - normaliser))
        edges = divide(_focus(found.probability), min(cells, MOST_CELLS) + 12 * len(found.changes), found.changes)
        shortlist = Shortlist(job, odds, found.probability + 1e-200, edges, None, cells, None)
    else:
        cells = max(min(cells, MOST_CELLS), capacity) + 4 * count
        if min(cells, rows) * count > MOST_LAYERED_NODES:
            raise ValueError(f"count={count} is too many changes to fix. Leave it out, and give hazard= if it is known")
        shortlist = _zoom(job, weights, found, count, cells, fresh)
    if not is_gaussian and fresh is None:  # The smoother takes each segment alone, so it cannot carry a part on.
        shortlist.rescore()
    found = shortlist.posterior()
    return found._replace(log_evidence=float(found.log_evidence - normaliser))
