"""Fine-needle biopsy: a short needle from the usual wall, with a long run in the lesion."""

from dataclasses import replace

import numpy as np

from AbdoSegLib.anatomy import DUODENUM, LIVER, PANCREAS, STOMACH, Category, Structure
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation.collision import Candidates, CollisionCheck, find_wall_points
from AbdoSegLib.navigation.morphology import find_voxel_indices
from AbdoSegLib.navigation.needles import UNLABELLED_MASS, NeedlePath
from AbdoSegLib.navigation.obstacle_map import ObstacleMap
from AbdoSegLib.navigation.route import GUT_IDS, Route, normalize_vectors
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.navigation.target_region import TargetRefusedError, check_target
from AbdoSegLib.navigation.tissue_thresholds import subsample_inputs
from AbdoSegLib.segmentation import Segmentation

TRANSIT_COST_MM = 40.0
UNUSUAL_WALL_COST_MM = 45.0
# A millimetre in the lesion earns this much, and costs 1 like any other.
LESION_GAIN_PER_MM = 1.5
# The head is this fraction of the pancreas's width, from its right end.
HEAD_FRACTION = 0.35
MAX_PANCREAS_DISTANCE_MM = 20.0
SEEDING_NOTE = "A path through the stomach carries a risk of tumour seeding along the track."


class Biopsy:
    def __init__(
        self,
        scan: Volume,
        segmentation: Segmentation,
        route: Route,
        scope: Scope,
        target_ras: Array,
    ) -> None:
        check_target(segmentation, target_ras)
        self.route, self.scope, self.target_ras = route, scope, target_ras
        coarse_inputs = _, labels = subsample_inputs(scan, segmentation)
        gut_ras = labels.grid.to_ras(find_voxel_indices(np.isin(labels.array, GUT_IDS)))
        gut_ras = gut_ras[self._measure_lengths(gut_ras) <= scope.reach_mm]
        self.obstacle_map = ObstacleMap(
            scan, segmentation, coarse_inputs, target_ras, gut_ras, transit_organs={LIVER.name}
        )
        crossable = self.obstacle_map.region.crossable_structures
        self.lesions = [s for s in crossable if s.category is Category.LESION]
        is_pancreatic = PANCREAS in crossable or len(self.lesions) == len(crossable)
        self.usual_wall = self._find_usual_wall(labels) if is_pancreatic else None

    def _measure_lengths(self, points_ras: Array) -> Array:
        lengths_mm: Array = np.linalg.norm(points_ras - self.target_ras, axis=1)
        return lengths_mm

    def _find_usual_wall(self, labels: Volume) -> Structure | None:
        """Return the duodenum for the pancreatic head, and the stomach for the body and tail."""
        points_ras = labels.grid.to_ras(find_voxel_indices(labels.array == PANCREAS.id))
        if self._measure_lengths(points_ras).min(initial=np.inf) > MAX_PANCREAS_DISTANCE_MM:
            return None
        offsets_mm = (points_ras - self.target_ras) @ self.route.patient_rotation[:, 0]
        return DUODENUM if offsets_mm.max() <= HEAD_FRACTION * np.ptp(offsets_mm) else STOMACH

    def find_candidates(self) -> Candidates:
        entries_ras, route_indices = find_wall_points(
            self.obstacle_map, self.route, self._measure_lengths, self.scope.reach_mm
        )
        if not len(entries_ras):
            raise TargetRefusedError(
                f"The target is over {self.scope.reach_mm:g} mm from all stomach and duodenum on "
                "the route."
            )
        directions = normalize_vectors(self.target_ras - entries_ras)
        return Candidates(
            entries_ras, directions, self._measure_lengths(entries_ras), route_indices
        )

    def compute_costs(self, check: CollisionCheck) -> Array:
        obstacle_map = self.obstacle_map
        merge_masks = obstacle_map.neighborhood.merge_masks
        transit_mm = check.measure_lengths_in(merge_masks(obstacle_map.transit_structures))
        costs: Array = check.candidates.lengths_mm + TRANSIT_COST_MM * (transit_mm > 0) + transit_mm
        costs -= LESION_GAIN_PER_MM * check.measure_lengths_in(merge_masks(self.lesions))
        return costs

    def compute_preference_costs(self, candidates: Candidates) -> Array:
        if self.usual_wall is None:
            return np.zeros(len(candidates))
        is_unusual = self.route.organ_ids[candidates.route_indices] != self.usual_wall.id
        return np.where(is_unusual, UNUSUAL_WALL_COST_MM, 0.0)

    def annotate_path(self, path: NeedlePath) -> NeedlePath:
        names = (*(lesion.name for lesion in self.lesions), UNLABELLED_MASS)
        run_mm = sum(path.passes_through.get(name, 0) for name in names)
        notes = [SEEDING_NOTE] if path.wall == STOMACH.name else []
        if self.usual_wall and path.wall != self.usual_wall.name:
            notes.append(
                f"This part of the pancreas is usually sampled from the {self.usual_wall.name}."
            )
        return replace(path, lesion_run_mm=run_mm or None, notes=tuple(notes))
