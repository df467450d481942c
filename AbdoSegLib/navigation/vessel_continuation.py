"""The probable course of a vessel where its label has a gap or ends short of its destination."""

import numpy as np
from scipy import ndimage, sparse, spatial
from scipy.sparse import csgraph

from AbdoSegLib.anatomy import PORTAL_VEIN, SPLEEN, Category, Role, Structure, StructureTable
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.navigation.lumen import find_neighbor_pairs
from AbdoSegLib.navigation.morphology import find_boundary_voxels, find_voxel_indices
from AbdoSegLib.navigation.route import resample_polyline

# By structure name: the organ that a vessel is known to reach.
VESSEL_DESTINATIONS = {PORTAL_VEIN.name: SPLEEN.name}
MIN_INTENSITY_HU = 0.0
# An intensity deficit of this size below blood doubles the cost of a step.
INTENSITY_SCALE_HU = 15.0
SEARCH_RADIUS_MM = 18.0
MAX_DETOUR_MM = 20.0
MAX_GAP_MM = 120.0
MIN_COMPONENT_VOXELS = 4
MAX_COMPONENT_COUNT = 8
MAX_PAIR_POINTS = 1000


def trace_vessel_continuation(
    scan: Volume, labels: Volume, structures: StructureTable, vessel: Structure
) -> Array:
    """Return (N, 3) RAS points on the unlabelled parts of the vessel's course.

    They lie on minimum-cost paths through bright tissue, which join the label's components to each
    other and to its destination. `scan` and `labels` are subsampled.
    """
    vessel_mask = labels.array == vessel.id
    if (box := compute_bounding_box(vessel_mask)) is None:
        return np.empty((0, 3))
    components = ndimage.label(vessel_mask[box], np.ones((3, 3, 3)))[0][vessel_mask[box]]
    vessel_ras = labels.grid.crop_to_box(box).to_ras(find_voxel_indices(vessel_mask[box]))
    sizes = np.bincount(components)
    connected_ras, *remaining = (
        vessel_ras[components == index]
        for index in np.argsort(-sizes)[:MAX_COMPONENT_COUNT]
        if sizes[index] >= min(MIN_COMPONENT_VOXELS, int(sizes.max()))
    )
    gaps = []
    while remaining:
        tree = spatial.KDTree(connected_ras)
        index = int(np.argmin([tree.query(points_ras)[0].min() for points_ras in remaining]))
        gaps.append(_find_nearest_pair(connected_ras, remaining[index]))
        connected_ras = np.vstack([connected_ras, remaining.pop(index)])
    for destination in structures:
        if destination.name == VESSEL_DESTINATIONS[vessel.type_name]:
            surface_ras = labels.grid.to_ras(find_boundary_voxels(labels.array == destination.id))
            gaps += [_find_nearest_pair(connected_ras, surface_ras)] if len(surface_ras) else []

    # A segmentation can mistake a vessel for background, a crossable organ or a lesion.
    is_traversable = np.zeros(256, bool)
    is_traversable[[0, vessel.id, *(s.id for s in structures if _may_hide_vessel(s))]] = True
    blood_hu = float(np.percentile(scan.array[vessel_mask], 70))
    paths = [
        _trace_gap(scan, labels, is_traversable, blood_hu, gap_ras)
        for gap_ras in gaps
        if np.linalg.norm(gap_ras[1] - gap_ras[0]) <= MAX_GAP_MM
    ]
    return np.concatenate([np.empty((0, 3)), *paths])


def _find_nearest_pair(first_ras: Array, second_ras: Array) -> Array:
    """Return about the closest two points (2, 3); large sets are subsampled."""
    second_ras = second_ras[:: len(second_ras) // MAX_PAIR_POINTS + 1]
    distances_mm = spatial.distance.cdist(
        first_ras[:: len(first_ras) // MAX_PAIR_POINTS + 1],
        second_ras,
        "sqeuclidean",
    )
    second = second_ras[distances_mm.min(axis=0).argmin()]
    return np.array([first_ras[np.linalg.norm(first_ras - second, axis=1).argmin()], second])


def _trace_gap(
    scan: Volume, labels: Volume, is_traversable: Array, blood_hu: float, ends_ras: Array
) -> Array:
    """Return points on the cheapest path between `ends_ras` (2, 3), or none if there is no path."""
    corners_ras = [ends_ras.min(axis=0) - SEARCH_RADIUS_MM, ends_ras.max(axis=0) + SEARCH_RADIUS_MM]
    box = scan.grid.find_enclosing_box(RegionOfInterest.from_points(corners_ras).corners_ras())
    grid, intensities_hu = scan.grid.crop_to_box(box), scan.array[box].astype(np.float32)
    mask = is_traversable[labels.array[box]] & (intensities_hu > MIN_INTENSITY_HU)
    end_voxels = np.rint(grid.to_index(ends_ras)).astype(int)
    mask[tuple(end_voxels.T)] = True
    voxels = find_voxel_indices(mask)
    points_ras = grid.to_ras(voxels)
    end_distances_mm = spatial.distance.cdist(ends_ras, points_ras)
    path_lengths_mm = end_distances_mm.sum(axis=0)
    mask[mask] = is_near = path_lengths_mm <= path_lengths_mm.min() + MAX_DETOUR_MM
    voxels, points_ras = voxels[is_near], points_ras[is_near]
    start, node = end_distances_mm[:, is_near].argmin(axis=1)

    step_costs = 1 + (np.maximum(blood_hu - intensities_hu[mask], 0) / INTENSITY_SCALE_HU) ** 2
    first, second = find_neighbor_pairs(np.pad(mask, 1), voxels + 1)
    weights = np.linalg.norm(points_ras[first] - points_ras[second], axis=1)
    weights *= step_costs[first] + step_costs[second]
    graph = sparse.csr_array((weights, (first, second)), (len(voxels),) * 2)
    _, predecessors = csgraph.dijkstra(graph, False, start, return_predecessors=True)
    nodes = [node]
    while predecessors[nodes[-1]] >= 0:
        nodes.append(predecessors[nodes[-1]])
    return resample_polyline(points_ras[nodes], 1.0) if len(nodes) > 1 else np.empty((0, 3))


def _may_hide_vessel(structure: Structure) -> bool:
    return structure.role is Role.CROSSABLE or structure.category is Category.LESION
