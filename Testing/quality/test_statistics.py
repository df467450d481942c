import numpy as np
import pytest

from AbdoSegLib.anatomy import GALLBLADDER, LIVER, PANCREAS, SPLEEN
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.quality.components import erase_outside_roi
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.probabilities import pack_probabilities
from AbdoSegLib.quality.statistics import compute_structure_statistics
from AbdoSegLib.quality.uncertainty import UncertaintyPeak

# One voxel is 1 ml.
AFFINE = np.diag([10.0, 10, 10, 1])


def create_labels():
    labels = np.zeros((5, 6, 7), np.uint8)
    labels[:2, 1:3, 1:4], labels[3, 4, [1, 3, 4]] = LIVER.id, PANCREAS.id
    return Volume(labels, AFFINE)


def test_each_structure_gets_its_volume_and_flags():
    structures = (LIVER, PANCREAS, GALLBLADDER, SPLEEN)
    actual = compute_structure_statistics(create_labels(), structures, {SPLEEN.id}, {PANCREAS.id})
    assert [(entry.volume_text, entry.remarks) for entry in actual] == [
        ("12 ml", ["cut by the scan"]),
        ("3.0 ml", ["in 2 pieces", "uncertain"]),
        ("", ["absent"]),
        ("", ["outside the crop"]),
    ]


def test_voxels_outside_the_roi_are_erased_and_reported():
    labels = create_labels()
    erased = erase_outside_roi(RegionOfInterest.from_points([(-9, -9, -9), (45, 55, 35)]), labels)
    assert {value: points.tolist() for value, points in erased.items()} == {
        PANCREAS.id: [[30, 40, 40]]
    }
    assert np.count_nonzero(labels.array) == 14


def test_a_stroke_resolves_only_nearby_uncertainty_peaks():
    peaks = (
        UncertaintyPeak(LIVER.id, np.array([10, 10, 10]), 1.0),
        UncertaintyPeak(PANCREAS.id, np.array([30, 40, 30]), 1.0),
    )
    uncertain = frozenset({LIVER.id, PANCREAS.id, SPLEEN.id})
    metadata = SegmentationMetadata(uncertain=uncertain, uncertainty_peaks=peaks)
    actual = metadata.apply_edits(create_labels().grid, [np.array([[1, 1, 2]])])
    assert [peak.structure_id for peak in actual.uncertainty_peaks] == [PANCREAS.id]
    assert actual.uncertain == {PANCREAS.id, SPLEEN.id}


def test_packed_probabilities_keep_their_position():
    labels = create_labels()
    maps = {PANCREAS.id: 0.4 * (labels.array == PANCREAS.id), SPLEEN.id: np.zeros((5, 6, 7))}
    (packed,) = pack_probabilities(maps, labels.grid).values()
    assert packed.array.size < labels.array.size
    assert packed.sample_nearest(np.array([[30, 40, 10], [30, 40, 20]])).tolist() == [102, 0]


@pytest.mark.parametrize(("sizes_mm", "expected"), [((10, 10), 2), ((10, 3), 1), ((3, 3), 1)])
def test_a_speck_is_not_counted_as_a_piece(sizes_mm, expected):
    labels = np.zeros((30, 12, 12), np.uint8)
    for start, size in zip((1, 15), sizes_mm, strict=True):
        labels[start : start + size, 1 : 1 + size, 1 : 1 + size] = LIVER.id
    (actual,) = compute_structure_statistics(Volume(labels, np.eye(4)), (LIVER,), set(), set())
    assert actual.pieces == expected
