"""Strokes: voxels with a label that the user has specified."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Box, Grid, Volume, compute_bounding_boxes, pad_box
from AbdoSegLib.quality.components import CONNECTIVITY_26

# In a stroke image, 0 means no stroke, so this value means background.
BACKGROUND_STROKE_LABEL = 255
MAX_STROKES = 2000


@dataclass(frozen=True, eq=False)
class Stroke:
    """`voxels` are (N, 3) array indices that have the label value `label`; 0 is background.

    With `removes`, they have any label value except `label`.

        Stroke(PANCREAS.id, np.array([[40, 250, 260], [40, 250, 261]]), removes=True)
    """

    label: int
    voxels: Array
    removes: bool = False

    @cached_property
    def box(self) -> Box:
        low, high = self.voxels.min(axis=0), self.voxels.max(axis=0) + 1
        return tuple(map(slice, low.tolist(), high.tolist()))

    def disagrees_with(self, labels: Array) -> Array:
        """Return, for each of `voxels`, whether its value in `labels` violates the stroke."""
        return np.asarray((labels[tuple(self.voxels.T)] == self.label) == self.removes)


def rasterize_brush(grid: Grid, path_ras: Array, normal_ras: Array, radius_mm: float) -> Array:
    """Return the (N, 3) indices of the voxels under a round brush along `path_ras`.

    The path lies in the plane that is perpendicular to `normal_ras`.
    """
    # The brush covers at least half a voxel in each direction, so that it leaves no gaps.
    corners = grid.affine[:3, :3] @ np.transpose(list(product((-0.5, 0.5), repeat=3)))
    half_depth = np.abs(normal_ras @ corners).max() + 1e-6
    in_plane = corners - np.outer(normal_ras, normal_ras @ corners)
    radius = max(radius_mm, np.linalg.norm(in_plane, axis=0).max() + 1e-6)
    margin = np.ceil((radius + half_depth) / grid.spacing)
    flat_indices = [np.empty(0, np.intp)]
    for start, end in pairwise([path_ras[0], *path_ras]):
        box = pad_box(grid.find_enclosing_box([start, end]), margin, grid.shape)
        voxels = np.mgrid[box].reshape(3, -1).T
        offsets, direction = grid.to_ras(voxels) - start, end - start
        plane_distances = offsets @ normal_ras
        fractions = (offsets @ direction / max(direction @ direction, 1e-9)).clip(0, 1)
        residuals = offsets - np.outer(fractions, direction) - np.outer(plane_distances, normal_ras)
        is_covered = (np.abs(plane_distances) <= half_depth) & (
            np.linalg.norm(residuals, axis=1) <= radius
        )
        flat_indices.append(np.ravel_multi_index(tuple(voxels[is_covered].T), grid.shape))
    return np.column_stack(np.unravel_index(np.unique(np.concatenate(flat_indices)), grid.shape))


def extract_strokes(image: Volume) -> list[Stroke]:
    """Return a stroke for each connected component of `image`, the largest first."""
    strokes: list[Stroke] = []
    for value, box in compute_bounding_boxes(image.array).items():
        components, count = ndimage.label(image.array[box] == value, CONNECTIVITY_26)
        if len(strokes) + count > MAX_STROKES:
            raise InputError(f"There are over {MAX_STROKES} strokes; give only the drawn strokes.")
        corner = [span.start for span in box]
        strokes += [
            Stroke(
                0 if value == BACKGROUND_STROKE_LABEL else value, np.column_stack(indices) + corner
            )
            for indices in ndimage.value_indices(components, ignore_value=0).values()
        ]
    return sorted(strokes, key=lambda stroke: -len(stroke.voxels))
