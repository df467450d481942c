"""Mesh decimation that keeps the mesh closed, and its geometric error."""

from collections.abc import Sequence

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkDoubleArray
from vtkmodules.vtkFiltersCore import (
    vtkDecimatePro,
    vtkImplicitPolyDataDistance,
    vtkQuadricDecimation,
)

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.polydata import from_poly_data, to_poly_data
from AbdoSegLib.surfaces.shells import remove_small_shells

MIN_TRIANGLES = 200


def allocate_triangle_budget(meshes: Sequence[Mesh], budget: int) -> list[int]:
    """Return each mesh's triangle count. Small meshes have more curvature, so keep more."""
    if budget < MIN_TRIANGLES * len(meshes):
        raise InputError(
            f"{len(meshes)} models need at least {MIN_TRIANGLES * len(meshes)} triangles; "
            f"raise the budget of {budget}."
        )
    counts = np.array([len(mesh.triangles) for mesh in meshes])
    allocations = np.minimum(counts, MIN_TRIANGLES)
    # Redistribute the part of the budget that a mesh cannot use.
    for _ in meshes:
        weights = np.sqrt(counts) * (allocations < counts)
        extra = (budget - allocations.sum()) * weights / max(weights.sum(), 1)
        allocations = np.minimum(allocations + extra.astype(int), counts)
    return list(allocations.tolist())


def decimate_mesh(mesh: Mesh, triangle_count: int) -> Mesh:
    if len(mesh.triangles) <= triangle_count:
        return mesh
    # Quadric decimation has the least error, but can collapse a thin part.
    quadric, topology_preserving = vtkQuadricDecimation(), vtkDecimatePro()
    quadric.VolumePreservationOn()
    topology_preserving.PreserveTopologyOn()
    topology_preserving.SplittingOff()
    topology_preserving.SetFeatureAngle(180)
    for decimation in (quadric, topology_preserving):
        decimation.SetInputData(to_poly_data(mesh))
        decimation.SetTargetReduction(1 - (triangle_count - 2) / len(mesh.triangles))
        decimation.Update()
        reduced = from_poly_data(decimation.GetOutput())
        if _is_closed(reduced):
            return remove_small_shells(reduced)
    return mesh


def _is_closed(mesh: Mesh) -> bool:
    """Return whether each edge occurs exactly once in each direction."""
    starts = mesh.triangles.astype(np.int64)
    ends = np.roll(mesh.triangles, 1, axis=1).astype(np.int64)
    forward_edges = np.sort((starts << 32) + ends, None)
    reverse_edges = np.sort((ends << 32) + starts, None)
    return bool(
        len(forward_edges)
        and np.array_equal(forward_edges, reverse_edges)
        and np.diff(forward_edges).all()
    )


def compute_max_error_mm(original: Mesh, reduced: Mesh) -> float:
    """Return the Hausdorff distance, sampled at all vertices and the centroids of `reduced`."""
    if reduced is original:
        return 0.0
    samples = np.concatenate([reduced.points, reduced.points[reduced.triangles].mean(axis=1)])
    return max(
        _compute_max_distance(original.points, reduced), _compute_max_distance(samples, original)
    )


def _compute_max_distance(points: Array, mesh: Mesh) -> float:
    surface, distances = vtkImplicitPolyDataDistance(), vtkDoubleArray()
    surface.SetInput(to_poly_data(mesh))
    surface.FunctionValue(numpy_to_vtk(points.astype(float), deep=True), distances)
    return float(np.abs(vtk_to_numpy(distances)).max())
