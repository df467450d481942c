"""Named recipes: a network, its input, and how it is trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from AbdoSegLib.anatomy import ORGANS, PAPER_STRUCTURES, StructureTable
from AbdoSegLib.networks.densevnet import Architecture
from AbdoSegLib.networks.layers import DenseStackConfig
from AbdoSegLib.networks.model import Preprocessing
from AbdoSegLib.training import losses, optimizers, samplers
from AbdoSegLib.training.augmentation.fields import RandomSource
from AbdoSegLib.training.subjects import TrainingSubject

Sampler = Callable[
    [RandomSource, TrainingSubject, Sequence[TrainingSubject], tuple[int, ...], Preprocessing],
    tuple[torch.Tensor, torch.Tensor],
]


@dataclass(frozen=True)
class Stage:
    """The batches used until this fraction of the steps is done."""

    until: float
    batch_size: int
    shape: tuple[int, int, int]
    frozen_statistics: bool = False


@dataclass(frozen=True)
class Preset:
    """The learning rate falls linearly to zero over the last `decay_fraction` of the steps."""

    name: str
    architecture: Architecture
    preprocessing: Preprocessing
    structures: StructureTable
    sampler: Sampler
    loss: Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]
    optimizers: Callable[[torch.nn.Module, float], list[torch.optim.Optimizer]]
    learning_rate: float
    decay_fraction: float
    steps: int
    stages: tuple[Stage, ...]

    def get_stage(self, step: int) -> Stage:
        return next(stage for stage in self.stages if step < stage.until * self.steps)

    def get_learning_rate(self, step: int) -> float:
        remaining = 1 - step / self.steps
        decay = remaining / self.decay_fraction if remaining < self.decay_fraction else 1
        return self.learning_rate * decay


PAPER = Preset(
    name="paper",
    architecture=Architecture(
        stem_kernel=5,
        stacks=(
            DenseStackConfig(25, 4, (1, 3, 9, 1, 1), skip=12, keep_probability=0.5),
            DenseStackConfig(24, 8, (1, 3, 9) + (1,) * 7, skip=24, keep_probability=0.5),
            DenseStackConfig(24, 16, (1, 3, 9) + (1,) * 7, skip=24, keep_probability=0.5),
        ),
        skip_kernel=3,
        image_branch=True,
        prior_size=12,
    ),
    preprocessing=Preprocessing((-1000, 1500), shape=(144, 144, 144)),
    structures=PAPER_STRUCTURES,
    sampler=samplers.sample_crop,
    loss=losses.compute_hinged_dice_loss,
    optimizers=optimizers.create_adam,
    learning_rate=1e-3,
    decay_fraction=0,
    steps=5000,
    stages=(Stage(1, 10, (144, 144, 144)),),
)

# Widths are multiples of eight, which CPUs convolve best. A fixed spacing and no prior make the
# result nearly independent of the crop. Patches grow, so that training ends on what inference sees.
COMPACT = Preset(
    name="compact",
    architecture=Architecture(
        stem_kernel=4,
        stacks=(
            DenseStackConfig(16, 8, (1, 1), skip=24),
            DenseStackConfig(32, 16, (1, 1, 1, 1), skip=48),
            DenseStackConfig(64, 32, (1, 1, 2, 1, 1), skip=48, keep_probability=0.75),
        ),
        skip_kernel=1,
        image_branch=False,
        prior_size=None,
        merge_widths=(16, 24),
    ),
    preprocessing=Preprocessing((-125, 275), spacing_mm=(2.4, 1.8, 1.8)),
    structures=ORGANS,
    sampler=samplers.sample_patch,
    loss=losses.compute_cross_entropy_dice_loss,
    optimizers=optimizers.create_muon_and_adam,
    learning_rate=6e-3,
    decay_fraction=0.6,
    steps=8500,
    stages=(
        Stage(0.5, 3, (40, 64, 72)),
        Stage(0.8, 2, (56, 80, 96)),
        Stage(1, 2, (64, 96, 128), frozen_statistics=True),
    ),
)

# Harder images slow a new network down, but help one that has learnt the easy ones.
THOROUGH = replace(
    COMPACT,
    name="thorough",
    sampler=partial(samplers.sample_patch, hard_examples=True),
    decay_fraction=0.8,
    steps=22000,
    stages=(Stage(0.33, 2, (48, 72, 80)), Stage(1, 1, (64, 96, 128), frozen_statistics=True)),
)

# A wider network on a finer grid, for a GPU.
WIDE = replace(
    THOROUGH,
    name="wide",
    architecture=replace(
        COMPACT.architecture,
        stacks=(
            DenseStackConfig(16, 8, (1, 1), skip=24),
            DenseStackConfig(48, 24, (1, 1, 1), skip=48),
            DenseStackConfig(96, 32, (1, 1, 2, 1, 3, 2, 1), skip=48, keep_probability=0.75),
        ),
        merge_widths=(24, 24),
    ),
    preprocessing=Preprocessing((-125, 275), spacing_mm=(2.25, 1.6, 1.6)),
    learning_rate=4e-3,
    decay_fraction=0.7,
    steps=30000,
    stages=(Stage(0.65, 6, (80, 120, 144)), Stage(1, 4, (104, 144, 184), frozen_statistics=True)),
)

PRESETS = {preset.name: preset for preset in (COMPACT, THOROUGH, WIDE, PAPER)}
