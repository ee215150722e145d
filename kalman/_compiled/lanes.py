"""Short vectors that live in registers, for the innermost loops. LLVM maps them onto whatever the processor has.

Arithmetic works lane by lane, and repeats a float or a shorter vector to fit. `NARROW`, `MEDIUM` and `WIDE` are zeros
of one, two and four times `LANES` numbers: a sum starts from one, and it sets the width of a load. A set of lanes holds
`LANES` elements of a row, or just one if its series are abreast (see `abreast.py`). `span` says which.
"""

import contextlib
import ctypes
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_cast, lower_constant
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable, typeof_impl

from .internals import processor_has
from .views import check

LANES = 8 if processor_has("avx512f") else 4
"""Any wider, and the sums of a matrix product would not fit in the registers."""
CACHE_LINE = 8
"""The numbers in one. It is a whole number of lanes."""
_MASKS_LOADS, _MASKS_STORES = processor_has("avx"), processor_has("avx512f")
"""Whether the processor can leave out some lanes at little cost."""
_DOUBLE, _INT, _WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


def aligned(*shape: int, make: Callable[[int], Any] = np.zeros) -> Any:
    """Return an array whose rows are padded to a whole number of lanes, and that starts on a cache line."""
    shape = (*shape[:-1], -(-max(shape[-1], 1) // LANES) * LANES)
    memory: Any = make(math.prod(shape) + CACHE_LINE)
    return np.ndarray(
        shape, buffer=memory, offset=-ctypes.addressof(ctypes.c_char.from_buffer(memory)) % (8 * CACHE_LINE)
    )


class Lanes(types.Type):
    """The numba type of so many lanes."""

    def __init__(self, width: int, is_abreast: bool = False) -> None:
        self.width, self.is_abreast = width, is_abreast
        super().__init__(f"Lanes({width}, {is_abreast})")

    def unify(self, typing: Any, other: Any) -> Any:
        """A sum that starts from zero takes the type of its terms."""
        fits = isinstance(other, types.Float) or getattr(other, "width", 0) == self.width
        return self if self.is_abreast and fits else None


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_DOUBLE, lanes.width))


@dataclass(frozen=True)
class _Zero:
    width: int


NARROW: Any = _Zero(LANES)
MEDIUM: Any = _Zero(2 * LANES)
WIDE: Any = _Zero(4 * LANES)

typeof_impl.register(_Zero)(lambda zero, context: Lanes(zero.width))
lower_constant(Lanes)(lambda context, builder, lanes, zero: ir.VectorType(_DOUBLE, lanes.width)(None))


def _splat(builder: Any, value: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, width)(None))


def repeated(builder: Any, value: Any, width: int) -> Any:
    """Repeat a number or a vector until it has that many lanes."""
    if not isinstance(value.type, ir.VectorType):
        return _splat(builder, value, width)
    order = ir.VectorType(_INT, width)([k % value.type.count for k in range(width)])
    return value if value.type.count == width else builder.shuffle_vector(value, value, order)


@lower_cast(types.Float, Lanes)
@lower_cast(Lanes, Lanes)
def _cast(context: Any, builder: Any, source: Any, target: Lanes, value: Any) -> Any:
    return repeated(builder, value, target.width)


def _positions(builder: Any, comparison: str, bound: Any, width: int, series: int = 1) -> Any:
    """Return the mask of the lanes whose element's position compares so with `bound`."""
    bounds = _splat(builder, builder.trunc(bound, _INT), width)
    return builder.icmp_signed(comparison, bounds.type([k // series for k in range(width)]), bounds)


def _in_numbers(builder: Any, view: Any, args: Any, count: int) -> list[Any]:
    """Return the arguments, with the `count` positions after the view counted in numbers and not in elements."""
    return [builder.mul(arg, arg.type(view.series)) if 1 <= k <= count else arg for k, arg in enumerate(args)]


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


def _store_each(builder: Any, lanes: Any, target: Any, count: Any) -> None:
    """Make the code that writes so many lanes, but not all of them, one by one."""
    first = builder.bitcast(target, _DOUBLE.as_pointer())
    with contextlib.ExitStack() as branches:
        for k in range(lanes.type.count - 1):
            branches.enter_context(builder.if_then(builder.icmp_signed(">", count, _WORD(k))))
            builder.store(builder.extract_element(lanes, _INT(k)), builder.gep(first, [_INT(k)]))


def call_llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    """Make the code that calls one of LLVM's own functions."""
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, **flags)


def _widest(*operands: Any) -> Any:
    lanes = [operand for operand in operands if isinstance(operand, Lanes)]
    return Lanes(max(each.width for each in lanes), any(each.is_abreast for each in lanes)) if lanes else None


def lane_by_lane(operation: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Define an operation on two operands, either of which may be a float."""
    type_callable(operation)(lambda context: lambda a, b: _widest(a, b) and (result or _widest(a, b)))

    @lower_builtin(operation, Lanes, types.Float)
    @lower_builtin(operation, types.Any, Lanes)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(repeated(builder, arg, _widest(*signature.args).width) for arg in args))


lane_by_lane(operator.add, partial(ir.IRBuilder.fadd, flags=["contract"]))
lane_by_lane(operator.iadd, partial(ir.IRBuilder.fadd, flags=["contract"]))
lane_by_lane(operator.sub, partial(ir.IRBuilder.fsub, flags=["contract"]))
lane_by_lane(operator.mul, partial(ir.IRBuilder.fmul, flags=["contract"]))
lane_by_lane(operator.truediv, ir.IRBuilder.fdiv)


def _operation(define: Any) -> Any:
    return intrinsic(prefer_literal=False)(define)


@_operation
def span(typing: Any, view: Any, lanes: Any) -> Any:
    """Return how many of a view's elements those lanes hold."""
    return types.int64(view, lanes), lambda context, builder, signature, args: _WORD(lanes.width // view.series)


@_operation
def load(typing: Any, vector: Any, at: Any, like: Any) -> Any:
    """Read as many elements as `like` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        args = _in_numbers(builder, vector, args, 1)
        return builder.load(_address(context, builder, args[0], args[1], like.width), align=8)

    return Lanes(like.width, vector.is_abreast)(vector, types.int64, like), emit


@_operation
def load_member(typing: Any, vector: Any, at: Any, w: Any) -> Any:
    """Read `LANES` elements of series w, from an ordinary view of series abreast."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _address(context, builder, args[0], builder.mul(args[1], _WORD(LANES)), LANES * LANES)
        first = builder.gep(builder.bitcast(first, _DOUBLE.as_pointer()), [args[2]])
        lanes = ir.VectorType(_DOUBLE, LANES)(None)
        for k in range(LANES):
            lanes = builder.insert_element(lanes, builder.load(builder.gep(first, [_WORD(k * LANES)])), _INT(k))
        return lanes

    return Lanes(LANES)(vector, types.int64, types.int64), emit


@_operation
def store(typing: Any, vector: Any, at: Any, lanes: Any) -> Any:
    """Write all the elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        args = _in_numbers(builder, vector, args, 1)
        builder.store(args[2], _address(context, builder, args[0], args[1], lanes.width), align=8)

    return types.none(vector, types.int64, lanes), emit


@_operation
def load_until(typing: Any, vector: Any, at: Any, end: Any) -> Any:
    """Read one set of lanes, with zeros in place of the elements from `end` on, which are not touched."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        args, masks = _in_numbers(builder, vector, args, 2), not vector.is_abreast
        mask = _positions(builder, "<", builder.sub(args[2], args[1]), LANES)
        zero = ir.VectorType(_DOUBLE, LANES)(None)
        source = _address(context, builder, args[0], args[1], LANES, args[2])
        name, result = f"llvm.masked.load.v{LANES}f64.p0", cgutils.alloca_once(builder, zero.type)
        with builder.if_else(_avoids_mask(builder, args, LANES, _MASKS_LOADS and masks)) as (whole, part):
            with whole:
                builder.store(builder.load(source, align=8), result)
            with part:
                builder.store(
                    call_llvm(builder, name, zero.type, [source, _INT(8), mask, zero]) if masks else zero, result
                )
        return builder.load(result)

    return Lanes(LANES, vector.is_abreast)(vector, types.int64, types.int64), emit


@_operation
def store_until(typing: Any, vector: Any, at: Any, end: Any, lanes: Any) -> Any:
    """Write the elements that fall before `end`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        args = _in_numbers(builder, vector, args, 2)
        mask = _positions(builder, "<", builder.sub(args[2], args[1]), lanes.width)
        target = _address(context, builder, args[0], args[1], lanes.width, args[2])
        name = f"llvm.masked.store.v{lanes.width}f64.p0"
        with builder.if_else(_avoids_mask(builder, args, lanes.width, _MASKS_STORES)) as (whole, part):
            with whole:
                builder.store(args[3], target, align=8)
            with part:
                if _MASKS_STORES:
                    call_llvm(builder, name, ir.VoidType(), [args[3], target, _INT(8), mask])
                else:
                    _store_each(builder, args[3], target, builder.sub(args[2], args[1]))

    return types.none(vector, types.int64, types.int64, lanes), emit


@_operation
def with_one(typing: Any, lanes: Any, position: Any) -> Any:
    """Set one element to 1, if there is such a position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_there = _positions(builder, "==", args[1], lanes.width, LANES if lanes.is_abreast else 1)
        return builder.select(is_there, args[0].type([1.0] * lanes.width), args[0])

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
    """Add the elements of one set of lanes, pairwise."""
    if lanes.is_abreast:
        return lanes(lanes), lambda context, builder, signature, args: args[0]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f64"
        return call_llvm(builder, name, _DOUBLE, [_DOUBLE(-0.0), args[0]], fastmath=["reassoc"])

    return types.float64(lanes), emit
