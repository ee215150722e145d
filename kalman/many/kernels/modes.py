"""The mode of each of many series of counts: `LaplaceSmoother.climb`, for those that have one and need no care."""

import math

from ..._compiled.jit import entry
from ..._compiled.views import Vector, as_matrix, nothing
from ...kernels import status
from ...kernels.filter import filter_rows, restart
from ...kernels.laplace import take_series
from ...kernels.newton import PATIENCE, begin, newton
from ...kernels.outputs import Output
from ...kernels.scratch import Scratch
from ...kernels.sites import CONVERGED, MOVING
from ...kernels.smoother import Backward, begin_backward, smooth_rows


@entry
def find_mode(scratch: Scratch, backward: Backward, targets: Output, prior: Vector, start: int, stop: int) -> bool:
    """Fix the sites of the series in those rows at its mode, and say whether Newton's method got there in good time."""
    sites, m, verdict = scratch.sensors.sites, scratch.sensors.m, MOVING
    sites.first_row, sites.count, sites.scoring = start, (stop - start) * m, False
    if take_series(scratch, stop - start) != status.DONE:
        return False
    for i in range(sites.count):
        sites.target[i] = math.nan
    begin(sites, False)
    state, signal = backward.state, backward.signal
    targets.mean = as_matrix(sites.target, m)[-start:]
    backward.state, backward.signal, backward.mean_only = nothing(state), targets, True
    while verdict == MOVING and sites.iterations < PATIENCE:
        restart(scratch, prior, start, False)
        scratch.records.end = 0
        if filter_rows(scratch, stop) != status.DONE:
            break
        scratch.t = stop - 1
        begin_backward(backward, scratch)
        smooth_rows(backward, scratch, scratch.records)
        verdict = newton(sites)
    backward.state, backward.signal, backward.mean_only, sites.scoring = state, signal, False, True
    return verdict == CONVERGED
