"""Many boxes in a video, as SORT tracks them with 7 states, a stream whose readings come late, and an IMU."""

from functools import partial

import numpy as np
import peers
from filterpy.kalman import KalmanFilter
from harness import Job
from jobs_online import tracking

import kalman
from kalman import models, observe

FRAMES = 20
F, H = np.eye(7) + np.eye(7, k=4), np.eye(4, 7)
Q, R, P = np.diag([1, 1, 1, 1, 0.01, 0.01, 1e-4]), np.diag([1.0, 1, 10, 10]), np.diag([10.0] * 4 + [1e4] * 3)


def frames(count):
    """Predict every track, find all the distances, and update each track by its nearest detection."""
    rng = np.random.default_rng(0)
    start = np.pad(rng.uniform(0, 1e4, (count, 4)), ((0, 0), (0, 3)))
    scans = [rng.permutation(start[:, :4] + t + rng.normal(size=(count, 4))) for t in range(FRAMES)]

    def ours():
        bank = kalman.FilterBank(kalman.Model(models.Linear(F, Q), observe.Normal(R, H=H)))
        ids = bank.add(start, P)
        for z in scans:
            bank.predict()
            bank.update(ids, z[bank.distance(z).argmin(axis=1)])
        return bank.mean

    def batched():
        x, cov = start, np.tile(P, (count, 1, 1))
        for z in scans:
            x, cov = x @ F.T, F @ cov @ F.T + Q
            errors, inverse = z - (x @ H.T)[:, None], np.linalg.inv(H @ cov @ H.T + R)
            nearest = np.einsum("trm,trm->tr", errors @ inverse, errors).argmin(axis=1)
            gain = cov @ H.T @ inverse
            x, cov = x + (gain @ errors[np.arange(count), nearest, :, None])[..., 0], cov - gain @ H @ cov
        return x

    def filterpy():
        filters = [KalmanFilter(7, 4) for _ in start]
        for peer, x in zip(filters, start, strict=True):
            peer.x, peer.P, peer.F, peer.Q, peer.H, peer.R = x.copy(), P.copy(), F, Q, H, R
        for z in scans:
            for peer in filters:
                peer.predict()
                errors = z - H @ peer.x
                peer.update(z[((errors @ np.linalg.inv(H @ peer.P @ H.T + R)) * errors).sum(axis=1).argmin()])
        return np.array([peer.x for peer in filters])

    return {"kalman": ours} | ({"batched NumPy": batched} if count > 5 else {"filterpy": filterpy})


def late_readings():
    model, system, rows = tracking()
    rng = np.random.default_rng(0)
    delays = (rng.random(len(rows)) < 0.1) * rng.uniform(1, 4, len(rows))
    arrivals = [(float(t), rows[t]) for t in np.argsort(np.arange(len(rows)) + delays)]

    def ours():
        live = kalman.Filter(model, history=5.0)
        for time, z in arrivals:
            live.step(z, time=time)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z in rows:
            peer.predict()
            peer.update(z)
        return peer.x

    return {"kalman": ours, "filterpy, sorted": filterpy}


def _cross_matrix(v):
    return np.array([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


def _rotation_matrix(turn):
    angle, cross = np.sqrt(turn @ turn) + 1e-300, _cross_matrix(turn)
    return np.eye(3) + np.sin(angle) / angle * cross + 2 * (np.sin(angle / 2) / angle) ** 2 * (cross @ cross)


def attitude(streaming):
    """A gyroscope and an accelerometer. The peer is a multiplicative filter, with its rotations in plain NumPy."""
    dt, gravity, rows = 0.01, np.array([0, 0, 9.81]), 2000
    prior = kalman.Gaussian(np.zeros(6), [0.01] * 3 + [1e-4] * 3)
    model = kalman.Model(models.Attitude(1e-6, 1e-9), observe.Direction(gravity, 1.0), prior)
    times = dt * np.arange(rows)
    rates = 2 * np.sin(np.outer(times, [0.5, 0.8, 1.3]))
    y = kalman.simulate(model, times=times, u=rates, rng=0).observations

    def whole():
        return _rotation_matrix(kalman.filter(y, model, times=times, u=rates).mean[-1, :3])[2]

    def stream():
        live = kalman.Filter(model)
        for z, u in zip(y, rates, strict=True):
            live.step(z, dt, u)
        return _rotation_matrix(live.mean[:3])[2]

    def filterpy():
        peer, rotation, bias = KalmanFilter(6, 3), np.eye(3), np.zeros(3)
        peer.x, peer.P, peer.Q = np.zeros(6), prior.cov.copy(), model.dynamics.transition(dt)[1]
        peer.F[:3, 3:] = -dt * np.eye(3)
        for t in range(rows):
            if t:
                turn = _rotation_matrix((rates[t] - bias) * dt)
                rotation, peer.F[:3, :3] = rotation @ turn, turn.T
                peer.predict()
            expected = gravity @ rotation
            peer.H[:, :3] = _cross_matrix(expected)
            peer.update(y[t] - expected)
            rotation, bias, peer.x = rotation @ _rotation_matrix(peer.x[:3]), bias + peer.x[3:], np.zeros(6)
        return rotation[2]

    return {"kalman": stream if streaming else whole, "filterpy": filterpy}


JOBS = [
    Job("a bank of 400 tracks (7 x 4), with all distances, 20 frames", 2, partial(frames, 400)),
    Job("a bank of 5 tracks (7 x 4), with all distances, 20 frames", 3, partial(frames, 5)),
    Job("stream (4 x 2), a tenth of the readings late, 2,000 steps", 3, late_readings),
    Job("attitude from an IMU, 2,000 rows", 20, partial(attitude, False), 0.01),
    Job("attitude from an IMU, 2,000 steps of a stream", 20, partial(attitude, True), 0.01),
]
