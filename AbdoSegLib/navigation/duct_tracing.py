"""Tracing a dilated bile duct in the CT, and measuring its diameter."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import BILE_DUCT, DUODENUM, GALLBLADDER, LIVER, PANCREAS, STOMACH, Category
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.morphology import dilate_mask
from AbdoSegLib.navigation.route import (
    compute_normal_directions,
    normalize_vectors,
    resample_polyline,
)
from AbdoSegLib.runtime.requirements import SKIMAGE, require_packages
from AbdoSegLib.segmentation import Segmentation

VOXEL_MM, MARGIN_MM, STEP_MM = 1.25, 20.0, 2.0
MAX_POINT_DISTANCE_MM = 150.0
# Bile is near water. The lumen is within `TOLERANCE_HU` of its value at the user's points.
BILE_RANGE_HU = (-25.0, 60.0)
TOLERANCE_HU = 30.0
# A point moves to the lumen's axis within this distance.
SNAP_RADIUS_MM = 4.0
# The blurred border between fat and tissue has bile's value, and is thinner than this.
MIN_DIAMETER_MM = 4.0
MAX_RADIUS_MM, RAY_STEP_MM, RAY_COUNT = 16.0, 0.5, 12
# The cost of a step is `LUMEN_COST` plus 1 / depth², which is at most 1. The duct runs through the
# pancreatic head even where it is too thin to see, so no detour through other fluid pays.
LUMEN_COST, PANCREAS_COST, ORGAN_COST = 0.4, 0.7, 20.0
ORGAN_BORDER_VOXELS = 2
FLUID_IDS = (STOMACH.id, DUODENUM.id, GALLBLADDER.id)
# Every duct tapers at its lower end, and the upper end is wherever the user began.
END_MARGIN_MM = 6.0


@dataclass(frozen=True, eq=False)
class Duct:
    """`points_ras` run from the upper end toward the papilla, as far as the CT shows a lumen.

    `diameters_mm` has an entry for each point, which is 0 under `MIN_DIAMETER_MM`.
    """

    points_ras: Array
    diameters_mm: Array

    @property
    def distances_mm(self) -> Array:
        steps_mm = np.linalg.norm(np.diff(self.points_ras, axis=0), axis=1)
        return np.append(0, np.cumsum(steps_mm))

    @property
    def narrowest_index(self) -> int:
        """The middle of the narrowest run of points, apart from both ends."""
        distances_mm = self.distances_mm
        margin_mm = min(END_MARGIN_MM, distances_mm[-1] / 4)
        is_inner = (distances_mm >= margin_mm) & (distances_mm <= distances_mm[-1] - margin_mm)
        diameters_mm = np.where(is_inner, self.diameters_mm, np.inf)
        (indices,) = np.nonzero(diameters_mm == diameters_mm.min())
        return int(indices[len(indices) // 2])


def trace_duct(
    scan: Volume, segmentation: Segmentation, seeds_ras: Array, papilla_ras: Array
) -> Duct:
    """Follow the lumen from the seed farthest from the papilla, through the others, toward it."""
    # Imported late, so that Slicer's module opens before its packages are installed.
    require_packages(SKIMAGE)
    from skimage.graph import route_through_array

    seed_distances_mm = np.linalg.norm(seeds_ras - papilla_ras, axis=1)
    if seed_distances_mm.max() > MAX_POINT_DISTANCE_MM:
        raise InputError(
            f"A duct point is {seed_distances_mm.max():.0f} mm from the papilla; place it in the "
            f"bile duct, within {MAX_POINT_DISTANCE_MM:g} mm."
        )
    seeds_ras = seeds_ras[np.argsort(-seed_distances_mm)]
    roi = RegionOfInterest.from_points([*seeds_ras, papilla_ras]).pad(MARGIN_MM)
    grid = roi.create_grid(VOXEL_MM)
    intensities_hu = ndimage.gaussian_filter(
        resample_windowed(scan, grid, SOFT_TISSUE_WINDOW_HU), 0.7
    )
    seed_voxels = np.rint(grid.to_index(seeds_ras)).astype(int)
    bile_hu = float(np.median(intensities_hu[tuple(seed_voxels.T)]))
    if not BILE_RANGE_HU[0] <= bile_hu <= BILE_RANGE_HU[1]:
        raise InputError(
            f"The CT shows {bile_hu:.0f} HU at the duct points, which is not bile; place them in "
            "the middle of a dilated duct."
        )
    is_allowed = np.zeros(256, bool)
    is_allowed[[0, BILE_DUCT.id, LIVER.id, PANCREAS.id]] = True
    is_allowed[[s.id for s in segmentation.structures if s.category is Category.LESION]] = True
    labels = segmentation.labels
    labels = labels.crop_to_box(labels.grid.find_enclosing_box(roi.pad(6).corners_ras()))
    label_map = resample(labels, grid, nearest=True, fill=0)
    allowed_mask = is_allowed[label_map]
    margins_hu = TOLERANCE_HU - np.abs(intensities_hu - np.clip(bile_hu, 0, 30))
    margins_hu[~allowed_mask] = -TOLERANCE_HU
    depths_mm = ndimage.distance_transform_edt(margins_hu > 0, VOXEL_MM)
    # Fluid in the gut and the gallbladder blurs beyond their labels.
    is_fluid_border = dilate_mask(np.isin(label_map, FLUID_IDS), ORGAN_BORDER_VOXELS)
    costs = LUMEN_COST + 1 / np.maximum(depths_mm * ~is_fluid_border, 1) ** 2
    costs = np.where(label_map == PANCREAS.id, np.minimum(costs, PANCREAS_COST), costs)
    costs[~allowed_mask] = ORGAN_COST

    radius = int(SNAP_RADIUS_MM / VOXEL_MM)
    offsets = np.argwhere(np.ones((2 * radius + 1,) * 3)) - radius
    neighbors = seed_voxels[:, None] + offsets
    scores = depths_mm[tuple(np.moveaxis(neighbors, -1, 0))] - 0.5 * np.linalg.norm(offsets, axis=1)
    stops = [
        *(seed_voxels + offsets[scores.argmax(axis=1)]),
        np.rint(grid.to_index(papilla_ras)).astype(int),
    ]
    voxels = np.concatenate(
        [
            route_through_array(costs, start.tolist(), end.tolist())[0]
            for start, end in pairwise(stops)
        ]
    )
    points_ras = ndimage.gaussian_filter1d(
        resample_polyline(grid.to_ras(voxels), STEP_MM), 1.5, axis=0, mode="nearest"
    )
    diameters_mm = _measure_diameters(Volume(margins_hu, grid.affine), points_ras)
    (visible,) = np.nonzero(diameters_mm)
    if len(visible) < 4:
        raise InputError(
            f"The CT shows no duct of {MIN_DIAMETER_MM:g} mm or more between the duct points and "
            "the papilla; place them in the upper part of a dilated duct."
        )
    section = slice(visible[0], visible[-1] + 1)
    return Duct(points_ras[section], diameters_mm[section])


def _measure_diameters(margins: Volume, points_ras: Array) -> Array:
    """Return the lower quartile of the chords in each point's normal plane, in `margins` > 0."""
    tangents = normalize_vectors(np.gradient(points_ras, axis=0))
    directions = compute_normal_directions(tangents, RAY_COUNT)
    steps_mm = np.arange(RAY_STEP_MM / 2, MAX_RADIUS_MM, RAY_STEP_MM)[:, None]
    indices = margins.grid.to_index(points_ras[:, None, None] + steps_mm * directions[:, :, None])
    is_inside = ndimage.map_coordinates(margins.array, np.moveaxis(indices, -1, 0), order=1) > 0
    radii_mm = np.logical_and.accumulate(is_inside, axis=2).sum(axis=2) * RAY_STEP_MM
    chords_mm = radii_mm[:, : RAY_COUNT // 2] + radii_mm[:, RAY_COUNT // 2 :]
    diameters_mm = ndimage.median_filter(np.percentile(chords_mm, 25, axis=1), 3, mode="nearest")
    return np.asarray(np.where(diameters_mm >= MIN_DIAMETER_MM, diameters_mm, 0))
