"""From bytes to a grid of cells. Its rows are numbered as a spreadsheet numbers them."""

import codecs
import csv
import io
import statistics
from typing import Any

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.csv

SAMPLE_ROWS = 100
"""The delimiter, the header and what a column holds are judged from this many rows."""
TEXT = "string[pyarrow]"
_SAMPLE_CHARACTERS = 50_000
"""CleverCSV is slow, so it sees no more than this of very long rows."""
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_NO_DELIMITER = "\x1f"


def decoder_for(data: bytes, encoding: str | None) -> io.IncrementalNewlineDecoder:
    """Return what turns bytes like these into text, with any line end as a newline."""
    encoding = encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding or "utf-8")("replace"), translate=True)


def decode(decoder: io.IncrementalNewlineDecoder, data: bytes, is_last: bool) -> str:
    """Return the text of the next bytes."""
    text = decoder.decode(data, final=is_last)
    if "\0" in text:
        raise ValueError(
            "the file is not text. Save a spreadsheet as CSV first, "
            "end a Parquet file's name in .parquet, or name the text's --encoding"
        )
    return text


def _sample(text: str) -> list[str]:
    return text[:_SAMPLE_CHARACTERS].splitlines()[:SAMPLE_ROWS]


def delimiter_of(text: str) -> str:
    """Find what separates the cells."""
    dialect = clevercsv.Sniffer().detect("\n".join(_sample(text)), delimiters=list(",;\t|"))
    return (dialect and dialect.delimiter) or _NO_DELIMITER


def _trimmed(grid: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({i: column.str.strip() for i, (_, column) in enumerate(grid.items())}, grid.index)


def read_lines(text: str, delimiter: str, first_row: int = 1) -> pd.DataFrame:
    """Split lines into cells with the csv module. The cells that a short row lacks are NA."""
    rows: list[list[str]] = []
    lines = (line.lstrip(" ") for line in io.StringIO(text))
    try:
        rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(
            f"row {first_row + len(rows)} cannot be split into cells. Check its quotes ({error})"
        ) from None
    return _trimmed(pd.DataFrame(rows, range(first_row, first_row + len(rows)), dtype=object).astype(TEXT))


def read_file(text: str, delimiter: str) -> pd.DataFrame:
    """Give what `read_lines` gives, but with pyarrow for the rows of the usual width, which is faster."""
    width = statistics.mode([line.count(delimiter) + 1 for line in _sample(text)] or [1])
    # pyarrow would let an open quote swallow the rows below it, and take a run of spaces for empty cells.
    if '"' in text or delimiter == " " or not delimiter.isascii() or width == 1:
        return read_lines(text, delimiter)
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = row.text + "\n"
        return "skip"

    # pyarrow does not count empty lines, so each gets a space. Two passes reach all of those that follow one another.
    data = (" " + text).replace("\n\n", "\n \n").replace("\n\n", "\n \n").encode()
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # With threads, rows have no numbers.
        pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    rows = pd.RangeIndex(1, 1 + len(table) + len(ragged)).difference(list(ragged))
    grid = _trimmed(table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")).set_axis(rows))
    return pd.concat([grid, read_lines("".join(ragged.values()), delimiter).set_axis(list(ragged))]).sort_index()
