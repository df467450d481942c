"""Write data/organ_statistics.csv from a dataset's training cases.

Usage: python tools/measure_organs.py DATASET_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import ORGANS, PANCREAS
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.segmentation.schemes import STATISTICS_COLUMNS, STATISTICS_PATH, measure_labels
from AbdoSegLib.storage.tables import write_table


def main(dataset_directory: Path) -> None:
    cases = [
        measure_labels(read_labels(c.labels_path)) for c in list_cases(dataset_directory, "train")
    ]
    cases = [case for case in cases if all(structure.id in case for structure in ORGANS)]
    rows = []
    for structure in ORGANS:
        # Centroids are relative to the pancreas.
        values = [case[structure.id] - [*case[PANCREAS.id][:3], 0] for case in cases]
        medians = np.median(values, axis=0).round(1).tolist()
        rows.append({"name": structure.name, **dict(zip(STATISTICS_COLUMNS, medians, strict=True))})
    write_table(STATISTICS_PATH, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
