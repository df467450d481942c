"""Intersection tests for isosurfaces that were extracted from one grid."""

from collections.abc import Sequence

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh

# Marching cubes puts at most five triangles of each mesh in a cell.
MAX_TRIANGLES_PER_CELL = 15


def find_intersecting_cells(meshes: Sequence[Mesh]) -> Array:
    """Return the lowest corners of the cells in which meshes intersect. Points are grid indices."""
    corners = np.concatenate(
        [mesh.points.take(mesh.triangles.T, axis=0) for mesh in meshes], axis=1
    )
    mesh_indices = np.repeat(np.arange(len(meshes)), [len(mesh.triangles) for mesh in meshes])
    cells = np.floor(corners.sum(axis=0) / 3).astype(np.int64)
    keys = (cells[:, 0] << 40) + (cells[:, 1] << 20) + cells[:, 2]
    order = np.argsort(keys, kind="stable")
    keys, mesh_indices = keys[order], mesh_indices[order]

    # Each triangle lies within one cell, so only triangles of one cell can intersect.
    pairs = []
    for shift in range(1, MAX_TRIANGLES_PER_CELL):
        (indices,) = np.nonzero(
            (keys[shift:] == keys[:-shift]) & (mesh_indices[shift:] != mesh_indices[:-shift])
        )
        pairs.append(order[np.stack([indices, indices + shift])])
    first_indices, second_indices = np.concatenate(pairs, axis=1)
    first, second = (
        corners[:, selected].astype(float) for selected in (first_indices, second_indices)
    )
    intersecting: Array = cells[
        np.concatenate(
            [
                first_indices[_find_edge_intersections(first, second)],
                first_indices[_find_edge_intersections(second, first)],
            ]
        )
    ]
    return np.unique(intersecting, axis=0)


def _compute_orientation(a: Array, b: Array, c: Array, points: Array) -> Array:
    """Return the signed volume of each point with the triangle (a, b, c), times six."""
    volumes: Array = np.einsum("...i,...i", np.cross(b - a, c - a), points - a)
    return volumes


def _find_edge_intersections(first: Array, second: Array) -> Array:
    """Return the indices of the pairs in which an edge of `first` passes through `second`."""
    heights = _compute_orientation(second[0], second[1], second[2], first)
    edge, pair = np.nonzero(heights * np.roll(heights, -1, axis=0) <= 0)
    start, end, vertices = first[edge, pair], first[(edge + 1) % 3, pair], second[:, pair]
    orientations = _compute_orientation(start, vertices, np.roll(vertices, -1, axis=0), end)
    intersecting: Array = pair[(orientations >= 0).all(axis=0) | (orientations <= 0).all(axis=0)]
    return intersecting
