"""Decode an animal's position, live, from the simulated spikes of 80 place cells.

Each cell fires fastest at its own spot in the arena. Most bins of most cells hold no spike, so the counts are nothing
like Gaussian: each step finds the mode of the posterior given all 80 Poisson counts together.
"""

import matplotlib.pyplot as plt
import numpy as np

import kalman
from kalman import Gaussian, models, observe

CELLS, BIN, STEPS = 80, 0.02, 1500
PEAK_RATE, FIELD_WIDTH = 20.0, 15.0  # Spikes a second, and centimetres.

rng = np.random.default_rng(0)
centres = rng.uniform(-55, 55, size=(CELLS, 2))


def log_rates(state):
    """The state is x, vx, y, vy."""
    return np.log(PEAK_RATE) - ((state[::2] - centres) ** 2).sum(axis=1) / (2 * FIELD_WIDTH**2)


def slopes(state):
    jacobian = np.zeros((CELLS, 4))
    jacobian[:, ::2] = (centres - state[::2]) / FIELD_WIDTH**2
    return jacobian


times = BIN * np.arange(STEPS)
path = np.c_[30 * np.sin(0.35 * times) + 10 * np.sin(1.1 * times), 32 * np.sin(0.23 * times) + 8 * np.sin(0.9 * times)]
spikes = rng.poisson([BIN * np.exp(log_rates(np.array([x, 0, y, 0]))) for x, y in path])

cells = observe.Poisson(exposure=BIN, H=log_rates, jacobian=slopes)
live = kalman.Filter(kalman.Model(models.ConstantVelocity(ndim=2, q=100.0), cells, Gaussian(np.zeros(4), 15.0**2)))
decoded, std = np.empty((STEPS, 2)), np.empty((STEPS, 2))
for t, counts in enumerate(spikes):
    live.step(counts, dt=BIN)
    decoded[t], std[t] = live.mean[::2], np.sqrt(np.diag(live.cov))[::2]

print(f"{spikes.sum()} spikes; {np.mean(spikes == 0):.0%} of the counts are zero")
print(f"Median error: {np.median(np.linalg.norm(decoded - path, axis=1)):.1f} cm")
print(f"The 95% band holds the truth {np.mean(np.abs(decoded - path) < 1.96 * std):.0%} of the time")

figure, axes = plt.subplot_mosaic("sa;xa;ya", figsize=(14, 7), width_ratios=[1.15, 1], layout="constrained")
bins, ranks = np.nonzero(spikes[:, np.argsort(centres[:, 0])])
axes["s"].plot(times[bins], ranks, "k|", markersize=2)
axes["s"].set(title="Spikes, and the position decoded from them so far", ylabel="cell, in order of x", xlim=(0, 30))
for i, name in enumerate("xy"):
    axes[name].plot(times, decoded[:, i], linewidth=1)
    axes[name].fill_between(times, decoded[:, i] - 1.96 * std[:, i], decoded[:, i] + 1.96 * std[:, i], alpha=0.25)
    axes[name].plot(times, path[:, i], "k--", linewidth=1)
    axes[name].set(ylabel=f"{name} (cm)", xlim=(0, 30))
axes["y"].set(xlabel="time (s)")
axes["a"].plot(*centres.T, "+", color="tab:orange", label="centres of the cells' fields")
axes["a"].plot(*decoded.T, linewidth=0.8, label="decoded")
axes["a"].plot(*path.T, "k--", linewidth=1.2, label="truth")
axes["a"].set(title="The arena", xlabel="x (cm)", ylabel="y (cm)", aspect="equal", ylim=(-60, 66))
axes["a"].legend(loc="upper center", ncols=3, frameon=False)
figure.savefig("spike_decoding.png", dpi=110)
print("Saved spike_decoding.png")
