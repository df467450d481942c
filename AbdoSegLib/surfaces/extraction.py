"""Closed meshes that preserve their label's volume and do not intersect.

Each is the zero isosurface of a field, which makes it closed and manifold. The fields share a grid,
and at most one is positive at any node, which keeps the meshes disjoint.
"""

from collections.abc import Generator, Iterator

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from AbdoSegLib.imaging.volume import (
    REVERSE_INDEX,
    Array,
    Box,
    Grid,
    Volume,
    compute_bounding_boxes,
    compute_local_intersection,
    make_affine,
)
from AbdoSegLib.runtime.threads import map_in_threads
from AbdoSegLib.surfaces.intersections import find_intersecting_cells
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.polydata import from_poly_data
from AbdoSegLib.surfaces.shells import remove_small_shells
from AbdoSegLib.surfaces.signed_distance import Field, FieldGrid

# Each of two touching surfaces is inset by this distance.
CLEARANCE_MM = 0.1
VOLUME_TOLERANCE = 0.01
MAX_FITTING_STEPS = 8
MAX_OFFSET_STEP_MM = 0.4
# Keeps vertices off the grid's nodes, where they would coincide.
MIN_FIELD_MAGNITUDE_MM = 0.01


class Surfaces:
    """The meshes of a label map by label value, with incremental updates."""

    def __init__(self, labels: Volume) -> None:
        spacing = labels.grid.spacing
        # The coarsest axis is first. A tie goes to the superior axis, whatever the storage order.
        superior_components = np.abs(labels.affine[2, :3]) / spacing
        self._order: list[int] = np.argsort(-spacing * (1 + 0.05 * superior_components)).tolist()
        array = labels.array.transpose(self._order)
        self._field_grid = FieldGrid(Grid(array.shape, labels.affine[:, [*self._order, 3]]))
        self._fields: dict[int, Field] = {}
        self._offsets: dict[int, float] = {}
        self._fitted: dict[int, Field] = {}
        self._index_meshes: dict[int, Mesh] = {}
        self.meshes: dict[int, Mesh] = {}

        boxes = compute_bounding_boxes(array)

        def compute_field(value: int) -> tuple[Field, int]:
            mask = array[boxes[value]] == value
            return self._field_grid.compute_field(mask, boxes[value]), int(np.count_nonzero(mask))

        voxel_counts = {}
        for value, result in zip(boxes, map_in_threads(compute_field, boxes), strict=True):
            self._fields[value], voxel_counts[value] = result
        for _ in self._fit_structures(voxel_counts):
            pass

    def iterate_update(self, labels: Array, box: Box, label_values: set[int]) -> Iterator[None]:
        """Rebuild the meshes of `label_values`, which changed only in `box`.

        Yield between steps.
        """
        array, box = labels.transpose(self._order), tuple(box[axis] for axis in self._order)
        voxel_counts = {}
        for value in label_values:
            field = self._field_grid.update_field(self._fields.pop(value, None), array, value, box)
            for cache in (self._fitted, self._index_meshes, self.meshes):
                cache.pop(value, None)
            if field and (
                count := np.count_nonzero(array[self._field_grid.to_scan_box(field)] == value)
            ):
                self._fields[value], voxel_counts[value] = field, int(count)
            yield
        yield from self._fit_structures(voxel_counts)

    def _fit_structures(self, voxel_counts: dict[int, int]) -> Iterator[None]:
        """Fit in ascending order of size. Each field is bounded by those already fitted."""
        pending = {value: self._fields[value] for value in voxel_counts}
        cells_per_voxel = self._field_grid.scan_grid.voxel_ml / self._field_grid.grid.voxel_ml
        for value in sorted(voxel_counts, key=voxel_counts.__getitem__):
            self._fitted[value], self._index_meshes[value], self._offsets[value] = _fit_volume(
                pending.pop(value),
                pending,
                self._fitted,
                voxel_counts[value] * cells_per_voxel,
                self._offsets.get(value, 0.0),
            )
            yield
        changed = yield from _resolve_intersections(
            self._fitted, self._index_meshes, set(voxel_counts), _get_thin_parts(self._fields)
        )
        for value in sorted(changed):
            self.meshes.pop(value, None)
            if len(self._index_meshes[value].triangles):
                mesh = self._index_meshes[value].transform(self._field_grid.grid.affine)
                self.meshes[value] = remove_small_shells(mesh)


def build_meshes(labels: Volume) -> dict[int, Mesh]:
    """Return a mesh for each non-zero value of `labels`."""
    return Surfaces(labels).meshes


def _compute_field_maximum(fields: dict[int, Field], reference: Field) -> Array:
    maximum = np.full_like(reference.values, -np.inf)
    for other in fields.values():
        overlap = maximum[compute_local_intersection(reference.box, other.box)]
        if overlap.size:
            np.maximum(
                overlap,
                other.values[compute_local_intersection(other.box, reference.box)],
                out=overlap,
            )
    return maximum


def _get_thin_parts(fields: dict[int, Field]) -> dict[int, Field]:
    return {value: field.thin_parts for value, field in fields.items() if field.thin_parts}


def _get_values(field: Field, box: Box) -> Array:
    return field.values[compute_local_intersection(field.box, box)]


def _fit_volume(
    field: Field,
    pending_fields: dict[int, Field],
    fitted_fields: dict[int, Field],
    target_volume: float,
    offset: float,
) -> tuple[Field, Mesh, float]:
    """Offset `field` until its mesh encloses `target_volume`, in cells of the field grid."""
    # Where pending fields overlap this one, the surface lies halfway between them.
    values = np.minimum(
        field.values, (field.values - _compute_field_maximum(pending_fields, field)) / 2
    )
    # Smoothing closes the host organ over a thin duct or vessel, so thin parts take precedence.
    if field.thin_parts:
        np.maximum(values, _compute_field_maximum({0: field.thin_parts}, field), out=values)
    thin_parts = _get_thin_parts(pending_fields)
    upper_bound = -_compute_field_maximum(fitted_fields | thin_parts, field) - 2 * CLEARANCE_MM
    nodes_per_mm = max(int(np.count_nonzero(np.abs(values) < 0.5)), 1)
    damping, last_residual = 1.0, 0.0
    for _ in range(MAX_FITTING_STEPS):
        fitted = Field(field.box, np.minimum(values + np.float32(offset), upper_bound))
        mesh = extract_isosurface(fitted)
        residual = target_volume - mesh.volume
        if abs(residual) <= VOLUME_TOLERANCE * target_volume:
            break
        if residual * last_residual < 0:
            damping /= 2
        offset += damping * float(
            np.clip(residual / nodes_per_mm, -MAX_OFFSET_STEP_MM, MAX_OFFSET_STEP_MM)
        )
        last_residual = residual
    return fitted, mesh, offset


def _resolve_intersections(
    fields: dict[int, Field],
    meshes: dict[int, Mesh],
    modified: set[int],
    thin_parts: dict[int, Field],
) -> Generator[None, None, set[int]]:
    """Lower the fields in the cells where triangles intersect, until none do.

    Only the `modified` meshes can intersect another. Return their label values and those of any
    other mesh that changed.
    """
    changed = set(modified)
    while modified:
        nearby_meshes = _select_nearby_triangles(meshes, [fields[value].box for value in modified])
        yield
        cells = find_intersecting_cells(nearby_meshes)
        yield
        modified = set()
        for cell in cells.tolist():
            cell_box = tuple(slice(i, i + 2) for i in cell)
            corners = {value: _get_values(field, cell_box) for value, field in fields.items()}
            present = {value for value in fields if (corners[value] > 0).any()}
            thin = {
                value
                for value in present & thin_parts.keys()
                if (_get_values(thin_parts[value], cell_box) > 0).any()
            }
            # Lowering a thin part could break it.
            for value in present - thin or present:
                corners[value] -= np.maximum(corners[value] / 2, 0) + CLEARANCE_MM
                modified.add(value)
        for value in modified:
            meshes[value] = extract_isosurface(fields[value])
            yield
        changed |= modified
    return changed


def _select_nearby_triangles(meshes: dict[int, Mesh], boxes: list[Box]) -> list[Mesh]:
    """Keep the triangles whose first vertex is in the padded union of `boxes`."""
    if len(boxes) == len(meshes):
        return list(meshes.values())
    bounds = np.array([[(span.start - 2, span.stop + 1) for span in box] for box in boxes])
    low, high = bounds[..., 0].min(axis=0), bounds[..., 1].max(axis=0)
    selected = []
    for mesh in meshes.values():
        is_inside = ((mesh.points >= low) & (mesh.points <= high)).all(axis=1)
        selected.append(Mesh(mesh.points, mesh.triangles[is_inside[mesh.triangles[:, 0]]]))
    return selected


def extract_isosurface(field: Field) -> Mesh:
    """Return the zero isosurface, with points as indices of the field grid."""
    padded = np.pad(field.values, 1, mode="edge")
    padded[np.abs(padded) < MIN_FIELD_MAGNITUDE_MM] = -MIN_FIELD_MAGNITUDE_MM
    # A mirrored, negative border closes the surface exactly at the end of the scan.
    for axis in range(3):
        faces = np.moveaxis(padded, axis, 0)
        faces[[0, -1]] = -np.abs(faces[[0, -1]])
    image = vtkImageData()
    image.SetDimensions(padded.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(padded.ravel()))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, 0)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    corner = make_affine(np.eye(3), [span.start - 1 for span in field.box])
    return from_poly_data(contour.GetOutput()).transform(corner @ REVERSE_INDEX)
