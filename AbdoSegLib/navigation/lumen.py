"""One hollow organ as a graph of voxels, with its short gaps bridged."""

from itertools import combinations, product

import numpy as np
from scipy import ndimage, sparse, spatial
from scipy.sparse import csgraph

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Box, Volume
from AbdoSegLib.navigation.route import GUT_IDS
from AbdoSegLib.quality.components import CONNECTIVITY_26

VOXEL_MM = 2.4
MAX_BRIDGE_MM = 40.0
# A millimetre of bridge through a solid organ counts this many more.
SOLID_PENALTY = 2.0
MIN_COMPONENT_VOXELS = 6
MAX_COMPONENT_COUNT = 30
# An unreachable volume of this size is reported.
MIN_REPORTED_VOLUME_ML = 1.0
FORWARD_NEIGHBOR_OFFSETS = np.array(
    [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]
)


def compute_gap_lengths(labels: Volume, starts: Array, ends: Array) -> Array:
    """Return each straight bridge's length, with `SOLID_PENALTY` inside solid organs."""
    fractions = np.linspace(0, 1, 12)[:, None, None]
    is_solid = ~np.isin(labels.sample_nearest(starts + fractions * (ends - starts)), [0, *GUT_IDS])
    lengths: Array = np.linalg.norm(ends - starts, axis=1)
    lengths *= 1 + SOLID_PENALTY * is_solid.mean(axis=0)
    return lengths


class LumenGraph:
    """Nodes are the voxels of one group of connected components that bridges can join.

    That is the large group nearest to `entry_ras`, or else the largest. `waypoints_ras` count as
    voxels of the organ, so they can connect components across a long gap.
    """

    def __init__(
        self,
        labels: Volume,
        structure: Structure,
        box: Box,
        waypoints_ras: Array,
        entry_ras: Array | None,
    ) -> None:
        self.structure = structure
        part = labels.crop_to_box(box)
        grid = (
            RegionOfInterest.from_points([*part.grid.corners_ras(), *waypoints_ras])
            .pad(2 * VOXEL_MM)
            .create_grid(VOXEL_MM)
        )
        organ = part.with_array((part.array == structure.id).astype(np.float32))
        fraction = resample(organ, grid, fill=0)
        mask = fraction >= 0.4
        if not mask.any():
            # An organ thinner than a voxel still gets a node.
            mask[tuple(np.array(grid.shape) // 2)] = True
        waypoint_voxels = tuple(np.rint(grid.to_index(waypoints_ras)).astype(int).T)
        mask[waypoint_voxels] = True

        components, _ = ndimage.label(mask, CONNECTIVITY_26)
        sizes = np.bincount(components[mask])
        largest = np.argsort(-sizes)[:MAX_COMPONENT_COUNT]
        kept = {
            *largest[sizes[largest] >= min(MIN_COMPONENT_VOXELS, int(sizes.max()))],
            *components[waypoint_voxels],
        }
        mask = np.isin(components, list(kept))
        voxels = np.argwhere(mask)
        points = grid.to_ras(voxels)
        bridges = _find_bridges(points, components[mask], labels)
        first, second = np.concatenate([find_neighbor_pairs(mask, voxels), bridges], axis=1)
        lengths = np.linalg.norm(points[first] - points[second], axis=1)
        graph = sparse.csr_array((lengths, (first, second)), (len(voxels),) * 2)

        _, groups = csgraph.connected_components(graph, directed=False)
        volumes = np.bincount(groups) * grid.voxel_ml
        selected = volumes.argmax()
        if entry_ras is not None:
            is_large = volumes[groups] >= min(MIN_REPORTED_VOLUME_ML, volumes.max())
            distances_mm = np.where(is_large, np.linalg.norm(points - entry_ras, axis=1), np.inf)
            selected = (
                groups[distances_mm.argmin()] if distances_mm.min() <= MAX_BRIDGE_MM else selected
            )
        is_reachable = groups == selected
        self.unreachable_ml = np.count_nonzero(~is_reachable) * grid.voxel_ml
        self.points_ras: Array = points[is_reachable]
        self.depths_mm: Array = ndimage.distance_transform_edt(mask, VOXEL_MM)[mask][is_reachable]
        self.tree = spatial.KDTree(self.points_ras, balanced_tree=False, compact_nodes=False)
        self._graph = graph if is_reachable.all() else graph[is_reachable][:, is_reachable]

    def find_nearest_index(self, point_ras: Array) -> int:
        return int(self.tree.query(point_ras)[1])

    def compute_geodesic_distances(self, node: int) -> Array:
        distances: Array = csgraph.dijkstra(self._graph, directed=False, indices=node)
        return distances

    def find_central_node(self, nodes: Array) -> int:
        """Return the one of `nodes` that is nearest to their centroid and deepest in the lumen."""
        radii_mm = np.linalg.norm(
            self.points_ras[nodes] - self.points_ras[nodes].mean(axis=0), axis=1
        )
        return int(nodes[(radii_mm - self.depths_mm[nodes]).argmin()])

    def find_centered_path(self, start: int, end: int) -> Array:
        """Return the nodes of the shortest path, with edges weighted by inverse squared depth."""
        edges = self._graph.tocoo()
        inverse_depths = self.depths_mm**-2.0
        costs = edges.data * (inverse_depths[edges.row] + inverse_depths[edges.col])
        graph = sparse.csr_array((costs, (edges.row, edges.col)), edges.shape)
        _, predecessors = csgraph.dijkstra(graph, False, end, return_predecessors=True)
        nodes = [start]
        while nodes[-1] != end:
            nodes.append(predecessors[nodes[-1]])
        return np.array(nodes)


def find_neighbor_pairs(mask: Array, voxels: Array) -> Array:
    node_indices = np.full(mask.size, -1, np.int32)
    flat_indices = np.flatnonzero(mask)
    node_indices[flat_indices] = np.arange(len(voxels))
    strides = np.array([mask.shape[1] * mask.shape[2], mask.shape[2], 1])
    neighbors = node_indices[flat_indices[:, None] + FORWARD_NEIGHBOR_OFFSETS @ strides]
    return np.array([np.nonzero(neighbors >= 0)[0], neighbors[neighbors >= 0]], np.int32)


def _find_bridges(points: Array, components: Array, labels: Volume) -> Array:
    """Return the (2, N) node pairs of the minimum spanning tree over `components`."""
    members = sorted(
        (np.flatnonzero(components == component) for component in np.unique(components)), key=len
    )
    trees = [spatial.KDTree(points[nodes], balanced_tree=False) for nodes in members[1:]]
    gaps, ends = np.zeros((len(members),) * 2), {}
    for small, large in combinations(range(len(members)), 2):
        nodes = members[small]
        distances, nearest = trees[large - 1].query(
            points[nodes], distance_upper_bound=MAX_BRIDGE_MM
        )
        if np.isfinite(distances.min()):
            closest = np.flatnonzero(distances <= distances.min() + VOXEL_MM)
            offsets = points[nodes[closest]] - points[nodes[closest]].mean(axis=0)
            best = closest[np.linalg.norm(offsets, axis=1).argmin()]
            pair = ends[small, large] = nodes[best], members[large][nearest[best]]
            (gap,) = compute_gap_lengths(labels, points[None, pair[0]], points[None, pair[1]])
            gaps[small, large] = gap if gap <= MAX_BRIDGE_MM else 0
    selected = zip(*csgraph.minimum_spanning_tree(gaps).nonzero(), strict=True)
    return np.array([ends[min(pair), max(pair)] for pair in selected], np.int32).reshape(-1, 2).T
