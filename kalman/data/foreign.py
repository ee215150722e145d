"""The door for polars, Arrow and xarray. Their tables become pandas objects here, and nothing further in knows them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

_LIBRARIES = ("polars", "pyarrow", "narwhals", "xarray")


def _library(kind: type) -> str | None:
    """Return which of those libraries a class comes from, if any. None of them is imported to find out."""
    roots = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((root for root in roots if root in _LIBRARIES), None)


library_of: Callable[[type], str | None] = functools.lru_cache(maxsize=256)(_library)


def has_any(*values: Any) -> bool:
    """Say whether any of a call's arguments needs converting."""
    return any(map(library_of, map(type, values)))


def arguments(y: Any, times: Any, u: Any, by: Any, rows: dict[str, Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    """Return the arguments of a verb, in the same order, as pandas objects or arrays."""
    given, library = {"times": times, "u": u, "by": by} | rows, library_of(type(y))
    keys = _names_in(by)
    if library == "xarray":
        from . import cubes

        y, given = cubes.observations(y, given, keys, _names_in(*given.values()))
    elif library:
        y = _from_narwhals(y)
    lacks_index = bool(library) and _has_row_numbers(y)
    for name, value in given.items():
        given[name] = _keyword(value, name, keys, has_table=hasattr(y, "iloc"))
        if hasattr(y, "iloc") and _has_row_numbers(given[name]) and (lacks_index or given[name] is not value):
            given[name] = _by_position(given[name], name, y, times)
    return y, given.pop("times"), given.pop("u"), given.pop("by"), given


def of_forecast(
    times: Any, u: Any, rows: dict[str, Any], keys: Sequence[Any] | None
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the arguments of a forecast likewise. `keys` has the names in `by=`, or is None for an array of series."""
    given = {name: _keyword(value, name, keys) for name, value in ({"times": times, "u": u} | rows).items()}
    return given.pop("times"), given.pop("u"), given


def _names_in(*values: Any) -> list[str]:
    """Return the columns that some arguments name."""
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [name for names in lists for name in names if isinstance(name, str)]


def _has_row_numbers(value: Any) -> bool:
    return hasattr(value, "iloc") and value.index.name is None and value.index.dtype.kind in "iu"


def _keyword(value: Any, name: str, keys: Sequence[Any] | None, has_table: bool = False) -> Any:
    """Convert an argument other than y. Times become an index, lest they lend an array y their row numbers."""
    if not (library := library_of(type(value))):
        return value
    import pandas as pd

    if library == "xarray":
        from . import cubes

        value = cubes.keyword(value, keys)
    else:
        value = _from_narwhals(value)
    return (
        pd.Index(value) if name == "times" and not has_table and _has_row_numbers(value) and value.ndim == 1 else value
    )


def _by_position(table: Any, name: str, y: Any, times: Any) -> Any:
    """Return an input of which one side had no index, so that the row numbers it was given decide nothing."""
    from .dates import detect_timestamps

    columns = table.items() if table.ndim == 2 else ()
    if any(label in _names_in(times) or detect_timestamps(column) is not None for label, column in columns):
        return table.reset_index(drop=True)  # It is matched by its times.
    if len(table) != len(y):
        raise ValueError(f"{name} has no times to match it by, so it needs y's {len(y)} rows, but has {len(table)}")
    return table.set_axis(y.index)


def _from_narwhals(value: Any) -> Any:
    """Return a polars or Arrow table, or one column of it, as a DataFrame or a Series."""
    import narwhals.stable.v2 as nw
    import pyarrow as pa

    if isinstance(value, pa.RecordBatch | pa.Array):  # narwhals takes only their chunked forms.
        value = pa.chunked_array([value]) if isinstance(value, pa.Array) else pa.table(value)
    table = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if isinstance(table, nw.DataFrame):
        return table.to_pandas()
    if not isinstance(table, nw.Series):
        return value
    if table.dtype.is_nested():  # Each row holds a vector or a matrix.
        return table.to_list()
    return table.to_frame().to_pandas().iloc[:, 0].rename(table.name or None)  # Alone, Arrow's loses its time zone.
