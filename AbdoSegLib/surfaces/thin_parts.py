"""Preserving the necks and thin tubes that smoothing removes from a signed distance field."""

import numpy as np
from scipy import ndimage, sparse

from AbdoSegLib.imaging.volume import Array, compute_bounding_box, pad_box

# A part that is at least this deep survives the fitting of volumes.
MIN_SOLID_DEPTH_MM = 0.25
# A part is thin if no node within `THIN_RADIUS_NODES` is this deep.
MIN_THICK_DEPTH_MM = 1.3
THIN_RADIUS_NODES = 2
CENTERLINE_DEPTH_MM = 1.0
SEARCH_RADIUS_NODES = 3
CONTEXT_NODES = 12
MIN_COMPONENT_NODES = 8
MIN_OCCUPANCY = 0.05


def restore_thin_parts(values: Array, occupancy: Array) -> None:
    """Raise `values` where the label lies far from their positive part, or joins two components.

    `occupancy` is the fraction of each node's cell that the label fills.
    """
    components, count = ndimage.label(values > MIN_SOLID_DEPTH_MM)
    if count > 1:
        sizes = np.bincount(components.ravel())
        is_small = (sizes < min(MIN_COMPONENT_NODES, int(sizes[1:].max())))[components]
        is_removed = _dilate_mask(is_small, 1) & (values > 0) & (is_small | (components == 0))
        values[is_removed] = -MIN_SOLID_DEPTH_MM
        components[is_small] = 0
        count = int(np.count_nonzero(sizes[1:] >= MIN_COMPONENT_NODES))

    is_occupied = occupancy > MIN_OCCUPANCY
    is_lost = is_occupied & ~_dilate_mask(components > 0, SEARCH_RADIUS_NODES)
    if count > 1:
        size = 2 * SEARCH_RADIUS_NODES + 1
        maximum = ndimage.maximum_filter(components, size)
        minimum = ndimage.minimum_filter(np.where(components, components, components.max()), size)
        is_lost |= is_occupied & (maximum > minimum)
    if (box := compute_bounding_box(is_lost)) is None:
        return
    box = pad_box(box, CONTEXT_NODES, values.shape)
    values, occupancy, is_lost = values[box], occupancy[box], is_lost[box]
    is_near_loss = _dilate_mask(is_lost, SEARCH_RADIUS_NODES + 1)
    blurred = ndimage.gaussian_filter(occupancy, 0.6, mode="nearest")
    np.maximum(values, occupancy + blurred - 1, out=values, where=is_near_loss & is_occupied[box])
    is_shallow = ~_dilate_mask(values > MIN_THICK_DEPTH_MM, THIN_RADIUS_NODES)
    region = is_near_loss | _dilate_mask(is_shallow & is_occupied[box], THIN_RADIUS_NODES + 1)
    centerlines = _trace_centerlines(is_occupied[box] & region, blurred)
    np.maximum(values, CENTERLINE_DEPTH_MM, out=values, where=centerlines)


def find_thin_parts(values: Array) -> Array:
    """Return the nodes on and beside the centerlines that `restore_thin_parts` added."""
    if not (is_centerline := values == CENTERLINE_DEPTH_MM).any():
        return np.asarray(is_centerline)
    return _dilate_mask(is_centerline, 1)


def _trace_centerlines(mask: Array, density: Array) -> Array:
    """Connect the local maxima of `density` in each component of `mask` by 6-connected paths.

    An isosurface around 6-connected nodes of one value stays connected at any offset.
    """
    # Nodes that touch only diagonally need a node between them.
    passable = ndimage.maximum_filter(mask, 2)
    nodes = np.flatnonzero(passable)
    node_indices = np.full(mask.shape, -1, np.int32)
    node_indices.flat[nodes] = np.arange(len(nodes))
    edges = []
    for axis in range(3):
        lines = np.moveaxis(node_indices, axis, 0)
        is_edge = (lines[:-1] >= 0) & (lines[1:] >= 0)
        edges.append((lines[:-1][is_edge], lines[1:][is_edge]))
    starts, ends = np.concatenate(edges, axis=1)
    densities = density.ravel()[nodes]
    costs = (densities + 0.01) ** -2
    graph = sparse.csr_array((costs[starts] + costs[ends], (starts, ends)), (len(nodes),) * 2)
    _, component_indices = sparse.csgraph.connected_components(graph, directed=False)
    order = np.argsort(-densities)
    roots = order[np.unique(component_indices[order], return_index=True)[1]]
    _, predecessors, _ = sparse.csgraph.dijkstra(
        graph, directed=False, indices=roots, return_predecessors=True, min_only=True
    )
    is_peak = mask & (density == ndimage.maximum_filter(density, 3))
    centerlines, frontier = np.zeros(mask.size, bool), node_indices[is_peak]
    while len(frontier):
        centerlines[nodes[frontier]] = True
        frontier = predecessors[frontier]
        frontier = frontier[frontier >= 0]
        frontier = frontier[~centerlines[nodes[frontier]]]
    return centerlines.reshape(mask.shape)


def _dilate_mask(mask: Array, radius_nodes: int) -> Array:
    """Dilate by a cube. Shifting is many times faster than a general filter."""
    dilated = mask.copy()
    for axis in range(3):
        lines = np.moveaxis(dilated, axis, 0)
        for _ in range(radius_nodes):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return dilated
