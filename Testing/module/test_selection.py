"""The panel and the scene's nodes, as the user renames, deletes, saves and loads them."""

import numpy as np
import pytest
import slicer

from AbdoSegLib.segmentation import Segmentation
from Testing.module.scenes import get_models, get_nodes_by_class

pytestmark = pytest.mark.slicer


def add_patient(scan, labels, name):
    from AbdoSegScene.segmentations import add_segmentation
    from AbdoSegScene.volumes import add_volume

    volume_node = add_volume(scan, name)
    return volume_node, add_segmentation(Segmentation.from_ids(labels), volume_node, name, "model")


@pytest.mark.parametrize("selector_name", ["resultSelector", "scanSelector"])
def test_deleting_the_selected_node_opens_no_other_patient(
    app, segmentation_controller, sample_scan, sample_labels, selector_name
):
    other_nodes = add_patient(sample_scan, sample_labels, "Other patient")
    app.wait_until_idle()
    selector = app.find_widget(selector_name)
    app.scene.RemoveNode(selector.currentNode())
    assert selector.currentNode() in other_nodes
    app.wait_until_idle()
    assert selector.currentNode() is None
    assert app.controller.current_session is None
    assert app.controller.volume_node not in other_nodes


def test_renaming_keeps_the_crop_and_the_open_page(app, segmentation_controller):
    from AbdoSegScene.rois import add_roi

    app.find_widget("cropSelector").setCurrentNode(roi_node := add_roi())
    app.click("step3")
    segmentation_controller.volume_node.SetName("Renamed CT")
    segmentation_controller.node.SetName("Renamed")
    app.wait_until_idle()
    assert app.find_widget("cropSelector").currentNode() is roi_node
    assert app.find_widget("exportButton").isVisible()
    assert get_models(app)["Liver"].GetName() == "Liver (Renamed)"


def test_no_two_nodes_would_be_saved_to_one_file(
    app, segmentation_controller, sample_scan, sample_labels
):
    from AbdoSegScene.plan_controller import TARGET

    _, other_node = add_patient(sample_scan, sample_labels, "Other patient")
    other_node.GetSegmentation().GetSegment("spleen").SetName("Liver")
    for node in (segmentation_controller.node, other_node):
        app.find_widget("resultSelector").setCurrentNode(node)
        app.wait_until_idle()
        app.controller.session.plan_controller.start_placing(TARGET)
    nodes = get_nodes_by_class(app, "Model") + get_nodes_by_class(app, "Markups")
    assert len({node.GetName() for node in nodes}) == len(nodes) > 20


def test_deleting_the_scan_and_then_its_result_leaves_no_node(app, segmentation_controller):
    segmentation_controller.referenced_nodes.set_text("Plan", "")
    for node in (segmentation_controller.volume_node, segmentation_controller.node):
        app.scene.RemoveNode(node)
        app.wait_until_idle()
    assert not get_models(app)
    assert not app.scene.GetNumberOfNodesByClass("vtkMRMLTextNode")


def test_surfaces_follow_edits_in_a_loaded_scene_without_the_panel(
    app, segmentation_controller, tmp_path
):
    assert app.scene.WriteToMRB(path := str(tmp_path / "scene.mrb"))
    app.close_module()
    app.scene.Clear()
    assert app.scene.ReadFromMRB(path)
    (node,) = get_nodes_by_class(app, "Segmentation")
    node.GetSegmentation().RemoveSegment("aorta")
    app.wait_until(lambda: "Aorta" not in get_models(app), timeout_s=60)
    assert "Liver" in get_models(app)


def test_a_drag_in_3d_moves_the_target_in_the_plane_of_the_view(app, segmentation_controller):
    from AbdoSegScene import markups

    target_ras = slicer.util.arrayFromModelPoints(get_models(app)["Liver"]).mean(axis=0)
    node = segmentation_controller.referenced_nodes.ensure_node("Point", markups.POINTS_CLASS, "P")
    markups.style_markup(node, (255, 0, 0), glyph_mm=8)
    markups.set_points(node, [target_ras])
    (camera,) = app.scene.GetNodesByClass("vtkMRMLCameraNode")
    camera.SetFocalPoint(target_ras.tolist())
    camera.SetPosition((target_ras + np.array([0, 600, 0])).tolist())
    camera.SetViewUp([0, 0, 1])
    camera.ResetClippingRange()
    app.views["3D"].render_pixels()
    app.views["3D"].drag(target_ras, target_ras + np.array([3, 0, 0]))
    assert markups.get_first_point(node) - target_ras == pytest.approx([3, 0, 0], abs=1.2)


def test_editing_the_ct_reopens_its_result_and_keeps_the_case_label(app, segmentation_controller):
    app.click("step3")
    app.find_widget("caseLabel").setText("Case 7")
    volume_node = segmentation_controller.volume_node
    slicer.util.updateVolumeFromArray(volume_node, segmentation_controller.scan.array // 2)
    app.wait_until_idle()
    reopened = app.controller.session.segmentation_controller
    assert reopened is not segmentation_controller
    assert np.array_equal(reopened.scan.array, slicer.util.arrayFromVolume(volume_node))
    assert app.find_widget("caseLabel").text() == "Case 7"


def test_the_case_label_does_not_reach_the_next_patient(
    app, segmentation_controller, sample_scan, sample_labels
):
    app.click("step3")
    app.find_widget("caseLabel").setText("Case 7")
    _, other_node = add_patient(sample_scan, sample_labels, "Other patient")
    app.find_widget("resultSelector").setCurrentNode(other_node)
    app.wait_until(lambda: app.find_widget("step3").isEnabled() and app.controller.current_session)
    app.click("step3")
    assert app.find_widget("caseLabel").text() == ""


def test_an_export_includes_an_edit_that_is_still_pending(app, segmentation_controller, tmp_path):
    from AbdoSegLib.export.bundle import ExportOptions

    node, volume_node = segmentation_controller.node, segmentation_controller.volume_node
    mask = np.zeros_like(segmentation_controller.labels.array)
    mask[5:9, 5:9, 5:9] = 1
    segment_id = node.GetSegmentation().AddEmptySegment("", "Stent")
    slicer.util.updateSegmentBinaryLabelmapFromArray(mask, node, segment_id, volume_node)
    app.controller.export(ExportOptions(tmp_path))
    app.wait_until_idle()
    assert list(tmp_path.rglob("stent.stl"))
