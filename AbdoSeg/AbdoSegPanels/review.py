"""Step 4: review each organ, and correct it with strokes."""

from typing import Any

import numpy as np

from AbdoSegLib.anatomy import Structure
from AbdoSegPanels.organs import OrganTable
from AbdoSegPanels.page import Page
from AbdoSegPanels.strokes import StrokeTools
from AbdoSegPanels.widgets import (
    WARNING_STYLE,
    Action,
    create_button,
    create_column,
    create_combo_box,
    create_label,
    create_row,
    create_shortcut,
    set_message,
)
from AbdoSegScene import views
from AbdoSegScene.models import DISPLAY_STYLES, apply_display_style
from AbdoSegScene.module_controller import ModuleController


class ReviewPage(Page):
    hint = "Click an organ to go to it. Where an outline is wrong, draw a stroke through the error."

    def __init__(self, controller: ModuleController, on_next: Action) -> None:
        super().__init__(controller)
        self._organ_table = OrganTable(self._go_to_organ)
        self.tools = StrokeTools(controller)
        self._style_box = create_combo_box(
            "lookChoice",
            "How the organs look in 3D.",
            list(DISPLAY_STYLES),
            self.create_slot(self._apply_style),
        )
        go_to_next_peak = self.create_slot(self._go_to_next_peak)
        self._peak_button = create_button(
            "spotButton",
            "Next uncertain spot",
            "Where the method is least sure (N).",
            go_to_next_peak,
        )
        self._visited_peaks: list[Any] = []
        self._warnings = create_label("resultWarnings", style=WARNING_STYLE)
        self.widget = create_column(
            self._warnings,
            self._organ_table.widget,
            create_row(self._peak_button, self._style_box, stretch=self._style_box),
            self.tools.widget,
            create_button(
                "toPlanButton", "Plan the route", "Go on to planning.", on_next, primary=True
            ),
            stretch=self._organ_table.widget,
        )
        create_shortcut(self.widget, "N", go_to_next_peak)

    def refresh(self) -> None:
        segmentation_controller = self.session.segmentation_controller
        if self.has_changed(
            "table",
            segmentation_controller,
            segmentation_controller.revision,
            segmentation_controller.node.GetDisplayNode().GetMTime(),
        ):
            self._organ_table.show(segmentation_controller)
            set_message(self._warnings, "\n".join(segmentation_controller.metadata.warnings))
            self._peak_button.enabled = bool(segmentation_controller.uncertainty_peaks)
        self.tools.refresh()

    def leave(self) -> None:
        self.tools.leave()

    def _apply_style(self) -> None:
        segmentation_controller = self.session.segmentation_controller
        apply_display_style(
            segmentation_controller.node,
            segmentation_controller.segments,
            self._style_box.currentText,
        )

    def _go_to_organ(self, structure: Structure) -> None:
        self.tools.select_structure(structure.id)
        segmentation_controller = self.session.segmentation_controller
        if mesh := segmentation_controller.surfaces.meshes.get(structure):
            point = segmentation_controller.find_point_in(structure, np.median(mesh.points, axis=0))
            views.jump_to(segmentation_controller.to_world(point), centered=True)

    def _go_to_next_peak(self) -> None:
        segmentation_controller = self.session.segmentation_controller
        if not (peaks := segmentation_controller.uncertainty_peaks):
            return
        if all(peak in self._visited_peaks for peak in peaks):
            self._visited_peaks.clear()
        peak = next(peak for peak in peaks if peak not in self._visited_peaks)
        self._visited_peaks.append(peak)
        views.jump_to(segmentation_controller.to_world(peak.position_ras), centered=True)
        self.tools.select_structure(peak.structure_id)
        display_name = segmentation_controller.get_structure(peak.structure_id).display_name
        self.controller.message = (
            f"{display_name}: uncertain spot {peaks.index(peak) + 1} of {len(peaks)} is mid-view."
        )
