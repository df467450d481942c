"""Label files. Each that we write holds its label table and metadata."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched, count, takewhile
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from AbdoSegLib.anatomy.terminology import SegmentDescription
from AbdoSegLib.errors import DamagedFileError, InputError
from AbdoSegLib.imaging.nifti_extensions import read_extensions, write_nifti
from AbdoSegLib.imaging.reading import (
    get_image_reader,
    is_dicom,
    read_header_fields,
    read_label_layers,
)
from AbdoSegLib.imaging.volume import Grid, Volume, compute_bounding_boxes
from AbdoSegLib.imaging.writing import write_layers
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.segmentation import headers
from AbdoSegLib.segmentation.alignment import convert_to_grid
from AbdoSegLib.segmentation.masks import combine_masks, read_dicom_seg, read_mask_directory
from AbdoSegLib.segmentation.model import Segmentation
from AbdoSegLib.segmentation.overlaps import NO_KEYS, restore_layers
from AbdoSegLib.segmentation.record import Record, parse_record, serialize_record
from AbdoSegLib.segmentation.schemes import (
    DEFAULT_SCHEME,
    find_dataset_scheme,
    load_scheme,
    validate_default_scheme,
)

NIFTI_COMMENT_CODE, NIFTI_CARET_CODE = 6, 30
RECORD_PREFIX = b"AbdoSeg:"
RECORD_FIELD = "AbdoSeg_Record{}"
# MetaImage truncates longer fields.
MAX_FIELD_LENGTH = 4000


def read_segmentation(
    path: Path | str, grid: Grid | None = None, label_scheme: Path | str | None = None
) -> Segmentation:
    """Read labels, convert them to the registry's label values, and resample them to `grid`.

    `path` is a label image, a `.seg.nrrd`, a DICOM SEG or a directory of masks. `label_scheme`, a
    built-in name or a CSV file, names the values of a label image that has no table of its own.
    Without it, values that the anatomy contradicts raise `LabelSchemeError`.

        segmentation = read_segmentation("amos_0001.nii.gz", scan.grid, "amos")
    """
    path = Path(path)
    table = None if label_scheme in (None, DEFAULT_SCHEME) else load_scheme(label_scheme or "")
    if path.is_dir():
        segmentation = combine_masks(read_mask_directory(path), path)
    elif is_dicom(path):
        segmentation = combine_masks(read_dicom_seg(path), path)
    else:
        stored = read_named_segmentation(path, use_dataset_table=label_scheme is None)
        if isinstance(stored, Volume) and label_scheme is None:
            validate_default_scheme(stored, path)
        segmentation = _apply_table(stored, table) if isinstance(stored, Volume) else stored
    return segmentation if grid is None else convert_to_grid(segmentation, grid, str(path))


def apply_label_scheme(labels: Volume, label_scheme: Path | str) -> Segmentation:
    """Interpret a label map without a table by a built-in scheme or a table file."""
    return _apply_table(
        labels, None if label_scheme == DEFAULT_SCHEME else load_scheme(label_scheme)
    )


def _apply_table(labels: Volume, table: Sequence[SegmentDescription] | None) -> Segmentation:
    if table is None:
        return Segmentation.from_ids(labels)
    segments = _list_present_segments([labels], table, has_record=False)
    return Segmentation.from_segments([labels], segments, SegmentationMetadata())


def read_named_segmentation(path: Path, *, use_dataset_table: bool = True) -> Segmentation | Volume:
    """Return the label map itself if neither the file nor its directory has a label table."""
    layers, fields = read_label_layers(path)
    extensions = read_extensions(path) if get_image_reader(path) == "NiftiImageIO" else []
    record = _find_record(path, fields, extensions)
    try:
        segments = headers.parse_segment_fields(fields)
        if any(not 0 <= index < len(layers) for index, _ in segments):
            raise ValueError("a segment's layer does not exist")
        table = next(
            (headers.parse_caret_table(xml) for xml in extensions if b"<LabelTable" in xml), []
        )
    except (ValueError, ParseError) as error:
        raise DamagedFileError(f"{path} has a damaged segment; save it again.") from error
    if not segments and len(layers) > 1:
        raise InputError(f"{path} is not a single 3D volume; export one volume on its own.")
    if not (segments or record or table):
        table_path = find_dataset_scheme(path) if use_dataset_table else None
        return _apply_table(layers[0], load_scheme(table_path)) if table_path else layers[0]

    metadata = record.metadata if record else SegmentationMetadata()
    if record and record.checksum != _compute_checksum(layers):
        # Another program changed the voxels and kept the header.
        metadata, record = replace(metadata, edited=True), replace(record, hidden_keys=NO_KEYS)
    if record and not segments:
        arrays = restore_layers(layers[0].array, record.hidden_keys)
        layers = [layers[0].with_array(array) for array in arrays]
        table = list(map(SegmentDescription.from_structure, record.structures))
    segments = segments or _list_present_segments(layers, table, has_record=record is not None)
    return Segmentation.from_segments(layers, segments, metadata)


def read_metadata(path: Path) -> SegmentationMetadata | None:
    """Read only the metadata of a label file, with the file's label values."""
    extensions = read_extensions(path) if get_image_reader(path) == "NiftiImageIO" else []
    record = _find_record(path, read_header_fields(path), extensions)
    return record.metadata if record else None


def write_segmentation(segmentation: Segmentation, path: Path) -> None:
    """Write NIfTI, MHA or Slicer's `.seg.nrrd`, by the suffix of `path`.

    The file holds the label table, the metadata and any overlaps.

        write_segmentation(segmentation, Path("labels.nii.gz"))
    """
    image_io = get_image_reader(path)
    is_layered = image_io == "NrrdImageIO"
    layers = segmentation.layers if is_layered else (segmentation.labels,)
    hidden_keys = NO_KEYS if is_layered else segmentation.find_hidden_keys()
    text = serialize_record(
        Record(
            segmentation.metadata, segmentation.structures, _compute_checksum(layers), hidden_keys
        )
    )
    if image_io == "NiftiImageIO":
        extensions = {
            NIFTI_CARET_CODE: headers.format_caret_table(segmentation.structures),
            NIFTI_COMMENT_CODE: RECORD_PREFIX + text.encode(),
        }
        write_nifti(segmentation.labels, path, extensions)
        return
    fields = headers.format_segment_fields(segmentation) if is_layered else {}
    for index, characters in enumerate(batched(text, MAX_FIELD_LENGTH)):
        fields[RECORD_FIELD.format(index)] = "".join(characters)
    write_layers(layers, path, fields)


def _compute_checksum(layers: Sequence[Volume]) -> int:
    checksum = 0
    for layer in layers:
        checksum = zlib.crc32(np.ascontiguousarray(layer.array).data, checksum)
    return checksum


def _find_record(path: Path, fields: Mapping[str, str], extensions: list[bytes]) -> Record | None:
    parts = [fields[key] for key in takewhile(fields.get, map(RECORD_FIELD.format, count()))]
    parts += [
        content.removeprefix(RECORD_PREFIX).decode("latin-1")
        for content in extensions
        if content.startswith(RECORD_PREFIX)
    ]
    return parse_record("".join(parts), str(path)) if parts else None


def _list_present_segments(
    layers: Sequence[Volume], table: Sequence[SegmentDescription], *, has_record: bool
) -> list[tuple[int, SegmentDescription]]:
    """A value that `table` lacks has its standard meaning in our files, and none in others."""
    described = {description.label_value: description for description in table}
    segments = []
    for index, layer in enumerate(layers):
        for value in compute_bounding_boxes(layer.array):
            if value not in described:
                described[value] = (
                    SegmentDescription.from_structure(*Segmentation.create_default_table([value]))
                    if has_record
                    else SegmentDescription("", label_value=value)
                )
            segments.append((index, described[value]))
    order = list(described)
    return sorted(segments, key=lambda segment: order.index(segment[1].label_value))
