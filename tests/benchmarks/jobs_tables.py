"""Fleets of short series, and what pandas adds to a long one."""

import functools

import numpy as np
import pandas as pd
import peers
from harness import Job

import kalman
from kalman import models, observe

SYSTEMS = {
    "level": kalman.Model(models.Level(0.1), observe.Normal(1.0), kalman.Gaussian(np.zeros(1), 10.0)),
    "velocity": kalman.Model(models.ConstantVelocity(2, 0.5), observe.Normal(4.0), kalman.Gaussian(np.zeros(4), 10.0)),
}


def probe(means, covs):
    """Stand for a result by the first row of every fiftieth series."""
    return np.append(means[::50, 0], covs[::50, 0])


def dynamax(matrices, y):
    jax = peers.jax()
    from dynamax.linear_gaussian_ssm import inference

    params, y = inference.make_lgssm_params(*map(jax.numpy.asarray, matrices)), jax.numpy.asarray(y)

    def one(series):
        result = inference.lgssm_smoother(params, series)
        return result.smoothed_means, result.smoothed_covariances

    # The covariances do not depend on the data, so they are returned once, as ours are stored once.
    compiled = jax.jit(jax.vmap(one, out_axes=(0, None)))

    def run():
        means, covs = map(np.asarray, compiled(y))
        return probe(means, np.broadcast_to(covs, (len(means), *covs.shape)))

    return run


def simdkalman(matrices, y):
    import simdkalman

    mean, P, F, Q, H, R = matrices
    peer = simdkalman.KalmanFilter(F, Q, H, R)

    def run():
        states = peer.smooth(y, mean[:, None], P, observations=False).states
        return probe(states.mean, states.cov)

    return run


def fleet(name, gaps):
    model, rng = SYSTEMS[name], np.random.default_rng(0)
    H = model.structure().signal()[0]
    matrices = (
        model.prior.mean,
        model.prior.cov,
        *model.dynamics.transition(1.0),
        H,
        model.observation.R * np.eye(len(H)),
    )
    y = rng.normal(size=(5000, 200, len(H))).cumsum(axis=1)
    y[rng.random(y.shape[:2]) < gaps] = np.nan

    def ours():
        result = kalman.smooth(y, model)
        return probe(result.mean, result.cov)

    peer = simdkalman if gaps else dynamax
    return {"kalman": ours, peer.__name__: peer(matrices, y)}


def forecasts(gaps):
    import simdkalman

    rng, trend = np.random.default_rng(0), models.Trend(0.1, 0.01)
    model = kalman.Model(trend, observe.Normal(1.0), kalman.Gaussian(np.zeros(2), 10.0))
    y = rng.normal(size=(2000, 100, 1)).cumsum(axis=1)
    y[rng.random(y.shape[:2]) < gaps] = np.nan
    peer = simdkalman.KalmanFilter(*trend.transition(1.0), np.eye(1, 2), 1.0)

    def ours():
        ahead = kalman.filter(y, model).forecast(10)
        return probe(ahead.mean, ahead.cov)

    def theirs():
        found = peer.compute(
            y, 10, np.zeros((2, 1)), model.prior.cov, smoothed=False, filtered=True, observations=False
        )
        return probe(found.predicted.states.mean, found.predicted.states.cov)

    return {"kalman": ours, "simdkalman": theirs}


def fleet_of_counts():
    rng, one = np.random.default_rng(0), np.eye(1)
    y = rng.poisson(np.exp(1.5 + rng.normal(0, 0.1, (2000, 100, 1)).cumsum(axis=1))).astype(float)
    model = kalman.Model(models.Level(0.01), observe.Poisson(), kalman.Gaussian(1.0, 1.0))
    gaussian = simdkalman((np.ones(1), one, one, 0.01 * one, one, one), y)
    return {"kalman": lambda: kalman.smooth(y, model).mean.sum() and None, "simdkalman (Gaussian)": gaussian}


def forecast_counts():
    y = np.random.default_rng(0).poisson(4, (100, 100, 1)).astype(float)
    model = kalman.Model(models.Level(0.01), observe.Poisson())
    return {
        "kalman": lambda: kalman.smooth(y, model).forecast(7).table().size and None,
        "kalman (one by one)": lambda: [kalman.smooth(one, model).forecast(7).table() for one in y] and None,
    }


def gated_fleet():
    model, y = SYSTEMS["level"], np.random.default_rng(0).normal(size=(500, 100, 1))
    return {
        "kalman": lambda: kalman.smooth(y, model, gate=0.999) and None,
        "kalman (filtering)": lambda: kalman.filter(y, model, gate=0.999) and None,
    }


def with_pandas(name):
    """The index has no `freq`, as when it comes from a file, and is new to each call, so that nothing is cached."""
    model, rng = SYSTEMS[name], np.random.default_rng(0)
    y = rng.normal(size=(1_000_000, model.structure().signal().shape[1])).cumsum(axis=0)
    y[rng.random(len(y)) < 0.1] = np.nan
    stamps, table = pd.date_range("2020-01-01", periods=len(y), freq="s").to_numpy(), pd.DataFrame(y)

    def ours():
        table.index = pd.DatetimeIndex(stamps, copy=False)
        return kalman.smooth(table, model).mean[:100]

    return {"kalman": ours, "kalman on arrays": lambda: kalman.smooth(y, model).mean[:100]}


JOBS = (
    [
        Job(f"smooth 5,000 series of 200, {name}, {what}", target, functools.partial(fleet, name, gaps))
        for name in SYSTEMS
        for what, gaps, target in [("no gaps", 0.0, 3), ("separate gaps", 0.1, 6)]
    ]
    + [
        Job("filter and forecast 2,000 series of 100, trend, no gaps", 4, functools.partial(forecasts, 0.0)),
        Job("filter and forecast 2,000 series of 100, trend, separate gaps", 4, functools.partial(forecasts, 0.1)),
        Job("smooth 2,000 Poisson series of 100", 1, fleet_of_counts),
        Job("the forecast table of 100 Poisson series of 100", 4, forecast_counts),
        Job("smooth 500 series of 100 under a gate", 0.1, gated_fleet),
    ]
    + [
        Job(f"smooth 1,000,000 rows from pandas, {name}", 1 / 1.2, functools.partial(with_pandas, name))
        for name in SYSTEMS
    ]
)
