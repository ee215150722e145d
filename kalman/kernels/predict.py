"""The prediction step.

    x ← F x + B u        P ← F P Fᵀ + Q

On the square root: multiply its rows by Fᵀ, append the rows of Q's root, and reduce the stack to a triangle by QR.
"""

from .._compiled.jit import inline
from .._compiled.lanes import NARROW, span
from .._compiled.views import given
from .algebra import add, fill
from .belief import append, assign, augment, compress, map_mean, map_root
from .diffuse import predict_diffuse, renew
from .scratch import Scratch
from .transition import noise_root


@inline
def predict(scratch: Scratch, mean_only: bool) -> None:
    """Carry the belief through the prepared transition. In the steady state the root is left as it is."""
    belief, before, transition = scratch.belief, scratch.before, scratch.transition
    n, transposed_F, augmented = transition.n, transition.slots[transition.slot], given(scratch.records)
    is_narrow = n <= span(belief.mean, NARROW)  # One set of lanes can be multiplied in place.
    if not mean_only:
        belief.width = belief.count = n
        assign(before, belief)
        if belief.d:
            predict_diffuse(belief, before, transposed_F, scratch.diffuse_work, augmented)
    elif not is_narrow:
        fill(before.mean, belief.mean, n, n)
    map_mean(belief, belief if is_narrow else before, transposed_F, n)
    if given(transition.drift):
        add(belief.mean, 1.0, transition.drift, n)
    if augmented:
        augment(belief.mean, n, 2 * n + belief.d, -1)
    if mean_only:
        return
    map_root(belief, before, transposed_F, n)
    if augmented:
        belief.width = 2 * n + belief.d
        for j in range(n):
            augment(belief.root[j], n, belief.width, n + j)
    append(belief, noise_root(transition), transition.ranks[transition.slot])
    if given(scratch.dynamics):
        append(belief, scratch.dynamics.error_root, scratch.dynamics.error_rank)
    compress(belief)
    if belief.d and not scratch.keeps_start:
        renew(belief, transposed_F, noise_root(transition), transition.ranks[transition.slot], scratch.diffuse_work)
