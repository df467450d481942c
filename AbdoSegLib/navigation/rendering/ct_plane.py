"""An oblique CT slice with outlines, direction names, a scale bar and a needle."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from AbdoSegLib.imaging.outlines import find_outlines
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.rendering.structure_key import StructureKey, draw_outlined_text
from AbdoSegLib.navigation.rendering.ultrasound import OVERLAY_COLOR, WINDOW_HU
from AbdoSegLib.segmentation import Segmentation

FIELD_MM = 150.0
SCALE_BAR_MM = 20
DIRECTION_NAMES = (("left", "right"), ("back", "front"), ("feet", "head"))
# A direction's name includes each patient axis on which it has at least this component.
MIN_DIRECTION_COMPONENT = 0.45


def format_direction(direction: Array) -> str:
    """Name a unit vector in patient axes (right, anterior, superior), largest component first."""
    return "-".join(
        DIRECTION_NAMES[axis][int(direction[axis] > 0)]
        for axis in np.argsort(-abs(direction)).tolist()
        if abs(direction[axis]) >= MIN_DIRECTION_COMPONENT
    ).capitalize()


def draw_orientation(image: Image.Image, patient_axes: Array, field_mm: float) -> None:
    """`patient_axes` (2, 3) are the x and y axes of the square `image`, `field_mm` wide."""
    size = image.width
    font = ImageFont.load_default(size // 22)
    draw_outlined_text(image, (size / 2, 4), format_direction(-patient_axes[1]), font, "ma")
    draw_outlined_text(image, (size - 4, size / 2), format_direction(patient_axes[0]), font, "rm")
    bar = (10.0, size - 10.0), (10 + SCALE_BAR_MM * size / field_mm, size - 10.0)
    draw = ImageDraw.Draw(image)
    draw.line(bar, "black", 7)
    draw.line(bar, "white", 3)
    draw_outlined_text(image, (10, size - 16), f"{SCALE_BAR_MM} mm", font, "ld")


def draw_ct_plane(
    scan: Volume,
    segmentation: Segmentation,
    axes_ras: Array,
    entry_ras: Array,
    target_ras: Array,
    size: int,
    key: StructureKey,
) -> Image.Image:
    """Return the square slice along `axes_ras` (x and y as rows) that contains both points."""
    center_ras, scale = (entry_ras + target_ras) / 2, size / FIELD_MM
    origin = scan.grid.to_index(center_ras)
    steps = scan.grid.to_index(center_ras + axes_ras) - origin
    offsets_mm = (np.indices((size, size))[::-1].reshape(2, -1) - size / 2) / scale
    indices = (origin[:, None] + steps.T @ offsets_mm).reshape(3, size, size)
    intensities_hu = ndimage.map_coordinates(scan.array, indices, np.float32, 1, cval=WINDOW_HU[0])
    label_map = ndimage.map_coordinates(segmentation.labels.array, indices, order=0)
    grey = np.interp(intensities_hu, WINDOW_HU, (0, 255)).astype(np.uint8)
    pixels = np.repeat(grey[..., None], 3, axis=2)
    outlines = label_map * ndimage.binary_dilation(find_outlines(label_map))
    for structure in segmentation.structures:
        pixels[outlines == structure.id] = structure.color

    image = Image.fromarray(pixels)
    points = size / 2 + scale * (np.array([entry_ras, target_ras]) - center_ras) @ axes_ras.T
    key.draw_letters(image, label_map[::2, ::2], points[None])
    draw = ImageDraw.Draw(image)
    for color, width in (((0, 0, 0), 7), (OVERLAY_COLOR, 3)):
        draw.line(points.ravel().tolist(), color, width)
        draw.circle(points[1].tolist(), 7 + width // 2, None, color, width)
    draw_orientation(image, axes_ras @ segmentation.metadata.patient_rotation, FIELD_MM)
    return image
