"""Each field that positions or scales a voxel gives the clean file's result, or is named."""

import gzip
import locale
import os
import subprocess

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import REVERSE_INDEX, Volume, make_affine
from AbdoSegLib.imaging.writing import write_volume
from Testing.shapes import affines

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (9, 10, 11), np.int16)
AFFINE = make_affine(np.diag([-0.75, -1.5, 2.5]), [90, 70, -200])
SCAN = Volume(VOXELS, AFFINE @ REVERSE_INDEX)
NRRD_FIELDS = {
    "type": "short",
    "dimension": "3",
    "space": "left-posterior-superior",
    "sizes": "11 10 9",
    "space directions": "(0.75,0,0) (0,1.5,0) (0,0,2.5)",
    "space origin": "(-90,-70,-200)",
    "endian": "little",
    "encoding": "raw",
}
MHA_FIELDS = {
    "NDims": "3",
    "DimSize": "11 10 9",
    "ElementType": "MET_SHORT",
    "ElementSpacing": "0.75 1.5 2.5",
    "Offset": "-90 -70 -200",
    "TransformMatrix": "1 0 0 0 1 0 0 0 1",
}


def assert_reads_as(path, expected):
    """`expected` is a volume, or a pattern for the error message."""
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_scan(path)
        return
    actual = read_scan(path)
    assert np.array_equal(actual.array, expected.array)
    assert actual.grid.matches(expected.grid)


def write_nifti_fields(path, affine=AFFINE, voxels=VOXELS, **fields):
    header = nibabel.Nifti1Header()
    header.set_data_shape(voxels.shape[::-1])
    header.set_data_dtype(voxels.dtype)
    header.set_qform(affine, 1)
    header.set_sform(affine, 1)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + bytes(4) + voxels.tobytes())
    return path


def write_text_header(path, changes):
    is_nrrd = path.suffix == ".nrrd"
    fields = (NRRD_FIELDS if is_nrrd else MHA_FIELDS) | changes
    lines = [f"{k}{': ' if is_nrrd else ' = '}{v}\n" for k, v in fields.items() if v is not None]
    first, last = ("NRRD0004\n", "\n") if is_nrrd else ("", "ElementDataFile = LOCAL\n")
    path.write_bytes("".join([first, *lines, last]).encode() + VOXELS.tobytes())
    return path


@given(
    affine=affines(),
    fields=st.sampled_from(
        [
            {},
            {"sform_code": 0},
            {"qform_code": 0},
            {"pixdim": 0},
            {"srow_x": 0, "srow_y": 0, "srow_z": 0},
            {"srow_y": np.nan},
            {"quatern_b": 7},
            {"scl_slope": 0, "scl_inter": 5},
        ]
    ),
)
def test_either_nifti_form_determines_the_geometry(tmp_path_factory, affine, fields):
    path = write_nifti_fields(tmp_path_factory.mktemp("nifti") / "ct.nii", affine, **fields)
    assert_reads_as(path, Volume(VOXELS, affine @ REVERSE_INDEX))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"srow_z": [0, 0, 2.5, -180]}, "sform and qform differ"),
        ({"srow_x": [0.75, 0, 0, 90]}, "sform and qform differ"),
        ({"srow_z": [0, 0, 5, -200], "qform_code": 0}, "pixdim"),
        ({"sform_code": 0, "pixdim": [1, 0.75, 1.5, 0, 0, 0, 0, 0]}, "pixdim"),
        ({"qform_code": 0, "srow_z": 0}, "srow_z"),
        ({"srow_x": [1, 0, 0, 0], "srow_y": [0, 1, 0, 0], "srow_z": [0, 0, 1, 0]}, SCAN),
        ({"xyzt_units": 1}, Volume(VOXELS, np.diag([1000] * 3 + [1]) @ SCAN.affine)),
        ({"scl_slope": 2, "scl_inter": -3}, SCAN.with_array(2 * VOXELS - 3)),
    ],
)
def test_nifti_fields_that_conflict_are_named(tmp_path, fields, expected):
    assert_reads_as(write_nifti_fields(tmp_path / "ct.nii", **fields), expected)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
def test_nifti_is_read_by_content_whatever_its_name(tmp_path, image_class, byte_order):
    header = image_class.header_class(endianness=byte_order)
    contents = image_class(VOXELS.T, AFFINE, header, dtype=np.int16).to_bytes()
    for name, stored in (("a.nii.gz", contents), ("b.nii", gzip.compress(contents))):
        (tmp_path / name).write_bytes(stored)
        write_nifti_fields(tmp_path / "a.nii", voxels=-VOXELS)
        assert_reads_as(tmp_path / name, SCAN)


def test_nan_is_refused_and_never_becomes_water(tmp_path):
    voxels = np.where(VOXELS < -900, np.nan, VOXELS).astype(np.float32)
    with pytest.raises(InputError, match="NaN"):
        validate_ct(read_scan(write_nifti_fields(tmp_path / "ct.nii", voxels=voxels)))


def test_labels_that_were_scaled_on_saving_are_rounded_but_interpolated_ones_refused(tmp_path):
    expected = (VOXELS % 14).astype(np.uint8)
    nibabel.Nifti1Image(expected.T * 1.0, AFFINE, dtype=np.int16).to_filename(tmp_path / "a.nii")
    assert np.array_equal(read_labels(tmp_path / "a.nii").array, expected)
    with pytest.raises(InputError, match=r"value \d+\.5"):
        read_labels(write_nifti_fields(tmp_path / "b.nii", voxels=expected / 2))


@pytest.mark.parametrize(
    ("suffix", "changes", "expected"),
    [
        (".nrrd", {}, SCAN),
        (".nrrd", {"space": "RAS"}, Volume(VOXELS, np.diag([-1, -1, 1, 1]) @ SCAN.affine)),
        (".nrrd", {"space": "scanner-xyz"}, "`space`"),
        (".nrrd", {"space directions": None, "spacings": "1 1 2"}, "`space directions`"),
        (".nrrd", {"space directions": "(0,75,0,0) (0,1,5,0) (0,0,2,5)"}, "`space directions`"),
        (".nrrd", {"space directions": "(1,0,0) (0,1,0) (0,0,0)"}, "`space directions`"),
        (".nrrd", {"space directions": "(1,0,0) (0,1,0) none"}, "`space directions`"),
        (".nrrd", {"space origin": None}, "`space origin`"),
        (
            ".nrrd",
            {"space units": '"cm" "cm" "cm"'},
            Volume(VOXELS, np.diag([10, 10, 10, 1]) @ SCAN.affine),
        ),
        (".nrrd", {"x" * 4000: "y"}, "damaged"),
        (".mha", {}, SCAN),
        (".mha", {"TransformMatrix": None, "AnatomicalOrientation": "RAI"}, SCAN),
        (".mha", {"TransformMatrix": None}, "`TransformMatrix`"),
        (".mha", {"TransformMatrix": "0 " * 9}, "`TransformMatrix`"),
        (".mha", {"AnatomicalOrientation": "LPI"}, "AnatomicalOrientation"),
        (".mha", {"ElementSpacing": None}, "`ElementSpacing`"),
        (".mha", {"ElementSpacing": "1 1 0"}, "`ElementSpacing`"),
        (".mha", {"Offset": None}, "`Offset`"),
        (".mha", {"DimSize": "11 10 10"}, "truncated"),
    ],
)
def test_text_header_fields_are_used_or_named(tmp_path, suffix, changes, expected):
    assert_reads_as(write_text_header(tmp_path / f"ct{suffix}", changes), expected)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("name", ["Müller/ct", "Müller/Müller"])
def test_a_path_that_is_not_utf8_is_written_and_read(tmp_path, name, suffix):
    path = tmp_path / os.fsdecode((name + suffix).encode("latin-1"))
    path.parent.mkdir()
    write_volume(SCAN, path)
    assert_reads_as(path, SCAN)


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    """Compile a minimal locale, since a machine need not have one with a decimal comma."""
    definition = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    command = ["localedef", "-c", tmp_path / "comma"]
    subprocess.run(command, input=definition, text=True, capture_output=True, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    previous = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    yield
    locale.setlocale(locale.LC_NUMERIC, previous)


@pytest.mark.usefixtures("decimal_comma")
@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_a_locale_with_a_decimal_comma_changes_nothing(tmp_path, suffix):
    assert_reads_as(write_text_header(tmp_path / f"a{suffix}", {}), SCAN)
    write_volume(SCAN, path := tmp_path / f"b{suffix}")
    assert b"0.75" in path.read_bytes()
    assert_reads_as(path, SCAN)
    assert locale.localeconv()["decimal_point"] == ","
