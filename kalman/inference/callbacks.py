"""Users' functions as hooks. Plain Python is called back as plain Python; what is under `numba.njit` stays compiled."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted, overload

from .._compiled.jit import Hook, hook_address
from .._compiled.structs import numba_type
from .._compiled.views import pointer
from ..arrays import floats
from ..kernels import status
from ..kernels.linearise import Function

_DOUBLE = np.dtype(float)
_njit: Any = numba.njit  # Its type hints leave out the options that are used here.


class Callback:
    """Python code that kernels can call. An exception cannot pass through them, so it is kept in `errors`."""

    def __init__(self, action: Callable[[], None]) -> None:
        errors: list[BaseException] = []

        def guarded(address: int) -> int:
            try:
                action()
            except BaseException as error:
                errors.append(error)
                return status.FUNCTION_FAILED
            return status.DONE

        self.errors, self._hook = errors, Hook(guarded)
        self.address: int = ctypes.cast(self._hook, ctypes.c_void_p).value or 0


def compile_hook(body: Callable[[Any], int], struct: type) -> Any:
    """Compile a function of a struct, such that an exception becomes a status. Keep the result alive."""
    inner = _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(body)

    @_njit((numba_type(struct),), no_cpython_wrapper=True)
    def guarded(argument: Any) -> int:
        try:
            return inner(argument)
        except Exception:
            return status.FUNCTION_FAILED

    return next(iter(guarded.overloads.values()))


def _put(target: Any, result: Any, rows: int, columns: int) -> bool:
    """Copy what a compiled function returned, if it has the right shape."""
    raise NotImplementedError


@overload(_put)
def _put_for(target, result, rows, columns):  # type: ignore[no-untyped-def]
    def from_sequence(target, result, rows, columns):  # type: ignore[no-untyped-def]
        if len(result) != rows * columns or min(rows, columns) > 1:
            return False
        for i in range(len(result)):
            target[0, i] = result[i]
        return True

    def from_matrix(target, result, rows, columns):  # type: ignore[no-untyped-def]
        height, width = result.shape
        if height * width != rows * columns or (height != rows and min(rows, columns) > 1):
            return False
        for i in range(height):
            for j in range(width):
                target[0, i * width + j] = result[i, j]
        return True

    if isinstance(result, types.Number):
        return lambda target, result, rows, columns: _put(target, (result,), rows, columns)
    if isinstance(result, types.Array):
        return from_sequence if result.ndim == 1 else from_matrix
    if isinstance(result, types.UniTuple | types.List) and isinstance(result.dtype, types.Number):
        return from_sequence
    return lambda target, result, rows, columns: _put(target, np.array(result), rows, columns)


@functools.lru_cache(maxsize=256)
def _compiled(f: Any, jacobian: Any, timed: bool, extra: tuple[int, ...] | None) -> Any:
    head = _njit(inline="always")((lambda call: (call.dt,)) if timed else (lambda call: ()))
    if extra is None:
        tail = _njit(inline="always")(lambda call: ())
    elif extra == ():
        tail = _njit(inline="always")(lambda call: (call.extra[call.t, 0],))
    else:
        tail = _njit(inline="always")(lambda call: (numba.carray(pointer(call.extra[call.t]), extra),))
    derivative = jacobian or f

    def evaluate(call: Any) -> int:
        rest, fits = head(call) + tail(call), True
        for p in range(call.count):
            fits &= _put(call.values[p:], f(numba.carray(pointer(call.points[p]), call.inputs), *rest), 1, call.outputs)
        if call.differentiate:
            x = numba.carray(pointer(call.points[1]), call.inputs)
            fits &= _put(call.jacobian, derivative(x, *rest), call.outputs, call.inputs)
        return status.DONE if fits else status.FUNCTION_FAILED

    return compile_hook(evaluate, Function)


def shaped_result(result: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return what a function gave in the shape that it should have had, give or take axes of length one."""
    array = floats(result, f"the result of {name}")
    if array.shape != shape and array.squeeze().shape != tuple(k for k in shape if k != 1):
        raise ValueError(f"{name} must return shape {shape}, but returned {array.shape}")
    return array.reshape(shape)


class UserFunction:
    """A function of the state, and perhaps its Jacobian, set up for `kernels.linearise`.

    It is called with the state, then dt if it is `timed`, and then the row's control or context if it has one.
    """

    def __init__(self, name: str, f: Any, jacobian: Any, timed: bool, reads: slice, gives: slice, n: int) -> None:
        self.name, self.f, self.jacobian, self.timed = name, f, jacobian, timed
        inputs, outputs = reads.stop - reads.start, gives.stop - gives.start
        self.call = Function(start=reads.start, inputs=inputs, place=gives.start, outputs=outputs, wanted=True)
        self.call.points, self.call.values = np.zeros((2 * n + 1, inputs)), np.zeros((2 * n + 1, outputs))
        self.call.jacobian, self.call.has_jacobian = np.zeros((outputs, inputs)), jacobian is not None
        self._extras: Any = None
        self._callback = Callback(self._evaluate)
        self._hook: Any = None
        self._probed = False

    def bind(self, extras: Any, state: Any) -> None:
        """Set the control or context of each row, or None. `state` is a typical state, for a first trial."""
        self._extras, call = extras, self.call
        numeric = extras is None or extras.dtype != object
        call.extra = None if extras is None else extras.reshape(len(extras), -1) if numeric else np.zeros((1, 1))
        call.evaluate = self._callback.address
        if numeric and is_jitted(self.f) and (self.jacobian is None or is_jitted(self.jacobian)):
            if not self._probed:
                self._probe(state[call.start : call.start + call.inputs])
            self._hook = _compiled(self.f, self.jacobian, self.timed, None if extras is None else extras.shape[1:])
            call.evaluate = hook_address(self._hook)

    def _probe(self, x: Any) -> None:
        """Run compiled functions once as Python, because compiled they do not check their indices."""
        for function in filter(None, (self.f, self.jacobian)):
            try:
                with np.errstate(all="ignore"):
                    function.py_func(x.copy(), *self._arguments(0, 1.0))
            except (IndexError, TypeError) as error:
                raise ValueError(f"{self.name} does not fit a state of {len(x)} elements: {error}") from error
            except Exception:  # This point may be outside its domain. Any real fault will show at its own row.
                continue
        self._probed = True

    def _arguments(self, t: int, dt: float) -> tuple[Any, ...]:
        head = (dt,) if self.timed else ()
        return head if self._extras is None else (*head, self._extras[t if len(self._extras) > 1 else 0])

    def _evaluate(self) -> None:
        call, f = self.call, self.f
        points, values, shape = call.points, call.values, (call.outputs,)
        rest, count = self._arguments(call.t, call.dt), call.count
        for p in range(count):
            value = f(points[p].copy(), *rest)
            is_ready = type(value) is np.ndarray and value.shape == shape and value.dtype is _DOUBLE
            values[p] = value if is_ready else shaped_result(value, shape, "it")
        if call.differentiate:
            value, target = self.jacobian(points[1].copy(), *rest), call.jacobian
            is_ready = type(value) is np.ndarray and value.shape == target.shape and value.dtype is _DOUBLE
            target[...] = value if is_ready else shaped_result(value, target.shape, "its jacobian")

    def failure(self) -> BaseException | None:
        """Return what went wrong in the last call, if anything did."""
        call, errors = self.call, self._callback.errors
        if not errors and call.count and call.evaluate != self._callback.address:
            self._callback._hook(0)  # Compiled code keeps no exception, so raise it again.
        if errors:
            error = errors[0]
            errors.clear()
            return error
        if not np.isfinite(call.values[: call.count]).all():
            return ValueError(f"it returned NaN or infinity at or near the state {call.points[0]}")
        if call.differentiate and not np.isfinite(call.jacobian).all():
            return ValueError(f"its jacobian returned NaN or infinity at the state {call.points[0]}")
        return None
