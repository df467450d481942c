from dataclasses import replace

import numpy as np
import pytest
import slicer
from PySide6.QtCore import Qt

from AbdoSegLib import anatomy
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata, write_segmentation
from AbdoSegLib.segmentation.layers import relabel_array
from Testing.module.scenes import get_nodes_by_class, get_segment_mask, reopen_scene

pytestmark = pytest.mark.slicer


def add_segment(segmentation_controller, name, template_id, mask):
    """Add a segment that has the tags of `template_id`, as Segment Editor's Add does."""
    segmentation = segmentation_controller.node.GetSegmentation()
    segment = slicer.vtkSegment()
    segment.DeepCopyMetadata(segmentation.GetSegment(template_id))
    segment.SetName(name)
    segmentation.AddSegment(segment, "Segment_1")
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        mask.astype(np.uint8),
        segmentation_controller.node,
        "Segment_1",
        segmentation_controller.volume_node,
    )
    return segment


def test_a_segment_with_an_inherited_code_is_an_obstacle(
    app, segmentation_controller, sample_labels
):
    mask = np.zeros(sample_labels.array.shape, bool)
    mask[tuple(np.argwhere(sample_labels.array == anatomy.PANCREAS.id)[:200].T)] = True
    segment = add_segment(segmentation_controller, "Splenic artery", "adrenal_left", mask)
    app.wait_until_idle()
    segmentation = segmentation_controller.create_snapshot()
    artery = segmentation.structures[-1]
    assert (artery.is_vessel, artery.role) == (True, anatomy.Role.OBSTACLE)
    assert np.array_equal(segmentation.get_mask(artery), mask)

    fingerprint = segmentation_controller.fingerprint
    segment.SetName("Clip")
    app.wait_until_idle()
    assert segmentation_controller.fingerprint != fingerprint
    assert '"Clip" has the code of left adrenal' in app.find_widget("resultWarnings").text()


def test_cloning_a_segment_preserves_the_original(app, segmentation_controller, sample_labels):
    stomach = sample_labels.array == anatomy.STOMACH.id
    add_segment(segmentation_controller, "Stomach_copy", "stomach", stomach)
    app.wait_until_idle()
    assert np.array_equal(segmentation_controller.labels.array, sample_labels.array)
    segmentation = segmentation_controller.create_snapshot()
    assert np.array_equal(segmentation.get_mask(segmentation.structures[-1]), stomach)


def test_a_lesion_overlaps_in_the_node_in_a_saved_scene_and_in_a_file(
    app, segmentation_controller, sample_labels, tmp_path
):
    pancreas = sample_labels.array == anatomy.PANCREAS.id
    voxels = np.argwhere(pancreas)[2000:2020]
    segmentation_controller.draw(Stroke(anatomy.PORTAL_VEIN.id, voxels[:5]))
    vein = get_segment_mask(
        segmentation_controller.node, "portal_splenic_vein", segmentation_controller.volume_node
    )
    segmentation_controller.draw(Stroke(anatomy.LESION.id, voxels))
    app.wait_until_idle()
    segmentation_controller = reopen_scene(app, tmp_path).segmentation_controller
    segmentation = segmentation_controller.create_snapshot()
    assert segmentation.get_mask(anatomy.LESION)[tuple(voxels.T)].all()
    assert np.array_equal(segmentation.get_mask(anatomy.PORTAL_VEIN), vein)
    assert np.array_equal(segmentation.get_mask(anatomy.PANCREAS), pancreas & ~vein)

    path = tmp_path / "layers.seg.nrrd"
    write_segmentation(replace(segmentation, metadata=SegmentationMetadata()), path)
    loaded = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    loaded.AddDefaultStorageNode(str(path))
    assert loaded.GetStorageNode().ReadData(loaded)
    for structure in (anatomy.LESION, anatomy.PORTAL_VEIN, anatomy.PANCREAS):
        actual = get_segment_mask(loaded, structure.name, segmentation_controller.volume_node)
        assert np.array_equal(actual, segmentation.get_mask(structure))

    segmentation_controller.undo()
    segmentation_controller.undo()
    assert not get_segment_mask(
        segmentation_controller.node, "lesion", segmentation_controller.volume_node
    ).any()
    assert np.array_equal(
        get_segment_mask(
            segmentation_controller.node, "pancreas", segmentation_controller.volume_node
        ),
        pancreas,
    )


def test_a_result_opened_from_its_file_has_its_metadata(app, sample_scan, sample_case, tmp_path):
    from AbdoSegScene.volumes import add_volume

    result = replace(sample_case, warnings=("The crop cuts off liver.",))
    write_segmentation(result.segmentation, path := tmp_path / "segmentation.seg.nrrd")
    add_volume(sample_scan, "CT")
    node = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    app.find_widget("resultSelector").setCurrentNode(node)
    app.wait_until_idle()
    metadata = reopen_scene(app, tmp_path).segmentation_controller.create_snapshot().metadata
    assert (metadata.provenance, metadata.edited) == (result.provenance, False)
    assert metadata.probabilities.keys() == result.probabilities.keys()
    assert app.find_widget("resultWarnings").text() == result.warnings[0]


def test_loading_a_second_patient_hides_the_first_ones_result(
    app, segmentation_controller, sample_scan
):
    from AbdoSegScene.views import get_background_volume
    from AbdoSegScene.volumes import add_volume

    second = add_volume(sample_scan, "Second patient")
    slicer.util.setSliceViewerLayers(background=second)
    app.wait_until_idle()
    assert app.find_widget("scanSelector").currentNode() is second
    assert app.controller.current_session is None
    assert not any(
        node.GetDisplayVisibility()
        for node in (segmentation_controller.node, *get_nodes_by_class(app, "Model"))
    )

    app.find_widget("scanSelector").setCurrentNode(segmentation_controller.volume_node)
    app.wait_until_idle()
    assert get_background_volume() is segmentation_controller.volume_node
    assert app.controller.session.segmentation_controller is segmentation_controller
    assert all(
        node.GetDisplayVisibility()
        for node in (segmentation_controller.node, *get_nodes_by_class(app, "Model"))
    )


def test_a_view_of_another_volume_has_no_outlines_and_takes_no_strokes(
    app, segmentation_controller, sample_scan
):
    from AbdoSegScene.volumes import add_volume

    red, display = app.views["Red"], segmentation_controller.node.GetDisplayNode()
    (composite,) = (
        n
        for n in app.scene.GetNodesByClass("vtkMRMLSliceCompositeNode")
        if n.GetLayoutName() == "Red"
    )
    composite.SetBackgroundVolumeID(add_volume(sample_scan, "Second patient").GetID())
    app.wait_until_idle()
    assert not display.IsDisplayableInView(red.node.GetID())
    assert display.IsDisplayableInView(app.views["Green"].node.GetID())
    app.press_key(Qt.Key_A)
    red.drag([0, 0, 0], [30, 0, 0])
    assert "another volume" in app.controller.message
    assert not segmentation_controller.corrector.steps

    composite.SetBackgroundVolumeID(segmentation_controller.volume_node.GetID())
    app.wait_until_idle()
    assert display.IsDisplayableInView(red.node.GetID())


def test_a_nifti_file_gets_its_names_and_mirrored_labels_are_refused(
    app, sample_scan, sample_labels, tmp_path
):
    from AbdoSegScene.volumes import add_volume

    add_volume(sample_scan, "CT")
    mirrored = sample_labels.with_array(sample_labels.array[:, :, ::-1])
    for name, labels in (("mirrored.seg.nrrd", mirrored), ("labels.nii.gz", sample_labels)):
        assert app.controller.current_session is None
        write_segmentation(Segmentation.from_ids(labels), tmp_path / name)
        node = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        node.AddDefaultStorageNode(str(tmp_path / name))
        assert node.GetStorageNode().ReadData(node)
        app.find_widget("resultSelector").setCurrentNode(node)
        app.wait_until_idle()
        assert ("mirrored" in app.controller.message) == (labels is mirrored)
    assert tuple(app.controller.session.segmentation_controller.segments.values()) == anatomy.ORGANS


def test_bare_values_of_another_tool_open_once_the_scheme_is_chosen(
    app, sample_scan, sample_labels, tmp_path
):
    from AbdoSegScene.volumes import add_volume

    add_volume(sample_scan, "CT")
    flare_labels = relabel_array(sample_labels.array, {5: 1, 9: 2, 1: 3, 7: 4})
    write_volume(sample_labels.with_array(flare_labels), path := tmp_path / "flare.nii.gz")
    node = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    app.find_widget("resultSelector").setCurrentNode(node)
    app.wait_until_idle()
    assert "fit the scheme flare" in app.controller.message
    app.select_item("schemeChoice", "flare")
    app.wait_until_idle()
    assert app.controller.session.segmentation_controller.segments["liver"] == anatomy.LIVER
