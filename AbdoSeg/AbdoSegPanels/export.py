"""Step 6: write the report, the models and the segmentation."""

import qt

from AbdoSegLib.errors import InputError
from AbdoSegLib.export.bundle import ExportOptions
from AbdoSegLib.export.models import FORMATS
from AbdoSegPanels.page import Page
from AbdoSegPanels.widgets import (
    PathPicker,
    create_button,
    create_collapsible_section,
    create_column,
    create_combo_box,
    create_row,
    set_object_name,
)
from AbdoSegScene.module_controller import ModuleController
from AbdoSegScene.volumes import get_instance_uids, get_source_files

FORMAT_DISPLAY_NAMES = (
    "STL, a file for each organ",
    "OBJ, with colours",
    "GLB, one file with colours",
    "3MF, for printing, with colours",
)
MAX_TRIANGLES = 2_000_000


class ExportPage(Page):
    hint = "Each export makes a new folder, with the report, the 3D models and the segmentation."

    def __init__(self, controller: ModuleController) -> None:
        super().__init__(controller)
        self._case_label_edit = set_object_name(
            qt.QLineEdit(), "caseLabel", "Nothing else in the report identifies the case."
        )
        self._case_label_edit.placeholderText = "Optional; printed on the report"
        self._directory_picker = PathPicker("exportDirectory", "Where the new folder goes")
        self._format_box = create_combo_box(
            "formatChoice", "The format of the 3D models.", FORMAT_DISPLAY_NAMES
        )
        self._plan_models_box = set_object_name(
            qt.QCheckBox("Include the route and needles as models"), "tubesBox"
        )
        self._plan_models_box.checked = True
        self._dicom_box = set_object_name(
            qt.QCheckBox("DICOM SEG (names the patient)"),
            "dicomBox",
            "For a scan from Slicer's DICOM database.",
        )
        self._triangle_budget_box = set_object_name(
            qt.QSpinBox(), "triangleBudget", "For all organs together."
        )
        self._triangle_budget_box.maximum, self._triangle_budget_box.singleStep = (
            MAX_TRIANGLES,
            10_000,
        )
        self._triangle_budget_box.specialValueText = "No limit"
        self._export_button = create_button(
            "exportButton",
            "Export",
            "Write the files.",
            self.create_slot(self._start_export),
            primary=True,
        )
        self._dataset_picker = PathPicker("trainingDirectory", "A folder for `abdoseg train`")
        self._add_case_button = create_button(
            "trainingButton",
            "Add this case to it",
            "Save the scan and these labels, under a number.",
            self.create_slot(self._add_case),
        )
        self.widget = create_column(
            create_row("Case label:", self._case_label_edit, stretch=self._case_label_edit),
            create_row(
                "Folder:", self._directory_picker.widget, stretch=self._directory_picker.widget
            ),
            create_row("Models:", self._format_box, stretch=self._format_box),
            self._dicom_box,
            create_collapsible_section(
                "exportAdvanced",
                self._plan_models_box,
                create_row(
                    "Triangles:", self._triangle_budget_box, stretch=self._triangle_budget_box
                ),
                create_row(
                    "Training data:",
                    self._dataset_picker.widget,
                    stretch=self._dataset_picker.widget,
                ),
                self._add_case_button,
            ),
            self._export_button,
        )

    def set_busy(self, is_busy: bool) -> None:
        self._export_button.enabled = self._add_case_button.enabled = not is_busy

    def refresh(self) -> None:
        volume_node = self.session.segmentation_controller.volume_node
        if self.has_changed("scan", volume_node):
            # One patient's label must not reach another's report.
            self._case_label_edit.text = ""
            self._dicom_box.checked = False
            self._dicom_box.enabled = bool(get_instance_uids(volume_node))

    def _add_case(self) -> None:
        if (directory := self._dataset_picker.path) is None:
            raise InputError("Choose the training folder first.")
        self.controller.add_to_dataset(directory)

    def _start_export(self) -> None:
        if (directory := self._directory_picker.path) is None:
            raise InputError("Choose a folder first.")
        dicom_paths = (
            get_source_files(self.session.segmentation_controller.volume_node)
            if self._dicom_box.checked
            else []
        )
        if self._dicom_box.checked and not dicom_paths:
            raise InputError("The scan's files are no longer in Slicer's DICOM database.")
        model_format, triangle_budget = (
            FORMATS[self._format_box.currentIndex],
            self._triangle_budget_box.value or None,
        )
        self.controller.export(
            ExportOptions(
                directory,
                self._case_label_edit.text,
                model_format,
                self._plan_models_box.checked,
                triangle_budget,
                dicom_paths,
            )
        )
