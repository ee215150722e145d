"""Non-Gaussian observations, each replaced by a Gaussian *site*: a quadratic in its signal.

Laplace's method expands each log-likelihood where the posterior has its mode. The Gaussian update by the sites is a
Newton step towards that mode, and `newton` moves the sites there with a line search. `match_moments` chooses them by
expectation propagation instead. Both serve one row in a filter, and a whole series in a smoother.
"""

import math

import numpy as np

from .._compiled.jit import call, entry, inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Vector
from . import families
from .belief import Belief
from .families import BINOMIAL, CUSTOM, STUDENT
from .sensors import ABSENT

MOVING, CONVERGED, NO_MODE, FAILED = 0, 1, 2, 3
LEAST_WEIGHT = 1e-150
LEAST_CAUTION = 1e-6


class Density(Struct):
    """One call to a user's log-density. The hook for the kind `CUSTOM + k` is `hooks[k]`."""

    hooks: Integers
    y: float
    signal: float
    derivatives: bool
    value: float
    slope: float
    weight: float
    step: float
    failed: bool


class Sites(Struct):
    """Site i is value + slope d - weight d² / 2, where d is its signal less `point`."""

    count: int
    kind: Integers
    y: Vector
    size: Vector
    shape: Vector
    point: Vector
    value: Vector
    slope: Vector
    weight: Vector
    curvature: Vector
    """The weight before it was raised to a floor. It is negative for an outlier under heavy tails."""
    unit: Vector
    """The scale on which the signal matters."""
    target: Vector
    variance: Vector
    """The posterior mean and variance of each signal under the present sites, which the caller works out."""

    anchored: bool
    """Whether some state has the points as its signals, so that the log-posterior there is known."""
    pull: Vector
    """If so, minus the slope of the log-prior in each signal."""
    step: Vector
    tug: Vector
    caution: float
    """Where a likelihood is not log-concave, the share of a safe weight that is kept as a floor."""
    floored: bool
    change: float
    iterations: int
    diffuse: bool
    mode: Vector
    width: Vector
    """Where the quadrature lies."""

    sizes: Matrix
    shapes: Matrix
    density: Density
    prior: Vector
    spread: Vector
    """In a filter, the mean and variance of each signal before the update."""
    copy: Belief
    match: int
    """For the method of moments, the hook `propagate`."""
    whole: bool
    """Whether these are the sites of a whole series, which its rows are to take as they stand."""
    scoring: bool

    def __init__(self, count: int) -> None:
        super().__init__(count=count, kind=np.zeros(count, np.int64), scoring=True)
        names = [name for name, kind in Sites.__annotations__.items() if kind is Vector]
        for name, column in zip(names, np.zeros((len(names), count)), strict=True):
            setattr(self, name, column)


@kernel
def _expand_custom(sites: Sites, i: int, signal: float, derivatives: bool) -> tuple[float, float, float]:
    density = sites.density
    density.y, density.signal, density.derivatives = sites.y[i], signal, derivatives
    if density.failed or call(density.hooks[sites.kind[i] - CUSTOM], density):
        density.failed = True
        return math.nan, math.nan, math.nan
    return density.value, density.slope, density.weight


@inline
def expand(sites: Sites, i: int, signal: float, derivatives: bool) -> tuple[float, float, float]:
    """Return an observation's log-likelihood at a signal, with its slope and minus its second derivative."""
    if sites.kind[i] >= CUSTOM:
        return _expand_custom(sites, i, signal, derivatives)
    return families.expand(sites.kind[i], sites.y[i], signal, sites.size[i], sites.shape[i])


@inline
def place(sites: Sites, i: int, point: float) -> float:
    """Expand a site at a point, and return the log-likelihood there."""
    value, slope, weight = expand(sites, i, point, True)
    safe, sites.curvature[i] = 0.0, weight
    if sites.kind[i] == STUDENT:
        safe = (sites.shape[i] + 1.0) / (sites.shape[i] * sites.size[i] ** 2 + (sites.y[i] - point) ** 2)
    elif sites.kind[i] >= CUSTOM and weight <= 0.0:
        safe = max(-weight, min(slope * slope, abs(slope) / sites.unit[i]))
    if safe and sites.diffuse:
        # The site's peak must stay near, or its update of a flat prior would round away the other observations.
        safe = max(safe, LEAST_CAUTION / sites.caution * abs(slope) / sites.unit[i])
    if weight < sites.caution * safe:
        weight, sites.floored = sites.caution * safe, True
    sites.point[i], sites.value[i], sites.slope[i], sites.weight[i] = point, value, slope, max(weight, LEAST_WEIGHT)
    return value


@kernel
def guess(sites: Sites, i: int) -> float:
    """Return a signal that explains an observation well."""
    y = sites.y[i]
    if sites.kind[i] < CUSTOM:
        return families.peak(sites.kind[i], y, sites.size[i], 0.5)
    best, highest = 0.0, -math.inf
    for signal in (0.0, y, math.log(abs(y) + 0.5)):
        value = _expand_custom(sites, i, signal, False)[0]
        # A level that only rises towards a bound is no better for being far out.
        if value > highest + 0.5:
            best, highest = signal, value
    return best


@kernel
def begin(sites: Sites) -> None:
    """Place the sites at their targets, or where that is NaN at a guess, to start an iteration."""
    sites.anchored, sites.floored, sites.caution, sites.change, sites.iterations = False, False, 1.0, math.inf, 0
    for i in range(sites.count):
        if sites.kind[i] > 0:
            sites.unit[i] = sites.size[i] if sites.kind[i] == STUDENT else 1.0
            place(sites, i, guess(sites, i) if math.isnan(sites.target[i]) else sites.target[i])
            if sites.kind[i] >= CUSTOM:
                sites.unit[i] = 1.0 / math.sqrt(max(sites.weight[i], min(sites.slope[i] ** 2, 1.0)))


@kernel
def _approach(sites: Sites) -> None:
    """Step each site as far as its quadratic can be trusted. If all go the whole way, they are anchored."""
    sites.anchored = True
    for i in range(sites.count):
        if sites.kind[i] > 0:
            origin, value, slope, weight = sites.point[i], sites.value[i], sites.slope[i], sites.weight[i]
            step = sites.step[i]
            sites.pull[i] = slope - weight * step
            for _ in range(1100):
                if place(sites, i, origin + step) >= value + slope * step - 2.0 * weight * step * step - 10.0:
                    break
                step, sites.anchored = 0.5 * step, False


@kernel
def _search(sites: Sites, is_small: bool) -> None:
    """Halve the step until the log-posterior rises. Along it the log-prior is a known quadratic."""
    before, linear, quadratic, terms = 0.0, 0.0, 0.0, 0.0
    for i in range(sites.count):
        if sites.kind[i] > 0:
            sites.tug[i] = sites.slope[i] - sites.weight[i] * sites.step[i] - sites.pull[i]
            linear, quadratic = linear + sites.pull[i] * sites.step[i], quadratic + sites.tug[i] * sites.step[i]
            before, terms, sites.target[i] = before + sites.value[i], terms + abs(sites.value[i]), sites.point[i]
    share = 2.0
    for _ in range(100):
        after, share = 0.0, 0.5 * share
        for i in range(sites.count):
            if sites.kind[i] > 0:
                after += place(sites, i, sites.target[i] + share * sites.step[i])
        if is_small or after - before - share * (linear + 0.5 * share * quadratic) >= -1e-13 * terms:
            break
    for i in range(sites.count):
        sites.pull[i] += share * sites.tug[i]


@kernel
def newton(sites: Sites) -> int:
    """Judge the step from the points to the targets, and unless that is the end of it, take it."""
    change, gain, is_concave = 0.0, 0.0, True
    for i in range(sites.count):
        if sites.kind[i] > 0:
            sites.step[i] = step = sites.target[i] - sites.point[i]
            change = max(change, (abs(step) - 2e-15 * abs(sites.point[i])) / sites.unit[i])
            gain += sites.weight[i] * step * step
            is_concave &= sites.kind[i] < STUDENT
    if not math.isfinite(gain):
        return FAILED
    is_rounding = sites.change <= change < 1e-5
    if (change < 1e-8 or is_rounding) and not (sites.floored and sites.caution > LEAST_CAUTION):
        return CONVERGED
    if sites.diffuse and gain < 1e-12 and change > 0.3:
        return NO_MODE
    sites.change, sites.iterations, sites.floored = change, sites.iterations + 1, False
    if change < 0.3 or sites.iterations > 20:
        sites.caution = min(sites.caution, LEAST_CAUTION if change < 0.03 or sites.iterations > 40 else 0.03)
    if sites.anchored:
        _search(sites, change < 1e-3)
    else:
        _approach(sites)
    # Newton's method squares the error, so after so short a step there is no need to work out the next.
    return CONVERGED if change < 3e-5 and is_concave else MOVING


@kernel
def hold_back(sites: Sites) -> None:
    """Leave out the observations whose signals are running off to infinity, where they would have no weight."""
    for i in range(sites.count):
        if sites.kind[i] > 0 and abs(sites.step[i]) > 1e-3 * sites.unit[i]:
            sites.kind[i] = ABSENT
    sites.anchored = False


@inline
def is_informative(family: int, size: float) -> bool:
    """Say whether an observation could have come out otherwise. With no exposure or no trials it could not."""
    return size > 0.0 or family > BINOMIAL


@kernel
def _tilt(sites: Sites, i: int, slope: float, precision: float) -> tuple[float, float, float]:
    """Integrate the likelihood against exp(slope d - precision d² / 2), where d is the signal less its target.

    Return the logarithm of the integral, and the mean and variance of d. The rule is the trapezium's after the
    substitution 2 sinh, which follows heavy tails where Gauss-Hermite does not.
    """
    centre, width, peak = sites.mode[i] - sites.target[i], sites.width[i], 0.0
    total, first, second = 0.0, 0.0, 0.0
    for k in range(len(_NODES)):
        d = centre + width * _NODES[k]
        exponent = expand(sites, i, sites.target[i] + d, False)[0] + (slope - 0.5 * precision * d) * d
        if k == 0 or exponent > peak:
            shrink = math.exp(peak - exponent) if k else 0.0
            total, first, second, peak = total * shrink, first * shrink, second * shrink, exponent
        if exponent > peak - 40.0:
            mass = _MASSES[k] * math.exp(exponent - peak)
            total, first, second = total + mass, first + mass * _NODES[k], second + mass * _NODES[k] ** 2
    mean = first / total
    return peak + math.log(total * width), centre + width * mean, width * width * (second / total - mean * mean)


_GRID = 0.15 * np.array(sorted(range(-24, 25), key=abs))
_NODES, _MASSES = 2 * np.sinh(_GRID), 0.3 * np.cosh(_GRID)


@kernel
def match_moments(sites: Sites) -> int:
    """Refit each site so that its signal has the mean and variance that it would have with the true likelihood.

    The first call, with `iterations` at zero, fixes the quadrature around the Laplace posterior.
    """
    change, damping = 0.0, 1.0 if sites.iterations < 8 else 0.5 if sites.iterations < 40 else 0.2
    for i in range(sites.count):
        variance, weight = sites.variance[i], sites.weight[i]
        if sites.kind[i] <= 0 or not 1e-24 * (sites.unit[i] + abs(sites.target[i])) ** 2 < variance < math.inf:
            continue
        if sites.iterations == 0:
            sites.mode[i], sites.width[i] = sites.target[i], math.sqrt(variance)
        # The cavity is the posterior without this site.
        slope = sites.slope[i] - weight * (sites.target[i] - sites.point[i])
        precision = max(1.0 / variance - weight, 0.0)
        log_integral, shift, matched = _tilt(sites, i, -slope, precision)
        wanted = max(1.0 / matched - precision, 1e-9 / matched)
        change = max(change, abs(shift) / math.sqrt(variance) + abs(wanted - weight) * variance)
        if not math.isfinite(shift + wanted):
            return FAILED
        sites.point[i], sites.weight[i] = sites.target[i] + shift, weight + damping * (wanted - weight)
        sites.slope[i] = slope + (damping * precision - (1.0 - damping) * weight) * shift
        sites.curvature[i] = sites.weight[i]
        cavity = (-slope - 0.5 * precision * shift) * shift
        sites.value[i] = log_integral - cavity - 0.5 * math.log(2 * math.pi / (precision + wanted))
    is_rounding = sites.iterations > 0 and sites.change <= change < 1e-5
    sites.change, sites.iterations = change, sites.iterations + 1
    return CONVERGED if change < 1e-7 or is_rounding else MOVING


BEGIN, NEWTON, HOLD_BACK = 0, 1, 2


@entry
def advance_sites(sites: Sites, action: int) -> int:
    """Do one of `begin`, `newton` and `hold_back` for a whole series."""
    if action == NEWTON:
        return newton(sites)
    if action == BEGIN:
        begin(sites)
    else:
        hold_back(sites)
    return MOVING


@entry
def propagate(sites: Sites) -> int:
    """`match_moments`, as an entry or a hook."""
    return match_moments(sites)
