"""An atlas and its `.npz` file, which holds keypoints and label maps but no scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib.anatomy import (
    PAPER_STRUCTURES,
    StructureTable,
    deserialize_structures,
    serialize_structures,
)
from AbdoSegLib.imaging.limits import compute_intensity_range
from AbdoSegLib.imaging.resampling import resample_windowed
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.methods.atlas.keypoints import LEVEL_STEPS, Keypoints
from AbdoSegLib.methods.protocol import BodyRegion
from AbdoSegLib.storage.archives import open_archive, write_archive
from AbdoSegLib.storage.formats import FileFormat

# Classes are these three regions, and then the structures in the table's order.
BACKGROUND, ENVELOPE, CAVITY, FIRST_ORGAN = range(4)
# The class of voxels outside a subject's scan.
OUTSIDE_SCAN = 255
BIN_COUNT = 48
DESCRIPTOR_SCALE = 127


@dataclass(frozen=True, eq=False)
class AtlasSubject:
    """One labelled scan: a class for each voxel, and the keypoints of each level."""

    classes: Array
    keypoints: tuple[Keypoints, ...]


@dataclass(frozen=True)
class Sampling:
    """Without a `window_hu`, intensities are arbitrary and each scan is scaled by its own."""

    voxel_mm: float
    window_hu: tuple[float, float] | None

    def sample(self, scan: Volume, grid: Grid) -> Array:
        """Resample `scan` to `grid`, with intensities scaled to 0..1."""
        low, high = self.window_hu or compute_intensity_range(scan)
        scaled: Array = (resample_windowed(scan, grid, (low, high)) - low) / (high - low)
        return scaled.clip(0, 1)


@dataclass(frozen=True, eq=False)
class Atlas:
    """`histograms` has each class's intensity distribution, and `adjacency` the class contacts."""

    name: str
    body_region: BodyRegion
    structures: StructureTable
    sampling: Sampling
    projections: Array
    histograms: Array
    adjacency: Array
    subjects: tuple[AtlasSubject, ...]


def compute_intensity_bins(image: Array) -> Array:
    bins: Array = np.minimum(image * BIN_COUNT, BIN_COUNT - 1).astype(np.uint8)
    return bins


def save_atlas(atlas: Atlas, path: Path) -> None:
    description = {
        "name": atlas.name,
        "body_region": atlas.body_region,
        "structures": serialize_structures(atlas.structures),
        "sampling": {"voxel_mm": atlas.sampling.voxel_mm, "window_hu": atlas.sampling.window_hu},
        "members": len(atlas.subjects),
    }
    arrays = {
        "projections": atlas.projections,
        "histograms": atlas.histograms,
        "adjacency": atlas.adjacency,
    }
    for index, subject in enumerate(atlas.subjects):
        arrays[f"classes_{index}"] = subject.classes
        for level, keypoints in enumerate(subject.keypoints):
            scaled = np.rint(keypoints.descriptors * DESCRIPTOR_SCALE)
            arrays[f"positions_{index}_{level}"] = keypoints.positions.astype(np.float32)
            arrays[f"descriptors_{index}_{level}"] = scaled.astype(np.int8)
    write_archive(path, ATLAS_FORMAT, description, arrays)


def load_atlas(path: Path) -> Atlas:
    with open_archive(Path(path), ATLAS_FORMAT, f"The atlas {path}") as (description, arrays):
        window = description["sampling"]["window_hu"]
        return Atlas(
            description["name"],
            BodyRegion(description["body_region"]),
            deserialize_structures(description["structures"]),
            Sampling(description["sampling"]["voxel_mm"], window and tuple(window)),
            arrays["projections"],
            arrays["histograms"],
            arrays["adjacency"],
            tuple(_read_subject(arrays, index) for index in range(description["members"])),
        )


def _migrate_from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Infer `body_region`: a CT atlas with the eight main abdominal organs is of the abdomen."""
    names = {entry["name"] for entry in description["structures"]}
    is_ct = description["sampling"]["window_hu"] is not None
    is_abdomen = is_ct and names >= {structure.name for structure in PAPER_STRUCTURES}
    return description | {"body_region": BodyRegion.ABDOMEN if is_abdomen else BodyRegion.OTHER}


ATLAS_FORMAT = FileFormat(
    "atlas", "give a file that `abdoseg atlas build` wrote", (_migrate_from_version_1,)
)


def _read_subject(arrays: dict[str, Any], index: int) -> AtlasSubject:
    keypoints = tuple(
        Keypoints(
            arrays[f"positions_{index}_{level}"],
            arrays[f"descriptors_{index}_{level}"].astype(np.float32) / DESCRIPTOR_SCALE,
        )
        for level in range(len(LEVEL_STEPS))
    )
    return AtlasSubject(arrays[f"classes_{index}"], keypoints)
