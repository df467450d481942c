"""Spatial augmentation, as coarse (depth, height, width, 3) grids of RAS sampling positions."""

from itertools import product

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.volume import SUPERIOR_ANTERIOR_RIGHT_AXES, Array
from AbdoSegLib.training.augmentation.fields import RandomSource, copy_to_device
from AbdoSegLib.training.subjects import TrainingSubject

CONTROL_POINT_SPACING_MM = 8.0
# The sigma and the largest amplitude of each elastic deformation.
DEFORMATIONS_MM = ((50.0, 11.0), (22.0, 4.5), (10.0, 1.6))
# About the right, anterior and superior axes.
ROTATION_STD_DEG = (7, 7, 10)
# The range of local scaling of sampling positions. Negative values enlarge the organ.
LOCAL_SCALE_RANGES = {
    anatomy.GALLBLADDER.id: (-0.5, 0.5),
    anatomy.STOMACH.id: (-0.5, 0.4),
    anatomy.SPLEEN.id: (-0.65, 0.3),
    anatomy.PANCREAS.id: (-0.4, 0.5),
    anatomy.DUODENUM.id: (-0.4, 0.4),
    anatomy.ESOPHAGUS.id: (-0.5, 0.3),
    anatomy.KIDNEY_LEFT.id: (-0.3, 0.5),
}
LOCAL_DEFORMATION_PROBABILITY = 0.27


def sample_skewed_crop(random: RandomSource, subject: TrainingSubject) -> Tensor:
    """The paper's augmentation: the organs' box, skewed and up to 10% smaller on each axis."""
    points = np.concatenate(list(subject.points_ras.values()))
    low, high = points.min(axis=0) - 25, points.max(axis=0) + 25
    corners = np.array(list(product((-1.0, 1.0), repeat=3)))
    moved = corners * random.rng.uniform(0.9, 1, corners.shape)
    homogeneous = np.column_stack([corners, np.ones(8)])
    skewed = homogeneous @ np.linalg.lstsq(homogeneous, moved, rcond=None)[0]
    positions_ras = (low + high) / 2 + skewed @ SUPERIOR_ANTERIOR_RIGHT_AXES.T * (high - low) / 2
    return copy_to_device(positions_ras.reshape(2, 2, 2, 3), random.device)


def sample_deformed_grid(random: RandomSource, center_ras: Array, extent_mm: Array) -> Tensor:
    """Return positions around `center_ras` after an elastic and an affine transform."""
    rng, device = random.rng, random.device
    axes = [
        torch.linspace(-size / 2, size / 2, int(size / CONTROL_POINT_SPACING_MM) + 2, device=device)
        for size in extent_mm.tolist()
    ]
    offsets = torch.stack(torch.meshgrid(axes, indexing="ij")[::-1])
    strength = random.sample_uniform(0.1, 1)
    for sigma_mm, amplitude_mm in DEFORMATIONS_MM:
        noise = random.sample_smooth_noise(offsets.shape, sigma_mm / CONTROL_POINT_SPACING_MM)
        offsets.add_(noise, alpha=strength * amplitude_mm)
    rotation = Rotation.from_rotvec(rng.normal(0, ROTATION_STD_DEG), degrees=True).as_matrix()
    scale = np.exp(rng.normal(0, 0.09) + rng.normal(0, 0.07, 3))
    linear = rotation @ (np.diag(scale) + rng.normal(0, 0.04, (3, 3)))
    rotated = offsets.movedim(0, -1) @ copy_to_device(linear.T, device)
    return rotated + copy_to_device(center_ras, device)


def deform_organs_locally(
    random: RandomSource, subject: TrainingSubject, positions_ras: Tensor
) -> Tensor:
    """Scale and shift single organs, displacing their neighbours."""
    for label_value, scale_range in LOCAL_SCALE_RANGES.items():
        points = subject.points_ras.get(label_value)
        if points is None or not random.sample_bernoulli(LOCAL_DEFORMATION_PROBABILITY):
            continue
        radius_mm = 8 + 1.2 * float(np.linalg.norm(points.std(axis=0)))
        common_scale = random.sample_uniform(*scale_range)
        centroid, scale, shift = copy_to_device(
            [
                points.mean(axis=0),
                (common_scale + 2 * random.rng.uniform(*scale_range, 3)) / 3,
                random.rng.normal(0, 0.2 * radius_mm, 3),
            ],
            random.device,
        )
        outward = positions_ras - centroid
        weight = outward.square().sum(-1, keepdim=True).mul_(-0.5 / radius_mm**2).exp_()
        positions_ras = positions_ras + weight * (outward * scale + shift)
    return positions_ras


def clip_center_to_scan(subject: TrainingSubject, center_ras: Array, extent_mm: Array) -> Array:
    """Move a patch's centre so that little of the patch lies outside the scan."""
    corners = subject.grid.corners_ras()
    low, high = corners.min(axis=0), corners.max(axis=0)
    margin = np.minimum(0.4 * extent_mm[::-1], (high - low) / 2)
    clipped: Array = np.clip(center_ras, low + margin, high - margin)
    return clipped
