"""The self-test: the whole workflow on the sample, through the widgets of the real panel."""

import json
import time
from pathlib import Path
from typing import Any
from unittest import TestCase

import numpy as np
import pydicom
import slicer
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from AbdoSegLib.anatomy import PANCREAS, PAPER_STRUCTURES, SPLEEN
from AbdoSegLib.evaluation.overlap import compute_dice
from AbdoSegLib.export.bundle import ExportOptions
from AbdoSegLib.export.models import FORMATS
from AbdoSegLib.imaging.sample import load_sample
from AbdoSegLib.imaging.volume import RAS_TO_LPS, Array, Volume
from AbdoSegLib.runtime.requirements import PACKAGES, require_packages
from AbdoSegPanels.panel import Panel

TIMEOUT_S = 300
POLL_INTERVAL_S = 0.005
# Several ticks, in which the controller notices a change to the scene.
IDLE_DURATION_S = 0.1
MIN_DICE = 0.6
CASE_LABEL = "Self-test case"


class SelfTest:
    def __init__(self, test_case: TestCase, panel: Panel, output_directory: Path) -> None:
        self.test_case, self.panel, self.controller = test_case, panel, panel.controller
        self.output_directory = output_directory

    def run_workflow(self) -> None:
        require_packages(*PACKAGES)
        slicer.mrmlScene.Clear()
        self._wait_until_idle()
        self._check_segmenting()
        self._check_strokes()
        self._check_planning()
        self._check_exports()
        self._check_dicom_export()
        self._check_saved_scene()

    def _check_segmenting(self) -> None:
        self._click_button("sampleButton")
        self._click_button("segmentButton")
        expected = load_sample()[1].array
        for structure in PAPER_STRUCTURES:
            dice = compute_dice(self._get_mask(structure.name), expected == structure.id)
            self.test_case.assertGreater(dice, MIN_DICE, structure.name)
        self.test_case.assertGreater(
            self._find_widget("organTable").rowCount, len(PAPER_STRUCTURES)
        )

    def _check_strokes(self) -> None:
        original = self._get_mask(SPLEEN.name)
        grid = self.controller.session.segmentation_controller.scan.grid
        voxel = np.argwhere(original)[0]
        self._select_item("structureChoice", SPLEEN.display_name)
        self._click_button("removeButton")
        self.panel.review.tools.brush.on_stroke(grid.to_ras([voxel]), np.array([0.0, 0, 1]), "")
        self._wait_until_idle()
        corrected = self._get_mask(SPLEEN.name)
        self.test_case.assertFalse(corrected[tuple(voxel)])
        for button_name, expected in (("undoButton", original), ("redoButton", corrected)):
            self._click_button(button_name)
            np.testing.assert_array_equal(self._get_mask(SPLEEN.name), expected)

    def _check_planning(self) -> None:
        self._click_button("toPlanButton")
        self._select_item("aimChoice", PANCREAS.display_name)
        plan = self.controller.session.plan_controller.plan
        assert plan is not None, self.controller.message
        self.test_case.assertTrue(plan.ranking.paths, plan.ranking.reason)
        self.test_case.assertEqual(self._find_widget("siteTable").rowCount, len(plan.ranking.paths))

    def _check_exports(self) -> None:
        self._click_button("toExportButton")
        self._find_widget("caseLabel").text = CASE_LABEL
        for index, model_format in enumerate(FORMATS):
            (parent := self.output_directory / model_format).mkdir()
            self._find_widget("exportDirectory").text = str(parent)
            self._find_widget("formatChoice").currentIndex = index
            self._click_button("exportButton")
            self.test_case.assertIn("Exported", self.controller.message)
            (directory,) = parent.iterdir()
            self.test_case.assertTrue(list(directory.glob(f"models/*.{model_format}")))
            self.test_case.assertTrue((directory / "segmentation.seg.nrrd").is_file())
            self.test_case.assertIn(CASE_LABEL, (directory / "plan.html").read_text("utf-8"))
            plan_fields = json.loads((directory / "plan.json").read_bytes())
            self.test_case.assertTrue(plan_fields["needle_paths"])

    def _check_dicom_export(self) -> None:
        """The panel's check box needs the user's DICOM database, which a test must not change."""
        segmentation_controller = self.controller.session.segmentation_controller
        (directory := self.output_directory / "dicom").mkdir()
        paths = _write_series(segmentation_controller.scan, directory)
        self.controller.export(ExportOptions(directory, dicom_files=paths))
        self._wait_until_idle()
        self.test_case.assertIn("Exported", self.controller.message)
        dataset = pydicom.dcmread(next(directory.rglob("segmentation.dcm")))
        self.test_case.assertEqual(
            len(dataset.SegmentSequence), len(segmentation_controller.segments)
        )

    def _check_saved_scene(self) -> None:
        scene, path = slicer.mrmlScene, str(self.output_directory / "scene.mrb")
        expected_mask = self._get_mask(SPLEEN.name)
        site_count = self._find_widget("siteTable").rowCount
        self.test_case.assertTrue(scene.WriteToMRB(path))
        scene.Clear()
        self._wait_until_idle()
        self.test_case.assertIsNone(self.controller.current_session)
        self.test_case.assertTrue(scene.ReadFromMRB(path))
        self._wait_until_idle()
        np.testing.assert_array_equal(self._get_mask(SPLEEN.name), expected_mask)
        self.test_case.assertEqual(self._find_widget("strokeList").count, 1)
        self.test_case.assertIsNotNone(self.controller.session.plan_controller.plan)
        self._click_button("toPlanButton")
        self.test_case.assertIsNone(self.controller.session.plan_controller.stale_reason)
        self.test_case.assertEqual(self._find_widget("siteTable").rowCount, site_count)

    def _find_widget(self, name: str) -> Any:
        return slicer.util.findChild(self.panel.widget, name)

    def _click_button(self, name: str) -> None:
        button = self._find_widget(name)
        self.test_case.assertTrue(button.visible and button.enabled, self.controller.message)
        button.click()
        self._wait_until_idle()

    def _select_item(self, name: str, text: str) -> None:
        box = self._find_widget(name)
        self.test_case.assertGreaterEqual(index := box.findText(text), 0, text)
        box.currentIndex = index
        box.activated(index)
        self._wait_until_idle()

    def _get_mask(self, segment_id: str) -> Array:
        controller = self.controller.session.segmentation_controller
        mask: Array = slicer.util.arrayFromSegmentBinaryLabelmap(
            controller.node, segment_id, controller.volume_node
        )
        return mask > 0

    def _wait_until_idle(self) -> None:
        """Run the event loop, so that the panel's own timer does the work."""
        start = busy_time = time.monotonic()
        while (now := time.monotonic()) < busy_time + IDLE_DURATION_S:
            self.test_case.assertLess(now - start, TIMEOUT_S, "The panel is still busy.")
            slicer.app.processEvents()
            if not self.controller.is_up_to_date or time.monotonic() > now + IDLE_DURATION_S / 2:
                busy_time = time.monotonic()
            time.sleep(POLL_INTERVAL_S)


def _write_series(scan: Volume, directory: Path) -> list[Path]:
    """Write `scan` as a minimal CT series, and return the paths of its files."""
    affine, spacing = RAS_TO_LPS @ scan.affine, scan.grid.spacing
    directions = (affine[:3, :3] / spacing).T
    study_uid, series_uid, frame_uid = (generate_uid() for _ in range(3))
    paths = [directory / f"{index}.dcm" for index in range(len(scan.array))]
    for index, path in enumerate(paths):
        dataset = pydicom.Dataset()
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study_uid, series_uid
        dataset.FrameOfReferenceUID = frame_uid
        dataset.SOPClassUID, dataset.Modality = CTImageStorage, "CT"
        dataset.ImagePositionPatient = (affine @ [index, 0, 0, 1])[:3].round(4).tolist()
        dataset.ImageOrientationPatient = directions[[2, 1]].ravel().round(6).tolist()
        dataset.SliceThickness, *pixel_spacing = spacing.round(6).tolist()
        dataset.PixelSpacing = pixel_spacing
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(scan.array[index].astype(np.int16), "MONOCHROME2", 16)
        dataset.save_as(path, enforce_file_format=True)
    return paths
