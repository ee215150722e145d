"""A segment's evidence, averaged over its noise: the fixed kinds, kinds that are fitted to it, heavy tails, a floor."""

import math

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.views import Integers, Vector
from ...kernels.algebra import log_sum
from .lines import (
    HEAVY,
    LL,
    LOG_DET,
    LOG_PRIOR,
    LS,
    LY,
    MAIN_KINDS,
    PRIOR,
    RHO,
    ROWS,
    SCALE_ROWS,
    SHARE,
    SS,
    SY,
    YY,
    LineData,
    gaussian,
    solve,
    whiten,
)

ANY_CORRELATION, SECOND_ORDER = 0.05, 0.05
"""The prior probabilities of autoregressions of order one and two, with partial correlations uniform from -1 to 1."""
ZERO_INFLATED = 0.25
"""In a column with a floor, the prior probability that a segment is no line, but rises from the floor now and then."""
ANY_DRIFT = 0.1
"""The prior probability of a level that drifts under white noise, at any pace."""
FINEST_STEP = 8.0
"""The search for that pace ends with steps below this over the root of the rows, which is about a standard error."""
LEAST_GAIN = 0.02
"""A step of that search must raise the log-evidence by this much."""
FEWEST_FOR_SECOND_ORDER = 10
"""Fewer rows do not fix a line and two correlations well enough for Laplace's approximation."""
TAILS = ((2.0, 1.0), (5.0, 1.0), (5.0, 2.0), (2.0, 4.0))
"""Heavy tails are Student's: the degrees of freedom, and a factor that widens one side and narrows the other."""
REWEIGHTINGS, SETTLED = 12, 0.02
"""The most steps of expectation-maximisation for those, and the change in the scale at which it stops."""
LIGHT_TAILS, SYMMETRIC = 3.5, 0.7
"""Heavy tails add little evidence below this kurtosis, and unequal ones below this skewness, so they are not tried."""


@inline
def _square(row: Vector, level: float, slope: float, skew: float) -> tuple[float, float]:
    """Return a whitened row's squared residual, and the precision of its side of a skewed distribution."""
    residual = row[2] - level * row[0] - slope * row[1]
    precision = 1.0 / (skew * skew) if residual > 0.0 else skew * skew
    return (residual * residual + row[3]) * precision, precision


@kernel
def _student(lines: LineData, sums: Vector, prior: float, variance: float, freedom: float, skew: float) -> float:
    """Return the greatest log-density of the whitened rows and their scale, under Student's t, by reweighting."""
    rows, table = int(sums[ROWS]), lines.whitened
    level, slope = solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    for _ in range(REWEIGHTINGS):
        ll = ls = ss = ly = sy = squares = total = 0.0
        for i in range(rows):
            a, b, e = table[i, 0], table[i, 1], table[i, 2]
            square, precision = _square(table[i], level, slope, skew)
            w = (freedom + 1.0) * variance / (freedom * variance + square)
            squares, total, w = squares + w * square, total + w, w * precision
            ll, ls, ss, ly, sy = ll + w * a * a, ls + w * a * b, ss + w * b * b, ly + w * a * e, sy + w * b * e
        level, slope = solve(ll, ls, ss, ly, sy)
        variance, last = (prior + squares) / (total + SCALE_ROWS), variance
        if abs(variance - last) < SETTLED * variance and skew == 1.0:
            break
    logs, product = 0.0, 1.0
    for i in range(rows):
        product *= 1.0 + _square(table[i], level, slope, skew)[0] / (freedom * variance)
        if product > 1e100:
            logs, product = logs + math.log(product), 1.0
    constant = math.lgamma(0.5 * freedom + 0.5) - math.lgamma(0.5 * freedom) - 0.5 * math.log(math.pi * freedom)
    fit = rows * (constant + math.log(2.0 / (skew + 1.0 / skew))) - 0.5 * (freedom + 1.0) * (logs + math.log(product))
    return fit - 0.5 * ((rows + SCALE_ROWS) * math.log(variance) + prior / variance)


@kernel
def _heavy_tails(lines: LineData, sums: Vector) -> float:
    """Return the log of the likelihood ratio of heavy tails to normal ones, for the rows that were last whitened."""
    rows, table, prior = int(sums[ROWS]), lines.whitened, sums[PRIOR]
    if rows < 4:
        return -math.inf
    level, slope = solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    squares = cubes = fourths = 0.0
    for i in range(rows):
        residual = table[i, 2] - level * table[i, 0] - slope * table[i, 1]
        square = residual * residual + table[i, 3]
        squares, cubes, fourths = squares + square, cubes + square * residual, fourths + square * square
    is_heavy, is_skewed = rows * fourths > LIGHT_TAILS * squares**2, rows * cubes**2 > SYMMETRIC**2 * squares**3
    variance, student = (prior + squares) / (rows + SCALE_ROWS), -math.inf
    for freedom, skew in TAILS:
        if is_heavy if skew == 1.0 else is_skewed:
            lean = skew if cubes > 0.0 else 1.0 / skew
            student = log_sum(student, _student(lines, sums, prior, variance, freedom, lean))
    normal = -0.5 * ((rows + SCALE_ROWS) * (math.log(variance) + 1.0) + rows * math.log(2.0 * math.pi))
    return student - normal - math.log(len(TAILS))


@kernel
def _fit_kind(lines: LineData, sums: Vector) -> None:
    """Make the last kind but one the autoregression that suits the rows, which have just been whitened as white noise.

    It stands for all correlations, by Laplace's approximation. In a long series the fixed kinds are too far apart, and
    a correlation between two of them would seem to change from one to the other.
    """
    rows, table, kind = int(sums[ROWS]), lines.whitened, lines.kinds[lines.count - 2]
    level, slope = solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    squares = products = last = 0.0
    for i in range(rows):
        residual = table[i, 2] - level * table[i, 0] - slope * table[i, 1]
        squares, products, last = squares + residual**2 + table[i, 3], products + residual * last, residual
    rho = products / squares if squares > 0.0 else 0.0
    width = math.sqrt(2.0 * math.pi * (1.0 - rho * rho) / max(rows, 2))
    kind[RHO], kind[SHARE], kind[LOG_PRIOR] = rho, 0.0, math.log(ANY_CORRELATION * width / 2.0)


@kernel
def _drift(lines: LineData, column: int, first: int, stop: Integers, memory: float, ratio: float) -> float:
    """Make the last kind a level that drifts under white noise, and return the log-evidence under it.

    `memory` is the log of the steps that the level remembers, and `ratio` that of the noise's variance over a step's.
    """
    kind = lines.kinds[lines.count - 1]
    kind[RHO], kind[SHARE] = 1.0 - math.exp(-memory), 1.0 / (1.0 + math.exp(-ratio))
    whiten(lines, column, lines.count - 1, first, stop, 1, 1)
    return gaussian(lines, lines.sums[0])


@kernel
def _fit_drift(lines: LineData, column: int, first: int, stop: Integers, rows: float) -> float:
    """Make the last kind the drift that suits the rows, by compass search. Return the evidence's term for all drifts.

    Their memory is log-uniform up to the segment's length, and so is their ratio, from 1 / e² to about where they would
    be lost in the noise. The curvature along each gives Laplace's approximation.
    """
    longest, lowest, highest = math.log(rows), -2.0, 1.5 * math.log(rows)
    memory, ratio, step = 0.5 * longest, 1.0, 2.0
    best = _drift(lines, column, first, stop, memory, ratio)
    while True:
        start, log_share = best, 0.0
        for along in (0.0, 1.0):
            from_memory, from_ratio, centre, curvature = memory, ratio, best, 0.0
            for move in (-step, step):
                new_memory = min(max(from_memory + move * along, 0.0), longest)
                new_ratio = min(max(from_ratio + move * (1.0 - along), lowest), highest)
                value = _drift(lines, column, first, stop, new_memory, new_ratio)
                curvature += (centre - value) / (step * step)
                if value > best + LEAST_GAIN:
                    best, memory, ratio = value, new_memory, new_ratio
            extent = longest if along else highest - lowest
            log_share -= 0.5 * math.log1p(max(curvature, 0.0) * extent * extent / (2.0 * math.pi))
        if not best > start:
            if step * math.sqrt(rows) < FINEST_STEP:
                return math.log(ANY_DRIFT) + log_share + _drift(lines, column, first, stop, memory, ratio)
            step *= 0.5


@kernel
def _second_order(lines: LineData, sums: Vector) -> float:
    """Return the evidence's term for autoregressions of order two, which can swing, or be smoother than the kinds are.

    The rows have just been whitened as white noise, and the lags count rows. Burg's two partial correlations stand for
    all, by Laplace's approximation.
    """
    rows, table = int(sums[ROWS]), lines.whitened
    if rows < FEWEST_FOR_SECOND_ORDER:
        return -math.inf
    level, slope = solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    first = second = 0.0
    for lag in (1, 2):
        squares = products = last = older = 0.0
        for i in range(rows):
            residual = table[i, 2] - level * table[i, 0] - slope * table[i, 1]
            if i >= lag:
                ahead, behind = residual - first * last, last if lag == 1 else older - first * last
                squares, products = squares + ahead**2 + behind**2 + 2.0 * table[i, 3], products + 2.0 * ahead * behind
            older, last = last, residual
        first, second = (products / squares, 0.0) if lag == 1 else (first, products / squares)
    rest, final = 1.0 - first * first, 1.0 - second * second
    if not rest * final > 0.0:
        return -math.inf
    ll = ls = ss = ly = sy = yy = 0.0
    for i in range(rows):
        if i >= 2:
            near, far, precision = first * (1.0 - second), second, 1.0
        else:
            near, far, precision = first * i, 0.0, final * (1.0 if i else rest)
        now, before, earlier = table[i], table[max(i - 1, 0)], table[max(i - 2, 0)]
        a = now[0] - near * before[0] - far * earlier[0]
        b = now[1] - near * before[1] - far * earlier[1]
        e = now[2] - near * before[2] - far * earlier[2]
        ll, ls, ss = ll + precision * a * a, ls + precision * a * b, ss + precision * b * b
        ly, sy = ly + precision * a * e, sy + precision * b * e
        yy += precision * (e * e + now[3] * (1.0 + near * near + far * far))
    sums[LL], sums[LS], sums[SS], sums[LY], sums[SY], sums[YY] = ll, ls, ss, ly, sy, yy
    sums[LOG_DET], sums[PRIOR] = -math.log(rest * final * final), sums[PRIOR] * (1.0 + first) * final
    area = 2.0 * math.pi * math.sqrt(rest * (1.0 + second) / (1.0 - second) * final) / rows
    return math.log(SECOND_ORDER * area / 4.0) + gaussian(lines, sums)


@inline
def _log_beta(a: float, b: float) -> float:
    """Return the log-probability of a sequence with those counts of two outcomes, whose chance is uniform a priori."""
    return math.lgamma(a + 1.0) + math.lgamma(b + 1.0) - math.lgamma(a + b + 2.0)


@kernel
def _zero_inflated(lines: LineData, column: int, first: int, stop: int) -> float:
    """Return the log-evidence that rows rest on the column's floor, or else exceed it by an exponential amount.

    Whether they rest is independent from row to row, or a Markov chain. The floor's probability is spread over one
    step of rounding, to compare with the other densities.
    """
    y, floor = lines.y[column], lines.floor[column]
    rows = rises = excess = rose = fell = stayed_up = stayed_down = 0.0
    was_up = False
    for t in range(first, stop):
        if not math.isnan(y[t]):
            is_up = y[t] > floor
            if rows and was_up:
                stayed_up, fell = stayed_up + is_up, fell + (not is_up)
            elif rows:
                rose, stayed_down = rose + is_up, stayed_down + (not is_up)
            rows, rises, excess, was_up = rows + 1.0, rises + is_up, excess + y[t] - floor, is_up
    chain = _log_beta(rose, stayed_down) + _log_beta(fell, stayed_up) - (math.log(2.0) if rows else 0.0)
    pattern = log_sum(_log_beta(rises, rows - rises), chain) - math.log(2.0)
    # The prior on the mean excess is worth one row, of the column's standard deviation.
    amounts = math.lgamma(rises + 1.0) - (rises + 1.0) * math.log1p(excess)
    return pattern + amounts - (rows - rises) * math.log(2.0 * math.sqrt(lines.rounding[column]))


@entry
def evidence(lines: LineData, column: int, first: int, stop: Integers) -> float:
    """Return the log-evidence for one column of a segment, over all that its noise might be."""
    sums, terms, drift = lines.sums[0], lines.terms, lines.count - 1
    normal, second_order, best = -math.inf, -math.inf, 0
    for kind in range(lines.count):
        if kind < drift:
            whiten(lines, column, kind, first, stop, 1, 1)
            terms[kind] = lines.kinds[kind, LOG_PRIOR] + gaussian(lines, sums)
        elif sums[ROWS] >= lines.fewest_for_drift:
            terms[kind] = _fit_drift(lines, column, first, stop, sums[ROWS])
        else:
            break
        normal = log_sum(normal, terms[kind])
        if kind == 0:
            _fit_kind(lines, sums)
            second_order = _second_order(lines, sums)
        if terms[kind] > terms[best]:
            best = kind
    whiten(lines, column, best, first, stop, 1, 1)
    heavy = normal + _heavy_tails(lines, sums)
    # A few wild values can make one kind look like another, so where there are some, the main kinds are tried too.
    for kind in range(MAIN_KINDS if heavy > normal else 0):
        if kind != best:
            whiten(lines, column, kind, first, stop, 1, 1)
            heavy = log_sum(heavy, terms[kind] + _heavy_tails(lines, sums))
    total = log_sum(math.log(1.0 - HEAVY) + log_sum(normal, second_order), math.log(HEAVY) + heavy)
    if not math.isnan(lines.floor[column]):
        inflated = _zero_inflated(lines, column, first, stop[0])
        total = log_sum(math.log(1.0 - ZERO_INFLATED) + total, math.log(ZERO_INFLATED) + inflated)
    return total
