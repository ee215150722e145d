"""Arrays as kernels see them: a pointer and the strides of the leading axes.

Unlike numba's own arrays, these carry no shape and no reference count and do not wrap negative indices, which for
matrices of a few elements is most of the cost. The last axis is contiguous. A stride of zero repeats one value for all
time. `a[i]`, `a[i, j]` and `a[i:]` mean what they do in NumPy.

With `KALMAN_CHECK_BOUNDS=1` a view also carries the ends of its array, and every access outside them, or past the end
of a row, raises an `IndexError`.
"""

import operator
import os
from collections.abc import Callable
from typing import Annotated, Any, cast

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

CHECKED = os.environ.get("KALMAN_CHECK_BOUNDS") == "1"
STACK_SIZE = 448
"""With a kernel's other variables they fit in a page, which needs no probing of the stack."""

Vector = Annotated[Any, 1, types.float64]
Matrix = Annotated[Any, 2, types.float64]
Stack = Annotated[Any, 3, types.float64]
Integers = Annotated[Any, 1, types.int64]
IntegerMatrix = Annotated[Any, 2, types.int64]


class View(types.Type):
    """The numba type of a view. `words` is its size in memory, and `series` the numbers in each element."""

    def __init__(self, ndim: int, element: Any, transposed: bool = False) -> None:
        self.ndim, self.element, self.transposed = ndim, element, transposed
        self.words, self.series = ndim + 2 * CHECKED, getattr(element, "width", 1)
        self.is_abreast = self.series > 1
        super().__init__(f"View({ndim}, {element}, {transposed})")

    def indexed(self, axes: int) -> Any:
        """The type that is left when the first `axes` axes have been indexed."""
        return self.element if axes == self.ndim else View(self.ndim - axes, self.element)


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        strides_and_ends = [(f"word{k}", types.int64) for k in range(1, view.words)]
        number = types.float64 if view.is_abreast else view.element
        super().__init__(manager, view, [("data", types.CPointer(number)), *strides_and_ends])


def _ends(builder: Any, view: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, view, len(view.type.elements))[-2:] if CHECKED else []


def _require(context: Any, builder: Any, condition: Any) -> None:
    with cgutils.if_unlikely(builder, builder.not_(condition)):
        context.call_conv.return_user_exc(builder, IndexError, (f"out of bounds in {builder.function.name:.120}",))


def check(context: Any, builder: Any, view: Any, pointer: Any, count: Any) -> None:
    """In the checked mode, require that `count` elements from `pointer` on lie within a view's array."""
    if CHECKED:
        (low, high), first = _ends(builder, view), builder.ptrtoint(pointer, count.type)
        end = builder.add(first, builder.mul(count, count.type(8)))
        inside = builder.and_(builder.icmp_signed(">=", first, low), builder.icmp_signed("<=", end, high))
        _require(context, builder, builder.or_(inside, builder.icmp_signed("<=", count, count.type(0))))


def _result(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None
    if isinstance(index, types.SliceType):
        return view
    return view.indexed(len(index) if isinstance(index, types.BaseTuple) else 1)


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, list[Any]]:
    """Return the pointer that an index selects, and the strides that remain."""
    view, index = signature.args[:2]
    pointer, *strides = cgutils.unpack_tuple(builder, args[0], view.ndim)
    if isinstance(index, types.SliceType):
        indices, left = [context.make_helper(builder, index, args[1]).start], strides
    else:
        indices = cgutils.unpack_tuple(builder, args[1]) if isinstance(index, types.BaseTuple) else [args[1]]
        left = strides[len(indices) :]
    for axis, i in enumerate(indices[::-1] if view.transposed else indices):
        offset = builder.mul(i, strides[axis] if axis < len(strides) else i.type(view.series))
        pointer = builder.gep(pointer, [offset])
        if CHECKED and axis:  # A stride of zero does not say how long a row is.
            _require(context, builder, builder.icmp_unsigned("<=", offset, builder.sub(strides[axis - 1], i.type(1))))
    if len(indices) == view.ndim and not isinstance(index, types.SliceType):
        check(context, builder, args[0], pointer, cgutils.intp_t(view.series))
        pointer = builder.bitcast(pointer, context.get_value_type(view.element).as_pointer())
    # Loops here are short and already use vectors, so unrolling or vectorising them only adds set-up.
    builder.function.attributes.add("optsize")
    return pointer, left


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    return lambda view, index: _result(view, index)


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda view, index, value: None if isinstance(_result(view, index), View | None) else types.none


@lower_builtin(operator.getitem, View, types.Any)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, strides = _locate(context, builder, signature, args)
    if isinstance(signature.return_type, View):
        return cgutils.make_anonymous_struct(builder, [pointer, *strides, *_ends(builder, args[0])])
    return builder.load(pointer, align=8)


@lower_builtin(operator.setitem, View, types.Any, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].element)
    builder.store(value, _locate(context, builder, signature, args)[0], align=8)
    return context.get_dummy_value()


@intrinsic
def _transposed(typing: Any, matrix: Any) -> Any:
    return View(2, matrix.element, True)(matrix), lambda context, builder, signature, args: args[0]


@intrinsic
def _as_stored(typing: Any, matrix: Any) -> Any:
    return View(2, matrix.element)(matrix), lambda context, builder, signature, args: args[0]


@intrinsic
def _is_transposed(typing: Any, matrix: Any) -> Any:
    return types.boolean(matrix), lambda context, builder, signature, args: cgutils.bool_t(matrix.transposed)


@intrinsic
def _as_matrix(typing: Any, vector: Any, stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, numbers = builder.extract_value(args[0], 0), builder.mul(args[1], args[1].type(vector.series))
        return cgutils.make_anonymous_struct(builder, [data, numbers, *_ends(builder, args[0])])

    return View(2, vector.element)(vector, types.int64), emit


@intrinsic
def _for_all_time(typing: Any, view: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, *rest = cgutils.unpack_tuple(builder, args[0], view.words)
        return cgutils.make_anonymous_struct(builder, [data, cgutils.intp_t(0), *rest])

    return View(view.ndim + 1, view.element)(view), emit


@intrinsic
def _pointer(typing: Any, view: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(args[0], 0)

    return types.CPointer(view.element)(view), emit


@intrinsic
def _on_stack(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.alloca_once(builder, cgutils.intp_t, size=STACK_SIZE)
        start = builder.ptrtoint(data, cgutils.intp_t)
        ends = [start, builder.add(start, cgutils.intp_t(8 * STACK_SIZE))] if CHECKED else []
        return cgutils.make_anonymous_struct(builder, [data, *ends])

    return View(1, types.int64)(), emit


@intrinsic
def _nothing(typing: Any, like: Any) -> Any:
    return like(like), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def _given(typing: Any, thing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, builder.extract_value(args[0], 0) if isinstance(thing, View) else args[0])

    return types.boolean(thing), emit


transposed = cast(Callable[[Matrix], Matrix], _transposed)
"""A matrix whose `[i, j]` reads the original's `[j, i]`."""
is_transposed = cast(Callable[[Matrix], bool], _is_transposed)
as_stored = cast(Callable[[Matrix], Matrix], _as_stored)
"""Whether a matrix is one of those, and the original. An entry takes only that."""
as_matrix = cast(Callable[[Vector, int], Matrix], _as_matrix)
"""`as_matrix(vector, width)` reads a vector as rows of that width."""
for_all_time = cast(Callable[[Any], Any], _for_all_time)
"""A table that has this vector or matrix in every row."""
pointer = cast(Callable[[Any], Any], _pointer)
"""The address of a view's first element, for `numba.carray`."""
on_stack = cast(Callable[[], Integers], _on_stack)
"""Room for `STACK_SIZE` integers, which lasts until the kernel returns."""
given = cast(Callable[[Any], bool], _given)
"""Whether a view or a struct has been set."""
nothing = cast(Callable[[Any], Any], _nothing)
"""A view or a struct of the same type that has not been set."""
