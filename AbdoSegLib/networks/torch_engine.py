"""Runs a model with torch: on a GPU, with Monte Carlo dropout, or from a file with no graph."""

import copy

import numpy as np
import torch

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.networks.densevnet import DenseVNet
from AbdoSegLib.networks.model import build_network
from AbdoSegLib.networks.model_file import StoredModel

CHECKED_PATCH_SIZE = 32
# Relative to the largest logit. It allows for TensorFloat-32.
MAX_DEVICE_ERROR = 0.02


class TorchEngine:
    def __init__(self, model: StoredModel, device: str, sample_count: int) -> None:
        self._network, self._device = build_network(model), device
        self._sample_count = sample_count
        stacks = self._network.architecture.stacks
        if sample_count and all(stack.keep_probability == 1 for stack in stacks):
            raise InputError(
                f"The model {model.name} has no dropout to sample {sample_count} times; leave "
                "Monte Carlo inference off."
            )

    @torch.inference_mode()
    def compute_logits(self, image: Array) -> Array:
        """Raises `RuntimeError` if the device fails or disagrees with the CPU."""
        batch, network = torch.from_numpy(image)[None, None], self._network
        if self._device != "cpu":
            network = copy.deepcopy(network).to(self._device)
            self._validate_device(network)
            batch = batch.to(self._device)
        if self._sample_count:
            dropout = torch.Generator().manual_seed(0)
            logits = network(batch, dropout).log_softmax(dim=1)
            for _ in range(self._sample_count - 1):
                logits = torch.logaddexp(logits, network(batch, dropout).log_softmax(dim=1))
        else:
            logits = network(batch)
        if self._device != "cpu" and not logits.isfinite().all():
            raise RuntimeError("its output is not finite")
        return np.ascontiguousarray(logits[0].cpu().numpy())

    def _validate_device(self, device_network: DenseVNet) -> None:
        """3D convolution on MPS has returned wrong, finite values without an error."""
        generator = torch.Generator().manual_seed(0)
        patch = torch.randn(1, 1, *[CHECKED_PATCH_SIZE] * 3, generator=generator)
        expected, actual = self._network(patch), device_network(patch.to(self._device)).cpu()
        if not (actual - expected).abs().max() <= MAX_DEVICE_ERROR * expected.abs().max():
            raise RuntimeError("its output differs from the CPU's")
