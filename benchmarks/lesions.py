"""Lesions from one diameter, against tumours that people drew: `python benchmarks/lesions.py DATA`.

The diameter is the longest in any axial slice. Tumours under 10 mm are not measurable by RECIST,
and are left out.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.correction.diameter import segment_lesion
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Array, Volume

MIN_DIAMETER_MM = 10


def find_axial_diameter(mask: Volume) -> Array:
    """Return the ends (2, 3) of the longest chord in a slice, out to the voxels' edges."""
    points_ras = mask.grid.to_ras(np.argwhere(mask.array))
    chords = []
    for height_mm in np.unique(points_ras[:, 2].round(1)):
        slice_ras = points_ras[points_ras[:, 2].round(1) == height_mm]
        distances_mm = spatial.distance.cdist(slice_ras, slice_ras)
        chords.append(slice_ras[list(np.unravel_index(distances_mm.argmax(), distances_mm.shape))])
    start, end = max(chords, key=lambda chord: float(np.linalg.norm(chord[1] - chord[0])))
    edge = (end - start) / max(np.linalg.norm(end - start), 1e-6) * mask.grid.spacing.min() / 2
    return np.array([start - edge, end + edge])


def main(data_directory: Path) -> None:
    rows = []
    for path in sorted((data_directory / "references").glob("*_tumours.nii.gz")):
        scan = read_scan(data_directory / "ct" / path.name.replace("_tumours", "_ct"))
        components, _ = ndimage.label(read_labels(path).array, np.ones((3, 3, 3)))
        for index, box in enumerate(ndimage.find_objects(components), start=1):
            mask = scan.crop_to_box(box).with_array(components[box] == index)
            start_ras, end_ras = find_axial_diameter(mask)
            if (diameter_mm := np.linalg.norm(end_ras - start_ras)) >= MIN_DIAMETER_MM:
                start = time.process_time()
                lesion = segment_lesion(scan, start_ras, end_ras)
                seconds = time.process_time() - start
                overlap = np.count_nonzero(lesion.mask & (components[lesion.box] == index))
                rows.append(
                    (diameter_mm, 2 * overlap / (lesion.mask.sum() + mask.array.sum()), seconds)
                )
    diameters_mm, scores, times_s = np.transpose(rows)
    print("| Diameter, mm | Tumours | Mean Dice | Longest CPU time, s |\n|---|---|---|---|")
    for low, high in ((10, 20), (20, 40), (40, 250), (10, 250)):
        is_selected = (diameters_mm >= low) & (diameters_mm < high)
        dice, seconds = scores[is_selected].mean(), times_s[is_selected].max()
        print(f"| {low}-{high} | {is_selected.sum()} | {dice:.3f} | {seconds:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
