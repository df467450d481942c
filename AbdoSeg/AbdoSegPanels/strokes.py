"""The brush and the list of strokes."""

from functools import partial

import qt

from AbdoSegLib.anatomy import KNOWN_STRUCTURES, PANCREAS
from AbdoSegLib.correction.corrector import HistoryEntry
from AbdoSegLib.correction.strokes import Stroke, rasterize_brush
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.runtime.requirements import MAXFLOW, require_packages
from AbdoSegPanels.page import Page
from AbdoSegPanels.widgets import (
    create_button,
    create_color_icon,
    create_column,
    create_combo_box,
    create_row,
    create_shortcut,
    set_object_name,
)
from AbdoSegScene import views
from AbdoSegScene.brush import Brush
from AbdoSegScene.installing import install_packages
from AbdoSegScene.module_controller import ModuleController

ADD, REMOVE = "Add", "Remove"
SHORTCUT_KEYS = {ADD: "A", REMOVE: "X"}
TOOLTIPS = {ADD: "Draw through what was missed", REMOVE: "Draw through what does not belong"}
BRUSH_MM = (1, 3, 30)


class StrokeTools(Page):
    def __init__(self, controller: ModuleController) -> None:
        super().__init__(controller)
        create_slot = self.create_slot
        self.brush = Brush(lambda *stroke: create_slot(partial(self._draw_stroke, *stroke))())
        self._mode: str | None = None
        self._label_values: list[int] = []
        self._structure_box = create_combo_box(
            "structureChoice", "The structure that strokes correct or create."
        )
        self._structure_box.maxVisibleItems = 25
        self._mode_buttons = {}
        for mode, key in SHORTCUT_KEYS.items():
            self._mode_buttons[mode] = create_button(
                f"{mode.lower()}Button",
                mode,
                f"{TOOLTIPS[mode]} ({key}).",
                create_slot(partial(self._toggle_mode, mode)),
            )
            self._mode_buttons[mode].checkable = True
        self._size_box = set_object_name(qt.QSpinBox(), "brushSize", "The brush's width ([ and ]).")
        self._size_box.minimum, self._size_box.value, self._size_box.maximum = BRUSH_MM
        self._size_box.suffix = " mm"
        undo, redo = (
            create_slot(lambda: self.session.segmentation_controller.undo()),
            create_slot(lambda: self.session.segmentation_controller.redo()),
        )
        self._undo_button = create_button("undoButton", "Undo", "Undo the last change (Z).", undo)
        self._redo_button = create_button(
            "redoButton", "Redo", "Redo the last undone change (Y).", redo
        )
        self._delete_button = create_button(
            "deleteButton",
            "Delete",
            "Remove the selected stroke, and replay the later ones.",
            create_slot(self._delete_step),
        )
        self._step_list = set_object_name(
            qt.QListWidget(), "strokeList", "Click a stroke to go to it."
        )
        self._step_list.maximumHeight = 92
        self._step_list.setFocusPolicy(qt.Qt.NoFocus)
        self._step_list.connect("itemClicked(QListWidgetItem*)", lambda _: self._go_to_step())
        self.widget = create_column(
            create_row(
                self._structure_box,
                *self._mode_buttons.values(),
                self._size_box,
                stretch=self._structure_box,
            ),
            create_row(
                self._step_list,
                create_column(self._undo_button, self._redo_button, self._delete_button),
                stretch=self._step_list,
            ),
        )
        actions = {
            key: create_slot(partial(self._toggle_mode, mode))
            for mode, key in SHORTCUT_KEYS.items()
        }
        actions |= {"Z": undo, "Y": redo, "[": self._size_box.stepDown, "]": self._size_box.stepUp}
        for keys, action in actions.items():
            create_shortcut(self.widget, keys, partial(action))
        create_shortcut(self.widget, "Esc", self.leave)

    def select_structure(self, label: int) -> None:
        if label in self._label_values:
            self._structure_box.currentIndex = self._label_values.index(label)

    @property
    def _label_value(self) -> int:
        return (
            self._label_values[self._structure_box.currentIndex]
            if self._label_values
            else PANCREAS.id
        )

    def refresh(self) -> None:
        segmentation_controller = self.session.segmentation_controller
        corrector = segmentation_controller.corrector
        label_values = sorted(
            {
                structure.id
                for structure in (*KNOWN_STRUCTURES, *segmentation_controller.segments.values())
            }
        )
        structures = list(map(segmentation_controller.get_structure, label_values))
        if self.has_changed(
            "structures",
            [(structure.id, structure.display_name, structure.color) for structure in structures],
        ):
            selected_value, self._label_values = self._label_value, label_values
            self._structure_box.clear()
            for structure in structures:
                self._structure_box.addItem(
                    create_color_icon(structure.color), structure.display_name
                )
            self.select_structure(selected_value)
        if self.has_changed("steps", corrector.steps):
            self._step_list.clear()
            self._step_list.addItems(
                [f"{n}. {self._describe_step(step)}" for n, step in enumerate(corrector.steps, 1)]
            )
            self._step_list.currentRow = len(corrector.steps) - 1
        self._undo_button.enabled, self._redo_button.enabled = (
            corrector.can_undo,
            corrector.can_redo,
        )
        self._delete_button.enabled = bool(corrector.steps)
        if self._mode:
            self.brush.radius_mm = self._size_box.value / 2
            self.brush.color = (
                segmentation_controller.get_structure(self._label_value).color
                if self._mode == ADD
                else (255, 255, 255)
            )
            self.brush.start()

    def leave(self) -> None:
        self._set_mode(None)

    def _toggle_mode(self, mode: str) -> None:
        requested_mode = None if mode == self._mode else mode
        self._set_mode(None)
        if requested_mode:
            if not MAXFLOW.is_installed:
                install_packages([MAXFLOW])
            require_packages(MAXFLOW)
            self._set_mode(requested_mode)
            self.controller.message = (
                f"{TOOLTIPS[requested_mode]}, in any slice view. Esc turns the brush off."
            )
            self.refresh()

    def _set_mode(self, mode: str | None) -> None:
        self._mode = mode
        self.brush.stop()
        for button_mode, button in self._mode_buttons.items():
            button.checked = button_mode == mode

    def _draw_stroke(self, path_ras: Array, normal_ras: Array, view_id: str) -> None:
        segmentation_controller = self.session.segmentation_controller
        if view_id in views.find_views_of_other_volumes(segmentation_controller.volume_node):
            raise InputError("This view shows another volume; draw on the scan that was segmented.")
        voxels = rasterize_brush(
            segmentation_controller.scan.grid,
            segmentation_controller.from_world(path_ras),
            normal_ras @ segmentation_controller.frame_to_world[:3, :3],
            self.brush.radius_mm,
        )
        segmentation_controller.draw(
            Stroke(self._label_value, voxels, removes=self._mode == REMOVE)
        )

    def _describe_step(self, step: HistoryEntry) -> str:
        if step.stroke is None:
            return "Edit with another tool"
        display_name = self.session.segmentation_controller.get_structure(
            step.stroke.label
        ).display_name
        return f"{'Remove from' if step.stroke.removes else 'Add to'}: {display_name}"

    def _go_to_step(self) -> None:
        segmentation_controller = self.session.segmentation_controller
        if stroke := segmentation_controller.corrector.steps[self._step_list.currentRow].stroke:
            point = segmentation_controller.scan.grid.to_ras(stroke.voxels[len(stroke.voxels) // 2])
            views.jump_to(segmentation_controller.to_world(point))

    def _delete_step(self) -> None:
        self.session.segmentation_controller.delete_step(self._step_list.currentRow)
