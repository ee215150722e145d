"""Reading dates, periods and durations, however they are given, into pandas indexes."""

import re
from typing import Any

import numpy as np
import pandas as pd

_ISO_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])($|-\d\d)")
"""How text must begin to be taken for a date unasked. pandas would also read a code such as "1234" as a year."""


def are_timestamps(index: Any) -> bool:
    """Say whether something is an index of dates, periods or durations."""
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def as_timestamps(values: Any, text: bool = False) -> Any:
    """Return an index of dates, periods or durations, or None if the values are not such. `text` admits ISO dates."""
    index = values if isinstance(values, pd.Index) else pd.Index(values, copy=True)
    if are_timestamps(index):
        return index
    if index.dtype.kind in "fiub" or isinstance(index, pd.MultiIndex):
        return None
    kind = pd.api.types.infer_dtype(np.asarray(index.dropna(), object))
    if kind == "timedelta":
        return pd.TimedeltaIndex(index)
    if kind not in ("date", "datetime", "datetime64") and not (text and kind == "string"):
        return None
    try:
        # Text has only offsets from UTC, which differ across a clock change.
        has_offset = kind == "string" and any(pd.Timestamp(end).tzinfo for end in index.dropna()[[0, -1]])
        return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=has_offset))
    except ValueError as error:
        reason = str(error).partition(" You might")[0]
        raise ValueError(f"times must be numbers, timestamps in one time zone or ISO dates: {reason}") from None


def detect_timestamps(values: Any) -> Any:
    """Return an index or a column as timestamps, if it holds them or ISO dates as a file reader leaves them."""
    if values.dtype.kind in "fiub" or not len(values) or isinstance(values, pd.MultiIndex):
        return None
    first = values.array[0]
    is_text = isinstance(first, str)
    return None if is_text and not _ISO_DATE.match(first) else as_timestamps(values, is_text)


def as_durations(dt: Any) -> Any:
    """Return one duration or several, such as "6h" or a Timedelta, as an array; or None if they are numbers."""
    values = np.ravel(dt)
    if values.dtype.kind in "fiub" or (len(values) and isinstance(values[0], int | float) and values.dtype == object):
        return None
    try:
        return pd.to_timedelta(values).to_numpy()
    except ValueError as error:
        raise ValueError(f'dt must be a number or a duration such as "6h": {error}') from None
