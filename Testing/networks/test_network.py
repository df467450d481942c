from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from AbdoSegLib.networks.densevnet import DenseVNet, LinearHead, resize_features
from AbdoSegLib.networks.layers import ConvBlock, DenseStack, DenseStackConfig
from AbdoSegLib.training.presets import PAPER, PRESETS


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(("prior_size", "count"), [(12, 879_792), (None, 864_240)])
def test_the_papers_network_has_its_parameter_count(prior_size, count):
    architecture = replace(PAPER.architecture, prior_size=prior_size)
    network = DenseVNet(architecture, len(PAPER.structures) + 1)
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_logits_have_half_the_resolution_and_every_parameter_learns(preset):
    network = DenseVNet(preset.architecture, 5)
    logits = network(torch.randn(2, 1, 16, 24, 32), torch.Generator())
    assert logits.shape == (2, 5, 8, 12, 16)
    logits.square().mean().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_dropout_equals_zeroing_the_channels_but_does_not_compute_them():
    stack = DenseStack(DenseStackConfig(2, 8, (1, 3, 1, 1), skip=1, keep_probability=0.5)).eval()
    features = torch.randn(2, 2, 8, 8, 8)
    with FlopCounterMode(display=False) as sparse_cost:
        sparse, kept = stack(features, torch.Generator())
    assert sparse.shape[1] == len(kept) == 2 + 4 * 4

    mask = torch.zeros(stack.config.outputs).index_fill(0, kept, 2).view(-1, 1, 1, 1)
    with FlopCounterMode(display=False) as dense_cost:
        for block in stack.units:
            start = features.shape[1]
            features = torch.cat([features, block(features) * mask[start : start + 8]], dim=1)
    assert torch.allclose(sparse, features[:, kept], atol=1e-4)
    assert sparse_cost.get_total_flops() < 0.3 * dense_cost.get_total_flops()


def test_dropped_channels_keep_their_statistics():
    block = ConvBlock(1, 4)
    block(torch.randn(1, 1, 6, 6, 6) + 3, output_channels=torch.tensor([3, 0]))
    assert (block.norm.running_mean != 0).tolist() == [True, False, False, True]


def test_folded_batch_norm_equals_the_plain_one():
    block, features = ConvBlock(3, 4, dilation=3), torch.randn(2, 3, 8, 8, 8) + 1
    block(features)
    block.eval()
    plain = block.norm(functional.conv3d(features, block.kernel, padding=3, dilation=3)).relu()
    assert torch.allclose(block(features), plain, atol=1e-5)


def test_the_linear_head_equals_upsampling_and_joining_first():
    head = LinearHead([2, 3, 4], 5)
    skips = [torch.randn(1, width, size, size, size) for width, size in ((2, 8), (3, 4), (4, 2))]
    joined = torch.cat([resize_features(skip, skips[0]) for skip in skips], dim=1)
    assert torch.allclose(head(skips), head.classify(joined), atol=1e-5)
