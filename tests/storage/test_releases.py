"""What each release saved still loads whole, and carries on as it did in that release."""

import json
from pathlib import Path

import cases
import numpy as np
import pandas as pd
import pytest
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from scipy import special, stats

import kalman

FOLDER = Path(__file__).parent / "0.1.0"
FIGURES = json.loads((FOLDER / "figures.json").read_text())

NEARLY_SINGULAR = {"nearly-singular", "lag-nearly-singular"}
"""These were stored with standard deviations of 3e5, and a mean that large is rounded by about 1e-10."""


def turn_resumed():
    """Carry on from 0.1.0's belief in filterpy. Its own later figures lack the noise that a drifting rate adds."""
    stored, turn, H = FIGURES["turn"], cases.TURN.dynamics, np.eye(5)[[0, 2]]
    peer = UnscentedKalmanFilter(5, 2, 1.0, lambda x: H @ x, turn.function, MerweScaledSigmaPoints(5, 0.5, 2, 0))
    peer.x, peer.P, loglik = np.array(stored["mean"]), np.array(stored["cov"]), stored["loglik"]
    _, calls, before = cases.STREAMS["turn"]
    for _, (z,), _ in calls[before:]:
        peer.Q = turn.noise_function(peer.x, 1.0, np.array([turn.q, turn.q_turn]))
        peer.predict()
        peer.sigmas_f = peer.points_fn.sigma_points(peer.x, peer.P)  # filterpy 1.4.5 would leave Q out of them.
        if not np.isnan(z).all():
            peer.update(z)
            loglik += stats.multivariate_normal.logpdf(peer.y, cov=peer.S)
    return {"mean": peer.x, "cov": peer.P, "loglik": loglik, "signal": H @ peer.x, "innovation": peer.y}


FIGURES["turn, resumed"] |= turn_resumed()


def files(saved, pickled):
    return [(name, "json") for name in saved] + [(name, "pickle") for name in saved | pickled]


def opened(name, suffix):
    return (kalman.load if suffix == "json" else kalman.load_pickle)(FOLDER / f"{name}.{suffix}")


def count_innovation(name):
    """0.1.0 predicted a count from a Gaussian signal, where the signal is skewed. So ask a filter that was never saved.

    An opening's file holds all its steps. Any other holds only the belief, so that filter starts from there.
    """
    make, calls, before = cases.STREAMS[name]
    if name != "counts":
        return cases.feed(make(), calls).innovation.mean
    belief = kalman.Gaussian(FIGURES[name]["mean"], FIGURES[name]["cov"])
    live = kalman.Filter(make().model, belief, method="moments")
    live.update(None)
    return cases.feed(live, calls[before:]).innovation.mean


def assert_reads(figures, name):
    expected = FIGURES[name]
    if name in ("zeros, resumed", "zeros-trend, resumed", "counts, resumed"):
        expected = expected | {"innovation": count_innovation(name.removesuffix(", resumed"))}
    atol = 1e-10 if name.removesuffix(", resumed") in NEARLY_SINGULAR else 1e-12
    assert figures.keys() == FIGURES[name].keys()
    for key, value in figures.items():
        np.testing.assert_allclose(np.asarray(value, float), expected[key], rtol=1e-9, atol=atol, err_msg=key)


@pytest.mark.parametrize(("name", "suffix"), files(cases.STREAMS, cases.PICKLED_STREAMS))
def test_a_saved_stream_resumes(name, suffix):
    _, calls, before = (cases.STREAMS | cases.PICKLED_STREAMS)[name]
    live = opened(name, suffix)
    assert_reads(cases.read_stream(live), name)
    assert_reads(cases.read_stream(cases.feed(live, calls[before:])), f"{name}, resumed")


@pytest.mark.parametrize(("name", "suffix"), files(cases.THINGS, cases.PICKLED_THINGS))
def test_a_saved_thing_loads(name, suffix):
    if (name, suffix) == ("dated", "pickle") and pd.__version__.startswith("2."):
        pytest.skip("it holds an index that pandas 3 pickled, which pandas 2 cannot open")
    assert_reads(cases.read_thing(name, opened(name, suffix)), name)


def test_the_quantities_of_a_filter_open_as_gaussians():
    quantities = opened("last-updates", "pickle")
    assert {type(each) for each in quantities.values()} == {kalman.Gaussian}
    assert_reads(cases.read_quantities(quantities), "last-updates")


def last_rate(dynamics, mean, cov, counts, exposure):
    """The mean rate one step after some counts, by importance sampling. The belief is of the step before them."""
    (F, Q), n, rows = dynamics.transition(1.0), len(mean), len(counts) + 1
    power = [np.linalg.matrix_power(F, k)[0] for k in range(rows + 1)]
    start = np.array(power[1:])
    noise = np.array([[power[t - k] if k <= t else np.zeros(n) for k in range(rows)] for t in range(rows)])
    prior = stats.multivariate_normal(
        start @ mean, start @ cov @ start.T + np.einsum("ski,ij,tkj->st", noise, Q, noise)
    )
    y = np.array([*counts, None], float)
    y, sizes, precision, mode = np.nan_to_num(y), exposure * ~np.isnan(y), np.linalg.inv(prior.cov), np.zeros(rows)
    for _ in range(50):
        spread = np.linalg.inv(precision + np.diag(sizes * np.exp(mode)))
        mode += spread @ (y - sizes * np.exp(mode) - precision @ (mode - prior.mean))
    proposal = stats.multivariate_t(mode, spread, df=10, seed=0)
    paths = proposal.rvs(100_000)
    weights = special.softmax(prior.logpdf(paths) + paths @ y - np.exp(paths) @ sizes - proposal.logpdf(paths))
    return weights @ np.exp(paths[:, -1])


@pytest.mark.parametrize("name", ["zeros", "zeros-trend", "counts"])
def test_a_resumed_count_stream_predicts_the_exact_mean(name):
    _, calls, before = cases.STREAMS[name]
    live = opened(name, "json")
    n, first = len(live.mean), before if name == "counts" else 0
    belief = (live.mean.copy(), live.cov.copy()) if name == "counts" else (np.zeros(n), 1e3 * np.eye(n))
    exposure = np.array([keywords.get("exposure", 1.0) for *_, keywords in calls[first:]])
    want = exposure[-1] * last_rate(live.model.dynamics, *belief, cases.COUNTS[first:-1], exposure)
    got = cases.COUNTS[-1] - cases.feed(live, calls[before:]).innovation.mean
    np.testing.assert_allclose(got, want, rtol=0.02)


def test_every_file_is_tested():
    tested = files(cases.STREAMS | cases.THINGS, cases.PICKLED_STREAMS | cases.PICKLED_THINGS)
    assert {path.name for path in FOLDER.iterdir()} == {"figures.json", "last-updates.pickle", *map(".".join, tested)}


@pytest.mark.parametrize("name", cases.STREAMS)
def test_a_migrated_stream_can_be_saved_again(name, tmp_path):
    _, calls, before = cases.STREAMS[name]
    kalman.save(opened(name, "json"), tmp_path / "again.json")
    live = cases.feed(kalman.load(tmp_path / "again.json"), calls[before:])
    assert_reads(cases.read_stream(live), f"{name}, resumed")
