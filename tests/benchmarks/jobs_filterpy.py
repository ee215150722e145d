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


def multiple_models(run):
    qs, switch = (0.01, 5.0), np.array([[0.95, 0.05], [0.05, 0.95]])
    zs = kalman.simulate(car(0.5), 2000, rng=0).observations

    def theirs():
        imm = filterpy.kalman.IMMEstimator([tracker(filterpy.kalman.KalmanFilter, q) for q in qs], [0.5, 0.5], switch)
        means = np.empty((len(zs), 4))
        for t, z in enumerate(zs):
            if t:
                imm.predict()
            imm.update(z)
            means[t] = imm.x
        return means

    return {"kalman": lambda: run(kalman.MultipleModels([car(q) for q in qs], switch), zs), "filterpy": theirs}


def streamed(bank, zs):
    means = np.empty((len(zs), 4))
    for t, z in enumerate(zs):
        bank.step(z)
        means[t] = bank.mean
    return means


JOBS = [
    Job("compat: predict and update, 4 x 2", 6, partial(adapter, by_steps)),
    Job("compat: batch_filter, 4 x 2", 30, partial(adapter, in_a_batch)),
    Job("multiple models: 2 modes, whole series", 20, partial(multiple_models, lambda bank, zs: bank.filter(zs).mean)),
    Job("multiple models: 2 modes, streaming", 20, partial(multiple_models, streamed)),
]
