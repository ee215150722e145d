"""Latitudes and longitudes among the columns of a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..model.model import Model
from ..observe import LatLon

_NAME = re.compile(
    r"(?P<owner>(gps|gnss|geo|fix|loc|location|pos|position|coord|coords|coordinate|decimal|start|end|raw)*)"
    r"((?P<latitude>lat|latitude)|lon|lng|long|longitude)"
    r"(decimal|dec|degrees|degree|deg|dd|wgs84|gps)*(?(latitude)(north|n)?|(east|e)?)"
)
"""A name in lower case, less its punctuation. It has no other word: `lat_error` and `accel_long` are no places."""


def named_pairs(names: Sequence[Any]) -> list[list[int]]:
    """Return the positions of each latitude and its longitude, by their names alone."""
    found: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for position, name in enumerate(names):
        if match := _NAME.fullmatch(re.sub(r"[\W_º]", "", str(name).casefold())):
            found[match["owner"]][match["latitude"] is None].append(position)
    return [lat + lon for lat, lon in found.values() if len(lat) == len(lon) == 1]


def check_order(names: Sequence[Any] | None, model: Model | None) -> None:
    """Refuse columns whose names say that a `LatLon` would take a longitude for its latitude."""
    wanted = sum(isinstance(sensor, LatLon) for sensor in model.sensors) if model else 0
    pairs = named_pairs(names) if names and wanted else []
    swapped = [(lat, lon) for lat, lon in pairs if lon < lat]
    if names and swapped and len(pairs) - len(swapped) < wanted:
        lat, lon = (names[position] for position in swapped[0])
        raise ValueError(
            f"LatLon takes the latitude first, but y has {lon!r} before {lat!r}. Pass y[[{lat!r}, {lon!r}]]"
        )
