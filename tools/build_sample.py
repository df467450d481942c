"""Compute the built-in synthetic CT: `python tools/build_sample.py DATA`.

Each training scan is deformed onto a common template, guided by the distances to its organs, and
the results are averaged. The template is moved to the population's mean shape in each round.
"""

import gzip
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from AbdoSegLib import anatomy
from AbdoSegLib.dataset.cases import LabelledCase, list_cases
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.sample import SAMPLE_CT, SAMPLE_LABELS
from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_box
from AbdoSegLib.imaging.writing import write_volume

OUTPUT_GRID = Grid.create_axis_aligned((0, 0, 0), (128, 140, 184), (2.5, 2, 2))
FEATURE_GRID = Grid.create_axis_aligned((0, 0, 0), (96, 80, 104), (4, 4, 4))
HALF_EXTENT_MM = torch.tensor(FEATURE_GRID.spacing * FEATURE_GRID.shape / 2).flip(0).float()
# The template's centre, from the middle of the adrenal glands.
CENTER_RAS = np.array([0, 15, 0])
ITERATION_COUNT = 3
# Control points along each axis, and optimiser steps with them.
LEVELS = ((4, 50), (8, 50), (16, 60), (32, 60))
POINTS_PER_STEP = 12000
REGULARIZATION_WEIGHT = 0.6
# Slices that few scans cover are omitted, so that no individual is recognizable.
MIN_SCAN_COUNT = 6
GUT_LABEL_VALUES = [anatomy.ESOPHAGUS.id, anatomy.STOMACH.id, anatomy.DUODENUM.id]


@dataclass
class Subject:
    """`warp` holds, at each control point of the template, the RAS offset to the same anatomy."""

    scan: Volume
    labels: Volume
    weight: float
    features: Tensor
    warp: Tensor


def sample_field(field: Tensor, points: Tensor) -> Tensor:
    """Sample a (channels, *shape) field that spans `FEATURE_GRID` at (..., 3) RAS points."""
    normalized = (points / HALF_EXTENT_MM).reshape(1, 1, 1, -1, 3)
    values = functional.grid_sample(
        field[None], normalized, padding_mode="border", align_corners=False
    )
    return values.reshape(len(field), -1).T.reshape(*points.shape[:-1], -1)


def compute_voxel_positions(grid: Grid) -> Tensor:
    return torch.from_numpy(grid.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1))).float()


def compute_soft_distance(mask: Array) -> Array:
    """Return a signed distance, squashed to -1..1, with a non-zero gradient everywhere."""
    distance = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    softened: Array = distance / (np.abs(distance) + 2.5) if mask.any() else -np.ones(mask.shape)
    return softened


def prepare_subject(case: LabelledCase) -> Subject | None:
    """None for a scan that lacks an organ, or shows too little of the kidneys."""
    scan, labels = case.read()
    volumes = np.bincount(labels.array.ravel(), minlength=14) * labels.grid.voxel_ml
    if any(volumes[s.id] < 2 * s.min_volume_ml for s in anatomy.ORGANS[:11]):
        return None
    adrenals = np.argwhere(labels.array >= anatomy.ADRENAL_RIGHT.id)
    affine = scan.affine.copy()
    affine[:3, 3] -= scan.grid.to_ras((adrenals.min(0) + adrenals.max(0)) / 2) + CENTER_RAS
    scan, labels = Volume(scan.array, affine), Volume(labels.array, affine)

    coarse = resample(labels, FEATURE_GRID, nearest=True)
    body = np.array(
        [ndimage.binary_fill_holes(plane) for plane in resample(scan, FEATURE_GRID) > -400]
    )
    body = ndimage.binary_opening(np.pad(body, 2, mode="edge"), iterations=2)[2:-2, 2:-2, 2:-2]
    channels = [
        compute_soft_distance(coarse == s.id) * (1.5 if s.id in GUT_LABEL_VALUES else 1)
        for s in anatomy.ORGANS
    ]
    channels.append(compute_soft_distance(body))
    for window in ((-600, -200), (-100, 50), (180, 330)):
        image = resample_windowed(scan, FEATURE_GRID, window) / (window[1] - window[0])
        channels.append(ndimage.gaussian_filter(image, 0.7))
    # The first channel is the scan's coverage along the superior axis.
    heights = scan.grid.corners_ras()[:, 2]
    z = compute_voxel_positions(FEATURE_GRID)[..., 2].numpy()
    channels.insert(0, np.clip(np.minimum(z - heights.min(), heights.max() - z) / 25, 0, 1))
    enhanced = scan.array[labels.array == anatomy.KIDNEY_LEFT.id].mean() > 70
    weight = (1 if enhanced else 0.5) * (1 if scan.grid.spacing.max() < 6 else 0.6)
    features = torch.from_numpy(np.array(channels, np.float32))
    return Subject(scan, labels, weight, features, torch.zeros(3, 4, 4, 4))


def register_subject(subject: Subject, template: Tensor) -> None:
    all_points = compute_voxel_positions(FEATURE_GRID).reshape(-1, 3)
    squared_gradient = sum(
        derivative.square().sum(0) for derivative in torch.gradient(template[1:], dim=(1, 2, 3))
    )
    likelihood = ((torch.as_tensor(squared_gradient) + 0.003) * template[0]).flatten()
    pool = torch.multinomial(likelihood, 400_000, replacement=True)
    targets = template.flatten(1).T
    warp = subject.warp
    for size, steps in LEVELS:
        warp = functional.interpolate(warp[None].detach(), (size,) * 3, mode="trilinear")[0]
        optimizer = torch.optim.Adam([warp.requires_grad_()], lr=3 / size**0.5)
        for _ in range(steps):
            indices = pool[torch.randint(len(pool), (POINTS_PER_STEP,))]
            points = all_points[indices]
            sampled = sample_field(subject.features, points + sample_field(warp, points))
            coverage = sampled[:, :1].detach()
            mismatch = (
                (sampled - targets[indices])[:, 1:].square() * coverage
            ).sum() / coverage.sum()
            cell_mm = 2 * HALF_EXTENT_MM.mean() / size
            strain = sum((warp.diff(dim=axis) / cell_mm).square().mean() for axis in (1, 2, 3))
            optimizer.zero_grad()
            (mismatch + REGULARIZATION_WEIGHT * strain).backward()
            optimizer.step()
    subject.warp = warp.detach()


def compute_source_positions(subjects: list[Subject], grid: Grid) -> list[Tensor]:
    """Return, for each subject, the position in it of each voxel of the mean shape."""
    mean_warp = torch.stack([subject.warp for subject in subjects]).mean(dim=0)
    target_points = points = compute_voxel_positions(grid)
    for _ in range(6):
        points = target_points - sample_field(mean_warp, points)
    return [points + sample_field(subject.warp, points) for subject in subjects]


def compute_mean_features(subjects: list[Subject]) -> Tensor:
    sampled = torch.stack(
        [
            sample_field(s.features, p)
            for s, p in zip(subjects, compute_source_positions(subjects, FEATURE_GRID), strict=True)
        ]
    )
    coverage = sampled[..., :1] + 1e-3
    mean = (sampled * coverage).sum(dim=0) / coverage.sum(dim=0)
    mean[..., 0] = (coverage.sum(dim=0)[..., 0] / 2).clamp(max=1)
    return mean.movedim(-1, 0).contiguous()


def average_subjects(subjects: list[Subject]) -> tuple[Volume, Volume]:
    image, total, squares = np.zeros((3, *OUTPUT_GRID.shape))
    votes = np.zeros((len(anatomy.ORGANS) + 1, *OUTPUT_GRID.shape), np.float32)
    for subject, points in zip(
        subjects, compute_source_positions(subjects, OUTPUT_GRID), strict=True
    ):
        weight = subject.weight * (
            sample_field(subject.features[:1], points)[..., 0].numpy() + 1e-4
        )
        indices = np.moveaxis(subject.scan.grid.to_index(points.numpy()), -1, 0)
        image += weight * ndimage.map_coordinates(
            subject.scan.array, indices, order=1, mode="nearest"
        )
        labels = ndimage.map_coordinates(subject.labels.array, indices, order=0, mode="nearest")
        votes[(labels, *np.indices(OUTPUT_GRID.shape))] += weight
        total += weight
        squares += weight**2
    image /= total
    body = ndimage.binary_opening(np.pad(image > -600, 3, mode="edge"), iterations=3)[
        3:-3, 3:-3, 3:-3
    ]
    body = np.array([ndimage.binary_fill_holes(plane) for plane in ndimage.binary_dilation(body)])
    hounsfield = np.where(body, 4 * np.rint(image / 4), -1000).astype(np.int16)
    label_map = ndimage.gaussian_filter(votes, (0, 0.6, 0.6, 0.6)).argmax(axis=0).astype(np.uint8)
    scans_per_slice = (total**2 / squares * body).sum(axis=(1, 2)) / body.sum(axis=(1, 2))
    box = compute_bounding_box(body & (scans_per_slice >= MIN_SCAN_COUNT)[:, None, None])
    assert box is not None
    return Volume(hounsfield, OUTPUT_GRID.affine).crop_to_box(box), Volume(
        label_map, OUTPUT_GRID.affine
    ).crop_to_box(box)


def main(dataset_directory: Path) -> None:
    torch.manual_seed(0)
    subjects = [
        subject
        for case in list_cases(dataset_directory, "train")
        if (subject := prepare_subject(case))
    ]
    # Averaging unaligned guts would erase them, so the first template is the longest sharp scan.
    template = max(subjects, key=lambda s: s.weight * float(s.features[0].sum())).features
    for iteration in range(ITERATION_COUNT):
        for subject in subjects:
            register_subject(subject, template)
        template = compute_mean_features(subjects)
        print(f"Round {iteration + 1} of {ITERATION_COUNT}, {len(subjects)} scans", file=sys.stderr)
    for volume, path in zip(average_subjects(subjects), (SAMPLE_CT, SAMPLE_LABELS), strict=True):
        write_volume(volume, path)
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), 9, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
