"""Change points in a stream."""

import copy
import math
from typing import Any, Self

import numpy as np

from ..arrays import MOST_SENSORS, Array, fraction, frozen, square, vector, whole
from ..hints import Duration, MethodLike, Values
from ..inference.densities import FIRST_STEP
from ..inference.engine import Engine
from ..inference.errors import Failure
from ..inference.mixtures import centred
from ..inference.series import Series
from ..inference.system import system_of
from ..inference.transforms import row_log_jacobians
from ..kernels import status
from ..kernels.arguments import STEP
from ..kernels.belief import Belief
from ..kernels.families import ABSENT
from ..model.calls import checked_model
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..online.arguments import keywords_of, step_length, take_matrices
from .hypotheses import Hypotheses
from .kernels.steps import MOST_OUTLIERS, Steps, share_since, take_back, take_step
from .memory import Memory

_SETTINGS = ("model", "hazard", "method", "outliers", "hypotheses")


class ChangeDetector:
    """A filter that allows for changes, at which the state is drawn afresh from the prior. Its memory is bounded.

    A call that raises an error, or is interrupted, leaves it as it was. Its arrays are read-only.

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
        self,
        model: Model,
        hazard: float,
        *,
        outliers: float | None = None,
        hypotheses: int = 64,
        method: MethodLike = None,
    ) -> None:
        self._model, self._hazard, self._method = checked_model(model, {}), fraction(hazard, "hazard"), method
        self._outliers = outliers if outliers is None or outliers == 0 else fraction(outliers, "outliers")
        self._system = system = system_of(model)
        if system.structure.rows:
            raise ValueError("a detector's dynamics cannot have a matrix for each row. Pass F= and Q= to each step")
        Engine(system, system.plain_measurement, {}, method)  # It refuses a method that does not fit.
        self._filters = Hypotheses(system, whole(hypotheses, "hypotheses", 2, 100_000))
        self._bank = bank = self._filters.bank
        bank.odds, self._dt, self._predicted = np.zeros((1, 1)), np.ones((1, 1)), Belief(system.n, system.n)
        bank.outliers = min(self._hazard, MOST_OUTLIERS) if self.outliers is None else self.outliers
        self._steps = Steps(bank=bank, earlier=Hypotheses(system, bank.capacity).bank, belief_size=len(system.start))
        self._steps.earlier.rows, self._steps.outliers_follow = -1, self.outliers is None
        self._address, self.hazard = self._steps.address, self._hazard
        self._timed, self._width = False, 0
        self._sizes: Any = None
        self._is_plain = False
        """Whether the engine is ready for another row that has nothing but z."""

    @property
    def hazard(self) -> float:
        """The chance of a change within one unit of time."""
        return self._hazard

    @hazard.setter
    def hazard(self, hazard: float) -> None:
        self._hazard = fraction(hazard, "hazard")
        self._steps.log_no_change = math.log1p(-self._hazard)

    @property
    def outliers(self) -> float | None:
        """The chance that a step is an outlier, as it was given."""
        return self._outliers

    @property
    def model(self) -> Model:
        """As it was given."""
        return self._model

    @property
    def method(self) -> Any:
        """As it was given."""
        return self._method

    @property
    def hypotheses(self) -> int:
        """As it was given."""
        return self._filters.bank.capacity

    def __getstate__(self) -> dict[str, Any]:
        memory, timed, width = Memory.of(self._filters), self._timed, self._width
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return settings | {"_timed": timed, "_width": width, "memory": memory.saved(self._system.n)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ChangeDetector.__init__(self, **{name: state[name] for name in _SETTINGS})
        Memory.of(self._filters).restored(self._system.n, *state["memory"]).copy_to(self._filters)
        self._timed, self._width = bool(state["_timed"]), whole(state["_width"], "width", 0, MOST_SENSORS)

    def members(self) -> dict[str, Any]:
        """Return what a saved file holds."""
        state = {name.lstrip("_"): value for name, value in self.__getstate__().items()}
        counters, (slots, numbers, beliefs) = state.pop("memory")
        return state | {"counters": counters, "slots": slots, "numbers": numbers, "beliefs": beliefs}

    @classmethod
    def from_members(
        cls, timed: bool, width: int, counters: Any, slots: Any, numbers: Any, beliefs: Any, **settings: Any
    ) -> Self:
        """Check what `members` gave, and resume from it."""
        if settings.keys() != set(_SETTINGS):
            raise ValueError(f"a detector's settings must be {_SETTINGS}, not {tuple(settings)}")
        self, memory = cls.__new__(cls), (counters, [slots, numbers, beliefs])
        self.__setstate__(settings | {"_timed": timed, "_width": width, "memory": memory})
        return self

    def copy(self) -> Self:
        """Return a detector that goes on from here independently."""
        return copy.copy(self)

    def step(self, z: Values | None, dt: Duration | None = None, u: Values | None = None, **rows: Any) -> None:
        """Move on by dt, and take in z. The arguments are those of `Filter.step`."""
        seen, timed, width = self._bank.rows, self._timed, self._width
        length = 1.0 if dt is None and not timed else step_length(dt, timed, self._model, seen)
        try:
            outcome = status.UNREADABLE
            if self._is_plain and z is not None and u is None and not rows:
                outcome = take_step.call(self._address, z, length, 0.0)
            if outcome == status.UNREADABLE:
                self._width = self._load(z, u, rows)
                outcome = take_step.call(self._address, None, length, self._prepare())
            if outcome:
                failure = Failure(self._filters.engine, seen)
                failure.name = "z"
                raise failure.error(outcome)
            self._timed = timed or dt is not None
        except BaseException:
            take_back.call(self._address, seen)
            self._timed, self._width, self._is_plain = timed, width, False
            raise

    def _prepare(self) -> float:
        """Do what Python must for the row in hand, and return what transforming it adds to the evidence."""
        channel = self._filters.engine.channel
        self._is_plain = self._sizes == [channel.m, None] and not (channel.densities or channel.measurement.transforms)
        if channel.densities:  # Its step for derivatives is no part of the state.
            channel.densities.call.step = FIRST_STEP
        if not channel.measurement.transforms:
            return 0.0
        channel.original = y = channel.y.copy()
        channel.y[:] = channel.measurement.forward(y)
        return float(row_log_jacobians(channel.measurement, y, ~np.isnan(y))[0])

    def _load(self, z: Any, u: Any, rows: dict[str, Any]) -> int:
        """Show the filters a row, and return its width. The engine serves for as long as rows have the same sizes."""
        system, matrices, self._is_plain = self._system, {}, False
        if rows:
            matrices = take_matrices(system, STEP, rows, 0)
            rows = keywords_of(rows, self._model)
        if z is None:
            z = np.full(("H" not in rows and self._width) or system.measurement(rows, None).m, np.nan)
        if u is None and not self._bank.rows and system.structure.needs_control:
            u = np.zeros(system.structure.controls or 1)  # The first row has no prediction.
        z, u = vector(z, "z"), None if u is None else vector(u, "u")
        sizes: list[Any] = [len(z), None if u is None else len(u), *matrices]
        if rows:
            sizes += [(name, value.shape) for name, value in rows.items()]
        elif sizes == self._sizes and not matrices:
            engine = self._filters.engine
            engine.channel.y[0] = z
            if u is not None:
                engine.u[0] = u
            return len(z)
        series = Series(z[None].copy(), self._dt, None if u is None else u[None].copy(), rows)
        if sizes == self._sizes and not matrices:
            _reload(self._filters.engine, series)
        else:
            self._sizes = None
            self._filters.use(self._new_engine(series, matrices))
            self._sizes = sizes
        return len(z)

    def _new_engine(self, series: Series, matrices: dict[str, Array]) -> Engine:
        """Return an engine for a series of one row, which may have its own F and Q."""
        system, width = self._system, series.y.shape[1]
        measurement = system.measurement(series.rows, width)
        if measurement.m != width:
            raise ValueError(f"z must have {measurement.m} element(s), one for each in the signal, but has {width}")
        engine = Engine(system, measurement, series.rows, self._method)
        engine.load(series, future=True)
        transition = engine.scratch.transition
        transition.may_be_edited = system.may_be_edited
        for name, matrix in matrices.items():
            table = np.array(square(matrix, system.n, name), order="C", ndmin=3)
            setattr(engine, name, table)
            setattr(transition, name, table)
            transition.overridden = True
        engine.scratch.prior = self._predicted  # What an outlier leaves a hypothesis with.
        return engine

    def probability(self, within: int = 1) -> float:
        """Return the probability that a change fell in the last `within` steps. The first step is not a change."""
        return share_since.call(self._bank.address, min(whole(within, "within", 1), self._bank.rows))

    @property
    def run_length(self) -> int:
        """The most probable number of steps in the present segment."""
        memory = Memory.of(self._filters)
        return int(memory.rows - memory.starts[memory.shares.argmax()]) if memory.used else 0

    def _mixture(self) -> tuple[Array, Array, Array]:
        """Return the mean over the hypotheses, their shares, and a root of each one's second moment about that mean."""
        memory, system = Memory.of(self._filters), self._system
        # Until the first step, every slot holds the prior.
        shares, slots = (memory.shares, memory.slots) if memory.used else (np.ones(1), [0])
        beliefs = memory.means_and_roots(system.n)[slots]
        mean, beliefs[:, 0] = centred(beliefs[:, 0], shares, system.angles)
        return mean, shares, beliefs

    @property
    def mean(self) -> Array:
        """The mean of the state over all the hypotheses, shape (n,)."""
        return frozen(self._mixture()[0])

    @property
    def cov(self) -> Array:
        """The covariance of the state, which includes the doubt about the last change. Shape (n, n)."""
        mean, shares, roots = self._mixture()
        root = (np.sqrt(shares)[:, None, None] * roots).reshape(-1, len(mean))
        return frozen(root.T @ root)

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return frozen(np.sqrt(np.diag(self.cov)))

    @property
    def belief(self) -> Gaussian:
        """The state, as a `Gaussian`."""
        return Gaussian(self.mean, self.cov)

    @property
    def loglik(self) -> float:
        """The log-evidence for all that has been observed."""
        return self._bank.evidence


def _reload(engine: Engine, series: Series) -> None:
    """Point an engine at another row, whose keywords have other values."""
    channel = engine.channel
    channel.values = channel.measurement.values(series.rows)
    if "context" in series.rows:
        channel.set_context(series.rows["context"])
    if channel.shape.correlated:
        engine.scratch.sensors.whitening.pattern[:] = ABSENT  # What made the last row's noises independent is stale.
    engine.load(series)
