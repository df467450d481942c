"""Lesions and collections from a markups line that the user drags across them."""

from typing import Any

import numpy as np

from AbdoSegLib.anatomy import LESION, Structure
from AbdoSegLib.correction.diameter import create_instance, segment_lesion
from AbdoSegLib.correction.local_graph_cut import LabelDiff
from AbdoSegScene import markups
from AbdoSegScene.segmentation_controller import SegmentationController
from AbdoSegScene.segmentations import identify_segments

DIAMETER = "Diameter"
LINE_CLASS = "vtkMRMLMarkupsLineNode"


class LesionController:
    """`summary` describes the latest lesion."""

    def __init__(self, segmentation_controller: SegmentationController) -> None:
        self.segmentation_controller = segmentation_controller
        self.summary = ""
        self._template = LESION
        self._line: Any = None

    def start_placing(self, template: Structure) -> None:
        """Let the user place a diameter, from which a new segment like `template` is made."""
        referenced_nodes = self.segmentation_controller.referenced_nodes
        referenced_nodes.remove(DIAMETER)
        self._template = template
        self._line = referenced_nodes.ensure_node(DIAMETER, LINE_CLASS, DIAMETER)
        markups.style_markup(self._line, template.color, glyph_mm=2)
        markups.start_placing(self._line)

    @property
    def has_diameter(self) -> bool:
        line = self._line
        return bool(line and line.GetScene() and line.GetNumberOfDefinedControlPoints() == 2)

    def add_lesion(self) -> Structure:
        """Turn the placed diameter into a segment. It is one step of the edit history."""
        controller, (start_ras, end_ras) = (
            self.segmentation_controller,
            markups.get_control_points(self._line),
        )
        self._line = None
        controller.referenced_nodes.remove(DIAMETER)
        lesion = segment_lesion(controller.scan, start_ras, end_ras)
        controller.flush_pending_edits()
        previous_ids = set(controller.segments)
        controller.layers.add_segment(
            create_instance(self._template, tuple(controller.segments.values()))
        )
        segments = identify_segments(controller.node)
        (segment_id,) = segments.keys() - previous_ids
        label_map = lesion.mask * np.uint8(segments[segment_id].id)
        controller.layers.write(
            LabelDiff(lesion.box, np.zeros_like(label_map), label_map), segments
        )
        controller.flush_pending_edits()
        self.summary = f"{segments[segment_id].display_name}: {lesion.summary}."
        return controller.segments[segment_id]
