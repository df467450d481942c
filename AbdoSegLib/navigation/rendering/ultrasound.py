"""The simulated EUS view: the CT in the probe's fan, with outlines and the needle's line."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from AbdoSegLib.imaging.outlines import find_outlines
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.rendering.structure_key import StructureKey
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.segmentation import Segmentation

WINDOW_HU = (-135, 240)
MARGIN_PIXELS = 16
TEXT_COLOR = (225, 228, 235)
OVERLAY_COLOR = (80, 255, 140)
# The needle and the target are drawn if they lie this near to the plane.
IN_PLANE_MM = 3.0
TICK_MM = 10


class SectorLayout:
    """`offsets_mm` (2, N) has the x and y offsets from the probe of each pixel of the sector."""

    def __init__(self, scope: Scope, width: int) -> None:
        half_angle = np.radians(scope.sector_deg) / 2
        self.scale = (
            (width / 2 - MARGIN_PIXELS) / scope.depth_mm / np.sin(min(half_angle, np.pi / 2))
        )
        top_pixels = max(-np.cos(half_angle), 0) * scope.depth_mm * self.scale
        self.probe = np.array([width / 2, top_pixels + 1.5 * MARGIN_PIXELS])
        self.size = width, round(self.probe[1] + scope.depth_mm * self.scale + 1.5 * MARGIN_PIXELS)
        pixels = np.moveaxis(np.indices(self.size[::-1])[::-1], 0, -1)
        right, down = np.moveaxis((pixels - self.probe) / self.scale, -1, 0)
        self.sector_mask = (np.hypot(right, down) <= scope.depth_mm) & (
            abs(np.arctan2(right, down)) <= half_angle
        )
        self.border_mask = self.sector_mask & ~ndimage.binary_erosion(self.sector_mask)
        self.margin_mask = ~ndimage.binary_erosion(self.sector_mask, iterations=1 + width // 300)
        self.offsets_mm = np.array([right[self.sector_mask], down[self.sector_mask]])
        self.font = ImageFont.load_default(max(width // 36, 11))


@lru_cache(8)
def _get_sector_layout(scope: Scope, width: int) -> SectorLayout:
    return SectorLayout(scope, width)


def draw_ultrasound(
    scan: Volume,
    segmentation: Segmentation,
    pose: Pose,
    scope: Scope,
    width: int,
    path: NeedlePath | None = None,
    target_ras: Array | None = None,
    *,
    key: StructureKey | None = None,
) -> Image.Image:
    layout, plane = _get_sector_layout(scope, width), pose.compute_image_axes(scope)
    start = scan.grid.to_index(pose.contact_ras)
    steps = scan.grid.to_index(pose.contact_ras + plane) - start
    indices = start[:, None] + steps.T @ layout.offsets_mm

    intensities_hu = ndimage.map_coordinates(scan.array, indices, np.float32, 1, cval=WINDOW_HU[0])
    grey, label_map = np.zeros((2, *layout.sector_mask.shape), np.uint8)
    grey[layout.sector_mask] = np.interp(intensities_hu, WINDOW_HU, (0, 255))
    grey[layout.border_mask] = 110
    label_map[layout.sector_mask] = ndimage.map_coordinates(
        segmentation.labels.array, indices, order=0
    )
    colors = np.zeros((256, 3), np.uint8)
    for structure in segmentation.structures:
        colors[structure.id] = structure.color
    pixels = np.repeat(grey[..., None], 3, axis=2)
    is_outline = find_outlines(label_map) > 0
    for _ in range(width // 300):
        is_outline |= (find_outlines(~is_outline) > 0) & (label_map > 0)
    is_outline &= ~layout.margin_mask
    pixels[is_outline] = colors[label_map[is_outline]]

    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    _draw_scale(draw, layout, scope)

    def project_point(point_ras: Array) -> tuple[float, float] | None:
        offset = point_ras - pose.contact_ras
        if abs(offset @ np.cross(*plane)) > IN_PLANE_MM:
            return None
        x, y = layout.probe + layout.scale * plane @ offset
        return x, y

    needles: list[tuple[tuple[float, float], tuple[float, float]]] = []
    if (
        path
        and (entry := project_point(path.entry_ras))
        and (tip := project_point(path.target_ras))
    ):
        # The black border keeps the needle visible in greyscale.
        draw.line((entry, tip), (0, 0, 0), 6)
        draw.line((entry, tip), OVERLAY_COLOR, 2)
        needles.append((entry, tip))
    if target_ras is not None and (marker := project_point(target_ras)):
        draw.ellipse(
            (marker[0] - 5, marker[1] - 5, marker[0] + 5, marker[1] + 5), None, OVERLAY_COLOR, 2
        )
    if key:
        key.draw_letters(image, label_map[::2, ::2], np.array(needles))
    return image


def _draw_scale(draw: ImageDraw.ImageDraw, layout: SectorLayout, scope: Scope) -> None:
    (x, y), (width, height) = layout.probe, layout.size
    draw.ellipse((x - 4, y - 4, x + 4, y + 4), TEXT_COLOR)
    for depth in range(0, int(scope.depth_mm) + 1, TICK_MM):
        draw.line((1, y + depth * layout.scale, 6, y + depth * layout.scale), TEXT_COLOR)
    draw.text((4, height - 4), f"Ticks {TICK_MM} mm", TEXT_COLOR, layout.font, "ld")
    draw.text((width - 4, height - 4), "Simulated from CT", TEXT_COLOR, layout.font, "rd")
    if scope.kind != "radial":
        draw.text((4, 4), "Tip", TEXT_COLOR, layout.font)
        draw.text((width - 4, 4), "Mouth", TEXT_COLOR, layout.font, "ra")
