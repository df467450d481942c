"""Blurring, blending and random fields."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class RandomSource:
    """Seeded generators: `rng` for scalars on the host, and another for tensors on `device`."""

    def __init__(self, seed: int | Sequence[int], device: str = "cpu") -> None:
        self.rng = np.random.default_rng(seed)
        self.device = torch.device(device)
        self._generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))

    def sample_uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def sample_bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def sample_white_noise(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(*shape, generator=self._generator, device=self.device)

    def sample_smooth_noise(self, shape: Sequence[int], sigma: float) -> Tensor:
        """Return unit-variance noise that is smooth along the last three axes of `shape`."""
        sigma = round(sigma, 1 if sigma < 4 else 0)
        matrices = [_create_noise_matrix(size, sigma, self.device) for size in shape[-3:]]
        knot_counts = [matrix.shape[1] for matrix in matrices]
        return _apply_separable(self.sample_white_noise([*shape[:-3], *knot_counts]), matrices)


def copy_to_device(values: ArrayLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32)).to(device, non_blocking=True)


def blur_volume(volume: Tensor, sigma: float | tuple[float, float, float]) -> Tensor:
    sigmas = sigma if isinstance(sigma, tuple) else (sigma,) * 3
    matrices = [
        _create_blur_matrix(size, round(axis_sigma, 1), volume.device)
        for size, axis_sigma in zip(volume.shape, sigmas, strict=True)
    ]
    return _apply_separable(volume.float(), matrices)


def apply_ramp(values: Tensor, threshold: float, slope: float) -> Tensor:
    """Return a soft mask that rises from 0 at `threshold` to 1."""
    return (values - threshold).mul_(slope).clamp_(0, 1)


def blend_into(image: Tensor, values: Tensor | float, weight: Tensor) -> None:
    image.addcmul_(values - image, weight)


def compute_masked_mean(image: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `image` in `mask`, or 0 if the mask is empty."""
    return (image * mask).sum() / mask.sum().clamp(min=1)


def _create_gaussian_weights(size: int, knots: Tensor, sigma: float) -> Tensor:
    distances = (torch.arange(size)[:, None] - knots) / max(sigma, 1e-3)
    # Truncation avoids subnormal weights, which are slow on a CPU.
    return torch.exp(-0.5 * distances**2) * (distances.abs() < 5)


@lru_cache(1024)
def _create_blur_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    weights = _create_gaussian_weights(size, torch.arange(size), sigma)
    return (weights / weights.sum(1, keepdim=True)).to(device)


@lru_cache(1024)
def _create_noise_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    knots = torch.arange(-2 * sigma, size + 2 * sigma, max(sigma, 1))
    weights = _create_gaussian_weights(size, knots, sigma)
    return (weights / weights.square().sum(1, keepdim=True).sqrt()).to(device)


def _apply_separable(volume: Tensor, matrices: list[Tensor]) -> Tensor:
    """Multiply each of the last three axes by its matrix."""
    planes = matrices[1] @ (volume @ matrices[2].T)
    return (matrices[0] @ planes.flatten(-2)).reshape(*planes.shape[:-3], -1, *planes.shape[-2:])
