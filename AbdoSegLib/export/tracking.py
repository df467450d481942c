"""What a navigation system needs from a plan: the probe's poses, and the route as a polyline."""

from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkIOLegacy import vtkPolyDataWriter

from AbdoSegLib.imaging.volume import RAS_TO_LPS, Volume, make_affine, transform_points
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.route import Route


def serialize_probe_poses(plan: Plan, labels: Volume) -> dict[str, Any]:
    """Return a 4 x 4 probe-to-RAS matrix for each station and each needle path, in their order."""
    route = plan.route
    return {
        "stations": [
            _serialize_pose(Pose.from_route(route, station.index, station.turn_deg, labels))
            for station in plan.stations
        ],
        "needle_paths": [
            _serialize_pose(Pose.from_needle(route, p.route_index, p.entry_ras, p.target_ras))
            for p in plan.ranking.paths
        ],
    }


def _serialize_pose(pose: Pose) -> Any:
    """The probe's y axis is its facing, and its z axis the shaft's forward direction."""
    rotation = np.column_stack([np.cross(pose.facing, pose.tangent), pose.facing, pose.tangent])
    return make_affine(rotation, pose.contact_ras).round(6).tolist()


def format_route_vtk(route: Route) -> str:
    """Return a legacy VTK file with one polyline in LPS, as Slicer stores models."""
    points, lines, poly_data = vtkPoints(), vtkCellArray(), vtkPolyData()
    points.SetData(numpy_to_vtk(transform_points(RAS_TO_LPS, route.points_ras), deep=True))
    lines.InsertNextCell(len(route.points_ras), range(len(route.points_ras)))
    poly_data.SetPoints(points)
    poly_data.SetLines(lines)
    writer = vtkPolyDataWriter()
    writer.SetInputData(poly_data)
    writer.SetHeader("AbdoSeg route. SPACE=LPS")
    # Readers older than VTK 9 do not know version 5.1.
    writer.SetFileVersion(42)
    writer.WriteToOutputStringOn()
    writer.Write()
    return str(writer.GetOutputStdString())
