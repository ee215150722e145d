"""Smooth a century of the Nile's flow at Aswan with a level that wanders."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import kalman
from kalman import models, observe

flow = pd.read_csv(Path(__file__).parent / "data" / "nile.csv", index_col="year")["flow"]

# These variances maximise the likelihood. `kalman.fit` finds them when they are left out.
model = kalman.Model(models.Level(q=1469.18), observe.Normal(R=15098.5))
river = kalman.smooth(flow, model, times=flow.index)

table = pd.DataFrame({"flow": flow, "level": river.mean[:, 0], "std": river.std[:, 0]})
print(table.iloc[::9].round(1))
print(f"Log-likelihood: {river.loglik:.4f}")
low, high = river.forecast(1).interval(0.95)
print(f"Forecast for 1971: {low[0]:.0f} to {high[0]:.0f}, with probability 0.95")

river.plot()
plt.gca().set(title="The Nile at Aswan", xlabel="year", ylabel="flow (10⁸ m³)")
plt.savefig("nile.png", dpi=130)
print("Saved nile.png")
