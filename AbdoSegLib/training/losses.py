"""Losses for partial labels.

`logits` are (batch, classes, *shape). `permitted` is a (batch, *shape, classes) mask of the classes
that each voxel's label permits: one where it is labelled, and all where nothing is known.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MASKED_LOGIT = -1e4
PROBABILITY_CAP = 0.9
# The paper's hinges: weight, Dice threshold and delay in steps.
HINGES = ((100, 0.01, 25), (10, 0.1, 100))


def get_permitted_classes(labels: Tensor, class_tables: Tensor) -> Tensor:
    """Look up (batch, *shape) `labels` in each image's (256, classes) table."""
    image_indices = torch.arange(len(labels), device=labels.device).view(-1, 1, 1, 1)
    return class_tables[image_indices, labels.long()]


def compute_hinged_dice_loss(
    logits: Tensor, permitted: Tensor, step: int, hinges: bool = True
) -> Tensor:
    """Equations 6 to 9 of the paper, with Dice's factor 2 and the hinges as penalties."""
    probabilities = logits.movedim(1, -1).flatten(1, -2).softmax(-1).clamp(max=PROBABILITY_CAP)
    dice = _compute_soft_dice(probabilities, permitted.flatten(1, -2))[0].mean(dim=0)
    reward = dice
    for weight, threshold, delay in HINGES if hinges else ():
        warm_up = 1 / (1 + math.exp(-6 * (step - delay) / delay))
        reward = reward - weight * warm_up * ((threshold - dice).relu() / threshold) ** 4
    return -reward.mean()


def compute_cross_entropy_dice_loss(logits: Tensor, permitted: Tensor, step: int) -> Tensor:
    """Marginal cross-entropy, plus the Dice error over the batch of the structures in it."""
    log_probabilities = logits.movedim(1, -1).flatten(0, -2).log_softmax(-1)
    permitted = permitted.flatten(0, -2)
    log_likelihoods = log_probabilities.masked_fill(~permitted, MASKED_LOGIT).logsumexp(-1)
    cross_entropy = -log_likelihoods.sum() / (~permitted.all(-1)).sum().clamp(min=1)
    dice, is_present = _compute_soft_dice(log_probabilities.exp(), permitted)
    return 2 * cross_entropy + ((1 - dice) * is_present).sum() / is_present.sum().clamp(min=1)


def _compute_soft_dice(probabilities: Tensor, permitted: Tensor) -> tuple[Tensor, Tensor]:
    """Return each structure's Dice over (..., voxels, classes) rows, and whether it is present.

    A voxel counts for a class if its label either requires or excludes that class.
    """
    one_hot = permitted & (permitted.sum(-1, keepdim=True) == 1)
    probabilities = probabilities * (one_hot | ~permitted)
    sizes = one_hot.sum(-2)
    dice = 2 * (probabilities * one_hot).sum(-2) / (probabilities.square().sum(-2) + sizes + 1)
    return dice[..., 1:], sizes[..., 1:] > 0


def select_corner(logits: Tensor, labels: Tensor, corner: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return upsampled logits and labels at one of the eight voxels that each logit covers.

    A random `corner` for each step trains the full-resolution result at an eighth of its cost.
    """
    # With the classes last, as the network stores them, no step transposes the logits.
    rows = logits.movedim(1, -1)
    for axis, side in enumerate(corner, start=1):
        size = rows.shape[axis]
        if side:
            parts = [rows.narrow(axis, 1, size - 1), rows.narrow(axis, size - 1, 1)]
        else:
            parts = [rows.narrow(axis, 0, 1), rows.narrow(axis, 0, size - 1)]
        rows = torch.lerp(rows, torch.cat(parts, dim=axis), 0.25)
    return rows.movedim(-1, 1), labels[:, corner[0] :: 2, corner[1] :: 2, corner[2] :: 2]
