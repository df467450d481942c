"""`gi_tract.stl` and `gi_tract.3mf`."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import COLLECTION, PANCREAS, STOMACH, Category
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.formats.stl import write_stl
from AbdoSegLib.export.formats.three_mf import write_3mf
from AbdoSegLib.export.printing.hollow_body import (
    DEFAULT_SCOPE_DIAMETER_MM,
    DEFAULT_WALL_THICKNESS_MM,
    SPACING_MM,
    HollowBody,
    build_hollow_body,
)
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths
from AbdoSegLib.surfaces.extraction import build_meshes
from AbdoSegLib.surfaces.mesh import SurfaceModel

MODEL_NAME = "gi_tract"
HOLLOW_FORMATS = ("stl", "3mf")


def export_hollow_gut(
    segmentation: Segmentation,
    output_directory: Path,
    model_format: str = "stl",
    *,
    plan: Plan | None = None,
    wall_thickness_mm: float = DEFAULT_WALL_THICKNESS_MM,
    scope_diameter_mm: float = DEFAULT_SCOPE_DIAMETER_MM,
    overwrite: bool = False,
) -> HollowBody:
    """Write the printable gut: `export_hollow_gut(segmentation, Path("print"), "3mf")`.

    A 3MF file also holds the pancreas, vessels, lesions and collections. The lumen follows the
    route of `plan`, if that is given.
    """
    if model_format not in HOLLOW_FORMATS:
        raise InputError(f"A hollow body is written as stl or 3mf, not as {model_format}.")
    file_name = f"{MODEL_NAME}.{model_format}"
    validate_output_paths(output_directory, [file_name], overwrite=overwrite)
    if plan:
        plan.check_current(segmentation)
    body = build_hollow_body(
        segmentation,
        route=plan.route if plan else None,
        wall_thickness_mm=wall_thickness_mm,
        scope_diameter_mm=scope_diameter_mm,
    )
    if plan:
        body.warnings.extend(plan.notes)
    with stage_output_directory(output_directory, [file_name], overwrite=overwrite) as staging:
        if model_format == "stl":
            write_stl(body.mesh, staging / file_name)
        else:
            gut = SurfaceModel(MODEL_NAME, STOMACH.color, body.mesh)
            write_3mf([gut, *_build_neighbor_models(segmentation, body)], staging / file_name)
    return body


def _build_neighbor_models(segmentation: Segmentation, body: HollowBody) -> list[SurfaceModel]:
    """The pancreas and vessels are trimmed where `body` was widened into them."""
    targets = [
        s
        for s in segmentation.structures
        if s.category is Category.LESION or COLLECTION.name in (s.name, s.instance_of)
    ]
    trimmed = [s for s in segmentation.structures if s == PANCREAS or s.is_vessel]
    distances_mm = ndimage.distance_transform_edt(body.lumen.array <= 0, SPACING_MM)
    is_inside = distances_mm < body.wall_thickness_mm + SPACING_MM / 2
    body_mask = body.lumen.with_array(is_inside.astype(np.uint8))
    models = []
    for layer in segmentation.layers:
        part = layer.with_array(np.zeros_like(layer.array))
        is_outside = resample(body_mask, layer.grid, nearest=True, fill=0) == 0
        for structure in (*trimmed, *targets):
            mask = layer.array == structure.id
            part.array[mask & is_outside if structure in trimmed else mask] = structure.id
        meshes = build_meshes(part)
        models += [
            SurfaceModel(structure.name, structure.color, meshes[structure.id])
            for structure in segmentation.structures
            if structure.id in meshes
        ]
    return models
