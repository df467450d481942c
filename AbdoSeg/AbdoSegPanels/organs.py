"""The table of organs in a result."""

from collections.abc import Callable

import qt

from AbdoSegLib.anatomy import Structure
from AbdoSegPanels.widgets import block_signals, create_color_icon, create_table
from AbdoSegScene.segmentation_controller import SegmentationController


class OrganTable:
    def __init__(self, on_selected: Callable[[Structure], None]) -> None:
        self.widget = create_table("organTable", ["Organ", "Volume", "Flags"])
        self.widget.minimumHeight = 170
        self._segmentation_controller: SegmentationController | None = None
        self._row_structures: list[Structure] = []
        self.widget.connect(
            "cellClicked(int,int)", lambda row, _: self._on_clicked(row, on_selected)
        )
        self.widget.connect("cellChanged(int,int)", self._on_checked)
        self._was_checked = False

    def show(self, segmentation_controller: SegmentationController) -> None:
        self._segmentation_controller, display = (
            segmentation_controller,
            segmentation_controller.node.GetDisplayNode(),
        )
        self._row_structures = [
            segmentation_controller.get_structure(statistics.structure.id)
            for statistics in segmentation_controller.findings
        ]
        with block_signals(self.widget):
            self.widget.rowCount = len(self._row_structures)
            for row, (structure, statistics) in enumerate(
                zip(self._row_structures, segmentation_controller.findings, strict=True)
            ):
                name = qt.QTableWidgetItem(structure.display_name)
                name.setIcon(create_color_icon(structure.color))
                segment_id = segmentation_controller.find_segment_id(structure.id)
                name.setCheckState(
                    qt.Qt.Checked
                    if segment_id and display.GetSegmentVisibility(segment_id)
                    else qt.Qt.Unchecked
                )
                volume = qt.QTableWidgetItem(statistics.volume_text)
                volume.setTextAlignment(qt.Qt.AlignRight | qt.Qt.AlignVCenter)
                flags = qt.QTableWidgetItem(", ".join(statistics.remarks))
                flags.setToolTip(flags.text())
                for column, item in enumerate((name, volume, flags)):
                    self.widget.setItem(row, column, item)
        for column in (0, 1):
            self.widget.resizeColumnToContents(column)

    def _on_checked(self, row: int) -> None:
        self._was_checked = True
        if self._segmentation_controller and (
            segment_id := self._segmentation_controller.find_segment_id(
                self._row_structures[row].id
            )
        ):
            is_checked = self.widget.item(row, 0).checkState() == qt.Qt.Checked
            self._segmentation_controller.node.GetDisplayNode().SetSegmentVisibility(
                segment_id, is_checked
            )

    def _on_clicked(self, row: int, on_selected: Callable[[Structure], None]) -> None:
        # A click on the check box only shows or hides.
        was_checked, self._was_checked = self._was_checked, False
        if not was_checked:
            on_selected(self._row_structures[row])
