"""The correction for neighbours has the likelihoods in NumPy, which must be those of the kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kalman.inference.neighbours import _log_ratios
from kalman.kernels import families


@pytest.mark.parametrize("family", [families.POISSON, families.NEGATIVE_BINOMIAL, families.BINOMIAL, families.GAMMA])
def test_the_likelihoods_differ_from_the_kernels_by_a_constant(family):
    y, size, shape, signals = 3.0, 7.0, 2.5, np.linspace(-4, 4, 9)
    centre = families.centre(family, y, size, shape)
    wanted = [families.expand(family, y, signal - centre, size, shape)[0] for signal in signals]
    (found,) = _log_ratios(np.array([[family, y, size, shape, 0.0, 0.0, 0.0]]), signals[None], [])
    assert_allclose(np.diff(found), np.diff(wanted), rtol=1e-10)
