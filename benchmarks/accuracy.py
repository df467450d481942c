"""Agreement with the labels of unseen subjects: `python benchmarks/accuracy.py DATA [MODEL]`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import ORGANS, PAPER_STRUCTURES, Structure
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.pipeline import Options, segment


def segment_under_conditions(
    scan: Volume, model: Path, rng: np.random.Generator
) -> Iterator[tuple[str, Volume]]:
    automatic = segment(scan, Options(model=model))
    yield "Automatic crop", automatic.labels
    clipped = scan.with_array(scan.array.clip(*SOFT_TISSUE_WINDOW_HU))
    yield "Clipped scan", segment(clipped, Options(model=model)).labels
    crop = automatic.crop
    faces = crop.center_ras + crop.size_mm * rng.uniform([[-0.6], [0.4]], [[-0.4], [0.6]], (2, 3))
    yield "Faces moved", segment(scan, Options(RegionOfInterest.from_points(faces), model)).labels
    yield "Monte Carlo", segment(scan, Options(model=model, monte_carlo_samples=8)).labels


def main(dataset_directory: Path, model: Path = DEFAULT_MODEL_PATH) -> None:
    rng = np.random.default_rng(0)
    columns: dict[str, list[dict[Structure, float]]] = defaultdict(list)
    by_case: dict[str, list[dict[Structure, float]]] = {}
    for case in list_cases(dataset_directory, "validation"):
        scan, reference = case.read()
        for condition, labels in segment_under_conditions(scan, model, rng):
            columns[condition].append(compute_dice_scores(labels.array, reference.array, ORGANS))
        by_case[case.name] = columns["Automatic crop"][-1:]
    columns |= by_case

    print("| Mean Dice |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    rows = {structure.display_name: (structure,) for structure in ORGANS}
    for display_name, structures in {**rows, "Mean of 1-8": PAPER_STRUCTURES}.items():
        means = [
            np.mean([np.mean([scores[s] for scores in column if s in scores]) for s in structures])
            for column in columns.values()
        ]
        print(f"| {display_name} |", " | ".join(f"{mean:.3f}" for mean in means), "|")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
