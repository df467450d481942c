import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.models import export_models
from AbdoSegLib.export.plans import write_plan
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.gut_parts import Part, find_route_parts
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.navigation.plan_file import parse_plan, plan_to_dict
from AbdoSegLib.navigation.procedures.biopsy import SEEDING_NOTE
from AbdoSegLib.navigation.stations import find_station_at
from AbdoSegLib.navigation.stents import read_stents
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.quality.uncertainty import UncertaintyPeak
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import GRID, TARGET, create_tube_mask
from Testing.navigation.test_needles import (
    add_structure,
    assert_paths_avoid,
    create_ball,
    create_crossing_tube,
    plan_target,
)

HEAD, TAIL = np.array([36.0, -8, -48]), np.array([-40.0, -22, 5])
CAVITY_CENTER = np.array([-52.0, -28, 18])
DUCT = np.array([[25.0, -28, 10], [35, -26, -25], [55, -13, -58]])


def plan_procedure(scan, gut, procedure, **request_fields):
    segmentation = Segmentation(gut, anatomy.KNOWN_STRUCTURES)
    return make_plan(scan, segmentation, Request(procedure=procedure, **request_fields))


def assert_round_trip(plan):
    text = json.dumps(plan_to_dict(plan))
    assert json.dumps(plan_to_dict(parse_plan(text, "plan.json"))) == text


@pytest.fixture
def pancreas(scan, gut):
    add_structure(scan, gut, create_tube_mask([HEAD, TARGET, TAIL], 11), anatomy.PANCREAS.id, 80)


@pytest.fixture
def collection(scan, gut):
    return add_structure(scan, gut, create_ball(CAVITY_CENTER, 21), anatomy.COLLECTION.id, 10)


@pytest.mark.usefixtures("pancreas")
@pytest.mark.parametrize("angles_deg", [(0, 0, 180), (20, 170, 75)])
def test_a_rotated_patient_gets_the_same_route_stations_and_sites(scan, gut, angles_deg):
    expected = plan_target(scan, gut, HEAD)
    rotation = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    affine = make_affine(rotation, [5, -9, 30]) @ GRID.affine
    segmentation = Segmentation.from_ids(Volume(gut.array, affine))
    segmentation = replace(segmentation, metadata=SegmentationMetadata(patient_rotation=rotation))
    actual = plan_target(Volume(scan.array, affine), segmentation, rotation @ HEAD + [5, -9, 30])
    assert actual.route.length_mm == pytest.approx(expected.route.length_mm, abs=5)
    for station, expected_station in zip(actual.stations, expected.stations, strict=True):
        assert station.name == expected_station.name
        assert station.index == pytest.approx(expected_station.index, abs=4)
    assert actual.route.normals[0] == pytest.approx(rotation @ expected.route.normals[0], abs=0.1)
    best, expected_best = actual.ranking.paths[0], expected.ranking.paths[0]
    assert (best.part, best.side) == (expected_best.part, expected_best.side)
    assert_round_trip(actual)


def test_the_parts_of_the_gut_follow_its_bends(scan, gut):
    route = plan_target(scan, gut, None).route
    parts = find_route_parts(route)
    for point, part in [
        ((-50, 15, 20), Part.BODY),
        ((10, 28, -32), Part.ANTRUM),
        ((46, 14, -20), Part.BULB),
        ((63, -8, -50), Part.SECOND),
        ((20, -15, -90), Part.THIRD),
    ]:
        assert parts[np.linalg.norm(route.points_ras - point, axis=1).argmin()] == part


@pytest.mark.usefixtures("pancreas")
def test_the_head_is_sampled_from_the_duodenum_and_the_tail_from_the_stomach(scan, gut):
    head_path = plan_target(scan, gut, HEAD + np.array([-8, 4, 6])).ranking.paths[0]
    assert (head_path.wall, head_path.notes) == ("duodenum", ())
    plan = plan_target(scan, gut, TAIL)
    path = plan.ranking.paths[0]
    assert (path.part, path.side, path.notes) == (Part.BODY, "posterior wall", (SEEDING_NOTE,))
    assert "cm from the incisors (estimate); " in formatting.describe_site(plan, path)["Scope"]
    station = plan.stations[find_station_at(plan.route, plan.stations, path.route_index)]
    assert (station.name, station.landmarks) == ("Gastric body", ["pancreas"])


def test_a_long_run_in_the_lesion_is_preferred_and_stated(scan, gut):
    paths = plan_target(scan, gut).ranking.paths
    direction = (paths[-1].entry_ras - TARGET) / paths[-1].length_mm
    add_structure(scan, gut, create_tube_mask([TARGET, TARGET + 20 * direction], 5), 19, 40)
    best = plan_target(scan, gut).ranking.paths[0]
    assert best.lesion_run_mm == best.passes_through["lesion"] >= 18
    assert np.linalg.norm(best.entry_ras - paths[0].entry_ras) > 5


def test_flags_near_a_path_and_the_model_reach_the_report(scan, gut, tmp_path):
    vein, spleen = anatomy.PORTAL_VEIN, anatomy.SPLEEN
    add_structure(scan, gut, create_ball(TARGET + np.array([10, 0, 0]), 4), vein.id, 200)
    add_structure(scan, gut, create_ball(np.array([80.0, 40, 80]), 9), spleen.id, 90)
    metadata = SegmentationMetadata(
        Provenance("densevnet", "Site model 7", "cpu", 0),
        predicted_structures=(vein, spleen, anatomy.STOMACH),
        uncertain=frozenset({vein.id, spleen.id}),
        uncertainty_peaks=(UncertaintyPeak(anatomy.STOMACH.id, TARGET, 0.9),),
    )
    segmentation = replace(Segmentation.from_ids(gut), metadata=metadata)
    plan = plan_target(scan, segmentation)
    expected = {vein.name: ("uncertain",), "stomach": ("uncertain beside this path",)}
    assert plan.ranking.paths[0].flags == expected
    write_plan(scan, segmentation, plan, tmp_path)
    page = (tmp_path / "plan.html").read_text(encoding="utf-8")
    for text in ("Portal and splenic vein: uncertain", "Site model 7", " ml, uncertain"):
        assert text in page


def test_needles_are_not_exported_with_meshes_that_they_would_cross(scan, gut, tmp_path):
    plan = plan_target(scan, gut)
    export_models(Segmentation.from_ids(gut).build_meshes(), tmp_path / "a", "glb", plan=plan)
    add_structure(scan, gut, create_crossing_tube(plan.ranking.paths[0], 3), 14, 200)
    meshes = Segmentation.from_ids(gut).build_meshes()
    with pytest.raises(InputError, match="needle 1 enters Portal"):
        export_models(meshes, tmp_path / "b", "glb", plan=plan)
    assert not (tmp_path / "b").exists()


def test_drainage_measures_the_cavity_and_names_the_stents_that_fit(scan, gut, collection):
    plan = plan_procedure(scan, gut, "drainage")
    for path in plan.ranking.paths:
        assert Volume(collection, GRID.affine).sample_nearest(path.target_ras)
        assert path.drainage.wall_distance_mm <= 10
    fit = plan.ranking.paths[0].drainage
    assert (fit.wall_distance_mm, fit.depth_mm, fit.diameter_mm) == pytest.approx(
        (4, 41, 40), abs=3
    )
    assert "15 x 10 mm" in fit.stents
    assert plan_to_dict(plan)["needle_paths"][0]["wall_distance_mm"] == fit.wall_distance_mm
    assert_round_trip(plan)
    stents = tuple(replace(stent, min_depth_mm=60) for stent in read_stents())
    path = plan_procedure(scan, gut, "drainage", stents=stents).ranking.paths[0]
    assert "no stent in the table fits" in path.cautions


@pytest.mark.usefixtures("collection")
@pytest.mark.parametrize(("label_value", "intensity_hu"), [(14, 200), (0, 200), (5, 90)])
def test_drainage_avoids_vessels_and_liver_between_the_walls(scan, gut, label_value, intensity_hu):
    path = plan_procedure(scan, gut, "drainage").ranking.paths[0]
    mask = create_ball(0.75 * path.entry_ras + 0.25 * path.target_ras, 4.5)
    mask = add_structure(scan, gut, mask, label_value, intensity_hu)
    assert_paths_avoid(plan_procedure(scan, gut, "drainage"), mask, 1)


def test_drainage_avoids_a_pseudoaneurysm_inside_the_collection(scan, gut, collection):
    path = plan_procedure(scan, gut, "drainage").ranking.paths[0]
    mask = create_ball(path.target_ras, 5) & collection
    scan.array[mask] = 210
    assert_paths_avoid(plan_procedure(scan, gut, "drainage"), mask, 2)


def test_drainage_says_why_there_is_no_site(scan, gut):
    def get_reason(**request_fields):
        return plan_procedure(scan, gut, "drainage", **request_fields).ranking.reason

    assert "No collection or gallbladder" in get_reason()
    add_structure(scan, gut, create_ball(np.array([-50.0, -40, 20]), 12), 3, 10)
    distance_mm = int(get_reason().split("between the walls is ")[1].split()[0])
    assert distance_mm == pytest.approx(21, abs=3)
    assert "not in a collection" in get_reason(target_ras=TARGET)


def test_the_gallbladder_is_drained_from_the_bulb_though_the_second_part_is_as_near(scan, gut):
    mask = create_tube_mask([(66, 28, -12), (88, 4, -25), (88, -8, -55)], 14)
    add_structure(scan, gut, mask, anatomy.GALLBLADDER.id, 10)
    paths = plan_procedure(scan, gut, "drainage").ranking.paths
    assert {path.part for path in paths} <= {Part.BULB, Part.ANTRUM}
    assert paths


def test_an_edited_stent_table_is_read_or_refused_by_row(tmp_path):
    path, header = tmp_path / "mine.csv", "Name;saddle_length_mm;flange_diameter_mm;min_depth_mm\n"
    path.write_text(header + "Long; 15;24,5;35\n\n", encoding="utf-8-sig")
    assert read_stents(path)[0].flange_diameter_mm == 24.5
    for row in ("Long;15;;35", "Long;15;nan;35"):
        path.write_text(header + row)
        with pytest.raises(InputError, match="row 'Long'"):
            read_stents(path)


@pytest.mark.usefixtures("pancreas")
def test_ercp_proposes_the_papilla_and_ends_the_route_there(scan, gut):
    plan = plan_procedure(scan, gut, "ercp")
    assert plan.scope.kind == "duodenoscope"
    assert plan.papilla.is_proposed
    assert "proposal" in plan.warnings[0]
    assert formatting.describe_ercp(plan)["Papilla"].endswith(f"{Part.SECOND}, medial wall")
    assert np.linalg.norm(plan.route.points_ras[-1] - plan.papilla.position_ras) < 20
    assert plan.ercp.stent_ras is None


def test_a_papilla_mark_is_snapped_to_the_wall_or_refused(scan, gut):
    papilla = plan_procedure(scan, gut, "ercp", papilla_ras=np.array([47.0, -9, -55])).papilla
    assert not papilla.is_proposed
    assert papilla.position_ras == pytest.approx([55, -9, -53], abs=2.5)
    with pytest.raises(InputError, match=r"marked \d\d mm from the duodenum"):
        plan_procedure(scan, gut, "biopsy", papilla_ras=np.array([20.0, -30, -40]))


@pytest.mark.parametrize("input_kind", ["one point", "two points", "stroke"])
def test_a_dilated_duct_is_traced_and_its_stricture_found(scan, gut, input_kind):
    add_structure(scan, gut, create_tube_mask(DUCT, 18), 0, 90)
    mask = create_tube_mask(DUCT, 6) & ~create_ball(DUCT[1], 8) | create_tube_mask(DUCT, 2.6)
    add_structure(scan, gut, mask, 0, 10)
    points_ras = {"one point": DUCT[:1] + 1, "two points": DUCT[1::-1], "stroke": []}[input_kind]
    if input_kind == "stroke":
        gut.array[create_tube_mask(DUCT[:2], 2)] = anatomy.BILE_DUCT.id
    plan = plan_procedure(scan, gut, "ercp", papilla_ras=DUCT[2], duct_points_ras=tuple(points_ras))
    duct = plan.ercp.duct
    assert duct.distances_mm[-1] > 60
    assert duct.diameters_mm.max() == pytest.approx(12, abs=1.5)
    assert duct.diameters_mm[duct.narrowest_index] <= 6
    assert np.linalg.norm(duct.points_ras[duct.narrowest_index] - DUCT[1]) < 8
    assert plan.ercp.duct_angle_deg == pytest.approx(45, abs=15)
    assert_round_trip(plan)


def test_the_c_arm_turns_to_lay_out_a_duct_that_runs_forward(scan, gut, tmp_path):
    ends_ras = np.array([[30.0, 25, -62], [55, -10, -58]])
    add_structure(scan, gut, create_tube_mask(ends_ras, 14), 0, 90)
    add_structure(scan, gut, create_tube_mask(ends_ras, 5), 0, 10)
    request = Request(papilla_ras=ends_ras[1], procedure="ercp", duct_points_ras=(ends_ras[0],))
    plan = make_plan(scan, segmentation := Segmentation.from_ids(gut), request)
    # The duct points left and forward, so a detector on the right sees it from the side.
    assert plan.ercp.oblique_deg <= -25
    write_plan(scan, segmentation, plan, tmp_path)
    assert "RAO" in (tmp_path / "plan.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="not bile"):
        make_plan(scan, segmentation, replace(request, duct_points_ras=(TARGET,)))


def test_a_stent_in_place_is_mentioned(scan, gut):
    add_structure(scan, gut, create_tube_mask(DUCT, 2.5), 0, 1500)
    plan = plan_procedure(
        scan.with_array(scan.array.clip(-125, 275)), gut, "ercp", papilla_ras=DUCT[2]
    )
    assert "stent seems to be in place" in plan.warnings[0]


def test_a_plan_of_format_2_opens_as_a_biopsy(scan, gut):
    plan = plan_target(scan, gut)
    stored = plan_to_dict(plan) | {"format_version": 2}
    for key in ("procedure", "patient_rotation", "stents", "duct_points_ras", "papilla", "ercp"):
        del stored[key]
    for key in ("part", "side", "flags", "notes", "lesion_run_mm"):
        for path in stored["needle_paths"]:
            del path[key]
    migrated = parse_plan(json.dumps(stored), "plan.json")
    assert migrated.request.procedure == "biopsy"
    assert migrated.find_stale_reason(Segmentation.from_ids(gut), scan) is None
    assert formatting.format_site_name(1, migrated.ranking.paths[0]).startswith("1. Stomach")
