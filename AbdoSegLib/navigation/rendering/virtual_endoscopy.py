"""The view from inside the gut.

It is traced through a distance field rather than drawn from meshes, whose ends would close the way
at the cardia, the pylorus and every bridge.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.navigation.rendering.ultrasound import OVERLAY_COLOR
from AbdoSegLib.navigation.route import GUT_IDS, Route

VOXEL_MM = 2.0
# The scope opens a collapsed lumen at least this wide.
OPEN_RADIUS_MM = 4.0
FIELD_OF_VIEW_DEG = 120
RAYS_PER_ROW = 96
MAX_STEPS = 22
HIT_TOLERANCE_MM = 0.4
MUCOSA_COLOR = np.array([235, 140, 128])


@dataclass(frozen=True, eq=False)
class VirtualEndoscopyRenderer:
    """`depth` is the distance to the wall, negative beyond it."""

    depth: Volume

    @classmethod
    def from_labels(cls, labels: Volume, route: Route) -> "VirtualEndoscopyRenderer":
        region = labels.crop_to_box(
            labels.grid.find_enclosing_box(
                RegionOfInterest.from_points(route.points_ras).pad(90).corners_ras()
            )
        )
        gut = region.with_array(np.isin(np.arange(256), GUT_IDS)[region.array])
        box = compute_bounding_box(gut.array)
        corners = gut.grid.crop_to_box(box).corners_ras() if box else route.points_ras
        grid = (
            RegionOfInterest.from_points([*corners, *route.points_ras])
            .pad(3 * OPEN_RADIUS_MM)
            .create_grid(VOXEL_MM)
        )
        is_open = np.zeros(grid.shape, bool)
        is_open[tuple(np.rint(grid.to_index(route.points_ras)).astype(int).T)] = True
        is_open = ndimage.binary_dilation(is_open, iterations=round(OPEN_RADIUS_MM / VOXEL_MM) + 1)
        if box:
            part = gut.crop_to_box(box)
            is_open |= resample(part.with_array(part.array.astype(np.float32)), grid, fill=0) > 0.5
        depth = np.where(is_open, ndimage.distance_transform_edt(is_open, VOXEL_MM), -VOXEL_MM / 2)
        smooth = ndimage.gaussian_filter(depth.astype(np.float32) - VOXEL_MM / 4, 1.1)
        return cls(Volume(smooth, grid.affine))

    def draw(
        self, route: Route, index: int, turn_deg: float, size: int, entry_ras: Array | None = None
    ) -> Image.Image:
        """Looking ahead, with the probe's side at the bottom. A site in sight is marked."""
        camera_ras, tangent, down = (
            route.points_ras[index],
            route.tangents[index],
            route.compute_facing(index, turn_deg),
        )
        frame = np.array([np.cross(down, tangent), down, tangent])
        half = np.tan(np.radians(FIELD_OF_VIEW_DEG / 2))
        y, x = np.mgrid[-half : half : RAYS_PER_ROW * 1j, -half : half : RAYS_PER_ROW * 1j]
        aperture_mask = np.hypot(x, y) <= 1.12 * half
        rays = np.array([x[aperture_mask], y[aperture_mask], np.ones(aperture_mask.sum())])
        distances, cosines = self._trace_rays(
            camera_ras, frame.T @ (rays / np.linalg.norm(rays, axis=0))
        )
        light = (0.3 + 0.7 * cosines) / (1 + np.square(distances / (25 + np.median(distances))))
        pixels = np.zeros((*aperture_mask.shape, 3), np.uint8)
        pixels[aperture_mask] = (
            np.outer(1.25 * light, MUCOSA_COLOR) + 25 * cosines[:, None] ** 30
        ).clip(0, 255)
        image = Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC)

        if entry_ras is not None and (offset := frame @ (entry_ras - camera_ras))[2] > 0:
            length = np.linalg.norm(offset)
            if (
                self._trace_rays(camera_ras, (entry_ras - camera_ras)[:, None] / length)[0]
                > length - 3 * VOXEL_MM
            ):
                left, top = (offset[:2] / offset[2] / half + 1) * size / 2 - 5
                ImageDraw.Draw(image).ellipse(
                    (left, top, left + 10, top + 10), None, OVERLAY_COLOR, 2
                )
        return image

    def _trace_rays(self, camera_ras: Array, directions_ras: Array) -> tuple[Array, Array]:
        """Sphere-trace the (3, N) rays, and return each one's length and incidence cosine."""
        start = self.depth.grid.to_index(camera_ras)[:, None]
        steps = np.linalg.inv(self.depth.affine)[:3, :3] @ directions_ras

        def sample_depth(points: Array) -> Array:
            values: Array = ndimage.map_coordinates(self.depth.array, points, order=1, cval=-1)
            return values

        distances = np.full(steps.shape[1], max(float(sample_depth(start)[0]), HIT_TOLERANCE_MM))
        active_rays = np.arange(len(distances))
        for _ in range(MAX_STEPS):
            depths_mm = sample_depth(start + steps[:, active_rays] * distances[active_rays])
            distances[active_rays] += 1.4 * depths_mm
            active_rays = active_rays[np.abs(depths_mm) > HIT_TOLERANCE_MM / 4]
        hits = start + steps * distances
        gradients = np.array(
            [
                sample_depth(hits + axis[:, None] / 2) - sample_depth(hits - axis[:, None] / 2)
                for axis in np.eye(3)
            ]
        )
        facing = (
            -(gradients * steps).sum(axis=0) * VOXEL_MM / (np.linalg.norm(gradients, axis=0) + 1e-6)
        )
        return distances, facing.clip(0, 1)
