"""A signal's posterior, corrected for the true likelihoods of the observations that are correlated with it.

Under Gaussian sites the signals are jointly Gaussian. One signal's density is multiplied, for each observation, by the
mean ratio of its likelihood to its site, given that signal (the factorised correction of Cseke and Heskes 2011).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.families import ABSENT, OWN
from .job import Moments
from .kernels.neighbours import (
    FAMILY,
    LAGS,
    MEAN,
    MOST_NEIGHBOURS,
    POWER,
    REGRESSION,
    REST,
    SHAPE,
    SIZE,
    WEIGHT,
    Walk,
    Y,
    find_neighbours,
)
from .kernels.quadrature import HERMITE, REFINEMENT, correct
from .predictive import Marginal, log_likelihood
from .skew import BATCH, SCORES, TAILS, WEIGHTS, Skew, nodes_for

TEMPERING, FORECAST_TEMPERING = 2.0, 128.0
"""Powers that temper a neighbour, chosen against a grid: with none, rates after many zeros come out far too low.
A forecast depends on the past only through the last state, so it counts just the neighbours closest to that."""
SIGNALS_AT_ONCE = 512
"""Their tables of neighbours stay in the processor's cache."""


def determined(values: Array) -> Array:
    """Return means or covariances with zeros for what the data have not determined."""
    return np.where(np.isfinite(values), values, 0.0)


def _own_likelihoods(near: Array, counts: Any, z: Array, own: list[Any]) -> Array:
    """Return what `correct` needs of users' densities, which are far quicker for many signals at once."""
    sites, is_used = near.reshape(-1, near.shape[2]), (np.arange(MOST_NEIGHBOURS) < counts[:, None]).ravel()
    logs = np.empty((len(sites), len(z), len(HERMITE)))
    for k, sensor in enumerate(own):
        if (its := is_used & (sites[:, FAMILY] == OWN) & (sites[:, SHAPE] == k)).any():
            y, size, mean, slope, rest = sites[its][:, [Y, SIZE, MEAN, REGRESSION, REST]].T[..., None, None]
            with np.errstate(all="ignore"):
                logs[its] = log_likelihood(sensor, y, mean + slope * z[:, None] + rest * HERMITE, size)
    return logs


def _quantiles(near: Array, counts: Any, mean: Array, std: Array, own: list[Any]) -> Iterator[tuple[Any, Array]]:
    """Yield some of the signals that have neighbours, with their corrected quantiles in units of their Gaussians."""
    for z, alike in nodes_for(mean, np.where(counts > 0, std, np.nan)):
        work, size = np.empty((5, len(z) * REFINEMENT)), len(alike) * MOST_NEIGHBOURS * len(z) * len(HERMITE)
        for which in np.array_split(alike, min(len(alike), 1 + size // BATCH)) if own else [alike]:
            logs = _own_likelihoods(near[which], counts[which], z, own) if own else None
            found = np.empty((len(which), len(SCORES)))
            correct.call(near, counts, which, len(which), z, len(z), logs, work, TAILS, len(TAILS) - 1, found)
            yield which, found


class Track(NamedTuple):
    """A series under Gaussian sites. The first rows may be smoothed together, and the rest filtered on from them.

    Attributes:
        state, signal: The moments at each row.
        before: The state at each row, given just the data that the row before it has.
        gains: The regression of the state before each row on the state at it.
        sites: Shape (T, m, columns).
    """

    state: Moments
    signal: Moments
    before: Moments
    gains: Array
    H: Array
    sites: Array

    def rows(self, span: Any) -> "Track":
        """Return some of the rows."""
        return Track(*(Moments(*(a[span] for a in f)) if isinstance(f, Moments) else f[span] for f in self))  # type: ignore[arg-type]

    def followed_by(self, later: "Track") -> "Track":
        """Return the rows of this track, and then the later ones."""
        pairs: Any = zip(self, later, strict=True)
        joined: list[Any] = [
            Moments(*map(np.concatenate, zip(*pair, strict=True))) if isinstance(pair[0], Moments) else np.vstack(pair)
            for pair in pairs
        ]
        return Track(*joined)

    def _walk(self, is_predicted: bool, is_smoothed: bool, power: float) -> Walk:
        """Set the track up for `find_neighbours`."""
        (T, m, n), dense = self.H.shape, np.ascontiguousarray
        walk = Walk(rows=T, m=m, n=n, is_predicted=is_predicted, is_smoothed=is_smoothed, tempering=power)
        walk.H, walk.gains, walk.cov = dense(self.H), dense(self.gains), dense(determined(self.state.spread))
        walk.signal_mean, walk.signal_variance = map(np.ravel, self.signal)
        walk.sites = dense(self.sites.reshape(T * m, -1))
        if is_smoothed:
            walk.transposed_gains = dense(self.gains.mT)
        else:
            shift = determined(self.state.mean) - determined(self.before.mean)
            walk.updates = dense(np.hstack([walk.cov - determined(self.before.spread), shift[:, None]]))
        room = (2 * LAGS + 1) * m
        (walk.change, walk.product), (walk.cross, walk.regression) = np.empty((2, n + 1, n)), np.empty((2, m, n))
        walk.means, walk.variances, walk.effects = np.empty((3, room))
        walk.places, walk.covariances = np.empty(room, np.int64), np.empty((m, room))
        return walk

    def marginal(
        self,
        rows: Any,
        gaussian: Moments,
        own: list[Any],
        *,
        is_predicted: bool = False,
        is_smoothed: bool = False,
        power: float = TEMPERING,
    ) -> Marginal:
        """Correct the signals at some rows, whose moments under the sites are `gaussian`."""
        rows = np.array(rows, np.int64)
        walk, (T, m) = self._walk(is_predicted, is_smoothed, power), gaussian.mean.shape
        mean, variance = (np.array(each, order="C") for each in gaussian)
        skew, step = Skew(np.tile(SCORES, (T, m, 1)), np.zeros((T, m), bool)), 1 + SIGNALS_AT_ONCE // m
        near = np.empty((min(step, T) * m, MOST_NEIGHBOURS, POWER + 1))
        for start in range(0, T, step):
            span = slice(start, start + step)
            counts = np.empty(mean[span].size, np.int64)
            find_neighbours.call(walk.address, rows[span], len(mean[span]), variance[span], near, counts)
            with np.errstate(all="ignore"):
                std = np.sqrt(variance[span]).ravel()
                for which, quantiles in _quantiles(near, counts, mean[span].flatten(), std, own):
                    at, centre = np.divmod(start * m + which, m), quantiles @ WEIGHTS
                    quantiles -= centre[:, None]
                    spread = quantiles**2 @ WEIGHTS
                    mean[at], variance[at] = mean[at] + centre * std[which], variance[at] * spread
                    skew.quantiles[at], skew.is_skewed[at] = quantiles / np.sqrt(spread)[:, None], True
        return Marginal(mean, variance, skew)


def no_sites(rows: int, m: int) -> Array:
    """Return the table of rows that have no observations."""
    return np.full((rows, m, WEIGHT + 1), float(ABSENT))
