"""Records that Python and kernels share, so that a call into compiled code passes one address.

Annotate a subclass of `Struct` with `int`, `bool`, `float`, views and other structs. In Python a view field holds a
NumPy array; in a kernel the same name is a view of that array's memory. A leading axis of length one repeats for every
index, so a constant serves as a table over time.
"""

import ctypes
import inspect
from typing import Any, ClassVar

from numba import types

from .jit import quick_entry
from .objects import DOUBLES, INTEGERS, NONE, address, array_ndim, axis, known, set_word, word
from .references import ARRAY_DATA, FIELDS, Object, numba_type
from .views import CHECKED, View

UNSET: Any = None
"""The value of a field that points to nothing."""
_Structure: Any = ctypes.Structure
_HOMES: dict[str, str] = {}


@quick_entry
def _point(field: int, thing: Object, ndim: int, dtype: int) -> bool:
    """Write a view of an array, or of None. Say whether it has that type and a contiguous last axis."""
    array = address(thing)
    for k in range(ndim + 2 * CHECKED):
        set_word(field + 8 * k, 0)
    if array_ndim(array, dtype) != ndim:
        return array == known(NONE)
    data, before, after, length, stride, is_empty = word(array + ARRAY_DATA), 0, 8, 0, 0, False
    set_word(field, data)
    for k in range(ndim):
        length, stride = axis(array, k)
        reach, is_empty = (length - 1) * stride, is_empty or length == 0
        before, after = before + min(reach, 0), after + max(reach, 0)
        if k < ndim - 1 and length > 1:
            set_word(field + 8 * (k + 1), stride >> 3)
    if CHECKED and not is_empty:
        set_word(field + 8 * ndim, data + before)
        set_word(field + 8 * ndim + 8, data + after)
    return stride == 8 or length <= 1 or is_empty


class Link:
    """A field that points to an array or a struct, and keeps it alive."""

    def __init__(self, name: str, offset: int, kind: Any) -> None:
        self.name, self.offset, self.ndim = name, offset, kind.ndim if isinstance(kind, View) else 0
        self.dtype = INTEGERS if self.ndim and kind.element == types.int64 else DOUBLES

    def __get__(self, struct: Any, owner: type) -> Any:
        if struct is None:
            return self
        try:
            return struct.__dict__[self.name]
        except KeyError:
            value = struct.__dict__[self.name] = struct.place and struct.place.field(struct, self.name)
            return value

    def __set__(self, struct: "Struct", value: Any) -> None:
        if not self.ndim:
            setattr(struct, "_" + self.name, 0 if value is None else value.address)
        elif not _point.call(struct.address + self.offset, value, self.ndim, self.dtype):
            raise TypeError(f"{self.name} cannot be an array of {value.dtype} with strides {value.strides}")
        struct.__dict__[self.name] = value


class _Layout(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        if bases == (ctypes.Structure,):
            return
        if _HOMES.setdefault(name, cls.__module__) != cls.__module__:
            raise TypeError(f"structs are known by name, and {_HOMES[name]} already has a {name}")
        fields: list[tuple[str, Any]] = []
        cls.links, offset = [], 0
        for field, annotation in inspect.get_annotations(cls).items():
            kind = numba_type(annotation)
            if isinstance(kind, types.Number):
                fields.append((field, ctypes.c_double if kind == types.float64 else ctypes.c_int64))
            else:
                fields.append(("_" + field, ctypes.c_int64 * kind.words if isinstance(kind, View) else ctypes.c_int64))
                cls.links.append(Link(field, offset, kind))
                setattr(cls, field, cls.links[-1])
            FIELDS.setdefault(name, {})[field] = offset, kind
            offset += ctypes.sizeof(fields[-1][1])
        cls._fields_ = fields


class Struct(_Structure, metaclass=_Layout):
    """A record whose fields start as zero or `None`. One that a `Blueprint` built has a `place` there."""

    links: ClassVar[list[Link]]
    place: Any = None

    def __init__(self, **fields: Any) -> None:
        self.address = ctypes.addressof(self)
        for name, value in fields.items():
            setattr(self, name, value)
