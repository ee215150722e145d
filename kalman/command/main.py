"""The command's options, and how it ends."""

import argparse
import errno
import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__

LEVEL = 0.95
_VERBS = {
    "smooth": "estimate each row from all the rows",
    "filter": "estimate each row from the rows up to it; follows standard input line by line",
    "fit": "estimate a model's parameters",
    "forecast": "predict the rows that follow",
    "changepoints": "find where the series changes",
}
_EXAMPLES = [
    "smooth data.csv",
    "smooth data.csv --columns flow -o smooth.csv --plot smooth.png",
    "smooth gps.csv --by trip --columns x,y --model velocity --states",
    "fit sales.csv --model 'trend + seasonal(12)' --save sales.json",
    "forecast sales.csv --model sales.json --steps 24",
    "forecast sales.parquet --model 'level + seasonal(7)' --regressors price,holiday -o ahead.parquet",
    "filter data.csv --model 'level(0.1)' --observe 'normal(4)' --gate 0.999",
    "filter --model sales.json    (reads standard input, such as the output of tail -f)",
    "changepoints accidents.csv --observe poisson --count 1",
]


def note(message: Any) -> None:
    """Tell the user something, in one line on standard error."""
    print("kalman:", *str(message).split(), file=sys.stderr, flush=True)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"error: {message}. See '{self.prog} --help'")
        raise SystemExit(2)


def _help(verb: str = "") -> dict[str, Any]:
    lines = [f"  kalman {example}" for example in _EXAMPLES if example.startswith(verb)]
    return {"epilog": "\n".join(["examples:", *lines]), "formatter_class": argparse.RawDescriptionHelpFormatter}


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"must be one character, 'tab' or 'space', not {text!r}")
    return text


def _length(text: str) -> float | str:
    try:
        return text if text[-1:].isalpha() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number or a duration such as 30s, not {text!r}") from None


def _add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", help="a text or .parquet file (default: standard input)")
    group = parser.add_argument_group("columns, by name or number (default: found from the table)")
    names: dict[str, Any] = {"action": "append", "metavar": "NAMES"}
    group.add_argument("-c", "--columns", **names, help="the values")
    time = group.add_mutually_exclusive_group()
    time.add_argument("-t", "--time", **names, help="the times")
    time.add_argument("--no-time", action="store_true", help="take the rows as 1 apart")
    group.add_argument("--by", **names, help="what tells separate series apart")
    group.add_argument("--exposure", **names, help="the exposure of each count")
    group.add_argument("--trials", **names, help="the number of binomial trials")
    group = parser.add_argument_group("how the file is written (default: found from the file)")
    group.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="what separates cells, or tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--encoding", metavar="NAME", help="any other than UTF-8, UTF-16 and Windows-1252")
    dates = group.add_mutually_exclusive_group()
    dates.add_argument("--day-first", dest="order", action="store_const", const="%d", help="01/02/2024 is in February")
    dates.add_argument("--month-first", dest="order", action="store_const", const="%m", help="01/02/2024 is in January")
    dates.add_argument("--date-format", metavar="FORMAT", help="as for strptime (%%d.%%m.%%y), or serial or number")


def _add_work(parser: argparse.ArgumentParser, verb: str) -> None:
    group = parser.add_argument_group("model (parameters that are left out are estimated)")
    group.add_argument(
        "-m",
        "--model",
        help="a saved model's file, or a sum of level(q), trend(q_level, q_slope), seasonal(period, q), "
        "cycle(period, q), arma(ar, ma, q), velocity(q) and acceleration(q)",
    )
    group.add_argument(
        "--observe",
        "--observation",
        metavar="KIND",
        help="normal(R), log_normal(R), poisson, negative_binomial(r), binomial(trials), gamma(shape), "
        "student_t(df, scale) or lat_lon(R)",
    )
    if verb != "changepoints":
        group.add_argument(
            "-x", "--regressors", action="append", metavar="NAMES", help="columns that explain the values"
        )
    group.add_argument("--unit", help="what a step of 1 is for timestamps: s, min, h, D, B, W, M, Q, Y")
    if verb == "changepoints":
        group.add_argument("--count", type=int, metavar="K", help="the number of changes, if it is known")
        group.add_argument("--parts", metavar="A,B", help="the parts of --model that change, while the others carry on")
    else:
        group.add_argument("--gate", type=float, metavar="P", help="leave out values beyond this probability")
    group = parser.add_argument_group("results")
    group.add_argument(
        "-o", "--output", metavar="FILE", help="a CSV or .parquet file to write (default: standard output)"
    )
    group.add_argument("--plot", nargs="?", const="", metavar="FILE", help="draw to a PNG, SVG or PDF, or on screen")
    if verb != "changepoints":
        group.add_argument("--save", metavar="FILE", help="save the model, for a later --model")
        group.add_argument(
            "--level", type=float, default=LEVEL, metavar="P", help=f"of the intervals (default: {LEVEL})"
        )
    if verb in ("smooth", "filter", "forecast"):
        group.add_argument("--states", action="store_true", help="add the state, such as slopes or velocities")
    if verb == "forecast":
        group.add_argument(
            "-n", "--steps", type=int, metavar="N", help="how many (default: 10, or as far as --regressors go)"
        )
        group.add_argument(
            "--dt", type=_length, help="the length of each step, such as 2 or 30s (default: the table's own)"
        )
    group.add_argument("-q", "--quiet", action="store_true", help="do not say what was chosen")
    parser.set_defaults(gate=None, regressors=None, save=None, level=LEVEL, states=False)


def parser() -> argparse.ArgumentParser:
    """Return the parser of the command's arguments."""
    top = _Parser("kalman", description="Smooth, filter and forecast the columns of a table.", **_help())
    top.add_argument("--version", action="version", version=f"kalman {__version__}")
    verbs = top.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for verb, purpose in _VERBS.items():
        each = verbs.add_parser(verb, help=purpose, description=purpose.capitalize() + ".", **_help(verb))
        _add_input(each)
        _add_work(each, verb)
    purpose = "compile everything now, so that no first call waits; for images and CI"
    verbs.add_parser("compile", help=purpose, description=purpose[0].upper() + purpose[1:] + ".")
    return top


def _in_the_commands_terms(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    message = re.sub(r'Model\(\.\.\., unit="(\w+)"\)', r"--unit \1", str(error) or type(error).__name__)
    return message.replace("with dt= for each step, or with times=", "give the length of a step with --dt")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        if options.verb == "compile":
            from .compilation import compile_all

            note(f"all {compile_all()} functions are compiled")
            return 0
        from .run import run

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            run(options, (lambda message: None) if options.quiet else note)
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError) as error:
        if getattr(error, "errno", None) == errno.EPIPE:  # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        note(f"error: {_in_the_commands_terms(error)}")
        return 1
    return 0


def script() -> NoReturn:
    """Run the command as a process of its own."""
    gc.set_threshold(200_000)  # Importing makes many objects and little garbage.
    status = main()
    gc.freeze()  # There is no need to collect them all on the way out.
    sys.exit(status)
