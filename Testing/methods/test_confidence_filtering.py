import numpy as np
import pytest

from AbdoSegLib.anatomy import GALLBLADDER, LIVER, ORGANS, PANCREAS, SPLEEN
from AbdoSegLib.imaging.scores import compute_labels_from_scores
from AbdoSegLib.imaging.volume import Grid
from AbdoSegLib.methods.neural.confidence_filtering import remove_low_confidence_components

GRID = Grid.create_axis_aligned((0, 0, 0), (10, 10, 60), 4)


def screen_blocks(*blocks, length=8):
    """Each block is a structure, where it starts along the last axis, and its probability."""
    logits = np.full((len(ORGANS) + 1, *GRID.shape), -20, np.float32)
    logits[0] = 0
    for structure, start, probability in blocks:
        logits[structure.id, ..., start : start + length] = np.log(probability / (1 - probability))
    result = remove_low_confidence_components(logits, GRID, ORGANS)
    return compute_labels_from_scores(result.scores, GRID).array[5, 5], result


@pytest.mark.parametrize(
    ("start", "probability", "kept"), [(40, 0.7, False), (40, 0.95, True), (10, 0.7, True)]
)
def test_a_second_piece_must_be_near_or_sure(start, probability, kept):
    line, _ = screen_blocks((PANCREAS, 0, 0.97), (PANCREAS, start, probability))
    assert line[4] == PANCREAS.id
    assert bool(line[start + 4]) == kept


def test_a_low_confidence_gallbladder_is_kept_and_flagged():
    line, result = screen_blocks((LIVER, 0, 0.99), (GALLBLADDER, 20, 0.6), (PANCREAS, 40, 0.6))
    assert set(line) == {0, LIVER.id, GALLBLADDER.id, PANCREAS.id}
    assert result.uncertain == {GALLBLADDER.id}


@pytest.mark.parametrize(("structure", "length"), [(GALLBLADDER, 1), (SPLEEN, 8)])
def test_other_low_confidence_removable_organs_are_absent_and_flagged(structure, length):
    line, result = screen_blocks((LIVER, 0, 0.99), (structure, 20, 0.6), length=length)
    assert structure.id not in line
    assert result.uncertain == {structure.id}


def test_confidence_is_zero_unless_two_organs_are_sure():
    assert screen_blocks((LIVER, 0, 0.99), (PANCREAS, 40, 0.91))[1].confidence == pytest.approx(
        0.95
    )
    assert screen_blocks((LIVER, 0, 0.99), (PANCREAS, 40, 0.8))[1].confidence == 0
