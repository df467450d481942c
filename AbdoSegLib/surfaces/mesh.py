"""Triangle meshes in RAS space."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array, transform_points


@dataclass(frozen=True, eq=False)
class Mesh:
    """`triangles` index `points`, anticlockwise as seen from outside. Points are RAS mm."""

    points: Array
    triangles: Array

    def transform(self, affine: Array) -> "Mesh":
        is_reflection = np.linalg.det(affine) < 0
        points = transform_points(affine, self.points).astype(np.float32)
        return Mesh(points, self.triangles[:, ::-1] if is_reflection else self.triangles)

    def compute_area_vectors(self) -> Array:
        """Return each triangle's outward normal, scaled by its area."""
        first, second, third = self.points.take(self.triangles.T, axis=0)
        vectors: Array = np.cross(second - first, third - first) / 2
        return vectors

    def compute_point_normals(self) -> Array:
        corners, vectors = self.triangles.ravel(), self.compute_area_vectors().repeat(3, axis=0)
        sums = np.column_stack(
            [np.bincount(corners, component, len(self.points)) for component in vectors.T]
        )
        normals: Array = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        return normals

    @property
    def volume(self) -> float:
        """The enclosed volume, in the unit of `points` cubed."""
        offsets = self.points.take(self.triangles[:, 0], axis=0) - self.points[:1]
        return float(np.sum(offsets * self.compute_area_vectors(), dtype=float)) / 3


@dataclass(frozen=True)
class SurfaceModel:
    """`name` is safe in a file name and in any format."""

    name: str
    color: tuple[int, int, int]
    mesh: Mesh
