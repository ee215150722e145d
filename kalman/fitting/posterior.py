"""Drawing models from the Laplace posterior of their parameters, which is Gaussian in the coordinates of the search.

Every point there is a valid model. A `Posterior` is plain values, so it is saved with its fit.
"""

from typing import Any, TypedDict

import numpy as np

from ..arrays import Array
from .likelihood import IMPOSSIBLE
from .parameterised import Guesses, from_shapes
from .space import Space

MOST_TRIES = 100
"""For each model. A function may refuse some parameters, which are then drawn again."""


class Posterior(TypedDict):
    """A draw is `peak + e * (above where e > 0, else below)`, with e = root @ standard normals.

    Attributes:
        space: The arguments from which the space is made again, or None if its models come from a user's code.
    """

    peak: Array
    root: Array
    above: Array
    below: Array
    space: dict[str, Any] | None


def space_members(space: Space) -> dict[str, Any] | None:
    """Return what `restored_space` needs."""
    parameterised = space.parameterised
    if parameterised.shapes is None:
        return None
    return (
        {"template": parameterised.template, "sizes": parameterised.guesses.sizes} | parameterised.shapes | space.scales
    )


def restored_space(template: Any, sizes: dict[str, Array], columns: int, widths: list[int], **scales: Any) -> Space:
    """Return the space of a fit that has been saved."""
    parameterised = from_shapes(template, columns, widths)
    parameterised.guesses = Guesses([], sizes)
    return Space(parameterised, **scales)


def draw_models(posterior: Posterior, space: Space, count: int, rng: np.random.Generator) -> list[Any]:
    """Return so many complete models."""
    models: list[Any] = []
    space.hold_signs(posterior["peak"])
    for _ in range(MOST_TRIES * count):
        errors = posterior["root"] @ rng.standard_normal(space.size)
        z = posterior["peak"] + errors * np.where(errors > 0, posterior["above"], posterior["below"])
        try:
            models.append(space.parameterised.checked_model(space.numbers(z)))
        except IMPOSSIBLE as error:
            cause = error
        if len(models) == count:
            return models
    if count:
        raise ValueError(f"nearly all the parameters that were drawn are impossible, as with: {cause}. Give bounds")
    return models
