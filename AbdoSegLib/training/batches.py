"""The batch for each step. The step's index alone decides it, so a run resumes exactly."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.dataset.cases import (
    IGNORE_LABEL,
    STANDARD_STRUCTURES,
    UNTRACED_VESSEL_NAMES,
    VESSEL_OR_BACKGROUND_LABEL,
)
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.training.augmentation.fields import RandomSource
from AbdoSegLib.training.presets import Preset
from AbdoSegLib.training.subjects import TrainingSubject

# Augmentation identifies organs by their standard ids, so custom structures start above those.
FIRST_CUSTOM_VALUE = 32


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """`unlabelled` names the structures that the background of `label_map` may contain."""

    name: str
    subject: str
    scan: Volume
    label_map: Volume
    unlabelled: frozenset[str]


class BatchDataset(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Each item has normalized images, their labels, and a (batch, 256, classes) table.

    The table marks the classes that each label value of each image permits.
    """

    def __init__(
        self, scans: Iterable[TrainingScan], preset: Preset, seed: int, device: str = "cpu"
    ) -> None:
        self.preset, self.seed, self.device = preset, seed, device
        standard_ids = {structure.name: structure.id for structure in STANDARD_STRUCTURES}
        values = [
            standard_ids.get(structure.name, FIRST_CUSTOM_VALUE + index)
            for index, structure in enumerate(preset.structures)
        ]
        lookup_table = np.zeros(256, np.uint8)
        for value in (IGNORE_LABEL, VESSEL_OR_BACKGROUND_LABEL):
            lookup_table[value] = value
        lookup_table[[structure.id for structure in preset.structures]] = values

        self._subjects: list[TrainingSubject] = []
        self._unlabelled: list[frozenset[str]] = []
        subject_names = []
        for item in scans:
            try:
                validate_ct(item.scan)
                label_map = item.label_map.with_array(lookup_table[item.label_map.array])
                window_hu = preset.preprocessing.window_hu
                subject = TrainingSubject.from_volumes(item.scan, label_map, window_hu, device)
            except InputError as error:
                raise InputError(f"{item.name}: {error}") from error
            self._subjects.append(subject)
            self._unlabelled.append(item.unlabelled)
            subject_names.append(item.subject)
        # Scans that do not fit on the GPU are copied there for each patch.
        byte_count = sum(subject.byte_count for subject in self._subjects)
        if device == "cuda" and byte_count < torch.cuda.mem_get_info()[0] / 3:
            self._subjects = [subject.move_to(device) for subject in self._subjects]

        # A subject's second scan adds less than a new subject, and a partial scan less than a full.
        scan_counts = Counter(subject_names)
        weights = np.array([scan_counts[name] ** -0.5 for name in subject_names])
        weights *= [len(subject.points_ras) ** 2 for subject in self._subjects]
        self._probabilities = weights / weights.sum()
        self._tables = {
            unlabelled: create_class_table(preset.structures, values, unlabelled).to(device)
            for unlabelled in set(self._unlabelled)
        }
        # Only scans with the same unlabelled structures may be spliced.
        self._donors: dict[frozenset[str], list[TrainingSubject]] = {}
        for subject, unlabelled in zip(self._subjects, self._unlabelled, strict=True):
            self._donors.setdefault(unlabelled, []).append(subject)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        random = RandomSource([self.seed, step], self.device)
        preset, stage = self.preset, self.preset.get_stage(step)
        indices = random.rng.choice(len(self._subjects), stage.batch_size, p=self._probabilities)
        samples = [
            preset.sampler(
                random,
                self._subjects[index],
                self._donors[self._unlabelled[index]],
                stage.shape,
                preset.preprocessing,
            )
            for index in indices
        ]
        images, labels = (torch.stack(tensors) for tensors in zip(*samples, strict=True))
        tables = torch.stack([self._tables[self._unlabelled[index]] for index in indices])
        low_hu, high_hu = preset.preprocessing.window_hu
        images.clamp_(low_hu, high_hu).sub_((low_hu + high_hu) / 2).mul_(4 / (high_hu - low_hu))
        return images[:, None], labels, tables


def create_class_table(
    structures: StructureTable, values: list[int], unlabelled: frozenset[str]
) -> Tensor:
    """Return the (256, classes) mask of the classes that each label value permits.

    `values` has the label value of each of `structures`, whose classes start at 1.
    """
    table = torch.zeros(256, len(structures) + 1, dtype=torch.bool)
    table[0] = torch.tensor([True, *(structure.name in unlabelled for structure in structures)])
    is_vessel = torch.tensor([False, *(item.name in UNTRACED_VESSEL_NAMES for item in structures)])
    table[VESSEL_OR_BACKGROUND_LABEL] = table[0] | is_vessel
    table[IGNORE_LABEL] = True
    table[values, range(1, len(values) + 1)] = True
    return table
