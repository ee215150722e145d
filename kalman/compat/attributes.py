"""What a `KalmanFilter` holds, and how its results reach the user."""

import math
import sys
from typing import Any

import numpy as np

from ..arrays import MOST_SENSORS, MOST_STATES, Array, floats, whole
from .shapes import fading, matrix
from .workspace import Workspace

PREDICTED = ("x", "P", "x_prior", "P_prior")
SCORES = ("_log_likelihood", "_mahalanobis")
UPDATED = ("x", "P", "x_post", "P_post", "K", "S", "SI", "y", "z", *SCORES)
SETTINGS = ("dim_x", "dim_z", "dim_u", "F", "Q", "B", "H", "R", "M", "inv", "_alpha_sq")
LEAST = sys.float_info.min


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

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        instance._held[self.name] = value = instance._work.views[self.name].copy()
        return value


class _Storage:
    """Keeps the workspace out of the instance's `__dict__`, which filterpy's `Saver` copies."""

    __slots__ = ("__dict__", "__weakref__", "_bare", "_controls", "_held", "_work")


class Attributes(_Storage):
    """The attributes of a `KalmanFilter`."""

    _held: dict[str, Any]
    _bare: int
    """How many attributes the instance holds when it has no results, so that a step need not look for them."""
    _work: Workspace
    _controls: tuple[Array, Array] | None
    x: Any = _Result()
    P: Any = _Result()
    x_prior: Any = _Result()
    P_prior: Any = _Result()
    x_post: Any = _Result()
    P_post: Any = _Result()
    K: Any = _Result()
    S: Any = _Result()
    SI: Any = _Result()
    y: Any = _Result()
    z: Any = _Result()

    def __init__(self, dim_x: int, dim_z: int, dim_u: int = 0) -> None:
        n, m = whole(dim_x, "dim_x", 1, MOST_STATES), whole(dim_z, "dim_z", 1, MOST_SENSORS)
        self.__setstate__({"dim_x": n, "dim_z": m})
        self.dim_x, self.dim_z, self.dim_u = n, m, whole(dim_u, "dim_u")
        self.F: Any = np.eye(n)
        self.Q: Any = np.eye(n)
        self.B: Any = None
        self.H: Any = np.zeros((m, n))
        self.R: Any = np.eye(m)
        self.M: Any = np.zeros((n, m))
        self.inv: Any = np.linalg.inv
        self._alpha_sq, self._log_likelihood, self.z = 1.0, math.log(LEAST), np.full((m, 1), None)
        self._work.states[:, :n, :n] = np.eye(n)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        for name in self._work.views:
            getattr(self, name)
        return self._held

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._held, self._controls = vars(_Storage)["__dict__"].__get__(self), None
        self._held.update(state)
        self._bare = sum(not hasattr(type(self), name) for name in SETTINGS)
        self._work = Workspace((state["dim_x"], 1), state["dim_x"], state["dim_z"])

    def __repr__(self) -> str:
        names = ("dim_x", "dim_z", "dim_u", *PREDICTED, "x_post", "P_post", *"FQRHKyS", "SI", *"MBz", "alpha")
        lines = [f"{name} = {getattr(self, name)}".replace("\n", "\n" + " " * (len(name) + 3)) for name in names]
        return "\n".join(["KalmanFilter object", *lines])

    def _release(self, names: tuple[str, ...]) -> None:
        held = self._held
        for name in names:
            if name in held:
                del held[name]

    @property
    def alpha(self) -> float:
        """Fading memory: each prediction multiplies F P Fᵀ by the square of this, so that old data count for less."""
        return math.sqrt(self._alpha_sq)

    @alpha.setter
    def alpha(self, value: Any) -> None:
        self._alpha_sq = fading(value)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the last measurement."""
        if "_log_likelihood" not in self._held:
            self._log_likelihood = log_density(self.y, self.S)
        return self._log_likelihood

    @property
    def likelihood(self) -> float:
        """The likelihood of the last measurement, or the least positive float if it is smaller."""
        return math.exp(self.log_likelihood) or LEAST

    @property
    def mahalanobis(self) -> float:
        """How many standard deviations the last measurement lay from its prediction."""
        if "_mahalanobis" not in self._held:
            y = np.nan_to_num(floats(self.y, "y").ravel())
            self._mahalanobis = math.sqrt(y @ matrix(self.SI, (len(y), len(y)), "SI") @ y)
        return self._mahalanobis
