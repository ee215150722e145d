"""Short vectors that live in registers, for the innermost loops. LLVM maps them onto whatever the processor has.

Lanes add and subtract with each other, and multiply with each other or with a float on the left. `NARROW`, `MEDIUM` and
`WIDE` are zeros of one, two and four times `LANES` elements: a sum starts from one, and it sets the width of a load.
"""

import ctypes
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable, typeof_impl

from .internals import processor_has
from .views import check

LANES = 8 if processor_has("avx512f") else 4
"""Any wider, and the sums of a matrix product would not fit in the registers."""
_MASKS_LOADS, _MASKS_STORES = processor_has("avx"), processor_has("avx512f")
"""Whether the processor can leave out some lanes at little cost."""
_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)


def aligned(*shape: int) -> Any:
    """Return zeros whose rows start on, and are padded to, a whole number of lanes."""
    shape = (*shape[:-1], -(-max(shape[-1], 1) // LANES) * LANES)
    memory: Any = np.zeros(math.prod(shape) + LANES)
    return np.ndarray(shape, buffer=memory, offset=-ctypes.addressof(ctypes.c_char.from_buffer(memory)) % (8 * LANES))


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_DOUBLE, lanes.width))


@dataclass(frozen=True)
class _Zero:
    width: int


NARROW: Any = _Zero(LANES)
MEDIUM: Any = _Zero(2 * LANES)
WIDE: Any = _Zero(4 * LANES)

typeof_impl.register(_Zero)(lambda zero, context: _Lanes(zero.width))
lower_constant(_Lanes)(lambda context, builder, lanes, zero: ir.VectorType(_DOUBLE, lanes.width)(None))


def _splat(builder: Any, value: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, width)(None))


def _positions(builder: Any, comparison: str, bound: Any, width: int) -> Any:
    """Return the mask of the lanes whose position compares so with `bound`."""
    bounds = _splat(builder, builder.trunc(bound, _INT), width)
    return builder.icmp_signed(comparison, bounds.type(list(range(width))), bounds)


def _address(context: Any, builder: Any, vector: Any, at: Any, width: int, end: Any = None) -> Any:
    element, count = builder.gep(builder.extract_value(vector, 0), [at]), at.type(width)
    if end is not None:
        count = builder.select(builder.icmp_signed("<", builder.sub(end, at), count), builder.sub(end, at), count)
    check(context, builder, vector, element, count)
    return builder.bitcast(element, ir.VectorType(_DOUBLE, width).as_pointer())


def _avoids_mask(builder: Any, args: Any, width: int, masks_are_cheap: bool) -> Any:
    """Make the test for lanes that lie wholly before the end, where that is worth asking."""
    left = builder.sub(args[2], args[1])
    return cgutils.false_bit if masks_are_cheap else builder.icmp_signed(">=", left, left.type(width))


def _llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, **flags)


def _arithmetic(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: b if isinstance(b, _Lanes) else None)

    @lower_builtin(operation, types.Any, _Lanes)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = args
        a = a if a.type == b.type else _splat(builder, a, b.type.count)
        return getattr(builder, instruction)(a, b, flags=["contract"])


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _operation(define: Any) -> Any:
    return intrinsic(prefer_literal=False)(define)


@_operation
def size(typing: Any, lanes: Any) -> Any:
    """Return the number of elements."""
    return types.int64(lanes), lambda context, builder, signature, args: ir.IntType(64)(lanes.width)


@_operation
def load(typing: Any, vector: Any, at: Any, like: Any) -> Any:
    """Read as many elements as `like` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, args[0], args[1], like.width), align=8)

    return like(vector, types.int64, like), emit


@_operation
def store(typing: Any, vector: Any, at: Any, lanes: Any) -> Any:
    """Write all the elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, args[0], args[1], lanes.width), align=8)

    return types.none(vector, types.int64, lanes), emit


@_operation
def load_until(typing: Any, vector: Any, at: Any, end: Any) -> Any:
    """Read `LANES` elements, with zeros in place of those from `end` on, which are not touched."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _positions(builder, "<", builder.sub(args[2], args[1]), LANES)
        zero = ir.VectorType(_DOUBLE, LANES)(None)
        source = _address(context, builder, args[0], args[1], LANES, args[2])
        name, result = f"llvm.masked.load.v{LANES}f64.p0", cgutils.alloca_once(builder, zero.type)
        with builder.if_else(_avoids_mask(builder, args, LANES, _MASKS_LOADS)) as (whole, part):
            with whole:
                builder.store(builder.load(source, align=8), result)
            with part:
                builder.store(_llvm(builder, name, zero.type, [source, _INT(8), mask, zero]), result)
        return builder.load(result)

    return _Lanes(LANES)(vector, types.int64, types.int64), emit


@_operation
def store_until(typing: Any, vector: Any, at: Any, end: Any, lanes: Any) -> Any:
    """Write the elements that fall before `end`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        mask = _positions(builder, "<", builder.sub(args[2], args[1]), lanes.width)
        target = _address(context, builder, args[0], args[1], lanes.width, args[2])
        name = f"llvm.masked.store.v{lanes.width}f64.p0"
        with builder.if_else(_avoids_mask(builder, args, lanes.width, _MASKS_STORES)) as (whole, part):
            with whole:
                builder.store(args[3], target, align=8)
            with part:
                _llvm(builder, name, ir.VoidType(), [args[3], target, _INT(8), mask])

    return types.none(vector, types.int64, types.int64, lanes), emit


@_operation
def with_one(typing: Any, lanes: Any, position: Any) -> Any:
    """Set one element to 1, if there is such a position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            _positions(builder, "==", args[1], lanes.width), args[0].type([1.0] * lanes.width), args[0]
        )

    return lanes(lanes, types.int64), emit


@_operation
def is_zero(typing: Any, lanes: Any) -> Any:
    """Say whether all the elements are."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_unordered("!=", args[0], args[0].type(None)), ir.IntType(lanes.width))
        return cgutils.is_null(builder, flags)

    return types.boolean(lanes), emit


@_operation
def total(typing: Any, lanes: Any) -> Any:
    """Add the elements, pairwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f64"
        return _llvm(builder, name, _DOUBLE, [_DOUBLE(-0.0), args[0]], fastmath=["reassoc"])

    return types.float64(lanes), emit
