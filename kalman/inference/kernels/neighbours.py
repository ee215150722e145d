"""Finding the observations that are correlated with a signal, by smoothing outwards from its row."""

import math

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector
from ...kernels.algebra import UNDERFLOW, copy, dot
from ...kernels.families import OWN, STUDENT, centre, is_site
from ...kernels.sites import Sites

LAGS = 320
"""How many rows each way are searched for neighbours. Those beyond keep their Gaussian sites."""
WEAK = 0.1
"""A neighbour's effect goes as the cube of its correlation, so below this it is left out."""
MOST_NEIGHBOURS = 48
"""If there are more, so many are picked in proportion to their effect, and weighted to stand for the rest."""
NARROW, NEGLIGIBLE = 0.25, 1e-4
"""No built-in likelihood has a third derivative above its second, which over so small a variance is near its site's
weight. That bounds how far a neighbour tilts a log-density in a standard deviation. A negligible one is left out."""
FAMILY, Y, SIZE, SHAPE, POINT, SLOPE, WEIGHT, CENTRE, MEAN, REGRESSION, REST, POWER = range(12)
"""The columns of a table of sites, up to `WEIGHT`. A neighbour has them all. Given that a signal is z standard
deviations out, the neighbour's has mean MEAN + REGRESSION z and standard deviation REST. Its factor has that POWER."""


@entry
def write_sites(table: Matrix, sites: Sites) -> None:
    """Write a row of such a table for each site."""
    for k in range(sites.count):
        row = table[k]
        row[FAMILY], row[Y], row[SIZE], row[SHAPE] = sites.family[k], sites.y[k], sites.size[k], sites.shape[k]
        row[POINT], row[SLOPE], row[WEIGHT] = sites.point[k], sites.slope[k], sites.weight[k]


class Walk(Struct):
    """A `Track`, with zeros for what is not determined, and work space for going through it."""

    rows: int
    m: int
    n: int
    H: Stack
    gains: Stack
    cov: Stack
    signal_mean: Vector
    signal_variance: Vector
    sites: Matrix
    """These three have the elements of one row after another."""
    tempering: float
    is_predicted: bool
    is_smoothed: bool
    transposed_gains: Stack
    """For a smoothed track."""
    updates: Stack
    """For any other, what each row's data add to the covariance, and in a further row to the mean."""

    change: Matrix
    """The same for all the data from the row that has been reached to the one that the walk is from."""
    cross: Matrix
    """The covariance of the signals that the walk is from with the state that it has reached."""
    regression: Matrix
    product: Matrix
    count: int
    places: Integers
    means: Vector
    variances: Vector
    covariances: Matrix
    effects: Vector
    """Those of the `count` signals that have been passed."""


@kernel
def _times_transposed(walk: Walk, out: Matrix, a: Matrix, b: Matrix, rows: int) -> None:
    """Set out = a bᵀ, for a square b. `out` may be `a`."""
    for i in range(rows):
        for j in range(walk.n):
            walk.product[walk.n, j] = dot(a[i], b[j], walk.n)
        for j in range(walk.n):
            out[i, j] = walk.product[walk.n, j]


@inline
def _carry_back(walk: Walk, t: int, has_data: bool) -> None:
    """Take the change in the state at a row, and that from its data, back to the row before."""
    n, change = walk.n, walk.change
    for i in range(n + 1 if has_data else 0):
        for j in range(n):
            change[i, j] += walk.updates[t, i, j]
    _times_transposed(walk, walk.product, walk.gains[t], change, n)
    _times_transposed(walk, change, walk.product, walk.gains[t], n)
    _times_transposed(walk, change[n:], change[n:], walk.gains[t], 1)


@kernel
def _note(walk: Walk, t: int, variance: Vector) -> bool:
    """Note the signals of a row, and say whether any is correlated with those that have that variance."""
    n, is_correlated = walk.n, False
    for j in range(walk.m):
        c, place, h = walk.count + j, t * walk.m + j, walk.H[t, j]
        walk.places[c], walk.means[c], walk.variances[c] = place, walk.signal_mean[place], walk.signal_variance[place]
        for k in range(0 if walk.is_smoothed else n):
            walk.means[c] += h[k] * walk.change[n, k]
            walk.variances[c] += h[k] * dot(walk.change[k], h, n)
        for i in range(walk.m):
            walk.covariances[i, c] = dot(walk.cross[i], h, n)
            is_correlated |= walk.covariances[i, c] ** 2 > WEAK**2 * variance[i] * walk.variances[c]
    walk.count += walk.m
    return is_correlated


@inline
def _earlier(walk: Walk, row: int, variance: Vector) -> None:
    """Smooth back from a row, for as long as a signal, or the elements of the state, explain enough of its signals."""
    for i in range(walk.n + 1):
        for j in range(walk.n):
            walk.change[i, j] = 0.0
    if not walk.is_predicted:
        _note(walk, row, variance)
    for t in range(row - 1, max(row - LAGS, 0) - 1, -1):
        _times_transposed(walk, walk.cross, walk.cross, walk.gains[t + 1], walk.m)
        if not walk.is_smoothed:
            _carry_back(walk, t + 1, t + 1 < row or not walk.is_predicted)
        is_correlated = _note(walk, t, variance)
        for i in range(0 if is_correlated else walk.m):
            explained = 0.0
            for k in range(walk.n):
                explained += walk.cross[i, k] ** 2 / max(walk.cov[t, k, k] + walk.change[k, k], UNDERFLOW)
            is_correlated |= explained > WEAK**2 * variance[i]
        if not is_correlated:
            break


@inline
def _later(walk: Walk, row: int, variance: Vector) -> None:
    """Go on from a smoothed row, for as long as the state explains enough of its signals."""
    regression = walk.H[row]
    for t in range(row + 1, min(row + LAGS + 1, walk.rows)):
        _times_transposed(walk, walk.regression, regression, walk.transposed_gains[t], walk.m)
        regression, is_correlated = walk.regression, False
        _times_transposed(walk, walk.cross, regression, walk.cov[t], walk.m)
        for i in range(walk.m):
            is_correlated |= dot(walk.cross[i], regression[i], walk.n) > WEAK**2 * variance[i]
        if not is_correlated:
            break
        _note(walk, t, variance)


@inline
def _pick(walk: Walk, covariances: Vector, std: float, near: Matrix) -> int:
    """Fill the table of one signal's neighbours, and count them. Those of small effect are sampled systematically.

    Each is tempered by the share of its variance that the signal explains. The rest of that variance is largely shared
    between neighbours, so a plain product would count it many times over.
    """
    number, total, most = 0, 0.0, 0.0
    for c in range(walk.count):
        site, variance, walk.effects[c] = walk.sites[walk.places[c]], walk.variances[c], 0.0
        explained = min((covariances[c] / std) ** 2, variance)
        is_used = is_site(int(site[FAMILY])) and site[FAMILY] != STUDENT
        if (
            is_used
            and math.isfinite(walk.means[c] + variance + covariances[c])
            and explained > WEAK**2 * variance > 0.0
        ):
            walk.effects[c] = site[WEIGHT] * explained * math.sqrt(explained)
            number, total, most = number + 1, total + walk.effects[c], max(most, explained / variance)
    count, due = 0, 0.5
    for c in range(walk.count):
        if not walk.effects[c] > 0.0:
            continue
        chance = 1.0 if number <= MOST_NEIGHBOURS else min(MOST_NEIGHBOURS * walk.effects[c] / total, 1.0)
        due += chance
        if due < 1.0:
            continue
        site, variance, due = walk.sites[walk.places[c]], walk.variances[c], due - 1.0
        explained = min((covariances[c] / std) ** 2, variance)
        power, slope = (explained / variance / most) ** walk.tempering / chance, math.sqrt(explained)
        is_bounded = variance < NARROW and site[FAMILY] != OWN
        if power * site[WEIGHT] * variance * slope > (NEGLIGIBLE if is_bounded else 0.0):
            out, count = near[count], count + 1
            copy(out, site, CENTRE)
            out[CENTRE], out[MEAN] = centre(int(site[FAMILY]), site[Y], site[SIZE], site[SHAPE]), walk.means[c]
            out[REGRESSION], out[REST] = math.copysign(slope, covariances[c]), math.sqrt(variance - explained)
            out[POWER] = power
    return count


@entry
def find_neighbours(walk: Walk, rows: Integers, count: int, variance: Matrix, near: Stack, counts: Integers) -> None:
    """For each signal of some rows, which has that variance, fill a table of its neighbours and count them."""
    for k in range(count):
        t, walk.count = rows[k], 0
        for i in range(walk.n if walk.is_predicted else 0):
            for j in range(walk.n):
                walk.change[i, j] = walk.cov[t, i, j] - walk.updates[t, i, j]
        _times_transposed(walk, walk.cross, walk.H[t], walk.change if walk.is_predicted else walk.cov[t], walk.m)
        _earlier(walk, t, variance[k])
        if walk.is_smoothed:
            _later(walk, t, variance[k])
        for i in range(walk.m):
            signal, std = k * walk.m + i, math.sqrt(variance[k, i])
            counts[signal] = _pick(walk, walk.covariances[i], std, near[signal]) if std > 0.0 else 0
