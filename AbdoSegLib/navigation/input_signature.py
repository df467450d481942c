"""A plan's record of its inputs, by which every interface tells whether it is stale."""

import hashlib
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from AbdoSegLib.anatomy import REGISTRY
from AbdoSegLib.imaging.volume import Array, Box, Volume, compute_bounding_boxes, compute_box_union
from AbdoSegLib.segmentation import Segmentation

# Increase this when the planner no longer offers paths that it used to.
PLANNER_VERSION = 2
POSITION_TOLERANCE_MM = 0.1
OTHER_PLANNER = "it was made by another version of the planner"
LABELS_CHANGED = "the labels have changed"


@dataclass(frozen=True, eq=False)
class InputSignature:
    """Equal for the same segments at the same position, however a file stores them.

    `labels_hash` covers each segment's mask, type, role and category, but not its display name,
    colour or label value. `corners_ras` (8, 3) are the corners of the labels' bounding box, and
    `scan_checksum` sums the CT in that box; it is None if the CT was not available.
    """

    labels_hash: str
    corners_ras: Array
    scan_checksum: int | None
    planner_version: int = PLANNER_VERSION

    @classmethod
    def from_inputs(
        cls,
        segmentation: Segmentation,
        scan: Volume | None,
        layer_boxes: list[dict[int, Box]] | None = None,
    ) -> "InputSignature":
        """`layer_boxes` is the result of `compute_layer_boxes`, if it is known."""
        layer_boxes = layer_boxes or compute_layer_boxes(segmentation)
        all_boxes = [box for boxes in layer_boxes for box in boxes.values()]
        if not all_boxes:
            return cls("", np.zeros((8, 3)), None)
        outer_box = compute_box_union(*all_boxes)
        outer_grid = _reorient_to_ras(segmentation.labels.crop_to_box(outer_box)).grid

        structures, digests = {s.id: s for s in segmentation.structures}, []
        for layer, boxes in zip(segmentation.layers, layer_boxes, strict=True):
            for label_value in boxes.keys() & structures.keys():
                structure, part = structures[label_value], layer.crop_to_box(boxes[label_value])
                mask = _reorient_to_ras(part.with_array(part.array == label_value))
                offset = np.rint(outer_grid.to_index(mask.affine[:3, 3])).astype(int).tolist()
                type_name = structure.type_name if structure.type_name in REGISTRY else ""
                header = f"{type_name} {structure.role} {structure.category} {offset}"
                digest = hashlib.sha256(f"{header} {mask.array.shape}".encode())
                digest.update(np.packbits(np.ascontiguousarray(mask.array)).tobytes())
                digests.append(digest.digest())
        labels_hash = hashlib.sha256(b"".join(sorted(digests))).hexdigest()
        checksum = None if scan is None else int(scan.array[outer_box].sum(dtype=np.int64))
        return cls(labels_hash, outer_grid.corners_ras(), checksum)

    def find_difference(self, segmentation: Segmentation, scan: Volume | None) -> str | None:
        """Return how these inputs differ from the recorded ones, or None if they do not."""
        if self.planner_version != PLANNER_VERSION:
            return OTHER_PLANNER
        current = self.from_inputs(segmentation, scan)
        if current.labels_hash != self.labels_hash:
            return LABELS_CHANGED
        if self.corners_ras.shape != (8, 3) or not np.allclose(
            current.corners_ras, self.corners_ras, rtol=0, atol=POSITION_TOLERANCE_MM
        ):
            return "the labels have moved"
        if scan is not None and current.scan_checksum != self.scan_checksum:
            return "the CT has changed"
        return None


def compute_layer_boxes(segmentation: Segmentation) -> list[dict[int, Box]]:
    """Return the bounding box of each label value in each layer."""
    return [compute_bounding_boxes(layer.array) for layer in segmentation.layers]


def _reorient_to_ras(volume: Volume) -> Volume:
    """Return a view whose axes increase superiorly, anteriorly and to the right."""
    directions = volume.affine[:3, :3] / volume.grid.spacing
    order = max(permutations(range(3)), key=lambda axes: np.abs(directions[(2, 1, 0), axes]).sum())
    array, affine = volume.array.transpose(order), volume.affine[:, [*order, 3]]
    for axis in range(3):
        if affine[2 - axis, axis] < 0:
            array = np.flip(array, axis)
            affine[:, 3] += (array.shape[axis] - 1) * affine[:, axis]
            affine[:, axis] *= -1
    return Volume(array, affine)
