import json

import numpy as np
import pytest

from AbdoSegLib.anatomy import AORTA, STOMACH
from AbdoSegLib.errors import InputError
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.rendering.plan_meshes import compute_reach_colors
from AbdoSegLib.navigation.rendering.ultrasound import OVERLAY_COLOR, draw_ultrasound
from AbdoSegLib.navigation.rendering.virtual_endoscopy import VirtualEndoscopyRenderer
from AbdoSegLib.navigation.scopes import DEFAULT_SCOPES_PATH, read_scopes
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import TARGET


@pytest.fixture
def plan(scan, gut):
    return make_plan(scan, Segmentation.from_ids(gut), Request(TARGET))


def find_pixels(image, color):
    return np.argwhere((np.asarray(image) == color).all(axis=2))


def test_the_probe_touches_the_wall_at_every_turn(plan, gut):
    index = plan.stations[1].index
    for turn in range(-180, 180, 30):
        pose = Pose.from_route(plan.route, index, turn, gut)
        assert (
            gut.sample_nearest(pose.contact_ras)
            != STOMACH.id
            == gut.sample_nearest(pose.contact_ras - pose.facing)
        )
        assert (
            plan.route.compute_turn_angle(index, pose.facing) == pytest.approx(turn) or turn == -180
        )


def test_from_the_esophagus_a_linear_scope_sees_the_aorta_lengthwise_and_a_radial_one_across(
    plan, scan, gut
):
    linear, _, radial, _ = read_scopes()
    turn = plan.route.compute_turn_angle(15, np.array([10, -50, 0]))
    pose, segmentation = Pose.from_route(plan.route, 15, turn, gut), Segmentation.from_ids(gut)
    height, width = np.ptp(
        find_pixels(draw_ultrasound(scan, segmentation, pose, linear, 352), AORTA.color), axis=0
    )
    # Two pixels to the millimetre.
    assert height == pytest.approx(2 * 18, abs=8)
    assert width > 3 * height
    height, width = np.ptp(
        find_pixels(draw_ultrasound(scan, segmentation, pose, radial, 352), AORTA.color), axis=0
    )
    assert height == pytest.approx(width, rel=0.2)


def test_a_clockwise_turn_while_heading_down_moves_from_the_back_to_the_patients_left(plan):
    # Seen from above with the front at the top, the back is at 6 o'clock and the left at 9.
    assert plan.route.compute_facing(10, 0) == pytest.approx([0, -1, 0], abs=0.2)
    assert plan.route.compute_facing(10, 90) == pytest.approx([-1, 0, 0], abs=0.2)


def test_the_needle_is_drawn_at_its_length_from_its_own_pose(plan, scan, gut):
    path = plan.ranking.paths[0]
    pose = Pose.from_needle(plan.route, path.route_index, path.entry_ras, TARGET)
    image = draw_ultrasound(scan, Segmentation.from_ids(gut), pose, plan.request.scope, 352, path)
    assert np.linalg.norm(np.ptp(find_pixels(image, OVERLAY_COLOR), axis=0)) == pytest.approx(
        2 * path.length_mm, abs=4
    )


def test_the_inside_view_is_darkest_where_the_lumen_goes_on(plan, gut):
    image = np.asarray(
        VirtualEndoscopyRenderer.from_labels(gut, plan.route).draw(plan.route, 8, 0, 100)
    )[..., 0]
    assert image[45:55, 45:55].mean() < 0.6 * image[45:55, 10:20].mean()


def test_only_wall_with_an_open_way_is_tinted(plan, gut):
    mesh = Segmentation.from_ids(gut).build_meshes()[STOMACH]
    is_tinted = (compute_reach_colors(plan, STOMACH, mesh) != STOMACH.color).any(axis=1)
    toward = TARGET - mesh.points[is_tinted]
    assert 0.05 < is_tinted.mean() < 0.5
    assert np.linalg.norm(toward, axis=1).max() < 64
    assert ((toward * mesh.compute_point_normals()[is_tinted]).sum(axis=1) > 0).mean() > 0.8


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file["scopes"][0].pop("depth_mm"), "lack 'depth_mm'"),
        (lambda file: file["scopes"][0].update(reach_mm=600), "reach_mm"),
        (lambda file: file["scopes"][0].update(kind="convex"), "linear or radial"),
        (lambda file: file.update(format_version=2), "newer AbdoSeg"),
        (lambda file: file.update(scopes=[]), "cannot be used"),
    ],
)
def test_edited_presets_that_cannot_be_right_are_refused_by_name(tmp_path, change, cause):
    change(file := json.loads(DEFAULT_SCOPES_PATH.read_bytes()))
    (tmp_path / "mine.json").write_text(json.dumps(file), encoding="utf-8-sig")
    with pytest.raises(InputError, match=rf"mine\.json.*{cause}"):
        read_scopes(tmp_path / "mine.json")
