"""How close each approximate method comes to the truth: python tests/benchmarks/accuracy.py"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import kalman
from kalman import Gaussian, Model, models, observe

ROOT = Path(__file__).parents[2]


def range_and_bearing(x):
    return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])


def swing(x, dt):
    angle = x[0] + 0.05 * x[1]
    return np.array([angle, x[1] - 0.05 * 9.81 * np.sin(angle)])


NONLINEAR = {
    "radar": Model(
        models.ConstantVelocity(2, 0.1),
        observe.Normal([1, 0.01], H=range_and_bearing, angles=[1]),
        Gaussian([100, 0, 0, 2], [400, 4, 400, 4]),
    ),
    "vague radar": Model(
        models.ConstantVelocity(2, 0.1),
        observe.Normal([1, 1e-4], H=range_and_bearing, angles=[1]),
        Gaussian([100, 0, 0, 2], [1e4, 4, 1e4, 4]),
    ),
    "turn": Model(models.CoordinatedTurn(0.1, 1e-3), observe.Normal(25), Gaussian([0, 10, 0, 0, 0], [25] * 4 + [0.05])),
    "pendulum": Model(
        models.Nonlinear(swing, [1e-5, 1e-3]), observe.Normal(0.1, H=lambda x: np.sin(x[0])), Gaussian([1.2, 0], 0.2)
    ),
}


def nonlinear():
    print("| Method |", " | ".join(NONLINEAR), "|\n|---|--:|--:|--:|--:|")
    runs = {name: [kalman.simulate(model, 60, seed) for seed in range(200)] for name, model in NONLINEAR.items()}
    for method in (None, "unscented", "cubature", "iterated", "extended"):
        cells = []
        for name, model in NONLINEAR.items():
            errors, nees = [], []
            for states, y in runs[name]:
                estimate = kalman.filter(y, model, method=method)
                error = estimate.mean - states
                errors.append(error[:, 0] ** 2)
                nees.append(np.mean(error * np.linalg.solve(estimate.cov, error[..., None])[..., 0]))
            cells.append(f"{np.sqrt(np.mean(errors)):.3g} ({np.mean(np.array(nees) > 3):.0%})")
        print(f"| `{method}` |", " | ".join(cells), "|")


def counts():
    sys.path.insert(0, str(ROOT / "tests"))
    from oracles import quadrature

    coal = np.loadtxt(ROOT / "demos/data/coal.csv", delimiter=",", skiprows=1)[:, 1]
    sparse = Model(models.Linear(0.63, 0.29), observe.Poisson(), Gaussian(0.0, 0.48))
    cases = {
        "coal": (Model(models.Linear(1.0, 0.01), observe.Poisson(), Gaussian(0.5, 1.0)), coal),
        "simulated": (sparse, kalman.simulate(sparse, 168, rng=0).observations[:, 0]),
    }
    print("\n| Series | Method | Filter, rms | Smoother, worst | Log-likelihood |\n|---|---|--:|--:|--:|")
    for name, (model, y) in cases.items():
        system = {"mean": model.prior.mean, "variance": model.prior.cov, "q": model.dynamics.Q}
        logpdf, grid = lambda t, x, y=y: stats.poisson.logpmf(y[t], np.exp(x)), np.linspace(-7, 7, 1401)
        exact = quadrature(logpdf, y, **system, phi=model.dynamics.F.item(), grid=grid)
        for method in ("laplace", "moments"):
            both = [verb(y, model, method=method) for verb in (kalman.filter, kalman.smooth)]
            filtered, smoothed = ((e.mean - x.mean) / x.std for e, x in zip(both, exact, strict=True))
            cells = np.sqrt(np.mean(filtered**2)), np.abs(smoothed).max(), both[1].loglik - exact[1].loglik
            print(f"| {name} | `{method}` |", " | ".join(f"{cell:.2g}" for cell in cells), "|")


if __name__ == "__main__":
    nonlinear()
    counts()
