import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.methods.localization import find_abdomen
from AbdoSegLib.quality.components import remove_small_components
from Testing.shapes import axis_orders, flips, reorient_volume, triples

ORGAN_IDS = [structure.id for structure in ORGANS if not structure.leaves_abdomen]


def compute_fraction_inside(crop, labels):
    return crop.contains(labels.grid.to_ras(np.argwhere(np.isin(labels.array, ORGAN_IDS)))).mean()


@settings(max_examples=8)
@given(order=axis_orders, flipped=flips, scale=st.floats(0.8, 1.2), shift=triples(-900, 900))
def test_the_crop_follows_the_patient(sample_scan, sample_labels, order, flipped, scale, shift):
    affine = make_affine(scale * np.eye(3), shift) @ sample_scan.affine
    crop = find_abdomen(reorient_volume(Volume(sample_scan.array, affine), order, flipped))
    assert compute_fraction_inside(crop, Volume(sample_labels.array, affine)) == 1


def test_noise_holds_no_abdomen(sample_scan):
    noise = np.random.default_rng(0).normal(0, 200, sample_scan.array.shape)
    with pytest.raises(InputError, match="No upper abdomen"):
        find_abdomen(sample_scan.with_array(noise))


@pytest.mark.real_data
def test_every_real_abdomen_is_found_alike_in_full_and_clipped_scans(real_data):
    for case in list_cases(real_data, "validation") + list_cases(real_data, "train"):
        scan, labels = case.read()
        crop = find_abdomen(scan)
        assert compute_fraction_inside(crop, remove_small_components(labels, ORGANS)) > 0.98, (
            case.name
        )
        assert crop.size_mm[2] < 420, case.name
        clipped = find_abdomen(scan.with_array(scan.array.clip(-125, 275)))
        assert np.array_equal(clipped.corners_ras(), crop.corners_ras()), case.name
