"""The C-arm's view: a parallel projection of the CT, with the scope, the duct and the papilla."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from AbdoSegLib.anatomy import BILE_DUCT
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine
from AbdoSegLib.navigation.formatting import format_view_angles
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.procedures.ercp import SCOPE_RADIUS_MM, compute_view_axes

FIELD_MM, DEPTH_MM = 240.0, 300.0
PIXEL_MM, STEP_MM = 1.25, 2.5
# Soft tissue attenuates evenly, so that bone and stents give the landmarks.
ATTENUATION_RANGE_HU = (0, 1500)
SCOPE_COLOR, PAPILLA_COLOR, NARROWEST_COLOR = (20, 24, 34, 150), "#ffd000", "#ff3030"


def draw_fluoroscopy(scan: Volume, plan: Plan, size: int) -> Image.Image:
    """Return a square image of `size` pixels for an ERCP plan, at its suggested angles."""
    ercp, papilla = plan.ercp, plan.papilla
    assert ercp is not None
    assert papilla is not None
    rotation = plan.route.patient_rotation
    axes = compute_view_axes(rotation, ercp.oblique_deg, ercp.cranial_deg)
    center_ras = papilla.position_ras + rotation @ [-30, 0, 45]
    shape = np.array([DEPTH_MM / STEP_MM, FIELD_MM / PIXEL_MM, FIELD_MM / PIXEL_MM], int)
    linear = axes[::-1].T * [STEP_MM, PIXEL_MM, PIXEL_MM]
    grid = Grid(tuple(shape.tolist()), make_affine(linear, center_ras - linear @ (shape - 1) / 2))
    sums = resample(scan, grid, fill=0).clip(*ATTENUATION_RANGE_HU).sum(axis=0, dtype=np.float32)
    gray = 235 - 190 * np.minimum(sums / max(float(np.percentile(sums, 99.8)), 1), 1)
    image = Image.fromarray(gray.astype(np.uint8)).resize((size, size), Image.Resampling.BICUBIC)
    image, scale = image.convert("RGBA"), size / FIELD_MM

    def draw_disks(points_ras: Array, radii_mm: Array | float, color: tuple[int, ...]) -> None:
        layer = Image.new("RGBA", image.size)
        radii = np.broadcast_to(radii_mm, len(points_ras)) * scale
        for point_ras, radius in zip(points_ras, radii, strict=True):
            ImageDraw.Draw(layer).circle(project_point(point_ras), radius, color)
        image.alpha_composite(layer)

    def project_point(point_ras: Array) -> tuple[float, float]:
        x, y = size / 2 + scale * axes[:2] @ (point_ras - center_ras)
        return float(x), float(y)

    draw_disks(plan.route.points_ras, SCOPE_RADIUS_MM - 1, SCOPE_COLOR)
    markers = {
        "Papilla (proposed)" if papilla.is_proposed else "Papilla": (
            papilla.position_ras,
            PAPILLA_COLOR,
        )
    }
    if duct := ercp.duct:
        draw_disks(duct.points_ras, np.maximum(duct.diameters_mm, 2) / 2, (*BILE_DUCT.color, 210))
        markers["Narrowest"] = duct.points_ras[duct.narrowest_index], NARROWEST_COLOR
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(size // 34, 11))
    for row, (text, (point_ras, color)) in enumerate(markers.items()):
        draw.circle(project_point(point_ras), 3 * scale, None, color, 2)
        position = 4, size - 4 - row * size // 22
        draw.text(position, text, color, font, "ld", stroke_width=2, stroke_fill="black")
    draw.text((4, 4), "R", "black", font)
    caption = f"{format_view_angles(ercp)}, simulated from CT"
    draw.text((size - 4, 4), caption, "black", font, "ra")
    return image.convert("RGB")
