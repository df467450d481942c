"""Sampling one augmented training image and its labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from AbdoSegLib import anatomy
from AbdoSegLib.networks.model import Preprocessing
from AbdoSegLib.training.augmentation import spatial
from AbdoSegLib.training.augmentation.fields import RandomSource, apply_ramp, copy_to_device
from AbdoSegLib.training.augmentation.hard_examples import add_hard_examples
from AbdoSegLib.training.augmentation.intensity import augment_acquisition
from AbdoSegLib.training.augmentation.tissue import Patch, augment_tissue
from AbdoSegLib.training.subjects import TrainingSubject

# How often a patch is centred on each structure, relative to the default of 1.
SAMPLING_WEIGHTS = {
    anatomy.GALLBLADDER.id: 2.5,
    anatomy.ESOPHAGUS.id: 2.0,
    anatomy.STOMACH.id: 2.5,
    anatomy.PANCREAS.id: 3.0,
    anatomy.DUODENUM.id: 3.0,
    anatomy.LIVER.id: 1.5,
    anatomy.SPLEEN.id: 2.0,
    anatomy.ADRENAL_LEFT.id: 0.3,
    anatomy.ADRENAL_RIGHT.id: 0.3,
}
UNIFORM_POSITION_PROBABILITY = 0.1


def sample_crop(
    random: RandomSource,
    subject: TrainingSubject,
    donors: Sequence[TrainingSubject],
    shape: tuple[int, ...],
    preprocessing: Preprocessing,
) -> tuple[Tensor, Tensor]:
    """Return the whole abdomen resized to `shape`, as in the paper."""
    return subject.sample_at(spatial.sample_skewed_crop(random, subject), shape)


def sample_patch(
    random: RandomSource,
    subject: TrainingSubject,
    donors: Sequence[TrainingSubject],
    shape: tuple[int, ...],
    preprocessing: Preprocessing,
    *,
    splice_probability: float = 0.25,
    appearance_probability: float = 0.95,
    hard_examples: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return a deformed patch at the model's spacing, sometimes spliced with one of `donors`."""
    rng, points_ras = random.rng, subject.points_ras
    extent_mm = (np.array(shape) - 1) * preprocessing.spacing_mm
    weights = np.array([SAMPLING_WEIGHTS.get(label_value, 1.0) for label_value in points_ras])
    focus = int(rng.choice(list(points_ras), p=weights / weights.sum()))
    center_ras = rng.choice(points_ras[focus]) + rng.uniform(-0.25, 0.25, 3) * extent_mm[::-1]
    if random.sample_bernoulli(UNIFORM_POSITION_PROBABILITY):
        center_ras = subject.grid.to_ras(rng.uniform(0, subject.grid.shape))
    center_ras = spatial.clip_center_to_scan(subject, center_ras, extent_mm)
    positions_ras = spatial.sample_deformed_grid(random, center_ras, extent_mm)
    image, labels = subject.sample_at(
        spatial.deform_organs_locally(random, subject, positions_ras), shape
    )

    donor = donors[int(rng.integers(len(donors)))]
    if focus in donor.points_ras and random.sample_bernoulli(splice_probability):
        shift = donor.points_ras[focus].mean(axis=0) - points_ras[focus].mean(axis=0)
        donor_positions_ras = positions_ras + copy_to_device(shift, random.device)
        donor_image, donor_labels = donor.sample_at(donor_positions_ras, shape)
        field = random.sample_smooth_noise(shape, random.sample_uniform(20, 40))
        weight = apply_ramp(field, -0.5 / 6, 6)
        image.lerp_(donor_image, weight)
        labels = torch.where(weight > 0.5, donor_labels, labels)
    if not random.sample_bernoulli(appearance_probability):
        return image, labels
    patch = Patch(image, labels, random)
    if hard_examples:
        add_hard_examples(patch)
    augment_tissue(patch)
    return augment_acquisition(random, image), labels
