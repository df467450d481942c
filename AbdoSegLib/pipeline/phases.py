"""Segmenting a second contrast phase, and registering it to the first."""

from dataclasses import replace

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import MAX_LABEL, PANCREAS, create_custom_structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.registration import Registration, register_scans
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import (
    Array,
    Grid,
    Volume,
    compute_bounding_box,
    make_affine,
    pad_box,
)
from AbdoSegLib.navigation.morphology import find_boundary_voxels
from AbdoSegLib.navigation.neighborhood import VOXEL_MM
from AbdoSegLib.navigation.second_phase import SecondPhase
from AbdoSegLib.pipeline import predict_segmentation
from AbdoSegLib.segmentation import Segmentation

# The phases are registered this far around the pancreas.
MARGIN_MM = 85.0
MAX_RESIDUAL_MM = 5.0
MIN_CORRELATION = 0.9
OUTSIDE = replace(
    create_custom_structure(MAX_LABEL, "Outside the second phase"), name="outside_second_phase"
)


def register_second_phase(
    scan: Volume,
    segmentation: Segmentation,
    second_scan: Volume,
    second_segmentation: Segmentation | None = None,
) -> SecondPhase:
    """Return the value for `Request.second_phase`, or raise `InputError` if registration fails.

    `second_scan` is segmented with the default method unless `second_segmentation` is given. The
    registration follows the CT, so the pancreas labels measure its error independently.
    """
    first_ras = _sample_pancreas_surface(segmentation.get_layer(PANCREAS))
    second = second_segmentation or predict_segmentation(second_scan)
    second_ras = _sample_pancreas_surface(second.get_layer(PANCREAS))
    rotation = segmentation.metadata.patient_rotation @ second.metadata.patient_rotation.T
    offset = first_ras.mean(axis=0) - rotation @ second_ras.mean(axis=0)
    roi = RegionOfInterest.from_points(first_ras).pad(MARGIN_MM).clip_to_grid(scan.grid)
    registration = register_scans(scan, second_scan, roi, make_affine(rotation, offset))

    grid = _create_lattice_grid(scan.grid, roi)
    layers = [
        registration.warp_volume(layer, grid, nearest=True, fill=OUTSIDE.id * (index == 0))
        for index, layer in enumerate(second.layers)
    ]
    warped_ras = _sample_pancreas_surface(layers[second.layer_indices.get(PANCREAS.id, 0)])
    residual_mm = measure_surface_distance(first_ras, warped_ras)
    if residual_mm > MAX_RESIDUAL_MM or not registration.correlation >= MIN_CORRELATION:
        raise InputError(
            f"The second phase does not register: its pancreas stays {residual_mm:.1f} mm off (at "
            f"most {MAX_RESIDUAL_MM:g}), and the scans correlate by {registration.correlation:.2f} "
            f"(at least {MIN_CORRELATION:g}); give another phase of the same examination."
        )
    # Beyond the registered region the position of the second phase is unknown.
    layers[0].array[~roi.create_mask(grid)] = OUTSIDE.id
    metadata = replace(
        second.metadata, probabilities=_warp_probabilities(registration, second, roi)
    )
    warped = Segmentation.from_layers(layers, (*second.structures, OUTSIDE), metadata)
    return SecondPhase(registration.warp_volume(second_scan, grid), warped, round(residual_mm, 1))


def measure_surface_distance(first_ras: Array, second_ras: Array) -> float:
    """Return the symmetric mean distance between two sets of surface points."""
    pairs = ((first_ras, second_ras), (second_ras, first_ras))
    return float(np.mean([spatial.KDTree(a).query(b)[0].mean() for a, b in pairs]))


def _sample_pancreas_surface(labels: Volume) -> Array:
    mask = labels.array == PANCREAS.id
    if (box := compute_bounding_box(mask)) is None:
        raise InputError(
            "The pancreas is not labelled in both phases; give two scans that show it."
        )
    box = pad_box(box, 1, mask.shape)
    return labels.grid.crop_to_box(box).to_ras(find_boundary_voxels(mask[box]))


def _create_lattice_grid(scan_grid: Grid, roi: RegionOfInterest) -> Grid:
    """Return the part around `roi` of the isotropic grid that every `Neighborhood` lies on."""
    lattice = Grid((1, 1, 1), scan_grid.affine @ np.diag([*VOXEL_MM / scan_grid.spacing, 1]))
    indices = lattice.to_index(roi.corners_ras())
    starts, stops = np.floor(indices.min(axis=0)), np.ceil(indices.max(axis=0)) + 1
    return lattice.crop_to_box(
        tuple(map(slice, starts.astype(int).tolist(), stops.astype(int).tolist()))
    )


def _warp_probabilities(
    registration: Registration, second: Segmentation, roi: RegionOfInterest
) -> dict[int, Volume]:
    """Warp the maps that the collision check reads: those of vessels and of uncertain organs."""
    metadata, grid = second.metadata, roi.create_grid(2 * VOXEL_MM)
    return {
        s.id: registration.warp_volume(metadata.probabilities[s.id], grid, fill=0)
        for s in metadata.predicted_structures
        if s.id in metadata.probabilities and (s.is_vessel or s.id in metadata.uncertain)
    }
