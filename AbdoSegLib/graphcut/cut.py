"""The minimum binary cut of a graph."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.runtime.requirements import MAXFLOW, require_packages


@dataclass(frozen=True, eq=False)
class Edges:
    """Pairs of node indices, each with the cost of separating them."""

    first: Array
    second: Array
    weights: Array


def solve_binary_cut(gains: Array, edges: Edges, pair_costs: Array) -> Array:
    """Return the mask of nodes to switch that maximizes their `gains` minus the edge costs.

    `pair_costs[a, b]` multiplies an edge's weight when its first node is in state a and its second
    in state b, where 1 is switched. It may have a last axis, for each edge, and must be submodular.
    """
    # Imported late, so that Slicer's module can open stored strokes without it.
    require_packages(MAXFLOW)
    import maxflow

    if not len(gains):
        return np.zeros(0, bool)
    (neither, second_only), (first_only, both) = (
        [cost * edges.weights for cost in row] for row in pair_costs
    )
    # Splitting each edge evenly between its two directions keeps augmenting paths short.
    capacity = (first_only + second_only - neither - both) / 2
    costs = (
        np.bincount(edges.first, first_only - neither - capacity, len(gains))
        + np.bincount(edges.second, second_only - neither - capacity, len(gains))
        - gains
    )
    graph = maxflow.Graph[float](len(gains), len(capacity))
    nodes = graph.add_nodes(len(gains))
    if len(capacity):
        capacity = np.maximum(capacity, 0)
        graph.add_edges(edges.first, edges.second, capacity, capacity)
    graph.add_grid_tedges(nodes, np.maximum(costs, 0), np.maximum(-costs, 0))
    graph.maxflow()
    switched: Array = graph.get_grid_segments(nodes)
    return switched
