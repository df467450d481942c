"""Real scans on a scanner's 512 x 512 grid, with noise, so that they compress like real files."""

import numpy as np

from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.scores import compute_labels_from_scores
from AbdoSegLib.imaging.volume import Grid, Volume, compute_bounding_boxes, pad_box

PIXEL_MM = 0.78


def resample_to_scanner_grid(scan: Volume, slice_count: int, slice_mm: float) -> Volume:
    """Start at the scan's superior end. Slices beyond its inferior end are air."""
    corners = scan.grid.corners_ras()
    center = RegionOfInterest.from_points(corners).center_ras
    center[2] = corners[:, 2].max() - slice_count * slice_mm / 2
    grid = Grid.create_axis_aligned(center, (slice_count, 512, 512), (slice_mm, PIXEL_MM, PIXEL_MM))
    voxels = resample(scan, grid, fill=-1000)
    rng = np.random.default_rng(0)
    for plane in voxels:
        plane += rng.normal(0, 12, plane.shape).astype(plane.dtype)
    return Volume(voxels, grid.affine)


def resample_labels(scan: Volume, labels: Volume) -> Volume:
    """Interpolate, since staircase artefacts would be errors that no stroke can correct."""
    scores = {}
    for value, box in compute_bounding_boxes(labels.array).items():
        cropped = labels.crop_to_box(pad_box(box, 1, labels.array.shape))
        scores[value] = cropped.with_array((cropped.array == value) - np.float32(0.5))
    return compute_labels_from_scores(scores, scan.grid)
