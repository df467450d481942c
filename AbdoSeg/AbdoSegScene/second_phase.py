"""A result's second contrast phase: the user's volume, and its registered copy for the views."""

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import REVERSE_INDEX
from AbdoSegLib.navigation.second_phase import SecondPhase
from AbdoSegLib.pipeline.phases import register_second_phase
from AbdoSegScene.frames import get_local_to_frame
from AbdoSegScene.jobs import Steps
from AbdoSegScene.segmentation_controller import SegmentationController
from AbdoSegScene.views import ABDOMINAL_WINDOW_LEVEL
from AbdoSegScene.volumes import create_change_detector, get_local_volume

# Unlike the roles of `ReferencedNodes`, this one does not make its node part of the result.
SOURCE_ROLE = "AbdoSegSecondPhase"
REGISTERED = "Second phase"
VOLUME_CLASS = "vtkMRMLScalarVolumeNode"


class SecondPhaseController:
    def __init__(self, segmentation_controller: SegmentationController) -> None:
        self.segmentation_controller = segmentation_controller
        self._phase: SecondPhase | None = None
        self._has_changed: Callable[[], bool] = lambda: False

    @property
    def volume_node(self) -> Any:
        return self.segmentation_controller.node.GetNodeReference(SOURCE_ROLE)

    @property
    def registered_node(self) -> Any:
        return self.segmentation_controller.referenced_nodes.get(REGISTERED)

    @property
    def is_registered(self) -> bool:
        """Whether the registered copy shows the selected volume as it now is."""
        return bool(self.volume_node and self.registered_node) and not self._has_changed()

    def select_volume(self, volume_node: Any) -> None:
        controller = self.segmentation_controller
        if volume_node is not None and volume_node in (
            controller.volume_node,
            self.registered_node,
        ):
            raise InputError("That volume is the scan itself or its copy; choose another phase.")
        controller.node.SetNodeReferenceID(SOURCE_ROLE, volume_node and volume_node.GetID())
        controller.referenced_nodes.remove(REGISTERED)
        self._phase = None

    def register(self) -> Steps[SecondPhase | None]:
        """Return the registered phase, computing it in the worker unless it is cached."""
        controller, volume_node = self.segmentation_controller, self.volume_node
        if volume_node is None:
            return None
        if self._phase is None or not self.is_registered:
            has_changed = create_change_detector(volume_node)
            inputs = controller.scan, controller.create_snapshot(), get_local_volume(volume_node)
            phase: SecondPhase = yield (register_second_phase, *inputs)
            self._phase, self._has_changed = phase, has_changed
            self._add_registered_node(phase)
        return self._phase

    def _add_registered_node(self, phase: SecondPhase) -> None:
        referenced_nodes = self.segmentation_controller.referenced_nodes
        node = referenced_nodes.ensure_node(REGISTERED, VOLUME_CLASS, "Second phase, registered")
        slicer.util.updateVolumeFromArray(node, phase.scan.array)
        affine = np.linalg.solve(get_local_to_frame(node), phase.scan.affine) @ REVERSE_INDEX
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(affine))
        node.GetDisplayNode().AutoWindowLevelOff()
        node.GetDisplayNode().SetWindowLevel(*ABDOMINAL_WINDOW_LEVEL)

    def show_phase(self, is_second: bool) -> None:
        """The second phase covers the first, so the outlines and the plan stay in the views."""
        slicer.util.setSliceViewerLayers(
            foreground=self.registered_node if is_second else None,
            foregroundOpacity=float(is_second),
        )
