"""The paper's ablations, as changes to a preset."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from AbdoSegLib.errors import InputError
from AbdoSegLib.networks.layers import DenseStackConfig
from AbdoSegLib.training.losses import compute_hinged_dice_loss
from AbdoSegLib.training.presets import Preset


def _replace_architecture(preset: Preset, **changes: Any) -> Preset:
    return replace(preset, architecture=replace(preset.architecture, **changes))


def _replace_stacks(
    preset: Preset, change: Callable[[DenseStackConfig], DenseStackConfig]
) -> Preset:
    return _replace_architecture(preset, stacks=tuple(map(change, preset.architecture.stacks)))


def _remove_last_level(preset: Preset) -> Preset:
    architecture = preset.architecture
    return _replace_architecture(
        preset, stacks=architecture.stacks[:-1], merge_widths=architecture.merge_widths[:-1]
    )


def _remove_hinges(preset: Preset) -> Preset:
    is_hinged = preset.loss is compute_hinged_dice_loss
    return (
        replace(preset, loss=partial(compute_hinged_dice_loss, hinges=False))
        if is_hinged
        else preset
    )


ABLATIONS: dict[str, Callable[[Preset], Preset]] = {
    "dilation": partial(
        _replace_stacks, change=lambda s: replace(s, dilations=(1,) * len(s.dilations))
    ),
    "dense": partial(_replace_stacks, change=lambda stack: replace(stack, dense=False)),
    "dropout": partial(_replace_stacks, change=lambda stack: replace(stack, keep_probability=1)),
    "prior": partial(_replace_architecture, prior_size=None),
    "depth": _remove_last_level,
    "hinge": _remove_hinges,
}


def apply_ablations(preset: Preset, *features: str) -> Preset:
    for feature in sorted(set(features)):
        if (changed := ABLATIONS[feature](preset)) == preset:
            raise InputError(f"The preset {preset.name} has no {feature}; use --preset paper.")
        preset = replace(changed, name=f"{preset.name}-no-{feature}")
    return preset
