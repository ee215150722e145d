"""Results as named columns, and errors in terms of the file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array
from ..results.tables import Columns
from .table import Table


def located(error: Exception, names: list[str], row: int | None) -> ValueError:
    """Return the library's error with the names of its columns, and with its row in the file if that is known."""
    columns = f"column {', '.join(map(repr, names))}"
    return ValueError(
        f"{columns}: {error}" if row is None else f"row {row}, {columns}: {getattr(error, 'cause', error)}"
    )


@contextlib.contextmanager
def locating(names: list[str], rows: Any) -> Iterator[None]:
    """Have errors name the columns, and count rows as the file does."""
    try:
        yield
    except ValueError as error:
        position = getattr(error, "row", None)
        raise located(error, names, None if rows is None or position is None else rows[position]) from None


def labels(table: Table) -> Columns:
    """Return the columns that say which row is which."""
    keys = [(name, column.array) for name, column in table.keys.items()]
    return keys if table.times is None else [(table.times.name, table.times), *keys]


def in_order(values: list[str], each: list[tuple[list[str], Columns, Columns]]) -> Columns:
    """Put results in the order of the table's values.

    Each group of values has its names, as many columns for each of those, and some more that follow the last of them.
    """
    blocks: dict[str, Columns] = {}
    for names, own, more in each:
        width = len(own) // len(names)
        blocks |= {name: own[i * width : (i + 1) * width] for i, name in enumerate(names)}
        blocks[max(names, key=values.index)] += more
    return [column for name in values for column in blocks[name]]


def iso_times(times: Any, with_clock: bool) -> Any:
    """Return timestamps as ISO text, those with a zone in UTC. Other columns are left as they are."""
    if isinstance(times, pd.PeriodIndex | pd.TimedeltaIndex):
        return times.astype(str).str.removeprefix("0 days ")
    if not isinstance(times, pd.DatetimeIndex):
        return times
    stamps = (times.tz_convert(None) if times.tz else times).to_numpy()
    units = ["s", "ms", "us", "ns"] if with_clock else ["D", "s", "ms", "us", "ns"]
    exact = next(coarse for unit in units if ((coarse := stamps.astype(f"M8[{unit}]")) == stamps).all())
    text = pc.replace_substring(pa.array(exact).cast(pa.string()), " ", "T")
    return pc.binary_join_element_wise(text, "Z", "") if times.tz else text


def time_texts(times: Any, with_clock: bool) -> list[str]:
    """Return times as they are written."""
    return pa.array(iso_times(times, with_clock)).cast(pa.string()).to_pylist()


def states(columns: list[str], names: list[str], mean: Array, std: Array) -> Columns:
    """Return each element of the state, followed by its standard deviation."""
    parts, prefix = {"": mean, "_std": std}, f"{columns[0]}_" if len(columns) == 1 else ""
    return [(prefix + name + end, part[:, i]) for i, name in enumerate(names) for end, part in parts.items()]
