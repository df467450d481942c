from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import slicer
from pydicom.uid import generate_uid

from AbdoSegLib import anatomy
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.reading import read_scan
from Testing.dicom_series import write_series
from Testing.module.scenes import get_nodes_by_class, get_segment_mask, reopen_scene

pytestmark = pytest.mark.slicer


@pytest.fixture
def plan_controller(app, segmentation_controller):
    app.click("toPlanButton")
    app.wait_until_idle()
    app.select_item("aimChoice", "Pancreas")
    app.wait_until_idle()
    return app.controller.session.plan_controller


def get_needle_nodes(app):
    return [
        node for node in get_nodes_by_class(app, "Model") if node.GetName().startswith("Needle")
    ]


def get_view_image(app, name):
    return app.find_widget(name).pixmap().toImage()


def test_the_sliders_and_the_sites_drive_the_views(app, plan_controller):
    assert (
        app.find_widget("siteTable").rowCount()
        == len(get_needle_nodes(app))
        == len(plan_controller.plan.ranking.paths)
    )
    assert "Not known" in app.find_widget("siteLimits").text()
    app.click_row("siteTable", 1)
    assert (
        app.find_widget("routeSlider").value() == plan_controller.plan.ranking.paths[1].route_index
    )
    for slider in map(app.find_widget, ("routeSlider", "turnSlider")):
        app.wait_until_idle()
        fan, inside = get_view_image(app, "fanView"), get_view_image(app, "insideView")
        slider.setValue(slider.value() // 2 + 25)
        app.wait_until_idle()
        assert get_view_image(app, "fanView") != fan
        assert get_view_image(app, "insideView") != inside


def test_changed_labels_make_the_plan_stale_until_it_is_updated(
    app, segmentation_controller, plan_controller, tmp_path
):
    segmentation_controller.draw(
        Stroke(anatomy.OTHER_ARTERY.id, np.argwhere(segmentation_controller.labels.array == 7)[:9])
    )
    app.wait_until_idle()
    assert "out of date" in app.find_widget("planWarnings").text()
    assert get_needle_nodes(app) == []
    app.click("step3")
    app.find_widget("exportDirectory").setText(str(tmp_path))
    app.click("exportButton")
    assert "out of date" in app.wait_until_idle()

    app.click("step2")
    app.click("updateButton")
    app.wait_until_idle()
    assert not plan_controller.is_stale
    assert get_needle_nodes(app)


def test_an_edited_route_and_the_marks_survive_saving(
    app, segmentation_controller, plan_controller, tmp_path
):
    (curve,) = get_nodes_by_class(app, "MarkupsCurve")
    index = curve.GetNumberOfControlPoints() // 2
    moved = np.add(curve.GetNthControlPointPositionWorld(index), [0, 0, 9])
    curve.SetNthControlPointPositionWorld(index, *moved)
    curve.InvokeEvent(curve.PointEndInteractionEvent)
    app.wait_until_idle()
    app.click("planAdvanced")
    app.click("papillaButton")
    papilla = plan_controller.plan.route.points_ras[-40]
    app.views["Red"].node.JumpSliceByOffsetting(*papilla)
    app.views["Red"].drag(papilla)
    app.wait_until_idle()
    before = plan_controller.plan

    reopened = reopen_scene(app, tmp_path).plan_controller
    assert not reopened.is_stale
    assert np.linalg.norm(reopened.plan.route.points_ras - moved, axis=1).min() < 1
    assert "Papilla" in [station.name for station in reopened.plan.stations]
    assert np.allclose(reopened.plan.request.target_ras, before.request.target_ras, atol=0.01)
    assert len(get_needle_nodes(app)) == len(before.ranking.paths)


def test_a_bridge_stays_marked_until_it_is_accepted(app, segmentation_controller):
    esophagus = get_segment_mask(
        segmentation_controller.node, "esophagus", segmentation_controller.volume_node
    ).astype(np.uint8)
    middle = int(np.argwhere(esophagus)[:, 0].mean())
    esophagus[middle - 2 : middle + 2] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        esophagus, segmentation_controller.node, "esophagus", segmentation_controller.volume_node
    )
    app.click("toPlanButton")
    app.wait_until_idle()
    assert "bridges" in app.find_widget("planWarnings").text()
    app.click("acceptButton")
    app.wait_until_idle()
    assert not app.find_widget("planWarnings").isVisible()


def test_dicom_seg_is_exported_only_when_asked(app, sample_scan, tmp_path, monkeypatch):
    from AbdoSegScene.volumes import add_volume

    uids = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}
    write_series(sample_scan, series := tmp_path / "series", **uids)
    files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in series.iterdir()}
    database = SimpleNamespace(fileForInstance=files.get)
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    add_volume(read_scan(series), "CT").SetAttribute("DICOM.instanceUIDs", " ".join(files))
    app.wait_until_idle()
    app.click("segmentButton")
    app.wait_until_idle()
    app.click("step3")
    app.find_widget("exportDirectory").setText(str(tmp_path))
    for count in (0, 1):
        app.click("exportButton")
        assert app.wait_until_idle().startswith("Exported")
        assert len(list(tmp_path.rglob("segmentation.dcm"))) == count
        app.find_widget("dicomBox").setChecked(True)
