"""Kalman filters and smoothers that are fast, exact, and right with their default settings."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# In a checkout, `kalman.models` lies beside this package and not inside it.
if os.path.isfile(os.path.join(__path__[0], os.pardir, "models", "structural.py")):
    __path__.append(os.path.dirname(__path__[0]))

from . import models, observe
from .inference.gates import Gate
from .inference.method import Unscented
from .model.dynamics import Dynamics
from .model.gaussian import Gaussian
from .model.model import Model
from .model.parameters import Unknown
from .pickling import rebuild, register_classes
from .results.estimate import Estimate
from .verbs import filter, loglik, simulate, smooth

if TYPE_CHECKING:  # Editors read these, and so do tools that bundle an application.
    from . import compat
    from .approximation import laplace
    from .changes.changepoints import changepoints
    from .changes.detector import ChangeDetector
    from .changes.segmentation import Segmentation, Segmentations
    from .compat.comparison import compare
    from .compat.conversion import from_filterpy, to_filterpy
    from .diagnostics.checking import check
    from .diagnostics.diagnosis import Diagnosis
    from .estimators.filters import EnsembleFilter, MultipleModels, ParticleFilter
    from .fitting.fit import fit
    from .fitting.results import Fit, Fits
    from .many.estimates import Estimates
    from .online.filter import Filter, FixedLagSmoother
    from .online.steps import predict, update
    from .storage.document import load, save
    from .storage.pickles import load_pickle
    from .tracking.bank import FilterBank

__version__ = "0.1.0"

# These are imported when they are first used, which keeps a short script quick.
_ELSEWHERE = {
    "ChangeDetector": "changes.detector",
    "Diagnosis": "diagnostics.diagnosis",
    "EnsembleFilter": "estimators.filters",
    "Estimates": "many.estimates",
    "Filter": "online.filter",
    "FilterBank": "tracking.bank",
    "Fit": "fitting.results",
    "Fits": "fitting.results",
    "FixedLagSmoother": "online.filter",
    "MultipleModels": "estimators.filters",
    "ParticleFilter": "estimators.filters",
    "Segmentation": "changes.segmentation",
    "Segmentations": "changes.segmentation",
    "changepoints": "changes.changepoints",
    "check": "diagnostics.checking",
    "compare": "compat.comparison",
    "fit": "fitting.fit",
    "from_filterpy": "compat.conversion",
    "laplace": "approximation",
    "load": "storage.document",
    "load_pickle": "storage.pickles",
    "predict": "online.steps",
    "save": "storage.document",
    "to_filterpy": "compat.conversion",
    "update": "online.steps",
}
__all__ = [
    "ChangeDetector",
    "Diagnosis",
    "Dynamics",
    "EnsembleFilter",
    "Estimate",
    "Estimates",
    "Filter",
    "FilterBank",
    "Fit",
    "Fits",
    "FixedLagSmoother",
    "Gate",
    "Gaussian",
    "Model",
    "MultipleModels",
    "ParticleFilter",
    "Segmentation",
    "Segmentations",
    "Unknown",
    "Unscented",
    "changepoints",
    "check",
    "compare",
    "compat",
    "filter",
    "fit",
    "from_filterpy",
    "laplace",
    "load",
    "load_pickle",
    "loglik",
    "models",
    "observe",
    "predict",
    "rebuild",
    "save",
    "simulate",
    "smooth",
    "to_filterpy",
    "update",
]

register_classes()


def _import_late(name: str) -> Any:
    if name == "compat":
        return importlib.import_module(".compat", __name__)
    if name not in _ELSEWHERE:
        raise AttributeError(f"module 'kalman' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module("." + _ELSEWHERE[name], __name__), name)
    register_classes()
    return globals()[name]


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return sorted(__all__)
