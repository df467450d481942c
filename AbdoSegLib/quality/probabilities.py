"""Probability maps, stored as uint8 in a box around each structure."""

from collections.abc import Mapping

import numpy as np

from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_box, pad_box

# By label value: a coarse volume around the structure, scaled to 0..255. Outside, it is 0.
Probabilities = dict[int, Volume]
PROBABILITY_SCALE = 255
MIN_STORED_PROBABILITY = 5


def pack_probabilities(probability_maps: Mapping[int, Array], grid: Grid) -> Probabilities:
    packed = {}
    for value, probability in probability_maps.items():
        quantized = Volume(np.rint(probability * PROBABILITY_SCALE).astype(np.uint8), grid.affine)
        if box := compute_bounding_box(quantized.array > MIN_STORED_PROBABILITY):
            cropped = quantized.crop_to_box(pad_box(box, 1, grid.shape))
            packed[value] = cropped.with_array(cropped.array.copy())
    return packed
