"""Columns of text as numbers and keys. A column is a Series of text, named, and indexed by the rows of its file."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pandas as pd

MISSING = ["", "-", ".", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "None"]

_GROUPING = "'’ "
NUMBER = {
    mark: rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
"""The pattern of a number, by its decimal mark."""


def refuse(column: pd.Series, bad: Any, fault: str) -> NoReturn:
    """Raise an error about the first cell that `bad` marks."""
    row = column.index[np.argmax(bad)]
    raise ValueError(f"row {row}, column {column.name!r}: {column[row]!r:.60} {fault}")


def _ascii(column: pd.Series) -> pd.Series:
    """Spell digits, spaces and minus signs in ASCII."""
    if column.str.contains("[^ -~]").any():
        return column.str.normalize("NFKC").str.replace("−", "-").astype(column.dtype)
    return column


def decimal_mark(columns: Iterable[pd.Series], delimiter: str) -> str | None:
    """Find the decimal mark from the numbers that can be read in one way only, if there are any."""
    votes, doubts = {".": 0, ",": 0}, []
    for column in map(_ascii, columns):
        if delimiter != ";" and not column.str.contains(",", regex=False).any():
            votes["."] += delimiter == "," and bool(column.str.contains(".", regex=False).any())
            continue
        point, comma = (column.str.fullmatch(NUMBER[mark]).to_numpy(bool) for mark in ".,")
        votes["."] += (point & ~comma).sum()
        votes[","] += (comma & ~point).sum()
        if (either := point & comma & column.str.contains("[.,]").to_numpy(bool)).any():
            doubts.append((column, either))
    if doubts and not any(votes.values()):
        refuse(*doubts[0], "may have a decimal mark or a mark between thousands. Pass --decimal . or --decimal ,")
    return "," if votes[","] > votes["."] else "." if votes["."] else None


def numbers(column: pd.Series, mark: str) -> pd.Series:
    """Read a column of numbers, with NaN for what is missing."""
    text, absent = _ascii(column), column.isin(MISSING).to_numpy(bool)
    if (bad := ~absent & ~text.str.fullmatch(NUMBER[mark]).to_numpy(bool)).any():
        hint = "" if mark == "." else " with a decimal comma"
        refuse(column, bad, f"is not a number{hint}. Correct it, or leave the cell empty if the value is missing")
    if mark == "," or text.str.contains(f"[,{_GROUPING}]").any():
        text = text.str.replace(f"[{_GROUPING}{',' if mark == '.' else '.'}]", "", regex=True).str.replace(",", ".")
    values = text.mask(absent).astype("double[pyarrow]").to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        refuse(column, np.isinf(values), "is too large a number")
    return pd.Series(values, column.index, name=column.name)


def keys(column: pd.Series) -> pd.Series:
    """Read the keys of series, with 1.0 as 1, and an accent that is stored apart from its letter joined to it."""
    if apart := [key for key in column.unique() if not unicodedata.is_normalized("NFC", key)]:
        column = column.replace({key: unicodedata.normalize("NFC", key) for key in apart})
    return column.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)  # A third zero may be that of a thousand.


def check_keys(column: pd.Series, spellings: dict[Any, str]) -> None:
    """Refuse keys such as 07 beside 7. `spellings` remembers how each number was first written in each column."""
    for key in column.unique():
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", key):
            first = spellings.setdefault((column.name, Decimal(key.replace(",", "."))), key)
            if key != first:
                advice = "Write them alike if they are one series, and otherwise put a letter before one"
                refuse(column, column == key, f"is the same number as the key {first!r}. {advice}")
