"""Accuracy and speed of vessel tracing: `python benchmarks/vessels.py DATA`."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import AORTA, OTHER_ARTERY, PANCREAS, PORTAL_VEIN, SPLEEN
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice
from AbdoSegLib.export.reports.rendering import Actor, render_scene
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.methods.postprocessors import POSTPROCESSORS, apply_postprocessors
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.pipeline import Options, predict_segmentation
from AbdoSegLib.segmentation import Segmentation
from scanner import resample_to_scanner_grid

MAX_PANCREAS_DISTANCE_MM = 25
FIRST_UNKNOWN_VALUE = 254
PANORAMA_VEIN, PANORAMA_ARTERY = 2, 3
TIMED_CASE = "pancreasct_0002_portal"
RENDERED_CASE = "msdliver_033_contrast"
OPACITIES = {PORTAL_VEIN: 1, OTHER_ARTERY: 1, AORTA: 1, PANCREAS: 0.25, SPLEEN: 0.15}


def predict_without_postprocessors(scan: Volume, model: Path) -> Segmentation:
    with patch.dict(POSTPROCESSORS, clear=True):
        return predict_segmentation(scan, Options(model=model))


def simulate_thick_slices(scan: Volume) -> Volume:
    """Return `scan` clipped, at 0.78 x 0.78 x 5 mm, with noise."""
    slice_mm = scan.grid.spacing[0]
    # A Gaussian with the variance that a 5 mm slice has more than the scan's own.
    sigma = np.sqrt(max(5**2 - slice_mm**2, 1e-6) / 12) / slice_mm
    blurred = scan.with_array(ndimage.gaussian_filter1d(scan.array, sigma, axis=0))
    thick = resample_to_scanner_grid(blurred, int(len(scan.array) * slice_mm / 5), 5)
    return thick.with_array(thick.array.clip(*SOFT_TISSUE_WINDOW_HU))


def compute_scores(prediction: Array, vein: Array, artery: Array) -> list[float]:
    """Return the vein's Dice, and the arteries' recall and precision."""
    predicted_vein, predicted_artery = prediction == PORTAL_VEIN.id, prediction == OTHER_ARTERY.id
    true_positives = np.sum(predicted_artery & artery)
    return [
        compute_dice(predicted_vein, vein),
        true_positives / artery.sum(),
        true_positives / max(int(predicted_artery.sum()), 1),
    ]


def print_accuracy(data_directory: Path, model: Path) -> None:
    rows: dict[str, list[list[float]]] = {}
    conditions: dict[str, Callable[[Volume], Volume]] = {
        "as stored": lambda scan: scan,
        "5 mm, clipped": simulate_thick_slices,
    }
    for case in list_cases(data_directory, "validation"):
        reference = read_labels(data_directory / "labels" / f"{case.name}_labels.nii.gz")
        if not np.any(reference.array == PORTAL_VEIN.id):
            continue
        distance_mm = ndimage.distance_transform_edt(
            reference.array != PANCREAS.id, reference.grid.spacing
        )
        is_near = distance_mm <= MAX_PANCREAS_DISTANCE_MM
        scored = is_near & (reference.array < FIRST_UNKNOWN_VALUE)
        references = {"Labels": (reference.array, scored, PORTAL_VEIN.id, OTHER_ARTERY.id)}
        if (path := data_directory / "references" / f"{case.name}_vessels.nii.gz").exists():
            panorama = read_labels(path).array
            # PANORAMA labels only a box, and its arteries include the aorta.
            in_box = np.zeros_like(is_near)
            in_box[compute_bounding_box(panorama)] = True
            scored = in_box & is_near & ~ndimage.binary_dilation(reference.array == AORTA.id)
            references["PANORAMA"] = (panorama, scored, PANORAMA_VEIN, PANORAMA_ARTERY)
        for condition, transform in conditions.items():
            scan = transform(case.read()[0])
            network = predict_without_postprocessors(scan, model)
            stages = {"network": network, "traced": apply_postprocessors(scan, network)}
            for stage, result in stages.items():
                prediction = resample(result.labels, reference.grid, nearest=True, fill=0)
                for source, (values, scored, vein, artery) in references.items():
                    rows.setdefault(f"{source} | {condition} | {stage}", []).append(
                        compute_scores(
                            prediction[scored], values[scored] == vein, values[scored] == artery
                        )
                    )
    print("| Reference | Scan | Result | Scans | Vein Dice | Artery recall | Artery precision |")
    print("|---" * 7 + "|")
    for name, scores in sorted(rows.items()):
        means = " | ".join(f"{mean:.3f}" for mean in np.mean(scores, axis=0))
        print(f"| {name} | {len(scores)} | {means} |", flush=True)


def print_speed(data_directory: Path, model: Path) -> None:
    source = read_scan(data_directory / "ct" / f"{TIMED_CASE}_ct.nii.gz")
    for slice_count, slice_mm in ((130, 2.5), (130, 5), (400, 0.8)):
        scan = resample_to_scanner_grid(source, slice_count, slice_mm)
        segmentation = predict_without_postprocessors(scan, model)
        durations_s = []
        for _ in range(5):
            start = np.array([time.perf_counter(), time.process_time()])
            apply_postprocessors(scan, segmentation)
            durations_s.append([time.perf_counter(), time.process_time()] - start)
        wall_s, cpu_s = np.median(durations_s, axis=0)
        print(f"512 x 512 x {slice_count} at {slice_mm} mm: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")


def save_image(data_directory: Path, model: Path, path: Path) -> None:
    source = read_scan(data_directory / "ct" / f"{RENDERED_CASE}_ct.nii.gz")
    scan = resample_to_scanner_grid(source, 110, 2)
    cases = {
        "The network": predict_without_postprocessors(scan, model),
        "After tracing": predict_segmentation(scan, Options(model=model)),
    }
    figure, panels = plt.subplots(1, 2, figsize=(12, 6), layout="constrained")
    for panel, (title, case) in zip(panels, cases.items(), strict=True):
        meshes = case.build_meshes()
        actors = [Actor(meshes[s], s.color, opacity) for s, opacity in OPACITIES.items()]
        panel.imshow(render_scene(actors, 700, (255, 255, 255)))
        panel.set_title(title)
        panel.set_axis_off()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL_PATH)
    parser.add_argument("--only", choices=["accuracy", "speed", "picture"])
    parser.add_argument("--picture", type=Path, default=Path("docs/images/vessels.png"))
    arguments = parser.parse_args()
    if arguments.only in (None, "accuracy"):
        print_accuracy(arguments.data_directory, arguments.model)
    if arguments.only in (None, "speed"):
        print_speed(arguments.data_directory, arguments.model)
    if arguments.only == "picture":
        save_image(arguments.data_directory, arguments.model, arguments.picture)


if __name__ == "__main__":
    main()
