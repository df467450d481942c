"""The slices that a DICOM file holds: the position of each, and its Hounsfield units."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from AbdoSegLib.errors import DamagedFileError, InputError
from AbdoSegLib.imaging.itk_io import open_itk_path
from AbdoSegLib.imaging.limits import create_damage_error, create_geometry_error
from AbdoSegLib.imaging.volume import Array

TAGS = {
    "ImageType": "0008|0008",
    "SOPClassUID": "0008|0016",
    "SOPInstanceUID": "0008|0018",
    "AcquisitionTime": "0008|0032",
    "Modality": "0008|0060",
    "SeriesInstanceUID": "0020|000e",
    "SeriesNumber": "0020|0011",
    "AcquisitionNumber": "0020|0012",
    "ImagePositionPatient": "0020|0032",
    "ImageOrientationPatient": "0020|0037",
    "PhotometricInterpretation": "0028|0004",
    "PixelSpacing": "0028|0030",
    "BitsStored": "0028|0101",
    "PixelRepresentation": "0028|0103",
    "PixelPaddingValue": "0028|0120",
    "RescaleIntercept": "0028|1052",
    "RescaleSlope": "0028|1053",
    "RescaleType": "0028|1054",
}
GEOMETRY_KEYWORDS = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}
# CT Image Storage, and its enhanced variants.
CT_CLASS_PATTERN = r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.2(?!\d)"
# Any standard storage class, or that of a DICOMDIR.
STANDARD_CLASS_PATTERN = r"1\.2\.840\.10008\.(5\.|1\.3\.10)"
SECONDARY_CAPTURE_CLASS = "1.2.840.10008.5.1.4.1.1.7"
FILE_META_BYTES = 256
# Direction cosines that were rounded to two decimals are within this of unit, orthogonal axes.
ORIENTATION_TOLERANCE = 0.02
AIR_HU = -1024
# A padding value below this is darker than any window, or could be tissue.
MIN_BRIGHT_PADDING_HU = 1000


@dataclass(frozen=True, eq=False)
class Slice:
    """`steps` has a column for each in-plane array axis, in LPS millimetres.

    `attributes` has the file's text for each keyword in `TAGS`. `frame_rescale` is a gain and an
    offset that correct the values that ITK returns for this frame.
    """

    path: Path
    attributes: Mapping[str, str]
    shape: tuple[int, int]
    position: Array
    steps: Array
    frame_index: int | None = None
    frame_rescale: tuple[float, float] = (1, 0)


@dataclass(frozen=True)
class Defect:
    """A CT file that cannot be used. It matters only to its own series, if that is known."""

    error: InputError
    attributes: Mapping[str, str]
    shape: tuple[int, int] | None = None


@dataclass(frozen=True)
class FileContents:
    modality: str = ""
    slices: tuple[Slice, ...] = ()
    defect: Defect | None = None


def inspect_file(path: Path) -> FileContents:
    """Read the header of any file, and return its monochrome CT slices."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    try:
        with open_itk_path(path) as name:
            reader.SetFileName(name)
            reader.ReadImageInformation()
    except RuntimeError:
        return _inspect_with_pydicom(path)
    attributes = {
        keyword: reader.GetMetaData(tag).strip(" \0") if reader.HasMetaDataKey(tag) else ""
        for keyword, tag in TAGS.items()
    }
    columns, rows, frame_count = reader.GetSize()
    return _create_slices(
        path, attributes, (rows, columns), frame_count, reader.GetNumberOfComponents()
    )


def _inspect_with_pydicom(path: Path) -> FileContents:
    """ITK rejects damaged files, but also a private SOP class or an unused attribute's value."""
    with path.open("rb") as file:
        prefix = file.read(FILE_META_BYTES).decode("latin-1")
    is_ct = re.search(CT_CLASS_PATTERN, prefix)
    if not is_ct and (prefix[128:132] != "DICM" or re.search(STANDARD_CLASS_PATTERN, prefix)):
        return FileContents()
    try:
        with warnings.catch_warnings(action="ignore"):
            header = read_header(path)
            attributes = {keyword: _format_value(header.get(keyword)) for keyword in TAGS}
            shape = int(header.Rows), int(header.Columns)
            counts = int(header.get("NumberOfFrames", 1)), int(header.SamplesPerPixel)
    except Exception:
        # pydicom raises almost any type on a corrupt file.
        defect = Defect(create_damage_error(path), dict.fromkeys(TAGS, ""))
        return FileContents(defect=defect if is_ct else None)
    return _create_slices(path, attributes, shape, *counts)


def _create_slices(
    path: Path,
    attributes: Mapping[str, str],
    shape: tuple[int, int],
    frame_count: int,
    sample_count: int,
) -> FileContents:
    modality = attributes["Modality"].upper()
    if modality in ("", "OT") and re.match(CT_CLASS_PATTERN, attributes["SOPClassUID"]):
        modality = "CT"
    if modality != "CT" or "LOCALIZER" in attributes["ImageType"] or sample_count > 1:
        return FileContents(modality)
    try:
        if frame_count > 1:
            return FileContents(modality, _read_frames(path, attributes, shape))
        _parse_rescale(attributes, path)
        item = Slice(path, attributes, shape, *_parse_geometry(attributes, path))
    except InputError as error:
        return FileContents(modality, defect=Defect(error, attributes, shape))
    return FileContents(modality, (item,))


def read_header(path: Path) -> Any:
    """Return a pydicom dataset. Its warnings quote values, so the caller must suppress them."""
    # Imported late, because it is slow.
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    is_multiple = hasattr(value, "__iter__") and not isinstance(value, str | bytes)
    return "\\".join(map(str, value)) if is_multiple else str(value)


def _parse_numbers(text: str) -> Array:
    """Return NaN for invalid text."""
    try:
        return np.array(text.split("\\"), float)
    except ValueError:
        return np.array([np.nan])


def _parse_geometry(attributes: Mapping[str, str], path: Path) -> tuple[Array, Array]:
    """Return `Slice.position` and `Slice.steps`. ITK would substitute defaults silently."""
    position, orientation, spacing = values = [
        _parse_numbers(attributes[keyword]) for keyword in GEOMETRY_KEYWORDS
    ]
    for (keyword, count), numbers in zip(GEOMETRY_KEYWORDS.items(), values, strict=True):
        if len(numbers) != count or not (np.abs(numbers) < 1e6).all():
            raise create_geometry_error(path, f"{keyword} is missing or not {count} numbers")
    if spacing.min() <= 0:
        raise create_geometry_error(path, "PixelSpacing is not positive")
    axes = orientation.reshape(2, 3)[::-1]
    products = axes @ axes.T
    if np.abs(products - np.eye(2)).max() > ORIENTATION_TOLERANCE:
        raise create_geometry_error(path, "ImageOrientationPatient is not two orthogonal unit axes")
    return position, axes.T * (spacing / np.sqrt(products.diagonal()))


def _parse_rescale(attributes: Mapping[str, str], path: Path) -> tuple[float, float]:
    values = []
    for keyword, default in (("RescaleSlope", "1"), ("RescaleIntercept", "0")):
        value, *extra = _parse_numbers(attributes[keyword] or default).tolist()
        if extra or not np.isfinite(value) or (value == 0 and keyword == "RescaleSlope"):
            raise DamagedFileError(
                f"{path} has an invalid {keyword}, so its Hounsfield units are unknown; "
                "export the series again."
            )
        values.append(value)
    return values[0], values[1]


def _read_frames(
    path: Path, attributes: Mapping[str, str], shape: tuple[int, int]
) -> tuple[Slice, ...]:
    """ITK assumes that the frames are in order, evenly spaced and scaled as the first one."""
    sequences = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept", "RescaleType"],
        "FrameContentSequence": ["FrameAcquisitionNumber", "FrameAcquisitionDateTime"],
    }
    slices = []
    try:
        with warnings.catch_warnings(action="ignore"):
            header = read_header(path)
            shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
            frames = header.get("PerFrameFunctionalGroupsSequence") or []
            if len(frames) != header.NumberOfFrames:
                raise create_geometry_error(path, "PerFrameFunctionalGroupsSequence lacks frames")
            for index, frame in enumerate(frames):
                values = dict(attributes)
                for name, keywords in sequences.items():
                    item = (frame.get(name) or shared.get(name) or [header])[0]
                    values |= {keyword: _format_value(item.get(keyword)) for keyword in keywords}
                values["AcquisitionNumber"] = values["FrameAcquisitionNumber"]
                values["AcquisitionTime"] = values["FrameAcquisitionDateTime"]
                slices.append(Slice(path, values, shape, *_parse_geometry(values, path), index))
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, OSError) as error:
        raise create_damage_error(path) from error
    slopes, intercepts = np.transpose([_parse_rescale(item.attributes, path) for item in slices])
    gains = slopes / slopes[0]
    rescales = zip(gains.tolist(), (intercepts - gains * intercepts[0]).tolist(), strict=True)
    return tuple(
        replace(item, frame_rescale=rescale) for item, rescale in zip(slices, rescales, strict=True)
    )


def read_planes(slices: Mapping[int, Slice], array: Array) -> None:
    """Write the Hounsfield units of `slices`, which share a file, to their indices in `array`."""
    path = next(iter(slices.values())).path
    try:
        with open_itk_path(path) as name:
            image = sitk.ReadImage(name, imageIO="GDCMImageIO")
        frames, is_rescaled = sitk.GetArrayViewFromImage(image), True
    except RuntimeError:
        frames, is_rescaled = _decode_with_pydicom(path), False
    try:
        for index, item in slices.items():
            gain, offset = _compute_correction(item, is_rescaled=is_rescaled)
            _convert_plane(frames[item.frame_index or 0], gain, offset, item, array[index])
    except (ValueError, IndexError) as error:
        raise create_damage_error(path) from error


def _decode_with_pydicom(path: Path) -> Array:
    import pydicom

    try:
        pixels: Array = pydicom.dcmread(path, force=True).pixel_array
    except Exception as error:
        raise create_damage_error(path) from error
    return pixels.reshape(-1, *pixels.shape[-2:])


def _compute_correction(item: Slice, *, is_rescaled: bool) -> tuple[float, float]:
    """Return the gain and offset from ITK's values, or else from stored ones, to HU."""
    attributes, (gain, offset) = item.attributes, item.frame_rescale
    slope, intercept = _parse_rescale(attributes, item.path)
    if not is_rescaled:
        return slope, intercept
    if attributes["PhotometricInterpretation"] != "MONOCHROME1":
        return gain, offset
    # MONOCHROME1 only asks for an inverted display, but ITK inverts the stored values.
    is_signed = attributes["PixelRepresentation"] == "1"
    pivot = -1 if is_signed else 2 ** int(attributes["BitsStored"]) - 1
    return -gain, slope * pivot + 2 * intercept - offset


def _convert_plane(plane: Array, gain: float, offset: float, item: Slice, output: Array) -> None:
    if plane.dtype != output.dtype or (gain, offset) != (1, 0):
        scaled = plane.astype(np.float32) * gain + offset
        plane = np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled)
    output[...] = plane
    slope, intercept = _parse_rescale(item.attributes, item.path)
    padding = float(_parse_numbers(item.attributes["PixelPaddingValue"])[0]) * slope + intercept
    if padding > MIN_BRIGHT_PADDING_HU:
        output[plane == round(min(padding, 32767))] = AIR_HU
