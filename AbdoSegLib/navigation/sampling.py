"""Point samples of a labelled structure."""

import numpy as np

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.volume import Array, Box, pad_box
from AbdoSegLib.navigation.morphology import find_boundary_voxels, find_voxel_indices
from AbdoSegLib.segmentation import Segmentation


def sample_structure(
    segmentation: Segmentation, structure: Structure, boxes: dict[int, Box], step_mm: float
) -> Array:
    """Return (N, 3) RAS points about `step_mm` apart. `boxes` are by label value."""
    if structure.id not in boxes:
        return np.empty((0, 3))
    box, grid = boxes[structure.id], segmentation.labels.grid
    strides = np.maximum(step_mm // grid.spacing, 1).astype(int)
    mask = segmentation.get_mask(structure, box)[tuple(slice(None, None, s) for s in strides)]
    return grid.crop_to_box(box).to_ras(find_voxel_indices(mask) * strides)


def sample_surface(
    segmentation: Segmentation, structure: Structure, boxes: dict[int, Box]
) -> Array:
    """Return the RAS centres of the structure's boundary voxels."""
    if structure.id not in boxes:
        return np.empty((0, 3))
    grid = segmentation.labels.grid
    box = pad_box(boxes[structure.id], 1, grid.shape)
    return grid.crop_to_box(box).to_ras(find_boundary_voxels(segmentation.get_mask(structure, box)))
