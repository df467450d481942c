"""What Slicer's views show: the scan, the visible result, the slice positions and the camera."""

from typing import Any

import numpy as np
import slicer

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegScene.node_references import ReferencedNodes
from AbdoSegScene.segmentations import (
    SEGMENTATION_CLASS,
    Layers,
    get_reference_volume,
    is_abdoseg_result,
)
from AbdoSegScene.volumes import is_warped

ABDOMINAL_WINDOW_LEVEL = (400, 40)
# Marks the result of a scan that was open last.
ACTIVE_ATTRIBUTE = "AbdoSeg.Active"


def show_scan(volume_node: Any, center_ras: Array | None = None) -> None:
    slicer.util.setSliceViewerLayers(background=volume_node, fit=True)
    volume_node.CreateDefaultDisplayNodes()
    display = volume_node.GetDisplayNode()
    # Keep a window that the user has set.
    if display.GetAutoWindowLevel():
        display.AutoWindowLevelOff()
        display.SetWindowLevel(*ABDOMINAL_WINDOW_LEVEL)
    if center_ras is not None:
        jump_to(center_ras)


def jump_to(point_ras: Array, *, centered: bool = False) -> None:
    """Move the slices to a point in world coordinates."""
    slicer.modules.markups.logic().JumpSlicesToLocation(*point_ras.tolist(), centered)


def _get_displayable_nodes(segmentation_node: Any) -> list[Any]:
    return [segmentation_node, *ReferencedNodes(segmentation_node).get_displayable_nodes().values()]


def _get_results() -> list[Any]:
    return list(filter(is_abdoseg_result, slicer.util.getNodesByClass(SEGMENTATION_CLASS)))


def find_latest_result(volume_node: Any) -> Any:
    """Return the result on the grid of `volume_node` that was open last, or None."""
    nodes = [
        node
        for node in _get_results()
        if get_reference_volume(node) is volume_node
        and not is_warped(volume_node)
        and Layers(node, volume_node).is_on_scan_grid()
    ]
    return max(
        reversed(nodes),
        key=lambda node: (node.GetDisplayVisibility(), bool(node.GetAttribute(ACTIVE_ATTRIBUTE))),
        default=None,
    )


def _hide_result(node: Any) -> None:
    for displayable in _get_displayable_nodes(node):
        displayable.SetDisplayVisibility(False)


def hide_results_of_other_volumes(volume_node: Any) -> None:
    for node in _get_results():
        if get_reference_volume(node) is not volume_node:
            _hide_result(node)


def hide_other_results(active_node: Any) -> None:
    """Show only `active_node`. The other results may hold edits, so they are not removed."""
    for node in _get_results():
        if node is not active_node:
            _hide_result(node)
            if get_reference_volume(node) is get_reference_volume(active_node):
                node.RemoveAttribute(ACTIVE_ATTRIBUTE)
    active_node.SetDisplayVisibility(True)
    active_node.SetAttribute(ACTIVE_ATTRIBUTE, "1")


def _get_composite_nodes() -> dict[str, Any]:
    """Return the composite node for each slice node's ID."""
    nodes = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    by_layout_name = {node.GetLayoutName(): node for node in nodes}
    return {
        view.GetID(): by_layout_name[view.GetLayoutName()]
        for view in slicer.util.getNodesByClass("vtkMRMLSliceNode")
        if view.GetLayoutName() in by_layout_name
    }


def get_background_volume() -> Any:
    """Return the volume that is the background of every slice view, or None."""
    volume_ids = {node.GetBackgroundVolumeID() for node in _get_composite_nodes().values()} - {None}
    return slicer.mrmlScene.GetNodeByID(volume_ids.pop()) if len(volume_ids) == 1 else None


def find_views_of_other_volumes(volume_node: Any) -> set[str]:
    """Return the IDs of the slice views that show another volume and not `volume_node`."""
    return {
        view_id
        for view_id, node in _get_composite_nodes().items()
        if node.GetBackgroundVolumeID()
        and volume_node.GetID() not in (node.GetBackgroundVolumeID(), node.GetForegroundVolumeID())
    }


def exclude_from_views(segmentation_node: Any, view_ids: set[str]) -> None:
    """Show a result and its plan in every view but `view_ids`."""
    all_views = slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")
    # An empty list means all views.
    allowed_ids = [view.GetID() for view in all_views if view_ids and view.GetID() not in view_ids]
    for node in _get_displayable_nodes(segmentation_node):
        if display := node.GetDisplayNode():
            display.SetViewNodeIDs(allowed_ids)


def show_organs(volume_node: Any, result: SegmentationResult) -> None:
    """Put the slices through the pancreas, and fit the 3D view to all organs from anterior."""
    show_scan(volume_node)
    points = np.concatenate([mesh.points for mesh in result.meshes.values()])
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    jump_to(center, centered=True)
    jump_to(result.focus_ras)
    radius = float(np.linalg.norm(points - center, axis=1).max())
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        width, height, depth = view.GetFieldOfView()
        zoom = min(2 * radius / max(width, height), 1)
        view.SetFieldOfView(zoom * width, zoom * height, depth)
    for view in slicer.util.getNodesByClass("vtkMRMLViewNode"):
        view.SetBoxVisible(False)
        view.SetAxisLabelsVisible(False)
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        distance = radius / np.sin(np.radians(camera.GetViewAngle() / 2))
        camera.SetFocalPoint(center.tolist())
        camera.SetPosition((center + np.array([0, distance, 0])).tolist())
        camera.SetViewUp([0, 0, 1])
        camera.ResetClippingRange()
