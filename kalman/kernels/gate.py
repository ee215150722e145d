"""Leaving out improbable observations, and letting a sensor back in when it was the track that went wrong."""

import math

from .._compiled.jit import kernel, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Integers, Matrix, Vector
from . import status
from .algebra import fill, scale
from .belief import Belief, append, assign, compress, mean_of, std_of, variance_of
from .forward import Run, correct
from .sensors import ABSENT

PATIENCE = 5
"""So many improbable observations in a row, all on one side of the track, mean that it has jumped."""
PATIENCE_AFTER_JUMP = 3
LARGEST_JUMP = 1e60
PROBATION = 30
"""Until this many observations have passed since a jump, another casts doubt on the whole state."""


class Gate(Struct):
    """Sensor s has the elements from `edges[s]` to `edges[s + 1]`, which pass or fail together."""

    sensors: int
    edges: Integers
    watched: Integers
    thresholds: Vector
    """The largest misfit that passes, for each number of elements."""
    rejects: bool
    """False for heavy tails, which discount outliers by themselves but can still lose the track."""
    rejected: IntegerMatrix
    streak: Integers
    probation: Integers
    last: Vector
    """The innovations that last failed."""
    kind: Integers
    jump: Matrix


@kernel
def _widen(belief: Belief, run: Run, sensor: int, size: float) -> None:
    """Add a jump of `size` standard deviations: in the states that the sensor reads, or on probation in them all."""
    gate, n, source = run.hooks.gate, belief.n, run.belief
    for j in range(n):
        if gate.probation[sensor] > 0:
            scale(gate.jump[j], size, source.rows[j], n)
        else:
            fill(gate.jump[j], source.mean, 0, n)
            for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
                if run.sensors.kind[i] != ABSENT and run.sensors.slope[i, j] != 0.0:
                    gate.jump[j, j] = size * std_of(source, j)
    append(belief, gate.jump, n)
    compress(belief)


@kernel
def _misfit(run: Run, sensor: int, jump: float) -> float:
    """Try the update on a copy. Bad input passes, so that the real update reports it."""
    assign(run.trial, run.belief)
    run.trial.misfit = 0.0
    if jump:
        _widen(run.trial, run, sensor, jump)
    outcome = correct(run, run.trial)
    return math.inf if outcome == status.CONTRADICTION else run.trial.misfit if outcome == status.DONE else 0.0


@kernel
def _passes(run: Run, sensor: int) -> bool:
    gate, sensors, belief = run.hooks.gate, run.sensors, run.belief
    first, last, freedom = gate.edges[sensor], gate.edges[sensor + 1], 0
    for i in range(sensors.m):
        sensors.kind[i] = gate.kind[i] if first <= i < last else ABSENT
        if sensors.kind[i] != ABSENT and not (belief.diffuse and variance_of(belief, sensors.slope[i]) == math.inf):
            freedom += 1
    if freedom == 0:
        return True
    threshold = gate.thresholds[freedom]
    if _misfit(run, sensor, 0.0) <= threshold:
        gate.streak[sensor], gate.probation[sensor] = 0, max(0, gate.probation[sensor] - 1)
        return True
    agreement = 0.0
    for i in range(first, last):
        if sensors.kind[i] != ABSENT:
            innovation = sensors.y[run.t, i] - sensors.base[i] - mean_of(belief, sensors.slope[i])
            agreement += innovation * gate.last[i] / (innovation**2 + gate.last[i] ** 2 + 1e-300)
            gate.last[i] = innovation
    # Outliers that scatter count for a third as much as those that agree.
    gate.streak[sensor] += 3 if agreement > 0.0 or gate.streak[sensor] == 0 else 1
    if gate.streak[sensor] < 3 * (PATIENCE_AFTER_JUMP if gate.probation[sensor] else PATIENCE):
        return False
    jump = 1.0
    while jump < LARGEST_JUMP and _misfit(run, sensor, jump) > 0.5 * threshold:
        jump *= 4.0
    if jump < LARGEST_JUMP:
        _widen(belief, run, sensor, 4.0 * jump)
    gate.streak[sensor], gate.probation[sensor] = 0, PROBATION
    return jump < LARGEST_JUMP


@quick_entry
def screen(run: Run) -> int:
    """Test each sensor against the prediction, and mark those that fail as absent."""
    gate, kind = run.hooks.gate, run.sensors.kind
    for i in range(run.sensors.m):
        gate.kind[i] = kind[i]
    for sensor in range(gate.sensors):
        fails = gate.watched[sensor] != 0 and not _passes(run, sensor) and gate.rejects != 0
        for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
            gate.rejected[run.t, i] = fails and gate.kind[i] != ABSENT
    for i in range(run.sensors.m):
        kind[i] = ABSENT if gate.rejected[run.t, i] else gate.kind[i]
    return status.DONE
