import numpy as np
import pypdfium2
import pytest

from AbdoSegLib.errors import InputError
from Testing.module.scenes import get_segment_mask

pytestmark = pytest.mark.slicer


def test_a_script_corrects_plans_and_exports(app, segmentation_controller, tmp_path):
    from AbdoSeg import AbdoSegLogic

    logic, node = AbdoSegLogic(), segmentation_controller.node
    center = logic.plan(node, "pancreas").request.target_ras
    logic.correct(node, "lesion", [center - [2, 0, 0], center + np.array([2, 0, 0])])
    lesion = get_segment_mask(node, "lesion", segmentation_controller.volume_node)
    assert segmentation_controller.scan.with_array(lesion).sample_nearest(center)
    with pytest.raises(InputError, match="out of date"):
        logic.export(node, tmp_path)

    plan = logic.plan(node, center + np.array([1, 0, 0]))
    assert np.allclose(plan.ranking.paths[0].target_ras - center, [1, 0, 0], atol=0.05)
    directory = logic.export(node, str(tmp_path), case_label="Case 7")
    assert (directory / "models" / "lesion.stl").is_file()
    # A native library may have set the C locale, whose default encoding is ASCII.
    assert "Case 7" in (directory / "plan.html").read_text(encoding="utf-8")
    assert (
        "Case 7" in pypdfium2.PdfDocument(directory / "plan.pdf")[0].get_textpage().get_text_range()
    )


def test_a_script_gets_the_cause_of_a_failure(app, segmentation_controller, tmp_path):
    from AbdoSeg import AbdoSegLogic

    logic, node = AbdoSegLogic(), segmentation_controller.node
    tetrahedron = [[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9]]
    volume_node = segmentation_controller.volume_node
    for call, message in (
        (lambda: logic.correct(node, "livre", [0, 0, 0]), "no structure 'livre'"),
        (lambda: logic.correct(node, "liver", [0, 0]), "RAS triples"),
        (lambda: logic.correct(node, "liver", tetrahedron), "one plane"),
        (lambda: logic.plan(node, [0, 0, 9000]), "outside the scan"),
        (lambda: logic.export(node, tmp_path / "missing"), "does not exist"),
        (lambda: logic.segment(volume_node, model=tmp_path / "missing.npz"), "missing.npz"),
    ):
        with pytest.raises(InputError, match=message):
            call()
