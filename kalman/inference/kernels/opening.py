"""When a filter with no prior weighs its first readings together, and the loop that does so for each of many series.

Python calls `is_sound`, `is_due` and `goes_on` as they stand, with an `inference.opening.Opening` for the `Progress`.
"""

import math
from typing import Any

from ..._compiled.jit import entry, inline, kernel, quick_entry
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Vector, given, nothing
from ...kernels import status
from ...kernels.families import ABSENT
from ...kernels.filter import conclude, filter_rows, pack_prior, replace_belief, restart
from ...kernels.least_squares import WELL_CONDITIONED, collapse_if_safe, solve
from ...kernels.packing import DUE, LOGLIK
from ...kernels.scratch import Scratch
from ...kernels.stream import NEVER
from .laplace_smoother import Climb, find_mode

GROWTH = 1.2
"""The rows are weighed again whenever their number has grown by this factor, so the time stays linear."""
EAGER = 32
"""Among so few rows each may move the mode far, or give the held-back ones a mode, so each is tried."""
LINGER = 3
"""An opening lasts so many times as long as it took to determine the state, whose next signals are still very wide.

With harmonics and low counts, that more than halves the filter's distance from the joint mode. Longer gains little.
"""
WITNESSES = 5
"""Under heavy tails it lasts so many times as long, so that two wild readings of one season are still outvoted."""
OUTVOTED = 2.0
"""A joint mode that adds less to the log-likelihood has outvoted no reading. Even a mild outlier costs twice this."""


@inline
def is_sound(scratch: Scratch, outcome: int) -> bool:
    """Say whether an update left the state well determined. A diffuse belief must have been solved since."""
    return not scratch.belief.d or (outcome == status.DONE and scratch.solution.smallest > WELL_CONDITIONED)


@inline
def is_due(opening: Any, scratch: Scratch, outcome: int, differs: bool, m: int) -> bool:
    """Note an update by m elements, and say whether to solve the rows. `differs` compares y with the last held back."""
    open_directions = scratch.belief.d - scratch.solution.rank if scratch.belief.d else 0
    promising = open_directions < opening.open_directions  # It may have given the held-back counts a mode.
    opening.updates, opening.open_directions = opening.updates + 1, open_directions
    is_disputed, scratch.is_disputed = scratch.is_disputed, False
    if outcome == status.UNCHECKED and not opening.has_counts:
        opening.until = WITNESSES * opening.updates
    elif outcome in (status.UNDETERMINED, status.HELD_BACK) and not opening.has_counts:
        opening.has_counts, opening.until = True, 0
    if outcome == status.HELD_BACK:
        opening.held, opening.waiting = opening.held + 1, True
        if differs or (promising and opening.updates > 1):
            opening.varied = True
        if opening.varied and (differs or opening.held < EAGER):
            promising = True
    if outcome != status.UNDETERMINED or m != 1:
        opening.is_exact = False
    if opening.is_exact or opening.updates == 1:
        return False
    if not opening.has_counts:  # Only a season's third reading can outvote its first, and once a cycle is enough.
        cycle = opening.until // WITNESSES
        return bool(is_disputed and opening.updates > 2 * cycle and opening.updates >= opening.solved + cycle)
    if opening.updates >= GROWTH * opening.solved:
        return True
    if opening.waiting:
        return promising
    is_early = not opening.until and opening.updates < EAGER
    return is_early or (opening.updates >= opening.until and is_sound(scratch, outcome))


@inline
def goes_on(opening: Any, scratch: Scratch, was_sound: bool, is_diffuse: bool) -> bool:
    """Say whether the opening does, after an update and any joint solution."""
    if opening.waiting or (is_diffuse and not was_sound):
        return True
    if not opening.until and scratch.belief.n > 1:  # A lone level is read directly, so its signal is never wide.
        opening.until = LINGER * opening.updates
    return bool(opening.updates < opening.until)


@quick_entry
def outvotes(solver: Scratch, scratch: Scratch, start: Vector) -> bool:
    """Say whether a solver that has filtered the opening's rows from `start` explains them better than the filter."""
    return start[LOGLIK] + conclude(solver, nothing(start)) > conclude(scratch, nothing(start)) + OUTVOTED


@quick_entry
def conclude_solution(solver: Scratch, scratch: Scratch, start: Vector, better: Vector) -> None:
    """Pack the belief of a solver that has filtered the opening's rows from `start`, for the filter to go on from.

    A solver starts with no end to its diffuse phase `DUE`, which is tried only here. Otherwise the length of the
    opening would depend on how it splits the rows into steps.
    """
    if solver.belief.d:
        if scratch.belief.d:
            solver.belief.age = scratch.belief.age
        collapse_if_safe(solver.solution, solver.belief, scratch.t > scratch.alike_from)
    conclude(solver, better)
    better[LOGLIK] += start[LOGLIK]


class Progress(Struct):
    """The opening of the series in hand. The numbers are those of `Opening`, but count the rows of the job."""

    start: Vector
    first: int
    open_directions: int
    updates: int
    solved: int
    until: int
    held: int
    last_held: int
    has_counts: bool
    is_exact: bool
    waiting: bool
    varied: bool

    climb: Climb
    better: Vector
    used: Matrix
    jumps: Matrix
    """From the series' first row on: y without what a gate rejected, and the jumps that it made."""


@kernel
def _begin(opening: Progress, scratch: Scratch) -> None:
    pack_prior(scratch, opening.start)
    opening.start[DUE] = NEVER
    opening.first, opening.open_directions = scratch.t - 1, scratch.belief.n
    opening.updates = opening.solved = opening.until = opening.held = 0
    opening.has_counts = opening.waiting = opening.varied = False
    opening.is_exact = True


@kernel
def _solve(opening: Progress, scratch: Scratch) -> bool:
    """Give the filter the belief at the joint mode of the opening's rows, and say whether that succeeded."""
    solver = opening.climb.scratch
    is_found = find_mode(opening.climb, opening.start, opening.first, scratch.t)
    restart(solver, opening.start, opening.first, False)
    solver.records.end = 0
    if not is_found or filter_rows(solver, scratch.t) != status.DONE:
        return False
    opening.solved, opening.waiting = opening.updates, solver.sensors.sites.held_back
    if not (opening.has_counts or outvotes(solver, scratch, opening.start)):
        return True
    conclude_solution(solver, scratch, opening.start, opening.better)
    return replace_belief(scratch, opening.better) == status.DONE


@entry
def filter_opening(opening: Progress, scratch: Scratch, stop: int) -> bool:
    """Filter a series from its first row for as long as the state is diffuse, and say whether that succeeded.

    It gives up on a state that is determined but ill-conditioned after a joint solution. When that opening ends turns
    on how the solver happened to choose δ, so the series might not get what it does alone.
    """
    sensors, solver, is_open = scratch.sensors, opening.climb.scratch, False
    solver.sensors.y = opening.used[-scratch.t :]
    if given(sensors.gate):
        solver.jumps = opening.jumps[-scratch.t :]
    while scratch.t < stop and (is_open or scratch.belief.d):
        t, d = scratch.t, scratch.belief.d
        outcome = filter_rows(scratch, t + 1)
        if not status.is_done(outcome):
            return False
        if not is_open:
            if outcome == status.DONE:
                continue
            _begin(opening, scratch)
        differs = False
        for i in range(sensors.m):
            y, held = sensors.y[t, i], sensors.y[opening.last_held if opening.held else t, i]
            differs |= y != held and not (math.isnan(y) and math.isnan(held))
            solver.sensors.y[t, i] = math.nan if sensors.family[i] == ABSENT else y
        for j in range(sensors.n if given(sensors.gate) else 0):
            solver.jumps[t, j] = sensors.gate.jumps[t, j]
        if outcome == status.HELD_BACK:
            opening.last_held = t
        if scratch.belief.d:
            solve(scratch.solution, scratch.belief)
        was_sound, solves = is_sound(scratch, outcome), is_due(opening, scratch, outcome, differs, sensors.m)
        is_frail = d > 0 and scratch.solution.rank == d and scratch.solution.smallest <= WELL_CONDITIONED
        if is_frail and (opening.solved > 0 or (solves and not was_sound)):
            return False
        if solves and not _solve(opening, scratch):
            return False
        is_open = goes_on(opening, scratch, was_sound, not solves or scratch.belief.d > 0)
    return True
