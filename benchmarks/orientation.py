"""Dice and route on the validation scans, resampled with the patient rolled about the long axis.

Usage: python benchmarks/orientation.py DATA_DIRECTORY [METHOD [ANGLES_PER_SCAN]]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from AbdoSegLib.anatomy import PAPER_STRUCTURES
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.methods.localization import create_roll_matrix, transform_volume
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.pipeline import Options, predict_segmentation

ANGLES_DEGREES = (90, 180, 270, 15, 45, 135, 200, 340, 30, 300)


def measure_roll(
    scan: Volume, reference: Volume, degrees: float, options: Options
) -> tuple[float, float, Array]:
    """Return the mean Dice, and the estimated angle and the route with the roll undone."""
    rotation = create_roll_matrix(degrees)
    if degrees:
        rolled = transform_volume(scan, rotation)
        bounds = RegionOfInterest.from_points(rolled.grid.corners_ras())
        shape = np.rint(bounds.size_mm[::-1] / scan.grid.spacing)
        grid = Grid.create_axis_aligned(bounds.center_ras, shape, scan.grid.spacing)
        scan = Volume(resample(rolled, grid, fill=-1000), grid.affine)
    segmentation = predict_segmentation(scan, options)
    labels = transform_volume(segmentation.labels, rotation.T)
    label_map = resample(labels, reference.grid, nearest=True, fill=0)
    scores = compute_dice_scores(label_map, reference.array, PAPER_STRUCTURES)
    right = rotation.T @ segmentation.metadata.patient_rotation[:, 0]
    route_ras = make_plan(scan, segmentation, Request()).route.points_ras @ rotation
    residual_degrees = float(np.degrees(np.arctan2(right[1], right[0])))
    return float(np.nanmean(list(scores.values()))), residual_degrees, route_ras


def main(data_directory: str, method: str = "auto", angle_count: str = "10") -> None:
    options, differences = Options(method=method), []
    for index, case in enumerate(list_cases(Path(data_directory), "validation")):
        scan, reference = case.read()
        supine_dice, _, supine_route = measure_roll(scan, reference, 0, options)
        for degrees in np.roll(ANGLES_DEGREES, -index)[::-1][: int(angle_count)].tolist():
            dice, residual, route = measure_roll(scan, reference, degrees, options)
            distances = KDTree(route).query(supine_route)[0]
            differences.append(dice - supine_dice)
            print(
                f"{case.name:<26}{degrees:>4} degrees, residual {residual:+3.0f}: Dice "
                f"{supine_dice:.3f} to {dice:.3f}; route within {np.median(distances):.1f} mm "
                f"(median) and {distances.max():.0f} mm",
                flush=True,
            )
    print(f"Change in Dice: mean {np.mean(differences):+.3f}, worst {min(differences):+.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
