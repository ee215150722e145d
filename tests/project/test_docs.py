"""Every Python block in the manual runs and prints what its page shows, and every demo runs.

As a script, this renews the outputs and the pictures: python tests/project/test_docs.py [PAGE or DEMO ...]
"""

import contextlib
import io
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs" / "images"
# A block of code may be followed by all that it prints, and then by the figure that it draws.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(\n```text\n(?P<output>.*?)^```\n)?"
    r"(\n!\[[^]]*\]\(images/(?P<picture>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]
DEMOS = sorted(ROOT.glob("demos/*.py"))
PICTURE_WIDTH, PICTURE_COLOURS = 810, 128


def run_examples(page):
    """Run a page's examples in turn, as one script in the current folder, and yield each with what it printed."""
    shutil.copytree(ROOT / "demos" / "data", "demos/data", dirs_exist_ok=True)
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start("code"))  # So a traceback has the page's line numbers.
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + example["code"], page, "exec"), variables)
        yield example, "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())
        plt.close("all")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_prints_what_it_shows(page):
    for example, printed in run_examples(page):
        if example["output"] is not None:
            # Some versions of pandas pad their lines.
            assert re.sub(r" +\n", "\n", printed) == re.sub(r" +\n", "\n", example["output"])


def test_the_gallery_shows_every_demo():
    gallery = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    assert [demo.name for demo in DEMOS if f"(images/{demo.stem}.png)" not in gallery] == []


def test_the_command_says_what_its_page_shows():
    command, *shown = CONSOLE.search((ROOT / "docs" / "command-line.md").read_text("utf-8"))[1].splitlines()
    done = subprocess.run([sys.executable, "-m", *command.split()[1:]], cwd=ROOT, capture_output=True, text=True)
    for line, printed in zip(shown, (done.stderr + done.stdout).splitlines()[: len(shown)], strict=True):
        assert re.fullmatch(re.escape(line).replace(r"\.\.\.", r"\d*"), printed)


@pytest.mark.parametrize("demo", DEMOS, ids=lambda demo: demo.name)
def test_demo_runs_and_shows_something(demo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(demo)])
    runpy.run_path(str(demo), run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.glob("*.png"))


def test_ci_runs_the_readmes_test_command():
    command = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()[-1]
    assert "pytest" in command
    assert command in (ROOT / "README.md").read_text("utf-8").splitlines()


def save_picture(name):
    """Save the current figure among the manual's images, with few enough colours to be small."""
    figure, file = plt.gcf(), io.BytesIO()
    figure.savefig(file, dpi=PICTURE_WIDTH / max(figure.get_figwidth(), 9))
    picture = Image.open(file).convert("RGB").quantize(PICTURE_COLOURS, Image.Quantize.FASTOCTREE)
    picture.save(IMAGES / name, optimize=True)


def renew_page(page):
    text, outputs = page.read_text("utf-8"), []
    for example, printed in run_examples(page):
        if example["output"] is not None:
            outputs.append((*example.span("output"), printed))
        if example["picture"] and plt.get_fignums():
            save_picture(example["picture"])
    for start, end, printed in reversed(outputs):
        text = text[:start] + printed + text[end:]
    page.write_text(text, "utf-8")


def renew_demo(demo):
    runpy.run_path(str(demo), run_name="__main__")
    save_picture(f"{demo.stem}.png")
    plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for path in [Path(name).resolve() for name in sys.argv[1:]] or PAGES + DEMOS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            (renew_page if path.suffix == ".md" else renew_demo)(path)
