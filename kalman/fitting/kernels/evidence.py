"""What the Laplace evidence adds to the gradient of the Gaussian model that stands for it.

The evidence depends on each site's weight w, by -V / 2 with V the posterior variance of its signal. So it depends on
the mode too, by the *pull* -V w' / 2. Under those pulls the signals would move by some Δ. A change in a likelihood's
own parameter then counts through its value, through its weight, and by Δ through its slope.
"""

from ..._compiled.jit import entry, kernel
from ..._compiled.views import Matrix, Vector, given
from ...kernels import families
from ...kernels.families import ABSENT, BINOMIAL, OWN
from ...kernels.sites import Sites, expand

STEP = 1e-4
"""For central differences, in a signal's unit or as a share of a parameter. It leaves errors of about 1e-9."""


@entry
def find_pulls(sites: Sites, variance: Vector, pulls: Vector) -> bool:
    """Write the pulls. Return False if an outlier's weight was capped, and so depends on the filter's variance."""
    is_exact = True
    for k in range(sites.count):
        pulls[k] = 0.0
        if sites.family[k] != ABSENT and sites.applied[k] == sites.curvature[k]:
            step = STEP * sites.unit[k]
            change = expand(sites, k, sites.point[k] + step, True)[2] - expand(sites, k, sites.point[k] - step, True)[2]
            pulls[k] = -0.25 * variance[k] * change / step
        elif sites.family[k] != ABSENT:
            is_exact &= sites.applied[k] > 0.0
    return is_exact


@kernel
def _share(sites: Sites, k: int, size: float, shape: float, variance: float, shift: float) -> float:
    """Return what one site adds to the evidence with those parameters, to first order."""
    family, y = sites.family[k], sites.y[k]
    away = sites.point[k] - families.centre(family, y, size, shape)
    value, slope, weight = families.expand(family, y, away, size, shape)
    weight = weight if sites.applied[k] == sites.curvature[k] else 0.0
    return value + families.constant(family, y, size, shape) - 0.5 * variance * weight + shift * slope


@entry
def add_site_derivatives(
    sites: Sites, m: int, variance: Vector, shift: Vector, by_size: Matrix, by_shape: Matrix
) -> None:
    """Add the derivatives in the built-in families' sizes and shapes, each if it is given."""
    up, down = 1.0 + STEP, 1.0 - STEP
    for k in range(sites.count):
        if sites.family[k] in (ABSENT, OWN, BINOMIAL):
            continue
        size, shape, V, moved = sites.size[k], sites.shape[k], variance[k], shift[k]
        if given(by_size):
            change = _share(sites, k, up * size, shape, V, moved) - _share(sites, k, down * size, shape, V, moved)
            by_size[k // m, k % m] += change / (2.0 * STEP * size)
        if given(by_shape):
            change = _share(sites, k, size, up * shape, V, moved) - _share(sites, k, size, down * shape, V, moved)
            by_shape[k // m, k % m] += change / (2.0 * STEP * shape)
