"""Series with gaps of their own, which run several at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.many import groups

SERIES, ROWS = 67, 120
NORMAL, LEVEL = observe.Normal(2.0), models.Level(0.05)
MODELS = {
    "level": Model(LEVEL, NORMAL, Gaussian(0.0, 9.0)),
    "no prior": Model(models.ConstantVelocity(2, 0.5), observe.Normal([[2.0, 1.0], [1.0, 3.0]])),
    "a season": Model(models.Trend(0.1, 0.01) + models.Seasonal(12, 0.0), NORMAL),
    "counts": Model(LEVEL, observe.Poisson(offset=0.3), Gaussian(1.0, 1.0)),
    "counts with no prior": Model(LEVEL + models.Seasonal(4, 0.01), observe.NegativeBinomial(5.0)),
    "counts beside a gauge": Model(LEVEL, [observe.Binomial(40), NORMAL]),
}


@pytest.fixture
def in_teams(monkeypatch):
    """The series that teams have finished."""
    found, run = set(), groups.Groups._run_teams

    def noted(self, engine, batch, task):
        run(self, engine, batch, task)
        if batch.roster:
            found.update(batch.roster.series[np.isfinite(self.loglik[batch.roster.series])].tolist())

    monkeypatch.setattr(groups.Groups, "_run_teams", noted)
    monkeypatch.setattr(groups, "cores", lambda: 1)
    return found


def readings(model):
    rng = np.random.default_rng(0)
    y = rng.poisson(6, (SERIES, ROWS, 2 if model is MODELS["no prior"] else len(model.sensors))).astype(float)
    y[3:][rng.random(y[3:].shape) < 0.15] = np.nan  # The first three share their covariances.
    return y


def assert_equal(found, alone, tolerance=1e-9):
    assert_allclose(found, alone, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_each_series_gets_what_it_would_alone(name, in_teams):
    model = MODELS[name]
    y = readings(model)
    for verb in (kalman.smooth,) if "counts" in name else (kalman.filter, kalman.smooth):
        in_teams.clear()
        many = verb(y, model)
        assert len(in_teams) >= SERIES - 11
        ahead = many.forecast(2)
        for b in range(0, SERIES, 3):
            one = verb(y[b], model)
            assert_equal(many.mean[b], one.mean)
            assert_equal(many.cov[b], one.cov)
            assert_equal(many.signal.std[b].squeeze(), one.signal.std.squeeze())
            assert_equal(many.loglik[b], one.loglik)
            assert_equal(ahead.mean[b], one.forecast(2).mean)


@pytest.mark.parametrize("name", ["level", "no prior", "counts"])
def test_ragged_series_at_their_own_times(name, in_teams):
    model, rng = MODELS[name], np.random.default_rng(1)
    y, lengths = readings(model), np.append([1, 2], rng.integers(20, ROWS, SERIES - 2))
    table = pd.DataFrame(np.concatenate([each[:length] for each, length in zip(y, lengths, strict=True)]))
    by, times = np.arange(SERIES).repeat(lengths), rng.choice([0.5, 1.0, 3.0], len(table)).cumsum()
    many = kalman.smooth(table, model, by=by, times=times)
    assert len(in_teams) > SERIES / 2
    for b in range(0, SERIES, 2):
        one = kalman.smooth(table[by == b], model, times=times[by == b])
        assert_equal(many.mean[by == b], one.mean)
        assert_equal(many.cov[by == b], one.cov)


@pytest.mark.parametrize(("name", "bad"), [("level", np.inf), ("no prior", np.inf), ("counts", -1.0)])
def test_a_series_that_fails_or_is_empty_spoils_none_of_its_team(name, bad):
    model = MODELS[name]
    y = readings(model)
    wanted = kalman.smooth(y, model)
    y[20, 50], y[41] = bad, np.nan
    with pytest.warns(UserWarning, match="series 20: .*row 50"):
        found = kalman.smooth(y, model)
    assert list(found.errors) == [20] and np.isnan(found.mean[20]).all()
    assert_equal(np.delete(found.mean, [20, 41], 0), np.delete(wanted.mean, [20, 41], 0))
    assert_equal(found.cov[41], kalman.smooth(y[41], model).cov)


def test_exact_sensors_go_one_at_a_time(in_teams):
    y = readings(MODELS["level"])
    found = kalman.smooth(y, Model(LEVEL, observe.Normal(0.0)))
    assert_equal(found.mean[~np.isnan(y)], y[~np.isnan(y)])
    assert not in_teams
