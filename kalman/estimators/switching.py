"""Interacting multiple models, set up for the kernels."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array
from ..inference.engine import PAUSE, Engine
from ..inference.job import SIGNALS, Job, Moments
from ..inference.mixtures import Found, mixture
from ..inference.passes import new_output
from ..inference.system import needs_prior, snapshot
from ..kernels.belief import Belief
from ..kernels.outputs import Output
from ..model.model import Model
from .kernels.mixing import Mode, ModeBank, run_modes


class Standing(NamedTuple):
    """Each mode's packed belief and log-probability."""

    beliefs: list[Array]
    log_probability: Array


def _places(engines: list[Engine]) -> list[Any]:
    """Return `Mode.places` for each mode. States match by position, unless their sizes or their names say otherwise."""
    structures = [engine.system.structure for engine in engines]
    named = [each.names for each in structures if all(part.dynamics.names is not None for part in each.parts)]
    placed = {pair for own in named for pair in enumerate(own)}
    is_moved = len(placed) > len({name for _, name in placed})
    by_name = is_moved or len({each.n for each in structures}) > 1
    names: list[Any] = [each.names if by_name else list(range(each.n)) for each in structures]
    least = min(names, key=len)
    for i, own in enumerate(names):
        if not set(least) <= set(own):
            raise ValueError(
                f"models whose states differ in size or order are matched by name, so each must have all of {least}, "
                f"but models[{i}] has {own}"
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

    def snapshot(self) -> "Switching":
        """Return one that later edits to a user's own parts do not reach."""
        return replace(self, models=tuple(map(snapshot, self.models)))

    def bank(self, engines: list[Engine], rows: int = 1) -> ModeBank:
        """Join the models' engines, with room for the state at that many rows."""
        count, sizes, places = len(engines), [engine.system.n for engine in engines], _places(engines)
        least, most = min(sizes), max(sizes)
        bank = ModeBank(count=count, blend=Belief(most, most, spare=3 * most + 1))
        bank.log_probability, bank.log_predicted, bank.weights, bank.log_weights = aligned(4, count)
        with np.errstate(divide="ignore"):
            bank.log_transition, bank.log_probability[:count] = np.log(self.transition), np.log(self.probabilities)
        for index, engine in reversed(list(enumerate(engines))):
            if engine.layout.diffuse:
                raise needs_prior(f"models[{index}]")
            # An element is an angle if any model says so.
            marks = [
                (other.system.structure.angles[at] == 1) & (at >= 0)
                for other, at in zip(engines, places[index], strict=True)
            ]
            n, angles = sizes[index], np.any(marks, axis=0).astype(np.int64)
            bank.first = Mode(next=bank.first, index=index, scratch=engine.scratch, angles=angles, places=places[index])
            bank.first.earlier = Belief(n, n)
            if n == least:
                bank.smallest, bank.state = bank.first, Output(angles=angles if angles.any() else None)
        bank.state.mean, bank.state.cov = np.empty((rows, least)), np.empty((rows, least, least))
        return bank

    def run(self, job: Job, start: Standing | None, detailed: bool) -> Found:
        """Filter a job's series, from the priors or from where another ended. With `detailed`, keep every output."""
        T, count, engines = len(job.series), len(self.models), []
        for index, model in enumerate(self.models):
            with in_model(index):
                engines.append(job._replace(model=model, start=start.beliefs[index] if start else None).engine())
        bank = self.bank(engines, T)
        bank.probabilities, bank.predicted_probabilities = np.empty((2, T, count))
        if start:
            bank.log_probability[:count] = start.log_probability
        each = {name: [_keep(engine, name) for engine in engines] for name in ("predicted", *SIGNALS) if detailed}
        work = count * sum((engine.system.n + engine.channel.m + 4) ** 3 for engine in engines)
        while bank.t < T:
            if outcome := run_modes.call(bank.address, min(T, bank.t + 1 + PAUSE // work)):
                with in_model(bank.failed):
                    engines[bank.failed].check(outcome)
        for engine in engines:
            engine.warn_of_stalls()
        outputs = {"state": Moments(bank.state.mean, bank.state.cov)}
        extras = {"probabilities": bank.probabilities, "predicted_probabilities": bank.predicted_probabilities}
        if detailed:
            outputs |= _mixed(each, bank, engines[0].channel.values.angles)
        end = Standing([engine.conclude()[1] for engine in engines], bank.log_probability[:count].copy())
        return Found(bank.loglik, outputs, extras | each, end)


def _keep(engine: Engine, name: str) -> Moments:
    """Have an engine write one of its outputs, and return where."""
    output, moments = new_output(engine, name, engine.rows, True)
    setattr(engine.scratch, name, output)
    return moments


def _mixed(each: dict[str, list[Moments]], bank: ModeBank, signal_angles: Any) -> dict[str, Moments]:
    """Return the mixture of each of the modes' outputs."""
    pairs = zip(each["predicted"], bank.smallest.places, strict=True)
    shared = [Moments(mean[:, at], cov[:, at][:, :, at]) for (mean, cov), at in pairs]
    return {
        "predicted": mixture(shared, bank.predicted_probabilities, bank.state.angles),
        "signal": mixture(each["signal"], bank.probabilities, signal_angles),
        "predicted_signal": mixture(each["predicted_signal"], bank.predicted_probabilities, signal_angles),
    }
