"""Explaining each streak of readings that fail a gate, by looking at what comes after it.

The readings before it may have been the bad ones; it may be a burst that ends; or the state may have jumped. Each such
hypothesis is filtered over a stretch around the streak, and the one that costs least is kept. A reading costs its NIS,
or the gate's threshold if it is left out, and a jump costs as much as several of those. No cost depends on the units.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.filter import restart
from ..kernels.gate import SCATTERED
from .job import Job

LONGEST_BURST = 30
"""Or a gate's `reopen`, if that is more. The stretch is twice as long, so too few are left to outvote a longer one."""
SHORT_RUN = 5
"""So many readings show whether a track is lost or found. No more of them are suspected of having misled the gate."""
LOOK_BACK = 8
"""A change of slope takes some readings to show, so a jump may lie this many before its streak."""
STATE_COST = 2.0
"""For each state that a jump sets free, as in Akaike's criterion. The jump itself costs one threshold less than the
gate's `reopen`, so as many readings make a jump at either end of the record as in a filter."""
DELAY_COST = 0.5
"""In thresholds, for each reading by which a jump follows its streak's start. A noisy first one still belongs to it."""
SHORTEST_SCAN, LONGEST_SCAN = 256, 8192
"""Rows that are filtered between looks for a streak. Those after one are filtered again, so the number starts small."""


class Hypothesis(NamedTuple):
    """Some readings that are bad, as an index into y, and perhaps a jump: its row and its standard deviations."""

    bad: tuple[Any, slice] = (slice(0), slice(0))
    row: int = 0
    jump: Array | None = None


def give_hindsight(gate: Any, failed: Any) -> None:
    """Have a gate leave out all that fails, under heavy tails too, and mark it in `failed`."""
    gate.rejects, gate.has_hindsight, gate.rejected = gate.watched, True, failed


def streak_starts(failed: Any) -> Any:
    """Return the positions among a sensor's readings, shape (readings, elements), at which it fails twice running."""
    fails = failed.any(axis=1)
    return np.flatnonzero(fails[:-1] & fails[1:])


class Streaks:
    """A gated filter that can go back and try again.

    Attributes:
        y, jumps: The series as it has been explained so far, with NaN for the bad readings.
        longest: The longest burst of each sensor.
        anchor, belief: A row before which nothing will change, and the belief on reaching it.
    """

    def __init__(self, job: Job) -> None:
        self.y = np.array(job.series.y, order="C")
        self.engine = job._replace(series=dataclasses.replace(job.series, y=self.y)).engine()
        self.gate, self.spans = self.engine.scratch.sensors.gate, job.measurement.spans
        known = job.series.jumps
        self.jumps = np.zeros((len(self.y), self.engine.system.n)) if known is None else known.copy()
        self.engine.scratch.jumps = self.jumps
        self.longest = np.maximum(self.gate.patience, LONGEST_BURST)
        self.failed, self.gate.jumps = np.zeros(self.y.shape, np.int64), np.zeros_like(self.jumps)
        give_hindsight(self.gate, self.failed)
        self.seen = ~np.isnan(self.y)
        self.readings = [np.flatnonzero(self.seen[:, span].any(axis=1)) for span in self.spans]
        self.anchor, self.belief, self.has_start = 0, self.engine.start, job.start is not None

    def explain(self) -> tuple[Any, Any, Array]:
        """Return the elements of y that are rejected, those of them that came with a streak, and the jumps."""
        explained = 0
        while streak := self._next_streak(explained):
            explained = self._explain_streak(*streak)
        in_streaks = self.seen & np.isnan(self.y)
        return in_streaks | (self.failed != 0), in_streaks, self.jumps

    def _next_streak(self, start: int) -> tuple[int, int] | None:
        """Filter on to the first streak from a row, and move the anchor to some readings before it."""
        self._filter(start, reopens=True)
        stop, length, checkpoints = start, SHORTEST_SCAN, [(self.anchor, self.belief)]
        while stop < len(self.y):
            last_stop, stop, length = stop, min(stop + length, len(self.y)), min(2 * length, LONGEST_SCAN)
            self.engine.filter_until(stop)
            if streak := self._streak_in(start, last_stop, stop):
                sensor, first = streak
                # After the start or a gap, as many readings as there are states may have passed unchecked.
                earliest = first - LOOK_BACK - (self.engine.system.n - 1)
                anchor = int(self.readings[sensor][earliest]) if earliest > 0 else 0
                if anchor > self.anchor:
                    self.anchor, self.belief = next(point for point in reversed(checkpoints) if point[0] <= anchor)
                    self._filter(anchor)
                    self.anchor, self.belief = anchor, self.engine.conclude()[1]
                return streak
            checkpoints.append((stop, self.engine.conclude()[1]))
        return None

    def _filter(self, stop: int, reopens: bool = False) -> None:
        """Filter from the anchor."""
        restart.call(self.engine.scratch.address, self.belief, self.anchor, self.has_start or self.anchor > 0)
        self.gate.cost, self.gate.reopens = 0.0, reopens
        self.engine.filter_until(stop)

    def _streak_in(self, earliest: int, start: int, stop: int) -> tuple[int, int] | None:
        """Return the sensor that is first to fail twice running, and the number of the reading at which it begins."""
        found = []
        for sensor, (rows, span) in enumerate(zip(self.readings, self.spans, strict=True)):
            lowest, first, last = rows.searchsorted([earliest, start, stop])
            first = max(first - 1, lowest)  # A streak may straddle two scans.
            starts = first + streak_starts(self.failed[rows[first:last], span])
            found += [(rows[k], sensor, k) for k in starts[:1]]
        return min(found)[1:] if found else None

    def _explain_streak(self, sensor: int, first: int) -> int:
        """Adopt the best explanation of a streak, and return the row from which to look for the next."""
        rows, span = self.readings[sensor], self.spans[sensor]
        before, after = rows[rows.searchsorted(self.anchor) : first], rows[first : first + 2 * self.longest[sensor]]

        def cost(hypothesis: Hypothesis) -> float:
            return self._cost(hypothesis, after, sensor)

        best = min(
            [*self._bad_readings(before, after, sensor), *self._jumps(before[-LOOK_BACK:], after, sensor)], key=cost
        )
        if best.jump is not None:
            single_states = [best._replace(jump=jump) for jump in np.diag(best.jump) if jump.any()]
            best = min([best, *single_states], key=cost)
            best = self._burst_instead(best, after, sensor) or best
        left_out = ~self._try(best, after)[1][: self.longest[sensor], span].any(axis=1)
        self._adopt(best)
        length = len(left_out) if left_out.all() else left_out.argmin()
        explained = int(max(after[max(length - 1, 0)], best.row)) + 1
        self.y[self.anchor : explained][self.failed[self.anchor : explained] != 0] = np.nan
        return explained

    def _bad_readings(self, before: Any, after: Any, sensor: int) -> Iterator[Hypothesis]:
        """Yield the hypotheses with no jump: the gate is right, a few readings misled it, or there is a burst."""
        span = self.spans[sensor]
        yield Hypothesis()
        for row in before:
            yield Hypothesis(([row], span))
        for other in np.flatnonzero(self.gate.watched):  # Any sensor may have misled it.
            rows, suspect = self.readings[other], self.spans[other]
            now, earliest = rows.searchsorted([after[0], self.anchor])
            for first in range(max(now - SHORT_RUN, earliest), min(now + 1, len(rows))):
                for last in range(max(first + 1, now), min(first + SHORT_RUN, len(rows)) + 1):
                    yield Hypothesis((rows[first:last], suspect))
        if len(self.spans) > 1 and self.gate.watched.all():
            yield from (Hypothesis((before[-count:], slice(None))) for count in range(1, SHORT_RUN))
        # Left alone, the gate would widen during a burst until it let some of it in.
        for count in range(2, min(len(after), self.longest[sensor]) + 1):
            yield Hypothesis((after[:count], span))

    def _jumps(self, before: Any, after: Any, sensor: int) -> Iterator[Hypothesis]:
        """Yield jumps at the rows near the start of a streak: in the states that the sensor reads, and in them all."""
        for whole_state in (False, True):
            jump = np.max([self._reopening(row, sensor, whole_state) for row in after[:SHORT_RUN]], axis=0)
            if jump.any():
                yield from (Hypothesis(row=row, jump=jump) for row in (*after[:SHORT_RUN], *before[::-1]) if row > 0)

    def _burst_instead(self, jump: Hypothesis, after: Any, sensor: int) -> Hypothesis | None:
        """If the readings soon jump back to where the track would have been, return the burst that this makes.

        By cost alone a long burst can lose, because loose dynamics follow the return before many readings have failed.
        """
        span = self.spans[sensor]
        passed = self._try(jump, after)[1][:, span].any(axis=1)
        for count in range(SHORT_RUN, min(self.longest[sensor], len(after) - SHORT_RUN) + 1):
            if passed[count - 1] and not passed[count : count + SHORT_RUN].any():
                burst = Hypothesis((after[:count], span))
                is_back = self._try(burst, after)[1][count : count + SHORT_RUN, span].any(axis=1).all()
                return burst if is_back else None
        return None

    def _reopening(self, row: int, sensor: int, whole_state: bool) -> Array:
        """Return the jump that the gate would make to let a reading in."""
        self._filter(row)
        self.gate.streak[:] = 0
        self.gate.streak[sensor], self.gate.probation[sensor] = SCATTERED * self.gate.patience[sensor], whole_state
        self.gate.reopens = True
        self.engine.filter_until(row + 1)
        return self.gate.jumps[row].copy()

    def _adopt(self, hypothesis: Hypothesis) -> None:
        self.y[hypothesis.bad] = np.nan
        if hypothesis.jump is not None:
            self.jumps[hypothesis.row] = np.hypot(self.jumps[hypothesis.row], hypothesis.jump)

    def _try(self, hypothesis: Hypothesis, after: Any) -> tuple[float, Any]:
        """Filter the stretch under a hypothesis. Return what its readings cost, and what passed in the rows `after`."""
        bad, jump = self.y[hypothesis.bad].copy(), self.jumps[hypothesis.row].copy()
        self._adopt(hypothesis)
        try:
            self._filter(after[-1] + 1)
            passed = ~np.isnan(self.y[after]) & (self.failed[after] == 0)
        except ValueError:  # A wrong hypothesis can lead the state out of the domain of a model's functions.
            return math.inf, np.zeros_like(self.seen[after])
        finally:
            self.y[hypothesis.bad], self.jumps[hypothesis.row] = bad, jump
        return self.gate.cost + self._cost_of_leaving_out(hypothesis), passed

    def _cost_of_leaving_out(self, hypothesis: Hypothesis) -> float:
        rows, columns = hypothesis.bad
        cost, present = 0.0, ~np.isnan(self.y[rows])
        for span, thresholds in zip(self.spans, self.gate.thresholds, strict=True):
            if columns in (span, slice(None)):
                sizes = np.count_nonzero(present[:, span], axis=1)
                cost += thresholds[sizes[sizes > 0]].sum()
        return cost

    def _cost(self, hypothesis: Hypothesis, after: Any, sensor: int) -> float:
        """Return the whole cost of a hypothesis. `after` are the rows of the sensor's readings, from the streak on."""
        span, patience, longest = self.spans[sensor], self.gate.patience[sensor], self.longest[sensor]
        (cost, passed), threshold = self._try(hypothesis, after), self.gate.thresholds[sensor, span.stop - span.start]
        if not patience:  # No jump is allowed, so there may be nothing better than to reject everything.
            return cost
        if len(after) >= patience and not passed[-patience:, span].any():
            # The track is lost, and would stay so for the part of the stretch that the record's end cuts off.
            cost += threshold * (2 * longest - len(after))
        if hypothesis.jump is None:  # To reject everything explains nothing.
            return cost if len(after) <= longest or passed.any() else math.inf
        delay = after.searchsorted(hypothesis.row)
        return cost + (patience - 1 + DELAY_COST * delay) * threshold + STATE_COST * np.count_nonzero(hypothesis.jump)
