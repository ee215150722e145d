"""The likelihood by which models are compared.

The diffuse likelihood integrates over a flat prior, so it changes with the units by an amount that depends on the
number of diffuse states. Maximising over those states, and counting them, ranks models alike in any units.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..data.steps import usual_step
from ..inference import passes
from ..inference.job import Job
from ..inference.series import Series
from ..inference.system import system_of
from ..inference.transforms import log_jacobian
from ..lazy import cached_property
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..model.parameters import original
from ..models import Regression
from ..observe import family_of

EVENTS_PER_STATE = 2
"""With one informative count for each diffuse state the diffuse likelihood has no maximum, and with a few more its
maximum still lies at absurd noises."""


class Evidence(NamedTuple):
    """A series' log-likelihood, the same at the best values of its diffuse states, and how many it determines."""

    loglik: float
    profile: float
    diffuse: int


def _log_volume(model: Model, series: Series, cov: Array, diffuse: Any) -> float:
    """Return log det(2π cov) over the diffuse states at the first row.

    An exact observation of one would make the profile likelihood infinite. They are then taken as many steps earlier as
    it takes for some noise to lie between.
    """
    block, spreads = np.ix_(diffuse, diffuse), [cov]
    noises = [series.rows.get("R", getattr(sensor, "R", 1.0)) for sensor in model.sensors]
    if any(np.ndim(R) > 1 or not np.all(R) for R in noises):
        F, Q = system_of(model).structure.last_transition(usual_step(series.dt))
        for _ in range(diffuse.sum()):
            spreads.append(F @ spreads[-1] @ F.T + Q)
    stds = np.sqrt(np.max([np.diag(spread)[diffuse] for spread in spreads[:3]], axis=0))
    for spread in spreads if stds.all() and len(spreads) > 1 else ():
        if np.linalg.eigvalsh(spread[block] / np.outer(stds, stds))[0] > 1e-12:
            cov = spread
            break
    return float(np.linalg.slogdet(2 * math.pi * cov[block])[1])


def _count_informative(model: Model, series: Series) -> int:
    """Count the observations that bound their signal on both sides. A count of none, or of all, does not."""
    measurement, y = Job(model, series).measurement, series.y
    is_count = measurement.each([family.discrete for family in measurement.families])
    has_trials = measurement.each([family.size == "trials" for family in measurement.families])
    is_extreme = (y == 0) | (has_trials & (y == measurement.size(series.rows)))
    return int((np.isfinite(y) & ~(is_count & is_extreme)).sum())


def has_counts(model: Model) -> bool:
    """Say whether some sensor counts."""
    return any(family_of(sensor).discrete for sensor in model.sensors)


def is_too_sparse(model: Model, method: Any, data: list[Series]) -> bool:
    """Say whether some counts are so sparse that their diffuse likelihood rewards noise.

    Multiply every noise by s. The plausible values of each diffuse state then spread by s, each informative observation
    becomes s times less likely, and the others hardly change. So the informative ones must well outnumber those states.
    """
    if not has_counts(model):
        return False
    informative = sum(_count_informative(model, series) for series in data)
    if informative > EVENTS_PER_STATE * len(data) * len(model.structure().start(model.prior).diffuse):
        return False
    return informative <= EVENTS_PER_STATE * sum(evidence(model, method, series).diffuse for series in data) > 0


def evidence(model: Model, method: Any, series: Series) -> Evidence:
    """Return what AIC and BIC need to know of one series."""
    start = model.structure().start(model.prior)
    if not len(start.diffuse):
        loglik = passes.run(Job(model, series, True, method), ()).loglik
        return Evidence(loglik, loglik, 0)
    outcome = passes.run(Job(model, series, True, method), ("state",))
    loglik = outcome.loglik
    while len(start.diffuse):
        cov, diffuse = outcome.outputs["state"].spread[0], start.diffuse.any(axis=0)
        loose = np.flatnonzero(start.diffuse[:, np.isinf(np.diag(cov))].any(axis=1))
        if not len(loose):
            return Evidence(loglik, outcome.loglik - _log_volume(model, series, cov, diffuse) / 2, len(start.diffuse))
        # The likelihood does not depend on a state that the data leave open, so it may be pinned anywhere.
        start = start._replace(diffuse=np.delete(start.diffuse, loose[-1], axis=0))
        outcome = passes.run(
            Job(dataclasses.replace(model, prior=Gaussian.from_root(start)), series, True, method), ("state",)
        )
    return Evidence(loglik, outcome.loglik, 0)


class Criteria:
    """What a fit says of its model beyond the parameters, each worked out when it is first asked for."""

    def __init__(self, model: Model, method: Any, data: list[Series], parameters: int) -> None:
        self.model, self.method, self.data, self.parameters = model, method, data, parameters
        self.observations = sum(int(np.isfinite(series.y).sum()) for series in data)
        self.log_jacobian = sum(log_jacobian(Job(model, series)) for series in data)

    @cached_property
    @np.errstate(all="ignore")
    def _total(self) -> Evidence:
        return Evidence(*map(sum, zip(*(evidence(self.model, self.method, s) for s in self.data), strict=True)))

    @property
    def _deviance(self) -> float:
        return -2 * (self._total.profile + self.log_jacobian)

    def diffuse(self) -> int:
        """Return how many diffuse states the data determine."""
        return self._total.diffuse

    def aic(self) -> float:
        """Return Akaike's criterion."""
        return self._deviance + 2 * (self.parameters + self.diffuse())

    def bic(self) -> float:
        """Return Schwarz's criterion."""
        return self._deviance + math.log(max(self.observations, 1)) * (self.parameters + self.diffuse())

    def has_enough_data(self, states: int) -> bool:
        """Say whether there is an observation for each parameter and each diffuse state, of at most so many."""
        spare = self.observations - self.parameters
        return spare >= len(self.data) * states or spare >= self.diffuse()

    @np.errstate(all="ignore")
    def coefficients(self) -> dict[str, tuple[float, float]]:
        """Return the estimate and the standard error of each regression coefficient, if there is one series."""
        structure = system_of(self.model).structure
        parts = [part for part in structure.parts if isinstance(original(part.dynamics), Regression)]
        if not parts or len(self.data) > 1:
            return {}
        mean, cov = passes.run(Job(self.model, self.data[0], True, self.method), ("state",)).outputs["state"]
        names = structure.names
        states = [i for part in parts for i in range(part.span.start, part.span.stop)]
        return {names[i]: (float(mean[-1, i]), math.sqrt(cov[-1, i, i])) for i in states}
