"""Which columns of a table are the latitude and the longitude of something that moves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.places import named_pairs

LIMITS = (90, 360)
"""Of a latitude and a longitude, in degrees."""


def complete_fixes(fixes: Array) -> Array:
    """Return the rows that have both coordinates."""
    return fixes[~np.isnan(fixes).any(axis=1)]


def _is_track(each: list[Array]) -> bool:
    """Say whether the fixes of some series are in range, and move. Those of a fixed station only label its rows."""
    if any((np.abs(fixes) > LIMITS).any() for fixes in each):
        return False
    return any((fixes != fixes[:1]).any() for fixes in map(complete_fixes, each))


def grouped(width: int, pairs: list[list[int]]) -> list[list[int]]:
    """Return the positions of all the columns, with each pair where its first column is and the rest alone."""
    alone = [[i] for i in range(width) if not any(i in pair for pair in pairs)]
    return sorted(pairs + alone, key=min)


def column_groups(names: Sequence[Any] | None, each: list[Array]) -> list[list[int]]:
    """Return the columns of some series that share a model: a track's latitude and longitude, and any other alone."""
    tracks = [pair for pair in named_pairs(names or ()) if _is_track([y[:, pair] for y in each])]
    return grouped(each[0].shape[1], tracks)
