"""The mode of each of many series: `LaplaceSmoother.climb` and `.propagate`, for linear models with no angles."""

import math

from ..._compiled.jit import entry, inline
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Vector, as_matrix, given, nothing
from ...kernels import status
from ...kernels.filter import filter_rows, restart
from ...kernels.laplace import take_series
from ...kernels.moments import match_moments
from ...kernels.newton import NEARER, begin, newton
from ...kernels.packing import DIFFUSE
from ...kernels.scratch import Scratch
from ...kernels.sites import CONVERGED, MOVING
from ...kernels.smoother import Backward, begin_backward, smooth_rows

MOST_STEPS = 200
"""A series that needs more is better run alone, where Ctrl-C can reach it."""


class Climb(Struct):
    """A search for a mode. The scratch has records and fixed sites, and the backward pass finds only signals' means."""

    scratch: Scratch
    backward: Backward
    guesses: Matrix
    """If given, the signals from which to start, or NaN to start from the data."""
    matches_moments: bool
    """Whether expectation propagation is to go on from the mode."""


@inline
def _respond(climb: Climb, prior: Vector, start: int, stop: int) -> bool:
    """Find the targets under the present sites, and say whether that succeeded."""
    scratch, sites = climb.scratch, climb.scratch.sensors.sites
    sites.scoring = sites.change < NEARER and sites.floored != 0
    restart(scratch, prior, start, False)
    scratch.records.end = 0
    if filter_rows(scratch, stop) != status.DONE:
        return False
    scratch.t = stop - 1
    begin_backward(climb.backward, scratch)
    smooth_rows(climb.backward, scratch, scratch.records)
    for i in range(sites.count if sites.scoring else 0):
        sites.weight[i] = sites.applied[i]
    sites.scoring = True
    return True


@inline
def begin_climb(climb: Climb, prior: Vector, start: int, stop: int) -> bool:
    """Place the sites of those rows where the search starts, and say whether their observations are possible."""
    sites, m = climb.scratch.sensors.sites, climb.scratch.sensors.m
    sites.first_row, sites.count, sites.diffuse = start, (stop - start) * m, prior[DIFFUSE] > 0
    if take_series(climb.scratch, stop - start) != status.DONE:
        return False
    for i in range(sites.count):
        sites.target[i] = climb.guesses[start + i // m, i % m] if given(climb.guesses) else math.nan
    begin(sites, False)
    climb.backward.signal.mean = as_matrix(sites.target, m)[-start:]
    return True


@entry
def propagate(climb: Climb, prior: Vector, start: int, stop: int) -> bool:
    """From the mode, iterate the sites until every signal has the right mean and variance. Say whether they did."""
    sensors, backward, verdict = climb.scratch.sensors, climb.backward, MOVING
    backward.signal.variance, backward.mean_only = as_matrix(sensors.sites.variance, sensors.m)[-start:], False
    sensors.sites.iterations = 0
    while verdict == MOVING and sensors.sites.iterations < MOST_STEPS and _respond(climb, prior, start, stop):
        verdict = match_moments(sensors.sites)
    backward.signal.variance, backward.mean_only = nothing(backward.signal.variance), True
    return verdict == CONVERGED


@entry
def find_mode(climb: Climb, prior: Vector, start: int, stop: int) -> bool:
    """Fix the sites of those rows at their mode, holding back any that have none. Say whether that succeeded."""
    sites, verdict = climb.scratch.sensors.sites, MOVING
    if not begin_climb(climb, prior, start, stop):
        return False
    while verdict == MOVING and sites.iterations < MOST_STEPS and _respond(climb, prior, start, stop):
        verdict = newton(sites)
    return verdict == CONVERGED
