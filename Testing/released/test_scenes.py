import json

import numpy as np
import pytest

from Testing.module.conftest import app  # noqa: F401
from Testing.module.scenes import get_segment_mask
from Testing.released import RELEASED_DIRECTORY, RELEASES

pytestmark = pytest.mark.slicer


@pytest.fixture
def open_scene(app):  # noqa: F811
    def open_release(release):
        assert app.scene.ReadFromMRB(str(RELEASED_DIRECTORY / release / "scene.mrb"))
        app.wait_until_idle()
        expected = json.loads((RELEASED_DIRECTORY / release / "scene.json").read_bytes())
        return app.controller.session, expected

    return open_release


@pytest.mark.parametrize("release", RELEASES)
def test_a_scene_keeps_every_segment(open_scene, release):
    result, expected = open_scene(release)
    segmentation_controller = result.segmentation_controller
    for name, voxel_count in expected["voxel_counts"].items():
        assert (
            np.count_nonzero(
                get_segment_mask(
                    segmentation_controller.node, name, segmentation_controller.volume_node
                )
            )
            == voxel_count
        )
    assert {s.name for s in segmentation_controller.surfaces.meshes} == set(
        expected["voxel_counts"]
    )


def test_a_scene_keeps_its_plan_and_its_strokes(open_scene):
    result, expected = open_scene("0.2.0")
    plan, segmentation_controller = result.plan_controller.plan, result.segmentation_controller
    assert plan.request.target_ras.tolist() == expected["target_ras"]
    assert len(plan.ranking.paths) == expected["path_count"]
    assert len(plan.route.points_ras) == expected["route_point_count"]
    assert sum(step.stroke is not None for step in segmentation_controller.corrector.steps) == 2
    assert get_segment_mask(
        segmentation_controller.node, "lesion", segmentation_controller.volume_node
    ).any()
    segmentation_controller.undo()
    segmentation_controller.undo()
    assert not (segmentation_controller.labels.array == 19).any()
