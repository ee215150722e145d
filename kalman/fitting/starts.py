"""Typical sizes for the unknowns, worked out from the data so that a search is the same in any units."""

import numpy as np

from ..arrays import Array
from ..data.steps import usual_step_of
from ..inference.measurement import Measurement
from ..inference.series import Series
from ..inference.system import system_of
from ..model.dynamics import checked_transition
from ..model.gaussian import SquareRoot
from ..model.model import Model
from .guesses import guesses
from .parameterised import STABLE_KINDS, ParameterisedModel

SENSOR_SHARE = 0.25
"""Of the variance of y's changes. A sensor's noise counts twice in a change, so it starts by explaining half."""
PROCESS_SHARE = 0.05
"""The same for each process noise. A model may have many, and most prove small."""
TYPICAL_R = 10.0
"""A negative binomial's start: rates that scatter by about a third."""


def _roughness(columns: list[Array]) -> float:
    """Return the variance of the changes between one value and the next, or else whatever size the values have."""
    seen = [column[np.isfinite(column)] for column in columns]
    changes, values = np.concatenate([np.diff(column) for column in seen]), np.concatenate(seen)
    return float((len(changes) and changes.var()) or (len(values) and np.mean(values**2)) or 1.0)


def _signal_roughness(measurement: Measurement, data: list[Series]) -> Array:
    """Return the roughness of each column of y, on the scale of its link."""
    roughness = np.ones(measurement.m)
    for family, span in zip(measurement.families, measurement.spans, strict=True):
        for i in range(span.start, min(span.stop, data[0].y.shape[1])):
            columns = [series.y[:, i] for series in data]
            if family.link == "log":
                columns = [np.log(column[column >= 0] + 0.5 * family.discrete) for column in columns]
            if family.link != "logit":
                roughness[i] = _roughness(columns) / (100 if family.is_own else 1)
    return roughness


def _matching_variance(F: Array, Q: Array, H: Array, roughness: Array, prior: Array) -> float:
    """Return the multiple of Q that would explain all the roughness of some column, as soon as it shows in one."""
    moved = np.diag(Q) > 1e-13 * np.diag(Q).max()  # The rest is rounding error.
    Q = Q * np.outer(moved, moved)
    # Through a function H, all that says how large the state's changes may be is the prior.
    fallback = prior[moved] / np.diag(Q)[moved] / 100
    for _ in range(len(F)):
        effect = np.mean((H @ Q) * H, axis=0).sum(axis=1) / roughness
        if effect.max() > 0:
            return float(1 / effect.max())
        Q = F @ Q @ F.T
    return float(fallback[fallback > 0].min()) if fallback.any() else 1.0


def _layout(model: Model, series: Series) -> tuple[Measurement, dict[str, slice], Array]:
    """Return the measurement model, each sensor's columns of y by its label, and the variances of the first state."""
    system = system_of(model)
    structure, measurement = system.structure, system.measurement(series.rows, series.y.shape[1])
    columns = dict(zip(list(model.components)[len(structure.parts) :], measurement.spans, strict=True))
    return measurement, columns, (SquareRoot.unpacked(system.start).factor ** 2).sum(axis=0)


def largest_counts(parameterised: ParameterisedModel, data: list[Series]) -> dict[str, float]:
    """Return for each unknown r of a negative binomial the largest count that its sensor saw."""
    largest = {}
    for key in (key for key, kind in parameterised.kinds.items() if kind == "dispersion"):
        columns = _layout(parameterised.model(parameterised.initial(1.0)), data[0])[1][key.rpartition(".")[0]]
        counts = np.concatenate([series.y[:, columns].ravel() for series in data])
        largest[key] = float(counts[np.isfinite(counts)].max(initial=0.0))
    return largest


def _plain(parameterised: ParameterisedModel, data: list[Series]) -> Array:
    """Return the user's starts, except that variances are matched to the data."""
    numbers = parameterised.initial(0.0)
    wanted = [p for p in parameterised.free if p.is_variance or (p.start is None and p.kind not in STABLE_KINDS)]
    if not wanted:
        return numbers
    noiseless, dt, series = parameterised.model(numbers), usual_step_of(data), max(data, key=len)
    measurement, columns, prior = _layout(noiseless, series)
    roughness, (F, Q) = _signal_roughness(measurement, data), measurement.structure.last_transition(dt)
    H = np.where(np.isnan(H := measurement.design(series.rows)), 0.0, H)
    found = numbers.copy()
    for parameter in wanted:
        label = parameter.label
        for k, index in enumerate(parameter.indices, parameter.span.start):
            if not parameter.on_diagonal[k - parameter.span.start]:
                continue
            if parameter.kind == "loadings":
                count = parameterised.fixed[parameter.key].shape[-1]
                row, column = divmod(index, count)
                found[k] = np.sqrt(SENSOR_SHARE * roughness[row % len(roughness)]) / (1 + (row != column))
            elif label in columns:
                own = roughness[columns[label]]
                size = own[index % len(own)] if parameterised.fixed[parameter.key].ndim else own.mean()
                sizes = {"dispersion": TYPICAL_R, "positive": 2 / size, "scale": np.sqrt(SENSOR_SHARE * size)}
                found[k] = sizes.get(parameter.kind, SENSOR_SHARE * size)
            else:
                probe = numbers.copy()
                probe[k] = 1.0
                part, change = measurement.structure.parts[list(parameterised.components).index(label)], 0 * Q
                probed = checked_transition(parameterised.component(label, probe).sized(part.n), dt)[1]
                change[part.span, part.span] = probed.reshape(-1, part.n, part.n)[-1] - Q[part.span, part.span]
                found[k] = PROCESS_SHARE * _matching_variance(F, change, H, roughness, prior)
    return found


def typical(parameterised: ParameterisedModel, data: list[Series]) -> Array:
    """Return the numbers that the data suggest a search should start from. Any others are left in `.guesses`."""
    plain = _plain(parameterised, data)
    parameterised.guesses = guesses(parameterised, plain, data)
    return (parameterised.guesses.starts or [plain])[0]
