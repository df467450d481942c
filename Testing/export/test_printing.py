from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pytest
import trimesh
from scipy import spatial

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.export.printing.channel import separate_loops
from AbdoSegLib.export.printing.hollow_body import build_hollow_body
from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.navigation.route import STEP_MM, resample_polyline
from AbdoSegLib.segmentation import Segmentation, write_segmentation
from AbdoSegLib.surfaces.walls import extract_largest_shell
from Testing.shapes import compute_voxel_positions

GRID = Grid.create_axis_aligned([10, 0, 0], (64, 24, 56), (2.5, 2.5, 2.5))
PANCREAS_CENTER = (55, 15, 30)
# The esophagus is narrow, the pylorus has a gap, and the duodenum ends against the stomach.
TUBES = {
    anatomy.ESOPHAGUS: (5, [(-25, 0, 75), (-25, 0, 40)]),
    anatomy.DUODENUM: (7, [(44, 0, 0), (60, 0, -20), (45, 0, -55), (-15, 0, -55), (-25, 0, -15)]),
    anatomy.STOMACH: (18, [(-25, 0, 25), (-25, 0, 0), (12, 0, 0)]),
    anatomy.PANCREAS: (10, [PANCREAS_CENTER, PANCREAS_CENTER]),
}


@pytest.fixture(scope="module")
def segmentation():
    labels, positions = np.zeros(GRID.shape, np.uint8), compute_voxel_positions(GRID)
    for structure, (radius_mm, points) in TUBES.items():
        tree = spatial.KDTree(resample_polyline(np.array(points, float), 1))
        labels[tree.query(positions, distance_upper_bound=radius_mm)[0] < radius_mm] = structure.id
    return Segmentation.from_ids(Volume(labels, GRID.affine))


@pytest.fixture(scope="module")
def body(segmentation):
    return build_hollow_body(segmentation, wall_thickness_mm=2.5)


@pytest.fixture
def run_export(segmentation, tmp_path):
    write_segmentation(segmentation, path := tmp_path / "labels.seg.nrrd")
    return lambda options: main(["export", str(path), "-o", str(tmp_path), *options.split()])


def read_3mf(path):
    """Return the mesh and the colour of each part that the build item refers to, by name."""
    with ZipFile(path) as archive:
        (relationship,) = ElementTree.fromstring(archive.read("_rels/.rels"))
        model = ElementTree.fromstring(archive.read(relationship.get("Target").lstrip("/")))
    assert model.get("unit") == "millimeter"
    objects = {element.get("id"): element for element in model.findall(".//{*}object")}
    (item,) = model.find("{*}build")
    parts = {}
    for component in objects[item.get("objectid")].find("{*}components"):
        part = objects[component.get("objectid")]
        vertices, triangles = ([list(e.attrib.values()) for e in group] for group in part[0])
        color = model.find(".//{*}basematerials")[int(part.get("pindex"))].get("displaycolor")
        mesh = trimesh.Trimesh(np.array(vertices, float), np.array(triangles, int))
        parts[part.get("name")] = mesh, tuple(bytes.fromhex(color[1:]))
    return parts


def test_the_body_is_one_watertight_shell_with_an_even_wall(body):
    mesh = trimesh.Trimesh(body.mesh.points, body.mesh.triangles)
    assert mesh.is_volume
    assert mesh.body_count == 1
    inner = extract_largest_shell(body.lumen)
    samples, _ = trimesh.sample.sample_surface(
        trimesh.Trimesh(inner.points, inner.triangles), 300_000, seed=0
    )
    points = body.mesh.points[::20]
    is_off_rim = spatial.distance.cdist(points, body.axis_ras[[0, -1]]).min(axis=1) > 13
    distances_mm, _ = spatial.KDTree(samples).query(points[is_off_rim])
    assert np.percentile(distances_mm[distances_mm > 1], [1, 99]) == pytest.approx(2.5, abs=0.2)


def test_the_scope_passes_from_one_opening_to_the_other(body):
    axis = body.axis_ras
    extended = np.vstack([axis[0] + 8 * (axis[0] - axis[1]), axis, 9 * axis[-1] - 8 * axis[-2]])
    assert spatial.KDTree(body.mesh.points).query(resample_polyline(extended, 1))[0].min() > 7.5


def test_touching_loops_give_no_shortcut(body):
    lumen = extract_largest_shell(body.lumen)
    assert trimesh.Trimesh(lumen.points, lumen.triangles).euler_number == 2


def test_widened_and_bridged_spans_are_reported(body):
    spans = {(change.kind, change.organ_names[0]): change for change in body.modifications}
    assert spans["widened", "esophagus"].amount_mm == pytest.approx(8 + 2.5 - 5, abs=2)
    assert spans["bridged", "stomach"].amount_mm == pytest.approx(7, abs=4)


def test_parallel_loops_are_displaced_apart():
    corners = np.array([(0, 0, 0), (0, 0, 90), (12, 0, 90), (12, 0, 0)], float)
    points = separate_loops(resample_polyline(corners, STEP_MM), 20)
    assert spatial.distance.cdist(points[:45], points[-45:]).min() > 19.7


@pytest.mark.parametrize(
    ("options", "file_name", "expected_names"),
    [
        ("--hollow --wall-thickness 3", "gi_tract.3mf", {"gi_tract", "pancreas"}),
        ("", "organs.3mf", {structure.name for structure in TUBES}),
    ],
)
def test_3mf_has_named_coloured_parts_in_lps(
    run_export, tmp_path, options, file_name, expected_names
):
    assert run_export(f"--format 3mf {options}") == 0
    parts = read_3mf(tmp_path / file_name)
    assert set(parts) == expected_names
    assert all(mesh.is_volume for mesh, _ in parts.values())
    pancreas, color = parts["pancreas"]
    assert color == anatomy.PANCREAS.color
    assert pancreas.center_mass * [-1, -1, 1] == pytest.approx(PANCREAS_CENTER, abs=1)


def test_the_command_writes_an_stl_and_does_not_overwrite_it(run_export, tmp_path, capfd):
    assert run_export("--format stl --hollow --wall-thickness 3 --scope-diameter 10") == 0
    assert "3 mm thick, and the lumen is about 11 mm" in capfd.readouterr().out
    assert trimesh.load_mesh(tmp_path / "gi_tract.stl").is_volume
    assert run_export("--format stl --hollow") == 2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--format glb --hollow", "stl or 3mf"),
        ("--format stl --wall-thickness 2", "without --hollow"),
        ("--format stl --hollow --wall-thickness 0", "from 1.5 to 5 mm"),
        ("--format stl --hollow --scope-diameter 40", "from 5 to 20 mm"),
        ("--format stl --hollow --triangles 5000", "--triangles"),
    ],
)
def test_invalid_options_are_refused(run_export, capfd, options, expected_message):
    assert run_export(options) == 2
    assert expected_message in capfd.readouterr().err
