"""Process noise for kinematic models (Bar-Shalom, Li and Kirubarajan 2001, chapter 6)."""

import math

import numpy as np

from ..arrays import Array, whole


def _powers(order: int, dim: int, dt: float) -> tuple[Array, Array]:
    """Return k and dtᵏ / k! for each derivative, counting k down from `order`."""
    k = np.arange(order, order - dim, -1.0)
    return k, np.array([float(dt) ** i / math.gamma(i + 1) for i in k])


def _for_axes(Q: Array, block_size: int, order_by_dim: bool) -> Array:
    axes = np.eye(whole(block_size, "block_size", 1))
    return np.asarray(np.kron(axes, Q) if order_by_dim else np.kron(Q, axes), float)


def Q_discrete_white_noise(
    dim: int, dt: float = 1.0, var: float = 1.0, block_size: int = 1, order_by_dim: bool = True
) -> Array:
    """Return Q for a disturbance of variance `var` that is constant over each step.

    Args:
        dim: The states of one axis, from 2 to 4. With 2 the disturbance is an acceleration, and otherwise a jump in the
            last state.
        dt: The length of a step.
        var: The variance of the disturbance.
        block_size: The number of axes.
        order_by_dim: Whether the states run x, x', y, y' rather than x, y, x', y'.
    """
    dim = whole(dim, "dim", 2, 4)
    gain = _powers(max(dim - 1, 2), dim, dt)[1]
    return _for_axes(np.outer(gain, gain), block_size, order_by_dim) * var


def Q_continuous_white_noise(
    dim: int, dt: float = 1.0, spectral_density: float = 1.0, block_size: int = 1, order_by_dim: bool = True
) -> Array:
    """Return Q for white noise that drives the last of `dim` derivatives. See `Q_discrete_white_noise`."""
    dim = whole(dim, "dim", 2, 4)
    k, gain = _powers(dim - 1, dim, dt)
    return _for_axes(np.outer(gain, gain) * dt / (k[:, None] + k + 1), block_size, order_by_dim) * spectral_density
