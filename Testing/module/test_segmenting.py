import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import Qt

from AbdoSegLib import anatomy
from Testing.module.scenes import get_nodes_by_class, get_segment_mask

pytestmark = pytest.mark.slicer


def start_segmenting(app):
    """Start a job, and return the process ID of the launcher's child."""
    app.click("sampleButton")
    app.click("segmentButton")
    app.wait_until(lambda: app.controller.jobs.foreground_job.progress_step)
    launcher = app.controller.jobs.worker.process.pid
    return int(Path(f"/proc/{launcher}/task/{launcher}/children").read_text())


def has_exited(process_id):
    try:
        return "zombie" in Path(f"/proc/{process_id}/status").read_text()
    except OSError:
        return True


def test_one_click_shows_the_organs_in_2d_and_3d(app):
    assert app.wait_until_idle().startswith("Load")
    assert not app.find_widget("segmentButton").isEnabled()
    app.click("sampleButton")
    app.click("segmentButton")
    assert app.wait_until_idle().startswith("Done")
    assert app.find_widget("organTable").rowCount() == 15
    app.select_item("lookChoice", "All solid")
    for name in ("Red", "3D"):
        pixels = app.views[name].render_pixels().astype(float)
        shades = pixels / np.linalg.norm(pixels + 1e-6, axis=-1, keepdims=True)
        cava, kidney = (
            np.argwhere(shades @ organ.color / np.linalg.norm(organ.color) > 0.9995)[:, 1]
            for organ in (anatomy.VENA_CAVA, anatomy.KIDNEY_LEFT)
        )
        assert np.median(cava) < np.median(kidney), name

    first, *_ = app.controller.session.segmentation_controller.uncertainty_peaks
    app.press_key(Qt.Key_N)
    assert "uncertain spot 1 of" in app.wait_until_idle()
    assert abs(app.views["Red"].node.GetSliceOffset() - first.position_ras[2]) < 2


def test_a_second_run_reuses_the_worker_and_preserves_corrections(app):
    from AbdoSegLib.correction.strokes import Stroke

    app.click("sampleButton")
    app.click("segmentButton")
    app.wait_until_idle()
    first, worker = app.controller.session.segmentation_controller, app.controller.jobs.worker
    first.draw(Stroke(anatomy.LESION.id, np.argwhere(first.labels.array == 7)[:9]))
    app.click("step0")
    app.click("segmentButton")
    app.wait_until_idle()
    assert app.controller.jobs.worker is worker
    assert [node.GetDisplayVisibility() for node in get_nodes_by_class(app, "Segmentation")] == [
        0,
        1,
    ]
    assert get_segment_mask(first.node, "lesion", first.volume_node).any()
    visible_names = [
        node.GetName() for node in get_nodes_by_class(app, "Model") if node.GetDisplayVisibility()
    ]
    assert len(visible_names) == len(set(visible_names)) == 15


def test_the_atlas_can_be_chosen(app, sample_case):
    app.click("sampleButton")
    app.click("segmentAdvanced")
    app.select_item("methodChoice", "Atlas (less accurate)")
    app.click("segmentButton")
    assert app.wait_until_idle().startswith("Done")
    metadata = app.controller.session.segmentation_controller.metadata
    assert metadata.provenance.method == "atlas"
    assert metadata.provenance.model != sample_case.provenance.model


def test_an_roi_drawn_with_the_mouse_limits_the_result(app):
    app.click("sampleButton")
    app.click("drawButton")
    app.click("segmentButton")
    assert "finish drawing" in app.wait_until_idle()

    for corner in ([150, 110, 0], [-20, -110, 0]):
        app.views["Red"].drag(corner)
    (roi,) = get_nodes_by_class(app, "MarkupsROI")
    app.click("segmentButton")
    app.wait_until_idle()
    assert "The crop cuts off" in app.find_widget("resultWarnings").text()
    bounds, crop = [0.0] * 6, [0.0] * 6
    get_nodes_by_class(app, "Segmentation")[0].GetRASBounds(bounds)
    roi.GetRASBounds(crop)
    assert crop[:2] == pytest.approx([-20, 150], abs=2)
    assert bounds[0] == pytest.approx(crop[0], abs=3)


def test_the_automatic_roi_can_be_resized(app):
    app.click("sampleButton")
    app.click("findButton")
    app.wait_until_idle()
    (roi,) = get_nodes_by_class(app, "MarkupsROI")
    width, view = roi.GetSize()[0], app.views["Red"]
    handle = np.add(roi.GetCenter(), [width / 2, 0, 0])
    view.render_pixels()
    view.drag(handle, handle - [50, 0, 0])
    assert roi.GetSize()[0] == pytest.approx(width - 50, abs=3)


@pytest.mark.parametrize(
    ("interrupt", "message"),
    [
        (lambda app, worker: app.click("cancelButton"), "Cancelled"),
        (lambda app, worker: app.scene.Clear(), "closed or changed"),
        (
            lambda app, worker: app.scene.RemoveNode(get_nodes_by_class(app, "ScalarVolume")[0]),
            "closed",
        ),
        (lambda app, worker: os.kill(worker, signal.SIGKILL), "stopped unexpectedly"),
    ],
    ids=["cancel", "close scene", "delete volume", "crash"],
)
def test_an_interrupted_job_reports_its_cause_and_adds_no_node(app, interrupt, message):
    worker = start_segmenting(app)
    # Suspend the worker, so that it cannot finish before the interruption.
    os.kill(worker, signal.SIGSTOP)
    interrupt(app, worker)
    assert message in app.wait_until_idle()
    if not has_exited(worker):
        os.kill(worker, signal.SIGCONT)
    app.wait_until(lambda: has_exited(worker))
    assert get_nodes_by_class(app, "Segmentation") == get_nodes_by_class(app, "Model") == []


def test_a_non_ct_volume_is_refused_with_the_cause(app, sample_labels):
    from AbdoSegScene.volumes import add_volume

    add_volume(sample_labels, "Labels")
    app.wait_until_idle()
    for button in ("findButton", "segmentButton"):
        app.click(button)
        assert "Hounsfield" in app.wait_until_idle()


def test_another_scan_never_shows_the_first_ones_result(app, segmentation_controller, sample_scan):
    from AbdoSegScene.volumes import add_volume

    app.find_widget("scanSelector").setCurrentNode(add_volume(sample_scan, "Next patient"))
    app.wait_until_idle()
    assert app.controller.current_session is None
    assert not app.find_widget("step3").isEnabled()


@pytest.mark.real_data
def test_the_walkthrough_on_a_real_scan(app, real_data, tmp_path):
    from AbdoSegLib.dataset.cases import list_cases
    from Testing.host.walkthrough import Walkthrough

    scan, labels = list_cases(real_data, "validation")[-1].read()
    Walkthrough(app, scan, labels.array, tmp_path).run()
    assert list(tmp_path.rglob("plan.html"))
