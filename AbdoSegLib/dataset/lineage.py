"""Which cases a model was trained on, by the hashes of their files."""

from collections.abc import Iterable, Mapping
from typing import Any

from AbdoSegLib.dataset.cases import LabelledCase


def find_training_cases(cases: Iterable[LabelledCase], lineage: Mapping[str, Any]) -> set[str]:
    """Return the names of the `cases` whose scan trained the model or one of its ancestors."""
    scan_hashes: set[str] = set()
    while lineage:
        scan_hashes.update(hashes["scan_sha256"] for hashes in lineage.get("cases", ()))
        lineage = lineage.get("parent", {})
    return {case.name for case in cases if case.compute_hashes()["scan_sha256"] in scan_hashes}
