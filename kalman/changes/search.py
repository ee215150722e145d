"""The posterior over the segmentations of one series, under a complete model."""

import math

import numpy as np

from ..arrays import Array
from ..inference.passes import Job
from ..inference.series import Series
from ..observe import Normal
from . import segments
from .candidates import Shortlist, divide
from .hypotheses import Posterior, log_odds, scan

FEWEST_HYPOTHESES = 20
FILTER_STEPS = 400_000
"""A short series has as many hypotheses as this many steps pay for. Up to 632 rows, that is all of them."""
MOST_CELLS = 1024
MOST_LAYERED_NODES = 20_000_000


def steps(series: Series) -> Array:
    """Return the time that passes before each row, which is none for the first."""
    dt = np.array(np.broadcast_to(series.dt[:, 0], len(series)))
    dt[:1] = 0.0
    return dt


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


def _shortlisted(job: Job, odds: Array, rough: Posterior, count: int | None, capacity: int) -> Posterior:
    """Work the posterior out again on the rows that a rough one points to, and then on those that it points to."""
    rows, is_gaussian = len(odds), all(isinstance(sensor, Normal) for sensor in job.model.sensors)
    affordable = max(FILTER_STEPS * (25 if is_gaussian else 5) // rows, 2 * capacity)
    singles = rough.changes
    if count is not None:
        singles = singles[np.argsort(-rough.probability[singles], kind="stable")[: MOST_CELLS // 4 + count]]
    cells = min(MOST_CELLS, affordable) + (12 * len(singles) if count is None else 4 * count)
    if count is not None and cells * count > MOST_LAYERED_NODES:
        raise ValueError(f"count={count} is too many changes to fix. Leave it out, and give hazard= if it is known")
    shape = np.where(odds > -np.inf, rough.probability + 1e-200, 1e-300)
    focus, changes = np.sqrt(shape) / np.sqrt(shape).sum() + 0.25 / rows, rough.changes[:0]
    for _ in range(1 if count is None else 5):
        edges = divide(focus, cells, np.append(singles, changes))
        shortlist = Shortlist(job, odds, shape, edges, count, affordable if count is None else 2 * MOST_CELLS)
        changes, unresolved = shortlist.posterior().changes, shortlist.unresolved()
        # A posterior that is spread over many cells gains nothing from finer ones.
        if np.add.reduceat(unresolved, edges).max() < 0.02:
            break
        focus = 0.3 * focus / focus.sum() + 0.7 * unresolved / unresolved.sum()
    if not is_gaussian:
        shortlist.rescore()
    return shortlist.posterior()


def search(job: Job, count: int | None = None, hazard: float | None = None, capacity: int | None = None) -> Posterior:
    """Find `count` changes, all placements in time being alike, or any number, with that hazard per unit of time."""
    job, rows, dt = segments.with_own_rows(job), len(job.series), steps(job.series)
    places = np.count_nonzero(dt)
    if count is not None and count > places:
        raise ValueError(f"count must be at most {places}, the number of steps between distinct times, but is {count}")
    if count == 0 or not places:
        return Posterior(np.zeros(0, np.int64), np.zeros(rows), segments.evidence(job, 0, rows))
    if hazard is None:  # One change is expected, or `count` of them.
        dt, hazard = dt * (places / dt.sum()), (count or 1) / (places + (count or 1))
    odds, capacity = log_odds(hazard, dt), min(rows, capacity or max(FEWEST_HYPOTHESES, FILTER_STEPS // rows))
    found = scan(job, odds, capacity)
    if count is None:
        normaliser = -math.log1p(-hazard) * dt.sum()
    else:
        with np.errstate(divide="ignore"):
            odds = np.log(hazard * dt)
        normaliser = _log_placements(hazard * dt, count)
    if count is not None or not all(isinstance(sensor, Normal) for sensor in job.model.sensors):
        found = _shortlisted(job, odds, found, count, capacity)
    return found._replace(log_evidence=float(found.log_evidence - normaliser))
