"""Two phases of one patient: `python benchmarks/phases.py DATA`.

The residual is the mean distance between the two phases' pancreas labels in DATA/labels, of which
only the centroids enter the registration. The time leaves out segmenting the second phase. Each
second phase is also offered to another subject, which must refuse it.
"""

import sys
import time
from itertools import combinations
from pathlib import Path

from AbdoSegLib.dataset.cases import LabelledCase, list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.plan import Request, make_plan, plan_needles
from AbdoSegLib.pipeline.phases import register_second_phase
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation import scoring


def load_case(data_directory: Path, case: LabelledCase) -> tuple[Volume, Segmentation]:
    labels = read_labels(data_directory / "labels" / f"{case.name}_labels.nii.gz")
    return read_scan(case.scan_path), Segmentation.from_ids(
        scoring.degrade_labels(labels, "all labels")
    )


def main(data_directory: Path) -> None:
    cases = list_cases(data_directory, "train", "validation")
    pairs = [
        (b, a)
        for a, b in combinations(cases, 2)
        if a.name.rpartition("_")[0] == b.name.rpartition("_")[0]
    ]
    print(
        "| Pair | Residual, mm | CPU time, s | Targets served: one phase, both | Another patient |"
    )
    print("|---|---|---|---|---|")
    for index, (first_case, second_case) in enumerate(pairs):
        first, second = (load_case(data_directory, case) for case in (first_case, second_case))
        start = time.process_time()
        try:
            phase = register_second_phase(*first, *second)
        except InputError as error:
            print(f"| {first_case.name} | {error} |")
            continue
        seconds = time.process_time() - start
        route, targets = make_plan(*first).route, scoring.find_targets(first[1].labels).values()
        served = [
            sum(
                bool(plan_needles(*first, route, Request(t, second_phase=p))[0].paths)
                for t in targets
            )
            for p in (None, phase)
        ]
        try:
            register_second_phase(*load_case(data_directory, pairs[index - 1][0]), *second)
            outcome = "accepted"
        except InputError:
            outcome = "refused"
        print(
            f"| {first_case.name} | {phase.residual_mm} | {seconds:.1f} | {served} | {outcome} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
