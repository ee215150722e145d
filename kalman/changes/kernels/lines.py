"""The evidence that some rows follow one straight line under normal noise, and that they change at some row.

A *kind* of noise is an autoregression of order one, plus white noise. Its Kalman filter whitens the values and the
line's two regressors. The line and the noise's scale are then integrated out, as in any conjugate regression.
Each column has mean 0 and variance 1, and a usual step takes one unit of time.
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
STEP_VARIANCE = 2.0
"""Of the prior on a step in a line: that of the difference between two values of the column."""
SLOPED, HEAVY = 0.25, 0.25
"""The prior probabilities that a line is not flat, and that its noise has heavy tails."""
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
    floor: Vector
    """For each column, its least value if rows rest on that, as dry days do on zero. Otherwise NaN."""
    kinds: Matrix
    count: int
    """Of kinds. The last two are fitted to each segment: an autoregression, and a drift."""
    fewest_for_drift: float
    """A drift is fitted only to segments with so many rows."""
    log_gammas: Vector
    """log Γ((n + SCALE_ROWS) / 2) - log Γ(SCALE_ROWS / 2) for each number of rows n."""
    sums: Matrix
    whitened: Matrix
    """For each row that was seen: the two regressors, y, and the variance that rounding gives it."""
    weights: Matrix
    """For each of those rows: the filter's decay, its gain, and the reciprocal of the innovation's size."""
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
def whiten(lines: LineData, column: int, kind: int, first: int, stops: Integers, count: int, step: int) -> None:
    """Filter from row `first`, forwards or backwards, and note the sums on reaching each of the stops."""
    y, times, whitened, weights = lines.y[column], lines.times, lines.whitened, lines.weights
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
                level = kept * level + gain
                slope = kept * slope + gain * (last - origin)
                value = kept * value + gain * y[t]
                blur = (rounding + decay * decay * rounded) * precision * precision
                rounded = kept * kept * rounded + gain * gain * rounding
                a, b, e = a * precision, b * precision, e * precision
                ll, ls, ss, ly, sy, yy = ll + a * a, ls + a * b, ss + b * b, ly + a * e, sy + b * e, yy + (e * e + blur)
                whitened[rows, 0], whitened[rows, 1], whitened[rows, 2], whitened[rows, 3] = a, b, e, blur
                weights[rows, 0], weights[rows, 1], weights[rows, 2] = decay, gain, precision
                rows, log_det = rows + 1, log_det - 2.0 * log_precision
            t += step
        sums = lines.sums[at]
        sums[ROWS], sums[SPAN], sums[LOG_DET] = rows, abs(last - origin), log_det
        # Every kind expects the variance that the column's differences have.
        sums[PRIOR] = SCALE_ROWS * lines.noise[column] / (white + (1.0 - white) / (1.0 + rho))
        sums[LL], sums[LS], sums[SS], sums[LY], sums[SY], sums[YY] = ll, ls, ss, ly, sy, yy


@inline
def solve(ll: float, ls: float, ss: float, ly: float, sy: float) -> tuple[float, float]:
    """Return the level and the slope of least squares."""
    curvature = ss - ls * ls / ll
    slope = (sy - ls * ly / ll) / curvature if curvature > 1e-12 * ss else 0.0
    return (ly - ls * slope) / ll, slope


@inline
def _noise(sums: Vector) -> float:
    """Return an estimate of the variance of whitened rows about their line."""
    level, slope = solve(sums[LL], sums[LS], sums[SS], sums[LY], sums[SY])
    squares = max(sums[YY] - level * sums[LY] - slope * sums[SY], 0.0)
    return (sums[PRIOR] + squares) / (SCALE_ROWS + max(sums[ROWS] - 2.0, 0.0))


@kernel
def gaussian(lines: LineData, sums: Vector) -> float:
    """Return the log-evidence for whitened rows, whose line may be flat or not.

    A priori its middle is like any value of the column. Its priors are put in units of the noise, at its
    estimate, to make them conjugate.
    """
    rows, ll, ls, ss, ly, sy, yy = sums[ROWS], sums[LL], sums[LS], sums[SS], sums[LY], sums[SY], sums[YY]
    if rows == 0.0:
        return 0.0
    prior, half = sums[PRIOR], 0.5 * (rows + SCALE_ROWS)
    ridge = _noise(sums)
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
                whiten(lines, column, kind, cuts[count - 1] - 1 if side else cuts[0], cuts, count, 1 - 2 * side)
                for k in range(count):
                    term = lines.kinds[kind, LOG_PRIOR] + gaussian(lines, lines.sums[k])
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


@kernel
def _with_step(lines: LineData, sums: Vector, a: float, b: float, e: float, square: float) -> float:
    """Return the log-evidence with a step as a third regressor, given its products with the others and itself."""
    ridge, rest = _noise(sums) / STEP_VARIANCE, lines.sums[1]
    total = square + ridge
    rest[LL], rest[LS], rest[SS] = sums[LL] - a * a / total, sums[LS] - a * b / total, sums[SS] - b * b / total
    rest[LY], rest[SY], rest[YY] = sums[LY] - a * e / total, sums[SY] - b * e / total, sums[YY] - e * e / total
    rest[ROWS], rest[SPAN], rest[PRIOR] = sums[ROWS], sums[SPAN], sums[PRIOR]
    rest[LOG_DET] = sums[LOG_DET] + math.log(total / ridge)
    return gaussian(lines, rest)


@entry
def shift(lines: LineData, column: int, stop: Integers, evidences: Vector) -> int:
    """Write the log-evidence for a step at each row, through which a column's slope and its normal noise carry on.

    One backward pass serves all rows. From row t on, a step is a run of ones. If the filter's mean for it is m before
    that row, its whitened products with the level's regressor, the slope's and y are (a, b, e) + m (da, db, de), and
    its square is c0 + c1 m + c2 m². Where it begins, m is 0.
    """
    y, sums = lines.y[column], lines.sums[0]
    for kind in range(lines.count - 2):
        whiten(lines, column, kind, 0, stop, 1, 1)
        i, a, b, e, da, db, de, c0, c1, c2 = int(sums[ROWS]), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for t in range(stop[0] - 1, -1, -1):
            if not math.isnan(y[t]):
                i -= 1
                row, decay, gain, p = lines.whitened[i], lines.weights[i, 0], lines.weights[i, 1], lines.weights[i, 2]
                kept, q = decay * (1.0 - gain), -decay * p  # The whitened step is p + q m, and m becomes gain + kept m.
                a, da = a + gain * da + p * row[0], kept * da + q * row[0]
                b, db = b + gain * db + p * row[1], kept * db + q * row[1]
                e, de = e + gain * de + p * row[2], kept * de + q * row[2]
                c0 += gain * (c1 + gain * c2) + p * p
                c1 = kept * (c1 + 2.0 * gain * c2) + 2.0 * p * q
                c2 = kept * kept * c2 + q * q
            term = math.log(1.0 - HEAVY) + lines.kinds[kind, LOG_PRIOR] + _with_step(lines, sums, a, b, e, c0)
            evidences[t] = log_sum(evidences[t], term) if kind else term
    return 0
