"""Records that Python and kernels share, so that a call into compiled code passes one address.

Annotate a subclass of `Struct` with `int`, `bool`, `float`, views and other structs. In Python a view field holds a
NumPy array; in a kernel the same name is a view of that array's memory. A leading axis of length one repeats
for every index, so a constant serves as a table over time.
"""

import ctypes
import inspect
import typing
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import types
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

from .views import View

UNSET: Any = None
"""The value of a field that points to nothing."""
_Structure: Any = ctypes.Structure
_NUMBERS = {int: types.int64, bool: types.int64, float: types.float64}
_LAYOUTS: dict[str, dict[str, tuple[int, Any]]] = {}
"""For each struct, the byte offset and the numba type of each field."""
_HOMES: dict[str, str] = {}


class Reference(types.Type):
    """The numba type of a struct."""

    def __init__(self, struct: str) -> None:
        self.struct = struct
        super().__init__(f"Reference({struct})")


def numba_type(annotation: Any) -> Any:
    """Translate the annotation of a field, or of an entry's argument."""
    if isinstance(annotation, types.Type):
        return annotation
    if typing.get_origin(annotation) is typing.Annotated:
        first, *rest = annotation.__metadata__
        return first if isinstance(first, types.Type) else View(first, *rest)
    if annotation in _NUMBERS:
        return _NUMBERS[annotation]
    return Reference(annotation if isinstance(annotation, str) else annotation.__name__)


class _Link:
    """A field that points to an array or a struct, and keeps it alive. Reads go straight to `__dict__`."""

    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.word = name, word
        self.ndim = kind.ndim if isinstance(kind, View) else 0
        self.dtype = np.dtype(kind.element.name) if self.ndim else None

    def __set__(self, struct: "Struct", value: Any) -> None:
        words, word = struct._words, self.word
        if value is None:
            for part in range(self.ndim or 1):
                words[word + part] = 0
        elif self.ndim == 0:
            words[word] = value.address
        else:
            shape, strides = value.shape, value.strides
            if len(strides) != self.ndim or value.dtype != self.dtype:
                raise TypeError(f"{self.name} must be a {self.ndim}-D array of {self.dtype}")
            if strides[-1] != 8 and shape[-1] > 1 and value.size:
                raise TypeError(f"the last axis of {self.name} must be contiguous")
            words[word] = value.ctypes.data
            for axis in range(self.ndim - 1):
                words[word + 1 + axis] = strides[axis] >> 3 if shape[axis] > 1 else 0
        struct.__dict__[self.name] = value


class _Layout(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        if bases == (ctypes.Structure,):
            return
        fields: list[tuple[str, Any]] = []
        if _HOMES.setdefault(name, cls.__module__) != cls.__module__:
            raise TypeError(f"structs are known by name, and {_HOMES[name]} already has a {name}")
        layout, word = _LAYOUTS.setdefault(name, {}), 0
        for field, annotation in inspect.get_annotations(cls).items():
            kind = numba_type(annotation)
            words = kind.ndim if isinstance(kind, View) else 1
            if isinstance(kind, types.Number):
                fields.append((field, ctypes.c_double if kind == types.float64 else ctypes.c_int64))
            else:
                fields.append(("_" + field, ctypes.c_int64 * words))
                setattr(cls, field, _Link(field, word, kind))
            layout[field] = 8 * word, kind
            word += words
        cls._fields_ = fields
        cls._unset = {field: None for field, (_, kind) in layout.items() if not isinstance(kind, types.Number)}


class Struct(_Structure, metaclass=_Layout):
    """A record whose fields start as zero or `None`."""

    _unset: ClassVar[dict[str, None]]

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(self._unset)
        self.address = ctypes.addressof(self)
        self._words = memoryview((ctypes.c_char * ctypes.sizeof(self)).from_address(self.address)).cast("B").cast("q")
        for name, value in fields.items():
            setattr(self, name, value)


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, ir.IntType(8).as_pointer())


@unbox(Reference)
def _unbox(reference: Reference, address: Any, c: Any) -> Any:
    return NativeValue(c.pyapi.long_as_voidptr(address))


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        return _LAYOUTS[reference.struct].get(name, (0, None))[1]


def _field(context: Any, builder: Any, reference: Reference, struct: Any, name: str) -> Any:
    offset, kind = _LAYOUTS[reference.struct][name]
    return builder.bitcast(builder.gep(struct, [ir.IntType(64)(offset)]), context.get_value_type(kind).as_pointer())


@lower_getattr_generic(Reference)
def _get(context: Any, builder: Any, reference: Reference, struct: Any, name: str) -> Any:
    return builder.load(_field(context, builder, reference, struct, name))


@lower_setattr_generic(Reference)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    builder.store(args[1], _field(context, builder, signature.args[0], args[0], name))
