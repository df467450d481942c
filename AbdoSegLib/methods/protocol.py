"""The interface of a segmentation method."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.quality.provenance import Provenance


class BodyRegion(StrEnum):
    """What a method was built for. `ABDOMEN` enables the localizer and the mirror check."""

    ABDOMEN = "abdomen"
    OTHER = "other"


@dataclass(frozen=True)
class Prediction:
    """`labels` is on the part of the scan's grid around the region.

    `confidence` runs from 0, for no abdomen at all, to 1. `uncertain` has the label values of
    structures whose presence or absence is uncertain.
    """

    labels: Volume
    probabilities: Probabilities
    confidence: float
    uncertain: frozenset[int] = frozenset()


class Method(Protocol):
    """Every `region` is axis-aligned."""

    warnings: list[str]

    @property
    def structures(self) -> StructureTable: ...

    @property
    def provenance(self) -> Provenance: ...

    @property
    def needs_abdominal_ct(self) -> bool:
        """False for a custom atlas of another body region or modality."""

    def predict(self, scan: Volume, region: RegionOfInterest) -> Prediction: ...

    def compute_confidence(self, scan: Volume, region: RegionOfInterest) -> float: ...
