"""A filterpy program in the style of SORT: a filter for each bounding box, matched to detections by overlap."""

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.optimize import linear_sum_assignment


def as_reading(box):
    """Return the centre, the area and the aspect ratio, as a column."""
    width, height = box[2:] - box[:2]
    return np.array([*(box[:2] + box[2:]) / 2, width * height, width / height]).reshape((4, 1))


def as_box(x):
    width = np.sqrt(x[2] * x[3])
    half = np.array([width, x[2] / width]) / 2
    return np.concatenate([x[:2] - half, x[:2] + half]).ravel()


def overlap(a, b):
    shared = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def new_filter(box):
    kf = KalmanFilter(dim_x=7, dim_z=4)
    kf.F = np.eye(7, dtype=int) + np.eye(7, k=4, dtype=int)
    kf.H = np.eye(4, 7, dtype=int)
    kf.R[2:, 2:] *= 10.0
    kf.P[4:, 4:] *= 1000.0
    kf.P *= 10.0
    kf.Q[-1, -1] *= 0.01
    kf.Q[4:, 4:] *= 0.01
    kf.x[:4] = as_reading(box)
    return kf


class Track:
    def __init__(self, box):
        self.first_box, self.kf, self.missed = box, new_filter(box), 0
        self.readings, self.means, self.covariances = [], [], []

    def predict(self):
        if self.kf.x[6] + self.kf.x[2] <= 0:
            self.kf.x[6] *= 0.0
        self.kf.predict()
        return as_box(self.kf.x)

    def finish_frame(self, box):
        self.missed = self.missed + 1 if box is None else 0
        if box is not None:
            self.kf.update(as_reading(box))
        self.readings.append(np.full(4, np.nan) if box is None else as_reading(box).ravel())
        self.means.append(self.kf.x)
        self.covariances.append(self.kf.P)


rng = np.random.default_rng(0)
corners, speeds = np.array([[0, 0, 40, 80], [300, 50, 350, 140], [100, 300, 160, 350.0]]), rng.normal(0, 3, (3, 2))
tracks = []
for frame in range(40):
    boxes = corners + frame * np.tile(speeds, 2) + rng.normal(size=(3, 4))
    boxes = rng.permutation(boxes[(rng.random(3) > 0.15) & (frame >= np.array([0, 0, 10]))])
    alive = [track for track in tracks if track.missed < 5]
    predicted = [track.predict() for track in alive]
    scores = np.array([[overlap(a, b) for b in boxes] for a in predicted]).reshape(len(alive), len(boxes))
    pairs = {i: j for i, j in zip(*linear_sum_assignment(-scores), strict=True) if scores[i, j] > 0.3}
    for i, track in enumerate(alive):
        track.finish_frame(boxes[pairs[i]] if i in pairs else None)
    tracks += [Track(box) for j, box in enumerate(boxes) if j not in pairs.values()]
