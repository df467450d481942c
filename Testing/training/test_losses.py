from itertools import product

import pytest
import torch
from torch.nn import functional

from AbdoSegLib.anatomy import LIVER, PORTAL_VEIN
from AbdoSegLib.dataset.cases import IGNORE_LABEL, VESSEL_OR_BACKGROUND_LABEL
from AbdoSegLib.training.batches import create_class_table
from AbdoSegLib.training.losses import (
    compute_cross_entropy_dice_loss,
    compute_hinged_dice_loss,
    get_permitted_classes,
    select_corner,
)

LABELS = torch.arange(3).repeat_interleave(4000).view(1, 30, 20, 20)


def create_logits(classes):
    return 40.0 * functional.one_hot(classes, 3).movedim(-1, 1)


def get_permitted(labels, unlabelled=()):
    table = create_class_table((LIVER, PORTAL_VEIN), [1, 2], frozenset(unlabelled))
    return get_permitted_classes(labels, table[None])


def test_a_perfect_result_scores_the_capped_dice():
    loss = compute_hinged_dice_loss(create_logits(LABELS), get_permitted(LABELS), 1000)
    assert loss == pytest.approx(-2 * 0.9 / (1 + 0.9**2), abs=1e-3)


@pytest.mark.parametrize(("step", "penalty"), [(0, 0.27), (25, 50.11), (100, 105), (1000, 110)])
def test_hinges_warm_up_and_penalise_missed_organs(step, penalty):
    loss = compute_hinged_dice_loss(create_logits(0 * LABELS), get_permitted(LABELS), step)
    assert loss == pytest.approx(penalty, abs=0.01)


@pytest.mark.parametrize("predicted_class", range(3))
@pytest.mark.parametrize(
    ("label_value", "unlabelled", "permitted_classes"),
    [
        (0, (), {0}),
        (0, ("liver",), {0, 1}),
        (2, ("liver",), {2}),
        (VESSEL_OR_BACKGROUND_LABEL, (), {0, 2}),
        (IGNORE_LABEL, (), {0, 1, 2}),
    ],
)
def test_only_a_class_that_the_label_excludes_has_a_cost(
    label_value, unlabelled, permitted_classes, predicted_class
):
    labels, prediction = LABELS.clone(), LABELS.clone()
    labels[:, :5], prediction[:, :5] = label_value, predicted_class
    permitted = get_permitted(labels, unlabelled)
    loss = compute_cross_entropy_dice_loss(create_logits(prediction), permitted, 0)
    assert loss < 1e-3 if predicted_class in permitted_classes else loss > 1


@pytest.mark.parametrize("corner", list(product((0, 1), repeat=3)))
def test_a_corner_is_a_subset_of_the_upsampled_logits(corner):
    logits = torch.randn(2, 1, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    upsampled = functional.interpolate(logits, scale_factor=2, mode="trilinear")
    actual, expected = select_corner(logits, upsampled[:, 0], corner)
    assert torch.allclose(actual[:, 0], expected, atol=1e-5)
