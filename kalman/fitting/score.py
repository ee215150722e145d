"""The log-likelihood of some series, and its derivatives in all of a model's tables, from one pass each way."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.disturbances import DisturbanceSmoother
from ..inference.job import Job
from ..inference.series import Series
from ..kernels import status
from ..kernels.disturbances import Derivatives
from ..kernels.filter import conclude
from ..kernels.sensors import SensorValues, Whitening
from ..kernels.transition import TransitionValues
from ..model.model import Model
from .kernels.information import Working, filter_working_series
from .kernels.start import Start, pack_start, pass_on
from .tables import Inexact, Matrices, Tables


class Scored(NamedTuple):
    """A log-likelihood, with what was wanted of its derivatives. The last two are as in `kernels/information.py`."""

    loglik: float
    gradient: Any = 0.0
    information: Any = 0.0
    squares: Any = 0.0


def _entries(moving: Any, is_symmetric: bool) -> tuple[Any, int]:
    """List the entries of a matrix that move at any step."""
    entries = np.array(moving.any(axis=0).nonzero()).T
    entries = np.ascontiguousarray(entries[entries[:, 0] >= entries[:, 1]] if is_symmetric else entries)
    return entries, len(entries)


class Score:
    """An engine that reads tables in place of a model's values. It serves one set of them after another.

    Attributes:
        values, derivatives: Views of the tables, and of the derivatives in them.
        moves: For each table, whether a derivative in it is wanted.
    """

    _slopes: Any = None

    def __init__(self, model: Model, tables: Tables, data: list[Series]) -> None:
        self.model, self.tables, self.data = model, tables, data
        self._values, self._derivatives = np.zeros((2, tables.size))
        self.values, self.derivatives = tables.split(self._values), tables.split(self._derivatives)
        self.engine = engine = Job(model, data[0]).engine()
        self.channels, self._loaded, self._moving = [self._channel(series) for series in data], -1, None
        n, m, sensors = engine.system.n, engine.channel.m, engine.scratch.sensors
        if sensors.whitening is None and any(channel.values.R is not None for channel in self.channels):
            sensors.whitening = Whitening(m, n)
        self.transition = TransitionValues(F=self.values.F, Q=self.values.Q, B=self.values.B)
        self.smoother = DisturbanceSmoother(engine, max(map(len, data)))
        self.smoother.gains.F, self.smoother.gains.is_tabulated = self.values.F, True
        self.start = Start(n, np.flatnonzero(tables.stationary)) if len(tables.diffuse) < n else None
        engine.start, self.moves = engine.start.copy(), Matrices(*[False] * len(self.values))

    def __reduce__(self) -> Any:
        return type(self), (self.model, self.tables, self.data)

    def _channel(self, series: Series) -> Any:
        """Return a series' sensors, with the tables in place of whatever its keywords do not override."""
        engine, shared = self.engine, self.values
        measurement = engine.system.measurement(series.rows, series.y.shape[1])
        channel, own = copy.copy(engine.channel), measurement.values(series.rows)
        channel.values = values = SensorValues(family=own.family, angles=own.angles, varying=own.varying, rows=own.rows)
        values.what_varies, values.H = own.what_varies, own.H.copy() if "X" in series.rows else None
        for name in ("offset", "size", "shape", *("H",) * (values.H is None)):
            setattr(values, name, table if len(table := getattr(shared, name)) else getattr(own, name))
        R = shared.R if len(shared.R) else measurement.noise(series.rows)
        setattr(values, "R" if R.ndim == 3 else "variance", R)
        return channel

    def _load(self, k: int) -> None:
        engine, scratch, series = self.engine, self.engine.scratch, self.data[k]
        self._loaded, engine.channel, scratch.jumps = -1, self.channels[k], None
        engine.load(series)
        # The filter knows a transition by its dt, so that becomes its place in the tables.
        self.smoother.gains.step = step = self.tables.step_numbers(series)
        scratch.transition.values, scratch.transition.dt = self.transition, step[:, None].astype(float)
        self._loaded = k

    def _want(self, moving: Any) -> None:
        """Have the backward pass find the derivatives in those entries of the tables."""
        marked, by, totals = self.tables.split(moving), self.derivatives, Derivatives()
        self.moves = moves = Matrices(*(table.any() for table in marked))
        totals.F, (totals.F_entries, totals.F_count) = by.F, _entries(marked.F, False)
        totals.Q, (totals.Q_entries, totals.Q_count) = by.Q, _entries(marked.Q, True)
        totals.H, totals.offset = by.H if moves.H else None, by.offset if moves.offset else None
        setattr(totals, "R" if by.R.ndim == 3 else "variance", by.R if moves.R else None)
        totals.start = by.cov if self.start else None
        rows, m, n = self.smoother.gains.gain.shape
        (totals.r, totals.x), totals.u = np.zeros((2, rows, n)), np.zeros((rows, m))
        if (moves.F or moves.H) and self.smoother.gains.cov is None:
            self.smoother.keep_beliefs()
        self.totals, self._moving = totals, moving

    def _forward(self, k: int) -> float:
        """Filter series k, which is loaded, and return its log-likelihood."""
        if not status.is_done(self.smoother.forward()):
            return -math.inf
        return conclude.call(self.engine.scratch.address, None)

    def _backward(self) -> bool:
        """Add its derivatives, and say whether they are exact."""
        return self.smoother.backward(self.totals)

    def _add_drifts(self, series: Series) -> None:
        drift = self.totals.r[: len(series)]
        self.derivatives.mean[:] += drift[:1].sum(axis=0)
        if self.moves.B and series.u is not None:
            products = drift[1:, :, None] * np.nan_to_num(series.u[1:, None])
            np.add.at(self.derivatives.B, self.smoother.gains.step[1:], products)

    def _information(self, series: Series, slopes: Array) -> tuple[Array, Array]:
        """Return the average information in the series that has just been smoothed, and its squares."""
        gains, places = self.smoother.gains, self.tables.places
        if slopes is not self._slopes:
            self._working, self._slopes = Working(slopes.shape[1], *gains.gain.shape), slopes
            self._working.gains = gains
            for name in ("F", "Q", "H", "offset", "R"):
                if rows := len(getattr(self.values, name)):
                    setattr(self._working, name, slopes[getattr(places, name)].reshape(rows, -1, slopes.shape[1]))
        working, count = self._working, slopes.shape[1]
        working.smoothed = self.totals
        filter_working_series.call(working.address)
        innovations, explained = working.innovations[: series.y.size], working.explained[:, :count]
        return innovations.T @ innovations - explained.T @ explained, working.squares[:count].copy()

    def __call__(self, values: Array, slopes: Any = None, moving: Any = None, informs: bool = False) -> Scored:
        """Return the log-likelihood. Given the slopes of the tables and which entries have any, add the gradient."""
        self._values[:], self._derivatives[:] = values, 0.0
        loglik, informed = 0.0, []
        if moving is not None and moving is not self._moving:
            self._want(moving)
        table, by, one, start = self.values, self.derivatives, self.tables.one, self.start
        if start and not pack_start.call(
            start.address, self.engine.start, table.mean, table.cov, table.F[one], table.Q[one]
        ):
            return Scored(-math.inf)
        for k, series in enumerate(self.data):
            if k != self._loaded:
                self._load(k)
            if "X" in series.rows:
                np.copyto(self.engine.channel.values.H, table.H, where=~self.tables.from_X)
            if (loglik := loglik + self._forward(k)) == -math.inf:
                return Scored(loglik)
            if moving is not None:
                # Where the data leave some δ open, the likelihood has a further factor that depends on F and H.
                if not self._backward() or ((self.moves.F or self.moves.H) and not self.smoother.gains.is_regular):
                    raise Inexact
                if self.moves.B or self.moves.mean:
                    self._add_drifts(series)
                if informs:
                    informed.append(self._information(series, slopes))
        if moving is None:
            return Scored(loglik)
        if start and start.k:
            pass_on.call(start.address, table.F[one], by.cov, by.F[one], by.Q[one])
        return Scored(loglik, self._derivatives @ slopes, *map(sum, zip(*informed, strict=True)))
