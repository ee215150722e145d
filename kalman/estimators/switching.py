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
from ..inference.laplace_smoother import LaplaceSmoother
from ..inference.layout import backward_blueprint
from ..inference.mixtures import Found, mixture
from ..inference.origins import model_at
from ..inference.passes import keep_output
from ..inference.series import Series
from ..inference.system import System, has_unknowns, needs_prior, snapshot
from ..kernels import newton
from ..kernels.belief import Belief
from ..kernels.outputs import Output
from ..kernels.records import Records, record_size
from ..model.calls import checked_model
from ..model.model import Model, with_components
from .kernels.mixing import Mode, ModeBank, run_modes
from .kernels.unmixing import SmoothedMode, Unmixing, smooth_modes
from .transitions import is_unknown

MOST_REVISIONS, SETTLED = 100, 1e-8
"""A smoother's sites are revised until no signal, which is a logarithm or a logit, moves by more than the second."""


class Standing(NamedTuple):
    """Each mode's packed belief and log-probability."""

    beliefs: list[Array]
    log_probability: Array


class Weighed(NamedTuple):
    """A log-likelihood, with each mode's log-density of each row and its filtered log-probability there."""

    loglik: float
    evidence: Array
    log_probabilities: Array


def matched(systems: list[System]) -> list[Any]:
    """Return `Mode.places` for each mode. States match by position, unless their sizes or their names say otherwise."""
    structures = [system.structure for system in systems]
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


def relabelled(key: str, labels: dict[str, str]) -> str:
    """Return what one model's parameter, such as "level.q", is called among those of all the models."""
    label, _, name = key.partition(".")
    return f"{labels[label]}.{name}"


def sharing(models: list[Model], labels: list[dict[str, str]]) -> list[Model]:
    """Return the models with one object again for the parts that `Switching.labels` gave one name."""
    known: dict[str, Any] = {}
    joined = []
    for model, own in zip(models, labels, strict=True):
        pieces = [known.setdefault(own[label], part) for label, part in checked_model(model, {}).components.items()]
        joined.append(with_components(model, pieces))
    return joined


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
    """Some models, the probability of a switch from each to each in one step, and those of each at the first row.

    Until it is fitted, the transition may hold an `Unknown`, and the probabilities may then be "stationary".
    """

    models: tuple[Model, ...]
    transition: Any
    probabilities: Any
    method: Any

    def labels(self) -> list[dict[str, str]]:
        """Return for each model what its parts are called among those of all, such as "models[0].level" for "level".

        A part that is one object in several models has one name: "models[0, 2].level", or if all have it, "level".
        """
        places: dict[tuple[int, int], list[tuple[int, str]]] = {}
        for index, model in enumerate(self.models):
            seen: list[int] = []
            for label, part in model.components.items():
                places.setdefault((id(part), seen.count(id(part))), []).append((index, label))
                seen.append(id(part))
        labels: list[dict[str, str]] = [{} for _ in self.models]
        for shared in places.values():
            prefix = "" if len(shared) == len(self.models) else f"models{[index for index, _ in shared]}."
            for index, label in shared:
                labels[index][label] = prefix + shared[0][1]
        return labels

    @property
    def unknowns(self) -> list[str]:
        """The parameters that have no value yet."""
        keys = []
        if any(map(has_unknowns, self.models)):
            for model, labels in zip(self.models, self.labels(), strict=True):
                keys += [relabelled(key, labels) for key in model.unknowns]
        return [*dict.fromkeys(keys), *["transition"] * is_unknown(self.transition)]

    def require_complete(self) -> None:
        """Refuse to go on with unknown parameters."""
        if unknowns := self.unknowns:
            raise ValueError(
                f"the models have unknown parameters ({', '.join(unknowns)}). Give them values, or estimate them "
                "first: kalman.fit(y, multiple_models).model"
            )

    def for_rows(self, rows: dict[str, Any]) -> "Switching":
        """Return it for a call with those keywords, which may bring an R that was left out."""
        return replace(self, models=tuple(checked_model(model, rows) for model in self.models))

    def at(self, origin: Any) -> "Switching":
        """Return it with that origin for each `LatLon` that has none."""
        return replace(self, models=tuple(model_at(model, origin) for model in self.models))

    def snapshot(self) -> "Switching":
        """Return one that later edits to a user's own parts do not reach."""
        return replace(self, models=tuple(map(snapshot, self.models)))

    def bank(self, engines: list[Engine], rows: int = 1) -> ModeBank:
        """Join the models' engines, with room for the state at that many rows."""
        count, sizes = len(engines), [engine.system.n for engine in engines]
        places = matched([engine.system for engine in engines])
        least, most = min(sizes), max(sizes)
        bank = ModeBank(count=count, blend=Belief(most, most, spare=3 * most + 1))
        bank.log_probability, bank.log_predicted, bank.weights, bank.log_weights = aligned(4, count)
        with np.errstate(divide="ignore"):
            bank.log_transition, bank.log_probability[:count] = np.log(self.transition), np.log(self.probabilities)
        for index, engine in reversed(list(enumerate(engines))):
            if engine.layout.diffuse:
                raise needs_prior(f"models[{index}]")
            # An element is an angle if any model says so.
            n, angles = sizes[index], np.zeros(sizes[index], np.int64)
            for other, at in zip(engines, places[index], strict=True):
                if tuple(at[list(engine.system.rotations)]) != other.system.rotations:
                    raise ValueError("the models must all have the same rotations")
                if other.system.angles is not None:
                    angles |= other.system.angles[at] * (at >= 0)
            bank.first = Mode(next=bank.first, index=index, scratch=engine.scratch, angles=angles, places=places[index])
            bank.first.earlier, bank.first.anchor = Belief(n, n), np.zeros(n)
            if n == least:
                bank.smallest, bank.state = bank.first, Output(angles=angles if angles.any() else None)
        bank.state.mean, bank.state.cov = np.empty((rows, least)), np.empty((rows, least, least))
        return bank

    def _engines(self, job: Job, start: Standing | None) -> list[Engine]:
        engines = []
        for index, model in enumerate(self.models):
            with in_model(index):
                own = job._replace(model=model, start=start.beliefs[index] if start else None)
                engines.append(own.engine(smooths=job.smooth))
        return engines

    def weigh(self, series: Series, guide: Array | None = None, engines: list[Engine] | None = None) -> Weighed:
        """Filter a series for its likelihood alone. `guide` has probabilities to use in place of the filtered ones.

        `engines` are the models' own for that series, if they have been made before.
        """
        engines = engines or self._engines(Job(self.models[0], series, method=self.method), None)
        bank = self.bank(engines, 0)
        for engine in engines:
            engine.restart()
        bank.evidence, bank.log_filtered = np.empty((2, len(series), bank.count))
        if guide is not None:
            bank.log_guide, bank.log_transition = np.log(guide), np.zeros_like(self.transition)
        _forward(engines, bank)
        return Weighed(bank.loglik, bank.evidence, bank.log_filtered)

    def run(self, job: Job, start: Standing | None, detailed: bool) -> Found:
        """Run a job from the priors, or from where another ended. With `detailed`, keep every output."""
        engines = self._engines(job, start)
        bank = self.bank(engines, len(job.series))
        if start:
            bank.log_probability[: bank.count] = start.log_probability
        revises = job.smooth and len(job.series) > 0 and _has_sites_to_revise(engines)
        found = _pass(engines, bank, job.smooth, ("predicted", *SIGNALS) if detailed or revises else ())
        found = self._revised(job, found) if revises else found
        if detailed:
            found.outputs.update(_mixed(found.extras, bank, engines[0].channel.values.angles))
        return found

    def _revised(self, job: Job, first: Found) -> Found:
        """Smooth again and again, each time with each mode's sites at its smoothed signals: Newton's method.

        Predictions stay those of the first pass, as does everything if the signals do not settle.
        """
        found, engines = first, self._engines(job, None)
        sites = {j: LaplaceSmoother(e).sites for j, e in enumerate(engines) if not e.channel.measurement.is_gaussian}
        for _ in range(MOST_REVISIONS):
            before = found.extras["signal"]
            for j, own in sites.items():
                own.target[:] = before[j].mean.ravel()
                newton.begin.call(own.address, False)
            for engine in engines:
                engine.restart()
            try:
                found = _pass(engines, self.bank(engines, len(job.series)), True, ("signal",))
            except ValueError:  # A step has overflowed.
                break
            if all(np.abs(found.extras["signal"][j].mean - before[j].mean).max() < SETTLED for j in sites):
                revised = {name: found.extras[name] for name in ("signal", "probabilities")}
                return found._replace(extras=first.extras | revised)
        return first


def _has_sites_to_revise(engines: list[Engine]) -> bool:
    """Say whether linear models take Laplace's method to log-concave likelihoods, whose posterior has one peak."""
    measurements = [engine.channel.measurement for engine in engines]
    return not (
        all(each.is_gaussian for each in measurements)
        or any(each.may_have_many_modes or each.needs_linearising for each in measurements)
        or any(engine.channel.method.moments for engine in engines)
    )


def _pass(engines: list[Engine], bank: ModeBank, smooth: bool, wanted: tuple[str, ...]) -> Found:
    """Filter or smooth once. The wanted outputs of each mode are among the extras."""
    bank.probabilities, bank.predicted_probabilities = np.empty((2, engines[0].rows, bank.count))
    each = {name: [keep_output(engine, name, True) for engine in engines] for name in wanted}
    unmixing = _unmixing(engines, bank) if smooth else None
    _forward(engines, bank)
    for engine in engines:
        engine.warn_of_stalls()
    end = Standing([engine.conclude()[1] for engine in engines], bank.log_probability[: bank.count].copy())
    while unmixing and unmixing.t >= 0:
        _check(engines, bank, smooth_modes.call(unmixing.address, max(0, unmixing.t - _rows_at_once(engines))))
    extras = {"probabilities": bank.probabilities, "predicted_probabilities": bank.predicted_probabilities}
    return Found(bank.loglik, {"state": Moments(bank.state.mean, bank.state.cov)}, extras | each, end)


def _rows_at_once(engines: list[Engine]) -> int:
    """Return how many rows a kernel may take before Python must look for Ctrl-C."""
    return 1 + PAUSE // (len(engines) * sum((engine.system.n + engine.channel.m + 4) ** 3 for engine in engines))


def _check(engines: list[Engine], bank: ModeBank, outcome: int) -> None:
    if outcome:
        with in_model(bank.failed):
            engines[bank.failed].check(outcome)


def _forward(engines: list[Engine], bank: ModeBank) -> None:
    while bank.t < engines[0].rows:
        _check(engines, bank, run_modes.call(bank.address, min(engines[0].rows, bank.t + _rows_at_once(engines))))


def _unmixing(engines: list[Engine], bank: ModeBank) -> Unmixing:
    """Have the filter keep what a backward pass needs, and return one that will write over its outputs."""
    rows, most, mode = engines[0].rows, max(engine.system.n for engine in engines), bank.first
    unmixing = Unmixing(most)
    unmixing.bank, unmixing.t, bank.log_filtered = bank, rows - 1, np.empty((rows, bank.count))
    for engine in engines:
        n, scratch = engine.system.n, engine.scratch
        data, each = np.empty(rows * record_size(n, 0) + record_size(n, n)), SmoothedMode(n, most)
        each.records = scratch.records = Records(data=data, limit=len(data))
        each.backward = backward_blueprint(n, False).build()
        each.backward.signal = scratch.signal
        each.mode, each.next, unmixing.first, mode = mode, unmixing.first, each, mode.next
    return unmixing


def _mixed(each: dict[str, Any], bank: ModeBank, signal_angles: Any) -> dict[str, Moments]:
    """Return the mixture of each of the modes' outputs."""
    pairs = zip(each["predicted"], bank.smallest.places, strict=True)
    shared = [Moments(mean[:, at], cov[:, at][:, :, at]) for (mean, cov), at in pairs]
    return {
        "predicted": mixture(shared, bank.predicted_probabilities, bank.state.angles),
        "signal": mixture(each["signal"], each["probabilities"], signal_angles),
        "predicted_signal": mixture(each["predicted_signal"], bank.predicted_probabilities, signal_angles),
    }
