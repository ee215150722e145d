"""When did British coal mines become safer? One change in a Poisson rate, found afterwards and as it happened."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from scipy.stats import lognorm, norm, poisson

import kalman
from kalman import models, observe

disasters = pd.read_csv(Path(__file__).parent / "data" / "coal.csv", index_col="year")["disasters"]
years, counts = disasters.index.to_numpy(), disasters.to_numpy()

# The state is the logarithm of the rate. It stays put, until a change draws it afresh from the prior.
model = kalman.Model(models.Level(q=0), observe.Poisson(), kalman.Gaussian(0.0, 4.0))
found = kalman.changepoints(disasters, model, count=1)
(change,) = found.index

# The same by brute force: each segment's likelihood on a grid of log-rates.
grid = np.linspace(-8, 4, 4001)
prior = norm.logpdf(grid, 0, 2)
so_far = poisson.logpmf(counts[:, None], np.exp(grid)).cumsum(axis=0)
before, after = prior + so_far[:-1], prior + so_far[-1] - so_far[:-1]
exact = np.append(0, softmax(logsumexp(before, axis=1) + logsumexp(after, axis=1)))

# And year by year, knowing nothing of what is to come.
detector, alarm, online = kalman.ChangeDetector(model, hazard=0.01), [], []
for count in counts:
    detector.step(count)
    alarm.append(detector.probability(within=20))
    online.append(np.exp(detector.mean[0]))

figure, axes = plt.subplot_mosaic(
    [["counts", "counts"], ["year", "rates"], ["alarm", "alarm"]],
    figsize=(9, 7.2),
    height_ratios=(3, 3, 1.8),
    layout="constrained",
)
ax = axes["counts"]
ax.bar(years, counts, color="0.8", label="disasters")
for segment, span in zip(found.segments, np.split(years, [change]), strict=True):
    ax.fill_between(span, *segment.expected.interval(0.95), color="C0", alpha=0.25, lw=0)
    (line,) = ax.plot(span, segment.expected.mean, color="C0")
line.set_label("rate in hindsight, with its 95% interval")
ax.plot(years, online, color="C1", label="rate as known at the time")
ax.set(title="Explosions in British coal mines", ylabel="disasters in the year")
ax.legend(frameon=False)

ax = axes["year"]
ax.bar(years, found.probability, label="Laplace")
ax.plot(years, exact, "k.", label="exact")
ax.set(title="First year of the new rate", ylabel="probability", xlim=(1882.5, 1900.5), xticks=range(1885, 1901, 5))
ax.legend(frameon=False)

ax, rates = axes["rates"], np.exp(grid)
for name, state, joint in (("before", found.before[0], before), ("after", found.after[0], after)):
    rate = lognorm(state.std[0], scale=np.exp(state.mean[0]))
    low, high = rate.interval(0.95)
    print(f"Rate {name} {years[change]}: {rate.median():.2f} a year (95% interval {low:.2f} to {high:.2f})")
    (laplace,) = ax.plot(rates, rate.pdf(rates), color="C0", lw=2.5)
    (dashes,) = ax.plot(rates, softmax(joint[change - 1]) / np.gradient(rates), "k--", lw=1)
    ax.annotate(name, (rate.median(), rate.pdf(rates).max()), (0, 5), textcoords="offset points", ha="center")
ax.set(title=f"The rates around {years[change]}", xlabel="disasters a year", ylabel="density")
ax.set(xlim=(0, 4.5), ylim=(0, 4))
ax.legend([laplace, dashes], ["Laplace", "exact"], frameon=False)

ax = axes["alarm"]
ax.fill_between(years, alarm, color="C1", alpha=0.6, lw=0)
ax.set(title="The online detector: was there a change in the last 20 years?", ylabel="probability", ylim=(0, 1))
ax.sharex(axes["counts"])
ax.set_xlim(years[0] - 1, years[-1] + 1)

print(f"Most probable year: {years[change]}, with probability {found.probability[change]:.2f}")
print(f"Bayes factor against no change: {found.bayes_factor:.1e}")
print(f"Total variation from the exact posterior of the year: {np.abs(found.probability - exact).sum() / 2:.4f}")
print(f"The detector first passes 0.5 in {years[np.argmax(np.array(alarm) > 0.5)]}")
figure.savefig("change_point.png", dpi=100)
print("Saved change_point.png")
