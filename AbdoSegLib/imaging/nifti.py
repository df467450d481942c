"""Reading NIfTI-1 and NIfTI-2.

ITK's reader replaces NaN by 0, pads a truncated file, mixes the sform with the qform, and opens
`a.nii` when it is given `a.nii.gz`.
"""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import (
    create_damage_error,
    create_geometry_error,
    is_invertible,
    validate_shape,
)
from AbdoSegLib.imaging.volume import REVERSE_INDEX, Array, Grid, Volume, make_affine

NIFTI_1_HEADER_BYTES, NIFTI_2_HEADER_BYTES = 348, 540
# Each field's type and offset in NIfTI-1, and in NIfTI-2.
HEADER_FIELDS = {
    "dim": (("8i2", 40), ("8i8", 16)),
    "datatype": (("i2", 70), ("i2", 12)),
    "pixdim": (("8f4", 76), ("8f8", 104)),
    "vox_offset": (("f4", 108), ("i8", 168)),
    "scaling": (("2f4", 112), ("2f8", 176)),
    "xyzt_units": (("u1", 123), ("i4", 500)),
    "qform_code": (("i2", 252), ("i4", 344)),
    "sform_code": (("i2", 254), ("i4", 348)),
    "quatern": (("3f4", 256), ("3f8", 352)),
    "qoffset": (("3f4", 268), ("3f8", 376)),
    "srow": (("(3,4)f4", 280), ("(3,4)f8", 400)),
}
DATA_TYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8",
    256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8",
}  # fmt: skip
MM_PER_UNIT = {1: 1000, 3: 0.001}
GZIP_MAGIC = b"\x1f\x8b"
MAX_VOXEL_OFFSET = 2**28
READ_CHUNK_BYTES = 2**20
# A float32 quaternion near a half turn is accurate to about a thousandth of a radian.
FORM_TOLERANCE_MM, FORM_RELATIVE_TOLERANCE = 0.1, 0.002
MIN_SHEAR = 1e-4

type Header = dict[str, Any]


def read_nifti(path: Path) -> Volume:
    with open_nifti(path) as (header, file):
        dimension_count, *sizes = header["dim"].tolist()
        if not 0 < dimension_count <= len(sizes):
            raise create_damage_error(path)
        validate_shape(sizes[:dimension_count], path)
        if (type_code := DATA_TYPES.get(int(header["datatype"]))) is None:
            raise InputError(
                f"{path} has the datatype {header['datatype']}, which is not a scalar type; "
                "export it with integer or floating-point voxels."
            )
        shape = tuple(sizes[2::-1])
        affine = _select_affine(header, shape, path)
        file.seek(header["vox_offset"])
        voxels = np.empty(shape, header["byte_order"] + type_code)
        buffer = voxels.reshape(-1).view(np.uint8).data
        for start in range(0, len(buffer), READ_CHUNK_BYTES):
            chunk = buffer[start : start + READ_CHUNK_BYTES]
            if file.readinto(chunk) < len(chunk):
                raise EOFError
        # gzip verifies its checksum at the end of the stream.
        file.read(READ_CHUNK_BYTES)
    return Volume(_apply_scaling(voxels.astype(type_code, copy=False), header), affine)


@contextmanager
def open_nifti(path: Path) -> Iterator[tuple[Header, io.BufferedIOBase]]:
    """Yield the header, and the decompressed stream positioned after it."""
    with path.open("rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(GZIP_MAGIC) else stored
        try:
            yield _read_header(file), file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise create_damage_error(path) from error


def _read_header(file: io.BufferedIOBase) -> Header:
    contents = file.read(4)
    byte_order = "<" if contents[:1] != b"\0" else ">"
    size = int.from_bytes(contents, "little" if byte_order == "<" else "big")
    if size not in (NIFTI_1_HEADER_BYTES, NIFTI_2_HEADER_BYTES):
        raise EOFError
    contents += file.read(size - len(contents))
    if len(contents) < size:
        raise EOFError
    header: Header = {"byte_order": byte_order}
    for name, layouts in HEADER_FIELDS.items():
        type_code, offset = layouts[size == NIFTI_2_HEADER_BYTES]
        dtype = np.dtype(type_code).newbyteorder(header["byte_order"])
        header[name] = np.frombuffer(contents, dtype, 1, offset)[0]
    if not 0 <= header["vox_offset"] <= MAX_VOXEL_OFFSET:
        raise EOFError
    header["vox_offset"] = max(int(header["vox_offset"]), size + 4)
    return header


def _apply_scaling(voxels: Array, header: Header) -> Array:
    """By the standard, a `scl_slope` of 0 means no scaling. nibabel writes NaN for the same."""
    slope, intercept = np.nan_to_num(header["scaling"], posinf=0, neginf=0).tolist()
    if slope == 0 or (slope, intercept) == (1, 0):
        return voxels
    with np.errstate(all="ignore"):
        scaled = voxels.astype(np.float32)
        scaled *= slope
        scaled += intercept
    return scaled


@np.errstate(all="ignore")
def _select_affine(header: Header, shape: tuple[int, ...], path: Path) -> Array:
    """Return the transform on which all usable fields agree."""
    if header["sform_code"] <= 0 and header["qform_code"] <= 0:
        raise create_geometry_error(path, "sform_code and qform_code are 0")
    pixdim = header["pixdim"][1:4].astype(float)
    sform = np.vstack([header["srow"], (0, 0, 0, 1)]).astype(float)
    qform = _compute_qform(header)
    has_sform = header["sform_code"] > 0 and is_invertible(sform)
    has_qform = header["qform_code"] > 0 and is_invertible(qform) and (pixdim > 0).all()
    if has_sform and has_qform:
        # Writers leave a default in the form that they do not use.
        has_qform = bool(header["quatern"].any() or header["qoffset"].any())
        has_sform = not has_qform or not np.array_equal(sform, np.eye(4))
    if not (has_sform or has_qform):
        fields = "srow_x, srow_y or srow_z" if header["sform_code"] > 0 else "pixdim or quatern"
        raise create_geometry_error(path, f"{fields} is zero or invalid")

    if has_sform:
        spacing = np.linalg.norm(sform[:3, :3], axis=0)
        axes = sform[:3, :3] / spacing
        # Neither the qform nor pixdim can express a shear.
        is_orthogonal = np.allclose(axes.T @ axes, np.eye(3), atol=MIN_SHEAR)
        if is_orthogonal and has_qform:
            sform_corners, qform_corners = (
                Grid(shape[::-1], form).corners_ras() for form in (sform, qform)
            )
            distance = np.abs(sform_corners - qform_corners).max()
            extent = np.ptp(sform_corners, axis=0).max()
            if distance > FORM_TOLERANCE_MM + FORM_RELATIVE_TOLERANCE * extent:
                raise create_geometry_error(path, f"sform and qform differ by {distance:.1f} mm")
        has_pixdim = (pixdim > 0).all() and (pixdim != 1).any()
        if is_orthogonal and has_pixdim and not np.allclose(spacing, pixdim, 0.01, 0.05):
            raise create_geometry_error(
                path, f"sform has the spacing {spacing.round(3)} and pixdim is {pixdim.round(3)}"
            )
    scale = MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1)
    affine: Array = np.diag([scale] * 3 + [1]) @ (sform if has_sform else qform) @ REVERSE_INDEX
    return affine


def _compute_qform(header: Header) -> Array:
    vector = header["quatern"].astype(float)
    real_squared = 1 - vector @ vector
    if -1e-3 < real_squared < 1e-7:
        vector, real_squared = vector / np.linalg.norm(vector), 0
    cross = np.cross(np.eye(3), vector)
    real = math.sqrt(real_squared) if real_squared >= 0 else math.nan
    rotation = np.eye(3) + 2 * real * cross + 2 * cross @ cross
    qfac, *spacing = header["pixdim"][:4].tolist()
    return make_affine(rotation * spacing * (1, 1, -1 if qfac < 0 else 1), header["qoffset"])
