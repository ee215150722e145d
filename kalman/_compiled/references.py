"""Structs and Python objects as kernels see them: an address, and for a struct the place of each field."""

import typing
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from .abreast import as_abreast
from .views import CHECKED, View

FIELDS: dict[str, dict[str, tuple[int, Any]]] = {}
"""For each struct by name, the byte offset and the numba type of each field."""
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE = range(
    object.__basicsize__, object.__basicsize__ + 48, 8
)
"""Byte offsets in NumPy's `PyArrayObject`, which is part of its stable binary interface."""
_NUMBERS = {int: types.int64, bool: types.int64, float: types.float64, None: types.none}
_WORD = ir.IntType(64)


class Reference(types.Type):
    """The numba type of a struct. Python passes its `address`."""

    def __init__(self, struct: str, is_abreast: bool = False) -> None:
        self.struct, self.is_abreast = struct, is_abreast
        super().__init__(f"Reference({struct}, {is_abreast})")


class _PythonObject(types.Type):
    def __init__(self) -> None:
        super().__init__("PythonObject")


Object = Annotated[Any, _PythonObject()]
"""An argument that reaches a kernel as it is, to be read by `objects.py`."""


def numba_type(annotation: Any) -> Any:
    """Translate the annotation of a field, or of an entry's argument or result."""
    if typing.get_origin(annotation) is typing.Annotated:
        first, *rest = annotation.__metadata__
        return first if isinstance(first, types.Type) else View(first, *rest)
    if annotation in _NUMBERS:
        return _NUMBERS[annotation]
    return Reference(annotation if isinstance(annotation, str) else annotation.__name__)


@register_model(Reference)
@register_model(_PythonObject)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


@unbox(Reference)
def _unbox_struct(reference: Reference, address: Any, c: Any) -> Any:
    return NativeValue(c.pyapi.long_as_voidptr(address))


@unbox(_PythonObject)
def _unbox_object(kind: Any, thing: Any, c: Any) -> Any:
    return NativeValue(thing)


def word_at(builder: Any, address: Any, offset: Any, kind: Any = _WORD) -> Any:
    """Return a pointer to what lies so many bytes after an address."""
    offset = _WORD(offset)
    return builder.bitcast(builder.gep(address, [offset]), kind.as_pointer())


@unbox(View)
def _unbox_view(view: View, array: Any, c: Any) -> Any:
    """Take an array on trust to have the view's type, and None as a view that is not set."""
    builder = c.builder
    value = cgutils.alloca_once_value(builder, c.context.get_value_type(view)(None))
    with builder.if_then(builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        data, shape, strides = (
            builder.load(word_at(builder, array, offset, cgutils.voidptr_t))
            for offset in (ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES)
        )
        words, low = [], builder.ptrtoint(data, _WORD)
        high = builder.add(low, _WORD(8))
        for axis in range(view.ndim):
            length, stride = (builder.load(word_at(builder, table, 8 * axis)) for table in (shape, strides))
            words.append(
                builder.select(builder.icmp_signed(">", length, _WORD(1)), builder.ashr(stride, _WORD(3)), _WORD(0))
            )
            reach = builder.mul(builder.sub(length, _WORD(1)), stride)
            is_reversed = builder.icmp_signed("<", stride, _WORD(0))
            low = builder.select(is_reversed, builder.add(low, reach), low)
            high = builder.select(is_reversed, high, builder.add(high, reach))
        first = builder.bitcast(data, c.context.get_value_type(view.element).as_pointer())
        builder.store(cgutils.make_anonymous_struct(builder, [first, *words[:-1], *[low, high] * CHECKED]), value)
    return NativeValue(builder.load(value))


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        kind = FIELDS[reference.struct].get(name, (0, None))[1]
        return as_abreast(kind) if reference.is_abreast else kind


def _field(context: Any, builder: Any, reference: Reference, struct: Any, name: str) -> Any:
    offset, kind = FIELDS[reference.struct][name]
    return word_at(builder, struct, offset, context.get_value_type(kind))


@lower_getattr_generic(Reference)
def _get(context: Any, builder: Any, reference: Reference, struct: Any, name: str) -> Any:
    return builder.load(_field(context, builder, reference, struct, name))


@lower_setattr_generic(Reference)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    reference, kind = signature.args
    value = context.cast(builder, args[1], kind, FIELDS[reference.struct][name][1])
    builder.store(value, _field(context, builder, reference, args[0], name))
