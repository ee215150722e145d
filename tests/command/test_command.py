"""The command gives the library's results, reads files as people save them, and names each mistake in one line."""

import errno
import io
import os
import re
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import DATA

import kalman
from kalman import Model, models, observe
from kalman.command.main import main

ROOT, NILE, COAL = Path(__file__).parents[2], DATA / "nile.csv", DATA / "coal.csv"
KNOWN = ["--model", "level(1)", "--observe", "normal(2)"]
LEVEL = Model(models.Level(1.0), observe.Normal(2.0))
DAYS, VALUES = pd.to_datetime(["2024-01-30", "2024-01-31", "2024-02-01", "2024-02-03"]), [1200.5, np.nan, -3.25, 4.0]
CLEAN = "date,value\n2024-01-30,1200.5\n2024-01-31,\n2024-02-01,-3.25\n2024-02-03,4\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exact(column):
    """Read numbers with Python's own parser, which keeps every digit."""
    try:
        return column.map(float)
    except ValueError:
        return column


@pytest.fixture
def run(capfd):
    """Run the command, and return its table and what it said. With `fails`, return its last line."""

    def run(*arguments, text=None, fails=False):
        if text is not None:
            Path("in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
            arguments = (arguments[0], "in.csv", *arguments[1:])
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        out, said = capfd.readouterr()
        assert bool(status) == fails, said
        if fails:
            assert said.count("kalman: error:") == 1
            return said.splitlines()[-1]
        return out and pd.read_csv(io.StringIO(out), dtype=object).apply(exact), said

    return run


def dated(spelling):
    return "date,value\n" + "".join(f'"{day:{spelling}}",{value}\n' for day, value in zip(DAYS, VALUES, strict=True))


FORMS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1200", "1.200"),
    "thousands, quoted": CLEAN.replace("1200.5", '"1,200.5"'),
    "typography": SEMICOLONS.replace("1200", "1\u00a0200").replace(";-", ";−"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "byte-order mark and Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": ("Größe\n\n" + CLEAN).encode("cp1252"),
    "empty rows": CLEAN.replace("\n2024-02", "\n\n,\n  \n2024-02") + ",\n\n",
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,\nExported,2024-03-01\nYear,2024\n,\n" + CLEAN,
    "comments": "# Exported: 2024-03-01\n# Source: till\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "units": CLEAN.replace("value\n", "value\n,kg\n"),
    "totals": CLEAN + "Total,1201.25\n",
    "markers": CLEAN.replace(",\n", ",#N/A\n"),
    "text beside": CLEAN.replace("\n", ",seen,\n"),
    "newest first": "date,value\n" + "\n".join(CLEAN.splitlines()[:0:-1]),
    "day, month and year": dated("%Y,%m,%d").replace('"', "").replace("date", "year,month,day"),
    "serial days": "date,value\n45321,1200.5\n45322,\n45323,-3.25\n45325,4\n",
} | {
    s: dated(s) for s in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y%m%d")
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, run):
    table, _ = run("smooth", *KNOWN, "--unit", "D", text=FORMS[form])
    assert list(table["date"]) == list(DAYS.astype(str))
    np.testing.assert_array_equal(table["value"], VALUES)
    np.testing.assert_array_equal(table["value_mean"], kalman.smooth(VALUES, LEVEL, times=[0, 1, 2, 4]).mean[:, 0])


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("t,y\n2024-03-31T01:00+01:00,1\n2024-03-31T03:00+02:00,2\n", ["2024-03-31T00:00:00Z", "2024-03-31T01:00:00Z"]),
        ("t,y\n1/13/2024 11:30 AM,1\n1/13/2024 1:30 PM,2\n", ["2024-01-13T11:30:00", "2024-01-13T13:30:00"]),
        ("d,c,y\n2024-01-01,23:00,1\n2024-01-02,0:00,2\n", ["2024-01-01T23:00:00", "2024-01-02T00:00:00"]),
        ("t,y\nMay 2024,1\nJune 2024,2\n", ["2024-05", "2024-06"]),
        ("t,y\n2023 Q4,1\n2024 Q1,2\n", ["2023Q4", "2024Q1"]),
        ("t,y\n9:59:59,1\n10:00:00,2\n", ["09:59:59", "10:00:00"]),
        ("Time (s);y\n0,5;1\n0,75;2\n", [0.5, 0.75]),
        ("year,month,y\n2023,Dec,1\n2024,Jan,2\n", ["2023-12", "2024-01"]),
        ("year,quarter,y\n2023,Q4,1\n2024,Q1,2\n", ["2023Q4", "2024Q1"]),
        ("year,week,y\n2020,53,1\n2021,1,2\n", ["2020-12-28", "2021-01-04"]),
        ("t,y\n2024-03-31T00:00+01:00,1\n2024-04-01T00:00+02:00,2\n", ["2024-03-31T00:00:00", "2024-04-01T00:00:00"]),
        ("date,time,y\n45321,23:00,1\n45322,23:30,2\n", ["2024-01-30T23:00:00", "2024-01-31T23:30:00"]),
        ("Month,y\n45292,1\n45323,2\n", ["2024-01-01", "2024-02-01"]),
        ("y,Order date\n1,45321.25\n2,45321.5\n", ["2024-01-30T06:00:00", "2024-01-30T12:00:00"]),
        ("seconds,y\n45321,1\n45322,2\n", [45321, 45322]),
        ("t,y\n31-DEC-99 12:05 am,1\n31-DEC-99 1:05 pm,2\n", ["1999-12-31T00:05:00", "1999-12-31T13:05:00"]),
        (",0\n0,5\n1,3\n2,4\n", [0, 1, 2]),
        ("10,5\n20,3\n30,4\n", [10, 20, 30]),
    ],
)
def test_spellings_of_time(text, times, run):
    assert list(run("smooth", *KNOWN, text=text)[0].iloc[:, 0]) == times


@pytest.mark.parametrize("text", ["y\nNaN\n1\n\n \n3\n", 'y\n""\n1\n3\n', "NA\n1\n3\n", "k,y\na,NaN\na,1\na,3\n"])
def test_a_missing_first_value_keeps_its_row(text, run):
    np.testing.assert_array_equal(run("smooth", *KNOWN, text=text)[0].iloc[:, 0], [np.nan, 1, 3])


AMBIGUOUS = "date,y\n01/01/2024,1\n01/02/2024,2\n01/03/2024,4\n"
MISTAKES = [
    (AMBIGUOUS, [], "row 3, column 'date': '01/02/2024' may have the day or the month first"),
    ("Title\n\n" + CLEAN.replace("-3.25", "broken"), [], "row 6, column 'value': 'broken' is not a number"),
    ("y\nbroken\n1\n2\n", [], "row 2, column 'y': 'broken'"),
    ("t,a,b\n1,$5,1\n2,$6,2\n", [], "row 2, column 'a': '$5'"),
    ("t;y\n1;1.200\n2;950\n", [], "row 2, column 'y': '1.200' may have a decimal mark"),
    ("y\n1,5\n2,5\n3,1\n", [], "row 2 has more cells"),
    (CLEAN.replace("02-01", "02-31"), [], "row 4, column 'date': '2024-02-31' is not a time"),
    (CLEAN.replace("02-01", "01-01"), [], "row 4, column 'date': the time goes back"),
    (CLEAN.replace("2024-02-01", ""), [], "row 4, column 'date'"),
    (CLEAN.replace("-3.25", "1e999"), [], "row 4, column 'value'"),
    ("t,y\n1,2\n2,-1\n3,4\n", ["--model", "level(1)", "--observe", "poisson"], "row 3, column 'y': y is -1"),
    ('t,y,note\n1,2,"open\n2,3,b\n3,4,c\n', [], "row 2 cannot be split"),
    ("", [], "no rows"),
    ("date,y\n", [], "no rows"),
    (b"PK\3\4\0\0\xff\0\1", [], "not text"),
    ("y\n-\n1\n2\n", [], "row 2, column 'y': '-' may be a unit or a missing value"),
    ("a,b\n,-\n1,3\n2,1\n", [], "row 2, column 'b': '-' may be a unit"),
    ("t,id,y\n1,7,1\n1,07,2\n", ["--by", "id"], "row 3, column 'id': '07' is the same number as the key '7'"),
    ("Title\n\nt,y\n\n\n\n1,2\n2\n3,4,5\n4,1\n5,2\n" + "6,1\n" * 5, [], "row 9 has more cells"),
    ("31/02/2024,1\n01/03/2024,2\n", [], "row 1, column 'column1': '31/02/2024' is not a time"),
    (CLEAN, ["--columns", "volume"], "no column 'volume', only 'date', 'value'"),
    (CLEAN, ["--model", "levle"], "'levle' is not one of level"),
    (CLEAN, ["--model", "level(print(1))"], "'print' is not one of"),
    (CLEAN, ["--model", "level("], "--model 'level('"),
    (CLEAN, ["--model", "absent.json"], "absent.json: No such file"),
    (CLEAN, ["--gate", "99"], "--gate must be a probability"),
    (CLEAN, ["--encoding", "runes"], "--encoding"),
    (CLEAN, ["--plot", "in.csv"], "--plot must"),
    (CLEAN, ["--save", "in.csv"], "different files"),
    (CLEAN, ["--fast"], "unrecognized arguments"),
]


@pytest.mark.parametrize(("text", "options", "message"), MISTAKES, ids=[case[2] for case in MISTAKES])
def test_a_mistake_is_named_and_the_old_output_is_kept(text, options, message, run):
    Path("out.csv").write_text("old")
    assert message in run("smooth", "-o", "out.csv", *options, text=text, fails=True)
    assert Path("out.csv").read_text() == "old" and sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_options_settle_what_is_ambiguous(run):
    assert run("smooth", *KNOWN, "--day-first", text=AMBIGUOUS)[0]["date"][1] == "2024-02-01"
    assert run("smooth", *KNOWN, "--month-first", text=AMBIGUOUS)[0]["date"][1] == "2024-01-02"
    assert run("smooth", *KNOWN, "--decimal", ",", text="t;y\n1;1.200\n2;950\n")[0]["y"][0] == 1200
    assert run("smooth", *KNOWN, "--delimiter", "space", text="t  y\n1  2.5\n2 3\n")[0]["y"][0] == 2.5


def test_smooth_needs_no_options(run, nile):
    table, said = run("smooth", NILE)
    expected = kalman.smooth(nile).expected
    assert "time: 'year'; values: 'flow'" in said and list(table["year"]) == list(range(1871, 1971))
    np.testing.assert_allclose(table.iloc[:, 2:].T, [expected.mean, expected.std, *expected.interval()], rtol=1e-9)


def test_fit_saves_a_model_that_forecasts(run, nile):
    table, _ = run("fit", NILE, "--model", "level", "--save", "nile.json")
    # The variances are those of Durbin and Koopman (2012).
    assert list(table["estimate"][:2]) == pytest.approx([1469.1, 15099], rel=1e-4)
    ahead, _ = run("forecast", NILE, "--model", "nile.json", "--steps", 3, "--level", 0.8)
    expected = kalman.smooth(nile, kalman.load("nile.json").model).forecast(3)
    assert list(ahead["year"]) == [1971, 1972, 1973]
    np.testing.assert_allclose(ahead[["flow_low", "flow_high"]].T, expected.interval(0.8), rtol=1e-12)


def test_changepoints_finds_the_fall_in_mine_disasters(run):
    table, said = run("changepoints", COAL, "--observe", "poisson", "--count", 1)
    assert "1892" in said and table["year"][table["segment"].argmax()] == 1892
    assert table["probability"].sum() == pytest.approx(1)


LONG = "day,=site,+y,n\n" + "".join(
    f"2024-01-0{d},{s},{d * len(s)},{d}\n" for d in range(1, 5) for s in ("=A1", '"b,c"')
)


def test_series_are_told_apart_and_names_stay_text(run):
    table, said = run("smooth", *KNOWN, "-c", "+y", text=LONG)
    assert "a series for each: '=site'" in said and list(table)[:3] == ["day", "'=site", "'+y"]
    assert list(table["'=site"][:2]) == ["'=A1", "b,c"]
    np.testing.assert_allclose(table["'+y_mean"][::2], kalman.smooth([3, 6, 9, 12], LEVEL).mean[:, 0], rtol=1e-12)
    ahead, _ = run("forecast", *KNOWN, "-c", "+y", "-n", 2, text=LONG)
    assert list(ahead["day"]) == ["2024-01-05", "2024-01-06"] * 2 and list(ahead["'=site"][1:3]) == ["'=A1", "b,c"]


def test_columns_go_together_through_a_motion_model(run):
    options = ["--model", "velocity(0.5)", "--observe", "normal(1)", "--states"]
    table, _ = run("filter", *options, text="t,east,north\n0,0,0\n1,1,3\n3,2,\n4,5,9\n")
    car = Model(models.ConstantVelocity(2, 0.5), observe.Normal(1.0))
    expected = kalman.filter([[0, 0], [1, 3], [2, None], [5, 9]], car, times=[0, 1, 3, 4])
    np.testing.assert_array_equal(table[["x", "vx", "y", "vy"]], expected.mean)


@pytest.mark.parametrize("verb", ["smooth", "forecast", "changepoints"])
def test_a_plot_and_an_output_file(verb, run):
    table, said = run(verb, NILE, "--plot", "nile.png", "-o", "out.csv", "-q")
    assert table == "" and "flow" not in said
    assert Path("nile.png").read_bytes().startswith(b"\x89PNG") and "flow_mean" in pd.read_csv("out.csv")


class Pipe(io.RawIOBase):
    """Gives a few bytes at a time."""

    def __init__(self, text, size):
        self.data, self.size = io.BytesIO(text if isinstance(text, bytes) else text.encode()), size

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.size])


def pipe(monkeypatch, text, size):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(text, size))))


@pytest.mark.parametrize("size", [7, 1000])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        *((FORMS[form], KNOWN) for form in ("clean", "decimal commas", "title", "UTF-16", "empty rows", "%d/%m/%Y")),
        ("t;y\r\n0;1\r\n0,5;2,5\r\n2;90\r\n", [*KNOWN, "--gate", 0.99, "--states"]),
        (LONG, ["--by", "2", "--exposure", "n", "--model", "level(0.1)", "--observe", "poisson"]),
        ("1\n3\n2\n5\n4\n4\n8\n", ["--model", "level"]),
    ],
)
def test_a_pipe_gives_what_the_file_gives(text, options, size, run, monkeypatch):
    whole, _ = run("filter", *options, text=text)
    pipe(monkeypatch, text, size)
    pd.testing.assert_frame_equal(run("filter", *options)[0], whole, rtol=1e-10)


NOISE = np.random.default_rng(1).normal(size=48).round(2)


def log(header, row):
    return header + ",y\n" + "".join(f"{row(i)},{y}\n" for i, y in enumerate(NOISE))


STILL = {
    "--time uptime": log("date,uptime", lambda i: f"2024-03-05,{7 * i + i % 3}"),
    "--time millis": log("date,millis", lambda i: f"{240305 + i // 24},{50 * i}"),
    "--time date,hour": log("date,hour", lambda i: f"2024-03-0{1 + i // 24},{i % 24}"),
    "--time day": log("month,day", lambda i: f"{1 + i // 24},{1 + i % 24}"),
    "--time logged": log("day,logged", lambda i: f"2024-03-0{1 + i // 24},2024-03-0{1 + i // 24} {i % 24:02}:00"),
    "--by region": log("year,region", lambda i: f"{2000 + i // 4},{i % 4}"),
    "never changes": log("date", lambda i: "2024-03-05"),
}


@pytest.mark.parametrize("advice", STILL)
def test_a_time_that_stands_still_is_refused(advice, run, monkeypatch):
    for verb in ("smooth", "filter", "fit", "forecast", "changepoints"):
        assert advice in run(verb, text=STILL[advice], fails=True)
    for size in (20, 10_000):
        pipe(monkeypatch, STILL[advice], size)
        assert advice in run("filter", *KNOWN, fails=True)


def test_a_constant_column_gives_way_to_the_next_time(run):
    table, said = run("smooth", *KNOWN, text=log("date,millis", lambda i: f"240305,{i * i}"))
    assert "time: 'millis'; values: 'y'; not used: 'date'" in said
    np.testing.assert_array_equal(table["y_mean"], kalman.smooth(NOISE, LEVEL, times=np.arange(48) ** 2).mean[:, 0])


def test_time_names_a_date_and_an_hour(run):
    table, _ = run("smooth", *KNOWN, "--time", "date,hour", text=STILL["--time date,hour"])
    assert table["date"][25] == "2024-03-02T01:00:00"
    np.testing.assert_allclose(table["y_mean"], kalman.smooth(NOISE, LEVEL).mean[:, 0], rtol=1e-10)


@pytest.mark.parametrize(("other", "options"), [(NOISE[::-1], []), (range(48), ["--time", "t"])])
def test_readings_of_one_moment_stay_so(other, options, run, monkeypatch):
    text = log("t,other", lambda i: f"{i // 3},{other[i]}")
    expected = kalman.filter(NOISE, LEVEL, times=np.arange(48) // 3).mean[:, 0]
    pipe(monkeypatch, text, 100)
    for table, said in (run("filter", *KNOWN, *options), run("filter", *KNOWN, *options, text=text)):
        assert said.count("some times repeat") == 1
        np.testing.assert_allclose(table["y_mean"], expected, rtol=1e-10)


def test_a_key_is_the_same_with_a_decimal_point(run, monkeypatch):
    clean, _ = run("filter", *KNOWN, text=log("t,id", lambda i: f"{i // 2},{i % 2}"))
    text = log("t,id", lambda i: f"{i // 2},{i % 2}{'.0' * (i % 3 == 0)}")
    pd.testing.assert_frame_equal(run("filter", *KNOWN, text=text)[0], clean)
    pipe(monkeypatch, text, 100)
    pd.testing.assert_frame_equal(run("filter", *KNOWN, "--by", "id")[0], clean, rtol=1e-10)


@pytest.mark.parametrize("name", ["time", "t", "when"])
@pytest.mark.parametrize(
    ("form", "spelling", "unit"), [("serial days", "serial", ["--unit", "h"]), ("%Y%m%d", "%Y%m%d", [])]
)
def test_numbers_that_may_be_dates_need_a_format(name, form, spelling, unit, run):
    text = FORMS[form].replace("date", name)
    assert f"--date-format {spelling} or --date-format number" in run("smooth", *KNOWN, *unit, text=text, fails=True)
    assert list(run("smooth", *KNOWN, "--date-format", spelling, text=text)[0][name]) == list(DAYS.astype(str))
    assert run("smooth", *KNOWN, "--date-format", "number", text=text)[0][name][0] in (45321, 20240130)


def timed(times):
    return "t,y\n" + "".join(f"{t},{i % 3}\n" for i, t in enumerate(times))


def serial(frequency):
    return (pd.date_range("2021-03-01", periods=14, freq=frequency) - pd.Timestamp("1899-12-30")).days


@pytest.mark.parametrize("times", [20_000 + np.arange(12), 30_000 + 7 * np.arange(12), 10_000 + np.arange(12) ** 2 / 4])
def test_times_as_large_as_a_spreadsheets_days_are_numbers(times, run, monkeypatch):
    expected = kalman.filter(np.arange(12) % 3, LEVEL, times=times).mean[:, 0]
    table = run("filter", *KNOWN, text=timed(times))[0]
    assert list(table.t) == list(times) and list(table.y_mean) == pytest.approx(expected)
    pipe(monkeypatch, timed(times), 15)
    assert list(run("filter", *KNOWN)[0].y_mean) == pytest.approx(expected)


def test_a_spreadsheets_days_are_refused_only_where_dates_would_differ(run, monkeypatch):
    for unit in "DW":
        kalman.save(Model(models.Level(1.0), observe.Normal(2.0), unit=unit), f"{unit}.json")
    as_numbers = run("filter", "--model", "D.json", text=timed(serial("MS")))[0]
    as_dates = run("filter", "--model", "D.json", "--date-format", "serial", text=timed(serial("MS")))[0]
    assert list(as_numbers.y_mean) == pytest.approx(list(as_dates.y_mean))
    for frequency, model in [("D", "W.json"), ("MS", "level"), ("B", "level"), ("W", "level + seasonal(4)")]:
        assert "may be a spreadsheet's date" in run(
            "smooth", "--model", model, text=timed(serial(frequency)), fails=True
        )
    pipe(monkeypatch, timed(serial("D")), 15)
    assert "may be a spreadsheet's date" in run("filter", "--model", "W.json", fails=True)


@pytest.mark.parametrize("size", [None, 12, 1000])
def test_a_time_off_the_unit_is_named_by_its_row_in_the_file(size, run, monkeypatch):
    text = "date,y\n2024-02-01,1\n2024-02-02,2\n2024-02-03,3\n"
    if size:
        pipe(monkeypatch, text, size)
    said = run("filter", *KNOWN, "--unit", "B", text=None if size else text, fails=True)
    assert "row 4, column" in said and "the time is 2024-02-03" in said and "in row" not in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n-\n1\n", "may be a unit"),
        ("time,y\n20240131,1\n", "may be a date"),
        ("t,y\n\n1,2\n2,-1\n", "row 4, column 'y': z is -1"),
        (b"PK\3\4\0\0\xff\0\1", "not text"),
    ],
)
def test_a_mistake_in_a_pipe_is_named(text, message, run, monkeypatch):
    pipe(monkeypatch, text, 9)
    assert message in run("filter", "--model", "level(1)", "--observe", "poisson", fails=True)


def test_the_rows_before_a_fault_in_a_pipe_are_answered(capfd, monkeypatch):
    pipe(monkeypatch, "y\n1\n2\nbroken\n4\n", 1000)
    assert main(["filter", *KNOWN]) == 1
    out, said = capfd.readouterr()
    assert len(out.splitlines()) == 3 and "row 4, column 'y': 'broken'" in said


def test_filter_answers_each_line_before_the_next_is_sent():
    command = [sys.executable, "-m", "kalman", "filter", *KNOWN, "-q"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, bufsize=0) as process:
        process.stdin.write(b"t,y\n0,1\n")
        assert process.stdout.readline().startswith(b"t,y,y_mean") and process.stdout.readline().startswith(b"0,1,1,")
        process.stdin.write(b"2,4\n")
        assert float(process.stdout.readline().split(b",")[2]) == pytest.approx(3.0)
    assert process.returncode == 0


@pytest.mark.parametrize("verb", [[], ["smooth"], ["filter"], ["fit"], ["forecast"], ["changepoints"]])
def test_help_has_examples(verb, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*verb, "--help"])
    assert f"examples:\n  kalman {''.join(verb)}" in capsys.readouterr().out


def test_a_key_is_one_series_however_its_accents_are_stored(tmp_path):
    def smoothed(first_key):
        keys = [first_key, "b", *["caf\u00e9", "b"] * 5]
        rows = [f"{i // 2},{key},{i * i % 7}\n" for i, key in enumerate(keys)]
        (tmp_path / "in.csv").write_text("t,shop,y\n" + "".join(rows), encoding="utf-8")
        options = ["--by", "shop", "-m", "level(0.1)", "--observe", "normal(1)", "-o", str(tmp_path / "out.csv")]
        assert main(["smooth", str(tmp_path / "in.csv"), *options]) == 0
        return (tmp_path / "out.csv").read_bytes()

    assert smoothed("cafe\u0301") == smoothed("caf\u00e9")


@pytest.mark.parametrize("words", [["--model", "level", "--observe", "lognormal"], ["--observe", "log_normal"]])
def test_log_normal_amounts_get_the_librarys_tables(words, run, nile):
    found = kalman.smooth(pd.Series(nile, name="flow"), Model(models.Level(), observe.LogNormal()), gate=0.99)
    table, said = run("smooth", NILE, *words, "--gate", 0.99, "--level", 0.8)
    assert "LogNormal" in said
    pd.testing.assert_frame_equal(table.drop(columns="year"), found.table(0.8), check_dtype=False)
    table, _ = run("forecast", NILE, *words, "--gate", 0.99, "--steps", 3)
    np.testing.assert_allclose(table.drop(columns="year"), found.forecast(3).table())
    assert "row 3, column 'y': y is 0, but a LogNormal" in run("smooth", *words, text="y\n1\n0\n2\n3\n", fails=True)


@pytest.fixture
def voyage():
    """Write two trips across longitude 180°, with a wild fix, and with another column between the coordinates."""
    rng, t = np.random.default_rng(0), np.tile(np.arange(80.0), 2)
    metres = np.column_stack([20 * t, 300 * np.sin(t / 20)]) + rng.normal(0, 5, (160, 2))
    metres[30] += 800
    lat, lon = observe.LatLon(origin=(-16.5, 179.995)).inverse(metres).T
    table = pd.DataFrame({"t": t, "trip": np.repeat([1, 2], 80), "Lon": lon, "depth": rng.normal(size=160), "Lat": lat})
    table.to_csv("voyage.csv", index=False)
    return table


def test_a_track_is_the_librarys_and_its_options_repeat_it(run, voyage):
    table, said = run("smooth", "voyage.csv", "--plot", "track.png")
    wanted = kalman.smooth(voyage, times="t", by="trip").table().iloc[:, 1:-1]
    assert list(table) == ["t", "trip", *wanted, "Lat_Lon_rejected"]
    np.testing.assert_allclose(table[wanted.columns], wanted, rtol=1e-12)
    assert np.flatnonzero(table["Lat_Lon_rejected"]).tolist() == [30]
    for options in re.findall(": (--columns.*)", said):
        again, _ = run("smooth", "voyage.csv", *shlex.split(options))
        np.testing.assert_allclose(again, table[again.columns], atol=1e-4 if "depth" in options else 1e-7)


@pytest.mark.parametrize("verb", ["filter", "forecast"])
def test_other_verbs_keep_a_track_at_longitude_180(run, voyage, verb):
    table, _ = run(verb, "voyage.csv", "--plot", "track.png")
    assert table["Lon_mean"].abs().min() > 179.9 and list(table).index("Lon_mean") < list(table).index("depth_mean")


@pytest.mark.parametrize("verb", ["smooth", "fit"])
def test_a_tracks_saved_model_finds_its_columns(run, voyage, verb):
    run(verb, "voyage.csv", "--save", "model.json")
    table, _ = run("smooth", "voyage.csv", "--model", "model.json", "--gate", 0.99999)
    np.testing.assert_allclose(table["Lat_mean"], run("smooth", "voyage.csv")[0]["Lat_mean"], atol=1e-6)


def test_lat_lon_takes_two_columns(run, voyage):
    assert "takes 2 columns, but there are 3" in run("smooth", "voyage.csv", "--observe", "lat_lon", fails=True)


@pytest.fixture
def shop():
    """Write 60 days of sales across a clock change, and then five days that have only their regressors."""
    rng, days = np.random.default_rng(3), pd.date_range("2024-03-01", periods=65, tz="Europe/Paris", name="day")
    table = pd.DataFrame({"price": rng.uniform(4, 6, 65), "advert": rng.random(65) < 0.3}, days)
    sales = 100 + rng.normal(size=65).cumsum() - 8 * table.price + 5 * table.advert + rng.normal(size=65)
    table = table.assign(sales=sales.where(np.arange(65) < 60)).drop(days[[10, 11]])
    table.to_parquet("shop.parquet")
    table.astype(float).tz_localize(None).to_csv("shop.csv")
    return table


EXPLAINED = Model(models.Level(1.0) + models.Regression(2, names=["price", "advert"]), observe.Normal(2.0))
REGRESSORS = ["--regressors", "price,advert"]


@pytest.mark.parametrize("file", ["shop.csv", "shop.parquet"])
@pytest.mark.parametrize("verb", ["smooth", "filter"])
def test_regressors_give_the_librarys_estimates(verb, file, run, shop):
    table, said = run(verb, file, *KNOWN, *REGRESSORS, "--states")
    wanted = getattr(kalman, verb)(shop, EXPLAINED, X=["price", "advert"])
    assert "values: 'sales'; regressors: 'price', 'advert'" in said
    np.testing.assert_allclose(table["sales_mean"], wanted.table()["sales_mean"], rtol=1e-12)
    np.testing.assert_allclose(table["sales_price"], wanted.mean[:, 1], rtol=1e-12)


def test_regressors_in_a_pipe(run, shop, monkeypatch):
    kalman.save(EXPLAINED, "model.json")
    whole, _ = run("filter", "shop.csv", *KNOWN, *REGRESSORS)
    for options in ([*KNOWN, *REGRESSORS], ["--model", "model.json", "-x", "advert,price"]):
        pipe(monkeypatch, Path("shop.csv").read_bytes(), 200)
        table, said = run("filter", *options)
        assert "following" in said
        pd.testing.assert_frame_equal(table, whole, rtol=1e-8)


def test_the_coefficients_of_a_constant_level_are_those_of_least_squares(run, shop):
    table = run("fit", "shop.csv", "--model", "level(0)", *REGRESSORS)[0].set_index("parameter")
    past = shop.dropna().astype(float)
    X = np.column_stack([past.price, past.advert, np.ones(len(past))])
    beta, (squares,), *_ = np.linalg.lstsq(X, past.sales)
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / (len(X) - 3))
    np.testing.assert_allclose(table.loc[["price", "advert"], ["estimate", "stderr"]].T, [beta[:2], errors[:2]], 1e-4)


@pytest.mark.parametrize(("options", "steps"), [([], 5), (["--steps", 2], 2), (["--no-time"], 5)])
def test_trailing_rows_give_a_forecast_its_regressors(options, steps, run, shop):
    table, _ = run("forecast", "shop.csv", *KNOWN, *REGRESSORS, *options, "--plot", "ahead.png")
    shop = shop.reset_index(drop=True) if "--no-time" in options else shop
    wanted = kalman.smooth(shop[:-5], EXPLAINED, X=["price", "advert"]).forecast(steps, X=shop[-5:][:steps]).table()
    np.testing.assert_allclose(table.iloc[:, 1:], wanted, rtol=1e-12)
    assert table.iloc[0, 0] == (1 if "--no-time" in options else "2024-04-30")


def test_each_series_has_its_own_future(run, shop):
    both = pd.concat([shop.assign(store=7), shop[:-2].assign(store=8, price=shop.price + 1)]).sort_index(kind="stable")
    both.to_parquet("both.parquet")
    run("forecast", "both.parquet", *KNOWN, *REGRESSORS, "-o", "out.parquet")
    table = pd.read_parquet("out.parquet")
    assert list(table.store) == [7] * 5 + [8] * 3 and list(table.day) == [*shop.index[-5:], *shop.index[-5:-2]]
    wanted = kalman.smooth(shop, EXPLAINED, X=["price", "advert"]).expected.mean[-5:, 0]
    np.testing.assert_allclose(table.sales_mean, [*wanted, *wanted[:3]], rtol=1e-9)  # The level takes up the shift.


@pytest.mark.parametrize("verb", ["smooth", "fit"])
def test_a_model_is_chosen_around_regressors_and_keeps_their_names(verb, run, shop):
    _, said = run(verb, "shop.csv", *REGRESSORS, "--save", "model.json")
    wanted = kalman.smooth(shop, X=["price", "advert"]).table()["sales_mean"]
    for options in (["-m", "model.json", "-x", "advert,price"], shlex.split(re.search("--regressors.*", said)[0])):
        np.testing.assert_allclose(run("smooth", "shop.csv", *options)[0]["sales_mean"], wanted, rtol=1e-4)
    assert run("smooth", "shop.csv", *REGRESSORS, "--states")[0]["sales_price"][0] == pytest.approx(-8, abs=1)
    for options in ([], ["-x", "price"]):
        assert "needs --regressors price,advert" in run("smooth", "shop.csv", "-m", "model.json", *options, fails=True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("t,y,x\n1,1,5\n2,3,4\n", [], "future values of 'x', but 0 row(s) follow the last value, in row 3"),
        ("t,y,x\n1,1,5\n2,3,4\n3,,1\n", ["-n", 2], "Add a row for each of the 2 steps"),
        ("t,y,x\n1,1,5\n2,3,4\n3,,1\n4,,\n", [], "row 5 is to be forecast, so it needs all its regressors"),
        ("t,y,x\n1,1,5\n2,3,\n3,,1\n", [], "row 3, column 'x': '' is missing"),
        ("t,y,x\n1,1,5\n2,3,4\n3,,1\n", ["--dt", 2], "--dt cannot apply"),
        ("t,y,x\n1,1,5\n2,3,4\n3,,1\n", ["-c", "x,y"], "'x' cannot explain itself"),
        ("t,y,z,x\n1,1,2,5\n2,3,1,4\n", ["-m", "velocity"], "takes y, z together"),
        ("t,k,y,x\n1,a,1,5\n2,a,,4\n1,b,,1\n", ["--by", "k"], "no row of 'b' has a value"),
    ],
)
def test_a_mistake_with_regressors_is_named(text, options, message, run):
    assert message in run("forecast", *KNOWN, "-x", "x", *options, text=text, fails=True)


def test_a_gap_may_lack_its_regressors(run):
    text = "t,y,x\n1,1,5\n2,,\n3,3,4\n4,2,7\n5,4,1\n"
    wanted = run("smooth", *KNOWN, "-x", "x", text=text.replace("2,,\n", ""))[0]
    np.testing.assert_allclose(run("smooth", *KNOWN, "-x", "x", text=text)[0].drop(1), wanted, rtol=1e-12)


def test_a_column_of_text_brings_the_option_that_leaves_it_out(run):
    text = "t,air temp,code,y\n1,5,12,1\n2,6,A7,3\n3,4,14,2\n"
    said = run("smooth", *KNOWN, text=text, fails=True)
    assert "row 3, column 'code'" in said and said.endswith("pass --columns 'air temp,y'")
    assert "y_mean" in run("smooth", *KNOWN, *shlex.split(said.rpartition("pass")[2]), text=text)[0]
    assert "--columns" not in run("smooth", *KNOWN, "-c", "code,y", text=text, fails=True)


def test_parquet_keeps_every_digit_and_the_time_zone(run, shop):
    run("smooth", "shop.parquet", *KNOWN, "-c", "sales", "-o", "out.PARQUET")
    wanted = kalman.smooth(shop["sales"], LEVEL).table().reset_index()
    pd.testing.assert_frame_equal(pd.read_parquet("out.PARQUET"), wanted, check_exact=True)
    assert run("smooth", "shop.parquet", *KNOWN)[0]["day"][0] == "2024-02-29T23:00:00Z"


@pytest.mark.parametrize("verb", ["smooth", "filter", "fit", "forecast", "changepoints"])
def test_parquet_gives_what_text_gives(verb, run):
    pd.read_csv(NILE).to_parquet("nile.pq")
    wanted, _ = run(verb, NILE, "--model", "level")
    run(verb, "nile.pq", "--model", "level", "-o", "out.parquet")
    table = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(table, wanted, check_dtype=False, check_exact=True)
    assert verb == "fit" or table["year"].dtype == np.int64


@pytest.mark.parametrize(
    "when",
    [
        DAYS,
        DAYS.date,
        DAYS.astype(str),
        DAYS.strftime("%d.%m.%Y"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.Categorical(DAYS.astype(str)),
        DAYS.strftime("%Y%m%d").astype(int),
    ],
)
def test_parquets_types(when, run):
    others = {
        "zip": ["007", "1.5", "NA", None],
        "ok": True,
        "blob": b"\xff",
        "list": [[1], [], None, [2, 3]],
        "no": None,
    }
    exact = [Decimal("1.50"), None, Decimal("2.25"), Decimal(1)]
    pd.DataFrame({"date": when, "a": np.float32(VALUES) / 7, "b": exact, **others}).to_parquet("in.parquet")
    table, said = run("smooth", "in.parquet", *KNOWN)
    assert "time: 'date'; values: 'a', 'b'; not used: 'zip', 'ok', 'blob', 'list', 'no'" in said
    for name, y in {"a": np.float32(VALUES) / 7, "b": exact}.items():
        np.testing.assert_array_equal(table[f"{name}_mean"], kalman.smooth(y, LEVEL, times=[0, 1, 2, 4]).mean[:, 0])


def test_text_stays_text_in_parquet(run, monkeypatch):
    pipe(monkeypatch, LONG, 30)
    run("filter", *KNOWN, "-c", "+y", "-o", "out.parquet")
    table = pd.read_parquet("out.parquet")
    assert list(table["=site"]) == ["=A1", "b,c"] * 4 and table["day"][2] == pd.Timestamp("2024-01-02")


def test_a_mistake_in_parquet_is_named(run):
    frame = pd.DataFrame({"day": DAYS, "y": VALUES, "code": "1,234"})
    for table, options, message in [
        (frame, ["-c", "code"], "column 'code' must hold numbers"),
        (frame, ["--decimal", ","], "--decimal is for text"),
        (frame[:0], [], "no rows"),
        (frame.assign(day=DAYS.where(DAYS[2] != DAYS)), [], "row 3, column 'day'"),
        (frame.assign(y=[1, np.inf, 2, 3]), [], "row 2, column 'y'"),
    ]:
        table.to_parquet("in.parquet")
        assert message in run("smooth", "in.parquet", *KNOWN, *options, fails=True)
    assert "in .parquet" in run("smooth", text=Path("in.parquet").read_bytes(), fails=True)
    Path("in.parquet").write_text(CLEAN)
    assert "cannot be read as Parquet" in run("smooth", "in.parquet", fails=True)


class WindowsPipe(io.FileIO):
    """An end of a real pipe that claims to be seekable, and calls a reader that has gone an invalid argument."""

    def seekable(self):
        return True

    def tell(self):
        return 0

    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None


def test_a_windows_pipe_is_followed(run, monkeypatch):
    reader, writer = os.pipe()
    os.write(writer, b"y\n1\n2\n")
    os.close(writer)
    with io.TextIOWrapper(io.BufferedReader(WindowsPipe(reader))) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        table, said = run("filter", *KNOWN)
    assert "following the input" in said and list(table["y"]) == [1, 2]


@pytest.mark.parametrize("verb", ["smooth", "filter"])
def test_a_closed_windows_pipe_ends_the_command_quietly(verb, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    pipe(monkeypatch, CLEAN, 1000)
    with io.TextIOWrapper(io.BufferedWriter(WindowsPipe(writer, "w"))) as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert main([verb, *KNOWN, "-q"]) == 141
    assert capsys.readouterr().err == ""


def test_an_invalid_argument_in_writing_a_file_is_an_error(run, monkeypatch):
    def fail(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("kalman.command.csv_writer.write", fail)
    assert "Invalid argument" in run("smooth", *KNOWN, "-o", "out.csv", text=CLEAN, fails=True)


def test_every_example_on_the_commands_page_prints_what_it_shows(capfd):
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    for command, shown in re.findall(r"^```console\n\$ kalman (.*?)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        assert main([str(ROOT / word) if word.startswith("demos/") else word for word in shlex.split(command)]) == 0
        out, said = capfd.readouterr()
        assert re.match(re.escape(shown).replace(r"\.\.\.", r"\d*"), said + out), command


def test_keys_in_an_unknown_encoding_stay_apart(run):
    text = log("t,city", lambda i: f"{i // 2},{['Москва', 'Казань'][i % 2]}").encode("cp1251")
    assert run("smooth", *KNOWN, "--by", "city", text=text)[0]["city"].nunique() == 2


def test_a_regressor_may_be_true_or_false(run, shop):
    shop.tz_localize(None).to_csv("flags.csv")
    found, wanted = (run("smooth", file, *KNOWN, *REGRESSORS)[0] for file in ("flags.csv", "shop.csv"))
    pd.testing.assert_frame_equal(found, wanted)
