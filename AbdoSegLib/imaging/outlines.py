"""The outlines of a 2D label map."""

import numpy as np

from AbdoSegLib.imaging.volume import Array


def find_outlines(labels: Array) -> Array:
    """Return `labels` at the pixels with a different 4-neighbour, and 0 elsewhere."""
    is_boundary = np.zeros(labels.shape, bool)
    for values, mask in ((labels, is_boundary), (labels.T, is_boundary.T)):
        differs = values[1:] != values[:-1]
        mask[1:] |= differs
        mask[:-1] |= differs
    return np.where(is_boundary, labels, 0)
