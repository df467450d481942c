"""The volume and quality flags of each structure."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import Structure, StructureTable
from AbdoSegLib.imaging.volume import Volume, get_boundary_voxels, pad_box
from AbdoSegLib.quality.components import (
    MIN_FRAGMENT_ML,
    ConnectedComponent,
    find_connected_components,
)


@dataclass(frozen=True)
class StructureStatistics:
    """`pieces` is the count of connected components. `remarks` are the flags as text."""

    structure: Structure
    volume_ml: float
    pieces: int
    cut_by_scan: bool
    cut_by_crop: bool
    uncertain: bool

    @property
    def absent(self) -> bool:
        return self.pieces == 0 and not self.cut_by_crop

    @property
    def volume_text(self) -> str:
        return f"{self.volume_ml:.{1 if self.volume_ml < 10 else 0}f} ml" if self.pieces else ""

    @property
    def remarks(self) -> list[str]:
        conditions = {
            "absent": self.absent,
            "cut by the crop" if self.pieces else "outside the crop": self.cut_by_crop,
            "cut by the scan": self.cut_by_scan,
            f"in {self.pieces} pieces": self.pieces > 1,
            "uncertain": self.uncertain,
        }
        return [remark for remark, applies in conditions.items() if applies]


def compute_structure_statistics(
    labels: Volume, structures: StructureTable, cut_by_crop: set[int], uncertain: set[int]
) -> tuple[StructureStatistics, ...]:
    faces = get_boundary_voxels(labels.array)
    at_scan_edge = set(np.unique(faces[faces > 0]).tolist())
    components = find_connected_components(labels, structures)
    volumes_ml = {
        s: sum(component.volume_ml for component in group) for s, group in components.items()
    }

    def count_components(structure: Structure) -> int:
        """Branches that join a larger vessel, as arteries do the aorta, are one component."""
        trunk_values = [
            other.id
            for other in structures
            if other.is_vessel
            and other.category is structure.category
            and volumes_ml[other] > volumes_ml[structure]
        ]
        # A traced vessel leaves specks of its host organ, which are no reason to review it.
        sizeable = [item for item in components[structure] if item.volume_ml >= MIN_FRAGMENT_ML]
        structure_components = sizeable or components[structure][:1]
        if not trunk_values or len(structure_components) < 2:
            return len(structure_components)
        return len(structure_components) - max(
            sum(_is_adjacent_to(component, trunk_values) for component in structure_components) - 1,
            0,
        )

    return tuple(
        StructureStatistics(
            structure,
            volumes_ml[structure],
            count_components(structure),
            structure.id in at_scan_edge,
            structure.id in cut_by_crop,
            structure.id in uncertain,
        )
        for structure in structures
    )


def _is_adjacent_to(component: ConnectedComponent, label_values: list[int]) -> bool:
    box = pad_box(component.box, 1, component.labels.array.shape)
    neighborhood = ndimage.maximum_filter(component.get_mask(box), 3)
    return bool(np.isin(component.labels.array[box][neighborhood], label_values).any())
