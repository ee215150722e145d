"""Long series, which are cut into stretches that run abreast."""

import math

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from oracles import Answer, assert_same, random_covariance

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.inference import stretches

ROWS = 6001


@pytest.fixture
def attempts(monkeypatch):
    """Whether each pass of a team succeeded."""
    found, attempt = [], stretches.Stretches._attempt

    def noted(self, run):
        found.append(attempt(self, run))
        return found[-1]

    monkeypatch.setattr(stretches.Stretches, "_attempt", noted)
    return found


def row_by_row(verb, *arguments, **keywords):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stretches, "FEWEST_ROWS", math.inf)
        found = verb(*arguments, **keywords)
        return found, found.signal.mean, found.signal.std


def readings(m, rows=ROWS, gaps=0.15):
    rng = np.random.default_rng(m)
    return np.where(rng.random((rows, m)) < gaps, np.nan, rng.normal(size=(rows, m)).cumsum(axis=0))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 1), (3, 2), (4, 2), (5, 1), (8, 3), (9, 2), (13, 5), (20, 9)])
def test_against_the_plain_filter_and_smoother(n, m, attempts):
    rng, y = np.random.default_rng(n), readings(m, 3000 + n)
    F, H = rng.normal(size=(n, n)), rng.normal(size=(m, n))
    F, Q, R = 0.6 * F / np.abs(np.linalg.eigvals(F)).max(), random_covariance(rng, n), random_covariance(rng, m)
    model = Model(models.Linear(F, Q), observe.Normal(R, H=H), Gaussian(np.ones(n), 3.0))
    means, covs, loglik = reference.filter(y, np.ones(n), 3.0 * np.eye(n), F, Q, H, R)
    assert_same(kalman.filter(y, model), Answer(means, covs, loglik))
    assert_same(kalman.smooth(y, model), Answer(*reference.smooth(means, covs, F, Q), loglik))
    assert_allclose(kalman.loglik(y, model), loglik, rtol=1e-12)
    assert attempts == [True] * 4


def cases():
    rng, velocity, level = np.random.default_rng(0), models.ConstantVelocity(2, 0.5), models.Level(0.3)
    times = np.cumsum(rng.choice([0.0, 1.0, 1.0, 2.5], ROWS) * rng.choice([1.0, 1.0, 1.1], ROWS))
    sensor, pushed = observe.Normal(2.0), models.Linear([[0.8, 0.1], [0.0, 0.5]], np.diag([0.0, 1.0]), B=[[1.0], [2.0]])
    late, correlated, prior = readings(2), observe.Normal([[1.0, 0.5], [0.5, 1.0]]), Gaussian([0.0, 0.0], 1.0)
    late[:500] = np.nan
    return {
        "no prior": (readings(2), Model(velocity, sensor), {}),
        "far from the origin": (readings(2) + 5e6, Model(velocity, sensor), {}),
        "tiny units": (readings(1) * 1e-40, Model(models.Level(1e-80), observe.Normal(1e-80)), {}),
        "uneven and repeated times": (readings(2), Model(velocity, sensor), {"times": times}),
        "a cycle at uneven times": (readings(1, gaps=0), Model(models.Cycle(9.0, 1.0, 0.7), sensor), {"times": times}),
        "a control": (readings(1), Model(pushed, observe.Normal(1.0, H=[[1.0, 0.0]])), {"u": rng.normal(size=ROWS)}),
        "R for each row": (readings(1, gaps=0), Model(level, sensor), {"R": rng.uniform(0.1, 9, ROWS)}),
        "Q for each row": (readings(1), Model(level, sensor), {"Q": rng.uniform(0.1, 9, ROWS)}),
        "an offset": (readings(1), Model(level, sensor), {"offset": rng.normal(size=ROWS)}),
        "regressors": (
            readings(1),
            Model(level + models.Regression(2, 0.3), sensor),
            {"X": rng.normal(size=(ROWS, 2))},
        ),
        "a precise sensor": (readings(1), Model(level, observe.Normal(1e-14)), {}),
        "a short season": (readings(1), Model(level + models.Seasonal(4, 1.0), observe.Normal(0.1)), {}),
        "a late start": (np.vstack([np.full((500, 1), np.nan), readings(1)]), Model(level, sensor), {}),
        "an intercept": (readings(1), Model(level + models.Intercept(5.0), sensor), {}),
        "a known drift": (readings(1), Model(models.Trend(1.0, 0.0), sensor, Gaussian([0.0, 0.01], [1.0, 0.0])), {}),
        "correlated noise after a gap": (late, Model(models.Linear(0.5 * np.eye(2), 1.0), correlated, prior), {}),
        "amounts": (np.exp(readings(1) / 30), Model(level, observe.LogNormal(0.5)), {}),
    }


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("name", cases())
def test_a_team_gives_what_single_rows_do(name, verb, attempts):
    y, model, rows = cases()[name]
    (wanted, mean, std), found = row_by_row(verb, y, model, **rows), verb(y, model, **rows)
    tolerance = 1e-10 + 8 * np.nanmax(
        np.spacing(abs(wanted.mean)) / np.where(wanted.std > 0, wanted.std, np.inf)
    )  # A mean cannot beat its roundings.
    assert_same(found, wanted, tolerance)
    assert_allclose(found.signal.mean, mean, rtol=1e-10, atol=tolerance * np.nanmedian(std))
    assert_allclose(found.signal.std, std, rtol=1e-10)
    if not rows:
        assert_same(found.forecast(3), wanted.forecast(3), tolerance)
    assert attempts and all(attempts)


def test_the_search_for_a_mode_runs_as_a_team(attempts):
    rng = np.random.default_rng(0)
    y = np.column_stack([rng.poisson(np.exp(1 + np.sin(np.arange(ROWS) / 40))), rng.normal(1, 2, ROWS)])
    y[rng.random(y.shape) < 0.1] = np.nan
    model = Model(models.Level(0.05), [observe.Poisson(offset=0.2), observe.Normal(4.0)])
    assert_same(kalman.smooth(y, model), row_by_row(kalman.smooth, y, model)[0], 1e-9)
    assert attempts and all(attempts)


def hard_cases():
    y, level, sensor = readings(1), models.Level(0.3), observe.Normal(2.0)
    outage, half = y.copy(), np.ones(ROWS)
    outage[1000:5000], half[ROWS // 8 :] = np.nan, 1e12
    lag = models.Linear([[1.0, 1.0], [0.0, 0.8]], np.diag([1.0, 0.0]), B=[[0.0], [1.0]])
    pushed, u = Model(lag, observe.Normal(1.0, H=[[1.0, 0.0]]), Gaussian([0.0, 0.0], 1.0)), readings(1, gaps=0) % 1
    timed, clock = Model(models.Linear(np.eye(2), 1.0), observe.Normal([1.0, 1e-12])), 1.7e9 + readings(1, gaps=0)
    return {
        "an outage beside a state with no noise": (outage, pushed, {"u": u}),
        "an outage beside a precise clock": (np.hstack([outage, clock]), timed, {}),
        "a known cycle": (
            y,
            Model(level + models.Cycle(9.0, 0.0, 1.0), sensor, Gaussian([0.0, 1.0, 2.0], [1.0, 0, 0])),
            {},
        ),
        "ARIMA": (y, Model(models.ARIMA((0, 1, 1), ma=[0.3], q=1.0), observe.Normal(0.0)), {}),
        "a constant is never forgotten": (y, Model(models.Level(0.0), sensor), {}),
        "nor is a fixed season": (y, Model(level + models.Seasonal(7, 0.0), sensor), {}),
        "an outage across the joins": (outage, Model(level, sensor), {}),
        "a sensor that goes bad": (y, Model(level, sensor), {"R": half}),
        "an exact sensor": (y, Model(level, observe.Normal(0.0)), {}),
    }


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("name", hard_cases())
def test_what_a_team_cannot_do_goes_row_by_row(name, verb, attempts):
    y, model, rows = hard_cases()[name]
    assert_same(verb(y, model, **rows), row_by_row(verb, y, model, **rows)[0], 1e-12)
    assert attempts[0] is False


def test_an_outage_just_after_a_join_spoils_only_the_backward_pass(attempts, monkeypatch):
    y, model, teams = readings(1), Model(models.Level(0.3), observe.Normal(2.0)), []
    smooth = stretches.Stretches._smooth
    monkeypatch.setattr(
        stretches.Stretches, "_smooth", lambda self, back: teams.append(self._team) or smooth(self, back)
    )
    kalman.smooth(y, model)
    join, warm_up = (second := teams[0].leader.next).start + second.first, second.first
    y[join : join + warm_up + 5] = np.nan
    assert_same(kalman.smooth(y, model), row_by_row(kalman.smooth, y, model)[0], 1e-12)
    assert attempts == [True, True, True, False]


@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth, kalman.loglik])
def test_an_error_names_its_row(verb):
    y = readings(1)
    y[4321] = np.inf
    with pytest.raises(ValueError, match="row 4321"):
        verb(y, Model(models.Level(0.3), observe.Normal(2.0)))


def test_samples_of_a_long_series_scatter_about_its_mean():
    found = kalman.smooth(readings(1), Model(models.Level(0.3), observe.Normal(2.0)))
    scores = (found.sample(4, rng=0) - found.mean) / found.std
    assert abs(scores.mean()) < 0.1 and abs(scores.std() - 1) < 0.05
