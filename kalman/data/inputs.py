"""Reading the arguments that all verbs share. pandas is imported only for tables and timestamps."""

import datetime
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..inference.series import UNIT_STEP, Series, row_value
from ..model.model import Model
from ..model.parameters import original
from ..models import Regression
from . import foreign
from .dataset import Data, Dataset, elapsed

TIME_ROUNDING, STEP_ROUNDING = 1e-15, 1e-9
"""Times such as 0.1 * arange(T) are even but for their own rounding, and even steps are much faster. Steps count as
even if they differ by no more than these shares of the largest time and of a step."""


def is_pandas(value: Any) -> bool:
    """Say whether a value is a Series or a DataFrame."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def has_row_for_each_time(value: Any, series: int, steps: Any) -> bool:
    """Say whether an input for many series is a pandas object, other than one with a column for each time."""
    if not is_pandas(value):
        return False
    # Named columns may also be times, so the shape decides unless there are as many series as times.
    return value.shape != (series, steps) or (series == steps and value.columns.inferred_type == "string")


def stamps_in(times: Any) -> Any:
    """Return times as a flat pandas index if they are dates, periods or durations, and otherwise None."""
    kind = getattr(getattr(times, "dtype", None), "kind", None)
    if kind in ("f", "i", "u"):
        return None
    if not hasattr(times, "to_numpy"):
        times = np.ravel(times)
        dates = datetime.date | datetime.timedelta | str
        if times.dtype.kind not in "mMU" and not (len(times) and isinstance(times[0], dates)) and kind != "O":
            return None
    from .dates import as_timestamps

    return as_timestamps(times, text=True)


def check_length(times: Any, rows: int) -> None:
    """Make sure that there is one time for each row."""
    if times.shape != (rows,):
        came = len(times) if times.ndim == 1 else f"shape {times.shape}"
        raise ValueError(f"times must have one entry for each of the {rows} rows, but has {came}")


def check_stamps(stamps: Any, rows: int) -> None:
    """Make sure that there is a timestamp for each row, and that they are in order."""
    check_length(stamps, rows)
    if stamps.is_monotonic_increasing and not (rows and stamps[:1].hasnans):
        return
    if stamps.hasnans:
        raise ValueError(f"times must not be missing, but row {int(stamps.isna().argmax())} is NaT")
    row = int(np.argmax(stamps[1:] < stamps[:-1])) + 1
    raise ValueError(
        f"times must not run backwards, but row {row} is {stamps[row]} after {stamps[row - 1]}. "
        "Sort the rows, or if they hold several series say which is which with by="
    )


def step_table(steps: Array) -> Array:
    """Return the steps between rows as `Series.dt`."""
    if not len(steps):
        return UNIT_STEP
    is_even = steps.strides == (0,) or steps.min() == steps.max()
    return np.full((1, 1), steps[0]) if is_even else np.append(0.0, steps)[:, None]


def numeric_steps(times: Array, rows: int) -> Array:
    """Return the step into each row, shape (T, 1), or (1, 1) if they are all alike."""
    check_length(times, rows)
    dt = np.zeros((rows, 1))
    with np.errstate(invalid="ignore"):
        np.subtract(times[1:], times[:-1], out=dt[1:, 0])
    if rows and not (dt.min() >= 0 and np.isfinite(times[0] + times[-1])):
        if not np.isfinite(times).all():
            row = int(np.isfinite(times).argmin())
            raise ValueError(f"times must be finite, but row {row} is {times[row]}")
        row = int((dt < 0).argmax())
        raise ValueError(f"times must not run backwards, but row {row} is {times[row]:g} after {times[row - 1]:g}")
    if rows > 2 and np.ptp(dt[1:]) <= min(TIME_ROUNDING * max(abs(times[0]), abs(times[-1])), STEP_ROUNDING * dt[1, 0]):
        return np.full((1, 1), (times[-1] - times[0]) / (rows - 1))
    return dt if rows > 1 else UNIT_STEP


def read(
    y: Any,
    times: Any,
    u: Any,
    rows: dict[str, Any],
    keep: bool = True,
    model: Model | None = None,
    variants: Sequence[Model] = (),
    index: Any = None,
    columns: list[Any] | None = None,
) -> Data:
    """Check one series. With `keep` it is copied, so that results can be worked out later whatever becomes of y.

    `variants` are as for `gather`. `index` and `columns` are those of the table that y came from.
    """
    y = floats(y, "y")
    if not 1 <= y.ndim <= 2:
        raise ValueError(f"y must have shape (T,), (T, m) or for many series (B, T, m), but has shape {y.shape}")
    flat = y.ndim == 1
    y = y[:, None] if flat else y
    series = Series(y.copy() if keep or (y.strides[1] != 8 and y.shape[1] > 1) else y, UNIT_STEP, None, {})
    data = Data(series, flat, model=model)
    if times is not None:
        set_times(data, times)
    if index is not None:
        data.labels, data.columns = index.copy(), columns
    elif times is not None and is_pandas(times):
        index = times.index
    y_has_labels = index is not None or data.stamps is not None or data.time_name is not None
    if not (u is not None or rows or y_has_labels):
        return data
    if has_labels(u, rows, [model, *variants] if y_has_labels else ()):
        from .alignment import by_label
        from .labels import Labels

        labels = Labels(len(y), index, times_index(data.stamps, data.times, data.time_name), columns=columns)
        u, rows = by_label(u, rows, labels, y.shape[1], model, variants)
    set_rows(series, u, rows)
    return data


def set_times(data: Data, times: Any) -> None:
    """Give a series its times, which are numbers or timestamps."""
    if isinstance(times, str):
        raise TypeError(f"times={times!r} names a column, so y must be a pandas DataFrame")
    data.time_name = getattr(times, "name", None)
    if (stamps := stamps_in(times)) is not None:
        from .timestamps import Timeline, choose_unit

        check_stamps(stamps, len(data.series))
        timeline = Timeline(stamps)
        data.stamps, data.labels, data.unit = stamps, stamps, choose_unit(timeline, data.model)
        data.series.dt = step_table(timeline.steps(data.unit or "s"))
        data.times = elapsed(data.series)
    else:
        data.times = np.array(floats(times, "times"))
        data.series.dt = numeric_steps(data.times, len(data.series))


def set_rows(series: Series, u: Any, rows: dict[str, Any]) -> None:
    """Give a series checked copies of its control and its row keywords, which go by position."""
    T = len(series.y)
    if u is not None:
        u = np.array(floats(u, "u"), order="C")
        if u.ndim not in (1, 2) or len(u) != T:
            raise ValueError(f"u must have shape ({T},) or ({T}, k), a row for each row of y, but has shape {u.shape}")
        series.u = u[:, None] if u.ndim == 1 else u
    series.rows = {name: row_value(name, value) for name, value in rows.items() if value is not None}
    for name, table in series.rows.items():
        if table.ndim and len(table) != T:
            raise ValueError(f"{name} must have an entry for each of the {T} rows, but has shape {table.shape}")


def has_labels(u: Any, rows: dict[str, Any], models: Sequence[Model | None]) -> bool:
    """Say whether the arguments of a call, or its models, hold a pandas object."""
    if "pandas" not in sys.modules:
        return False
    if is_pandas(u) or any(map(is_pandas, rows.values())):
        return True
    for model in filter(None, models):
        regressions = [part for part in map(original, model.dynamics.parts) if isinstance(part, Regression)]
        if any(getattr(part, "labels", None) for part in (*regressions, *model.sensors)):
            return True
    return False


def times_index(stamps: Any, times: Array | None, name: Any) -> Any:
    """Return the timestamps, or else the numeric times, as an index with that name; or None if there are neither."""
    import pandas as pd

    return stamps if stamps is not None or times is None else pd.Index(times, name=name)


def gather(
    y: Any,
    model: Model | None,
    times: Any,
    u: Any,
    by: Any,
    rows: dict[str, Any],
    keep: bool = True,
    variants: Sequence[Model] = (),
) -> Dataset:
    """Check one series or many. With no model, a unit for timestamps is chosen.

    A model's labelled tables may become row keywords, which override any model's own. So `variants` must have the other
    models that are to run on the data, if their tables could differ.
    """
    index = columns = None
    is_lone_array = type(y) is np.ndarray and times is None and u is None and not rows
    if not is_lone_array and foreign.has_any(y, times, u, by, *rows.values()):
        y, times, u, by, rows = foreign.arguments(y, times, u, by, rows)
    if type(y) is not np.ndarray and is_pandas(y):
        from . import frames, packing, places

        table, index = frames.unpack(y, times, u, by, rows, model), y.index
        places.check_order(table.columns, model)
        if table.by:
            return packing.from_table(table, index, model, variants)
        y, columns, times, u, rows, _ = table
    elif by is not None:
        raise TypeError(f"by= is for a long table, so y must be a pandas DataFrame or Series, not {type(y).__name__}")
    y = floats(y, "y")
    if y.ndim == 3:
        from . import packing

        return packing.from_array(y, times, u, rows, keep, model, variants)
    data = read(y, times, u, rows, keep, model, variants, index, columns)
    return Dataset([data], None, data.unit)
