"""Linear Gaussian models: whole series, streams and scripts."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import peers
from harness import Job

import kalman
from kalman import models, observe


def dense(n, m):
    rng = np.random.default_rng(n)
    F, G = rng.normal(size=(2, n, n))
    dynamics = models.Linear(0.95 * F / np.abs(np.linalg.eigvals(F)).max(), G @ G.T / n)
    return dynamics, observe.Normal(rng.uniform(0.5, 2, m), H=rng.normal(size=(m, n)))


SYSTEMS = {
    "level (1 x 1)": lambda: (models.Level(0.1), observe.Normal(1.0)),
    "velocity (4 x 2)": lambda: (models.ConstantVelocity(2, 0.5), observe.Normal(4.0)),
    "dense (4 x 2)": lambda: dense(4, 2),
    "velocity (6 x 3)": lambda: (models.ConstantVelocity(3, 0.5), observe.Normal(4.0)),
    "dense (5 x 2)": lambda: dense(5, 2),
    "dense (9 x 3)": lambda: dense(9, 3),
    "monthly (13 x 1)": lambda: (models.Trend(0.1, 0.01) + models.Seasonal(12, 0.05), observe.Normal(1.0)),
    "dense (16 x 6)": lambda: dense(16, 6),
    "dense (50 x 20)": lambda: dense(50, 20),
    "weekly (53 x 1)": lambda: (models.Trend(0.1, 0.01) + models.Seasonal(52, 0.05), observe.Normal(1.0)),
    "dense (11 x 4)": lambda: dense(11, 4),
    "dense (48 x 16)": lambda: dense(48, 16),
    "dense (100 x 30)": lambda: dense(100, 30),
    "dense (300 x 50)": lambda: dense(300, 50),
    "hourly (168 x 1)": lambda: (models.Level(0.1) + models.Seasonal(168, 0.05), observe.Normal(1.0)),
    "dense (4 x 200)": lambda: dense(4, 200),
}


def problem(name, rows, gaps):
    """Return a model, the same as matrices, and data with that share of rows missing."""
    dynamics, sensor = SYSTEMS[name]()
    F, Q = dynamics.transition(1.0)
    model = kalman.Model(dynamics, sensor, kalman.Gaussian(np.zeros(len(F)), 10.0))
    H = model.structure().signal()[0] if sensor.H is None else sensor.H
    values, vectors = np.linalg.eigh(Q)
    G = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-12]
    y = kalman.simulate(model, rows, rng=1).observations
    y[np.random.default_rng(2).random(rows) < gaps] = np.nan
    return model, peers.System(F, G, np.array(H), np.eye(len(H)) * sensor.R, model.prior.cov.copy()), y


def whole_series(verb, name, rows, gaps):
    model, system, y = problem(name, rows, gaps)

    def ours():
        result = getattr(kalman, verb)(y, model)
        return (
            result if verb == "loglik" else (peers.last if verb == "filter" else peers.first)(result.mean, result.cov)
        )

    return {"kalman": ours} | peers.all_for(verb, system, y)


def series_jobs(name, rows, gaps, target, verbs=("filter", "smooth")):
    label = f"{name}, {rows:,} rows, {'10% gaps' if gaps else 'no gaps'}"
    return [Job(f"{verb} {label}", target, functools.partial(whole_series, verb, name, rows, gaps)) for verb in verbs]


def long_season():
    model, system, y = problem("hourly (168 x 1)", 1_000, 0.1)

    def ours():
        signal = kalman.smooth(y, model).signal
        return np.append(signal.mean, signal.std)

    return {"kalman": ours, "statsmodels": peers.statsmodels("signal", system, y)}


def irregular(dynamics, m):
    model, rng = kalman.Model(dynamics, observe.Normal(1.0)), np.random.default_rng(0)
    y, times = rng.normal(size=(20_000, m)), rng.uniform(1, 2, 20_000).cumsum()
    y[rng.random(len(y)) < 0.1] = np.nan
    return {
        "kalman": lambda: kalman.filter(y, model, times=times) and None,
        "kalman at even times": lambda: kalman.filter(y, model) and None,
    }


FAST_KALMAN = """
import json, sys, time, kalman
F, Q, H, R, P, rows = json.loads(sys.stdin.readline())
for _ in sys.stdin:
    peer = kalman.LinearKalmanFilter(4, 2)
    peer.x, peer.F, peer.Q, peer.H, peer.R, peer.P = [0.0] * 4, F, Q, H, R, P
    for z in rows:
        peer.update(z)  # This predicts first.
    print(json.dumps(peer.x), flush=True)
"""


def fast_kalman(system, y):
    """It also imports as `kalman`, so it runs in the Python that FAST_KALMAN_PYTHON names."""
    command = [os.environ["FAST_KALMAN_PYTHON"], "-I", "-c", FAST_KALMAN]
    peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    matrices = [a.ravel().tolist() for a in (system.F, system.G @ system.G.T, system.H, system.R, system.P)]
    print(json.dumps([*matrices, y.tolist()]), file=peer.stdin)

    def run():
        print(file=peer.stdin, flush=True)
        return np.array(json.loads(peer.stdout.readline()))

    return run


def stream(gaps=0.0):
    model, system, y = problem("velocity (4 x 2)", 10_000, gaps)
    rows = list(y)
    rows_or_none = [None if np.isnan(z).any() else z for z in y]

    def ours():
        live = kalman.Filter(model)
        for z in rows:
            live.step(z)
        return live.mean

    def filterpy():
        peer = peers.filterpy_filter(system)
        for z in rows_or_none:
            peer.predict()
            peer.update(z)
        return peer.x

    sides = {"kalman": ours, "filterpy": filterpy}
    return sides | ({"fast-kalman": fast_kalman(system, y)} if "FAST_KALMAN_PYTHON" in os.environ and not gaps else {})


def pure_steps():
    from filterpy.kalman import predict, update

    _, (F, G, H, R, P), y = problem("velocity (4 x 2)", 500, 0.0)
    Q, sensor = G @ G.T, observe.Normal(R, H=H)

    def ours():
        belief = kalman.Gaussian(np.zeros(4), P)
        for z in y:
            belief = kalman.update(kalman.predict(belief, F, Q), z, sensor)
        return belief.mean

    def filterpy():
        belief = np.zeros(4), P
        for z in y:
            belief = update(*predict(*belief, F, Q), z, R, H)
        return belief[0]

    return {"kalman": ours, "filterpy": filterpy}


def new_model():
    model, system, y = problem("velocity (4 x 2)", 100, 0.1)

    def ours():
        result = kalman.filter(y, kalman.Model(*SYSTEMS["velocity (4 x 2)"](), model.prior))
        return peers.last(result.mean, result.cov)

    return {"kalman": ours, "ssfortran": lambda: peers.ssfortran("filter", system, y, False)()}


SCRIPTS = {
    "kalman": """
import kalman
from kalman import models, observe
model = kalman.Model(models.ConstantVelocity(1, 0.5), observe.Normal(4.0), kalman.Gaussian([0, 0], 10))
print(kalman.smooth(y, model).mean[100, 0])
""",
    "filterpy": """
from filterpy.kalman import KalmanFilter
f = KalmanFilter(2, 1)
f.x, f.P, f.F, f.H, f.R = np.zeros(2), 10 * np.eye(2), np.array([[1.0, 1], [0, 1]]), np.eye(1, 2), 4 * np.eye(1)
f.Q = 0.5 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
print(f.rts_smoother(*f.batch_filter(y)[:2])[0][100, 0])
""",
}


def script():
    def run(code):
        code = "import numpy as np; y = np.random.default_rng(0).normal(size=200).cumsum()" + code
        return np.array(float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout))

    return {name: functools.partial(run, code) for name, code in SCRIPTS.items()}


JOBS = [
    *series_jobs("level (1 x 1)", 100_000, 0.1, 12),
    *series_jobs("velocity (4 x 2)", 20_000, 0.1, 8),
    *series_jobs("dense (4 x 2)", 100_000, 0.1, 8),
    *series_jobs("dense (5 x 2)", 20_000, 0.1, 3),
    *series_jobs("velocity (6 x 3)", 20_000, 0.1, 3),
    *series_jobs("dense (9 x 3)", 10_000, 0.1, 2),
    *series_jobs("dense (11 x 4)", 10_000, 0.1, 3),
    *series_jobs("monthly (13 x 1)", 10_000, 0.1, 2),
    *series_jobs("dense (16 x 6)", 5_000, 0.1, 2),
    *series_jobs("dense (48 x 16)", 1_000, 0.1, 1.5),
    *series_jobs("dense (100 x 30)", 300, 0.1, 1),
    *series_jobs("dense (300 x 50)", 50, 0.1, 1),
    Job("the smoothed signal and its band, hourly (168 x 1), 1,000 rows, 10% gaps", 5, long_season),
    *series_jobs("weekly (53 x 1)", 1_000, 0.1, 2),
    *series_jobs("dense (4 x 200)", 2_000, 0.1, 2),
    *series_jobs("level (1 x 1)", 100_000, 0, 2),
    *series_jobs("velocity (4 x 2)", 100_000, 0, 2),
    *series_jobs("monthly (13 x 1)", 10_000, 0, 2),
    *series_jobs("dense (50 x 20)", 2_000, 0, 2),
    *(
        job
        for name, rows in (("level (1 x 1)", 100_000), ("velocity (4 x 2)", 100_000), ("monthly (13 x 1)", 10_000))
        for gaps in (0.1, 0)
        for job in series_jobs(name, rows, gaps, 2, ["loglik"])
    ),
    *series_jobs("level (1 x 1)", 100, 0.1, 2),
    *series_jobs("velocity (4 x 2)", 100, 0.1, 2),
    Job("filter velocity (4 x 2), 100 rows, a new model each call", 1, new_model),
    Job("pure predict and update (4 x 2), 500 steps", 2, pure_steps),
    Job("stream velocity (4 x 2), 10,000 steps", {"filterpy": 25, "fast-kalman": 2}, stream),
    Job("stream velocity (4 x 2), 10,000 steps, 10% gaps", 25, lambda: stream(0.1)),
    Job("uneven times, velocity (4 x 2)", 0.5, lambda: irregular(models.ConstantVelocity(2, 0.5), 2)),
    Job(
        "uneven times, trend and 2 harmonics (6 x 1)",
        0.5,
        lambda: irregular(models.Trend(0.1, 0.01) + models.Seasonal(12, 0.1, harmonics=2), 1),
    ),
    Job("a 200-point script, start to end", 1, script),
]
