"""The preview image: three slices with outlines, a 3D view and a legend."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from AbdoSegLib import NOTICE, anatomy
from AbdoSegLib.export.reports.rendering import Actor, render_scene
from AbdoSegLib.imaging.limits import compute_non_ct_window
from AbdoSegLib.imaging.outlines import find_outlines
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine, pad_box
from AbdoSegLib.pipeline.result import SegmentationResult

PANEL_SIZE = 520
LEGEND_WIDTH = 330
BACKGROUND_COLOR = (18, 20, 26)
TEXT_COLOR = (228, 230, 235)
REMARK_COLOR = (255, 196, 110)
DISPLAY_WINDOW_HU = (-160, 240)


@dataclass(frozen=True)
class View:
    """`edge_labels` names the directions at the left, right, top and bottom of the image."""

    display_name: str
    rightward: tuple[int, int, int]
    downward: tuple[int, int, int]
    edge_labels: str


VIEWS = (
    View("Axial", (-1, 0, 0), (0, -1, 0), "RLAP"),
    View("Coronal", (-1, 0, 0), (0, 0, -1), "RLSI"),
    View("Sagittal", (0, -1, 0), (0, 0, -1), "APSI"),
)


def draw_preview(scan: Volume, result: SegmentationResult) -> Image.Image:
    panels = [
        _add_captions(_draw_slice(scan, result, view), view.display_name, view.edge_labels)
        for view in VIEWS
    ]
    actors = [
        Actor(mesh, structure.color, 0.3 if structure == anatomy.LIVER else 1)
        for structure, mesh in result.meshes.items()
    ]
    panels.append(
        _add_captions(render_scene(actors, PANEL_SIZE, BACKGROUND_COLOR), "From the front", "RLSI")
    )

    image = Image.new("RGB", (2 * PANEL_SIZE + LEGEND_WIDTH, 2 * PANEL_SIZE), BACKGROUND_COLOR)
    for index, panel in enumerate(panels):
        image.paste(panel, (index % 2 * PANEL_SIZE, index // 2 * PANEL_SIZE))
    _draw_legend(ImageDraw.Draw(image), result)
    return image


def _draw_slice(scan: Volume, result: SegmentationResult, view: View) -> Array:
    region = result.crop.pad(10).clip_to_grid(scan.grid)
    normal = np.cross(view.rightward, view.downward)
    axes = (
        np.column_stack([normal, view.downward, view.rightward]) * region.size_mm.max() / PANEL_SIZE
    )
    center = region.center_ras + normal * (normal @ (result.focus_ras - region.center_ras))
    grid = Grid(
        (1, PANEL_SIZE, PANEL_SIZE),
        make_affine(axes, center - axes @ [0, PANEL_SIZE / 2, PANEL_SIZE / 2]),
    )
    box = pad_box(scan.grid.find_enclosing_box(grid.corners_ras()), 1, scan.grid.shape)

    slab, window = scan.crop_to_box(box), compute_non_ct_window(scan) or DISPLAY_WINDOW_HU
    (values,) = resample(slab.with_array(slab.array.astype(np.float32)), grid, fill=window[0])
    grey = np.interp(values, window, (0, 255)).astype(np.uint8)
    image: Array = np.repeat(grey[..., None], 3, axis=2)
    labels = resample(result.labels.crop_to_box(box), grid, nearest=True, fill=0)[0]
    outlines = find_outlines(labels)
    for structure in result.meshes:
        image[outlines == structure.id] = structure.color
    return image


def _add_captions(pixels: Array, title: str, edge_labels: str) -> Image.Image:
    panel = Image.fromarray(pixels)
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(16)
    center, end = PANEL_SIZE / 2, PANEL_SIZE - 12
    positions = ((12, center), (end, center), (center, 14), (center, end))
    for letter, position in zip(edge_labels, positions, strict=True):
        draw.text(
            position, letter, TEXT_COLOR, font, "mm", stroke_width=2, stroke_fill=BACKGROUND_COLOR
        )
    draw.text((10, 14), title, TEXT_COLOR, font, "lm", stroke_width=2, stroke_fill=BACKGROUND_COLOR)
    draw.rectangle((0, 0, PANEL_SIZE - 1, PANEL_SIZE - 1), outline=(60, 64, 74))
    return panel


def _draw_legend(draw: ImageDraw.ImageDraw, result: SegmentationResult) -> None:
    left, right, top = 2 * PANEL_SIZE + 22, 2 * PANEL_SIZE + LEGEND_WIDTH - 22, 26
    large, small = ImageFont.load_default(18), ImageFont.load_default(14)
    for statistics in result.findings:
        draw.rounded_rectangle((left, top + 2, left + 16, top + 18), 3, statistics.structure.color)
        draw.text((left + 28, top), statistics.structure.display_name, TEXT_COLOR, large)
        draw.text((right, top), statistics.volume_text, TEXT_COLOR, large, "ra")
        draw.text((left + 28, top + 23), ", ".join(statistics.remarks), REMARK_COLOR, small)
        top += 52
    draw.text((left, 2 * PANEL_SIZE - 58), NOTICE.replace(". ", ".\n"), TEXT_COLOR, small)
