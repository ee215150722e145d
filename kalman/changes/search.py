"""The posterior over the segmentations of one series, under a complete model."""

import math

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


def _zoom(job: Job, odds: Array, rough: Posterior, count: int, cells: int) -> Shortlist:
    """Place `count` changes on the rows that a rough posterior points to, and then on those that the result does."""
    singles = rough.changes[np.argsort(-rough.probability[rough.changes], kind="stable")[: cells // 4 + count]]
    focus, shape = _focus(rough.probability), np.exp(odds) + 1e-300
    found = Posterior(singles, rough.probability, math.nan)
    for _ in range(6):
        edges = divide(focus, cells, np.append(singles, found.changes))
        shortlist = Shortlist(job, odds, shape, edges, count, 2 * MOST_CELLS)
        last, found, unresolved = found, shortlist.posterior(), shortlist.unresolved()
        if np.array_equal(found.changes, last.changes) and abs(found.log_evidence - last.log_evidence) < 0.01 * count:
            break
        # A posterior that is spread over many cells gains nothing from finer ones.
        if np.add.reduceat(unresolved, edges).max() < max(0.02, 4 / cells):
            break
        focus = 0.3 * focus / focus.sum() + 0.7 * unresolved / unresolved.sum()
    return shortlist


def search(job: Job, count: int | None = None, hazard: float | None = None, capacity: int | None = None) -> Posterior:
    """Find `count` changes, all placements in time being alike, or any number, with that hazard per unit of time.

    The job has been through `segments.with_own_rows`.
    """
    rows, dt = len(job.series), segments.steps(job.series)
    places = int(np.count_nonzero(dt))
    if count is not None and count > places:
        raise ValueError(f"count must be at most {places}, the number of steps between distinct times, but is {count}")
    if count == 0 or not places:
        return Posterior(np.zeros(0, np.int64), np.zeros(rows), segments.evidence(job, 0, rows))
    if hazard is None:  # One change is expected, or `count` of them; but fewer in a handful of rows.
        dt, hazard = dt * (places / dt.sum()), (count or 1) / (max(places, 9) + (count or 1))
    odds, capacity = log_odds(hazard, dt), min(rows, capacity or max(FEWEST_HYPOTHESES, FILTER_STEPS // rows))
    found, is_gaussian = scan(job, odds, capacity), job.measurement.is_gaussian
    cells = max(FILTER_STEPS * (25 if is_gaussian else 5) // rows, FEWEST_CELLS)
    if count is None:
        normaliser = -math.log1p(-hazard) * dt.sum()
        if is_gaussian:
            return found._replace(log_evidence=float(found.log_evidence - normaliser))
        edges = divide(_focus(found.probability), min(cells, MOST_CELLS) + 12 * len(found.changes), found.changes)
        shortlist = Shortlist(job, odds, found.probability + 1e-200, edges, None, cells)
    else:
        cells = max(min(cells, MOST_CELLS), capacity) + 4 * count
        if min(cells, rows) * count > MOST_LAYERED_NODES:
            raise ValueError(f"count={count} is too many changes to fix. Leave it out, and give hazard= if it is known")
        normaliser = _log_placements(hazard * dt, count)
        with np.errstate(divide="ignore"):
            shortlist = _zoom(job, np.log(hazard * dt), found, count, cells)
    if not is_gaussian:
        shortlist.rescore()
    found = shortlist.posterior()
    return found._replace(log_evidence=float(found.log_evidence - normaliser))
