"""The Plan step's choices: the procedure, its marks, and the second phase."""

from functools import partial
from typing import Any

import qt

from AbdoSegLib.anatomy import COLLECTION, LESION, Role, Structure
from AbdoSegLib.navigation.procedures import Procedure
from AbdoSegLib.navigation.stents import read_stents
from AbdoSegPanels.page import Page
from AbdoSegPanels.widgets import (
    PathPicker,
    block_signals,
    create_button,
    create_column,
    create_combo_box,
    create_label,
    create_node_selector,
    create_row,
    set_message,
    set_object_name,
)
from AbdoSegScene.module_controller import ModuleController
from AbdoSegScene.plan_controller import DUCT, PAPILLA, TARGET, PlanController
from AbdoSegScene.second_phase import VOLUME_CLASS

PROCEDURE_TITLES = {
    Procedure.BIOPSY: "Biopsy",
    Procedure.DRAINAGE: "Drainage",
    Procedure.ERCP: "ERCP",
}
PROMPTS = {
    TARGET: "Click the target in a slice view.",
    PAPILLA: "Click the papilla in a slice view.",
    DUCT: "Click in the upper part of the bile duct. Press again to add a point.",
}


class ProcedureControls(Page):
    """`choice_widget`, `widget` and `advanced_widget` go to different parts of the page."""

    def __init__(self, controller: ModuleController) -> None:
        super().__init__(controller)
        create_slot = self.create_slot
        self._aims: list[Structure] = []
        self._procedure = create_combo_box(
            "procedureChoice",
            "",
            list(PROCEDURE_TITLES.values()),
            create_slot(self._select_procedure),
        )
        self._aim = create_combo_box(
            "aimChoice",
            "Put the target in the middle of a structure.",
            action=create_slot(self._aim_at),
        )
        self._diameter = create_button(
            "diameterButton",
            "Draw lesion",
            "Then place both ends of its longest diameter in a slice view.",
            create_slot(self._place_diameter),
        )
        self._lesion = create_label("lesionSummary")
        self._phase = create_node_selector("secondPhaseSelector", VOLUME_CLASS, "None")
        self._phase.connect(
            "currentNodeChanged(vtkMRMLNode*)", lambda _: create_slot(self._select_phase)()
        )
        self._show_phase = set_object_name(
            qt.QCheckBox("Show"), "showPhaseBox", "Show the second phase in place of the first."
        )
        self._show_phase.connect("toggled(bool)", self._toggle_phase)
        self._stents = PathPicker("stentsPath", "The built-in table", "Stents (*.csv)")
        self._stents.line_edit.connect(
            "textChanged(QString)", lambda _: create_slot(self._load_stents)()
        )

        target_button = self._create_mark_button("targetButton", "Place target", TARGET)
        self._needle_controls = create_column(
            create_row(target_button, self._diameter, self._aim, stretch=self._aim),
            create_row("Second phase:", self._phase, self._show_phase, stretch=self._phase),
        )
        self._ercp_controls = create_row(
            self._create_mark_button("ercpPapillaButton", "Mark papilla", PAPILLA),
            self._create_mark_button("ductButton", "Add duct point", DUCT),
            create_button("clearMarksButton", "Clear marks", "", create_slot(self._clear_marks)),
        )
        self.choice_widget = create_row("Procedure:", self._procedure, stretch=self._procedure)
        self.widget = create_column(self._needle_controls, self._ercp_controls, self._lesion)
        self.papilla_button = self._create_mark_button("papillaButton", "Mark papilla", PAPILLA)
        self.advanced_widget = create_row(
            "Own stents:", self._stents.widget, stretch=self._stents.widget
        )

    @property
    def plan_controller(self) -> PlanController:
        return self.session.plan_controller

    def refresh(self) -> None:
        plan_controller, segmentation_controller = (
            self.plan_controller,
            self.session.segmentation_controller,
        )
        procedure, phases = Procedure(plan_controller.request.procedure), plan_controller.phases
        if self.has_changed("procedure", procedure):
            self._procedure.currentIndex = list(PROCEDURE_TITLES).index(procedure)
            self._needle_controls.visible = procedure is not Procedure.ERCP
            self._ercp_controls.visible = procedure is Procedure.ERCP
            self._diameter.text = f"Draw {self._get_template().name}"
        if self.has_changed("phase", phases.volume_node, phases.is_registered):
            self._show_selected_phase()
        if self.has_changed("lesion", plan_controller.lesions.summary):
            set_message(self._lesion, plan_controller.lesions.summary)
        if self.has_changed(
            "aims", segmentation_controller, segmentation_controller.surfaces.revision
        ):
            # What the user drew is the likeliest target.
            solids = [
                s for s in segmentation_controller.surfaces.meshes if s.role is not Role.LUMEN
            ]
            self._aims = sorted(solids, key=lambda s: -s.id if s.min_volume_ml == 0 else s.id)
            self._aim.clear()
            self._aim.addItems(["Or aim at...", *(s.display_name for s in self._aims)])

    def _create_mark_button(self, name: str, text: str, role: str) -> Any:
        slot = self.create_slot(partial(self._place_mark, role))
        return create_button(name, text, "Then click it in a slice view.", slot)

    def _get_template(self) -> Structure:
        return (
            COLLECTION if self.plan_controller.request.procedure == Procedure.DRAINAGE else LESION
        )

    def _select_procedure(self) -> None:
        self.plan_controller.update(
            procedure=list(PROCEDURE_TITLES)[self._procedure.currentIndex].value
        )

    def _place_mark(self, role: str) -> None:
        self.plan_controller.start_placing(role)
        self.controller.message = PROMPTS[role]

    def _clear_marks(self) -> None:
        self.plan_controller.clear_marks(PAPILLA, DUCT)

    def _place_diameter(self) -> None:
        self.plan_controller.lesions.start_placing(self._get_template())
        self.controller.message = "Place both ends of its longest diameter in a slice view."

    def _aim_at(self) -> None:
        if self._aim.currentIndex:
            self.plan_controller.aim_at(self._aims[self._aim.currentIndex - 1])

    def _show_selected_phase(self) -> None:
        phases = self.plan_controller.phases
        with block_signals(self._phase):
            self._phase.setCurrentNode(phases.volume_node)
        self._show_phase.enabled = phases.is_registered
        self._show_phase.checked &= phases.is_registered

    def _select_phase(self) -> None:
        session, node = self.controller.current_session, self._phase.currentNode()
        if session is None or node is session.plan_controller.phases.volume_node:
            return
        try:
            session.plan_controller.phases.select_volume(node)
        finally:
            self._show_selected_phase()
        session.plan_controller.update()

    def _toggle_phase(self, is_second: bool) -> None:
        if session := self.controller.current_session:
            session.plan_controller.phases.show_phase(is_second)

    def _load_stents(self) -> None:
        path = self._stents.path
        if path is None or path.is_file():
            self.plan_controller.update(stents=read_stents(path) if path else ())
