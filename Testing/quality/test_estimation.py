from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from AbdoSegLib.anatomy import GALLBLADDER, PORTAL_VEIN
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Grid
from AbdoSegLib.quality.estimation import (
    compute_expected_dice,
    find_low_quality_structures,
    read_calibration,
)
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.probabilities import pack_probabilities
from AbdoSegLib.quality.uncertainty import find_uncertainty_peaks

GRID = Grid.create_axis_aligned((0, 0, 0), (31, 31, 31), 3)
RADII_MM = np.linalg.norm(GRID.to_ras(np.moveaxis(np.indices(GRID.shape), 0, -1)), axis=-1)
ROI = RegionOfInterest.from_points(GRID.corners_ras())


def create_ball(radius_mm, peak_probability, structure=GALLBLADDER):
    probability = peak_probability * special.expit(2 * (radius_mm - RADII_MM))
    return pack_probabilities({structure.id: probability}, GRID)


def test_expected_dice_is_the_mean_dice_of_sampled_references():
    probability_map = create_ball(20, 0.8)[GALLBLADDER.id]
    probability = probability_map.array / 255
    reference = np.random.default_rng(0).random(probability.shape) < probability
    mask = probability > 0.5
    expected = 2 * (mask & reference).sum() / (mask.sum() + reference.sum())
    assert compute_expected_dice(probability_map) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("radius_mm", "peak_probability", "is_flagged"),
    [(20, 1, False), (20, 0.6, True), (20, 0.3, True), (6, 0.3, False)],
)
def test_an_unconfident_organ_is_flagged_unless_it_is_negligible(
    radius_mm, peak_probability, is_flagged
):
    probabilities = create_ball(radius_mm, peak_probability)
    flagged = find_low_quality_structures(
        (GALLBLADDER,), probabilities, read_calibration("densevnet")
    )
    assert flagged == ({GALLBLADDER.id} if is_flagged else set())


@pytest.mark.parametrize("structure", [GALLBLADDER, PORTAL_VEIN])
def test_a_stroke_at_its_peak_clears_an_organs_flag_but_not_a_vessels(structure):
    probabilities, flagged = create_ball(20, 0.95, structure), frozenset({structure.id})
    assert find_uncertainty_peaks(probabilities, ROI) == ()
    peaks = find_uncertainty_peaks(probabilities, ROI, flagged)
    metadata = SegmentationMetadata(predicted_structures=(structure,), uncertain=flagged)
    metadata = replace(metadata, uncertainty_peaks=peaks)
    assert metadata.apply_edits(GRID, [np.zeros((1, 3))]).uncertain == flagged
    stroke = GRID.to_index([peak.position_ras for peak in peaks])
    assert bool(metadata.apply_edits(GRID, [stroke]).uncertain) == structure.is_vessel
