import numpy as np
import pytest
import slicer

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.navigation.plan import middle_of
from Testing.module.scenes import get_models, reopen_scene

pytestmark = pytest.mark.slicer


@pytest.fixture
def plan_controller(app, segmentation_controller):
    app.click("toPlanButton")
    app.wait_until_idle()
    return app.controller.session.plan_controller


def click_point(app, point_ras):
    app.views["Red"].node.JumpSliceByOffsetting(*point_ras)
    app.views["Red"].drag(point_ras)


def test_each_diameter_makes_a_lesion_of_its_own_and_aims_at_it(
    app, segmentation_controller, plan_controller
):
    pancreas_count = np.count_nonzero(segmentation_controller.labels.array == anatomy.PANCREAS.id)
    for organ, title in ((anatomy.PANCREAS, "Lesion"), (anatomy.LIVER, "Lesion 2")):
        center_ras = middle_of(segmentation_controller.labels, organ)
        app.click("diameterButton")
        for offset_mm in (-8, 8):
            click_point(app, center_ras + np.array([offset_mm, 0, 0]))
        app.wait_until_idle()
        assert app.find_widget("lesionSummary").text().startswith(f"{title}: ")
        assert np.linalg.norm(plan_controller.plan.request.target_ras - center_ras) < 6
        if organ is anatomy.PANCREAS:
            assert plan_controller.plan.ranking.paths[0].lesion_run_mm > 3
            assert "In the lesion" in app.find_widget("siteDetails").text()
    segmentation = segmentation_controller.create_snapshot()
    assert [s.type_name for s in segmentation.structures].count("lesion") == 2
    assert np.count_nonzero(segmentation.get_mask(anatomy.PANCREAS)) == pancreas_count


def test_drainage_and_ercp_are_planned_and_survive_saving(app, plan_controller, tmp_path):
    app.select_item("procedureChoice", "Drainage")
    app.wait_until_idle()
    assert plan_controller.plan.ranking.paths[0].drainage.cavity == "gallbladder"
    assert "Wall to wall" in app.find_widget("siteDetails").text()

    app.select_item("procedureChoice", "ERCP")
    app.wait_until_idle()
    assert "Papilla: proposed" in app.find_widget("siteDetails").text()
    assert "Papilla marker" in get_models(app)
    assert plan_controller.fluoroscopy is not None
    app.click("ductButton")
    click_point(app, middle_of(plan_controller.segmentation_controller.labels, anatomy.AORTA))
    assert "duct point" in app.wait_until_idle()
    assert plan_controller.is_stale
    app.click("clearMarksButton")
    app.wait_until_idle()
    reopened = reopen_scene(app, tmp_path).plan_controller
    assert not reopened.is_stale
    assert reopened.plan.papilla.is_proposed


def test_a_second_phase_is_registered_checked_and_shown(app, plan_controller, sample_scan):
    from AbdoSegScene.volumes import add_volume

    app.select_item("aimChoice", "Pancreas")
    app.wait_until_idle()
    moved = Volume(sample_scan.array, make_affine(np.eye(3), [6, -4, 15]) @ sample_scan.affine)
    app.find_widget("secondPhaseSelector").setCurrentNode(second_node := add_volume(moved, "Late"))
    app.wait_until_idle()
    assert plan_controller.plan.registration_error_mm > 0
    assert not plan_controller.is_stale
    assert "second phase" in app.find_widget("siteChecks").text()
    app.find_widget("showPhaseBox").setChecked(True)
    composite_node = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")[0]
    assert composite_node.GetForegroundVolumeID() == plan_controller.phases.registered_node.GetID()
    slicer.util.updateVolumeFromArray(second_node, moved.array + 1)
    assert plan_controller.is_stale
