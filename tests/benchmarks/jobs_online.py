"""Everyday uses of a running filter, with 4 states and 2 sensors."""

import numpy as np
import peers
from harness import Job
from jobs_linear import problem

import kalman
from kalman import observe

STEPS = 2000


def tracking(steps=STEPS):
    """Return a model, the same as matrices, and readings. filterpy's extra first prediction is soon forgotten."""
    model, system, y = problem("velocity (4 x 2)", steps, 0.0)
    return model, system, list(y)


def read_state():
    model, system, rows = tracking()

    def ours():
        live = kalman.Filter(model)
        for z in rows:
            live.step(z)
            mean, cov = live.mean, live.cov
        return np.append(mean, cov)

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z in rows:
            peer.predict()
            peer.update(z)
            mean, cov = peer.x, peer.P
        return np.append(mean, cov)

    return {"kalman": ours, "filterpy": filterpy}


def gate_by_distance():
    """Each step weighs five candidates, as a tracker in clutter does."""
    model, system, rows = tracking()
    clutter = np.random.default_rng(0).normal(size=(5, 2))

    def ours():
        live = kalman.Filter(model)
        for z in rows:
            live.predict()
            distances = live.distance(z + clutter)
            live.update(z)
        return distances

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z in rows:
            peer.predict()
            errors = z + clutter - peer.H @ peer.x
            distances = (errors @ np.linalg.inv(peer.H @ peer.P @ peer.H.T + peer.R) * errors).sum(axis=1)
            peer.update(z)
        return distances

    return {"kalman": ours, "filterpy": filterpy}


def read_innovation():
    model, system, rows = tracking()

    def ours():
        live = kalman.Filter(model)
        for z in rows:
            live.step(z)
            mean, cov = live.innovation.mean, live.innovation.cov
        return np.append(mean, cov)

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z in rows:
            peer.predict()
            peer.update(z)
            mean, cov = peer.y, peer.S
        return np.append(mean, cov)

    return {"kalman": ours, "filterpy": filterpy}


def factors():
    return np.random.default_rng(3).uniform(0.5, 2, STEPS)


def new_R():
    model, system, rows = tracking()
    readings = [(z, factor * system.R) for z, factor in zip(rows, factors(), strict=True)]

    def ours():
        live = kalman.Filter(model)
        for z, R in readings:
            live.step(z, R=R)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z, R in readings:
            peer.predict()
            peer.update(z, R=R)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def new_H():
    model, system, rows = tracking()
    turns = [np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) for angle in factors()]
    readings = [(turn @ z, turn @ system.H) for z, turn in zip(rows, turns, strict=True)]

    def ours():
        live = kalman.Filter(model)
        for z, H in readings:
            live.step(z, H=H)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z, H in readings:
            peer.predict()
            peer.update(z, H=H)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def new_F_and_Q():
    model, system, rows = tracking()
    readings = [(z, *model.dynamics.transition(dt)) for z, dt in zip(rows, factors(), strict=True)]

    def ours():
        live = kalman.Filter(model)
        for z, F, Q in readings:
            live.step(z, F=F, Q=Q)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z, F, Q in readings:
            peer.predict(F=F, Q=Q)
            peer.update(z)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def two_sensors():
    model, system, rows = tracking()
    readings = list(zip(rows, np.gradient(rows, axis=0), strict=True))
    H, R = np.eye(4)[1::2], 2 * np.eye(2)
    gps, doppler = observe.Normal(system.R, H=system.H), observe.Normal(R, H=H)

    def ours():
        live = kalman.Filter(model)
        for position, velocity in readings:
            live.predict()
            live.update(position, gps)
            live.predict()
            live.update(velocity, doppler)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for position, velocity in readings:
            peer.predict()
            peer.update(position)
            peer.predict()
            peer.update(velocity, R=R, H=H)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def new_sensor():
    model, system, rows = tracking()
    readings, H = [(z, factor * system.R) for z, factor in zip(rows, factors(), strict=True)], system.H

    def ours():
        live = kalman.Filter(model)
        for z, R in readings:
            live.predict()
            live.update(z, observe.Normal(R, H=H))
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z, R in readings:
            peer.predict()
            peer.update(z, R=R, H=H)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def new_filter():
    """A first step is an update alone, so filterpy is spared its prediction."""
    from filterpy.kalman import KalmanFilter

    model, (F, G, H, R, P), rows = tracking(500)
    Q = G @ G.T

    def ours():
        for z in rows:
            live = kalman.Filter(model)
            live.step(z)
        return live.mean

    def filterpy():
        for z in rows:
            peer = KalmanFilter(4, 2)
            peer.x, peer.P, peer.F, peer.Q, peer.H, peer.R = np.zeros(4), P.copy(), F, Q, H, R
            peer.update(z)
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


def fixed_lag():
    """filterpy's smoothed states are not the exact ones, so the two are compared on the filtered state."""
    from filterpy.kalman import FixedLagSmoother

    model, (F, G, H, R, P), rows = tracking(500)

    def ours():
        live, smoothed = kalman.FixedLagSmoother(model, 10), []
        for z in rows:
            live.step(z)
            smoothed.append(live.smoothed.mean)
        return live.mean

    def filterpy():
        peer, smoothed = FixedLagSmoother(4, 2, N=10), []
        peer.x, peer.P, peer.F, peer.Q, peer.H, peer.R = np.zeros(4), P.copy(), F, G @ G.T, H, R
        for t, z in enumerate(rows):
            peer.smooth(z)
            smoothed.append(peer.xSmooth[max(0, t - 10)])
        return peer.x

    return {"kalman": ours, "filterpy": filterpy}


class Velocity(kalman.Dynamics):
    """Constant velocity in the plane, as a user would write it."""

    signal = np.eye(4)[::2]

    def transition(self, dt):
        a, b, c = dt**3 / 6, dt**2 / 4, dt / 2
        F = np.array([[1, dt, 0, 0], [0, 1, 0, 0], [0, 0, 1, dt], [0, 0, 0, 1]])
        return F, np.array([[a, b, 0, 0], [b, c, 0, 0], [0, 0, a, b], [0, 0, b, c]])


def own_transition():
    built_in, _, rows = tracking()
    model, y, times = kalman.Model(Velocity(), built_in.observation, built_in.prior), np.array(rows), factors().cumsum()
    lengths = np.diff(times).tolist()

    def calls():
        for dt in lengths:
            model.dynamics.transition(dt)

    return {"kalman": lambda: kalman.filter(y, model, times=times).mean, "its calls alone": calls}


JOBS = [
    Job("stream (4 x 2), reading the mean and covariance, 2,000 steps", 8, read_state),
    Job("stream (4 x 2), reading the innovation, 2,000 steps", 5, read_innovation),
    Job("stream (4 x 2), the distances of five readings, 2,000 steps", 2, gate_by_distance),
    Job("stream (4 x 2), a new R each step, 2,000 steps", 5, new_R),
    Job("stream (4 x 2), a new H each step, 2,000 steps", 5, new_H),
    Job("stream (4 x 2), a new F and Q each step, 2,000 steps", 5, new_F_and_Q),
    Job("stream (4 x 2), two sensors in turn, 4,000 steps", 8, two_sensors),
    Job("stream (4 x 2), a new Normal each update, 2,000 steps", 2, new_sensor),
    Job("a new Filter (4 x 2) and its first step, 500 tracks", 2, new_filter),
    Job("fixed lag of 10 (4 x 2), read at each step, 500 steps", 3, fixed_lag),
    Job("uneven times, a user's transition (4 x 2), 2,000 rows", 0.5, own_transition),
]
