"""The dense V-network: three dense stacks at a half, a quarter and an eighth of the resolution."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from AbdoSegLib.networks.layers import ConvBlock, DenseStack, DenseStackConfig


@dataclass(frozen=True)
class Architecture:
    """`image_branch` feeds the pooled image to the first stack and to the head.

    `merge_widths` gives each level but the last a unit that merges it with the level below. Without
    them, the skips are joined by one linear layer, as in the paper.
    """

    stem_kernel: int
    stacks: tuple[DenseStackConfig, ...]
    skip_kernel: int
    image_branch: bool
    prior_size: int | None
    merge_widths: tuple[int, ...] = ()


def resize_features(features: Tensor, reference: Tensor) -> Tensor:
    resized: Tensor = functional.interpolate(features, reference.shape[2:], mode="trilinear")
    return resized


class LinearHead(nn.Module):
    """A 1 x 1 x 1 convolution of the upsampled skips."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.classify = nn.Conv3d(sum(widths), classes, 1)

    def forward(self, skips: list[Tensor]) -> Tensor:
        # It commutes with linear upsampling, so only the logits need upsampling.
        kernels = self.classify.weight.split([skip.shape[1] for skip in skips], dim=1)
        logits = functional.conv3d(skips[0], kernels[0], self.classify.bias)
        for skip, kernel in zip(skips[1:], kernels[1:], strict=True):
            logits = logits + resize_features(functional.conv3d(skip, kernel), logits)
        return logits


class MergingHead(nn.Module):
    """Merges the skip connections from coarse to fine, as a U-Net decoder does."""

    def __init__(self, skip_widths: list[int], widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.merges = nn.ModuleList(map(ConvBlock, skip_widths, widths))
        self.classify = nn.Conv3d(widths[0], classes, 1)

    def forward(self, skips: list[Tensor]) -> Tensor:
        features = skips[-1]
        for skip, merge in reversed(list(zip(skips, self.merges, strict=False))):
            features = merge(skip + resize_features(features, skip))
        logits: Tensor = self.classify(features)
        return logits


class DenseVNet(nn.Module):
    """Takes (batch, 1, *shape) images and returns (batch, classes, *shape / 2) logits."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        stacks, pooled = architecture.stacks, int(architecture.image_branch)
        self.image_norm = nn.BatchNorm3d(1) if pooled else None
        self.stem = ConvBlock(
            1, stacks[0].inputs - pooled, architecture.stem_kernel, stride=2, relu=not pooled
        )
        self.stacks = nn.ModuleList(map(DenseStack, stacks))
        self.skips = nn.ModuleList(
            ConvBlock(stack.outputs, stack.skip, architecture.skip_kernel) for stack in stacks
        )
        self.downs = nn.ModuleList(
            ConvBlock(upper.outputs, lower.inputs, stride=2) for upper, lower in pairwise(stacks)
        )
        skip_widths = [stack.skip for stack in stacks]
        self.head = (
            MergingHead(skip_widths, architecture.merge_widths, classes)
            if architecture.merge_widths
            else LinearHead([pooled, *skip_widths], classes)
        )
        size = architecture.prior_size
        self.prior = nn.Parameter(torch.zeros(1, classes, size, size, size)) if size else None

    def forward(self, images: Tensor, dropout: torch.Generator | None = None) -> Tensor:
        """`dropout` draws the channels to keep. Without it, all are used."""
        features = self.stem(images)
        skips = []
        if self.image_norm is not None:
            pooled = self.image_norm(
                functional.avg_pool3d(images, 3, 2, 1, count_include_pad=False)
            )
            features = torch.cat([pooled, features], dim=1)
            skips.append(pooled)
        features = features.contiguous(memory_format=torch.channels_last_3d)
        for level, stack in enumerate(self.stacks):
            features, channels = stack(features, dropout)
            skips.append(self.skips[level](features, channels))
            if level < len(self.downs):
                features = self.downs[level](features, channels)
        logits: Tensor = self.head(skips)
        return logits if self.prior is None else logits + resize_features(self.prior, logits)
