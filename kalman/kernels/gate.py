"""A validation gate: leave out improbable readings, and let a sensor back in when it was the track that went wrong."""

import math

import numpy as np

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.objects import address
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Integers, Matrix, Vector, given, nothing
from . import status
from .algebra import add, dot, fill, scale
from .angles import ROTATION, subtract
from .belief import Belief, assign, std_of, variance_of, widen
from .families import ABSENT, GAUSSIAN, guess, is_site
from .history import log_move
from .iterated import is_iterated, update_iterated
from .laplace import update
from .least_squares import marginal_of
from .nonlinear import linearise_sensors
from .scratch import Scratch
from .sensors import Sensors

ON_PROBATION = 0.6
"""This share of a sensor's patience is enough on probation, when failures cast doubt on the whole state."""
SCATTERED = 3
"""Readings that fall on different sides count for this many times less."""
AFTER_JUMP, AFTER_UNCHECKED = 30, 3
"""How many readings must pass to end a probation: after a jump, and after a reading that nothing could contradict."""
UNCHECKED = 10.0
"""A reading is such if its prediction has this many times the variance of the last one's, as after a gap."""
CANCELLATION = 4.0
"""States are barely determined if their variances add up to this many times that of the sum that a sensor reads."""
LENIENCY = 4.0
"""The threshold is then so many times higher, since to reject a good reading by chance would lose the track."""
STEADY_VARIANCE = 0.05
"""A prediction's variance that changes by less than this share comes from the dynamics, and not from a lack of data."""
PARALLEL = 0.999
"""Two elements read the same thing if the squared cosine between their rows of H is above this."""
GROWTH, LARGEST_JUMP = 4.0, 1e60
"""A jump is sought in powers of the first, in standard deviations, and then given one more to spare."""
LARGEST_TURN = 1e6
"""No turn explains a reading of the wrong length. Beyond this, rounding would seem to."""


def counters_size(sensors: int, m: int) -> int:
    """Return how many numbers the gates remember: two for each sensor, and two for each of the m elements."""
    return 2 * (sensors + m)


def split_counters(counters: Vector, sensors: int, m: int) -> list[Vector]:
    """Return views of the streaks, the probations, the innovations and the variances."""
    return np.split(counters, [sensors, 2 * sensors, 2 * sensors + m])


class Gates(Struct):
    """Sensor s has the elements from `edges[s]` to `edges[s + 1]`, which pass or fail together."""

    sensors: int
    edges: Integers
    watched: Integers
    thresholds: Matrix
    """The largest NIS that passes, for each sensor and each number of its elements."""
    patience: Integers
    """So many failures in a row, all on one side of the track, mean that it has jumped. With zero, none do."""
    rejects: Integers
    """False for heavy tails, which discount outliers by themselves but can still lose the track."""
    reopens: bool
    has_hindsight: bool
    """Whether its verdicts will be reviewed, so that it can afford to extrapolate from a barely determined state."""
    next: Sensors
    """In a stream, the next set of sensors that has a gate."""
    rejected: IntegerMatrix
    jumps: Matrix
    """The standard deviations of the noise that was added in each row to let a sensor back in."""
    cost: float
    """The sum of the NIS of the readings that it has tested, with the threshold for each that failed."""

    counters: Vector
    size: int
    """All that it remembers, which is the next four end to end, and its length."""
    streak: Vector
    probation: Vector
    innovation: Vector
    """That of each element when it last failed."""
    variance: Vector
    """That of each element's last prediction."""

    family: Integers
    nis: Vector
    freedom: Integers
    extrapolates: Integers
    """For each sensor in this row: its NIS, how many elements had a prediction, and if one was barely determined."""
    inherited: Vector
    """If so, the largest NIS, in thresholds, that an error which passed in its last reading could cause now."""
    is_alert: bool
    """Whether some sensor has failed more than once running, or is on probation."""
    errors: Vector
    jump: Vector
    root: Matrix

    def __init__(self, edges: tuple[int, ...], n: int) -> None:
        k, m = len(edges) - 1, edges[-1]
        super().__init__(sensors=k, edges=np.array(edges), size=counters_size(k, m), reopens=True)
        self.counters = np.zeros(self.size)
        self.streak, self.probation, self.innovation, self.variance = split_counters(self.counters, k, m)
        self.family, self.rejected = np.zeros(m, np.int64), np.zeros((1, m), np.int64)
        self.errors, self.nis, self.inherited = np.zeros(m), np.zeros(k), np.zeros(k)
        self.freedom, self.extrapolates = np.zeros((2, k), np.int64)
        self.jumps, self.jump, self.root = np.zeros((1, n)), aligned(n), aligned(n, n)


@inline
def _threshold(gate: Gates, sensor: int) -> float:
    """Return the largest NIS that passes in the present row."""
    return gate.thresholds[sensor, gate.freedom[sensor]]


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
        if given(scratch.rotations) and scratch.rotations[j] >= ROTATION:
            gate.jump[j] = min(gate.jump[j], math.pi)


@kernel
def _select(sensors: Sensors, sensor: int) -> None:
    """Mark all the other sensors as absent."""
    gate = sensors.gate
    for i in range(sensors.m):
        sensors.family[i] = gate.family[i] if gate.edges[sensor] <= i < gate.edges[sensor + 1] else ABSENT


@kernel
def _update_trial(scratch: Scratch, sensor: int, iterates: bool) -> float:
    """Return the NIS of a sensor's update of `trial`. Bad input passes, so that the real update reports it."""
    trial, sites = scratch.trial, scratch.sensors.sites
    _select(scratch.sensors, sensor)
    trial.nis = 0.0
    before = marginal_of(scratch.solution, trial).nis
    outcome = update_iterated(scratch, trial) if iterates else update(scratch, trial)
    if not status.is_done(outcome):
        return math.inf if outcome == status.CONTRADICTION else 0.0
    if given(sites) and scratch.sensors.values.family[scratch.t, scratch.sensors.gate.edges[sensor]] != GAUSSIAN:
        return sites.deviance
    return marginal_of(scratch.solution, trial).nis - before


@kernel
def _start_trial(scratch: Scratch, sensor: int, jump: float) -> None:
    assign(scratch.trial, scratch.belief)
    if jump:
        _size_jump(scratch, sensor, jump)
        widen(scratch.trial, scratch.sensors.gate.jump)


@kernel
def _may_iterate(scratch: Scratch) -> bool:
    lin = scratch.sensors.linearisation
    return given(lin) and lin.iterates != 0 and not scratch.belief.d


@kernel
def _linearise_all(scratch: Scratch) -> None:
    """Linearise every sensor of the row about the belief again."""
    for i in range(scratch.sensors.m):
        scratch.sensors.family[i] = scratch.sensors.gate.family[i]
    linearise_sensors(scratch, scratch.belief)


@quick_entry
def _nis_at_mode(scratch: Scratch, sensor: int, jump: float) -> float:
    """Try the update as the filter would really make it. A line through a vague prediction can miss a good reading."""
    nis, stalls = math.inf, scratch.stalls
    _start_trial(scratch, sensor, jump)
    if linearise_sensors(scratch, scratch.trial) == status.DONE:
        nis = _update_trial(scratch, sensor, is_iterated(scratch.sensors))
    scratch.stalls = stalls
    _linearise_all(scratch)
    _select(scratch.sensors, sensor)
    return nis


@kernel
def _nis(scratch: Scratch, sensor: int, jump: float) -> float:
    """Try the update on a copy, after a jump of so many standard deviations."""
    if not (jump and _may_iterate(scratch)):
        _start_trial(scratch, sensor, jump)
        nis = _update_trial(scratch, sensor, False)
        is_in_doubt = nis > _threshold(scratch.sensors.gate, sensor) and is_iterated(scratch.sensors)
        if not (is_in_doubt and _may_iterate(scratch)):
            return nis
    return _nis_at_mode(scratch, sensor, jump)


@kernel
def _has_passed(gate: Gates, sensor: int) -> bool:
    """Say whether a sensor was tested in this row, and passed."""
    leniency = LENIENCY if gate.extrapolates[sensor] else 1.0
    return gate.freedom[sensor] > 0 and gate.nis[sensor] <= leniency * _threshold(gate, sensor)


@kernel
def _is_outvoted(scratch: Scratch, sensor: int, jump: float) -> bool:
    """Say whether a sensor that has passed in this row would fail once this one had been let in."""
    gate = scratch.sensors.gate
    _nis(scratch, sensor, jump)
    for other in range(gate.sensors):
        if _has_passed(gate, other) and _update_trial(scratch, other, False) > _threshold(gate, other):
            return True
    return False


@kernel
def _extends(basis: Matrix, count: int, h: Vector, n: int) -> bool:
    """Say whether h lies outside the span of some orthonormal rows, and if so make its remainder the next of them."""
    rest = basis[count]
    fill(rest, h, n, n)
    for j in range(count):
        add(rest, -dot(rest, basis[j], n), basis[j], n)
    length = dot(rest, rest, n)
    scale(rest, 1.0 / math.sqrt(length), rest, n)
    return count < n and length > (1.0 - PARALLEL) * dot(h, h, n)


@kernel
def _is_read_together(scratch: Scratch, h: Vector) -> bool:
    """Say whether those of a stream's sensors that have no streak determine h · x between them."""
    others, basis, count, n = scratch.stream.gated, scratch.site_trial.root, 0, scratch.sensors.n
    while given(others):
        gate, is_present = others.gate, address(others) == address(scratch.sensors)
        streak = gate.counters if is_present else others.stream.memory[others.stream.counters_at :]
        for sensor in range(gate.sensors if given(others.H) else 0):
            for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
                if streak[sensor] == 0 and gate.family[i] != ABSENT:
                    count += _extends(basis, count, others.H[i], n)
        others = gate.next
    return not _extends(basis, count, h, n)


@kernel
def _refutes(scratch: Scratch, witness: int, h: Vector, error: float) -> bool:
    """Say whether a passing sensor reads h · x, alone or with others, and would fail if it were off by `error`."""
    sensors, n, reads_it = scratch.sensors, scratch.sensors.n, False
    gate, length = sensors.gate, dot(h, h, n)
    for i in range(gate.edges[witness], gate.edges[witness + 1]):
        if gate.family[i] != ABSENT:
            reads_it |= dot(h, sensors.H[i], n) ** 2 > PARALLEL * length * dot(sensors.H[i], sensors.H[i], n)
    if not (reads_it or (given(scratch.stream) and _is_read_together(scratch, h))):
        return False
    assign(scratch.trial, scratch.belief)
    for j in range(n):
        scratch.trial.mean[j] += h[j] * error / length
    return _update_trial(scratch, witness, False) > _threshold(gate, witness)


@kernel
def _end_refuted_streaks(scratch: Scratch, witness: int, suspects: Sensors, counters: Vector) -> None:
    """End the streaks that a sensor's good reading shows to be no jump. `counters` are those of the suspects' gate."""
    gate = suspects.gate
    streak, innovation = counters, counters[2 * gate.sensors :]
    for sensor in range(gate.sensors):
        for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
            if streak[sensor] > 0 and _refutes(scratch, witness, suspects.H[i], innovation[i]):
                streak[sensor] = 0


@kernel
def _bear_witness(scratch: Scratch, witness: int) -> None:
    """Do so for the sensors of this update, and in a stream for those that come in other updates."""
    _end_refuted_streaks(scratch, witness, scratch.sensors, scratch.sensors.gate.counters)
    if given(scratch.stream):
        others = scratch.stream.gated
        while given(others):
            if address(others) != address(scratch.sensors) and given(others.H):
                _end_refuted_streaks(scratch, witness, others, others.stream.memory[others.stream.counters_at :])
            others = others.gate.next


@kernel
def _reopen(scratch: Scratch, sensor: int, size: float) -> bool:
    """Add as much noise as the sensor's reading needs to pass easily, if any will do and the other sensors agree."""
    gate = scratch.sensors.gate
    threshold, gate.streak[sensor] = _threshold(gate, sensor), 0
    _select(scratch.sensors, sensor)
    largest = LARGEST_TURN if given(scratch.rotations) else LARGEST_JUMP
    while size < largest and _nis(scratch, sensor, size) > 0.5 * threshold:
        size *= GROWTH
    if size < largest:
        if gate.sensors > 1 and _is_outvoted(scratch, sensor, GROWTH * size):
            return False
        _select(scratch.sensors, sensor)
        _size_jump(scratch, sensor, GROWTH * size)
        widen(scratch.belief, gate.jump)
        if _may_iterate(scratch):
            _linearise_all(scratch)
        for j in range(scratch.belief.n):
            gate.jumps[scratch.t, j] = math.hypot(gate.jumps[scratch.t, j], gate.jump[j])
    gate.probation[sensor] = AFTER_JUMP
    return size < largest


@kernel
def _find_errors(sensors: Sensors, t: int, marginal: Belief) -> None:
    """Find how far each element that is present lies from its predicted signal, on the scale of the link."""
    errors, predicted = sensors.gate.errors, sensors.signal.mean
    for i in range(sensors.m):
        family, y = sensors.gate.family[i], sensors.y[t, i]
        errors[i] = guess(family, y, sensors.values.size[t, i]) if is_site(family) else y
        predicted[i] = dot(sensors.H[i], marginal.mean, sensors.n) + sensors.offset[i]
    subtract(errors, predicted, sensors.values.angles, sensors.m)


@kernel
def _is_barely_determined(marginal: Belief, h: Vector, variance: float) -> bool:
    """Say whether h · x, which has that variance, is a sum of far less certain terms, as early in a long season."""
    terms = 0.0
    for j in range(marginal.n):
        terms += (h[j] * std_of(marginal, j)) ** 2 if h[j] != 0.0 else 0.0
    return terms > CANCELLATION * variance


@kernel
def _test(scratch: Scratch, sensor: int) -> None:
    """Find a sensor's NIS, and bring its streak and its probation up to date."""
    sensors, t, marginal = scratch.sensors, scratch.t, marginal_of(scratch.solution, scratch.belief)
    gate, freedom, agreement, is_unchecked, extrapolates = sensors.gate, 0, 0.0, False, False
    gate.inherited[sensor] = 0.0
    _select(sensors, sensor)
    for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
        if gate.family[i] != ABSENT:
            variance, last = variance_of(marginal, sensors.H[i]), gate.variance[i]
            noise = sensors.R[i, i] if given(sensors.R) else sensors.values.variance[t, i]
            is_loose = variance > noise and abs(variance - last) > STEADY_VARIANCE * variance
            gate.inherited[sensor] = max(gate.inherited[sensor], LENIENCY * (1.0 + last / max(noise, 1e-300)))
            noise = noise if gate.family[i] == GAUSSIAN else 0.0
            is_unchecked |= variance == math.inf or variance > UNCHECKED * (last + noise)
            if is_loose and (is_unchecked or gate.probation[sensor] > 0):
                extrapolates |= _is_barely_determined(marginal, sensors.H[i], variance)
            gate.variance[i], freedom = min(variance, 1e300), freedom + (variance < math.inf)
    gate.freedom[sensor] = freedom
    nis = _nis(scratch, sensor, 0.0) if freedom else 0.0
    if freedom:  # Where a fill value has taken all the digits of the state, a deviance can come out negative.
        gate.cost += min(max(nis, 0.0), gate.thresholds[sensor, freedom])
    gate.nis[sensor], gate.extrapolates[sensor] = nis, extrapolates
    if freedom == 0 or _has_passed(gate, sensor):
        if freedom or is_unchecked:
            least = AFTER_UNCHECKED if is_unchecked or extrapolates else 0
            gate.streak[sensor], gate.probation[sensor] = 0, max(gate.probation[sensor] - 1, least)
        return
    _find_errors(sensors, t, marginal_of(scratch.solution, scratch.belief))
    for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
        if gate.family[i] != ABSENT:
            innovation, last = gate.errors[i], gate.innovation[i]
            agreement += innovation * last / (innovation**2 + last**2 + 1e-300)
            gate.innovation[i] = innovation
    gate.streak[sensor] += SCATTERED if agreement > 0.0 or gate.streak[sensor] == 0 else 1


@kernel
def _is_let_in(scratch: Scratch, sensor: int, has_jumped: bool) -> bool:
    """Say whether a sensor that has failed is used after all, because the state jumps."""
    gate = scratch.sensors.gate
    if not gate.reopens or gate.streak[sensor] == 0:
        return False
    if has_jumped and _nis(scratch, sensor, 0.0) <= _threshold(gate, sensor):
        gate.streak[sensor] = 0
        return True
    if not gate.patience[sensor]:
        return False
    patience = math.ceil(ON_PROBATION * gate.patience[sensor]) if gate.probation[sensor] else gate.patience[sensor]
    is_due = gate.streak[sensor] >= SCATTERED * patience
    if not gate.extrapolates[sensor] or gate.has_hindsight:
        return is_due and _reopen(scratch, sensor, 1.0)
    if not is_due and gate.nis[sensor] > gate.inherited[sensor] * _threshold(gate, sensor):
        return False
    # Any of the few readings so far may be the bad one, and have put every state as far off as this prediction.
    gate.probation[sensor] = AFTER_JUMP
    return _reopen(scratch, sensor, math.sqrt(gate.nis[sensor]))


@quick_entry
def apply_gate(scratch: Scratch) -> None:
    """Test each sensor against the prediction, and mark those that fail as absent."""
    sensors, t, n = scratch.sensors, scratch.t, scratch.belief.n
    gate, jumped = sensors.gate, False
    for i in range(sensors.m):
        gate.family[i] = sensors.family[i]
    for j in range(n):
        gate.jumps[t, j] = 0.0
    gate.is_alert = False
    for sensor in range(gate.sensors):
        if gate.watched[sensor]:
            _test(scratch, sensor)
            gate.is_alert |= gate.streak[sensor] > SCATTERED or gate.probation[sensor] > 0
    for sensor in range(gate.sensors):
        if _has_passed(gate, sensor):
            _bear_witness(scratch, sensor)
    for sensor in range(gate.sensors):
        fails = gate.freedom[sensor] > 0 and not _has_passed(gate, sensor)
        if fails and _is_let_in(scratch, sensor, jumped):
            fails, jumped = False, True
        for i in range(gate.edges[sensor], gate.edges[sensor + 1]):
            gate.rejected[t, i] = fails and gate.rejects[sensor] != 0 and gate.family[i] != ABSENT
    for i in range(sensors.m):
        sensors.family[i] = ABSENT if gate.rejected[t, i] else gate.family[i]
    for j in range(n):
        gate.root[j, j] = gate.jumps[t, j]
    if jumped and given(scratch.history):
        log_move(scratch.history, nothing(gate.root), gate.root, n, nothing(gate.jump), n)
