"""Follow a tumbling body with a gyroscope, an accelerometer and a magnetometer, and learn the gyroscope's biases."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.transform import Rotation

import kalman
from kalman import Gaussian, models, observe

gravity = observe.Direction([0, 0, 9.81], R=0.3**2)
compass = observe.Direction([0, 20, -44], R=2.0**2)  # In microteslas: east, north and up.
gyroscope = models.Attitude(q_gyro=1e-5, q_bias=1e-7)

times = 0.01 * np.arange(3000)
rates = 2 * np.sin(np.outer(times, [0.5, 0.8, 1.3]))
true_start = Gaussian([1.0, -2.0, 0.5, 0.03, -0.02, 0.01], 0.0)
truth, y = kalman.simulate(kalman.Model(gyroscope, [gravity, compass], true_start), times=times, u=rates, rng=0)
y[(times > 10) & (times < 20), 3:] = np.nan  # Near steel, the compass is of no use.

any_orientation = Gaussian(np.zeros(6), [10.0] * 3 + [0.05**2] * 3)
model = kalman.Model(gyroscope, [gravity, compass], any_orientation)
runs = {
    "filtered": kalman.filter(y, model, times=times, u=rates),
    "smoothed": kalman.smooth(y, model, times=times, u=rates),
}

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(10, 6.5), layout="constrained")
for (name, run), color in zip(runs.items(), ["tab:blue", "tab:green"], strict=True):
    error = np.degrees((Rotation.from_rotvec(run.mean[:, :3]).inv() * Rotation.from_rotvec(truth[:, :3])).magnitude())
    expected = np.degrees(np.linalg.norm(run.std[:, :3], axis=1))
    print(
        f"{name}: the error is {np.sqrt(np.mean(error**2)):.2f}°, and {np.sqrt(np.mean(expected**2)):.2f}° was expected"
    )
    top.plot(times, error, color=color, linewidth=0.8, label=name)
    top.plot(times, expected, color=color, linestyle="--", label=f"{name}, as expected")
    bottom.plot(times, run.mean[:, 3:], color=color)
bottom.plot(times, truth[:, 3:], "k:", label=["truth", None, None])
top.set(title="A tumbling body, with no compass for ten seconds", ylabel="error in the orientation (°)", ylim=(0, 2.5))
bottom.set(xlabel="time (s)", ylabel="gyroscope's biases (rad/s)", ylim=(-0.05, 0.05))
for ax in (top, bottom):
    ax.legend(loc="upper right", ncols=4, frameon=False)
figure.savefig("attitude.png", dpi=110)
print("Saved attitude.png")
