import numpy as np
import pytest

from AbdoSegLib.anatomy import LESION, LIVER, PANCREAS, PORTAL_VEIN
from AbdoSegLib.segmentation.layers import flatten_layers


@pytest.mark.parametrize("step", [1, -1])
def test_an_overlap_shows_a_vessel_then_a_lesion_then_the_smaller_organ(step):
    spans = {LIVER: (0, 8), PANCREAS: (1, 7), LESION: (2, 12), PORTAL_VEIN: (3, 20)}
    layers = np.zeros((4, 1, 1, 20), np.uint8)
    for layer, (structure, (start, stop)) in zip(layers, spans.items(), strict=True):
        layer[..., start:stop] = structure.id
    actual = flatten_layers(layers[::step], tuple(spans)[::step])
    assert actual[0, 0, :4].tolist() == [structure.id for structure in spans]
