"""The coordinate frame of a result, and keeping its nodes under the transform of its scan.

The frame is the world as it was when the result was made. A later rigid transform moves the nodes
and leaves the frame alone, so the labels, the surfaces and the plan stay valid. The nodes hold
local coordinates, which are those of the scan without its transform.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import slicer

from AbdoSegLib.imaging.volume import Array, Grid
from AbdoSegScene.volumes import get_local_volume, get_world_matrix

FRAME_ATTRIBUTE = "AbdoSeg.Frame"
# A saved transform has about six digits.
RIGIDITY_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Frame:
    """`local_grid` and `has_transform` are the scan's when a node last followed it."""

    local_to_frame: Array
    local_grid: Grid
    has_transform: bool

    @classmethod
    def from_nodes(cls, segmentation_node: Any, volume_node: Any) -> "Frame":
        """Return the stored frame if it is still valid, and else the current world."""
        stored, grid = read_frame(segmentation_node), get_local_volume(volume_node).grid
        has_transform = volume_node.GetParentTransformNode() is not None
        if stored and stored.local_grid.matches(grid) and stored.is_rigid_to_world(volume_node):
            return replace(stored, has_transform=has_transform)
        return cls(get_world_matrix(volume_node), grid, has_transform)

    def get_frame_to_world(self, volume_node: Any) -> Array:
        matrix: Array = get_world_matrix(volume_node) @ np.linalg.inv(self.local_to_frame)
        return matrix

    def is_rigid_to_world(self, volume_node: Any) -> bool:
        linear = self.get_frame_to_world(volume_node)[:3, :3]
        is_orthonormal = np.allclose(linear @ linear.T, np.eye(3), atol=RIGIDITY_TOLERANCE)
        return bool(is_orthonormal and np.linalg.det(linear) > 0)


def read_frame(node: Any) -> Frame | None:
    if not (text := node.GetAttribute(FRAME_ATTRIBUTE)):
        return None
    fields = json.loads(text)
    grid = Grid(tuple(fields["shape"]), np.array(fields["affine"]))
    return Frame(np.array(fields["local_to_frame"]), grid, fields["has_transform"])


def write_frame(node: Any, frame: Frame) -> None:
    fields = {
        "local_to_frame": frame.local_to_frame.tolist(),
        "shape": frame.local_grid.shape,
        "affine": frame.local_grid.affine.tolist(),
        "has_transform": frame.has_transform,
    }
    node.SetAttribute(FRAME_ATTRIBUTE, json.dumps(fields))


def get_local_to_frame(node: Any) -> Array:
    frame = read_frame(node)
    return frame.local_to_frame if frame else np.eye(4)


def _is_hardened(node: Any, stored: Frame) -> bool:
    return stored.has_transform and not node.GetParentTransformNode()


def restore_scan_transform(segmentation_node: Any, volume_node: Any) -> None:
    """Apply a transform that the scan got while this result was not open."""
    stored = read_frame(segmentation_node)
    if (
        stored
        and stored.local_grid.matches(get_local_volume(volume_node).grid)
        and not _is_hardened(segmentation_node, stored)
    ):
        segmentation_node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())


def attach_to_scan(node: Any, volume_node: Any, frame: Frame) -> None:
    """Put a model or markups node under the scan's transform, at the same voxels as before."""
    previous, grid = read_frame(node), frame.local_grid
    if previous is None or not previous.local_grid.matches(grid):
        if (
            previous
            and previous.local_grid.shape == grid.shape
            and not _is_hardened(node, previous)
        ):
            # The scan's transform was hardened, and this node's was not.
            matrix = grid.affine @ np.linalg.inv(previous.local_grid.affine)
        else:
            node_to_world = np.eye(4)
            if node.GetTransformNodeID() == volume_node.GetTransformNodeID():
                node_to_world = get_world_matrix(volume_node)
            elif transform := node.GetParentTransformNode():
                node_to_world = slicer.util.arrayFromTransformMatrix(transform, toWorld=True)
            matrix = np.linalg.solve(get_world_matrix(volume_node), node_to_world)
        if not np.allclose(matrix, np.eye(4)):
            node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(matrix))
    node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())
    write_frame(node, frame)
