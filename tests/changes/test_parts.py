"""Changes in some parts of a model, against dense Gaussian algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from kalman import Gaussian, Model, changepoints, models, observe
from kalman.command.main import main

ROWS, SEASON = 24, np.array([3.0, -1.0, 2.0, -4.0])
Y = np.resize(SEASON, ROWS) + 5.0 * (np.arange(ROWS) >= 9) + np.random.default_rng(0).normal(size=ROWS)
PRIOR = Gaussian([1.0, 0.0, 0.0, 0.0], [16.0, 9.0, 9.0, 9.0])
MODEL = Model(models.Level(0.01) + models.Seasonal(4, 0.05), observe.Normal(1.0), PRIOR)


def dense(change):
    """Return the evidence, and the states' means and variances, if the level alone is drawn afresh at one row."""
    F, Q = MODEL.dynamics.transition(1.0)
    size = 4 * ROWS
    moves, noise, inputs = np.eye(size), np.kron(np.eye(ROWS), Q), np.zeros(size)
    for t in range(1, ROWS):
        moves[4 * t : 4 * t + 4, 4 * t - 4 : 4 * t] = -F
    noise[:4, :4], inputs[:4] = PRIOR.cov, PRIOR.mean
    moves[4 * change, : 4 * change], noise[4 * change, 4 * change], inputs[4 * change] = 0.0, 16.0, 1.0
    spread, H = np.linalg.inv(moves), np.kron(np.eye(ROWS), [1.0, 1.0, 0.0, 0.0])
    mean, cov = spread @ inputs, spread @ noise @ spread.T
    S = H @ cov @ H.T + np.eye(ROWS)
    gain = cov @ H.T @ np.linalg.inv(S)
    moments = mean + gain @ (Y - H @ mean), np.diag(cov - gain @ H @ cov)
    return multivariate_normal.logpdf(Y, H @ mean, S), *(x.reshape(ROWS, 4) for x in moments)


def test_states_are_smoothed_across_the_change():
    found = changepoints(Y, MODEL, parts=["level"])
    _, mean, variance = dense(9)
    assert_array_equal(found.index, [9])
    assert_allclose(found.mean, mean, atol=1e-9)
    assert_allclose(found.std**2, variance, atol=1e-9)
    assert_allclose(found.segments[0].expected.mean, mean[:9, :2].sum(axis=1), atol=1e-9)
    assert_allclose(found.segments[0].sample(4000, 0).mean(axis=0), mean[:9], atol=0.05)
    assert_allclose(found.segments[1].forecast(1).mean[0], MODEL.dynamics.transition(1.0)[0] @ mean[-1], atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(found)).segments[0].signal.std, found.segments[0].signal.std)


def test_evidence_for_one_change():
    exact = np.array([dense(t)[0] for t in range(1, ROWS)])
    found = changepoints(Y, MODEL, parts="level", count=1)
    assert found.log_evidence == pytest.approx(logsumexp(exact) - np.log(ROWS - 1), abs=0.01)
    assert_allclose(found.probability[1:], np.exp(exact - logsumexp(exact)), atol=0.01)


def test_all_the_parts_are_the_whole_model():
    assert changepoints(Y, MODEL, parts=["seasonal", "level"]).log_evidence == changepoints(Y, MODEL).log_evidence


@pytest.mark.parametrize("with_parts", [True, False])
def test_a_small_shift_under_a_season(with_parts):
    rng, model = np.random.default_rng(3), Model(models.Level(0.0) + models.Seasonal(24, 0.0), observe.Normal(1.0))
    options = {"model": model, "parts": ["level"]} if with_parts else {}
    each = [np.resize(4 * rng.normal(size=24), 192) + rng.normal(2.0 * (np.arange(192) >= 110)) for _ in range(20)]
    found = [changepoints(y, **options).index for y in each]
    assert sum(len(index) == 1 and abs(index[0] - 110) <= 5 for index in found) >= 18


def _others():
    rng, t = np.random.default_rng(1), np.arange(80)
    level, step, noise, x = models.Level(0.0), 6.0 * (t >= 40), rng.normal(size=80), rng.uniform(1, 3, 80)
    normal, wave, season = observe.Normal(1.0), np.resize(SEASON, 80), models.Seasonal(4, 0.0)
    yield "unknown noise", wave + step + noise, Model(level + season, observe.Normal()), {}
    yield "counts", rng.poisson(np.exp(2 + wave / 8 + step / 5)), Model(level + season, observe.Poisson()), {}
    yield "logarithm", np.exp(wave + step + noise), Model(level + season, observe.LogNormal(1.0)), {}
    yield "regression", 4 * x + step + noise, Model(level + models.Regression(1), normal), {"X": x[:, None]}
    yield "control", x.cumsum() + step + noise, Model(level + models.Linear(1.0, 0.0, 1.0), normal), {"u": x}
    yield "own Q", wave + step + noise, Model(level + season, normal), {"Q": np.full(80, 1e-4)}
    cycle, times = models.Cycle(9.0, 0.0), x.cumsum()
    yield "uneven", 5 * np.sin(times * 2 * np.pi / 9) + step + noise, Model(level + cycle, normal), {"times": times}
    cubic = observe.Normal(1.0, H=lambda state: state[0] + state[1] + 0.001 * state[1] ** 3)
    yield "nonlinear", wave + step + noise, Model(level + season, cubic, PRIOR), {}


@pytest.mark.parametrize(("y", "model", "rows"), [pytest.param(*rest, id=name) for name, *rest in _others()])
def test_any_model(y, model, rows):
    for count in (None, 1):
        found = changepoints(y, model, parts=["level"], count=count, **rows)
        assert_array_equal(found.index, [40])
        jump = found.after[0].mean[0] - found.before[0].mean[0]
        assert jump == pytest.approx(1.2 if y.dtype.kind == "i" else 6.0, rel=0.2)


@pytest.mark.parametrize(
    ("model", "parts", "error", "message"),
    [
        (MODEL, ["trend"], ValueError, "names 'trend', but the model's parts are 'level', 'seasonal'"),
        (MODEL, ["observation"], ValueError, "names 'observation'"),
        (MODEL, [], ValueError, "at least one"),
        (MODEL, [0], TypeError, "labels"),
        (None, ["level"], ValueError, "parts of a model, so give one"),
    ],
)
def test_bad_parts(model, parts, error, message):
    with pytest.raises(error, match=message):
        changepoints(Y, model, parts=parts)


def test_the_command(tmp_path, capsys):
    source, target = str(tmp_path / "in.csv"), str(tmp_path / "out.csv")
    pd.DataFrame({"y": Y}).to_csv(source, index=False)
    words = ["changepoints", source, "-o", target, "--model", "level(0) + seasonal(4, 0)", "--observe", "normal(1)"]
    assert not main([*words, "--parts", "level"])
    table = pd.read_csv(target)
    assert_array_equal(table["segment"], np.arange(ROWS) >= 9)
    assert np.ptp(table["y_mean"][12:20].to_numpy() - table["y_mean"][:8].to_numpy()) < 1e-9
    assert main([*words, "--parts", "levl"])
    assert "'level', 'seasonal'" in capsys.readouterr().err
    assert main([*words[:4], "--parts", "level"])
    assert "--model" in capsys.readouterr().err
