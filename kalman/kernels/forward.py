"""The filter's loop. Whole series and streams go through the same `step`."""

from .._compiled.jit import call, entry, inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Matrix, given
from . import status
from .algebra import fill
from .belief import Belief, append, assign, has_settled, mean_of
from .motion import Motion, predict, prepare
from .sensors import Sensors, assimilate, project, read
from .tape import Tape, record
from .tracks import Track, write


class Hooks(Struct):
    """What one set of sensors needs beyond a linear Gaussian update. Each hook takes the `Run`."""

    linearise: int
    linearisation: "Linearisation"  # type: ignore[name-defined]  # noqa: F821
    iterate: int
    screen: int
    gate: "Gate"  # type: ignore[name-defined]  # noqa: F821
    weigh: int
    sites: "Sites"  # type: ignore[name-defined]  # noqa: F821
    any: bool
    signal: Belief
    """Room for the belief about the signal."""


class Run(Struct):
    """A filter at row t."""

    t: int
    stop: int
    started: bool
    """False until the first row, which the prior describes with no prediction."""
    belief: Belief
    before: Belief
    """The belief before the last prediction."""
    prior: Belief
    """If given, the belief before the last update."""
    trial: Belief
    subject: Belief
    """The belief that a hook is to work on."""
    motion: Motion
    linearise: int
    linearisation: "Linearisation"  # type: ignore[name-defined]  # noqa: F821
    around: Matrix
    """If given, the states at which to linearise."""
    sensors: Sensors
    hooks: Hooks

    stalls: int
    """How many iterated updates have not converged."""
    may_settle: bool
    settled: bool
    """Whether the covariance has stopped changing, so that like rows need to move the mean alone."""
    normaliser: float
    last_dt: float

    # Each of these is filled if it is given.
    state: Track
    signal: Track
    predicted: Track
    predicted_signal: Track
    tape: Tape

    # For streams.
    undo: Belief
    limit: int
    """The number of rows for which the model has values."""
    last_prior: Belief
    last_t: int
    """The prior and the row of the last update that succeeded."""


@kernel
def write_signal(run: Run, track: Track, belief: Belief, linearise: bool) -> int:
    """Write the signal that a belief implies at the present row."""
    hooks, m = run.hooks, run.sensors.m
    if linearise and hooks.linearise:
        run.subject = belief
        outcome = call(hooks.linearise, run)
        if outcome != status.DONE:
            return outcome
    if not (given(track.cov) or given(track.variance) or belief.diffuse or given(track.angles)):
        for i in range(m):
            track.mean[run.t, i] = mean_of(belief, run.sensors.slope[i]) + run.sensors.base[i]
        return status.DONE
    project(hooks.signal, belief, run.sensors)
    if hooks.linearise:
        hooks.signal.n = hooks.signal.width = m
        append(hooks.signal, hooks.linearisation.bends, hooks.linearisation.bent)
    write(track, run.t, hooks.signal, m, -1)
    return status.DONE


@kernel
def correct(run: Run, belief: Belief) -> int:
    """Update a belief by the present row: its Gaussian elements, and then the others."""
    outcome = assimilate(belief, run.sensors, run.t, False) if run.sensors.any_gaussian else status.DONE
    if outcome == status.DONE and run.hooks.weigh:
        run.subject = belief
        return call(run.hooks.weigh, run)
    return outcome


@kernel
def _before_update(run: Run) -> int:
    """Linearise the sensors, write the predictions, and leave out what fails the gate."""
    hooks, belief, outcome = run.hooks, run.belief, status.DONE
    run.subject = belief
    if hooks.linearise:
        outcome = call(hooks.linearise, run)
    if given(run.predicted):
        write(run.predicted, run.t, belief, belief.n, -1)
    if outcome == status.DONE and given(run.predicted_signal):
        outcome = write_signal(run, run.predicted_signal, belief, False)
    if outcome == status.DONE and hooks.screen:
        outcome = call(hooks.screen, run)
    return outcome


@inline
def keep(target: Belief, source: Belief, mean_only: bool) -> None:
    """Copy a belief over an earlier copy, whose spread is still right if `mean_only`."""
    if mean_only:
        fill(target.mean, source.mean, source.n, source.n)
        target.loglik = source.loglik
    else:
        assign(target, source)


@inline
def step(run: Run, move: bool, observe: bool) -> int:
    """Predict the state at row t, if `move`, and update it by that row, if `observe`."""
    t, belief, motion, hooks = run.t, run.belief, run.motion, run.hooks
    alike = read(run.sensors, t) if observe else False
    alike = alike and move and motion.dt[t, 0] == run.last_dt
    run.settled = mean_only = alike and run.settled != 0
    if move:
        run.last_dt, outcome = motion.dt[t, 0], prepare(motion, t)
        if outcome == status.DONE and run.linearise:
            outcome = call(run.linearise, run)
        if outcome != status.DONE:
            return outcome
        predict(belief, run.before, motion, given(run.tape), mean_only)
    if not observe:
        return status.DONE
    if hooks.any or given(run.predicted) or given(run.predicted_signal):
        outcome = _before_update(run)
        if outcome != status.DONE:
            return outcome
    if given(run.prior):
        keep(run.prior, belief, mean_only)
    if hooks.iterate:
        outcome = call(hooks.iterate, run)
    elif mean_only:
        outcome = assimilate(belief, run.sensors, t, True)
    else:
        outcome = correct(run, belief)
    if alike and run.may_settle and not mean_only:
        run.settled = _has_settled(run)
    return outcome


@inline
def _has_settled(run: Run) -> bool:
    """Say whether this row left the innovations' variances, and then the state's, as the last row did."""
    normaliser, last = 0.0, run.normaliser
    for i in range(run.sensors.m):
        normaliser += run.sensors.constant[0, i]
    run.normaliser = normaliser
    return abs(normaliser - last) <= 2e-14 * (run.sensors.m + abs(last)) and has_settled(run.belief, run.before)


@entry
def forward(run: Run) -> int:
    """Filter from row t until `stop`, a full tape or a status. Then t is the next row, or the one that failed."""
    belief, taping = run.belief, given(run.tape)
    while run.t < run.stop and not (taping and run.tape.end > run.tape.limit):
        was_settled = run.settled != 0
        outcome = step(run, run.started != 0, True)
        if outcome != status.DONE and outcome != status.OPENING:
            return outcome
        run.started, same = True, was_settled and run.settled != 0
        if given(run.state):
            write(run.state, run.t, belief, belief.n, run.t - 1 if same else -1)
        if given(run.signal) and write_signal(run, run.signal, belief, True) != status.DONE:
            return status.FUNCTION_FAILED
        if taping:
            record(run.tape, belief, same)
        run.t += 1
        if outcome == status.OPENING:
            return outcome
    return status.DONE
