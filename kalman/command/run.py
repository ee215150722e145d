"""One run of the command: read the table, do the work, and write what it gives."""

import contextlib
import os
import sys
from argparse import Namespace
from pathlib import Path

import pandas as pd

from ..arrays import fraction, whole
from ..storage.document import save
from ..storage.files import replacing
from . import csv_reader, csv_writer, parquet, pipes, time_column
from .header import Header, Note, Schema, without_footer
from .layout import Layout
from .stream import Stream, filter_stream
from .table import Table, check_order, oldest_first
from .verbs import Analysis


def run(options: Namespace, note: Note) -> None:
    """Do what the options ask. No file is replaced unless all the work succeeds."""
    _check(options)
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(replacing(options.output)) if options.output else sys.stdout.buffer
        picture = stack.enter_context(replacing(options.plot)) if options.plot else None
        source = sys.stdin.buffer if options.file == "-" else stack.enter_context(open(options.file, "rb"))
        if source.isatty() and options.verb != "filter":
            raise ValueError(f"name a file to read, such as: kalman {options.verb} data.csv")
        data = b""
        reads_parquet, writes_parquet = parquet.is_named(options.file), parquet.is_named(options.output)
        needs_all_rows = options.plot is not None or options.save or reads_parquet or writes_parquet
        if options.verb == "filter" and pipes.is_pipe(source) and not needs_all_rows:
            if options.model:
                stream = Stream(source, options)
                if filter_stream(stream, output, note):
                    return
                data = stream.received
            note("the model's parameters must be estimated, so all the input is read first. To follow it, give them")
        data += source.read()
        contents = (*parquet.read(data), ",") if reads_parquet else _read_text(data, options, note)
        table, layout = _arranged(*contents, options, note)
        analysis = Analysis(table, layout, options, note)
        columns = getattr(analysis, options.verb)()
        if options.plot is not None:
            from .plots import plot  # matplotlib takes long to import.

            plot(analysis, picture)
        if options.save:
            save(analysis.to_save(), options.save)
        with pipes.writing(output):
            if writes_parquet:
                parquet.write(
                    output, columns, {name: layout.header.types.get(name) for name in layout.time + layout.by}
                )
            else:
                csv_writer.write(output, columns, layout.has_clock)


def _check(options: Namespace) -> None:
    """Find the mistakes that need no data, before any long work."""
    fraction(options.level, "--level")
    if options.gate is not None:
        fraction(options.gate, "--gate")
    try:
        "text".encode(options.encoding or "utf-8")
    except LookupError:
        raise ValueError(f"--encoding: {options.encoding!r} is not the name of an encoding") from None
    if options.plot and Path(options.plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps"):
        raise ValueError(f"--plot must be followed by a name that ends in .png, .svg or .pdf, not {options.plot!r}")
    for option in ("delimiter", "decimal", "encoding") if parquet.is_named(options.file) else ():
        if getattr(options, option):
            raise ValueError(f"--{option} is for text, and cannot apply to a Parquet file")
    if options.verb == "forecast" and options.regressors:
        if options.dt is not None:
            raise ValueError("--dt cannot apply, because the rows of future regressors say when to forecast")
        if options.steps is not None:
            whole(options.steps, "--steps", 1)
    paths = [os.path.realpath(path) for path in (options.file, options.output, options.plot, options.save) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("the input, --output, --plot and --save must be different files")


def _read_text(data: bytes, options: Namespace, note: Note) -> tuple[Schema, pd.DataFrame, str]:
    """Return the header of a text file, its rows of data and its delimiter."""
    text = csv_reader.decode(csv_reader.decoder_for(data, options.encoding), data, is_last=True)
    delimiter = options.delimiter or csv_reader.delimiter_of(text)
    grid = csv_reader.read_file(text, delimiter)
    header = Header(grid, note)
    return header, without_footer(header.body(grid), note), delimiter


def _arranged(
    header: Schema, body: pd.DataFrame, delimiter: str, options: Namespace, note: Note
) -> tuple[Table, Layout]:
    """Give each column of a whole table its role, and put the rows in order."""
    layout = Layout(header, body, options, delimiter, is_whole=True)
    table = layout.find_series(layout.read(body), body)
    note(f"{len(table.values):,} row{'s' * (len(table.values) != 1)}; {layout.describe()}")
    if table.times is None:
        if blank := body.index[-1] - header.start + 1 - len(body):
            note(f"skipped {blank} blank line(s). To mark a missing value, write NaN")
        return table, layout
    table = oldest_first(table, note)
    if not table.rises():
        layout.check_time(table, body, is_whole=True)
        for rows in table.series():
            check_order(table.times[rows], table.values.index[rows])
        note(time_column.REPEATS)
    return table, layout
