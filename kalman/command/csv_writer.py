"""Named columns as comma-separated text. Numbers keep every digit, and NaN is an empty cell."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..model.dynamics import distinct
from ..results.tables import Columns
from .output import iso_times

_FORMULA = r"^([=@\t\r]|[+-](?:\D|.*[^\d.]))"
"""What a spreadsheet would run. A plain signed number is not among it."""
_ROWS_PER_THREAD = 50_000


def _lines(columns: list[Any]) -> Any:
    arrays, quoting = [pa.array(values, from_pandas=True) for values in columns], "none"
    for i, array in enumerate(arrays):
        if array.type in (pa.string(), pa.large_string()):
            arrays[i] = pc.replace_substring_regex(array, _FORMULA, r"'\1")
            if pc.any(pc.match_substring_regex(array, '[",;\t\r\n]')).as_py():
                quoting = "needed"  # pyarrow then quotes all text.
    text, options = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.table(arrays, names=[""] * len(arrays)), text, options)
    return text.getvalue()


def write(file: BinaryIO, columns: Columns, with_clock: bool, header: bool = True) -> None:
    """Write columns of one length, and flush them. `with_clock` keeps the time of day even at midnight."""
    columns = [(name, iso_times(values, with_clock)) for name, values in columns]
    if header:
        file.write(_lines([[name] for name in distinct([str(name) for name, _ in columns])]))
    starts = range(0, len(columns[0][1]), _ROWS_PER_THREAD)
    batches = ([values[start : start + _ROWS_PER_THREAD] for _, values in columns] for start in starts)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        file.writelines(pool.map(_lines, batches))
    file.flush()
