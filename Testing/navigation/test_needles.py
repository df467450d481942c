from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.morphology import dilate_once
from AbdoSegLib.navigation.plan import Request, find_target_in, make_plan
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import GRID, TARGET, create_tube_mask
from Testing.shapes import triples

VEIN = anatomy.PORTAL_VEIN


def plan_target(scan, labels, target_ras=TARGET, **request_fields):
    segmentation = labels if isinstance(labels, Segmentation) else Segmentation.from_ids(labels)
    return make_plan(scan, segmentation, Request(target_ras, **request_fields))


def sample_path(path):
    return np.linspace(path.entry_ras, path.target_ras, 500)


def create_ball(center_ras, radius_mm):
    return create_tube_mask([center_ras, center_ras + 0.01], radius_mm)


def measure_distance(path, mask):
    """To the nearest voxel centre."""
    points_ras = GRID.to_ras(np.argwhere(mask))
    return np.linalg.norm(sample_path(path)[::5, None] - points_ras, axis=2).min()


def assert_paths_avoid(plan, mask, margin_mm=0):
    assert plan.ranking.paths
    for path in plan.ranking.paths:
        assert not Volume(mask, GRID.affine).sample_nearest(sample_path(path)).any()
        assert measure_distance(path, mask) >= max(path.clearance_mm, margin_mm)


def add_structure(scan, gut, mask, label_value, intensity_hu):
    mask = mask & ~np.isin(gut.array, (4, 6, 8))
    gut.array[mask], scan.array[mask] = label_value, intensity_hu
    return mask


def create_crossing_tube(path, radius_mm, half_length_mm=25):
    """A tube at right angles through the middle of `path`."""
    middle = (path.entry_ras + path.target_ras) / 2
    offset = np.cross(path.target_ras - path.entry_ras, [0, 0, 1])
    offset *= half_length_mm / np.linalg.norm(offset)
    return create_tube_mask([middle - offset, middle + offset], radius_mm)


@pytest.fixture
def best_path(scan, gut):
    return plan_target(scan, gut).ranking.paths[0]


@pytest.mark.parametrize("connectivity", [1, 3])
def test_dilation_equals_scipys(connectivity):
    mask = np.random.default_rng(0).random((7, 8, 9)) < 0.03
    expected = ndimage.binary_dilation(mask, ndimage.generate_binary_structure(3, connectivity))
    assert np.array_equal(dilate_once(mask, diagonally=connectivity == 3), expected)


def test_sites_are_distinct_on_the_wall_and_within_reach(scan, gut):
    paths = plan_target(scan, gut).ranking.paths
    assert len(paths) == 5
    depth = gut.with_array(ndimage.distance_transform_edt(np.isin(gut.array, (6, 8)), GRID.spacing))
    for path in paths:
        assert 0 < depth.sample_nearest(path.entry_ras) <= 2.5
        assert path.length_mm == round(np.linalg.norm(path.entry_ras - TARGET)) <= 60
        assert sum(path.passes_through.values()) == pytest.approx(path.length_mm, abs=2)
    assert min(np.linalg.norm(a.entry_ras - b.entry_ras) for a, b in combinations(paths, 2)) >= 15


@settings(max_examples=10)
@given(triples(-12, 12), triples(-1, 1))
def test_no_path_crosses_a_thin_label_and_clearance_is_never_overstated(whole_gut, offset, tilt):
    gut = Volume(whole_gut.copy(), GRID.affine)
    middle = np.add(TARGET, [-8, 18, 0]) + offset * [1, 0.3, 1]
    half = 40 * np.add(tilt, [1.1, 0, 0])
    gut.array[create_tube_mask([middle + half, middle - half], 1.8) & (gut.array == 0)] = 20
    gut.array[tuple(np.rint(GRID.to_index(TARGET)).astype(int))] = 19
    scan = gut.with_array(np.where(np.isin(gut.array, (0, 20)), -90, 60))
    assert_paths_avoid(plan_target(scan, gut), np.isin(gut.array, (10, 20)))


@pytest.mark.parametrize("is_clipped", [False, True])
@pytest.mark.parametrize(
    ("intensity_hu", "name"),
    [(40, "unlabelled tissue"), (200, "enhancing vessel"), (-900, "gas"), (900, "bone")],
)
def test_unlabelled_obstacles_are_avoided_and_named(
    scan, gut, best_path, intensity_hu, name, is_clipped
):
    def plan_on_scan():
        return plan_target(scan.with_array(scan.array.clip(-125, 275)) if is_clipped else scan, gut)

    mask = add_structure(scan, gut, create_crossing_tube(best_path, 5, 6), 0, intensity_hu)
    assert_paths_avoid(plan_on_scan(), mask, 2 if name == "enhancing vessel" else 0)
    add_structure(scan, gut, create_ball(TARGET, 20) & ~create_ball(TARGET, 8), 0, intensity_hu)
    ranking = plan_on_scan().ranking
    assert not ranking.paths
    assert name in ranking.reason


def test_vessels_are_kept_at_2_mm_and_get_a_caution_under_5(scan, gut):
    side = np.array([7, 0, 0])
    mask = add_structure(
        scan, gut, create_tube_mask([TARGET + side, TARGET + 4 * side], 3), VEIN.id, 200
    )
    plan = plan_target(scan, gut)
    assert_paths_avoid(plan, mask, 2)
    for path in plan.ranking.paths:
        assert path.nearest_vessel == VEIN.name
        assert 2 <= path.vessel_clearance_mm < 5
        assert VEIN.display_name in path.cautions[0]
    ranking = plan_target(scan, gut, TARGET + 0.45 * side).ranking
    assert not ranking.paths
    assert VEIN.display_name in ranking.reason


def test_a_bright_vessel_inside_the_pancreas_label_is_avoided(scan, gut, best_path):
    add_structure(scan, gut, create_ball(TARGET, 32), anatomy.PANCREAS.id, 90)
    mask = add_structure(scan, gut, create_crossing_tube(best_path, 4), anatomy.PANCREAS.id, 170)
    assert_paths_avoid(plan_target(scan, gut), mask, 2)


def test_a_faint_vein_is_continued_across_a_gap_in_its_label(scan, gut, best_path):
    add_structure(scan, gut, create_ball(TARGET, 32), anatomy.PANCREAS.id, 90)
    mask = add_structure(scan, gut, create_crossing_tube(best_path, 3, 40), VEIN.id, 105)
    gut.array[mask & create_crossing_tube(best_path, 4, 14)] = anatomy.PANCREAS.id
    plan = plan_target(scan, gut)
    assert_paths_avoid(plan, mask)
    assert "continue" in plan.checked[-1]


@pytest.mark.parametrize("structure", [VEIN, anatomy.GALLBLADDER])
def test_an_uncertain_structure_without_a_label_is_avoided(scan, gut, best_path, structure):
    mask = create_crossing_tube(best_path, 4)
    probabilities = {structure.id: gut.with_array(mask * np.uint8(100))}
    metadata = SegmentationMetadata(
        predicted_structures=(structure,),
        uncertain=frozenset({structure.id}),
        probabilities=probabilities,
    )
    segmentation = replace(Segmentation.from_ids(gut), metadata=metadata)
    assert_paths_avoid(plan_target(scan, segmentation), mask, 1)


def test_a_lesion_does_not_hide_the_vein_that_it_overlaps(scan, gut, best_path):
    mask = add_structure(scan, gut, create_crossing_tube(best_path, 3), VEIN.id, -90)
    lesion = gut.with_array(create_ball(TARGET, 22) * np.uint8(anatomy.LESION.id))
    structures = (*Segmentation.from_ids(gut).structures, anatomy.LESION)
    segmentation = Segmentation.from_layers([gut, lesion], structures)
    assert_paths_avoid(plan_target(scan, segmentation), mask, 2)
    target_ras = find_target_in(segmentation, anatomy.LESION)
    assert segmentation.get_structures_at(target_ras) == (anatomy.LESION,)


def test_an_unlabelled_mass_is_crossed_unless_it_is_tubular_or_enhances_like_blood(scan, gut):
    fat_hu = scan.array.copy()
    add_structure(scan, gut, create_ball(TARGET, 13), 0, 50)
    assert plan_target(scan, gut).ranking.paths[0].passes_through["unlabelled mass"] > 10
    add_structure(scan, gut, create_ball(TARGET, 13), 0, 190)
    assert "as bright as blood" in plan_target(scan, gut).ranking.reason
    scan.array[...] = fat_hu
    add_structure(
        scan, gut, create_tube_mask(TARGET + np.array([[-40, 0, 0], [40, 0, 0]]), 5), 0, 50
    )
    assert "tubular" in plan_target(scan, gut).ranking.reason


def test_only_the_targets_organ_and_the_liver_are_crossed(scan, gut):
    shell = add_structure(scan, gut, create_ball(TARGET, 16) & ~create_ball(TARGET, 8), 7, 90)
    assert "Pancreas" in plan_target(scan, gut).ranking.reason
    gut.array[shell] = anatomy.LIVER.id
    assert "liver" in plan_target(scan, gut).ranking.paths[0].passes_through
    add_structure(scan, gut, create_ball(TARGET, 16), anatomy.SPLEEN.id, 90)
    add_structure(scan, gut, create_ball(TARGET, 6), anatomy.LESION.id, 40)
    assert "Spleen" in plan_target(scan, gut).ranking.paths[0].cautions[0]


def test_a_path_around_the_liver_ranks_above_one_through_it(scan, gut, best_path):
    add_structure(scan, gut, create_crossing_tube(best_path, 5, 6), anatomy.LIVER.id, 90)
    assert "liver" not in plan_target(scan, gut).ranking.paths[0].passes_through


def test_a_cavity_is_entered_at_its_target_but_not_on_the_way_to_a_lesion(scan, gut):
    add_structure(scan, gut, create_ball(TARGET, 12), anatomy.GALLBLADDER.id, 10)
    assert "gallbladder" in plan_target(scan, gut).ranking.paths[0].passes_through
    gut.array[create_ball(TARGET, 5)] = anatomy.LESION.id
    assert "blocked by: Gallbladder" in plan_target(scan, gut).ranking.reason


def test_no_path_runs_along_the_duct_that_holds_the_target(scan, gut, best_path):
    add_structure(
        scan, gut, create_tube_mask([TARGET, best_path.entry_ras], 4), anatomy.BILE_DUCT.id, 10
    )
    paths = plan_target(scan, gut).ranking.paths
    assert paths
    assert all(path.passes_through["bile_duct"] <= 11 for path in paths)


def test_an_invalid_target_gets_the_reason(scan, gut):
    def get_reason(*target_ras, **request_fields):
        return plan_target(scan, gut, np.array(target_ras, float), **request_fields).ranking.reason

    assert "over 60 mm" in get_reason(90, -50, 90)
    assert "in the stomach itself" in get_reason(-50, 15, 20)
    assert "in a vessel (Aorta)" in get_reason(10, -60, -70)
    assert "over 10 mm" in get_reason(*TARGET, scope=replace(Request().scope, reach_mm=10))
    with pytest.raises(InputError, match="target lies outside the scan"):
        get_reason(0, 0, 900)


def test_a_plan_says_what_it_could_not_know(scan, gut):
    unknown = " ".join(plan_target(scan, gut).unknown)
    assert VEIN.display_name in unknown
    assert "unenhanced" not in unknown
    scan.array[gut.array == 10] = 45
    plan = plan_target(scan, gut)
    assert "unenhanced" in plan.unknown[0]
    assert "unenhanced" in plan.ranking.paths[0].cautions[0]
    clipped_scan = scan.with_array(scan.array.clip(-125, 275))
    assert "clipped" in " ".join(plan_target(clipped_scan, gut).unknown)


def test_a_structure_is_listed_as_avoided_only_as_far_as_it_is_labelled(scan, gut):
    gut.array[create_ball(np.array([70.0, -40, 70]), 6)] = VEIN.id
    gut.array[create_ball(np.array([70.0, 40, 70]), 9)] = anatomy.COLON.id
    plan = plan_target(scan, Segmentation(gut, anatomy.KNOWN_STRUCTURES))
    checked, unknown = " ".join(plan.checked), " ".join(plan.unknown)
    assert (VEIN.display_name in checked, VEIN.display_name in unknown) == (False, True)
    assert ("Colon" in checked, "colon" in unknown.lower()) == (True, False)
    assert ("Spleen" in checked, "Spleen" in unknown) == (False, True)


def test_only_sites_within_the_scopes_angles_and_insertion_limit_are_offered(scan, gut):
    default_scope = Request().scope
    scope = replace(default_scope, needle_angles_deg=(30, 40), angle_allowance_deg=25)
    paths = plan_target(scan, gut, scope=scope).ranking.paths
    assert all(5 <= path.angle_deg <= 65 for path in paths)
    assert any(path.angle_deg > 41 for path in paths)
    assert all("needle angles" in path.cautions[0] for path in paths if path.angle_deg > 41)

    distal_target_ras = np.array([0.0, -30, -100])
    scope = replace(default_scope, insertion_limit_mm=400)
    assert plan_target(scan, gut, distal_target_ras, scope=scope).ranking.paths
    scope = replace(default_scope, insertion_limit_mm=30)
    assert (
        "insertion limit" in plan_target(scan, gut, distal_target_ras, scope=scope).ranking.reason
    )


def test_a_radial_scope_gets_stations_and_no_paths(scan, gut):
    plan = plan_target(scan, gut, scope=replace(Request().scope, kind="radial"))
    assert plan.stations
    assert not plan.ranking.paths
    assert "no needle" in plan.ranking.reason


@settings(max_examples=5)
@given(triples(-0.57, 0.57))
def test_moving_the_target_by_1_mm_keeps_the_first_site_or_a_tied_one(whole_gut, offset):
    gut = Volume(whole_gut, GRID.affine)
    scan = gut.with_array(np.where(whole_gut > 0, 60, -90))
    paths = plan_target(scan, gut).ranking.paths
    first = plan_target(scan, gut, TARGET + offset).ranking.paths[0]
    assert any(
        path.wall == first.wall and np.linalg.norm(path.entry_ras - first.entry_ras) < 15
        for path in paths
        if path is paths[0] or path.is_tied
    )
