"""Steps 1 to 3: choose a scan and a crop, and segment."""

from typing import Any

import slicer

from AbdoSegLib.imaging.sample import load_sample
from AbdoSegLib.methods.registry import (
    AUTOMATIC,
    DEFAULT_ATLAS_PATH,
    DEFAULT_MODEL_PATH,
    METHODS,
    Options,
)
from AbdoSegLib.runtime.requirements import ONNX_RUNTIME, find_missing_packages
from AbdoSegLib.segmentation.schemes import DEFAULT_SCHEME, SCHEME_PATHS
from AbdoSegPanels.page import Page
from AbdoSegPanels.service import call_with_error_handling
from AbdoSegPanels.widgets import (
    PathPicker,
    block_signals,
    create_button,
    create_collapsible_section,
    create_column,
    create_combo_box,
    create_label,
    create_node_selector,
    create_row,
)
from AbdoSegScene import markups, rois, views
from AbdoSegScene.installing import can_install_gpu_support, install_gpu_support, install_packages
from AbdoSegScene.module_controller import ModuleController
from AbdoSegScene.segmentations import SEGMENTATION_CLASS
from AbdoSegScene.volumes import VOLUME_CLASS, add_volume

LABEL_SCHEMES: tuple[Any, ...] = (None, DEFAULT_SCHEME, *SCHEME_PATHS)
# currentNodeChanged is also emitted when a node is added, removed or renamed.
NODE_ACTIVATED = "nodeActivated(vtkMRMLNode*)"
HEADING_STYLE = "font-weight: bold"


class SegmentPage(Page):
    def __init__(self, controller: ModuleController) -> None:
        super().__init__(controller)
        create_slot = self.create_slot
        self._roi_node: Any = None
        self._scan_selector = create_node_selector("scanSelector", VOLUME_CLASS)
        self._roi_selector = create_node_selector("cropSelector", rois.ROI_CLASS, "Automatic")
        self._result_selector = create_node_selector("resultSelector", SEGMENTATION_CLASS, "None")
        self._method_box = create_combo_box(
            "methodChoice",
            "Automatic is the network, unless you give an atlas.",
            ["Automatic", *(spec.display_name for spec in METHODS.values())],
        )
        self._scheme_box = create_combo_box(
            "schemeChoice",
            "What the values of an opened label image mean, if its file does not name them.",
            ["Automatic", *LABEL_SCHEMES[1:]],
            create_slot(self._open_segmentation),
        )
        self._model_picker = PathPicker("modelPath", "The built-in model", "AbdoSeg model (*.npz)")
        self._atlas_picker = PathPicker("atlasPath", "The built-in atlas", "AbdoSeg atlas (*.npz)")
        sample_button = create_button(
            "sampleButton", "Load sample", "Load a synthetic CT.", create_slot(self._load_sample)
        )
        find_button = create_button(
            "findButton",
            "Find abdomen",
            "Show the automatic crop, to adjust it.",
            create_slot(self._find_abdomen),
        )
        draw_button = create_button(
            "drawButton", "Draw", "Click two corners in a slice view.", create_slot(self._draw_roi)
        )
        segment_button = create_button(
            "segmentButton",
            "Segment",
            "Find the organs.",
            create_slot(self._start_segmenting),
            primary=True,
        )
        self._gpu_button = create_button(
            "gpuButton",
            "Install GPU support (optional)",
            "Adds PyTorch, a download of several GB. Needs an NVIDIA GPU and no PyTorch yet.",
            create_slot(self._install_gpu_support),
        )
        self._gpu_button.enabled = can_install_gpu_support()

        self._scan_controls = create_column(
            create_label("cropHeading", "2   Crop", HEADING_STYLE),
            create_row(self._roi_selector, find_button, draw_button, stretch=self._roi_selector),
            create_label("segmentHeading", "3   Segment", HEADING_STYLE),
            segment_button,
            create_row(
                "Or open a segmentation:", self._result_selector, stretch=self._result_selector
            ),
            create_collapsible_section(
                "segmentAdvanced",
                create_row("Method:", self._method_box, stretch=self._method_box),
                create_row("Label scheme:", self._scheme_box, stretch=self._scheme_box),
                create_row(
                    "Own model:", self._model_picker.widget, stretch=self._model_picker.widget
                ),
                create_row(
                    "Own atlas:", self._atlas_picker.widget, stretch=self._atlas_picker.widget
                ),
                self._gpu_button,
            ),
        )
        self.widget = create_column(
            create_label("scanHeading", "1   Scan", HEADING_STYLE),
            create_row(self._scan_selector, sample_button, stretch=self._scan_selector),
            self._scan_controls,
        )
        for selector, action in (
            (
                self._scan_selector,
                lambda: controller.select_volume(self._scan_selector.currentNode()),
            ),
            (self._roi_selector, lambda: self._select_roi(self._roi_selector.currentNode())),
            (self._result_selector, self._open_segmentation),
        ):
            selector.connect(NODE_ACTIVATED, create_slot(action))

    @property
    def hint(self) -> str:
        if self.controller.volume_node:
            return "Press Segment."
        return "Load or choose an abdominal CT, or load the sample."

    def update_selectors(self) -> None:
        """Make the selectors show the controller's selection, whichever page is open."""
        controller = self.controller
        if self.has_changed("scan", controller.volume_node):
            self._roi_node = None
            if controller.volume_node:
                # The worker then loads the model before the user presses Segment.
                call_with_error_handling(controller, controller.jobs.ensure_worker)
        if self._roi_node and not slicer.mrmlScene.IsNodePresent(self._roi_node):
            self._roi_node = None
        for selector, node in (
            (self._scan_selector, controller.volume_node),
            (self._roi_selector, self._roi_node),
            (self._result_selector, controller.segmentation_node),
        ):
            if selector.currentNode() is not node:
                # Setting the node emits nodeActivated too.
                with block_signals(selector):
                    selector.setCurrentNodeID(node.GetID() if node else "")
        self._scan_controls.enabled = controller.volume_node is not None

    def set_busy(self, is_busy: bool) -> None:
        self.widget.enabled = not is_busy

    def _open_segmentation(self) -> None:
        label_scheme = LABEL_SCHEMES[self._scheme_box.currentIndex]
        self.controller.open_segmentation(
            self._result_selector.currentNode(), label_scheme=label_scheme
        )

    def _load_sample(self) -> None:
        node = add_volume(load_sample()[0], slicer.mrmlScene.GenerateUniqueName("Synthetic CT"))
        views.show_scan(node)
        self.controller.select_volume(node)
        self.update_selectors()

    def _find_abdomen(self) -> None:
        self.controller.find_abdomen(self.controller.volume_node, self._select_roi)

    def _draw_roi(self) -> None:
        views.show_scan(self.controller.volume_node)
        self._select_roi(rois.add_roi())
        markups.start_placing(self._roi_node)
        self.controller.message = (
            "Click two corners in a slice view, check the crop in the others, then press Segment."
        )

    def _select_roi(self, node: Any) -> None:
        if self._roi_node:
            self._roi_node.SetDisplayVisibility(False)
        self._roi_node = node
        if node:
            node.SetDisplayVisibility(True)

    def _install_gpu_support(self) -> None:
        install_gpu_support()
        self._gpu_button.enabled = False
        # The next worker finds torch, so Slicer needs no restart.
        self.controller.jobs.stop_worker()
        self.controller.message = (
            "PyTorch is installed. Segment now uses the GPU, without a restart."
        )

    def _start_segmenting(self) -> None:
        options = Options(
            method=(AUTOMATIC, *METHODS)[self._method_box.currentIndex],
            model=self._model_picker.path or DEFAULT_MODEL_PATH,
            atlas=self._atlas_picker.path or DEFAULT_ATLAS_PATH,
        )
        # Offer the network's runtime, rather than fall back to the less accurate atlas.
        prefers_network = options.method == AUTOMATIC and not self._atlas_picker.path
        if missing_packages := find_missing_packages(
            *((ONNX_RUNTIME,) if prefers_network else options.packages)
        ):
            install_packages(missing_packages)
            self.controller.jobs.stop_worker()
        self.controller.segment(self.controller.volume_node, self._roi_node, options)
