"""Filtering or smoothing a whole series, with its gate judging each row as it comes."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array
from ..kernels import status
from ..kernels.filter import replace_belief
from ..kernels.outputs import Output
from .engine import Engine
from .job import STATES, Job, Moments, Outcome
from .orientation import oriented
from .smoother import Smoother
from .stretches import Stretches


def new_output(engine: Engine, name: str, rows: int, full: bool) -> tuple[Output, Moments]:
    """Return room for one of a pass's outputs, with covariances if `full` and otherwise with variances."""
    k, angles = (
        (engine.system.n, engine.system.angles) if name in STATES else (engine.channel.m, engine.channel.values.angles)
    )
    output, moments = Output(), Moments(np.empty((rows, k)), np.empty((rows, k, k) if full else (rows, k)))
    output.mean = moments.mean
    setattr(output, "cov" if full else "variance", moments.spread)
    if angles is not None:
        output.angles = angles
    if name not in STATES and engine.channel.functions:
        engine.scratch.sensors.linearisation.every = True
    return output, moments


def keep_output(engine: Engine, name: str, full: bool) -> Moments:
    """Have an engine's filter write one of its outputs, and return where."""
    output, moments = new_output(engine, name, engine.rows, full)
    setattr(engine.scratch, name, output)
    return moments


def _filter_opening(engine: Engine) -> None:
    """Filter for as long as the state is diffuse, weighing the first counts together."""
    from .history import Log
    from .opening import Opening

    scratch, channel, opening = engine.scratch, engine.channel, None
    history, outcome = Log(scratch, engine.system.n), status.FULL
    while scratch.t < engine.rows and (opening or scratch.belief.d):
        if outcome == status.FULL:
            history.open_block(engine.start, channel.m, history.history.count, opening is not None)
        outcome = engine.forward(scratch.t + 1 if opening else engine.rows)
        if outcome != status.FULL and (opening or outcome != status.DONE):
            count = history.history.count
            opening = opening or Opening.begin(engine, scratch.sensors, sum(len(b.rows) for b in history.blocks(count)))
            better, goes_on = opening.follow(
                engine, outcome, channel.y[scratch.t - 1], history, count, channel.measurement.own
            )
            if better is not None:
                engine.check(replace_belief.call(scratch.address, better))
            opening = opening if goes_on else None
    scratch.history = UNSET


def filter_series(engine: Engine) -> None:
    """Filter the series that an engine has loaded."""
    if engine.layout.diffuse and not engine.channel.shape.all_gaussian:
        _filter_opening(engine)
    if not engine.layout.smooths:
        Stretches(engine).forward(engine.filter_until)
    engine.filter_until(engine.rows)


def approximate(job: Job, engine: Engine, known: Any) -> Any:
    """Have the engine work on the Gaussian model that best stands for a non-Gaussian one, and return that."""
    from .laplace_smoother import LaplaceSmoother

    mode, measurement = LaplaceSmoother(engine), engine.channel.measurement
    if known is not None:
        mode.restore(known)
    elif measurement.needs_linearising or measurement.may_have_many_modes:
        filtered = run(job._replace(smooth=False), ("state", "signal"), False).outputs
        if measurement.needs_linearising:
            mode.follow(filtered["state"].mean, filtered["signal"].mean)
        else:
            mode.climb_highest(filtered["signal"].mean)
    else:
        mode.climb()
    if known is None:
        mode.require_something_determined()
        if engine.channel.method.moments:
            mode.propagate()
        else:
            mode.require_rounded_peaks()
    engine.restart()
    return mode.result()


def _is_joint(job: Job) -> bool:
    return job.smooth and job.start is None and len(job.series.y) > 0 and not job.measurement.is_gaussian


def run(job: Job, wanted: tuple[str, ...], full: bool = True, approximation: Any = None, turned: Any = None) -> Outcome:
    """Run a job, keeping the wanted outputs: any of `STATES`, and of `SIGNALS` with covariances only if `full`.

    With none, memory does not grow with the length, for a Gaussian model. `approximation` and `turned` are those of
    an earlier outcome.
    """
    if not (job.smooth and wanted) or (turned := turned or oriented(job, _first_state).model.prior) is job.model.prior:
        return _run(job, wanted, full, approximation)
    predictions = tuple(name for name in wanted if name.startswith("predicted"))
    outcome = _run(job, predictions, full, approximation)  # These and the likelihood do depend on the prior's mean.
    smoothed = _run(
        job._replace(model=replace(job.model, prior=turned)), tuple(set(wanted) - set(predictions)), full, None
    )
    return outcome._replace(outputs=outcome.outputs | smoothed.outputs, turned=turned)


def _first_state(job: Job) -> tuple[Array, Array]:
    means, covs = _run(job, ("state",), True, None).outputs["state"]
    return means[0], covs[0]


def _run(job: Job, wanted: tuple[str, ...], full: bool, approximation: Any) -> Outcome:
    is_joint, rows = _is_joint(job), len(job.series.y)
    engine = job.engine(smooths=is_joint or (job.smooth and bool(wanted)))
    outputs, moments = {}, {}
    gate = engine.scratch.sensors.gate if engine.channel.shape.is_gated and not is_joint else None
    for name in wanted:
        if not (is_joint and name.startswith("predicted")):
            outputs[name], moments[name] = new_output(engine, name, rows, full or name in STATES)
    if gate is not None:
        gate.rejected, gate.jumps = np.zeros(job.series.y.shape, np.int64), np.zeros((rows, engine.system.n))
    approximation = approximate(job, engine, approximation) if is_joint else None
    for name, output in outputs.items():
        if not job.smooth or name.startswith("predicted"):  # The backward pass writes the others.
            setattr(engine.scratch, name, output)
    if job.smooth and outputs:
        smoother = Smoother(engine)
        smoother.forward()
        smoother.backward(outputs.get("state"), outputs.get("signal"))
    elif is_joint:
        engine.run()
    else:
        filter_series(engine)
    if len(moments) < len(wanted):  # A smoother's predictions are still the filter's.
        moments |= run(job._replace(smooth=False), tuple(set(wanted) - set(moments)), full).outputs
    engine.warn_of_stalls()
    loglik, last = engine.conclude()
    rejected = None if gate is None or job.gate is None else gate.rejected == 1
    jumps = gate.jumps if gate is not None and gate.jumps.any() else None
    return Outcome(loglik, moments, last, rejected, jumps, approximation)


def draw(job: Job, count: int, rng: Any, approximation: Any = None, pins: bool = False) -> Array:
    """Draw paths of the state given all of a job's data, shape (count, T, n).

    Directions that the data leave open are refused, or with `pins` held at some fixed value.
    """
    job = oriented(job._replace(smooth=True), _first_state)
    engine = job.engine(smooths=True)
    if _is_joint(job):
        approximate(job, engine, approximation)
    smoother = Smoother(engine, in_stretches=False)
    smoother.forward()
    if engine.layout.diffuse and engine.rows and not pins:
        output, moments = new_output(engine, "state", engine.rows, False)
        smoother.backward(output)
        if np.isnan(moments.mean).any():
            raise ValueError("paths cannot be drawn, because the data do not determine the whole state. Give a prior")
    return smoother.sample(count, rng)
