"""The label table of a dataset."""

import re
from dataclasses import replace
from pathlib import Path

from AbdoSegLib.anatomy import MAX_LABEL, Structure, StructureTable, create_custom_structure
from AbdoSegLib.anatomy.terminology import create_name, recognize_structure
from AbdoSegLib.dataset.layout import NNUNET_FILE, STRUCTURES_TABLE, Layout
from AbdoSegLib.errors import InputError
from AbdoSegLib.storage.tables import read_table

MAX_STRUCTURES = 120


def read_dataset_structures(
    dataset_directory: Path, table: Path | None = None
) -> StructureTable | None:
    """From the table, or else from the dataset's. None if it keeps to the standard ids."""
    if table is None and (dataset_directory / STRUCTURES_TABLE).exists():
        table = dataset_directory / STRUCTURES_TABLE
    if table:
        return _parse_structures(
            table, [(row["id"], row["name"]) for row in read_table(table, ("id", "name"))]
        )
    if named := Layout.from_directory(dataset_directory).get_label_values():
        return _parse_structures(
            dataset_directory / NNUNET_FILE,
            [(named[name], name) for name in named if name != "ignore"],
        )
    return None


def _parse_structures(source: Path, rows: list[tuple[str, str]]) -> StructureTable:
    """A structure with a standard name gets its code, colour and role."""
    structures: list[Structure] = []
    for text, display_name in rows:
        id_match, name = re.fullmatch(r"(\d+)([.,]0*)?", text), create_name(display_name)
        if id_match and int(id_match[1]) == 0:
            continue
        if (
            not id_match
            or int(id_match[1]) > MAX_LABEL
            or not name.isidentifier()
            or "\ufffd" in display_name
        ):
            raise InputError(
                f"{source} has the id {text!r} for {display_name!r}; save it as UTF-8, with "
                f"single ids from 1 to {MAX_LABEL} and names that start with a letter."
            )
        custom = replace(create_custom_structure(int(id_match[1]), display_name), name=name)
        structure = replace(recognize_structure(name) or custom, id=custom.id)
        if any(structure.id == other.id or structure.name == other.name for other in structures):
            raise InputError(f"{source} repeats the id or name of {display_name}; keep one.")
        structures.append(structure)
    if not 0 < len(structures) <= MAX_STRUCTURES:
        raise InputError(
            f"{source} lists {len(structures)} structures; list 1 to {MAX_STRUCTURES}."
        )
    return tuple(structures)
