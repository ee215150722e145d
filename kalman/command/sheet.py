"""From the bytes of a file to named columns of text. Rows are numbered as a spreadsheet numbers them."""

import codecs
import collections
import csv
import io
from collections.abc import Callable
from typing import Any

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..model.structure import distinct
from .cells import kind_of

Note = Callable[[str], None]
TOP = 100
"""The header is looked for in this many rows."""
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_NO_DELIMITER = "\x1f"


class NoData(ValueError):
    """The table has no values, or none yet."""


def encoding_of(data: bytes) -> str:
    """Name the encoding of some text."""
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    """Return what turns bytes into text, with any line end as a newline."""
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)


def decoded(data: bytes, encoding: str) -> str:
    """Return the text of a file."""
    text = decoder(encoding).decode(data, final=True)
    if "\0" in text:
        raise ValueError("the file is not text. Save a spreadsheet as CSV first, or name the text's --encoding")
    return text


def delimiter_of(text: str) -> str:
    """Find what separates the cells."""
    dialect = clevercsv.Sniffer().detect("\n".join(text[:50_000].splitlines()[:TOP]), delimiters=list(",;\t|"))
    return (dialect and dialect.delimiter) or _NO_DELIMITER


def _split(text: str, delimiter: str, first_row: int) -> tuple[Any, Any]:
    """Return all the cells in one array, and the offset in it of each row and of the end."""
    if '"' not in text and delimiter not in (" ", _NO_DELIMITER):  # With no quotes, plain splitting is right, and fast.
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        rows = pc.split_pattern(lines[:-1] if text[-1:] in ("\n", "") else lines, delimiter)
        return rows.flatten(), rows.offsets.to_numpy()
    cells, ends = list[str](), [0]
    lines = (line.lstrip(" ") for line in io.StringIO(text))
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            cells += row
            ends.append(len(cells))
    except csv.Error as error:
        raise ValueError(
            f"row {first_row - 1 + len(ends)} cannot be split into cells. Check its quotes ({error})"
        ) from None
    return pa.array(cells, pa.large_string()), np.array(ends)


def grid(text: str, delimiter: str, first_row: int = 1) -> pd.DataFrame:
    """Split lines that end in newlines into cells, trimmed. Those that a short row lacks are NA."""
    cells, offsets = _split(text, delimiter, first_row)
    cells = pc.utf8_trim_whitespace(cells)
    starts, widths = offsets[:-1], np.diff(offsets)
    columns = (cells.take(pa.array(starts + i, mask=widths <= i)) for i in range(widths.max(initial=0)))
    index = pd.RangeIndex(first_row, first_row + len(starts))
    return pd.DataFrame({i: pd.arrays.ArrowStringArray(column) for i, column in enumerate(columns)}, index)


def _usual(kinds: tuple[str, ...]) -> str:
    """Say what a column holds. A few words do not make it a column of words: they are faults to report."""
    counts = collections.Counter(kinds)
    typed = max(("number", "time"), key=counts.__getitem__)
    return typed if counts[typed] and 3 * counts[typed] >= counts["word"] else "word" if counts["word"] else "empty"


class Header:
    """Where the data of a file start, and what its columns are called and hold.

    Attributes:
        start: The first row of data.
        names: The name of each column that has a name or a value, by its position.
        kinds: What each holds, by name: "number", "time", "word" or "empty".
    """

    def __init__(self, cells: pd.DataFrame, note: Note) -> None:
        filled = cells.fillna("")
        filled = filled[(filled != "").any(axis=1)]
        rows = {row: tuple(values) for row, *values in filled.iloc[:TOP].itertuples()}
        kinds = {row: tuple(map(kind_of, values)) for row, values in rows.items()}
        usual = [_usual(column) for column in zip(*kinds.values(), strict=True)]
        data = [row for row, each in kinds.items() if _is_data(each, usual) and not _is_counting(rows[row])]
        if not data:
            raise NoData(
                f"the table {'has no rows of numbers. Check --delimiter' if len(rows) > 1 else 'has no rows of data'}"
            )
        above = {row: each for row, each in kinds.items() if row < data[0]}
        wordy = [row for row, each in above.items() if _is_wordy(each, usual) or _is_counting(rows[row])]
        row = _header_row([r for r in wordy if not rows[r][0].startswith("# ")] or wordy, kinds)
        is_units = len(usual) > 1 and row is not None and row + 1 in wordy and not _has_values(kinds[row + 1])
        self.start = next(iter(rows)) if row is None else row + 1 + is_units
        if skipped := [str(r) for r in rows if r < self.start and r != row]:
            note(f"skipped row {', '.join(skipped)}, above the data")
        titles = rows[row] if row else [""] * len(usual)
        body = filled.loc[self.start :]
        used = [i for i, title in enumerate(titles) if title or (body[i] != "").any()]
        self.names = dict(zip(used, distinct([titles[i] or f"column{i + 1}" for i in used]), strict=True))
        self.untitled = {name for i, name in self.names.items() if not titles[i]}
        self.width = int(cells.loc[row or data[0]].notna().sum())
        self.kinds = {name: _column_kind(body[i]) for i, name in self.names.items()}

    def body(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the named columns of the rows of data, without blank lines."""
        cells = cells.loc[self.start :]
        surplus = (cells.iloc[:, self.width :].fillna("") != "").any(axis=1)
        if surplus.any():
            raise ValueError(
                f"row {surplus.idxmax()} has more cells than the {self.width} of the table's first row. "
                "If the file has decimal commas, pass --delimiter ';'"
            )
        cells = cells.reindex(columns=range(self.width)).astype("string[pyarrow]")
        is_blank = cells[0].isna() | ((cells[0] == "") & cells[1].isna() if self.width > 1 else False)
        return cells.loc[~is_blank.to_numpy(bool), list(self.names)].fillna("").rename(columns=self.names)


def _column_kind(column: pd.Series) -> str:
    filled = column[column != ""]
    return _usual(tuple(map(kind_of, filled.iloc[:: 1 + len(filled) // TOP])))


def _is_data(kinds: tuple[str, ...], usual: list[str]) -> bool:
    """Say whether a row has, in the columns of numbers and times, some of those and nothing else."""
    typed = [
        kind == wanted
        for kind, wanted in zip(kinds, usual, strict=True)
        if wanted in ("number", "time") and kind != "empty"
    ]
    return bool(typed) and all(typed)


def _is_counting(row: tuple[str, ...]) -> bool:
    """Spot the header ",0,1" that pandas gives to a table with no names."""
    return len(row) > 1 and row == ("", *map(str, range(len(row) - 1)))


def _has_values(kinds: tuple[str, ...]) -> bool:
    return "number" in kinds or "time" in kinds


def _is_wordy(kinds: tuple[str, ...], usual: list[str]) -> bool:
    """Say whether a row has a word where the data have numbers or times, and does not start as they do."""
    words = (kind == "word" and wanted in ("number", "time") for kind, wanted in zip(kinds, usual, strict=True))
    return any(words) and not _has_values(kinds[:1])


def _header_row(wordy: list[int], kinds: dict[int, tuple[str, ...]]) -> int | None:
    """Pick the fullest of the rows above the data, preferring one of words alone, and then the last."""

    def merit(row: int) -> tuple[bool, int, int]:
        width = len(kinds[row]) - kinds[row].count("empty")
        return not _has_values(kinds[row]) and width > 1, width, row

    row = max(wordy, key=merit, default=None)
    # In a single column, a word right below another may be a fault in the first value, and so is left to be reported.
    while row is not None and len(kinds[row]) == 1 and row - 1 in wordy:
        row -= 1
    return row
