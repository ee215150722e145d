"""What `marginals` does for a series, done for one reading of a stream, from the log of its recent steps."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.families import ABSENT, BINOMIAL, GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, POISSON
from ..kernels.history import KIND, MATRIX_ROW, OFFSET, SHAPE, SIZE, VECTOR, Y
from ..observe import Observation
from . import passes
from .engine import Engine
from .history import is_move, replay
from .job import SIGNALS, Moments
from .laplace_smoother import LaplaceSmoother
from .marginals import NARROW, Refiltering, blended, pins, run_off, stops, way_between
from .neighbours import determined
from .predictive import Marginal
from .skew import Skew


class Recent(NamedTuple):
    """Rows of a log, the packed belief before them, and the users' own observations that they refer to."""

    start: Array
    rows: Array
    own: list[Observation]
    row: int = 0
    """The stream's row at the end of the log."""

    def marginal(self, laplace: Moments, H: Array, offset: Array, families: list[int], may_run: bool) -> Marginal:
        """Improve on the signals H x + offset after the last row, which sensors of those families are to read."""
        queries = np.zeros((len(H), self.rows.shape[1]))
        queries[:, KIND], queries[:, Y], queries[:, SIZE] = GAUSSIAN, np.nan, 1.0
        queries[:, OFFSET], queries[:, VECTOR:] = offset, H
        asked, found = self._replace(rows=np.vstack([self.rows, queries])), Marginal(*laplace)
        readings = self.rows[np.isin(self.rows[:, KIND], families)]
        if not len(readings):
            return found
        if (_information(readings) * NARROW < 1).any():
            found = asked._matched(laplace, families)
        return run_off(found, asked._runaway(len(H))) if may_run and np.isinf(laplace.variance).any() else found

    def _engine(self, method: str, smooths: bool) -> Engine:
        """Return an engine for the log. An empty reading comes first, so that a leading move is made."""
        empty = self.rows[-1:]
        engine = replay(np.vstack([empty, self.rows]), 0, self.start, self.own, method, smooths)
        engine.restart()
        return engine

    def _matched(self, laplace: Moments, families: list[int]) -> Marginal:
        """Filter the log as `Marginals` does a series, and correct the last signals for the readings before them."""
        steps, m = np.vstack([self.rows[-1:], self.rows[self.rows[:, KIND] != MATRIX_ROW]]), laplace.mean.shape[1]
        engine, is_observed = self._engine("moments", False), np.isin(steps[:, KIND], families)
        plain = {name: passes.keep_output(engine, name, False) for name in SIGNALS}
        passes.filter_series(engine)
        moves = np.cumsum(is_move(steps))
        stop = stops(plain, is_observed, self.row + 1 + moves - moves[-1])[-1]
        F, H = engine.system.structure.transition(1.0)[0], steps[:, None, VECTOR:]
        track = Refiltering(partial(self._engine, "moments"), F, H).track(stop, len(steps))
        gaussian = Moments(track.signal.mean[-m:], track.signal.variance[-m:])
        mean, spread, skew, _ = track.marginal(np.arange(len(track.H))[-m:], gaussian, self.own)
        assert skew is not None
        matched = Marginal(mean.T, spread.T, Skew(skew.quantiles.swapaxes(0, 1), skew.is_skewed.T))
        return blended(laplace, determined(plain["signal"].variance[is_observed]).max(), matched)

    def _runaway(self, m: int) -> Array:
        """Return which way each of the last m signals runs off, if it does."""
        engine, signals = self._engine("laplace", True), []
        mode = LaplaceSmoother(engine)
        mode.climb()
        if not mode.held_back or (mode.sites.family == ABSENT).all():
            return np.zeros((1, m))
        for pin in pins(mode.result()):
            mode.restore(pin)
            engine.restart()
            output, signal = passes.new_output(engine, "signal", engine.rows, False)
            mode.smoother.forward()
            mode.smoother.backward(None, output)
            signals.append(signal.mean[-m:].T)
        return way_between(*signals)


def _information(readings: Array) -> Array:
    """Return the curvature of each log-likelihood at its peak, which its signal's precision exceeds, or else zero."""
    family, y, size, shape = readings[:, [KIND, Y, SIZE, SHAPE]].T
    with np.errstate(all="ignore"):
        return np.select(
            [family == POISSON, family == NEGATIVE_BINOMIAL, family == GAMMA, family == BINOMIAL],
            [y, y * shape / (y + shape), shape, y * (size - y) / size],
        )
