"""The files of a plan."""

import json
from collections.abc import Mapping
from pathlib import Path

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.export.formats.markups import create_plan_markups
from AbdoSegLib.export.reports.plan_html import render_html
from AbdoSegLib.export.reports.plan_record import build_plan_record
from AbdoSegLib.export.tracking import format_route_vtk, serialize_probe_poses
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.plan_file import plan_to_dict
from AbdoSegLib.runtime.requirements import FOR_PDF, require_packages
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory
from AbdoSegLib.surfaces.mesh import Mesh

PLAN_FILES = ("plan.json", "plan.mrk.json", "plan.html", "plan.pdf", "route.vtk")


def write_plan(
    scan: Volume,
    segmentation: Segmentation,
    plan: Plan,
    folder: Path,
    *,
    meshes: Mapping[Structure, Mesh] | None = None,
    case_label: str = "",
    overwrite: bool = False,
) -> None:
    """Write `PLAN_FILES` into a directory: `write_plan(scan, segmentation, plan, Path("plan"))`.

    `case_label` appears only in the PDF and HTML reports. A stale plan is refused.
    """
    plan.check_current(segmentation, scan)
    require_packages(*FOR_PDF)
    # Imported late, because Slicer has these packages only after Install.
    from AbdoSegLib.export.reports.plan_pdf import render_pdf

    with stage_output_directory(folder, PLAN_FILES, overwrite=overwrite) as staging:
        record = build_plan_record(
            scan, segmentation, meshes or segmentation.build_meshes(), plan, case_label=case_label
        )
        poses = serialize_probe_poses(plan, segmentation.labels)
        texts = {
            "plan.json": json.dumps(plan_to_dict(plan) | {"probe_to_ras": poses}, indent=1),
            "plan.mrk.json": json.dumps(create_plan_markups(plan), indent=1),
            "plan.html": render_html(record),
            "route.vtk": format_route_vtk(plan.route),
        }
        for name, text in texts.items():
            (staging / name).write_text(text + "\n", encoding="utf-8", errors="replace")
        (staging / "plan.pdf").write_bytes(render_pdf(record))
