import json

import numpy as np
import pytest
import slicer
import vtk
from PySide6.QtCore import Qt
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.volume import make_affine, transform_points
from Testing.module.scenes import add_transform, get_model_points, reopen_scene

pytestmark = pytest.mark.slicer
MOTION = make_affine(Rotation.from_euler("xz", [12, 25], degrees=True).as_matrix(), [15, -9, 20])


def get_world_points(segmentation_controller):
    """Return the first point of each model and markups node."""
    points = {}
    for role, node in segmentation_controller.referenced_nodes.get_displayable_nodes().items():
        if node.IsA("vtkMRMLMarkupsNode"):
            points[role] = np.array(node.GetNthControlPointPositionWorld(0))
        elif not role.startswith("Scope."):
            node.TransformPointToWorld(node.GetPolyData().GetPoint(0), point := [0.0] * 3)
            points[role] = np.array(point)
    return points


def assert_moved(segmentation_controller, initial_points, matrix):
    actual = get_world_points(segmentation_controller)
    assert {"Target", "Route", "Surface.liver", "Tube.needle_1"} < actual.keys()
    for role, point in actual.items():
        assert np.allclose(point, transform_points(matrix, initial_points[role]), atol=0.05), role


def test_a_result_and_its_plan_follow_the_scans_transform(app, segmentation_controller, tmp_path):
    from AbdoSeg import AbdoSegLogic

    logic, volume_node = AbdoSegLogic(), segmentation_controller.volume_node
    plan = logic.plan(segmentation_controller.node, "pancreas")
    initial_points = get_world_points(segmentation_controller)
    transform = add_transform(app, np.eye(4))
    volume_node.SetAndObserveTransformNodeID(transform.GetID())
    app.wait_until_idle()
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(MOTION))
    app.wait_until_idle()
    assert segmentation_controller.node.GetParentTransformNode() is transform
    assert app.controller.session.plan_controller.plan is plan
    assert_moved(segmentation_controller, initial_points, MOTION)

    session = reopen_scene(app, tmp_path)
    controller = session.segmentation_controller
    assert session.plan_controller.stale_reason is None
    logic.plan(controller.node)
    assert_moved(controller, initial_points, MOTION)
    directory = logic.export(controller.node, tmp_path)
    assert "without its transform" in app.controller.message
    exported = json.loads((directory / "plan.json").read_bytes())
    assert np.allclose(exported["target_ras"], initial_points["Target"], atol=0.05)

    # Hardening changes the scan's own coordinates, so the plan must be made again.
    for node in (controller.volume_node, controller.node):
        node.HardenTransform()
        app.wait_until_idle()
    session = app.controller.session
    assert session.plan_controller.is_stale
    target_ras = logic.plan(controller.node).request.target_ras
    assert np.allclose(target_ras, transform_points(MOTION, initial_points["Target"]), atol=0.05)


def test_strokes_and_jumps_are_in_the_world_when_the_scan_has_moved(app, segmentation_controller):
    transform = add_transform(app, MOTION)
    # The Data module moves one node at a time.
    for node in (segmentation_controller.node, segmentation_controller.volume_node):
        node.SetAndObserveTransformNodeID(transform.GetID())
        app.wait_until_idle()
    app.click_row("organTable", 2)
    matrices = [app.views[name].node.GetSliceToRAS() for name in ("Yellow", "Green", "Red")]
    center = np.array([matrix.GetElement(axis, 3) for axis, matrix in enumerate(matrices)])
    local_center = transform_points(np.linalg.inv(MOTION), center)
    labels = app.controller.session.segmentation_controller.labels
    assert labels.sample_nearest(local_center) == anatomy.GALLBLADDER.id

    app.select_item("structureChoice", "Lesion")
    app.press_key(Qt.Key_A)
    app.views["Red"].drag(center - [4, 0, 0], center + np.array([4, 0, 0]))
    app.wait_until_idle()
    assert np.linalg.norm(get_model_points(app, "Lesion").mean(axis=0) - center) < 10


def test_scaling_makes_the_plan_stale_and_keeps_the_target_in_its_organ(
    app, segmentation_controller
):
    from AbdoSeg import AbdoSegLogic

    logic, scaling = AbdoSegLogic(), np.diag([1.05, 1.05, 1.05, 1])
    initial_target = logic.plan(segmentation_controller.node, "pancreas").request.target_ras
    transform = add_transform(app, scaling)
    segmentation_controller.volume_node.SetAndObserveTransformNodeID(transform.GetID())
    app.wait_until_idle()
    assert app.controller.session.plan_controller.is_stale
    actual = logic.plan(segmentation_controller.node).request.target_ras
    assert np.allclose(actual, 1.05 * initial_target, atol=0.05)


def test_a_result_that_was_not_open_follows_the_scan_once_it_is(app, segmentation_controller):
    node, volume_node = segmentation_controller.node, segmentation_controller.volume_node
    initial_center = get_model_points(app, "Liver").mean(axis=0)
    app.close_module()
    transform = add_transform(app, make_affine(np.eye(3), [6, 0, 0]))
    volume_node.SetAndObserveTransformNodeID(transform.GetID())
    app.open_module()
    app.find_widget("resultSelector").setCurrentNode(node)
    app.wait_until_idle()
    assert app.controller.segmentation_node is node
    actual = get_model_points(app, "Liver").mean(axis=0)
    assert actual - initial_center == pytest.approx([6, 0, 0], abs=0.01)


def add_acquisition_transform(app, volume_node, displacements_mm):
    """Add a grid transform that moves each slice along S, as Slicer's DICOM reader does."""
    column_count, row_count, slice_count = volume_node.GetImageData().GetDimensions()
    grid = vtk.vtkImageData()
    grid.SetOrigin(volume_node.GetOrigin())
    grid.SetDimensions(2, 2, slice_count)
    grid.SetSpacing(np.multiply(volume_node.GetSpacing(), (column_count, row_count, 1)))
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    transform = slicer.vtkOrientedGridTransform()
    volume_node.GetIJKToRASDirectionMatrix(directions := vtk.vtkMatrix4x4())
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(grid)
    node = app.scene.AddNewNodeByClass("vtkMRMLGridTransformNode", "CT acquisition transform")
    node.SetAndObserveTransformToParent(transform)
    vectors = vtk.util.numpy_support.vtk_to_numpy(grid.GetPointData().GetScalars())
    vectors[:] = np.outer(np.repeat(displacements_mm, 4), [0, 0, 1])
    volume_node.SetAndObserveTransformNodeID(node.GetID())


def test_rounded_slice_positions_are_no_warp(app, segmentation_controller):
    volume_node = segmentation_controller.volume_node
    displacements_mm = 0.005 * (np.arange(len(segmentation_controller.scan.array)) % 2)
    add_acquisition_transform(app, volume_node, displacements_mm)
    app.wait_until_idle()
    assert app.controller.session.segmentation_controller is segmentation_controller
    assert np.array_equal(segmentation_controller.frame_to_world, np.eye(4))


def test_a_series_with_uneven_slices_gets_one_copy_and_a_dicom_seg(
    app, sample_scan, tmp_path, monkeypatch
):
    from types import SimpleNamespace

    import pydicom

    from AbdoSeg import AbdoSegLogic
    from AbdoSegPanels.self_test import _write_series
    from AbdoSegScene.volumes import add_volume

    paths = _write_series(sample_scan, tmp_path)
    displacements_mm = np.sin(np.linspace(0, np.pi, len(paths))) * 4
    for path, displacement_mm in zip(paths, displacements_mm, strict=True):
        dataset = pydicom.dcmread(path)
        dataset.ImagePositionPatient[2] = round(
            dataset.ImagePositionPatient[2] + displacement_mm, 3
        )
        dataset.save_as(path)
    database = SimpleNamespace(fileForInstance=lambda uid: str(paths[int(uid)]))
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    volume_node = add_volume(sample_scan, "CT")
    volume_node.SetAttribute("DICOM.instanceUIDs", " ".join(map(str, range(len(paths)))))
    add_acquisition_transform(app, volume_node, displacements_mm)
    for _ in range(2):
        AbdoSegLogic().segment(volume_node)
    assert app.scene.GetNumberOfNodesByClass("vtkMRMLScalarVolumeNode") == 2
    app.wait_until_idle()
    app.click("step3")
    app.wait_until_idle()
    app.find_widget("exportDirectory").setText(str(tmp_path))
    assert app.find_widget("dicomBox").isEnabled()
    app.find_widget("dicomBox").setChecked(True)
    app.click("exportButton")
    assert app.wait_until_idle().startswith("Exported")
    assert list(tmp_path.rglob("segmentation.dcm"))
