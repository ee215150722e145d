"""Doing something to each of many series, on all cores or on the user's executor."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from typing import Any

PATIENCE = 2.0
"""Seconds before a progress bar appears."""
BATCHES = 200
"""The most tasks that a call is split into."""
_WORTH_A_THREAD = 3e-4
"""Seconds. A shorter item is mostly Python, for which threads only contend."""
FIT_WORTH_A_THREAD, CHOICE_WORTH_A_THREAD = 2.5e-3, 4e-2
"""The same for a fit and for the choice of a model, which take much more Python to set up."""


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checked_executor(executor: Any) -> Any:
    """Return an executor, or None."""
    if executor is not None and (not hasattr(executor, "submit") or hasattr(executor, "get_executor")):
        raise TypeError(
            f"executor must be a concurrent.futures executor, such as Dask's client.get_executor(), not {executor!r}"
        )
    return executor


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _each(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [item if isinstance(item, Exception) else _attempt(function, item) for item in items]


def _cancel(futures: Any) -> None:
    for future in futures:
        if not future.done():
            future.cancel()


def _finished(
    function: Callable[[Any], Any], items: Sequence[Any], executor: Any, threads: bool | None, worth: float
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the position and the results of each batch, as it ends."""

    def batch(start: int, size: int) -> list[Any]:
        return [_attempt(items.__getitem__, i) for i in range(start, min(start + size, len(items)))]

    with ExitStack() as stack:
        done, size = 0, -(-len(items) // BATCHES)
        if executor is None:
            # Work here until two items in a row prove slow enough to share out. A few are not worth trying.
            workers = 1 if threads is False else cores()
            slow = 2 if threads or len(items) <= 4 * workers else 0
            while done < len(items) and (slow < 2 or workers == 1 or done == len(items) - 1):
                began = time.perf_counter()
                yield done, _each(function, batch(done, 1))
                done, slow = done + 1, slow + 1 if time.perf_counter() - began > worth else 0
            if done == len(items):
                return
            executor = stack.enter_context(ThreadPoolExecutor(workers, "kalman"))
        futures: dict[Any, int] = {}
        stack.callback(_cancel, futures)
        for start in range(done, len(items), size or 1):
            futures[executor.submit(partial(_each, function, batch(start, size)))] = start
        for future in as_completed(futures):
            results, start = _attempt(future.result), futures[future]
            yield start, [results] * min(size, len(items) - start) if isinstance(results, Exception) else results


def map_series(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    executor: Any = None,
    threads: bool | None = None,
    worth: float = _WORTH_A_THREAD,
) -> list[Any]:
    """Return `function(item)` for each item, or in its place the exception that it raised.

    Without an executor the work goes to threads that end with the call, so it is safe under the user's own threads and
    after a fork. With one that has worker processes, the function and the items must pickle. `threads` says
    whether threads pay, if that is known. Otherwise they are used for items that take longer than `worth` seconds.
    """
    results: list[Any] = [None] * len(items)
    began, done, bar = time.perf_counter(), 0, None
    with ExitStack() as stack:
        batches: Any = _finished(function, items, checked_executor(executor), threads, worth)
        stack.callback(batches.close)
        for start, batch in batches:
            results[start : start + len(batch)], done = batch, done + len(batch)
            if bar is not None:
                bar.update(len(batch))
            elif time.perf_counter() - began > PATIENCE and done < len(items) and sys.stderr:
                from tqdm import tqdm

                bar = stack.enter_context(tqdm(total=len(items), initial=done, leave=False, disable=None, unit=""))
    return results


def caller_level() -> int:
    """Return the stack level of the nearest caller that is not in this package."""
    frame: Any = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kalman."):
        frame, level = frame.f_back, level + 1
    return level


def failures(keys: list[Any], results: list[Any]) -> dict[Any, Exception]:
    """Return the errors among some results, by key."""
    return {key: result for key, result in zip(keys, results, strict=True) if isinstance(result, Exception)}


def report(errors: dict[Any, Exception], count: int) -> None:
    """Warn of the series that failed, by key. If they all did, raise the first one's error."""
    if not errors:
        return
    key, first = next(iter(errors.items()))
    if len(errors) == count:
        first.add_note(f"That was in series {key!r}, and no other series succeeded.")
        raise first
    shown = "; ".join(f"series {key!r}: {error}" for key, error in list(errors.items())[:3])
    more = f"; and {len(errors) - 3} more" if len(errors) > 3 else ""
    warnings.warn(
        f"{len(errors)} of {count} series failed, and their results are NaN: {shown}{more}", stacklevel=caller_level()
    )
