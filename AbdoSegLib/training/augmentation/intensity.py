"""Augmentation of the acquisition: contrast, bias, slice thickness, kernel and noise."""

import numpy as np
from torch import Tensor

from AbdoSegLib.training.augmentation.fields import (
    RandomSource,
    apply_ramp,
    blur_volume,
    copy_to_device,
)

# The knots of a piecewise linear intensity curve, and the standard deviation of each one's shift.
CURVE_KNOTS_HU = np.array([-125, -90, 40, 130, 275])
CURVE_STD_HU = (0, 10, 10, 24, 15)


def augment_acquisition(random: RandomSource, image: Tensor) -> Tensor:
    low_hu, high_hu = CURVE_KNOTS_HU[[0, -1]].tolist()
    values_hu = CURVE_KNOTS_HU + random.rng.normal(0, CURVE_STD_HU)
    if random.sample_bernoulli(0.1):
        values_hu[3] = values_hu[2] + random.sample_uniform(20, 70)
    inputs_hu = np.arange(low_hu, high_hu + 1)
    shifts_hu = np.interp(inputs_hu, CURVE_KNOTS_HU, np.maximum.accumulate(values_hu)) - inputs_hu
    indices = image.clamp(low_hu, high_hu).sub_(low_hu - 0.5).int()
    image = image.clamp(low_hu, high_hu) + copy_to_device(shifts_hu, image.device)[indices]

    is_tissue = apply_ramp(image, low_hu, 1 / 15)
    bias = random.sample_smooth_noise(image.shape, 22)
    image.addcmul_(is_tissue, bias, value=random.sample_uniform(0, 8))
    if random.sample_bernoulli(0.3):
        image = blur_volume(image, (random.sample_uniform(0.5, 1.1), 0, 0))
    if random.sample_bernoulli(0.6):
        # A negative weight sharpens.
        image.lerp_(blur_volume(image, (0, 0.8, 0.8)), random.sample_uniform(-1.5, 0.6))
    noise = random.sample_white_noise(image.shape)
    return image.addcmul_(is_tissue, noise, value=float(random.rng.exponential(6)))
