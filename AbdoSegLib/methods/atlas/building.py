"""Construction of an atlas from labelled scans."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from AbdoSegLib.anatomy import ORGANS, StructureTable
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume, compute_bounding_box
from AbdoSegLib.methods.atlas import store
from AbdoSegLib.methods.atlas.keypoints import (
    LEVEL_STEPS,
    Keypoints,
    PyramidLevel,
    compute_descriptors,
    fit_projection,
)
from AbdoSegLib.methods.atlas.store import Atlas, AtlasSubject, Sampling
from AbdoSegLib.methods.localization import find_abdomen
from AbdoSegLib.methods.protocol import BodyRegion

MIN_SUBJECT_COUNT = 3
MARGIN_VOXELS = 18
# For each level: the keypoints per subject, and their maximum distance from its organs.
KEYPOINT_COUNTS = (2500, 7000)
KEYPOINT_RADIUS_VOXELS = (20, 5)
MIN_KEYPOINT_COUNT = 50
BODY_THRESHOLD = 0.02
# Two classes are adjacent if they share at least this many voxel faces, on average.
MIN_SHARED_FACES = 4


@dataclass(frozen=True, eq=False)
class SubjectFeatures:
    """The data of one scan that does not depend on the descriptor projection."""

    classes: Array
    positions: list[Array]
    features: list[Array]
    histograms: Array
    shared_faces: Array
    shows_abdomen: bool


def build_atlas(
    name: str,
    pairs: Iterable[tuple[Volume, Volume]],
    structures: StructureTable,
    sampling: Sampling,
) -> Atlas:
    """`pairs` yields each scan with its label map."""
    return assemble_atlas(
        name,
        [extract_subject_features(*pair, structures, sampling) for pair in pairs],
        structures,
        sampling,
    )


def assemble_atlas(
    name: str,
    subject_features: list[SubjectFeatures],
    structures: StructureTable,
    sampling: Sampling,
) -> Atlas:
    if len(subject_features) < MIN_SUBJECT_COUNT:
        raise InputError(
            f"An atlas needs at least {MIN_SUBJECT_COUNT} labelled scans, not "
            f"{len(subject_features)}; add more."
        )
    projections = np.array(
        [
            fit_projection(np.concatenate([item.features[level][::4] for item in subject_features]))
            for level in range(len(LEVEL_STEPS))
        ]
    )
    subjects = tuple(
        AtlasSubject(
            item.classes,
            tuple(
                map(Keypoints, item.positions, map(compute_descriptors, item.features, projections))
            ),
        )
        for item in subject_features
    )
    histograms = np.mean([item.histograms for item in subject_features], axis=0)
    adjacency = (
        np.mean([item.shared_faces for item in subject_features], axis=0) >= MIN_SHARED_FACES
    )
    # A whole-body CT shows the abdomen even if its atlas is of the heart, so the table counts too.
    abdominal_names = {structure.name for structure in ORGANS if not structure.leaves_abdomen}
    is_abdomen = any(structure.name in abdominal_names for structure in structures)
    is_abdomen &= 2 * sum(item.shows_abdomen for item in subject_features) > len(subject_features)
    body_region = BodyRegion.ABDOMEN if is_abdomen else BodyRegion.OTHER
    return Atlas(
        name, body_region, structures, sampling, projections, histograms, adjacency, subjects
    )


def extract_subject_features(
    scan: Volume, labels: Volume, structures: StructureTable, sampling: Sampling
) -> SubjectFeatures:
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[[s.id for s in structures]] = store.FIRST_ORGAN + np.arange(len(structures))
    organs = labels.with_array(lookup_table[labels.array])
    grid = _create_subject_grid(labels, structures, sampling.voxel_mm)
    image = sampling.sample(scan, grid)
    classes = resample(organs, grid, nearest=True, fill=store.OUTSIDE_SCAN)
    is_in_scan = classes != store.OUTSIDE_SCAN
    distance = ndimage.distance_transform_edt(~is_in_scan | (classes == 0))
    classes = np.where(classes == 0, _classify_body_regions(image), classes)

    positions, features = [], []
    for step, count, radius in zip(
        LEVEL_STEPS, KEYPOINT_COUNTS, KEYPOINT_RADIUS_VOXELS, strict=True
    ):
        level = PyramidLevel(image, step)
        indices = level.detect_keypoints()
        voxels = tuple((indices * step).T)
        indices = indices[(distance[voxels] <= radius) & is_in_scan[voxels]]
        indices = _select_distributed_keypoints(indices, count)
        positions.append(level.to_position(indices))
        features.append(level.extract_features(indices))
    if (keypoint_count := min(map(len, positions))) < MIN_KEYPOINT_COUNT:
        raise InputError(
            f"A scan has only {keypoint_count} keypoints near its labels, and "
            f"{MIN_KEYPOINT_COUNT} are required; leave it out."
        )

    class_count = store.FIRST_ORGAN + len(structures)
    counts = _count_pairs(
        classes[is_in_scan],
        store.compute_intensity_bins(image)[is_in_scan],
        (class_count, store.BIN_COUNT),
    )
    histograms = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shows_abdomen = sampling.window_hu is not None and _shows_abdomen(scan)
    shared_faces = _count_shared_faces(classes, class_count)
    return SubjectFeatures(classes, positions, features, histograms, shared_faces, shows_abdomen)


def _shows_abdomen(scan: Volume) -> bool:
    try:
        find_abdomen(scan)
    except InputError:
        return False
    return True


def _create_subject_grid(labels: Volume, structures: StructureTable, voxel_mm: float) -> Grid:
    bounded_values = [s.id for s in structures if not s.leaves_abdomen]
    box = compute_bounding_box(np.isin(labels.array, bounded_values))
    if box is None:
        raise InputError(
            f"A label map holds none of the structures (ids {bounded_values}); check its ids."
        )
    region = RegionOfInterest.from_points(labels.grid.crop_to_box(box).corners_ras())
    return (
        region.pad(voxel_mm * MARGIN_VOXELS * np.array([1, 1, 1.8]))
        .clip_to_grid(labels.grid)
        .create_grid(voxel_mm)
    )


def _select_distributed_keypoints(indices: Array, count: int) -> Array:
    """Select `count` keypoints, the strongest of each 3 x 3 x 3 block first."""
    _, first_indices = np.unique(indices // 3, axis=0, return_index=True)
    is_first = np.isin(np.arange(len(indices)), first_indices)
    kept: Array = indices[np.sort(np.argsort(~is_first, kind="stable")[:count])]
    return kept


def _classify_body_regions(image: Array) -> Array:
    """The envelope is skin and the fat under it; the cavity is the muscle wall and all within."""
    in_slice = np.ones((1, 3, 3), bool)

    def find_enclosed_voxels(mask: Array) -> Array:
        """Return the voxels that have `mask` in all four directions within their slice."""
        inside = np.ones_like(mask)
        for axis in (1, 2):
            inside &= np.logical_or.accumulate(mask, axis)
            inside &= np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
        return inside

    body = find_enclosed_voxels(ndimage.binary_opening(image > BODY_THRESHOLD, in_slice))
    cavity = find_enclosed_voxels(ndimage.binary_opening(image > threshold_otsu(image), in_slice))
    regions = np.select([cavity, body], [store.CAVITY, store.ENVELOPE], store.BACKGROUND)
    return regions.astype(np.uint8)


def _count_pairs(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    flat = np.ravel_multi_index((rows, columns), shape)
    return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)


def _count_shared_faces(classes: Array, class_count: int) -> Array:
    faces = np.zeros((class_count, class_count))
    for axis in range(3):
        lines = np.moveaxis(classes, axis, 0)
        differs = (lines[1:] != lines[:-1]) & (
            np.maximum(lines[1:], lines[:-1]) != store.OUTSIDE_SCAN
        )
        faces += _count_pairs(lines[1:][differs], lines[:-1][differs], (class_count, class_count))
    return faces + faces.T
