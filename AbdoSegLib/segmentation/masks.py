"""Sources that hold one binary mask for each segment: a directory of images, and DICOM SEG."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib.anatomy import MAX_LABEL
from AbdoSegLib.anatomy.terminology import SegmentDescription
from AbdoSegLib.errors import DamagedFileError, InputError
from AbdoSegLib.imaging.limits import validate_size
from AbdoSegLib.imaging.reading import IMAGE_READERS, get_image_reader, read_labels
from AbdoSegLib.imaging.regridding import resample_to_orthogonal_grid
from AbdoSegLib.imaging.volume import RAS_TO_LPS, Volume, compute_bounding_box, make_affine
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.segmentation.model import Segmentation

NamedMask = tuple[SegmentDescription, Volume]
POSITION_TOLERANCE_MM = 0.05


def combine_masks(masks: Iterable[NamedMask], source: Path) -> Segmentation:
    """Put each mask that is not empty into the first layer that it does not overlap."""
    layers: list[Volume] = []
    segments: list[tuple[int, SegmentDescription]] = []
    for description, volume in masks:
        if layers and not volume.grid.matches(layers[0].grid):
            raise InputError(f"The masks in {source} are on different grids; give one scan's.")
        if (box := compute_bounding_box(volume.array)) is None:
            continue
        if len(segments) == MAX_LABEL:
            raise InputError(f"{source} has over {MAX_LABEL} masks; remove the unneeded ones.")
        mask = volume.array[box] > 0
        overlaps = [layer.array[box][mask].any() for layer in layers]
        if all(overlaps):
            layers.append(volume.with_array(np.zeros(volume.array.shape, np.uint8)))
        index = [*overlaps, False].index(False)
        layers[index].array[box][mask] = value = len(segments) + 1
        segments.append((index, replace(description, label_value=value)))
    if not segments:
        raise InputError(f"{source} holds no mask; give one NIfTI, NRRD or MHA file per structure.")
    return Segmentation.from_segments(layers, segments, SegmentationMetadata())


def read_mask_directory(directory: Path) -> Iterator[NamedMask]:
    """Each file's name is that of its structure."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or not get_image_reader(path):
            continue
        volume = read_labels(path)
        values = volume.array[compute_bounding_box(volume.array) or ()]
        if ((values != 0) & (values != values.max())).any():
            raise InputError(f"{path} is not a binary mask; give that file, not its directory.")
        suffix = next(suffix for suffix in IMAGE_READERS if path.name.lower().endswith(suffix))
        yield SegmentDescription(path.name[: -len(suffix)]), volume


def read_dicom_seg(path: Path) -> Iterator[NamedMask]:
    # Imported late, because it is slow.
    import pydicom

    try:
        dataset = pydicom.dcmread(path)
        if dataset.get("Modality") != "SEG":
            raise InputError(f"{path} is not a DICOM SEG; give a segmentation.")
        yield from _read_segments(dataset, path)
    except (
        pydicom.errors.InvalidDicomError,
        *(AttributeError, IndexError, OSError, RuntimeError, ValueError),
    ) as error:
        raise DamagedFileError(f"{path} is a damaged DICOM SEG; export it again.") from error


def _read_segments(dataset: Any, path: Path) -> Iterator[NamedMask]:
    groups = dataset.PerFrameFunctionalGroupsSequence

    def get_item(group: Any, keyword: str) -> Any:
        return (group.get(keyword) or getattr(dataset.SharedFunctionalGroupsSequence[0], keyword))[
            0
        ]

    orientation = get_item(groups[0], "PlaneOrientationSequence").ImageOrientationPatient
    column_step, row_step = np.array(orientation, float).reshape(2, 3)
    measures = get_item(groups[0], "PixelMeasuresSequence")
    positions = np.array(
        [get_item(group, "PlanePositionSequence").ImagePositionPatient for group in groups], float
    )
    # SpacingBetweenSlices is often wrong, so the frames' positions give the step.
    normal = np.cross(column_step, row_step)
    depths = positions @ normal
    gaps = np.diff(np.sort(depths))
    origin = positions[depths.argmin()]
    slice_step = normal * float(measures.get("SliceThickness") or 1)
    indices = np.zeros(len(groups), int)
    if (gaps := gaps[gaps > POSITION_TOLERANCE_MM]).size:
        step_count = np.rint(gaps / gaps.min()).sum()
        slice_step = (positions[depths.argmax()] - origin) / step_count
        indices = np.rint((depths - depths.min()) / (slice_step @ normal)).astype(int)
    errors = np.linalg.norm(origin + np.outer(indices, slice_step) - positions, axis=1)
    if errors.max() > np.linalg.norm(slice_step) / 10:
        raise InputError(f"The frames of {path} are unevenly spaced; export it as a .seg.nrrd.")
    row_mm, column_mm = map(float, measures.PixelSpacing)
    linear = np.column_stack([slice_step, row_step * row_mm, column_step * column_mm])
    affine = RAS_TO_LPS @ make_affine(linear, origin)
    validate_size(shape := (int(indices.max()) + 1, dataset.Rows, dataset.Columns))

    frames = dataset.pixel_array.reshape(len(groups), *shape[1:])
    threshold = int(dataset.get("MaximumFractionalValue", 1)) / 2
    for segment in dataset.SegmentSequence:
        if not (segment_number := segment.SegmentNumber):
            continue
        mask = np.zeros(shape, np.uint8)
        for group, index, frame in zip(groups, indices, frames, strict=True):
            if dataset.SegmentationType == "LABELMAP":
                mask[index] = frame == segment_number
            elif (
                get_item(group, "SegmentIdentificationSequence").ReferencedSegmentNumber
                == segment_number
            ):
                mask[index] = frame >= threshold
        code = segment.SegmentedPropertyTypeCodeSequence[0]
        modifiers = code.get("SegmentedPropertyTypeModifierCodeSequence", [])[:1]
        codes = (f"~^{c.get('CodeValue', '')}^{c.CodeMeaning}" for c in (code, *modifiers))
        description = SegmentDescription(segment.SegmentLabel, "~^^" + "".join(codes))
        yield description, resample_to_orthogonal_grid(Volume(mask, affine), nearest=True)
