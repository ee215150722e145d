"""The smoother's backward pass.

Each record writes the state, and the previous row's sources, as linear functions of its own sources. So the posterior
of the sources is carried back by a prediction step: map the columns, append the rest of the noise, compress. Drawing
that noise instead of appending it samples a path.
"""

from .._compiled.jit import entry, inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Vector, as_matrix, given
from . import status
from .algebra import add, fill
from .belief import Belief, append, assign, compress, has_settled, map_mean, map_spread
from .forward import Run, write_signal
from .sensors import read
from .tape import Tape, shape_at
from .tracks import Track, write


class Rewind(Struct):
    """A smoother at row `run.t`."""

    run: Run
    tape: Tape
    sources: Belief
    """The posterior of that row's sources."""
    joint: Belief
    """That of its state, beside the sources of the row before."""
    before: Belief
    fresh: bool
    """Whether this is the last row, where the pass begins."""
    mean_only: bool
    draws: Vector
    """If given, standard normal numbers with which to sample the mean."""
    drawn: int
    state: Track
    signal: Track


@kernel
def _begin(rewind: Rewind) -> None:
    """Give the last row's sources their prior, since nothing comes after it."""
    sources, last = rewind.sources, rewind.run.belief
    n, p = last.n, last.n + last.diffuse
    sources.n = sources.width = sources.count = p
    sources.diffuse = 0 if rewind.mean_only else last.diffuse
    rewind.joint.count = rewind.joint.diffuse = 0
    for i in range(p):
        sources.mean[i] = last.offsets[i] if last.strained and i < n else 0.0
        if given(rewind.draws):
            sources.mean[i] += rewind.draws[i]
        for j in range(p):
            sources.rows[j, i] = 1.0 if i == j < n else 0.0
        for j in range(last.diffuse):
            sources.flat[j, i] = 1.0 if i == n + j else 0.0
    rewind.fresh, rewind.drawn = False, p


@inline
def _keep_passengers(sources: Belief, joint: Belief, n: int) -> None:
    """Set the spread of `sources` to that of the joint belief's columns after the first n."""
    p = joint.width - n
    sources.n, sources.width, sources.count = p, p, max(joint.count, p)
    for j in range(sources.count):
        fill(sources.rows[j], joint.rows[j][n:], p if j < joint.count else 0, p)
    for j in range(joint.diffuse):
        fill(sources.flat[j], joint.flat[j][n:], p, p)


@entry
def backward(rewind: Rewind) -> int:
    """Smooth the rows of one block of tape, last to first."""
    run, tape, sources, joint = rewind.run, rewind.tape, rewind.sources, rewind.joint
    n, end, settled, last_full = run.motion.n, tape.end, False, 0
    joint.n = n
    if rewind.fresh:
        _begin(rewind)
    while end > 0 and run.t >= 0:
        full, width, extra, diffuse = shape_at(tape, end)
        start = full - 1 - (n + diffuse + 1) * width
        link = as_matrix(tape.data[start:], width)
        noise = as_matrix(tape.data[start - extra * (width - n) :], width - n)
        settled, last_full = settled and full == last_full, full

        map_mean(joint, sources, link, width)
        add(joint.mean, 1.0, tape.data[end - 1 - width :], width)
        fill(sources.mean, joint.mean[n:], width - n, width - n)
        if rewind.mean_only:
            sources.n = width - n
            if given(rewind.draws):
                for j in range(extra):
                    add(sources.mean, rewind.draws[rewind.drawn + j], noise[j], width - n)
                rewind.drawn += extra
        elif not settled:
            map_spread(joint, sources, link, width)

        if given(rewind.state):
            write(rewind.state, run.t, joint, n, run.t + 1 if settled else -1)
        if given(rewind.signal):
            read(run.sensors, run.t)
            if write_signal(run, rewind.signal, joint, True) != status.DONE:
                return status.FUNCTION_FAILED

        if not (rewind.mean_only or settled):
            if full != end:
                assign(rewind.before, sources)
            _keep_passengers(sources, joint, n)
            append(sources, noise, extra)
            compress(sources)
            settled = full != end and has_settled(sources, rewind.before)
        end = start - extra * (width - n) if full == end else end - 1 - width
        run.t -= 1
    return status.DONE
