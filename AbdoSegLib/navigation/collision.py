"""The collision check that every procedure shares: which lines from the gut wall are clear."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cache, partial

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import DUODENUM, STOMACH
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.morphology import (
    dilate_mask,
    dilate_once,
    find_boundary_voxels,
    find_voxel_indices,
)
from AbdoSegLib.navigation.neighborhood import VOXEL_MM
from AbdoSegLib.navigation.obstacle_map import MAX_CLEARANCE_MM, Obstacle, ObstacleMap
from AbdoSegLib.navigation.route import GUT, Route, normalize_vectors

MIN_VESSEL_CLEARANCE_MM = 2
# Any obstacle's border is uncertain by about this much.
MIN_CLEARANCE_MM = 1
SAMPLE_STEP_MM = 0.75
# Estimated clearances saturate at this many voxels.
ESTIMATE_STEP_COUNT = 9
# A line starts inside the wall's label, and may stay in the gut for this distance.
WALL_THICKNESS_MM = 4.0
# The scope reaches the wall of an organ within this distance of the route through that organ.
MAX_ROUTE_DISTANCE_MM = {STOMACH: 100, DUODENUM: 25}
GUT_REENTRY = "the gut again"


@dataclass(frozen=True, eq=False)
class Candidates:
    """Line segments that start on the gut wall. Each array has one row for each line."""

    entries_ras: Array
    directions: Array
    lengths_mm: Array
    route_indices: Array

    def __len__(self) -> int:
        return len(self.lengths_mm)

    @property
    def ends_ras(self) -> Array:
        return np.asarray(self.entries_ras + self.lengths_mm[:, None] * self.directions)

    def select(self, rows: Array) -> "Candidates":
        return Candidates(*(getattr(self, field.name)[rows] for field in fields(self)))


def find_wall_points(
    obstacle_map: ObstacleMap,
    route: Route,
    measure_distances: Callable[[Array], Array],
    max_length_mm: float,
) -> tuple[Array, Array]:
    """Sample the wall along `route` where `measure_distances` is at most `max_length_mm`.

    Return the RAS points, and the index of the route point that reaches each.
    """
    neighborhood = obstacle_map.neighborhood
    wall_mask = obstacle_map.gut_mask & dilate_mask(~obstacle_map.gut_mask)
    entries, indices = [np.empty((0, 3))], [np.empty(0, int)]
    for organ, max_distance_mm in MAX_ROUTE_DISTANCE_MM.items():
        (section,) = np.nonzero(route.organ_ids == organ.id)
        voxels = find_voxel_indices(wall_mask & neighborhood.merge_masks([organ]))
        lengths_mm = measure_distances(neighborhood.grid.to_ras(voxels))
        order = np.argsort(lengths_mm)
        voxels = voxels[order[(lengths_mm[order] <= max_length_mm) & (lengths_mm[order] > 0.5)]]
        if len(section) and len(voxels):
            # Keep the voxel nearest to the target in each block of 2 x 2 x 2.
            blocks = (voxels + neighborhood.grid_offset) // 2 @ [1 << 24, 1 << 12, 1]
            points_ras = neighborhood.grid.to_ras(voxels[np.unique(blocks, return_index=True)[1]])
            distances_mm, nearest = spatial.KDTree(route.points_ras[section]).query(points_ras)
            entries.append(points_ras[distances_mm <= max_distance_mm])
            indices.append(section[nearest[distances_mm <= max_distance_mm]])
    return np.concatenate(entries), np.concatenate(indices)


class CollisionCheck:
    """`is_clear` marks the `candidates` that enter no obstacle and keep clear of vessels.

    `is_tight` marks those that pass another obstacle more closely than a vessel may be passed.
    """

    def __init__(self, obstacle_map: ObstacleMap, candidates: Candidates) -> None:
        self.obstacle_map, self.candidates = obstacle_map, candidates
        neighborhood = obstacle_map.neighborhood
        grid = neighborhood.grid
        steps_mm = np.arange(0, candidates.lengths_mm.max() + SAMPLE_STEP_MM, SAMPLE_STEP_MM)
        depths_mm = np.minimum(steps_mm, candidates.lengths_mm[:, None]).astype(np.float32)
        starts = grid.to_index(candidates.entries_ras)
        slopes = grid.to_index(candidates.entries_ras + candidates.directions) - starts
        voxels = tuple(
            (start[:, None] + 0.5 + slope[:, None] * depths_mm).astype(np.int32)
            for start, slope in zip(starts.T, slopes.T, strict=True)
        )
        self._flat_indices = np.ravel_multi_index(voxels, grid.shape)
        self._is_new_sample = np.diff(depths_mm, prepend=-1) > 0

        in_gut = obstacle_map.gut_mask.take(self._flat_indices) & (depths_mm > WALL_THICKNESS_MM)
        self._is_outward: Array = ~in_gut.any(axis=1)
        self._blocked_mask = neighborhood.create_empty_mask()
        for mask in obstacle_map.blocking_masks.values():
            self._blocked_mask |= mask
        is_blocked = self._blocked_mask.take(self._flat_indices)
        self.is_clear: Array = self._is_outward & ~is_blocked.any(axis=1)
        self.is_tight = np.zeros(len(candidates), bool)
        self._reject_near_misses()

    def _reject_near_misses(self) -> None:
        """Check exact distances to the obstacle voxels next to any remaining line."""
        neighborhood = self.obstacle_map.neighborhood
        line_mask = neighborhood.create_empty_mask()
        line_mask.put(self._flat_indices[self.is_clear], True)
        dilate_lines = cache(partial(dilate_mask, line_mask))
        for obstacle in self.obstacle_map.obstacles:
            radius_mm = MIN_VESSEL_CLEARANCE_MM + np.linalg.norm(obstacle.grid.spacing) / 2
            radius_mm += obstacle.position_error_mm
            search_mask = dilate_lines(int(radius_mm / VOXEL_MM) + 2)
            voxels = np.rint(neighborhood.grid.to_index(obstacle.points_ras)).astype(int)
            is_near = search_mask.take(np.ravel_multi_index(voxels.T, line_mask.shape, mode="clip"))
            (rows,) = np.nonzero(self.is_clear)
            distances_mm = self._measure_distances(rows, obstacle, is_near, MIN_VESSEL_CLEARANCE_MM)
            self.is_clear[rows[distances_mm < _get_margin(obstacle)]] = False
            self.is_tight[rows[distances_mm < MIN_VESSEL_CLEARANCE_MM]] = True

    def _measure_distances(
        self, rows: Array, obstacle: Obstacle, point_rows: Array | slice, limit_mm: float
    ) -> Array:
        """Return a lower bound of each line's distance to the obstacle's voxels, to `limit_mm`."""
        candidates, origin_ras = self.candidates.select(rows), self.obstacle_map.target_ras
        points = (obstacle.points_ras[point_rows] - origin_ras).astype(np.float32)
        ends = (candidates.ends_ras - origin_ras).astype(np.float32)
        directions = -candidates.directions.astype(np.float32)
        lengths_mm = candidates.lengths_mm[:, None].astype(np.float32)
        half_edges = obstacle.grid.affine[:3, :3] / 2
        radius_mm = limit_mm + obstacle.position_error_mm
        projections = directions @ points.T - (directions * ends).sum(axis=1)[:, None]
        depths_mm = projections.clip(0, lengths_mm)
        squared = (points**2).sum(axis=1) - 2 * ends @ points.T
        squared += (ends**2).sum(axis=1, keepdims=True)
        squared += depths_mm * (depths_mm - 2 * projections)
        nearest_mm = np.sqrt(squared.min(axis=1, initial=radius_mm**2, keepdims=True).clip(0))
        is_close = squared <= (nearest_mm + np.linalg.norm(half_edges)) ** 2
        lines, nearby = np.divmod(np.flatnonzero(is_close), max(len(points), 1))
        # The plane normal to the offset separates the line from the voxel.
        offsets = points[nearby] - ends[lines] - depths_mm[lines, nearby, None] * directions[lines]
        gaps_mm = np.linalg.norm(offsets, axis=1) - np.abs(
            normalize_vectors(offsets) @ half_edges
        ).sum(axis=1)
        distances_mm = np.full(len(rows), float(limit_mm))
        np.minimum.at(distances_mm, lines, gaps_mm - obstacle.position_error_mm)
        return distances_mm.clip(0)

    def measure_clearances(
        self, rows: Array, wall_names: list[str]
    ) -> list[list[tuple[float, Obstacle]]]:
        """Return the distance from each of these lines to each obstacle in range, nearest first.

        The gut counts too, apart from the wall that the line starts from.
        """
        neighborhood = self.obstacle_map.neighborhood
        grid, obstacles = neighborhood.grid, list(self.obstacle_map.obstacles)
        obstacles += [
            Obstacle(organ.name, False, grid.to_ras(find_boundary_voxels(mask)), grid)
            for organ, mask in neighborhood.masks.items()
            if organ in GUT and set(wall_names) != {organ.name}
        ]
        distances_mm = np.reshape(
            [self._measure_distances(rows, o, slice(None), MAX_CLEARANCE_MM) for o in obstacles],
            (len(obstacles), len(rows)),
        )
        return [
            [
                (float(line_distances_mm[index]), obstacles[index])
                for index in np.argsort(line_distances_mm, kind="stable")
                if line_distances_mm[index] < MAX_CLEARANCE_MM
                and obstacles[index].name != wall_name
            ]
            for line_distances_mm, wall_name in zip(distances_mm.T, wall_names, strict=True)
        ]

    def estimate_clearances(self) -> tuple[Array, Array]:
        """Return each line's approximate distance to any obstacle and to a vessel, for ranking."""
        flat_indices = self._flat_indices[self.is_clear]
        clearances_mm = np.zeros((2, len(self.candidates)))
        for output, mask in zip(
            clearances_mm, (self._blocked_mask, self.obstacle_map.vessel_mask), strict=True
        ):
            for step in range(ESTIMATE_STEP_COUNT):
                output[self.is_clear] += VOXEL_MM * ~mask.take(flat_indices).any(axis=1)
                mask = dilate_once(mask, diagonally=step % 3 == 1)
        return clearances_mm[0], clearances_mm[1]

    def measure_lengths_in(self, mask: Array) -> Array:
        """Return the millimetres of each line that lie in `mask`, on the neighborhood's grid."""
        is_inside = mask.take(self._flat_indices) & self._is_new_sample
        lengths_mm: Array = np.count_nonzero(is_inside, axis=1) * SAMPLE_STEP_MM
        return lengths_mm

    def measure_length_near(self, row: int, obstacle: Obstacle, distance_mm: float) -> int:
        """Return the whole millimetres of one line, at least 1, within `distance_mm`."""
        depths_mm = np.arange(self.candidates.lengths_mm[row])
        offsets = np.outer(depths_mm, self.candidates.directions[row])
        distances_mm = spatial.distance.cdist(
            self.candidates.entries_ras[row] + offsets, obstacle.points_ras
        )
        return max(int(np.sum(distances_mm.min(axis=1) < distance_mm + VOXEL_MM / 2)), 1)

    def name_blockers(self, rows: Iterable[int]) -> list[str]:
        """Return the names of the obstacles that rule out these lines, most frequent first."""
        outward_rows = np.array([row for row in rows if self._is_outward[row]], int)[:50]
        counts: Counter[str] = Counter()
        for obstacle in self.obstacle_map.obstacles:
            margin_mm = _get_margin(obstacle)
            mask = self.obstacle_map.blocking_masks[obstacle.name]
            is_hit = mask.take(self._flat_indices[outward_rows]).any(axis=1)
            is_hit |= self._measure_distances(outward_rows, obstacle, slice(None), 5) < margin_mm
            counts[obstacle.name] = max(counts[obstacle.name], int(is_hit.sum()))
        return [name for name, count in counts.most_common() if count] or [GUT_REENTRY]


def _get_margin(obstacle: Obstacle) -> float:
    return MIN_VESSEL_CLEARANCE_MM if obstacle.is_vessel else MIN_CLEARANCE_MM
