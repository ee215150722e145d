"""Writing beliefs out as means and covariances, one row for each time."""

import math

from .._compiled.jit import inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, given, transposed
from .algebra import copy, multiply
from .belief import Belief, std_of


class Track(Struct):
    """Where the results go. `cov` and `variance` are each filled only if given."""

    mean: Matrix
    cov: Stack
    variance: Matrix
    angles: Integers
    """If given, which elements to wrap."""


@inline
def wrap(angle: float) -> float:
    """Return the same angle between -π and π."""
    return angle if abs(angle) <= math.pi else angle - 2 * math.pi * math.floor(angle / (2 * math.pi) + 0.5)


@kernel
def _finish(track: Track, t: int, belief: Belief, n: int) -> None:
    """Fill in variances, wrap angles, and mark what the data have not determined."""
    for i in range(n):
        for j in range(n if belief.strained else 0):
            track.mean[t, i] += belief.offsets[j] * belief.rows[j, i]
        if given(track.angles) and track.angles[i]:
            track.mean[t, i] = wrap(track.mean[t, i])
        variance = std_of(belief, i) ** 2
        for j in range(belief.diffuse):
            if belief.flat[j, i] != 0.0:
                variance = math.inf
        if given(track.variance):
            track.variance[t, i] = variance
        if variance == math.inf:
            track.mean[t, i] = math.nan
            if given(track.cov):
                for k in range(n):
                    track.cov[t, i, k] = track.cov[t, k, i] = 0.0
                track.cov[t, i, i] = math.inf


@inline
def write(track: Track, t: int, belief: Belief, n: int, like: int) -> None:
    """Write the first n columns of a belief. If `like` is not -1, the covariance is the same as at that row."""
    copy(track.mean[t], belief.mean, n)
    if given(track.cov):
        if like >= 0:
            copy(track.cov[t, 0], track.cov[like, 0], n * n)
        else:
            multiply(track.cov[t], transposed(belief.rows), belief.rows, n, belief.count, n)
    if belief.diffuse > 0 or belief.strained or given(track.variance) or given(track.angles):
        _finish(track, t, belief, n)
