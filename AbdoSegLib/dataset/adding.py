"""Adding a corrected case to a dataset."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.anatomy.terminology import map_label_values
from AbdoSegLib.dataset.cases import IGNORE_LABEL, STANDARD_STRUCTURES
from AbdoSegLib.dataset.layout import CASES_TABLE, NNUNET_FILE, Layout
from AbdoSegLib.dataset.structures import read_dataset_structures
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation, write_segmentation
from AbdoSegLib.segmentation.files import read_metadata
from AbdoSegLib.storage.atomic_write import stage_output_directory, write_file_atomically
from AbdoSegLib.storage.tables import append_row, read_table


def add_case(scan: Volume, segmentation: Segmentation, dataset_directory: Path) -> str:
    """Add a case in the dataset's layout and ids, and return a message for the user.

    A scan that was added before keeps its name, and gets the new labels.
    """
    layout, table_path = Layout.from_directory(dataset_directory), dataset_directory / CASES_TABLE
    structures = read_dataset_structures(dataset_directory) or STANDARD_STRUCTURES
    label_values = map_label_values(segmentation.structures, structures)
    if not label_values:
        raise InputError(
            f"{dataset_directory} has an id for none of this case's structures; choose another "
            "directory."
        )
    rows = read_table(table_path, ("case", "split")) if table_path.exists() else []
    cases = layout.find_cases()
    used_names = {*cases, *(row.get(key) for row in rows for key in ("case", "subject"))}
    previous_name = next((name for name in cases if _holds_scan(cases[name][0], scan)), None)
    previous_path = cases[previous_name][1] if previous_name else None
    if previous_path and previous_path.exists() and not read_metadata(previous_path):
        raise InputError(
            f"{dataset_directory} already holds this scan as {previous_name}, with labels that "
            "would be lost; remove that case to add this one."
        )
    name = previous_name or next(
        name for name in map("case_{:03}".format, count(1)) if name not in used_names
    )

    # Nothing was segmented outside the crop, so background there is unknown.
    labels, description = segmentation.create_label_map(label_values), layout.nnunet
    if crop := segmentation.metadata.crop:
        ignore_value = IGNORE_LABEL
        if description is not None:
            description, ignore_value = layout.ensure_ignore_label()
        labels[(labels == 0) & ~crop.create_mask(scan.grid)] = ignore_value
    scan_path, labels_path = cases.get(name) or layout.get_case_paths(name)
    scan_name, labels_name = (
        path.relative_to(dataset_directory).as_posix() for path in (scan_path, labels_path)
    )
    names = [labels_name] if previous_name else [scan_name, labels_name]
    with stage_output_directory(dataset_directory, names, overwrite=bool(previous_name)) as staging:
        for file_name in names:
            (staging / file_name).parent.mkdir(parents=True, exist_ok=True)
        if not previous_name:
            write_volume(scan, staging / scan_name)
        write_segmentation(Segmentation(scan.with_array(labels), structures), staging / labels_name)

    if table_path.exists() and all(row["case"] != name for row in rows):
        row = {"case": name, "split": "train"}
        if rows and "unlabelled" in rows[0]:
            row["unlabelled"] = " ".join(_find_unlabelled(segmentation, structures))
        append_row(table_path, row)
    if description is not None:
        if "numTraining" in description:
            description = description | {"numTraining": len(layout.find_cases())}
        with write_file_atomically(dataset_directory / NNUNET_FILE) as partial_path:
            partial_path.write_text(json.dumps(description, indent=4))
    omitted = ", ".join(s.display_name for s in segmentation.structures if s.id not in label_values)
    action = "Replaced the labels of" if previous_name else "Added"
    message = f"{action} {name} in {dataset_directory}."
    return message + (omitted and f" The dataset has no id for: {omitted}.")


def _holds_scan(path: Path, scan: Volume) -> bool:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        has_same_shape = reader.GetSize()[::-1] == scan.array.shape
        return has_same_shape and bool(np.array_equal(read_scan(path).array, scan.array))
    except (RuntimeError, InputError):
        # Training reports an unreadable case; it is no reason to refuse another one.
        return False


def _find_unlabelled(segmentation: Segmentation, structures: StructureTable) -> list[str]:
    """Return the names of the `structures` that neither the method nor the user looked for."""
    considered = (*segmentation.structures, *segmentation.metadata.predicted_structures)
    known_names = {structure.type_name for structure in considered}
    return [structure.name for structure in structures if structure.name not in known_names]
