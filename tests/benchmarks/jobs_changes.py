"""Change points in a level. The peers are told the noise."""

import numpy as np
from harness import Job

import kalman
from kalman import models, observe

ROWS, SHIFTS = 20_000, 100


def shifting_level():
    """Return a series with unit noise and shifts of 3 to 6, and the rows at which they fall."""
    rng = np.random.default_rng(0)
    rows = np.linspace(0, ROWS, SHIFTS + 2)[1:-1].astype(int) + rng.integers(-50, 50, SHIFTS)
    levels = rng.uniform(1.5, 3, SHIFTS + 1) * (-1) ** np.arange(SHIFTS + 1)
    return np.repeat(levels, np.diff([0, *rows, ROWS])) + rng.normal(size=ROWS), rows


def build(model):
    import fast_bocpd
    import ruptures

    y, truth = shifting_level()

    def recall(found):
        """The methods differ, so what they must agree on is the share of the shifts that they find."""
        return np.array([np.mean(np.abs(np.subtract.outer(truth, found)).min(axis=1) <= 5)])

    def bocpd():
        # It keeps its default limit of 200 rows on a run, although half of these are longer.
        observation = fast_bocpd.GaussianNIG(mu0=0.0, kappa0=0.1, alpha0=50.0, beta0=50.0)
        fast_bocpd.BOCPD(observation, fast_bocpd.ConstantHazard(ROWS / SHIFTS)).batch_update(y)

    def pelt():
        # It keeps its default of trying only every fifth row.
        return recall(ruptures.Pelt("l2", jump=5).fit_predict(y, pen=2 * np.log(ROWS))[:-1])

    return {"kalman": lambda: recall(kalman.changepoints(y, model).index), "fast-bocpd": bocpd, "ruptures PELT": pelt}


def detector():
    import fast_bocpd

    y = shifting_level()[0][:2000].tolist()

    def ours():
        live = kalman.ChangeDetector(LEVEL, SHIFTS / ROWS)
        for z in y:
            live.step(z)
            live.probability()

    def bocpd():
        observation = fast_bocpd.GaussianNIG(mu0=0.0, kappa0=0.1, alpha0=50.0, beta0=50.0)
        peer = fast_bocpd.BOCPD(observation, fast_bocpd.ConstantHazard(ROWS / SHIFTS))
        for z in y:
            peer.update(z)

    return {"kalman": ours, "fast-bocpd": bocpd}


LEVEL = kalman.Model(models.Level(0.0), observe.Normal(1.0), kalman.Gaussian(0.0, 10.0))
TARGETS = {"fast-bocpd": 2, "ruptures PELT": 20}
JOBS = [
    Job("100 shifts in 20,000 rows, level model", TARGETS, lambda: build(LEVEL), 0.02),
    Job("100 shifts in 20,000 rows, no model", TARGETS, lambda: build(None), 0.02),
    Job("the change detector, with its probability read, 2,000 steps", 2, detector),
]
