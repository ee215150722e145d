"""Checking an array in one pass, which for a small one is ten times quicker than NumPy's several."""

import math

from .._compiled.jit import quick_entry
from .._compiled.views import Vector

NAN, INFINITE, NEGATIVE, ZERO = 1, 2, 4, 8


@quick_entry
def survey(numbers: Vector, count: int) -> int:
    """Return which of the kinds above are among the numbers."""
    found = 0
    for i in range(count):
        x = numbers[i]
        found |= NAN * math.isnan(x) + INFINITE * math.isinf(x) + NEGATIVE * (x < 0.0) + ZERO * (x == 0.0)
    return found
