"""Where the ultrasound probe touches the wall, and the plane that it shows."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.route import Route, normalize_vectors
from AbdoSegLib.navigation.scopes import Scope

WALL_SEARCH_DISTANCES_MM = np.arange(0, 100, 0.5)


@dataclass(frozen=True, eq=False)
class Pose:
    """The probe at `contact_ras`, with its shaft along `tangent` and its face toward `facing`."""

    contact_ras: Array
    tangent: Array
    facing: Array

    @classmethod
    def from_route(cls, route: Route, index: int, turn_deg: float, labels: Volume) -> "Pose":
        """Translate the probe from route point `index` along its normal, up to the wall."""
        return cls.from_turns(route, index, np.array([turn_deg]), labels)[0]

    @classmethod
    def from_turns(cls, route: Route, index: int, turns_deg: Array, labels: Volume) -> list["Pose"]:
        """Return `from_route` for each of `turns_deg`."""
        facings, organ_id = route.compute_facing(index, turns_deg), route.organ_ids[index]
        rays = route.points_ras[index] + WALL_SEARCH_DISTANCES_MM[:, None] * facings[:, None]
        # In a bridge there is no wall to find.
        steps = ((labels.sample_nearest(rays) != organ_id) | (organ_id == 0)).argmax(axis=1)
        return [
            cls(ray[step], route.tangents[index], facing)
            for ray, step, facing in zip(rays, steps, facings, strict=True)
        ]

    @classmethod
    def from_needle(cls, route: Route, index: int, entry_ras: Array, target_ras: Array) -> "Pose":
        """Rotate the probe so that a linear scope's image plane contains the needle."""
        tangent, direction = route.tangents[index], target_ras - entry_ras
        lateral = direction - tangent * (tangent @ direction) + 1e-6 * route.normals[index]
        return cls(entry_ras, tangent, normalize_vectors(lateral))

    def compute_image_axes(self, scope: Scope) -> Array:
        """Return the image's x and y axes as rows. For a linear scope, x points orally."""
        right = -self.tangent if scope.kind != "radial" else np.cross(self.facing, self.tangent)
        return np.array([right, self.facing])

    def sample_sector(self, scope: Scope, ray_count: int, depths_mm: Array) -> Array:
        """Return RAS points of shape (ray_count, len(depths_mm), 3)."""
        angles = np.radians(scope.sector_deg) * np.linspace(-0.5, 0.5, ray_count)
        directions = np.column_stack([np.sin(angles), np.cos(angles)]) @ self.compute_image_axes(
            scope
        )
        points: Array = self.contact_ras + directions[:, None] * depths_mm[:, None]
        return points
