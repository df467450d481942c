"""Overlapping segments as a flattened label map plus the sparse voxels that it hides.

A key identifies one voxel of one segment: `256 * flat_index + label_value`. Arrays of keys are
sorted and unique.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.imaging.volume import Array, Box, compute_bounding_box

NO_KEYS: Array = np.empty(0, np.int64)


def encode_keys(label_map: Array, mask: Array, box: Box, shape: tuple[int, ...]) -> Array:
    """Return the keys of the labelled voxels in `mask`. Both arrays cover `box` of `shape`."""
    selected = mask & (label_map != 0)
    indices = np.unravel_index(np.flatnonzero(selected), selected.shape)
    shifted = tuple(index + span.start for index, span in zip(indices, box, strict=True))
    keys: Array = 256 * np.ravel_multi_index(shifted, shape).astype(np.int64) + label_map[indices]
    return keys


def decode_keys(keys: Array, shape: tuple[int, ...]) -> tuple[tuple[Array, ...], Array]:
    """Return the voxel indices for each axis, and the label values."""
    return np.unravel_index(keys >> 8, shape), (keys & 255).astype(np.uint8)


def find_hidden_keys(
    layers: Sequence[Array], flattened: Array, box: Box, shape: tuple[int, ...]
) -> Array:
    """Return the voxels of `layers` that `flattened` hides. They all cover `box` of `shape`."""
    if len(layers) == 1:
        return NO_KEYS
    return np.sort(np.concatenate([encode_keys(v, v != flattened, box, shape) for v in layers]))


def restore_layers(flattened: Array, hidden_keys: Array) -> list[Array]:
    """Invert `find_hidden_keys`, with as few layers as a greedy graph colouring finds."""
    if not len(hidden_keys):
        return [flattened]
    indices, values = decode_keys(hidden_keys, flattened.shape)
    keys = np.union1d(hidden_keys, hidden_keys - values + flattened[indices])
    neighbors = defaultdict(set)
    offset = 1
    while (is_same_voxel := keys[offset:] >> 8 == keys[:-offset] >> 8).any():
        pairs = (256 * (keys[offset:] & 255) + (keys[:-offset] & 255))[is_same_voxel]
        for pair in np.unique(pairs).tolist():
            neighbors[pair >> 8].add(pair & 255)
        offset += 1
    layer_indices = np.zeros(256, np.uint8)
    for value in sorted(neighbors):
        layer_indices[value] = min(
            set(range(256)) - {int(layer_indices[v]) for v in neighbors[value]}
        )

    layers = [np.zeros(flattened.shape, np.uint8) for _ in range(layer_indices.max() + 1)]
    box = compute_bounding_box(flattened) or ()
    voxel_layers = layer_indices[flattened[box]]
    for index, layer in enumerate(layers):
        np.copyto(layer[box], flattened[box], where=voxel_layers == index)
        is_in_layer = layer_indices[values] == index
        layer[tuple(axis[is_in_layer] for axis in indices)] = values[is_in_layer]
    return layers


def create_precedence_table(structures: Iterable[Structure]) -> Array:
    """Return `Structure.precedence` for each label value."""
    table = np.zeros(256, np.uint8)
    for structure in structures:
        table[structure.id] = structure.precedence
    return table
