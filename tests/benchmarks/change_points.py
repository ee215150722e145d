"""The figures in docs/change-points.md: python tests/benchmarks/change_points.py [SERIES [FOLDER]]

SERIES is the number simulated for each figure with no change, and half as many have one.
FOLDER has the Turing Change Point Dataset's `annotations.json` and `datasets/`, and the two scores on it are
van den Burg and Williams' (arXiv:2003.06222).
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax

import kalman
from kalman import Gaussian, Model, models, observe

LENGTHS = (30, 100, 300, 1000)
ANNOTATED = "bank brent_spot businv children_per_woman gdp_argentina gdp_iran global_co2 jfk_passengers nile rail_lines"
ANNOTATED += " seatbelts well_log"
MARGIN = 5
"""A change that is found within so many rows of the true one is a hit."""


def arma(rng, rows, ar=(), ma=()):
    return lfilter([1, *ma], [1, *-np.array(ar)], rng.normal(size=rows + 200))[200:]


def season(rng, rows, period=12):
    return np.resize(3 * rng.normal(size=period), rows)


UNCHANGED = {
    "White noise": lambda rng, T: rng.normal(size=T),
    "AR 0.5": lambda rng, T: arma(rng, T, [0.5]),
    "AR 0.8": lambda rng, T: arma(rng, T, [0.8]),
    "AR 0.95": lambda rng, T: arma(rng, T, [0.95]),
    "AR -0.7": lambda rng, T: arma(rng, T, [-0.7]),
    "AR 1.2, -0.5": lambda rng, T: arma(rng, T, [1.2, -0.5]),
    "MA 0.8": lambda rng, T: arma(rng, T, ma=[0.8]),
    "MA -0.8": lambda rng, T: arma(rng, T, ma=[-0.8]),
    "AR 0.9 plus noise": lambda rng, T: arma(rng, T, [0.9]) + 2 * rng.normal(size=T),
    "Student's t, 3": lambda rng, T: rng.standard_t(3, T),
    "Exponential": lambda rng, T: rng.exponential(size=T),
    "Log-normal": lambda rng, T: rng.lognormal(size=T),
    "Season of 12": lambda rng, T: season(rng, T) + rng.normal(size=T),
    "Trend and AR 0.5": lambda rng, T: 0.1 * np.arange(T) + arma(rng, T, [0.5]),
    "Poisson 0.2": lambda rng, T: rng.poisson(0.2, T),
    "Poisson 3": lambda rng, T: rng.poisson(3, T),
    "Zero, or else exponential": lambda rng, T: rng.exponential(size=T) * (rng.random(T) < 0.3),
    "AR 0.7, rounded": lambda rng, T: np.round(0.4 * arma(rng, T, [0.7])),
    "Five correlated columns": lambda rng, T: 3 * arma(rng, T, [0.5])[:, None] + rng.normal(size=(T, 5)),
    "ARMA 0.6, 0.4": lambda rng, T: arma(rng, T, [0.6], [0.4]),
    "ARMA 0.8, -0.4": lambda rng, T: arma(rng, T, [0.8], [-0.4]),
    "Mean of the last five": lambda rng, T: arma(rng, T, ma=[1, 1, 1, 1]),
    "Laplace": lambda rng, T: rng.laplace(size=T),
    "AR 0.6 of chi-squares": lambda rng, T: lfilter([1], [1, -0.6], rng.chisquare(3, T + 50))[50:],
    "Season of 7, trend and AR 0.4": lambda rng, T: season(rng, T, 7) - 0.05 * np.arange(T) + arma(rng, T, [0.4]),
    "Negative binomial": lambda rng, T: rng.negative_binomial(2, 0.3, T),
    "Bernoulli 0.1": lambda rng, T: rng.binomial(1, 0.1, T),
    "Three columns of AR 0.8, mixed": lambda rng, T: (
        np.column_stack([arma(rng, T, [0.8]) for _ in range(3)]) @ rng.normal(size=(3, 3))
    ),
    "Random walk": lambda rng, T: rng.normal(size=T).cumsum(),
    "Random walk, t steps": lambda rng, T: rng.standard_t(3, T).cumsum(),
    "Random walk plus noise": lambda rng, T: 0.3 * rng.normal(size=T).cumsum() + rng.normal(size=T),
    "Random walk under much noise": lambda rng, T: 0.1 * rng.normal(size=T).cumsum() + rng.normal(size=T),
    "Geometric random walk": lambda rng, T: np.exp(0.05 * rng.normal(size=T).cumsum()),
    "AR 0.95 plus noise": lambda rng, T: arma(rng, T, [0.95]) + rng.normal(size=T),
    "AR 1.6, -0.9": lambda rng, T: arma(rng, T, [1.6, -0.9]),
    "AR 0.5, cut off at zero": lambda rng, T: np.maximum(arma(rng, T, [0.5]), 0),
    "Zero, or else Poisson 5": lambda rng, T: rng.poisson(5, T) * (rng.random(T) < 0.3),
    "AR 0.95, rounded to 2": lambda rng, T: np.round(arma(rng, T, [0.95]) / 2),
    "AR 0.95, rounded to 10": lambda rng, T: np.round(arma(rng, T, [0.95]) / 10),
    "Poisson, with a log-rate of AR 0.7": lambda rng, T: rng.poisson(np.exp(0.5 * arma(rng, T, [0.7]))),
    "Poisson, with a season of 52": lambda rng, T: rng.poisson(np.exp(2 * np.sin(2 * np.pi * np.arange(T) / 52))),
    "Poisson, with a log-rate of AR 0.95": lambda rng, T: rng.poisson(np.exp(0.25 * arma(rng, T, [0.95]))),
    "Poisson, with a log-rate that walks": lambda rng, T: rng.poisson(np.exp(0.1 * rng.normal(size=T).cumsum())),
}
"""Series with no change."""
CHANGED = {
    "Shift of 1": lambda rng, after: rng.normal(1.0 * after),
    "Shift of 2": lambda rng, after: rng.normal(2.0 * after),
    "Shift of 4": lambda rng, after: rng.normal(4.0 * after),
    "Shift of 2 under a season": lambda rng, after: rng.normal(2.0 * after) + season(rng, len(after)),
    "Shift of 3 in one column of five": lambda rng, after: rng.normal(np.outer(after, [3, 0, 0, 0, 0])),
    "Standard deviation times 3": lambda rng, after: rng.normal(0, 1 + 2 * after),
    "Poisson 0.2 to 1.5": lambda rng, after: rng.poisson(0.2 + 1.3 * after),
    "Shift of 2 in positive values": lambda rng, after: rng.normal(5 + 2.0 * after),
    "Poisson 3 to 1": lambda rng, after: rng.poisson(3 - 2.0 * after),
    "Bernoulli 0.1 to 0.7": lambda rng, after: rng.binomial(1, 0.1 + 0.6 * after),
}
"""Series with one change, in units of the noise's standard deviation."""


def is_hit(found, row):
    return len(found.index) == 1 and abs(found.index[0] - row) <= MARGIN


def table(title, cases, series, outcome):
    print(f"\n| {title} |", " | ".join(f"{rows:,} rows" for rows in LENGTHS), "|\n|---|" + "--:|" * len(LENGTHS))
    for seed, (name, draw) in enumerate(cases.items()):
        rng = np.random.default_rng(seed)
        shares = [np.mean([outcome(draw, rng, rows) for _ in range(series)]) for rows in LENGTHS]
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)


def false_alarm(draw, rng, rows):
    return len(kalman.changepoints(draw(rng, rows)).index) > 0


def hit(draw, rng, rows):
    return is_hit(kalman.changepoints(draw(rng, np.arange(rows) >= rows // 2)), rows // 2)


def under_a_season(series):
    print("\n| Shift of 2 under a season | No model | A model | With `parts` |\n|---|--:|--:|--:|")
    for period, rows in ((12, 120), (24, 192), (52, 260)):
        rng, after = np.random.default_rng(0), np.arange(rows) >= rows // 2
        model = Model(models.Level(0.0) + models.Seasonal(period, 0.0), observe.Normal(1.0))
        each = [season(rng, rows, period) + rng.normal(2.0 * after) for _ in range(series)]
        shares = [
            np.mean([is_hit(kalman.changepoints(y, **options), rows // 2) for y in each])
            for options in ({}, {"model": model}, {"model": model, "parts": ["level"]})
        ]
        print(f"| Period {period}, {rows} rows |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)


def coal():
    """One change in the rate of mine explosions, beside quadrature over the two log-rates."""
    years, counts = np.loadtxt(Path(__file__).parents[2] / "demos/data/coal.csv", delimiter=",", skiprows=1).T
    model, grid = Model(models.Level(0.0), observe.Poisson(), Gaussian(0.0, 4.0)), np.linspace(-12, 8, 2001)
    found = kalman.changepoints(counts, model, count=1)
    sums, prior = stats.poisson.logpmf(counts[:, None], np.exp(grid)).cumsum(axis=0), stats.norm.logpdf(grid, 0, 2)
    exact = softmax(logsumexp(sums[:-1] + prior, axis=1) + logsumexp(sums[-1] - sums[:-1] + prior, axis=1))
    rates = np.exp([found.before[0].mean[0], found.after[0].mean[0]])
    print(f"\nCoal: rates {rates.round(1)} from {years[found.index[0]]:.0f}, probability {found.probability.max():.2f}")
    print(f"Bayes factor {found.bayes_factor:.0e}, distance {np.abs(found.probability[1:] - exact).sum() / 2:.4f}")
    detector = kalman.ChangeDetector(model, hazard=0.01)
    for t, count in enumerate(counts):
        detector.step(count)
        if detector.probability(within=20) > 0.5:
            print(f"The detector passes 0.5 in {years[t]:.0f}")
            break


def faint_shift():
    y = np.random.default_rng(0).normal(np.repeat([0.0, 0.08], 25_000))
    model = Model(models.Level(0.0), observe.Normal(1.0), Gaussian(0.0, 25.0))
    print("A shift of 0.08 at row 25,000 is found at", kalman.changepoints(y, model).index)


def cover(truth, found, rows):
    """Return how well each true segment is matched by one that was found, by their overlap over their union."""
    theirs, ours = (list(itertools.pairwise(sorted({0, rows, *changes}))) for changes in (truth, found))
    best = [max((min(b, d) - max(a, c)) / (max(b, d) - min(a, c)) for c, d in ours) * (b - a) for a, b in theirs]
    return sum(best) / rows


def matches(truth, found):
    """Count the true changes that are hit, using each found one once."""
    free = set(found)
    for row in sorted(truth):
        free -= set(sorted((x for x in free if abs(x - row) <= MARGIN), key=lambda x: (abs(x - row), x))[:1])
    return len(found) - len(free)


def f1(truths, found):
    truths, found = [{0, *truth} for truth in truths], {0, *found}
    precision = matches(set().union(*truths), found) / len(found)
    recall = np.mean([matches(truth, found) / len(truth) for truth in truths])
    return 2 * precision * recall / (precision + recall)


def annotated(folder):
    labels, scores = json.loads((folder / "annotations.json").read_text()), []
    for name in ANNOTATED.split():
        y = np.array(json.loads(next(folder.glob(f"datasets/**/{name}.json")).read_text())["series"][0]["raw"], float)
        found, truths = kalman.changepoints(y).index.tolist(), list(labels[name].values())
        scores.append((np.mean([cover(truth, found, len(y)) for truth in truths]), f1(truths, found)))
        print(f"{name}: cover {scores[-1][0]:.3f}, F1 {scores[-1][1]:.3f}, changes at {found}")
    print("Mean: cover {:.3f}, F1 {:.3f}".format(*np.mean(scores, axis=0)))


if __name__ == "__main__":
    series = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    if len(sys.argv) > 2:
        annotated(Path(sys.argv[2]))
    table("No change", UNCHANGED, series, false_alarm)
    table("One change", CHANGED, series // 2, hit)
    under_a_season(series // 2)
    coal()
    faint_shift()
