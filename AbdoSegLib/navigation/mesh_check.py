"""Checking a plan's needles against meshes, where the labels are not at hand."""

from collections.abc import Mapping

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import Category, Role, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.input_signature import OTHER_PLANNER, PLANNER_VERSION
from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.surfaces.mesh import Mesh

# A smoothed surface lies within this distance of its voxels' faces.
SURFACE_TOLERANCE_MM = 2.0
MAX_ENTRY_DISTANCE_MM = 6.0


def validate_plan_meshes(plan: Plan, meshes: Mapping[Structure, Mesh]) -> None:
    """Raise `InputError` if a needle is less clear of `meshes` than the plan states."""
    reasons = [OTHER_PLANNER] if plan.signature.planner_version != PLANNER_VERSION else []
    for rank, path in enumerate(plan.ranking.paths, start=1):
        reasons += [
            f"needle {rank} {conflict} {structure.display_name}"
            for structure, mesh in meshes.items()
            if (conflict := _find_conflict(path, structure, mesh))
        ]
    if reasons:
        raise InputError(f"The plan is out of date: {reasons[0]}; make the plan again.")


def _find_conflict(path: NeedlePath, structure: Structure, mesh: Mesh) -> str | None:
    if structure.name == path.wall:
        distance_mm = np.linalg.norm(mesh.points - path.entry_ras, axis=1).min()
        return "does not start on" if distance_mm > MAX_ENTRY_DISTANCE_MM else None
    is_crossable = structure.role is not Role.OBSTACLE or structure.category is Category.LESION
    if is_crossable or structure.name in path.passes_through:
        return None
    if _intersects_mesh(path.entry_ras, path.target_ras, mesh):
        return "enters"
    points_ras = np.linspace(path.entry_ras, path.target_ras, path.length_mm + 1)
    limit_mm = path.clearance_mm - SURFACE_TOLERANCE_MM
    if structure.is_vessel and path.vessel_clearance_mm is not None:
        limit_mm = path.vessel_clearance_mm - SURFACE_TOLERANCE_MM
    distance_mm = spatial.distance.cdist(points_ras, mesh.points).min()
    return f"passes {distance_mm:.0f} mm from" if distance_mm < limit_mm else None


def _intersects_mesh(start_ras: Array, end_ras: Array, mesh: Mesh) -> bool:
    """The Moller-Trumbore test of one segment against every triangle."""
    first, second, third = np.moveaxis(mesh.points[mesh.triangles], 1, 0)
    direction, offsets = end_ras - start_ras, start_ras - first
    edges = second - first, third - first
    p, q = np.cross(direction, edges[1]), np.cross(offsets, edges[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        products = np.array([(offsets * p).sum(axis=1), q @ direction, (edges[1] * q).sum(axis=1)])
        u, v, t = products / (edges[0] * p).sum(axis=1)
        return bool(((u >= 0) & (v >= 0) & (u + v <= 1) & (t >= 0) & (t <= 1)).any())
