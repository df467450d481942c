"""Degraded labels to plan on, and the scoring of plans against complete labels."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import PANCREAS, PORTAL_VEIN, Role
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box, pad_box
from AbdoSegLib.navigation.centerline import MAX_DETOUR_MM
from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.obstacle_map import MAX_CLEARANCE_MM
from AbdoSegLib.navigation.route import Route

CLIP_RANGE_HU = (-125, 275)
OVERSTATEMENT_MM = 3
# Positions along the pancreas from right to left, as fractions of its width.
TARGET_FRACTIONS = {"head": (0.0, 0.3), "body": (0.4, 0.65), "tail": (0.75, 1.0)}
RELABELLED_LENGTH_MM = 40.0
VESSEL_VALUES = (PORTAL_VEIN.id, anatomy.OTHER_ARTERY.id)
OBSTACLE_VALUES = [s.id for s in anatomy.KNOWN_STRUCTURES if s.role is Role.OBSTACLE]
WITHHELD_VALUES = {
    "all labels": (),
    "no vessels": VESSEL_VALUES,
    "no spleen or kidneys": (anatomy.SPLEEN.id, anatomy.KIDNEY_LEFT.id, anatomy.KIDNEY_RIGHT.id),
}
RELABELLED = "vein as pancreas"
CONDITIONS = (*WITHHELD_VALUES, RELABELLED)


def find_targets(labels: Volume) -> dict[str, Array]:
    """Return the deepest point of the head, body and tail of the pancreas."""
    box = compute_bounding_box(labels.array == PANCREAS.id)
    assert box is not None
    part = labels.crop_to_box(pad_box(box, 1, labels.array.shape))
    mask = part.array == PANCREAS.id
    depths_mm = ndimage.distance_transform_edt(mask, part.grid.spacing)[mask]
    points_ras = part.grid.to_ras(np.argwhere(mask))
    fractions = (points_ras[:, 0].max() - points_ras[:, 0]) / np.ptp(points_ras[:, 0])
    return {
        name: points_ras[(depths_mm * (fractions >= low) * (fractions <= high)).argmax()]
        for name, (low, high) in TARGET_FRACTIONS.items()
    }


def degrade_labels(labels: Volume, condition: str, target_ras: Array | None = None) -> Volume:
    """`condition` is a key of `WITHHELD_VALUES`, or `RELABELLED` for the vein at `target_ras`."""
    lookup_table = np.arange(256, dtype=np.uint8)
    lookup_table[[*WITHHELD_VALUES.get(condition, ()), 254, 255]] = 0
    label_map = lookup_table[labels.array]
    if condition == RELABELLED and len(voxels := np.argwhere(label_map == PORTAL_VEIN.id)):
        points_ras = labels.grid.to_ras(voxels)
        center_ras = points_ras[np.linalg.norm(points_ras - target_ras, axis=1).argmin()]
        is_near = np.linalg.norm(points_ras - center_ras, axis=1) <= RELABELLED_LENGTH_MM / 2
        label_map[tuple(voxels[is_near].T)] = PANCREAS.id
    return labels.with_array(label_map)


def widen_vein(labels: Volume) -> Volume:
    """Grow the vein by one voxel in the slice plane, as a generous outline would."""
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    mask = ndimage.binary_dilation(labels.array == PORTAL_VEIN.id, in_plane)
    mask &= np.isin(labels.array, (0, PANCREAS.id, 254, 255))
    return labels.with_array(np.where(mask, np.uint8(PORTAL_VEIN.id), labels.array))


def measure_route_coverage(route: Route) -> float:
    """Return the fraction of `route` in the gut, or in a bridge that joins gut to gut."""
    is_covered = route.organ_ids > 0
    for first, last in route.bridges:
        length_mm = route.distances_mm[last] - route.distances_mm[first]
        if first > 0 and last < len(is_covered) - 1 and length_mm <= MAX_DETOUR_MM:
            is_covered[first : last + 1] = True
    return float(is_covered.mean())


class ReferenceObstacles:
    """The obstacles of a complete label map. Distances are to voxel centres."""

    def __init__(self, labels: Volume) -> None:
        self.mask = labels.with_array(np.isin(labels.array, OBSTACLE_VALUES))
        boundary = self.mask.array & ~ndimage.binary_erosion(self.mask.array)
        self.tree = spatial.KDTree(labels.grid.to_ras(np.argwhere(boundary)))

    def measure_path(self, path: NeedlePath) -> tuple[bool, float]:
        """Return whether `path` enters an obstacle, and its clearance in millimetres."""
        points_ras = np.linspace(path.entry_ras, path.target_ras, 5 * path.length_mm + 2)
        if self.mask.sample_nearest(points_ras).any():
            return True, 0.0
        return False, min(float(self.tree.query(points_ras)[0].min()), MAX_CLEARANCE_MM)


@dataclass
class Scores:
    """`errors_mm` has the stated minus the reference clearance of each path."""

    target_count: int = 0
    served_count: int = 0
    collision_count: int = 0
    errors_mm: list[float] = field(default_factory=list)

    def add_paths(self, paths: tuple[NeedlePath, ...], reference: ReferenceObstacles) -> None:
        self.target_count += 1
        self.served_count += bool(paths)
        for path in paths:
            collides, clearance_mm = reference.measure_path(path)
            self.collision_count += collides
            self.errors_mm.append(path.clearance_mm - clearance_mm)

    @property
    def overstated_count(self) -> int:
        return sum(error_mm > OVERSTATEMENT_MM for error_mm in self.errors_mm)

    def format_cells(self) -> str:
        return (
            f"{self.served_count} of {self.target_count} | {len(self.errors_mm)} | "
            f"{self.collision_count} | {self.overstated_count} | "
            f"{np.median(self.errors_mm or [0]):.1f}"
        )
