"""Calibrate and measure a method's quality flags.

    python tools/calibrate_flags.py DATA METHOD [MODEL]

The margin is chosen on training subjects that 0.2.0 never saw, as its MODEL or its atlas segments
them. The usual expected Dice comes from the validation scans, without their labels. The result is
written to the package, and measured on the validation subjects.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import ORGANS, REGISTRY
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH, Options
from AbdoSegLib.quality.estimation import (
    CALIBRATION_PATH,
    Calibration,
    compute_expected_dice,
    find_low_quality_structures,
)
from AbdoSegLib.quality.uncertainty import find_uncertainty_peaks
from quality_samples import UNSEEN_PREFIXES, QualitySample, generate_samples

# An organ is poor or good by how far its Dice is below that organ's median on clean scans.
MIN_POOR_DEFICIT, MAX_GOOD_DEFICIT = 0.12, 0.02
MAX_FALSE_POSITIVE_RATE = 0.15
MARGINS = np.arange(1, 41) * 0.005
MAX_PEAK_DISTANCE_MM = 10


def compute_usual_dice(samples: Sequence[QualitySample]) -> dict[str, float]:
    clean = [sample.probabilities for sample in samples if not sample.is_degraded]
    return {
        name: round(float(np.median(values)), 3)
        for name, structure in REGISTRY.items()
        if (values := [compute_expected_dice(p[structure.id]) for p in clean if structure.id in p])
    }


def compute_dice_deficits(samples: Sequence[QualitySample]) -> Array:
    """Return a (samples, organs) array, with NaN where the reference lacks the organ."""
    scores = [compute_dice_scores(s.labels.array, s.reference, ORGANS) for s in samples]
    dice = np.array([[row.get(organ, np.nan) for organ in ORGANS] for row in scores])
    deficits: Array = np.nanmedian(dice[[not s.is_degraded for s in samples]], axis=0) - dice
    return deficits


def select_flags(
    samples: Sequence[QualitySample], deficits: Array, calibration: Calibration
) -> tuple[Array, Array]:
    """Return whether each poor organ is flagged, and whether each good one is."""
    flagged = [find_low_quality_structures(ORGANS, s.probabilities, calibration) for s in samples]
    flags = np.array([[organ.id in values for organ in ORGANS] for values in flagged])
    return flags[deficits >= MIN_POOR_DEFICIT], flags[deficits <= MAX_GOOD_DEFICIT]


def fit_margin(samples: Sequence[QualitySample]) -> float:
    """Maximize the fraction of poor organs flagged, less that of good ones, within a limit."""
    usual_dice, deficits = compute_usual_dice(samples), compute_dice_deficits(samples)

    def compute_utility(margin: float) -> float:
        poor, good = select_flags(samples, deficits, Calibration(usual_dice, margin))
        return float(poor.mean() - good.mean()) if good.mean() <= MAX_FALSE_POSITIVE_RATE else -1

    return round(float(max(MARGINS.tolist(), key=compute_utility)), 3)


def rank_largest_error(sample: QualitySample) -> float:
    """Return the rank, from 1, of the first uncertainty peak at the largest error."""
    organ_ids = [organ.id for organ in ORGANS]
    labels, reference = (a * np.isin(a, organ_ids) for a in (sample.labels.array, sample.reference))
    components, _ = ndimage.label(ndimage.binary_opening(labels != reference, np.ones((1, 3, 3))))
    largest = np.bincount(components.ravel())[1:].argmax() + 1
    grid = sample.labels.grid
    points_ras = grid.to_ras(np.argwhere(components == largest))
    peaks = find_uncertainty_peaks(
        sample.probabilities, RegionOfInterest.from_points(grid.corners_ras())
    )
    distances_mm = [np.linalg.norm(points_ras - peak.position_ras, axis=1).min() for peak in peaks]
    ranks = (rank for rank, mm in enumerate(distances_mm, 1) if mm <= MAX_PEAK_DISTANCE_MM)
    return next(ranks, np.inf)


def calibrate(
    method_name: str, fitting: Sequence[QualitySample], validation: Sequence[QualitySample]
) -> None:
    calibration = Calibration(compute_usual_dice(validation), fit_margin(fitting))
    entries = json.loads(CALIBRATION_PATH.read_bytes())
    entries[method_name] = {"margin": calibration.margin, "usual_dice": calibration.usual_dice}
    CALIBRATION_PATH.write_text(json.dumps(entries, indent=2) + "\n")
    deficits = compute_dice_deficits(validation)
    for is_degraded in sorted({sample.is_degraded for sample in validation}):
        rows = [i for i, sample in enumerate(validation) if sample.is_degraded == is_degraded]
        poor, good = select_flags([validation[i] for i in rows], deficits[rows], calibration)
        print(
            f"{'Degraded' if is_degraded else 'Clean'} scans: flagged {poor.sum()} of {poor.size} "
            f"poor organs, and {good.sum()} of {good.size} good ones"
        )
    ranks = [rank_largest_error(sample) for sample in validation if not sample.is_degraded]
    print(f"Margin {calibration.margin}; rank of the peak at the largest error: {sorted(ranks)}")


def main(data_directory: Path, method_name: str, model_path: Path = DEFAULT_MODEL_PATH) -> None:
    cases = [c for c in list_cases(data_directory, "train") if c.name.startswith(UNSEEN_PREFIXES)]
    # The atlas is slow, and makes enough errors on clean scans.
    is_atlas = method_name == "atlas"
    fitting = generate_samples(
        cases[:: 4 if is_atlas else 1],
        Options(method=method_name, model=model_path),
        0 if is_atlas else 1,
    )
    validation = generate_samples(
        list_cases(data_directory, "validation"), Options(method=method_name), 0 if is_atlas else 2
    )
    calibrate(method_name, list(fitting), list(validation))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(Path, sys.argv[3:]))
