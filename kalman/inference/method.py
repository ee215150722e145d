"""The choice of method, for models that are not linear and Gaussian."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Unscented:
    """The unscented method with van der Merwe's parameters. Pass it as `method=`; "unscented" means the defaults."""

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0

    def spread(self, n: int) -> float:
        """Return how many standard deviations out the sigma points lie, for n states."""
        squared = self.alpha**2 * (n + self.kappa)
        if not (squared > 0 and n * self.beta + self.alpha**2 * self.kappa >= 0):
            raise ValueError(f"{self} can give a negative variance with {n} states. Raise beta or kappa")
        return math.sqrt(squared)


class Method(NamedTuple):
    """How functions are linearised, and how non-Gaussian data are weighed.

    With no `points` it is by derivatives. With both `points` and `iterated`, iterated derivatives take over in any row
    where a sensor bends too much between the points.
    With `as_needed`, only a row that turns a rotation far is iterated.
    """

    points: Unscented | None = None
    iterated: bool = False
    moments: bool = False
    as_needed: bool = False


_METHODS = {
    "extended": Method(),
    "iterated": Method(iterated=True),
    "unscented": Method(Unscented()),
    "cubature": Method(Unscented(beta=0.0)),
    "laplace": Method(iterated=True),
    "moments": Method(Unscented(), moments=True),
}


def choose(method: Any, gaussian: bool, nearly_linear: bool = False) -> Method:
    """Interpret `method=`. On a linear Gaussian model they are all the same, and exact."""
    if isinstance(method, Unscented):
        return Method(method)
    if method is not None and not (isinstance(method, str) and method in _METHODS):
        raise ValueError(f"method must be one of {', '.join(map(repr, _METHODS))}, not {method!r}")
    if method is None and nearly_linear and gaussian:
        return Method(iterated=True, as_needed=True)
    if method is None:
        return Method(Unscented(), iterated=True) if gaussian else _METHODS["laplace"]
    return _METHODS[method]
