"""Parquet files. Their columns are spelled as text, which loses no digit, and then get their roles as a CSV's do."""

import contextlib
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa

from ..data.dates import as_timestamps
from ..data.labels import are_row_numbers
from ..model.dynamics import distinct
from ..results.tables import Columns
from .csv_reader import TEXT
from .header import NoData, Schema, column_kind


def is_named(path: str | None) -> bool:
    """Say whether a file's name is that of a Parquet file."""
    return Path(path or "").suffix.lower() in (".parquet", ".pq")


def read(data: bytes) -> tuple[Schema, pd.DataFrame]:
    """Return what the columns hold, and their cells, in rows that are numbered from 1."""
    try:
        frame = pd.read_parquet(pa.BufferReader(data), dtype_backend="numpy_nullable")
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the file cannot be read as Parquet: {error}") from None
    frame = frame.reset_index(drop=are_row_numbers(frame.index), allow_duplicates=True)
    if frame.empty:
        raise NoData("the table has no rows of data")
    names = distinct([str(name) for name in frame.columns])
    schema, body = Schema(1, dict(enumerate(names)), {}), {}
    for name, (_, column) in zip(names, frame.set_axis(frame.index + 1).items(), strict=True):
        column = column.astype(object).convert_dtypes() if column.dtype == "category" else column
        if (stamps := as_timestamps(column)) is not None:
            schema.stamps[name] = stamps.rename(name)
            column = pd.Series(stamps.tz_convert(None) if getattr(stamps, "tz", None) else stamps, column.index)
        text, kind = _spelled(column)
        body[name] = text = text.astype(TEXT).mask(column.isna(), "")
        # Text may spell times, but numbers that were stored as text are labels, such as postcodes.
        kind = kind or ("time" if name in schema.stamps or column_kind(text) == "time" else "word")
        schema.kinds[name], schema.types[name] = "empty" if column.isna().all() else kind, column.dtype
    return schema, pd.DataFrame(body)


def _spelled(column: pd.Series) -> tuple[pd.Series, str | None]:
    """Return a column as text, and its kind if it holds numbers."""
    held = pd.api.types.infer_dtype(column)
    if held not in ("integer", "boolean", "floating", "decimal"):
        return column.map(repr) if held == "bytes" else column.astype(str), None
    exact = pa.array(column.astype({"integer": column.dtype, "boolean": "Int8"}.get(held, "Float64")))
    return pd.Series(exact.cast(pa.string()), column.index, TEXT), "flag" if held == "boolean" else "number"


def write(file: BinaryIO, columns: Columns, label_types: dict[str, Any]) -> None:
    """Write columns with their types. Times and keys that came as integers, by `label_types`, are so again."""
    import pyarrow.parquet

    arrays = []
    for name, values in columns:
        # Only pandas would read a period, so each is written as its start.
        array = pa.array(values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values, from_pandas=True)
        if pd.api.types.is_integer_dtype(label_types.get(name)) and not pa.types.is_temporal(array.type):
            with contextlib.suppress(pa.ArrowInvalid):  # A forecast's steps may be fractions.
                array = array.cast(pa.int64())
        arrays.append(array)
    pyarrow.parquet.write_table(pa.table(arrays, names=distinct([str(name) for name, _ in columns])), file)
