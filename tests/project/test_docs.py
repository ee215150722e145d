"""Every Python block in the documentation runs, and so does every demo."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A block of text straight after a block of code is what that code prints.
OUTPUT = re.compile(r"^```\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, capsys):
    """A page is one script, with its prose blanked so that a traceback gives the page's own line numbers."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    path = tmp_path / f"{page.stem}_md.py"
    path.write_text(script, "utf-8")
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    for shown in OUTPUT.findall(text):
        assert shown in printed


def test_the_command_says_what_its_page_shows():
    command, *shown = CONSOLE.search((ROOT / "docs" / "command-line.md").read_text("utf-8"))[1].splitlines()
    done = subprocess.run([sys.executable, "-m", *command.split()[1:]], cwd=ROOT, capture_output=True, text=True)
    for line, printed in zip(shown, (done.stderr + done.stdout).splitlines()[: len(shown)], strict=True):
        assert re.fullmatch(re.escape(line).replace(r"\.\.\.", r"\d*"), printed)


@pytest.mark.parametrize("demo", sorted(ROOT.glob("demos/*.py")), ids=lambda demo: demo.name)
def test_demo_runs_and_shows_something(demo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(demo)])
    runpy.run_path(str(demo), run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.glob("*.png"))


def test_ci_runs_the_readmes_test_command():
    command = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()[-1]
    assert "pytest" in command
    assert command in (ROOT / "README.md").read_text("utf-8").splitlines()
