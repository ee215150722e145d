"""The Laplace update, by non-Gaussian observations.

Expand a log-likelihood at the signal θ, with slope g and curvature -w. That quadratic is a Gaussian observation of

    θ + g / w,    with variance 1 / w.

The Kalman update by it is a Newton step. The sites are expanded again at its result until they stop moving, and the
last update is the one that counts.
"""

import math

from .._compiled.jit import entry, inline, kernel, quick_entry
from .._compiled.views import Vector, given
from . import families, status
from .algebra import dot
from .angles import wrap
from .belief import Belief, assign, variance_given_start, variance_of
from .diffuse import update_diffuse
from .families import ABSENT, OWN, STUDENT, is_log_concave, is_site
from .least_squares import marginal_of
from .moments import match_moments
from .newton import begin, newton
from .peaks import find_misshapen, is_in_heavy_tail
from .scratch import Scratch
from .sensors import Sensors, read, update_gaussian
from .sites import CONVERGED, FAILED, MOVING, Sites, least_weight
from .update import downdate_root, update_mean, update_root

MOST_GROWTH = 10.0
"""An outlier under heavy tails adds variance to its signal, but by no more than this factor."""
FARTHEST = 1e7
"""A site's peak stays within so many units, if its signal is so vague that it would follow it there.

Otherwise its square would drown the log-likelihood, and the mean would come back with too few digits."""
VAGUE, FAR_OUT = 4.0, 25.0
"""Newton's method starts from the prior, unless its variance or its mean is so large that an exponential takes off."""
MOST_NEWTON_STEPS, MOST_MATCHES = 1000, 200
SAME_HEIGHT = 1e-9
"""Two searches whose log-posteriors differ by less than this share have found the same mode."""
OUTLYING = 5.0
"""A reading so many scales away is an outlier. A filter that was misled by less is soon pulled back."""
UNCONFIRMED = 0.6
"""A prediction with less than this share of the variance that one reading leaves rests on at least two."""
MOST_WATCHED = 64
"""With more states, to weigh the first readings again would take a filter gigabytes and many seconds."""


@inline
def is_watched(family: int, n: int) -> bool:
    """Say whether a filter watches for a wild first reading. A lone level under `STUDENT` is left to its gate."""
    return n <= MOST_WATCHED and (n > 1 or family != STUDENT)


@inline
def _is_angle(sensors: Sensors, i: int) -> bool:
    """Say whether an element is an angle with heavy tails."""
    return given(sensors.values.angles) and sensors.values.angles[i] != 0 and sensors.family[i] == STUDENT


@kernel
def _take_row(sites: Sites, sensors: Sensors, t: int, at: int) -> int:
    """Copy the present row's observations into the sites from `at` on. Return how many count, or -1 if one is bad."""
    count, sites.held_back = 0, False
    for i in range(sensors.m):
        family, y = sensors.family[i], sensors.y[t, i]
        size, shape = sensors.values.size[t, i], sensors.values.shape[t, i]
        sites.family[at + i], sites.runaway[at + i] = ABSENT, 0.0
        if is_site(family) and not families.is_possible(family, y, size):
            return -1
        if is_site(family) and size > 0.0:  # With no exposure or no trials, it could not have come out otherwise.
            sites.family[at + i], sites.y[at + i], sites.size[at + i], sites.shape[at + i] = family, y, size, shape
            sites.centre[at + i] = families.centre(family, y, size, shape)
            count += 1
    return count


@entry
def take_series(scratch: Scratch, rows: int) -> int:
    """Copy the observations of so many rows into the sites."""
    sensors, first = scratch.sensors, scratch.sensors.sites.first_row
    for t in range(first, first + rows):
        scratch.t = t
        read(sensors, t)
        if _take_row(sensors.sites, sensors, t, (t - first) * sensors.m) < 0:
            return status.BAD_OBSERVATION
    return status.DONE


@kernel
def _outliers_weight(scratch: Scratch, belief: Belief, h: Vector, k: int) -> float:
    """Return the weight of a site whose curvature is negative.

    At the mode the weight moves no mean, so the true one can be used, as far as the covariance stays valid. The ceiling
    on the variance is set by the outlier, or a run of them would multiply it without end.
    """
    sites, variance = scratch.sensors.sites, variance_of(marginal_of(scratch.solution, belief), h)
    ceiling = (1.0 - MOST_GROWTH) / sites.curvature[k]
    return max(sites.curvature[k], min(0.0, 1.0 / ceiling - 1.0 / variance)) if variance < math.inf else sites.weight[k]


@inline
def _update_by_site(scratch: Scratch, belief: Belief, i: int, k: int, scoring: bool) -> None:
    """Update by element i as a Gaussian observation. With `scoring`, add the logarithm of site k's integral."""
    sensors, sites = scratch.sensors, scratch.sensors.sites
    h, gain, slope, weight = sensors.H[i], sensors.gain[i], sites.slope[k], sites.weight[k]
    gap = dot(h, belief.mean, sensors.n) + sensors.offset[i] - sites.point[k]
    if sites.fixed and _is_angle(sensors, i):  # The site lies by y, whatever turn the state is on.
        gap = wrap(gap)
    if scoring and sites.curvature[k] < 0.0:
        weight = _outliers_weight(scratch, belief, h, k)
    least = abs(slope) / (FARTHEST * sites.unit[k])
    is_vague = belief.d > 0 or (sites.fixed and abs(weight) < least and least * variance_given_start(belief, h) > 1.0)
    least = max(least if is_vague else 0.0, least_weight(sites, k))
    sites.applied[k] = weight = weight if abs(weight) > least else least
    variance = variance_given_start(belief, h) if scoring else 0.0
    total = (
        downdate_root(belief, h, weight, variance, gain)
        if weight < 0.0
        else update_root(belief, h, 1.0 / weight, gain, False)
    )
    sensors.innovation[i], sensors.precision[i] = innovation, precision = slope / weight - gap, 1.0 / total
    update_mean(belief, gain, innovation)
    if belief.d:
        nis = update_diffuse(belief, h, gain, innovation, precision, sensors.trace[i])
        belief.loglik += 0.5 * (slope * slope / weight - nis - math.log(weight * total))
    elif scoring:  # The same, in a form that holds as the weight vanishes.
        square = (slope * (slope * variance + 2.0 * gap) - weight * gap * gap) / (1.0 + weight * variance)
        belief.loglik += 0.5 * (square - math.log1p(weight * variance))
    if scoring:
        belief.loglik += sites.value[k] + families.constant(sites.family[k], sites.y[k], sites.size[k], sites.shape[k])


@inline
def _update_by_sites(scratch: Scratch, belief: Belief, at: int, scoring: bool) -> None:
    """Update a belief by the present row's sites, which start at `at`."""
    for i in range(scratch.sensors.m):
        if scratch.sensors.sites.family[at + i] != ABSENT:
            _update_by_site(scratch, belief, i, at + i, scoring)


@quick_entry
def _respond_jointly(scratch: Scratch, belief: Belief, variances: bool) -> None:
    sensors = scratch.sensors
    assign(scratch.site_trial, belief)
    _update_by_sites(scratch, scratch.site_trial, 0, False)
    marginal = marginal_of(scratch.solution, scratch.site_trial)
    for i in range(sensors.m):
        if sensors.sites.family[i] != ABSENT:
            sensors.sites.target[i] = dot(sensors.H[i], marginal.mean, sensors.n) + sensors.offset[i]
            sensors.sites.variance[i] = variance_given_start(marginal, sensors.H[i]) if variances else 0.0


@inline
def _respond(scratch: Scratch, belief: Belief, count: int, variances: bool) -> None:
    """Find the posterior of each signal under the present sites."""
    sites = scratch.sensors.sites
    if count > 1:
        _respond_jointly(scratch, belief, variances)
    for i in range(sites.count if count == 1 else 0):
        if sites.family[i] == ABSENT:
            continue
        if sites.prior_variance[i] == math.inf:
            sites.variance[i] = 1.0 / sites.weight[i]
            sites.target[i] = sites.point[i] + sites.slope[i] * sites.variance[i]
        else:  # The product of two scalar Gaussians.
            share = 1.0 / (1.0 + sites.prior_variance[i] * sites.weight[i])
            sites.variance[i] = share * sites.prior_variance[i]
            sites.target[i] = sites.point[i] + share * (sites.prior_mean[i] - sites.point[i])
            sites.target[i] += sites.variance[i] * sites.slope[i]


@kernel
def _climb(scratch: Scratch, belief: Belief, count: int, from_prior: bool) -> int:
    """Iterate to a mode, from the prior's signals or from the data's. Return `MOVING` if that takes too long."""
    sites = scratch.sensors.sites
    for i in range(sites.count):
        sites.target[i] = sites.prior_mean[i] if from_prior and sites.prior_variance[i] < math.inf else math.nan
    begin(sites, False)
    for _ in range(MOST_NEWTON_STEPS):
        _respond(scratch, belief, count, False)
        verdict = newton(sites)
        if verdict != MOVING:
            return verdict
    return MOVING


@kernel
def _height(sites: Sites) -> float:
    """Return the log-posterior at a mode, less its constant. There the prior's pull balances the likelihood's slope."""
    height = 0.0
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            pull = sites.pull[i] if sites.anchored else sites.slope[i] - sites.weight[i] * sites.step[i]
            height += sites.value[i] - 0.5 * pull * (sites.point[i] - sites.prior_mean[i])
    return height


@kernel
def _find_mode(scratch: Scratch, belief: Belief, count: int) -> int:
    sites, near, one_mode = scratch.sensors.sites, True, True
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            one_mode &= is_log_concave(sites.family[i])
            near &= sites.prior_variance[i] < VAGUE and abs(sites.prior_mean[i]) < FAR_OUT
    outcome = _climb(scratch, belief, count, near and one_mode)
    if one_mode or (sites.held_back and outcome == CONVERGED):
        return outcome
    # With heavy tails there may be one mode that believes the data and one that does not.
    least = _height(sites) - SAME_HEIGHT * (1.0 + abs(_height(sites))) if outcome == CONVERGED else -math.inf
    if _climb(scratch, belief, count, True) == CONVERGED and _height(sites) >= least:
        return CONVERGED
    return _climb(scratch, belief, count, False)


@quick_entry
def _has_rounded_peak(scratch: Scratch, belief: Belief, count: int, verdict: int) -> bool:
    """Say whether a user's density has let the search end, at a rounded peak. Matched moments need none."""
    sites = scratch.sensors.sites
    sites.density.is_misshapen = verdict == MOVING
    if verdict == CONVERGED and not sites.match_moments:
        _respond(scratch, belief, count, True)
        find_misshapen(sites)
    return not sites.density.is_misshapen


@kernel
def _is_disputed(sensors: Sensors) -> bool:
    """Say whether an outlier contradicts a prediction that may rest on one reading.

    While the gate is alert to a jump, only one that is too far off to be a jump counts.
    """
    sites, scales = sensors.sites, FARTHEST if given(sensors.gate) and sensors.gate.is_alert else OUTLYING
    for i in range(sites.count):
        if sites.family[i] == STUDENT:
            is_outlier = abs(sites.y[i] - sites.point[i]) > scales * sites.size[i]
            variance_of_one = sites.size[i] ** 2 * sites.shape[i] / (sites.shape[i] + 1.0)
        else:
            is_outlier, variance_of_one = sites.family[i] == OWN and is_in_heavy_tail(sites, i), sites.unit[i] ** 2
        if is_outlier and sites.prior_variance[i] > UNCONFIRMED * variance_of_one:
            return True
    return False


@kernel
def _choose_sites(scratch: Scratch, belief: Belief) -> int:
    """Find the sites of the present row, whose elements are solved jointly."""
    sensors, outcome = scratch.sensors, status.DONE
    sites = sensors.sites
    count = _take_row(sites, sensors, scratch.t, 0)
    if count <= 0:
        return status.BAD_OBSERVATION if count else status.DONE
    marginal = marginal_of(scratch.solution, belief)
    sites.diffuse = marginal.d > 0
    for i in range(sensors.m):
        if sites.family[i] != ABSENT:
            sites.prior_mean[i] = dot(sensors.H[i], marginal.mean, sensors.n) + sensors.offset[i]
            sites.prior_variance[i] = variance_of(marginal, sensors.H[i])
            if not math.isfinite(sites.prior_mean[i]):
                return status.NOT_FINITE
            if _is_angle(sensors, i):
                sites.y[i] = sites.centre[i] = sites.prior_mean[i] + wrap(sites.y[i] - sites.prior_mean[i])
            if sites.prior_variance[i] == math.inf and is_log_concave(sites.family[i]):
                outcome = status.UNDETERMINED
            elif sites.prior_variance[i] == math.inf and outcome == status.DONE:
                outcome = status.UNCHECKED if is_watched(sites.family[i], sensors.n) else status.DONE
    found = _find_mode(scratch, belief, count)
    if given(sites.density) and not _has_rounded_peak(scratch, belief, count, found):
        return status.FUNCTION_FAILED
    scratch.stalls += found == MOVING
    scratch.is_disputed = _is_disputed(sensors)
    if given(sensors.gate):  # The deviance is the counterpart of the NIS.
        sites.deviance = -2.0 * _height(sites)
    sites.iterations, verdict = 0, MOVING if sites.match_moments and found != FAILED else CONVERGED
    while verdict == MOVING and sites.iterations < MOST_MATCHES:
        _respond(scratch, belief, count, True)
        verdict = match_moments(sites)
    scratch.stalls += verdict == MOVING
    if found == FAILED or verdict == FAILED:
        return status.FUNCTION_FAILED
    return status.HELD_BACK if sites.held_back else outcome


@quick_entry
def update_laplace(scratch: Scratch, belief: Belief) -> int:
    """Update a belief by the present row's non-Gaussian elements."""
    sites = scratch.sensors.sites
    sites.deviance, scratch.is_disputed = 0.0, False
    outcome = status.DONE if sites.fixed else _choose_sites(scratch, belief)
    if not status.is_done(outcome):
        return outcome
    at = (scratch.t - sites.first_row) * scratch.sensors.m if sites.fixed else 0
    _update_by_sites(scratch, belief, at, sites.scoring != 0)
    return outcome if math.isfinite(belief.loglik + belief.mean[0]) else status.NOT_FINITE


@quick_entry
def update(scratch: Scratch, belief: Belief) -> int:
    """Update a belief by the present row: its Gaussian elements, and then the others."""
    sensors, outcome = scratch.sensors, status.DONE
    if sensors.any_gaussian:
        outcome = update_gaussian(belief, sensors, scratch.solution, scratch.t, False, False)
    return update_laplace(scratch, belief) if outcome == status.DONE and given(sensors.sites) else outcome
