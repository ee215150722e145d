"""Reading the arguments of a stream's step, and remembering its last reading.

Every call takes this one path. What it cannot read, Python converts, or explains, and then calls again.
"""

import math

import numpy as np

from .._compiled import objects
from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.objects import (
    DOUBLES,
    NONE,
    array_ndim,
    dict_size,
    item,
    known,
    read_covariance,
    read_each,
    read_matrix,
    read_number,
    read_vector,
)
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, Vector, as_matrix, for_all_time, given, nothing
from .algebra import copy
from .outputs import Output
from .scratch import Scratch
from .sensors import STALE, Sensors, SensorValues

PREDICT, UPDATE, STEP = 1, 2, 3
HAS_H, HAS_OFFSET, HAS_NOISE, HAS_MATRIX_R, HAS_SIZE, HAS_SHAPE, HAS_CONTEXT = (1 << bit for bit in range(7))
"""Which of the sensors' values a call brings."""
BROUGHT, VECTORS = 0, 1
Y, REJECTED, OFFSET, VARIANCE, SIZE, SHAPE, MATRICES = range(7)
"""A remembered reading is what was brought, these vectors of m, H and perhaps R, and last the gate's counters."""


def memory_size(m: int, n: int, correlated: bool, counters: int) -> int:
    """Return the length of what a stream remembers of some sensors."""
    return VECTORS + (MATRICES + n + m * correlated) * m + counters


class Stream(Struct):
    """What a scratch needs to be fed one step at a time."""

    state: Vector
    prior_at: int
    """Where the state keeps the prior of the last update."""
    gated: Sensors
    """The first set of sensors that has a gate, which names the next."""
    updated: Sensors
    """That update's sensors."""
    has_gains: bool
    """Whether they still hold its gains."""
    controls: int
    """The length of u, or zero if none is expected."""
    needs_control: bool
    u: Matrix
    takes_F: bool
    F: Stack
    Q: Stack
    output: Output
    angles: Integers


class Readings(Struct):
    """What some sensors need for that."""

    own: SensorValues
    """The model's values."""
    brought: SensorValues
    """Room for those that a call brings."""
    mixed: SensorValues
    """Some of each."""
    has: int
    allowed: int
    required: int
    """What the last call brought, what a keyword may bring, and what the sensors have no values of their own for."""
    size_key: int
    context: int
    """`HAS_CONTEXT` once Python has passed one on to the functions."""
    memory: Vector
    counters_at: int
    may_be_steady: bool
    first_density: int
    """The place of these sensors' first own density among all of the stream's."""

    def __init__(self, m: int, n: int, correlated: bool) -> None:
        brought = SensorValues(H=np.zeros((1, m, n)), R=np.zeros((1, m, m)) if correlated else None)
        brought.offset, brought.variance, brought.size, brought.shape = np.zeros((4, 1, m))
        super().__init__(
            brought=brought, mixed=SensorValues(varying=True), counters_at=memory_size(m, n, correlated, 0)
        )


@kernel
def _read_matrices(scratch: Scratch, rows: int) -> int:
    stream, transition, n = scratch.stream, scratch.transition, scratch.transition.n
    F, Q = item(rows, objects.KEY_F), item(rows, objects.KEY_Q)
    if (F and not (stream.takes_F and read_matrix(stream.F[0], F, n, n))) or (
        Q and not read_covariance(stream.Q[0], Q, n)
    ):
        return -1
    transition.F, transition.Q = stream.F if F else nothing(stream.F), stream.Q if Q else nothing(stream.Q)
    transition.overridden = F != 0 or Q != 0
    return (F != 0) + (Q != 0)


@inline
def read_step(scratch: Scratch, move: bool, needs_dt: bool, dt: int, u: int, rows: int) -> int:
    """Read dt, u, F and Q. Return how many of the keywords that took, or -1. `rows` is zero if there are none."""
    stream, transition = scratch.stream, scratch.transition
    is_number, length = (not (move and needs_dt), 1.0) if dt == known(NONE) else read_number(dt)
    if not (is_number and 0.0 <= length < math.inf):
        return -1
    transition.dt[0, 0], transition.u = length, nothing(stream.u)
    if u != known(NONE):
        if not (stream.controls and read_vector(stream.u[0], u, stream.controls)):
            return -1
        transition.u = stream.u
    elif move and stream.needs_control:
        return -1
    transition.F, transition.Q, transition.overridden = nothing(stream.F), nothing(stream.Q), False
    return _read_matrices(scratch, rows) if rows else 0


@inline
def _choose(own: int, rows: int, own_key: int, row_key: int, allowed: int) -> tuple[int, bool]:
    """Return a keyword's value if it is there and allowed, or else the sensor's own if that was brought."""
    value = item(rows, row_key) if rows and allowed else 0
    return value if value or not own else item(own, own_key), value != 0


@quick_entry
def _read_values(sensors: Sensors, own: int, rows: int) -> int:
    """Read the values that the keywords, or the dict `own`, bring. Return how many keywords that took, or -1."""
    readings, m = sensors.stream, sensors.m
    brought, mixed, model, allowed = readings.brought, readings.mixed, readings.own, readings.allowed
    H, took_H = _choose(own, rows, objects.KEY_H, objects.KEY_H, allowed & HAS_H)
    R, took_R = _choose(own, rows, objects.KEY_R, objects.KEY_R, allowed & HAS_NOISE)
    offset, took_offset = _choose(own, rows, objects.KEY_OFFSET, objects.KEY_OFFSET, HAS_OFFSET)
    size, took_size = _choose(own, rows, objects.KEY_SIZE, readings.size_key, allowed & HAS_SIZE)
    shape, is_matrix = _choose(own, 0, objects.KEY_SHAPE, 0, 0)[0], R != 0 and array_ndim(R, DOUBLES) == 2
    ok = not H or read_matrix(brought.H[0], H, m, sensors.n)
    ok &= not R or (
        given(brought.R) and read_matrix(brought.R[0], R, m, m) if is_matrix else read_each(brought.variance[0], R, m)
    )
    ok &= not offset or read_each(brought.offset[0], offset, m)
    ok &= not size or read_each(brought.size[0], size, m)
    ok &= not shape or read_each(brought.shape[0], shape, m)
    mixed.H, mixed.offset = brought.H if H else model.H, brought.offset if offset else model.offset
    mixed.variance, mixed.R = brought.variance if R else model.variance, brought.R if is_matrix else model.R
    if R and not is_matrix:
        mixed.R = nothing(model.R)
    mixed.size, mixed.shape = brought.size if size else model.size, brought.shape if shape else model.shape
    mixed.family, mixed.angles, mixed.rows = model.family, model.angles, model.rows
    readings.has |= HAS_H * (H != 0) + HAS_OFFSET * (offset != 0) + HAS_NOISE * (R != 0) + HAS_MATRIX_R * is_matrix
    readings.has |= HAS_SIZE * (size != 0) + HAS_SHAPE * (shape != 0)
    sensors.values = mixed
    return took_H + took_R + took_offset + took_size if ok else -1


@inline
def read_reading(sensors: Sensors, t: int, z: int, own: int, rows: int) -> int:
    """Read z and the sensors' values for row t. Return how many of the keywords that took, or -1."""
    readings, taken = sensors.stream, 0
    if readings.has and given(sensors.whitening):  # It was worked out for other values.
        sensors.whitening.pattern[0] = STALE
    readings.has, readings.context, sensors.values = readings.context, 0, readings.own
    if rows or own != known(NONE):
        taken = _read_values(sensors, 0 if own == known(NONE) else own, rows)
    if z == known(NONE):
        for i in range(sensors.m):
            sensors.y[0, i] = math.nan
    elif not read_vector(sensors.y[0], z, sensors.m):
        return -1
    return -1 if readings.required & ~readings.has or 0 < readings.own.rows <= t else taken


@inline
def read_arguments(
    scratch: Scratch,
    sensors: Sensors,
    action: int,
    move: bool,
    needs_dt: bool,
    z: int,
    dt: int,
    u: int,
    own: int,
    rows: int,
) -> bool:
    """Read a whole call for row `scratch.t`, and say whether it could be. The objects are given by their addresses."""
    keywords = dict_size(rows)
    taken = read_step(scratch, move, needs_dt, dt, u, rows if keywords and action != UPDATE else 0)
    if taken < 0 or 0 < scratch.transition.values.rows <= scratch.t:
        return False
    if action == PREDICT:
        return taken == keywords
    if not given(sensors):
        return False
    more = read_reading(sensors, scratch.t, z, own, rows if keywords > taken else 0)
    return more >= 0 and taken + more == keywords


@kernel
def _remember_values(memory: Vector, sensors: Sensors, t: int) -> None:
    m, n, values, has = sensors.m, sensors.n, sensors.values, sensors.stream.has
    vectors = as_matrix(memory[VECTORS:], m)
    copy(vectors[OFFSET], values.offset[t], m if has & HAS_OFFSET else 0)
    copy(vectors[VARIANCE], values.variance[t], m if has & HAS_NOISE else 0)
    copy(vectors[SIZE], values.size[t], m if has & HAS_SIZE else 0)
    copy(vectors[SHAPE], values.shape[t], m if has & HAS_SHAPE else 0)
    copy(vectors[MATRICES], values.H[t, 0], m * n if has & HAS_H else 0)
    copy(vectors[MATRICES + n], values.R[t, 0], m * m if has & HAS_MATRIX_R else 0)


@inline
def remember(memory: Vector, sensors: Sensors, t: int) -> None:
    """Keep the reading in hand, with the values that it brought."""
    memory[BROUGHT] = sensors.stream.has
    for i in range(sensors.m):
        memory[VECTORS + i] = sensors.y[0, i]
    if sensors.stream.has:
        _remember_values(memory, sensors, t)


@kernel
def recall(sensors: Sensors, memory: Vector) -> None:
    """Make a remembered reading the one in hand again."""
    readings, m, n, has = sensors.stream, sensors.m, sensors.n, int(memory[BROUGHT])
    mixed, model, vectors = readings.mixed, readings.own, as_matrix(memory[VECTORS:], m)
    copy(sensors.y[0], vectors[Y], m)
    mixed.offset = for_all_time(vectors[OFFSET]) if has & HAS_OFFSET else model.offset
    mixed.variance = for_all_time(vectors[VARIANCE]) if has & HAS_NOISE else model.variance
    mixed.size = for_all_time(vectors[SIZE]) if has & HAS_SIZE else model.size
    mixed.shape = for_all_time(vectors[SHAPE]) if has & HAS_SHAPE else model.shape
    mixed.H = for_all_time(as_matrix(vectors[MATRICES], n)) if has & HAS_H else model.H
    mixed.R = nothing(model.R) if has & HAS_NOISE else model.R
    if has & HAS_MATRIX_R:
        mixed.R = for_all_time(as_matrix(vectors[MATRICES + n], m))
    mixed.family, mixed.angles, sensors.values = model.family, model.angles, mixed
    readings.has |= has
