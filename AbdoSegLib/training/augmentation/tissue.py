"""Augmentation of tissue: removed organs, gut contents, lesions and enhancement."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from AbdoSegLib import anatomy
from AbdoSegLib.training.augmentation.fields import (
    RandomSource,
    apply_ramp,
    blend_into,
    blur_volume,
    copy_to_device,
)

GAS_HU, FAT_HU, BONE_HU = -300.0, -95.0, 190.0
REMOVAL_PROBABILITIES = {
    anatomy.GALLBLADDER.id: 0.07,
    anatomy.SPLEEN.id: 0.03,
    anatomy.KIDNEY_LEFT.id: 0.03,
    anatomy.KIDNEY_RIGHT.id: 0.03,
}
# The probability of new contents, and the largest sigma of the wall.
LUMEN_FILLING = {
    anatomy.STOMACH.id: (0.4, 3.2),
    anatomy.DUODENUM.id: (0.3, 2.0),
    anatomy.ESOPHAGUS.id: (0.15, 2.0),
}
LESION_PROBABILITIES = {
    anatomy.LIVER.id: 0.12,
    anatomy.KIDNEY_LEFT.id: 0.15,
    anatomy.KIDNEY_RIGHT.id: 0.1,
    anatomy.SPLEEN.id: 0.12,
    anatomy.PANCREAS.id: 0.15,
}
ENHANCEMENT_STD_HU = {
    (anatomy.KIDNEY_LEFT.id, anatomy.KIDNEY_RIGHT.id): 22,
    (anatomy.AORTA.id, anatomy.OTHER_ARTERY.id): 28,
    (anatomy.SPLEEN.id,): 15,
    (anatomy.LIVER.id,): 18,
    (anatomy.VENA_CAVA.id,): 12,
    (anatomy.PANCREAS.id,): 11,
    (anatomy.GALLBLADDER.id,): 8,
    (anatomy.PORTAL_VEIN.id,): 16,
}


@dataclass(frozen=True, eq=False)
class Patch:
    """A float image and its uint8 labels, which augmentation changes in place."""

    image: Tensor
    labels: Tensor
    random: RandomSource

    def sample_noise(self, sigma: float) -> Tensor:
        return self.random.sample_smooth_noise(self.image.shape, sigma)


def augment_tissue(patch: Patch) -> None:
    random = patch.random
    for label_value, probability in REMOVAL_PROBABILITIES.items():
        if random.sample_bernoulli(probability):
            remove_organ(patch, label_value)
    for label_value, (probability, max_wall_sigma) in LUMEN_FILLING.items():
        if random.sample_bernoulli(probability):
            fill_lumen(patch, label_value, random.sample_uniform(1.1, max_wall_sigma))
    for label_value, probability in LESION_PROBABILITIES.items():
        if random.sample_bernoulli(probability):
            sigma, lesion_hu, threshold = random.rng.uniform((2, 0, 0.8), (9, 80, 2)).tolist()
            add_lesions(patch, label_value, sigma, lesion_hu, threshold)
    if random.sample_bernoulli(0.6):
        vary_enhancement(patch)
    if random.sample_bernoulli(0.12):
        add_ascites(patch)
    if random.sample_bernoulli(0.25):
        add_oral_contrast(patch)


def remove_organ(patch: Patch, label_value: int) -> None:
    """Replace an organ with fat and bowel, as after surgery."""
    random, mask = patch.random, patch.labels == label_value
    filling = apply_ramp(patch.sample_noise(4), random.sample_uniform(0.6, 2.5), 3)
    filling.mul_(random.sample_uniform(110, 190)).add_(patch.sample_noise(1), alpha=10)
    weight = apply_ramp(blur_volume(mask, 1.3), 0, 4) * (mask | (patch.labels == 0))
    blend_into(patch.image, filling.add_(FAT_HU), weight)
    patch.labels.masked_fill_(mask, 0)


def sample_gut_contents(patch: Patch) -> Tensor:
    """Return water, food or oral contrast, with gas above a fluid level or in pockets."""
    random = patch.random
    fluid_range_hu = (-10, 55) if random.sample_bernoulli(0.6) else (110, 380)
    contents = patch.sample_noise(random.sample_uniform(0.8, 1.8))
    contents.mul_(int(random.rng.choice([8, 8, 40, 90, 140])))
    contents.add_(random.sample_uniform(*fluid_range_hu))
    if random.sample_bernoulli(0.6):
        contents[:, int(contents.shape[1] * random.sample_uniform(0.45, 1)) :] = GAS_HU
    else:
        pockets = apply_ramp(patch.sample_noise(4), random.sample_uniform(0, 2.5), 2)
        blend_into(contents, GAS_HU, pockets)
    return contents


def fill_lumen(patch: Patch, label_value: int, wall_sigma: float) -> None:
    mask = patch.labels == label_value
    depth = blur_volume(mask, wall_sigma).add_(patch.sample_noise(1.7), alpha=0.05)
    blend_into(patch.image, sample_gut_contents(patch), apply_ramp(depth, 0.78, 8) * mask)


def add_lesions(
    patch: Patch, label_value: int, sigma: float, lesion_hu: float, threshold: float
) -> None:
    """Paint `lesion_hu` where noise of that `sigma` exceeds `threshold` inside the organ."""
    interior = apply_ramp(blur_volume(patch.labels == label_value, 0.8), 0.5, 3)
    weight = apply_ramp(patch.sample_noise(sigma), threshold, 4) * interior
    blend_into(patch.image, patch.sample_noise(1).mul_(8).add_(lesion_hu), weight)


def vary_enhancement(patch: Patch) -> None:
    offsets_hu = np.zeros(256)
    for label_values, std_hu in ENHANCEMENT_STD_HU.items():
        offsets_hu[list(label_values)] = patch.random.rng.normal(0, std_hu)
    offsets = copy_to_device(offsets_hu, patch.image.device)[patch.labels.int()]
    # Fat takes no contrast; otherwise the label's outline would show.
    patch.image.addcmul_(blur_volume(offsets, 0.8), apply_ramp(patch.image, -60, 1 / 90))


def add_ascites(patch: Patch) -> None:
    ascites_hu, threshold = patch.random.rng.uniform((-40, -0.3), (15, 0.8)).tolist()
    is_fat = (patch.image < ascites_hu) & (patch.image > -122)
    blend_into(patch.image, ascites_hu, apply_ramp(patch.sample_noise(16), threshold, 2) * is_fat)


def add_oral_contrast(patch: Patch) -> None:
    """Brighten parts of the unlabelled soft tissue, much of which is bowel."""
    soft_tissue = apply_ramp(blur_volume((patch.labels == 0) & (patch.image > -30), 1.3), 0.75, 6)
    regions = apply_ramp(patch.sample_noise(6), 0.9, 3)
    patch.image.addcmul_(regions, soft_tissue, value=patch.random.sample_uniform(60, 250))
