"""Segmentations as the paths through a graph whose nodes are changes and whose edges are segments."""

from typing import Any

import numpy as np

from ..arrays import Indices
from .kernels.paths import Graph, forward_backward


def empty_graph(nodes: int, edges: int, count: int | None) -> Graph:
    """Return a graph with room for so many edges into each node, whose paths have `count` changes or any number."""
    graph = Graph(nodes=nodes, edges=edges, climb=count is not None, layers=1 if count is None else count + 2)
    graph.origin, graph.evidence = np.zeros((nodes, edges), np.int64), np.full((nodes, edges), -np.inf)
    return graph


def sum_paths(graph: Graph) -> None:
    """Fill in the sums and the maxima over a graph's paths."""
    shape = graph.nodes, graph.layers
    graph.total, graph.best = np.full((2, *shape), -np.inf)
    graph.choice, graph.reach = np.zeros(shape, np.int64), np.zeros(shape)
    graph.used = np.zeros(graph.evidence.shape)
    forward_backward.call(graph.address)
    if graph.total[-1, -1] == -np.inf:
        raise ValueError(f"the model cannot produce y with count={graph.layers - 2} changes")


def best_path(graph: Graph) -> list[tuple[int, int]]:
    """Return the node and the edge into it for each segment of the best segmentation, from the last."""
    path = []
    j, layer = graph.nodes - 1, graph.layers - 1
    while j:
        path.append((j, graph.choice[j, layer]))
        j, layer = graph.origin[path[-1]], layer - graph.climb
    return path


def best_changes(graph: Graph, rows: Any) -> Indices:
    """Return the changes of the best segmentation, given the row of each node."""
    return np.array([rows[j] for j, _ in best_path(graph)[:0:-1]], np.int64)
