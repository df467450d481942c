import nibabel
import numpy as np
import pydicom
import pytest
import trimesh

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.export.dicom_seg import export_dicom_seg
from AbdoSegLib.export.formats.stl import UNNAMED_HEADER, create_header
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.sample import SAMPLE_LABELS
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.tubes import create_tube
from Testing.dicom_series import PATIENT, join_frames, write_series
from Testing.mesh_checks import compute_signed_volume_ml, is_closed_oriented_manifold
from Testing.shapes import crop_slices, reorient_volume

ORGANS = (anatomy.SPLEEN, anatomy.GALLBLADDER, anatomy.ESOPHAGUS, anatomy.KIDNEY_LEFT)
# Each format's coordinates from RAS millimetres.
FROM_RAS = {
    "stl": np.diag([-1, -1, 1]),
    "obj": np.diag([-1, -1, 1]),
    "glb": np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]) / 1000,
}


def reference(organ):
    image = nibabel.load(SAMPLE_LABELS)
    voxels = np.argwhere(np.asarray(image.dataobj) == organ.id)
    volume_mm3 = len(voxels) * abs(np.linalg.det(image.affine))
    return nibabel.affines.apply_affine(image.affine, voxels).mean(axis=0), volume_mm3


def read_back(folder, kind):
    if kind == "stl":
        return {path.stem: trimesh.load(path) for path in folder.glob("*.stl")}
    return dict(trimesh.load(folder / f"organs.{kind}").geometry)


def export(folder, kind, *options):
    return main(["export", str(SAMPLE_LABELS), "-o", str(folder), "--format", kind, *options])


@pytest.mark.parametrize("kind", FROM_RAS)
def test_each_format_has_the_right_place_handedness_volume_and_colour(tmp_path, kind):
    assert export(tmp_path, kind) == 0
    meshes = read_back(tmp_path, kind)
    assert len(meshes) == 13
    scale = abs(FROM_RAS[kind]).max()
    for organ in ORGANS:
        center, volume = reference(organ)
        mesh = meshes[organ.name]
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(volume * scale**3, rel=0.03)
        assert mesh.center_mass == pytest.approx(FROM_RAS[kind] @ center, abs=1.5 * scale)
        if kind == "obj":
            assert mesh.visual.material.diffuse[:3] == pytest.approx(organ.color, abs=1)
        if kind == "glb":
            shown = 255 * (mesh.visual.material.baseColorFactor[:3] / 255) ** (1 / 2.2)
            assert shown == pytest.approx(organ.color, abs=6)
    assert export(tmp_path, kind) == 2


def test_a_budget_is_kept_with_closed_meshes_and_a_true_error(tmp_path, capfd):
    assert (
        export(tmp_path / "full", "stl")
        == export(tmp_path / "few", "stl", "--triangles", "6000")
        == 0
    )
    full, few = (read_back(tmp_path / name, "stl") for name in ("full", "few"))
    assert 5000 < sum(len(mesh.faces) for mesh in few.values()) <= 6000
    assert all(mesh.is_watertight and mesh.is_winding_consistent for mesh in few.values())
    (line,) = (
        own for own in capfd.readouterr().out.splitlines() if "spleen" in own and "most" in own
    )
    _, distances, _ = trimesh.proximity.closest_point_naive(
        few["spleen"], full["spleen"].vertices[::20]
    )
    assert (
        distances.max() - 0.05 <= float(line.split("most ")[1].split()[0]) < 2.5 * distances.max()
    )
    assert export(tmp_path / "none", "stl", "--triangles", "100") == 2


def test_overwriting_leaves_no_model_of_an_earlier_case(tmp_path):
    (tmp_path / "needle_3.stl").write_bytes(UNNAMED_HEADER)
    for name in ("lesion.stl", "my_own.stl"):
        (tmp_path / name).write_bytes(create_header(tmp_path / "lesion.stl"))
    assert export(tmp_path, "stl", "--overwrite") == 0
    assert [(tmp_path / f"{name}.stl").exists() for name in ("needle_3", "lesion", "my_own")] == [
        0,
        0,
        1,
    ]


def test_a_tube_is_closed_and_faces_outward():
    angles = np.linspace(0, 3, 30)
    mesh = create_tube(np.column_stack([20 * np.cos(angles), 20 * np.sin(angles), 0 * angles]), 2)
    assert is_closed_oriented_manifold(Mesh(mesh.points, mesh.triangles))
    assert compute_signed_volume_ml(mesh) == pytest.approx(np.pi * 4 * 60 / 1000, rel=0.1)


def positions_in(segmentation, number):
    """The RAS points of a segment's voxels, from the file's own tags alone."""
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([down, across]) * np.reshape(
        shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1)
    )
    name = "SegmentIdentificationSequence"
    frames = zip(
        segmentation.pixel_array, segmentation.PerFrameFunctionalGroupsSequence, strict=True
    )
    points = [
        np.argwhere(pixels) @ steps + np.array(frame.PlanePositionSequence[0].ImagePositionPatient)
        for pixels, frame in frames
        if frame.get(name, shared.get(name))[0].ReferencedSegmentNumber == number
    ]
    return np.concatenate(points) * [-1, -1, 1]


def test_a_dicom_seg_refers_to_its_series_with_codes_in_place(
    tmp_path, sample_scan, sample_labels, capfd
):
    uids = {key: pydicom.uid.generate_uid() for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    uids |= {"SpecificCharacterSet": "ISO_IR 100", "StudyID": "Müller"}
    sources = write_series(
        reorient_volume(sample_scan, [0, 1, 2], (True, False, True)), tmp_path / "ct", **uids
    )
    assert export(tmp_path, "dicom-seg", "--ct", str(tmp_path / "ct")) == 0
    assert PATIENT not in "".join(capfd.readouterr())

    file, source = pydicom.dcmread(tmp_path / "segmentation.dcm"), pydicom.dcmread(sources[0])
    assert (file.SpecificCharacterSet, file.StudyID) == ("ISO_IR 192", "Müller")
    assert file.FrameOfReferenceUID == source.FrameOfReferenceUID
    assert file.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    segments = {segment.SegmentLabel: segment for segment in file.SegmentSequence}
    for organ in ORGANS:
        points, (center, volume) = (
            positions_in(file, segments[organ.display_name].SegmentNumber),
            reference(organ),
        )
        assert points.mean(axis=0) == pytest.approx(center, abs=0.01)
        assert len(points) * sample_scan.grid.voxel_ml == pytest.approx(volume / 1000)
    (kind,) = segments["Left kidney"].SegmentedPropertyTypeCodeSequence
    assert (kind.CodeValue, kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeValue) == (
        "64033007",
        "7771000",
    )

    write_series(crop_slices(sample_scan, 0, 30), tmp_path / "other", **uids)
    write_series(sample_scan, tmp_path / "bare")
    for name, cause in (
        ("other", "another grid"),
        ("bare", "lacks StudyInstanceUID"),
        ("none", "--ct"),
    ):
        assert export(tmp_path / "bad", "dicom-seg", "--ct", str(tmp_path / name)) == 2
        assert cause in capfd.readouterr().err


@pytest.mark.parametrize("kind", ["tilted", "uneven", "enhanced"])
def test_a_dicom_seg_lies_on_the_frames_of_an_awkward_series(tmp_path, sample_scan, kind):
    scan, source = crop_slices(sample_scan, 40, 70), tmp_path / "ct"
    scan.affine[1, 0] += kind == "tilted"
    uids = {key: pydicom.uid.generate_uid() for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    kept = np.r_[0:11, 12:30:2] if kind == "uneven" else slice(None)
    paths = write_series(scan, source, kept=kept, **uids)
    if kind == "enhanced":
        source = join_frames(paths, tmp_path / "enhanced.dcm")
    read = read_scan(source)
    bone = Segmentation.from_ids(read.with_array(np.uint8(20) * (read.array > 200)))
    points = positions_in(pydicom.dcmread(export_dicom_seg(bone, source, tmp_path)), 1)
    assert len(points) > 0.9 * np.count_nonzero(scan.array[kept] > 200)
    assert np.mean(scan.sample_nearest(points) > 200) > 0.9


@pytest.mark.real_data
def test_a_dicom_seg_is_written_for_a_real_series(tmp_path, real_data):
    series = real_data / "dicom" / "crlm_1004"
    scan = read_scan(series)
    bone = scan.with_array(np.uint8(20) * (scan.array > 400))
    write_volume(bone, tmp_path / "bone.nii.gz")
    command = [
        "export",
        tmp_path / "bone.nii.gz",
        "-o",
        tmp_path,
        "--format",
        "dicom-seg",
        "--ct",
        series,
    ]
    assert main(list(map(str, command))) == 0
    points = positions_in(pydicom.dcmread(tmp_path / "segmentation.dcm"), 1)
    assert len(points) == np.count_nonzero(bone.array)
    assert (scan.sample_nearest(points) > 400).all()
