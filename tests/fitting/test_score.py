"""The exact gradient against differences of `loglik`, and the cases that it leaves to differences."""

import dataclasses

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, Unknown, models, observe
from kalman.data import inputs
from kalman.fitting.estimation import estimate
from kalman.fitting.exact import ExactLikelihood
from kalman.fitting.parameterised import from_function, from_model
from kalman.fitting.space import Space
from kalman.fitting.starts import largest_counts, typical
from kalman.model.calls import checked_model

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
U = Unknown
COUPLED = U(np.array([[0.5, 0.2], [-0.3, 0.6]]))
LOADINGS = U(np.array([[1.0, 0.2], [0.4, -0.7], [0.3, 0.9]]))
GRADIENTS |= {
    "ARMA": (Model(models.ARMA(U([0.5, -0.2]), U([0.3])), observe.Normal(0.0)), 1, None),
    "ARMA and a trend": (Model(models.Trend() + models.ARMA(U([0.5]), U([0.3])), observe.Normal()), 1, None),
    "ARMA with gaps in time": (Model(models.ARMA(U([0.5, -0.2]), U([0.3])), observe.Normal()), 1, STEPS.cumsum()),
    "part of an AR": (Model(models.ARMA([U(0.5), 0.0, U(0.1)]), observe.Normal()), 1, None),
    "cycle": (Model(models.Level() + models.Cycle(U(7.0), damping=U(0.8)), observe.Normal()), 1, None),
    "diffuse cycle": (Model(models.Level() + models.Cycle(U(7.0)), observe.Normal()), 1, np.sqrt(STEPS).cumsum()),
    "season's period": (Model(models.Level() + models.Seasonal(U(9.0), harmonics=2), observe.Normal()), 1, None),
    "diffuse F": (Model(models.Linear(COUPLED), observe.Normal()), 2, None),
    "F with a prior": (Model(models.Linear(COUPLED), observe.Normal(), Gaussian([1, -1], [2, 3])), 2, None),
    "rates": (Model(models.Continuous(U([[-0.5, 0.2], [-0.3, -0.6]])), observe.Normal()), 2, np.sqrt(STEPS).cumsum()),
    "diffuse H": (Model(models.Linear(np.eye(2), 1.0), observe.Normal(H=LOADINGS)), 3, None),
    "H with correlated noise": (Model(models.Linear(COUPLED, 1.0), observe.Normal(FULL, H=LOADINGS)), 3, None),
    "many loadings": (Model(models.Trend(), observe.Normal(H=U(X[:12]))), 12, None),
    "offsets": (Model(models.ARMA([0.5]), observe.Normal(FULL, H=np.ones((3, 1)), offset=U([1.0, 2, 3]))), 3, None),
    "accelerations": (Model(models.ConstantAcceleration(2, U([[1.0, 0.2], [0.2, 2]])), observe.Normal()), 2, None),
}


def noise(m, seed=2):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((40, m)) < 0.2, np.nan, rng.normal(size=(40, m)))


def assert_exact(model, ys, times=None, u=None, start=None, **rows):
    """Hold the gradient to Richardson's extrapolation of differences of the ordinary log-likelihood."""
    data = [inputs.read(y, times, u, rows).series for y in ys]
    parameterised = from_function(model, start, {}) if start else from_model(checked_model(model, rows), data[0])
    space = Space(parameterised, typical(parameterised, data), 1.0, largest_counts(parameterised, data))
    z = space.starts[0] + 0.1 * np.cos(np.arange(space.size))
    likelihood = ExactLikelihood(space, parameterised.model(space.numbers(space.starts[0])), data, None, None)
    value, gradient = likelihood.derivatives(z, True)[:2]  # Nothing of the first call, at the start, may remain.

    def loglik(z):
        return sum(kalman.loglik(y, parameterised.model(space.numbers(z)), times=times, u=u, **rows) for y in ys)

    def slope(step):
        return (8 * (loglik(z + step) - loglik(z - step)) - loglik(z + 2 * step) + loglik(z - 2 * step)) / 12e-3

    slopes = np.array([slope(step) for step in 1e-3 * np.eye(len(z))])
    assert value == pytest.approx(loglik(z), rel=1e-9)
    assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6 * np.abs(slopes).max())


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


@pytest.mark.parametrize("name", ["ARMA", "cycle", "diffuse H", "H with correlated noise", "offsets", "diffuse season"])
def test_the_gradient_through_the_steady_state(name):
    model, m, _ = GRADIENTS[name]
    y = np.random.default_rng(3).normal(size=(900, m))
    y[[400, 402, 870], 0] = np.nan
    assert_exact(model, [y])


def test_the_gradient_in_a_control_matrix():
    model = Model(models.Linear(COUPLED, B=U([[0.5], [1.0]])), observe.Normal())
    assert_exact(model, [noise(2), noise(2, 5)], STEPS.cumsum(), u=X[:, :1])


def test_the_gradient_in_H_beside_regressors_by_keyword():
    sensors = [observe.Normal(), observe.Normal(H=[[U(1.0), 0, U(0.5)]])]
    assert_exact(Model(models.Level() + models.Regression(2), sensors), [noise(2)], X=X)


@dataclasses.dataclass
class Spring(kalman.Dynamics):
    stiffness: float
    reach: float
    stationary = True

    @property
    def signal(self):
        return [[1.0, np.tanh(self.reach)]]

    def transition(self, dt):
        F = scipy.linalg.expm(dt * np.array([[0, 1], [-self.stiffness, -0.5]]))
        P = np.diag([1 / self.stiffness, 1.0])
        return F, P - F @ P @ F.T


def test_the_gradient_in_the_parameters_of_a_users_own_dynamics():
    model = Model(models.Level() + Spring(U(1.0, 0.1), U(0.3)), observe.Normal())
    assert_exact(model, [noise(1)], STEPS.cumsum())


def test_the_gradient_in_the_arguments_of_a_function():
    def model(a, b, c):
        noise = observe.Normal((np.exp(c) * (1 + X[:, 0] ** 2)).reshape(-1, 1, 1), offset=a * X[:, 1])
        return Model(models.ARMA([np.tanh(a * b)], [b], np.exp(a)), noise, Gaussian([a, c], [1 + b * b, np.inf]))

    assert_exact(model, [noise(1)], start={"a": 0.5, "b": 0.7, "c": 0.1})


def gumbel(y, signal):
    return signal - y - np.exp(signal - y)


FAMILIES = {
    "Poisson": lambda rng: (observe.Poisson(), rng.poisson(4, 40)),
    "exposure": lambda rng: (observe.Poisson(1 + X[:, 0] ** 2), rng.poisson(4, 40)),
    "negative binomial": lambda rng: (observe.NegativeBinomial(), rng.negative_binomial(3, 0.3, 40)),
    "gamma": lambda rng: (observe.Gamma(), rng.gamma(3, 2, 40)),
    "binomial": lambda rng: (observe.Binomial(12), rng.binomial(12, 0.4, 40)),
    "Student": lambda rng: (observe.StudentT(U(4.0)), rng.standard_t(4, 40)),
    "own": lambda rng: (observe.Custom(gumbel, hess=lambda y, s: -np.exp(s - y)), rng.gumbel(size=40)),
    "mixed": lambda rng: (
        [observe.Poisson(offset=U(0.5)), observe.Normal(FULL, H=np.ones((3, 1))), observe.Gamma(H=[[U(0.8)]])],
        np.column_stack([rng.poisson(4, 40), rng.normal(size=(40, 3)), rng.gamma(3, 2, 40)]),
    ),
}
DYNAMICS = {
    "level": models.Level(),
    "season": models.Level() + models.Seasonal(3),
    "cycle": models.Level() + models.Cycle(U(7.0), damping=U(0.8)),
    "ARMA": models.ARMA(U([0.5]), U([0.3])) + models.Regression(np.ones(40)),
}


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize(
    ("family", "dynamics"), [(f, d) for f in FAMILIES for d in DYNAMICS if f != "mixed" or d == "level"]
)
def test_the_gradient_of_the_laplace_evidence(family, dynamics, gap):
    sensor, y = FAMILIES[family](np.random.default_rng(4))
    y = np.where(np.isnan(noise(1 if y.ndim == 1 else y.shape[1])), np.nan, y.reshape(40, -1))
    y[:gap] = np.nan
    assert_exact(Model(DYNAMICS[dynamics], sensor), [y])


def test_series_of_counts_add_their_gradients():
    ys = [np.random.default_rng(length).poisson(5.0, (length, 1)) for length in (30, 9, 45)]
    assert_exact(Model(DYNAMICS["cycle"], observe.NegativeBinomial()), ys)
