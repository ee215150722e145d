"""What `marginals` does for a series, done for one reading of a stream, from the log of its recent steps."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.families import ABSENT, BINOMIAL, GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, POISSON
from ..kernels.history import KIND, MATRIX_ROW, OFFSET, SHAPE, SIZE, VECTOR, Y
from ..observe import Binomial, Gamma, NegativeBinomial, Observation, Poisson
from . import passes
from .engine import Engine
from .history import replay
from .job import Moments
from .laplace_smoother import LaplaceSmoother
from .marginals import NARROW, blended, correlation, determined, pins, run_off, smoother_gain, way_between
from .predictive import Marginal, tilted_shapes
from .skew import SCORES, Skew


class Recent(NamedTuple):
    """Rows of a log, the packed belief before them, and the users' own observations that they refer to."""

    start: Array
    rows: Array
    own: list[Observation]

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
        """Filter by matching moments, and give each signal the skew of the reading that says most about it."""
        engine, m = self._engine("moments", False), laplace.mean.shape[1]
        outputs = {
            name: passes.new_output(engine, name, engine.rows, True) for name in ("state", "predicted", "signal")
        }
        passes.filter_series(engine, {name: output for name, (output, _) in outputs.items()})
        filtered, predicted, signal = (Moments(moments.mean[1:], moments.spread[1:]) for _, moments in outputs.values())
        steps, mean, variance = self.rows[self.rows[:, KIND] != MATRIX_ROW], signal.mean[:, 0], signal.variance[:, 0]
        observed = np.flatnonzero(np.isin(steps[:, KIND], families) & (variance > 0) & (variance < np.inf))
        if not len(observed):
            return Marginal(*laplace)
        anchors, F = observed[-m:], engine.system.structure.transition(1.0)[0][1:]
        moves = anchors[0] + np.flatnonzero(steps[anchors[0] :, KIND] < ABSENT)
        regressions = steps[anchors, VECTOR:] / np.sqrt(variance[anchors, None])
        gains = smoother_gain(filtered.spread[moves - 1], F[moves], predicted.spread[moves])
        for t, gain in zip(moves, gains, strict=True):
            regressions[anchors < t] = regressions[anchors < t] @ gain
        each = correlation(regressions @ determined(filtered.spread[-1]) @ steps[-m:, VECTOR:].T, variance[-m:])
        nearest, shapes = np.abs(each).argmax(axis=0), np.tile(SCORES, (m, 1))
        for k in np.unique(nearest):
            t = anchors[k : k + 1]
            shapes[nearest == k] = tilted_shapes(
                self._sensor(steps[t[0]]), steps[t, Y], mean[t], variance[t], steps[t, SIZE]
            )
        skew = Skew(shapes[None], each[nearest, np.arange(m)][None])
        return blended(laplace, variance[observed].max(), Marginal(mean[None, -m:], variance[None, -m:], skew))

    def _sensor(self, reading: Array) -> Any:
        """Return an observation that has the likelihood of a logged reading."""
        family, shape = reading[KIND], float(reading[SHAPE])
        if family in (POISSON, BINOMIAL):
            return Poisson() if family == POISSON else Binomial()
        if family in (NEGATIVE_BINOMIAL, GAMMA):
            return Gamma(shape) if family == GAMMA else NegativeBinomial(shape)
        return self.own[int(shape)]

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
