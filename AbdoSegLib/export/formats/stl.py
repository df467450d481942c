"""Binary STL in LPS millimetres."""

import re
import unicodedata
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from AbdoSegLib.imaging.volume import RAS_TO_LPS
from AbdoSegLib.surfaces.mesh import Mesh

HEADER_BYTES = 80
# Up to 0.2.0, a header did not record the file's name.
UNNAMED_HEADER = b"AbdoSeg surface in millimetres. SPACE=LPS".ljust(HEADER_BYTES)
UNNAMED_PLAN_MODEL_PATTERN = r"route|(bridge|needle)_\d+"
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def write_stl(mesh: Mesh, path: Path) -> None:
    lps = mesh.transform(RAS_TO_LPS)
    vectors = lps.compute_area_vectors()
    facets = np.zeros(len(vectors), FACET)
    facets["normal"] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    facets["corners"] = lps.points[lps.triangles]
    path.write_bytes(create_header(path) + len(facets).to_bytes(4, "little") + facets.tobytes())


def create_header(path: Path) -> bytes:
    """The checksum of the name tells our file from a user's copy of it. Slicer reads SPACE=."""
    name_checksum = zlib.crc32(unicodedata.normalize("NFC", path.name).encode(errors="replace"))
    return (b"AbdoSeg surface %08x in millimetres. SPACE=LPS" % name_checksum).ljust(HEADER_BYTES)


def list_exported_files(directory: Path, structure_names: Collection[str]) -> list[Path]:
    """Return the STL files that we wrote under their present names.

    A file from 0.2.0 counts if it is named after one of `structure_names` or a plan's model.
    """
    paths = []
    for path in sorted(filter(Path.is_file, directory.glob("*.stl"))):
        with suppress(PermissionError), path.open("rb") as file:
            header = file.read(HEADER_BYTES)
            has_our_name = path.stem in structure_names or re.fullmatch(
                UNNAMED_PLAN_MODEL_PATTERN, path.stem
            )
            if header == create_header(path) or (header == UNNAMED_HEADER and has_our_name):
                paths.append(path)
    return paths
