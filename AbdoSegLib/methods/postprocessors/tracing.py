"""Extending a method's vessels along bright tubes, and joining their components.

Each voxel has an evidence from 0 to 1 that it is a vessel's lumen, and a path cost per millimetre
that falls from about 12 to 0.1 as the evidence rises.
"""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Category
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.methods.postprocessors.geodesics import (
    FACE_OFFSETS,
    PathForest,
    VoxelGraph,
    flatten_offsets,
)
from AbdoSegLib.methods.postprocessors.tubularity import compute_tubularity
from AbdoSegLib.methods.postprocessors.vessel_region import SPACING_MM, Vessel, VesselRegion

# Darker voxels are clipped, so that a tube in fat has about the contrast of one in soft tissue.
MIN_HU = -20
SMOOTHING_VOXELS = 0.6
# Weights by finite-difference step in voxels, for tubes of about 3 and 6 mm.
SCALE_WEIGHTS = {1: 1.3, 2: 0.5}
# Responses and intensities are fractions of the lumen's contrast over `MIN_HU`.
RESPONSE_RANGE = (0.07, 0.22)
BRIGHTNESS_RANGE = (0.3, 0.75)
# In the liver and the pancreas, a lumen must exceed the parenchyma by this much.
PARENCHYMA_CONTRAST_RANGE_HU = (5, 45)
MIN_PROBABILITY = 0.03
MIN_VEIN_BRANCH_PROBABILITY = 0.25
# A component is traced from only if the method reaches this probability somewhere in it.
MIN_SEED_PROBABILITY = {Category.ARTERY: 0.0, Category.VEIN: 0.8}
PROBABILITY_WEIGHT = 0.5
MAX_BRANCH_COST = 30.0
MAX_BRIDGE_COST = 70.0
# A branch must collect `MIN_BRANCH_GAIN_MM` of evidence above `MIN_BRANCH_EVIDENCE`.
MIN_BRANCH_EVIDENCE = 0.5
MIN_BRANCH_GAIN_MM = 4.0
# Tubes that are nearer to these, such as the left renal vein, are not ours.
SYSTEMIC_STRUCTURES = (anatomy.VENA_CAVA, anatomy.KIDNEY_LEFT, anatomy.KIDNEY_RIGHT)
# Each vessel is bridged to this structure, but does not grow from it.
TERMINALS = {Category.ARTERY: anatomy.AORTA, Category.VEIN: anatomy.SPLEEN}


@dataclass(frozen=True, eq=False)
class TubeVoxels:
    """The nodes of the path search. Each array has one entry for each of `flat_indices`."""

    flat_indices: Array
    label_values: Array
    hounsfield: Array
    tubularity: Array
    parenchyma_contrast: Array


def find_vessel_courses(region: VesselRegion, pool: Executor) -> list[Array]:
    """Return the flat indices of the branches and bridges of each of `region.vessels`."""
    nodes = _find_tube_voxels(region, pool)
    graph = VoxelGraph(nodes.flat_indices, region.grid.shape, SPACING_MM)
    searches = list(pool.map(partial(_search_paths, region, nodes, graph), region.vessels))
    # A tube belongs to the vessel that reaches it at the lowest cost.
    min_costs = np.min([forest.costs for forest, _, _ in searches], axis=0)
    return [
        nodes.flat_indices[
            forest.backtrack(np.flatnonzero(is_end & (forest.costs <= min_costs))) | on_bridge
        ]
        for forest, is_end, on_bridge in searches
    ]


def _search_paths(
    region: VesselRegion, nodes: TubeVoxels, graph: VoxelGraph, vessel: Vessel
) -> tuple[PathForest, Array, Array]:
    """Return the cheapest paths from `vessel`, and node masks of its branch ends and bridges."""
    category = vessel.structure.category
    probability = vessel.probability.ravel()[nodes.flat_indices]
    contrast_hu = vessel.lumen_hu - MIN_HU
    brightness = np.interp((nodes.hounsfield - MIN_HU) / contrast_hu, BRIGHTNESS_RANGE, (0, 1))
    shape_evidence = nodes.tubularity / (RESPONSE_RANGE[1] * contrast_hu)
    shape_evidence = np.minimum(shape_evidence, 1) * nodes.parenchyma_contrast
    evidence = brightness * np.minimum(
        shape_evidence + PROBABILITY_WEIGHT * np.sqrt(probability), 1
    )
    is_seed = nodes.label_values == vessel.structure.id
    is_vessel = region.create_lookup_table(*(v.structure for v in region.vessels))
    in_other_vessel = is_vessel[nodes.label_values] & ~is_seed
    evidence[in_other_vessel] = np.minimum(evidence[in_other_vessel], MIN_BRANCH_EVIDENCE / 2)
    costs_per_mm = 1 / (evidence + 0.08) - 0.83

    groups = graph.label_components(is_seed)
    components = np.unique(groups[is_seed & (probability >= MIN_SEED_PROBABILITY[category])])
    groups[~np.isin(groups, components)] = 0
    terminal_group = graph.node_count + 1
    groups[region.create_lookup_table(TERMINALS[category])[nodes.label_values]] = terminal_group
    groups[region.create_lookup_table(*SYSTEMIC_STRUCTURES)[nodes.label_values]] = (
        terminal_group + 1
    )
    forest = graph.find_paths(costs_per_mm, groups, MAX_BRIDGE_COST / 2)
    joinable_groups = np.array([*components, terminal_group])
    on_bridge = graph.find_bridges(forest, costs_per_mm, joinable_groups, MAX_BRIDGE_COST)

    gains_mm = forest.accumulate(SPACING_MM * (evidence - MIN_BRANCH_EVIDENCE))
    is_end = (forest.groups < terminal_group) & (forest.costs <= MAX_BRANCH_COST)
    is_end &= (evidence >= MIN_BRANCH_EVIDENCE) & (gains_mm >= MIN_BRANCH_GAIN_MM)
    if category is Category.VEIN:
        # The vein excludes its tributaries, but must not stay hidden in the pancreas's label.
        in_pancreas = region.create_lookup_table(anatomy.PANCREAS)[nodes.label_values]
        is_end &= probability >= np.where(in_pancreas, MIN_PROBABILITY, MIN_VEIN_BRANCH_PROBABILITY)
    return forest, is_end, on_bridge


def _find_tube_voxels(region: VesselRegion, pool: Executor) -> TubeVoxels:
    lumens_hu = [vessel.lumen_hu for vessel in region.vessels]
    contrast_hu = min(lumens_hu) - MIN_HU
    clipped = region.hounsfield.clip(MIN_HU, 1.4 * max(lumens_hu))
    smoothed = ndimage.gaussian_filter(clipped, SMOOTHING_VOXELS, radius=1)
    indices = region.find_interior_voxels(smoothed > MIN_HU + BRIGHTNESS_RANGE[0] * contrast_hu)
    label_map = region.label_map.ravel()
    indices = indices[region.create_traversable_table().take(label_map[indices])]
    label_values, hounsfield = label_map[indices], smoothed.ravel()[indices]

    low_hu, high_hu = PARENCHYMA_CONTRAST_RANGE_HU
    excess_hu = hounsfield - region.parenchyma_hu.take(label_values)
    parenchyma_contrast = ((excess_hu - low_hu) / (high_hu - low_hu)).clip(0, 1)
    candidates = np.flatnonzero(parenchyma_contrast > 0.25)
    min_response = RESPONSE_RANGE[0] * contrast_hu

    def compute_response(step: int) -> Array:
        weight = SCALE_WEIGHTS[step]
        return weight * compute_tubularity(
            smoothed, indices[candidates], step, min_response / weight
        )

    tubularity = np.zeros(len(indices), np.float32)
    tubularity[candidates] = np.max(list(pool.map(compute_response, SCALE_WEIGHTS)), axis=0)
    probability = sum(vessel.probability.ravel()[indices] for vessel in region.vessels)
    kept = (tubularity * parenchyma_contrast > min_response) | (probability > MIN_PROBABILITY)
    indices = indices[kept]

    # Of the structures that end a path, only the voxels beside a node are needed.
    neighbours = (indices[:, None] + flatten_offsets(FACE_OFFSETS, region.grid.shape)).ravel()
    is_end = region.create_lookup_table(*TERMINALS.values(), *SYSTEMIC_STRUCTURES)
    ends = np.unique(neighbours[is_end.take(label_map[neighbours])])
    indices = np.concatenate([indices, ends])
    return TubeVoxels(
        indices,
        label_map[indices],
        smoothed.ravel()[indices],
        np.pad(tubularity[kept], (0, len(ends))),
        np.pad(parenchyma_contrast[kept], (0, len(ends))),
    )
