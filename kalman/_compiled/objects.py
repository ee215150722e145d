"""Reading Python's numbers, lists and arrays from compiled code, which is far quicker than converting them first.

An object is known by its address. Only the plain types are read: a reader answers False to anything else, and its
caller's caller then converts the argument in Python, or says what is wrong with it. All this needs the interpreter
lock.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import SharedWords, inline, kernel
from .references import ARRAY_DATA, ARRAY_DTYPE, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES
from .views import Matrix, Vector

_KNOWN = (None, float, np.float64, int, np.int64, list, tuple, np.ndarray)
NONE, _FLOAT, DOUBLES, _INT, INTEGERS, _LIST, _TUPLE, _ARRAY, _FIRST_KEY = range(len(_KNOWN) + 1)
_KEYS = ("F", "Q", "H", "R", "offset", "exposure", "trials", "size", "shape")
KEY_F, KEY_Q, KEY_H, KEY_R, KEY_OFFSET, KEY_EXPOSURE, KEY_TRIALS, KEY_SIZE, KEY_SHAPE = range(
    _FIRST_KEY, _FIRST_KEY + len(_KEYS)
)
_ADDRESSES = SharedWords(__name__, *map(id, _KNOWN + _KEYS))
_VALUE = object.__basicsize__
_TYPE, _BIG_ENDIAN = _VALUE - 8, ord(">")
_WORD, _POINTER = ir.IntType(64), cgutils.voidptr_t
_intrinsic: Callable[[Any], Callable[..., int]] = intrinsic  # Callers do not pass the typing context.


@_intrinsic
def known(typing: Any, index: Any) -> Any:
    """Return the address of one of the objects that are numbered above."""
    return types.int64(types.int64), lambda context, builder, signature, args: _ADDRESSES.load(builder, args[0])


@_intrinsic
def address(typing: Any, thing: Any) -> Any:
    """Return the address of an entry's `Object`, or of a struct."""
    return types.int64(thing), lambda context, builder, signature, args: builder.ptrtoint(args[0], _WORD)


def _reader(kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], context.get_value_type(kind).as_pointer()))

    return intrinsic(lambda typing, at: (kind(types.int64), emit))


word, _half_word, _double = map(_reader, (types.int64, types.int32, types.float64))


@_intrinsic
def set_word(typing: Any, at: Any, value: Any) -> Any:
    """Write an integer at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], _WORD.as_pointer()))

    return types.none(types.int64, types.int64), emit


def _api(name: str, result: Any, *parameters: Any) -> Any:
    """Declare a function of Python's C interface, of one argument or two. Kernels pass its pointers as integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)
        value = builder.call(
            function, [a if p == _WORD else builder.inttoptr(a, p) for a, p in zip(args, parameters, strict=True)]
        )
        return builder.ptrtoint(value, _WORD) if result == _POINTER else value

    signature = types.int64(*[types.int64] * len(parameters))
    if len(parameters) == 1:
        return intrinsic(lambda typing, a: (signature, emit))
    return intrinsic(lambda typing, a, b: (signature, emit))


dict_size, _dict_item = _api("PyDict_Size", _WORD, _POINTER), _api("PyDict_GetItem", _POINTER, _POINTER, _POINTER)
_list_item, _tuple_item = (_api(f"Py{kind}_GetItem", _POINTER, _POINTER, _WORD) for kind in ("List", "Tuple"))
_sequence_size = _api("PySequence_Size", _WORD, _POINTER)
_clipped = _api("PyNumber_AsSsize_t", _WORD, _POINTER, _POINTER)


@inline
def _is(thing: int, kind: int) -> bool:
    return word(thing + _TYPE) == known(kind)


@inline
def item(mapping: int, key: int) -> int:
    """Return a dict's value for one of the keys above, or zero if it has none."""
    return _dict_item(mapping, known(key))


@inline
def array_ndim(thing: int, dtype: int) -> int:
    """Return the number of axes of an array of `DOUBLES` or `INTEGERS`, and -1 for anything else."""
    if not _is(thing, _ARRAY):
        return -1
    # A dtype starts with its scalar type, and then come three characters, of which the last is its byte order.
    described = word(thing + ARRAY_DTYPE) + _VALUE
    is_native = word(described) == known(dtype) and (word(described + 8) >> 16) & 0xFF != _BIG_ENDIAN
    return _half_word(thing + ARRAY_NDIM) if is_native else -1


@inline
def axis(array: int, k: int) -> tuple[int, int]:
    """Return the length of an array's axis, and its stride in bytes."""
    return word(word(array + ARRAY_SHAPE) + 8 * k), word(word(array + ARRAY_STRIDES) + 8 * k)


@inline
def read_number(thing: int) -> tuple[bool, float]:
    """Say whether an object is a number, and return it."""
    if _is(thing, _FLOAT) or _is(thing, DOUBLES):
        return True, _double(thing + _VALUE)
    if _is(thing, _INT) or _is(thing, INTEGERS):
        number = _clipped(thing, 0)
        return -(2**62) < number < 2**62, float(number)
    return False, 0.0


@kernel
def _read_items(target: Vector, thing: int, n: int) -> bool:
    is_list = _is(thing, _LIST)
    if not (is_list or _is(thing, _TUPLE)):
        is_number, target[0] = read_number(thing)
        return is_number and n == 1
    if _sequence_size(thing) != n:
        return False
    for i in range(n):
        is_number, target[i] = read_number(_list_item(thing, i) if is_list else _tuple_item(thing, i))
        if not is_number:
            return False
    return True


@inline
def read_vector(target: Vector, thing: int, n: int) -> bool:
    """Read n numbers from a flat array, a list or a tuple, or one by itself."""
    if array_ndim(thing, DOUBLES) != 1:
        return _read_items(target, thing, n)
    (length, stride), data = axis(thing, 0), word(thing + ARRAY_DATA)
    for i in range(n if length == n else 0):
        target[i] = _double(data + i * stride)
    return length == n


@kernel
def read_each(target: Vector, thing: int, n: int) -> bool:
    """Read n numbers, or one that serves for them all."""
    is_number, number = read_number(thing)
    for i in range(n):
        target[i] = number
    return is_number or read_vector(target, thing, n)


@kernel
def read_matrix(target: Matrix, thing: int, height: int, width: int) -> bool:
    """Read a matrix of that shape. A single row may be flat."""
    if array_ndim(thing, DOUBLES) != 2:
        return height == 1 and read_vector(target[0], thing, width)
    (rows, down), (columns, across), data = axis(thing, 0), axis(thing, 1), word(thing + ARRAY_DATA)
    if rows != height or columns != width:
        return False
    for i in range(height):
        for j in range(width):
            target[i, j] = _double(data + i * down + j * across)
    return True


@kernel
def read_covariance(target: Matrix, thing: int, n: int) -> bool:
    """Read a matrix, its diagonal, or a multiple of the identity."""
    if array_ndim(thing, DOUBLES) == 2:
        return read_matrix(target, thing, n, n)
    if not read_each(target[0], thing, n):
        return False
    for i in range(n - 1, -1, -1):
        variance = target[0, i]
        for j in range(n):
            target[i, j] = variance if i == j else 0.0
    return True
