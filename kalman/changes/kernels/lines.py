"""The evidence that some rows follow one straight line, whatever their noise is like.

A *kind* of noise is an autoregression of order one, plus white noise. Its Kalman filter whitens the values and the
line's two regressors. The line and the noise's scale are then integrated out, as in any conjugate regression, and the
kinds are averaged. Each column has mean 0 and variance 1, and a usual step takes one unit of time.
"""

import math

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Vector
from ...kernels.algebra import log_sum

SCALE_ROWS = 2.0
"""The prior on a segment's noise variance is worth so many rows: the fewest that give the noise a mean size."""
RISE_VARIANCE = 12.0
"""Of the prior on how far a line rises. A line that rises by its root has the variance of the whole column."""
SLOPED, HEAVY = 0.25, 0.25
"""The prior probabilities that a line is not flat, and that its noise has heavy tails."""
ANY_CORRELATION = 0.1
"""The prior probability of an autoregression whose correlation is uniform from -1 to 1."""
TAILS = ((2.0, 1.0), (5.0, 1.0), (5.0, 2.0), (2.0, 4.0))
"""Heavy tails are Student's: the degrees of freedom, and a factor that widens one side and narrows the other."""
REWEIGHTINGS, SETTLED = 12, 0.02
"""The most steps of expectation-maximisation for those, and the change in the scale at which it stops."""
LIGHT_TAILS, SYMMETRIC = 3.5, 0.7
"""Heavy tails add little evidence below this kurtosis, and unequal ones below this skewness, so they are not tried."""
INSTANT = 1e-3
"""The least time between rows, so that even a random walk may differ between two readings at one time."""
STEADY = 1e-9
"""Steps, and the filter's variances, that differ by less than this share are the same."""
MAIN_KINDS = 3
"""The first kinds span the rest: white noise, a random walk, and one between them."""
RHO, SHARE, LOG_PRIOR = range(3)
"""What describes a kind: the correlation over a usual step, the white noise's share, and its log prior probability."""
ROWS, LOG_DET, LL, LS, SS, LY, SY, YY, SPAN, PRIOR, SUMS = range(11)
"""What the evidence needs. LL to YY are sums of products of the whitened level's regressor, the slope's and y."""


class LineData(Struct):
    """Columns that share their changes, and room to work."""

    columns: int
    y: Matrix
    """One row for each column."""
    times: Vector
    noise: Vector
    rounding: Vector
    """For each column: the variance on which the prior of the noise is centred, and that of its rounding error."""
    kinds: Matrix
    count: int
    """Of kinds. The last is fitted to each segment."""
    log_gammas: Vector
    """log Γ((n + SCALE_ROWS) / 2) - log Γ(SCALE_ROWS / 2) for each number of rows n."""
    sums: Matrix
    whitened: Matrix
    """For each row that was seen: the two regressors, y, and the variance that rounding gives it."""
    terms: Vector
    """For each kind, its term in the evidence."""
    sides: Matrix
    """The log-evidence for the rows before each cut, and for those after it."""


@kernel
def _variance(rho: float, white: float, left: float, dt: float) -> tuple[float, float]:
    """Return the autoregression's coefficient over dt, and its predicted variance. A negative one counts rows."""
    decay, added = rho, 1.0
    if rho == 1.0:
        added = dt
    elif rho > 0.0 and dt != 1.0:
        decay = rho**dt
        added = (1.0 - decay * decay) / (1.0 - rho * rho)
    return decay, decay * decay * left + (1.0 - white) * added


@kernel
def _gain(variance: float, white: float) -> tuple[float, float, float]:
    """Return the filter's gain, and the reciprocal of the innovation's standard deviation with its logarithm."""
    precision = 1.0 / math.sqrt(variance + white)
    return variance * precision * precision, precision, math.log(precision)


@kernel
def _whiten(lines: LineData, column: int, kind: int, first: int, stops: Integers, count: int, step: int) -> None:
    """Filter from row `first`, forwards or backwards, and note the sums on reaching each of the stops."""
    y, times, whitened = lines.y[column], lines.times, lines.whitened
    rho, white, rounding = lines.kinds[kind, RHO], lines.kinds[kind, SHARE], lines.rounding[column]
    variance = (1.0 - white) / (1.0 if rho == 1.0 else 1.0 - rho * rho)
    gain, precision, log_precision = _gain(variance, white)
    rows, t, steady_dt = 0, first, math.nan
    origin = last = level = slope = value = rounded = decay = log_det = ll = ls = ss = ly = sy = yy = 0.0
    for k in range(count):
        at = k if step > 0 else count - 1 - k
        end = stops[at] - (step < 0)
        while t != end:
            if not math.isnan(y[t]):
                dt, last = abs(times[t] - last), times[t]
                if not abs(dt - steady_dt) < STEADY:
                    if rows:
                        before = variance
                        decay, variance = _variance(rho, white, gain * white, max(dt, INSTANT))
                        gain, precision, log_precision = _gain(variance, white)
                        steady_dt = dt if abs(variance - before) < STEADY * variance else math.nan
                    else:
                        origin = last
                a, b, e = 1.0 - decay * level, last - origin - decay * slope, y[t] - decay * value
                kept = decay * (1.0 - gain)
                level, slope, value = (
                    kept * level + gain,
                    kept * slope + gain * (last - origin),
                    kept * value + gain * y[t],
                )
                blur = (rounding + decay * decay * rounded) * precision * precision
                rounded = kept * kept * rounded + gain * gain * rounding
                a, b, e = a * precision, b * precision, e * precision
                ll, ls, ss, ly, sy, yy = ll + a * a, ls + a * b, ss + b * b, ly + a * e, sy + b * e, yy + (e * e + blur)
                whitened[rows, 0], whitened[rows, 1], whitened[rows, 2], whitened[rows, 3] = a, b, e, blur
                rows, log_det = rows + 1, log_det - 2.0 * log_precision
            t += step
        sums = lines.sums[at]
        sums[ROWS], sums[SPAN], sums[LOG_DET] = rows, abs(last - origin), log_det
        # Every kind expects the variance that the column's differences have.
        sums[PRIOR] = SCALE_ROWS * lines.noise[column] / (white + (1.0 - white) / (1.0 + rho))
        sums[LL], sums[LS], sums[SS], sums[LY], sums[SY], sums[YY] = ll, ls, ss, ly, sy, yy


@inline
def _solve(ll: float, ls: float, ss: float, ly: float, sy: float) -> tuple[float, float]:
    """Return the level and the slope of least squares."""
    curvature = ss - ls * ls / ll
    slope = (sy - ls * ly / ll) / curvature if curvature > 1e-12 * ss else 0.0
    return (ly - ls * slope) / ll, slope


@kernel
def _gaussian(lines: LineData, sums: Vector) -> float:
    """Return the log-evidence for whitened rows, whose line may be flat or not.

    A priori its middle is like any value of the column. Its priors are put in units of the noise, at its
    estimate, to make them conjugate.
    """
    rows, ll, ls, ss, ly, sy, yy = sums[ROWS], sums[LL], sums[LS], sums[SS], sums[LY], sums[SY], sums[YY]
    if rows == 0.0:
        return 0.0
    prior, half = sums[PRIOR], 0.5 * (rows + SCALE_ROWS)
    level, slope = _solve(ll, ls, ss, ly, sy)
    ridge = (prior + max(yy - level * ly - slope * sy, 0.0)) / (SCALE_ROWS + max(rows - 2.0, 0.0))
    flat = prior + max(yy - ly * ly / (ll + ridge), 0.0)
    # The level is the line's first value, so a prior on its middle ties the level to the slope.
    span = max(sums[SPAN], INSTANT)
    slope_ridge, middle = ridge * span * span / RISE_VARIANCE, 0.5 * span
    ll, ls, ss = ll + ridge, ls + ridge * middle, ss + ridge * middle * middle
    curvature = max(ss - ls * ls / ll, 0.0) + slope_ridge
    sloped = max(flat - (sy - ls * ly / ll) ** 2 / curvature, prior)
    for_slope = half * math.log(flat / sloped) + 0.5 * math.log(slope_ridge / curvature)
    fit = 0.5 * (math.log(ridge / ll) + SCALE_ROWS * math.log(prior) - rows * math.log(math.pi) - sums[LOG_DET])
    either = log_sum(math.log(1.0 - SLOPED), math.log(SLOPED) + for_slope)
    return lines.log_gammas[int(rows)] + fit - half * math.log(flat) + either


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
    level, slope = _solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    for _ in range(REWEIGHTINGS):
        ll = ls = ss = ly = sy = squares = total = 0.0
        for i in range(rows):
            a, b, e = table[i, 0], table[i, 1], table[i, 2]
            square, precision = _square(table[i], level, slope, skew)
            w = (freedom + 1.0) * variance / (freedom * variance + square)
            squares, total, w = squares + w * square, total + w, w * precision
            ll, ls, ss, ly, sy = ll + w * a * a, ls + w * a * b, ss + w * b * b, ly + w * a * e, sy + w * b * e
        level, slope = _solve(ll, ls, ss, ly, sy)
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
    level, slope = _solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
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
    """Make the last kind the autoregression that suits the rows, which have just been whitened as white noise.

    It stands for all correlations, by Laplace's approximation. In a long series the fixed kinds are too far apart, and
    a correlation between two of them would seem to change from one to the other.
    """
    rows, table, kind = int(sums[ROWS]), lines.whitened, lines.kinds[lines.count - 1]
    level, slope = _solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    squares = products = last = 0.0
    for i in range(rows):
        residual = table[i, 2] - level * table[i, 0] - slope * table[i, 1]
        squares, products, last = squares + residual**2 + table[i, 3], products + residual * last, residual
    rho = products / squares if squares > 0.0 else 0.0
    width = math.sqrt(2.0 * math.pi * (1.0 - rho * rho) / max(rows, 2))
    kind[RHO], kind[SHARE], kind[LOG_PRIOR] = rho, 0.0, math.log(ANY_CORRELATION * width / 2.0)


@entry
def evidence(lines: LineData, first: int, stop: Integers) -> float:
    """Return the log-evidence for one segment, over all the kinds of noise, with normal or with heavy tails."""
    sums, terms, result = lines.sums[0], lines.terms, 0.0
    for column in range(lines.columns):
        normal, best = -math.inf, 0
        for kind in range(lines.count):
            _whiten(lines, column, kind, first, stop, 1, 1)
            terms[kind] = lines.kinds[kind, LOG_PRIOR] + _gaussian(lines, sums)
            normal = log_sum(normal, terms[kind])
            if kind == 0:
                _fit_kind(lines, sums)
            if terms[kind] > terms[best]:
                best = kind
        _whiten(lines, column, best, first, stop, 1, 1)
        heavy = normal + _heavy_tails(lines, sums)
        # A few wild values can make one kind look like another, so where there are some, the main kinds are tried too.
        for kind in range(MAIN_KINDS if heavy > normal else 0):
            if kind != best:
                _whiten(lines, column, kind, first, stop, 1, 1)
                heavy = log_sum(heavy, terms[kind] + _heavy_tails(lines, sums))
        result += log_sum(math.log(1.0 - HEAVY) + normal, math.log(HEAVY) + heavy)
    return result


@entry
def split(lines: LineData, cuts: Integers, count: int, kinds: int, gains: Vector) -> int:
    """Write the log Bayes factor for a change at each of the cuts, in the rows from the first cut to the last.

    It is for normal noise of the first few kinds.
    """
    sides = lines.sides
    for k in range(count):
        gains[k] = 0.0
    for column in range(lines.columns):
        for side in range(2):
            for kind in range(kinds):
                _whiten(lines, column, kind, cuts[count - 1] - 1 if side else cuts[0], cuts, count, 1 - 2 * side)
                for k in range(count):
                    term = lines.kinds[kind, LOG_PRIOR] + _gaussian(lines, lines.sums[k])
                    sides[side, k] = log_sum(sides[side, k], term) if kind else term
        for k in range(count):
            gains[k] += sides[0, k] + sides[1, k] - sides[0, count - 1]
    return 0


@entry
def split_each(lines: LineData, cuts: Integers, windows: int, count: int, kinds: int, gains: Vector) -> int:
    """Do the same for many windows, whose cuts lie end to end."""
    for window in range(windows):
        split(lines, cuts[window * count :], count, kinds, gains[window * count :])
    return 0
