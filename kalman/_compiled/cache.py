"""Keeping compiled code on disk, in numba's own files, so that each machine compiles it once."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import numba
from numba.core import caching, config
from numba.core.registry import cpu_target

from .views import CHECKED

_jit: Any = numba.jit  # Its type hints leave out what is used here.
_config: Any = config


@functools.cache
def fingerprint(package: str) -> str:
    """Hash the sources that a package's compiled code may call: its own, and the core's.

    numba notices edits to a function's own file only. With this in its name, a cached function can never hold the old
    body of one that it calls. A frozen application has no sources, and numba goes by its executable.
    """
    packages = [] if getattr(sys, "frozen", False) else sorted({package, __package__, "kalman.kernels"})
    files = [file for name in packages for file in resources.files(name).iterdir()]
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources) + bytes(CHECKED)).hexdigest()[:12]


def _read_only(name: str) -> Any:
    """Return one of numba's ways to find a cache, less its demand to write there. Older versions keep them private."""
    locator = getattr(caching, name, None) or getattr(caching, "_" + name)
    return type(name, (locator,), {"ensure_cache_path": lambda self: None})


class _Installed(caching.FunctionCache):
    """The cache that an installation has, even if another user filled it."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [_read_only("UserProvidedCacheLocator"), _read_only("InTreeCacheLocator")]


def _load(kind: type, function: Any, signature: Any) -> Any:
    """Return what a cache has, or None. `load_overload` would first import all that numba can compile."""
    try:
        cache = kind(function)
    except (RuntimeError, OSError):  # There is no such place.
        return None
    try:
        return cache._load_overload(signature, cpu_target.target_context)
    except Exception:  # A file was cut short, as by a full disk. Unpickling it can raise nearly anything.
        with contextlib.suppress(OSError):
            cache.flush()
        return None


@functools.cache
def announce() -> None:
    """Tell someone at a terminal what they are waiting for, once."""
    if sys.stderr and sys.stderr.isatty():
        print("kalman: compiling on first use. `kalman compile` does it all in advance.", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _compiler_on() -> Iterator[None]:
    """NUMBA_DISABLE_JIT lets users debug their own functions. Kernels have no meaning as plain Python."""
    was_off, _config.DISABLE_JIT = _config.DISABLE_JIT, False
    try:
        yield
    finally:
        _config.DISABLE_JIT = was_off


def load_or_compile(function: Any, signature: Any, options: dict[str, Any], prepare: Callable[[], None]) -> Any:
    """Return numba's result of compiling a function. `prepare` is called first, if that has to be done now."""
    for kind in (_Installed, caching.FunctionCache):
        if (cached := _load(kind, function, signature)) is not None:
            return cached
    announce()
    with _compiler_on():
        prepare()
        try:
            dispatcher = _jit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):  # Nowhere to write a cache.
            dispatcher = _jit(signature, **options)(function)
    return next(iter(dispatcher.overloads.values()))
