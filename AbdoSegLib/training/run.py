"""A resumable training run in a directory, which keeps its best model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from AbdoSegLib.dataset.cases import LabelledCase
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.networks.densevnet import DenseVNet
from AbdoSegLib.networks.model import TrainedModel, save_model
from AbdoSegLib.training import fine_tuning, loop
from AbdoSegLib.training.batches import BatchDataset, TrainingScan
from AbdoSegLib.training.checkpoints import (
    MODEL_FILE,
    Checkpoint,
    load_checkpoint,
    save_checkpoint,
)
from AbdoSegLib.training.distributed import join_process_group
from AbdoSegLib.training.presets import Preset

VALIDATION_COUNT = 10
# Returns each structure's Dice, by name, for a model file.
Scorer = Callable[[Path], dict[str, float]]


@dataclass(frozen=True)
class TrainingOptions:
    """`parent` is a model to fine-tune, with a preset from `fine_tuning.adapt_preset`.

    `predict_retained` gives a case's labels for `retained_names`, the parent's structures that no
    case has, so that the network does not forget them. With `score_model`, the run keeps its
    best model rather than its last. `report_progress` gets the step, the mean loss and any mean
    Dice at each checkpoint.
    """

    parent: TrainedModel | None = None
    retained_names: frozenset[str] = frozenset()
    predict_retained: Callable[[LabelledCase, Volume], Array] | None = None
    score_model: Scorer | None = None
    report_progress: Callable[[int, float, float | None], None] = lambda step, loss, dice: None
    fully_labelled: bool = False
    device: str = "cpu"
    mixed_precision: bool = False
    seed: int = 0
    thread_count: int | None = None
    worker_count: int = 0


def train_model(
    cases: Sequence[LabelledCase],
    run_directory: Path,
    preset: Preset,
    options: TrainingOptions | None = None,
) -> Checkpoint:
    """Start or resume the run in `run_directory`, which gets `model.npz`. Return its final state.

    train_model(list_cases(Path("data"), "train"), Path("run"), PRESETS["compact"])
    """
    options = options or TrainingOptions()
    device, parent = options.device, options.parent
    torch.set_num_threads(options.thread_count or torch.get_num_threads())
    torch.manual_seed(options.seed)
    lineage = _create_lineage(cases, parent)
    with join_process_group(device) as group, torch.backends.cudnn.flags(True, benchmark=True):
        stored = group.broadcast_from_rank_zero(
            None if group.rank else load_checkpoint(run_directory)
        )
        if stored and "case files" not in stored.settings and "structures" in stored.settings:
            # A format-1 run did not add structures from its labels or its parent.
            names = {name for _, name in stored.settings["structures"]}
            structures = tuple(item for item in preset.structures if item.name in names)
            preset = replace(preset, structures=structures)
        settings = _create_settings(cases, preset, options, lineage, group.world_size)
        checkpoint: Checkpoint = stored or Checkpoint(settings)
        checkpoint.validate_settings(settings, run_directory)
        if checkpoint.step == preset.steps:
            return checkpoint

        network = DenseVNet(preset.architecture, len(preset.structures) + 1)
        if parent:
            fine_tuning.load_pretrained_weights(network, preset.structures, parent)
        optimizers = preset.optimizers(network.to(device), preset.learning_rate)
        stateful: list[DenseVNet | torch.optim.Optimizer] = [network, *optimizers]
        for item, state in zip(stateful, checkpoint.states, strict=False):
            item.load_state_dict(state)
        dataset = BatchDataset(
            read_training_scans(cases, preset, options),
            preset,
            options.seed * group.world_size + group.rank,
            "cuda" if device == "cuda" else "cpu",
        )

        def save_step(step: int, score_model: Scorer | None) -> float | None:
            # The checkpoint comes first, since a model without one cannot be resumed.
            run_directory.mkdir(parents=True, exist_ok=True)
            if not checkpoint.states:
                save_checkpoint(checkpoint, run_directory)
            model = TrainedModel(
                f"{preset.name}-{step}",
                network,
                preset.preprocessing,
                preset.structures,
                lineage=lineage,
            )
            dice = _save_if_best(model, step, checkpoint, run_directory, score_model)
            checkpoint.step, checkpoint.states = step, [item.state_dict() for item in stateful]
            save_checkpoint(checkpoint, run_directory)
            return dice

        if parent and options.score_model and not group.rank and not checkpoint.states:
            save_step(0, options.score_model)
        for step, loss in loop.run_steps(
            group.wrap_network(network),
            optimizers,
            dataset,
            checkpoint.step,
            device=device,
            mixed_precision=options.mixed_precision,
            worker_count=options.worker_count,
        ):
            if not group.rank:
                before, now = (
                    VALIDATION_COUNT * n // preset.steps for n in (checkpoint.step, step)
                )
                dice = save_step(step, options.score_model if now > before else None)
                options.report_progress(step, loss, dice)
    return checkpoint


def _save_if_best(
    model: TrainedModel,
    step: int,
    checkpoint: Checkpoint,
    run_directory: Path,
    score_model: Scorer | None,
) -> float | None:
    """Write `model` unless a better one has been scored, and return its mean Dice if scored."""
    model_path = run_directory / MODEL_FILE
    if score_model is None:
        if not checkpoint.best_scores:
            save_model(model, model_path)
        return None
    candidate_path = run_directory / f"candidate-{MODEL_FILE}"
    save_model(model, candidate_path)
    scores = score_model(candidate_path)
    dice = fmean(scores.values() or [0])
    if step == 0:
        checkpoint.initial_scores = scores
    if dice >= fmean(checkpoint.best_scores.values() or [0]):
        checkpoint.best_scores, checkpoint.best_step = scores, step
        candidate_path.replace(model_path)
    candidate_path.unlink(missing_ok=True)
    return dice


def read_training_scans(
    cases: Sequence[LabelledCase], preset: Preset, options: TrainingOptions
) -> Iterator[TrainingScan]:
    for case in cases:
        scan, label_map = case.read()
        labels = label_map.array
        unlabelled = case.find_unlabelled(preset.structures, labels, options.fully_labelled)
        if options.predict_retained:
            predicted = options.predict_retained(case, scan)
            # A value that the dataset's table omits is background, even if it is a retained id.
            retained = [s.id for s in preset.structures if s.name in options.retained_names]
            np.copyto(labels, predicted, where=np.isin(labels, [0, *retained]))
            filled = {item.name for item in preset.structures if item.id in predicted}
            unlabelled = (unlabelled | options.retained_names) - filled
        yield TrainingScan(case.name, case.subject, scan, label_map, unlabelled)


def _create_lineage(cases: Sequence[LabelledCase], parent: TrainedModel | None) -> dict[str, Any]:
    """Return the parent and the hashes of the cases. Case names may identify patients."""
    lineage: dict[str, Any] = {"cases": [case.compute_hashes() for case in cases]}
    if parent:
        weights_hash = fine_tuning.compute_weights_hash(parent)
        lineage["parent"] = {"name": parent.name, "weights_sha256": weights_hash, **parent.lineage}
    return lineage


def _create_settings(
    cases: Sequence[LabelledCase],
    preset: Preset,
    options: TrainingOptions,
    lineage: dict[str, Any],
    world_size: int,
) -> dict[str, Any]:
    """The keys are stored in checkpoints, and shown when their values differ."""
    return {
        "preset": preset.name,
        "steps": preset.steps,
        "seed": options.seed,
        "cases": [case.name for case in cases],
        "case files": lineage["cases"],
        "unlabelled structures": [case.unlabelled_names for case in cases],
        "structures": [(structure.id, structure.name) for structure in preset.structures],
        "first model": options.parent and options.parent.name,
        "first weights": lineage.get("parent", {}).get("weights_sha256"),
        "fully labelled": options.fully_labelled,
        "processes": world_size,
    }
