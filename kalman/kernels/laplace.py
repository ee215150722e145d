"""The update by non-Gaussian observations: find their sites, and give those to the Gaussian update."""

import math

from .._compiled.jit import call, entry, inline, kernel, quick_entry
from . import families, status
from .algebra import dot
from .belief import Belief, assign, mean_of, variance_of
from .families import CUSTOM, STUDENT
from .forward import Run
from .sensors import ABSENT, read
from .sites import CONVERGED, FAILED, MOVING, NO_MODE, Sites, begin, expand, hold_back, is_informative, newton
from .update import LOG_TWO_PI, condition, loosen, shift

MOST_GROWTH = 10.0
"""An outlier under heavy tails adds variance to its signal, but by no more than this factor."""


@kernel
def _take_row(sites: Sites, run: Run, at: int) -> int:
    """Copy the present row's observations into the sites from `at` on. Return how many count, or -1 if one is bad."""
    t, sensors, count = run.t, run.sensors, 0
    for i in range(sensors.m):
        kind, y, size = sensors.kind[i], sensors.y[t, i], sites.sizes[t, i]
        if kind > 0 and not families.is_possible(kind, y, size):
            return -1
        sites.kind[at + i] = kind if kind > 0 and is_informative(kind, size) else ABSENT
        sites.y[at + i], sites.size[at + i], sites.shape[at + i] = y, size, sites.shapes[t, i]
        count += sites.kind[at + i] > 0
    return count


@entry
def take_series(run: Run) -> int:
    """Copy every row's observations into the sites."""
    for t in range(run.stop):
        run.t = t
        read(run.sensors, t)
        if _take_row(run.hooks.sites, run, t * run.sensors.m) < 0:
            return status.BAD_OBSERVATION
    return status.DONE


@inline
def _absorb(belief: Belief, run: Run, at: int, scoring: bool) -> None:
    """Update a belief by each site: an observation of point + slope / weight, with variance 1 / weight."""
    sites, sensors = run.hooks.sites, run.sensors
    for i in range(sensors.m):
        k = at + i
        if sites.kind[k] <= 0:
            continue
        h, gain, slope, weight = sensors.slope[i], sensors.gain[run.t, i], sites.slope[k], sites.weight[k]
        d = dot(h, belief.mean, sensors.n) + sensors.base[i] - sites.point[k]
        noise, constant = 1.0 / weight, 0.0
        variance = variance_of(belief, h) if scoring and sites.curvature[k] < 0.0 and not belief.strained else math.inf
        if variance < math.inf:
            # At the mode the weight moves no mean, so the true one can be used, as far as the covariance stays valid.
            # The ceiling on the variance is set by the outlier, or a run of them would multiply it without end.
            ceiling = (1.0 - MOST_GROWTH) / sites.curvature[k]
            weight = max(sites.curvature[k], min(0.0, 1.0 / ceiling - 1.0 / variance))
            loosen(belief, h, weight, variance, gain)
            shift(belief, gain, slope - weight * d)
        else:
            variance, constant = condition(belief, h, noise, gain)
            gap, d = slope * noise - d, d + belief.surplus
            shift(belief, gain, gap)
        if not scoring:
            continue
        # The logarithm of the integral of the site against the prior, in a form that holds as the weight vanishes.
        belief.loglik += sites.value[k] + families.constant(sites.kind[k], sites.y[k], sites.size[k], sites.shape[k])
        if variance == math.inf:
            belief.loglik += constant + 0.5 * (LOG_TWO_PI + math.log(noise) + slope * slope * noise)
        else:
            square = (slope * (slope * variance + 2.0 * d) - weight * d * d) / (1.0 + weight * variance)
            belief.loglik += 0.5 * (square - math.log1p(weight * variance))


@kernel
def _try_sites(run: Run) -> None:
    assign(run.hooks.sites.copy, run.subject)
    _absorb(run.hooks.sites.copy, run, 0, False)


@inline
def _respond(run: Run, count: int, variances: bool) -> None:
    """Find the posterior of each signal under the present sites."""
    sites, sensors = run.hooks.sites, run.sensors
    if count > 1:
        _try_sites(run)
    for i in range(sensors.m):
        if sites.kind[i] <= 0:
            continue
        if count > 1:
            sites.target[i] = mean_of(sites.copy, sensors.slope[i]) + sensors.base[i]
            sites.variance[i] = variance_of(sites.copy, sensors.slope[i]) if variances else 0.0
        elif sites.spread[i] == math.inf:
            sites.variance[i] = 1.0 / sites.weight[i]
            sites.target[i] = sites.point[i] + sites.slope[i] * sites.variance[i]
        else:  # The product of two scalar Gaussians.
            share = 1.0 / (1.0 + sites.spread[i] * sites.weight[i])
            sites.variance[i] = share * sites.spread[i]
            sites.target[i] = sites.point[i] + share * (sites.prior[i] - sites.point[i])
            sites.target[i] += sites.variance[i] * sites.slope[i]


@kernel
def _climb(run: Run, count: int, from_prior: bool) -> int:
    """Iterate to a mode, from the prior's signals or from the data's. Return `NO_MODE` if any had to be held back."""
    sites, outcome = run.hooks.sites, CONVERGED
    for i in range(sites.count):
        sites.target[i] = sites.prior[i] if from_prior and sites.spread[i] < math.inf else math.nan
    begin(sites)
    for _ in range(1000):
        _respond(run, count, False)
        verdict = newton(sites)
        if verdict == NO_MODE:
            hold_back(sites)
            outcome = NO_MODE
        elif verdict != MOVING:
            return FAILED if verdict == FAILED else outcome
    run.stalls += 1
    return outcome


@kernel
def _height(sites: Sites) -> float:
    """Return the log-posterior at a mode, up to a constant. There the prior's pull balances the likelihood's slope."""
    height = 0.0
    for i in range(sites.count):
        if sites.kind[i] > 0:
            height += sites.value[i] - 0.5 * sites.slope[i] * (sites.point[i] - sites.prior[i])
    return height


@kernel
def _find_mode(run: Run, count: int) -> int:
    sites, near, heavy = run.hooks.sites, True, False
    for i in range(sites.count):
        if sites.kind[i] > 0:
            heavy |= sites.kind[i] >= STUDENT
            # The prior is the better start, unless it is vague or an exponential has taken off there.
            near &= sites.kind[i] < STUDENT and sites.spread[i] < 4.0 and abs(sites.prior[i]) < 25.0
    outcome = _climb(run, count, near)
    if not heavy or outcome == NO_MODE:
        return outcome
    # With heavy tails there may be one mode that believes the data and one that does not.
    height = _height(sites) if outcome == CONVERGED else -math.inf
    if _climb(run, count, True) == CONVERGED and _height(sites) >= height - 1e-9 * (1.0 + abs(height)):
        return CONVERGED
    return _climb(run, count, False)


@kernel
def _deviance(sites: Sites) -> float:
    """Return the counterpart of a squared standardised innovation, for the gate."""
    best = 0.0
    for i in range(sites.count):
        if 0 < sites.kind[i] < CUSTOM:
            best += expand(sites, i, families.peak(sites.kind[i], sites.y[i], sites.size[i], 1e-12), False)[0]
    return 2.0 * (best - _height(sites))


@quick_entry
def weigh(run: Run) -> int:
    """Update `run.subject` by the present row's non-Gaussian elements, which are solved jointly."""
    sites, sensors, belief, outcome = run.hooks.sites, run.sensors, run.subject, CONVERGED
    if not sites.whole:
        count = _take_row(sites, run, 0)
        if count <= 0:
            return status.BAD_OBSERVATION if count else status.DONE
        for i in range(sensors.m):
            if sites.kind[i] > 0:
                sites.prior[i] = mean_of(belief, sensors.slope[i]) + sensors.base[i]
                sites.spread[i] = variance_of(belief, sensors.slope[i])
                if not math.isfinite(sites.prior[i]):
                    return status.NOT_FINITE
        sites.diffuse = belief.diffuse > 0
        outcome = _find_mode(run, count)
        if run.hooks.screen:
            belief.misfit += _deviance(sites)
        sites.iterations, verdict = 0, MOVING if sites.match and outcome != FAILED else CONVERGED
        while verdict == MOVING and sites.iterations < 200:
            _respond(run, count, True)
            verdict = call(sites.match, sites)
        run.stalls += verdict == MOVING
        if outcome == FAILED or verdict == FAILED:
            return status.FUNCTION_FAILED
    _absorb(belief, run, run.t * sensors.m if sites.whole else 0, sites.scoring != 0)
    if not math.isfinite(belief.loglik + belief.mean[0]):
        return status.NOT_FINITE
    return status.OPENING if outcome == NO_MODE else status.DONE
