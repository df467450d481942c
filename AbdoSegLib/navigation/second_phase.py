"""A second contrast phase, registered to the scan that is planned on."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib.anatomy import Category
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Volume, compute_bounding_box, pad_box
from AbdoSegLib.segmentation import Segmentation

TARGET_CATEGORIES = (Category.LESION, Category.CAVITY, Category.DUCT)


@dataclass(frozen=True, eq=False)
class SecondPhase:
    """`scan` and `segmentation` are the second phase's own, warped onto the first phase.

    Their voxels coincide with those of a `Neighborhood` of the first phase. `residual_mm` is the
    mean distance between the two phases' pancreas surfaces after warping.
    """

    scan: Volume
    segmentation: Segmentation
    residual_mm: float

    def adopt_targets(self, first: Segmentation) -> Segmentation:
        """Return `segmentation` with the lesions, cavities and ducts that only `first` has."""
        layers, structures = list(self.segmentation.layers), list(self.segmentation.structures)
        grid, used_values = self.scan.grid, {structure.id for structure in structures}
        for structure in first.structures:
            is_target = structure.category in TARGET_CATEGORIES
            if is_target and structure.id not in used_values:
                mask = first.get_mask(structure)
                if box := compute_bounding_box(mask):
                    part = first.labels.with_array(mask).crop_to_box(pad_box(box, 1, mask.shape))
                    part = part.with_array(part.array * np.uint8(structure.id))
                    layers.append(self.scan.with_array(resample(part, grid, nearest=True, fill=0)))
                    structures.append(structure)
        return Segmentation.from_layers(layers, tuple(structures), self.segmentation.metadata)
