"""What a linear or an extended filter holds, and how its results reach the user."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import MOST_SENSORS, MOST_STATES, Array, floats, whole
from .controls import Controls
from .shapes import Reading, fading, matrix
from .workspace import INV, Workspace

PREDICTED = ("x", "P", "x_prior", "P_prior")
SCORES = ("_log_likelihood", "_mahalanobis")
UPDATED = ("x", "P", "x_post", "P_post", "K", "S", "SI", "y", "z", *SCORES)
SETTINGS = ("dim_x", "dim_z", "dim_u", "F", "Q", "B", "H", "R", "M", "inv", "_alpha_sq")
LEAST = sys.float_info.min
LOG_LEAST = math.log(LEAST)
SPARE_BITS = 42
"""Of the 52 powers of two below `LEAST`, those that keep likelihoods in order. Ten are left for a mode's weight."""


def log_density(residual: Any, S: Any) -> float:
    """Return the Gaussian log-density of the elements of a residual that are not NaN."""
    y = floats(residual, "y").ravel()
    seen = ~np.isnan(y)
    y, S = y[seen], matrix(S, (len(y), len(y)), "S")[np.ix_(seen, seen)]
    sign, size = np.linalg.slogdet(S)
    if sign > 0:
        return float(-0.5 * (len(y) * math.log(2 * math.pi) + size + y @ np.linalg.solve(S, y)))
    from scipy.stats import multivariate_normal

    return float(multivariate_normal.logpdf(y, cov=S, allow_singular=True))


class _Result:
    """An attribute that the kernels write. The first read copies it into the instance, where the user may edit it.

    The next step reads x and P back from there, and lets go of what it replaces. So an array that was kept from an
    earlier step stays as it was, and a result that nobody reads costs nothing.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Array:
        if instance is None:
            return self  # type: ignore[return-value]
        instance._held[self.name] = value = instance._work.views[self.name].copy()
        return value

    if TYPE_CHECKING:  # Anything may be assigned. A real `__set__` would hide the instance's copy.

        def __set__(self, instance: Any, value: Reading) -> None: ...


class _Storage:
    """Keeps the workspace out of the instance's `__dict__`, which filterpy's `Saver` copies."""

    __slots__ = ("__dict__", "__weakref__", "_bare", "_controls", "_held", "_work")


class Attributes(_Storage):
    """The attributes of a `KalmanFilter` or an `ExtendedKalmanFilter`."""

    _held: dict[str, Any]
    _bare: int
    """How many attributes the instance holds when it has no results, so that a step need not look for them."""
    _work: Workspace
    _controls: Controls | None
    if TYPE_CHECKING:  # These are plain attributes, which are read as arrays and assigned in any form.
        F = Q = B = H = R = M = _Result()
    x = _Result()
    P = _Result()
    x_prior = _Result()
    P_prior = _Result()
    x_post = _Result()
    P_post = _Result()
    K = _Result()
    S = _Result()
    SI = _Result()
    y = _Result()
    z = _Result()

    def __init__(self, dim_x: int, dim_z: int, dim_u: int = 0) -> None:
        n, m = whole(dim_x, "dim_x", 1, MOST_STATES), whole(dim_z, "dim_z", 1, MOST_SENSORS)
        self.__setstate__({"dim_x": n, "dim_z": m})
        self.dim_x, self.dim_z, self.dim_u = n, m, whole(dim_u, "dim_u")
        self.F = np.eye(n)
        self.Q = np.eye(n)
        self.B = None
        self.H = np.zeros((m, n))
        self.R = np.eye(m)
        self.M = np.zeros((n, m))
        self.inv: Callable[[Array], ArrayLike] = INV
        self._alpha_sq, self._log_likelihood, self.z = 1.0, LOG_LEAST, np.full((m, 1), None)
        self._work.states[:, :n, :n] = np.eye(n)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        for name in self._work.views:
            getattr(self, name)
        return self._held

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_controls": tuple(self._controls)} if self._controls else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._held = vars(_Storage)["__dict__"].__get__(self)
        self._held.update(state)
        self._controls = Controls(*self._held.pop("_controls")) if "_controls" in state else None
        self._bare = sum(not hasattr(type(self), name) for name in SETTINGS)
        self._work = Workspace((state["dim_x"], 1), state["dim_x"], state["dim_z"])

    def __repr__(self) -> str:
        names = ("dim_x", "dim_z", "dim_u", *PREDICTED, "x_post", "P_post", *"FQRHKyS", "SI", *"MBz", "alpha")
        lines = [f"{name} = {getattr(self, name)}".replace("\n", "\n" + " " * (len(name) + 3)) for name in names]
        return "\n".join([f"{type(self).__name__} object", *lines])

    def _release(self, names: tuple[str, ...]) -> None:
        held = self._held
        for name in names:
            if name in held:
                del held[name]

    def _loaded(self) -> Workspace:
        """Return the workspace, with any edits to x and P in it."""
        self._work.load_state(self._held)
        return self._work

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """Make several steps fail as one."""
        before, controls = dict(vars(self)), self._controls
        try:
            yield
        except Exception:
            self._release(SCORES)
            self._held.update(before)
            self._controls = controls
            raise

    @property
    def _I(self) -> Array:
        """filterpy's identity matrix, which subclasses read, and which a program that adds states has to replace."""
        return np.eye(np.size(self.x))

    @_I.setter
    def _I(self, value: ArrayLike) -> None:
        pass

    @property
    def alpha(self) -> float:
        """Fading memory: each prediction multiplies F P Fᵀ by the square of this, so that old data count for less."""
        return math.sqrt(self._alpha_sq)

    @alpha.setter
    def alpha(self, value: float) -> None:
        self._alpha_sq = fading(value)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the last measurement."""
        if self._held.get("_log_likelihood") is None:
            self._log_likelihood = log_density(self.y, self.S)
        return self._log_likelihood

    @property
    def likelihood(self) -> float:
        """The likelihood of the last measurement.

        One too small for a float is still positive, and smaller for a worse measurement, so that modes do not tie. Only
        its order then has a meaning: take ratios from `log_likelihood`.
        """
        if (log := self.log_likelihood) < LOG_LEAST:
            return LEAST * 2 ** (SPARE_BITS * (math.sqrt(LOG_LEAST / log) - 1))
        return math.exp(log)

    @property
    def mahalanobis(self) -> float:
        """How many standard deviations the last measurement lay from its prediction."""
        if self._held.get("_mahalanobis") is None:
            y = np.nan_to_num(floats(self.y, "y").ravel())
            self._mahalanobis = math.sqrt(y @ matrix(self.SI, (len(y), len(y)), "SI") @ y)
        return self._mahalanobis
