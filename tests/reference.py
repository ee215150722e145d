"""The Kalman filter, its smoother and the Laplace update, in plain NumPy."""

import numpy as np
from numpy.linalg import inv, slogdet


def predict(mean, cov, F, Q):
    """Return the mean and covariance of F x + noise."""
    return F @ mean, F @ cov @ F.T + Q


def update(mean, cov, y, H, R):
    """Return the mean and covariance of x given y = H x + noise, and the log-density of y. NaN in y is missing."""
    seen = ~np.isnan(y)
    y, H, R = y[seen], H[seen], R[np.ix_(seen, seen)]
    innovation, S = y - H @ mean, H @ cov @ H.T + R
    gain = cov @ H.T @ inv(S)
    keep = np.eye(len(mean)) - gain @ H
    loglik = -(innovation @ inv(S) @ innovation + slogdet(2 * np.pi * S).logabsdet) / 2
    return mean + gain @ innovation, keep @ cov @ keep.T + gain @ R @ gain.T, loglik  # Joseph's form


def filter(ys, mean, cov, F, Q, H, R):
    """Return each row's mean and covariance given the rows up to it, and the log-likelihood. The prior is for row 0."""
    means, covs, loglik = [], [], 0.0
    for t, y in enumerate(ys):
        if t > 0:
            mean, cov = predict(mean, cov, F, Q)
        mean, cov, evidence = update(mean, cov, y, H, R)
        means.append(mean)
        covs.append(cov)
        loglik += evidence
    return np.array(means), np.array(covs), loglik


def smooth(means, covs, F, Q):
    """Turn filtered means and covariances into those given all the rows (Rauch, Tung and Striebel)."""
    means, covs = means.copy(), covs.copy()
    for t in reversed(range(len(means) - 1)):
        predicted_mean, predicted_cov = predict(means[t], covs[t], F, Q)
        gain = covs[t] @ F.T @ inv(predicted_cov)
        means[t] += gain @ (means[t + 1] - predicted_mean)
        covs[t] += gain @ (covs[t + 1] - predicted_cov) @ gain.T
    return means, covs


def laplace_update(mean, cov, y, H, logpdf, grad, hess):
    """As `update`, for a concave `logpdf(y, signal)` of each element. `grad` and `hess` are its derivatives."""

    def log_posterior(x):
        return np.nansum(logpdf(y, H @ x)) - (x - mean) @ inv(cov) @ (x - mean) / 2

    mode = mean
    for _ in range(100):
        # Newton's step is a Gaussian update by the sites, the quadratics that match logpdf at this signal.
        signal = H @ mode
        variance = -1 / hess(y, signal)
        target, posterior_cov, _ = update(mean, cov, signal + variance * grad(y, signal), H, np.diag(variance))
        step = target - mode
        # A step of over a standard deviation may overshoot, so halve it until it climbs.
        while step @ inv(posterior_cov) @ step > 1 and log_posterior(mode + step) < log_posterior(mode):
            step = step / 2
        mode = mode + step
    return mode, posterior_cov, log_posterior(mode) + (slogdet(posterior_cov).logabsdet - slogdet(cov).logabsdet) / 2
