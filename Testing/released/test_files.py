import json

import numpy as np
import pytest

from AbdoSegLib.cli.main import main
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.methods.atlas.store import load_atlas
from AbdoSegLib.navigation.plan_file import read_plan
from AbdoSegLib.navigation.scopes import read_scopes
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.segmentation import read_segmentation
from Testing.released import LABELS_PATH, RELEASED_DIRECTORY, RELEASES, SCAN_PATH

DIRECTORY_0_2 = RELEASED_DIRECTORY / "0.2.0"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("file_name", ["labels.nii.gz", "segmentation.seg.nrrd"])
def test_results_have_the_structures_and_volumes_of_their_report(release, file_name):
    results_directory = RELEASED_DIRECTORY / release / "results"
    expected = json.loads((results_directory / "report.json").read_bytes())["structures"]
    segmentation = read_segmentation(results_directory / file_name, read_scan(SCAN_PATH).grid)
    labels = segmentation.labels
    assert {structure.name for structure in segmentation.structures} == set(expected)
    for structure in segmentation.structures:
        volume_ml = np.count_nonzero(labels.array == structure.id) * labels.grid.voxel_ml
        assert structure.id == expected[structure.name]["id"]
        assert volume_ml == pytest.approx(expected[structure.name]["volume_ml"], abs=0.06)


def test_an_atlas_segments_its_own_subject():
    atlas = load_atlas(DIRECTORY_0_2 / "atlas.npz")
    assert (atlas.name, len(atlas.subjects), len(atlas.structures)) == ("atlas-3", 3, 13)
    result = segment(read_scan(SCAN_PATH), Options(atlas=DIRECTORY_0_2 / "atlas.npz"))
    is_liver = read_labels(LABELS_PATH).array == 5
    assert np.mean(result.labels.array[is_liver] == 5) > 0.85


def test_a_plan_keeps_its_route_stations_and_needle_paths():
    path = DIRECTORY_0_2 / "plan" / "plan.json"
    plan, expected = read_plan(path), json.loads(path.read_bytes())
    assert plan.request.target_ras.tolist() == expected["target_ras"]
    assert plan.request.scope.name == expected["scope"]["name"]
    assert plan.route.points_ras.tolist() == expected["route"]["points_ras"]
    assert [station.name for station in plan.stations] == [s["name"] for s in expected["stations"]]
    assert len(plan.ranking.paths) == 5
    for actual, stored in zip(plan.ranking.paths, expected["needle_paths"], strict=True):
        assert actual.entry_ras.tolist() == stored["entry_ras"]
        for key in ("wall", "length_mm", "clearance_mm"):
            assert getattr(actual, key) == stored[key]
        assert plan.get_display_name(actual.nearest_obstacle) == stored["nearest_obstacle"]


def test_scope_presets_keep_their_values():
    path = DIRECTORY_0_2 / "scopes.json"
    expected = json.loads(path.read_bytes())["scopes"]
    for scope, stored in zip(read_scopes(path), expected, strict=True):
        for key in ("name", "kind", "sector_deg", "depth_mm", "reach_mm"):
            assert getattr(scope, key) == stored[key]
        assert list(scope.needle_angles_deg) == stored["needle_angles_deg"]


@pytest.mark.parametrize("release", RELEASES)
def test_results_can_be_exported(release, tmp_path):
    labels_path = RELEASED_DIRECTORY / release / "results" / "labels.nii.gz"
    assert main(["export", str(labels_path), "-o", str(tmp_path), "--format", "stl"]) == 0
    assert len(list(tmp_path.rglob("*.stl"))) == 13
