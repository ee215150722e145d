"""Starts from the data for the parts whose likelihood has several peaks, put in order by that likelihood."""

import contextlib
import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference import passes
from ..inference.job import Job
from ..inference.series import Series
from ..model.model import Model
from ..model.parameters import original
from ..models import ARIMA, ARMA, Each, Factors
from .arma_starts import arma_starts
from .factor_starts import factor_starts
from .likelihood import loglik_of
from .parameterised import Guesses, ParameterisedModel

MOST_STARTS = 5
"""Each start costs about as much as the first search."""
HOPELESS, HOPELESS_FACTORS = 4.0, 40.0
"""A start this far below the best in log-likelihood does not climb past it. Those of factors have further to climb."""
ENOUGH_SERIES = 20
"""Of many series, the longest are enough to start from."""
LONGEST_GAP = 20
"""Rows that are on average more steps apart than this say little about single steps, so they are not spread out."""


def _share(model: Model, series: Series, position: int) -> Array:
    """Return what y leaves for one part to explain, on the scale of the link, with a row for each step."""
    job = Job(model, series, True)
    measurement = job.measurement
    if series.y.shape[1] != measurement.m:
        raise ValueError("y has the wrong number of columns")
    y = measurement.implied_signal(series.y, series.rows)
    if len(model.dynamics.parts) > 1:
        others = passes.run(job, ("state",)).outputs["state"].mean.copy()
        others[:, measurement.structure.parts[position].span] = 0.0
        y -= (measurement.design(series.rows) @ np.nan_to_num(others)[:, :, None])[:, :, 0]
    if series.dt.tolist() == [[1.0]]:
        return y
    steps = np.cumsum(np.broadcast_to(series.dt[:, 0], len(y))[1:]).round()
    if not len(steps) or steps[-1] > LONGEST_GAP * len(y):
        return y
    spread = np.full((int(steps[-1]) + 1, y.shape[1]), np.nan)
    spread[np.append(0, steps).astype(int)] = y
    return spread


def _starts(part: Any, shares: list[Array]) -> list[dict[str, Any]]:
    """Return values for the fields of a part, the most promising first."""
    if isinstance(part, Factors):
        y = np.vstack(shares)
        return factor_starts(part, y) if y.shape[1] == len(part.loadings) else []
    if not isinstance(part, Each):
        return arma_starts(part, [y[:, 0] for y in shares])
    if shares[0].shape[1] % part.columns:
        return []
    blocks = zip(*(np.hsplit(y, part.columns) for y in shares), strict=True)
    each = [_starts(copy, list(own)) for copy, own in zip(part.copies, blocks, strict=True)]
    if not all(each):
        return []
    rounds = [[own[min(k, len(own) - 1)] for own in each] for k in range(max(map(len, each)))]
    starts = [{name: np.array([own[name] for own in copies]) for name in copies[0]} for copies in rounds]
    return [start | {"q": np.diag(start["q"])} if part.correlated and "q" in start else start for start in starts]


def _placed(parameterised: ParameterisedModel, numbers: Array, values: dict[str, Any]) -> Array:
    """Return the numbers with some replaced, by key. Single coefficients and bounded numbers keep the user's start."""
    numbers = numbers.copy()
    for parameter in parameterised.free:
        value = values.get(parameter.key)
        is_open = parameter.low <= 0 and parameter.high == math.inf and parameter.kind not in ("real", "correlation")
        if value is not None and is_open and np.size(value) == parameterised.fixed[parameter.key].size:
            numbers[parameter.span] = np.ravel(value)[parameter.indices]
    return numbers


def _loglik(parameterised: ParameterisedModel, numbers: Array, data: list[Series]) -> float:
    with contextlib.suppress(ValueError, ArithmeticError):
        value = loglik_of(parameterised.model(numbers), None, data)
        return value if math.isfinite(value) else -math.inf
    return -math.inf


@np.errstate(all="ignore")
def guesses(parameterised: ParameterisedModel, plain: Array, data: list[Series]) -> Guesses:
    """Improve on some plain numbers, part by part. Return no starts if no part has a way to."""
    labels = [
        label
        for label, part in parameterised.components.items()
        if isinstance(original(part), ARMA | ARIMA | Factors) and any(p.label == label for p in parameterised.free)
    ]
    if not labels:
        return Guesses([], {})
    data, model = sorted(data, key=len)[-ENOUGH_SERIES:], parameterised.model(plain)
    best, sizes = plain, {}
    others: list[Array] = []
    for label in labels:
        part, found = model.components[label], []
        # Whatever is wrong with the data, the search will say.
        with contextlib.suppress(ValueError, ArithmeticError):
            found = _starts(part, [_share(model, series, list(model.components).index(label)) for series in data])
        if not found:
            continue
        keyed = [{f"{label}.{name}": x for name, x in own.items()} | {"observation.R": own.get("R")} for own in found]
        starts = [_placed(parameterised, best, values) for values in keyed]
        if "size" in found[0]:
            sizes[f"{label}.loadings"] = np.ravel(found[0]["size"])
        if len(starts) > 1:
            heights = np.array([_loglik(parameterised, numbers, data) for numbers in starts])
            lowest = heights.max() - (HOPELESS_FACTORS if "size" in found[0] else HOPELESS)
            starts = [starts[k] for k in np.argsort(-heights, kind="stable") if heights[k] >= lowest]
        best, others = starts[0], others + starts[1:MOST_STARTS]
    starts = [best, *others]
    # Where other noises may take a part's place, the peak may be far from any that the part has alone.
    if any(p.is_variance and p.label not in labels for p in parameterised.free) and not sizes:
        starts.append(plain)
    return Guesses(starts if best is not plain else [], sizes)
