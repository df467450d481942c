"""Count the verdicts of label validation on true and corrupted pairs of scan and labels.

Usage: python benchmarks/label_validation.py DATASET_DIRECTORY [SPLIT ...]
"""

import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import REGISTRY
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.segmentation.layers import relabel_array
from AbdoSegLib.segmentation.schemes import SCHEME_PATHS, load_scheme, validate_default_scheme

VERDICT = re.compile(r"shifted|mirrored|another patient|the scheme \w+|TABLE")


def main(dataset_directory: Path, splits: list[str]) -> None:
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    seconds: dict[str, list[float]] = defaultdict(list)

    def record(trial: str, validate: Callable[..., None], *arguments: object) -> None:
        start, verdict = time.process_time(), "accepted"
        try:
            validate(*arguments)
        except InputError as error:
            verdict = VERDICT.findall(str(error))[0]
        seconds[trial].append(time.process_time() - start)
        verdicts[trial][verdict] += 1

    rng, cases = np.random.default_rng(0), list_cases(dataset_directory, *splits)
    pairs = [case.read() for case in cases]
    for index, (scan, labels) in enumerate(pairs):
        other = pairs[(index + len(pairs) // 2) % len(pairs)][1]
        offset = scan.grid.corners_ras().mean(axis=0) - other.grid.corners_ras().mean(axis=0)
        direction = rng.normal(size=3)
        shift = 15 * direction / np.linalg.norm(direction)
        subset = {value: value for value in (rng.permutation(13)[:3] + 1).tolist()}
        trials = {
            "true": labels,
            "true, 3 structures": labels.with_array(relabel_array(labels.array, subset)),
            "shifted 15 mm": Volume(labels.array, make_affine(np.eye(3), shift) @ labels.affine),
            "mirrored": labels.with_array(labels.array[:, :, ::-1]),
            "another patient": Volume(other.array, make_affine(np.eye(3), offset) @ other.affine),
        }
        for trial, volume in trials.items():
            record(f"alignment: {trial}", validate_alignment, scan, Segmentation.from_ids(volume))
        for trial in ("true", "true, 3 structures"):
            record(f"ids: {trial}", validate_default_scheme, trials[trial], Path())
        for scheme in SCHEME_PATHS:
            values = {
                REGISTRY[d.name].id: d.label_value
                for d in load_scheme(scheme)
                if d.name in REGISTRY
            }
            converted = labels.with_array(relabel_array(labels.array, values))
            record(f"ids: {scheme}", validate_default_scheme, converted, Path())
    for trial, counts in verdicts.items():
        print(f"{trial:<32}{np.median(seconds[trial]):6.3f} s  {dict(counts)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["validation"])
