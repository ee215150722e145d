"""One of everything that can be saved or pickled, and the script that stores them with the installed release.

    python tests/storage/cases.py

That writes a folder named after the release. It holds each thing as `kalman.save` and as pickle left it, and what the
release itself read from the thing, at once and after more steps. Only documented names are used, so later releases
can be held to the same figures.
"""

import dataclasses
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kalman
from kalman import Filter, FixedLagSmoother, Gaussian, Model, Unknown, models, observe

NOISE = np.sin(np.arange(400.0) ** 2 * 0.37) * 1.4  # Not drawn, so that no generator's version matters.
TRACK = np.cumsum(NOISE[:80].reshape(40, 2), axis=0)
TRACK[5, 0] = TRACK[9] = np.nan
JUMP = np.where(np.arange(40) < 8, 0.0, 50.0) + NOISE[:40]
YEAR = 10 + 3 * np.sin(2 * np.pi * np.arange(400) / 365.25) + NOISE
COUNTS = [0, 0, None, 0, 0, 0, 0, 1, 0, 3, 2, 0, 5, 1, 2, 4]
DAYS = pd.date_range("2024-03-01", periods=40, tz="UTC", name="day")

LEVEL = Model(models.Level(0.1), observe.Normal(1.0))
CAR = Model(models.ConstantVelocity(2, 0.5), observe.Normal([[4.0, 1.0], [1.0, 3.0]]), unit="s")
KNOWN = Model(models.Level(0.1), observe.Normal(1.0), Gaussian(0.0, 9.0))
RATE = Model(models.Level(0.01), observe.Poisson())
TURN = Model(models.CoordinatedTurn(0.5, 0.01), observe.Normal(1.0), Gaussian(np.zeros(5), 1.0))
SEASONS = Model(models.Level(1.0) + models.Seasonal(4, 0.0), observe.Normal(1.0))
YEARLY = Model(models.Level(0.01) + models.Seasonal(365.25, 0.0, harmonics=2), observe.Normal(1.0))
SPEED = observe.Normal(0.3, H=[[0.0, 1.0, 0.0, 0.0]])
MODES = [Model(models.Level(q), observe.Normal(1.0), Gaussian(0.0, 9.0)) for q in (0.01, 0.3, 4.0)]


@dataclasses.dataclass(frozen=True)
class Reverting(kalman.Dynamics):
    timescale: float
    stationary = True

    def transition(self, dt):
        return np.exp(-dt / self.timescale), -np.expm1(-2 * dt / self.timescale)


def shrink(x, dt):
    return 0.9 * x + 0.1 * np.sin(x)


def logistic(y, signal):
    return -np.logaddexp(0, y - signal) - np.logaddexp(0, signal - y)


def steps(values, **keywords):
    return [("step", (z,), {name: value[t] for name, value in keywords.items()}) for t, z in enumerate(values)]


FUSED = [
    call
    for t, z in enumerate(TRACK[:8])
    for call in (("step", (z, 0.5), {}), ("predict", (0.1,), {}), ("update", (0.3 * t, SPEED), {}))
]

# Each stream: how it is made, its calls, and how many of them come before it is stored.
STREAMS = {
    "untouched": (lambda: Filter(CAR), steps(TRACK), 0),
    "diffuse": (lambda: Filter(CAR), steps(TRACK), 1),
    "diffuse-season": (lambda: Filter(SEASONS), steps(JUMP), 2),
    "diffuse-year": (lambda: Filter(YEARLY), steps(YEAR), 3),
    "nearly-singular": (lambda: Filter(YEARLY), steps(YEAR), 12),
    "uneven": (lambda: Filter(CAR), steps(TRACK, dt=1 + NOISE**2), 7),
    "control": (lambda: Filter(CAR), steps(TRACK, u=NOISE.reshape(-1, 2), R=1 + NOISE**2), 7),
    "steady": (lambda: Filter(LEVEL), steps(NOISE[:120]), 100),
    "gate-rejecting": (lambda: Filter(LEVEL, gate=0.999), steps(JUMP), 10),
    "gate-reopened": (lambda: Filter(LEVEL, gate=0.999), steps(JUMP), 15),
    "fused": (lambda: Filter(CAR, gate=0.9999), FUSED, 12),
    "predicted": (lambda: Filter(CAR), FUSED, 11),
    "heavy-tails": (lambda: Filter(Model(models.Level(0.1), observe.StudentT(4, 1.0))), steps(JUMP), 10),
    "zeros": (lambda: Filter(RATE), steps(COUNTS, exposure=range(1, 17)), 5),
    "zeros-trend": (lambda: Filter(Model(models.Trend(0.1, 0.01), observe.Poisson())), steps(COUNTS), 8),
    "counts": (lambda: Filter(dataclasses.replace(RATE, prior=Gaussian(0.0, 1.0)), method="moments"), steps(COUNTS), 9),
    "regression": (lambda: Filter(Model(models.Regression(TRACK[10:]), observe.Normal(1.0))), steps(JUMP[:30]), 1),
    "turn": (lambda: Filter(TURN, method=kalman.Unscented(0.5)), steps(TRACK[:12]), 7),
    "lag": (lambda: FixedLagSmoother(CAR, 3), steps(TRACK), 8),
    "lag-diffuse": (lambda: FixedLagSmoother(SEASONS, 5), steps(JUMP[:12]), 3),
    "lag-resolved": (lambda: FixedLagSmoother(SEASONS, 5), steps(JUMP[:8]), 6),
    "lag-nearly-singular": (lambda: FixedLagSmoother(YEARLY, 4), steps(YEAR), 12),
    "lag-fused": (lambda: FixedLagSmoother(CAR, 5, gate=0.9999), FUSED, 12),
    "modes": (lambda: kalman.MultipleModels(MODES, 0.7), steps(NOISE[:12], dt=1 + NOISE**2), 6),
    "detector": (lambda: kalman.ChangeDetector(KNOWN, 0.05, hypotheses=4), steps(JUMP[:16] / 9), 10),
}
PICKLED_STREAMS = {
    "own-dynamics": (lambda: Filter(Model(Reverting(5.0), observe.Normal(1.0))), steps(NOISE[:9]), 4),
    "functions": (
        lambda: Filter(Model(models.Nonlinear(shrink, 0.1), observe.Normal(1.0, H=np.tanh), Gaussian([0.0], 1.0))),
        steps(NOISE[:9]),
        4,
    ),
    "custom": (lambda: Filter(Model(models.Level(0.1), observe.Custom(logistic), KNOWN.prior)), steps(NOISE[:9]), 4),
    "particles": (lambda: kalman.ParticleFilter(KNOWN, 50, rng=0), steps(NOISE[:9]), 4),
    "ensemble": (lambda: kalman.EnsembleFilter(KNOWN, 20, inflation=1.01, rng=0), steps(NOISE[:9]), 4),
}


def last_updates():
    """Return a filter's quantities, after updates of several kinds."""
    mixed = Model(models.Level(0.1), [observe.Normal(1.0), observe.Binomial(9), observe.Poisson(exposure=3.0)])
    filters = {
        "car": feed(Filter(CAR), steps(TRACK[:4])),
        "speed": feed(Filter(CAR), FUSED[:9]),
        "rate": feed(Filter(RATE), steps([3, 4, 2], exposure=[1.0, 2.0, 2.5])),
        "mixed": feed(Filter(mixed), steps([[0.3, 5, 4], [0.1, 6, 2]])),
        "undetermined": feed(Filter(CAR), steps([[1.0, np.nan]])),
    }
    names = ("signal", "expected", "innovation")
    return {f"{key} {name}": getattr(live, name) for key, live in filters.items() for name in names}


def separate_fits():
    y = np.cumsum(NOISE[:90].reshape(3, 30, 1), axis=1) + NOISE[100:190].reshape(3, 30, 1)
    y[1] = np.nan
    with warnings.catch_warnings(action="ignore"):
        return kalman.fit(y, Model(models.Level(), observe.Normal()), shared=False)


def with_its_signal_read():
    estimate = kalman.smooth(TRACK, CAR)
    assert estimate.signal.mean.shape == estimate.expected.std.shape
    return estimate


THINGS = {
    "model-parts": lambda: Model(
        models.Trend(1.0, 0.1)
        + models.Seasonal(7.5, 0.1, harmonics=2)
        + models.Cycle(9, 0.2, 0.9)
        + models.ARMA([0.5], [0.2], 1.0)
        + models.Regression(NOISE[:40], names=["größe"]),
        observe.Normal(1.0),
    ),
    "model-matrices": lambda: Model(
        models.Linear(NOISE[:160].reshape(40, 2, 2) / 2, 1.0), observe.Normal(1.0, H=[1, 1]), Gaussian([0, 1], 2.0)
    ),
    "model-heavy": lambda: Model(models.Continuous(-0.5, 1.0), observe.StudentT(5, 2.0, offset=1.0), unit="D"),
    "model-unknown": lambda: Model(models.Level() + models.ARMA([Unknown(0.3, -1, 1)], q=1), observe.Gamma()),
    "gaussian": lambda: Gaussian([1, 2], [np.inf, 0.5]),
    "gaussian-root": lambda: Gaussian([1, 2], 1.0) * Gaussian([0, 1], [[3, 1], [1, 2]]),
    "gaussian-sum-known": lambda: kalman.update(Gaussian([0, 0], np.inf), 3.0, observe.Normal(1.0, H=[1, 1])),
    "fit": lambda: kalman.fit(pd.Series(TRACK[:, 1] + NOISE[:40], DAYS), Model(models.Level(), observe.Normal())),
    "fits": separate_fits,
}
PICKLED_THINGS = {
    "filtered": lambda: kalman.filter(JUMP, LEVEL, gate=0.999),
    "smoothed": with_its_signal_read,
    "smoothed-counts": lambda: kalman.smooth(np.arange(20) % 7 + 30, RATE, exposure=2.0),
    "forecast": lambda: kalman.smooth(TRACK, CAR).forecast(4),
    "dated": lambda: kalman.smooth(pd.Series(JUMP, DAYS, name="sales"), LEVEL),
    "many": lambda: kalman.smooth(NOISE[:60].reshape(3, 20, 1), LEVEL),
    "many-forecasts": lambda: kalman.smooth(NOISE[:60].reshape(3, 20, 1), LEVEL).forecast(2),
    "long-table": lambda: kalman.smooth(pd.DataFrame({"shop": ["a", "b"] * 10, "y": NOISE[:20]}), LEVEL, by="shop"),
    "modes-estimate": lambda: kalman.MultipleModels(MODES, 0.7).filter(NOISE[:12]),
    "particles-estimate": lambda: kalman.ParticleFilter(KNOWN, 50, rng=0).filter(NOISE[:9]),
    "segmentation": lambda: kalman.changepoints(JUMP / 9, KNOWN),
}


def feed(live, calls):
    for name, arguments, keywords in calls:
        getattr(live, name)(*arguments, **keywords)
    return live


def read_stream(live):
    figures = {"mean": live.mean, "cov": live.cov, "loglik": live.loglik}
    if isinstance(live, FixedLagSmoother):
        figures |= dict(zip(["window_mean", "window_cov"], live.window(), strict=True))
    if isinstance(live, Filter | kalman.ParticleFilter | kalman.EnsembleFilter) and live.loglik:
        figures |= {"signal": live.signal.mean, "rejected": live.rejected}
        if not isinstance(live.model.observation, observe.Custom):
            figures["innovation"] = live.innovation.mean
    if isinstance(live, kalman.MultipleModels):
        figures["probabilities"] = live.probabilities
    if isinstance(live, kalman.ChangeDetector):
        figures |= {"probability": live.probability(3), "run_length": live.run_length}
    return figures


def read_thing(name, thing):
    if name == "model-unknown":
        return {"unknowns": len(thing.unknowns), "start": thing.dynamics.parts[1].ar[0].start}
    if name.startswith("model-"):
        return {"mean": kalman.smooth(JUMP / 50, thing).mean, "loglik": kalman.loglik(JUMP / 50, thing)}
    if name.startswith("gaussian"):
        product = thing * Gaussian([0, 0], 4.0)
        return {"mean": thing.mean, "cov": thing.cov, "product": product.mean}
    if name.startswith("fit"):
        figures = {"loglik": thing.loglik, "aic": thing.aic, "converged": thing.converged, "table": thing.to_frame()}
        return figures | {key: thing.params[key] for key in thing.params}
    figures = {"mean": thing.mean, "cov": thing.cov, "table": thing.to_frame().select_dtypes("number")}
    if name == "segmentation":
        return figures | {"index": thing.index, "probability": thing.probability, "factor": thing.log_bayes_factor}
    figures |= {"loglik": thing.loglik, "signal": thing.signal.mean, "predicted": thing.predicted.mean}
    return figures | {"rejected": thing.rejected, "ahead": thing.forecast(2).mean}


def read_quantities(quantities):
    return {f"{key} {name}": getattr(each, name) for key, each in quantities.items() for name in ("mean", "cov")}


def main():
    folder, figures = Path(__file__).parent / kalman.__version__, {}
    folder.mkdir()

    def store(name, thing, as_json):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))
        if as_json:
            kalman.save(thing, folder / f"{name}.json")

    for name, (make, calls, before) in (STREAMS | PICKLED_STREAMS).items():
        live = feed(make(), calls[:before])
        store(name, live, name in STREAMS)
        figures[name] = read_stream(live)
        figures[f"{name}, resumed"] = read_stream(feed(live, calls[before:]))
    store("last-updates", quantities := last_updates(), False)
    figures["last-updates"] = read_quantities(quantities)
    for name, make in (THINGS | PICKLED_THINGS).items():
        store(name, thing := make(), name in THINGS)
        figures[name] = read_thing(name, thing)
    lines = [
        f"{json.dumps(name)}: {json.dumps({key: np.asarray(value, float).tolist() for key, value in each.items()})}"
        for name, each in figures.items()
    ]
    (folder / "figures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import cases  # So that pickles name this module, and not __main__.

    cases.main()
