"""Results as comma-separated text."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array
from ..model.structure import distinct
from .layout import Table

Columns = list[tuple[str, Any]]
_FORMULA = r"^([=@\t\r]|[+-](?:\D|.*[^\d.]))"
"""What a spreadsheet would run. A plain signed number is not among it."""
_BATCH = 50_000


def labels(table: Table, with_clock: bool) -> Columns:
    """Return the columns that say which row is which."""
    keys = [(name, column.array) for name, column in table.keys.items()]
    return keys if table.times is None else [(table.times.name, spelled(table.times, with_clock)), *keys]


def spelled(times: Any, with_clock: bool) -> Any:
    """Return timestamps as ISO text, those with a zone in UTC. Numbers are left as they are."""
    if isinstance(times, pd.PeriodIndex | pd.TimedeltaIndex):
        return times.astype(str).str.removeprefix("0 days ")
    if not isinstance(times, pd.DatetimeIndex):
        return times
    stamps = times.tz_localize(None).to_numpy()
    units = ["s", "ms", "us", "ns"] if with_clock else ["D", "s", "ms", "us", "ns"]
    exact = next(coarse for unit in units if ((coarse := stamps.astype(f"M8[{unit}]")) == stamps).all())
    text = pc.replace_substring(pa.array(exact).cast(pa.string()), " ", "T")
    return pc.binary_join_element_wise(text, "Z", "") if times.tz else text


def bands(names: list[str], data: Array | None, mean: Array, std: Array, low: Array, high: Array) -> Columns:
    """Return each column of the data, followed by its estimate."""
    parts = {"": data, "_mean": mean, "_std": std, "_low": low, "_high": high}
    return [(name + end, part[:, i]) for i, name in enumerate(names) for end, part in parts.items() if part is not None]


def rejections(names: list[str], rejected: Array) -> Columns:
    """Return a column with 1 in each row where the gate left something out."""
    return [(f"{'_'.join(names)}_rejected", rejected.reshape(len(rejected), -1).any(axis=1).astype(int))]


def states(columns: list[str], names: list[str], mean: Array, std: Array) -> Columns:
    """Return each element of the state, followed by its standard deviation."""
    parts, prefix = {"": mean, "_std": std}, f"{columns[0]}_" if len(columns) == 1 else ""
    return [(prefix + name + end, part[:, i]) for i, name in enumerate(names) for end, part in parts.items()]


def cells(values: Any) -> Any:
    """Return a column as the text of its cells. Numbers keep every digit, and NaN is an empty cell."""
    column = pa.array(values, from_pandas=True)
    text = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).cast(pa.string()).fill_null("")
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    text = pc.replace_substring_regex(text, _FORMULA, r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)


def write(file: BinaryIO, columns: Columns, header: bool = True) -> None:
    """Write columns of one length, and flush them."""
    if header:
        file.write(",".join(cells(distinct([str(name) for name, _ in columns])).to_pylist()).encode() + b"\n")

    def lines(start: int) -> Any:
        rows = pc.binary_join_element_wise(*(cells(values[start : start + _BATCH]) for _, values in columns), ",")
        return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for text in pool.map(lines, range(0, len(columns[0][1]), _BATCH)):
            file.write(text)
            file.write(b"\n")
    file.flush()
