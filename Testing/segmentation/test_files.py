import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.reports.result_report import build_report
from AbdoSegLib.imaging.itk import to_itk
from AbdoSegLib.imaging.nifti_extensions import write_nifti
from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import (
    Segmentation,
    SegmentationMetadata,
    read_segmentation,
    write_segmentation,
)
from Testing.shapes import affines, axis_orders, flips, reorient_volume


@given(affines(), axis_orders, flips)
def test_cropped_and_reoriented_labels_are_reindexed_to_the_scan(
    tmp_path_factory, affine, order, flipped
):
    expected = Volume(np.zeros((7, 8, 9), np.uint8), affine)
    box = (slice(1, 5), slice(2, 8), slice(3, 6))
    expected.array[box] = np.random.default_rng(0).integers(0, 14, (4, 6, 3))
    path = tmp_path_factory.mktemp("labels") / "labels.nrrd"
    write_volume(reorient_volume(expected.crop_to_box(box), order, flipped), path)
    assert np.array_equal(
        read_segmentation(path, expected.grid, "abdoseg").labels.array, expected.array
    )
    distant = Volume(expected.array, affine @ make_affine(np.eye(3), [0, 20.5, 0]))
    with pytest.raises(InputError, match="outside the CT"):
        read_segmentation(path, distant.grid)


def test_custom_segments_keep_name_color_and_id(tmp_path):
    custom = anatomy.create_custom_structure(33, "Zyste\nam Pankreas ü", (1, 2, 3))
    labels = Volume(np.full((3, 3, 3), 33, np.uint8), np.eye(4))
    write_segmentation(Segmentation(labels, (custom,)), tmp_path / "a.seg.nrrd")
    (actual,) = read_segmentation(tmp_path / "a.seg.nrrd").structures
    assert (actual.id, actual.display_name, actual.color) == (33, "Zyste am Pankreas ü", (1, 2, 3))


def test_layers_are_merged_by_meaning_with_the_smaller_segment_on_top(tmp_path):
    layers = np.zeros((2, 4, 4, 4), np.uint8)
    layers[0, :3], layers[0, 3], layers[1, 1, 1, 1] = 1, 2, 1
    image = sitk.Compose([to_itk(Volume(layer, np.eye(4))) for layer in layers])
    for index, (name, layer, value) in enumerate(
        [("Tumor", 1, 1), ("pancreas", 0, 1), ("stent", 0, 2)]
    ):
        for key, text in {"Name": name, "Layer": layer, "LabelValue": value}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    sitk.WriteImage(image, str(tmp_path / "a.seg.nrrd"))
    labels = read_segmentation(tmp_path / "a.seg.nrrd").labels.array
    assert [labels[0, 0, 0], labels[1, 1, 1], labels[3, 0, 0]] == [7, 19, 20]


SUFFIXES = [".nii.gz", ".nii", ".seg.nrrd", ".mha"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_result_keeps_its_metadata(tmp_path, sample_case, suffix):
    rotation = np.diag([-1.0, -1.0, 1.0])
    expected = replace(
        sample_case.metadata,
        warnings=("Größe",),
        cut_by_crop=frozenset({anatomy.LIVER.id}),
        unenhanced=True,
        patient_rotation=rotation,
    )
    written = replace(sample_case.segmentation, metadata=expected)
    write_segmentation(written, tmp_path / f"a{suffix}")
    actual = read_segmentation(tmp_path / f"a{suffix}", sample_case.labels.grid)

    assert np.array_equal(actual.labels.array, sample_case.labels.array)
    assert actual.structures == written.structures
    reports = [json.dumps(build_report(s.metadata, s.statistics, {})) for s in (actual, written)]
    assert reports[0] == reports[1]
    assert actual.metadata.probabilities.keys() == expected.probabilities.keys()
    for value, volume in expected.probabilities.items():
        assert np.array_equal(actual.metadata.probabilities[value].array, volume.array)
        assert np.allclose(actual.metadata.probabilities[value].affine, volume.affine)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_sites_label_values_are_converted_on_reading(tmp_path, suffix):
    stent = replace(anatomy.create_custom_structure(2, "Stent"), name="stent")
    table = (replace(anatomy.LIVER, id=1), stent, replace(anatomy.COLON, id=3))
    labels = Volume(np.arange(4, dtype=np.uint8).repeat(4).reshape(4, 2, 2), np.eye(4))
    # Incompressible, so that the header has several megabytes.
    noise = Volume(np.random.default_rng(0).integers(0, 256, (99, 99, 199), np.uint8), np.eye(4))
    metadata = SegmentationMetadata(
        predicted_structures=table, uncertain=frozenset({1}), probabilities={2: noise}
    )
    write_segmentation(Segmentation(labels, table, metadata), tmp_path / f"a{suffix}")

    assert np.array_equal(read_labels(tmp_path / f"a{suffix}").array, labels.array)
    actual = read_segmentation(tmp_path / f"a{suffix}")
    assert [s.name for s in actual.structures] == ["liver", "stent", "colon"]
    assert actual.labels.array[:, 0, 0].tolist() == [0, anatomy.LIVER.id, 20, anatomy.COLON.id]
    assert actual.metadata.uncertain == {anatomy.LIVER.id}
    assert list(actual.metadata.probabilities) == [20]


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(seed=st.integers(0, 99), affine=affines())
def test_overlapping_segments_keep_their_whole_masks(tmp_path_factory, suffix, seed, affine):
    table = (
        anatomy.PANCREAS,
        anatomy.PORTAL_VEIN,
        anatomy.LESION,
        anatomy.create_custom_structure(20),
    )
    masks = np.random.default_rng(seed).random((4, 3, 4, 5)) < 0.4
    layers = [Volume(mask * np.uint8(s.id), affine) for mask, s in zip(masks, table, strict=True)]
    written = Segmentation.from_layers(layers, table)
    write_segmentation(written, path := tmp_path_factory.mktemp("labels") / f"a{suffix}")
    actual = read_segmentation(path, written.labels.grid)
    assert np.array_equal([actual.get_mask(structure) for structure in table], masks)
    assert np.array_equal(actual.labels.array == anatomy.PORTAL_VEIN.id, masks[1])


def test_voxels_edited_under_our_header_are_read_and_marked(tmp_path):
    labels = Volume(np.full((2, 2, 2), anatomy.PANCREAS.id, np.uint8), np.eye(4))
    write_segmentation(Segmentation.from_ids(labels), path := tmp_path / "a.nii.gz")
    assert not read_segmentation(path).metadata.edited
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-1] + bytes([14])))
    actual = read_segmentation(path)
    assert actual.structures == (anatomy.PANCREAS, anatomy.PORTAL_VEIN)
    assert actual.metadata.edited


def test_names_in_totalsegmentators_header_outrank_its_label_values(tmp_path):
    names = {1: "spleen", 2: "kidney_right", 3: "rib_left_9", 4: "heart", 9: "colon"}
    rows = "".join(f'<Label Key="{v}"><![CDATA[{name}]]></Label>' for v, name in names.items())
    xml = (
        f'<?xml version="1.0"?> <CaretExtension><LabelTable>{rows}</LabelTable></CaretExtension>\n '
    )
    labels = Volume(np.arange(6, dtype=np.uint8).repeat(4).reshape(6, 2, 2), np.eye(4))
    write_nifti(labels, tmp_path / "a.nii.gz", {0: xml.encode()})
    actual = read_segmentation(tmp_path / "a.nii.gz")
    expected = ["spleen", "kidney_right", "bone", "heart", "structure_22"]
    assert [s.type_name for s in actual.structures] == expected
    assert actual.labels.array[2, 0, 0] == anatomy.KIDNEY_RIGHT.id


def test_branches_that_join_the_aorta_are_one_component():
    labels = np.zeros((9, 9, 9), np.uint8)
    labels[:, 4, 4], labels[2, 5:7, 4], labels[6, 5:7, 4] = 10, 15, 15
    assert Segmentation.from_ids(Volume(labels, np.diag([10, 10, 10, 1]))).statistics[1].pieces == 1
    labels[6, 5, 4] = 0
    assert Segmentation.from_ids(Volume(labels, np.diag([10, 10, 10, 1]))).statistics[1].pieces == 2
