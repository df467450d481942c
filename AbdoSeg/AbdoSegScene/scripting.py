"""Blocking forms of the panel's operations, behind `AbdoSegLogic`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from AbdoSegLib.anatomy import REGISTRY, Structure
from AbdoSegLib.correction.strokes import Stroke, rasterize_brush
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.bundle import ExportOptions
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.plan import Plan, find_target_in
from AbdoSegLib.pipeline import Options
from AbdoSegScene.module_controller import CaseSession, ModuleController
from AbdoSegScene.plan_controller import PAPILLA, TARGET
from AbdoSegScene.segmentation_controller import SegmentationController

PLANE_TOLERANCE_MM = 0.5


def segment_volume(
    controller: ModuleController, volume_node: Any, roi_node: Any, **options: Any
) -> Any:
    # The worker has another working directory.
    for name in options.keys() & {"model", "atlas"}:
        options[name] = Path(options[name]).resolve()
    controller.segment(volume_node, roi_node, Options(**options))
    controller.wait_until_idle()
    return controller.segmentation_node


def draw_stroke(
    controller: ModuleController,
    node: Any,
    structure: Structure | str,
    points_ras: ArrayLike,
    removes: bool,
    radius_mm: float,
) -> Any:
    segmentation_controller = _open_session(controller, node).segmentation_controller
    label_value = _find_structure(segmentation_controller, structure).id
    points = segmentation_controller.from_world(_parse_points(points_ras, "points_ras"))
    grid = segmentation_controller.scan.grid
    voxels = rasterize_brush(grid, points, _find_normal(points, grid.affine), radius_mm)
    segmentation_controller.draw(Stroke(label_value, voxels, removes=removes))
    controller.wait_until_idle()
    return segmentation_controller.node


def make_plan(
    controller: ModuleController,
    node: Any,
    target: Structure | str | ArrayLike | None,
    papilla_ras: ArrayLike | None,
    **request: Any,
) -> Plan:
    session = _open_session(controller, node)
    segmentation_controller = session.segmentation_controller
    plan_controller = session.plan_controller
    marks = {PAPILLA: papilla_ras}
    if isinstance(target, Structure | str):
        structure = _find_structure(segmentation_controller, target)
        segmentation = segmentation_controller.create_snapshot()
        plan_controller.put(TARGET, find_target_in(segmentation, structure))
    else:
        marks[TARGET] = target
    for role, point in marks.items():
        if point is not None:
            points = segmentation_controller.from_world(_parse_points(point, role.lower()))
            plan_controller.put(role, points[0])
    if "waypoints_ras" in request:
        waypoints = np.reshape(request["waypoints_ras"], (-1, 3))
        request["waypoints_ras"] = tuple(segmentation_controller.from_world(waypoints))
    plan_controller.update(**request)
    controller.wait_until_idle()
    assert plan_controller.plan is not None
    return plan_controller.plan


def export_result(
    controller: ModuleController, node: Any, parent_directory: Path | str, **options: Any
) -> Path:
    _open_session(controller, node)
    parent = Path(parent_directory).resolve()
    existing_paths = set(parent.glob("*"))
    controller.export(ExportOptions(parent, **options))
    controller.wait_until_idle()
    return next(
        path for path in set(parent.iterdir()) - existing_paths if str(path) in controller.message
    )


def _open_session(controller: ModuleController, node: Any) -> CaseSession:
    controller.wait_until_idle()
    controller.open_segmentation(node)
    controller.wait_until_idle()
    return controller.session


def _find_structure(controller: SegmentationController, structure: Structure | str) -> Structure:
    """A string is a segment's ID or name, or the name of a standard structure."""
    if isinstance(structure, Structure):
        return structure
    by_name = {s.display_name: s for s in reversed(controller.segments.values())}
    if match := {**REGISTRY, **by_name, **controller.segments}.get(structure):
        return match
    names = ", ".join(dict.fromkeys((*controller.segments, *REGISTRY)))
    raise InputError(f"There is no structure {structure!r}; use one of {names}.")


def _parse_points(points_ras: ArrayLike, name: str) -> Array:
    points = np.atleast_2d(np.asarray(points_ras, float))
    if points.shape[1:] != (3,) or not points.size or not np.isfinite(points).all():
        raise InputError(f"{name} has shape {points.shape} or is not finite; give RAS triples.")
    return points


def _find_normal(points: Array, affine: Array) -> Array:
    """Return the normal of a plane through `points`, preferring the scan's own slices."""
    offsets = points - points.mean(axis=0)
    for normal in (*np.linalg.inv(affine)[:3, :3], np.linalg.svd(offsets)[2][-1]):
        unit_normal: Array = normal / np.linalg.norm(normal)
        if np.abs(offsets @ unit_normal).max() <= PLANE_TOLERANCE_MM:
            return unit_normal
    raise InputError("points_ras do not lie in one plane; give one stroke for each slice.")
