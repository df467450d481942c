"""The atlas on subjects that it does not hold: `python benchmarks/atlas.py DATA`."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from timeit import timeit

import numpy as np

from AbdoSegLib.anatomy import ORGANS, Structure
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.atlas.building import assemble_atlas, extract_subject_features
from AbdoSegLib.methods.atlas.store import Sampling, load_atlas, save_atlas
from AbdoSegLib.methods.registry import DEFAULT_ATLAS_PATH
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.storage.tables import read_table

SAMPLING = Sampling(3.0, SOFT_TISSUE_WINDOW_HU)


def print_scaling(scan: Volume, atlas_file: Path) -> None:
    shipped = load_atlas(DEFAULT_ATLAS_PATH)
    for count in (6, 13, 26, 52):
        save_atlas(replace(shipped, subjects=(2 * shipped.subjects)[:count]), atlas_file)
        seconds = timeit(lambda: segment(scan, Options(atlas=atlas_file)), number=1)
        print(f"{count} subjects: {seconds:.1f} s", flush=True)


def main(dataset_directory: Path, atlas_file: Path) -> None:
    print_scaling(list_cases(dataset_directory, "validation")[1].read()[0], atlas_file)
    rows = read_table(dataset_directory / "cases.csv", ("case", "subject"))
    subjects = {row["case"]: row["subject"] for row in rows}
    subject_features = {
        c.name: extract_subject_features(*c.read(), ORGANS, SAMPLING)
        for c in list_cases(dataset_directory, "train")
    }
    groups: dict[str, list[dict[Structure, float]]] = {"All": [], "Enhanced": [], "Unenhanced": []}
    for case in list_cases(dataset_directory, "train", "validation"):
        others = [
            item for name, item in subject_features.items() if subjects[name] != subjects[case.name]
        ]
        save_atlas(assemble_atlas("held-out", others, ORGANS, SAMPLING), atlas_file)
        scan, reference = case.read()
        try:
            labels = segment(scan, Options(atlas=atlas_file)).labels.array
        except InputError as error:
            print(f"{case.name} is refused: {error}", flush=True)
            continue
        if case.name not in subject_features:
            clipped = scan.with_array(scan.array.clip(*SOFT_TISSUE_WINDOW_HU))
            changed = segment(clipped, Options(atlas=atlas_file)).labels.array != labels
            print(f"{case.name}: clipping changes {np.count_nonzero(changed)} voxels")
        scores = compute_dice_scores(labels, reference.array, ORGANS)
        print(case.name, *(f"{s.name} {dice:.2f}" for s, dice in scores.items()), flush=True)
        groups["All"].append(scores)
        groups["Unenhanced" if "noncontrast" in case.name else "Enhanced"].append(scores)

    print(
        "| Mean Dice |", " | ".join(f"{name} ({len(item)})" for name, item in groups.items()), "|"
    )
    print("|---" * (len(groups) + 1) + "|")
    for structure in ORGANS:
        means = [
            np.mean([s[structure] for s in item if structure in s]) for item in groups.values()
        ]
        print(f"| {structure.display_name} |", " | ".join(f"{mean:.3f}" for mean in means), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory, "atlas.npz"))
