"""The esophagus, stomach and duodenum as one hollow body.

The lumen is a signed distance field: each label, inset by the wall's thickness, united with a
channel for the scope along the route. The wall then surrounds that lumen.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.anatomy import STOMACH, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.printing.channel import LOOP_LENGTH_RATIO, find_port, separate_loops
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Box, Grid, Volume, compute_bounding_boxes
from AbdoSegLib.navigation.centerline import find_centerline
from AbdoSegLib.navigation.route import GUT, STEP_MM, Route, normalize_vectors, resample_polyline
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.walls import Opening, build_wall, compute_local_offsets

DEFAULT_WALL_THICKNESS_MM = 2.0
WALL_THICKNESS_LIMITS_MM = (1.5, 5.0)
DEFAULT_SCOPE_DIAMETER_MM = 15.0
SCOPE_DIAMETER_LIMITS_MM = (5.0, 20.0)
# The channel's diameter exceeds the scope's by this.
SCOPE_CLEARANCE_MM = 1.0
SPACING_MM = 1.5
SMOOTHING_MM = 2.2
# The fields are clamped at this distance outside the lumen.
BAND_MM = 4.0
MIN_REPORTED_CHANGE_MM = 0.5
MIN_REPORTED_VOLUME_ML = 1.0
# Reported spans that are fewer route points apart are merged.
MERGE_POINT_COUNT = 7
END_POINT_COUNT = 3


@dataclass(frozen=True)
class Modification:
    """A span of the route, in mm from its start, where the body departs from the labels.

    `kind` is "widened", "bridged" or "displaced". `amount_mm` is the greatest outward movement of
    the wall, the gap's length or the greatest displacement, respectively.
    """

    kind: str
    organ_names: tuple[str, ...]
    start_mm: float
    end_mm: float
    amount_mm: float


@dataclass(frozen=True, eq=False)
class HollowBody:
    """`axis_ras` runs from one opening to the other. `lumen` is positive inside the lumen."""

    mesh: Mesh
    lumen: Volume
    axis_ras: Array
    wall_thickness_mm: float
    min_lumen_diameter_mm: float
    modifications: list[Modification]
    warnings: list[str]


def build_hollow_body(
    segmentation: Segmentation,
    *,
    route: Route | None = None,
    wall_thickness_mm: float = DEFAULT_WALL_THICKNESS_MM,
    scope_diameter_mm: float = DEFAULT_SCOPE_DIAMETER_MM,
) -> HollowBody:
    """Return the gut in RAS mm: `build_hollow_body(segmentation, route=plan.route).mesh`."""
    for name, value, (low, high) in (
        ("wall thickness", wall_thickness_mm, WALL_THICKNESS_LIMITS_MM),
        ("scope diameter", scope_diameter_mm, SCOPE_DIAMETER_LIMITS_MM),
    ):
        if not low <= value <= high:
            raise InputError(f"The {name} must be from {low:g} to {high:g} mm, not {value:g}.")
    labels, warnings = segmentation.labels, list[str]()
    boxes = compute_bounding_boxes(labels.array)
    if route is None:
        rotation = segmentation.metadata.patient_rotation
        points_ras, warnings = find_centerline(labels, (), rotation, boxes)
        route = Route.from_points(points_ras, labels, rotation)
    organ_indices = _assign_organs(route)
    depths = {
        organ: _compute_depth_field(labels, organ, boxes[organ.id])
        for index, organ in enumerate(GUT)
        if organ.id in route.organ_ids[organ_indices == index]
    }
    if not depths:
        raise InputError("The route lies outside the gut's labels; correct the labels or route.")

    radius_mm = (scope_diameter_mm + SCOPE_CLEARANCE_MM) / 2
    # Lumina that must not join are this far apart.
    septum_mm = wall_thickness_mm + SPACING_MM
    separation_mm = 2 * radius_mm + septum_mm
    displaced_ras = separate_loops(route.points_ras, separation_mm)
    opening_radius_mm = radius_mm + wall_thickness_mm + 1
    lumen_ras = np.concatenate(
        [
            depth.grid.to_ras(2 * np.argwhere(depth.array[::2, ::2, ::2] > wall_thickness_mm - 1))
            for depth in depths.values()
        ]
        + [displaced_ras]
    )
    margin_mm = opening_radius_mm + wall_thickness_mm + 1
    inlet = find_port(displaced_ras[::-1], lumen_ras, separation_mm, margin_mm)[::-1]
    outlet = find_port(np.vstack([inlet, displaced_ras]), lumen_ras, separation_mm, margin_mm)
    axis_ras = np.vstack([inlet, displaced_ras, outlet])
    axis_organ_indices = np.pad(organ_indices, (len(inlet), len(outlet)), mode="edge")

    bounds = np.vstack([lumen_ras, axis_ras - radius_mm, axis_ras + radius_mm])
    grid = RegionOfInterest.from_points(bounds).pad(margin_mm).create_grid(SPACING_MM)
    values = np.full(grid.shape, -BAND_MM, np.float32)
    for organ, depth in depths.items():
        smoothed = ndimage.gaussian_filter(depth.array, SMOOTHING_MM / SPACING_MM)
        inset = depth.with_array(smoothed - np.float32(wall_thickness_mm))
        is_own = axis_organ_indices == GUT.index(organ)
        _exclude_other_loops(inset, organ, axis_ras, is_own, radius_mm, septum_mm)
        np.maximum(values, resample(inset, grid, fill=-BAND_MM), out=values)
    lumen, omitted_ml = _unite_with_channel(Volume(values, grid.affine), axis_ras, radius_mm)
    if omitted_ml >= MIN_REPORTED_VOLUME_ML:
        warnings.append(f"{omitted_ml:.0f} ml of lumen is not joined to the route, and is omitted.")

    openings = [
        Opening(end, normalize_vectors(end - previous), opening_radius_mm)
        for end, previous in (axis_ras[:2], axis_ras[:-3:-1])
    ]
    label_depths_mm = np.max([_interpolate(d, displaced_ras) for d in depths.values()], axis=0)
    return HollowBody(
        build_wall(lumen, wall_thickness_mm, openings),
        lumen,
        axis_ras,
        wall_thickness_mm,
        2 * radius_mm,
        _list_modifications(
            route, organ_indices, displaced_ras, radius_mm + wall_thickness_mm - label_depths_mm
        ),
        warnings,
    )


def _assign_organs(route: Route) -> Array:
    """Return the non-decreasing index into `GUT` that best fits each route point's label."""
    indices: Array = np.zeros(len(route.points_ras), int)
    for boundary in range(1, len(GUT)):
        is_before = np.isin(route.organ_ids, [organ.id for organ in GUT[:boundary]])
        is_after = np.isin(route.organ_ids, [organ.id for organ in GUT[boundary:]])
        scores = np.append(0, np.cumsum(is_before.astype(int) - is_after))
        indices[int(scores.argmax()) :] = boundary
    return indices


def _compute_depth_field(labels: Volume, organ: Structure, box: Box) -> Volume:
    """Return the signed distance to the organ's surface in mm, positive inside."""
    part = labels.crop_to_box(box)
    grid = RegionOfInterest.from_points(part.grid.corners_ras()).pad(8).create_grid(SPACING_MM)
    occupancy = part.with_array((part.array == organ.id).astype(np.float32))
    mask = ndimage.binary_fill_holes(resample(occupancy, grid, fill=0) >= 0.5)
    is_boundary = ndimage.binary_dilation(mask) & ~ndimage.binary_erosion(mask)
    distances_mm = ndimage.distance_transform_edt(~is_boundary, SPACING_MM) + SPACING_MM / 2
    return Volume(np.where(mask, distances_mm, -distances_mm).astype(np.float32), grid.affine)


def _interpolate(field: Volume, points_ras: Array) -> Array:
    indices = field.grid.to_index(points_ras).T
    values: Array = ndimage.map_coordinates(field.array, indices, order=1, mode="nearest")
    return values


def _exclude_other_loops(
    field: Volume,
    organ: Structure,
    axis_ras: Array,
    is_own: Array,
    radius_mm: float,
    septum_mm: float,
) -> None:
    """Lower an organ's `field` near the other loops. `is_own` marks its part of `axis_ras`."""
    nodes = np.nonzero(field.array > -2)
    points_ras, values = field.grid.to_ras(np.column_stack(nodes)), field.array[nodes]
    exclusion_mm = radius_mm + septum_mm
    is_other_organ = ~ndimage.binary_dilation(is_own, iterations=round(exclusion_mm / STEP_MM))
    if is_other_organ.any():
        distances_mm, _ = spatial.KDTree(axis_ras[is_other_organ]).query(
            points_ras, distance_upper_bound=exclusion_mm + BAND_MM
        )
        values = np.minimum(values, distances_mm - exclusion_mm)
    # The stomach is a sac, in which a node has no unique position along the route.
    if organ != STOMACH and len(points_ras):
        distances_mm = spatial.distance.cdist(points_ras, axis_ras[is_own])
        own_distances_mm = distances_mm.min(axis=1)
        index_offsets = np.arange(distances_mm.shape[1]) - distances_mm.argmin(axis=1)[:, None]
        loop_lengths_mm = LOOP_LENGTH_RATIO * (
            np.maximum(own_distances_mm, radius_mm) * 2 + septum_mm
        )
        distances_mm[np.abs(index_offsets) * STEP_MM <= loop_lengths_mm[:, None]] = np.inf
        # The septum lies halfway between two loops, or else against the other loop's channel.
        other_distances_mm = distances_mm.min(axis=1)
        values = np.minimum(values, (other_distances_mm - own_distances_mm - septum_mm) / 2)
        values = np.minimum(values, other_distances_mm - exclusion_mm)
    field.array[nodes] = values


def _compute_channel_field(grid: Grid, axis_ras: Array, radius_mm: float) -> Array:
    values: Array = np.full(grid.shape, -BAND_MM, np.float32)
    for point in resample_polyline(axis_ras, STEP_MM):
        box, offsets = compute_local_offsets(grid, point, radius_mm + BAND_MM)
        values[box] = np.maximum(values[box], radius_mm - np.linalg.norm(offsets, axis=-1))
    return values


def _unite_with_channel(organs: Volume, axis_ras: Array, radius_mm: float) -> tuple[Volume, float]:
    """Return the lumen that is connected to the channel, and the volume of the rest in ml."""
    channel = _compute_channel_field(organs.grid, axis_ras, radius_mm)
    values = np.maximum(ndimage.gaussian_filter(np.maximum(organs.array, channel), 0.8), channel)
    components, _ = ndimage.label(values > 0)
    is_omitted = (components > 0) & (components != components.flat[channel.argmax()])
    values[is_omitted] = -SPACING_MM
    return organs.with_array(values), int(np.count_nonzero(is_omitted)) * organs.grid.voxel_ml


def _list_modifications(
    route: Route, organ_indices: Array, displaced_ras: Array, widening_mm: Array
) -> list[Modification]:
    def create_modification(kind: str, first: int, last: int, amount_mm: float) -> Modification:
        indices = np.unique(organ_indices[max(first - 1, 0) : last + 2])
        start_mm, end_mm = map(float, route.distances_mm[[first, last]])
        return Modification(
            kind, tuple(GUT[int(i)].name for i in indices), start_mm, end_mm, amount_mm
        )

    modifications = [
        create_modification("bridged", first, last, (last - first + 1) * STEP_MM)
        for first, last in route.bridges
    ]
    # Near the end of a label, the depth is the distance to that end, and not to the wall.
    is_interior = np.any(
        [
            ndimage.binary_erosion(route.organ_ids == organ.id, iterations=END_POINT_COUNT)
            for organ in GUT
        ],
        axis=0,
    )
    for kind, amounts_mm in (
        ("widened", np.where(is_interior, widening_mm, 0)),
        ("displaced", np.linalg.norm(displaced_ras - route.points_ras, axis=1)),
    ):
        (changed,) = np.nonzero(amounts_mm >= MIN_REPORTED_CHANGE_MM)
        modifications += [
            create_modification(kind, int(span[0]), int(span[-1]), float(amounts_mm[span].max()))
            for span in np.split(changed, np.flatnonzero(np.diff(changed) > MERGE_POINT_COUNT) + 1)
            if len(span)
        ]
    return sorted(modifications, key=lambda modification: modification.start_mm)
