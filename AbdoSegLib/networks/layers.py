"""Convolutional blocks and dense stacks with batch-wise spatial dropout (Gibson et al. 2018)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

Channels = Tensor | slice
ALL_CHANNELS = slice(None)


@dataclass(frozen=True)
class DenseStackConfig:
    """One level of the V: a block for each dilation, each adding `growth_rate` channels.

    `inputs` and `skip` are channel counts. Unless the stack is `dense`, each block's input is only
    the previous block's output.
    """

    inputs: int
    growth_rate: int
    dilations: tuple[int, ...]
    skip: int
    keep_probability: float = 1.0
    dense: bool = True

    @property
    def outputs(self) -> int:
        return self.count_channels_after(len(self.dilations))

    def count_channels_after(self, units: int) -> int:
        return (
            self.inputs + self.growth_rate * units if self.dense or not units else self.growth_rate
        )


class ConvBlock(nn.Module):
    """Convolution, batch norm and ReLU, computed from and for the chosen channels only."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        *,
        stride: int = 1,
        dilation: int = 1,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.empty(outputs, inputs, kernel, kernel, kernel))
        nn.init.kaiming_normal_(self.kernel)
        self.norm = nn.BatchNorm3d(outputs)
        self.geometry = (stride, dilation * ((kernel - 1) // 2), dilation)
        self.relu = relu

    def forward(
        self,
        features: Tensor,
        input_channels: Channels = ALL_CHANNELS,
        output_channels: Channels = ALL_CHANNELS,
    ) -> Tensor:
        norm = self.norm
        assert norm.running_mean is not None
        assert norm.running_var is not None
        kernel = self.kernel[output_channels][:, input_channels]
        scale, shift = norm.weight[output_channels], norm.bias[output_channels]
        mean, variance = norm.running_mean[output_channels], norm.running_var[output_channels]
        if norm.training:
            mean, variance = mean.clone(), variance.clone()
            result = functional.conv3d(features, kernel, None, *self.geometry)
            result = functional.batch_norm(result, mean, variance, scale, shift, training=True)
            norm.running_mean[output_channels], norm.running_var[output_channels] = mean, variance
        else:
            # Fixed statistics fold into the kernel, which saves a pass over the features.
            gain = scale * torch.rsqrt(variance + norm.eps)
            kernel = kernel * gain.view(-1, 1, 1, 1, 1)
            result = functional.conv3d(features, kernel, shift - mean * gain, *self.geometry)
        return result.relu_() if self.relu else result


class DenseStack(nn.Module):
    """Blocks whose input is the stack's input and all earlier outputs."""

    def __init__(self, config: DenseStackConfig) -> None:
        super().__init__()
        self.config = config
        self.units = nn.ModuleList(
            ConvBlock(config.count_channels_after(index), config.growth_rate, dilation=dilation)
            for index, dilation in enumerate(config.dilations)
        )

    def forward(self, features: Tensor, dropout: torch.Generator | None) -> tuple[Tensor, Channels]:
        """Return the computed channels, and which of the stack's channels they are."""
        growth_rate, dense = self.config.growth_rate, self.config.dense
        kept_count = math.ceil(growth_rate * self.config.keep_probability)
        if dropout is None or kept_count == growth_rate:
            for unit in self.units:
                features = torch.cat([features, unit(features)], dim=1) if dense else unit(features)
            return features, ALL_CHANNELS

        input_channels = torch.arange(self.config.inputs, device=features.device)
        for index, unit in enumerate(self.units):
            output_channels = torch.randperm(growth_rate, generator=dropout)[:kept_count]
            output_channels = output_channels.to(features.device, non_blocking=features.is_cuda)
            # Scaling here lets deterministic inference use every channel as it is.
            added = unit(features, input_channels, output_channels) * (growth_rate / kept_count)
            if dense:
                features = torch.cat([features, added], dim=1)
                input_channels = torch.cat(
                    [input_channels, output_channels + self.config.count_channels_after(index)]
                )
            else:
                features, input_channels = added, output_channels
        return features, input_channels
