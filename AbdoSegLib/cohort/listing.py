"""The inputs of a cohort, from a directory or a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from AbdoSegLib.dataset.layout import LABELS_SUFFIX, SCAN_SUFFIX
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom.slices import inspect_file
from AbdoSegLib.imaging.reading import IMAGE_READERS, get_image_reader, translate_open_errors
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.storage.tables import read_table

SUFFIX_PATTERN = re.compile(
    "|".join(f"{re.escape(suffix)}$" for suffix in (SCAN_SUFFIX, *IMAGE_READERS, ".zip")), re.I
)
LABEL_FILE_SUFFIXES = (LABELS_SUFFIX, ".seg.nrrd")
NNUNET_IMAGE_DIRECTORIES = ("imagesTr", "imagesTs")
MAX_NAME_BYTES = 200
NUMBER_PATTERN = r"[-+]?\d+(?:\.\d+)?"


@dataclass(frozen=True)
class CohortEntry:
    """`case` names the directory for its results.

    `dicom_files` are the files to read if the directory `scan` also holds other cases. `target` is
    a structure's name or an RAS point. An entry with a `skip_reason` is listed but not processed.
    """

    case: str
    scan: Path
    series: str | None = None
    crop: Path | None = None
    target: str | tuple[float, ...] | None = None
    dicom_files: tuple[Path, ...] = ()
    skip_reason: str | None = None


def list_cohort(source: Path, output_directory: Path) -> list[CohortEntry]:
    with translate_open_errors():
        entries = list(
            _list_directory(source.resolve(), source.resolve(), output_directory.resolve())
            if source.is_dir()
            else _list_table(source)
        )
    if all(entry.skip_reason for entry in entries):
        raise InputError(f"{source} holds no scans; give image files, zips or DICOM directories.")
    named: dict[str, CohortEntry] = {}
    for entry in sorted(entries, key=lambda entry: entry.skip_reason is not None):
        # A dot could make it a hidden or a parent directory, or one of the cohort's own files.
        case = re.sub(r"[^\w -]+", "_", normalize("NFKC", entry.case))
        case = case.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip() or "_"
        while entry.skip_reason and case.casefold() in named:
            case += "_"
        if other := named.get(case.casefold()):
            raise InputError(
                f"{other.scan} and {entry.scan} would both be the case {case}; "
                "list them in a CSV file, with a name for each in a column `case`."
            )
        named[case.casefold()] = replace(entry, case=case)
    return list(named.values())


def _list_directory(directory: Path, root: Path, output_directory: Path) -> Iterator[CohortEntry]:
    """A subdirectory is one DICOM scan, unless it holds image files or zips."""

    def get_case_name(path: Path) -> str:
        return "_".join(path.relative_to(root).parts) or root.name

    other_files = []
    for path in sorted(directory.iterdir()):
        name = get_case_name(path)
        if path.name.startswith((".", "__MACOSX")) or path.resolve() == output_directory:
            continue
        if path.is_dir():
            if directory.resolve().is_relative_to(path.resolve()):
                yield CohortEntry(name, path, skip_reason="It links to a directory above it.")
            elif any(map(_is_scan_file, path.rglob("*"))):
                yield from _list_directory(path, root, output_directory)
            else:
                yield CohortEntry(name, path)
        elif _is_scan_file(path):
            case = SUFFIX_PATTERN.sub("", name)
            is_nnunet = directory.name in NNUNET_IMAGE_DIRECTORIES
            yield CohortEntry(case.removesuffix("_0000") if is_nnunet else case, path)
        elif get_image_reader(path):
            yield CohortEntry(name, path, skip_reason="It is a label file.")
        else:
            other_files.append(path)
    with suppress_native_stderr():
        has_dicom = any(map(_is_ct_file, other_files))
    if has_dicom:
        yield CohortEntry(get_case_name(directory), directory, dicom_files=tuple(other_files))
    else:
        reason = "It is not a NIfTI, NRRD, MHA, zip or CT DICOM file."
        yield from (CohortEntry(get_case_name(p), p, skip_reason=reason) for p in other_files)


def _is_scan_file(path: Path) -> bool:
    is_supported = bool(get_image_reader(path)) or path.suffix.lower() == ".zip"
    return is_supported and not path.name.lower().endswith(LABEL_FILE_SUFFIXES)


def _is_ct_file(path: Path) -> bool:
    try:
        contents = inspect_file(path)
    except OSError:
        return False
    return bool(contents.slices or contents.defect)


def _list_table(table_path: Path) -> Iterator[CohortEntry]:
    def resolve_path(text: str) -> Path:
        path = Path(text.strip('"').replace("\\", "/"))
        return table_path.parent.resolve() / (path.expanduser() if text[:2] == "~/" else path)

    for row in read_table(table_path, ("scan",)):
        cells = "".join(row.get(key, "") for key in ("scan", "case", "crop", "target"))
        if not row["scan"] or "\ufffd" in cells or "\0" in cells:
            raise InputError(
                f"{table_path} has a row without a readable scan; correct it, and save as UTF-8."
            )
        scan_path = resolve_path(row["scan"])
        # A spreadsheet may turn the series 3 into 3.0, or 3.2 into 3,2.
        series = row.get("series", "").replace(",", ".").removesuffix(".0")
        yield CohortEntry(
            row.get("case") or SUFFIX_PATTERN.sub("", scan_path.name),
            scan_path,
            series or None,
            resolve_path(row["crop"]) if row.get("crop") else None,
            _parse_target(row.get("target", ""), table_path),
        )


def _parse_target(text: str, table_path: Path) -> str | tuple[float, ...] | None:
    text = text.removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if not text or text[0].isalpha():
        return text or None
    if not (match := re.fullmatch(r"[,;\s]+".join([f"({NUMBER_PATTERN})"] * 3), text)):
        raise InputError(
            f"{table_path} has the target {text!r}; give a structure's name, or R, A and S in "
            "millimetres with decimal points."
        )
    return tuple(map(float, match.groups()))
