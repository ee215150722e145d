"""A bank equals a separate filter for each track."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import FilterBank, Gaussian, Model, models, observe

PLANE = models.ConstantVelocity(2, 0.3)


def polar(x):
    return np.array([np.hypot(x[0] + 30, x[2]), np.arctan2(x[2], x[0] + 30)])


CASES = {
    "linear": (Model(PLANE, observe.Normal(1.0)), None),
    "correlated": (Model(PLANE, observe.Normal([[1.0, 0.6], [0.6, 2.0]])), None),
    "gated": (Model(PLANE, observe.Normal(1.0)), 0.99),
    "two gated sensors": (Model(PLANE, [observe.Normal(1.0, H=np.eye(4)[[i]]) for i in (0, 2)]), 0.99),
    "turning": (Model(models.CoordinatedTurn(0.3, 0.01), observe.Normal(1.0), Gaussian(np.zeros(5), 1.0)), 0.999),
    "polar": (Model(PLANE, observe.Normal([1.0, 0.01], H=polar, angles=[1]), Gaussian(np.zeros(4), 1.0)), None),
    "heavy tails": (Model(PLANE, observe.StudentT(4, 1.0)), None),
    "counts": (Model(models.Level(0.01), observe.Poisson()), None),
    "amounts": (Model(models.Level(0.1), observe.LogNormal(0.1)), None),
}


def readings(name, rng, count, frame):
    if name in ("counts", "amounts"):
        return rng.poisson(3, (count, 1)) + 1.0
    z = rng.normal(size=(count, 2)) + 12 * (rng.random((count, 1)) < 0.1) + 15 * (frame > 15)
    z[rng.random(z.shape) < 0.05] = np.nan
    return z * [1, 0.01] + [30, 0] if name == "polar" else z


def reloaded(bank, name, path):
    if name == "polar":
        return pickle.loads(pickle.dumps(bank))
    kalman.save(bank, path)
    return kalman.load(path)


@pytest.mark.parametrize("name", CASES)
def test_a_bank_equals_separate_filters(name, tmp_path):
    (model, gate), rng = CASES[name], np.random.default_rng(0)
    bank, filters, n = FilterBank(model, gate=gate), {}, len(model.names)
    for frame in range(30):
        if frame % 4 == 0:
            means, cov = 0.1 * rng.normal(size=(2, n)), rng.uniform(0.1, 0.5, n)
            for key, mean in zip(bank.add(means, cov), means, strict=True):
                filters[key] = kalman.Filter(model, Gaussian(mean, cov), gate=gate)
        if frame % 7 == 6:
            bank.remove(gone := rng.choice(bank.ids))
            del filters[gone]
            bank = reloaded(bank, name, tmp_path / "bank.json")
        bank.predict(dt := rng.uniform(0.1, 0.5))
        for live in filters.values():
            live.predict(dt)
        chosen = rng.permutation(bank.ids)[: len(bank) - 1]
        z = readings(name, rng, len(chosen), frame)
        # A filter of counts corrects its expectation from its recent steps, which a bank does not keep.
        judges = [kalman.Filter(model, live.belief) if name == "counts" else live for live in filters.values()]
        assert_allclose(bank.distance(z), [live.distance(z) for live in judges], rtol=1e-10)
        rejected = bank.update(chosen, z)
        for key, row in zip(chosen, z, strict=True):
            filters[key].update(row)
        assert list(rejected) == [key for key in chosen if filters[key].rejected]
        assert list(bank.ids) == list(filters)
        for member in ("mean", "cov", "std"):
            assert_allclose(getattr(bank, member), [getattr(live, member) for live in filters.values()], 1e-10, 1e-10)


def test_each_track_may_have_its_own_control_and_noise():
    rng, model = np.random.default_rng(0), CASES["linear"][0]
    means, u, z, roots = (rng.normal(size=shape) for shape in [(3, 4), (3, 2), (3, 2), (3, 2, 2)])
    covs, R, speed = (
        np.arange(1, 4)[:, None, None] * np.eye(4),
        roots @ roots.swapaxes(1, 2),
        observe.Normal(0.5, H=[0, 1, 0, 0]),
    )
    bank = FilterBank(model)
    ids = bank.add(means, covs)
    bank.predict(0.5, u)
    bank.update(ids, z, R=R)
    bank.update(ids, z[:, 0], speed)
    for k in range(3):
        live = kalman.Filter(model, Gaussian(means[k], covs[k]))
        live.predict(0.5, u[k])
        live.update(z[k], R=R[k])
        live.update(z[k, 0], speed)
        assert_allclose(bank.mean[k], live.mean, rtol=1e-12)
        assert_allclose(bank.distance(z, R=2.0)[k], live.distance(z, R=2.0), rtol=1e-10)


def test_an_empty_bank_and_an_empty_frame_are_ordinary():
    bank = FilterBank(Model(PLANE, observe.Normal(1.0), Gaussian(np.zeros(4), 9.0)))
    bank.predict()
    assert bank.distance(np.ones((3, 2))).shape == (0, 3) and bank.cov.shape == (0, 4, 4)
    assert len(bank.add([])) == len(bank.update([], [])) == 0
    assert_array_equal(bank.add([1, 2, 3, 4]), [0])
    assert_allclose(bank.cov, [9 * np.eye(4)])
    assert bank.distance([]).shape == (1, 0)
    assert_allclose(bank.distance([11, 3]), [[10]])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda bank: bank.update([0, 1], [[0, 0], [np.inf, 0]]), ValueError, "finite(.|\n)*track 1"),
        (lambda bank: bank.update([0, 1], np.zeros((2, 2)), R=[np.eye(2), -np.eye(2)]), ValueError, "R(.|\n)*track 1"),
        (lambda bank: bank.update([0, 0], np.zeros((2, 2))), ValueError, "more than once"),
        (lambda bank: bank.update([0, 5], np.zeros((2, 2))), KeyError, "no track 5"),
        (lambda bank: bank.update([0, 1], np.zeros((1, 2))), ValueError, "each of 2 ids"),
        (lambda bank: bank.update([True, False], np.zeros((2, 2))), TypeError, "mask"),
        (lambda bank: bank.distance(np.zeros((2, 3))), ValueError, "2 element"),
        (lambda bank: bank.predict(-1.0), ValueError, "dt"),
        (lambda bank: bank.predict(Q=-1.0), ValueError, "Q"),
        (lambda bank: bank.predict(u=np.zeros((3, 2))), ValueError, "each of 2 tracks"),
        (lambda bank: bank.add(np.zeros((1, 4))), ValueError, "cov="),
        (lambda bank: bank.add(np.zeros((1, 3)), 1.0), ValueError, r"\(k, 4\)"),
        (lambda bank: bank.remove([1, 2]), KeyError, "no track 2"),
    ],
)
def test_a_call_that_fails_says_why_and_changes_nothing(call, error, message):
    bank = FilterBank(CASES["linear"][0])
    bank.add(np.ones((2, 4)), 2.0)
    before = pickle.dumps(bank)
    with pytest.raises(error, match=message):
        call(bank)
    assert pickle.dumps(bank) == before
