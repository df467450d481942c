"""The training loop. Each step's randomness comes from its index, so a run resumes exactly."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from AbdoSegLib.errors import TrainingDivergedError
from AbdoSegLib.training.batches import BatchDataset
from AbdoSegLib.training.losses import get_permitted_classes, select_corner

CHECKPOINT_STEPS = 100
MAX_GRADIENT_NORM = 1.0


def run_steps(
    network: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    dataset: BatchDataset,
    first_step: int,
    *,
    device: str,
    mixed_precision: bool,
    worker_count: int = 0,
) -> Iterator[tuple[int, float]]:
    """Train to the preset's last step, yielding the step count and mean loss at each checkpoint."""
    preset = dataset.preset
    steps = range(first_step, preset.steps)
    worker_count = worker_count if dataset.device == "cpu" else 0
    batches = DataLoader(dataset, None, sampler=steps, num_workers=worker_count)
    losses: list[Tensor] = []
    for step, batch in zip(steps, batches, strict=True):
        images, labels, class_tables = (tensor.to(device) for tensor in batch)
        generator = torch.Generator().manual_seed(dataset.seed * preset.steps + step)
        network.train(not preset.get_stage(step).frozen_statistics)
        corner = torch.randint(2, (3,), generator=generator).tolist()
        with torch.autocast(device, torch.bfloat16, enabled=mixed_precision):
            logits = network(images, generator)
        logits, labels = select_corner(logits.float(), labels, corner)
        loss = preset.loss(logits, get_permitted_classes(labels, class_tables), step)
        _run_optimizer_step(network, optimizers, loss, preset.get_learning_rate(step))
        losses.append(loss.detach())

        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == preset.steps:
            # Reading a loss waits for the GPU, so it is done only here.
            mean_loss = torch.stack(losses).mean()
            if not mean_loss.isfinite():
                raise TrainingDivergedError(
                    f"The loss is {mean_loss} at step {step + 1}; check the scans or change --seed."
                )
            yield step + 1, mean_loss.item()
            losses.clear()


def _run_optimizer_step(
    network: nn.Module, optimizers: list[torch.optim.Optimizer], loss: Tensor, learning_rate: float
) -> None:
    network.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
    # A rare gradient in bfloat16 is not finite, though the loss is.
    for parameter in network.parameters():
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 0, 0)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
