"""Copying one dynamics or observation with other parameters."""

import copy
import dataclasses
from typing import Any


def replaced(part: Any, values: dict[str, Any]) -> Any:
    """Return a copy with those values. A constructor that a user wrote may not take them, so it is not called."""
    maker = next(kind for kind in type(part).__mro__ if "__init__" in vars(kind))
    if values and "__dataclass_fields__" in vars(maker):
        return dataclasses.replace(part, **values)
    part = copy.copy(part)
    vars(part).update(values)
    return part
