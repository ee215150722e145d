"""A few common factors behind many series."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kalman.arrays import MOST_STATES, Array, frozen, whole
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import check_parameter, coefficients, holds_unknown


def _loadings_shape(part: "Factors", columns: int) -> tuple[int, int]:
    if 0 < columns < part.count:
        raise ValueError(f"{part.count} Factors need at least as many columns of y, but it has {columns}")
    return columns or part.count, part.count


@dataclass(frozen=True, eq=False)
class Factors(Dynamics):
    """f[t] = ar[0] f[t-1] + ... + noise with unit covariance, and the signal is `loadings @ f[t]`.

    The factors start stationary about zero, and move in whole steps.

    Args:
        count: The number of factors.
        order: The number of lags in their autoregression.
        loadings: Shape (columns, count). If left out they are unknown, with a row for each column of y, zeros above the
            diagonal and no negative number on it.
        ar: Shape (order, count, count), or (count, count) for one lag, or (order,) for one factor. Unknown if left out.
    """

    count: int
    order: int = 1
    loadings: Any = coefficients("loadings", _loadings_shape)
    ar: Any = coefficients("vector_ar", lambda part, _: (part.order, part.count, part.count))
    stationary = True

    def __post_init__(self) -> None:
        count = whole(self.count, "the count of Factors", 1, MOST_STATES)
        order = whole(self.order, "the order of Factors", 0, MOST_STATES // count)
        vars(self).update(count=count, order=order)
        check_parameter(self, "loadings", ndim=2)
        check_parameter(self, "ar", ndim=3)
        if self.loadings is not None and not holds_unknown(self.loadings):
            shape = np.shape(self.loadings)
            if not np.size(self.loadings) or (shape[1:] or (1,)) != (count,):
                raise ValueError(f"the loadings of Factors must have shape (columns, {count}), but have {shape}")
            vars(self)["loadings"] = frozen(np.reshape(self.loadings, (-1, count)))
        if (self.ar is not None or not order) and not holds_unknown(self.ar):
            ar, full = np.asarray(() if self.ar is None else self.ar), (order, count, count)
            is_short = (count == 1 and ar.ndim < 2) or (order == 1 and ar.shape == full[1:]) or not order
            if ar.shape != full and not (is_short and ar.size == order * count**2):
                raise ValueError(f"the ar of Factors must have shape {full}, but has {ar.shape}")
            vars(self)["ar"] = frozen(ar.reshape(full))

    @property
    def _n(self) -> int:
        return self.count * max(self.order, 1)

    @property
    def names(self) -> list[str]:
        lags = ["", *(f"_lag{lag}" for lag in range(1, self.order))]
        return [f"factor{i + 1}{lag}" for lag in lags for i in range(self.count)]

    @property
    def signal(self) -> Array:
        H = np.zeros((len(self.loadings), self._n))
        H[:, : self.count] = self.loadings
        return H

    def discrete_form(self) -> tuple[Array, Array, None]:
        n, count = self._n, self.count
        F, Q = np.eye(n, k=-count), np.eye(n)
        F[:count, : count * self.order], Q[count:] = self.ar.transpose(1, 0, 2).reshape(count, -1), 0.0
        return F, Q, None
