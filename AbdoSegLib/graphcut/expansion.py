"""Multi-label energy minimization by alpha expansion (Boykov, Veksler and Zabih 2001)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from AbdoSegLib.graphcut.cut import Edges, solve_binary_cut
from AbdoSegLib.imaging.volume import Array


@dataclass(frozen=True, eq=False)
class Energy:
    """`costs[label, node]` is infinite where a label is ruled out.

    An edge costs its weight times the `distances` between its nodes' labels, which are a metric.
    """

    costs: Array
    edges: Edges
    distances: Array

    def __call__(self, labels: Array) -> float:
        pairwise = self.distances[labels[self.edges.first], labels[self.edges.second]]
        unary = self.costs[labels, np.arange(len(labels))]
        return float(unary.sum(dtype=float) + pairwise @ self.edges.weights)

    def expand(self, labels: Array, label: int) -> Array:
        """Return the optimal labelling in which each node keeps its label or takes `label`."""
        is_free = np.isfinite(self.costs[label]) & (labels != label)
        (free,) = np.nonzero(is_free)
        subgraph_indices = np.cumsum(is_free) - 1
        (incident,) = np.nonzero(is_free[self.edges.first] | is_free[self.edges.second])
        ends = self.edges.first[incident], self.edges.second[incident]
        weights = self.edges.weights[incident]
        gains = (self.costs[labels[free], free] - self.costs[label, free]).astype(float)
        for nodes, neighbors in (ends, ends[::-1]):
            # An edge to a fixed node becomes a unary term of the free node.
            is_boundary = ~is_free[neighbors]
            current, fixed = labels[nodes[is_boundary]], labels[neighbors[is_boundary]]
            savings = self.distances[current, fixed] - self.distances[label, fixed]
            gains += np.bincount(
                subgraph_indices[nodes[is_boundary]], savings * weights[is_boundary], len(free)
            )

        inner = is_free[ends[0]] & is_free[ends[1]]
        first, second = ends[0][inner], ends[1][inner]
        a, b, distances = labels[first], labels[second], self.distances
        pair_costs = np.array(
            [[distances[a, b], distances[a, label]], [distances[label, b], 0 * a]]
        )
        edges = Edges(subgraph_indices[first], subgraph_indices[second], weights[inner])
        expanded = labels.copy()
        expanded[free[solve_binary_cut(gains, edges, pair_costs)]] = label
        return expanded

    def iterate_alpha_expansion(self, max_sweeps: int) -> Iterator[Array]:
        """Yield the labelling after each move, starting from each node's least unary cost."""
        labels = self.costs.argmin(axis=0)
        for _ in range(max_sweeps):
            previous = labels
            for label in range(len(self.costs)):
                labels = self.expand(labels, label)
                yield labels
            if np.array_equal(previous, labels):
                return

    def minimize(self, max_sweeps: int) -> Array:
        *_, labels = self.iterate_alpha_expansion(max_sweeps)
        return labels
