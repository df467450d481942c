"""NIfTI header extensions, which ITK neither reads nor writes."""

import gzip
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from AbdoSegLib.imaging.nifti import NIFTI_1_HEADER_BYTES, open_nifti
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.storage.atomic_write import write_file_atomically

DIMENSIONS_OFFSET = 42
VOX_OFFSET_OFFSET = 108
ALIGNMENT_BYTES = 16
GZIP_WBITS = 31


def read_extensions(path: Path) -> list[bytes]:
    """Return the contents of each extension."""
    with open_nifti(path) as (header, file):
        if not any(file.read(4)[:1]):
            return []
        order, contents = header["byte_order"], file.read(header["vox_offset"] - file.tell())
    extensions, offset = [], 0
    while offset + 8 <= len(contents):
        (size,) = struct.unpack_from(f"{order}i", contents, offset)
        if size < 8:
            break
        extensions.append(contents[offset + 8 : offset + size].rstrip(b"\0"))
        offset += size
    return extensions


def write_nifti(volume: Volume, path: Path, extensions: Mapping[int, bytes]) -> None:
    """Write a label map with an extension for each code in `extensions`."""
    with write_file_atomically(path) as staged_path:
        _write_nifti(volume, staged_path, extensions)


def _write_nifti(volume: Volume, path: Path, extensions: Mapping[int, bytes]) -> None:
    # ITK encodes the geometry, in the header of a small volume at the same position.
    write_volume(volume.with_array(np.zeros((2, 2, 2), volume.array.dtype)), path)
    is_compressed = path.suffix.lower() == ".gz"
    contents = gzip.decompress(path.read_bytes()) if is_compressed else path.read_bytes()
    header = bytearray(contents[:NIFTI_1_HEADER_BYTES] + b"\1\0\0\0")
    for code, content in extensions.items():
        padded = content + bytes(-(len(content) + 8) % ALIGNMENT_BYTES)
        header += struct.pack("=2i", len(padded) + 8, code) + padded
    struct.pack_into("=3h", header, DIMENSIONS_OFFSET, *volume.array.shape[::-1])
    struct.pack_into("=f", header, VOX_OFFSET_OFFSET, len(header))

    parts = (memoryview(header), np.ascontiguousarray(volume.array).data)
    compressor = zlib.compressobj(1, wbits=GZIP_WBITS, strategy=zlib.Z_RLE)
    with path.open("wb") as file:
        file.writelines(map(compressor.compress, parts) if is_compressed else parts)
        file.write(compressor.flush() if is_compressed else b"")
