"""Kalman filters and smoothers that are fast, exact, and right with their default settings."""

import importlib
import os
from typing import Any

# In a checkout, `kalman.models` lies beside this package and not inside it.
if os.path.isfile(os.path.join(__path__[0], os.pardir, "models", "structural.py")):
    __path__.append(os.path.dirname(__path__[0]))

from . import models, observe
from .dynamics import Dynamics
from .gaussian import Gaussian
from .inference.method import Unscented
from .interface.estimate import Estimate
from .interface.steps import predict, update
from .interface.streaming import Filter, FixedLagSmoother
from .interface.verbs import filter, loglik, simulate, smooth
from .model import Model
from .parameters import Unknown

__version__ = "0.1.0"

# These are imported when they are first used, which keeps a short script quick.
_ELSEWHERE = {
    "ChangeDetector": "interface.detector",
    "EnsembleFilter": "interface.estimators",
    "MultipleModels": "interface.estimators",
    "ParticleFilter": "interface.estimators",
    "changepoints": "interface.changes",
    "check": "checking",
    "compare": "interface.comparison",
    "fit": "interface.fitted",
    "from_filterpy": "interface.conversion",
    "laplace": "approximation",
    "load": "interface.storage",
    "save": "interface.storage",
    "to_filterpy": "interface.conversion",
}
__all__ = [
    "Dynamics",
    "Estimate",
    "Filter",
    "FixedLagSmoother",
    "Gaussian",
    "Model",
    "Unknown",
    "Unscented",
    "filter",
    "loglik",
    "models",
    "observe",
    "predict",
    "simulate",
    "smooth",
    "update",
]
__all__ += [*_ELSEWHERE, "compat"]


def __getattr__(name: str) -> Any:
    if name == "compat":
        return importlib.import_module(".compat", __name__)
    if name not in _ELSEWHERE:
        raise AttributeError(f"module 'kalman' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module("." + _ELSEWHERE[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
