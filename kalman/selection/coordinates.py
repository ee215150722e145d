"""Which columns of a table are the latitude and the longitude of something that moves."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array

_NAME = re.compile(
    r"(?P<owner>(gps|gnss|geo|fix|loc|location|pos|position|coord|coords|coordinate|decimal|start|end|raw)*)"
    r"((?P<latitude>lat|latitude)|lon|lng|long|longitude)"
    r"(decimal|dec|degrees|degree|deg|dd|wgs84|gps)*(?(latitude)(north|n)?|(east|e)?)"
)
"""A name in lower case, less its punctuation. It has no other word: `lat_error` and `accel_long` are no places."""
LIMITS = (90, 360)
"""Of a latitude and a longitude, in degrees."""


def named_pairs(names: Sequence[Any]) -> list[list[int]]:
    """Return the positions of each latitude and its longitude, by their names alone."""
    found: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for position, name in enumerate(names):
        if match := _NAME.fullmatch(re.sub(r"[\W_º]", "", str(name).casefold())):
            found[match["owner"]][match["latitude"] is None].append(position)
    return [lat + lon for lat, lon in found.values() if len(lat) == len(lon) == 1]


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
