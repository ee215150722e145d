"""A copy of one part for each of several columns."""

import dataclasses
import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kalman.arrays import MOST_STATES, Array, block_diagonal, check_covariance, finite, floats, square, whole
from kalman.lazy import cached_property
from kalman.model import parameters
from kalman.model.dynamics import Dynamics, checked_transition
from kalman.model.gaussian import Gaussian
from kalman.model.parameters import Stacked, Unknown, Wrapper, holds_unknown
from kalman.model.structure import Structure, arguments, attribute_of

from .correlated_noise import across_copies, joint_density, joint_noise

CORRELATION = "correlation"
"""The parameter that ties the copies of a part whose noise is not set by separate variances."""


def _stacked_controls(each: Any) -> Array | None:
    """Return B for all the copies, which share one control."""
    if each[0] is None:
        return None
    return np.concatenate([np.reshape(B, (-1, 1)) if np.ndim(B) < 2 else B for B in each], axis=-2)


def _joined_signals(each: list[Any]) -> Array:
    """Give each copy its own columns of y."""
    blocks = [np.atleast_2d(floats(H, "the signal of a part in Each")) for H in each]
    m, n = blocks[0].shape[-2:]
    joined = np.zeros((*blocks[0].shape[:-2], len(blocks) * m, len(blocks) * n))
    for i, block in enumerate(blocks):
        joined[..., i * m : (i + 1) * m, i * n : (i + 1) * n] = block
    return joined


def _call(function: Any, x: Array, dt: float, u: Any) -> Array:
    return floats(function(x, dt) if u is None or arguments(function)[1] < 3 else function(x, dt, u), "the result")


@dataclass(frozen=True, eq=False)
class Each(Dynamics, Wrapper):
    """A copy of a part for each of several columns. Its unknowns are estimated for each copy separately.

    The copies' states lie one after another, and they share any `u` and `X`. `Each(a + b, k)` is
    `Each(a, k) + Each(b, k)`, so the components and the parameters keep their labels, such as "level.q".

    Args:
        part: Any dynamics.
        columns: The number of copies.
        correlated: Whether each of the part's noises has a full covariance across the copies. A variance that the part
            gives is kept, and only its correlations are unknown.
        values: Parameters by name, in place of the part's own: one value for each copy, or for a correlated noise its
            covariance across the copies. A fit leaves its estimates here.
    """

    part: Dynamics
    columns: int
    correlated: bool = False
    values: Any = field(default=None, kw_only=True)

    def __new__(cls, part: Any = None, *others: Any, **keywords: Any) -> Any:
        if not isinstance(part, Dynamics) or len(part.parts) == 1:
            return super().__new__(cls)
        if keywords.get("values"):
            raise ValueError("values= names the parameters of one part, so write Each(a, ...) + Each(b, ...) for a sum")
        return functools.reduce(operator.add, (cls(term, *others, **keywords) for term in part.parts))

    def __post_init__(self) -> None:
        if not isinstance(self.part, Dynamics):
            raise TypeError(f"Each's part must be such as models.Level(q), or your own Dynamics, not {self.part!r}")
        if not isinstance(self.correlated, bool | np.bool_):
            raise TypeError(f"Each's correlated must be True or False, not {self.correlated!r}")
        if not isinstance(self.values, dict | None):
            raise TypeError(f'Each\'s values must be a dict such as {{"q": [1.0, 2.0]}}, not {self.values!r}')
        if self.correlated and self.part.noise_function is not None:
            raise ValueError(f"{type(self.part).__name__}'s noise depends on its state, so it cannot be correlated")
        vars(self)["columns"] = whole(self.columns, "Each's columns", 1, MOST_STATES)
        vars(self)["values"] = {name: self._checked(name, value) for name, value in (self.values or {}).items()} or None
        if self.values and not self.unknown_fields():
            _ = self.copies  # Each checks its own values.

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("part", "columns", "correlated", "values", "_size")}

    _size = None

    def _checked(self, name: str, value: Any) -> Any:
        inner, k, label = parameters.original(self.part), self.columns, f"Each's values[{name!r}]"
        if name not in (*self._joint, *getattr(inner, "__dataclass_fields__", vars(inner)), *self._inner_unknowns):
            raise ValueError(f"{label} names no parameter of {type(inner).__name__}")
        shape = np.shape(value.start if isinstance(value, Unknown) else np.array(value, object))
        if name not in self._joint and shape[:1] != (k,):
            raise ValueError(f"{label} must have a value for each of {k} copies, but has shape {shape}")
        if name in self._joint and (shape[-2:] != (k, k) or len(shape) > 3):
            raise ValueError(f"{label} must be a {k} x {k} covariance across the copies, but has shape {shape}")
        if holds_unknown(value):
            return value
        value = finite(value, label)
        if name in self._joint:
            check_covariance(value, label)
        return value

    # Parameters

    @cached_property
    def _inner_unknowns(self) -> list[str]:
        return parameters.unknown_fields(self.part)

    @cached_property
    def _joint(self) -> list[str]:
        """The parameters that are matrices across the copies."""
        if not self.correlated:
            return []
        fields = getattr(self.part, "__dataclass_fields__", ())
        noises = {
            name: getattr(self.part, name) for name in fields if parameters.kind_of(self.part, name) == "variance"
        }
        starts = [q.start if isinstance(q, Unknown) else q for q in noises.values()]
        if not (noises and parameters.is_built_in(self.part)) or any(
            callable(q) or np.array(q, object).ndim > 1 for q in starts
        ):
            return [CORRELATION]
        return [
            name
            for name, q in noises.items()
            if name in (self.values or ()) or q is None or holds_unknown(q) or np.any(q)
        ]

    def _value(self, name: str, columns: int, width: int) -> tuple[str, Any]:
        """Return the kind and the value of a parameter that `values` does not have."""
        if name == CORRELATION and name in self._joint:
            return "covariance", across_copies(1.0, self.columns)
        kind, value = parameters.declared(self.part, name, columns // self.columns, width // self.columns)
        if name in self._joint:
            return "covariance", across_copies(value, self.columns)
        return kind, Stacked([value] * self.columns)

    def unknown_fields(self) -> list[str]:
        """Name the parameters that have no value yet."""
        values = self.values or {}
        wanted = dict.fromkeys([*self._inner_unknowns, *(self._joint if self.columns > 1 else ()), *values])
        return [name for name in wanted if name not in values or holds_unknown(values[name])]

    def declared(self, name: str, columns: int, width: int) -> tuple[str, Any]:
        """Return the kind of a parameter, and its value for all the copies."""
        if name not in (self.values or ()):
            return self._value(name, columns, width)
        value = self.values[name]
        if name in self._joint:
            return "covariance", value
        if isinstance(value, Unknown):
            value = [Unknown(start, value.low, value.high) for start in value.start]
        return parameters.declared(self.part, name, 0, 1)[0], Stacked(list(value))

    def with_values(self, values: dict[str, Any]) -> "Each":
        """Return these dynamics with new values for some parameters."""
        return dataclasses.replace(self, values=(self.values or {}) | values)

    def _copy(self, i: int, noises: dict[str, Any]) -> Dynamics:
        values = {name: value[i] for name, value in (self.values or {}).items() if name not in self._joint} | noises
        values = {name: value if np.ndim(value) else float(value) for name, value in values.items()}
        part = parameters.with_values(self.part, values) if values else self.part
        return part if self._size is None else part.sized(self._size)

    @property
    def _covariances(self) -> dict[str, Array]:
        return {name: value for name, value in (self.values or {}).items() if name in self._joint}

    @cached_property
    def copies(self) -> tuple[Dynamics, ...]:
        """The part for each column alone."""
        noises = {name: cov for name, cov in self._covariances.items() if name != CORRELATION}
        return tuple(self._copy(i, {name: cov[..., i, i] for name, cov in noises.items()}) for i in range(self.columns))

    @cached_property
    def _sources(self) -> list[tuple[Array, Any]]:
        """Each noise's covariance across the copies, and the copies with one unit of that noise and no other."""
        covariances, sources = self._covariances, []
        if CORRELATION in covariances:
            return [(covariances[CORRELATION], self.copies)]
        silent = {name: np.zeros(cov.shape[:-2]) for name, cov in covariances.items()}
        for name, cov in covariances.items():
            for element in np.ndindex(cov.shape[:-2]):
                unit = np.zeros(cov.shape[:-2])
                unit[element] = 1.0
                sources.append((cov[element], [self._copy(i, silent | {name: unit}) for i in range(self.columns)]))
        return sources

    # Motion

    def _noise(self, own: Any, ask: Any) -> Any:
        """Join the copies' own noises, or else ask for those of each source."""
        if not self._sources:
            return block_diagonal(list(own))
        return sum(joint_noise(cov, [ask(unit) for unit in units]) for cov, units in self._sources)

    def _inherits(self) -> bool:
        """Say whether the part's steps follow from its continuous or discrete form."""
        kind = type(self.part)
        is_plain = kind.transition is Dynamics.transition and kind.control is Dynamics.control
        return self.part._inherits() if isinstance(self.part, Each) else is_plain

    def continuous_form(self) -> Any:
        forms = [copy.continuous_form() for copy in self.copies] if self._inherits() else [None]
        if not all(forms):
            return None
        A, own, B = zip(*forms, strict=True)
        densities = [joint_density(cov, [unit.continuous_form() for unit in units]) for cov, units in self._sources]
        return block_diagonal(list(A)), sum(densities) if densities else block_diagonal(list(own)), _stacked_controls(B)

    def discrete_form(self) -> Any:
        forms = [copy.discrete_form() for copy in self.copies] if self._inherits() else [None]
        if not all(forms):
            return None
        F, Q, B = zip(*forms, strict=True)
        return block_diagonal(list(F)), self._noise(Q, lambda unit: unit.discrete_form()[1]), _stacked_controls(B)

    def transition(self, dt: float) -> tuple[Any, Any]:
        if self._sources and self._inherits():
            return super().transition(dt)
        F, Q = zip(*(checked_transition(copy, dt) for copy in self.copies), strict=True)
        return block_diagonal(list(F)), self._noise(Q, lambda unit: checked_transition(unit, dt)[1])

    def control(self, dt: float) -> Array | None:
        return _stacked_controls([copy.control(dt) for copy in self.copies])

    def sized(self, n: int) -> "Each":
        if type(self.part).sized is Dynamics.sized:
            return self
        sized = dataclasses.replace(self)
        vars(sized).pop("copies", None)
        vars(sized)["_size"] = n // self.columns
        return sized

    def _states(self, x: Array) -> Any:
        return zip(self.copies, x.reshape(self.columns, -1), strict=True)

    def _move(self, x: Array, dt: float, u: Any = None) -> Array:
        return np.concatenate([_call(copy.function, own, dt, u).ravel() for copy, own in self._states(x)])

    def _slopes(self, x: Array, dt: float, u: Any = None) -> Array:
        return block_diagonal([np.atleast_2d(_call(copy.jacobian, own, dt, u)) for copy, own in self._states(x)])

    def _state_noise(self, x: Array, dt: float, u: Any = None) -> Array:
        blocks = []
        for copy, own in self._states(x):
            last = u if copy.noise_parameters is None else floats(copy.noise_parameters, "noise_parameters")
            blocks.append(square(_call(copy.noise_function, own, dt, last), len(own), "Q"))
        return block_diagonal(blocks)

    def _like(self, own: Any, joined: Any) -> Any:
        """Return a function for all the copies that takes a control just as the part's own function does."""
        if own is None:
            return None
        fewest, most = arguments(own)
        if most < 3:
            return lambda x, dt: joined(x, dt)
        return joined if fewest < 3 else lambda x, dt, u: joined(x, dt, u)

    @property
    def function(self) -> Any:
        return self._like(self.part.function, self._move)

    @property
    def jacobian(self) -> Any:
        return self._like(self.part.jacobian, self._slopes)

    @property
    def noise_function(self) -> Any:
        if self.part.noise_function is not None and self.copies[0].noise_parameters is not None:
            return lambda x, dt: self._state_noise(x, dt)
        return self._like(self.part.noise_function, self._state_noise)

    # What the copies declare

    @property
    def _n(self) -> int:
        """The number of states in one copy."""
        names = attribute_of(self.part, "names")
        return len(names) if isinstance(names, list | tuple) else Structure(self.copies[0]).n

    @property
    def names(self) -> list[str] | None:
        own = attribute_of(self.part, "names")
        own = [own] if isinstance(own, str) else own
        return None if own is None else [f"{name}[{i}]" for i in range(self.columns) for name in own]

    @property
    def signal(self) -> Array | None:
        each = [attribute_of(copy, "signal") for copy in self.copies]
        return None if each[0] is None else _joined_signals(each)

    def signal_for(self, X: Array) -> Array:
        return _joined_signals([copy.signal_for(X) for copy in self.copies])

    @property
    def stationary(self) -> Any:
        each = [attribute_of(copy, "stationary") for copy in self.copies]
        if all(start is None for start in each):
            return None
        n = self._n
        if all(start is None or np.asarray(start).dtype == bool for start in each):
            return np.concatenate([np.full(n, False if start is None else start) for start in each])
        roots = [Structure(copy).start(None) for copy in self.copies]
        mean, factor, diffuse = zip(*roots, strict=True)
        flags = np.concatenate([~flat.any(axis=0) for flat in diffuse])
        if self._sources and np.any(mean):
            raise ValueError(f"{type(self.part).__name__} spells out its start, so its correlated copies need a prior")
        if self._sources:
            return flags
        cov = block_diagonal([root.T @ root for root in factor]) + np.diag(np.where(flags, 0.0, np.inf))
        return Gaussian(np.concatenate(mean), cov)

    @property
    def angles(self) -> tuple[int, ...]:
        return tuple(i * self._n + index for i in range(self.columns) for index in self.part.angles)

    @property
    def rotations(self) -> tuple[int, ...]:
        return tuple(i * self._n + index for i in range(self.columns) for index in self.part.rotations)

    label = property(operator.attrgetter("part.label"))
    period = property(operator.attrgetter("part.period"))
    regressors = property(operator.attrgetter("part.regressors"))
    needs_control = property(operator.attrgetter("part.needs_control"))
    in_seconds = property(operator.attrgetter("part.in_seconds"))
    advice = property(operator.attrgetter("part.advice"))
