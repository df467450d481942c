"""The Hessian response to bright tubes, evaluated at selected voxels only."""

from itertools import combinations

import numpy as np

from AbdoSegLib.imaging.volume import Array

# An edge between a bright and a dark region also has negative curvature, but a large gradient.
GRADIENT_PENALTY = 0.3
AXIAL_CURVATURE_PENALTY = 0.25


def compute_tubularity(
    smoothed: Array, flat_indices: Array, step: int, min_response: float
) -> Array:
    """Return the response in HU at `flat_indices` of an isotropic, C-contiguous image.

    Derivatives are central differences over `step` voxels, so the indices must be that far from
    the faces. Where the Laplacian already rules out `min_response`, the result is 0.
    """
    values = smoothed.ravel()
    strides = [step * stride // smoothed.itemsize for stride in smoothed.strides]
    forward = values.take(flat_indices + np.array(strides)[:, None])
    backward = values.take(flat_indices - np.array(strides)[:, None])
    diagonal = forward + backward - 2 * values.take(flat_indices)
    gradient = np.sqrt(np.square(forward - backward).sum(axis=0)) / 2
    # In a straight tube, the middle eigenvalue is at most half the Laplacian in magnitude.
    selected = np.flatnonzero(
        -diagonal.sum(axis=0) / 2 - GRADIENT_PENALTY * gradient > min_response
    )
    indices, gradient = flat_indices[selected], gradient[selected]
    diagonal = diagonal.take(selected, axis=1)
    zy, zx, yx = (
        (
            values[indices + a + b]
            + values[indices - a - b]
            - values[indices + a - b]
            - values[indices - a + b]
        )
        / 4
        for a, b in combinations(strides, 2)
    )
    # The trigonometric solution for a symmetric 3 x 3 matrix is far faster than `eigvalsh`.
    mean = diagonal.mean(axis=0)
    zz, yy, xx = diagonal - mean
    scale = np.sqrt((zz**2 + yy**2 + xx**2 + 2 * (zy**2 + zx**2 + yx**2)) / 6) + 1e-4
    determinant = zz * (yy * xx - yx**2) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    angle = np.arccos(np.clip(determinant / (2 * scale**3), -1, 1)) / 3
    largest = mean + 2 * scale * np.cos(angle)
    middle = mean + 2 * scale * np.cos(angle - 2 * np.pi / 3)
    response = np.zeros(len(flat_indices), np.float32)
    response[selected] = (
        -middle - AXIAL_CURVATURE_PENALTY * np.abs(largest) - GRADIENT_PENALTY * gradient
    ).clip(0)
    return response
