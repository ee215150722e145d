"""Writing marginal beliefs out as means and covariances, one row for each time."""

import math

from .._compiled.jit import inline, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, given
from .algebra import copy, dot
from .angles import wrap_all
from .belief import Belief, append, is_undetermined, std_of, variance_of
from .products import covariance
from .sensors import Sensors


class Output(Struct):
    """Where the results go. `cov` and `variance` are each filled only if given."""

    mean: Matrix
    cov: Stack
    variance: Matrix
    angles: Integers
    """If given, which elements to wrap."""


@quick_entry
def _finish(output: Output, t: int, marginal: Belief, n: int, like: int) -> None:
    """Fill in variances, wrap angles, and mark what the data have not determined."""
    if given(output.angles):
        wrap_all(output.mean[t], output.angles, n)
    for i in range(n if given(output.variance) or like < 0 else 0):
        if like >= 0:
            output.variance[t, i] = output.variance[like, i]
            continue
        variance = math.inf if marginal.d and is_undetermined(marginal, i) else std_of(marginal, i) ** 2
        if given(output.variance):
            output.variance[t, i] = variance if variance < math.inf else math.inf
        if not variance < math.inf:
            output.mean[t, i] = math.nan
            if given(output.cov):
                for k in range(n):
                    output.cov[t, i, k] = output.cov[t, k, i] = 0.0
                output.cov[t, i, i] = math.inf


@inline
def write(output: Output, t: int, marginal: Belief, n: int, like: int) -> None:
    """Write the first n columns of a marginal belief. If `like` is not -1, the covariance is as at that row."""
    copy(output.mean[t], marginal.mean, n)
    if given(output.cov):
        if like >= 0:
            copy(output.cov[t, 0], output.cov[like, 0], n * n)
        else:
            covariance(output.cov[t], marginal.root, marginal.count, n)
    if marginal.d > 0 or given(output.variance) or given(output.angles):
        _finish(output, t, marginal, n, like)


@quick_entry
def write_signal(output: Output, t: int, marginal: Belief, sensors: Sensors, like: int) -> None:
    """Write the present row's H x + offset."""
    signal, n, m = sensors.signal, sensors.n, sensors.m
    signal.n, signal.width, signal.count, signal.d = m, m, 0, min(marginal.d, 1)
    for i in range(m):
        signal.mean[i] = dot(sensors.H[i], marginal.mean, n) + sensors.offset[i]
    if like < 0 and (given(output.cov) or given(output.variance) or marginal.d):
        signal.count = marginal.count
        for i in range(m):
            for j in range(marginal.count):
                signal.root[j, i] = dot(sensors.H[i], marginal.root[j], n)
            if marginal.d:
                signal.diffuse[0, i] = variance_of(marginal, sensors.H[i]) == math.inf or math.isnan(signal.mean[i])
        if given(sensors.linearisation):
            append(signal, sensors.linearisation.error_root, sensors.linearisation.error_rank)
    write(output, t, signal, m, like)
