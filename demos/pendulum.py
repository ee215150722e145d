"""Your own model, in plain Python: find the swing and the length of a pendulum from one coordinate on camera."""

import matplotlib.pyplot as plt
import numpy as np

import kalman
from kalman import Gaussian, models, observe

GRAVITY, FRICTION, LENGTH = 9.81, 0.15, 1.5


def swing(state, dt):
    """Move the angle and its rate by one leapfrog step. The length is in the state so that it is estimated too."""
    angle, rate, length = state
    angle += rate * dt / 2
    rate -= (GRAVITY / length * np.sin(angle) + FRICTION * rate) * dt
    return np.array([angle + rate * dt / 2, rate, length])


def sideways(state):
    angle, _, length = state
    return length * np.sin(angle)


dynamics = models.Nonlinear(swing, Q=lambda dt: np.diag([0, 0.01 * dt, 0]), angles=[0])
camera = observe.Normal(0.1**2, H=sideways)
model = kalman.Model(dynamics, camera, prior=Gaussian([1.0, 0.0, 1.2], [0.3**2, 0.3**2, 0.25**2]))
print(kalman.check(model))

times = 0.04 * np.arange(300)
released = kalman.Model(dynamics, camera, prior=Gaussian([1.3, 0.0, LENGTH], 0.0))
truth, seen = kalman.simulate(released, len(times), times=times, rng=1)
seen[(times > 5) & (times < 8)] = np.nan  # Something blocks the view.

filtered, smoothed = kalman.filter(seen, model, times=times), kalman.smooth(seen, model, times=times)
print(f"Length: {smoothed.mean[-1, 2]:.3f} ± {smoothed.std[-1, 2]:.3f} m (truly {LENGTH})")

figure, axes = plt.subplots(3, sharex=True, figsize=(10, 8), layout="constrained")
axes[0].plot(times, seen, "k.", markersize=3, label="camera")
axes[0].plot(times, smoothed.signal.mean, color="tab:green", label="smoothed")
axes[0].set(title="A pendulum of unknown length, hidden for three seconds", ylabel="sideways position (m)")
for name, run, color in [("filtered", filtered, "tab:blue"), ("smoothed", smoothed, "tab:green")]:
    error, length = run.mean[:, 0] - truth[:, 0], run.mean[:, 2]
    for ax, mean, std in [(axes[1], error, run.std[:, 0]), (axes[2], length, run.std[:, 2])]:
        ax.plot(times, mean, color=color, label=f"{name} ± 2 standard deviations")
        ax.fill_between(times, mean - 2 * std, mean + 2 * std, color=color, alpha=0.2)
for ax, true in [(axes[1], 0), (axes[2], LENGTH)]:
    ax.axhline(true, color="k", linestyle="--", linewidth=1, label="truth")
axes[1].set(ylabel="error in the angle (rad)", ylim=(-0.35, 0.35))
axes[2].set(xlabel="time (s)", ylabel="length (m)", ylim=(1.2, 1.8))
for ax in axes[::2]:
    ax.legend(loc="upper right", ncols=3, frameon=False)
figure.savefig("pendulum.png", dpi=110)
print("Saved pendulum.png")
