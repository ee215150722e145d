"""The package as users get it: built, installed elsewhere, read-only, and upgraded under an old cache."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")

SCRIPT = """
import os, sys
import kalman, models

model = kalman.Model(kalman.models.Level(models.Q), kalman.observe.Normal(1.0))
assert kalman.models.__file__.startswith(os.environ["PYTHONPATH"])
print(round(kalman.filter([0, 3], model).mean[1, 0], 9))
print([name for name in ("pandas", "matplotlib", "filterpy", "scipy.stats", "scipy.optimize") if name in sys.modules])
"""


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def modules(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


@pytest.fixture
def source(tmp_path):
    """A clean copy of what is needed to build."""
    source = tmp_path / "source"
    for name in ("kalman", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def test_a_wheel_runs_read_only_beside_a_users_models_file(source, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "wheel", *OFFLINE, source, cwd=tmp_path)
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, *tmp_path.glob("*.whl"), cwd=tmp_path)
    # Permissions do not stop a superuser, but a file where each cache folder would go does.
    for folder in [path for path in site.rglob("*") if path.is_dir()]:
        (blocked := folder / "__pycache__").touch()
    (tmp_path / "models.py").write_text("Q = 1.0")
    printed = run(sys.executable, "-c", SCRIPT, cwd=tmp_path, PYTHONPATH=site, HOME=blocked, XDG_CACHE_HOME=blocked)
    assert printed == ["2.0", "[]"]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_a_git_url_installs_every_module(source, tmp_path):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *command, cwd=source)
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", "site", f"git+{source.as_uri()}", cwd=tmp_path)
    shutil.move(source / "models", source / "kalman")
    assert modules(tmp_path / "site" / "kalman") == modules(source / "kalman")
    assert not (tmp_path / "site" / "models").exists()


def test_the_cache_is_used_until_any_kernel_is_edited(source):
    kernels = source / "kalman" / "kernels"
    callee = "from .._compiled.jit import kernel\n@kernel\ndef inner(x):\n    return x + {}\n"
    caller = "from .._compiled.jit import entry\nfrom .callee import inner\n"
    caller += "@entry\ndef outer(x: int) -> int:\n    return inner(x)\n"
    (kernels / "caller.py").write_text(caller)

    def answer_and_whether_cached():
        script = "from kalman.kernels.caller import outer; print(outer.call(1))"
        *log, answer = run(sys.executable, "-B", "-c", script, cwd=source, NUMBA_DEBUG_CACHE=1)
        return int(answer), any("data loaded" in line for line in log)

    (kernels / "callee.py").write_text(callee.format(1))
    assert answer_and_whether_cached() == (2, False)
    assert answer_and_whether_cached() == (2, True)
    (kernels / "callee.py").write_text(callee.format(2))
    assert answer_and_whether_cached() == (3, False)


def test_every_module_imports_together():
    import importlib
    import pkgutil

    import kalman

    folder = Path(kalman.__file__).parent
    names = [module.name for module in pkgutil.walk_packages([str(folder)], "kalman.")]
    assert {importlib.import_module(name).__name__ for name in names if "__main__" not in name} > {"kalman.compat"}
    assert all(hasattr(kalman, name) for name in kalman.__all__)


def test_several_processes_may_compile_for_the_first_time_at_once(tmp_path):
    script = "import kalman; print(kalman.models.Level(2.0).transition(3.0)[1].item())"

    def answer(_):
        return run(sys.executable, "-c", script, cwd=ROOT, NUMBA_CACHE_DIR=tmp_path)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(answer, range(4))) == [["6.0"]] * 4


SMALL_ENTRY = "import kalman; print(kalman.Gaussian(0.0, 4.0).root.factor.item())"


def test_a_cache_is_read_where_it_cannot_be_written_and_rebuilt_when_damaged(source):
    def answer_and_whether_cached(prelude="", **variables):
        *log, answer = run(sys.executable, "-c", prelude + SMALL_ENTRY, cwd=source, NUMBA_DEBUG_CACHE=1, **variables)
        return answer, not any("data saved" in line for line in log) and any("data loaded" in line for line in log)

    assert answer_and_whether_cached(NUMBA_DISABLE_JIT=1) == ("2.0", False)
    # Permissions do not stop a superuser, so refuse the file with which numba tests whether it may write.
    refusing = "import tempfile\ndef refuse(**_): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    assert answer_and_whether_cached(refusing) == ("2.0", True)
    for path in source.rglob("*.nbc"):
        os.truncate(path, 10)
    assert answer_and_whether_cached() == ("2.0", False)


def test_a_frozen_application_needs_no_sources(monkeypatch):
    from kalman._compiled import cache

    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(cache.resources, "files", None)
    assert len(cache.fingerprint.__wrapped__("kalman.changes.kernels")) == 12


def test_compile_reaches_every_entry_and_hook():
    from kalman.command import compilation

    declared = sum(
        len(re.findall(rb"^@(quick_|shared_)?entry", code, re.M)) for code in modules(ROOT / "kalman").values()
    )
    assert len(compilation.entries()) == declared
    compilation.compile_hooks()


TWO_HOOKS = """
import itertools, sys
import numba, numpy as np
from numba.core.bytecode import FunctionIdentity
import kalman
from kalman.inference import callbacks

def numbered_alike(*arguments, compile_hook=callbacks.compile_hook):
    FunctionIdentity._unique_ids = itertools.count(10**6)
    return compile_hook(*arguments)

def last_position(sensor):
    model = kalman.Model(kalman.models.ConstantAcceleration(2, 0.0), sensor, kalman.Gaussian([3, 0, 0, 4, 0, 0], 1.0))
    return kalman.filter([[5.0, np.arctan2(4, 3)]], model, method="extended").mean[0, [0, 3]].round(9).tolist()

callbacks.compile_hook = numbered_alike
if sys.argv[1:]:
    last_position(kalman.observe.Normal(1.0, H=numba.njit(lambda x: (x[0], x[3]))))
print(last_position(kalman.observe.RangeBearing(1.0)))
"""


def test_a_cached_sensor_does_not_call_a_users_function():
    """numba numbers functions as it meets them, so one in the cache may have the number of one in this process."""
    for arguments in ([], ["after a user's"]):
        printed = subprocess.check_output([sys.executable, "-c", TWO_HOOKS, *arguments], text=True)
        assert printed == "[3.0, 4.0]\n"


def test_compiling_needs_no_optional_library():
    script = """
import sys
sys.modules.update(dict.fromkeys(["dask", "mpmath", "polars", "statsmodels", "xarray"]))
from kalman.command import compilation
print(len(compilation.entries()))
"""
    assert int(run(sys.executable, "-c", script, cwd=ROOT)[0]) > 100
