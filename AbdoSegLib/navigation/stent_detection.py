"""Finding a stent that is already in the bile or pancreatic duct."""

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import LIVER, PANCREAS, Category
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.morphology import find_voxel_indices
from AbdoSegLib.navigation.tissue_thresholds import TissueThresholds, subsample_inputs
from AbdoSegLib.quality.components import CONNECTIVITY_26
from AbdoSegLib.segmentation import Segmentation

SEARCH_RADIUS_MM = 70.0
MAX_PAPILLA_DISTANCE_MM = 25.0
MIN_LENGTH_MM = 30.0
# The root-mean-square distance of a stent's voxels from its axis is at most this.
MAX_RADIUS_MM = 7.0
MIN_VERTICAL_COMPONENT = 0.5
# Contrast in the ureter or the colon does not rise this far above the papilla.
MIN_HEIGHT_MM = 25.0


def find_stent(scan: Volume, segmentation: Segmentation, papilla_ras: Array) -> Array | None:
    """Return the two ends (2, 3) of a dense, thin, upright object that leads to the papilla."""
    thresholds = TissueThresholds.from_scan(*subsample_inputs(scan, segmentation), segmentation)
    box = scan.grid.find_enclosing_box(
        [papilla_ras - SEARCH_RADIUS_MM, papilla_ras + SEARCH_RADIUS_MM]
    )
    part, label_map = scan.crop_to_box(box), segmentation.labels.array[box]
    is_allowed = np.zeros(256, bool)
    is_allowed[[0, LIVER.id, PANCREAS.id]] = True
    for structure in segmentation.structures:
        is_allowed[structure.id] |= structure.category in (
            Category.DUCT,
            Category.LESION,
            Category.UNKNOWN,
        )
    dense_mask = (part.array >= thresholds.bone_hu) & is_allowed[label_map]
    components, _ = ndimage.label(dense_mask, CONNECTIVITY_26)
    points_ras = part.grid.to_ras(find_voxel_indices(dense_mask))
    component_indices = components[dense_mask]
    is_near = np.linalg.norm(points_ras - papilla_ras, axis=1) <= MAX_PAPILLA_DISTANCE_MM
    superior = segmentation.metadata.patient_rotation[:, 2]
    for index in np.unique(component_indices[is_near]):
        object_ras = points_ras[component_indices == index]
        offsets = object_ras - object_ras.mean(axis=0)
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
        positions_mm = offsets @ axes[:, 2]
        if (
            np.ptp(positions_mm) >= MIN_LENGTH_MM
            and ((object_ras - papilla_ras) @ superior).max() >= MIN_HEIGHT_MM
            and variances[:2].sum() <= MAX_RADIUS_MM**2
            and abs(axes[:, 2] @ superior) >= MIN_VERTICAL_COMPONENT
        ):
            return np.asarray(object_ras[[positions_mm.argmin(), positions_mm.argmax()]])
    return None
