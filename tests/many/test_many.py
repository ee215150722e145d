"""Many series in one call equal the same series one by one."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Gaussian, Model, models, observe
from kalman.many import batch, parallel
from kalman.many.kernels.batch import hash_patterns

LEVEL = Model(models.Level(0.5), observe.Normal(2.0))
CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal(4.0))
COUNTS = Model(models.Level(0.1), observe.Poisson())
MEMBERS = ["mean", "cov", "std", "loglik", "rejected", "times", "y", "expected.median", "innovation.nis"] + [
    f"{quantity}.{moment}"
    for quantity in ("signal", "predicted", "expected", "innovation")
    for moment in ("mean", "std", "cov")
]


class Decay(kalman.Dynamics):
    def transition(self, dt):
        return np.exp(-dt), 1 - np.exp(-2 * dt)


def random_walks(B, T, m, gaps="own"):
    rng = np.random.default_rng(B)
    y = rng.normal(size=(B, T, m)).cumsum(axis=1) + 50
    patterns = {"none": 0, "same": 1, "few": 3, "own": B}[gaps]
    if patterns:
        y[(rng.random((patterns, T, m)) < 0.2)[np.arange(B) % patterns]] = np.nan
    return y


def assert_alike(many, singles, members=("mean", "cov", "std", "loglik")):
    for member in members:
        expected = np.stack([attrgetter(member)(single) for single in singles])
        assert_allclose(attrgetter(member)(many), expected, rtol=1e-9, atol=1e-10, err_msg=member, strict=True)


CASES = {
    "level": (LEVEL, 1),
    "car": (CAR, 2),
    "correlated": (Model(CAR.dynamics, observe.Normal([[4.0, 1.5], [1.5, 2.0]], offset=[3.0, -1.0])), 2),
    "prior": (Model(CAR.dynamics, CAR.observation, Gaussian([50.0, 1, 49, -1], 9.0)), 2),
    "season": (Model(models.Trend(0.5, 0.1) + models.Seasonal(7, 0.1), observe.Normal(1.0)), 1),
    "never determined": (Model(models.Level(1.0) + models.Level(2.0), observe.Normal(1.0)), 1),
    "exact": (Model(models.ARMA([0.5], [0.3], 1.0), observe.Normal(0.0)), 1),
    "angles": (Model(models.Level(0.5), observe.Normal(0.1, angles=[0])), 1),
    "user's": (Model(Decay(), observe.Normal(1.0)), 1),
    "own rows": (Model(models.Level(1.0) + models.Regression(np.sin(np.arange(60.0))), observe.Normal(1.0)), 1),
}


@pytest.mark.parametrize("gaps", ["none", "same", "few", "own"])
@pytest.mark.parametrize("name", CASES)
def test_an_array_equals_its_series(name, gaps):
    model, m = CASES[name]
    y = random_walks(11, 60, m, gaps)
    for verb in kalman.filter, kalman.smooth:
        many, singles = verb(y, model), [verb(series, model) for series in y]
        assert_alike(many, singles, MEMBERS if gaps == "few" else MEMBERS[:4])
    assert_allclose(kalman.loglik(y, model), many.loglik, rtol=1e-10)


@pytest.mark.parametrize("gaps", ["none", "few", "own"])
@pytest.mark.parametrize("T", [1, 2, 90])
def test_several_groups_and_threads(gaps, T):
    y = random_walks(500, T, 2, gaps)
    assert_alike(kalman.smooth(y, CAR), [kalman.smooth(series, CAR) for series in y])


def test_series_that_only_seem_alike_are_found_out(monkeypatch):
    monkeypatch.setattr(hash_patterns, "call", lambda address: 0)
    monkeypatch.setattr(np, "empty_like", np.zeros_like)
    y, times = random_walks(4, 20, 2, "same"), np.tile(np.arange(20.0), (4, 1))
    y[1], y[2, 5:9], times[3, 10:] = np.nan_to_num(y[1]), np.nan, times[3, 10:] + 1
    assert_alike(kalman.smooth(y, CAR, times=times), [kalman.smooth(y[b], CAR, times=times[b]) for b in range(4)])


def test_series_of_several_lengths_share_among_their_own():
    lengths = np.tile([5, 1, 12], 4)
    table = pd.DataFrame(
        {"id": np.repeat(np.arange(12), lengths), "x": random_walks(1, lengths.sum(), 1, "none").ravel()}
    )
    many, singles = kalman.smooth(table, LEVEL, by="id"), [kalman.smooth(x, LEVEL) for _, x in table.groupby("id").x]
    for member in "mean", "cov", "std":
        assert_allclose(getattr(many, member), np.concatenate([getattr(single, member) for single in singles]))


def test_a_date_that_the_unit_cannot_count_spoils_one_series():
    days = pd.to_datetime(["2024-01-05", "2024-01-06", "2024-01-05", "2024-01-09"])
    table = pd.DataFrame({"id": list("aabb"), "day": days, "x": [1.0, 2, 3, 5]})
    with pytest.warns(UserWarning, match="series 'a'.*weekdays"):
        loglik = kalman.loglik(table, Model(LEVEL.dynamics, LEVEL.observation, unit="B"), by="id")
    assert_allclose(loglik, [np.nan, kalman.loglik([3, 5], LEVEL, times=[0, 2])])


def test_long_series_run_alone():
    y = random_walks(3, 40_000, 2, "same")
    assert_alike(kalman.smooth(y, CAR), [kalman.smooth(series, CAR) for series in y])


@pytest.mark.parametrize("name", ["times", "shared times", "u", "offset", "R", "Q"])
def test_rows_follow_their_series(name):
    y, rng = random_walks(9, 30, 2, "same"), np.random.default_rng(0)
    if name == "shared times":
        name, value = "times", rng.integers(0, 3, 30).cumsum() * 0.3
    else:
        value = rng.random((3, 30)).cumsum(axis=1)[np.arange(9) % 3] if name == "times" else rng.random((9, 30, 2))
    if name == "Q":
        value = rng.random((9, 30, 4))
    singles = [kalman.smooth(y[b], CAR, **{name: value[b] if value.ndim > 1 else value}) for b in range(9)]
    assert_alike(kalman.smooth(y, CAR, **{name: value}), singles, MEMBERS)


def test_counts_and_gates():
    y = np.random.default_rng(0).poisson(5, (4, 30, 1)).astype(float)
    y[2, 20] = 90
    many, singles = kalman.smooth(y, COUNTS, gate=0.999), [kalman.smooth(series, COUNTS, gate=0.999) for series in y]
    assert many.rejected[2, 20]
    assert_alike(many, singles, MEMBERS)
    assert_array_equal(many[-1].forecast(2).interval(), singles[-1].forecast(2).interval())


def test_methods_have_a_leading_axis():
    y = random_walks(4, 20, 2)
    many, singles = kalman.smooth(y, CAR), [kalman.smooth(series, CAR) for series in y]
    assert_allclose(many.interval(0.9)[1], [single.interval(0.9)[1] for single in singles])
    u = np.arange(24.0).reshape(4, 3, 2)
    ahead = many.forecast(3, u=u)
    assert_alike(ahead, [single.forecast(3, u=own) for single, own in zip(singles, u, strict=True)], MEMBERS)
    assert ahead.to_frame().loc[(3, 22.0), "vx"] == ahead.mean[3, 2, 1]
    paths = many.sample(400, rng=0)
    assert paths.shape == (4, 400, 20, 4)
    assert np.abs((paths.mean(axis=1) - many.mean) / many.std).max() < 4.5 / 20
    assert many.to_frame().loc[(2, 5), "vy_std"] == many.std[2, 5, 3]
    assert_array_equal(pickle.loads(pickle.dumps(many)).signal.mean, many.signal.mean)
    assert repr(many) == "<Estimates: smoothed, 4 series of (x, vx, y, vy)>"


def long_table():
    """Three shops with their own lengths and absent days, shuffled."""
    rng = np.random.default_rng(1)
    parts = [
        pd.DataFrame({"shop": shop, "day": pd.date_range(start, periods=T), "sales": rng.normal(size=T).cumsum()})
        for shop, start, T in [("b", "2024-01-01", 30), ("a", "2024-02-01", 12), ("c", "2023-12-25", 1)]
    ]
    return pd.concat(parts, ignore_index=True).drop([4, 5, 33]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("index", [[], ["day"], ["shop", "day"]])
def test_a_long_table_keeps_its_rows(index):
    table = long_table()
    given = table.set_index(index) if index else table
    many, daily = kalman.smooth(given, LEVEL, by="shop"), Model(LEVEL.dynamics, LEVEL.observation, unit="D")
    frame, ahead = many.to_frame(), many.forecast(2).to_frame()
    assert many.keys == list(table.shop.unique()) and frame.index.equals(given.index)
    assert list(frame.reset_index()["shop"]) == list(table.shop)
    for shop, rows in table.reset_index(drop=True).sort_values("day").groupby("shop"):
        single = kalman.smooth(rows.set_index("day").sales, daily)
        assert_allclose(frame.level.iloc[rows.index], single.mean[:, 0])
        assert_allclose(many.signal.std[rows.index, 0], single.signal.std)
        assert_allclose(many[shop].cov, single.cov)
        assert many.loglik[many.keys.index(shop)] == pytest.approx(single.loglik)
        pd.testing.assert_frame_equal(ahead.loc[shop], single.forecast(2).to_frame(), check_freq=False)


def test_several_keys():
    table = pd.DataFrame({"a": [1, 1, 2, 1, 1], "b": list("xyxxy"), "value": [1.0, 2, 3, 4, 5], "noise": 2.0})
    many = kalman.filter(table, LEVEL, by=["a", "b"], R="noise")
    assert many.keys == [(1, "x"), (1, "y"), (2, "x")]
    assert_allclose(many.mean[[1, 4]], kalman.filter([2, 5], LEVEL).mean)
    assert many.to_frame()[["a", "b"]].values.tolist() == table[["a", "b"]].values.tolist()
    assert many.forecast(1).to_frame().index.names[:2] == ["a", "b"]


@pytest.mark.parametrize("gaps", ["none", "own"])
@pytest.mark.parametrize("bad", [0, 3])
@pytest.mark.parametrize("fault", ["y", "times", "R"])
def test_one_bad_series_loses_no_other(gaps, bad, fault):
    given = {"y": random_walks(6, 20, 2, gaps), "times": np.tile(np.arange(20.0), (6, 1))}
    given |= {"R": np.ones((6, 20))} if fault == "R" else {}
    given[fault][bad, 7] = -np.inf
    with pytest.warns(UserWarning, match=f"1 of 6 series failed.*series {bad}: .*row 7") as caught:
        many = kalman.smooth(model=CAR, **given)
    assert caught[0].filename == __file__ and list(many.errors) == [bad]
    assert all(np.isnan(part[bad]).all() for part in (many.mean, many.cov, many.loglik, many.signal.mean))
    for b in set(range(6)) - {bad}:
        single = kalman.smooth(model=CAR, **{name: value[b] for name, value in given.items()})
        assert_allclose(many.mean[b], single.mean, rtol=1e-9)
        assert_allclose(many.std[b], single.std, rtol=1e-9)
    with pytest.raises(ValueError, match="row 7"):
        many[bad]


def test_only_zeros_and_a_missing_date_are_reported():
    table = pd.DataFrame({"id": np.repeat(list("abc"), 4), "n": [0, 0, 0, 0, 1, 3, 2, 4, 1, 1, 1, 1]})
    table["day"] = pd.Series(np.tile(pd.date_range("2024-01-01", periods=4), 3)).mask(table.index == 9)
    with pytest.warns(UserWarning, match="series 'a'.*prior.*series 'c'.*NaT"):
        many = kalman.smooth(table, COUNTS, by="id")
    assert_allclose(many.expected.mean[4:8, 0], kalman.smooth([1, 3, 2, 4], COUNTS).expected.mean)
    assert [key for key, _ in many.items()] == ["b"]


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (np.ones((3, 5, 2)), {}, "y must have 1 column"),
        (np.ones((3, 5, 1)), {"R": np.ones(3)}, r"R must begin with y's axes \(3, 5\)"),
        (np.ones((3, 5, 1)), {"executor": 4}, "executor must be"),
        (np.ones((0, 5, 1)), {}, "at least one series"),
        (np.ones(5), {"executor": ThreadPoolExecutor()}, "y is one"),
        (pd.DataFrame({"id": ["a", None], "x": [1, 2]}), {"by": "id"}, "row 1 has none"),
    ],
)
def test_a_mistake_in_the_call_is_raised(y, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kalman.smooth(y, LEVEL, **keywords)


def test_shared_and_separate_parameters():
    y, unknown = random_walks(3, 60, 1) * np.array([1, 5, 20])[:, None, None], Model(models.Level(), observe.Normal())
    assert_alike(kalman.smooth(y, unknown), [kalman.smooth(series, kalman.fit(y, unknown).model) for series in y])
    y[1] = np.nan
    with pytest.warns(UserWarning, match="series 1: .*no observations"):
        apart = kalman.smooth(y, unknown, shared=False)
    for b in 0, 2:
        single = kalman.smooth(y[b], unknown)
        assert apart.models[b].dynamics.q == pytest.approx(single.model.dynamics.q)
        assert_allclose(apart.signal.mean[b], single.signal.mean)


def test_components_and_diagnoses():
    y, model = random_walks(3, 60, 1), CASES["season"][0]
    many, single = kalman.smooth(y, model), kalman.smooth(y[2], model)
    assert_allclose(many.components["seasonal"].mean[2], single.components["seasonal"].mean)
    assert str(many.diagnose(many.mean + 1)[2]) == str(single.diagnose(single.mean + 1))


def smoothed(y):
    return kalman.smooth(y, CAR).mean


def test_under_the_users_own_threads():
    batches = [random_walks(B, 80, 2, gaps) for B in (150, 151) for gaps in ("none", "few", "own")]
    with ThreadPoolExecutor(6) as pool:
        for y, mean in zip(batches, list(pool.map(smoothed, batches)), strict=True):
            assert_array_equal(mean, smoothed(y))
        assert_allclose(kalman.smooth(y, CAR, executor=pool).mean, mean, rtol=0, atol=1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    y = random_walks(150, 80, 2)
    expected = smoothed(y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(smoothed, [y]).get(60), expected)


def test_a_long_call_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "PATIENCE", 0.0)
    assert parallel.map_series(abs, range(-30, 0)) == list(range(30, 0, -1))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    parallel.map_series(abs, range(30))
    assert "/30" in capsys.readouterr().err


ROWS = np.arange(150.0)
NO_PRIOR = {
    "long season": models.Level(0.01) + models.Seasonal(365.25, 0.0, harmonics=4),
    "seasons that overlap": models.Level(0.01) + models.Seasonal(6, 0.0, harmonics=2) + models.Seasonal(12, 0.0, 3),
    "trend with no noise": models.Trend(0.0, 0.0),
    "damped trend": models.Linear([[1, 1], [0, 0.8]], [1, 0.1]),
    "a state that is forgotten unseen": models.Linear([[1, 0], [0, 0]], [1, 0.5]),
    "a state that is passed on": models.Linear([[1, 1], [0, 0]], [1, 0.5]),
}


@pytest.mark.parametrize("gap", [0, 1, 40])
@pytest.mark.parametrize("name", NO_PRIOR)
def test_shared_gains_are_exact_with_no_prior(name, gap, monkeypatch):
    """The first series is far larger than the others, which must take none of its rounding."""
    dynamics = NO_PRIOR[name]
    model = Model(dynamics, observe.Normal(1.0, H=[1, 0] if isinstance(dynamics, models.Linear) else None))
    y = random_walks(7, 150, 1, "same")
    y[0] *= 1e12
    y[:, :gap] = np.nan
    monkeypatch.setattr(batch, "infer", None)  # No series may need a run of its own.
    for verb in kalman.filter, kalman.smooth:
        many = verb(y, model)
        assert not many.cov.flags.writeable
        for b in range(1, 7):
            single = verb(y[b], model)
            assert_array_equal(np.isnan(many.mean[b]), np.isnan(single.mean))
            size = np.abs(single.mean) + single.std
            assert np.nanmax(np.abs(many.mean[b] - single.mean) / size) < 1e-7
            assert_allclose(many.std[b], single.std, rtol=1e-9)
            assert_allclose([many.loglik[b], kalman.loglik(y, model)[b]], single.loglik, rtol=1e-9)


@pytest.mark.parametrize("R", [0.0, [[1.0, 1.0], [1.0, 1.0]]])
def test_observations_with_no_noise_and_no_prior(R):
    y, model = random_walks(5, 20, 2, "same"), Model(CAR.dynamics, observe.Normal(R))
    for verb in kalman.filter, kalman.smooth:
        assert_alike(verb(y, model), [verb(series, model) for series in y])


def test_a_regressor_that_starts_tiny_in_a_later_series():
    X = np.stack([np.cos(ROWS), 1 / (1 + np.exp((70 - ROWS) / 2))])[:, :, None]
    y = random_walks(2, 150, 1, "none") + 5 * X
    model = Model(models.Level(0.1) + models.Regression(X[0]), observe.Normal(1.0))
    assert_alike(kalman.smooth(y, model, X=X), [kalman.smooth(y[b], model, X=X[b]) for b in range(2)])


def test_all_the_lazy_quantities_take_one_more_pass(monkeypatch):
    many, passes, run = kalman.smooth(random_walks(5, 30, 2), CAR), [], batch.run
    monkeypatch.setattr(batch, "run", lambda *arguments: passes.append(arguments) or run(*arguments))
    assert_allclose(many.signal.mean, many.mean[..., ::2])
    assert not passes
    attrgetter(*MEMBERS)(many), many.interval()
    assert len(passes) == 1


@pytest.mark.parametrize("gate", [None, 0.999])
@pytest.mark.parametrize("verb", [kalman.filter, kalman.smooth])
@pytest.mark.parametrize("sensor", [observe.Normal(2.0), observe.Poisson(), observe.StudentT(4, 1.0)], ids=repr)
def test_outliers_and_jumps(sensor, verb, gate):
    y = np.random.default_rng(2).poisson(4, (3, 50, 1)).astype(float)
    y[0, 20], y[1, 25:] = 80, y[1, 25:] + 60
    model = Model(models.Level(0.01), sensor)
    many, singles = verb(y, model, gate=gate), [verb(series, model, gate=gate) for series in y]
    assert_alike(many, singles, MEMBERS)
    assert_alike(many.forecast(3), [single.forecast(3) for single in singles], ["mean", "cov", "expected.mean"])
    assert_allclose(kalman.loglik(y, model, gate=gate), [kalman.loglik(series, model, gate=gate) for series in y])


def test_a_users_own_observation():
    model = Model(models.Level(0.1), observe.Custom(lambda y, signal: y * signal - np.exp(signal)))
    y = np.random.default_rng(3).poisson(4, (3, 15, 1)).astype(float)
    for verb in kalman.filter, kalman.smooth:
        assert_alike(verb(y, model), [verb(series, model) for series in y], ["mean", "cov", "loglik", "signal.std"])


def test_later_edits_to_a_users_dynamics_change_no_result():
    class Walk(kalman.Dynamics):
        q = 1.0

        def transition(self, dt):
            return 1.0, self.q * dt

    y, walk = random_walks(3, 20, 1), Walk()
    walk.q = 0.5
    many = kalman.smooth(y, Model(walk, LEVEL.observation))
    walk.q = 9.0
    assert_alike(many, [kalman.smooth(series, LEVEL) for series in y], MEMBERS)
    assert_allclose(many[1].cov, many.cov[1])
