"""Recognizing labels that were made on another phase of the same examination.

Breathing moves the organs by about 10 mm between phases, each in its own direction. No shift
explains that, so `validate_alignment` passes it, but the labels then cover fat.
"""

import numpy as np

from AbdoSegLib import anatomy
from AbdoSegLib.errors import LabelAlignmentError
from AbdoSegLib.imaging.volume import Volume

ORGANS = (
    anatomy.STOMACH,
    anatomy.DUODENUM,
    anatomy.PANCREAS,
    anatomy.SPLEEN,
    anatomy.KIDNEY_LEFT,
    anatomy.KIDNEY_RIGHT,
)
# The lower limit leaves out gas, also on a clipped scan.
FAT_RANGE_HU = (-124, -40)
MAX_FAT_FRACTION = 0.12
MIN_SAMPLE_COUNT = 200
# A fatty pancreas or a generous outline explains fewer organs than this.
MIN_MISPLACED_COUNT = 3


def validate_label_fit(coarse_scan: Volume, coarse_labels: Volume) -> None:
    """Raise `LabelAlignmentError` if several organs cover fat. See `subsample_inputs`."""
    is_fat = (coarse_scan.array > FAT_RANGE_HU[0]) & (coarse_scan.array < FAT_RANGE_HU[1])
    counts, fat_counts = (
        np.bincount(values, minlength=256)
        for values in (coarse_labels.array.ravel(), coarse_labels.array[is_fat])
    )
    names = [
        organ.display_name.lower()
        for organ in ORGANS
        if counts[organ.id] >= MIN_SAMPLE_COUNT
        and fat_counts[organ.id] > MAX_FAT_FRACTION * counts[organ.id]
    ]
    if len(names) >= MIN_MISPLACED_COUNT:
        raise LabelAlignmentError(
            f"The labels seem to be of another phase, since they cover fat ({', '.join(names)}); "
            "plan on the CT that they were made for, and give this one as the second phase."
        )
