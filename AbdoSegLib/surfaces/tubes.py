"""Closed tubes around polylines."""

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh

SIDE_COUNT = 10


def create_tube(points: Array, radius_mm: float) -> Mesh:
    """`points` is (N, 3), with N >= 2 and no two consecutive points equal."""
    tangents = np.gradient(points, axis=0)
    angles = np.linspace(0, 2 * np.pi, SIDE_COUNT, endpoint=False)[:, None]
    normal, rings = np.array([0.31, 0.57, 0.76]), []
    for point, tangent in zip(points, tangents, strict=True):
        tangent = tangent / max(np.linalg.norm(tangent), 1e-9)
        normal = normal - tangent * (tangent @ normal)
        normal /= np.linalg.norm(normal)
        radial_vectors = np.cos(angles) * normal + np.sin(angles) * np.cross(tangent, normal)
        rings.append(point + radius_mm * radial_vectors)

    indices = np.arange(len(points) * SIDE_COUNT).reshape(-1, SIDE_COUNT)
    next_indices = np.roll(indices, -1, axis=1)
    first, last = (np.full(SIDE_COUNT, indices.size + end) for end in (0, 1))
    corners = (
        (indices[:-1], next_indices[:-1], next_indices[1:]),
        (indices[:-1], next_indices[1:], indices[1:]),
        (first, next_indices[0], indices[0]),
        (last, indices[-1], next_indices[-1]),
    )
    triangles = np.concatenate([np.stack(columns, axis=-1).reshape(-1, 3) for columns in corners])
    return Mesh(np.concatenate([*rings, points[[0, -1]]]).astype(np.float32), triangles)
