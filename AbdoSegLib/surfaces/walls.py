"""A wall of constant thickness around a cavity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Box, Grid, Volume
from AbdoSegLib.surfaces.extraction import extract_isosurface
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.shells import remove_small_shells
from AbdoSegLib.surfaces.signed_distance import Field

MAX_SPACING_MM = 1.25


@dataclass(frozen=True, eq=False)
class Opening:
    """Removes the wall in the hemisphere of `radius_mm` on the `direction` side of `center_ras`."""

    center_ras: Array
    direction: Array
    radius_mm: float


def extract_largest_shell(field: Volume) -> Mesh:
    """Return the largest shell of the zero isosurface of `field`, which is positive inside."""
    box = tuple(slice(0, size) for size in field.array.shape)
    mesh = extract_isosurface(Field(box, field.array)).transform(field.affine)
    return remove_small_shells(mesh, math.inf)


def compute_local_offsets(grid: Grid, center_ras: Array, radius_mm: float) -> tuple[Box, Array]:
    """Return the box around a sphere, and the RAS offset of each of its nodes from the centre."""
    box = grid.find_enclosing_box([center_ras - radius_mm, center_ras + radius_mm])
    local_grid = grid.crop_to_box(box)
    indices = np.moveaxis(np.indices(local_grid.shape), 0, -1)
    return box, local_grid.to_ras(indices) - center_ras


def build_wall(cavity: Volume, thickness_mm: float, openings: Sequence[Opening]) -> Mesh:
    """Return one closed shell around the positive part of `cavity`, a signed distance field."""
    surface = extract_largest_shell(cavity)
    # With two nodes across the wall, no cell holds both of its surfaces.
    spacing_mm = min(thickness_mm / 2, MAX_SPACING_MM)
    band_mm = thickness_mm + 1.2 * spacing_mm
    grid = (
        RegionOfInterest.from_points(surface.points)
        .pad(band_mm + spacing_mm)
        .create_grid(spacing_mm)
    )
    values = -resample(cavity, grid)
    cavity_spacing_mm = float(cavity.grid.spacing.max())
    window = 2 * math.ceil(band_mm / cavity_spacing_mm) + 1
    dilated = ndimage.maximum_filter((cavity.array > 0).astype(np.uint8), window)
    is_near = resample(cavity.with_array(dilated), grid, nearest=True) > 0
    values[~is_near] = -spacing_mm
    nodes = np.nonzero(is_near & (values > 0))
    distances_mm = _compute_surface_distances(
        surface, grid.to_ras(np.column_stack(nodes)), band_mm, cavity_spacing_mm
    )
    values[nodes] = np.where(
        distances_mm < thickness_mm / 2, values[nodes], thickness_mm - distances_mm
    )
    for opening in openings:
        box, offsets = compute_local_offsets(grid, opening.center_ras, opening.radius_mm + 2)
        outside_mm = np.maximum(
            np.linalg.norm(offsets, axis=-1) - opening.radius_mm, -offsets @ opening.direction
        )
        values[box] = np.minimum(values[box], outside_mm)
    return extract_largest_shell(Volume(values, grid.affine))


def _compute_surface_distances(
    surface: Mesh, points: Array, max_distance_mm: float, edge_length_mm: float
) -> Array:
    """Return the distance to the nearest vertex's tangent disc, up to `max_distance_mm`."""
    vertex_distances, vertices = spatial.KDTree(surface.points, balanced_tree=False).query(
        points, distance_upper_bound=max_distance_mm + 0.2
    )
    is_found = np.isfinite(vertex_distances)
    vertices = vertices[is_found]
    offsets = points[is_found] - surface.points[vertices]
    heights = (offsets * surface.compute_point_normals()[vertices]).sum(axis=1)
    radii = np.sqrt(np.maximum(vertex_distances[is_found] ** 2 - heights**2, 0))
    distances: Array = np.full(len(points), max_distance_mm)
    distances[is_found] = np.hypot(heights, np.maximum(radii - 0.7 * edge_length_mm, 0))
    return distances
