"""Attributes that are worked out when they are first read."""

import functools
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """As in Python 3.12. Before that, all instances share one lock, on which threads queue and can deadlock."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self.attrname, self.func(instance))
