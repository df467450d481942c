"""The result of segmenting one scan."""

from dataclasses import dataclass, field

import numpy as np

from AbdoSegLib.anatomy import PANCREAS, REGISTRY, Structure
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.quality.provenance import Provenance
from AbdoSegLib.quality.statistics import StructureStatistics
from AbdoSegLib.quality.uncertainty import UncertaintyPeak
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata
from AbdoSegLib.surfaces.extraction import Surfaces
from AbdoSegLib.surfaces.mesh import Mesh


@dataclass(frozen=True)
class SegmentationResult:
    """`labels` is on the scan's grid."""

    labels: Volume
    surfaces: Surfaces
    findings: tuple[StructureStatistics, ...]
    crop: RegionOfInterest
    crop_is_automatic: bool
    provenance: Provenance
    warnings: tuple[str, ...]
    probabilities: Probabilities
    uncertain_spots: tuple[UncertaintyPeak, ...]
    unenhanced: bool = False
    patient_rotation: Array = field(default_factory=lambda: np.eye(3))

    @property
    def meshes(self) -> dict[Structure, Mesh]:
        """One for each structure that was found."""
        meshes = self.surfaces.meshes
        return {
            f.structure: meshes[f.structure.id] for f in self.findings if f.structure.id in meshes
        }

    @property
    def segmentation(self) -> Segmentation:
        """With the registry's label values, which a site's model need not use."""
        stored = self.stored_segmentation
        is_standard = all(REGISTRY.get(e.structure.name) == e.structure for e in self.findings)
        return stored if is_standard else stored.standardize()

    @property
    def stored_segmentation(self) -> Segmentation:
        """With the method's label values, as in `labels` and in the files of the result."""
        return Segmentation(self.labels, tuple(self.meshes), self.metadata)

    @property
    def metadata(self) -> SegmentationMetadata:
        return SegmentationMetadata(
            provenance=self.provenance,
            warnings=self.warnings,
            predicted_structures=tuple(entry.structure for entry in self.findings),
            cut_by_crop=frozenset(e.structure.id for e in self.findings if e.cut_by_crop),
            uncertain=frozenset(e.structure.id for e in self.findings if e.uncertain),
            unenhanced=self.unenhanced,
            uncertainty_peaks=self.uncertain_spots,
            probabilities=self.probabilities,
            crop=self.crop,
            crop_is_automatic=self.crop_is_automatic,
            patient_rotation=self.patient_rotation,
        )

    @property
    def focus_ras(self) -> Array:
        """The point at which slice views should intersect: in the pancreas, if there is one."""
        meshes = {structure.name: mesh for structure, mesh in self.meshes.items()}
        mesh = meshes.get(PANCREAS.name) or next(iter(meshes.values()))
        center_ras: Array = np.median(mesh.points, axis=0)
        return center_ras
