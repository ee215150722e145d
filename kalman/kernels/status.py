"""What a kernel returns. `kalman.inference.errors` puts a failure into words."""

from .._compiled.jit import inline

DONE = 0
NOT_FINITE = 1
"""An input of this row, or the estimate itself, is NaN or infinite."""
BAD_TRANSITION = 2
"""F, Q or B is not finite, or Q is not a covariance."""
BAD_NOISE = 3
"""R is not a covariance."""
CONTRADICTION = 4
"""An exact observation disagrees with what is already known exactly."""
BAD_OBSERVATION = 5
"""A value that its distribution cannot produce, such as a negative count."""
FUNCTION_FAILED = 6
"""A user's function raised an exception, or returned the wrong shape or a value that is not finite."""
NO_PRIOR = 7
"""A function is needed, but the data have not yet determined the state at which to linearise it."""

# With these the row is done, but the caller has more to do.
STALLED = 8
"""A stream's update did not converge."""
UNDETERMINED = 9
"""A count was the first to bear on some state, so it should be weighed again together with those that follow."""
HELD_BACK = 10
"""Some counts have no mode yet, and were left out."""
UNCHECKED = 11
"""A reading that may have heavy tails was the first to bear on some state, so it was believed however wild it is."""

# With these nothing was done.
UNREADABLE = 12
"""A stream's arguments must be converted first, or are wrong."""
FULL = 13
"""There is no room to record another step."""


@inline
def is_done(outcome: int) -> bool:
    """Say whether the row was taken in."""
    return outcome in (DONE, STALLED, UNDETERMINED, HELD_BACK, UNCHECKED)
