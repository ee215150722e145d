"""One run of the command: read the table, do the work, and write what it gives."""

import contextlib
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..arrays import fraction
from ..storage.document import save
from ..storage.files import replacing
from . import sheet, verbs, writing
from .following import Feed, follow
from .layout import Layout, Table, find_series, in_order, without_footer
from .sheet import Note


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
            feed = Feed(source, options, note)
            if feed.is_ready():
                return follow(feed, output)
            note("the model's parameters must be estimated, so all the input is read first. To follow it, give them")
            data = feed.received
        table, layout = read(data + source.read(), options, note)
        work = verbs.Work(table, layout, options, note)
        columns = getattr(work, options.verb)()
        if options.plot is not None:
            _draw(work, picture, options)
        if options.save:
            save(work.results[0][1] if options.verb == "fit" else work.results[0][1].model, options.save)
        writing.write(output, columns)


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
    text = sheet.decoded(data, options.encoding or sheet.encoding_of(data))
    delimiter = options.delimiter or sheet.delimiter_of(text)
    cells = sheet.grid(text, delimiter)
    header = sheet.Header(cells, note)
    body = without_footer(header.body(cells), note)
    layout = Layout(header, body, options, delimiter, whole=True)
    table = find_series(layout.read(body), body, layout)
    note(f"{len(table.values):,} row{'s' * (len(table.values) != 1)}; {layout.describe()}")
    if not layout.time and (blank := body.index[-1] - header.start + 1 - len(body)):
        note(f"skipped {blank} blank line(s). To mark a missing value, write NaN")
    return in_order(table, note), layout


def _draw(work: verbs.Work, file: Any, options: Namespace) -> None:
    import matplotlib
    import matplotlib.pyplot as plt

    if file is not None:
        matplotlib.use("agg")
    figure = work.draw()
    if file is not None:
        figure.savefig(file, format=Path(options.plot).suffix[1:].lower(), dpi=150)
    elif figure.canvas.required_interactive_framework is None:
        raise ValueError("there is no screen to show a plot on, so name a file: --plot picture.png")
    else:
        plt.show()
    plt.close(figure)
