"""A model's labelled tables as plain values, and back."""

from typing import Any

import numpy as np

from ..arrays import floats

HALF = 2**32
"""A timestamp has 64 bits and a saved array's numbers hold 53, so each is stored as its two halves."""


def table_members(table: Any, where: str) -> dict[str, Any]:
    """Return the numbers of a Series or DataFrame, and each level of its labels."""
    axes = [[_level_members(axis.get_level_values(i), where) for i in range(axis.nlevels)] for axis in table.axes]
    return {"values": floats(table, where), "axes": axes}


def table_from_members(values: Any, axes: Any) -> Any:
    """Return what `table_members` was given. Timestamps with a zone come back in UTC, and match as they did."""
    import pandas as pd

    levels = [[_level(**level) for level in axis] for axis in axes]
    indexes = [pd.MultiIndex.from_arrays(each) if len(each) > 1 else each[0] for each in levels]
    return (pd.Series if len(indexes) == 1 else pd.DataFrame)(values, *indexes)


def _level_members(level: Any, where: str) -> dict[str, Any]:
    """Labels are kept in arrays, so that a long index does not count against the limit on a file's values."""
    from ..data.dates import as_timestamps

    codes, distinct = level.factorize(use_na_sentinel=False)
    if (stamps := as_timestamps(level)) is not None:
        integers, dtype = stamps.asi8, (stamps.tz_convert("UTC") if getattr(stamps, "tz", None) else stamps).dtype
    elif level.dtype.kind in "iu" and not level.hasnans:
        integers, dtype = level.to_numpy(np.int64), "int64"
    elif all(isinstance(label, str | int | float | None) for label in distinct.tolist()):
        return {"name": level.name, "codes": codes, "labels": distinct.tolist()}
    else:
        raise TypeError(f"{where} cannot be saved: its labels must be numbers, text or timestamps. Use pickle")
    return {"name": level.name, "dtype": str(dtype), "halves": np.stack(np.divmod(integers, HALF))}


def _level(name: Any, codes: Any = None, labels: Any = None, dtype: Any = None, halves: Any = None) -> Any:
    import pandas as pd

    name = tuple(name) if isinstance(name, list) else name
    if dtype is None:
        return pd.Index(labels, name=name)[codes.astype(np.int64)]
    high, low = halves.astype(np.int64)
    integers, dtype = high * HALF + low, pd.api.types.pandas_dtype(dtype)
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex.from_ordinals(integers, freq=dtype.freq, name=name)
    return pd.Index(integers, name=name).astype(dtype)
