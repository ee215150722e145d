"""The posterior over segmentations whose changes fall on a shortlist of rows.

The rows are divided into cells, each with one candidate that stands for it. A short series has a cell for every row,
and then nothing is approximated. Every segment between candidates gets its own evidence, so their number can be fixed,
and those that matter can be scored again by the smoother.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.job import Job
from . import segments
from .hypotheses import Posterior, started
from .paths import best_changes, best_path, empty_graph, sum_paths

LEAST_RESCORED = 1e-6
"""A segment that is less probable than this keeps its filter's evidence."""
RESCORED_ROWS, RESCORED_PASSES = 500_000, 5
"""A round of rescoring may smooth so many rows, and the whole series so many times more, which keeps time linear."""
ROWS_PER_CALL = 200
"""Starting the smoother costs as much as this many rows."""


def divide(focus: Array, cells: int, singles: Any) -> Any:
    """Return the first row of each cell. Cells hold equal shares of `focus`, and row 0 and `singles` are alone."""
    rows = len(focus)
    if rows <= cells:
        return np.arange(rows)
    # No row can take more than one cell, so what the heaviest cannot use goes to the rest.
    for _ in range(8):
        focus = np.minimum(focus, focus.sum() / cells)
    edges = np.searchsorted(np.cumsum(focus), np.arange(cells) * (focus.sum() / cells))
    return np.unique(np.concatenate([[0, 1], edges, singles, singles + 1]).clip(0, rows - 1))


class Shortlist:
    """The graph of the segments between candidates.

    Attributes:
        rows: The row of each node: 0, the candidates, and the length of the series.
    """

    def __init__(
        self, job: Job, odds: Array, shape: Array, edges: Any, count: int | None, capacity: int, fresh: Any
    ) -> None:
        """Cells begin at `edges`, and within one the probability of a change is in proportion to `shape`.

        A cell's candidate is its likeliest row, or the middle one of several.
        """
        length = len(odds)
        self.job, self.sizes = job, np.diff(edges, append=length)
        self.shape = shape / np.repeat(np.add.reduceat(shape, edges), self.sizes)
        peaks = np.flatnonzero(self.shape == np.repeat(np.maximum.reduceat(self.shape, edges), self.sizes))
        last = np.searchsorted(peaks, edges + self.sizes) - 1
        self.rows = rows = np.append(peaks[(np.searchsorted(peaks, edges) + last + 1) // 2], length)
        nodes, inner, capacity = len(rows), rows[1:-1], min(capacity, len(edges))
        self.graph = graph = empty_graph(nodes, capacity, count)
        graph.odds, graph.mass = np.pad(odds[inner], 1), np.pad(odds[inner] - np.log(self.shape[inner]), 1)
        allowed = np.full(length, -np.inf)
        allowed[inner] = graph.mass[1:-1]
        hypotheses = started(job, allowed, capacity, fresh)
        bank = hypotheses.bank
        for j in range(1, nodes):
            hypotheses.advance(rows[j - 1], rows[j])
            slots = bank.order[: bank.count]
            graph.origin[j, : len(slots)] = np.searchsorted(rows, bank.start[slots])
            graph.evidence[j, : len(slots)] = bank.loglik[slots]
        sum_paths(graph)

    def _most_wanted(self, done: Any) -> Any:
        """Return the edges that are yet to be rescored, as flat indices: the best path, then by their probability."""
        graph = self.graph
        worth = graph.used.copy()
        # A filter errs most in its first rows, so the likeliest segment from each start says much about the others.
        likeliest = np.zeros(graph.nodes)
        np.maximum.at(likeliest, graph.origin, worth)
        worth[(worth == likeliest[graph.origin]) & (worth > LEAST_RESCORED)] += 1.0
        worth[tuple(zip(*best_path(self.graph), strict=True))] = 3.0
        wanted = np.flatnonzero((worth > LEAST_RESCORED) & ~done)
        return wanted[np.argsort(-worth.flat[wanted], kind="stable")]

    def rescore(self) -> None:
        """Replace the filters' evidence by the smoother's, for as many probable segments as linear time allows."""
        graph, rows = self.graph, self.rows
        filtered, done = graph.evidence.copy(), np.zeros(graph.evidence.shape, bool)
        starts, stops = rows[graph.origin], np.broadcast_to(rows[:, None], done.shape)
        errors = np.zeros(done.shape)
        for _ in range(3):
            wanted = self._most_wanted(done)
            if not len(wanted):
                return
            work = np.cumsum(stops.flat[wanted] - starts.flat[wanted] + ROWS_PER_CALL)
            for edge in wanted[work <= RESCORED_ROWS + RESCORED_PASSES * rows[-1]]:
                joint = segments.evidence(self.job, starts.flat[edge], stops.flat[edge])
                errors.flat[edge], done.flat[edge] = joint - filtered.flat[edge], True
            graph.evidence = filtered + _interpolated(errors, done, starts, stops)
            sum_paths(graph)

    def posterior(self) -> Posterior:
        """Return the posterior, with each candidate's probability spread over its cell."""
        cells = self.graph.reach[:-1].sum(axis=1)
        cells[0] = 0.0
        probability = (np.repeat(cells, self.sizes) * self.shape).clip(0.0, 1.0)
        return Posterior(best_changes(self.graph, self.rows), probability, float(self.graph.total[-1, -1]))

    def unresolved(self) -> Array:
        """Return the probability, spread over its rows, that lies in or beside each cell of more than one row."""
        cells = np.pad(self.graph.reach[1:-1].sum(axis=1), (2, 1))
        nearby = np.maximum.reduce([cells[:-2], cells[1:-1], cells[2:]])
        return np.repeat(nearby * (self.sizes > 1) / self.sizes, self.sizes)


def _interpolated(errors: Array, known: Any, starts: Any, stops: Any) -> Array:
    """Estimate each filter's error at every stop from those at which it is known. After one row it has none."""
    firsts, width = np.unique(starts), stops.max() + 1.0
    keys = starts * width + stops
    points = np.concatenate([keys[known], firsts * width + firsts + 0.5])
    values = np.concatenate([errors[known], np.zeros(len(firsts))])
    order = np.argsort(points)
    points, values = points[order], values[order]
    last = points[np.searchsorted(points, (starts + 1) * width) - 1]
    return np.interp(np.minimum(keys, last), points, values)
