"""The smoother's backward pass: the Rauch-Tung-Striebel smoother, in square-root form.

Each record writes the state, and the previous row's e and δ, as linear functions of its own e and δ:

    (x[t], e[t-1]) = mean + e[t] @ root + independent noise

So their posterior is carried back by a prediction step: map the columns, append the noise, compress. Nothing is
inverted, so singular models need no special case. Drawing the noise, in place of appending it, samples a path.
"""

from .._compiled.jit import entry, inline, kernel, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Vector, as_matrix, given
from . import status
from .algebra import add, fill
from .angles import reset
from .belief import Belief, append, assign_root, compress, is_steady, map_mean, map_root, map_undetermined
from .exact import CANCELLED
from .filter import write_beliefs
from .least_squares import solve
from .outputs import Output, write
from .records import Records, locate
from .scratch import Scratch
from .sensors import read


class Backward(Struct):
    """A backward pass at row `scratch.t`."""

    noises: Belief
    """The marginal posterior of that row's e and δ."""
    joint: Belief
    """That of its state, beside the e and δ of the row before."""
    before: Belief
    mean_only: bool
    draws: Vector
    """If given, standard normal numbers with which to sample the mean."""
    drawn: int
    state: Output
    signal: Output

    def __init__(self, n: int, diffuse: bool, series: int = 1) -> None:
        size = 2 * n if diffuse else n
        super().__init__(
            noises=Belief(size, size, diffuse, None, series), joint=Belief(size, n + size, diffuse, 0, series)
        )
        self.before = Belief(size, size, False, 0)


@kernel
def _extend(noises: Belief, size: int, first_flat: int) -> None:
    """Add elements that nothing later bears on: standard normals before `first_flat`, and then undetermined ones."""
    known = noises.n
    for j in range(size):
        fill(noises.root[j], noises.root[j], known if j < known else 0, size)
    for j in range(noises.d):
        fill(noises.diffuse[j], noises.diffuse[j], known, size)
    fill(noises.mean, noises.mean, known, size)
    for i in range(known, size):
        if i < first_flat:
            noises.root[i, i] = 1.0
        else:
            fill(noises.diffuse[noises.d], noises.mean, 0, size)
            noises.diffuse[noises.d, i], noises.slack[noises.d] = 1.0, 0.0
            noises.d += 1
    noises.n = noises.width = noises.count = size


@quick_entry
def begin_backward(backward: Backward, scratch: Scratch) -> None:
    """Start at the filter's last row, whose e have their prior and whose δ have their least-squares solution."""
    noises, n, d = backward.noises, scratch.belief.n, scratch.belief.d
    noises.n, noises.d, noises.tolerance = 0, 0, CANCELLED
    _extend(noises, n + d, n + d)
    if d:
        solve(scratch.solution, scratch.belief)
        start = scratch.solution.start
        noises.d, noises.tolerance = start.d, max(start.tolerance, CANCELLED)
        for j in range(d):
            if j < start.d:
                fill(noises.diffuse[j], noises.mean, 0, n + d)
                noises.slack[j] = start.slack[j]
        for i in range(d):
            noises.mean[n + i] = start.mean[i]
            for j in range(d):
                noises.root[n + j, n + i] = start.root[j, i] if j < start.count else 0.0
            for j in range(start.d):
                noises.diffuse[j, n + i] = start.diffuse[j, i]
    for j in range(n + d if given(backward.draws) else 0):
        add(noises.mean, backward.draws[j], noises.root[j], n + d)
    backward.drawn = n + d


@quick_entry
def _map_undetermined(joint: Belief, noises: Belief, link: Matrix, n: int, width: int) -> None:
    """Carry back the directions that the data leave open."""
    map_undetermined(joint, noises, link, width)
    for j in range(noises.d):
        for i in range(n, width):
            if noises.slack[j] == 0.0 and abs(joint.diffuse[j, i]) < CANCELLED * joint.terms[j, i]:
                joint.diffuse[j, i] = 0.0
        fill(noises.diffuse[j], joint.diffuse[j][n:], width - n, width - n)


@inline
def smooth_mean(joint: Belief, noises: Belief, link: Matrix, filtered_mean: Vector, width: int) -> None:
    """Find the joint belief's mean from that of a row's noises, which then become those of the row before."""
    n = joint.n
    map_mean(joint, noises, link, width)
    add(joint.mean, 1.0, filtered_mean, width)
    fill(noises.mean, joint.mean[n:], width - n, width - n)


@inline
def carry_root_back(noises: Belief, joint: Belief, noise: Matrix, extra: int) -> None:
    """Set the root of `noises` to the joint belief's augmented columns, with so many rows of independent noise."""
    n = joint.n
    size = joint.width - n
    noises.n, noises.width, noises.count = size, size, max(joint.count, size)
    for j in range(noises.count):
        fill(noises.root[j], joint.root[j][n:], size if j < joint.count else 0, size)
    append(noises, noise, extra)
    compress(noises)


@entry
def smooth_rows(backward: Backward, scratch: Scratch, records: Records) -> int:
    """Smooth the rows of one block of records, last to first."""
    noises, joint, n = backward.noises, backward.joint, scratch.belief.n
    end, steady, last_start = records.end, False, -1
    joint.n = n
    while end > 0 and scratch.t >= 0:
        start, width, extra, d, previous_end = locate(records, end, n)
        link = as_matrix(records.data[start:], width)
        noise = as_matrix(records.data[start - extra * (width - n) :], width - n)
        steady, last_start, is_repeat = steady and start == last_start, start, previous_end > start
        if noises.n < n + d:  # The filter dropped some δ here, because they no longer bore on the state.
            _extend(noises, n + d, n)

        filtered_mean = records.data[end - 1 - width :]
        smooth_mean(joint, noises, link, filtered_mean, width)
        joint.d = 0 if backward.mean_only else noises.d
        if backward.mean_only:
            noises.n, joint.count = width - n, 0
            if given(backward.draws):
                for j in range(extra):
                    add(noises.mean, backward.draws[backward.drawn + j], noise[j], width - n)
                backward.drawn += extra
        elif not steady:
            map_root(joint, noises, link, width)
            if noises.d:
                _map_undetermined(joint, noises, link, n, width)
        if given(scratch.rotations):
            reset(joint, filtered_mean, scratch.rotations)

        like = scratch.t + 1 if steady else -1
        if given(backward.signal):
            read(scratch.sensors, scratch.t)
            if write_beliefs(scratch, backward.state, backward.signal, joint, like) != status.DONE:
                return status.FUNCTION_FAILED
        elif given(backward.state):
            write(backward.state, scratch.t, joint, n, like)

        if not (backward.mean_only or steady):
            if is_repeat:
                assign_root(backward.before, noises, noises.width)
            carry_root_back(noises, joint, noise, extra)
            steady = is_repeat and is_steady(noises, backward.before)
        end, scratch.t = previous_end, scratch.t - 1
    return status.DONE
