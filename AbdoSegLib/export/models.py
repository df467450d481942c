"""3D models for other programs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from AbdoSegLib.anatomy import REGISTRY, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.formats.glb import write_glb
from AbdoSegLib.export.formats.obj import write_obj
from AbdoSegLib.export.formats.stl import list_exported_files, write_stl
from AbdoSegLib.export.formats.three_mf import write_3mf
from AbdoSegLib.navigation.mesh_check import validate_plan_meshes
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.rendering.plan_meshes import create_plan_models
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory
from AbdoSegLib.surfaces.decimation import (
    allocate_triangle_budget,
    compute_max_error_mm,
    decimate_mesh,
)
from AbdoSegLib.surfaces.mesh import Mesh, SurfaceModel

SINGLE_FILES = {"obj": ("organs.obj", "organs.mtl"), "glb": ("organs.glb",), "3mf": ("organs.3mf",)}
WRITERS = {"obj": write_obj, "glb": write_glb, "3mf": write_3mf}
FORMATS = ("stl", *SINGLE_FILES)


@dataclass(frozen=True)
class ExportResult:
    """`error_mm` is how far a triangle budget moved the surface, at most."""

    name: str
    triangles: int
    error_mm: float
    over_budget: bool


def export_models(
    meshes: Mapping[Structure, Mesh],
    folder: Path,
    kind: str,
    *,
    plan: Plan | None = None,
    segmentation: Segmentation | None = None,
    triangle_budget: int | None = None,
    overwrite: bool = False,
) -> list[ExportResult]:
    """Write `meshes` as "stl", "obj", "glb" or "3mf": `export_models(meshes, Path("out"), "glb")`.

    `triangle_budget` is for all organs together, and the tubes of `plan` come on top of it. A plan
    that is stale for `segmentation` is refused. Without that, its needles are checked against
    `meshes` instead.
    """
    if kind not in FORMATS:
        raise InputError(f"There is no format {kind!r}; use {', '.join(FORMATS)}.")
    if not meshes:
        raise InputError("The labels are empty; give labels with at least one structure.")
    if plan and segmentation:
        plan.check_current(segmentation)
    elif plan:
        validate_plan_meshes(plan, meshes)
    models = [
        SurfaceModel(structure.name, structure.color, mesh) for structure, mesh in meshes.items()
    ]
    tubes = create_plan_models(plan) if plan else []
    errors_mm, over_budget_names = {}, set()
    with stage_output_directory(
        folder,
        SINGLE_FILES.get(kind) or _list_replaced_stl_files(folder, models + tubes),
        overwrite=overwrite,
    ) as staging:
        if triangle_budget is not None:
            for index, budget in enumerate(
                allocate_triangle_budget(list(meshes.values()), triangle_budget)
            ):
                model = models[index]
                models[index] = replace(model, mesh=decimate_mesh(model.mesh, budget))
                errors_mm[model.name] = compute_max_error_mm(model.mesh, models[index].mesh)
                if len(models[index].mesh.triangles) > budget:
                    over_budget_names.add(model.name)
        models += tubes
        if kind == "stl":
            for model in models:
                write_stl(model.mesh, staging / f"{model.name}.stl")
        else:
            WRITERS[kind](models, staging / SINGLE_FILES[kind][0])
    return [
        ExportResult(
            m.name, len(m.mesh.triangles), errors_mm.get(m.name, 0.0), m.name in over_budget_names
        )
        for m in models
    ]


def _list_replaced_stl_files(directory: Path, models: list[SurfaceModel]) -> list[str]:
    """Include earlier exports, so that no other case's organ or needle remains."""
    names = {f"{model.name}.stl" for model in models}
    names |= {path.name for path in list_exported_files(directory, REGISTRY.keys())}
    return sorted(names)
