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

if TYPE_CHECKING:
    from .online.filter import Filter, FixedLagSmoother
    from .online.steps import predict, update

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
    "Dynamics",
    "Estimate",
    "Filter",
    "FixedLagSmoother",
    "Gate",
    "Gaussian",
    "Model",
    "Unknown",
    "Unscented",
    "filter",
    "loglik",
    "models",
    "observe",
    "predict",
    "rebuild",
    "simulate",
    "smooth",
    "update",
]
__all__ = sorted({*__all__, *_ELSEWHERE, "compat"})

register_classes()


def __getattr__(name: str) -> Any:
    if name == "compat":
        return importlib.import_module(".compat", __name__)
    if name not in _ELSEWHERE:
        raise AttributeError(f"module 'kalman' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module("." + _ELSEWHERE[name], __name__), name)
    register_classes()
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
