"""Meshes to and from VTK."""

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

from AbdoSegLib.surfaces.mesh import Mesh


def to_poly_data(mesh: Mesh) -> vtkPolyData:
    points = vtkPoints()
    points.SetData(numpy_to_vtk(mesh.points, deep=True))
    triangles = vtkCellArray()
    triangles.SetData(
        3, numpy_to_vtkIdTypeArray(mesh.triangles.astype(np.int64).ravel(), deep=True)
    )
    surface = vtkPolyData()
    surface.SetPoints(points)
    surface.SetPolys(triangles)
    return surface


def from_poly_data(surface: vtkPolyData) -> Mesh:
    if not surface.GetNumberOfPolys():
        return Mesh(np.empty((0, 3), np.float32), np.empty((0, 3), np.int32))
    return Mesh(
        vtk_to_numpy(surface.GetPoints().GetData()),
        vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3).astype(np.int32),
    )
