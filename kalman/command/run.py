"""One run of the command: read the table, do the work, and write what it gives."""

import contextlib
import os
import sys
from argparse import Namespace
from pathlib import Path

from ..arrays import fraction
from ..storage.document import save
from ..storage.files import replacing
from . import csv_reader, csv_writer, time_column
from .header import Header, Note, without_footer
from .layout import Layout
from .stream import Stream, filter_stream
from .table import Table, check_order, oldest_first
from .verbs import Analysis, model_of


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
        if options.verb == "filter" and not source.seekable() and options.plot is None and not options.save:
            if options.model:
                stream = Stream(source, options)
                if filter_stream(stream, output, note):
                    return
                data = stream.received
            note("the model's parameters must be estimated, so all the input is read first. To follow it, give them")
        table, layout = read(data + source.read(), options, note)
        analysis = Analysis(table, layout, options, note)
        columns = getattr(analysis, options.verb)()
        if options.plot is not None:
            from .plots import plot  # matplotlib takes long to import.

            plot(analysis, picture)
        if options.save:
            _, result = analysis.results[0]
            save(result if options.verb == "fit" else model_of(result), options.save)
        csv_writer.write(output, columns)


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
    paths = [os.path.realpath(path) for path in (options.file, options.output, options.plot, options.save) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("the input, --output, --plot and --save must be different files")


def read(data: bytes, options: Namespace, note: Note) -> tuple[Table, Layout]:
    """Read a whole table."""
    text = csv_reader.decode(csv_reader.decoder_for(data, options.encoding), data, is_last=True)
    delimiter = options.delimiter or csv_reader.delimiter_of(text)
    grid = csv_reader.read_file(text, delimiter)
    header = Header(grid, note)
    body = without_footer(header.body(grid), note)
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
