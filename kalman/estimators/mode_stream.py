"""Running multiple models one row at a time."""

import functools
from typing import Any

from ..kernels import status
from ..online.stream import Stream
from .kernels.mixing import attempt, commit, load
from .switching import Switching, in_model


class ModeStream:
    """The modes' streams, joined. They all attempt a call before any commits it, so one that fails changes nothing."""

    def __init__(self, switching: Switching, streams: list[Stream]) -> None:
        self.bank = switching.bank([stream.engine for stream in streams])
        self._streams, self._attempts, mode = streams, [], self.bank.first
        for stream in streams:
            self._attempts.append((stream, functools.partial(attempt.call, self.bank.address, mode.address)))
            mode = mode.next
        self.address, self._load, self._commit = self.bank.address, load.call, commit.call

    def advance(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Mix the modes, have each predict or update or both, and weigh them."""
        self._load(self.address)
        for stream, attempt_mode in self._attempts:
            if observation is None:
                sensors, values = stream.sensors, None
            else:
                sensors, values, _ = stream.known.get(id(observation)) or stream.look_up(observation)
            if outcome := attempt_mode(stream.address, sensors, action, z, dt, u, values, rows):
                self._recover(self._streams.index(stream), outcome, (action, z, dt, u, observation), rows)
                break
        self._commit(self.address)

    def _recover(self, first: int, outcome: int, call: tuple[int, Any, Any, Any, Any], rows: dict[str, Any]) -> None:
        """Have the streams, from the first whose attempt was not `DONE`, convert the call or explain its failure."""
        contexts = [
            (feed, feed.rows["context"])
            for stream in (self._streams if "context" in rows else ())
            for feed in stream.feeds.values()
            if "context" in feed.rows
        ]
        before = [(stream.log_jacobian, stream.origin) for stream in self._streams]
        try:
            for index, (stream, attempt_mode) in enumerate(self._attempts[first:], first):
                advance = stream.advance
                try:
                    stream.advance = attempt_mode
                    stream.recover(outcome if index == first else status.UNREADABLE, *call, dict(rows))
                except Exception:
                    with in_model(index):
                        raise
                finally:
                    stream.advance = advance
        except BaseException:
            for stream, old in zip(self._streams, before, strict=True):
                stream.log_jacobian, stream.origin = old
            for feed, context in contexts:
                feed.rows["context"] = context
                feed.recall_context()
            raise
