"""The exact gradient against differences of `loglik`, and the cases that it leaves to differences."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, Unknown, models, observe
from kalman.data import inputs
from kalman.fitting.estimation import estimate
from kalman.fitting.parameterised import from_model
from kalman.fitting.score import Score, linear_basis
from kalman.fitting.starts import typical

FULL = Unknown(np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]]))
X = np.random.default_rng(1).normal(size=(40, 2))
LATE = np.arange(40) >= 25
STEPS = np.random.default_rng(0).integers(0, 4, 40)
GRADIENTS = {
    "diffuse season": (Model(models.Trend() + models.Seasonal(4), observe.Normal()), 1, None),
    "stationary parts": (Model(models.ARMA([0.5], [0.3]) + models.Cycle(7, damping=0.9), observe.Normal()), 1, None),
    "gaps in time": (Model(models.Level() + models.Seasonal(3), observe.Normal()), 1, STEPS.cumsum()),
    "uneven times": (Model(models.ConstantVelocity(2), observe.Normal()), 2, np.sqrt(STEPS).cumsum()),
    "full matrices": (
        Model(models.Linear(0.9 * np.eye(3) + 0.1 * np.eye(3, k=1), FULL), observe.Normal(FULL)),
        3,
        None,
    ),
    "two sensors": (Model(models.Level(), [observe.Normal(), observe.Normal(FULL, H=np.ones((3, 1)))]), 4, None),
    "varying F": (Model(models.Linear(np.linspace(0.5, 1, 40).reshape(-1, 1, 1)), observe.Normal()), 1, None),
    "exact sensor": (Model(models.Trend(), observe.Normal(0.0), Gaussian([0, 0], [1, np.inf])), 1, None),
    "level": (Model(models.Level(), observe.Normal()), 1, None),
    "prior": (Model(models.Trend(), observe.Normal(), Gaussian([1, 0], [2, 3])), 1, None),
    "long season": (Model(models.Trend() + models.Seasonal(12), observe.Normal()), 1, None),
    "slow harmonics": (Model(models.Level() + models.Seasonal(100, harmonics=2), observe.Normal()), 1, None),
    "partly stationary": (Model(models.Trend() + models.ARMA([0.7]), observe.Normal()), 1, None),
    "regressors": (Model(models.Level() + models.Regression(X), observe.Normal()), 1, None),
    "drifting coefficients": (Model(models.Level() + models.Regression(X, q=None), observe.Normal()), 1, None),
    "late regressor": (Model(models.Trend() + models.Regression(1.0 * LATE), observe.Normal()), 1, None),
    "collinear regressors": (Model(models.Level() + models.Regression(X[:, [0, 1, 0]]), observe.Normal()), 1, None),
    "unseen regressor": (Model(models.Level() + models.Regression(X * [1, 0]), observe.Normal()), 1, None),
    "two levels": (Model(models.Level() + models.Level(), observe.Normal()), 1, None),
    "exact with no prior": (Model(models.Trend() + models.Seasonal(3), observe.Normal(0.0)), 1, None),
    "exact beside noisy": (Model(models.Trend(), [observe.Normal(), observe.Normal(0.0)]), 2, None),
    "forgotten start": (Model(models.Linear(np.eye(2, k=1)), observe.Normal(H=[[1, 0]])), 1, None),
    "many sensors": (Model(models.Trend(), observe.Normal(H=X[:12])), 12, None),
}


def noise(m, seed=2):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((40, m)) < 0.2, np.nan, rng.normal(size=(40, m)))


def assert_exact(model, ys, times=None, u=None, **rows):
    data = [inputs.read(y, times, u, rows).series for y in ys]
    parameterised = from_model(inputs.checked_model(model, rows), data[0])
    sizes = typical(parameterised, data)
    numbers = sizes + 0.1 * sizes[sizes > 0].min()
    score = Score(linear_basis(parameterised, parameterised.model(sizes), sizes, data), data)
    score(3 * numbers, True)  # Nothing of an earlier call may remain.
    value, gradient = score(numbers, True)

    def loglik(numbers):
        return sum(kalman.loglik(y, parameterised.model(numbers), times=times, u=u, **rows) for y in ys)

    slopes = [(loglik(numbers + step) - loglik(numbers - step)) / 2 / step.max() for step in np.diag(1e-4 * numbers)]
    assert value == pytest.approx(loglik(numbers), rel=1e-11)
    assert_allclose(gradient, slopes, rtol=1e-5)


@pytest.mark.parametrize("gap", [0, 7])
@pytest.mark.parametrize("name", GRADIENTS)
def test_the_exact_gradient_is_that_of_the_log_likelihood(name, gap):
    model, m, times = GRADIENTS[name]
    y = noise(m)
    y[:gap] = np.nan
    assert_exact(model, [y], times)


def test_series_of_different_lengths_add_their_gradients():
    ys = [noise(1, seed)[:length] for seed, length in enumerate([40, 3, 1, 17])]
    assert_exact(GRADIENTS["diffuse season"][0], ys)


@pytest.mark.parametrize("R", [1 + X**2, np.eye(2) + X[:, :, None] * X[:, None]])
def test_the_gradient_with_a_control_and_noise_by_row(R):
    model = Model(models.Linear(np.eye(2) + np.eye(2, k=1), B=[[0.5], [1.0]]), observe.Normal())
    assert_exact(model, [noise(2)], u=X[:, :1], R=R)


def test_an_exact_observation_of_a_diffuse_constant_is_left_to_differences():
    y = np.column_stack([np.full(40, 3.0), noise(1)])
    fit = kalman.fit(y, Model(models.Linear(np.eye(2), 0.0), observe.Normal([0.0, Unknown(1.0)])))
    assert fit.converged and fit.params["observation.R"][1] == pytest.approx(np.nanvar(y[:, 1], ddof=1), rel=1e-5)


@pytest.mark.parametrize("how", ["jumps", "Q"])
def test_noise_that_enters_one_row_counts(how):
    """With a vast noise into one row, a constant is two, and R is the pooled variance."""
    y, stds = X[:, :1] + 50.0 * LATE[:, None], 1e6 * (np.arange(40) == 25)[:, None]
    series = inputs.read(y, None, None, {"Q": stds**2} if how == "Q" else {}).series
    series = dataclasses.replace(series, jumps=stds if how == "jumps" else None)
    found = estimate(from_model(Model(models.Level(0), observe.Normal()), series), [series])
    pooled = (25 * y[~LATE].var() + 15 * y[LATE].var()) / 38
    assert found.peak.converged and pytest.approx(pooled, rel=1e-5) == found.model.observation.R
