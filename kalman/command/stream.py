"""Filtering a pipe: each line is answered as soon as it has arrived, in constant memory."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from ..data import timestamps
from ..model.model import Model
from ..online.filter import Filter
from ..results.tables import Columns, band, bands, rejections
from . import csv_reader, csv_writer, formulas, output, pipes, time_column
from .header import Header, NoData, Note
from .layout import Layout
from .table import Table, check_order


class Stream:
    """The tables that come down a pipe. What has come when the first row of data is there settles the layout.

    Attributes:
        received: The bytes that were read until then.
        notes: What there is to say of the header and the layout.
    """

    def __init__(self, source: Any, options: Namespace) -> None:
        self._source, self._unfinished_line, self._has_ended = source, "", False
        self.received = data = source.read1()
        self._decoder = csv_reader.decoder_for(data, options.encoding)
        text = self._whole_lines(data)
        while True:
            delimiter = options.delimiter or csv_reader.delimiter_of(text)
            self._first_grid, self.notes = csv_reader.read_lines(text, delimiter), list[str]()
            try:
                self.header = header = Header(self._first_grid, self.notes.append)
                self.layout = Layout(header, header.body(self._first_grid), options, delimiter, is_whole=False)
                break
            except NoData:
                if self._has_ended or len(self._first_grid) > csv_reader.SAMPLE_ROWS:
                    raise
            self.received += (data := source.read1())
            text += self._whole_lines(data)
        self.notes.append(f"following the input; {self.layout.describe()}")

    def _whole_lines(self, data: bytes) -> str:
        """Return the lines that some more bytes complete. No bytes mean the end."""
        self._has_ended = not data
        text = self._unfinished_line + csv_reader.decode(self._decoder, data, self._has_ended)
        end = len(text) if self._has_ended else text.rfind("\n") + 1
        self._unfinished_line = text[end:]
        return text[:end]

    def _grids(self) -> Iterator[pd.DataFrame]:
        grid, row = self._first_grid, 1
        yield grid
        while not self._has_ended:
            row += len(grid)
            grid = csv_reader.read_lines(self._whole_lines(self._source.read1()), self.layout.delimiter, row)
            yield grid

    def __iter__(self) -> Iterator[Table]:
        layout, body_of = self.layout, self.header.body
        first_rows = body_of(self._first_grid.iloc[:0])
        for grid in self._grids():
            try:
                tables: Any = [layout.read(body := body_of(grid))]
            except ValueError:  # The rows before the fault are still to be answered.
                tables = (layout.read(body_of(grid.iloc[i : i + 1])) for i in range(len(grid)))
            else:
                if layout.time and len(first_rows) < time_column.JUDGED_ROWS:
                    first_rows = pd.concat([first_rows, body])
                    layout.check_time(layout.read(first_rows), first_rows, is_whole=self._has_ended)
            yield from (table for table in tables if len(table.values))


class _Filters:
    """A filter for each series and group of columns."""

    def __init__(self, layout: Layout, model: Model, groups: list[list[str]], note: Note) -> None:
        self.layout, self.options, self.model, self.groups, self.note = layout, layout.options, model, groups, note
        self.filters: dict[Any, Filter] = {}
        self.last_times: dict[Any, Any] = {}
        self.unit, self.unit_is_guessed, self.times_have_repeated = model.unit, False, False

    def _steps(self, table: Table, keys: list[Any]) -> Any:
        """Return for each row the time since the last row of its series."""
        dt = np.ones(len(keys))
        for rows in table.series() if table.times is not None else ():
            key, own = keys[rows[0]], table.times[rows]
            times = self.last_times.get(key, own[:1]).append(own)
            file_rows = table.values.index[np.append(rows[0], rows)]
            check_order(times, file_rows)
            dt[rows] = self._in_units(times, file_rows) if table.has_timestamps else np.diff(times)
            if not self.times_have_repeated and not (times if key in self.last_times else own).is_unique:
                self.times_have_repeated = True
                self.note(time_column.REPEATS)
            self.last_times[key] = own[-1:]
        return dt

    def _in_units(self, stamps: Any, file_rows: Any) -> Any:
        timeline = timestamps.Timeline(stamps)
        if self.unit is None and timeline.elapsed.any():
            self.unit = timestamps.choose_unit(timeline, self.model)
            self.unit_is_guessed = not any(part.in_seconds for part in self.model.dynamics.parts)
            self.note(f"the model names no unit of time, so a step of 1 is {self.unit}. To change it, pass --unit")
        with output.locating([stamps.name], file_rows):
            steps = timeline.steps(self.unit or "s")
        if self.unit_is_guessed and (steps % 1).any():
            raise ValueError(f"the times are not whole steps of {self.unit}, so say what a step of 1 is with --unit")
        return steps

    def answer(self, table: Table) -> Columns:
        """Filter some more rows."""
        self.layout.check_days(table, self.model)
        options, keys = self.options, [tuple(key) for key in table.keys.to_numpy()]
        dt, each = self._steps(table, keys), []
        for names in self.groups:
            data, keywords, answers = table.values[names].to_numpy(), table.keywords_for(names, self.model), []
            for i, key in enumerate(keys):
                if (key, *names) not in self.filters:
                    self.filters[key, *names] = Filter(self.model, gate=options.gate)
                live = self.filters[key, *names]
                try:
                    live.step(data[i], float(dt[i]), **{name: values[i] for name, values in keywords.items()})
                except ValueError as error:
                    raise output.located(error, names, table.values.index[i]) from None
                state = (live.mean, live.std) if options.states else ()
                answers.append((live.rejected, *band(live.expected, options.level), *state))
            rejected, mean, std, low, high, *states = map(np.array, zip(*answers, strict=True))
            more = rejections(names, rejected, len(data)) if options.gate is not None else []
            more += output.states(names, self.model.names, *states) if options.states else []
            each.append((names, bands(names, data, mean, std, low, high), more))
        return output.labels(table) + output.in_order(self.layout.values, each)


def filter_stream(stream: Stream, file: BinaryIO, note: Note) -> bool:
    """Write a row of results for each row that comes. Return False at once if the model is not complete."""
    model, groups = formulas.choose(stream.layout.options, stream.layout.values, stream.layout.regressors)
    if model is None or model.unknowns:
        return False
    for message in stream.notes:
        note(message)
    filters = _Filters(stream.layout, model, groups, note)
    for position, table in enumerate(stream):
        columns = filters.answer(table)
        with pipes.writing(file):
            csv_writer.write(file, columns, stream.layout.has_clock, header=position == 0)
    return True
