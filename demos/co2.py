"""Fit a trend and a season to the CO2 measured at Mauna Loa, split the series into them, and forecast it."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import kalman
from kalman import models, observe

co2 = pd.read_csv(Path(__file__).parent / "data" / "co2.csv", index_col="month", parse_dates=True)["co2"]
past, future = co2[:"1996"], co2["1997":]

# No variance is given, so all four are estimated. AIC chooses between two forms of the season.
seasons = {"12 monthly effects": models.Seasonal(12), "4 harmonics": models.Seasonal(12, harmonics=4)}
fits = {name: kalman.fit(past, kalman.Model(models.Trend() + s, observe.Normal())) for name, s in seasons.items()}
for name, fit in fits.items():
    print(f"{name}: AIC {fit.aic:.1f}")
best = min(fits.values(), key=lambda fit: fit.aic)
print(best.summary(), end="\n\n")

air = kalman.smooth(past, best.model)
print(air.diagnose(), end="\n\n")
print(air.components.to_frame().tail(3).round(2))

forecast = air.forecast(len(future))
low, high = forecast.interval(0.95)
print(f"{((low < future) & (future < high)).sum()} of the next {len(future)} months fell inside the 95% forecast.")

figure, (top, *parts) = plt.subplots(3, sharex=True, figsize=(9, 8), layout="constrained")
air.plot(top)
forecast.plot(top)
top.plot(future.index, future, ".", color="tab:red", ms=2)
top.set(title="CO₂ at Mauna Loa, with five years held back (red)", xlabel="", ylabel="ppm")
air.components.plot(parts)
figure.savefig("co2.png", dpi=130)
print("Saved co2.png")
