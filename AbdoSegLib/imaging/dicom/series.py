"""Selecting one stack from a directory, a zip or a list of files."""

import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from AbdoSegLib.errors import DamagedFileError, InputError
from AbdoSegLib.imaging.dicom.grouping import SliceGroup, get_sort_key, group_slices
from AbdoSegLib.imaging.dicom.slices import SECONDARY_CAPTURE_CLASS, Defect, Slice, inspect_file
from AbdoSegLib.imaging.dicom.stack import Stack
from AbdoSegLib.imaging.limits import MIN_VOXELS_PER_AXIS
from AbdoSegLib.storage.atomic_write import translate_write_errors

MAX_ZIP_BYTES = 8 * 10**9
MAX_ZIP_FILES = 50_000
# A series number, or a name such as "3.2" for one of several stacks with that number.
SeriesName = int | str | None


@contextmanager
def open_series(source: Path | Sequence[Path], name: SeriesName = None) -> Iterator[Stack]:
    """The stack's files can be read until the block ends."""
    if not isinstance(source, Path):
        yield _select_stack("The source", source, name)
    elif source.is_dir():
        yield _select_stack(source, [path for path in source.rglob("*") if path.is_file()], name)
    elif source.suffix.lower() != ".zip":
        yield _select_stack(source, [source], name)
    else:
        with tempfile.TemporaryDirectory(prefix="abdoseg-") as directory:
            _extract_zip(source, Path(directory))
            try:
                with open_series(Path(directory), name) as stack:
                    yield stack
            except InputError as error:
                raise type(error)(str(error).replace(directory, str(source))) from error


def _extract_zip(path: Path, directory: Path) -> None:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                sizes = [member.file_size for member in archive.infolist()]
                if sum(sizes) > MAX_ZIP_BYTES or len(sizes) > MAX_ZIP_FILES:
                    raise InputError(
                        f"{path} unpacks to over {MAX_ZIP_BYTES // 10**9} GB or {MAX_ZIP_FILES} "
                        "files; give one series on its own."
                    )
                with translate_write_errors(directory.parent):
                    archive.extractall(directory)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise DamagedFileError(
                f"{path} is damaged, truncated or encrypted; copy it again, or unpack it."
            ) from error


def _select_stack(source: Path | str, paths: Sequence[Path], name: SeriesName) -> Stack:
    files = [inspect_file(path) for path in sorted(paths)]
    groups = _name_groups(group_slices([item for file in files for item in file.slices]))
    defects = [file.defect for file in files if file.defect]
    if not groups:
        if defects:
            raise defects[0].error
        others = ", ".join(sorted({f.modality for f in files if f.modality.isalpha()} - {"CT"}))
        raise InputError(
            f"{source} holds no CT series of at least {MIN_VOXELS_PER_AXIS} slices"
            f"{others and ', but ' + others}; give the directory of one, or a NIfTI, NRRD or MHA "
            "file."
        )
    if name is None and len(groups) == 1:
        (group,) = groups.values()
        _validate_no_unusable_series(defects)
    elif (requested := _normalize_number(str(name))) in groups:
        group = groups[requested]
    else:
        listing = ", ".join(f"{key} ({len(value.slices)} slices)" for key, value in groups.items())
        raise InputError(f"{source} holds CT series {listing}; choose one with --series.")
    for defect in defects:
        if _is_missing_slice(defect, group.slices):
            raise defect.error
    if group.conflict:
        raise InputError(
            f"{source} has slices that differ in {group.conflict} within one series; "
            "export the series again."
        )
    return Stack(group.slices)


def _validate_no_unusable_series(defects: list[Defect]) -> None:
    """The only readable series must not be selected in place of a damaged one."""
    defects = [defect for defect in defects if not _is_screenshot(defect)]
    counts = Counter(defect.attributes["SeriesInstanceUID"] for defect in defects)
    for defect in defects:
        if counts[defect.attributes["SeriesInstanceUID"]] >= MIN_VOXELS_PER_AXIS:
            raise defect.error


def _is_screenshot(defect: Defect) -> bool:
    return defect.attributes["SOPClassUID"].startswith(SECONDARY_CAPTURE_CLASS)


def _is_missing_slice(defect: Defect, slices: list[Slice]) -> bool:
    """Whether the file may belong to `slices`, and is no second copy of one of them."""
    attributes, first = defect.attributes, slices[0]
    if defect.shape not in (None, first.shape) or _is_screenshot(defect):
        return False
    is_in_series = attributes["SeriesInstanceUID"] in ("", first.attributes["SeriesInstanceUID"])
    keywords = ("SOPInstanceUID", "ImagePositionPatient")
    return is_in_series and not any(
        all(item.attributes[keyword] == attributes[keyword] for keyword in keywords)
        for item in slices
    )


def _normalize_number(number: str) -> str:
    return number.lstrip("0") if number.lstrip("0")[:1].isdigit() else number or "0"


def _name_groups(groups: list[SliceGroup]) -> dict[str, SliceGroup]:
    numbered = sorted(
        ((_normalize_number(g.slices[0].attributes["SeriesNumber"]), g) for g in groups),
        key=lambda pair: get_sort_key(pair[0]),
    )
    totals, counts, named = Counter(number for number, _ in numbered), Counter[str](), {}
    for number, group in numbered:
        counts[number] += 1
        named[number if totals[number] == 1 else f"{number}.{counts[number]}"] = group
    return named
