"""Taking one step of a stream for each of many tracks. Each has a row: its gate's counters, then its packed belief."""

import math

from ..._compiled.jit import inline, quick_entry
from ..._compiled.objects import NONE, address, known
from ..._compiled.references import Object
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, for_all_time, given, nothing
from ...kernels import status
from ...kernels.algebra import add, copy
from ...kernels.angles import ROTATION, wrap
from ...kernels.arguments import PREDICT, UPDATE, read_arguments
from ...kernels.cholesky import Cholesky, factor
from ...kernels.filter import step_once, write_beliefs
from ...kernels.packing import pack, unpack
from ...kernels.scratch import Scratch
from ...kernels.sensors import STALE, Sensors, add_noise, read
from ...kernels.stream import NEVER


class Tracks(Struct):
    """A bank's rows, and the call in hand."""

    rows: Matrix
    results: Matrix
    """Where a call puts its rows, until they have all succeeded."""
    counters: int
    length: int
    """How much of a row the gate has, and the whole."""
    t: int
    failed: int
    """Which of the call's tracks it had come to."""


@inline
def _load(scratch: Scratch, tracks: Tracks, place: int) -> None:
    unpack(scratch.belief, tracks.rows[place][tracks.counters :])
    scratch.t, scratch.started, scratch.alike_from = tracks.t, True, NEVER
    scratch.steady, scratch.may_be_steady, scratch.last_dt = False, False, math.nan


@inline
def _commit(tracks: Tracks, j: int, place: int, start: int) -> None:
    copy(tracks.rows[place][start:], tracks.results[j][start:], tracks.length - start)


@quick_entry
def predict_tracks(
    scratch: Scratch, tracks: Tracks, count: int, us: Matrix, dt: Object, u: Object, rows: Object
) -> int:
    """Predict every track. If `us` is given, each has its own control, of which `u` is the first."""
    none, scratch.t = known(NONE), tracks.t
    if not read_arguments(
        scratch, scratch.sensors, PREDICT, True, False, none, address(dt), address(u), none, address(rows)
    ):
        return status.UNREADABLE
    for j in range(count):
        tracks.failed = j
        _load(scratch, tracks, j)
        if given(us):
            copy(scratch.stream.u[0], us[j], scratch.stream.controls)
        outcome = step_once(scratch, True, False)
        if outcome != status.DONE:
            return outcome
        pack(tracks.results[j][tracks.counters :], scratch.belief)
    for j in range(count):
        _commit(tracks, j, j, tracks.counters)
    return status.DONE


@inline
def _read_values(scratch: Scratch, tracks: Tracks, sensors: Sensors, values: int, rows: int) -> bool:
    none, scratch.t, scratch.sensors = known(NONE), tracks.t, sensors
    return read_arguments(scratch, sensors, UPDATE, False, False, none, none, none, values, rows)


@quick_entry
def update_tracks(
    scratch: Scratch,
    tracks: Tracks,
    sensors: Sensors,
    count: int,
    places: Integers,
    z: Matrix,
    Rs: Stack,
    rejected: Matrix,
    values: Object,
    rows: Object,
) -> int:
    """Update some tracks, each by its row of z. If `Rs` is given, each has its own R, and `values` has the first."""
    if not _read_values(scratch, tracks, sensors, address(values), address(rows)):
        return status.UNREADABLE
    m, gate, scratch.stalls = sensors.m, sensors.gate, 0
    for j in range(count):
        tracks.failed = j
        _load(scratch, tracks, places[j])
        copy(sensors.y[0], z[j], m)
        if given(Rs):
            copy(sensors.stream.brought.R[0, 0], Rs[j, 0], m * m)
            sensors.whitening.pattern[0] = STALE
        if given(gate):
            copy(gate.counters, tracks.rows[places[j]], tracks.counters)
        outcome = step_once(scratch, False, True)
        if not status.is_done(outcome):
            return outcome
        pack(tracks.results[j][tracks.counters :], scratch.belief)
        if given(gate):
            copy(tracks.results[j], gate.counters, tracks.counters)
            for i in range(m):
                rejected[j, i] = gate.rejected[0, i]
    for j in range(count):
        _commit(tracks, j, places[j], 0 if given(gate) else tracks.counters)
    return status.STALLED if scratch.stalls else status.DONE


@quick_entry
def predict_readings(
    scratch: Scratch,
    tracks: Tracks,
    sensors: Sensors,
    count: int,
    means: Matrix,
    covs: Stack,
    values: Object,
    rows: Object,
) -> int:
    """Write the reading that each track expects of some Gaussian sensors, noise included."""
    if not _read_values(scratch, tracks, sensors, address(values), address(rows)):
        return status.UNREADABLE
    output, lin, outcome = scratch.stream.output, sensors.linearisation, status.DONE
    output.variance, output.angles = nothing(means), sensors.values.angles
    read(sensors, tracks.t)
    if given(lin):
        lin.every = True
    for j in range(count):
        tracks.failed = j
        _load(scratch, tracks, j)
        output.mean, output.cov = for_all_time(means[j]), for_all_time(covs[j])
        outcome = write_beliefs(scratch, nothing(output), output, scratch.belief, -1)
        if outcome != status.DONE:
            break
        add_noise(covs[j], sensors, tracks.t)
    if given(lin):
        lin.every = False
    return outcome


@quick_entry
def write_distances(
    distances: Matrix,
    count: int,
    readings: int,
    m: int,
    means: Matrix,
    covs: Stack,
    z: Matrix,
    angles: Integers,
    work: Matrix,
    cholesky: Cholesky,
) -> bool:
    """Write each track's squared distance from each column of z, by whitening them all at once.

    `work` has the shape of z. Say whether none is NaN, as for a singular track, a gap in z or a reading of a rotation.
    """
    root, is_whole, is_flat = cholesky.root, True, True
    for i in range(m):
        for r in range(readings):
            is_whole &= math.isfinite(z[i, r])
        is_flat &= not (given(angles) and angles[i] == ROTATION)
    for track in range(count):
        total, is_regular = distances[track], is_flat and factor(cholesky, root, covs[track], 0.0) == m
        is_whole &= is_regular
        for r in range(readings):
            total[r] = 0.0 if is_regular else math.nan
        for k in range(m if is_regular else 0):  # Forward substitution, in the order of the pivots.
            i = cholesky.order[k]
            white, row, mean, weight = work[k], z[i], means[track, i], 1 / root[k, i]
            for r in range(readings):
                white[r] = row[r] - mean
            for r in range(readings if given(angles) and angles[i] else 0):
                white[r] = wrap(white[r])
            for j in range(k):
                add(white, -root[j, i], work[j], readings)
            for r in range(readings):
                white[r] *= weight
                total[r] += white[r] * white[r]
    return is_whole
