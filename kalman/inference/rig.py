"""Some sensors, set up for the kernels: their tables, and the hooks that they need."""

from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from .._compiled.structs import UNSET
from ..arrays import Array, fraction
from ..kernels import families, gate, laplace, nonlinear, sites
from ..kernels.belief import Belief
from ..kernels.forward import Hooks
from ..kernels.linearise import Linearisation
from ..kernels.sensors import Sensors
from ..model.structure import Structure
from ..observe import Observation
from .callbacks import UserFunction
from .densities import Densities
from .method import Method
from .tables import Tables, has_context, takes_context


def linearisation(functions: list[UserFunction], structure: Structure, angles: Any, method: Method) -> Linearisation:
    """Make room to linearise some functions, whose outputs `angles` describes."""
    n, m = structure.n, len(angles)
    lin = Linearisation(first=functions[0].call, n=n, m=m, state_angles=structure.angles, angles=angles)
    for function, following in zip(functions, functions[1:], strict=False):
        function.call.next = following.call
    if method.points:
        lin.spread, lin.alpha, lin.beta = method.points.spread(n), method.points.alpha, method.points.beta
        lin.root = Belief(n, 3 * n)
    lin.slope, lin.bends, lin.changes = aligned(3, n, m)
    lin.point, lin.stds, lin.steps, lin.last_step = aligned(4, n)
    lin.value, lin.base = aligned(2, m)
    return lin


class Rig:
    """The kernels' view of one or more observations.

    Attributes:
        limit: The number of rows for which the model's own tables have values, or None if none of them varies.
    """

    def __init__(
        self,
        observations: tuple[Observation, ...],
        structure: Structure,
        state: Array,
        method: Method,
        probability: float | None,
        rows: dict[str, Any],
        width: int | None,
    ) -> None:
        self.tables = tables = Tables(observations, structure, state, rows, width)
        self.m, self.n, self._state = tables.m, structure.n, state
        self.sensors, self.hooks = Sensors(self.m, self.n), Hooks()
        self.sensors.family, self.gaussian = tables.family, not tables.family.any()
        self.sensors.any_gaussian = not tables.family.all()
        angles = tables.angles(tables.design(rows))
        self.sensors.angles = angles if angles.any() else None
        self.functions = [
            UserFunction("the sensor's function H", sensor.H, sensor.jacobian, False, slice(0, self.n), span, self.n)
            for sensor, span in zip(observations, tables.spans, strict=True)
            if callable(sensor.H)
        ]
        if self.functions:
            self._add_linearisation(linearisation(self.functions, structure, angles, method), method)
        self.densities = Densities(tables.customs) if tables.customs else None
        if not self.gaussian:
            self._add_sites(method)
        if probability is not None or families.STUDENT in tables.family:
            self._add_gate(probability)
        self.hooks.any = bool(self.hooks.linearise or self.hooks.screen)
        self.limit: int | None = None
        self.varying = ""
        self._plain = False

    def _add_linearisation(self, lin: Linearisation, method: Method) -> None:
        lin.design, lin.cautious = aligned(self.m, self.n), method.iterated
        if method.points:
            lin.covariance = aligned(self.m, self.m)
            self.sensors.correlate(lin.covariance[None])
        self.hooks.linearisation, self.hooks.linearise = lin, nonlinear.linearise_sensors.address
        self.hooks.iterate = nonlinear.iterate.address if method.iterated else 0

    def _add_sites(self, method: Method) -> None:
        self.hooks.sites, self.hooks.weigh = self.new_sites(self.m), laplace.weigh.address
        self.hooks.sites.copy = Belief(self.n, 3 * self.n)
        self.hooks.sites.match = sites.propagate.address if method.moments else 0

    def new_sites(self, count: int) -> sites.Sites:
        """Return room for that many sites."""
        room = sites.Sites(count)
        room.shapes, room.density = self.tables.shape, self.densities.call if self.densities else UNSET
        room.sizes = self.hooks.sites and self.hooks.sites.sizes
        return room

    def _add_gate(self, probability: float | None) -> None:
        from scipy.special import chdtri

        sensors, m = self.tables.sensors, self.m
        if probability is not None and self.densities:
            raise ValueError("gate= cannot judge a Custom observation, because its best possible fit is not known")
        tail = 1e-3 if probability is None else 1 - fraction(probability, "gate")
        screen = gate.Gate(sensors=len(sensors), rejects=probability is not None, jump=aligned(self.n, self.n))
        screen.edges = np.array([span.start for span in self.tables.spans] + [m], np.int64)
        screen.watched = np.array([screen.rejects or s.family == families.STUDENT for s in sensors], np.int64)
        screen.thresholds, screen.last = chdtri(np.arange(m + 1), tail), np.zeros(m)
        screen.streak, screen.probation = np.zeros((2, len(sensors)), np.int64)
        screen.kind, screen.rejected = np.zeros(m, np.int64), np.zeros((1, m), np.int64)
        self.hooks.gate, self.hooks.screen = screen, gate.screen.address

    def bind(self, rows: dict[str, Any]) -> None:
        """Point the kernels at the model's tables, or at the rows that override them."""
        if self._plain and not rows:
            return
        self._plain, sensors, tables = False, self.sensors, self.tables
        H, offset, R = tables.design(rows), tables.offset(rows), tables.noise(rows)
        sensors.H, sensors.offset, sensors.variance = H, offset, R if R.ndim == 2 else None
        sensors.correlate(R if R.ndim == 3 else None)
        sensors.varying = len(H) > 1 or len(R) > 1 or bool(self.functions)
        lengths = {"H (or X)": len(H), "offset": len(offset), "R": len(R)}
        if not self.gaussian:
            self.hooks.sites.sizes = size = tables.size(rows)
            lengths["exposure (or trials)"] = len(size)
        varying = {name: length for name, length in lengths.items() if length != 1}
        if len(set(varying.values())) > 1:
            raise ValueError(f"what varies in time must have one row for each row of y, but the lengths are {varying}")
        self.varying, self.limit = next(iter(varying.items()), ("", None))
        contexts = np.atleast_1d(rows["context"]) if "context" in rows else None
        if contexts is not None:
            self.hooks.linearisation.available = has_context(contexts).astype(float)[:, None]
        for function, sensor in zip(self.functions, (s for s in tables.sensors if callable(s.H)), strict=True):
            function.bind(contexts if takes_context(sensor, contexts is not None) else None, self._state)
        self._plain = not rows

    def reset(self) -> None:
        """Forget the last series."""
        if self.hooks.screen:
            self.hooks.gate.streak[:] = self.hooks.gate.probation[:] = self.hooks.gate.last[:] = 0
        if self.densities:
            self.densities.reset()

    def prepare_signal(self) -> None:
        """Make room to work out the signal."""
        if self.hooks.signal is None:
            self.hooks.signal = Belief(self.n, self.m)
