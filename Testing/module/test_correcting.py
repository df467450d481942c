import numpy as np
import pytest
import slicer
from PySide6.QtCore import Qt
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.imaging.volume import make_affine
from AbdoSegLib.segmentation.layers import flatten_layers
from Testing.module.scenes import (
    get_model_points,
    get_models,
    get_nodes_by_class,
    get_segment_mask,
    reopen_scene,
)

pytestmark = pytest.mark.slicer


def find_center(segmentation_controller, structure):
    points = segmentation_controller.surfaces.meshes[structure].points
    return segmentation_controller.find_point_in(structure, np.median(points, axis=0))


def draw_stroke(app, key, structure, center, offset=(8, 0, 0)):
    from AbdoSegScene.views import jump_to

    jump_to(center)
    app.select_item("structureChoice", structure.display_name)
    app.press_key(Qt.Key_Escape)
    app.press_key(key)
    app.views["Red"].drag(center - offset, center, center + offset)
    app.wait_until_idle()


def read_node_labels(segmentation_controller):
    """The flattened labels, from the masks that other modules read."""
    layers = [
        np.uint8(structure.id)
        * get_segment_mask(
            segmentation_controller.node, segment_id, segmentation_controller.volume_node
        )
        for segment_id, structure in segmentation_controller.segments.items()
    ]
    return flatten_layers(layers, tuple(segmentation_controller.segments.values()))


@pytest.mark.parametrize("degrees", [0, 35])
def test_a_stroke_in_any_view_creates_a_structure_and_rebuilds_only_what_it_changed(
    app, segmentation_controller, degrees
):
    center, view = find_center(segmentation_controller, anatomy.PANCREAS), app.views["Red"]
    axes = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
    view.node.GetSliceToRAS().DeepCopy(make_affine(axes, center).ravel().tolist())
    view.node.UpdateMatrices()
    kidney = get_models(app)["Right kidney"]
    initial_surface = kidney.GetPolyData()
    draw_stroke(app, Qt.Key_A, anatomy.LESION, center, 8 * axes[:, 0])
    view.node.SetOrientation("Axial")

    labels = segmentation_controller.scan.with_array(read_node_labels(segmentation_controller))
    assert set(labels.sample_nearest(center + np.outer([-7, 0, 7], axes[:, 0]))) == {
        anatomy.LESION.id
    }
    assert np.array_equal(labels.array, segmentation_controller.labels.array)
    assert np.linalg.norm(get_model_points(app, "Lesion") - center, axis=1).min() < 15
    assert kidney.GetPolyData() is initial_surface


def test_undo_redo_and_delete_are_exact_and_survive_saving(
    app, segmentation_controller, sample_labels, tmp_path
):
    spleen = find_center(segmentation_controller, anatomy.SPLEEN)
    draw_stroke(app, Qt.Key_X, anatomy.SPLEEN, spleen)
    after_spleen_stroke = read_node_labels(segmentation_controller)
    assert segmentation_controller.labels.sample_nearest(spleen) == 0
    app.press_key(Qt.Key_Z)
    assert np.array_equal(read_node_labels(segmentation_controller), sample_labels.array)

    draw_stroke(app, Qt.Key_A, anatomy.LESION, find_center(segmentation_controller, anatomy.LIVER))
    draw_stroke(app, Qt.Key_X, anatomy.SPLEEN, spleen)
    after_both_strokes = read_node_labels(segmentation_controller)
    app.click("undoButton")
    app.wait_until_idle()
    app.click("redoButton")
    app.wait_until_idle()

    segmentation_controller = reopen_scene(app, tmp_path).segmentation_controller
    assert np.array_equal(read_node_labels(segmentation_controller), after_both_strokes)
    app.click_row("strokeList", 0)
    app.click("deleteButton")
    app.wait_until_idle()
    assert np.array_equal(read_node_labels(segmentation_controller), after_spleen_stroke)
    assert "Lesion" not in get_models(app)


def test_the_brush_shows_its_outline_and_escape_discards_the_stroke(
    app, segmentation_controller, sample_labels
):
    view = app.views["Red"]
    initial_pixels = view.render_pixels()
    app.click("addButton")
    app.press_key(Qt.Key_BracketRight)
    assert app.find_widget("brushSize").value() == 4
    view.drag([0, 0, 0], [30, 0, 0], release=False)
    assert (view.render_pixels() != initial_pixels).any(axis=-1).sum() > 60
    app.press_key(Qt.Key_Escape)
    view.release([30, 0, 0])
    view.drag([0, 0, 0], [30, 0, 0])
    assert np.array_equal(segmentation_controller.labels.array, sample_labels.array)


def test_surfaces_and_strokes_follow_edits_from_other_modules(app, segmentation_controller):
    node, volume_node = segmentation_controller.node, segmentation_controller.volume_node
    spleen, height = (
        get_segment_mask(node, "spleen", volume_node),
        find_center(segmentation_controller, anatomy.SPLEEN)[2],
    )
    voxels = np.argwhere(spleen)
    spleen[tuple(voxels[segmentation_controller.scan.grid.to_ras(voxels)[:, 2] > height].T)] = False
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        spleen.astype(np.uint8), node, "spleen", volume_node
    )
    node.GetSegmentation().RemoveSegment("aorta")
    app.wait_until_idle()
    assert get_model_points(app, "Spleen")[:, 2].max() == pytest.approx(height, abs=3)
    assert "Aorta" not in get_models(app)

    above = find_center(segmentation_controller, anatomy.SPLEEN) * [1, 1, 0] + [0, 0, height + 6]
    draw_stroke(app, Qt.Key_A, anatomy.SPLEEN, above)
    assert get_model_points(app, "Spleen")[:, 2].max() > height + 5
    assert np.array_equal(
        read_node_labels(segmentation_controller), segmentation_controller.labels.array
    )


def test_the_table_jumps_to_an_organ_and_hides_it(app, segmentation_controller):
    app.click_row("organTable", 2)
    offsets = [app.views[name].node.GetSliceToRAS() for name in ("Yellow", "Green", "Red")]
    intersection = [matrix.GetElement(axis, 3) for axis, matrix in enumerate(offsets)]
    assert (
        segmentation_controller.labels.sample_nearest(np.array(intersection))
        == anatomy.GALLBLADDER.id
    )
    app.click_row("organTable", 2, x=10)
    hidden = [
        node.GetName()
        for node in get_nodes_by_class(app, "Model")
        if not node.GetDisplayVisibility()
    ]
    assert hidden == ["Gallbladder (Imported)"]


def test_deleting_the_segmentation_leaves_none_of_its_nodes(app, segmentation_controller):
    app.scene.RemoveNode(segmentation_controller.node)
    app.wait_until_idle()
    assert get_nodes_by_class(app, "Model") == []
    assert not app.scene.GetSubjectHierarchyNode().GetItemByName("Imported in 3D")
    assert app.find_widget("segmentButton").isVisible()


def test_a_corrected_case_is_saved_for_training(app, segmentation_controller, tmp_path):
    draw_stroke(app, Qt.Key_X, anatomy.SPLEEN, find_center(segmentation_controller, anatomy.SPLEEN))
    app.click("step3")
    app.click("exportAdvanced")
    app.find_widget("trainingDirectory").setText(str(tmp_path))
    app.click("trainingButton")
    assert app.wait_until_idle().startswith("Added")
    (case,) = list_cases(tmp_path, "train")
    assert np.array_equal(case.read()[1].array, read_node_labels(segmentation_controller))
