"""Filtering and smoothing a whole series."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array
from ..kernels import families, status, stream
from ..kernels.belief import Root
from ..kernels.tracks import Track
from ..model.model import Model
from .engine import Engine
from .mode import Approximation, JointMode
from .opening import Opening
from .series import Series
from .smoother import Smoother


class Moments(NamedTuple):
    """Means (T, k), with either covariances (T, k, k) or variances (T, k)."""

    mean: Array
    spread: Array


class Job(NamedTuple):
    """What to infer, and how. `start` is a belief about the time before row 0, to use in place of the prior."""

    model: Model
    series: Series
    smooth: bool = False
    method: Any = None
    gate: float | None = None
    start: Root | None = None


class Outcome(NamedTuple):
    """What a pass found. `last` is the belief at the last row, and `rejected` has the shape of y if there is a gate."""

    loglik: float
    tracks: dict[str, Moments]
    last: Root
    rejected: Any = None
    approximation: Approximation | None = None


_IDLE: "weakref.WeakKeyDictionary[Model, dict[Any, list[Smoother]]]" = weakref.WeakKeyDictionary()


class Borrowed:
    """An engine with a job's series loaded, under its smoother. Setting one up is slow, so each model keeps them."""

    def __init__(self, job: Job) -> None:
        model, series = job.model, job.series
        pools = _IDLE.get(model)
        if pools is None:
            pools = {}
            parts = model.dynamics.parts
            if all(getattr(type(part).__dict__.get("__dataclass_params__"), "frozen", False) for part in parts):
                _IDLE[model] = pools
        self.idle = pools.setdefault((job.method, job.gate, series.y.shape[1], *series.rows), [])
        try:
            self.smoother = self.idle.pop()
        except IndexError:
            engine = Engine(model, job.method, job.gate)
            engine.use(engine.new_rig(model.sensors, series.rows, series.y.shape[1]))
            self.smoother = Smoother(engine)
        self.smoother.engine.load(series, job.start is not None)

    def __enter__(self) -> Smoother:
        return self.smoother

    def __exit__(self, error: Any, *details: Any) -> None:
        engine = self.smoother.engine
        self.smoother.tapes, engine.rig.sensors.y = [], None
        if error is None:
            self.idle.append(self.smoother)


def new_track(engine: Engine, name: str, rows: int, full: bool) -> Track:
    """Return room for one of the tracks that `infer` names."""
    if name in ("state", "predicted"):
        k, angles = engine.structure.n, engine.angles
    else:
        k, angles = engine.rig.m, engine.rig.sensors.angles
        engine.rig.prepare_signal()
    track = Track()
    track.mean = np.empty((rows, k))
    setattr(track, "cov" if full else "variance", np.empty((rows, k, k) if full else (rows, k)))
    if angles is not None:
        track.angles = angles
    return track


@contextlib.contextmanager
def writing(engine: Engine, tracks: dict[str, Track]) -> Iterator[None]:
    """Have the forward pass write those tracks."""
    for name, track in tracks.items():
        setattr(engine.run, name, track)
    try:
        yield
    finally:
        for name in tracks:
            setattr(engine.run, name, None)


def _filter(engine: Engine, job: Job, tracks: dict[str, Track]) -> None:
    run, rows, opening = engine.run, len(job.series.y), None
    engine.restart(job.start)
    with writing(engine, tracks):
        while run.t < rows:
            outcome = engine.forward(run.t + 1 if opening else rows)
            if opening or outcome == status.OPENING:
                opening, run.t = opening or Opening.begin(engine), run.t - 1
                opening = opening if opening.follow(engine, run.t, True, True, outcome) else None
                for name, what in (("state", stream.STATE), ("signal", stream.SIGNAL)):
                    if name in tracks:
                        stream.describe.call(run.address, what)
                run.t += 1


def _approximate(mode: JointMode, filtered: dict[str, Track]) -> None:
    """Find the sites for a whole series. `filtered` has the filter's tracks, where they are needed as a start."""
    engine = mode.engine
    if engine.functions or engine.rig.functions:
        mode.follow(filtered["state"].mean, filtered["signal"].mean)
    elif (engine.rig.tables.family >= families.STUDENT).any():
        mode.climb_highest(filtered["signal"].mean)
    else:
        mode.climb()
    if engine.method.moments:
        mode.propagate()


@contextlib.contextmanager
def _as_gaussian(smoother: Smoother, job: Job, known: Outcome | None) -> Iterator[Approximation | None]:
    """Have the engine work on the Gaussian model that best stands for a non-Gaussian one."""
    engine, rows, filtered = smoother.engine, len(job.series.y), {}
    is_hard = engine.functions or engine.rig.hooks.any or engine.rig.densities
    if known is None and is_hard:
        filtered = {name: new_track(engine, name, rows, False) for name in ("state", "signal")}
        _filter(engine, job, filtered)
    if job.gate is not None:
        engine.rig.sensors.y = np.where(
            known.rejected if known else engine.rig.hooks.gate.rejected, np.nan, job.series.y
        )
    with JointMode(smoother, rows).installed() as mode:
        if known is not None and known.approximation is not None:
            mode.restore(known.approximation)
        else:
            _approximate(mode, filtered)
        yield mode.result()


def _prepare(smoother: Smoother, job: Job, tracks: dict[str, Track], known: Outcome | None) -> Any:
    """Set the engine's options for a job, and return the context in which to run it."""
    engine = smoother.engine
    rig = engine.rig
    engine.run.may_settle = engine.is_steady and tracks.keys() <= {"state"}
    if job.gate is not None:
        rig.hooks.gate.rejected = np.zeros(job.series.y.shape, np.int64)
    if rig.functions:
        rig.hooks.linearisation.every = "signal" in tracks or "predicted_signal" in tracks
    is_joint = job.smooth and not rig.gaussian and job.start is None and len(job.series.y)
    return _as_gaussian(smoother, job, known) if is_joint else _AS_IT_IS


_AS_IT_IS = contextlib.nullcontext()


def infer(job: Job, wanted: tuple[str, ...] = ("state",), full: bool = True, known: Outcome | None = None) -> Outcome:
    """Run a job, keeping the wanted tracks, with covariances if `full` and otherwise with variances.

    The tracks are "state" and "signal", and for a filter also "predicted" and "predicted_signal". With none, memory
    does not grow with the length, for a Gaussian model. `known` is an earlier outcome of this job, whose search need
    not be repeated.
    """
    rows = len(job.series.y)
    with Borrowed(job) as smoother:
        engine = smoother.engine
        tracks = {name: new_track(engine, name, rows, full) for name in wanted}
        with _prepare(smoother, job, tracks, known) as approximation:
            if job.smooth and tracks:
                engine.restart(job.start)
                smoother.forward(rows)
                smoother.backward(tracks.get("state", UNSET), tracks.get("signal", UNSET))
            else:
                _filter(engine, job, tracks)
        rig, belief = engine.rig, engine.run.belief
        engine.warn_of_stalls()
        is_repeat = known is not None and (known.approximation is None) == (approximation is None)
        if known and is_repeat and abs(known.loglik - belief.loglik) > 1e-6 * (rows + abs(known.loglik)):
            raise ValueError("the model's functions no longer give what they did when this estimate was made")
        moments = {name: Moments(track.mean, track.cov if full else track.variance) for name, track in tracks.items()}
        rejected = None if job.gate is None else rig.hooks.gate.rejected == 1
        return Outcome(belief.loglik, moments, belief.root(), rejected, approximation)


def sample(job: Job, count: int, rng: Any, known: Outcome | None = None) -> Array:
    """Draw paths of the state given all of a job's data, shape (count, T, n)."""
    job = job._replace(smooth=True)
    with Borrowed(job) as smoother, _prepare(smoother, job, {}, known):
        smoother.engine.restart(job.start)
        smoother.forward(len(job.series.y))
        if smoother.engine.run.belief.diffuse:
            raise ValueError("paths cannot be drawn, because the data do not determine the whole state. Give a prior")
        return smoother.sample(count, rng)


def tables(job: Job) -> Any:
    """Return the layout of a job's sensors."""
    with Borrowed(job) as smoother:
        return smoother.engine.rig.tables
