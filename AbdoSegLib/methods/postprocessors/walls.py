"""Placing the vessels' walls on the scan's own grid.

A voxel's logit is that of a prior, from the method and the traced course, plus a term that is
linear in its HU. The term is 0 half-way between the local lumen and the local background, and it
vanishes where they have no contrast, so that there the method decides alone.
"""

from concurrent.futures import Executor
from functools import reduce
from itertools import product

import numpy as np
from scipy import ndimage, special

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Category
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_box, transform_points
from AbdoSegLib.methods.postprocessors.geodesics import (
    FACE_OFFSETS,
    NEIGHBOUR_OFFSETS,
    VoxelGraph,
    flatten_offsets,
)
from AbdoSegLib.methods.postprocessors.vessel_region import SPACING_MM, Vessel, VesselRegion
from AbdoSegLib.quality.probabilities import PROBABILITY_SCALE
from AbdoSegLib.segmentation import Segmentation

# Voxels under the lower prior are left alone. At the upper one, no HU removes a voxel, so a
# thrombus or a stent stays.
PRIOR_RANGE = (0.08, 0.99)
COURSE_PRIOR = 0.8
COURSE_NEIGHBOUR_PRIOR = 0.3
COURSE_LOGIT = 0.5
LUMEN_PRIOR = 0.5
# With the neighbours of the result, this must not exceed `BORDER_VOXELS`.
LUMEN_GROWTH_VOXELS = 3
MIN_LUMEN_EXCESS_HU = 20
INTENSITY_WEIGHT = 5.0
# In thick slices an artery is mostly partial volume, so its wall errs on the wide side.
MIN_LOGITS = {Category.ARTERY: -0.7, Category.VEIN: 0.0}
NOISE_HU = 30.0
MIN_BACKGROUND_HU = -60
# Partial volume darkens a thin vessel down to this fraction of its trunk's HU.
MIN_LUMEN_FRACTION = {Category.ARTERY: 0.7, Category.VEIN: 0.9}
# Along axes with a finer spacing, three voxels are averaged against noise.
MAX_AVERAGED_SPACING_MM = 1.1
MIN_COMPONENT_ML = 0.2


def place_walls(
    scan: Volume,
    segmentation: Segmentation,
    region: VesselRegion,
    courses: list[Array],
    pool: Executor,
) -> Volume:
    """Return new labels. `courses` has flat indices of the region for each of its vessels."""
    priors = [
        _compute_prior(region, v, course) for v, course in zip(region.vessels, courses, strict=True)
    ]
    total_prior = reduce(np.add, priors)
    band = region.find_interior_voxels(total_prior > PRIOR_RANGE[0])
    if not band.size:
        return segmentation.labels
    local_intensities = pool.submit(_measure_local_intensities, region, band, total_prior)
    labels = segmentation.labels.with_array(segmentation.labels.array.copy())
    indices = _find_scan_voxels(region, band, scan.grid)
    indices = indices[region.create_traversable_table()[labels.array[*indices.T]]]
    if not indices.size:
        return segmentation.labels
    hounsfield = _sample_denoised(scan, indices)
    coordinates = transform_points(np.linalg.solve(region.grid.affine, scan.affine), indices).T
    peak_hu, background_hu = local_intensities.result()

    def compute_logits(vessel: Vessel, prior: Array, course: Array) -> Array:
        min_lumen_hu = MIN_LUMEN_FRACTION[vessel.structure.category] * vessel.lumen_hu
        lumen_hu = peak_hu.clip(min_lumen_hu, vessel.lumen_hu)
        contrast_hu = (lumen_hu - background_hu).clip(0)
        slopes, intercepts = np.zeros((2, *region.grid.shape), np.float32)
        slopes.flat[band] = INTENSITY_WEIGHT * contrast_hu / (contrast_hu**2 + NOISE_HU**2)
        intercepts.flat[band] = -slopes.flat[band] * (lumen_hu + background_hu) / 2
        probability = ndimage.map_coordinates(prior, coordinates, order=1)
        near = np.flatnonzero(probability > PRIOR_RANGE[0])
        slope, intercept = (
            ndimage.map_coordinates(field, coordinates[:, near], order=1)
            for field in (slopes, intercepts)
        )
        logits = np.full(len(indices), -np.inf)
        logits[near] = special.logit(probability[near].clip(*PRIOR_RANGE))
        logits[near] += intercept + slope * np.minimum(hounsfield[near], vessel.lumen_hu)
        # The course keeps the tree connected where partial volume darkens the vessel.
        on_course = np.isin(
            np.ravel_multi_index(indices.T, scan.array.shape),
            _rasterize_course(region, course, scan.grid),
        )
        logits[on_course] = logits[on_course].clip(COURSE_LOGIT)
        return logits

    logits = np.array(list(pool.map(compute_logits, region.vessels, priors, courses)))
    thresholds = np.array([MIN_LOGITS[vessel.structure.category] for vessel in region.vessels])
    logits[logits <= thresholds[:, None]] = -np.inf
    vessel_values = np.array([vessel.structure.id for vessel in region.vessels], np.uint8)
    new_values = vessel_values[logits.argmax(axis=0)] * np.isfinite(logits).any(axis=0)
    old_values = labels.array[*indices.T]

    def remove_islands(label_value: int) -> None:
        members = np.flatnonzero(new_values == label_value)
        was_vessel = old_values[members] == label_value
        new_values[members[_find_islands(indices[members], was_vessel, scan.grid)]] = 0

    list(pool.map(remove_islands, vessel_values.tolist()))
    vacated = indices[(new_values == 0) & np.isin(old_values, vessel_values)]
    labels.array[*indices[new_values > 0].T] = new_values[new_values > 0]
    labels.array[*vacated.T] = _find_replacement_labels(segmentation, region, vacated)
    return labels


def _compute_prior(region: VesselRegion, vessel: Vessel, course: Array) -> Array:
    prior = vessel.probability.copy()
    is_vein = vessel.structure.category is Category.VEIN
    lumen = _grow_lumen_in_pancreas(region, vessel, course) if is_vein else course
    neighbours = (lumen[:, None] + flatten_offsets(FACE_OFFSETS, prior.shape)).ravel()
    for indices, value in (
        (neighbours, COURSE_NEIGHBOUR_PRIOR),
        (lumen, LUMEN_PRIOR),
        (course, COURSE_PRIOR),
    ):
        prior.flat[indices] = np.maximum(prior.flat[indices], value)
    return prior


def _grow_lumen_in_pancreas(region: VesselRegion, vessel: Vessel, course: Array) -> Array:
    """Add the bright pancreas voxels around `course`, which is far thinner than a vein.

    Outside the pancreas, growth would leak into enhancing bowel.
    """
    pancreas_value = region.label_values[anatomy.PANCREAS.name]
    pancreas_hu = region.parenchyma_hu[pancreas_value]
    threshold_hu = pancreas_hu + max((vessel.lumen_hu - pancreas_hu) / 2, MIN_LUMEN_EXCESS_HU)
    offsets = flatten_offsets(FACE_OFFSETS, region.grid.shape)
    lumen = course
    for _ in range(LUMEN_GROWTH_VOXELS):
        neighbours = (lumen[:, None] + offsets).ravel()
        is_blood = region.label_map.flat[neighbours] == pancreas_value
        is_blood &= region.hounsfield.flat[neighbours] > threshold_hu
        lumen = np.union1d(lumen, neighbours[is_blood])
    return lumen


def _rasterize_course(region: VesselRegion, course: Array, scan_grid: Grid) -> Array:
    """Return the flat indices of the scan's voxels on the lines between adjacent course voxels."""
    graph = VoxelGraph(course, region.grid.shape, SPACING_MM)
    points = np.column_stack(np.unravel_index(course, region.grid.shape))
    points = scan_grid.to_index(region.grid.to_ras(points))
    tails, steps = points[graph.tails], points[graph.heads] - points[graph.tails]
    fractions = np.linspace(0, 1, 1 + int(np.ceil(np.abs(steps).max(initial=1))))
    indices = np.rint(tails + fractions[:, None, None] * steps).astype(int).reshape(-1, 3)
    return np.asarray(np.ravel_multi_index(indices.T, scan_grid.shape, mode="clip"))


def _find_islands(indices: Array, was_vessel: Array, scan_grid: Grid) -> Array:
    """Mask the `indices` whose component is tiny, or has no voxel that the method labelled."""
    if not indices.size:
        return was_vessel
    padded = indices - indices.min(axis=0) + 1
    shape = tuple((padded.max(axis=0) + 2).tolist())
    graph = VoxelGraph(np.ravel_multi_index(padded.T, shape), shape, 1)
    components = graph.label_components(np.ones(len(indices), bool))
    is_island = np.bincount(components) * scan_grid.voxel_ml < MIN_COMPONENT_ML
    is_island |= np.bincount(components, was_vessel) == 0
    return np.asarray(is_island[components])


def _measure_local_intensities(
    region: VesselRegion, band: Array, total_prior: Array
) -> tuple[Array, Array]:
    """Return the maximum HU beside each voxel, and the mean HU of the non-vessel around it."""
    hounsfield, shape = region.hounsfield.ravel(), region.grid.shape
    adjacent = flatten_offsets(FACE_OFFSETS, shape)[:, None] + band
    peak_hu = np.maximum(hounsfield[adjacent].max(axis=0), hounsfield[band])
    surrounding = flatten_offsets(2 * NEIGHBOUR_OFFSETS, shape)[:, None] + band
    weights = (1 - total_prior.ravel()[surrounding]).clip(0.01) ** 8
    weights /= np.abs(NEIGHBOUR_OFFSETS).sum(axis=1, keepdims=True) ** 2
    weighted_hu = weights * hounsfield[surrounding].clip(MIN_BACKGROUND_HU)
    return peak_hu, weighted_hu.sum(axis=0) / weights.sum(axis=0)


def _find_scan_voxels(region: VesselRegion, band: Array, scan_grid: Grid) -> Array:
    """Return the (N, 3) indices of the scan's voxels whose centres lie in `band`."""
    mask = Volume(np.zeros(region.grid.shape, np.uint8), region.grid.affine)
    mask.array.flat[band] = 1
    tight_box = compute_bounding_box(mask.array)
    if tight_box is None:
        return np.zeros((0, 3), np.intp)
    box = scan_grid.find_enclosing_box(region.grid.crop_to_box(tight_box).corners_ras())
    in_band = resample(mask, scan_grid.crop_to_box(box), nearest=True, fill=0).view(bool)
    indices = np.column_stack(np.unravel_index(np.flatnonzero(in_band), in_band.shape))
    return indices + np.array([span.start for span in box])


def _sample_denoised(scan: Volume, indices: Array) -> Array:
    offsets = [(-1, 0, 1) if mm < MAX_AVERAGED_SPACING_MM else (0,) for mm in scan.grid.spacing]
    shifted = [
        [(indices[:, axis] + offset).clip(0, size - 1) for offset in offsets[axis]]
        for axis, size in enumerate(scan.array.shape)
    ]
    samples = [
        scan.array[index].astype(np.float32).clip(*SOFT_TISSUE_WINDOW_HU)
        for index in product(*shifted)
    ]
    means: Array = np.mean(samples, axis=0)
    return means


def _find_replacement_labels(
    segmentation: Segmentation, region: VesselRegion, indices: Array
) -> Array:
    """For voxels that leave a vessel: the pancreas or liver where likelier than not, else 0."""
    points_ras = segmentation.labels.grid.to_ras(indices)
    stored = segmentation.metadata.probabilities

    def sample_probability(label_value: int) -> Array:
        volume = stored.get(label_value)
        return (
            volume.sample_nearest(points_ras) / PROBABILITY_SCALE
            if volume
            else np.zeros(len(indices))
        )

    remainder = 1 - sum(sample_probability(vessel.structure.id) for vessel in region.vessels)
    label_values = np.zeros(len(indices), np.uint8)
    for label_value in np.flatnonzero(region.create_lookup_table(anatomy.LIVER, anatomy.PANCREAS)):
        label_values[sample_probability(int(label_value)) > np.maximum(remainder / 2, 0)] = (
            label_value
        )
    return label_values
