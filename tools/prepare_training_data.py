"""Build a training directory, with vessel labels extended by a model.

    python tools/prepare_training_data.py DATA OUTPUT MODEL

DATA holds `cases.csv`, `ct/` and `labels/`. A voxel labelled "vessel or background" in a training
case becomes a vessel if MODEL predicts one there and the CT confirms it.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import OTHER_ARTERY, PORTAL_VEIN
from AbdoSegLib.dataset.cases import VESSEL_OR_BACKGROUND_LABEL
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Volume, compute_bounding_box
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.methods.registry import Options, load_method
from AbdoSegLib.storage.tables import read_table, write_table

VESSELS = (PORTAL_VEIN, OTHER_ARTERY)
CONTEXT_MM = 50
# Of 255.
MIN_PROBABILITY = 115
MIN_LUMEN_HU, MIN_LUMEN_FRACTION = 20, 0.55
MIN_COMPONENT_ML = 0.5


def extend_vessel_labels(scan: Volume, label_map: Volume, model_path: Path) -> None:
    labels = label_map.array
    box = compute_bounding_box(labels == VESSEL_OR_BACKGROUND_LABEL)
    if box is None:
        return
    scan_part, labels = scan.crop_to_box(box), labels[box]
    region = (
        RegionOfInterest.from_points(scan_part.grid.corners_ras())
        .pad(CONTEXT_MM)
        .clip_to_grid(scan.grid)
    )
    probabilities = load_method(Options(model=model_path)).predict(scan, region).probabilities
    denoised_hu = ndimage.gaussian_filter(scan_part.array.astype(np.float32), (0, 0.6, 0.6))
    for vessel in (vessel for vessel in VESSELS if vessel.id in probabilities):
        is_predicted = resample(probabilities[vessel.id], scan_part.grid, fill=0) >= MIN_PROBABILITY
        if not is_predicted.any():
            continue
        min_hu = max(MIN_LUMEN_HU, MIN_LUMEN_FRACTION * float(np.median(denoised_hu[is_predicted])))
        additions = is_predicted & (labels == VESSEL_OR_BACKGROUND_LABEL) & (denoised_hu >= min_hu)
        components, _ = ndimage.label(additions | (labels == vessel.id), np.ones((3, 3, 3)))
        volumes_ml = np.bincount(components.ravel()) * scan.grid.voxel_ml
        labels[additions & (volumes_ml[components] >= MIN_COMPONENT_ML)] = vessel.id


def prepare_training_data(data_directory: Path, output_directory: Path, model_path: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for row in read_table(data_directory / "cases.csv", ("case", "subject", "split")):
        scan_name, labels_name = f"{row['case']}_ct.nii.gz", f"{row['case']}_labels.nii.gz"
        scan_path = shutil.copyfile(data_directory / "ct" / scan_name, output_directory / scan_name)
        label_map = read_labels(data_directory / "labels" / labels_name)
        before = np.bincount(label_map.array.ravel(), minlength=256)
        if row["split"] == "train":
            extend_vessel_labels(read_scan(scan_path), label_map, model_path)
        after = np.bincount(label_map.array.ravel(), minlength=256)
        write_volume(label_map, output_directory / labels_name)
        unlabelled = " ".join(vessel.name for vessel in VESSELS if not after[vessel.id])
        rows.append({key: row[key] for key in ("case", "subject", "split")})
        rows[-1]["unlabelled"] = unlabelled
        added_ml = (after - before) * label_map.grid.voxel_ml
        print(row["case"], *(f"{vessel.name} +{added_ml[vessel.id]:.1f} ml" for vessel in VESSELS))
    write_table(output_directory / "cases.csv", rows)


if __name__ == "__main__":
    prepare_training_data(*map(Path, sys.argv[1:]))
