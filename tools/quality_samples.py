"""Predictions with known errors, on clean and degraded scans, to fit and test quality flags."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.dataset.cases import IGNORE_LABEL, LabelledCase
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.methods.registry import Options, load_method
from AbdoSegLib.quality.components import remove_small_components
from AbdoSegLib.quality.probabilities import Probabilities

# The subjects of these collections trained neither the network nor the atlas of 0.2.0.
UNSEEN_PREFIXES = ("msdliver", "coad", "ccth", "lidc", "nsclcrg")
MARGIN_MM = 30


@dataclass(frozen=True, eq=False)
class QualitySample:
    """`reference` is on the grid of `labels`, and equals it where the true label is unknown."""

    is_degraded: bool
    labels: Volume
    probabilities: Probabilities
    reference: Array


def degrade_scan(rng: np.random.Generator, scan: Volume) -> Volume:
    """Lower the contrast, blur the slices, add noise and tilt the patient."""
    values = np.clip(scan.array, -200, 400).astype(np.float32)
    values -= rng.uniform(0, 0.7) * np.clip(values - 40, 0, 130)
    values = ndimage.gaussian_filter1d(values, rng.uniform(0.5, 5) / scan.grid.spacing[0], axis=0)
    values += rng.uniform(5, 45) * rng.standard_normal(values.shape, np.float32)
    angle = np.radians(rng.uniform(-25, 25))
    transform = np.eye(4)
    transform[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return Volume(values, transform @ scan.affine)


def generate_samples(
    cases: Iterable[LabelledCase], options: Options, degraded_count: int
) -> Iterator[QualitySample]:
    """Yield each case's prediction, and `degraded_count` more on degraded copies of its scan."""
    method, rng = load_method(options), np.random.default_rng(0)
    for case in cases:
        clean_scan, reference = case.read()
        organ_ids = [organ.id for organ in ORGANS if not organ.leaves_abdomen]
        organ_box = compute_bounding_box(np.isin(reference.array, organ_ids))
        assert organ_box is not None
        for index in range(degraded_count + 1):
            scan = degrade_scan(rng, clean_scan) if index else clean_scan
            region = RegionOfInterest.from_points(scan.grid.crop_to_box(organ_box).corners_ras())
            prediction = method.predict(scan, region.pad(MARGIN_MM).clip_to_grid(scan.grid))
            labels = remove_small_components(prediction.labels, method.structures)
            values = reference.array[scan.grid.find_enclosing_box(labels.grid.corners_ras())]
            values = np.where(values == IGNORE_LABEL, labels.array, values)
            yield QualitySample(index > 0, labels, prediction.probabilities, values)
