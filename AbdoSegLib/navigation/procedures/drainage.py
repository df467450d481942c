"""Drainage of a collection or the gallbladder with a lumen-apposing stent."""

from dataclasses import replace

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import DUODENUM, GALLBLADDER, STOMACH, Category, Structure
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box, pad_box
from AbdoSegLib.navigation.collision import Candidates, CollisionCheck, find_wall_points
from AbdoSegLib.navigation.gut_parts import Part, find_route_parts
from AbdoSegLib.navigation.morphology import find_boundary_voxels, find_voxel_indices
from AbdoSegLib.navigation.needles import DrainageFit, NeedlePath
from AbdoSegLib.navigation.obstacle_map import ObstacleMap
from AbdoSegLib.navigation.route import Route, compute_normal_directions, normalize_vectors
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.navigation.stents import Stent
from AbdoSegLib.navigation.target_region import TargetRefusedError
from AbdoSegLib.navigation.tissue_thresholds import subsample_inputs
from AbdoSegLib.segmentation import Segmentation

MAX_WALL_DISTANCE_MM = 10
# The centres of two surface voxels are up to this much further apart than the surfaces.
VOXEL_TOLERANCE_MM = 3.0
STEP_MM = 0.5
MAX_CHORD_MM = 80.0
# The needle ends this far inside the cavity, or halfway across a shallower one.
TIP_DEPTH_MM = 15.0
MIN_DEPTH_MM = 8.0
# Lines aim at the centroid of the cavity within this distance of the entry, and are tilted from it.
AIM_RADIUS_MM = 25.0
TILT_DEG, TILT_COUNT = 30.0, 6
MAX_ENTRY_COUNT, MAX_SURFACE_COUNT, MAX_INTERIOR_COUNT = 300, 15_000, 3000
SUBSAMPLING = (slice(None, None, 2),) * 3
# Costs, in millimetres of needle. Depth and diameter earn nothing beyond `SUFFICIENT_SIZE_MM`.
WALL_DISTANCE_COST_PER_MM, DEPTH_GAIN_PER_MM, DIAMETER_GAIN_PER_MM = 3.0, 1.0, 0.7
SUFFICIENT_SIZE_MM = 40.0
GALLBLADDER_PARTS = (Part.ANTRUM, Part.BULB)
UNUSUAL_PART_CAUTION = "neither the antrum nor the bulb has a clear path to the gallbladder"


def select_cavity(segmentation: Segmentation, target_ras: Array | None) -> Structure:
    """Return the cavity at `target_ras`. The default is the only collection, or the gallbladder."""
    if target_ras is not None:
        structures = segmentation.get_structures_at(target_ras)
        if cavities := [s for s in structures if s.category is Category.CAVITY]:
            return max(cavities, key=lambda cavity: cavity.precedence)
        raise TargetRefusedError(
            "The target is not in a collection or the gallbladder; label the collection, and aim "
            "at it."
        )
    cavities = [
        structure
        for structure in segmentation.structures
        if structure.category is Category.CAVITY
        and segmentation.get_mask(structure, SUBSAMPLING).any()
    ]
    cavities = [s for s in cavities if s.type_name != GALLBLADDER.name] or cavities
    if len(cavities) != 1:
        names = ", ".join(cavity.display_name for cavity in cavities)
        raise TargetRefusedError(
            f"Several cavities are labelled ({names}); aim at one."
            if cavities
            else "No collection or gallbladder is labelled; draw one."
        )
    return cavities[0]


class Drainage:
    """Each candidate has its own end point, so a target only selects the cavity."""

    def __init__(
        self,
        scan: Volume,
        segmentation: Segmentation,
        route: Route,
        scope: Scope,
        cavity: Structure,
        stents: tuple[Stent, ...],
    ) -> None:
        self.route, self.scope, self.cavity, self.stents = route, scope, cavity, stents
        self.labels, layer = segmentation.labels, segmentation.get_layer(cavity)
        if (coarse_box := compute_bounding_box(segmentation.get_mask(cavity, SUBSAMPLING))) is None:
            raise TargetRefusedError(f"{cavity.display_name} is too small to drain.")
        box = tuple(slice(2 * span.start, 2 * span.stop) for span in coarse_box)
        box = pad_box(box, 4, layer.array.shape)
        # A vessel that crosses the cavity ends the free depth.
        mask = segmentation.get_mask(cavity, box)
        for vessel in (s for s in segmentation.structures if s.is_vessel):
            mask = mask & ~segmentation.get_mask(vessel, box)
        self.cavity_mask = layer.crop_to_box(box).with_array(mask.astype(np.uint8))
        surface_ras = self.cavity_mask.grid.to_ras(find_boundary_voxels(mask))
        surface_ras = surface_ras[:: len(surface_ras) // MAX_SURFACE_COUNT + 1]
        self.surface_tree = spatial.KDTree(surface_ras, balanced_tree=False)

        coarse_inputs = _, labels = subsample_inputs(scan, segmentation)
        wall_ids = [s.id for s in (STOMACH, DUODENUM) if s.id in route.organ_ids]
        gut_ras = labels.grid.to_ras(find_boundary_voxels(np.isin(labels.array, wall_ids)))
        if not len(gut_ras) or not len(surface_ras):
            raise TargetRefusedError("The route passes through no stomach or duodenum.")
        distances_mm = self._measure_distances(gut_ras)
        if not (is_near := np.isfinite(distances_mm)).any():
            distances_mm = self.surface_tree.query(gut_ras, eps=0.02)[0]
            raise self._create_distance_error(distances_mm.min() - VOXEL_TOLERANCE_MM / 2)
        strides = np.maximum(3 // layer.grid.spacing, 1).astype(int)
        samples = find_voxel_indices(mask[tuple(slice(None, None, s) for s in strides)]) * strides
        self.interior_ras = np.vstack([self.cavity_mask.grid.to_ras(samples), surface_ras[::20]])
        tip_distances_mm, _ = spatial.KDTree(gut_ras[is_near]).query(
            self.interior_ras, distance_upper_bound=MAX_WALL_DISTANCE_MM + TIP_DEPTH_MM + 6
        )
        self.interior_ras = self.interior_ras[np.isfinite(tip_distances_mm)]
        if not len(self.interior_ras):
            raise TargetRefusedError(f"{cavity.display_name} is too small to drain.")
        self.obstacle_map = ObstacleMap(
            scan,
            segmentation,
            coarse_inputs,
            self.interior_ras[0],
            np.vstack([gut_ras[is_near], self.interior_ras]),
            drained_cavity=cavity,
        )
        self.interior_ras = self.interior_ras[:: len(self.interior_ras) // MAX_INTERIOR_COUNT + 1]

    def _measure_distances(self, points_ras: Array) -> Array:
        """Return the distance to the cavity's surface, or infinity where it is out of range."""
        limit_mm = MAX_WALL_DISTANCE_MM + 2 * VOXEL_TOLERANCE_MM
        return np.asarray(self.surface_tree.query(points_ras, distance_upper_bound=limit_mm)[0])

    def _create_distance_error(self, distance_mm: float) -> TargetRefusedError:
        return TargetRefusedError(
            f"{self.cavity.display_name} is too far from the stomach and duodenum to drain: the "
            f"least distance between the walls is {np.ceil(distance_mm):.0f} mm, and the limit is "
            f"{MAX_WALL_DISTANCE_MM} mm."
        )

    def _measure_chords(self, entries_ras: Array, directions: Array) -> tuple[Array, Array, Array]:
        """Return each line's distance to the cavity, its wall distance, and the depth beyond."""
        steps_mm = np.arange(0, MAX_WALL_DISTANCE_MM + 4 * VOXEL_TOLERANCE_MM, STEP_MM)
        points_ras = entries_ras[:, None] + steps_mm[:, None] * directions[:, None]
        in_cavity = self.cavity_mask.sample_nearest(points_ras) > 0
        starts = in_cavity.argmax(axis=1)
        in_gut = np.isin(self.labels.sample_nearest(points_ras), (STOMACH.id, DUODENUM.id))
        in_gap = ~in_gut & (np.arange(len(steps_mm)) < starts[:, None])
        gaps_mm = np.where(in_cavity.any(axis=1), in_gap.sum(axis=1) * STEP_MM, np.inf)
        starts_ras = points_ras[np.arange(len(starts)), starts]
        return steps_mm[starts], gaps_mm, self._measure_radii(starts_ras, directions, MAX_CHORD_MM)

    def _measure_radii(self, origins_ras: Array, directions: Array, limit_mm: float) -> Array:
        """Return how far each ray stays in the cavity, in whole millimetres up to `limit_mm`."""
        steps_mm = np.arange(1, limit_mm + 1)[:, None]
        points_ras = origins_ras[..., None, :] + steps_mm * directions[..., None, :]
        is_inside = self.cavity_mask.sample_nearest(points_ras) > 0
        return np.asarray(np.logical_and.accumulate(is_inside, axis=-1).sum(axis=-1))

    def _measure_fit(
        self, entries_ras: Array, directions: Array, limit_mm: float
    ) -> tuple[Array, Array, Array]:
        """Return the wall distance, the depth, and the least diameter halfway along that depth."""
        starts_mm, gaps_mm, depths_mm = self._measure_chords(entries_ras, directions)
        centers_ras = entries_ras + (starts_mm + depths_mm / 2)[:, None] * directions
        radii_mm = self._measure_radii(
            centers_ras[:, None], compute_normal_directions(directions, 6), limit_mm
        )
        return gaps_mm, depths_mm, (radii_mm[:, :3] + radii_mm[:, 3:]).min(axis=1)

    def find_candidates(self) -> Candidates:
        entries_ras, route_indices = find_wall_points(
            self.obstacle_map, self.route, self._measure_distances, np.finfo(float).max
        )
        if not len(entries_ras):
            raise TargetRefusedError(
                f"The route does not reach the wall that lies beside {self.cavity.display_name}."
            )
        stride = len(entries_ras) // MAX_ENTRY_COUNT + 1
        entries_ras, route_indices = entries_ras[::stride], route_indices[::stride]
        distances_mm = spatial.distance.cdist(entries_ras, self.interior_ras)
        weights = distances_mm <= np.maximum(distances_mm.min(axis=1, keepdims=True), AIM_RADIUS_MM)
        aims = normalize_vectors(
            weights @ self.interior_ras / weights.sum(axis=1, keepdims=True) - entries_ras
        )
        tilts = np.tan(np.radians(TILT_DEG)) * compute_normal_directions(aims, TILT_COUNT)
        shortest = self.surface_tree.data[self.surface_tree.query(entries_ras)[1]] - entries_ras
        directions = normalize_vectors(
            np.concatenate([aims[:, None], shortest[:, None], aims[:, None] + tilts], axis=1)
        )
        rows = np.repeat(np.arange(len(entries_ras)), directions.shape[1])
        entries_ras, directions = entries_ras[rows], directions.reshape(-1, 3)
        starts_mm, gaps_mm, depths_mm = self._measure_chords(entries_ras, directions)
        if gaps_mm.min() > MAX_WALL_DISTANCE_MM:
            raise self._create_distance_error(min(gaps_mm.min(), distances_mm.min()))
        lengths_mm = starts_mm + np.minimum(depths_mm / 2, TIP_DEPTH_MM)
        is_valid = (gaps_mm <= MAX_WALL_DISTANCE_MM) & (depths_mm >= MIN_DEPTH_MM)
        is_valid &= lengths_mm <= self.scope.reach_mm
        if not is_valid.any():
            raise TargetRefusedError(
                f"Where {self.cavity.display_name} is within {MAX_WALL_DISTANCE_MM} mm of the gut, "
                f"it is under {MIN_DEPTH_MM:g} mm deep or beyond the needle's reach."
            )
        return Candidates(entries_ras, directions, lengths_mm, route_indices[rows]).select(is_valid)

    def compute_costs(self, check: CollisionCheck) -> Array:
        costs, is_allowed = np.full(len(check.candidates), np.inf), check.is_clear
        if self.cavity.type_name == GALLBLADDER.name:
            parts = find_route_parts(self.route)[check.candidates.route_indices]
            is_usual = is_allowed & np.isin(parts, GALLBLADDER_PARTS)
            is_allowed = is_usual if is_usual.any() else is_allowed
        allowed = check.candidates.select(is_allowed)
        gaps_mm, depths_mm, diameters_mm = self._measure_fit(
            allowed.entries_ras, allowed.directions, SUFFICIENT_SIZE_MM / 2
        )
        costs[is_allowed] = (
            WALL_DISTANCE_COST_PER_MM * gaps_mm
            - DEPTH_GAIN_PER_MM * np.minimum(depths_mm, SUFFICIENT_SIZE_MM)
            - DIAMETER_GAIN_PER_MM * diameters_mm
        )
        return costs

    def compute_preference_costs(self, candidates: Candidates) -> Array:
        return np.zeros(len(candidates))

    def annotate_path(self, path: NeedlePath) -> NeedlePath:
        direction = normalize_vectors(path.target_ras - path.entry_ras)
        measures = self._measure_fit(path.entry_ras[None], direction[None], MAX_CHORD_MM)
        gap_mm, depth_mm, diameter_mm = (
            int(np.ceil(min(values[0], limit_mm)))
            for values, limit_mm in zip(measures, (MAX_WALL_DISTANCE_MM, 999, 999), strict=True)
        )
        names = tuple(s.name for s in self.stents if s.fits_cavity(gap_mm, depth_mm, diameter_mm))
        cautions = [] if names else ["no stent in the table fits"]
        if self.cavity.type_name == GALLBLADDER.name and path.part not in GALLBLADDER_PARTS:
            cautions.append(UNUSUAL_PART_CAUTION)
        fit = DrainageFit(self.cavity.name, gap_mm, depth_mm, diameter_mm, names)
        return replace(path, drainage=fit, cautions=(*path.cautions, *cautions))
