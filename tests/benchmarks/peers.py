"""The other libraries, each set up to do a linear Gaussian job at its best."""

from typing import NamedTuple

import numpy as np


class System(NamedTuple):
    """x ← F x + G e with e standard normal, y = H x + noise with covariance R, and the prior N(0, P)."""

    F: np.ndarray
    G: np.ndarray
    H: np.ndarray
    R: np.ndarray
    P: np.ndarray


def jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def last(means, covs):
    """Stand for a result by its last mean and covariance, which is enough to compare and costs no time."""
    return np.append(means[-1], covs[-1])


def first(means, covs):
    return np.append(means[0], covs[0])


def _fill(representation, system):
    representation["design"], representation["obs_cov"] = system.H, system.R
    representation["transition"], representation["selection"] = system.F, system.G
    representation["state_cov"] = np.eye(system.G.shape[1])
    representation.initialize_known(np.zeros(len(system.F)), system.P)
    return representation


def _by_verb(verb, representation):
    def filtered():
        result = representation.filter()
        return last(result.filtered_state.T, result.filtered_state_cov.T)

    def smoothed():
        result = representation.smooth()
        return first(result.smoothed_state.T, result.smoothed_state_cov.T)

    def signal():
        result, h = representation.smooth(), representation["design"][0]
        return np.append(h @ result.smoothed_state, np.sqrt(h @ np.tensordot(h, result.smoothed_state_cov, 1)))

    return {"signal": signal, "filter": filtered, "smooth": smoothed, "loglik": representation.loglike}[verb]


def ssfortran(verb, system, y, univariate):
    import ssfortran as ss

    representation = _fill(ss.Representation(y, *system.G.shape), system)
    representation.filter_method = ss.FILTER_UNIVARIATE if univariate else ss.FILTER_CONVENTIONAL
    return _by_verb(verb, representation)


def statsmodels(verb, system, y, method="conventional"):
    from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

    representation = kalman_smoother.KalmanSmoother(y.shape[1], *system.G.shape)
    representation.bind(np.ascontiguousarray(y))
    representation.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    representation.filter_univariate, representation.filter_collapsed = method == "univariate", method == "collapsed"
    if verb == "filter":
        representation.conserve_memory = (
            kalman_filter.MEMORY_NO_FORECAST
            | kalman_filter.MEMORY_NO_GAIN
            | kalman_filter.MEMORY_NO_SMOOTHING
            | kalman_filter.MEMORY_NO_STD_FORECAST
        )
    return _by_verb(verb, _fill(representation, system))


def kalman_py(verb, system, y):
    """It predicts before the first row, which is forgotten by the last. So its smoother is compared there too."""
    import kalman_py

    on_device = jax().numpy.asarray(y)
    peer = kalman_py.KalmanFilter(system.F, system.H, system.G @ system.G.T, system.R, system.P[0] * 0, system.P)

    def run():
        result = peer.filter(on_device, backend="jax")
        result = peer.smooth(result) if verb == "smooth" else result
        means, covs = np.asarray(result.means), np.asarray(result.covs)
        return last(means, covs) if verb == "filter" and len(y) > 1000 else None

    return run


def dynamax(verb, system, y):
    on_device = jax().numpy.asarray
    from dynamax.linear_gaussian_ssm import inference

    matrices = (system.P[0] * 0, system.P, system.F, system.G @ system.G.T, system.H, system.R)
    params, y = inference.make_lgssm_params(*map(on_device, matrices)), on_device(y)
    filtering = jax().jit(
        lambda y: (r := inference.lgssm_filter(params, y)) and (r.filtered_means, r.filtered_covariances)
    )
    smoothing = jax().jit(
        lambda y: (r := inference.lgssm_smoother(params, y)) and (r.smoothed_means, r.smoothed_covariances)
    )
    if verb == "filter":
        return lambda: last(*map(np.asarray, filtering(y)))
    return lambda: first(*map(np.asarray, smoothing(y)))


def filterpy_filter(system):
    from filterpy.kalman import KalmanFilter

    peer = KalmanFilter(*system.H.shape[::-1])
    peer.F, peer.Q, peer.H, peer.R = system.F, system.G @ system.G.T, system.H, system.R
    peer.x, peer.P = np.zeros(len(system.F)), system.P.copy()
    return peer


def filterpy(verb, system, y):
    rows = [None if np.isnan(z).any() else z for z in y]

    def run():
        peer = filterpy_filter(system)
        means, covs, _, _ = peer.batch_filter(rows, update_first=True)
        return last(means, covs) if verb == "filter" else first(*peer.rts_smoother(means, covs)[:2])

    return run


def all_for(verb, system, y):
    """Return every peer that can do the job, at each setting that might be its fastest."""
    (m, n), sides = system.H.shape, {}
    if m <= 50:
        sides["ssfortran"], sides["statsmodels"] = ssfortran(verb, system, y, False), statsmodels(verb, system, y)
    if m > 1:
        sides["ssfortran (univariate)"] = ssfortran(verb, system, y, True)
        sides["statsmodels (univariate)"] = statsmodels(verb, system, y, "univariate")
    if m > n:
        sides["statsmodels (collapsed)"] = statsmodels(verb, system, y, "collapsed")
    if verb != "loglik" and not np.isnan(y).any():
        sides["kalman-py"], sides["dynamax"] = kalman_py(verb, system, y), dynamax(verb, system, y)
    if verb != "loglik" and (n, m) == (4, 2) and len(y) <= 20_000:
        sides["filterpy"] = filterpy(verb, system, y)
    return sides
