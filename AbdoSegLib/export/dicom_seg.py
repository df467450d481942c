"""DICOM Segmentation. It belongs to the source series, so it carries the patient's identity."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
import pydicom

from AbdoSegLib import __version__
from AbdoSegLib.anatomy import Code, Structure
from AbdoSegLib.anatomy.terminology import get_category
from AbdoSegLib.errors import InputError, LabelAlignmentError
from AbdoSegLib.export.dicom_sources import create_source_images, restore_references
from AbdoSegLib.imaging.dicom.series import SeriesName, open_series
from AbdoSegLib.imaging.dicom.stack import Stack
from AbdoSegLib.imaging.reading import translate_open_errors
from AbdoSegLib.imaging.resampling import reindex_to_grid, resample
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_boxes, pad_box
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths

FILE_NAME = "segmentation.dcm"
SERIES_NUMBER = 900
MAX_LABEL_LENGTH = 64
ALGORITHM_FAMILY = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")


def export_dicom_seg(
    segmentation: Segmentation,
    source: Path | str | Sequence[Path],
    folder: Path | str,
    *,
    series: SeriesName = None,
    overwrite: bool = False,
) -> Path:
    """Write `segmentation.dcm` to the directory `folder`, and return its path.

    `source` is the DICOM directory or zip of the CT that was segmented, or its files.

        export_dicom_seg(segment(read_scan("dicom")).segmentation, "dicom", "output")
    """
    output_directory = Path(folder)
    validate_output_paths(output_directory, [FILE_NAME], overwrite=overwrite)
    with (
        translate_open_errors(),
        open_series(Path(source) if isinstance(source, str) else source, series) as stack,
        # Warnings quote the header, and so could put a name into a log.
        warnings.catch_warnings(action="ignore"),
    ):
        dataset = _create_dataset(segmentation, stack)
        with stage_output_directory(output_directory, [FILE_NAME], overwrite=overwrite) as staging:
            dataset.save_as(staging / FILE_NAME)
    return output_directory / FILE_NAME


def _create_dataset(segmentation: Segmentation, stack: Stack) -> pydicom.Dataset:
    layers = []
    for layer in segmentation.layers:
        if (reindexed := reindex_to_grid(layer, stack.grid)) is None:
            raise LabelAlignmentError(
                f"The labels (shape {layer.grid.shape}) are on another grid than the DICOM series "
                f"(shape {stack.grid.shape}); give the series that they were made for."
            )
        layers.append(reindexed)
    present = {value for layer in layers for value in compute_bounding_boxes(layer.array)}
    structures = [structure for structure in segmentation.structures if structure.id in present]
    if not structures:
        raise InputError("The labels are empty; give labels with at least one structure.")
    images = create_source_images(stack)
    validate_alignment(stack.read_volume(), segmentation)

    pixels = _encode_segments([_sample_source_frames(v, stack) for v in layers], structures)
    descriptions = [
        _describe_segment(number, structure, segmentation.metadata)
        for number, structure in enumerate(structures, start=1)
    ]
    dataset = _build_dataset(images, pixels, descriptions)
    restore_references(dataset, images, stack)
    measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.pop("SpacingBetweenSlices", None)
    if "SpacingBetweenSlices" in images[0]:
        measures.SpacingBetweenSlices = images[0].SpacingBetweenSlices
    return dataset


def _encode_segments(layer_frames: list[Array], structures: list[Structure]) -> Array:
    """Return segment numbers or, if segments overlap, a last axis with a mask for each."""
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[[structure.id for structure in structures]] = np.arange(len(structures)) + 1
    if len(layer_frames) == 1:
        return np.asarray(lookup_table[layer_frames[0]])
    masks = np.zeros((len(structures), *layer_frames[0].shape), np.uint8)
    for frames in layer_frames:
        for label_value, box in compute_bounding_boxes(frames).items():
            if number := lookup_table[label_value]:
                masks[number - 1][box] = frames[box] == label_value
    return np.moveaxis(masks, 0, -1)


def _sample_source_frames(labels: Volume, stack: Stack) -> Array:
    """Return the label values on each of `stack.slices`."""
    if not stack.is_resampled:
        return labels.array
    frames = np.zeros((len(stack.slices), *stack.slices[0].shape), np.uint8)
    for frame, item in zip(frames, stack.slices, strict=True):
        plane = stack.get_slice_grid(item)
        box = pad_box(labels.grid.find_enclosing_box(plane.corners_ras()), 1, labels.grid.shape)
        frame[...] = resample(labels.crop_to_box(box), plane, nearest=True, fill=0)[0]
    return frames


def _create_concept(code: Code) -> highdicom.sr.CodedConcept:
    return highdicom.sr.CodedConcept(code.value, "SCT", code.meaning)


def _describe_segment(
    number: int, structure: Structure, metadata: SegmentationMetadata
) -> highdicom.seg.SegmentDescription:
    algorithm_types = highdicom.seg.SegmentAlgorithmTypeValues
    is_automatic = metadata.provenance is not None and not metadata.edited
    name, version = ("AbdoSeg", __version__) if metadata.provenance else ("Imported", "unknown")
    # A backslash would split the value in two.
    label = " ".join(structure.display_name.replace("\\", "/").split())
    description = highdicom.seg.SegmentDescription(
        number,
        label.encode()[:MAX_LABEL_LENGTH].decode(errors="ignore"),
        _create_concept(get_category(structure)),
        _create_concept(structure.code),
        algorithm_types.AUTOMATIC if is_automatic else algorithm_types.SEMIAUTOMATIC,
        highdicom.AlgorithmIdentificationSequence(name, ALGORITHM_FAMILY, version),
        display_color=highdicom.color.CIELabColor.from_rgb(*structure.color),
    )
    if structure.side:
        type_code = description.SegmentedPropertyTypeCodeSequence[0]
        type_code.SegmentedPropertyTypeModifierCodeSequence = [_create_concept(structure.side)]
    return description


def _build_dataset(
    images: list[pydicom.Dataset],
    pixels: Array,
    descriptions: list[highdicom.seg.SegmentDescription],
) -> highdicom.seg.Segmentation:
    dataset = highdicom.seg.Segmentation(
        images,
        pixels,
        highdicom.seg.SegmentationTypeValues.BINARY,
        descriptions,
        series_instance_uid=highdicom.UID(),
        series_number=SERIES_NUMBER,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="AbdoSeg",
        manufacturer_model_name="AbdoSeg",
        software_versions=__version__,
        device_serial_number="0",
        series_description="AbdoSeg organs (research use)",
        content_label="ABDOSEG",
    )
    # highdicom 0.27, which Slicer bundles, has no constructor argument for this.
    dataset.SpecificCharacterSet = "ISO_IR 192"
    return dataset
