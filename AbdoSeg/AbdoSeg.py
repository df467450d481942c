"""The classes that Slicer looks for in a scripted module."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# Installed, the library is beside this file. In a checkout it is in the parent directory.
CHECKOUT = Path(__file__).resolve().parents[1]
if (CHECKOUT / "AbdoSegLib").is_dir() and str(CHECKOUT) not in sys.path:
    sys.path.append(str(CHECKOUT))

from AbdoSegLib import NOTICE  # noqa: E402

# The rest is imported on first use, to keep Slicer's start-up quick.
if TYPE_CHECKING:
    from AbdoSegLib.navigation.plan import Plan
    from AbdoSegScene.module_controller import ModuleController


class AbdoSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "AbdoSeg"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Markups", "Models", "Segmentations", "Texts"]
        parent.contributors = ["The AbdoSeg project"]
        parent.helpText = f"Segments an abdominal CT and plans endoscopic ultrasound. {NOTICE}"
        parent.acknowledgementText = (
            "The network follows Gibson et al., and the atlas Kéchichian et al., both in IEEE "
            "Transactions on Medical Imaging, 2018. Both use scans from The Cancer Imaging Archive."
        )
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, _watch_imported_results)


def _watch_imported_results(scene: Any, _event: str) -> None:
    """Start the service, so that surfaces and plans follow edits while the panel is not open."""
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode", scene):
        roles = map(node.GetNthNodeReferenceRole, range(node.GetNumberOfNodeReferenceRoles()))
        if any(role.startswith("AbdoSeg.") for role in roles):
            _get_controller()


def _get_controller() -> "ModuleController":
    from AbdoSegPanels.service import get_service

    return get_service().controller


class AbdoSegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from AbdoSegPanels.panel import Panel

        super().setup()
        self.panel = Panel()
        self.layout.addWidget(self.panel.widget)

    def exit(self) -> None:
        self.panel.leave()

    def cleanup(self) -> None:
        self.panel.close()


class AbdoSegLogic(ScriptedLoadableModuleLogic):
    """For scripts. Each method blocks, and raises `InputError` if it cannot do its work.

    Points are RAS millimetres in the world, as the views show them.

    >>> logic = AbdoSegLogic()
    >>> node = logic.segment(volume_node, device="cpu")
    >>> logic.correct(node, "lesion", [[-20, 35, 10], [-14, 35, 10]])
    >>> plan = logic.plan(node, "lesion")
    >>> logic.export(node, "/data/plans", model_format="glb")
    """

    def segment(
        self, volume_node: Any, roi_node: Any = None, method: str = "auto", **options: Any
    ) -> Any:
        """Return a new segmentation node. `options` are fields of `pipeline.Options`."""
        from AbdoSegScene.scripting import segment_volume

        return segment_volume(_get_controller(), volume_node, roi_node, method=method, **options)

    def correct(
        self,
        segmentation_node: Any,
        structure: Any,
        points_ras: Any,
        *,
        removes: bool = False,
        radius_mm: float = 1.5,
    ) -> Any:
        """Draw one stroke along `points_ras`, which lie in a plane. Return the corrected node."""
        from AbdoSegScene.scripting import draw_stroke

        return draw_stroke(
            _get_controller(), segmentation_node, structure, points_ras, removes, radius_mm
        )

    def plan(
        self, segmentation_node: Any, target: Any = None, papilla_ras: Any = None, **request: Any
    ) -> "Plan":
        """Plan to `target`, a point or a structure. `request` are other fields of `Request`."""
        from AbdoSegScene.scripting import make_plan

        return make_plan(_get_controller(), segmentation_node, target, papilla_ras, **request)

    def export(self, segmentation_node: Any, parent_directory: Path | str, **options: Any) -> Path:
        """Return the new directory of files. `options` are fields of `ExportOptions`."""
        from AbdoSegScene.scripting import export_result

        return export_result(_get_controller(), segmentation_node, parent_directory, **options)


class AbdoSegTest(ScriptedLoadableModuleTest):
    def test_workflow_on_the_sample(self) -> None:
        from AbdoSegPanels.self_test import SelfTest

        slicer.util.selectModule("AbdoSeg")
        panel = slicer.util.getModuleWidget("AbdoSeg").panel
        with tempfile.TemporaryDirectory() as directory:
            SelfTest(self, panel, Path(directory)).run_workflow()
