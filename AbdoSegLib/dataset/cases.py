"""The cases of a dataset, with their splits and subjects."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from AbdoSegLib.anatomy import (
    FIRST_CUSTOM_LABEL,
    KNOWN_STRUCTURES,
    StructureTable,
    create_custom_structure,
)
from AbdoSegLib.dataset.layout import CASES_TABLE, LABELS_SUFFIX, SCAN_SUFFIX, Layout
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.storage.tables import read_table

SPLITS = ("train", "validation", "test")
# In labels, a voxel of which nothing is known.
IGNORE_LABEL = 255
# A voxel that is background or one of these vessels, but no organ.
VESSEL_OR_BACKGROUND_LABEL = 254
UNTRACED_VESSEL_NAMES = ("portal_splenic_vein", "other_artery", "other_vein")
# What label values mean in a dataset without a table.
STANDARD_STRUCTURES = tuple(item for item in KNOWN_STRUCTURES if item.id < FIRST_CUSTOM_LABEL)


@dataclass(frozen=True)
class LabelledCase:
    """`ignored_id` stands for `IGNORE_LABEL` in the file.

    `unlabelled_names` is the case's `unlabelled` cell, or None if the table has no such column.
    """

    name: str
    scan_path: Path
    labels_path: Path
    subject: str
    split: str
    unlabelled_names: tuple[str, ...] | None = None
    ignored_id: int | None = None

    def read(self) -> tuple[Volume, Volume]:
        scan, labels = read_scan(self.scan_path), read_labels(self.labels_path)
        if not scan.grid.matches(labels.grid):
            raise InputError(f"The labels of {self.name} are on another grid; resample them first.")
        if self.ignored_id:
            labels.array[labels.array == self.ignored_id] = IGNORE_LABEL
        return scan, labels

    def find_unlabelled(
        self, structures: StructureTable, labels: Array, fully_labelled: bool
    ) -> frozenset[str]:
        """Return the names of the `structures` that the background of `labels` may contain."""
        if self.unlabelled_names is None:
            if fully_labelled:
                return frozenset()
            present = _find_label_values(labels)
            return frozenset(item.name for item in structures if item.id not in present)
        known = {item.name for item in (*structures, *KNOWN_STRUCTURES)}
        if unknown := [name for name in self.unlabelled_names if name not in known]:
            raise InputError(
                f"{CASES_TABLE} lists {unknown[0]!r} as unlabelled in {self.name}; use names out "
                f"of {', '.join(item.name for item in structures)}."
            )
        return frozenset(self.unlabelled_names)

    def compute_hashes(self) -> dict[str, str]:
        """Return the SHA-256 digests of the two files."""
        hashes = {}
        for key, path in {"scan_sha256": self.scan_path, "labels_sha256": self.labels_path}.items():
            with path.open("rb") as file:
                hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes


def _find_label_values(labels: Array) -> set[int]:
    return set(np.flatnonzero(np.bincount(labels[labels > 0])).tolist())


def find_labelled_structures(
    cases: Iterable[LabelledCase], structures: StructureTable | None
) -> StructureTable:
    """Return the `structures` that some case labels. Without a table, ids are the standard ones."""
    values = set().union(*(_find_label_values(read_labels(c.labels_path).array) for c in cases))
    if structures is not None:
        return tuple(structure for structure in structures if structure.id in values)
    standard = {structure.id: structure for structure in STANDARD_STRUCTURES}
    values -= {IGNORE_LABEL, VESSEL_OR_BACKGROUND_LABEL}
    return tuple(standard.get(value) or create_custom_structure(value) for value in sorted(values))


class _Row(NamedTuple):
    subject: str
    split: str = "train"
    unlabelled_names: tuple[str, ...] | None = None


def list_cases(dataset_directory: Path, *splits: str) -> list[LabelledCase]:
    """The cases that `cases.csv` puts in these splits. Without that file, all are `train`.

    cases = list_cases(Path("data"), "validation", "test")
    """
    layout, table = Layout.from_directory(dataset_directory), dataset_directory / CASES_TABLE
    files, ignored = layout.find_cases(), layout.get_label_values().get("ignore", "")
    rows = _read_splits(table) if table.exists() else {name: _Row(name) for name in files}
    names = sorted(name for name, row in rows.items() if row.split in splits)
    if not names:
        raise InputError(
            f"{dataset_directory} holds no {' or '.join(splits)} cases; name them "
            f"<case>{SCAN_SUFFIX} and <case>{LABELS_SUFFIX}, or as nnU-Net does, and give their "
            f"split in {CASES_TABLE}."
        )
    if missing := [name for name in names if name not in files]:
        raise InputError(
            f"{table} lists {missing[0]}, so add {layout.get_case_paths(missing[0])[0].name}."
        )
    ignored_id = int(ignored) if ignored.isdecimal() else None
    return [
        LabelledCase(name, files[name][0], files[name][1], *rows[name], ignored_id)
        for name in names
    ]


def _read_splits(table: Path) -> dict[str, _Row]:
    splits: dict[str, _Row] = {}
    subject_splits: dict[str, str] = {}
    for row in read_table(table, ("case", "split")):
        case, split = row["case"], row["split"].lower()
        subject = row.get("subject") or case
        if not case:
            continue
        if split not in SPLITS:
            raise InputError(f"{table} has the split {split!r}; use {', '.join(SPLITS)}.")
        if case in splits:
            raise InputError(f"{table} lists {case} twice; keep one row.")
        if subject_splits.setdefault(subject, split) != split:
            raise InputError(f"{table} puts subject {subject} in two splits; keep it in one.")
        cell = row.get("unlabelled")
        names = None if cell is None else tuple(re.findall(r"\w+", cell.casefold()))
        splits[case] = _Row(subject, split, names)
    return splits
