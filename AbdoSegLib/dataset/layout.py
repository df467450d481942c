"""The paths of a dataset's scans, labels and label table."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from AbdoSegLib.errors import InputError

SCAN_SUFFIX = "_ct.nii.gz"
LABELS_SUFFIX = "_labels.nii.gz"
CASES_TABLE = "cases.csv"
STRUCTURES_TABLE = "structures.csv"
NNUNET_FILE = "dataset.json"


@dataclass(frozen=True)
class Layout:
    """`nnunet` is the dataset's `dataset.json`, if it has one."""

    dataset_directory: Path
    nnunet: dict[str, Any] | None

    @classmethod
    def from_directory(cls, dataset_directory: Path) -> "Layout":
        if not (path := dataset_directory / NNUNET_FILE).exists():
            return cls(dataset_directory, None)
        try:
            description = json.loads(path.read_bytes())
            if len(description.get("channel_names", "1")) != 1:
                raise InputError(f"{path} lists several channels; give one CT for each case.")
            return cls(dataset_directory, description | {"labels": dict(description["labels"])})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not valid JSON with labels; correct it.") from error

    @property
    def _file_extension(self) -> str:
        return str((self.nnunet or {}).get("file_ending", ".nii.gz"))

    def get_case_paths(self, name: str) -> tuple[Path, Path]:
        """Return the paths for a new case's scan and labels."""
        if self.nnunet is None:
            return self.dataset_directory / (name + SCAN_SUFFIX), self.dataset_directory / (
                name + LABELS_SUFFIX
            )
        scan = self.dataset_directory / "imagesTr" / f"{name}_0000{self._file_extension}"
        return scan, self.dataset_directory / "labelsTr" / (name + self._file_extension)

    def find_cases(self) -> dict[str, tuple[Path, Path]]:
        """Return each case's scan path and labels path, by name."""
        cases: dict[str, tuple[Path, Path]] = {}
        pattern = f"imagesTr/*{self._file_extension}" if self.nnunet else f"**/*{SCAN_SUFFIX}"
        for scan in self.dataset_directory.glob(pattern):
            # Skip macOS's metadata files, and the staging directory of an interrupted write.
            if any(part.startswith(".") for part in scan.relative_to(self.dataset_directory).parts):
                continue
            if self.nnunet:
                name = scan.name.removesuffix(self._file_extension).removesuffix("_0000")
                labels = self.get_case_paths(name)[1]
            else:
                name = scan.name.removesuffix(SCAN_SUFFIX)
                labels = scan.with_name(name + LABELS_SUFFIX)
            if name in cases:
                raise InputError(
                    f"{self.dataset_directory} holds two cases named {name}; rename one."
                )
            cases[name] = scan, labels
        return cases

    def ensure_ignore_label(self) -> tuple[dict[str, Any], int]:
        """Return `nnunet` with an `ignore` label, which must be the highest, and its value."""
        assert self.nnunet is not None
        values, labels = self.get_label_values(), self.nnunet["labels"]
        if values.get("ignore", "").isdecimal():
            return self.nnunet, int(values["ignore"])
        value = max((int(text) for text in values.values() if text.isdecimal()), default=0) + 1
        is_keyed_by_value = any(key.isdecimal() for key in labels)
        entry = {str(value): "ignore"} if is_keyed_by_value else {"ignore": value}
        return self.nnunet | {"labels": labels | entry}, value

    def get_label_values(self) -> dict[str, str]:
        """nnU-Net 2 gives an id for each name, and its forerunners a name for each id."""
        pairs = [
            (str(key), str(value)) for key, value in (self.nnunet or {}).get("labels", {}).items()
        ]
        return dict((value, key) if key.isdecimal() else (key, value) for key, value in pairs)
