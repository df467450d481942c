"""The facts about a segmentation that its label map does not hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from AbdoSegLib.anatomy import REGISTRY, Structure, StructureTable
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.quality.uncertainty import UncertaintyPeak

# A stroke within this distance of an uncertainty peak resolves it.
RESOLVED_RADIUS_MM = 15


@dataclass(frozen=True, eq=False)
class SegmentationMetadata:
    """The defaults describe imported labels. Integers are label values of the segmentation.

    `predicted_structures` are those that the method searched for, the absent ones included.
    `edited` is set once the labels differ from the method's. The columns of `patient_rotation`
    are the patient's right, anterior and superior directions in RAS.
    """

    provenance: Provenance | None = None
    warnings: tuple[str, ...] = ()
    predicted_structures: StructureTable = ()
    cut_by_crop: frozenset[int] = frozenset()
    uncertain: frozenset[int] = frozenset()
    unenhanced: bool = False
    edited: bool = False
    uncertainty_peaks: tuple[UncertaintyPeak, ...] = ()
    probabilities: Probabilities = field(default_factory=dict)
    crop: RegionOfInterest | None = None
    crop_is_automatic: bool = False
    patient_rotation: Array = field(default_factory=lambda: np.eye(3))

    def add_warnings(self, warnings: Iterable[str]) -> "SegmentationMetadata":
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    def apply_edits(self, grid: Grid, strokes: Iterable[Array]) -> "SegmentationMetadata":
        """Mark the labels as edited, and drop the peaks that the strokes' voxels resolve.

        An organ whose last peak is resolved is no longer `uncertain`. A vessel stays so, since
        the cause may be the contrast phase.
        """
        points_ras = grid.to_ras(np.concatenate([np.empty((0, 3)), *strokes]))
        peaks = tuple(
            peak
            for peak in self.uncertainty_peaks
            if (np.linalg.norm(points_ras - peak.position_ras, axis=1) >= RESOLVED_RADIUS_MM).all()
        )
        resolved = {peak.structure_id for peak in self.uncertainty_peaks}
        resolved -= {peak.structure_id for peak in peaks}
        resolved -= {structure.id for structure in self.predicted_structures if structure.is_vessel}
        uncertain = self.uncertain - resolved
        return replace(self, edited=True, uncertainty_peaks=peaks, uncertain=uncertain)

    def match_segments(self, segments: Mapping[str, Structure]) -> "SegmentationMetadata":
        """Adopt the label values of `segments`, whose keys are the names that were stored.

        A custom structure that has no segment is dropped.
        """
        matches = {
            structure.id: match
            for structure in self.predicted_structures
            if (match := REGISTRY.get(structure.name) or segments.get(structure.name))
        }
        label_values = {value: structure.id for value, structure in matches.items()}

        def map_values(values: frozenset[int]) -> frozenset[int]:
            return frozenset(label_values[value] for value in values if value in label_values)

        return replace(
            self,
            predicted_structures=tuple(matches.values()),
            cut_by_crop=map_values(self.cut_by_crop),
            uncertain=map_values(self.uncertain),
            uncertainty_peaks=tuple(
                replace(peak, structure_id=label_values[peak.structure_id])
                for peak in self.uncertainty_peaks
                if peak.structure_id in label_values
            ),
            probabilities={
                label_values[value]: volume
                for value, volume in self.probabilities.items()
                if value in label_values
            },
        )
