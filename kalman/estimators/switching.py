"""Interacting multiple models, set up for the kernels."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array
from ..inference.engine import Engine
from ..inference.mixtures import Found, mixture
from ..inference.passes import Moments
from ..inference.series import Series
from ..kernels.belief import Belief, Root
from ..kernels.forward import forward
from ..kernels.tracks import Track
from ..model.model import Model
from .kernels.mixing import Mode, ModeBank, run_modes


class Standing(NamedTuple):
    """Each mode's belief and log-probability."""

    beliefs: list[Root]
    log_probability: Array


def _places(engines: list[Engine]) -> list[Any]:
    """Return `Mode.sources` for each mode. States of one size match by position, and otherwise by name."""
    sizes = [engine.structure.n for engine in engines]
    names: list[Any] = [engine.structure.names if len(set(sizes)) > 1 else list(range(sizes[0])) for engine in engines]
    least = min(names, key=len)
    for i, own in enumerate(names):
        if not set(least) <= set(own):
            raise ValueError(
                f"models whose states differ in size are matched by name, so each must have all of {least}, but "
                f"models[{i}] has {own}"
            )
    return [
        np.array([[other.index(n) if n in other else -1 for n in own] for other in names], np.int64) for own in names
    ]


@contextlib.contextmanager
def in_model(index: int) -> Iterator[None]:
    """Have an error say which model it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(f"That was in models[{index}].")
        raise


@dataclass(frozen=True, eq=False)
class Switching:
    """Some models, the probability of a switch from each to each in one step, and those of each at the first row."""

    models: tuple[Model, ...]
    transition: Array
    probabilities: Array
    method: Any

    def bank(self, engines: list[Engine], rows: int = 1) -> ModeBank:
        """Join the models' engines, with room for the state at that many rows."""
        count, sizes, places = len(engines), [engine.structure.n for engine in engines], _places(engines)
        bank = ModeBank(count=count, blend=Belief(max(sizes), max(sizes)))
        bank.log_probability, bank.log_predicted, bank.weights, bank.log_weights = aligned(4, count)
        with np.errstate(divide="ignore"):
            bank.log_transition, bank.log_probability[:count] = np.log(self.transition), np.log(self.probabilities)
        for index, engine in reversed(list(enumerate(engines))):
            if len(engine.start.flat):
                raise ValueError(
                    f"models[{index}] needs a prior with finite variances: Model(..., Gaussian(mean, cov))"
                )
            # An element is an angle if any model says so.
            marks = [
                (other.structure.angles[at] == 1) & (at >= 0) for other, at in zip(engines, places[index], strict=True)
            ]
            n, angles = sizes[index], np.any(marks, axis=0).astype(np.int64)
            bank.first = Mode(next=bank.first, index=index, run=engine.run, angles=angles, sources=places[index])
            bank.first.earlier = Belief(n, n)
            if n == min(sizes):
                bank.shown, bank.state = bank.first, Track(angles=angles if angles.any() else None)
        bank.state.mean, bank.state.cov = np.empty((rows, min(sizes))), np.empty((rows, min(sizes), min(sizes)))
        return bank

    def _engine(self, index: int, series: Series, start: Standing | None) -> Engine:
        model = self.models[index]
        with in_model(index):
            engine = Engine(model, self.method)
            engine.use(engine.new_rig(model.sensors, series.rows, series.y.shape[1]))
            engine.load(series, start is not None)
        engine.restart(start.beliefs[index] if start else None)
        return engine

    def run(self, series: Series, start: Standing | None, detailed: bool) -> Found:
        """Filter a series, from the priors or from where another ended. With `detailed`, keep every track."""
        T, count = len(series), len(self.models)
        engines = [self._engine(index, series, start) for index in range(count)]
        bank = self.bank(engines, T)
        bank.probabilities, bank.predicted_probabilities, bank.forward = *np.empty((2, T, count)), forward.address
        if start:
            bank.log_probability[:count] = start.log_probability
        for engine in engines if detailed else ():
            _keep_tracks(engine, T)
        work = count * sum((engine.structure.n + engine.rig.m + 4) ** 3 for engine in engines)
        while bank.t < T:  # Pause often enough to notice Ctrl-C.
            bank.stop = min(T, bank.t + 1 + 100_000_000 // work)
            if outcome := run_modes.call(bank.address):
                with in_model(bank.failed):
                    engines[bank.failed].check(outcome)
        for engine in engines:
            engine.warn_of_stalls()
        tracks = {"state": Moments(bank.state.mean, bank.state.cov)}
        extras = {"probabilities": bank.probabilities, "predicted_probabilities": bank.predicted_probabilities}
        end = Standing([engine.run.belief.root() for engine in engines], bank.log_probability[:count].copy())
        found = Found(bank.loglik, tracks, extras, end)
        if detailed:
            _mix_tracks(found, bank, engines)
        return found


def _keep_tracks(engine: Engine, rows: int) -> None:
    n, m = engine.structure.n, engine.rig.m
    engine.rig.prepare_signal()
    if engine.rig.functions:
        engine.rig.hooks.linearisation.every = True
    for name, k in (("predicted", n), ("signal", m), ("predicted_signal", m)):
        setattr(engine.run, name, Track(mean=np.empty((rows, k)), cov=np.empty((rows, k, k))))


def _mix_tracks(found: Found, bank: ModeBank, engines: list[Engine]) -> None:
    """Add the mixture of each track, and under `extras` each mode's own signals."""
    pairs = [(engine.run.predicted, at) for engine, at in zip(engines, bank.shown.sources, strict=True)]
    predicted = [Moments(track.mean[:, at], track.cov[:, at][:, :, at]) for track, at in pairs]
    found.tracks["predicted"] = mixture(predicted, bank.predicted_probabilities, bank.state.angles)
    for name, weights in (("signal", bank.probabilities), ("predicted_signal", bank.predicted_probabilities)):
        each = [Moments(track.mean, track.cov) for track in (getattr(engine.run, name) for engine in engines)]
        found.tracks[name], found.extras[name] = mixture(each, weights, engines[0].rig.sensors.angles), each
