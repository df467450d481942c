"""Build the abdomen localizer's template: `python tools/build_localizer_template.py CT LABELS`.

CT and LABELS are a population average, as `build_sample.py` writes it. A new template can move
every automatic crop, so the template is not rebuilt with the sample.
"""

import sys
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Grid, compute_bounding_box
from AbdoSegLib.methods.localization import TEMPLATE_FORMAT, TEMPLATE_PATH, VOXEL_MM
from AbdoSegLib.storage.archives import write_archive

BODY_SCALES = (0.78, 0.89, 1.01, 1.15)
CONTEXT_MM = 45


def main(scan_path: Path, labels_path: Path) -> None:
    scan, labels = read_scan(scan_path), read_labels(labels_path)
    organ_mask = np.isin(labels.array, [s.id for s in ORGANS if not s.leaves_abdomen])
    box = compute_bounding_box(organ_mask)
    assert box is not None
    region = RegionOfInterest.from_points(labels.grid.crop_to_box(box).corners_ras())
    organs = labels.with_array(organ_mask.astype(np.uint8))
    arrays = {}
    for index, scale in enumerate(BODY_SCALES):
        spacing_mm = VOXEL_MM / scale
        shape = 2 * np.ceil((region.size_mm[::-1] / 2 + CONTEXT_MM) / spacing_mm) + 1
        grid = Grid.create_axis_aligned(region.center_ras, shape, spacing_mm)
        arrays[f"hounsfield_{index}"] = resample_windowed(scan, grid, SOFT_TISSUE_WINDOW_HU).astype(
            np.float16
        )
        arrays[f"organ_mask_{index}"] = resample(organs, grid, nearest=True, fill=0)
    description = {"body_scales": BODY_SCALES, "organ_extent_mm": region.size_mm.tolist()}
    write_archive(TEMPLATE_PATH, TEMPLATE_FORMAT, description, arrays)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
