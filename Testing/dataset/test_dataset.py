import numpy as np
import pytest

from AbdoSegLib import anatomy
from AbdoSegLib.dataset.adding import add_case
from AbdoSegLib.dataset.cases import IGNORE_LABEL, list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata


@pytest.fixture
def dataset_directory(tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}_ct.nii.gz").touch()
    return tmp_path


@pytest.mark.parametrize(
    "table",
    [
        "case,split\na,train\nb,validation\n",
        "\ufeffCase; Split\r\n\r\na ;Train\r\nb;validation\r\n;\r\n",
        "split\tnote\tcase\ntrain\tx, y\ta\nvalidation\t\tb",
    ],
)
def test_the_table_splits_the_cases_however_it_was_saved(dataset_directory, table):
    (dataset_directory / "cases.csv").write_bytes(table.encode())
    assert [case.name for case in list_cases(dataset_directory, "train")] == ["a"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("name,split\na,train", "columns"),
        ("case,split\nc,train", "c_ct.nii.gz"),
        ("case,split\na,train\nb,trian", "trian"),
        ("case,split\na,train\na,validation", "twice"),
        ("case,subject,split\na,1,train\nb,1,validation", "subject 1"),
    ],
)
def test_an_ambiguous_table_is_refused(dataset_directory, table, cause):
    (dataset_directory / "cases.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        list_cases(dataset_directory, "train")


@pytest.mark.parametrize("layout", ["empty", "table", "nnunet"])
def test_a_corrected_case_is_added_in_the_datasets_ids(
    tmp_path, sample_scan, sample_labels, layout
):
    liver = anatomy.LIVER.id if layout == "empty" else 40
    if layout == "table":
        (tmp_path / "structures.csv").write_text("id,name\n40,liver")
        (tmp_path / "cases.csv").write_text("Split;note;Case\r\ntest;é;case_001", "utf-8-sig")
    if layout == "nnunet":
        (tmp_path / "dataset.json").write_text('{"labels": {"liver": 40}, "numTraining": 0}')
    for scan in (sample_scan.with_array(sample_scan.array + 1), sample_scan):
        message = add_case(scan, Segmentation.from_ids(sample_labels), tmp_path)
    assert ("no id for: Spleen" in message) == (layout != "empty")
    _, case = list_cases(tmp_path, "train")
    assert case.name == ("case_003" if layout == "table" else "case_002")
    scan, labels = case.read()
    assert np.array_equal(scan.array, sample_scan.array)
    assert np.array_equal(labels.array == liver, sample_labels.array == anatomy.LIVER.id)


SCAN = Volume(np.arange(1000, dtype=np.int16).reshape(10, 10, 10), np.eye(4))


def create_segmentation(liver_size, crop=None):
    labels = np.zeros(SCAN.array.shape, np.uint8)
    labels[:liver_size, :2, :2] = anatomy.LIVER.id
    return Segmentation(SCAN.with_array(labels), (anatomy.LIVER,), SegmentationMetadata(crop=crop))


@pytest.mark.parametrize("nnunet_labels", [None, '{"liver": 5}', '{"5": "liver"}'])
def test_nothing_outside_the_crop_is_saved_as_background(tmp_path, nnunet_labels):
    if nnunet_labels:
        (tmp_path / "dataset.json").write_text(f'{{"labels": {nnunet_labels}}}')
    crop = RegionOfInterest.from_points([(-1, -1, -1), (4.5, 10, 10)])
    add_case(SCAN, create_segmentation(7, crop), tmp_path)
    (case,) = list_cases(tmp_path, "train")
    expected = np.zeros(SCAN.array.shape)
    expected[5:] = IGNORE_LABEL
    expected[:7, :2, :2] = anatomy.LIVER.id
    np.testing.assert_array_equal(case.read()[1].array, expected)


def test_a_scan_that_is_added_again_stays_one_case(tmp_path):
    (tmp_path / "cases.csv").write_text("case,split,unlabelled\nother,test,\n")
    for liver_size in (3, 4, 5):
        message = add_case(SCAN, create_segmentation(liver_size), tmp_path)
    (case,) = list_cases(tmp_path, "train")
    assert "Replaced" in message
    assert np.count_nonzero(case.read()[1].array) == 5 * 4
    assert "spleen" in case.unlabelled_names
    assert "liver" not in case.unlabelled_names


def test_a_sites_labels_are_never_replaced(tmp_path):
    write_volume(SCAN, tmp_path / "a_ct.nii.gz")
    write_volume(create_segmentation(3).labels, tmp_path / "a_labels.nii.gz")
    with pytest.raises(InputError, match="already holds this scan as a,"):
        add_case(SCAN, create_segmentation(5), tmp_path)
