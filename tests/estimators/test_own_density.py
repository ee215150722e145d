"""What the smoother says of a density that only particles can use."""

import pytest

import kalman
from kalman import Model, models, observe


def test_a_density_without_curvature_is_named_as_the_cause():
    model = Model(models.Level(1.0), observe.Custom(lambda y, s: -abs(y - s)))
    with pytest.raises(ValueError, match="no curvature or is not smooth"):
        kalman.smooth([1.0, 2.5, 2.0, 4.0], model)
