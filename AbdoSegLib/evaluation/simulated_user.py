"""Simulated strokes: one line on one slice through a structure's largest error."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box


@dataclass(frozen=True)
class StrokeSimulationConfig:
    """The stroke is in a slice across array `axis`, and spans `length_fraction` of the error."""

    axis: int = 0
    length_fraction: float = 0.8
    radius_mm: float = 0.0
    through_deepest: bool = False


def simulate_strokes(
    labels: Volume, reference: Array, label_value: int, config: StrokeSimulationConfig
) -> list[Stroke]:
    """Return a line through the largest error of `label_value`, split by `reference` value."""
    predicted, expected = labels.array == label_value, reference == label_value
    box = compute_bounding_box(predicted != expected)
    if box is None:
        return []
    errors = (
        _find_largest_component(predicted[box] & ~expected[box]),
        _find_largest_component(expected[box] & ~predicted[box]),
    )
    error = np.moveaxis(max(errors, key=np.count_nonzero), config.axis, 0)
    spacing = tuple(np.delete(labels.grid.spacing, config.axis).tolist())
    if config.through_deepest:
        sizes = [_compute_depth(plane, spacing).max() if plane.any() else 0 for plane in error]
    else:
        sizes = [np.count_nonzero(_find_largest_component(plane)) for plane in error]
    index = int(np.argmax(sizes))
    line = _draw_centerline(error[index], spacing, config)
    voxels = np.insert(np.argwhere(line), config.axis, index, axis=1) + [span.start for span in box]
    reference_values = reference[tuple(voxels.T)]
    return [
        Stroke(label, voxels[reference_values == label])
        for label in np.unique(reference_values).tolist()
    ]


def _find_largest_component(mask: Array) -> Array:
    components, count = ndimage.label(mask)
    return components == np.bincount(components[mask], minlength=1).argmax() if count else mask


def _compute_depth(mask: Array, spacing: tuple[float, ...]) -> Array:
    depth: Array = ndimage.distance_transform_edt(np.pad(mask, 1), spacing)[1:-1, 1:-1]
    return depth


def _draw_centerline(
    error: Array, spacing: tuple[float, ...], config: StrokeSimulationConfig
) -> Array:
    """Return a mask of the middle part of the longest centred path through a component."""
    depth = _compute_depth(error, spacing)
    end = np.unravel_index(depth.argmax(), depth.shape)
    components, _ = ndimage.label(error)
    component = (
        components == components[end] if config.through_deepest else _find_largest_component(error)
    )
    end = np.unravel_index((depth * component).argmax(), depth.shape)
    for _ in range(2):
        start = end
        lengths, _ = MCP_Geometric(np.where(component, 1.0, -1), sampling=spacing).find_costs(
            [start]
        )
        end = np.unravel_index(np.where(component, lengths, -1).argmax(), depth.shape)
    centered_search = MCP_Geometric(
        np.where(component, 1 / (depth**2 + 1e-3), -1), sampling=spacing
    )
    centered_search.find_costs([start], [end])
    path = np.array(centered_search.traceback(end))
    trim_count = int(len(path) * (1 - config.length_fraction) / 2)
    line = np.zeros_like(component)
    line[tuple(path[trim_count : len(path) - trim_count].T)] = True
    return np.asarray(
        component & (ndimage.distance_transform_edt(~line, spacing) <= config.radius_mm)
    )
