"""The distribution of each mode's signal, from which expected values and intervals for y are worked out.

At low counts Laplace's Gaussian says little of a signal's upper tail, which is what sets an expected value. So the
modes are run again by matching moments, and each observed signal gets the shape of its tilted distribution.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.marginals import NARROW
from ..inference.mixtures import Found
from ..inference.predictive import Marginal, Readout
from ..inference.skew import Skew

WIDEST = 2.0
"""A Gaussian with the moments of an observed signal of this variance overstates the next rate by about a half."""


class ModeSignal(NamedTuple):
    """One mode's sensors, and its signal at each row."""

    readout: Readout
    marginal: Marginal
    cov: Array


def last_observed_variance(found: Found, counted: Any, before: Any) -> Array:
    """Return the modes' mean variance of each signal when it was last counted: before row 0, and after each row."""
    pairs = zip(found.extras["probabilities"].T, found.extras["signal"], strict=True)
    variance = sum(weights[:, None] * signal.variance for weights, signal in pairs)
    table = np.vstack([np.broadcast_to(before, counted.shape[1]), variance])
    rows = np.where(np.vstack([np.ones(counted.shape[1], bool), counted]), np.arange(len(table))[:, None], 0)
    return np.take_along_axis(table, np.maximum.accumulate(rows), axis=0)


def require_narrow(variances: Array) -> None:
    """Refuse to predict counts from signals that were so wide when they were last seen."""
    if (variances > WIDEST).any():
        raise ValueError(
            "these counts are too sparse for multiple models to predict y, because each mode keeps only a Gaussian "
            "signal. Use .signal or .probabilities, or kalman.filter with one model"
        )


def shaped_by(y: Array, signal: ModeSignal) -> ModeSignal:
    """Give a mode's counted signals their skew."""
    readout, (mean, variance, *_) = signal.readout, signal.marginal
    y = np.where(readout.is_skewed & (variance > NARROW), y, np.nan)
    return signal._replace(
        marginal=signal.marginal._replace(skew=Skew(readout.shapes(y, mean, variance), ~np.isnan(y)))
    )
