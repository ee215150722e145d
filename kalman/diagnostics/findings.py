"""Testing one-step errors, and saying in words what looks wrong."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from ..arrays import Array
from . import residuals as statistics
from .advice import Advice

FEWEST = 10
"""The number of residuals below which a column is not checked for pattern."""


def is_off(ratio: float, count: float, alpha: float) -> bool:
    """Say whether the mean of `count` squared standard normals is too far from 1."""
    return bool(min(special.chdtr(count, ratio * count), special.chdtrc(count, ratio * count)) < alpha / 2)


def times(factor: float, above: str, below: str) -> str:
    """Say how far a factor is from 1, such as "about 9 times too small"."""
    size = max(factor, 1 / max(factor, 1e-300))
    amount = "far" if size > 1e5 else f"about {float(format(size, '.2g')):g} times"
    return f"{amount} {above if factor > 1 else below}"


def patterns(column: Array, correlation: Array, pairs: Array, alpha: float, advice: Advice) -> Iterator[str]:
    """Yield what sets one column's residuals apart from white noise, whatever their size."""
    z = column[np.isfinite(column)]
    count = len(z)
    if count < FEWEST or not z.any():
        return
    if abs(z.mean()) * math.sqrt(count - 1) > -special.stdtrit(count - 1, alpha / 2) * z.std():
        side = "low" if z.mean() > 0 else "high"
        yield f"the predictions run {side}, by {abs(z.mean()):.2g} standard deviations. {advice.bias()}"
    scores = np.nan_to_num(correlation**2 * pairs)
    if scores.any() and min(special.chdtrc((pairs > 0).sum(), scores.sum()), special.chdtrc(1, scores[0])) < alpha / 3:
        lag = int(np.argmax(scores >= scores.max() / 2)) + 1  # A season shows at its multiples too.
        cause = advice.autocorrelation(lag, correlation[0] > 0)
        yield f"the errors are autocorrelated ({correlation[lag - 1]:+.2f} at lag {lag}). {cause}"
    tame = z[np.abs(z) <= statistics.outlier_bound(max(1.0, statistics.robust_spread(z)), count, alpha / count)]
    third = len(tame) // 3
    early, late = np.sum(tame[:third] ** 2), np.sum(tame[-third:] ** 2)
    if early and late and special.fdtrc(third, third, max(early / late, late / early)) < alpha / 2:
        change = times(late / early, "larger", "smaller")
        yield f"the errors' variance is {change} in the last third than in the first. {advice.changing_variance()}"
