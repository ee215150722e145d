"""Reading results from a stream's state. None of these changes it."""

from .._compiled.jit import inline, quick_entry
from .._compiled.objects import NONE, address, dict_size, known
from .._compiled.references import Object
from .._compiled.views import Integers, Matrix, Stack, Vector, for_all_time, given, nothing
from . import status
from .algebra import copy, fill
from .angles import subtract, wrap_all
from .arguments import REJECTED, VECTORS, read_reading, recall, remember
from .belief import Belief, assign
from .families import ABSENT
from .filter import conclude, write_beliefs
from .least_squares import marginal_of, pack_marginal
from .nonlinear import linearise_sensors, linearise_with_no_prior
from .outputs import Output, write
from .packing import unpack
from .records import record
from .scratch import Scratch
from .sensors import Sensors, add_noise, read, update_gaussian
from .smoother import Backward, begin_backward, smooth_rows
from .stream import BELIEF, RECORDED, ROW, UPDATE_ROW


@inline
def _load(scratch: Scratch, as_last_prior: bool) -> Belief:
    """Unpack the belief, or the prior of the last update, and go to its row."""
    stream = scratch.stream
    scratch.t = int(stream.state[UPDATE_ROW if as_last_prior else ROW])
    unpack(scratch.trial, stream.state[stream.prior_at if as_last_prior else BELIEF :])
    return scratch.trial


@inline
def _output(scratch: Scratch, mean: Vector, cov: Matrix, variance: Vector, angles: Integers) -> Output:
    output = scratch.stream.output
    output.mean = for_all_time(mean)
    output.cov = for_all_time(cov)
    output.variance = for_all_time(variance)
    output.angles = angles
    return output


@quick_entry
def read_state(scratch: Scratch, mean: Vector, cov: Matrix) -> None:
    """Write the mean and the covariance, each if it is given."""
    marginal = marginal_of(scratch.solution, _load(scratch, False))
    output = _output(scratch, mean if given(mean) else scratch.before.column, cov, nothing(mean), scratch.stream.angles)
    write(output, 0, marginal, marginal.n, -1)


@quick_entry
def read_loglik(scratch: Scratch) -> float:
    """Return the log-likelihood."""
    unpack(scratch.belief, scratch.stream.state[BELIEF:])
    return conclude(scratch, nothing(scratch.stream.state))


@quick_entry
def read_gaussian(scratch: Scratch, packed: Vector) -> None:
    """Write the belief as a packed Gaussian."""
    belief, angles = _load(scratch, False), scratch.stream.angles
    if given(angles):
        wrap_all(belief.mean, angles, belief.n)
    pack_marginal(packed, belief, scratch.solution)


@inline
def _note(scratch: Scratch, sensors: Sensors, memory: Vector, t: int, z: int, own: Object, rows: Object) -> bool:
    scratch.stream.has_gains, keywords = False, dict_size(address(rows))
    if read_reading(sensors, t, z, address(own), address(rows) if keywords else 0) != keywords:
        return False
    remember(memory, sensors, t)
    return True


@quick_entry
def note_reading(
    scratch: Scratch, sensors: Sensors, memory: Vector, t: int, z: Object, own: Object, rows: Object
) -> bool:
    """Write a reading for row t into some memory, and say whether it could be read."""
    return _note(scratch, sensors, memory, t, address(z), own, rows)


@quick_entry
def read_signal(
    scratch: Scratch, sensors: Sensors, memory: Vector, predicted: bool, mean: Vector, cov: Matrix, variance: Vector
) -> int:
    """Write the signal of a remembered reading: as it was predicted in the last update, or as it is now."""
    marginal, scratch.sensors = marginal_of(scratch.solution, _load(scratch, predicted != 0)), sensors
    scratch.stream.has_gains = scratch.stream.has_gains and address(sensors) == address(scratch.stream.updated)
    recall(sensors, memory)
    read(sensors, scratch.t)
    if given(sensors.linearisation):
        sensors.linearisation.every = True
    output = _output(scratch, mean, cov, variance, sensors.values.angles)
    outcome = write_beliefs(scratch, nothing(output), output, marginal, -1)
    if given(sensors.linearisation):
        sensors.linearisation.every = False
    return outcome


@quick_entry
def read_width(scratch: Scratch) -> int:
    """Return how many elements the last update had, or zero if there has been none."""
    return scratch.stream.updated.m if given(scratch.stream.updated) else 0


@quick_entry
def read_innovation(scratch: Scratch, mean: Vector, cov: Matrix, m: int) -> bool:
    """Write the last innovation, if its sensors are m linear Gaussian elements, and say whether they were."""
    sensors = scratch.stream.updated
    if not given(sensors) or sensors.m != m or given(sensors.linearisation) or given(sensors.sites):
        return False
    read_signal(scratch, sensors, sensors.stream.memory, True, mean, cov, nothing(mean))
    copy(sensors.value, mean, m)
    copy(mean, sensors.y[0], m)
    subtract(mean, sensors.value, sensors.values.angles, m)
    add_noise(cov, sensors, scratch.t)
    return True


@quick_entry
def read_expectation(
    scratch: Scratch, sensors: Sensors, memory: Vector, own: Object, rows: Object, mean: Vector, cov: Matrix
) -> bool:
    """Write the next reading of some sensors, if they are linear and Gaussian and the state has a prior. Say if so."""
    belief, is_plain = _load(scratch, False), not (given(sensors.linearisation) or given(sensors.sites))
    if belief.d or not is_plain or not _note(scratch, sensors, memory, scratch.t, known(NONE), own, rows):
        return False
    read_signal(scratch, sensors, memory, False, mean, cov, nothing(mean))
    add_noise(cov, sensors, scratch.t)
    return not given(sensors.values.angles)


@quick_entry
def read_gain(scratch: Scratch, columns: Matrix) -> int:
    """Write how the last update's mean moved with each element of z, by updating a mean of zero by each unit vector."""
    sensors, prior, belief = scratch.stream.updated, _load(scratch, True), scratch.belief
    memory, t, scratch.sensors, scratch.stream.has_gains = sensors.stream.memory, scratch.t, sensors, False
    recall(sensors, memory)
    read(sensors, t)
    if given(sensors.linearisation):
        assign(belief, prior)
        outcome = linearise_with_no_prior(scratch) if prior.d else linearise_sensors(scratch, prior)
        if outcome != status.DONE:
            return outcome
        prior = _load(scratch, True)
    sensors.values.angles = nothing(sensors.values.angles)
    fill(prior.mean, prior.mean, 0, prior.width)
    for j in range(prior.d):
        prior.information[j, prior.d] = 0.0
    fill(sensors.signal.mean, prior.mean, 0, sensors.m)
    sensors.offset = sensors.signal.mean
    for i in range(sensors.m):
        sensors.family[i] = ABSENT if memory[VECTORS + REJECTED * sensors.m + i] else sensors.family[i]
    for i in range(sensors.m):
        for k in range(sensors.m):
            sensors.y[0, k] = k == i and sensors.family[i] != ABSENT
        assign(belief, prior)
        update_gaussian(belief, sensors, scratch.solution, t, False, False)
        output = _output(scratch, columns[i], nothing(columns), nothing(memory), nothing(scratch.stream.angles))
        write(output, 0, marginal_of(scratch.solution, belief), belief.n, -1)
    return status.DONE


@quick_entry
def read_window(scratch: Scratch, backward: Backward, rows: int, means: Matrix, covs: Stack) -> None:
    """Smooth the last so many steps, the present one included."""
    output, records = scratch.stream.output, scratch.records
    output.mean, output.cov, output.variance, output.angles = means, covs, nothing(means), scratch.stream.angles
    unpack(scratch.belief, scratch.stream.state[BELIEF:])
    records.end, backward.state, scratch.t = int(scratch.stream.state[RECORDED]), output, rows - 1
    record(records, scratch.belief, False)
    begin_backward(backward, scratch)
    smooth_rows(backward, scratch, records)
