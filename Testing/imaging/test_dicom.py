import shutil
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom import series
from AbdoSegLib.imaging.itk import from_itk
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Grid, Volume, make_affine
from Testing.dicom_series import join_frames, write_series
from Testing.shapes import (
    affines,
    assert_shows_ramp,
    compute_ramp,
    compute_voxel_positions,
    crop_slices,
)

SCAN = Volume(
    np.random.default_rng(0).integers(-1000, 1000, (12, 10, 14), np.int16),
    Grid.create_axis_aligned((5, 20, -300), (12, 10, 14), (2.5, 0.7, 0.9)).affine,
)


def assert_same_anatomy(actual, scan):
    assert actual.array.shape == scan.array.shape
    assert np.array_equal(resample(actual, scan.grid, nearest=True, fill=0), scan.array)


@settings(max_examples=12)
@given(affine=affines())
def test_a_series_in_any_direction_is_read_at_its_position(tmp_path_factory, affine):
    directory, scan = tmp_path_factory.mktemp("series"), Volume(SCAN.array, affine)
    write_series(scan, directory)
    assert_same_anatomy(read_scan(directory), scan)


def test_scouts_copies_and_stray_files_are_ignored(tmp_path):
    paths = write_series(SCAN, tmp_path / "study" / "série 1", uid="1.2.3")
    scout = Volume(SCAN.array[:1], np.eye(4))
    write_series(scout, tmp_path, uid="1.2.3", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(SCAN, tmp_path / "mr", Modality="MR")
    shutil.copy(paths[3], tmp_path / "copy")
    (tmp_path / "notes.txt").write_text("not an image")
    assert_same_anatomy(read_scan(tmp_path), SCAN)


def test_several_series_are_listed_and_one_can_be_chosen(tmp_path):
    other = SCAN.with_array(-SCAN.array)
    write_series(SCAN, tmp_path, number=2)
    write_series(other, tmp_path, number=30)
    with pytest.raises(InputError, match=r"2 \(12 slices\), 30 \(12 slices\)"):
        read_scan(tmp_path)
    assert_same_anatomy(read_scan(tmp_path, series=30), other)


@pytest.mark.parametrize(
    ("tag", "values", "shift"),
    [
        ("AcquisitionNumber", (9, 10), 0),
        ("AcquisitionNumber", (1, 2), 1.25),
        ("AcquisitionTime", ("101500", "101540"), 0),
    ],
)
def test_two_acquisitions_in_one_series_are_listed_separately(tmp_path, tag, values, shift):
    later = Volume(-SCAN.array, make_affine(np.eye(3), [0, 0, shift]) @ SCAN.affine)
    for scan, value in zip((SCAN, later), values, strict=True):
        write_series(scan, tmp_path / str(value), 3, "1.2.3", **{tag: value})
    with pytest.raises(InputError, match=r"3.1 \(12 slices\), 3.2 \(12 slices\)"):
        read_scan(tmp_path, series=3)
    assert_same_anatomy(read_scan(tmp_path, series="3.2"), later)


def test_acquisitions_without_a_distinguishing_attribute_are_not_mixed(tmp_path):
    for offset, phase in enumerate(("arterial", "portal")):
        write_series(SCAN.with_array(SCAN.array + offset), tmp_path / phase, uid="1.2.3")
    with pytest.raises(InputError, match="several acquisitions"):
        read_scan(tmp_path)


def test_one_acquisition_may_have_many_acquisition_numbers(tmp_path):
    for start in (0, 4, 8):
        write_series(
            SCAN, tmp_path, 1, "1.2.3", slice(start, start + 4), AcquisitionNumber=9 - start
        )
    assert_same_anatomy(read_scan(tmp_path), SCAN)


@pytest.mark.parametrize("missing", [[1], [5], [10], [4, 6], [4, 5, 6]])
def test_missing_slices_are_refused(tmp_path, missing):
    write_series(SCAN, tmp_path, kept=np.delete(np.arange(12), missing))
    with pytest.raises(InputError, match="Slices are missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("index", [0, 5])
def test_a_truncated_slice_is_noticed(tmp_path, index):
    path = write_series(SCAN, tmp_path)[index]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path)


@settings(max_examples=10)
@given(affine=affines(), tilt=st.sampled_from([0, -0.5, 0.2]), uneven=st.booleans())
def test_tilted_and_uneven_slices_keep_their_positions(tmp_path_factory, affine, tilt, uneven):
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    affine[:3, 0] += tilt * affine[:3, 1] * spacing[0] / spacing[1]
    grid, directory = Grid((30, 16, 18), affine), tmp_path_factory.mktemp("series")
    kept = np.r_[0:11, 12:30:2] if uneven else slice(None)
    write_series(
        Volume(compute_ramp(compute_voxel_positions(grid), grid).round(), affine),
        directory,
        kept=kept,
    )
    assert_shows_ramp(read_scan(directory), grid)


def test_a_zip_is_read_and_leaves_no_temporary_files(tmp_path, monkeypatch):
    write_series(SCAN, tmp_path / "study" / "série 1")
    path = Path(shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "study"))
    path = path.rename(tmp_path / "CT.ZIP")
    (temporary_directory := tmp_path / "temporary_directory").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    assert_same_anatomy(read_scan(path), SCAN)
    with pytest.raises(InputError, match=r"CT\.ZIP holds CT series 1 "):
        read_scan(path, series=2)
    with monkeypatch.context() as patch:
        patch.setattr(series, "MAX_ZIP_BYTES", 1000)
        with pytest.raises(InputError, match="unpacks to over"):
            read_scan(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)
    assert list(temporary_directory.iterdir()) == []


def test_each_frame_of_an_enhanced_file_has_its_own_position_and_scale(tmp_path):
    path = join_frames(write_series(SCAN, tmp_path / "slices"), tmp_path / "enhanced")
    assert_same_anatomy(read_scan(path), SCAN)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


@pytest.mark.parametrize("codec", ["RLE", "JPEG", "JPEG2000"])
def test_compressed_slices_are_read(tmp_path, codec):
    for path in write_series(SCAN, tmp_path):
        dataset = pydicom.dcmread(path)
        if codec == "RLE":
            dataset.compress(pydicom.uid.RLELossless)
            dataset.save_as(path)
        else:
            writer = sitk.ImageFileWriter()
            writer.KeepOriginalImageUIDOn()
            writer.SetImageIO("GDCMImageIO")
            writer.SetCompressor(codec)
            writer.Execute(sitk.ReadImage(path, sitk.sitkInt16), str(path), True, -1)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert_same_anatomy(read_scan(tmp_path), SCAN)


@pytest.mark.parametrize(
    ("dtype", "slope", "intercept", "padding"),
    [
        (np.int16, 1, 0, -2000),
        (np.uint16, 0.5, -8192, 65535),
        (np.uint16, 1, -1024, 63536),
        (np.int16, -1, 7, -32768),
    ],
)
def test_any_scale_type_and_padding_gives_hounsfield_units(
    tmp_path, dtype, slope, intercept, padding
):
    for path, plane in zip(write_series(SCAN, tmp_path), SCAN.array, strict=True):
        dataset, stored = pydicom.dcmread(path), ((plane - intercept) / slope).astype(dtype)
        stored[0] = padding
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
        dataset.add_new("PixelPaddingValue", "SS" if dtype is np.int16 else "US", padding)
        dataset.save_as(path)
    actual = read_scan(tmp_path)
    values = resample(actual, SCAN.grid, nearest=True)
    assert np.array_equal(values[:, 1:], SCAN.array[:, 1:])
    assert values[:, 0].max() < -1000


def test_another_modality_is_named(tmp_path):
    write_series(SCAN, tmp_path, Modality="MR")
    with pytest.raises(InputError, match="but MR"):
        read_scan(tmp_path)


def test_a_few_slices_are_no_series(tmp_path):
    write_series(crop_slices(SCAN, 0, 3), tmp_path)
    with pytest.raises(InputError, match="no CT series"):
        read_scan(tmp_path)


@pytest.mark.real_data
def test_a_scanner_series_agrees_with_itks_series_reader(real_data):
    directory = real_data / "dicom" / "crlm_1004"
    expected = from_itk(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    )
    actual = read_scan(directory)
    assert actual.grid.matches(expected.grid)
    assert np.array_equal(actual.array, expected.array)
