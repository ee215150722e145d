"""In six pictures: how the product of two Gaussians becomes a tracking filter."""

import matplotlib.pyplot as plt
import numpy as np

import kalman
from kalman import Gaussian, models, observe

BEFORE, SEEN, AFTER = "tab:blue", "tab:orange", "tab:green"
figure, axes = plt.subplots(2, 3, figsize=(14, 8.5), layout="constrained")


def draw_curve(ax, belief, color, label):
    x = np.linspace(-5, 11, 400)
    density = np.exp(belief.logpdf(x))
    ax.plot(x, density, color=color, label=label)
    ax.fill_between(x, density, color=color, alpha=0.15)
    ax.set(xlabel="position", ylabel="density", ylim=(0, 0.6))


def draw_ellipse(ax, belief, color, label):
    angle = np.linspace(0, 2 * np.pi, 200)
    x, y = belief.mean[:, None] + 2 * np.linalg.cholesky(belief.cov) @ [np.cos(angle), np.sin(angle)]
    ax.fill(x, y, facecolor=(color, 0.15), edgecolor=color, label=label)
    ax.plot(*belief.mean, "o", color=color)
    ax.set(xlabel="position", ylabel="velocity", xlim=(-3, 8), ylim=(-1.5, 4.5))


# An update is a product. Precisions add, and the mean is the average that they weight.
ax = axes[0, 0]
prior, reading = Gaussian(0.0, 4.0), Gaussian(3.0, 1.0)
posterior = prior * reading
print(f"{prior} * {reading} has mean {posterior.mean:.2f} and variance {posterior.cov:.2f}")
draw_curve(ax, prior, BEFORE, "belief, precision 0.25")
draw_curve(ax, reading, SEEN, "reading, precision 1")
draw_curve(ax, posterior, AFTER, "product, precision 1.25")
ax.set_title("1. Update: multiply, and precisions add")

# A prediction is a sum. The thing moves by an uncertain amount, and variances add.
ax = axes[0, 1]
draw_curve(ax, posterior, AFTER, "now, variance 0.8")
draw_curve(ax, kalman.predict(posterior, F=1.0, Q=2.0), BEFORE, "a step later, variance 2.8")
ax.set_title("2. Predict: wander, and variances add")

# Taking turns at the two is the Kalman filter.
ax = axes[0, 2]
steps = np.arange(40)
rng = np.random.default_rng(3)
truth = 1.5 * steps + 8 * np.sin(steps / 6)
readings = truth + 3 * rng.normal(size=40)
belief, beliefs = Gaussian(0.0, 100.0), []
for z in readings:
    beliefs.append(belief * Gaussian(z, 9.0))
    belief = kalman.predict(beliefs[-1], F=1.0, Q=1.0)


def draw_track(ax, mean, std):
    error = np.sqrt(np.mean((mean - truth) ** 2))
    ax.plot(steps, truth, "k--", linewidth=1, label="truth")
    ax.plot(steps, readings, ".", color=SEEN, label="readings")
    ax.plot(steps, mean, color=AFTER, label=f"filter, error {error:.1f}")
    ax.fill_between(steps, mean - 2 * std, mean + 2 * std, color=AFTER, alpha=0.15)
    ax.set(xlabel="step", ylabel="position", ylim=(-10, 70))


draw_track(ax, np.array([b.mean for b in beliefs]), np.array([b.std for b in beliefs]))
ax.set_title("3. Repeat: a filter, but it lags what moves")

# Put the velocity in the state. Moving ties it to the position: the faster, the further.
ax = axes[1, 0]
start = Gaussian([0.0, 1.0], [0.5, 1.0])
moved = kalman.predict(start, F=[[1, 2], [0, 1]], Q=0.02)
draw_ellipse(ax, start, AFTER, "now")
draw_ellipse(ax, moved, BEFORE, "two steps later")
ax.set_title("4. Add velocity: predicting ties it to position")

# A reading of the position says nothing of the velocity: that variance is infinite. The same product still finds it.
ax = axes[1, 1]
reading = Gaussian([4.5, 0.0], [0.25, np.inf])
draw_ellipse(ax, moved, BEFORE, "belief")
ax.axvspan(3.5, 5.5, color=SEEN, alpha=0.2, label="reading, of position alone")
draw_ellipse(ax, moved * reading, AFTER, "product")
ax.set_title("5. The same product now finds the velocity")

# `kalman.filter` takes those turns over a whole series.
ax = axes[1, 2]
track = kalman.filter(readings, kalman.Model(models.ConstantVelocity(ndim=1, q=0.1), observe.Normal(9.0)))
draw_track(ax, track.mean[:, 0], track.std[:, 0])
ax.set_title("6. Repeat: a tracking filter")

for ax in axes.flat:
    ax.legend(loc="upper left", frameon=False)
figure.savefig("scalar_to_multivariate.png", dpi=110)
print("Saved scalar_to_multivariate.png")
