"""Operations on layers: label maps on one grid, with each label value in at most one of them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from AbdoSegLib.anatomy import Structure, StructureTable
from AbdoSegLib.imaging.volume import Array, compute_bounding_boxes


def relabel_array(label_map: Array, label_values: Mapping[int, int]) -> Array:
    """Map old label values to new ones in a uint8 copy. Unmapped values become 0."""
    max_value = 255 if label_map.dtype == np.uint8 else int(label_map.max(initial=0))
    lookup_table = np.zeros(max_value + 1, np.uint8)
    for old_value, new_value in label_values.items():
        lookup_table[old_value : old_value + 1] = new_value
    relabelled = np.empty(label_map.shape, np.uint8)
    # By plane, because `take` first widens all its indices to eight bytes.
    for plane, values in zip(relabelled, label_map, strict=True):
        plane[...] = lookup_table.take(values)
    return relabelled


def flatten_layers(layers: Sequence[Array], structures: StructureTable) -> Array:
    """Combine layers in one label map.

    In an overlap, `Structure.precedence` decides, and then the smaller segment wins. A further
    instance, such as a clone, never hides the first.
    """
    if len(layers) == 1:
        return layers[0]
    boxes = [compute_bounding_boxes(layer) for layer in layers]
    masks = {
        structure: (box, layer[box] == structure.id)
        for structure in structures
        for layer, layer_boxes in zip(layers, boxes, strict=True)
        if (box := layer_boxes.get(structure.id))
    }
    voxel_counts = {s.name: int(np.count_nonzero(mask)) for s, (_, mask) in masks.items()}

    def get_precedence(structure: Structure) -> tuple[int, int, bool]:
        voxel_count = max(voxel_counts[structure.name], voxel_counts.get(structure.type_name, 0))
        return structure.precedence, -voxel_count, not structure.instance_of

    flattened = np.zeros(layers[0].shape, np.uint8)
    for structure in sorted(masks, key=get_precedence):
        box, mask = masks[structure]
        flattened[box][mask] = structure.id
    return flattened


def convert_layers(
    layers: Sequence[Array], segments: Iterable[tuple[int, int, Structure]]
) -> list[Array]:
    """Relabel stored layers, given each segment's layer index, stored value and structure."""
    label_values: list[dict[int, int]] = [{} for _ in layers]
    for layer_index, stored_value, structure in segments:
        if stored_value > 0:
            label_values[layer_index].setdefault(stored_value, structure.id)
    return list(map(relabel_array, layers, label_values))
