"""filterpy's multiple-model filters, with the modes weighed in logarithms so that an outlier cannot make them tie."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import filterpy.kalman
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ..arrays import Array, floats
from ..pickling import register_classes
from .attributes import LEAST
from .originals import mixed
from .shapes import Reading

if TYPE_CHECKING:  # filterpy has no types, and a class with an untyped base passes for anything, such as one filter.

    class _Interacting:
        filters: Sequence[Any]
        x: Array
        P: Array
        Q: None

        def __init__(self, filters: Sequence[Any], *arguments: Any, **keywords: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    _Bank = _Interacting
else:
    _Interacting, _Bank = filterpy.kalman.IMMEstimator, filterpy.kalman.MMAEFilterBank


def _weighed(probabilities: Array, filters: Sequence[Any], z: Reading) -> Array:
    """Return the modes' probabilities once their filters have taken in z. A gap says nothing of them."""
    if np.isnan(floats(z, "z")).all():
        return probabilities / np.sum(probabilities)
    with np.errstate(divide="ignore"):
        return softmax(np.log(probabilities) + [each.log_likelihood for each in filters])


class IMMEstimator(_Interacting):
    """filterpy's interacting multiple-model filter, `IMMEstimator(filters, mu, M)`, with its own `update`."""

    def update(self, z: Reading) -> None:
        """Update each filter, and then the modes' probabilities `mu` and their mixture."""
        for i, each in enumerate(self.filters):
            each.update(z)
            self.likelihood[i] = each.likelihood
        # The mixing probabilities are 0 / 0 for a mode that only an impossible one leads to.
        self.mu = np.maximum(_weighed(self.cbar, self.filters, z), LEAST)
        self._compute_mixing_probabilities()
        self._compute_state_estimate()
        self.x_post, self.P_post = self.x.copy(), self.P.copy()


class MMAEFilterBank(_Bank):
    """filterpy's bank of filters of which one is right throughout, `MMAEFilterBank(filters, p, dim_x, H)`."""

    p: Array

    def update(self, z: Reading, R: ArrayLike | None = None, H: ArrayLike | None = None) -> None:
        """Update each filter, and then the modes' probabilities `p` and their mixture."""
        for each in self.filters:
            each.update(z, R, self.H if H is None else H)
        self.p = _weighed(self.p, self.filters, z)
        self.x, self.P = mixed(self.filters, self.p)
        self.z, self.x_post, self.P_post = copy.deepcopy(z), self.x.copy(), self.P.copy()


register_classes()
