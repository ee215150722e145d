"""Opening the pickles of 0.1.0, which refer to classes by the files that held them then, and hold their old insides."""

import copy
import os
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..estimators.switching import Standing
from ..inference.job import Job, Outcome
from ..many import batch
from ..model.dynamics import Dynamics, Sum
from ..model.gaussian import Gaussian, SquareRoot
from ..pickling import HOMES, class_named
from . import migration


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Read a pickle that this or an earlier release wrote. A pickle can run any code, so open only what you trust.

    An estimate from 0.1.0 is worked out again, from the data and the model that it holds. A running filter's
    `signal`, `expected` or `innovation` from 0.1.0 opens as a `Gaussian`.
    """
    with open(os.fspath(path), "rb") as file:
        unpickler = _Unpickler(file)
        thing = unpickler.load()
    # An object is made before its state shows what it must become, so a copy puts the Gaussians in their places.
    return copy.deepcopy(thing, unpickler.gaussians) if unpickler.gaussians else thing


class _Unpickler(pickle.Unpickler):
    """Finds today's classes for old names. `gaussians` has what replaces each quantity of a filter, by its id."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.gaussians: dict[int, Any] = {}

    def _quantity(self, quantity: Any, old: dict[str, Any]) -> None:
        if isinstance(old["_source"], _Attributes):
            self.gaussians[id(quantity)] = migration.last_update(type(quantity).__name__, old["_source"])
        else:
            quantity.__init__(old["_source"], old["_track"])

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("kalman.") or module == "kalman.observe":
            return super().find_class(module, name)
        if moved := _MOVED.get(f"{module}.{name}"):
            return moved
        if name not in HOMES:
            return super().find_class(module, name)
        upgrade = self._quantity if name in _QUANTITIES else _UPGRADES.get(name)
        return _upgrading(class_named(name), upgrade) if upgrade else class_named(name)


class _Attributes:
    """Stands in for an old class of which only the attributes are wanted."""


def _converting(convert: Callable[..., Any]) -> type:
    """Return a stand-in for an old named tuple, whose fields are passed to `convert`."""
    return type("Old", (), {"__new__": lambda _, *fields: convert(*fields)})


def _upgrading(kind: type, upgrade: Callable[[Any, Any], None]) -> type:
    """Return a stand-in for a class. Given an old state, an object of it becomes one of that class."""

    def set_state(thing: Any, state: Any) -> None:
        thing.__class__ = kind
        upgrade(thing, state)

    return type(kind.__name__, (kind,), {"__slots__": (), "__setstate__": set_state})


def _job(model: Any, series: Any, smooth: bool, method: Any, gate: Any, start: SquareRoot | None) -> Job:
    return Job(model, series, smooth, method, gate, None if start is None else start.packed())


def _standing(beliefs: list[SquareRoot], log_probability: Any) -> Standing:
    return Standing([belief.packed() for belief in beliefs], log_probability)


def _gaussian(belief: Gaussian, state: Any) -> None:
    old = state[1]
    same = Gaussian.from_root(old["_root"])
    mean, cov = (getattr(same, name) if old[f"_{name}"] is None else old[f"_{name}"] for name in ("mean", "cov"))
    belief.__setstate__((old["_root"], old["_scalar"], np.array(mean), np.array(cov)))


def _filter(live: Any, old: dict[str, Any]) -> None:
    state = migration.filter_state(old.pop("_live"), old.pop("_timed"), old["model"])
    live.__setstate__(old | {"state": state})


def _estimate(estimate: Any, old: dict[str, Any]) -> None:
    """Run it again. What it works out later comes from today's filter, and must agree with what it has already."""
    old["_data"].model = old["model"]
    estimate.__init__(old["_job"], old["_data"])


def _replayed_estimate(estimate: Any, old: dict[str, Any]) -> None:
    estimate.__init__(old["_recipe"], old["_job"], old["_data"], old["_start"])


def _dataset(old: dict[str, Any]) -> Dataset:
    return Dataset(old["_packed"], old["keys"], by=old["_by"])


def _estimates(many: Any, old: dict[str, Any]) -> None:
    """Forecasts, and the estimators' results, have an estimate for each series. Any others are run again."""
    jobs, built, errors = old["_jobs"], old["_built"], old["_results"].errors
    jobs = batch.Jobs(jobs.template, jobs.bounds, jobs.faults, jobs.models)
    if len(built) + len(errors) < len(jobs):
        results = batch.run(jobs, ("state",))
    else:
        results = batch.Results(np.empty(len(jobs)), {})
        for position in range(len(jobs)):
            results.put(position, errors.get(position) or built[position]._outcome, jobs.bounds)
    many.__init__(_dataset(old), jobs, results)
    many._built = built


_MOVED = {
    "kalman.dynamics.Dynamics": Dynamics,
    "kalman.dynamics.Sum": Sum,
    "kalman.interface.streaming._LastUpdate": _Attributes,
    "kalman.inference.tables.Tables": _Attributes,
    "kalman.structure.Structure": _Attributes,
    "kalman.structure.Part": _converting(lambda *fields: None),
    "kalman.kernels.belief.Root": SquareRoot,
    "kalman.inference.mode.Approximation": _converting(lambda *fields: None),
    "kalman.inference.modes.Standing": _converting(_standing),
    "kalman.inference.passes.Job": _converting(_job),
    "kalman.inference.passes.Outcome": _converting(lambda loglik, outputs, last, *_: Outcome(loglik, outputs, last)),
}
"""The old classes that are not found by their name alone, among `pickling.HOMES`."""

_QUANTITIES = ("Quantity", "Expected", "Innovation", "_MixedExpected", "_MixedInnovation")
_UPGRADES: dict[str, Callable[[Any, Any], None]] = {
    "Gaussian": _gaussian,
    "Fits": lambda fits, old: fits.__init__(old["_results"]),
    "Segmentations": lambda many, old: many.__init__([*old["_each"].values()], _dataset(old)),
    "Estimate": _estimate,
    **dict.fromkeys(["Filter", "FixedLagSmoother"], _filter),
    **dict.fromkeys(["CloudEstimate", "ModesEstimate"], _replayed_estimate),
    **dict.fromkeys(["Estimates", "_Many"], _estimates),
}
"""How to fill in an object whose attributes have changed."""
