"""Markups nodes. Points are RAS in the frame of the node's result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
from numpy.typing import ArrayLike

from AbdoSegLib.imaging.volume import Array, transform_points
from AbdoSegScene.frames import get_local_to_frame

POINTS_CLASS = "vtkMRMLMarkupsFiducialNode"
CURVE_CLASS = "vtkMRMLMarkupsCurveNode"


def start_placing(node: Any) -> None:
    """Let the next clicks in a view place the node's points."""
    logic = slicer.modules.markups.logic()
    # In this order, because starting the mode selects point lists.
    logic.StartPlaceMode(False)
    logic.SetActiveList(node)


def style_markup(node: Any, color: tuple[int, int, int], glyph_mm: float) -> None:
    display = node.GetDisplayNode()
    display.SetSelectedColor(*np.divide(color, 255))
    display.SetUseGlyphScale(False)
    display.SetGlyphSize(glyph_mm)
    display.SetTextScale(2.6)
    display.SetLineThickness(0.7)
    display.SetPropertiesLabelVisibility(False)
    display.SetOccludedVisibility(True)
    disable_snapping(node)


def disable_snapping(node: Any) -> None:
    """By default, a point that is dragged in 3D jumps to the surface nearest the camera."""
    if node.IsA("vtkMRMLMarkupsNode") and (display := node.GetDisplayNode()):
        display.SetSnapMode(display.SnapModeUnconstrained)


def set_points(node: Any, points: ArrayLike, labels: Sequence[str] = ()) -> None:
    to_local = np.linalg.inv(get_local_to_frame(node))
    local_points = transform_points(to_local, np.reshape(points, (-1, 3)))
    with slicer.util.NodeModify(node):
        slicer.util.updateMarkupsControlPointsFromArray(node, local_points)
        for index, label in enumerate(labels):
            node.SetNthControlPointLabel(index, label)


def get_control_points(node: Any) -> Array:
    local_points = np.reshape(slicer.util.arrayFromMarkupsControlPoints(node), (-1, 3))
    return transform_points(get_local_to_frame(node), local_points)


def get_curve_points(node: Any) -> Array:
    return transform_points(get_local_to_frame(node), slicer.util.arrayFromMarkupsCurvePoints(node))


def get_first_point(node: Any) -> Array | None:
    """Return None if `node` is None or its point is not placed yet."""
    return get_control_points(node)[0] if node and node.GetNumberOfDefinedControlPoints() else None
