"""Everything that Slicer's Export step writes, in a new directory, completely or not at all."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.export.models import export_models
from AbdoSegLib.export.plans import write_plan
from AbdoSegLib.export.reports.result_report import build_report
from AbdoSegLib.export.results import REPORT, SEGMENTATION
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.segmentation import Segmentation, write_segmentation
from AbdoSegLib.storage.atomic_write import create_staging_directory, translate_write_errors
from AbdoSegLib.surfaces.mesh import Mesh


@dataclass(frozen=True)
class ExportOptions:
    folder: Path
    case_label: str = ""
    model_format: str = "stl"
    plan_models: bool = True
    triangle_budget: int | None = None
    dicom_files: Sequence[Path] = ()


def export_bundle(
    scan: Volume,
    segmentation: Segmentation,
    meshes: Mapping[Structure, Mesh],
    plan: Plan | None,
    options: ExportOptions,
    untransformed_affine: Array,
) -> str:
    """Return a message. Files match the scan as it is shown, but a SEG matches its series."""
    parent = options.folder
    with (
        translate_write_errors(parent),
        create_staging_directory(parent) as temporary_directory,
    ):
        (staging := temporary_directory / "export").mkdir()
        write_segmentation(segmentation, staging / SEGMENTATION)
        report = build_report(segmentation.metadata, segmentation.statistics, {})
        (staging / REPORT).write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        if segmentation.overlapping_layers:
            # The live surfaces are those of the flattened label map.
            meshes = segmentation.build_meshes()
        models = export_models(
            meshes,
            staging / "models",
            options.model_format,
            plan=plan if options.plan_models else None,
            segmentation=segmentation,
            triangle_budget=options.triangle_budget,
        )
        if plan:
            write_plan(
                scan, segmentation, plan, staging, meshes=meshes, case_label=options.case_label
            )
        if options.dicom_files:
            # Imported late, because it is slow.
            from AbdoSegLib.export.dicom_seg import export_dicom_seg

            export_dicom_seg(
                segmentation.with_affine(untransformed_affine), options.dicom_files, staging
            )
        names = (parent / f"AbdoSeg export {number}" for number in count(1))
        directory = staging.rename(next(path for path in names if not path.exists()))
    error_mm = max(model.error_mm for model in models)
    message = f"Exported to {directory}." + (" Open plan.pdf first." if plan else "")
    if options.triangle_budget:
        triangle_count = sum(model.triangles for model in models[: len(meshes)])
        message += f" The organs have {triangle_count} triangles, "
        message += f"within {error_mm:.1f} mm of the full ones."
    return message
