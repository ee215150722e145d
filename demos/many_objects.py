"""Track twelve objects that cross paths, through clutter and missed detections."""

from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment

import kalman
from kalman import models, observe

GATE = 13.8  # The squared distance within which 99.9% of a track's own detections fall.
MOST_MISSES, FEWEST_HITS = 3, 10

rng = np.random.default_rng(0)
angles = rng.uniform(0, 2 * np.pi, 12)
positions = 90 * np.column_stack([np.cos(angles), np.sin(angles)])
velocities = -positions / 35 + rng.normal(0, 0.6, (12, 2))

bank = kalman.FilterBank(kalman.Model(models.ConstantVelocity(2, q=0.003), observe.Normal(0.5**2)))
misses, paths = defaultdict(int), defaultdict(list)
for _ in range(60):
    velocities += rng.normal(0, 0.05, velocities.shape)
    positions += velocities
    seen = (positions + rng.normal(0, 0.5, positions.shape))[rng.random(12) < 0.9]
    detections = np.vstack([seen, rng.uniform(-100, 100, (rng.poisson(4), 2))])
    plt.plot(*detections.T, ".", color="0.7", ms=3)

    bank.predict()
    distances = bank.distance(detections)
    # A vague new track is near everything, so it pays for its spread and cannot steal a firm track's detection.
    costs = np.where(distances < GATE, distances + 2 * np.log(bank.std[:, [0]] * bank.std[:, [2]] + 0.25), 2 * GATE)
    tracks, matches = linear_sum_assignment(costs)
    tracks, matches = (index[distances[tracks, matches] < GATE] for index in (tracks, matches))
    bank.update(bank.ids[tracks], detections[matches])

    for place, (key, mean) in enumerate(zip(bank.ids, bank.mean, strict=True)):
        misses[key] = 0 if place in tracks else misses[key] + 1
        paths[key] += [mean[::2]] * (place in tracks)
    bank.remove([key for key in bank.ids if misses[key] > min(MOST_MISSES, len(paths[key]))])
    bank.add([[x, 0, y, 0] for x, y in np.delete(detections, matches, axis=0)], cov=[0.25, 4, 0.25, 4])

confirmed = [np.array(path) for path in paths.values() if len(path) >= FEWEST_HITS]
print(f"{len(confirmed)} tracks were confirmed, of {len(paths)} that were begun.")
for path in confirmed:
    plt.plot(*path.T)
plt.gca().set(title="Twelve objects among false detections", xlabel="x", ylabel="y", aspect="equal")
plt.savefig("many_objects.png", dpi=130)
