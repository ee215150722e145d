"""Newton's method for the mode of a posterior, with a line search.

The Gaussian update by the sites is a Newton step. It takes each signal from its site's point to its target, and this
module moves the sites after them. Changes are measured in each signal's `unit`.
"""

import math

from .._compiled.jit import entry, inline, kernel
from .algebra import EPSILON
from .families import ABSENT, OWN, STUDENT, is_log_concave
from .peaks import renew_unit, start_own
from .sites import CONVERGED, FAILED, MOVING, Sites, guess, place

TOLERANCE = 1e-8
LAST_STEP = 3e-5
"""Newton's method squares the error, so after so short a step there is no need to work out the next."""
STALLED = 1e-5
"""A change below this that no longer shrinks is rounding error."""
SURE_STEP = 1e-3
"""So short a step needs no line search, whose gain would be lost in rounding."""
NO_GAIN, RUNNING = 1e-12, 0.3
"""Signals that still move by the second, while the log-posterior gains less than the first, have no mode."""
OWN_PACE = 30.0
"""A user's density may run so many times more slowly. A probit's steps are a tenth of a logit's by then."""
LONGEST_RUN, LITTLE_GAIN = 40, 1e-3
"""They get there in fewer steps, unless rounding throws them back first. So then the bar doubles, up to the second."""
NEAR, NEARER, LEAST_CAUTION = 0.3, 0.03, 1e-6
"""The floor under a weight is lowered twice as the mode comes near, or after `PATIENCE` steps and twice that."""
PATIENCE = 20
SURPRISE = 10.0
"""A first step is halved while the log-likelihood falls this far short of what its quadratic promised.

Such steps can leap to and fro over a narrow peak of a user's density. So after `PATIENCE` of them it doubles with each,
until one goes the whole way and the line search takes over."""
MOST_HALVINGS = 1100
"""Enough to bring any double down to 1."""
MOST_BACKTRACKS = 100
"""After so many halvings in a line search, nothing is left of a step."""
TIE_BREAK = 0.1
"""From the data, the last reading starts with this share less weight. Two that conflict would start on a saddle."""
POINT_ROUNDING, SUM_ROUNDING = 10.0 * EPSILON, 500.0 * EPSILON
"""The share of a signal, and of the terms of a log-likelihood, that rounding in a pass can account for."""


@entry
def begin(sites: Sites, is_near: bool) -> None:
    """Place the sites at their targets, or where that is NaN at a guess, to start an iteration."""
    sites.anchored, sites.floored, sites.change, sites.iterations = False, False, math.inf, 0
    sites.caution = LEAST_CAUTION if is_near else 1.0
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            sites.unit[i] = sites.size[i] if sites.family[i] == STUDENT else 1.0
            if sites.family[i] == OWN:
                start_own(sites, i)
            else:
                place(sites, i, guess(sites, i) if math.isnan(sites.target[i]) else sites.target[i])
            if sites.fixed and math.isnan(sites.target[i]) and not is_log_concave(sites.family[i]):
                sites.weight[i] *= 1.0 - TIE_BREAK * i / sites.count


@kernel
def _approach(sites: Sites) -> None:
    """Step each site as far as its quadratic can be trusted. If all go the whole way, they are anchored."""
    sites.anchored, doublings = True, max(sites.iterations - PATIENCE, 0)
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            origin, value, slope, weight = sites.point[i], sites.value[i], sites.slope[i], sites.weight[i]
            step, surprise = sites.step[i], SURPRISE * 2.0**doublings if sites.family[i] == OWN else SURPRISE
            sites.pull[i] = slope - weight * step
            for _ in range(MOST_HALVINGS):
                if place(sites, i, origin + step) >= value + slope * step - 2.0 * weight * step * step - surprise:
                    break
                step, sites.anchored = 0.5 * step, False


@kernel
def _search(sites: Sites, is_sure: bool) -> None:
    """Halve the step until the log-posterior rises. Along it the log-prior is a known quadratic."""
    before, linear, quadratic, terms = 0.0, 0.0, 0.0, 0.0
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            sites.pull_step[i] = sites.slope[i] - sites.weight[i] * sites.step[i] - sites.pull[i]
            linear += sites.pull[i] * sites.step[i]
            quadratic += sites.pull_step[i] * sites.step[i]
            before, terms, sites.target[i] = before + sites.value[i], terms + abs(sites.value[i]), sites.point[i]
    share = 2.0
    for _ in range(MOST_BACKTRACKS):
        after, share = 0.0, 0.5 * share
        for i in range(sites.count):
            if sites.family[i] != ABSENT:
                after += place(sites, i, sites.target[i] + share * sites.step[i])
        if is_sure or after - before - share * (linear + 0.5 * share * quadratic) >= -SUM_ROUNDING * terms:
            break
    for i in range(sites.count):
        sites.pull[i] += share * sites.pull_step[i]


@inline
def _has_true_weight(sites: Sites, i: int) -> bool:
    """Say whether a site with heavy tails took its own curvature in the step, as Newton's method proper has it."""
    return sites.family[i] == STUDENT and sites.weight[i] == sites.curvature[i]


@inline
def _may_run_off(sites: Sites, i: int) -> bool:
    """Say whether an observation may have no mode. Heavy tails always have one, however little an outlier weighs."""
    if sites.family[i] == OWN:  # Its tails are not known, but in a filter the signal's prior is.
        return sites.fixed != 0 or sites.prior_variance[i] == math.inf
    return sites.family[i] != ABSENT and sites.family[i] != STUDENT


@inline
def _gain(sites: Sites, i: int, step: float) -> float:
    """Return about how much a step changes a log-likelihood. Far out in a heavy tail, only the slope shows that."""
    by_weight = abs(sites.weight[i]) * min(step * step, sites.unit[i] ** 2)
    return by_weight if is_log_concave(sites.family[i]) else by_weight + abs(sites.slope[i] * step)


@kernel
def _hold_back(sites: Sites) -> None:
    """Leave out the observations whose signals are running off to infinity, where they would have no weight."""
    for i in range(sites.count):
        if _may_run_off(sites, i) and abs(sites.step[i]) > SURE_STEP * sites.unit[i]:
            sites.family[i], sites.runaway[i] = ABSENT, math.copysign(1.0, sites.slope[i])
    sites.held_back, sites.anchored = True, False


@entry
def newton(sites: Sites) -> int:
    """Judge the step from the points to the targets, and unless that is the end of it, take it."""
    change, run, gain, is_quadratic = 0.0, 0.0, 0.0, True
    for i in range(sites.count):
        if sites.family[i] != ABSENT:
            last, step = sites.step[i] if sites.iterations else 0.0, sites.target[i] - sites.point[i]
            sites.step[i] = step
            if sites.family[i] == OWN and abs(step) < SURE_STEP * sites.unit[i] <= abs(last):
                renew_unit(sites, i)
            length = (abs(step) - POINT_ROUNDING * abs(sites.point[i])) / sites.unit[i]
            change = max(change, length)
            is_pulled_back = sites.family[i] == OWN and sites.slope[i] * step < 0.0  # As from an outlier.
            if _may_run_off(sites, i) and not is_pulled_back:
                run = max(run, OWN_PACE * length if sites.family[i] == OWN else length)
            gain += _gain(sites, i, step) + 0.0 * step
            is_quadratic &= is_log_concave(sites.family[i]) or _has_true_weight(sites, i)
    if not math.isfinite(gain):
        return FAILED
    if (change < TOLERANCE or sites.change <= change < STALLED) and not (
        sites.floored and sites.caution > LEAST_CAUTION
    ):
        return CONVERGED
    no_gain = min(NO_GAIN * 2.0 ** min(max(sites.iterations - LONGEST_RUN, 0), 60), LITTLE_GAIN)
    if sites.diffuse and gain < no_gain and run > RUNNING:
        _hold_back(sites)
        return MOVING
    sites.change, sites.iterations, sites.floored = change, sites.iterations + 1, False
    if change < NEAR or sites.iterations > PATIENCE:
        sites.caution = min(
            sites.caution, LEAST_CAUTION if change < NEARER or sites.iterations > 2 * PATIENCE else NEARER
        )
    if sites.anchored:
        _search(sites, change < SURE_STEP)
    else:
        _approach(sites)
    return CONVERGED if change < LAST_STEP and is_quadratic else MOVING
