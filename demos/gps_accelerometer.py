"""Fuse a 1 Hz GPS with a biased 50 Hz accelerometer, and keep the track through a tunnel.

The drive is simulated. The accelerometer reads in the map's axes, as it does once an attitude filter has turned it.
"""

import matplotlib.pyplot as plt
import numpy as np

import kalman
from kalman import Gaussian, models, observe

rng = np.random.default_rng(1)
times = np.arange(0, 100, 0.02)
rates, radii, bias = np.array([0.012, 0.1]), np.array([900.0, 90.0]), np.array([0.2, -0.12])
truth = radii * np.sin(rates * times[:, None])
acceleration = -(rates**2) * truth + bias + 0.3 * rng.normal(size=truth.shape)

# Each fix states its own accuracy. NaN marks the rows in which the GPS is silent.
tunnel = (times > 50) & (times < 75)
has_fix = (np.arange(len(times)) % 50 == 0) & ~tunnel
accuracy = rng.uniform(2, 6, size=(len(times), 1))
fixes = np.where(has_fix[:, None], truth + accuracy * rng.normal(size=truth.shape), np.nan)

# For each axis the state is position, velocity, acceleration and the accelerometer's bias, which drifts slowly.
axis = np.diag([1.0, 1.0, 0.0], k=1)
dynamics = models.Continuous(A=np.kron(np.eye(2), axis), Qc=np.tile([0, 0, 0.05, 1e-6], 2))
gps = observe.Normal(16.0, H=np.kron(np.eye(2), [1, 0, 0, 0]))
accelerometer = observe.Normal(0.3**2, H=np.kron(np.eye(2), [0, 0, 1, 1]))
prior = Gaussian(np.zeros(8), np.tile([100.0, 20.0, 2.0, 0.5], 2) ** 2)
model = kalman.Model(dynamics, [gps, accelerometer], prior)

# Live, each sensor is fused when it speaks.
live, positions = kalman.Filter(model), []
for t in range(len(times)):
    if t:
        live.predict(dt=times[t] - times[t - 1])
    live.update(acceleration[t], accelerometer)
    if has_fix[t]:
        live.update(fixes[t], gps, R=accuracy[t, 0] ** 2)
    positions.append(live.mean[[0, 4]])

# Afterwards, the whole record is smoothed, with the sensors' columns side by side.
variances = np.hstack([accuracy**2, accuracy**2, np.full(truth.shape, 0.3**2)])
smoothed = kalman.smooth(np.hstack([fixes, acceleration]), model, times=times, R=variances[:, :, None] * np.eye(4))
alone = kalman.filter(fixes, kalman.Model(models.ConstantVelocity(2, q=2.0), observe.Normal(16.0)), times=times)

figure, axes = plt.subplot_mosaic("mm;eb", figsize=(12, 8), layout="constrained")
axes["m"].plot(*truth[tunnel].T, color="0.88", linewidth=14, label="tunnel")
axes["m"].plot(*fixes.T, "k.", markersize=4, label="GPS fixes")
tracks = {
    "GPS alone": alone.mean[:, [0, 2]],
    "fused, live": np.array(positions),
    "fused, smoothed": smoothed.mean[:, [0, 4]],
}
for (name, track), color in zip(tracks.items(), ["tab:red", "tab:blue", "tab:green"], strict=True):
    error = np.linalg.norm(track - truth, axis=1)
    print(f"{name:>16}: {np.sqrt(np.mean(error[tunnel] ** 2)):6.1f} m from the truth in the tunnel (root mean square)")
    axes["m"].plot(*track.T, color=color, linewidth=1.2, label=name)
    axes["e"].semilogy(times, error, color=color, linewidth=1)
axes["m"].set(title="A drive through a tunnel", xlabel="east (m)", ylabel="north (m)", ylim=(-160, 160))
axes["m"].legend(loc="upper center", ncols=5, handletextpad=1.2, frameon=False)
axes["e"].axvspan(50, 75, color="0.88")
axes["e"].set(title="Distance from the truth", xlabel="time (s)", ylabel="m", ylim=(0.1, 1000))

for state, name, true, color in zip([3, 7], ["east", "north"], bias, ["tab:purple", "tab:brown"], strict=True):
    mean, std = smoothed.mean[:, state], smoothed.std[:, state]
    axes["b"].plot(times, mean, color=color, label=name)
    axes["b"].fill_between(times, mean - 2 * std, mean + 2 * std, color=color, alpha=0.2)
    axes["b"].axhline(true, color="k", linestyle="--", linewidth=1)
axes["b"].set(title="The accelerometer's bias, smoothed and true (dashed)", xlabel="time (s)", ylabel="m/s²")
axes["b"].legend(frameon=False)
figure.savefig("gps_accelerometer.png", dpi=110)
print("Saved gps_accelerometer.png")
