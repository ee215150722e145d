"""A validation gate: leave out improbable readings, and let a sensor back in when it was the track that went wrong."""

import math

import numpy as np

from .._compiled.jit import kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Integers, Matrix, Vector, given, nothing
from . import status
from .algebra import dot, wrap
from .belief import assign, std_of, variance_of, widen
from .families import ABSENT, GAUSSIAN, guess
from .history import log_move
from .laplace import update
from .least_squares import marginal_of
from .scratch import Scratch
from .sensors import Sensors

PATIENCE = 5
"""So many improbable readings in a row, all on one side of the track, mean that it has jumped."""
PATIENCE_ON_PROBATION = 3
"""So many are enough on probation, when they cast doubt on the whole state and not just on what the sensor reads."""
SCATTERED = 3
"""Readings that fall on different sides count for this many times less."""
AFTER_JUMP, AFTER_UNCHECKED = 30, 3
"""How many readings must pass to end a probation: after a jump, and after a reading that nothing could contradict."""
UNCHECKED = 10.0
"""A reading is such if its prediction has this many times the variance of the last one's, as after a gap."""
GROWTH, LARGEST_JUMP = 4.0, 1e60
"""A jump is sought in powers of the first, in standard deviations, and then given one more to spare."""


class Gate(Struct):
    """Sensor s has the elements from `edges[s]` to `edges[s + 1]`, which pass or fail together."""

    sensors: int
    edges: Integers
    watched: Integers
    thresholds: Vector
    """The largest NIS that passes, for each number of elements."""
    rejects: bool
    """False for heavy tails, which discount outliers by themselves but can still lose the track."""
    reopens: bool
    rejected: IntegerMatrix
    jumps: Matrix
    """The standard deviations of the noise that was added in each row to let a sensor back in."""
    cost: float
    """The sum of the NIS of the readings that it has tested, with the threshold for each that failed."""

    counters: Vector
    """All that it remembers: the next four, end to end."""
    streak: Vector
    probation: Vector
    innovation: Vector
    """That of each element when it last failed."""
    variance: Vector
    """That of each element's last prediction."""

    family: Integers
    errors: Vector
    jump: Vector
    root: Matrix

    def __init__(self, edges: tuple[int, ...], n: int) -> None:
        k, m = len(edges) - 1, edges[-1]
        super().__init__(sensors=k, edges=np.array(edges), counters=np.zeros(2 * k + 2 * m), reopens=True)
        self.streak, self.probation, self.innovation, self.variance = np.split(self.counters, [k, 2 * k, 2 * k + m])
        self.family, self.rejected = np.zeros(m, np.int64), np.zeros((1, m), np.int64)
        self.errors = np.zeros(m)
        self.jumps, self.jump, self.root = np.zeros((1, n)), aligned(n), aligned(n, n)


@kernel
def _size_jump(scratch: Scratch, sensor: int, size: float) -> None:
    """Make a jump of `size` standard deviations: in the states that the sensor reads, or on probation in them all."""
    sensors, marginal = scratch.sensors, marginal_of(scratch.solution, scratch.belief)
    gate = sensors.gate
    for j in range(sensors.n):
        moves = gate.probation[sensor] > 0
        for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
            moves |= sensors.family[i] != ABSENT and sensors.H[i, j] != 0.0
        gate.jump[j] = size * std_of(marginal, j) if moves else 0.0


@kernel
def _nis(scratch: Scratch, sensor: int, jump: float) -> float:
    """Try the update on a copy. Bad input passes, so that the real update reports it."""
    trial, sites = scratch.trial, scratch.sensors.sites
    assign(trial, scratch.belief)
    if jump:
        _size_jump(scratch, sensor, jump)
        widen(trial, scratch.sensors.gate.jump)
    trial.nis = 0.0
    before = marginal_of(scratch.solution, trial).nis
    outcome = update(scratch, trial)
    if not status.is_done(outcome):
        return math.inf if outcome == status.CONTRADICTION else 0.0
    if given(sites) and scratch.sensors.values.family[scratch.t, scratch.sensors.gate.edges[sensor]] != GAUSSIAN:
        return sites.deviance
    return marginal_of(scratch.solution, trial).nis - before


@kernel
def _reopen(scratch: Scratch, sensor: int, threshold: float) -> bool:
    """Add as much noise as the sensor's reading needs to pass easily, if any amount will do."""
    gate, size = scratch.sensors.gate, 1.0
    while size < LARGEST_JUMP and _nis(scratch, sensor, size) > 0.5 * threshold:
        size *= GROWTH
    if size < LARGEST_JUMP:
        _size_jump(scratch, sensor, GROWTH * size)
        widen(scratch.belief, gate.jump)
        for j in range(scratch.belief.n):
            gate.jumps[scratch.t, j] = math.hypot(gate.jumps[scratch.t, j], gate.jump[j])
    gate.streak[sensor], gate.probation[sensor] = 0, AFTER_JUMP
    return size < LARGEST_JUMP


@kernel
def _error(sensors: Sensors, t: int, i: int, predicted: float) -> float:
    """Return how far an element lies from its predicted signal, on the scale of the link."""
    family, y = sensors.family[i], sensors.y[t, i]
    error = (y if family == GAUSSIAN else guess(family, y, sensors.values.size[t, i])) - predicted
    return wrap(error) if given(sensors.values.angles) and sensors.values.angles[i] else error


@kernel
def _passes(scratch: Scratch, sensor: int) -> bool:
    sensors, t, marginal = scratch.sensors, scratch.t, marginal_of(scratch.solution, scratch.belief)
    gate, freedom, agreement, is_unchecked = sensors.gate, 0, 0.0, False
    for i in range(sensors.m):
        sensors.family[i] = gate.family[i] if gate.edges[sensor] <= i < gate.edges[sensor + 1] else ABSENT
        if sensors.family[i] != ABSENT:
            variance = variance_of(marginal, sensors.H[i])
            noise = sensors.R[i, i] if given(sensors.R) else sensors.values.variance[t, i]
            noise = noise if sensors.family[i] == GAUSSIAN else 0.0
            is_unchecked |= variance == math.inf or variance > UNCHECKED * (gate.variance[i] + noise)
            gate.variance[i], freedom = min(variance, 1e300), freedom + (variance < math.inf)
            gate.errors[i] = _error(sensors, t, i, dot(sensors.H[i], marginal.mean, sensors.n) + sensors.offset[i])
    nis = _nis(scratch, sensor, 0.0) if freedom else 0.0
    gate.cost += min(nis, gate.thresholds[freedom]) if freedom else 0.0
    if freedom == 0 or nis <= gate.thresholds[freedom]:
        if freedom or is_unchecked:
            gate.streak[sensor] = 0
            gate.probation[sensor] = max(gate.probation[sensor] - 1, AFTER_UNCHECKED if is_unchecked else 0)
        return True
    for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
        if sensors.family[i] != ABSENT:
            innovation, last = gate.errors[i], gate.innovation[i]
            agreement += innovation * last / (innovation**2 + last**2 + 1e-300)
            gate.innovation[i] = innovation
    gate.streak[sensor] += SCATTERED if agreement > 0.0 or gate.streak[sensor] == 0 else 1
    patience = PATIENCE_ON_PROBATION if gate.probation[sensor] else PATIENCE
    if not gate.reopens or gate.streak[sensor] < SCATTERED * patience:
        return False
    return _reopen(scratch, sensor, gate.thresholds[freedom])


@quick_entry
def apply_gate(scratch: Scratch) -> None:
    """Test each sensor against the prediction, and mark those that fail as absent."""
    sensors, t, n = scratch.sensors, scratch.t, scratch.belief.n
    gate, jumped = sensors.gate, False
    for i in range(sensors.m):
        gate.family[i] = sensors.family[i]
    for j in range(n):
        gate.jumps[t, j] = 0.0
    for sensor in range(gate.sensors):
        fails = gate.watched[sensor] != 0 and not _passes(scratch, sensor) and gate.rejects != 0
        for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
            gate.rejected[t, i] = fails and gate.family[i] != ABSENT
    for i in range(sensors.m):
        sensors.family[i] = ABSENT if gate.rejected[t, i] else gate.family[i]
    for j in range(n):
        gate.root[j, j], jumped = gate.jumps[t, j], jumped or gate.jumps[t, j] != 0.0
    if jumped and given(scratch.history):
        log_move(scratch.history, nothing(gate.root), gate.root, n, nothing(gate.jump), n)
