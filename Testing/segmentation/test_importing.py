import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError, LabelSchemeError
from AbdoSegLib.export.dicom_seg import export_dicom_seg
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import Grid, Volume, make_affine
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation, read_segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.segmentation.layers import relabel_array
from Testing.dicom_series import write_series
from Testing.shapes import crop_slices

# Each scheme's values for our ids 1 to 13.
SCHEME_VALUES = {
    "amos": (1, 3, 4, 5, 6, 7, 10, 13, 2, 8, 9, 11, 12),
    "btcv": (1, 3, 4, 5, 6, 7, 11, 14, 2, 8, 9, 12, 13),
    "flare": (3, 13, 9, 10, 1, 11, 4, 12, 2, 5, 6, 7, 8),
    "totalsegmentator": (1, 3, 4, 15, 5, 6, 7, 19, 2, 52, 63, 8, 9),
}


def write_relabelled(labels, label_values, path):
    write_volume(labels.with_array(relabel_array(labels.array, label_values)), path)
    return path


@pytest.mark.parametrize("scheme", SCHEME_VALUES)
def test_another_scheme_is_refused_by_name_and_read_when_given(tmp_path, sample_labels, scheme):
    label_values = dict(enumerate(SCHEME_VALUES[scheme], start=1))
    path = write_relabelled(sample_labels, label_values, tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match=f"give --label-scheme {scheme} "):
        read_segmentation(path)
    actual = read_segmentation(path, label_scheme=scheme)
    assert np.array_equal(actual.labels.array, sample_labels.array)


def test_a_scheme_is_recognized_when_the_scan_truncates_most_organs(tmp_path, sample_labels):
    start = int(np.argwhere(sample_labels.array == anatomy.ADRENAL_LEFT.id)[:, 0].mean())
    chest = crop_slices(sample_labels, start, len(sample_labels.array))
    write_volume(chest, tmp_path / "ours.nii.gz")
    assert anatomy.KIDNEY_LEFT in read_segmentation(tmp_path / "ours.nii.gz").structures
    label_values = dict(enumerate(SCHEME_VALUES["totalsegmentator"], start=1))
    with pytest.raises(LabelSchemeError, match="the scheme totalsegmentator"):
        read_segmentation(write_relabelled(chest, label_values, tmp_path / "a.nii.gz"))


@pytest.mark.parametrize("values", [(5,), (7,), (6, 8), (1, 3, 7), (2, 9, 10, 11)])
def test_a_few_of_our_structures_are_accepted(tmp_path, sample_scan, sample_labels, values):
    path = write_relabelled(sample_labels, {v: v for v in values}, tmp_path / "a.nii.gz")
    actual = read_segmentation(path, sample_scan.grid)
    validate_alignment(sample_scan, actual)
    assert tuple(s.id for s in actual.structures) == values


def test_a_table_or_a_datasets_description_names_the_values(tmp_path, sample_labels):
    (tmp_path / "labelsTr").mkdir()
    path = write_relabelled(sample_labels, {5: 1, 6: 2}, tmp_path / "labelsTr" / "a.nii.gz")
    (table := tmp_path / "table.csv").write_text("ID;Name\r\n1,0;Liver\r\n2;Colon\r\n", "utf-8-sig")
    assert read_segmentation(path, None, table).structures == (anatomy.LIVER, anatomy.COLON)
    labels = {"background": 0, "liver": 1, "stomach": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    assert read_segmentation(path).structures == (anatomy.LIVER, anatomy.STOMACH)
    table.write_text("id,name\n1,liver\n1,spleen\n")
    with pytest.raises(InputError, match="the id '1' for 'spleen'"):
        read_segmentation(path, None, table)
    with pytest.raises(InputError, match="amos, btcv"):
        read_segmentation(path, None, "amoss")


def test_a_directory_of_masks_keeps_overlaps_and_skips_empty_masks(tmp_path):
    masks = np.random.default_rng(0).random((3, 4, 5, 6)) < [[[[0.5]]], [[[0.5]]], [[[0]]]]
    for name, mask in zip(("pancreas.nii.gz", "tumor.nrrd", "liver.nii"), masks, strict=True):
        write_volume(Volume(mask * np.uint8(255), np.eye(4)), tmp_path / name)
    actual = read_segmentation(tmp_path)
    assert actual.structures == (anatomy.PANCREAS, anatomy.LESION)
    assert np.array_equal([actual.get_mask(s) for s in actual.structures], masks[:2])
    write_volume(Volume(masks[0] + np.uint8(1), np.eye(4)), tmp_path / "all.nii")
    with pytest.raises(InputError, match="not a binary mask"):
        read_segmentation(tmp_path)


@pytest.mark.parametrize("degrees", [0, 25])
def test_a_dicom_seg_returns_to_its_voxels(tmp_path, degrees):
    axes = Rotation.from_euler("x", degrees, degrees=True).as_matrix()[:, ::-1]
    affine = make_affine(axes * [2.5, -0.8, -0.7], [10, 20, 30])
    source = Volume(np.zeros((24, 32, 40), np.int16), affine)
    write_series(source, tmp_path / "ct", StudyInstanceUID="1.2.3", FrameOfReferenceUID="1.2.4")
    scan = read_scan(tmp_path / "ct")
    labels = np.zeros(scan.array.shape, np.uint8)
    labels[1:3, 2:5, 3:9], labels[5, 6:9, 1:3] = anatomy.KIDNEY_LEFT.id, anatomy.PORTAL_VEIN.id
    expected = Segmentation.from_ids(scan.with_array(labels))
    actual = read_segmentation(export_dicom_seg(expected, tmp_path / "ct", tmp_path), scan.grid)
    assert actual.structures == expected.structures
    assert np.array_equal(actual.labels.array, labels)


def test_resampling_to_a_coarser_grid_keeps_a_thin_vessel(tmp_path):
    labels = np.zeros((12, 12, 12), np.uint8)
    labels[:6], labels[9, 3, :] = anatomy.PANCREAS.id, anatomy.OTHER_ARTERY.id
    write_volume(Volume(labels, np.eye(4)), tmp_path / "a.nrrd")
    grid = Grid((4, 4, 4), make_affine(3 * np.eye(3), [1, 1, 1]))
    actual = read_segmentation(tmp_path / "a.nrrd", grid).labels.array
    assert (actual[:2] == anatomy.PANCREAS.id).all()
    assert (actual[3, 1] == anatomy.OTHER_ARTERY.id).all()


@pytest.mark.parametrize(
    ("linear", "offset", "message"),
    [
        (np.eye(3), (0, 0, 15), "shifted by about 1[3-7] mm"),
        (np.eye(3), (-20, 20, 0), "shifted by about"),
        (np.diag([-1, 1, 1]), (0, 0, 0), "mirrored left to right"),
        (np.diag([0.7, 1.3, 0.7]), (0, 0, 0), "another patient"),
    ],
)
def test_misaligned_labels_are_refused_by_cause(
    sample_scan, sample_labels, linear, offset, message
):
    center = sample_scan.grid.corners_ras().mean(axis=0)
    affine = make_affine(linear, center - linear @ center + offset) @ sample_labels.affine
    with pytest.raises(InputError, match=message):
        validate_alignment(sample_scan, Segmentation.from_ids(Volume(sample_labels.array, affine)))


def test_a_released_result_with_a_sites_values_is_read_by_its_report(tmp_path, sample_labels):
    path = write_relabelled(sample_labels, {5: 1, 7: 19}, tmp_path / "labels.nii.gz")
    report = {"abdoseg_version": "0.2.0", "structures": {"liver": {"id": 1}}}
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert set(read_segmentation(path).structures) == {anatomy.LIVER, anatomy.LESION}
