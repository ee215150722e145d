"""Keeping compiled code on disk, in numba's own files, so that each machine compiles it once."""

import functools
import hashlib
import sys
from collections.abc import Callable
from importlib import resources
from typing import Any

from . import internals
from .views import CHECKED

CORE = (__package__, "kalman.kernels", "kalman.inference.kernels")
"""The packages whose kernels and structs any other may use."""


@functools.cache
def fingerprint(package: str) -> str:
    """Hash the sources that a package's compiled code may call: its own, and the core's.

    numba notices edits to a function's own file only. With this in its name, a cached function can never hold the old
    body of one that it calls. A frozen application has no sources, and numba goes by its executable.
    """
    packages = [] if getattr(sys, "frozen", False) else sorted({package, *CORE})
    files = [file for name in packages for file in resources.files(name).iterdir()]
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources) + bytes(CHECKED)).hexdigest()[:12]


@functools.cache
def announce() -> None:
    """Tell someone at a terminal what they are waiting for, once."""
    if sys.stderr and sys.stderr.isatty():
        print("kalman: compiling on first use. `kalman compile` does it all in advance.", file=sys.stderr, flush=True)


def load_or_compile(function: Any, signature: Any, options: dict[str, Any], prepare: Callable[[], None]) -> Any:
    """Return numba's result of compiling a function. `prepare` is called first, if that has to be done now."""
    with internals.compiler_lock:
        if (cached := internals.load(function, signature)) is not None:
            return cached
        announce()
        prepare()
        return internals.compile_and_store(function, signature, options)
