"""How often the recipes' 95% intervals hold the truth, on new data each time: python tests/benchmarks/recipes.py"""

import contextlib
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import kalman

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
IMPORTS, INTERVENTION, VOLATILITY, NOWCAST = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)


def run(recipe, seed):
    """Return the variables that the page's own code leaves, under another seed."""
    variables = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(IMPORTS + re.sub(r"default_rng\(\d+\)", f"default_rng({seed})", recipe), variables)
    plt.close("all")
    return variables


def intervention(found):
    futures = kalman.filter(found["before"], found["fit"].model).forecast(12).simulate(4000, found["rng"])
    low, high = np.quantile((found["after"] - futures).mean(axis=1), [0.025, 0.975])
    return {"with fit.sample": found["low"] < 10 < found["high"], "with fit.model alone": low < 10 < high}


def volatility(found):
    truth = found["true_volatility"]
    return {"each day": np.mean((found["low"] < truth) & (truth < found["high"]))}


def nowcast(found):
    table, truth = found["nowcast"], found["final"]["output"].iloc[-2:]
    return {"both months": np.mean((table["low"] < truth) & (truth < table["high"]))}


def main():
    print("| Recipe | Interval | Data sets | Coverage |\n|---|---|--:|--:|")
    for judge, recipe, count in [
        (intervention, INTERVENTION, 400),
        (volatility, VOLATILITY, 50),
        (nowcast, NOWCAST, 200),
    ]:
        trials = [judge(run(recipe, seed)) for seed in range(count)]
        for name in trials[0]:
            coverage = np.mean([trial[name] for trial in trials])
            print(f"| {judge.__name__} | {name} | {count} | {coverage:.1%} |", flush=True)


if __name__ == "__main__":
    main()
