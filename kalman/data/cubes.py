"""Laying out xarray's DataArrays and Datasets, whose dimensions come in any order, with a row for each time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .dates import detect_timestamps


def observations(y: Any, given: dict[str, Any], keys: list[str], named: list[str]) -> tuple[Any, dict[str, Any]]:
    """Return y as a table, or as an array of shape (B, T, m), and the call's other arguments to go with it.

    `keys` has the names in `by=`, and `named` those in any argument.
    """
    if not isinstance(y, xr.DataArray | xr.Dataset) or not y.dims:
        return y, given
    times = given["times"]
    time = _time_dimension(y, times if isinstance(times, str) else getattr(times, "name", None), keys)
    given = {name: v.transpose(time, ...) if time in getattr(v, "dims", ()) else v for name, v in given.items()}
    if times is None and isinstance(y.indexes.get(time), xr.CFTimeIndex):
        raise ValueError(f"y's {time!r} is in a cftime calendar. Use y.convert_calendar('standard'), or pass times=")
    if isinstance(y, xr.DataArray) and y.ndim == 3 and given["by"] is None:
        series, columns = (dim for dim in y.dims if dim != time)
        y = y.transpose(series, time, columns)
        if times is None or isinstance(times, str):
            times = y[times] if times else next((y[name] for name in _clocks(y, time)), None)
        given = {name: _beside(value, y, series) for name, value in (given | {"times": times}).items()}
        return y.to_numpy(), given
    if not keys:
        y = y.transpose(time, ...)
        given = {name: _beside(value, y, None) for name, value in given.items()}
    return _table(y, time, keys, named, needs_times=times is None), given


def keyword(value: Any, keys: Sequence[Any] | None) -> Any:
    """Return any other argument as a table, or as an array if it has a matrix for each row.

    `keys` is None beside an array of series, where a dimension before the time is that of the series.
    """
    if not isinstance(value, xr.DataArray | xr.Dataset):
        return value
    is_matrix = isinstance(value, xr.DataArray) and value.ndim == 2
    if keys is None and is_matrix and _time_dimension(value, None, ()) == value.dims[1]:
        return value.to_numpy()
    keys = keys or ()
    if isinstance(value, xr.DataArray) and (not value.ndim or len(set(value.dims) - {*keys}) > 2):
        return value.to_numpy()[()]
    return _table(value, _time_dimension(value, None, keys), keys, [], needs_times=True)


def _clocks(cube: Any, dim: Any) -> list[Any]:
    """Return the names of the coordinates that have timestamps along a dimension. Its own index comes before others."""
    along = {name: each.to_index() for name, each in cube.coords.items() if each.dims == (dim,)}
    found = [n for n, each in along.items() if isinstance(each, xr.CFTimeIndex) or detect_timestamps(each) is not None]
    return [dim] if dim in found else found


def _flat(array: Any, dims: list[Any]) -> Any:
    """Return the values with the last of those dimensions running fastest. Timestamps keep their time zone."""
    if len(dims) == array.ndim == 1 and array.dtype.kind in "MO":
        return array.variable.to_index().array
    return array.transpose(*dims).to_numpy().ravel()


def _time_dimension(cube: Any, times: Any, keys: Sequence[Any]) -> Any:
    """Return the dimension that `times=` names, or that has timestamps or is called time, or else an array's own."""
    dims = [dim for dim in cube.dims if dim not in keys] or list(cube.dims)
    if times in cube.coords and cube[times].ndim == 1:
        return cube[times].dims[0]
    dated = [dim for dim in dims if _clocks(cube, dim)]
    dated = [dim for dim in dated if _clocks(cube, dim) == [dim]] or dated
    if len(dated) > 1:
        raise ValueError(f"there are timestamps along each of {dated}, so pick one as times=")
    return dated[0] if dated else "time" if "time" in dims else dims[len(dims) == 3]


def _beside(value: Any, y: Any, series: Any) -> Any:
    """Return a DataArray that no table can hold as an array, in the order of y's dimensions and labels."""
    if not isinstance(value, xr.DataArray) or not (series in value.dims or value.ndim > 2):
        return value
    shared = [dim for dim in y.dims if dim in value.dims]
    for dim in shared:
        if dim in y.indexes and dim in value.indexes and not y.indexes[dim].equals(value.indexes[dim]):
            if len(lacking := y.indexes[dim].difference(value.indexes[dim])):
                raise ValueError(f"{value.name or 'an input'} lacks y's {dim} {lacking[0]}")
            value = value.sel({dim: y.indexes[dim]})
    if series in value.dims and y.dims[1] not in value.dims:
        value, shared = value.expand_dims({y.dims[1]: y.shape[1]}), [series, y.dims[1], *shared[1:]]
    return value.transpose(*shared, ...).to_numpy()


def _table(cube: Any, time: Any, keys: Sequence[Any], named: list[str], needs_times: bool) -> Any:
    """Return a table with a row for each key and time, and a column for each variable or each entry of a dimension.

    Other coordinates describe the data, so they become columns only if they are `named` or are the times.
    """
    rows = [*(dim for dim in cube.dims if dim in keys and dim != time), time]
    others = [dim for dim in cube.dims if dim not in rows]
    if len(others) > isinstance(cube, xr.DataArray):
        raise ValueError(
            f"the dimensions {others} beside {time!r} do not fit into one table. "
            "Name those that tell series apart in by=, or select one entry of each"
        )
    bare, indexes = cube.reset_coords(drop=True), [cube.get_index(dim) for dim in rows]
    index = pd.MultiIndex.from_product(indexes) if len(rows) > 1 else indexes[0]
    if isinstance(cube, xr.Dataset):
        table = bare.to_dataframe(rows)[list(cube.data_vars)]
    elif others:
        flat = _flat(bare, rows + others).reshape(-1, cube.sizes[others[0]])
        table = pd.DataFrame(flat, index, cube.get_index(others[0]).rename(None))
    else:
        table = pd.Series(_flat(bare, rows), index, name=cube.name)
    if rows == [time] and time not in cube.indexes:
        table = table.reset_index(drop=True)
    clocks = [name for name in _clocks(cube, time) if name not in table.index.names] if needs_times else []
    if len(clocks) == 1:
        levels = [*map(table.index.get_level_values, rows[:-1]), _column(cube, clocks.pop(), rows)]
        table = table.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])
    wanted = [name for name in named + clocks if name in cube.coords and name not in table.index.names]
    return pd.DataFrame(table).assign(**{name: _column(cube, name, rows) for name in wanted}) if wanted else table


def _column(cube: Any, name: Any, rows: list[Any]) -> pd.Index:
    """Return a coordinate's value for each row of a table whose rows run through those dimensions."""
    own = [dim for dim in rows if dim in cube[name].dims]
    if len(own) < cube[name].ndim:
        raise ValueError(f"{name!r} must lie along {rows}, but has the dimensions {list(cube[name].dims)}")
    places = np.arange(cube[name].size).reshape([cube.sizes[dim] if dim in own else 1 for dim in rows])
    places = np.broadcast_to(places, [cube.sizes[dim] for dim in rows])
    return pd.Index(_flat(cube[name], own)[places.ravel()], name=name)
