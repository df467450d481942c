"""Labels on a fine grid from class scores on a coarse one."""

from collections.abc import Mapping

import numpy as np

from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume


def compute_labels_from_scores(scores: Mapping[int, Volume], grid: Grid) -> Volume:
    """Give each voxel the label value with the highest score, or 0 if none is positive.

    Interpolating scores rather than labels avoids staircase artefacts. Each score volume needs to
    cover only its structure.
    """
    labels = np.zeros(grid.shape, np.uint8)
    best = np.zeros(grid.shape, np.float32)
    for value, score in scores.items():
        box = grid.find_enclosing_box(score.grid.corners_ras())
        if labels[box].size:
            values = _upsample_score(score, grid.crop_to_box(box))
            np.copyto(labels[box], np.uint8(value), where=values > best[box])
            np.maximum(best[box], values, out=best[box])
    return Volume(labels, grid.affine)


def _upsample_score(score: Volume, grid: Grid) -> Array:
    """Interpolate linearly. Where the axes are parallel, three matrix products are much faster."""
    to_index = np.linalg.solve(score.affine, grid.affine)
    is_coupled = np.abs(to_index[:3, :3]) > 1e-6
    if is_coupled.sum() != 3:
        return resample(score, grid, fill=-1)
    source_axes = is_coupled.argmax(axis=0).tolist()
    values = np.ascontiguousarray(score.array.transpose(source_axes), np.float32)
    weights = []
    for axis, source_axis in enumerate(source_axes):
        size = values.shape[axis]
        step, start = to_index[source_axis, [axis, 3]]
        positions = np.clip(start + step * np.arange(grid.shape[axis]), 0, size - 1)
        distances = np.abs(positions[:, None] - np.arange(size))
        weights.append(np.maximum(1 - distances, 0).astype(np.float32))
    upsampled: Array = weights[1] @ (np.tensordot(weights[0], values, 1) @ weights[2].T)
    return upsampled
