"""A filterpy program that locates a wheeled robot by its range and bearing to landmarks, with an extended filter."""

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter

DT, ODOMETRY_NOISE = 0.5, np.diag([0.05, 0.02]) ** 2
LANDMARKS = np.array([[5.0, 10.0], [-8.0, 4.0], [3.0, -6.0]])


def drive(x, u):
    heading = x[2, 0]
    moved = x + DT * np.array([[u[0] * np.cos(heading)], [u[0] * np.sin(heading)], [u[1]]])
    moved[2] %= 2 * np.pi
    return moved


class Robot(ExtendedKalmanFilter):
    def __init__(self):
        super().__init__(dim_x=3, dim_z=2, dim_u=2)
        self.P, self.R = np.diag([0.3, 0.3, 0.05]), np.diag([0.2, 0.03]) ** 2

    def predict_x(self, u):
        cos, sin = np.cos(self.x[2, 0]), np.sin(self.x[2, 0])
        self.F = np.array([[1, 0, -DT * u[0] * sin], [0, 1, DT * u[0] * cos], [0, 0, 1]])
        V = DT * np.array([[cos, 0], [sin, 0], [0, 1]])
        self.Q = V @ ODOMETRY_NOISE @ V.T
        self.x = drive(self.x, u)


def sighting(x, landmark):
    dx, dy = landmark - x[:2, 0]
    return np.array([[np.hypot(dx, dy)], [np.arctan2(dy, dx) - x[2, 0]]])


def sighting_jacobian(x, landmark):
    dx, dy = landmark - x[:2, 0]
    squared = dx**2 + dy**2
    return np.array([[-dx / np.sqrt(squared), -dy / np.sqrt(squared), 0], [dy / squared, -dx / squared, -1]])


def residual(a, b):
    y = a - b
    y[1, 0] = (y[1, 0] + np.pi) % (2 * np.pi) - np.pi
    return y


rng, ekf, truth = np.random.default_rng(1), Robot(), np.zeros((3, 1))
times, controls, landmarks, readings, means, covariances, scores = ([] for _ in range(7))
for step in range(35):
    u = np.array([2 + 0.3 * np.sin(step), 0.45])
    truth = drive(truth, rng.multivariate_normal(u, ODOMETRY_NOISE))
    ekf.predict(u=u)
    for landmark in LANDMARKS[: 1 + step % 3]:
        z = residual(sighting(truth, landmark), np.sqrt(ekf.R) @ rng.normal(size=(2, 1)))
        ekf.update(z, HJacobian=sighting_jacobian, Hx=sighting, args=landmark, hx_args=(landmark,), residual=residual)
        times.append(step)
        controls.append(u)
        landmarks.append(landmark)
        readings.append(z.ravel())
        means.append(ekf.x)
        covariances.append(ekf.P)
        scores.append(ekf.log_likelihood)
