"""Synthetic anatomy that a network confuses with an organ, or that makes it miss one."""

import numpy as np
import torch
from torch import Tensor

from AbdoSegLib import anatomy
from AbdoSegLib.dataset.cases import VESSEL_OR_BACKGROUND_LABEL
from AbdoSegLib.training.augmentation.fields import (
    apply_ramp,
    blend_into,
    blur_volume,
    compute_masked_mean,
)
from AbdoSegLib.training.augmentation.tissue import (
    BONE_HU,
    FAT_HU,
    Patch,
    add_lesions,
    sample_gut_contents,
)

GALLBLADDER, PANCREAS, VEIN = anatomy.GALLBLADDER.id, anatomy.PANCREAS.id, anatomy.PORTAL_VEIN.id
BOWEL_NEIGHBOURS = [
    structure.id
    for structure in (
        *(anatomy.STOMACH, anatomy.DUODENUM) * 2,
        anatomy.GALLBLADDER,
        anatomy.PANCREAS,
        anatomy.SPLEEN,
        anatomy.KIDNEY_LEFT,
    )
]
MASS_NEIGHBOURS = [
    structure.id
    for structure in (anatomy.SPLEEN, anatomy.LIVER, anatomy.STOMACH, anatomy.KIDNEY_LEFT)
]


def add_hard_examples(patch: Patch) -> None:
    for augment, probability in (
        (distend_gallbladder, 0.2),
        (add_gallstones, 0.2),
        (thin_pancreas, 0.15),
        (add_pancreatic_fat, 0.12),
        (dilate_pancreatic_duct, 0.06),
        (dilate_vein, 0.2),
        (reduce_vein_contrast, 0.2),
        (match_spleen_to_liver, 0.12),
        (add_adjacent_bowel, 0.4),
        (add_effusion_or_mass, 0.15),
    ):
        if patch.random.sample_bernoulli(probability):
            augment(patch)


def _get_free_space(patch: Patch) -> Tensor:
    return (patch.labels == 0) & (patch.image < BONE_HU)


def add_adjacent_bowel(patch: Patch) -> None:
    """Add unlabelled loops that touch an organ. Two smooth fields both vanish along tubes."""
    random, image = patch.random, patch.image
    sigma = random.sample_uniform(8, 20)
    tubes = torch.hypot(patch.sample_noise(sigma), patch.sample_noise(sigma))
    tubes.add_(patch.sample_noise(2.2), alpha=0.06)
    neighbour = patch.labels == int(random.rng.choice(BOWEL_NEIGHBOURS))
    is_free = _get_free_space(patch) & (blur_volume(neighbour, 8) > 0.015)
    depth = blur_volume((tubes < random.sample_uniform(0.45, 0.85)) & is_free, 1.6)
    blend_into(image, FAT_HU, apply_ramp(depth, 0.2, 8) * is_free * random.sample_uniform(0, 1))
    blend_into(image, random.sample_uniform(30, 100), apply_ramp(depth, 0.5, 6) * is_free)
    lumen = apply_ramp(depth, random.sample_uniform(0.55, 0.8), 7) * is_free
    blend_into(image, sample_gut_contents(patch), lumen)


def add_effusion_or_mass(patch: Patch) -> None:
    """Replace lung and fat beside an organ with unlabelled fluid or soft tissue."""
    random = patch.random
    proximity = blur_volume(patch.labels == int(random.rng.choice(MASS_NEIGHBOURS)), 10)
    field = patch.sample_noise(random.sample_uniform(12, 24)).add_(proximity.clamp_(0, 0.2) * 15)
    is_free = (patch.labels == 0) & (patch.image < 20) & (proximity > 0.004)
    weight = apply_ramp(blur_volume(is_free & (field > random.sample_uniform(1.5, 3)), 1), 0.3, 3)
    texture = patch.sample_noise(1).mul_(7)
    if random.sample_bernoulli(0.6):
        texture.add_(random.sample_uniform(0, 30))
    else:
        texture.add_(patch.sample_noise(4), alpha=14).add_(random.sample_uniform(35, 85))
    blend_into(patch.image, texture, weight * is_free)


def distend_gallbladder(patch: Patch) -> None:
    random, mask = patch.random, patch.labels == GALLBLADDER
    shifted = mask.roll(np.rint(random.rng.normal((-5, 6, 4), 3)).astype(int).tolist(), (0, 1, 2))
    is_free = mask | _get_free_space(patch)
    extension = blur_volume(mask | shifted, 3) > random.sample_uniform(0.2, 0.45)
    depth = blur_volume(mask | (is_free & extension), 1.0)
    bile = patch.sample_noise(0.8).mul_(random.sample_uniform(3, 10))
    wall = apply_ramp(depth, 0.3, 4) * (is_free & ~mask)
    blend_into(patch.image, random.sample_uniform(10, 90), wall)
    blend_into(patch.image, bile.add_(random.sample_uniform(0, 35)), apply_ramp(depth, 0.65, 5))
    patch.labels.masked_fill_(is_free & (depth > 0.5), GALLBLADDER)


def add_gallstones(patch: Patch) -> None:
    """Add calcified or cholesterol stones, or sludge, up to filling the gallbladder."""
    random = patch.random
    is_calcified = random.sample_bernoulli(0.7)
    stone_hu = random.sample_uniform(100, 450) if is_calcified else random.sample_uniform(-40, 90)
    sigma, threshold = random.sample_uniform(0.9, 3.5), random.sample_uniform(-0.5, 1.5)
    add_lesions(patch, GALLBLADDER, sigma, stone_hu, threshold)


def thin_pancreas(patch: Patch) -> None:
    """Replace the gland's rim with fat, as in atrophy."""
    mask = patch.labels == PANCREAS
    depth = blur_volume(mask, 2.2).add_(patch.sample_noise(1.2), alpha=0.05)
    depth.add_(patch.sample_noise(12), alpha=0.06)
    core = apply_ramp(depth, patch.random.sample_uniform(0.4, 0.62), 6)
    # The partial-volume voxels outside the label go too, so that no outline remains.
    rim = mask | ((patch.labels == 0) & (blur_volume(mask, 0.8) > 0.08))
    fat = patch.sample_noise(0.9).mul_(10).add_(FAT_HU + patch.random.sample_uniform(0, 30))
    blend_into(patch.image, fat, (1 - core) * rim)
    patch.labels.masked_fill_(mask & (core < 0.4), 0)


def add_pancreatic_fat(patch: Patch) -> None:
    mean_fraction = patch.random.sample_uniform(0.1, 0.4)
    fat_fraction = patch.sample_noise(0.9).mul_(0.7).add_(1).mul_(mean_fraction).clamp_(0, 0.9)
    blend_into(patch.image, FAT_HU, fat_fraction * (patch.labels == PANCREAS))


def dilate_pancreatic_duct(patch: Patch) -> None:
    """Darken the gland's ridge, where its blurred mask has the most negative Laplacian."""
    mask = patch.labels == PANCREAS
    ridge = (blur_volume(mask, 3) - blur_volume(mask, 4.5)) * (blur_volume(mask, 1.2) > 0.9)
    weight = apply_ramp(ridge, patch.random.sample_uniform(0.17, 0.23), 50)
    blend_into(patch.image, patch.random.sample_uniform(0, 35), weight)


def dilate_vein(patch: Patch) -> None:
    """Widen the portal system by up to about two voxels, as in portal hypertension."""
    labels, mask = patch.labels, patch.labels == VEIN
    depth = blur_volume(mask, 1.8)
    lumen_hu = compute_masked_mean(patch.image, mask & (depth > 0.3)) + 10
    threshold = patch.random.sample_uniform(0.07, 0.25)
    is_free = (labels == 0) | (labels == PANCREAS) | (labels == VESSEL_OR_BACKGROUND_LABEL) | mask
    weight = apply_ramp(depth, 0.5 * threshold, 1 / threshold) * is_free
    blend_into(patch.image, patch.sample_noise(0.8).mul_(7).add_(lumen_hu), weight)
    labels.masked_fill_(weight > 0.5, VEIN)


def reduce_vein_contrast(patch: Patch) -> None:
    """Bring the vein to about the pancreas's attenuation, or below."""
    _shift_toward(patch, VEIN, PANCREAS, patch.random.sample_uniform(-30, 15))


def match_spleen_to_liver(patch: Patch) -> None:
    _shift_toward(patch, anatomy.SPLEEN.id, anatomy.LIVER.id, patch.random.sample_uniform(-5, 5))


def _shift_toward(patch: Patch, label_value: int, reference_value: int, offset_hu: float) -> None:
    image = patch.image
    mask, reference = patch.labels == label_value, patch.labels == reference_value
    shift_hu = compute_masked_mean(image, reference) + offset_hu - compute_masked_mean(image, mask)
    weight = apply_ramp(blur_volume(mask, 0.8), 0.05, 1.3) * apply_ramp(image, -60, 1 / 120)
    image.addcmul_(weight, shift_hu * reference.any())
