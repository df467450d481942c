"""Checks on meshes that share no code with the product."""

from itertools import combinations

import numpy as np
import vtk
from scipy import sparse
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray


def is_closed_oriented_manifold(mesh):
    """Each edge runs once each way, each point has one fan of triangles, and none coincide."""
    count = len(mesh.points)
    starts = mesh.triangles.astype(np.int64)
    edges = (starts * count + np.roll(starts, -1, axis=1)).ravel()
    opposites = (np.roll(starts, -1, axis=1) * count + starts).ravel()
    order = np.argsort(edges)
    if len(np.unique(edges)) < len(edges) or not np.array_equal(edges[order], np.sort(opposites)):
        return False
    next_in_fan = order[
        np.searchsorted(edges[order], (starts * count + np.roll(starts, 1, axis=1)).ravel())
    ]
    fans = _count_graph_components(np.arange(len(edges)), next_in_fan, len(edges))
    return fans == count == len(np.unique(mesh.points, axis=0))


def _count_graph_components(first, second, count):
    graph = sparse.coo_matrix((np.ones(len(first)), (first, second)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[0]


def count_components(mesh):
    return _count_graph_components(
        mesh.triangles.ravel(), np.roll(mesh.triangles, 1, axis=1).ravel(), len(mesh.points)
    )


def compute_signed_volume_ml(mesh):
    return np.linalg.det(mesh.points[mesh.triangles].astype(float)).sum() / 6000


def _select_nearby_surface(mesh, other):
    corners = mesh.points[mesh.triangles]
    is_near = (corners.max(1) >= other.points.min(0)) & (corners.min(1) <= other.points.max(0))
    points, cells, surface = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData()
    points.SetData(numpy_to_vtk(mesh.points, deep=True))
    triangles = mesh.triangles[is_near.all(axis=1)].astype(np.int64)
    cells.SetData(3, numpy_to_vtkIdTypeArray(triangles.ravel(), deep=True))
    surface.SetPoints(points)
    surface.SetPolys(cells)
    return surface


def count_intersections(meshes):
    """Count the intersecting pairs of triangles from different meshes."""
    count = 0
    for pair in combinations(meshes, 2):
        surfaces = [_select_nearby_surface(*pair), _select_nearby_surface(*pair[::-1])]
        if all(surface.GetNumberOfPolys() for surface in surfaces):
            collision = vtk.vtkCollisionDetectionFilter()
            for index, surface in enumerate(surfaces):
                collision.SetInputData(index, surface)
                collision.SetTransform(index, vtk.vtkTransform())
            collision.SetCollisionModeToHalfContacts()
            collision.Update()
            count += collision.GetNumberOfContacts()
    return count
