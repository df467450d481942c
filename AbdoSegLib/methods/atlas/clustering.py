"""Image-adaptive centroidal Voronoi clusters, and the graph of their shared surfaces."""

import numpy as np
from scipy import sparse
from skimage.segmentation import slic

from AbdoSegLib.graphcut.cut import Edges
from AbdoSegLib.imaging.volume import Array

CLUSTER_VOXELS = 27
# The intensity difference that is equivalent to a distance of one cluster width.
COMPACTNESS = 0.12
ITERATIONS = 3


def compute_supervoxels(image: Array) -> Array:
    """Return each voxel's cluster index, consecutive from 0."""
    count = max(image.size // CLUSTER_VOXELS, 1)
    clusters = slic(
        image, count, COMPACTNESS, ITERATIONS, enforce_connectivity=False, channel_axis=None
    )
    renumbered: Array = (np.cumsum(np.bincount(clusters.ravel()) > 0, dtype=np.int32) - 1)[clusters]
    return renumbered


def compute_shared_surfaces(clusters: Array, face_weights: list[Array]) -> Edges:
    """Return an edge for each pair of adjacent clusters, with the sum of their face weights.

    `face_weights` has an array for each axis, which is one shorter than the image along it.
    """
    parts = []
    for axis, weights in enumerate(face_weights):
        lines = np.moveaxis(clusters, axis, 0)
        differs = lines[1:] != lines[:-1]
        parts.append(
            (lines[1:][differs], lines[:-1][differs], np.moveaxis(weights, axis, 0)[differs])
        )
    first, second, weights = map(np.concatenate, zip(*parts, strict=True))
    pairs = (np.minimum(first, second), np.maximum(first, second))
    summed = sparse.csr_array((weights, pairs), (int(clusters.max()) + 1,) * 2).tocoo()
    return Edges(summed.row, summed.col, summed.data)
