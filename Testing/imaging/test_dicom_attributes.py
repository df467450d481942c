"""Each attribute that positions, scales or groups slices gives the clean result, or is named."""

import os

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import generate_uid

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_scan
from Testing.dicom_series import edit_files, write_series
from Testing.imaging.test_dicom import SCAN, assert_same_anatomy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INVALID_VALUES = [
    ("PixelSpacing", None),
    ("PixelSpacing", [0, 0]),
    ("PixelSpacing", [0.7]),
    ("PixelSpacing", [-0.7, 0.9]),
    ("ImagePositionPatient", None),
    ("ImagePositionPatient", [1, 2]),
    ("ImageOrientationPatient", None),
    ("ImageOrientationPatient", [0] * 6),
    ("ImageOrientationPatient", [1, 0, 0, 1, 0, 0]),
    ("RescaleSlope", 0),
    ("RescaleType", "MGML"),
]


@settings(max_examples=5)
@pytest.mark.parametrize(("keyword", "value"), INVALID_VALUES)
@given(affected=st.sampled_from([slice(None), slice(0, 1), slice(5, 6), slice(10, None)]))
def test_an_invalid_attribute_is_named(tmp_path_factory, keyword, value, affected):
    directory = tmp_path_factory.mktemp("series")
    edit_files(write_series(SCAN, directory)[affected], **{keyword: value})
    with pytest.raises(InputError, match=keyword):
        read_scan(directory)


@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PixelSpacing", [0.9, 1.1]),
        ("ImageOrientationPatient", [1, 0, 0, 0, 1, 0]),
        ("RescaleIntercept", None),
    ],
)
def test_a_slice_that_differs_from_the_others_is_not_dropped(tmp_path, index, keyword, value):
    edit_files([write_series(SCAN, tmp_path)[index]], **{keyword: value})
    with pytest.raises(InputError, match=keyword):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": "1.2.3.4"},
        {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage},
        {"SOPInstanceUID": "1.2.3"},
        {"SeriesInstanceUID": generate_uid},
        {"SeriesInstanceUID": None, "SeriesNumber": None, "InstanceNumber": None},
        {"FrameOfReferenceUID": generate_uid, "PatientID": generate_uid},
        {"Modality": None},
        {"AcquisitionNumber": iter([1, 2] * 6).__next__},
        {"SliceThickness": 0, "SpacingBetweenSlices": 0},
        {"SpacingBetweenSlices": -7, "GantryDetectorTilt": 20},
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11},
        {"PhotometricInterpretation": "MONOCHROME1", "PixelRepresentation": 1},
        {"RescaleSlope": None},
        {"SpecificCharacterSet": "UNKNOWN", "SeriesDescription": b"\xff\xfe"},
    ],
    ids="-".join,
)
def test_a_quirk_of_an_export_changes_nothing(tmp_path, attributes):
    edit_files(write_series(SCAN, tmp_path), **attributes)
    assert_same_anatomy(read_scan(tmp_path), SCAN)


def test_positions_rounded_to_millimetres_give_the_same_voxels(tmp_path):
    for path in write_series(SCAN, tmp_path):
        position = np.round(pydicom.dcmread(path).ImagePositionPatient).tolist()
        edit_files([path], ImagePositionPatient=position)
    assert np.array_equal(np.sort(read_scan(tmp_path).array, None), np.sort(SCAN.array, None))


def test_a_slice_that_was_sent_twice_counts_once(tmp_path):
    write_series(SCAN, tmp_path, uid="1.2.3")
    write_series(SCAN, tmp_path / "again", uid="1.2.3", kept=slice(4, 5))
    assert_same_anatomy(read_scan(tmp_path), SCAN)


def test_a_short_second_acquisition_is_joined_or_listed(tmp_path):
    write_series(SCAN, tmp_path, uid="1.2.3", kept=slice(9), AcquisitionNumber=1)
    for offset in (0, 1):
        second = SCAN.with_array(SCAN.array + offset)
        write_series(second, tmp_path / "b", uid="1.2.3", kept=slice(8, 12), AcquisitionNumber=2)
        if not offset:
            assert_same_anatomy(read_scan(tmp_path), SCAN)
    with pytest.raises(InputError, match=r"1.1 \(9 slices\), 1.2 \(4 slices\)"):
        read_scan(tmp_path)


def test_names_that_are_not_utf8_are_read(tmp_path):
    name = os.fsdecode("Übersicht".encode("latin-1"))
    write_series(SCAN, tmp_path / name)[3].rename(tmp_path / f"{name}.dcm")
    (tmp_path / f"{name}.txt").write_text("notes")
    assert_same_anatomy(read_scan(tmp_path), SCAN)


def test_damage_in_another_series_matters_only_if_that_could_be_the_intended_one(tmp_path):
    write_series(SCAN, tmp_path, number=2)
    edit_files(write_series(SCAN, tmp_path, number=9, kept=slice(1)), PixelData=None)
    assert_same_anatomy(read_scan(tmp_path), SCAN)
    edit_files(write_series(SCAN, tmp_path, number=9), PixelData=None)
    with pytest.raises(InputError, match="--series"):
        read_scan(tmp_path)
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path, series=9)
    assert_same_anatomy(read_scan(tmp_path, series=2), SCAN)
