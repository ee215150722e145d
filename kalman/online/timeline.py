"""Readings that have absolute times, and may come late.

Each recent reading is kept with a checkpoint of the filter just before it. A late one takes the filter back to its
place among them, and those after it are taken in again.
"""

import copy
import datetime
import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.arguments import PREDICT, STEP
from ..kernels.stream import LAST_DT, STARTED, STEADY
from ..model.model import Model
from . import snapshot
from .arguments import step_length
from .stream import Stream

_PLAIN = (type(None), float, int)


class Numbers(NamedTuple):
    """A quick checkpoint, of a stream that has no more than its state and its gates to remember."""

    state: Array
    memories: dict[Any, Array]
    log_jacobian: float


class Entry:
    """A call, as `(action, z, u, observation, rows)`, and the filter before it.

    Attributes:
        previous: The time of the call before, or None if there was none.
        checkpoint: `Numbers`, or a snapshot.
    """

    __slots__ = ("call", "checkpoint", "previous", "time")

    def __init__(self, time: Any, call: tuple[Any, ...], previous: Any, checkpoint: Any) -> None:
        self.time, self.call, self.previous, self.checkpoint = time, call, previous, checkpoint


def _kept(value: Any) -> Any:
    """Return a value that the caller's later edits cannot reach."""
    return value if type(value) in _PLAIN else value.copy() if type(value) is np.ndarray else copy.deepcopy(value)


def _checked_time(time: Any) -> Any:
    if isinstance(time, datetime.date | np.datetime64):
        import pandas as pd

        if (time := pd.Timestamp(time)) is not pd.NaT:
            return time
    elif isinstance(time, int | float | np.integer | np.floating) and math.isfinite(time):
        return time.item() if isinstance(time, np.generic) else time
    raise ValueError(f"time must be a finite number or a timestamp, not {time!r}")


def _saved(time: Any) -> Any:
    return time.isoformat() if isinstance(time, datetime.date) else time


def _loaded(time: Any) -> Any:
    if isinstance(time, str):
        import pandas as pd

        time = pd.Timestamp(time)
    return time if time is None else _checked_time(time)


def _checkpoint(stream: Stream) -> Any:
    if stream.log is not None or stream.smooths:
        return snapshot.capture(stream)
    memories = {feed: feed.memory.copy() for feed in stream.feeds.values() if feed.channel.shape.is_gated}
    return Numbers(stream.state.copy(), memories, stream.log_jacobian)


def _as_snapshot(stream: Stream, checkpoint: Any) -> dict[str, Any]:
    """Return a checkpoint in the form that any stream can be restored from."""
    if not isinstance(checkpoint, Numbers):
        return checkpoint
    past = copy.copy(stream)
    past.state, past.log_jacobian, past.log, past.opening = checkpoint.state, checkpoint.log_jacobian, None, None
    past.feeds = {key: copy.copy(feed) for key, feed in stream.feeds.items()}
    for key, feed in stream.feeds.items():
        past.feeds[key].memory = checkpoint.memories.get(feed, np.zeros_like(feed.memory))
    return snapshot.capture(past, with_last_update=False)


def _go_back(stream: Stream, numbers: Numbers) -> None:
    stream.state[:], stream.log_jacobian = numbers.state, numbers.log_jacobian
    stream.state[STEADY], stream.state[LAST_DT] = 0.0, math.nan  # The gains in its scratch are those of a later row.
    for feed in stream.feeds.values():
        if feed.channel.shape.is_gated:
            for counters in feed.counters:
                counters[:] = 0.0
    for feed, memory in numbers.memories.items():
        feed.memory[:] = memory


class Timeline:
    """The time that a filter has come to, and the readings within `span` of it.

    Attributes:
        left: The stream and its state as the last call here left them. After a change the entries lead elsewhere.
    """

    def __init__(self, span: Any, model: Model) -> None:
        try:
            self.span = step_length(0.0 if span is None else span, True, model, True)
        except (ValueError, TypeError) as error:
            raise type(error)(str(error).replace("dt ", "history ", 1)) from None
        self.left: Any = None
        self.time: Any = None
        self.row = 0
        self.entries: deque[Entry] = deque()

    def take(self, live: Any, time: Any, action: int, z: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Make a call on a `Filter` at a time."""
        stream, time = live._stream, time if type(time) is float and time - time == 0 else _checked_time(time)
        if not self._leads_to(stream):
            self._start_afresh(stream)
        call = action, z, u, observation, rows
        if self.span:
            call = action, _kept(z), _kept(u), observation, rows and {name: _kept(v) for name, v in rows.items()}
        try:
            is_late = self.time is not None and time < self.time
        except TypeError:
            raise TypeError(f"time must be of the same kind as the last, {self.time!r}, but is {time!r}") from None
        try:
            if is_late:
                self._insert(live, time, call)
            else:
                self._append(stream, time, call)
        finally:
            self.left, self.row = (live._stream, live._stream.state.tobytes()), live._stream.row
        entries = self.entries
        while entries and self._is_too_old(self._age(stream, entries[0].time)):
            entries.popleft()

    def _leads_to(self, stream: Stream) -> bool:
        return self.left == (stream, stream.state.tobytes())

    def _age(self, stream: Stream, time: Any) -> float:
        age = self.time - time
        return age if type(age) is float else step_length(age, True, stream.model, True)

    def _is_too_old(self, age: float) -> bool:
        """Allow for the rounding of times that are floats, by which 0.4 - 0.1 is more than 0.3."""
        is_rounded = self.span and type(self.time) is float
        return age > self.span + (2 * math.ulp(abs(self.time) + self.span) if is_rounded else 0.0)

    def _start_afresh(self, stream: Stream) -> None:
        if stream.row != self.row:
            raise ValueError("this filter has moved with no time=, so it cannot tell the time. Give one in every step")
        self.entries.clear()

    def _append(self, stream: Stream, time: Any, call: tuple[Any, ...]) -> None:
        checkpoint = _checkpoint(stream) if self.span else None
        action, z, u, observation, rows = call
        if self.time is None and action == PREDICT:  # The prior is for this time.
            stream.state[STARTED] = True
        else:
            dt = 0.0 if self.time is None else time - self.time
            stream.call(action, z, dt, u, observation, dict(rows))
        if self.span:
            self.entries.append(Entry(time, call, self.time, checkpoint))
        self.time = time

    def _insert(self, live: Any, time: Any, call: tuple[Any, ...]) -> None:
        entries, age, later = self.entries, self._age(live._stream, time), list[Entry]()
        if call[0] == PREDICT:
            raise ValueError(f"a filter cannot predict back to {time} from {self.time}")
        if self._is_too_old(age):
            raise ValueError(f"the reading for {time} is {age:g} late, but the filter has history={self.span:g}")
        if not entries or (entries[0].previous is not None and time < entries[0].previous):
            raise ValueError(f"the reading for {time} is from before an edit or an update with no time=")
        while entries and entries[-1].time > time:
            later.append(entries.pop())
        calls = [(entry.time, entry.call) for entry in reversed(later)]
        kept = len(entries)
        try:
            self._replay(live, later[-1], [(time, call), *calls])
        except BaseException:
            while len(entries) > kept:
                entries.pop()
            self._replay(live, later[-1], calls)
            raise

    def _replay(self, live: Any, first: Entry, calls: list[tuple[Any, tuple[Any, ...]]]) -> None:
        stream = live._stream
        if isinstance(first.checkpoint, Numbers) and stream.log is None:
            _go_back(stream, first.checkpoint)
        else:
            for entry in (*self.entries, first):  # Their numbers are of this stream's feeds.
                entry.checkpoint = _as_snapshot(stream, entry.checkpoint)
            live._stream = snapshot.restore(live._new_stream, live.model, live.method, live.gate, first.checkpoint)
        self.time = first.previous
        for time, call in calls:
            self._append(live._stream, time, call)

    def capture(self, stream: Stream) -> dict[str, Any]:
        """Return all that it remembers, as plain values."""
        entries = [
            {"time": _saved(entry.time), "previous": _saved(entry.previous), "call": entry.call}
            | {"state": _as_snapshot(stream, entry.checkpoint)}
            for entry in (self.entries if self._leads_to(stream) else ())
        ]
        return {"span": self.span, "time": _saved(self.time), "row": self.row, "entries": entries}

    @classmethod
    def restored(cls, stream: Stream, saved: dict[str, Any]) -> "Timeline":
        """Return the timeline that was captured beside a stream. Its calls are checked if they are made again."""
        timeline = cls(saved["span"], stream.model)
        timeline.time, timeline.row = _loaded(saved["time"]), saved["row"]
        for entry in saved["entries"]:
            action, z, u, observation, rows = entry["call"]
            call = STEP if action == STEP else PREDICT, z, u, observation, dict(rows)
            timeline.entries.append(Entry(_loaded(entry["time"]), call, _loaded(entry["previous"]), entry["state"]))
        timeline.left = (stream, stream.state.tobytes()) if timeline.entries else None
        return timeline
