"""A filterpy program that tracks an aircraft by range and azimuth, with an unscented filter and its smoother."""

import numpy as np
from filterpy.common import Q_discrete_white_noise, Saver
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

DT = 3.0


def fly(x, dt):
    return np.kron(np.eye(2), [[1, dt], [0, 1]]) @ x


def echo(x):
    return [np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])]


def subtract_echoes(a, b):
    y = np.subtract(a, b)
    if y[1] > np.pi:
        y[1] -= 2 * np.pi
    if y[1] < -np.pi:
        y[1] += 2 * np.pi
    return y


def mean_echo(echoes, weights):
    return echoes[0] + weights @ [subtract_echoes(each, echoes[0]) for each in echoes]


def new_filter():
    points = MerweScaledSigmaPoints(4, alpha=0.1, beta=2.0, kappa=-1.0)
    ukf = UnscentedKalmanFilter(4, 2, DT, echo, fly, points, z_mean_fn=mean_echo, residual_z=subtract_echoes)
    ukf.x, ukf.P = np.array([-9000.0, 10.0, 4000.0, -90.0]), np.diag([300.0, 30.0, 300.0, 30.0]) ** 2
    ukf.Q = Q_discrete_white_noise(2, DT, var=0.1, block_size=2)
    ukf.R = np.diag([5.0, np.radians(0.5)]) ** 2
    return ukf


rng, ukf = np.random.default_rng(2), new_filter()
path = [fly([-9100, 15, 4100, -100], DT * step) for step in range(1, 31)]  # It crosses the azimuth of ±π.
readings = np.array([subtract_echoes(echo(x), rng.multivariate_normal([0, 0], ukf.R)) for x in path])
saver = Saver(ukf)
means, covariances = ukf.batch_filter(readings, saver=saver)
smoothed = ukf.rts_smoother(means, covariances)[0]
