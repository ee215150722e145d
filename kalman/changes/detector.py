"""Change points in a stream."""

import math
from typing import Any

import numpy as np

from ..arrays import Array, fraction, whole
from ..data.inputs import checked_model
from ..inference.series import Series, one_row
from ..kernels.belief import Belief
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..online.filter import step_length, vector
from .hypotheses import Hypotheses, log_odds

MOST_OUTLIERS = 0.05


class ChangeDetector:
    """A filter that allows for changes, at which the state is drawn afresh from the prior. Its memory is bounded.

    A call that raises an error leaves it as it was.

    Args:
        model: A model with a prior and no unknown parameters.
        hazard: The chance of a change within one unit of time.
        outliers: The chance that an observation is an outlier, which looks like a fresh state but leaves the real one
            alone. By default it is the step's chance of a change, up to 0.05, so one odd value is no evidence for
            either. With 0, the recursion is that of `changepoints`.
        hypotheses: The most filters that run at once.
        method: As for `kalman.filter`.
    """

    def __init__(
        self, model: Model, hazard: float, *, outliers: float | None = None, hypotheses: int = 64, method: Any = None
    ) -> None:
        self.model, self.hazard, self.method = checked_model(model, {}), fraction(hazard, "hazard"), method
        self.outliers = outliers if outliers is None or outliers == 0 else fraction(outliers, "outliers")
        self.hypotheses = whole(hypotheses, "hypotheses", 2, 100_000)
        self._timed, self._width = False, 0
        self._start()
        self._bank.outliers = min(self.hazard, MOST_OUTLIERS) if self.outliers is None else self.outliers

    def _start(self) -> None:
        self._filters = Hypotheses(self.model, self.method, self.hypotheses)
        self._bank, engine = self._filters.bank, self._filters.engine
        self._bank.odds, self._dt = np.zeros((1, 1)), np.full((1, 1), math.nan)
        engine.run.prior, engine.run.undo = (Belief(engine.structure.n, 3 * engine.structure.n) for _ in range(2))
        self._plain: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        names = ("model", "hazard", "method", "outliers", "hypotheses", "_timed", "_width")
        return {name: getattr(self, name) for name in names} | {"memory": self._filters.memory()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "memory"})
        self._start()
        self._filters.restore(state["memory"])

    def members(self) -> dict[str, Any]:
        """Return what a saved file holds."""
        state = {name.lstrip("_"): value for name, value in self.__getstate__().items()}
        counters, (slots, numbers, beliefs) = state.pop("memory")
        return state | {"counters": counters, "slots": slots, "numbers": numbers, "beliefs": beliefs}

    @classmethod
    def from_members(
        cls, timed: bool, width: int, counters: Any, slots: Any, numbers: Any, beliefs: Any, **settings: Any
    ) -> "ChangeDetector":
        """Check what `members` gave, and resume from it."""
        self = cls(**settings)
        self._timed, self._width = bool(timed), whole(width, "width", 0, 1e6)
        self._filters.restore(self._filters.checked(counters, [slots, numbers, beliefs]))
        return self

    def step(self, z: Any, dt: Any = None, u: Any = None, **rows: Any) -> None:
        """Move on by dt, and take in z. The arguments are those of `Filter.step`."""
        filters, bank = self._filters, self._bank
        length = step_length(dt, self._timed, self.model, bank.rows)
        rows = one_row(rows)
        if z is None:
            z = np.full(self._width or filters.engine.new_rig(self.model.sensors, rows, None).m, np.nan)
        row = vector(z, "z")
        self._load(row, u, rows)
        memory = filters.memory()
        if length != self._dt[0, 0]:
            self._dt[0, 0], bank.odds[0, 0] = length, log_odds(self.hazard, length)
            if self.outliers is None and length:
                bank.outliers = min(-math.expm1(length * math.log1p(-self.hazard)), MOST_OUTLIERS)
        try:
            filters.step()
        except BaseException:
            filters.restore(memory)
            self._dt[0, 0], self._plain = math.nan, None
            raise
        if bank.rows > 1:
            bank.evidence += length * math.log1p(-self.hazard)
        self._timed, self._width = self._timed or dt is not None, len(row)

    def _load(self, row: Array, u: Any, rows: dict[str, Any]) -> None:
        """Show the filters a row. While there is nothing but z, that is a matter of overwriting the last."""
        is_plain, structure = u is None and not rows, self._filters.engine.structure
        if is_plain and self._plain is not None and self._plain.shape[1] == len(row):
            self._plain[0] = row
            return
        if u is None and not self._bank.rows and structure.needs_control:  # The first row has no prediction.
            u, is_plain = np.zeros(structure.controls or 1), False
        series = Series(row[None].copy(), self._dt, None if u is None else vector(u, "u")[None].copy(), rows)
        self._plain = None
        self._filters.load(series, stream=True)
        self._plain = series.y if is_plain else None

    def probability(self, within: int = 1) -> float:
        """Return the probability that a change fell in the last `within` steps. The first step is not a change."""
        bank, slots = self._bank, self._filters.slots
        is_recent = bank.start[slots] >= max(1, bank.rows - whole(within, "within", 1))
        return min(1.0, float(bank.share[slots] @ is_recent))

    @property
    def run_length(self) -> int:
        """The most probable number of steps in the present segment."""
        bank, slots = self._bank, self._filters.slots
        return int(bank.rows - bank.start[slots[bank.share[slots].argmax()]]) if len(slots) else 0

    @property
    def mean(self) -> Array:
        """The mean of the state over all the hypotheses, shape (n,)."""
        return self._filters.mixture()[0]

    @property
    def cov(self) -> Array:
        """The covariance of the state, which includes the doubt about the last change. Shape (n, n)."""
        return self._filters.mixture()[1]

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return np.sqrt(np.diag(self.cov))

    @property
    def belief(self) -> Gaussian:
        """The state, as a `Gaussian`."""
        return Gaussian(*self._filters.mixture())

    @property
    def loglik(self) -> float:
        """The log-evidence for all that has been observed."""
        return self._bank.evidence
