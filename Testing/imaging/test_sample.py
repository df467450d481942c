from itertools import pairwise

from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.sample import SAMPLE_CT, SAMPLE_LABELS
from AbdoSegLib.quality.components import find_connected_components


def test_the_sample_is_at_most_two_megabytes():
    assert SAMPLE_CT.stat().st_size + SAMPLE_LABELS.stat().st_size <= 2_000_000


def test_every_structure_is_one_component(sample_labels):
    assert [
        len(components)
        for components in find_connected_components(sample_labels, anatomy.ORGANS).values()
    ] == [1] * 13


def test_the_gut_is_continuous(sample_labels):
    for upper, lower in pairwise([anatomy.ESOPHAGUS, anatomy.STOMACH, anatomy.DUODENUM]):
        touching = ndimage.binary_dilation(sample_labels.array == upper.id)
        assert (sample_labels.array[touching] == lower.id).sum() > 10
