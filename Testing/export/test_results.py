import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import vtk
from PIL import Image
from vtkmodules.util.numpy_support import vtk_to_numpy

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError
from AbdoSegLib.export import results
from AbdoSegLib.export.formats.stl import create_header
from AbdoSegLib.export.reports.preview import PANEL_SIZE
from AbdoSegLib.surfaces.extraction import Surfaces
from AbdoSegLib.surfaces.mesh import Mesh
from Testing import mesh_checks


@pytest.fixture(scope="module")
def directory(tmp_path_factory, sample_scan, sample_case):
    directory = tmp_path_factory.mktemp("results") / "new" / "out"
    results.write_results(sample_scan, sample_case, directory)
    return directory


def read_contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_meshes_labels_and_report_agree_when_read_by_other_libraries(directory):
    image = nibabel.load(directory / "labels.nii.gz")
    report = json.loads((directory / "report.json").read_text())
    for structure in anatomy.PAPER_STRUCTURES:
        reader = vtk.vtkSTLReader()
        reader.SetFileName(str(directory / "meshes" / f"{structure.name}.stl"))
        reader.Update()
        surface = reader.GetOutput()
        lps = Mesh(
            vtk_to_numpy(surface.GetPoints().GetData()),
            vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3),
        )
        voxels = np.argwhere(np.asarray(image.dataobj) == structure.id)
        volume_ml = len(voxels) * np.prod(image.header.get_zooms()) / 1000
        assert mesh_checks.is_closed_oriented_manifold(lps)
        assert mesh_checks.compute_signed_volume_ml(lps) == pytest.approx(volume_ml, rel=0.03)
        assert report["structures"][structure.name]["volume_ml"] == pytest.approx(
            volume_ml, abs=0.06
        )
        corners = lps.points[lps.triangles].astype(float)
        center = np.average(corners.sum(axis=1) / 4, axis=0, weights=np.linalg.det(corners))
        expected = nibabel.affines.apply_affine(image.affine, voxels).mean(axis=0)
        assert np.allclose(center * [-1, -1, 1], expected, atol=0.7)


def test_the_preview_shows_the_patients_right_on_the_left(directory):
    picture = np.asarray(Image.open(directory / "preview.png")).astype(float)

    def column(panel, structure):
        shades = panel / np.linalg.norm(panel + 1e-6, axis=-1, keepdims=True)
        alike = shades @ structure.color / np.linalg.norm(structure.color) > 0.9995
        return np.median(np.argwhere(alike)[:, 1])

    for panel in (
        picture[:PANEL_SIZE, :PANEL_SIZE],
        picture[PANEL_SIZE:, PANEL_SIZE : 2 * PANEL_SIZE],
    ):
        assert (
            column(panel, anatomy.VENA_CAVA)
            < column(panel, anatomy.AORTA)
            < column(panel, anatomy.SPLEEN)
        )


def test_colours_are_distinct():
    colors = np.array([structure.color for structure in anatomy.ORGANS])
    assert np.sort(np.linalg.norm(colors[:, None] - colors, axis=-1))[:, 1].min() > 55


def test_earlier_results_are_not_overwritten_unasked(directory, sample_scan, sample_case):
    before = read_contents(directory)
    with pytest.raises(InputError, match="already exists"):
        results.write_results(sample_scan, sample_case, directory)
    assert read_contents(directory) == before


def test_overwriting_removes_stale_meshes_and_keeps_the_users_files(
    tmp_path, sample_scan, sample_case
):
    (tmp_path / "meshes").mkdir()
    (stale_path := tmp_path / "meshes" / "gallbladder.stl").write_bytes(create_header(stale_path))
    for name in ("meshes/lesion.stl", "notes.txt"):
        (tmp_path / name).write_text("earlier")
    labels = sample_case.labels
    aorta = Surfaces(labels.with_array(labels.array * (labels.array == anatomy.AORTA.id)))
    results.write_results(
        sample_scan, replace(sample_case, surfaces=aorta), tmp_path, overwrite=True
    )
    assert {path.name for path in tmp_path.glob("meshes/*")} == {"aorta.stl", "lesion.stl"}
    assert (tmp_path / "notes.txt").read_text() == "earlier"


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(28, "No space left"), InputError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_write_changes_nothing(
    directory, sample_scan, sample_case, monkeypatch, failure, expected_error
):
    def fail(mesh, path):
        path.write_bytes(b"half")
        raise failure

    before = read_contents(directory)
    monkeypatch.setattr(results, "write_stl", fail)
    with pytest.raises(expected_error):
        results.write_results(sample_scan, sample_case, directory, overwrite=True)
    assert read_contents(directory) == before
