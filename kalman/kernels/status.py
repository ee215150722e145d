"""What a kernel returns. Anything but `DONE` ends the row, and `kalman.inference.errors` puts it into words."""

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
STALLED = 7
"""A stream's row is done, but its update did not converge."""
OPENING = 8
"""The row is done, but some of its observations have no mode yet and were held back."""
