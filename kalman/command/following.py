"""Filtering a pipe: each line is answered as soon as it has arrived, in constant memory."""

import io
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..data import timestamps as clock
from ..model.model import Model
from ..online.filter import Filter
from . import recipes, sheet, writing
from .layout import Layout, Table, check_order
from .sheet import NoData, Note
from .writing import Columns


class Feed:
    """The text that comes down a pipe. What has come when the first row of data is there settles the layout.

    Attributes:
        received: The bytes that were read until then.
    """

    def __init__(self, source: Any, options: Namespace, note: Note) -> None:
        self.options, self.note, self.received = options, note, b""
        self._source, self._rest = source, ""
        self._decoder: io.IncrementalNewlineDecoder | None = None

    def _more(self) -> tuple[str, bool]:
        """Wait for input. Return the lines that it completes, and whether it was the last."""
        data = self._source.read1()
        if not hasattr(self, "layout"):
            self.received += data
        if self._decoder is None:
            self._decoder = sheet.decoder(self.options.encoding or sheet.encoding_of(data))
        text = self._rest + self._decoder.decode(data, final=not data)
        end = text.rfind("\n") + 1 if data else len(text)
        self._rest = text[end:]
        return text[:end], not data

    def is_ready(self) -> bool:
        """Read up to the first row of data, and say whether the model needs no more than that."""
        options, self._opening, self._ended = self.options, "", False
        if not options.model:
            return False
        while not hasattr(self, "layout"):
            text, self._ended = self._more()
            self._opening += text
            self.delimiter = options.delimiter or sheet.delimiter_of(self._opening)
            cells, said = sheet.grid(self._opening, self.delimiter), list[str]()
            try:
                self.header = sheet.Header(cells, said.append)
                self.layout = Layout(self.header, self.header.body(cells), options, self.delimiter, whole=False)
            except NoData:
                if self._ended or len(cells) > sheet.TOP:
                    raise
        self.model, together = recipes.choose(options, len(self.layout.values))
        self.groups = self.layout.groups(together)
        if self.model is None or self.model.unknowns:
            return False
        for message in [*said, f"following the input; {self.layout.describe()}"]:
            self.note(message)
        return True

    def __iter__(self) -> Iterator[Table]:
        text, ended, row = self._opening, self._ended, 1
        while True:
            cells = sheet.grid(text, self.delimiter, row)
            row += len(cells)
            try:
                tables: Any = [self._read(cells)]
            except ValueError:  # The rows before the fault are still to be answered.
                tables = (self._read(cells.iloc[i : i + 1]) for i in range(len(cells)))
            yield from (table for table in tables if len(table.values))
            if ended:
                return
            text, ended = self._more()

    def _read(self, cells: Any) -> Table:
        return self.layout.read(self.header.body(cells))


class _Filters:
    """A filter for each series and group of columns."""

    def __init__(self, feed: Feed, model: Model) -> None:
        self.feed, self.model, self.unit = feed, model, model.unit
        self.filters: dict[Any, Filter] = {}
        self.last: dict[Any, Any] = {}
        self.is_guess = False

    def _steps(self, table: Table) -> tuple[list[Any], Any]:
        """Return the key of each row's series, and the time since that series' last row."""
        keys = [tuple(key) for key in table.keys.to_numpy()]
        if table.times is None:
            return keys, np.ones(len(keys))
        dt = np.zeros(len(keys))
        for rows in table.series():
            key, own = keys[np.arange(len(keys))[rows][0]], table.times[rows]
            times = self.last.get(key, own[:1]).append(own)
            check_order(times, np.append(0, table.values.index[rows]))
            dt[rows] = self._counted(times) if self.feed.layout.has_stamps(table) else np.diff(times)
            self.last[key] = own[-1:]
        return keys, dt

    def _counted(self, stamps: Any) -> Any:
        timeline = clock.Timeline(stamps)
        if self.unit is None and timeline.elapsed.any():
            self.unit = clock.choose_unit(timeline, self.model)
            self.is_guess = not any(part.in_seconds for part in self.model.dynamics.parts)
            self.feed.note(f"the model names no unit of time, so a step of 1 is {self.unit}. To change it, pass --unit")
        steps = timeline.steps(self.unit or "s")
        if self.is_guess and (steps % 1).any():
            raise ValueError(f"the times are not whole steps of {self.unit}, so say what a step of 1 is with --unit")
        return steps

    def answer(self, table: Table) -> Columns:
        """Filter some more rows."""
        feed, options = self.feed, self.feed.options
        if options.unit and not feed.layout.has_stamps(table):
            raise ValueError("--unit is for timestamps, and this table has none")
        (keys, dt), columns = self._steps(table), writing.labels(table, feed.layout.has_clock)
        for names in feed.groups:
            data, extras, answers = table.values[names].to_numpy(), feed.layout.extras_of(table, names), []
            for i, key in enumerate(keys):
                if (key, *names) not in self.filters:
                    self.filters[key, *names] = Filter(self.model, gate=options.gate)
                live = self.filters[key, *names]
                try:
                    live.step(data[i], float(dt[i]), **{name: values[i] for name, values in extras.items()})
                except ValueError as error:
                    cause = str(error).split(", ", 1)[-1] if str(error).startswith("in row") else error
                    raise ValueError(f"row {table.values.index[i]}, column {names[0]!r}: {cause}") from None
                expected = live.expected
                state = (live.mean, live.std) if options.states else ()
                answers.append((live.rejected, expected.mean, expected.std, *expected.interval(options.level), *state))
            rejected, *parts = map(np.array, zip(*answers, strict=True))
            columns += writing.bands(names, data, *parts[:4])
            columns += writing.rejections(names, rejected) if options.gate is not None else []
            columns += writing.states(names, self.model.names, *parts[4:]) if options.states else []
        return columns


def follow(feed: Feed, output: BinaryIO) -> None:
    """Write a row of results for each row that comes."""
    assert feed.model is not None
    filters = _Filters(feed, feed.model)
    for position, table in enumerate(feed):
        writing.write(output, filters.answer(table), header=position == 0)
