"""Turning a call's labelled inputs, and a model's own labelled tables, into arrays with a row for each row of y."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, floats
from ..model.model import Model
from ..model.parameters import original
from ..models import Regression
from .dates import are_timestamps, detect_timestamps
from .frames import numbers, row_values
from .labels import BY_POSITION, Labels, are_row_numbers, column_positions, is_default
from .regressors import labelled_table, regressor_names, regressor_positions

PER_COLUMN = ("R", "offset", "exposure", "trials", "scale")
"""The row keywords that have a value for each column of y."""
_SENSOR_DEFAULTS = {"offset": 0.0, "exposure": 1.0, "trials": 1.0}


def by_label(
    u: Any, rows: dict[str, Any], labels: Labels, width: int, model: Model | None, variants: Sequence[Model] = ()
) -> tuple[Any, dict[str, Any]]:
    """Return `u` and the row keywords, with the model's labelled tables among them, in the order of `labels`.

    The keywords serve the model's `variants` too, so those must agree with it on them.
    """
    own = _own_rows(model, labels, rows, width) if model else {}
    for other in (_own_rows(variant, labels, rows, width) for variant in variants):
        for name in own.keys() | other.keys():
            if not (name in own and name in other and np.array_equal(own[name], other[name], equal_nan=True)):
                raise ValueError(
                    f"{name} differs from one model to the next, so it cannot be matched to y by label. Give it "
                    f"exactly the index of a single series y, {BY_POSITION}"
                )
    return _aligned(u, "u", labels, model), {name: _aligned(v, name, labels, model) for name, v in rows.items()} | own


def _aligned(value: Any, name: str, labels: Labels, model: Model | None) -> Any:
    """Return `u` or a row keyword as an array if it is a pandas object, and otherwise as it is."""
    if not isinstance(value, pd.Series | pd.DataFrame):
        return value
    if name in PER_COLUMN and (each := _for_each_column(value, name, labels.columns)) is not None:
        return np.broadcast_to(each, (labels.length, len(each)))
    columns = None
    if value.ndim == 2 and name != "context":
        value = _indexed_by_its_times(value, labels, model if name == "X" else None)
    if value.ndim == 2 and name in PER_COLUMN:
        columns = column_positions(value.columns, labels.columns, name)
    elif value.ndim == 2 and name == "X" and model is not None:
        columns = regressor_positions(value.columns, model)
    elif value.ndim == 2 and name == "H" and model is not None and not model.unknowns:
        is_by_state = not value.columns.intersection(model.names).empty
        columns = column_positions(value.columns, model.names, name) if is_by_state else None
    return row_values(labels.aligned(value if columns is None else value.iloc[:, columns], name), name)


def _for_each_column(value: Any, name: str, columns: list[Any] | None) -> Array | None:
    """Return the values of a Series that is labelled by y's columns and not by its rows, or else None."""
    if value.ndim > 1 or not columns or len(columns) == 1 < len(value):
        return None
    if not all(isinstance(c, str | tuple) and c in value.index for c in columns):
        return None
    positions = column_positions(value.index, columns, name)
    return numbers(value if positions is None else value.iloc[positions], name)


def _indexed_by_its_times(table: Any, labels: Labels, regression: Model | None) -> Any:
    """If a table has its times and keys in columns, make those its index. `regression` is the model if it is `X=`."""
    if labels.times is None:
        return table
    keys, name = [key.name for key in labels.keys if key.name in table.columns], labels.times.name
    if regression is not None and name is not None and name in table.columns:
        is_regressor = any(str(name) in names for names in regressor_names(regression))
        return table if is_regressor else table.set_index([*keys, name])
    if not (are_timestamps(labels.times) and are_row_numbers(table.index)):
        return table
    dated = [label for label, column in table.items() if label not in keys and detect_timestamps(column) is not None]
    if len(dated) > 1 and name not in dated:
        raise ValueError(f"an input has timestamps in each of {dated}, so keep only those to match to y's times")
    return table.set_index([*keys, name if name in dated else dated[0]]) if dated else table


def _own_rows(model: Model, labels: Labels, given: dict[str, Any], width: int) -> dict[str, Array]:
    """Return, as row keywords, those of a model's labelled tables that are not already in the order of y.

    `given` has the keywords of the call, which take their place.
    """
    rows = {name: _sensor_table(model, name, labels, width) for name in _SENSOR_DEFAULTS if given.get(name) is None}
    if given.get("X") is None and given.get("H") is None and any(sensor.H is None for sensor in model.sensors):
        rows["X"] = _regressors(model, labels)
    return {name: table for name, table in rows.items() if table is not None}


def _own_positions(table: Any, name: str, labels: Labels) -> Any:
    """Return the row of a model's table for each row of y, or None if the model can use the table as it is."""
    if table is None or (is_default(table.index) and len(table) < labels.length):
        return None  # It may be meant for each of many series, or for each column. If not, inference refuses it.
    positions = labels.positions(table.index, f"the model's {name}")
    is_whole_series = not (labels.of_many or labels.of_forecast)
    return None if is_whole_series and np.array_equal(positions, np.arange(len(table))) else positions


def _regressors(model: Model, labels: Labels) -> Array | None:
    parts = [original(part) for part in model.dynamics.parts if part.regressors]
    each = [_own_positions(labelled_table(part), "X", labels) for part in parts]
    if all(positions is None for positions in each):
        return None
    blocks = []
    for part, positions in zip(parts, each, strict=True):
        if not isinstance(part, Regression) or isinstance(part.X, int):
            raise ValueError("some of the model's regressors have no table of their own, so pass them all as X=")
        blocks.append(_in_order(part.X, "X", labels) if positions is None else part.X[positions])
    return np.hstack(blocks)


def _in_order(table: Array, name: str, labels: Labels) -> Array:
    """Check a table that goes by position, beside another that goes by label."""
    if labels.of_forecast or len(table) != labels.length:
        raise ValueError(
            f"part of the model's {name} has {len(table)} rows and no labels that match these {labels.length} rows. "
            f"Label it as the rest is, or pass all of it as {name}="
        )
    return table


def _sensor_table(model: Model, name: str, labels: Labels, width: int) -> Array | None:
    """Return all the sensors' `offset`, `exposure` or `trials` side by side, if labels rearrange any of it."""
    tables = [(sensor.labels or {}).get(name) for sensor in model.sensors]
    if all(table is None for table in tables):
        return None
    widths = _sensor_widths(model, width)
    spans = itertools.pairwise(np.cumsum([0, *widths]))
    columns = [labels.columns and labels.columns[start:stop] for start, stop in spans]
    blocks = [_rearranged(table, name, labels, own) for table, own in zip(tables, columns, strict=True)]
    if all(block is None for block in blocks):
        return None
    each = zip(model.sensors, blocks, widths, strict=True)
    return np.hstack([_spread(sensor, block, name, labels, own_width) for sensor, block, own_width in each])


def _rearranged(table: Any, name: str, labels: Labels, columns: list[Any] | None) -> Array | None:
    """Return a sensor's table with y's rows and its own columns of y, or None if it can be used as it is."""
    if table is None:
        return None
    if (each := _for_each_column(table, name, columns)) is not None:
        return each[None]
    order = column_positions(table.columns, columns, f"the model's {name}") if table.ndim == 2 else None
    positions = _own_positions(table, name, labels)
    if order is None and positions is None:
        return None
    values = numbers(table if order is None else table.iloc[:, order], name).reshape(len(table), -1)
    return _in_order(values, name, labels) if positions is None else values[positions]


def _spread(sensor: Any, block: Array | None, name: str, labels: Labels, width: int) -> Array:
    """Return a sensor's values with a row for each row of y, and a column for each of its own."""
    if block is None:
        block = floats(getattr(sensor, name, _SENSOR_DEFAULTS[name]), f"{name}, beside one that is labelled,")
        if block.size > 1 and block.shape not in ((width,), (1, width)):
            block = _in_order(block.reshape(len(block), -1), name, labels)
    if block.ndim == 2 and block.shape[1] not in (1, width):
        raise ValueError(f"the model's {name} must have 1 or {width} columns, but has {block.shape[1]}")
    return np.broadcast_to(block, (labels.length, width))


def _sensor_widths(model: Model, total: int) -> list[int]:
    """Return how many columns of y each sensor has. The model may have unknowns, so it cannot be run to find out."""
    sensors = model.sensors
    if len(sensors) in (1, total):
        return [total // len(sensors)] * len(sensors)
    widths = [_declared_width(sensor) for sensor in sensors]
    rest = [sensor for sensor, width in zip(sensors, widths, strict=True) if not width]
    each = (total - sum(widths)) // max(len(rest), 1)  # Sensors with no H all see the natural signal.
    widths = [width or each for width in widths]
    if sum(widths) != total or min(widths) < 1 or (len(rest) > 1 and any(callable(sensor.H) for sensor in rest)):
        raise ValueError(
            f"it is not clear which of y's {total} columns each sensor has, so their labelled tables cannot be "
            "matched to y. Give the sensors arrays, or pass one table for all the columns by keyword"
        )
    return widths


def _declared_width(sensor: Any) -> int:
    """Return the number of elements that a sensor's H or R shows, or 0."""
    if sensor.H is not None and not callable(sensor.H):
        return (1, 1, *np.shape(getattr(sensor.H, "start", sensor.H)))[-2]
    return (0, *np.shape(getattr(sensor, "R", 0.0)))[-1]
