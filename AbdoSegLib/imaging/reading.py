"""Reading scans and label maps, and refusing those whose values or geometry are ambiguous."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom.series import SeriesName, open_series
from AbdoSegLib.imaging.itk_io import open_itk_path
from AbdoSegLib.imaging.limits import create_damage_error, validate_shape
from AbdoSegLib.imaging.nifti import read_nifti
from AbdoSegLib.imaging.regridding import resample_to_orthogonal_grid
from AbdoSegLib.imaging.text_headers import read_metaimage_affine, read_nrrd_affine
from AbdoSegLib.imaging.volume import Volume

IMAGE_READERS = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
AFFINE_READERS = {"NrrdImageIO": read_nrrd_affine, "MetaImageIO": read_metaimage_affine}
# Saving a label map with a scale factor moves its values by less than this.
LABEL_VALUE_TOLERANCE = 0.05


def read_scan(path: Path | str, series: SeriesName = None) -> Volume:
    """Read a NIfTI, NRRD or MHA file, or a DICOM series from a directory, a zip or one file.

    `series` selects among several by number. The result's `array` holds Hounsfield units, and its
    `affine` maps an array index to RAS millimetres. Raises `InputError` for an ambiguous file.

        scan = read_scan("dicom_directory", series=3)
    """
    path = Path(path)
    with translate_open_errors():
        if not is_dicom(path):
            return resample_to_orthogonal_grid(_read_file(path)[0])
        with open_series(path, series) as stack:
            return stack.read_volume()


def is_dicom(path: Path) -> bool:
    if path.is_dir():
        return True
    if get_image_reader(path) or not path.exists():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".zip", ".dcm") or file.read(132).endswith(b"DICM")


def get_image_reader(path: Path) -> str | None:
    """Return the format of an image file, by the name of ITK's class for it."""
    name = path.name.lower()
    return next((value for suffix, value in IMAGE_READERS.items() if name.endswith(suffix)), None)


def read_labels(path: Path | str) -> Volume:
    with translate_open_errors():
        volume, _ = _read_file(Path(path))
    return resample_to_orthogonal_grid(_convert_to_label_map(volume, path), nearest=True)


def read_label_layers(path: Path) -> tuple[list[Volume], dict[str, str]]:
    """Return each layer of a label file, and the text fields of its header."""
    with translate_open_errors():
        volume, fields = _read_file(path, allow_layers=True)
    voxels = _convert_to_label_map(volume, path).array
    layers = np.moveaxis(voxels.reshape(*voxels.shape[:3], -1), -1, 0)
    return [
        resample_to_orthogonal_grid(volume.with_array(layer), nearest=True) for layer in layers
    ], fields


def read_header_fields(path: Path) -> dict[str, str]:
    with _open_reader(path) as reader:
        return _get_fields(reader)


@contextmanager
def translate_open_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be opened ({error.strerror}); check its path and permissions."
        ) from error


def _convert_to_label_map(volume: Volume, path: Path | str) -> Volume:
    if volume.array.dtype == np.uint8:
        return volume
    label_map = np.empty(volume.array.shape, np.uint8)
    is_float = volume.array.dtype.kind == "f"
    with np.errstate(invalid="ignore"):
        for target, source in zip(label_map, volume.array, strict=True):
            target[...] = np.rint(source) if is_float else source
            is_exact = (
                abs(source - target) <= LABEL_VALUE_TOLERANCE if is_float else source == target
            )
            if not is_exact.all():
                raise InputError(
                    f"{path} is not a label image, as it holds the value {source[~is_exact][0]:g}; "
                    "give one with whole numbers from 0 to 255."
                )
    return volume.with_array(label_map)


def _read_file(path: Path, *, allow_layers: bool = False) -> tuple[Volume, dict[str, str]]:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    if (image_io := get_image_reader(path)) is None:
        raise InputError(
            f"{path} is not a NIfTI, NRRD or MHA file; give one of those, or a DICOM directory."
        )
    if image_io not in AFFINE_READERS:
        return read_nifti(path), {}
    affine = AFFINE_READERS[image_io](path)
    with _open_reader(path) as reader:
        size, layer_count = reader.GetSize(), reader.GetNumberOfComponents()
        validate_shape((*size, layer_count), path, allow_layers=allow_layers and len(size) == 3)
        voxels = sitk.GetArrayFromImage(reader.Execute())
        return Volume(voxels[0] if len(size) == 4 else voxels, affine), _get_fields(reader)


@contextmanager
def _open_reader(path: Path) -> Iterator[sitk.ImageFileReader]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(get_image_reader(path) or "")
    with open_itk_path(path) as name:
        reader.SetFileName(name)
        try:
            reader.ReadImageInformation()
            yield reader
        except RuntimeError as error:
            raise create_damage_error(path) from error


def _get_fields(reader: sitk.ImageFileReader) -> dict[str, str]:
    # SimpleITK cannot look up a key that is not UTF-8, and none that we use is outside ASCII.
    return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.isascii()}
