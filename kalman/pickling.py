"""Pickles that outlive the layout of the source.

Pickle would refer to each class by the file that defines it. Ours are referred to as `kalman.rebuild(name)`, by the
names below. A class may move or be renamed, so long as its name here stays.
"""

import copyreg
import importlib
import sys
from typing import Any

_CLASSES = {
    "approximation": ["Approximation"],
    "changes.detector": ["ChangeDetector"],
    "changes.lines": ["Lines"],
    "changes.parts": ["Stretch"],
    "changes.segmentation": ["Segmentation", "Segmentations"],
    "compat.comparison": ["Comparison", "Trial"],
    "compat.extended": ["ExtendedKalmanFilter"],
    "compat.linear": ["KalmanFilter"],
    "compat.modes": ["IMMEstimator", "MMAEFilterBank"],
    "compat.motion": ["Motion"],
    "data.dataset": ["Data", "Packed"],
    "data.futures": ["Futures"],
    "diagnostics.checking": ["Report"],
    "diagnostics.diagnosis": ["Consistency", "Diagnosis"],
    "diagnostics.events": ["Event"],
    "diagnostics.rescaling": ["Rescaling"],
    "estimators.cloud_stream": ["CloudReading"],
    "estimators.clouds": ["Cloud", "Ensemble", "Particles"],
    "estimators.filters": ["EnsembleFilter", "MultipleModels", "ParticleFilter"],
    "estimators.particle_signals": ["ParticleExpected", "ParticleSignal", "Summary"],
    "estimators.results": [
        "CloudEstimate",
        "ModesEstimate",
        "ParticleEstimate",
        "_MixedExpected",
        "_MixedInnovation",
    ],
    "estimators.sampling": ["Sampling"],
    "estimators.switching": ["Standing", "Switching"],
    "fitting.results": ["Fit", "Fits"],
    "inference.gates": ["Gate"],
    "inference.job": ["Job", "Moments", "Outcome"],
    "inference.laplace_smoother": ["NoModeError", "SearchError"],
    "inference.method": ["Unscented"],
    "inference.mixtures": ["Found"],
    "inference.predictive": ["Marginal"],
    "inference.recent": ["Recent"],
    "inference.series": ["Series"],
    "inference.skew": ["Skew"],
    "many.batch": ["Jobs", "Results"],
    "many.estimates": ["Estimates"],
    "many.quantities": ["Quantities", "Whole"],
    "model.gaussian": ["Gaussian", "SquareRoot"],
    "model.model": ["Model"],
    "model.parameters": ["Unknown"],
    "models.arima": ["ARIMA", "ARMA"],
    "models.attitude": ["Attitude"],
    "models.each": ["Each"],
    "models.effects": ["Effects", "Intercept"],
    "models.factors": ["Factors"],
    "models.general": ["Continuous", "Linear", "Nonlinear"],
    "models.motion": ["ConstantAcceleration", "ConstantVelocity", "CoordinatedTurn"],
    "models.structural": ["Cycle", "Level", "Regression", "Seasonal", "Trend"],
    "online.filter": ["Filter", "FixedLagSmoother"],
    "online.readings": ["LinearInnovation", "Reading"],
    "results.components": ["Component", "Components"],
    "results.deferred": ["DeferredEstimate"],
    "results.estimate": ["Estimate"],
    "results.quantities": ["Expected", "Innovation", "Quantity"],
    "results.text": ["Text"],
    "selection.choice": ["Choice", "Choices"],
    "selection.columns": ["ColumnQuantities", "SideBySide"],
    "selection.estimates": ["ChosenEstimate"],
    "selection.many": ["ChosenEstimates"],
    "tracking.bank": ["FilterBank"],
}
HOMES = {name: (f"kalman.{module}", name) for module, names in _CLASSES.items() for name in names}
"""For each name in pickles, the module that has the class today, and what it is called there."""
HOMES["Sites"] = "kalman.inference.laplace_smoother", "Approximation"
HOMES["_Many"] = "kalman.estimators.results", "ManyEstimates"
_NAMES = {home: name for name, home in HOMES.items()}


def class_named(name: str) -> Any:
    """Return the class that pickles know by that name."""
    if name not in HOMES:
        raise ValueError(f"this version of kalman has no class {name!r}. The pickle may be from a later one")
    module, attribute = HOMES[name]
    kind = getattr(importlib.import_module(module), attribute)
    if kind not in copyreg.dispatch_table:
        register_classes()
    return kind


def rebuild(name: str, *arguments: Any) -> Any:
    """Return a new object of one of the library's classes, for pickle to fill in. Pickles call this; you need not."""
    kind = class_named(name)
    return kind.__new__(kind, *arguments)


rebuild.__module__ = "kalman"


def _reduce(thing: Any) -> Any:
    """Return what pickle would have used, with a name in place of the class."""
    kind = type(thing)
    make, arguments, *state = thing.__reduce_ex__(2)
    arguments = arguments if make is kind else arguments[1:]  # An exception calls its class; all else passes it on.
    return rebuild, (_NAMES[kind.__module__, kind.__name__], *arguments), *state


def register_classes() -> None:
    """Have pickle use these names for the classes imported so far. A module that is imported late calls this."""
    for module, attribute in HOMES.values():
        if kind := getattr(sys.modules.get(module), attribute, None):
            copyreg.pickle(kind, _reduce)
