"""Clean stand-ins for the source images of a DICOM SEG.

highdicom copies geometry and text from its sources unchecked. Each stand-in has the geometry that
the reader used, and only those patient and study attributes that are valid.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds, validate_value

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom.slices import Slice, read_header
from AbdoSegLib.imaging.dicom.stack import Stack, compute_normal

REQUIRED_KEYWORDS = ("StudyInstanceUID", "FrameOfReferenceUID")
# A source may leave these out, but a segmentation must have them, if only empty.
TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "PositionReferenceIndicator"),
)
OPTIONAL_KEYWORDS = (
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight", "StudyDescription"),
    *("ProcedureCodeSequence", "PatientIdentityRemoved", "DeidentificationMethod"),
    *("DeidentificationMethodCodeSequence", "LossyImageCompression"),
)
# Anonymisers put placeholders such as "ANON" into these. Free text and UIDs stay as they are.
STRICT_VALUE_REPRESENTATIONS = ("AS", "CS", "DA", "DS", "TM")


def create_source_images(stack: Stack) -> list[pydicom.Dataset]:
    """Return one single-frame dataset for each of `stack.slices`, with a temporary UID."""
    first = stack.slices[0]
    shared = _read_study_attributes(first)
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
        if not all(item.attributes[keyword] for item in stack.slices):
            raise _create_missing_uid_error(keyword)
    spacing = np.linalg.norm(first.steps, axis=0)
    positions = np.array([item.position for item in stack.slices])
    if stack.is_even:
        positions = np.linspace(positions[0], positions[-1], len(positions))
    (gap,) = _format_numbers([np.median(np.diff(positions @ compute_normal(first)))])
    image_attributes: dict[str, Any] = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "SeriesInstanceUID": generate_uid(),
        "Rows": first.shape[0],
        "Columns": first.shape[1],
        "PixelSpacing": _format_numbers(spacing),
        "ImageOrientationPatient": _format_numbers((first.steps / spacing).T[::-1].ravel()),
        "SliceThickness": gap,
    }
    for keyword, value in image_attributes.items():
        setattr(shared, keyword, value)
    if stack.is_even:
        shared.SpacingBetweenSlices = gap
    images = []
    for position in positions:
        (image := pydicom.Dataset()).update(shared)
        image.SOPInstanceUID, image.ImagePositionPatient = generate_uid(), _format_numbers(position)
        images.append(image)
    return images


def restore_references(
    dataset: pydicom.Dataset, images: list[pydicom.Dataset], stack: Stack
) -> None:
    """Replace the references to `images` in `dataset` by ones to the real files and frames."""
    slices = {image.SOPInstanceUID: item for image, item in zip(images, stack.slices, strict=True)}
    for group in dataset.PerFrameFunctionalGroupsSequence:
        for derivation in group.get("DerivationImageSequence", []):
            for reference in derivation.SourceImageSequence:
                # highdicom shares one item between the frames of different segments.
                if item := slices.get(reference.ReferencedSOPInstanceUID):
                    reference.update(_create_reference(item))
                    if item.frame_index is not None:
                        reference.ReferencedFrameNumber = item.frame_index + 1

    instances: dict[str, dict[str, Slice]] = defaultdict(dict)
    for item in stack.slices:
        instances[item.attributes["SeriesInstanceUID"]][item.attributes["SOPInstanceUID"]] = item
    dataset.pop("SourceImageSequence", None)
    dataset.ReferencedSeriesSequence = [pydicom.Dataset() for _ in instances]
    for series, uid in zip(dataset.ReferencedSeriesSequence, instances, strict=True):
        series.SeriesInstanceUID = uid
        series.ReferencedInstanceSequence = list(map(_create_reference, instances[uid].values()))


def _create_reference(item: Slice) -> pydicom.Dataset:
    reference = pydicom.Dataset()
    reference.ReferencedSOPClassUID = item.attributes["SOPClassUID"] or CTImageStorage
    reference.ReferencedSOPInstanceUID = item.attributes["SOPInstanceUID"]
    return reference


def _read_study_attributes(item: Slice) -> pydicom.Dataset:
    header, attributes = read_header(item.path), pydicom.Dataset()
    for keyword in (*REQUIRED_KEYWORDS, *TYPE_2_KEYWORDS, *OPTIONAL_KEYWORDS):
        try:
            setattr(attributes, keyword, _copy_value(header[keyword]))
        except (KeyError, ValueError, TypeError, OSError, NotImplementedError):
            if keyword in TYPE_2_KEYWORDS:
                setattr(attributes, keyword, None)
    for keyword in REQUIRED_KEYWORDS:
        if not attributes.get(keyword):
            raise _create_missing_uid_error(keyword)
    if attributes.PatientSex not in ("M", "F", "O"):
        attributes.PatientSex = None
    return attributes


def _copy_value(element: pydicom.DataElement) -> Any:
    """Return the value as decoded text, which takes the character set of its new dataset."""
    if element.VR == "SQ":
        copies = [pydicom.Dataset() for _ in element.value]
        for copy, item in zip(copies, element.value, strict=True):
            for child in item:
                if child.keyword not in ("", "SpecificCharacterSet"):
                    copy.add_new(child.tag, child.VR, _copy_value(child))
        return copies
    if element.VR in STRICT_VALUE_REPRESENTATIONS and not element.is_empty:
        validate_value(element.VR, str(element.value), pydicom.config.RAISE)
    return str(element.value) if element.VR == "PN" else element.value


def _format_numbers(numbers: Any) -> list[str]:
    return [format_number_as_ds(round(float(number), 9)) for number in numbers]


def _create_missing_uid_error(keyword: str) -> InputError:
    return InputError(
        f"The source series lacks {keyword}, to which a DICOM SEG must refer; "
        "export the series again with its UIDs."
    )
