"""A signal's posterior, corrected for the true likelihoods of the observations that are correlated with it.

Under Gaussian sites the signals are jointly Gaussian. One signal's density is multiplied, for each observation, by the
mean ratio of its likelihood to its site, given that signal (the factorised correction of Cseke and Heskes 2011).
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.families import ABSENT, BINOMIAL, GAMMA, NEGATIVE_BINOMIAL, OWN, POISSON
from ..kernels.sites import Sites
from .job import Moments
from .predictive import Marginal, log_likelihood
from .skew import BATCH, SCORES, Skew, nodes_for, tabulated

LAGS = 320
"""How many rows each way are searched for neighbours. Those beyond keep their Gaussian sites."""
WEAK = 0.1
"""A neighbour's effect goes as the cube of its correlation, so below this it is left out."""
MOST_NEIGHBOURS = 48
"""If there are more, so many are picked in proportion to their effect, and weighted to stand for the rest."""
TEMPERING, FORECAST_TEMPERING = 2.0, 128.0
"""Powers for `_tempering`, chosen against a grid: with none, rates after a long run of zeros come out far too low.
A forecast depends on the past only through the last state, so it counts just the neighbours closest to that."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
FAMILY, Y, SIZE, SHAPE, POINT, SLOPE, WEIGHT = range(7)
"""The columns of a table of sites."""


def determined(values: Array) -> Array:
    """Return means or covariances with zeros for what the data have not determined."""
    return np.where(np.isfinite(values), values, 0.0)


def site_table(sites: Sites) -> Array:
    """Return a row for each site."""
    return np.stack([sites.family, sites.y, sites.size, sites.shape, sites.point, sites.slope, sites.weight], axis=1)


def _log_ratios(sites: Array, signals: Array, own: list[Any]) -> Array:
    """Return the logarithm of each likelihood over its site at a row of signals, less a constant."""
    away = signals - sites[:, POINT, None]
    logs = (sites[:, WEIGHT, None] / 2 * away - sites[:, SLOPE, None]) * away
    for family in np.unique(sites[:, FAMILY]):
        which = np.flatnonzero(sites[:, FAMILY] == family)
        signal, (y, size, shape) = signals[which], sites[which, Y:POINT].T[..., None]
        if family == POISSON:
            logs[which] += y * signal - size * np.exp(signal)
        elif family == NEGATIVE_BINOMIAL:
            logs[which] += y * signal - (y + shape) * np.log1p(size / shape * np.exp(signal))
        elif family == BINOMIAL:
            logs[which] += y * signal - size * np.logaddexp(0, signal)
        elif family == GAMMA:
            logs[which] -= shape * (signal + y / size * np.exp(-signal))
        else:
            for k in np.unique(shape):
                its = shape[:, 0] == k
                logs[which[its]] += log_likelihood(own[int(k)], y[its], signal[its], size[its])
    return np.fmax(logs, -1e100)


class _Neighbours(NamedTuple):
    """For each of k signals, some others (k, j): their places among the sites, moments, and covariances with it."""

    place: Any
    mean: Array
    variance: Array
    covariance: Array


def _pick(effect: Array) -> Array:
    """Return a weight for each neighbour. Those of small effect are sampled systematically, so many are zero."""
    is_few = np.count_nonzero(effect, axis=1, keepdims=True) <= MOST_NEIGHBOURS
    chance = np.where(is_few, effect > 0, np.minimum(MOST_NEIGHBOURS * effect / effect.sum(axis=1, keepdims=True), 1))
    return np.where(np.diff(np.floor(chance.cumsum(axis=1) + 0.5), axis=1, prepend=0) > 0, 1 / chance, 0.0)


def _tempering(explained: Array, power: float) -> Array:
    """Return the power of each neighbour's factor, from the share of its variance that the signal explains.

    The rest of that variance is largely shared between neighbours, so a plain product would count it many times over.
    """
    return np.nan_to_num(explained / explained.max(axis=1, keepdims=True)) ** power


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

    def rows(self, span: slice) -> "Track":
        """Return some of the rows."""
        return Track(*(Moments(*(a[span] for a in f)) if isinstance(f, Moments) else f[span] for f in self))  # type: ignore[arg-type]

    def followed_by(self, later: "Track") -> "Track":
        """Return the last rows of this track, as far as they can be neighbours, and then the later ones."""
        pairs: Any = zip(self.rows(slice(-LAGS, None)), later, strict=True)
        joined: list[Any] = [
            Moments(*map(np.concatenate, zip(*pair, strict=True))) if isinstance(pair[0], Moments) else np.vstack(pair)
            for pair in pairs
        ]
        return Track(*joined)

    def _earlier(self, rows: Any, is_predicted: bool) -> list[_Neighbours]:
        """Smooth back from each of those rows at once, and return the signals at each lag, shape (k, m, m)."""
        start, m = self.before if is_predicted else self.state, self.H.shape[1]
        mean, cov, found = determined(start.mean[rows]), determined(start.spread[rows]), []
        cross = cov @ self.H[rows].mT
        scale = np.sqrt(np.einsum("kmn,knm->km", self.H[rows], cross))[:, None]
        for lag in range(min(LAGS, rows.max()) + 1):
            t = (rows - lag).clip(0)
            H, state_cov = self.H[t], determined(self.state.spread[t])
            if lag:
                later = (t + 1).clip(max=rows)
                gain = self.gains[later] * (rows >= lag)[:, None, None]
                shift = np.einsum("kij,kj->ki", gain, mean - determined(self.before.mean[later]))
                mean, cross = determined(self.state.mean[t]) + shift, gain @ cross
                cov = state_cov + gain @ (cov - determined(self.before.spread[later])) @ gain.mT
            if not (np.abs(cross) > WEAK * scale * np.sqrt(cov.diagonal(0, 1, 2))[..., None]).any():
                break
            if lag or not is_predicted:
                signal = self.signal.mean[t] + np.einsum("kmn,kn->km", H, mean - determined(self.state.mean[t]))
                variance = self.signal.spread[t] + ((H @ (cov - state_cov)) * H).sum(axis=2)
                found.append(_Neighbours(t[:, None] * m + np.arange(m), signal, variance, (H @ cross).mT))
        return found

    def _later(self, rows: Any) -> list[_Neighbours]:
        """Return the smoothed signals at each lead."""
        (T, m, _), regression, found = self.H.shape, self.H[rows], []
        for lead in range(1, min(LAGS + 1, T - rows.min())):
            t = (rows + lead).clip(max=T - 1)
            regression = regression @ self.gains[t] * (rows + lead < T)[:, None, None]
            cross = regression @ determined(self.state.spread[t])
            if not ((cross * regression).sum(axis=2) > WEAK**2 * self.signal.spread[rows]).any():
                break
            moments = self.signal.mean[t], self.signal.spread[t]
            found.append(_Neighbours(t[:, None] * m + np.arange(m), *moments, cross @ self.H[t].mT))
        return found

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
        """Correct the signals at those rows, whose moments under the sites are `gaussian`."""
        m, (mean, variance) = self.H.shape[1], map(np.array, gaussian)
        shape = np.tile(SCORES, (*mean.shape, 1))
        for batch in np.array_split(np.arange(len(rows)), min(len(rows), 1 + len(rows) * m * m * LAGS // BATCH)):
            with np.errstate(all="ignore"):
                lags = self._earlier(rows[batch], is_predicted) + (self._later(rows[batch]) if is_smoothed else [])
                for i in range(m if lags else 0):
                    *others, covariance = zip(*lags, strict=True)
                    place, means, variances = map(np.hstack, others)
                    near = _Neighbours(place, means, variances, np.hstack([each[:, i] for each in covariance]))
                    for which, quantiles in self._quantiles(
                        near, mean[batch, i], np.sqrt(variance[batch, i]), own, power
                    ):
                        t, (centre, spread, standard) = batch[which], quantiles
                        mean[t, i] += centre * np.sqrt(variance[t, i])
                        variance[t, i], shape[t, i] = variance[t, i] * spread, standard
        return Marginal(mean, variance, Skew(shape, (shape != SCORES).any(axis=-1)))

    def _quantiles(self, near: _Neighbours, mean: Array, std: Array, own: list[Any], power: float) -> Any:
        """Yield some of the signals, with their corrected distributions in units of the Gaussian ones."""
        sites = self.sites.reshape(-1, self.sites.shape[2])
        slope = (near.covariance / std[:, None]).clip(-np.sqrt(near.variance), np.sqrt(near.variance))
        is_used = np.isin(sites[near.place, FAMILY], (POISSON, NEGATIVE_BINOMIAL, BINOMIAL, GAMMA, OWN))
        is_used &= np.isfinite(near.mean + near.variance + slope) & (slope**2 > WEAK**2 * near.variance)
        weights = _pick(np.where(is_used, sites[near.place, WEIGHT] * np.abs(slope) ** 3, 0.0))
        weights = weights * _tempering(np.where(is_used, slope**2 / near.variance, 0.0), power)
        rest = np.sqrt((near.variance - slope**2).clip(0))
        for z, alike in nodes_for(mean, np.where(weights.any(axis=1), std, np.nan)):
            size = int(np.count_nonzero(weights[alike])) * len(z) * len(_NODES)
            for which in np.array_split(alike, min(len(alike), 1 + size // BATCH)):
                row, column = np.nonzero(weights[which])
                pairs = which[row], column
                signals = near.mean[pairs][:, None] + slope[pairs][:, None] * z
                signals = signals[:, None] + (rest[pairs][:, None] * _NODES)[..., None]
                ratios = _log_ratios(sites[near.place[pairs]], signals.reshape(len(row), -1), own).reshape(
                    signals.shape
                )
                peak = ratios.max(axis=1)
                logs = (peak + np.log(_WEIGHTS @ np.exp(ratios - peak[:, None]))) * weights[pairs][:, None]
                yield (
                    which,
                    tabulated(z, np.add.reduceat(logs, np.searchsorted(row, np.arange(len(which)))) - z * z / 2),
                )


def no_sites(rows: int, m: int) -> Array:
    """Return the table of rows that have no observations."""
    return np.full((rows, m, WEIGHT + 1), float(ABSENT))
