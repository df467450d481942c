"""Writing volumes. Nothing but voxels, geometry and the given fields enters a file."""

import errno
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import SimpleITK as sitk

from AbdoSegLib.imaging.itk import to_itk
from AbdoSegLib.imaging.itk_io import open_itk_path
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.storage.atomic_write import write_file_atomically

NIFTI_HEADER_SIZE = 352


def write_volume(volume: Volume, path: Path, fields: Mapping[str, str] | None = None) -> None:
    """Write a compressed NIfTI, NRRD or MHA file, by the path's suffix."""
    write_layers([volume], path, fields or {})


def write_layers(layers: Sequence[Volume], path: Path, fields: Mapping[str, str]) -> None:
    """Write volumes on one grid as the components of one image."""
    image = sitk.Compose(list(map(to_itk, layers))) if len(layers) > 1 else to_itk(layers[0])
    for key, value in fields.items():
        image.SetMetaData(key, value)
    with write_file_atomically(path) as staged_path:
        try:
            with open_itk_path(staged_path) as name:
                sitk.WriteImage(image, name, useCompression=True)
        except RuntimeError as error:
            raise OSError(f"{path.name} could not be written") from error
        if not _is_complete(staged_path, sitk.GetArrayViewFromImage(image)):
            raise OSError(errno.ENOSPC, f"{path.name} was truncated")


def _is_complete(path: Path, voxels: Array) -> bool:
    """Check the file's size or trailer, because ITK's writers can ignore a full disk."""
    payload_size = voxels.nbytes
    if path.name.endswith((".nii", ".nii.gz")):
        payload_size += NIFTI_HEADER_SIZE
    file_size = path.stat().st_size
    if path.suffix == ".nii":
        return file_size == payload_size
    if path.suffix == ".mha":
        expected = zlib.adler32(voxels.tobytes()).to_bytes(4, "big")
    else:
        # A gzip stream ends with its uncompressed size, modulo 2**32.
        expected = (payload_size % 2**32).to_bytes(4, "little")
    with path.open("rb") as file:
        file.seek(-min(file_size, 4), os.SEEK_END)
        return file.read() == expected
