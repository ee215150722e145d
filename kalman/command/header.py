"""Telling the data in a grid of cells from the titles, header, units and totals around them."""

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..model.dynamics import distinct
from . import cells, times
from .csv_reader import SAMPLE_ROWS, TEXT

Note = Callable[[str], None]
WORDS_PER_VALUE = 3
"""A column of numbers or times may have this many words to each. They are faults to report, not a column of text."""
_AMOUNT = re.compile(r"\(?[^\w\s]{0,2} ?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?(?: ?[^\d\s]{1,4})?|[+-]?inf")
"""Takes in such as $5 and 3 kg, so that a column of them is reported and not passed over as text."""
_TOTAL = re.compile(r"(grand )?(total|sum|summe|mean|average)s?:?", re.IGNORECASE)


class NoData(ValueError):
    """The table has no values, or none yet."""


def _cell_kind(cell: str) -> str:
    if cell in cells.MISSING:
        return "empty"
    if any(re.fullmatch(pattern, cell) for pattern in cells.NUMBER.values()):
        return "number"
    return "time" if times.formats_of(cell) else "number" if _AMOUNT.fullmatch(cell) else "word"


def _usual_kind(kinds: tuple[str, ...]) -> str:
    counts = collections.Counter(kinds)
    typed = max(("number", "time"), key=counts.__getitem__)
    if counts["word"] > WORDS_PER_VALUE * counts[typed]:
        return "word"
    return typed if counts[typed] else "empty"


@dataclass
class Schema:
    """Where the data of a file start, and what its columns are called and hold.

    Attributes:
        start: The first row of data.
        names: The name of each column that has a name or a value, by its position.
        kinds: What each holds, by name: "number", "time", "word" or "empty", or in a typed file "flag".
        untitled: The names that were made up.
        types: The type of each column, if the file has types.
        stamps: The columns that such a file holds as timestamps, each as an index.
    """

    start: int
    names: dict[int, str]
    kinds: dict[str, str]
    untitled: set[str] = field(default_factory=set)
    types: dict[str, Any] = field(default_factory=dict)
    stamps: dict[str, Any] = field(default_factory=dict)


class Header(Schema):
    """The schema of a text file, as its cells show it."""

    def __init__(self, grid: pd.DataFrame, note: Note) -> None:
        filled = grid.fillna("")
        filled = filled[(filled != "").any(axis=1)]
        rows = {row: tuple(values) for row, *values in filled.iloc[:SAMPLE_ROWS].itertuples()}
        kinds = {row: tuple(map(_cell_kind, values)) for row, values in rows.items()}
        usual = [_usual_kind(column) for column in zip(*kinds.values(), strict=True)]
        data = [row for row, each in kinds.items() if _is_data(each, usual) and not _is_counting(rows[row])]
        if not data:
            raise NoData(
                f"the table {'has no rows of numbers. Check --delimiter' if len(rows) > 1 else 'has no rows of data'}"
            )
        above = {row: each for row, each in kinds.items() if row < data[0]}
        wordy = [row for row, each in above.items() if _is_wordy(each, usual) or _is_counting(rows[row])]
        row = _header_row([r for r in wordy if not rows[r][0].startswith("# ")] or wordy, kinds)
        is_units = len(usual) > 1 and row is not None and row + 1 in wordy and not _has_values(kinds[row + 1])
        start = next(iter(rows)) if row is None else row + 1 + is_units
        if skipped := [str(r) for r in rows if r < start and r != row]:
            note(f"skipped row {', '.join(skipped)}, above the data")
        titles = rows[row] if row else [""] * len(usual)
        body = filled.loc[start:]
        used = [i for i, title in enumerate(titles) if title or (body[i] != "").any()]
        names = dict(zip(used, distinct([titles[i] or f"column{i + 1}" for i in used]), strict=True))
        self.width = int(grid.loc[row or data[0]].notna().sum())
        untitled = {name for i, name in names.items() if not titles[i]}
        super().__init__(start, names, {name: column_kind(body[i]) for i, name in names.items()}, untitled)

    def body(self, grid: pd.DataFrame) -> pd.DataFrame:
        """Return the named columns of the rows of data, without blank lines."""
        grid = grid.loc[self.start :]
        surplus = (grid.iloc[:, self.width :].fillna("") != "").any(axis=1)
        if surplus.any():
            raise ValueError(
                f"row {surplus.idxmax()} has more cells than the {self.width} of the table's first row. "
                "If the file has decimal commas, pass --delimiter ';'"
            )
        grid = grid.reindex(columns=range(self.width)).astype(TEXT)
        is_blank = grid[0].isna() | ((grid[0] == "") & grid[1].isna() if self.width > 1 else False)
        return grid.loc[~is_blank.to_numpy(bool), list(self.names)].fillna("").rename(columns=self.names)


def column_kind(column: pd.Series) -> str:
    """Return what a column of text mostly holds."""
    filled = column[column != ""]
    return _usual_kind(tuple(map(_cell_kind, filled.iloc[:: 1 + len(filled) // SAMPLE_ROWS])))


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


def without_footer(body: pd.DataFrame, note: Note) -> pd.DataFrame:
    """Drop empty rows from the end, and a row of totals."""
    filled = np.flatnonzero((body != "").any(axis=1))
    body = body.iloc[: filled.max(initial=0) + 1]
    if len(body) > 1 and any(_TOTAL.fullmatch(last) and last != before for before, last in body.iloc[-2:].T.to_numpy()):
        note(f"skipped row {body.index[-1]}, which holds totals")
        return body.iloc[:-1]
    return body
