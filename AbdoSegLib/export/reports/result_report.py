"""The contents of `report.json`. It names no file and no patient."""

from collections.abc import Iterable, Mapping
from typing import Any

from AbdoSegLib import NOTICE, __version__
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.quality.statistics import StructureStatistics
from AbdoSegLib.segmentation import SegmentationMetadata
from AbdoSegLib.segmentation.record import serialize_provenance
from AbdoSegLib.storage.formats import FileFormat

REPORT_FORMAT = FileFormat("report", "segment the scan again")
IMPORTED = Provenance("imported", "", "", 0)


def build_report(
    metadata: SegmentationMetadata,
    statistics: Iterable[StructureStatistics],
    timings_s: Mapping[str, float],
) -> dict[str, Any]:
    crop = metadata.crop
    return {
        "format_version": REPORT_FORMAT.version,
        "abdoseg_version": __version__,
        "notice": NOTICE,
        **serialize_provenance(metadata.provenance or IMPORTED),
        "edited": metadata.edited,
        "unenhanced": bool(metadata.unenhanced),
        "warnings": list(metadata.warnings),
        "structures": {
            entry.structure.name: {
                "id": entry.structure.id,
                "volume_ml": round(entry.volume_ml, 1),
                "pieces": entry.pieces,
                "absent": entry.absent,
                "cut_by_crop": entry.cut_by_crop,
                "cut_by_scan": entry.cut_by_scan,
                "uncertain": entry.uncertain,
            }
            for entry in statistics
        },
        "crop": crop
        and {
            "automatic": metadata.crop_is_automatic,
            "center_ras": crop.center_ras.round(2).tolist(),
            "size_mm": crop.size_mm.round(2).tolist(),
            "axes_ras": crop.axes.T.round(6).tolist(),
        },
        "patient_axes_ras": metadata.patient_rotation.T.round(6).tolist(),
        "timings_s": {step: round(seconds, 3) for step, seconds in timings_s.items()},
    }
