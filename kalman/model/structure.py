"""The parts of some dynamics, checked and laid side by side in one state."""

import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..angles import marks_of
from ..arrays import MOST_STATES, Array, block_diagonal, check_covariance, floats, whole
from .dynamics import Dynamics, checked_transition, discretised, distinct, long_run, power_series
from .gaussian import Gaussian, SquareRoot


def arguments(function: Callable[..., Any]) -> tuple[int, float]:
    """Return the fewest and the most positional arguments that a function takes."""
    if isinstance(function, np.ufunc):
        return function.nin, function.nin
    if type(function) is types.FunctionType and not hasattr(function, "__wrapped__"):  # Many times quicker.
        code = function.__code__
        most = np.inf if code.co_flags & inspect.CO_VARARGS else code.co_argcount
        return code.co_argcount - len(function.__defaults__ or ()), most
    given = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    positional = [p for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    most = np.inf if any(p.kind == p.VAR_POSITIONAL for p in given) else len(positional)
    return sum(p.default is p.empty for p in positional), most


class Part(NamedTuple):
    """One term of a sum, and where its elements lie in the state."""

    dynamics: Dynamics
    span: slice

    @property
    def n(self) -> int:
        return self.span.stop - self.span.start

    @property
    def name(self) -> str:
        return type(self.dynamics).__name__

    def shaped_control(self, value: Any) -> Array:
        """Return its B as a matrix, or a stack of them."""
        B = floats(value, f"{self.name}'s B")
        B = B.reshape(-1, 1) if B.ndim < 2 else B
        if B.ndim > 3 or B.shape[-2] != self.n:
            raise ValueError(f"{self.name}'s B must have a row for each of {self.n} states, but has shape {B.shape}")
        return B

    def transitions(self, steps: Array, with_control: bool) -> tuple[Any, Any, Any]:
        """Return its F, Q and B (or None) over each of some steps. For one step, they may have no axis for that."""
        if rates := _rates(self.dynamics):
            F, Q, B = discretised(power_series(*rates), steps)
            return F, Q, B if B.size else None
        each = []
        for dt in steps.tolist():
            control = self.dynamics.control(dt) if with_control else None
            each.append(
                (*checked_transition(self.dynamics, dt), control if control is None else self.shaped_control(control))
            )
        Fs, Qs, Bs = zip(*each, strict=True)
        return each[0] if len(each) == 1 else (Fs, Qs, None if Bs[0] is None else Bs)

    def signal(self, X: Array | None = None) -> Array:
        """Return its natural signal, shape (1, m, n), or (T, m, n) if it varies. X overrides its own regressors."""
        own = attribute_of(self.dynamics, "signal") if X is None else self.dynamics.signal_for(X)
        block = np.eye(self.n) if own is None else floats(own, f"{self.name}'s signal")
        if block.ndim > 3 or np.atleast_1d(block).shape[-1] != self.n:
            raise ValueError(f"{self.name}'s signal must have {self.n} columns, but has shape {block.shape}")
        return block.reshape((1,) * (3 - block.ndim) + block.shape)


def attribute_of(part: Dynamics, attribute: str) -> Any:
    """Read an optional attribute, which a subclass may also have written as a method."""
    value = getattr(part, attribute)
    return value() if callable(value) else value


def _rates(part: Dynamics) -> Any:
    """Return a part's rates, unless a subclass has overridden what follows from them."""
    inherits = type(part).transition is Dynamics.transition and type(part).control is Dynamics.control
    return part.continuous_form() if inherits else None


def declared_start(part: Part) -> tuple[Any, Any]:
    """Return which of a part's states start from their long-run distribution, and any start that it spells out."""
    declared = attribute_of(part.dynamics, "stationary")
    if declared is None or isinstance(declared, (Gaussian, float)) or np.asarray(declared).dtype != bool:
        return np.zeros(part.n, bool), declared
    if np.shape(declared) not in ((), (part.n,)):
        raise ValueError(f"{part.name}'s stationary must mark each of its {part.n} states, or be one for them all")
    return np.full(part.n, declared), None


def _long_run(part: Part, marked: Any) -> Array:
    """Return the long-run covariance of the marked states, with an infinite variance for each of the others."""
    F, Q = checked_transition(part.dynamics, 1.0)
    if F.ndim > 2 or Q.ndim > 2 or (F * (marked[:, None] > marked)).any():
        raise ValueError(f"{part.name}'s stationary states must have constant dynamics, and depend on no others")
    cov = long_run(F * marked[:, None], Q * (marked[:, None] & marked))
    cov[~marked, ~marked] = np.inf
    if np.isnan(cov).any():
        raise ValueError(f"{part.name} is said to be stationary, but its state does not decay. Give the model a prior")
    return cov


def _sized(parts: tuple[Dynamics, ...], prior: Gaussian | None) -> tuple[Dynamics, ...]:
    """Let the prior say how many states there are: in a lone part, or in one whose Q needs a state to be asked."""
    if prior is None or len(parts) == 1:
        return parts if prior is None else (parts[0].sized(prior.size),)
    open_ended = [part for part in parts if part.noise_function is not None and part.names is None]
    if len(open_ended) != 1:
        return parts
    others = sum(checked_transition(part, 1.0)[0].shape[-1] for part in parts if part is not open_ended[0])
    return tuple(part.sized(prior.size - others) if part is open_ended[0] else part for part in parts)


class Structure:
    """What inference needs to know of some dynamics.

    Attributes:
        parts: The terms of the sum.
        n: The size of the state.
        rates: A, Qc and B for the whole state if every part has them, or None.
        rows: The number of rows, if F or Q is given for each, or None.
        controls: The number of columns that B takes. The parts share one control.
    """

    def __init__(self, dynamics: Dynamics, prior: Gaussian | None = None) -> None:
        self.parts: list[Part] = []
        self.rows: int | None = None
        self.n, self.controls, self.needs_control = 0, 0, False
        rates = []
        for term in _sized(dynamics.parts, prior):
            rates.append(rate := _rates(term))
            F, Q, B = rate or (*checked_transition(term, 1.0), term.control(1.0))
            n = F.shape[-1]
            self.parts.append(Part(term, slice(self.n, self.n + n)))
            self.n = whole(self.n + n, "the number of states", 1, MOST_STATES)
            self._admit(self.parts[-1], F, Q, B)
        self.nonlinear = [part for part in self.parts if part.dynamics.function is not None]
        self.regressors = sum(part.dynamics.regressors for part in self.parts)
        self.angles: Any = np.zeros(self.n, np.int64)
        for part in self.parts:
            if len(part.dynamics.rotations) and part.dynamics.function is None:
                raise ValueError(f"{part.name} has rotations, which no matrix F can move. Give it a function")
            if len(part.dynamics.angles) or len(part.dynamics.rotations):
                self.angles[part.span] = marks_of(part.n, part.dynamics.angles, part.dynamics.rotations, part.name)
        self.rates = None
        if len(rates) == 1:
            self.rates = rates[0] and (*rates[0][:2], self._stack_controls([rates[0][2]]))
        elif all(rates):
            A, Qc, B = map(list, zip(*rates, strict=True))
            self.rates = block_diagonal(A), block_diagonal(Qc), self._stack_controls(B)

    def _admit(self, part: Part, F: Array, Q: Array, B: Any) -> None:
        B = None if B is None else part.shaped_control(B)
        for matrices in (F, Q, B):
            if matrices is not None and matrices.ndim == 3:
                if self.rows not in (None, len(matrices)):
                    raise ValueError(f"matrices that vary in time have both {self.rows} and {len(matrices)} rows")
                self.rows = len(matrices)
        if B is not None:
            if self.controls not in (0, B.shape[-1]):
                raise ValueError(f"the parts share one u, but take {self.controls} and {B.shape[-1]} columns of it")
            self.controls = B.shape[-1]
            self.needs_control |= bool(part.dynamics.needs_control)
        if part.dynamics.function is not None:
            functions = filter(None, (part.dynamics.function, part.dynamics.noise_function))
            self.needs_control |= any(arguments(f)[0] > 2 for f in functions) and bool(part.dynamics.needs_control)

    def _stack_controls(self, each: list[Any]) -> Array:
        given = [(part, part.shaped_control(B)) for part, B in zip(self.parts, each, strict=True) if B is not None]
        stacked = np.zeros((*max((B.shape[:-2] for _, B in given), default=()), self.n, self.controls))
        for part, B in given:
            stacked[..., part.span, :] = B
        return stacked

    def transition(self, dt: float) -> tuple[Array, Array, Array | None]:
        """Return F, Q and B for the whole state."""
        if len(self.parts) == 1:
            F, Q = checked_transition(self.parts[0].dynamics, dt)
        else:
            pairs = [checked_transition(part.dynamics, dt) for part in self.parts]
            F, Q = block_diagonal([F for F, _ in pairs]), block_diagonal([Q for _, Q in pairs])
        if F.shape[-1] != self.n:
            raise ValueError(f"transition gave {self.n} states for dt=1, but {F.shape[-1]} for dt={dt:g}")
        return F, Q, self.control(dt)

    def last_transition(self, dt: float) -> tuple[Array, Array]:
        """Return F and Q, or those of the last row if they vary."""
        F, Q, _ = self.transition(dt)
        return F[-1] if F.ndim == 3 else F, Q[-1] if Q.ndim == 3 else Q

    def control(self, dt: float) -> Array | None:
        """Return B for the whole state."""
        return self._stack_controls([part.dynamics.control(dt) for part in self.parts]) if self.controls else None

    @property
    def names(self) -> list[str]:
        """A distinct name for each element of the state."""
        names: list[str] = []
        for part in self.parts:
            own = attribute_of(part.dynamics, "names")
            own = [f"x{i}" for i in range(part.span.start, part.span.stop)] if own is None else own
            own = [own] if isinstance(own, str) else own
            if len(own) != part.n:
                raise ValueError(f"{part.name} has {part.n} states, but {len(own)} names")
            names += map(str, own)
        return distinct(names)

    def signal(self, X: Array | None = None) -> Array:
        """Return the natural signal, shape (1, m, n), or (T, m, n) if it varies. X overrides the parts' regressors."""
        blocks, used = [], 0
        for part in self.parts:
            k = part.dynamics.regressors
            blocks.append(part.signal(X[:, used : used + k] if k and X is not None else None))
            used += k
        if len({block.shape[1] for block in blocks}) > 1:
            sizes = ", ".join(f"{p.name} has {block.shape[1]}" for p, block in zip(self.parts, blocks, strict=True))
            raise ValueError(f"cannot add signals of different sizes ({sizes}). Give the observation an H")
        return side_by_side(blocks, 2, "the regressors")

    def checked(self, belief: Any, name: str) -> Gaussian:
        """Return a belief that must be about this state."""
        if not isinstance(belief, Gaussian):
            raise TypeError(f"{name} must be a Gaussian(mean, cov), not {belief!r}")
        if belief.size != self.n:
            raise ValueError(f"{name} has {belief.size} elements, but the state has {self.n}")
        return belief

    def start(self, prior: Gaussian | None) -> SquareRoot:
        """Return the belief at the first row: the prior, or else stationary or diffuse, part by part."""
        if prior is not None:
            return self.checked(prior, "the prior").root
        mean, factor, diffuse = np.zeros(self.n), np.zeros((self.n, self.n)), np.ones(self.n, bool)
        for part in self.parts:
            is_stationary, given = declared_start(part)
            given = _long_run(part, is_stationary) if is_stationary.any() else given
            if given is not None:
                belief = given if isinstance(given, Gaussian) else Gaussian(mean[part.span], given)
                if belief.size != part.n:
                    raise ValueError(f"{part.name}'s stationary distribution must have {part.n} elements")
                mean[part.span], factor[part.span, part.span], flat = belief.root
                diffuse[part.span] = flat.any(axis=0)
        return SquareRoot(mean, factor, np.eye(self.n)[diffuse])

    def check(self, dt: float, row: int = 0) -> None:
        """Raise an error that says what is wrong with the transition over dt, if anything is."""
        for part in self.parts:
            F, Q = checked_transition(part.dynamics, dt)
            B = part.dynamics.control(dt)
            for name, matrix in (("F", F), ("B", np.zeros(1) if B is None else part.shaped_control(B))):
                if not np.isfinite(matrix[row] if matrix.ndim == 3 else matrix).all():
                    raise ValueError(f"{part.name}'s {name} is not finite for dt={dt:g}")
            try:
                check_covariance(Q[row] if Q.ndim == 3 else Q, f"{part.name}'s Q for dt={dt:g}")
            except ValueError as error:
                raise ValueError(f"{error}. {part.dynamics.advice}".rstrip(". ")) from None


def side_by_side(tables: list[Array], axis: int, name: str) -> Array:
    """Join tables over time, each with one row or with T."""
    if len(tables) == 1:
        return np.ascontiguousarray(tables[0])
    lengths = {len(table) for table in tables} - {1}
    if len(lengths) > 1:
        raise ValueError(f"{name} vary in time with different numbers of rows: {sorted(lengths)}")
    rows = lengths.pop() if lengths else 1
    return np.ascontiguousarray(np.concatenate([np.broadcast_to(t, (rows, *t.shape[1:])) for t in tables], axis))
