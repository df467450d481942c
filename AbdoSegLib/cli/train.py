"""`abdoseg train`."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from AbdoSegLib.anatomy import PAPER_STRUCTURES
from AbdoSegLib.dataset.cases import LabelledCase, find_labelled_structures, list_cases
from AbdoSegLib.dataset.structures import read_dataset_structures
from AbdoSegLib.errors import InputError, WriteError
from AbdoSegLib.evaluation import evaluator
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH, Options
from AbdoSegLib.runtime.requirements import FOR_TRAINING, require_packages

if TYPE_CHECKING:
    from AbdoSegLib.training.checkpoints import Checkpoint

# Without validation cases, a fine-tuned model is scored on this many training cases.
MAX_SCORED_TRAINING_CASES = 5
# A structure whose Dice falls by more than this is marked in the summary.
MAX_DICE_LOSS = 0.02


def run(arguments: Namespace) -> None:
    cases = list_cases(arguments.data, "train")
    scored_cases = [
        case for case in list_cases(arguments.data, "train", "validation") if case not in cases
    ]
    split = "validation" if scored_cases else "training"
    if arguments.fine_tune and not scored_cases:
        scored_cases = cases[:MAX_SCORED_TRAINING_CASES]
    model_path, checkpoint = train_from_arguments(arguments, cases, scored_cases, arguments.output)
    if checkpoint.best_scores:
        print(f"Dice on {len(scored_cases)} {split} cases, at step {checkpoint.best_step}:")
        print(format_scores(checkpoint.initial_scores, checkpoint.best_scores))
    if checkpoint.initial_scores and checkpoint.best_step == 0:
        print(f"Training did not improve on the starting model, so {model_path} has its weights.")
    else:
        print(f"The model is {model_path}; `abdoseg segment --model` runs it.")


def format_scores(before: dict[str, float], after: dict[str, float]) -> str:
    columns = {"Before": before, "After": after} if before else {"Dice": after}
    columns = {key: scores | {"mean": fmean(scores.values())} for key, scores in columns.items()}
    lines = [" " * 24 + "".join(f"{heading:>8}" for heading in columns)]
    for name in (*after, "mean"):
        values = [scores.get(name, 0) for scores in columns.values()]
        remark = "  worse" if values[0] - values[-1] > MAX_DICE_LOSS else ""
        lines.append(f"{name:<24}" + "".join(f"{value:>8.3f}" for value in values) + remark)
    return "\n".join(lines)


def train_from_arguments(
    arguments: Namespace,
    cases: list[LabelledCase],
    scored_cases: list[LabelledCase],
    run_directory: Path,
) -> tuple[Path, "Checkpoint"]:
    """Return the model's path and the run's final state."""
    require_packages(*FOR_TRAINING)
    from AbdoSegLib.networks.devices import choose_device, prefers_mixed_precision
    from AbdoSegLib.networks.model import load_model
    from AbdoSegLib.training.ablations import apply_ablations
    from AbdoSegLib.training.checkpoints import MODEL_FILE
    from AbdoSegLib.training.curves import extend_curves
    from AbdoSegLib.training.fine_tuning import adapt_preset
    from AbdoSegLib.training.presets import PRESETS
    from AbdoSegLib.training.run import TrainingOptions, train_model

    if arguments.fine_tune and arguments.without:
        raise InputError("A model that is fine-tuned keeps its design; leave out --without.")
    device = choose_device(arguments.device)
    preset = apply_ablations(PRESETS[arguments.preset], *arguments.without)
    structures = read_dataset_structures(arguments.data, arguments.structures)
    labelled = find_labelled_structures(cases, structures)
    if structures is None:
        # The paper's network labels only its own eight organs.
        additions = () if preset.structures == PAPER_STRUCTURES else labelled
        structures = tuple(dict.fromkeys((*preset.structures, *additions)))
    preset = replace(preset, steps=arguments.steps or preset.steps, structures=structures)

    def report_progress(step: int, loss: float, dice: float | None) -> None:
        figures = {"loss": loss} if dice is None else {"loss": loss, "dice": dice}
        extend_curves(run_directory, step=step, **figures)
        text = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        print(f"Step {step} of {preset.steps}: {text}", file=sys.stderr, flush=True)

    def score_model(model_path: Path) -> dict[str, float]:
        return evaluator.compute_mean_dice(model_path, scored_cases, structures, device)

    options = TrainingOptions(
        score_model=score_model if scored_cases else None,
        report_progress=report_progress,
        fully_labelled=arguments.fully_labelled,
        device=device,
        mixed_precision=arguments.mixed_precision or prefers_mixed_precision(device),
        seed=arguments.seed,
        thread_count=arguments.threads,
        worker_count=arguments.workers,
    )
    if arguments.fine_tune:
        parent_path = DEFAULT_MODEL_PATH if arguments.fine_tune is True else arguments.fine_tune
        parent = load_model(parent_path)
        preset = adapt_preset(preset, parent)
        options = replace(options, parent=parent)
        names = {item.name for item in parent.structures} - {item.name for item in labelled}
        if retained := tuple(item for item in preset.structures if item.name in names):
            predict = evaluator.create_method_source(
                Options(model=parent_path, device=device), retained
            )
            options = replace(
                options,
                retained_names=frozenset(names),
                predict_retained=lambda case, scan: predict(case, scan)[0],
            )
    try:
        return run_directory / MODEL_FILE, train_model(cases, run_directory, preset, options)
    except OSError as error:
        raise WriteError(f"Training stopped ({error}); fix that and repeat the command.") from error
