"""The segmentation's quality flags that concern a needle path."""

from dataclasses import replace

import numpy as np

from AbdoSegLib.anatomy import LIVER, OTHER_ARTERY
from AbdoSegLib.imaging.volume import Box
from AbdoSegLib.navigation.needles import NEARBY_DISTANCE_MM, NeedlePath
from AbdoSegLib.quality.statistics import compute_structure_statistics
from AbdoSegLib.segmentation import Segmentation

# An uncertainty peak stands for a region of about this radius.
PEAK_RADIUS_MM = 10.0


def attach_flags(
    paths: tuple[NeedlePath, ...], segmentation: Segmentation, boxes: dict[int, Box]
) -> tuple[NeedlePath, ...]:
    """Fill in `NeedlePath.flags`. `boxes` has the bounding box of each label value."""
    metadata = segmentation.metadata
    structures = {s.name: s for s in (*metadata.predicted_structures, *segmentation.structures)}
    remarks: dict[str, list[str]] = {}
    for name in {name for path in paths for name in path.nearby_structures} & structures.keys():
        structure = structures[name]
        remarks[name] = ["uncertain"] * (structure.id in metadata.uncertain)
        remarks[name] += ["cut by the crop"] * (structure.id in metadata.cut_by_crop)
        # Arterial branches are separate components by nature, and an island of liver hides nothing.
        if structure.id in boxes and structure not in (OTHER_ARTERY, LIVER):
            layer = segmentation.get_layer(structure).crop_to_box(boxes[structure.id])
            (statistics,) = compute_structure_statistics(layer, (structure,), set(), set())
            remarks[name] += [f"in {statistics.pieces} pieces"] * (statistics.pieces > 1)

    def find_flags(path: NeedlePath) -> dict[str, tuple[str, ...]]:
        flags = {name: remarks[name] for name in path.nearby_structures if remarks.get(name)}
        points_ras = np.linspace(path.entry_ras, path.target_ras, path.length_mm + 1)
        label_values = {
            peak.structure_id
            for peak in metadata.uncertainty_peaks
            if np.linalg.norm(points_ras - peak.position_ras, axis=1).min()
            <= NEARBY_DISTANCE_MM + PEAK_RADIUS_MM
        }
        for name, structure in structures.items():
            if structure.id in label_values:
                others = [remark for remark in flags.get(name, []) if remark != "uncertain"]
                flags[name] = ["uncertain beside this path", *others]
        return {name: tuple(texts) for name, texts in flags.items()}

    return tuple(replace(path, flags=find_flags(path)) for path in paths)
