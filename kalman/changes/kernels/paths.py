"""Sums and maxima over segmentations, which are the paths through a graph whose edges are segments."""

import math

from ..._compiled.jit import entry, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Matrix, Vector
from .bank import TIE

NEGLIGIBLE = -45.0
"""A term whose logarithm is this far below the largest adds nothing to a sum."""
UNREACHED = 1e-30
"""A node that is less probable than this has nothing to pass back along its edges."""


class Graph(Struct):
    """Edge k into node j is a segment that begins at node `origin[j, k]`. An unused edge has no evidence: -inf."""

    nodes: int
    edges: int
    layers: int
    climb: int
    """1 if a path moves up a layer with each segment, so that they are counted. Otherwise 0, with one layer."""
    origin: IntegerMatrix
    evidence: Matrix
    mass: Vector
    odds: Vector
    """The log prior weight of a change anywhere in a node's cell of rows, and of one at the node's own row."""

    total: Matrix
    best: Matrix
    choice: IntegerMatrix
    """For each node and layer: the log-sum over the paths to it, the best of them, and that one's last edge."""
    reach: Matrix
    used: Matrix
    """The posterior probability of each node in each layer, and of each edge."""


@kernel
def _arrive(graph: Graph, j: int, layer: int) -> None:
    peak, total, best, best_origin = -math.inf, 0.0, -math.inf, -1
    for k in range(graph.edges):
        i, evidence = graph.origin[j, k], graph.evidence[j, k]
        term = graph.total[i, layer - graph.climb] + evidence
        if term > peak:
            peak, total = term, total * math.exp(peak - term) + 1.0
        elif term > peak + NEGLIGIBLE:
            total += math.exp(term - peak)
        score = graph.best[i, layer - graph.climb] + evidence
        if score > best + (-TIE if i > best_origin else TIE):
            best, best_origin, graph.choice[j, layer] = score, i, k
    graph.total[j, layer], graph.best[j, layer] = peak + math.log(total) + graph.mass[j], best + graph.odds[j]


@entry
def forward_backward(graph: Graph) -> int:
    """Go forwards and then backwards. `total` and `best` come filled with -inf, and `reach` and `used` with zeros."""
    graph.total[0, 0] = graph.best[0, 0] = 0.0
    for j in range(1, graph.nodes):
        for layer in range(graph.climb, graph.layers):
            _arrive(graph, j, layer)
    graph.reach[graph.nodes - 1, graph.layers - 1] = 1.0
    for j in range(graph.nodes - 1, 0, -1):
        for layer in range(graph.climb, graph.layers):
            if graph.reach[j, layer] > UNREACHED:
                total, below = graph.total[j, layer] - graph.mass[j], layer - graph.climb
                for k in range(graph.edges):
                    i = graph.origin[j, k]
                    flow = graph.reach[j, layer] * math.exp(graph.total[i, below] + graph.evidence[j, k] - total)
                    graph.used[j, k] += flow
                    graph.reach[i, below] += flow
    return 0
