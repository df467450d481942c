"""The stored form of a segmentation's metadata, in label files and in Slicer scenes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from AbdoSegLib.anatomy import (
    REGISTRY,
    StructureTable,
    create_custom_structure,
    deserialize_structures,
    serialize_structures,
)
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, transform_points
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.quality.uncertainty import UncertaintyPeak
from AbdoSegLib.segmentation.overlaps import NO_KEYS
from AbdoSegLib.storage.archives import encode_archive, open_archive
from AbdoSegLib.storage.formats import FileFormat

RAS_FRAME = np.eye(4)


@dataclass(frozen=True, eq=False)
class Record:
    """`checksum` identifies the voxels of the file that holds the record.

    `hidden_keys` are the overlaps that a file without layers would lose.
    """

    metadata: SegmentationMetadata
    structures: StructureTable = ()
    checksum: int | None = None
    hidden_keys: Array = field(default_factory=lambda: NO_KEYS)


def serialize_record(record: Record, frame_to_ras: Array = RAS_FRAME) -> str:
    """Positions are stored in the given frame. A scene uses the scan's, which may move."""
    metadata, to_frame = record.metadata, np.linalg.inv(frame_to_ras)
    provenance, crop = metadata.provenance, metadata.crop
    description = {
        "structures": serialize_structures(record.structures),
        "checksum": record.checksum,
        "provenance": provenance and serialize_provenance(provenance),
        "warnings": metadata.warnings,
        "predicted_structures": serialize_structures(metadata.predicted_structures),
        "cut_by_crop": sorted(metadata.cut_by_crop),
        "uncertain": sorted(metadata.uncertain),
        "unenhanced": bool(metadata.unenhanced),
        "edited": metadata.edited,
        "uncertainty_peaks": [
            {
                "id": peak.structure_id,
                "position": transform_points(to_frame, peak.position_ras).tolist(),
                "uncertainty": peak.uncertainty,
            }
            for peak in metadata.uncertainty_peaks
        ],
        "probabilities": list(metadata.probabilities),
        "crop": crop
        and {
            "automatic": metadata.crop_is_automatic,
            "center": transform_points(to_frame, crop.center_ras).tolist(),
            "size_mm": crop.size_mm.tolist(),
            "axes": (to_frame[:3, :3] @ crop.axes).T.tolist(),
        },
        "patient_axes": (to_frame[:3, :3] @ metadata.patient_rotation).T.tolist(),
    }
    # The differences compress far better than the keys.
    arrays = {"hidden_key_differences": np.diff(record.hidden_keys, prepend=0)}
    for value, volume in metadata.probabilities.items():
        arrays[f"values_{value}"] = volume.array
        arrays[f"affine_{value}"] = to_frame @ volume.affine
    return encode_archive(RECORD_FORMAT, description, arrays)


def serialize_provenance(provenance: Provenance) -> dict[str, Any]:
    return {
        "method": provenance.method,
        "model": provenance.model,
        "device": provenance.device,
        "monte_carlo_samples": provenance.monte_carlo_samples,
    }


def parse_record(text: str, source_name: str, frame_to_ras: Array = RAS_FRAME) -> Record:
    with open_archive(text, RECORD_FORMAT, f"The metadata of {source_name}") as contents:
        description, arrays = contents
        return Record(
            _parse_metadata(description, arrays, frame_to_ras),
            deserialize_structures(description["structures"]),
            description["checksum"],
            np.cumsum(arrays.get("hidden_key_differences", NO_KEYS)),
        )


def _parse_metadata(
    description: Mapping[str, Any], arrays: Mapping[str, Array], frame_to_ras: Array
) -> SegmentationMetadata:
    def parse_axes(rows: list[list[float]]) -> Array:
        axes = frame_to_ras[:3, :3] @ np.transpose(rows)
        return np.asarray(axes / np.linalg.norm(axes, axis=0))

    provenance, crop = description["provenance"], description["crop"]
    return SegmentationMetadata(
        provenance=provenance
        and Provenance(
            *(provenance[key] for key in ("method", "model", "device", "monte_carlo_samples"))
        ),
        warnings=tuple(description["warnings"]),
        predicted_structures=deserialize_structures(description["predicted_structures"]),
        cut_by_crop=frozenset(description["cut_by_crop"]),
        uncertain=frozenset(description["uncertain"]),
        unenhanced=description["unenhanced"],
        edited=description["edited"],
        uncertainty_peaks=tuple(
            UncertaintyPeak(
                peak["id"], transform_points(frame_to_ras, peak["position"]), peak["uncertainty"]
            )
            for peak in description["uncertainty_peaks"]
        ),
        probabilities={
            value: Volume(arrays[f"values_{value}"], frame_to_ras @ arrays[f"affine_{value}"])
            for value in description["probabilities"]
        },
        crop=crop
        and RegionOfInterest(
            transform_points(frame_to_ras, crop["center"]),
            np.array(crop["size_mm"]),
            parse_axes(crop["axes"]),
        ),
        crop_is_automatic=bool(crop and crop["automatic"]),
        patient_rotation=parse_axes(axes) if (axes := description["patient_axes"]) else np.eye(3),
    )


def _migrate_from_version_1(description: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 was a scene's `AbdoSeg.Review`. It had no provenance, warnings or crop."""
    predicted_structures = []
    for value, name in description["sought"]:
        template = REGISTRY.get(name) or create_custom_structure(value, name)
        entry = {"id": value, "name": name, "title": template.display_name, "color": template.color}
        predicted_structures.append(entry)
    peaks = description["spots"]
    return {
        "structures": [],
        "checksum": None,
        "provenance": None,
        "warnings": [],
        "predicted_structures": predicted_structures,
        "cut_by_crop": description["cut_by_crop"],
        # Format 1 flagged a structure by its highest peak.
        "uncertain": [value for value, _, uncertainty in peaks if uncertainty >= 0.5],
        "unenhanced": False,
        "edited": False,
        "uncertainty_peaks": [
            dict(zip(("id", "position", "uncertainty"), peak, strict=True)) for peak in peaks
        ],
        "probabilities": description["probabilities"],
        "crop": None,
        "patient_axes": None,
    }


RECORD_FORMAT = FileFormat("metadata", "segment the scan again", (_migrate_from_version_1,))
