"""Saving and loading, as versioned JSON that holds no code. docs/reference/file-format.md describes the format."""

import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .encoding import MOST_DEPTH, decode, encode
from .files import replacing

VERSION = 2
MOST_BYTES = 512 * 2**20
MOST_VALUES = 1_000_000
"""Numbers, lists and objects in the JSON itself. A long array is one string, so real files stay far below this."""

_KINDS = (
    "Model",
    "Gaussian",
    "Fit",
    "Fits",
    "Filter",
    "FixedLagSmoother",
    "FilterBank",
    "MultipleModels",
    "ChangeDetector",
)


def save(thing: Any, path: str | os.PathLike[str]) -> None:
    """Store a model, a Gaussian, a fit or a running filter. An existing file is replaced only by a complete one.

    Raises:
        TypeError: If it holds a function or a class of your own. Those can be pickled.
    """
    if isinstance(thing, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes (thing, path), but was given ({type(thing).__name__}, {type(path).__name__})")
    content = encode(thing, type(thing).__name__)
    if not _is_whole(content):
        raise TypeError(f"thing must be a {', '.join(_KINDS[:-1])} or {_KINDS[-1]}, not {type(thing).__name__}")
    text = json.dumps({"format": "kalman", "version": VERSION, "content": content}, indent=1, allow_nan=False)
    data = text.encode() + b"\n"
    _check_size(len(data), [data])
    with replacing(path) as file:
        file.write(data)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` stored. No code in the file can run, and a filter carries on exactly where it stopped.

    Raises:
        ValueError: If the file is damaged, is beyond the limits on size, or was not written by `save`.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            _check_size(os.fstat(file.fileno()).st_size, iter(lambda: file.read(2**20), b""))
            file.seek(0)
            return _read(json.load(file))
        except RecursionError:
            cause = f"it is nested more than {MOST_DEPTH} deep"
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            cause = f"it is not JSON, or is cut short or damaged ({error})"
        except KeyError as error:
            cause = f"it is damaged: {error} is missing"
        except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, MemoryError) as error:
            cause = f"{error!s:.500}"
    raise ValueError(f"cannot load {os.fspath(path)}: {cause}")


def _is_whole(content: Any) -> bool:
    return isinstance(content, dict) and content.get("type") in _KINDS


def _check_size(size: int, chunks: Iterable[bytes]) -> None:
    """Refuse what is too large before it is parsed, while it has cost no memory."""
    values = seen = 0
    for chunk in chunks:
        values, seen = values + sum(map(chunk.count, b",[{")), seen + len(chunk)
        if max(size, seen) > MOST_BYTES:
            raise ValueError(f"a saved file may have at most {MOST_BYTES >> 20} MiB, and this has more")
        if values > MOST_VALUES:
            raise ValueError(f"a saved file may have at most {MOST_VALUES:,} JSON values, and this has more")
        if seen == len(chunk) and b'"kalman"' not in chunk and size > seen:
            raise ValueError("it was not written by kalman.save")


def _read(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != "kalman":
        raise ValueError("it was not written by kalman.save")
    if (version := document["version"]) not in range(1, VERSION + 1):
        raise ValueError(f"it has format version {version!r:.20}, and this kalman reads versions 1 to {VERSION}")
    if not _is_whole(document["content"]):
        raise ValueError(f"its content is none of {', '.join(_KINDS)}")
    with np.errstate(all="ignore"):
        return decode(document["content"], version)
