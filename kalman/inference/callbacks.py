"""Users' functions as hooks. Plain Python is called back as plain Python; what is under `numba.njit` stays compiled."""

import functools
import math
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted, overload

from .._compiled.internals import compiled_hook
from .._compiled.jit import cached_hook, python_hook
from .._compiled.references import numba_type
from .._compiled.views import pointer
from ..arrays import Array, at, floats, square
from ..kernels import status
from ..kernels.functions import Function
from ..model.structure import arguments
from .vectorising import Vectorised

_DOUBLE = np.dtype(float)
_njit: Any = numba.njit  # Its type hints leave out the options that are used here.


class Callback:
    """Python code that kernels can call. Its errors are kept, to be told with their row. Ctrl-C passes straight up."""

    def __init__(self, name: str, action: Callable[[], Any]) -> None:
        errors: list[Exception] = []

        def guarded() -> int:
            try:
                action()
            except Exception as error:
                errors[:] = [error]
                return status.FUNCTION_FAILED
            errors.clear()
            return status.DONE

        self.name, self._errors, self.run, self.hook = name, errors, guarded, python_hook(guarded)

    def failure(self) -> Exception | None:
        """Return what went wrong in the last call, if anything did."""
        return self._errors.pop() if self._errors else None


_body: Any = None
"""Each copy of `_guarded` has its own. As a closure it would change from process to process, and never be cached."""


def _guarded(argument: Any) -> int:
    try:
        return _body(argument)
    except Exception:
        return status.FUNCTION_FAILED


def compile_hook(body: Callable[[Any], int], struct: type, cache: tuple[str, str] | None = None) -> Any:
    """Compile a function of a struct, such that an exception becomes a status. Keep the result alive.

    For the library's own functions, `cache` has a name to keep it on disk by, and the package that it comes from.
    """
    if cache:  # The linker goes by name. Cached code would call the body of any hook that this process named alike.
        body.__qualname__ = f"{cache[0]}_body"
    inner, signature = _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(body), (numba_type(struct),)
    guarded = FunctionType(_guarded.__code__, globals() | {"_body": inner})
    if cache:
        return cached_hook(guarded, signature, *cache)
    return next(iter(_njit(signature, no_cpython_wrapper=True)(guarded).overloads.values()))


def _put(target: Any, result: Any, rows: int, columns: int) -> bool:
    """Copy what a compiled function returned, if it has the right shape."""
    raise NotImplementedError


@overload(_put)
def _put_for(target, result, rows, columns):  # type: ignore[no-untyped-def]
    def from_sequence(target, result, rows, columns):  # type: ignore[no-untyped-def]
        if len(result) != rows * columns or min(rows, columns) > 1:
            return False
        for i in range(len(result)):
            target[i] = result[i]
        return True

    def from_matrix(target, result, rows, columns):  # type: ignore[no-untyped-def]
        height, width = result.shape
        if height * width != rows * columns or (height != rows and min(rows, columns) > 1):
            return False
        for i in range(height):
            for j in range(width):
                target[i * width + j] = result[i, j]
        return True

    if isinstance(result, types.Number):
        return lambda target, result, rows, columns: _put(target, (result,), rows, columns)
    if isinstance(result, types.Array):
        return from_sequence if result.ndim == 1 else from_matrix
    if isinstance(result, types.UniTuple | types.List) and isinstance(result.dtype, types.Number):
        return from_sequence
    return lambda target, result, rows, columns: _put(target, np.array(result), rows, columns)


def _with_bounds_checked(function: Any) -> Any:
    """Compile a user's function again, because as it stands it would read past the end of a short argument."""
    options = {name: value for name, value in function.targetoptions.items() if name != "nopython"}
    return _njit(locals=function.locals, **options | {"boundscheck": True})(function.py_func)


def _cache_key(f: Any, jacobian: Any, *arguments: Any) -> tuple[str, str] | None:
    """Name the hook of a built-in function. A user's may read globals that differ next time, so it has no name."""
    functions = [f, *filter(None, [jacobian])]
    if not f.__module__.startswith("kalman.") or functions[-1].__module__ != f.__module__:
        return None
    name = "_".join([f.__module__, *(each.__name__ for each in functions), *map(str, arguments)])
    return re.sub(r"\W", "_", name), f.__module__.rpartition(".")[0]


@functools.lru_cache(maxsize=256)
def _compiled(f: Any, jacobian: Any, timed: bool, extra: tuple[int, ...] | None, integers: bool, matrix: bool) -> Any:
    """Compile the hook for a function whose last argument, if it has one, has that shape. Its code comes first."""
    inlined, size = _njit(inline="always"), int(np.prod(extra or ()))
    head = inlined((lambda call: (call.dt,)) if timed else (lambda call: ()))
    if extra is None:
        tail = inlined(lambda call: ())
    elif extra == ():
        tail = inlined((lambda call: (int(call.argument[0]),)) if integers else (lambda call: (call.argument[0],)))
    elif integers:
        tail = inlined(lambda call: (numba.carray(pointer(call.argument), extra).astype(np.int64),))
    else:
        tail = inlined(lambda call: (numba.carray(pointer(call.argument), extra),))
    cache = _cache_key(f, jacobian, timed, extra, integers, matrix)
    f, count = _with_bounds_checked(f), 0 if extra is None else size
    derivative = _with_bounds_checked(jacobian) if jacobian else f

    @inlined
    def rest(call: Any) -> Any:
        for k in range(count):
            call.argument[k] = call.extra[call.t, k]
        return head(call) + tail(call)

    def evaluate(call: Any) -> int:
        fits, height = True, call.inputs if matrix else 1
        for p in range(call.count):
            x = numba.carray(pointer(call.points[p]), call.inputs)
            fits &= _put(call.values[p], f(x, *rest(call)), height, call.outputs // height)
        if call.differentiate:
            x = numba.carray(pointer(call.points[1]), call.inputs)
            fits &= _put(call.jacobian[0], derivative(x, *rest(call)), call.outputs, call.inputs)
        return status.DONE if fits else status.FUNCTION_FAILED

    compiled = compile_hook(evaluate, Function, cache)
    return compiled, compiled_hook(compiled)


def shaped_result(result: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return what a function gave in the shape that it should have had, give or take axes of length one."""
    array = floats(result, f"the result of {name}")
    if array.shape != shape and array.squeeze().shape != tuple(k for k in shape if k != 1):
        raise ValueError(f"{name} must return shape {shape}, but returned {array.shape}")
    return array.reshape(shape)


def _fresh(argument: Any) -> Any:
    return argument.copy() if isinstance(argument, np.ndarray) else argument


class UserFunction:
    """A function of some of the state, and perhaps its Jacobian, set up for `kernels.linearise`.

    It is called with the state, then dt if it is `timed`, and then the row's control or context if it has one.
    """

    def __init__(self, name: str, f: Any, jacobian: Any, timed: bool, reads: slice, gives: slice, n: int) -> None:
        self.name, self.f, self.jacobian, self.timed = name, f, jacobian, timed
        inputs, outputs = reads.stop - reads.start, gives.stop - gives.start
        self.call = Function(start=reads.start, inputs=inputs, place=gives.start, outputs=outputs, wanted=True)
        self.call.points, self.call.values = np.zeros((2 * n + 1, inputs)), np.zeros((2 * n + 1, outputs))
        self.call.jacobian, self.call.has_jacobian = np.zeros((outputs, inputs)), jacobian is not None
        self.most_arguments = arguments(f)[1]
        self._extras: Any = None
        self._compiled: Any = None
        self._callback, self._vectorised = Callback(name, self._evaluate), Vectorised()

    def _is_compiled(self) -> bool:
        return is_jitted(self.f) and (self.jacobian is None or is_jitted(self.jacobian))

    def bind(self, extras: Any) -> None:
        """Set the control or context of each row, or None."""
        self._extras, call = extras, self.call
        call.extra, call.evaluate = None if extras is None else np.zeros((1, 1)), self._callback.hook
        if self._is_compiled() and (extras is None or extras.dtype != object):
            shape, integers = (None, False) if extras is None else (extras.shape[1:], extras.dtype.kind != "f")
            try:
                self._compiled, call.evaluate = _compiled(
                    self.f, self.jacobian, self.timed, shape, integers, isinstance(self, NoiseFunction)
                )
            except numba.TypingError as error:
                raise ValueError(f"{self.name} does not fit its arguments: {error}") from error
            if extras is not None:
                call.extra = np.asarray(extras, float).reshape(len(extras), math.prod(extras.shape[1:]))
                call.argument = np.zeros(call.extra.shape[1])

    def at_once(self, states: Array, t: int, dt: float) -> Array | None:
        """Return its values at many states (N, inputs) from one call, if it is plain Python and allows that."""
        if self._compiled or isinstance(self, NoiseFunction):
            return None
        head, extra = (dt,) if self.timed else (), () if self._extras is None else (at(self._extras, t),)
        return self._vectorised(lambda x: self.f(x, *head, *map(_fresh, extra)), states, self.call.outputs)

    def _shaped(self, value: Any) -> Array:
        return shaped_result(value, (self.call.outputs,), "it")

    def _evaluate(self) -> None:
        call, f = self.call, getattr(self.f, "py_func", self.f) if self._compiled else self.f
        fields = vars(call)  # This is quicker than its attributes.
        points, values, shape = fields["points"], fields["values"], (call.outputs,)
        head, extra = (call.dt,) if self.timed else (), () if self._extras is None else (at(self._extras, call.t),)
        # The function may change its arguments.
        fresh = (lambda: (extra[0].copy(),)) if extra and isinstance(extra[0], np.ndarray) else None
        for p in range(call.count):
            value = f(points[p].copy(), *head, *(fresh() if fresh else extra))
            values[p] = (
                value
                if type(value) is np.ndarray and value.shape == shape and value.dtype is _DOUBLE
                else self._shaped(value)
            )
        if call.differentiate:
            jacobian = getattr(self.jacobian, "py_func", self.jacobian) if self._compiled else self.jacobian
            value, target = jacobian(points[1].copy(), *head, *(fresh() if fresh else extra)), fields["jacobian"]
            is_ready = type(value) is np.ndarray and value.shape == target.shape and value.dtype is _DOUBLE
            target[...] = value if is_ready else shaped_result(value, target.shape, "its jacobian")

    def failure(self) -> Exception | None:
        """Return what went wrong in the last call, if anything did."""
        call = self.call
        if call.count and call.evaluate != self._callback.hook:
            with np.errstate(all="ignore"):
                self._callback.run()  # Compiled code keeps no exception, so raise it again.
        count, call.count = call.count, 0
        if error := self._callback.failure():
            return error
        if not np.isfinite(call.values[:count]).all():
            return ValueError(f"it returned NaN or infinity at or near the state {call.points[0]}")
        if count and call.differentiate and not np.isfinite(call.jacobian).all():
            return ValueError(f"its jacobian returned NaN or infinity at the state {call.points[0]}")
        return None


class NoiseFunction(UserFunction):
    """A part's `Q(x, dt)`, `Q(x, dt, u)` or `Q(x, dt, parameters)`. Its outputs are the elements of the matrix."""

    def __init__(self, Q: Any, parameters: Any, span: slice) -> None:
        super().__init__("the dynamics' function Q", Q, None, True, span, slice(0, (span.stop - span.start) ** 2), 0)
        self._is_whole = self._has_parameters = parameters is not None
        if self._has_parameters:
            self.most_arguments = 2  # It takes no control.
            super().bind(np.array([parameters], float))

    def bind(self, extras: Any) -> None:
        if not self._has_parameters:
            super().bind(extras)

    def _is_compiled(self) -> bool:
        return self._is_whole and super()._is_compiled()

    def _shaped(self, value: Any) -> Array:
        Q = floats(value, "its result")
        if Q.ndim > 2:
            raise ValueError(f"it must return one covariance, but returned shape {Q.shape}")
        if Q.ndim == 2 and not self._is_whole:  # It spells its matrix out, so from now on it can run compiled.
            self._is_whole = True
            self.bind(self._extras)
        return square(Q, self.call.inputs, "its result").ravel()
