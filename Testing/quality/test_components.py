import numpy as np
import pytest

from AbdoSegLib.anatomy import DUODENUM, GALLBLADDER, KNOWN_STRUCTURES, LIVER, OTHER_ARTERY, SPLEEN
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.quality.components import remove_small_components


@pytest.fixture
def labels():
    return np.zeros((20, 20, 100), np.uint8)


def clean_label_map(labels):
    return remove_small_components(Volume(labels, np.diag([2.0, 2, 2, 1])), KNOWN_STRUCTURES).array


@pytest.mark.parametrize(("length", "kept"), [(2, False), (3, True)])
def test_components_under_a_tenth_are_removed(labels, length, kept):
    labels[..., :20] = labels[..., 22 : 22 + length] = SPLEEN.id
    actual = clean_label_map(labels)
    assert actual[..., :20].all()
    assert actual[..., 22:].any() == kept


def test_fragments_that_continue_the_gut_stay(labels):
    labels[..., :20] = DUODENUM.id
    for start in (24, 32, 70):
        labels[8:12, 8:12, start : start + 4] = DUODENUM.id
    actual = clean_label_map(labels)
    assert np.array_equal(actual[..., :60], labels[..., :60])
    assert not actual[..., 60:].any()


def test_fragments_that_continue_a_vessel_stay(labels):
    labels[..., :20] = OTHER_ARTERY.id
    for start in (30, 48, 90):
        labels[10, 10, start : start + 8] = OTHER_ARTERY.id
    actual = clean_label_map(labels)
    assert np.array_equal(actual[..., :80], labels[..., :80])
    assert not actual[..., 80:].any()


def test_a_structure_under_its_minimum_volume_is_removed_without_a_hole(labels):
    labels[..., :30] = LIVER.id
    labels[8:11, 8:11, 8:11] = GALLBLADDER.id
    assert (clean_label_map(labels)[..., :30] == LIVER.id).all()
    assert GALLBLADDER.id in labels
