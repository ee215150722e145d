"""One series of data, as inference takes it."""

import contextlib
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array, floats

SIZES = ("exposure", "trials", "scale")
"""The keywords that set a family's size."""
ROW_KEYWORDS = ("R", "H", "X", "offset", *SIZES, "context", "Q")
UNIT_STEP = np.ones((1, 1))


@dataclass
class Series:
    """Observations, and all else that changes from row to row.

    Attributes:
        y: Shape (T, m), with NaN where an element is missing.
        dt: The step into each row, shape (T, 1); or (1, 1) if they are all alike.
        u: The control, shape (T, k), or None.
        rows: The values of the keywords in `ROW_KEYWORDS`, each a scalar or with a leading axis of T.
        jumps: The standard deviations of extra noise that enters each row, shape (T, n), or None.
        original: If some sensors have transformed y, what it was before. Otherwise None.
    """

    y: Array
    dt: Array = field(default_factory=lambda: UNIT_STEP)
    u: Array | None = None
    rows: dict[str, Any] = field(default_factory=dict)
    jumps: Array | None = None
    original: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, span: slice) -> "Series":
        def cut(table: Any) -> Any:
            return table[span] if np.ndim(table) else table

        dt = self.dt if len(self.dt) == 1 else self.dt[span]
        rows = {name: cut(table) for name, table in self.rows.items()}
        return Series(self.y[span], dt, cut(self.u), rows, cut(self.jumps), cut(self.original))


def has_sizes(rows: dict[str, Any]) -> bool:
    """Say whether some keywords set any family's size."""
    return not rows.keys().isdisjoint(SIZES)


def row_value(name: str, value: Any) -> Any:
    """Return a copy of the value of a row keyword, as an array. A context may hold any objects."""
    if name not in ROW_KEYWORDS:
        raise TypeError(f"unexpected keyword {name!r}. What may change from row to row is {', '.join(ROW_KEYWORDS)}")
    if name != "context":
        return np.array(floats(value, name), order="C")
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.dtype.kind in "iub" and not np.ma.is_masked(value):  # They may be indices.
            return np.array(array, bool if array.dtype.kind == "b" else np.int64, order="C")
        if array.dtype != object or not all(item is None or isinstance(item, numbers.Integral) for item in array.flat):
            return np.array(floats(value, name), order="C")
    objects = np.empty(len(value), object)
    for t, item in enumerate(value):
        objects[t] = item
    return objects


def one_row(rows: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of a single step as tables of one row. Those that are None are left out."""
    return {name: row_value(name, [value]) for name, value in rows.items() if value is not None}
