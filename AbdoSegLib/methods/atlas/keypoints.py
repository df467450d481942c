"""Keypoints on axial slices, and descriptors of the volume around any voxel.

As in upright SURF, keypoints are peaks of the Hessian's determinant, and a descriptor holds pooled
gradients and their magnitudes. Ours also includes the adjacent slices.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from AbdoSegLib.imaging.volume import Array

# Gradients saturate at this magnitude, which makes descriptors robust to the contrast phase.
GRADIENT_SATURATION = 0.06
POOLING_VOXELS = 0.9
CELL_VOXELS = 2
CELL_OFFSETS = np.array(list(product((0, CELL_VOXELS, 2 * CELL_VOXELS), repeat=3)))
MIN_RESPONSE = 1e-5
DESCRIPTOR_LENGTH = 32
# The voxel size of each level, as a multiple of the atlas's.
LEVEL_STEPS = (2, 1)


@dataclass(frozen=True, eq=False)
class Keypoints:
    """One row per keypoint, in descending order of response. Descriptors have unit length."""

    positions: Array
    descriptors: Array


class PyramidLevel:
    """A scan at one resolution. Intensities run from 0 to 1."""

    def __init__(self, image: Array, step: int) -> None:
        self.step = step
        counts = np.array(image.shape) // step
        blocks = image[tuple(map(slice, counts * step))]
        self.image = blocks.reshape([n for count in counts for n in (count, step)]).mean((1, 3, 5))
        self._channels = np.pad(
            _compute_channels(self.image), [(CELL_VOXELS,) * 2] * 3 + [(0, 0)], "edge"
        )

    def to_position(self, indices: Array) -> Array:
        positions: Array = indices * self.step + (self.step - 1) / 2
        return positions

    def to_index(self, positions: Array) -> Array:
        indices: Array = (positions - (self.step - 1) / 2) / self.step
        return indices

    def detect_keypoints(self) -> Array:
        """Return the indices of in-slice blobs and saddles, in descending order of response."""
        rows, columns = np.gradient(ndimage.gaussian_filter(self.image, (0, 0.6, 0.6)), axis=(1, 2))
        second_derivative, mixed = np.gradient(rows, axis=(1, 2))
        response = np.abs(second_derivative * np.gradient(columns, axis=2) - mixed**2)
        peaks = (response == ndimage.maximum_filter(response, (1, 3, 3))) & (
            response > MIN_RESPONSE
        )
        indices: Array = np.argwhere(peaks)[np.argsort(-response[peaks], kind="stable")]
        return indices

    def extract_features(self, indices: Array) -> Array:
        """Return a row for each voxel, with every channel of every descriptor cell around it."""
        voxels = indices[:, None] + CELL_OFFSETS
        features: Array = self._channels[tuple(np.moveaxis(voxels, -1, 0))]
        return features.reshape(len(indices), len(CELL_OFFSETS) * self._channels.shape[-1])

    def compute_dense_descriptors(self, projection: Array) -> Array:
        """Return a descriptor for each voxel, on a last axis."""
        _, height, width = self.image.shape
        descriptors = np.empty((*self.image.shape, DESCRIPTOR_LENGTH), np.float32)
        for index, plane in enumerate(descriptors):
            cells = [
                self._channels[index + z, y : y + height, x : x + width] for z, y, x in CELL_OFFSETS
            ]
            plane[...] = compute_descriptors(np.concatenate(cells, axis=-1), projection)
        return descriptors


def _compute_channels(image: Array) -> Array:
    gradients = np.array(np.gradient(image))
    gradients /= np.sqrt(np.square(gradients).sum(axis=0) + GRADIENT_SATURATION**2)
    channels = np.concatenate([1.5 * gradients, np.abs(gradients), np.sqrt(image)[None]])
    pooled: Array = ndimage.gaussian_filter(channels, (0, *[POOLING_VOXELS] * 3), truncate=2.5)
    return np.moveaxis(pooled, 0, -1)


def fit_projection(features: Array) -> Array:
    """Return the partly whitened principal axes of `features`. The last row is an offset."""
    variances, axes = np.linalg.eigh(np.cov(features.T))
    axes = (axes / np.maximum(variances, 1e-9) ** 0.2)[:, -DESCRIPTOR_LENGTH:]
    return np.vstack([axes, -features.mean(axis=0) @ axes]).astype(np.float32)


def compute_descriptors(features: Array, projection: Array) -> Array:
    flat = features.reshape(-1, features.shape[-1]) @ projection[:-1] + projection[-1]
    flat /= np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-6
    descriptors: Array = flat.reshape(*features.shape[:-1], DESCRIPTOR_LENGTH)
    return descriptors
