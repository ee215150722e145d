"""`kalman compile`, which fills the cache so that no later call has to wait."""

import contextlib
import functools
import importlib
import io
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from tqdm import tqdm

from .. import models, observe
from .._compiled.cache import announce
from .._compiled.jit import Entry
from ..many.parallel import cores
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..verbs import smooth

MOST_PROCESSES = 8
"""Each holds a compiler in memory, and compiles the kernels that entries share for itself."""
NOT_IMPORTED = (".__main__", ".data.cubes")
"""These have no kernels. The first would run the command, and the second needs xarray, which is optional."""


@functools.cache
def entries() -> list[Entry]:
    """Return every entry of the library."""
    package = sys.modules["kalman"]
    names = [module.name for module in pkgutil.walk_packages(package.__path__[:1], "kalman.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith(NOT_IMPORTED)]
    return list(dict.fromkeys(each for module in modules for each in vars(module).values() if isinstance(each, Entry)))


def _compile_entry(position: int) -> None:
    entries()[position].prepare()


def compile_hooks() -> None:
    """Run the built-in models that have functions. A hook is compiled for the shapes of its arguments."""
    turn, attitude = models.CoordinatedTurn(1.0, 1.0), models.Attitude(1.0, 1.0)
    radar = Model(turn, observe.RangeBearing(1.0), Gaussian(np.ones(5), 1.0))
    for context in (None, np.zeros((2, 2))):
        smooth(np.ones((2, 2)), radar, context=context)
    gravity = observe.Direction([0.0, 0.0, 1.0], 1.0)
    smooth(np.ones((2, 3)), Model(attitude, gravity, Gaussian(np.zeros(6), 1.0)), u=np.ones((2, 3)))


def compile_all() -> int:
    """Compile whatever is not cached yet, on several cores, and return the number of entries."""
    count = len(entries())
    with ProcessPoolExecutor(min(cores(), MOST_PROCESSES), multiprocessing.get_context("spawn"), _quieten) as pool:
        for _ in tqdm(pool.map(_compile_entry, range(count)), total=count, leave=False, disable=None, unit=""):
            pass
        pool.submit(compile_hooks).result()
    return count


def _quieten() -> None:
    """Spend the notice about compiling, which would tell the user to run this very command."""
    with contextlib.redirect_stderr(io.StringIO()):
        announce()
