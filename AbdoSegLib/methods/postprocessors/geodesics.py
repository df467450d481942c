"""Minimum-cost paths through a sparse set of voxels."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from AbdoSegLib.imaging.volume import Array

NEIGHBOUR_OFFSETS = np.array([offset for offset in product((-1, 0, 1), repeat=3) if any(offset)])
FACE_OFFSETS = NEIGHBOUR_OFFSETS[np.abs(NEIGHBOUR_OFFSETS).sum(axis=1) == 1]


def flatten_offsets(offsets: Array, shape: tuple[int, ...]) -> Array:
    """Convert (N, 3) index offsets to offsets in a raveled array of `shape`."""
    flat_offsets: Array = offsets @ (shape[1] * shape[2], shape[2], 1)
    return flat_offsets


@dataclass(frozen=True, eq=False)
class PathForest:
    """For each node: its cheapest path's cost, its predecessor, and its seed's group.

    An unreached node has an infinite cost and group 0. It and a seed have a negative predecessor.
    """

    costs: Array
    predecessors: Array
    groups: Array

    def accumulate(self, values: Array) -> Array:
        """Sum `values` over each node's path, without its seed, by pointer jumping."""
        has_predecessor = self.predecessors >= 0
        sums = np.where(has_predecessor, values, 0)
        ancestors = np.where(has_predecessor, self.predecessors, np.arange(len(sums)))
        while has_predecessor[ancestors].any():
            sums, ancestors = sums + sums[ancestors], ancestors[ancestors]
        return sums

    def backtrack(self, ends: Array) -> Array:
        """Return the mask of the nodes on the paths to the nodes `ends`."""
        on_path = np.zeros(len(self.costs), bool)
        while ends.size:
            on_path[ends] = True
            ends = self.predecessors[ends]
            ends = ends[ends >= 0]
            ends = ends[~on_path[ends]]
        return on_path


class VoxelGraph:
    """The 26-connected graph of `flat_indices`, none of which is on a face of the array."""

    def __init__(self, flat_indices: Array, shape: tuple[int, ...], spacing_mm: float) -> None:
        self.node_count = len(flat_indices)
        node_of_voxel = np.full(np.prod(shape), -1, np.int32)
        node_of_voxel[flat_indices] = np.arange(self.node_count)
        # Half of the offsets give each undirected edge once.
        offsets = NEIGHBOUR_OFFSETS[13:]
        neighbours = node_of_voxel[flat_indices[:, None] + flatten_offsets(offsets, shape)]
        edges = np.flatnonzero(neighbours >= 0)
        self.tails, columns = np.divmod(edges, len(offsets))
        self.heads = neighbours.ravel()[edges]
        self.lengths_mm = spacing_mm * np.linalg.norm(offsets, axis=1)[columns]

    def label_components(self, mask: Array) -> Array:
        """Number the connected components of a node mask from 1; other nodes get 0."""
        edges = np.flatnonzero(mask[self.tails] & mask[self.heads])
        matrix = self._create_matrix(edges, self.lengths_mm[edges])
        components: Array = csgraph.connected_components(matrix, directed=False)[1]
        return np.where(mask, components + 1, 0)

    def find_paths(self, costs_per_mm: Array, seed_groups: Array, max_cost: float) -> PathForest:
        """Run Dijkstra's algorithm from all nodes that have a non-zero entry in `seed_groups`."""
        is_seed = seed_groups > 0
        edges = np.flatnonzero(~(is_seed[self.tails] & is_seed[self.heads]))
        costs, predecessors, seeds = csgraph.dijkstra(
            self._create_matrix(edges, self._compute_weights(edges, costs_per_mm)),
            directed=False,
            indices=np.flatnonzero(is_seed),
            return_predecessors=True,
            limit=max_cost,
            min_only=True,
        )
        return PathForest(costs, predecessors, np.where(seeds >= 0, seed_groups[seeds.clip(0)], 0))

    def find_bridges(
        self, forest: PathForest, costs_per_mm: Array, joinable_groups: Array, max_cost: float
    ) -> Array:
        """Return the mask of the nodes on a minimum spanning forest of `joinable_groups`."""
        is_joinable = np.isin(forest.groups, joinable_groups)
        edges = np.flatnonzero(
            (forest.groups[self.tails] != forest.groups[self.heads])
            & is_joinable[self.tails]
            & is_joinable[self.heads]
        )
        ends = np.column_stack([self.tails[edges], self.heads[edges]])
        costs = forest.costs[ends].sum(axis=1) + self._compute_weights(edges, costs_per_mm)
        ends = ends[np.argsort(costs)[: np.count_nonzero(costs <= max_cost)]]
        # Kruskal's algorithm, on the cheapest edge between each pair of groups.
        _, cheapest = np.unique(forest.groups[ends], axis=0, return_index=True)
        trees = DisjointSet(joinable_groups)
        bridges = [index for index in np.sort(cheapest) if trees.merge(*forest.groups[ends[index]])]
        return forest.backtrack(ends[bridges].ravel())

    def _compute_weights(self, edges: Array, costs_per_mm: Array) -> Array:
        mean_costs = (costs_per_mm[self.tails[edges]] + costs_per_mm[self.heads[edges]]) / 2
        weights: Array = self.lengths_mm[edges] * mean_costs
        return weights

    def _create_matrix(self, edges: Array, weights: Array) -> sparse.csr_array:
        # `tails` is sorted, so the edges are already in row order.
        row_starts = np.bincount(self.tails[edges] + 1, minlength=self.node_count + 1).cumsum()
        shape = (self.node_count, self.node_count)
        return sparse.csr_array((weights, self.heads[edges], row_starts.astype(np.int32)), shape)
