"""Making a whole tree of structs and work arrays in a microsecond, by stamping a copy of it onto one block of zeros."""

import ctypes
from typing import Any, Generic, TypeVar

import numpy as np

from .jit import quick_entry
from .lanes import CACHE_LINE
from .objects import address, set_word, word
from .references import ARRAY_DATA, Object
from .structs import Struct
from .views import CHECKED, IntegerMatrix

S = TypeVar("S", bound=Struct)
_ALIGNMENT = 8 * CACHE_LINE


@quick_entry
def _stamp(memory: Object, words: IntegerMatrix, count: int) -> int:
    """Write words, each given as its offset, its value and whether that is an offset too. Return where they start."""
    start = (word(address(memory) + ARRAY_DATA) + _ALIGNMENT - 1) & -_ALIGNMENT
    for k in range(count):
        set_word(start + words[k, 0], words[k, 1] + start * words[k, 2])
    return start


class _Place:
    """Where one struct lies in the block, and where its links lead."""

    def __init__(self, kind: Any, offset: int) -> None:
        self.kind, self.offset = kind, offset
        self.links: dict[str, Any] = {}

    def struct(self, memory: Any, start: int) -> Any:
        struct = self.kind.from_address(start + self.offset)
        struct.__dict__ = {"address": start + self.offset, "place": self, "memory": memory}
        return struct

    def field(self, struct: Any, name: str) -> Any:
        link, start = self.links.get(name), struct.address - self.offset
        if not isinstance(link, tuple):
            return link and link.struct(struct.memory, start)
        shape, dtype, offset, strides = link
        return np.ndarray(shape, dtype, struct.memory, start - struct.memory.ctypes.data + offset, strides)


class Blueprint(Generic[S]):
    """The plan of a struct and of all that it points to. It never changes, and holds only its non-zero words."""

    def __init__(self, root: S) -> None:
        self._size, self._parts = 0, [np.zeros((0, 3), np.int64)]
        self._placed: dict[int, Any] = {}
        self._root = self._add_struct(root)
        self._words = np.concatenate(self._parts)
        self._count, self._length = len(self._words), self._size // 8 + CACHE_LINE
        del self._parts, self._placed

    def _reserve(self, words: Any, misalignment: int = 0) -> int:
        offset = -(-self._size // _ALIGNMENT) * _ALIGNMENT + misalignment
        self._size = offset + words.nbytes
        return offset

    def _write(self, offset: int, words: Any, is_offset: Any) -> None:
        used = np.flatnonzero(words | is_offset if np.ndim(is_offset) else words)
        self._parts.append(
            np.column_stack([offset + 8 * used, words[used], np.broadcast_to(is_offset, len(words))[used]])
        )

    def _add_array(self, array: Any) -> int:
        """Return the offset of an array. Those that share memory go on sharing it."""
        owner = array if array.base is None else array.base
        if id(owner) not in self._placed:
            words = owner.reshape(-1).view(np.int64)
            self._placed[id(owner)] = self._reserve(words, owner.ctypes.data % _ALIGNMENT)
            self._write(self._placed[id(owner)], words, 0)
        return self._placed[id(owner)] + array.ctypes.data - owner.ctypes.data

    def _add_struct(self, struct: Any) -> _Place:
        if id(struct) in self._placed:
            return self._placed[id(struct)]
        words = np.frombuffer(ctypes.string_at(struct.address, ctypes.sizeof(struct)), np.int64).copy()
        place = self._placed[id(struct)] = _Place(type(struct), self._reserve(words))
        is_offset = np.zeros(len(words), np.int64)
        for link in struct.links:
            value, at = getattr(struct, link.name), link.offset // 8
            if value is None:
                continue
            if link.ndim:
                offset, pointers = self._add_array(value), [at, *[at + link.ndim, at + link.ndim + 1] * CHECKED]
                place.links[link.name] = value.shape, value.dtype, offset, value.strides
            else:
                place.links[link.name] = child = self._add_struct(value)
                offset, pointers = child.offset, [at]
            words[pointers] += offset - words[at]
            is_offset[pointers] = 1
        self._write(place.offset, words, is_offset)
        return place

    def build(self) -> S:
        """Return a new copy."""
        memory = np.zeros(self._length)
        return self._root.struct(memory, _stamp.call(memory, self._words, self._count))
