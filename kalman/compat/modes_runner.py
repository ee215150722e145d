"""One series' job, run by filterpy's multiple-model filters."""

from typing import Any

import filterpy.kalman
import numpy as np

from ..arrays import Array
from .attributes import LEAST
from .originals import BANK, INTERACTING, copied, home_of, kind_of, mixed, overrides
from .runner import FilterpyRunner, Runner


class _Mode:
    """Stands for a mode's filter, and has its runner do row t, with whatever that row brings."""

    t: int

    def __init__(self, runner: FilterpyRunner) -> None:
        vars(self).update(runner=runner, kf=runner._new_filter(), t=0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kf, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.kf, name, value)

    def predict(self, *unused: Any) -> None:
        self.runner._predict(self.kf, self.t)

    def update(self, *unused: Any) -> None:
        self.runner._update(self.kf, self.t)


class ModesRunner(Runner):
    """A runner for each mode, joined by the user's own multiple-model filter if there is one, and else by a new one."""

    def __init__(self, modes: list[FilterpyRunner], transition: Array, probabilities: Array, own: Any = None) -> None:
        super().__init__()
        self.modes, self.transition, self.probabilities, self.own = modes, transition, probabilities, own
        first = modes[0]
        self.seen, self.predicts_first = first.seen, first.predicts_first
        self.state_angles = np.max([mode.state_angles for mode in modes], axis=0)
        self.kind = INTERACTING if own is None else kind_of(own)
        self.obstacle = "filterpy has no multiple-model smoother"
        self.is_filterpys = own is None or home_of(own, "update") == "filterpy"
        for mode in modes:
            self.notes += mode.notes
            mode.notes = self.notes
        if self.state_angles.any():
            self.note("filterpy mixes the modes' angles as plain numbers, which fails where they wrap.")
        if self.is_filterpys and self.kind == BANK:
            self.note("filterpy's MMAEFilterBank mixes its modes wrongly: P is wrong, and in 1.4.5 so is a column x.")
        if own is not None and (overrides(own, "predict") or overrides(own, "update")):
            self.note(f"The {self.kind} has its own steps, which the models know nothing of.")

    def _new_filter(self) -> Any:
        filters = [_Mode(mode) for mode in self.modes]
        if self.own is not None:
            kf = copied(self.own)
            kf.filters = filters
            return kf
        with np.errstate(invalid="ignore"):
            kf = filterpy.kalman.IMMEstimator(filters, self.probabilities, self.transition)
        kf.cbar = self.probabilities
        return kf

    def _at(self, kf: Any, t: int) -> None:
        for mode in kf.filters:
            vars(mode)["t"] = t

    def _predict(self, kf: Any, t: int) -> None:
        self._at(kf, t)
        if t == 0 or self.modes[0].dt[t]:
            return kf.predict()
        for mode in kf.filters:  # No time has passed, so the modes do not switch.
            mode.predict()
        kf.cbar = getattr(kf, "mu", None)

    def _update(self, kf: Any, t: int) -> None:
        self._at(kf, t)
        kf.update(self.modes[0].readings[t][0])
        if self.is_filterpys and max(mode.likelihood for mode in kf.filters) <= LEAST:
            self.note("filterpy cannot weigh the modes by a reading so far out that every likelihood underflows.")

    def _skip(self, kf: Any) -> None:
        if self.kind == INTERACTING:
            kf.mu = kf.cbar
            kf._compute_mixing_probabilities()
        kf.x, kf.P = mixed(kf.filters, np.asarray(kf.mu if self.kind == INTERACTING else kf.p))
        if self.is_filterpys:
            self.note("At a gap the modes were left unweighed. filterpy's update(None) weighs them by an old S.")
