"""Beside filterpy: the same answers, in less time, and a case in which filterpy runs out of digits."""

import time

import filterpy.kalman
import matplotlib.pyplot as plt
import numpy as np

import kalman
from kalman import Gaussian, Model, compat, models, observe

print("1. A car with a position sensor\n")
car = Model(models.ConstantVelocity(2, q=0.5), observe.Normal(4.0), Gaussian([0, 0, 0, 0], 100.0))
positions = kalman.simulate(car, 1000, rng=0).observations
comparison = kalman.compare(positions, car)
print(comparison)
comparison.plot()
plt.savefig("compare_filterpy.png", dpi=130)


def script(KalmanFilter):
    """A filterpy script. Return its last state, and the seconds that it took."""
    kf = KalmanFilter(dim_x=4, dim_z=2)
    kf.F = np.kron(np.eye(2), [[1, 1], [0, 1]])
    kf.H = np.kron(np.eye(2), [[1, 0]])
    kf.Q = compat.Q_discrete_white_noise(2, var=0.5, block_size=2)
    kf.P *= 100
    kf.R *= 4
    start = time.perf_counter()
    for z in positions:
        kf.predict()
        kf.update(z)
    return kf.x, time.perf_counter() - start


print("\n2. The same script with one import changed\n")
script(compat.KalmanFilter)  # The first use compiles.
(ours, our_time), (theirs, their_time) = script(compat.KalmanFilter), script(filterpy.kalman.KalmanFilter)
print(f"The last states differ by {np.abs(ours - theirs).max():.1e}.")
print(f"kalman.compat took {1e3 * our_time:.1f} ms, and filterpy {1e3 * their_time:.1f} ms.")

print("\n3. A vague prior and a precise sensor\n")
# With no process noise the path is a straight line, so least squares gives the exact answer.
times = np.arange(30.0)
y = 5 + 2 * times + 1e-3 * np.random.default_rng(0).normal(size=30)
line = Model(models.ConstantVelocity(1, q=0), observe.Normal(1e-6), Gaussian([0, 0], 1e12))
(slope, _), unscaled = np.polyfit(times, y, 1, cov="unscaled")
std = np.sqrt(1e-6 * unscaled[0, 0])

here = kalman.filter(y, line)
means, covs, _, _ = kalman.to_filterpy(line, update_first=True).batch_filter(y, update_first=True)
print(f"{'':<10}{'velocity':>14}{'its std':>12}{'error / std':>14}")
rows = {
    "exact": (slope, std**2),
    "kalman": (here.mean[-1, 1], here.cov[-1, 1, 1]),
    "filterpy": (means[-1, 1], covs[-1, 1, 1]),
}
for name, (velocity, variance) in rows.items():
    print(f"{name:<10}{velocity:>14.8f}{np.sqrt(variance):>12.3e}{abs(velocity - slope) / std:>14.1e}")
print("\nSaved compare_filterpy.png")
