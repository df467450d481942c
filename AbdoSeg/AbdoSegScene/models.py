"""Model nodes. Organs are models, because Slicer replaces a segment's surface at each edit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Role, Structure
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.polydata import to_poly_data
from AbdoSegScene.frames import get_local_to_frame
from AbdoSegScene.node_references import ReferencedNodes

SURFACE_ROLE_PREFIX = "Surface."
TINT_ARRAY_NAME = "Reach"
TRANSLUCENT_GUT_STYLE = "See through the gut"
# The opacity of the gut, the pancreas and the landmarks. Other structures are opaque.
DISPLAY_STYLES = {
    "Gut and pancreas solid": (1.0, 1.0, 0.22),
    TRANSLUCENT_GUT_STYLE: (0.45, 0.45, 0.08),
    "All solid": (1.0, 1.0, 1.0),
}


def show_mesh(
    referenced_nodes: ReferencedNodes, role: str, name: str, mesh: Mesh, color: Any
) -> Any:
    """Create or update the model for `role`. `mesh` is in the frame of the result."""
    node = referenced_nodes.ensure_node(role, "vtkMRMLModelNode", name)
    mesh = mesh.transform(np.linalg.inv(get_local_to_frame(node)))
    surface = to_poly_data(mesh)
    surface.GetPointData().SetNormals(
        numpy_to_vtk(mesh.compute_point_normals().astype(np.float32), deep=True)
    )
    node.GetDisplayNode().SetScalarVisibility(False)
    node.GetDisplayNode().SetColor(*np.divide(color, 255))
    node.SetAndObservePolyData(surface)
    return node


def tint_model(node: Any, colors: Array | None) -> None:
    """Set a colour for each point or, with None, restore the model's single colour."""
    display = node.GetDisplayNode()
    if colors is not None:
        scalars = numpy_to_vtk(colors, deep=True)
        scalars.SetName(TINT_ARRAY_NAME)
        node.GetPolyData().GetPointData().AddArray(scalars)
        node.GetPolyData().Modified()
        display.SetActiveScalarName(TINT_ARRAY_NAME)
        display.SetScalarRangeFlag(display.UseDirectMapping)
    display.SetScalarVisibility(colors is not None)


def apply_display_style(node: Any, segments: Mapping[str, Structure], style_name: str) -> None:
    gut, pancreas, landmarks = DISPLAY_STYLES[style_name]
    for segment_id, structure in segments.items():
        if structure.role is Role.LUMEN:
            opacity = gut
        elif structure == anatomy.PANCREAS:
            opacity = pancreas
        else:
            opacity = landmarks if structure in anatomy.ORGANS else 1
        node.GetDisplayNode().SetSegmentOpacity3D(segment_id, opacity)


class OrganModels:
    """A model for each segment, with the segment's name, colour, visibility and opacity."""

    def __init__(self, referenced_nodes: ReferencedNodes) -> None:
        self._referenced_nodes = referenced_nodes
        self._shown_meshes: dict[str, Mesh] = {}

    def get(self, segment_id: str) -> Any:
        return self._referenced_nodes.get(SURFACE_ROLE_PREFIX + segment_id)

    def find_outdated_segments(
        self, segments: Mapping[str, Structure], meshes: Mapping[int, Mesh]
    ) -> list[str]:
        roles = self._referenced_nodes.get_roles(SURFACE_ROLE_PREFIX)
        existing_ids = {role.removeprefix(SURFACE_ROLE_PREFIX) for role in roles}
        expected = {
            segment_id: meshes[s.id] for segment_id, s in segments.items() if s.id in meshes
        }
        changed_ids = [
            segment_id
            for segment_id, mesh in expected.items()
            if segment_id not in existing_ids or self._shown_meshes.get(segment_id) is not mesh
        ]
        return [*(existing_ids - expected.keys()), *changed_ids]

    def update_model(self, segment_id: str, structure: Structure | None, mesh: Mesh | None) -> None:
        role = SURFACE_ROLE_PREFIX + segment_id
        if structure is None or mesh is None:
            self._referenced_nodes.remove(role)
            return
        show_mesh(self._referenced_nodes, role, structure.display_name, mesh, structure.color)
        self._shown_meshes[segment_id] = mesh
        self.follow_display({segment_id: structure})

    def follow_display(self, segments: Mapping[str, Structure]) -> None:
        source = self._referenced_nodes.owner.GetDisplayNode()
        for segment_id, structure in segments.items():
            if model := self.get(segment_id):
                self._referenced_nodes.set_name(
                    SURFACE_ROLE_PREFIX + segment_id, structure.display_name
                )
                is_visible = (
                    source.GetVisibility()
                    and source.GetSegmentVisibility(segment_id)
                    and source.GetSegmentVisibility3D(segment_id)
                )
                display = model.GetDisplayNode()
                display.SetVisibility(bool(is_visible))
                display.SetOpacity(source.GetOpacity3D() * source.GetSegmentOpacity3D(segment_id))
                display.SetColor(*np.divide(structure.color, 255))
