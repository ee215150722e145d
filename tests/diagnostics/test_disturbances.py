"""The scores of shocks are those of generalised least squares with a dummy regressor for each."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference.disturbances import disturbances

T = 24


def dense(Fs, Qs, Hs, Rs, errors, root, diffuse):
    """Return u, D, r and N from the joint distribution of `errors`, which are y less its prior mean."""
    (rows, m), n = errors.shape, len(Fs[0])
    effects = np.zeros((rows, m, rows, n))
    for s in range(rows):
        carried = np.eye(n)
        for t in range(s, rows):
            carried = Fs[t] @ carried if t > s else carried
            effects[t, :, s] = Hs[t] @ carried
    seen = np.isfinite(errors).ravel()
    X = effects.reshape(rows * m, -1)[seen]
    cov = X @ block_diag(root.T @ root, *Qs[1:]) @ X.T + block_diag(*Rs)[np.ix_(seen, seen)]
    contrasts = null_space((X[:, :n] @ diffuse.T).T) if len(diffuse) else np.eye(len(X))
    precision = contrasts @ np.linalg.solve(contrasts.T @ cov @ contrasts, contrasts.T)
    u, D = np.zeros((2, rows * m))
    u[seen], D[seen] = precision @ errors.ravel()[seen], precision.diagonal()
    N = np.einsum("titj->tij", (X.T @ precision @ X).reshape(rows, n, rows, n))
    return u.reshape(rows, m), D.reshape(rows, m), (X.T @ u[seen]).reshape(rows, n), N


def dense_linear(model, y, Rs, times=None):
    structure = model.structure()
    steps = np.ones(T) if times is None else np.diff(times, prepend=times[0] - 1)
    Fs, Qs, _ = zip(*map(structure.transition, steps), strict=True)
    _, root, diffuse = structure.start(model.prior)
    return dense(Fs, Qs, np.broadcast_to(structure.signal(), (T, y.shape[1], structure.n)), Rs, y, root, diffuse)


def assert_same(found, wanted, tolerance=1e-8):
    for name, ours, theirs in zip("uDrN", found, wanted, strict=True):
        assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max(), err_msg=name)


CORRELATED = np.array([[2.0, 1.2], [1.2, 1.0]])
LINEAR = {
    "level": (models.Level(0.3), np.eye(1), None),
    "season": (models.Trend(0.3, 0.01) + models.Seasonal(4, 0.1), np.eye(1), None),
    "partly diffuse": (models.Level(0.3) + models.ARMA([0.6], [0.3], 1.0), np.eye(1), None),
    "late regressor": (models.Level(0.3) + models.Regression(1.0 * (np.arange(T) > 15)), np.eye(1), None),
    "undetermined": (models.Level(0.3) + models.Level(0.1), np.eye(1), None),
    "correlated": (models.ConstantVelocity(2, 0.5), CORRELATED, None),
    "prior": (models.ConstantVelocity(2, 0.5), CORRELATED, Gaussian(np.zeros(4), 2.0)),
    "exact": (models.ARMA([0.6], [0.3], 1.0), np.zeros((1, 1)), None),
}


@pytest.mark.parametrize("gaps", [0.0, 0.25])
@pytest.mark.parametrize("name", LINEAR)
def test_linear_models(name, gaps):
    (dynamics, R, prior), rng = LINEAR[name], np.random.default_rng(1)
    model, y = Model(dynamics, observe.Normal(R), prior), rng.normal(size=(T, len(R))).cumsum(axis=0)
    y[rng.random(y.shape) < gaps] = np.nan
    y[0] = np.nan if gaps else y[0]
    times = rng.uniform(0.2, 3, T).cumsum() if gaps and len(R) > 1 else None
    found, wanted = disturbances(kalman.filter(y, model, times=times)._job), dense_linear(model, y, [R] * T, times)
    assert_same(found, wanted)
    assert ((found.D == 0) == (wanted[1] < 1e-11)).all()
    assert ((found.N.diagonal(0, 1, 2) == 0) == (wanted[3].diagonal(0, 1, 2) < 1e-11)).all()


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_what_the_start_absorbs_is_zero_in_any_units(unit):
    pulse, y = 1.0 * (np.arange(T) == 9), np.random.default_rng(0).normal(size=T) * unit
    model = Model(models.Level(unit**2) + models.Regression(pulse), observe.Normal(unit**2))
    _, D, _, N = disturbances(kalman.filter(y, model)._job)
    assert np.flatnonzero(D == 0).tolist() == [9] and np.flatnonzero(N[:, 0, 0] == 0).tolist() == [0]
    assert not N[:, 1].any()


def test_the_smoothed_disturbances_of_statsmodels(nile):
    (R, q), y = (15098.5, 1469.18), np.array(nile, float)
    y[30:35] = np.nan
    peer, seen = sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True).smooth([R, q]), np.isfinite(y)
    u, D, r, N = disturbances(kalman.filter(y, Model(models.Level(q), observe.Normal(R)))._job)
    assert_allclose(R * u[seen, 0], peer.smoothed_measurement_disturbance[0, seen])
    assert_allclose(R - R**2 * D[seen, 0], peer.smoothed_measurement_disturbance_cov[0, 0, seen])
    assert_allclose(q * r[1:, 0], peer.smoothed_state_disturbance[0, :-1])
    assert_allclose(q - q**2 * N[1:, 0, 0], peer.smoothed_state_disturbance_cov[0, 0, :-1])


@pytest.mark.parametrize("observation", [observe.Normal(1.0), observe.Poisson()])
@pytest.mark.parametrize("rows", [0, 3])
def test_no_data(observation, rows):
    found = disturbances(kalman.filter(np.full(rows, np.nan), Model(models.Level(1.0), observation))._job)
    assert found.N.shape == (rows, 1, 1) and not any(part.any() for part in found)


def test_log_normal():
    y, model = np.random.default_rng(0).lognormal(size=(T, 1)), Model(models.Level(0.3), observe.LogNormal(0.5))
    assert_same(disturbances(kalman.filter(y, model)._job), dense_linear(model, np.log(y), [0.5] * T))


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("family", ["counts", "heavy tails"])
def test_other_families_are_their_gaussian_at_the_mode(family, is_known):
    y = np.random.default_rng(0).poisson(4.0, (T, 1)) * 1.0
    y[5], y[11] = np.nan, 15.0
    model = Model(models.Level(0.1), observe.Poisson() if family == "counts" else observe.StudentT(2.0, 4.0))
    result = kalman.smooth(y, model)
    mode, error = result.mean, np.nan_to_num(y - result.mean)
    if family == "counts":
        slope, weight = y - np.exp(mode), np.exp(mode)
    else:
        df, scale = model.sensors[0].df, model.sensors[0].scale
        spread = df * scale**2 + error**2
        slope, weight = (df + 1) * (y - mode) / spread, (df + 1) * (spread - 2 * error**2) / spread**2
    found = disturbances(result._job, result._outcome.approximation if is_known else None)
    assert_same(found, dense_linear(model, mode + slope / weight, list(1 / weight)), 1e-6)


def test_a_nonlinear_model_is_linearised_along_the_filter():
    dynamics = models.Nonlinear(lambda x, dt: x + 0.3 * np.sin(x), 0.2)
    model = Model(dynamics, observe.Normal(0.5, H=lambda x: x + 0.1 * x**3), Gaussian(0.5, 1.0))
    y = kalman.simulate(model, T, rng=0).observations
    result = kalman.filter(y, model, method="extended")
    filtered, predicted = result.mean[:, 0], result.predicted.mean[:, 0]
    Fs, Hs, path = 1 + 0.3 * np.cos(np.roll(filtered, 1)), 1 + 0.3 * predicted**2, [0.5]
    for t in range(1, T):
        path.append(predicted[t] + Fs[t] * (path[-1] - filtered[t - 1]))
    errors = y - (predicted + 0.1 * predicted**3 + Hs * (path - predicted))[:, None]
    wanted = dense(Fs.reshape(T, 1, 1), [0.2] * T, Hs.reshape(T, 1, 1), [0.5] * T, errors, np.eye(1), np.zeros((0, 1)))
    assert_same(disturbances(result._job), wanted, 1e-6)


@pytest.mark.parametrize("gaps", [[], [0, 2, 9]])
@pytest.mark.parametrize(
    "dynamics",
    [models.Level(1.0), models.ConstantVelocity(1, 0.5), models.ARIMA((0, 1, 1), (0, 1, 0, 4), q=1.0, ma=[-0.4])],
)
def test_exact_observations_of_a_diffuse_state(dynamics, gaps):
    model, y = Model(dynamics, observe.Normal(0.0)), np.random.default_rng(0).normal(size=(T, 1))
    y[gaps] = np.nan
    assert_same(disturbances(kalman.filter(y, model)._job), dense_linear(model, y, [0.0] * T))
