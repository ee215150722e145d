"""A hidden Markov chain's forward and backward passes, for modes whose evidence does not depend on earlier rows."""

import math

import numpy as np

from ..._compiled.jit import quick_entry
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Vector


class MarkovChain(Struct):
    """The rows of some series, end to end."""

    rows: int
    count: int
    moves: Vector
    """1 where there may be a switch into a row, 0 where there may not, and -1 where a series begins."""
    probabilities: Matrix
    """Filtered after the forward pass, and smoothed after the backward one."""
    ratios: Matrix
    """Each mode's density of a row over that of them all; and then, of that row and the later ones."""
    later: Vector

    def __init__(self, moves: np.ndarray, count: int) -> None:
        super().__init__(rows=len(moves), count=count, moves=moves, later=np.zeros(count))
        self.probabilities, self.ratios = np.zeros((2, len(moves), count))


@quick_entry
def forward(chain: MarkovChain, evidence: Matrix, transition: Matrix, first: Vector) -> float:
    """Return the log-likelihood, from each mode's log-density of each row, by Hamilton's (1989) filter."""
    loglik, count, filtered, ratios = 0.0, chain.count, chain.probabilities, chain.ratios
    for t in range(chain.rows):
        move, top, total = chain.moves[t], -math.inf, 0.0
        for j in range(count):
            top = max(top, evidence[t, j])
        for j in range(count):
            predicted = first[j] if move < 0.0 else filtered[t - 1, j] * (1.0 - move)
            for i in range(count if move > 0.0 else 0):
                predicted += filtered[t - 1, i] * transition[i, j]
            ratios[t, j] = math.exp(evidence[t, j] - top)
            filtered[t, j] = predicted * ratios[t, j]
            total += filtered[t, j]
        if not total > 0.0:
            return -math.inf
        for j in range(count):
            filtered[t, j] /= total
            ratios[t, j] /= total
        loglik += top + math.log(total)
    return loglik


@quick_entry
def backward(chain: MarkovChain, transition: Matrix, by_transition: Matrix, by_first: Vector) -> None:
    """Smooth, and add the log-likelihood's derivatives in the transition and in the first probabilities."""
    count, probabilities, ratios, later = chain.count, chain.probabilities, chain.ratios, chain.later
    for t in range(chain.rows - 1, -1, -1):
        move = chain.moves[t]
        for j in range(count if t + 1 < chain.rows and chain.moves[t + 1] >= 0.0 else 0):
            probabilities[t, j] *= later[j]
            ratios[t, j] *= later[j]
        for i in range(count):
            later[i] = ratios[t, i] if move == 0.0 else 0.0
            by_first[i] += ratios[t, i] if move < 0.0 else 0.0
            for j in range(count if move > 0.0 else 0):
                later[i] += transition[i, j] * ratios[t, j]
                by_transition[i, j] += probabilities[t - 1, i] * ratios[t, j]
