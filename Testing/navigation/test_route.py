import numpy as np
import pytest
from hypothesis import given, settings

from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.centerline import find_centerline
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.navigation.route import Route
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import CARDIA, GRID, PYLORUS, TUBES, create_tube_mask
from Testing.navigation.scoring import measure_route_coverage
from Testing.shapes import axis_orders, flips, reorient_volume


def compute_route(labels, waypoints=()):
    points, notes = find_centerline(labels, waypoints)
    return Route.from_points(points, labels), " ".join(notes)


def measure_route_distance(route, point):
    return np.linalg.norm(route.points_ras - point, axis=1).min()


def list_route_organs(route):
    inside = route.organ_ids[route.organ_ids > 0]
    return inside[np.append(True, np.diff(inside) != 0)].tolist()


@settings(max_examples=6)
@given(axis_orders, flips)
def test_the_route_is_smooth_centred_and_takes_no_short_cut(whole_gut, order, flipped):
    route, notes = compute_route(reorient_volume(Volume(whole_gut, GRID.affine), order, flipped))
    assert (notes, route.bridges, list_route_organs(route)) == ("", [], [4, 6, 8])
    assert route.points_ras[0, 2] > 128
    for point in (CARDIA, PYLORUS, *TUBES[6][1][1:4], *TUBES[8][1][1:5]):
        assert measure_route_distance(route, point) < 9, point
    steps = np.diff(route.points_ras, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    assert lengths.max() <= 2
    assert ((steps[1:] * steps[:-1]).sum(axis=1) / lengths[1:] / lengths[:-1]).min() > np.cos(
        np.radians(25)
    )


def test_a_short_gap_is_bridged_and_marked_until_accepted(scan, gut):
    gut.array[create_tube_mask([(62, -7, -45), (62, -7, -46)], 12)] = 0
    plan = make_plan(scan, Segmentation.from_ids(gut))
    ((first, last),) = plan.open_bridges
    assert np.linalg.norm(plan.route.points_ras[(first + last) // 2] - (62, -7, -45)) < 8
    assert measure_route_distance(plan.route, TUBES[8][1][4]) < 9
    assert "bridges gaps" in plan.warnings[0]
    assert (
        make_plan(scan, Segmentation.from_ids(gut), Request(bridges_accepted=True)).warnings == []
    )


def test_a_long_gap_ends_the_route_until_waypoints_lead_across(gut):
    gut.array[create_tube_mask([(65, -15, -72), (65, -15, -75), (30, -15, -87)], 18)] = 0
    route, notes = compute_route(gut)
    assert "duodenum lies beyond a gap" in notes
    assert measure_route_distance(route, TUBES[8][1][4]) > 30
    waypoints = [np.array([62.0, -15, -75]), np.array([38.0, -15, -85])]
    route, notes = compute_route(gut, waypoints)
    assert notes == ""
    assert max(measure_route_distance(route, point) for point in waypoints) < 3
    assert measure_route_distance(route, TUBES[8][1][4]) < 9
    assert route.bridges


def test_a_missed_bulb_is_not_made_up_for_by_the_duodenums_far_end(gut):
    gut.array[create_tube_mask(TUBES[8][1][:4], 14) & (gut.array == 8)] = 0
    route, notes = compute_route(gut)
    assert list_route_organs(route) == [4, 6]
    assert "duodenum cannot be reached" in notes


@pytest.mark.parametrize(("absent", "expected"), [(4, [6, 8]), (8, [4, 6]), (6, [8])])
def test_a_missing_organ_gives_a_partial_route_and_the_reason(gut, absent, expected):
    gut.array[gut.array == absent] = 0
    route, notes = compute_route(gut)
    assert list_route_organs(route) == expected
    assert "is not labelled" in notes
    if 8 in expected:
        assert np.linalg.norm(route.points_ras[-1] - TUBES[8][1][-1]) < 20


def test_no_gut_is_refused(gut):
    with pytest.raises(InputError, match="no esophagus, stomach or duodenum"):
        compute_route(gut.with_array(gut.array * (gut.array == 10)))


def test_stations_come_in_order_and_see_the_aorta_from_the_junction(scan, gut):
    plan = make_plan(
        scan, Segmentation.from_ids(gut), Request(papilla_ras=np.array([58.0, -14, -68]))
    )
    names = [station.name.split()[-1] for station in plan.stations]
    assert names == ["junction", "body", "Antrum", "bulb", "duodenum", "Papilla"]
    assert plan.stations[0].in_view == ("aorta",)
    assert plan.route.measure_from_junction(plan.stations[0].index) == 0


@pytest.mark.parametrize(
    "ends_ras", [[(90, 60, -100), (90, 60, 100)], [(0, -10, 120), (20, -15, -90)]]
)
def test_a_straight_line_outside_the_gut_scores_low(gut, ends_ras):
    assert measure_route_coverage(Route.from_points(np.array(ends_ras, float), gut)) < 0.6


@pytest.mark.real_data
def test_every_real_map_gives_a_route_in_the_gut_or_in_bridges(real_data):
    for case in list_cases(real_data, "train", "validation"):
        route, notes = compute_route(case.read()[1])
        assert measure_route_coverage(route) >= 0.95, case.name
        assert 8 in route.organ_ids or "duodenum" in notes, case.name


def test_a_missing_bulb_is_bridged_though_the_pancreas_blocks_the_straight_line(gut):
    gut.array[create_tube_mask([(30, 24, -25), PYLORUS, (60, 0, -20)], 21)] = 0
    gut.array[create_tube_mask([(36, 12, -38), (40, 8, -38)], 15) & (gut.array == 0)] = 7
    route, notes = compute_route(gut)
    assert (list_route_organs(route), notes) == ([4, 6, 8], "")
    assert len(route.bridges) == 1
