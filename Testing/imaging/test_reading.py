import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import REVERSE_INDEX, Grid, Volume, make_affine
from AbdoSegLib.imaging.writing import write_volume
from Testing.shapes import affines, assert_shows_ramp, compute_ramp, compute_voxel_positions

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (9, 20, 31), np.int16)
SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".mha"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(affine=affines())
def test_a_written_volume_reads_back_at_its_position(tmp_path_factory, suffix, affine):
    path = tmp_path_factory.mktemp("é scans") / f"ct{suffix}"
    write_volume(Volume(VOXELS, affine), path)
    actual = read_scan(path)
    assert np.array_equal(actual.array, VOXELS)
    assert np.allclose(actual.affine, affine, atol=1e-3)


@given(affine=affines())
def test_nifti_geometry_agrees_with_an_independent_library(tmp_path_factory, affine):
    path = tmp_path_factory.mktemp("nifti") / "ct.nii.gz"
    nibabel.save(nibabel.Nifti1Image(VOXELS.T, affine @ REVERSE_INDEX), path)
    actual = read_scan(path)
    assert np.array_equal(actual.array, VOXELS)
    assert np.allclose(actual.affine, affine, atol=1e-3)
    write_volume(actual, path)
    assert np.allclose(nibabel.load(path).affine, affine @ REVERSE_INDEX, atol=1e-3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_upper_case_suffixes_are_read(tmp_path, suffix):
    write_volume(Volume(VOXELS, np.eye(4)), tmp_path / f"a{suffix}")
    path = (tmp_path / f"a{suffix}").rename(tmp_path / f"CT{suffix.upper()}")
    assert np.array_equal(read_scan(path).array, VOXELS)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fraction", [0, 0.02, 0.9])
def test_a_truncated_file_is_refused(tmp_path, suffix, fraction):
    path = tmp_path / f"ct{suffix}"
    write_volume(Volume(VOXELS, np.eye(4)), path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match="damaged or truncated"):
        read_scan(path)


def test_a_compressed_nifti_with_a_changed_byte_is_refused(tmp_path):
    path = tmp_path / "ct.nii.gz"
    write_volume(Volume(VOXELS, np.eye(4)), path)
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


def test_files_without_orientation_are_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOXELS, None), tmp_path / "ct.nii")
    header = (
        b"NRRD0004\ntype: short\ndimension: 3\nsizes: 31 20 9\nendian: little\nencoding: raw\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header + VOXELS.tobytes())
    for name in ("ct.nii", "ct.nrrd"):
        with pytest.raises(InputError, match=r"sform_code and qform_code|`space`"):
            read_scan(tmp_path / name)


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("shear", [2e-4, 3e-3, 0.3])
def test_a_skewed_nifti_and_its_labels_keep_their_positions(tmp_path, qform_code, shear):
    affine = make_affine([[-1.0, 0, 0], [0, 1, 0], [0, shear, 2.5]], [9, -70, 200])
    grid = Grid((14, 30, 20), affine @ REVERSE_INDEX)
    voxels = compute_ramp(compute_voxel_positions(grid), grid).round().astype(np.int16)
    for name, array in (("ct.nii", voxels), ("labels.nii", 7 * (voxels > 100).astype(np.uint8))):
        image = nibabel.Nifti1Image(array.T, affine)
        image.set_qform(np.eye(4), qform_code, update_affine=False)
        nibabel.save(image, tmp_path / name)
    scan, labels = read_scan(tmp_path / "ct.nii"), read_labels(tmp_path / "labels.nii")
    assert_shows_ramp(scan, grid)
    assert np.array_equal(scan.array, voxels) == (shear < 0.01)
    assert labels.grid.matches(scan.grid)
    assert np.mean((scan.array > 100) * 7 == labels.array) > 0.95


def test_one_frame_is_a_volume_and_two_are_not(tmp_path):
    for frames in (1, 2):
        image = nibabel.Nifti1Image(np.stack([VOXELS.T] * frames, axis=-1), np.eye(4))
        nibabel.save(image, tmp_path / f"{frames}.nii")
    assert np.array_equal(read_scan(tmp_path / "1.nii").array, VOXELS)
    with pytest.raises(InputError, match="single 3D volume"):
        read_scan(tmp_path / "2.nii")


def test_an_oversized_scan_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Image(VOXELS, np.eye(4)).header
    header.set_data_shape((3000, 3000, 3000))
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    with pytest.raises(InputError, match="more than"):
        read_scan(tmp_path / "ct.nii.gz")


def test_a_ct_is_not_taken_for_labels(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), tmp_path / "ct.mha")
    with pytest.raises(InputError, match="not a label image"):
        read_labels(tmp_path / "ct.mha")


@pytest.mark.parametrize(
    ("array", "spacing", "cause"),
    [
        (VOXELS + 1024, 1, "Hounsfield"),
        (np.where(VOXELS < -900, -2000, VOXELS // 9 + 1024), 1, "RescaleIntercept"),
        (VOXELS, 0.001, "spacing"),
        (VOXELS % 14, 1, "Hounsfield"),
        (VOXELS / 1000, 1, "Hounsfield"),
        (np.where(VOXELS > 990, np.nan, VOXELS), 1, "NaN"),
        (VOXELS[:2], 1, "at least 8"),
        (VOXELS, 1000, "spacing"),
    ],
)
def test_what_cannot_be_a_ct_is_named(array, spacing, cause):
    with pytest.raises(InputError, match=cause):
        validate_ct(Volume(array, np.diag([spacing] * 3 + [1.0])))
