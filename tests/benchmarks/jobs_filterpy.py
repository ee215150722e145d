"""The adapter and the estimators beside filterpy."""

from functools import partial

import filterpy.kalman
import numpy as np
from harness import Job

import kalman
from kalman import compat, models, observe

PRIOR = kalman.Gaussian(np.zeros(4), 100.0)


def car(q):
    return kalman.Model(models.ConstantVelocity(2, q), observe.Normal(4.0), PRIOR)


def tracker(kind, q=0.5):
    kf, dynamics = kind(4, 2), car(q).dynamics
    (kf.F, kf.Q), kf.H = dynamics.transition(1.0), dynamics.signal.copy()
    kf.x, kf.P, kf.R = np.zeros(4), 100.0 * np.eye(4), 4.0 * np.eye(2)
    return kf


def adapter(run):
    zs = kalman.simulate(car(0.5), 2000, rng=0).observations
    kinds = {"kalman": compat.KalmanFilter, "filterpy": filterpy.kalman.KalmanFilter}
    return {name: lambda kind=kind: run(tracker(kind), zs) for name, kind in kinds.items()}


def by_steps(kf, zs):
    for z in zs:
        kf.predict()
        kf.update(z)
    return kf.x


def in_a_batch(kf, zs):
    return kf.batch_filter(zs)[0]


JOBS = [
    Job("compat: predict and update, 4 x 2", 6, partial(adapter, by_steps)),
    Job("compat: batch_filter, 4 x 2", 30, partial(adapter, in_a_batch)),
]
