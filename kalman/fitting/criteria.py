"""The likelihood by which models are compared.

The diffuse likelihood integrates over a flat prior, so it changes with the units by an amount that depends on the
number of diffuse states. Maximising over those states, and counting them, ranks models alike in any units.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.passes import Job, infer
from ..inference.series import Series
from ..model.gaussian import Gaussian
from ..model.model import Model
from .starts import middle_step, motion_over


class Evidence(NamedTuple):
    """A series' log-likelihood, the same at the best values of its diffuse states, and how many it determines."""

    loglik: float
    profile: float
    diffuse: int


def _log_volume(model: Model, series: Series, cov: Array, flat: Any) -> float:
    """Return log det(2π cov) over the diffuse states at the first row.

    An exact observation of one would make the profile likelihood infinite. They are then taken as many steps earlier as
    it takes for some noise to lie between.
    """
    block, spreads = np.ix_(flat, flat), [cov]
    noises = [series.rows.get("R", getattr(sensor, "R", 1.0)) for sensor in model.sensors]
    if any(np.ndim(R) > 1 or not np.all(R) for R in noises):
        F, Q = motion_over(model, middle_step([series]))
        for _ in range(flat.sum()):
            spreads.append(F @ spreads[-1] @ F.T + Q)
    stds = np.sqrt(np.max([np.diag(spread)[flat] for spread in spreads[:3]], axis=0))
    for spread in spreads if stds.all() and len(spreads) > 1 else ():
        if np.linalg.eigvalsh(spread[block] / np.outer(stds, stds))[0] > 1e-12:
            cov = spread
            break
    return float(np.linalg.slogdet(2 * math.pi * cov[block])[1])


def evidence(model: Model, method: Any, series: Series) -> Evidence:
    """Return what AIC and BIC need to know of one series."""
    start = model.structure().start(model.prior)
    if not len(start.flat):
        loglik = infer(Job(model, series, True, method), ()).loglik
        return Evidence(loglik, loglik, 0)
    outcome = infer(Job(model, series, True, method))
    loglik = outcome.loglik
    while len(start.flat):
        cov, flat = outcome.tracks["state"].spread[0], start.flat.any(axis=0)
        loose = np.flatnonzero(start.flat[:, np.isinf(np.diag(cov))].any(axis=1))
        if not len(loose):
            return Evidence(loglik, outcome.loglik - _log_volume(model, series, cov, flat) / 2, len(start.flat))
        # The likelihood does not depend on a state that the data leave open, so it may be pinned anywhere.
        start = start._replace(flat=np.delete(start.flat, loose[-1], axis=0))
        outcome = infer(Job(dataclasses.replace(model, prior=Gaussian.from_root(start)), series, True, method))
    return Evidence(loglik, outcome.loglik, 0)
