"""Finding the highest peak of a likelihood, and making sure that it is one.

L-BFGS does the climbing. Newton's method, with the curvature that the standard errors need anyway, then takes the last
steps and says how much could still be gained. That, and not the optimiser's own verdict, decides `converged`. With many
parameters that the data all determine, scoring takes the last steps, and the curvature waits until errors are read.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .likelihood import Likelihood
from .scoring import score
from .space import Space

TOLERANCE = 1e-6
"""A search has converged if it could gain no more log-likelihood than this."""
FLAT = 1e-5
"""A curvature below this, with the coordinates in units of their widths, counts as none."""
SADDLE = -0.01
"""A curvature below this is beyond the error of its differences, so the point is no maximum."""
NEAR, SURE = 1e-5, 1e-7
"""With less than the first to gain, the Hessian takes over from scoring. Below the second a step needs no check."""
ROUGH_SLOPE, FINE_SLOPE = 3e-3, 1e-4
"""Where L-BFGS stops: near enough for Newton's method to finish; and, where that has failed, within `TOLERANCE`."""
NEWTON_ROUNDS = 8
"""Each takes a new Hessian. A smooth peak needs one or two, and a ridge that never ends must be given up."""
STALE_GAIN, STALE_MOVE = 1e-4, 5e-3
"""After Newton's steps have gained or moved more than this, the Hessian is taken again, since it gives the errors."""
MANY, WELL_INFORMED, LEFT_TO_SCORING = 12, 0.1, 1e-8
"""With the first number of coordinates a Hessian costs more than the search. So if the information has the second
curvature or more on every axis, scoring goes on until the third is left, a hundredth of `TOLERANCE` in case it errs."""
SCAN_STEPS = 40
"""A step multiplies a variance by about e², so these cross any level ground that doubles can resolve."""
SNAP_DISTANCE, SNAP_GAIN = 0.02, 1e-3
"""A coordinate this near a bound is put on it, unless the likelihood jumps there by more than this, as at a pole."""
RIDGE_LOSS = 1e-4
"""The log-likelihood that may be given up for a fixed place by a unit root. So near one it has no more digits."""
MOST_RESTARTS = 8
"""Each costs about as much as the first search."""
COLLAPSED = 1e-8
"""A scale below this share of its typical size has a square that is lost in rounding beside that size's."""
NEGLIGIBLE = 1e-5
"""Below this share of a scale's typical size level ground stays level, so whatever a scan gained would be error."""


class Point(NamedTuple):
    """Coordinates, with the log-likelihood there."""

    value: float
    z: Array


class Peak(NamedTuple):
    """Where a search ended.

    Attributes:
        curvature: Minus the Hessian.
        at_bound: Which coordinates are on one.
        is_measured: False if the average information still stands in for the curvature.
    """

    value: float
    z: Array
    curvature: Array
    at_bound: Any
    converged: bool
    is_measured: bool = True


class _Collapse(Exception):
    """Ends a search at a point, its one argument, from which the likelihood grows without limit."""


def _scales_below(space: Space, z: Array, share: float) -> set[int]:
    """Return the positions of the scales that are less than a share of their typical sizes."""
    places = (p.span.start for p in space.parameterised.free if p.kind == "scale")
    return {k for k in places if space.numbers(z)[k] < share * space.typical[k]}


def _check_collapse(likelihood: Likelihood, point: Point) -> None:
    """End the search if a point owes its height to a scale that has shrunk to rounding error.

    Under heavy tails that happens if enough readings repeat, and further on rounding makes false peaks. A scale that is
    merely negligible beside some other noise does not count, because the likelihood is level there.
    """
    space = likelihood.space
    for k in _scales_below(space, point.z, COLLAPSED):
        numbers = space.numbers(point.z)
        numbers[k] = 10 * COLLAPSED * space.typical[k]
        if -math.inf < likelihood.value(space.locate(numbers)) < point.value - 1:
            raise _Collapse(point)


def highest(*points: Point) -> Point:
    """Return the point with the highest value."""
    return max(points, key=lambda point: point.value)


def scan(loglik: Callable[[Array], float], start: Point, step: Array) -> Point:
    """Repeat a step, forwards or else backwards, across any level ground and until the likelihood falls."""
    best = start
    for signed in (step, -step):
        for count in range(1, SCAN_STEPS):
            z = start.z + count * signed
            value = loglik(z)
            if value < best.value - TOLERANCE or value == -math.inf:
                break
            best = Point(value, z) if value > best.value + TOLERANCE else best
        if best is not start:
            break
    return best


def climb(function: Callable[[Array], tuple[float, Array]], start: Point, axes: Array, slope: float) -> Point:
    """Run L-BFGS along those axes until the gradient is below `slope`. The function gives a value and its gradient."""
    from scipy.optimize import minimize

    best = start

    def objective(x: Array) -> tuple[float, Array]:
        nonlocal best
        z = start.z + axes @ x
        value, gradient = function(z)
        best = highest(best, Point(value, z))
        # The line search cannot interpolate an infinity, so an impossible model is just worse than the start.
        return -value if value > -math.inf else 10.0 - start.value, -gradient @ axes

    options = {"gtol": slope, "ftol": 1e-14, "maxcor": 30, "maxfun": 200 + 30 * len(axes)}
    minimize(objective, np.zeros(len(axes)), jac=True, method="L-BFGS-B", options=options)
    return best


def _is_on(likelihood: Likelihood, peak: Peak, point: Point) -> bool:
    """Say whether a point is near the top of a peak, and as high as the peak's own curvature predicts."""
    noises = likelihood.space.noises & (likelihood.space.edges(peak.z) == 0)
    offset = np.where(noises, np.abs(point.z) - np.abs(peak.z), point.z - peak.z)
    drop = offset @ peak.curvature @ offset / 2
    return bool(drop < 2 and abs(peak.value - point.value - drop) < 0.3 * drop)


def principal_axes(likelihood: Likelihood, curvature: Array) -> tuple[Array, Array]:
    """Return the curvatures along the principal axes, and those axes as columns."""
    widths = likelihood.widths
    curvatures, axes = np.linalg.eigh(np.where(np.isfinite(curvature), curvature, 0.0) * np.outer(widths, widths))
    return curvatures, widths[:, None] * axes


def _largest_move(likelihood: Likelihood, start: Array, end: Array) -> float:
    """Return it in widths. Near a bound the curvature changes sooner, so there it is in distances from that."""
    distances = np.abs(end - likelihood.space.edges(end))
    scales = np.where(distances > SNAP_DISTANCE, np.minimum(distances, likelihood.widths), likelihood.widths)
    return float(np.abs((end - start) / scales).max())


def _cross(likelihood: Likelihood, start: Point, step: Array) -> Point:
    """Scan across level ground, but not to where a scale is negligible and still falling."""

    def loglik(z: Array) -> float:
        sinks = any(z[k] < start.z[k] - 1 for k in _scales_below(likelihood.space, z, NEGLIGIBLE))
        return -math.inf if sinks else likelihood.value(z)

    return scan(loglik, start, step)


def _finish_by_scoring(likelihood: Any, point: Point) -> Peak | None:
    """Return the top of a peak that is plainly one, with no Hessian; or None."""
    space = likelihood.space
    if space.size < MANY or not likelihood.has_information or space.is_unbounded.any():
        return None
    value, z, information, is_near = score(likelihood, point.z, LEFT_TO_SCORING)
    if not is_near or (np.abs(z - space.edges(z)) < SNAP_DISTANCE).any():
        return None
    curvatures, axes = principal_axes(likelihood, information)
    if curvatures[0] < WELL_INFORMED or np.sum((likelihood.gradient(z)[1] @ axes) ** 2 / curvatures) / 2 > SURE:
        return None
    return Peak(value, z, information, np.zeros(space.size, bool), True, False)


def _finish(likelihood: Likelihood, point: Point) -> Peak:
    """Go from near a peak to its top."""
    if peak := _finish_by_scoring(likelihood, point):
        return peak
    z, converged = point.z, False
    for _ in range(NEWTON_ROUNDS):
        value, gradient = likelihood.gradient(z)
        curvature = likelihood.curvature(z, value, gradient)
        curvatures, axes = principal_axes(likelihood, curvature)
        scaled, before = axes / np.sqrt(np.maximum(np.abs(curvatures), FLAT)), Point(value, z)
        remaining = first = np.sum((gradient @ scaled) ** 2) / 2
        while remaining > likelihood.precision:
            trial = z + scaled @ (gradient @ scaled)
            if likelihood.is_exact and remaining < SURE:
                z, value, remaining = trial, value + float(remaining), 0 * remaining
                break
            height, slope = likelihood.gradient(trial)
            left = np.sum((slope @ scaled) ** 2) / 2
            # So near the top, an exact gradient is a better guide than the value, whose rounding error is larger.
            slack = 1e-3 if likelihood.is_exact and remaining < 1e-2 else 1e-12 * abs(value) + 1e-9
            if not (height > value - slack and left < remaining / 2):
                break
            z, value, gradient, remaining = trial, height, slope, left
        point = Point(value, z)
        for k in np.flatnonzero(
            curvatures < FLAT
        ):  # A saddle or a plateau, as around a variance that has sunk too far.
            point = _cross(likelihood, point, axes[:, k] / math.sqrt(max(1.0, -100 * curvatures[k])))
        tolerance = RIDGE_LOSS if likelihood.space.unit_roots(z) else TOLERANCE
        converged = bool(
            remaining < tolerance and point.z is z and curvatures[0] > SADDLE and np.isfinite(curvature).all()
        )
        if converged and first < STALE_GAIN and _largest_move(likelihood, before.z, z) < STALE_MOVE:
            break
        if not converged:
            point = climb(likelihood.gradient, point, axes / np.sqrt(np.maximum(np.abs(curvatures), 0.1)), FINE_SLOPE)
            if point.value < before.value + likelihood.precision:
                break
        z = point.z
    return _snap(likelihood, point, curvature, converged)


def _snap(likelihood: Likelihood, point: Point, curvature: Array, converged: bool) -> Peak:
    """Put exactly on its bound whatever has all but reached it."""
    (value, z), edges = point, likelihood.space.edges(point.z)
    at_bound = np.abs(z - edges) < SNAP_DISTANCE
    for k in np.flatnonzero(at_bound):
        trial = np.where(np.arange(len(z)) == k, edges, z)
        height = likelihood.value(trial)
        at_bound[k] = -TOLERANCE < height - value < SNAP_GAIN
        if at_bound[k]:
            value, z = height, trial
    # The ridge to a unit root has no end, so one place on it stands for them all, in any units.
    trial = likelihood.space.at_unit_roots(z)
    if trial is not z and (height := likelihood.value(trial)) > value - RIDGE_LOSS:
        value, z = height, trial
    return Peak(value, z, curvature, at_bound, converged)


def _first_guess(likelihood: Likelihood, z: Array) -> Point:
    """Scale the noises to suit the data: all together, and then each alone. That is for when gradients are dear."""
    noises = likelihood.space.noises
    point = Point(likelihood.value(z), z)
    if noises.any():
        for step in (noises * 1.0, *np.eye(len(z))[noises]):
            trial = scan(likelihood.value, point, step)
            point = trial if (trial.z[noises] >= np.minimum(1.0, z[noises])).all() else point
    return point


def restarts(likelihood: Likelihood, start: Array, peak: Peak) -> Iterator[Array]:
    """Yield starts that may lead to a higher peak. Competing peaks give the same movement to different noises."""
    space = likelihood.space
    yield from space.starts[1:]
    if space.noises.sum() < 2:
        return
    with np.errstate(divide="ignore"):
        weak = space.noises & (peak.at_bound | ~(np.diag(peak.curvature) > 2))
    for k in np.flatnonzero(weak)[:MOST_RESTARTS]:
        z = np.where(space.noises, np.minimum(np.abs(peak.z), start + 1) - 1.5, peak.z)
        z = np.where(space.noises, np.maximum(z, np.minimum(start, 1.0)), z)
        z[k] = start[k] + 1
        yield z


def _axes(likelihood: Likelihood, information: Any) -> Array:
    """Return axes along each of which the log-likelihood curves by about 1, if the information says which they are."""
    if information is None:
        return np.diag(likelihood.widths)
    curvatures, axes = principal_axes(likelihood, information)
    return axes / np.sqrt(np.maximum(curvatures, 1.0))


def _ascend(likelihood: Likelihood, z: Array, known: Peak | None = None) -> Point:
    """Climb from a start, but give up as soon as that plainly leads to a known peak."""
    best = -math.inf if known is None else known.value

    def is_known(value: float, z: Array) -> bool:
        nonlocal best
        if value > best:
            best = value
            _check_collapse(likelihood, Point(value, z))
        return known is not None and _is_on(likelihood, known, Point(value, z))

    def function(z: Array) -> tuple[float, Array]:
        value, gradient = likelihood.gradient(z)
        if is_known(value, z):
            raise StopIteration
        return value, gradient

    value, z, information, is_near = (
        score(likelihood, z, NEAR, is_known) if likelihood.has_information else (likelihood.value(z), z, None, False)
    )
    if is_near or is_known(value, z) or value == -math.inf:
        return Point(value, z)
    likelihood.calibrate(z, value)
    try:
        return climb(function, Point(value, z), _axes(likelihood, information), ROUGH_SLOPE)
    except StopIteration:
        return Point(value, z)


def _highest_peak(likelihood: Likelihood) -> Peak:
    space = likelihood.space
    first = space.starts[0] if likelihood.is_exact else _first_guess(likelihood, space.starts[0]).z
    peak = _finish(likelihood, _ascend(likelihood, first))
    for z in list(restarts(likelihood, space.starts[-1] if likelihood.is_exact else first, peak)):
        widths = likelihood.widths.copy()
        if (point := _ascend(likelihood, z, peak)).value > peak.value + 10 * TOLERANCE:
            peak = _finish(likelihood, point)
        else:
            likelihood.widths = widths
    return peak


def maximise(likelihood: Likelihood) -> Peak:
    """Return the highest peak that the starts lead to."""
    try:
        peak = _highest_peak(likelihood)
        _check_collapse(likelihood, Point(peak.value, peak.z))
    except _Collapse as collapse:
        value, z = collapse.args[0]
        return Peak(value, z, np.full((len(z), len(z)), np.nan), np.zeros(len(z), bool), False)
    return peak
