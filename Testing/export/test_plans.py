import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import trimesh
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOLegacy import vtkPolyDataReader

from AbdoSegLib.anatomy import create_custom_structure
from AbdoSegLib.cli.main import main
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.sample import SAMPLE_CT
from AbdoSegLib.navigation.plan_file import parse_plan, plan_to_dict, read_plan
from AbdoSegLib.segmentation import Segmentation, write_segmentation
from Testing.released import RELEASED_DIRECTORY

MARKUP_TEXT = '<script>alert("x")</script> & $title'


@pytest.fixture(scope="module")
def plan_directory(tmp_path_factory, sample_labels):
    plan_directory = tmp_path_factory.mktemp("Placeholder Patient")
    labels = sample_labels.with_array(sample_labels.array.copy())
    pancreas = np.argwhere(labels.array == 7)
    z, y, x = pancreas[np.linalg.norm(pancreas - pancreas.mean(axis=0), axis=1).argmin()]
    labels.array[z - 1 : z + 2, y - 1 : y + 2, x - 1 : x + 2] = 19
    labels.array[z + 4, y, x] = 20
    table = (
        *Segmentation.from_ids(labels).structures[:-1],
        create_custom_structure(20, MARKUP_TEXT),
    )
    write_segmentation(Segmentation(labels, table), plan_directory / "labels.seg.nrrd")
    command = [
        "plan",
        SAMPLE_CT,
        plan_directory / "labels.seg.nrrd",
        "-o",
        plan_directory,
        "--target-in",
        "Lesion",
    ]
    assert main([*map(str, command), "--label", MARKUP_TEXT]) == 0
    return plan_directory


def test_the_json_has_the_agreed_keys_and_reads_back_the_same(plan_directory):
    stored = json.loads((plan_directory / "plan.json").read_text())
    assert np.linalg.norm(np.diff(stored["route"]["points_ras"], axis=0), axis=1).max() <= 2
    best = stored["needle_paths"][0]
    assert best["target_ras"] == stored["target_ras"]
    assert isinstance(best["clearance_mm"], int)
    assert "lesion" in best["passes_through"]
    assert best["checked"]
    assert best["unknown"]
    del stored["probe_to_ras"]
    assert json.loads(json.dumps(plan_to_dict(read_plan(plan_directory / "plan.json")))) == stored


def test_the_probe_poses_are_rigid_and_contain_their_needles(plan_directory):
    stored = json.loads((plan_directory / "plan.json").read_text())
    poses = {key: np.array(matrices) for key, matrices in stored["probe_to_ras"].items()}
    for matrix in (*poses["stations"], *poses["needle_paths"]):
        assert matrix[:3, :3].T @ matrix[:3, :3] == pytest.approx(np.eye(3), abs=1e-4)
        assert np.linalg.det(matrix) == pytest.approx(1, abs=1e-4)
    for matrix, station in zip(poses["stations"], stored["stations"], strict=True):
        x, y, z, _ = np.linalg.solve(matrix, [*station["position_ras"], 1])
        assert (x, z) == pytest.approx((0, 0), abs=0.01)
        assert y <= 0.01
    for matrix, path in zip(poses["needle_paths"], stored["needle_paths"], strict=True):
        x, y, z, _ = np.linalg.solve(matrix, [*path["target_ras"], 1])
        assert matrix[:3, 3] == pytest.approx(path["entry_ras"], abs=0.01)
        assert x == pytest.approx(0, abs=0.01)
        assert np.degrees(np.arctan2(y, z)) == pytest.approx(path["angle_deg"], abs=1)


def test_the_route_is_one_vtk_polyline_in_lps(plan_directory):
    reader = vtkPolyDataReader()
    reader.SetFileName(str(plan_directory / "route.vtk"))
    reader.Update()
    route, expected = reader.GetOutput(), read_plan(plan_directory / "plan.json").route.points_ras
    assert "SPACE=LPS" in reader.GetHeader()
    assert route.GetNumberOfLines() == 1
    points = vtk_to_numpy(route.GetCell(0).GetPoints().GetData())
    assert points * [-1, -1, 1] == pytest.approx(expected, abs=0.01)


def test_a_plan_of_format_1_is_migrated_whole_and_is_stale(tmp_path, capsys):
    path = RELEASED_DIRECTORY / "0.2.0" / "plan" / "plan.json"
    expected, migrated = json.loads(path.read_bytes()), plan_to_dict(read_plan(path))
    actual = json.loads(json.dumps(plan_to_dict(parse_plan(json.dumps(migrated), "plan.json"))))
    assert (actual["format_version"], actual["planner_version"]) == (3, 1)
    for key in ("route", "target_ras", "reachable_wall_ras"):
        assert actual[key] == expected[key]
    assert actual["stations"][0]["in_view"][:2] == ["liver", "spleen"]
    assert actual["needle_paths"][0] == expected["needle_paths"][0] | {
        "nearest_obstacle": "inferior_vena_cava",
        "passes_through": {"duodenum": 3, "pancreas": 15},
        "vessel_clearance_mm": None,
        "nearest_vessel": None,
        "cautions": [],
        "tied": False,
        "part": "",
        "side": "",
        "flags": {},
        "notes": [],
        "lesion_run_mm": None,
    }
    labels_path = RELEASED_DIRECTORY / "0.2.0" / "results" / "labels.nii.gz"
    command = ["export", labels_path, "-o", tmp_path, "--format", "stl", "--plan", path]
    assert main(list(map(str, command))) == 2
    assert "another version of the planner" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1}', "damaged"),
        ('{"format_version": 4}', "newer"),
    ],
)
def test_a_bad_plan_is_refused_by_name(text, cause):
    with pytest.raises(InputError, match=f"mine.json is .*{cause}"):
        parse_plan(text, "mine.json")


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_keeps_text_as_text_and_calls_nothing_safe(plan_directory):
    page = ParsedPage((plan_directory / "plan.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert page.text.count(MARKUP_TEXT) >= 3
    assert len(page.urls) == 1 + 3 + 5 + 2 * len(
        read_plan(plan_directory / "plan.json").ranking.paths
    )
    assert all(url.startswith("data:image/") for url in page.urls)
    assert not re.search(r"\bsafe", page.text, re.IGNORECASE)
    assert not any(b"Placeholder" in path.read_bytes() for path in plan_directory.glob("plan.*"))


def test_the_route_and_needles_are_exported_in_place_and_only_with_their_labels(
    plan_directory, tmp_path, sample_labels
):
    def export(labels):
        command = [
            "export",
            labels,
            "-o",
            tmp_path,
            "--format",
            "stl",
            "--plan",
            plan_directory / "plan.json",
        ]
        return main(list(map(str, command)))

    moved = sample_labels.with_array(np.roll(sample_labels.array, 15, axis=2))
    write_segmentation(Segmentation.from_ids(moved), tmp_path / "other.seg.nrrd")
    assert export(tmp_path / "other.seg.nrrd") == 2
    assert export(plan_directory / "labels.seg.nrrd") == 0
    path = read_plan(plan_directory / "plan.json").ranking.paths[0]
    middle = (path.entry_ras + path.target_ras) / 2 * [-1, -1, 1]
    assert trimesh.load(tmp_path / "needle_1.stl").center_mass == pytest.approx(middle, abs=0.1)
    assert trimesh.load(tmp_path / "route.stl").is_watertight


@pytest.mark.slicer
def test_the_markups_open_in_slicer_in_place(plan_directory, application):
    import slicer

    application.scene.Clear()
    slicer.modules.markups.logic().LoadMarkups(str(plan_directory / "plan.mrk.json"))
    plan = read_plan(plan_directory / "plan.json")
    needle = slicer.util.arrayFromMarkupsControlPoints(
        application.scene.GetFirstNodeByName("Needle 1")
    )
    assert needle[0] == pytest.approx(plan.ranking.paths[0].entry_ras, abs=0.01)
    curve = application.scene.GetFirstNodeByClass("vtkMRMLMarkupsCurveNode")
    assert curve.GetCurveLengthWorld() == pytest.approx(plan.route.length_mm, rel=0.02)


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        (["--procedure", "drainage"], 0, "Wall to wall"),
        (["--procedure", "ercp"], 0, "proposed"),
        (["--duct", 0, 0, 0], 2, "--duct has no effect on biopsy"),
    ],
)
def test_the_command_plans_each_procedure(
    plan_directory, tmp_path, capsys, options, status, expected
):
    command = ["plan", SAMPLE_CT, plan_directory / "labels.seg.nrrd", "-o", tmp_path, *options]
    assert main(list(map(str, command))) == status
    assert expected in "".join(capsys.readouterr())
