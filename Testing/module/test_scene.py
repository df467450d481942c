import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy.terminology import format_terminology_entry
from AbdoSegLib.export.results import write_results
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest, read_roi
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.segmentation import Segmentation
from Testing.module.scenes import (
    add_transform,
    get_model_points,
    get_nodes_by_class,
    get_segment_mask,
    reopen_scene,
)

pytestmark = pytest.mark.slicer
MOTION = make_affine(
    Rotation.from_euler("xyz", [170, 20, 50], degrees=True).as_matrix(), [9, 80, -7]
)


def assert_node_matches_result(node, volume_node, result):
    segmentation = node.GetSegmentation()
    assert segmentation.GetNumberOfSegments() == len(result.meshes)
    for structure in result.meshes:
        segment = segmentation.GetSegment(structure.name)
        assert segment.GetName() == structure.display_name
        assert np.allclose(np.multiply(segment.GetColor(), 255), structure.color, atol=0.01)
        tag = vtk.reference("")
        assert segment.GetTag("TerminologyEntry", tag)
        assert tag == format_terminology_entry(structure)
        mask = get_segment_mask(node, structure.name, volume_node)
        assert np.array_equal(mask, result.labels.array == structure.id)


def test_the_modules_self_test_passes(app):
    app.close_module()
    app.module.runTest()
    assert len(get_nodes_by_class(app, "Segmentation")) == 1


def test_written_results_load_in_slicer_at_the_same_position(
    app, sample_scan, sample_case, tmp_path
):
    from AbdoSegScene.volumes import add_volume

    write_results(sample_scan, sample_case, tmp_path)
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(
        str(tmp_path / "segmentation.seg.nrrd")
    )
    assert_node_matches_result(node, add_volume(sample_scan, "CT"), sample_case)
    assert "~SCT^64033007^Kidney~SCT^7771000^Left~" in format_terminology_entry(anatomy.KIDNEY_LEFT)

    model, storage = slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelStorageNode()
    storage.SetFileName(str(tmp_path / "meshes" / "spleen.stl"))
    assert storage.ReadData(model)
    points = sample_case.meshes[anatomy.SPLEEN].points
    assert np.allclose(model.GetPolyData().GetBounds()[::2], points.min(axis=0), atol=1e-3)


def test_a_result_is_one_node_under_the_scans_study_with_our_surfaces(
    app, sample_scan, sample_case
):
    from AbdoSeg import AbdoSegLogic
    from AbdoSegScene.segmentations import get_reference_volume
    from AbdoSegScene.volumes import add_volume

    volume_node, hierarchy = add_volume(sample_scan, "CT"), app.scene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "Study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume_node), study)
    node = AbdoSegLogic().segment(volume_node)
    assert_node_matches_result(node, volume_node, sample_case)
    assert get_reference_volume(node) is volume_node
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) == study
    # The worker's matrix products use other threads, and so round differently.
    liver = sample_case.meshes[anatomy.LIVER]
    assert np.allclose(get_model_points(app, "Liver"), liver.points, atol=1e-3)


def test_a_scene_with_closed_surfaces_in_the_node_opens_whole(
    app, sample_scan, sample_case, tmp_path
):
    from AbdoSegScene.segmentations import add_segmentation
    from AbdoSegScene.volumes import add_volume

    node = add_segmentation(sample_case.segmentation, add_volume(sample_scan, "CT"), "Old", "m")
    node.GetSegmentation().SetConversionParameter("Smoothing factor", "0")
    node.CreateClosedSurfaceRepresentation()
    segmentation_controller = reopen_scene(app, tmp_path).segmentation_controller
    assert_node_matches_result(
        segmentation_controller.node, segmentation_controller.volume_node, sample_case
    )
    assert (
        app.find_widget("organTable").rowCount()
        == len(get_nodes_by_class(app, "Model"))
        == len(sample_case.meshes)
    )


def test_a_linearly_transformed_volume_is_segmented_as_it_is_shown(app, sample_scan, sample_case):
    from AbdoSeg import AbdoSegLogic
    from AbdoSegScene.volumes import add_volume

    stored = Volume(sample_scan.array, np.linalg.inv(MOTION) @ sample_scan.affine)
    volume_node, transform = add_volume(stored, "CT"), add_transform(app, MOTION)
    volume_node.SetAndObserveTransformNodeID(transform.GetID())
    node = AbdoSegLogic().segment(volume_node)
    assert node.GetParentTransformNode() is transform
    expected = sample_case.labels.array == anatomy.SPLEEN.id
    assert np.mean(get_segment_mask(node, "spleen", volume_node)[expected]) > 0.99
    actual_points, points = (
        get_model_points(app, "Spleen"),
        sample_case.meshes[anatomy.SPLEEN].points,
    )
    assert np.allclose(actual_points.mean(axis=0), points.mean(axis=0), atol=1)


def test_a_warped_volume_is_segmented_as_it_is_shown(app, sample_scan, sample_case):
    from AbdoSeg import AbdoSegLogic
    from AbdoSegScene.segmentations import get_reference_volume
    from AbdoSegScene.volumes import add_volume, get_world_volume

    # The spleen rises, and the scan's corners stay.
    spleen, rise = sample_case.meshes[anatomy.SPLEEN].points.mean(axis=0), np.array([0, 0, 20])
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    for point, shift in [
        (spleen, rise),
        *((corner, 0) for corner in sample_scan.grid.corners_ras()),
    ]:
        source.InsertNextPoint(point)
        target.InsertNextPoint(point + shift)
    spline = vtk.vtkThinPlateSplineTransform(source_landmarks=source, target_landmarks=target)
    spline.SetBasisToR()
    warp = app.scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(spline)
    volume_node = add_volume(sample_scan, "CT")
    volume_node.SetAndObserveTransformNodeID(warp.GetID())

    node = AbdoSegLogic().segment(volume_node)
    resampled_node = get_reference_volume(node)
    assert resampled_node.GetName() == "CT straightened"
    actual = get_world_volume(resampled_node).grid.to_ras(
        np.argwhere(get_segment_mask(node, "spleen", resampled_node))
    )
    grid = sample_scan.grid
    unwarped = grid.to_ras(np.argwhere(sample_case.labels.array == anatomy.SPLEEN.id))[::50]
    expected = np.mean([spline.TransformPoint(point) for point in unwarped], axis=0)
    assert expected[2] - unwarped[:, 2].mean() > 12
    assert np.allclose(actual.mean(axis=0), expected, atol=2.5)


def test_a_segmentation_on_another_grid_is_copied_onto_the_scan(app, sample_scan, sample_labels):
    from AbdoSegScene.segmentations import add_segmentation
    from AbdoSegScene.volumes import add_volume

    grid = RegionOfInterest.from_points(sample_scan.grid.corners_ras()).create_grid(3.1)
    coarse = Volume(resample(sample_labels, grid, nearest=True, fill=0), grid.affine)
    other_volume_node = add_volume(coarse, "Other")
    imported_node = add_segmentation(Segmentation.from_ids(coarse), other_volume_node, "Theirs", "")
    before = get_segment_mask(imported_node, "liver", other_volume_node)
    volume_node = add_volume(sample_scan, "CT")
    app.wait_until_idle()
    app.controller.open_segmentation(imported_node, volume_node)
    assert "copy" in app.wait_until_idle()
    liver = app.controller.session.segmentation_controller.labels.array == anatomy.LIVER.id
    assert np.mean(sample_labels.array[liver] == anatomy.LIVER.id) > 0.95
    assert np.array_equal(get_segment_mask(imported_node, "liver", other_volume_node), before)


def test_a_rotated_roi_is_equal_as_a_node_and_as_a_file(app, tmp_path):
    from AbdoSegScene.rois import add_roi, get_roi

    roi = add_roi()
    roi.SetSize(40, 90, 150)
    roi.SetAndObserveObjectToNodeMatrix(slicer.util.vtkMatrixFromArray(MOTION))
    storage = roi.CreateDefaultStorageNode()
    storage.SetFileName(str(tmp_path / "roi.mrk.json"))
    assert storage.WriteData(roi)
    points = np.random.default_rng(0).uniform(-60, 60, (300, 3)) + MOTION[:3, 3]
    inside = [roi.IsPointInROIWorld(point.tolist()) for point in points]
    assert 30 < sum(inside) < 270
    for crop in (get_roi(roi), read_roi(tmp_path / "roi.mrk.json")):
        assert crop.contains(points).tolist() == inside
