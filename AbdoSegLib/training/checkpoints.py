"""The state of a run, in its directory."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from AbdoSegLib.errors import DamagedFileError, InputError
from AbdoSegLib.storage.atomic_write import write_file_atomically
from AbdoSegLib.storage.formats import READ_ERRORS, FileFormat

MODEL_FILE = "model.npz"
CHECKPOINT_FILE = "checkpoint.pt"


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"initial_scores": {}, "best_scores": {}, "best_step": 0}


CHECKPOINT_FORMAT = FileFormat("checkpoint", "train in another directory", (_migrate_format_1,))


@dataclass
class Checkpoint:
    """`settings` identify the run, and `states` belong to the network and its optimizers.

    Scores are each structure's Dice by name, before the run and at `best_step`.
    """

    settings: dict[str, Any]
    step: int = 0
    states: list[Any] = field(default_factory=list)
    initial_scores: dict[str, float] = field(default_factory=dict)
    best_scores: dict[str, float] = field(default_factory=dict)
    best_step: int = 0

    def validate_settings(self, settings: dict[str, Any], run_directory: Path) -> None:
        if changed := [key for key, stored in self.settings.items() if settings.get(key) != stored]:
            raise InputError(
                f"The run in {run_directory} differs in its {' and '.join(changed)}; "
                "repeat its command on its data to resume it, or train in another directory."
            )


def save_checkpoint(checkpoint: Checkpoint, run_directory: Path) -> None:
    contents = {
        "run": checkpoint.settings,
        "done": checkpoint.step,
        "states": checkpoint.states,
        "initial_scores": checkpoint.initial_scores,
        "best_scores": checkpoint.best_scores,
        "best_step": checkpoint.best_step,
    }
    with write_file_atomically(run_directory / CHECKPOINT_FILE) as partial:
        torch.save(CHECKPOINT_FORMAT.add_header(contents), partial)


def load_checkpoint(run_directory: Path) -> Checkpoint | None:
    path = run_directory / CHECKPOINT_FILE
    if not path.exists():
        if (run_directory / MODEL_FILE).exists():
            raise InputError(
                f"{run_directory} holds a model but no checkpoint; train in another directory."
            )
        return None
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        # Version 1 has no version key.
        stored = CHECKPOINT_FORMAT.migrate_document({"format_version": 1} | stored, str(path))
        return Checkpoint(
            stored["run"],
            stored["done"],
            stored["states"],
            stored["initial_scores"],
            stored["best_scores"],
            stored["best_step"],
        )
    except (*READ_ERRORS, pickle.UnpicklingError) as error:
        raise DamagedFileError(f"{path} is damaged; train in another directory.") from error
