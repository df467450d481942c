"""Ranking the clear needle paths from the gut wall to a target."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from AbdoSegLib.anatomy import Role
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.collision import (
    MIN_VESSEL_CLEARANCE_MM,
    Candidates,
    CollisionCheck,
)
from AbdoSegLib.navigation.gut_parts import locate_wall_point
from AbdoSegLib.navigation.obstacle_map import (
    BONE,
    ENHANCING_VESSEL,
    GAS,
    MAX_CLEARANCE_MM,
    Obstacle,
    ObstacleMap,
)
from AbdoSegLib.navigation.route import GUT, Route
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.navigation.tissue_thresholds import SOFT_TISSUE_HU

MAX_PATH_COUNT = 5
NMS_RADIUS_MM = 15.0
CAUTION_CLEARANCE_MM = 5
NEARBY_DISTANCE_MM = 10
# Costs are in millimetres of needle. A clearance cost falls by a factor of e per decay length.
CLEARANCE_COST_MM, VESSEL_CLEARANCE_COST_MM, CLEARANCE_DECAY_MM = 30.0, 60.0, 4.0
COST_PER_DEGREE_MM = 0.5
BRIDGE_COST_MM = 10.0
# The blurred border of an organ is where a vessel is likeliest to be missed.
BORDER_COST_PER_MM = 2.0
TIGHT_COST_MM = 15.0
TIE_COST_MM = 4.0
MAX_EXTRA_COST_MM = 35.0
# Names of the crossable tissues that have no label.
FAT, ORGAN_BORDER, UNLABELLED_MASS = "fat", "organ border", "unlabelled mass"
TISSUE_STEP_MM = 0.25
BRIDGE_CAUTION = "the site lies beyond a bridged gap"


@dataclass(frozen=True)
class DrainageFit:
    """Measures along a path into the `cavity`, and the names of the `stents` that fit them."""

    cavity: str
    wall_distance_mm: int
    depth_mm: int
    diameter_mm: int
    stents: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class NeedlePath:
    """A clear path. Tissues and obstacles are given by name, never by display name.

    `passes_through` has the millimetres in each tissue, and `ct_findings` the millimetres that run
    within `CAUTION_CLEARANCE_MM` of an unlabelled vessel, gas or bone. `vessel_clearance_mm` is
    None in a plan of format 1. `cautions` are sentence fragments for the user. `is_tied` marks the
    best paths if several cost about the same.

    `part` and `side` locate the entry on the organ `wall`; they are empty before format 3. `flags`
    has the quality remarks of those `nearby_structures` that have any.
    """

    entry_ras: Array
    target_ras: Array
    route_index: int
    wall: str
    length_mm: int
    angle_deg: int
    clearance_mm: int
    nearest_obstacle: str | None
    vessel_clearance_mm: int | None
    nearest_vessel: str | None
    passes_through: dict[str, int]
    ct_findings: dict[str, int]
    beyond_bridge: bool
    cautions: tuple[str, ...]
    is_tied: bool
    part: str = ""
    side: str = ""
    nearby_structures: tuple[str, ...] = ()
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    lesion_run_mm: int | None = None
    drainage: DrainageFit | None = None


class NeedleProcedure(Protocol):
    """A procedure's rules. They raise `TargetRefusedError` if there is nothing to rank."""

    obstacle_map: ObstacleMap

    def find_candidates(self) -> Candidates: ...

    def compute_costs(self, check: CollisionCheck) -> Array:
        """Return millimetres of needle. No cost can admit a line that `check` rejected."""

    def compute_preference_costs(self, candidates: Candidates) -> Array:
        """Return costs that order the sites, and never keep one from being offered."""

    def annotate_path(self, path: NeedlePath) -> NeedlePath: ...


@dataclass(frozen=True)
class Site:
    """A selected `row` of the candidates. `bend_deg` is the part of the allowance that it uses."""

    row: int
    wall: str
    angle_deg: float
    bend_deg: float
    is_beyond_bridge: bool
    is_tied: bool


@dataclass(frozen=True, eq=False)
class Ranking:
    """`reachable_ras` has each wall point with a clear path. `reason` says why `paths` is empty."""

    paths: tuple[NeedlePath, ...] = ()
    reachable_ras: Array = field(default_factory=lambda: np.empty((0, 3)))
    reason: str | None = None


def rank_paths(
    procedure: NeedleProcedure, route: Route, scope: Scope, first_bridge_index: int | None
) -> Ranking:
    """The scope may not get past `first_bridge_index`, an index of `route`."""
    obstacle_map, candidates = procedure.obstacle_map, procedure.find_candidates()
    cosines = (candidates.directions * route.tangents[candidates.route_indices]).sum(axis=1)
    angles_deg = np.degrees(np.arccos(cosines.clip(-1, 1)))
    bends_deg = np.abs(angles_deg - angles_deg.clip(*scope.needle_angles_deg))
    is_feasible = (bends_deg <= scope.angle_allowance_deg) & (
        route.duodenal_depths_mm[candidates.route_indices] <= scope.insertion_limit_mm
    )
    if not is_feasible.any():
        return Ranking(
            reason="From every site within reach, the target is outside the scope's needle angles "
            "or the site is beyond its insertion limit."
        )
    candidates = candidates.select(is_feasible)
    angles_deg, bends_deg = angles_deg[is_feasible], bends_deg[is_feasible]
    check = CollisionCheck(obstacle_map, candidates)
    if not check.is_clear.any():
        return Ranking(reason=_describe_blockers(check))

    is_beyond_bridge = candidates.route_indices > (
        np.inf if first_bridge_index is None else first_bridge_index
    )
    clearances_mm, vessel_clearances_mm = check.estimate_clearances()
    costs = (
        procedure.compute_costs(check)
        + CLEARANCE_COST_MM * np.exp(-clearances_mm / CLEARANCE_DECAY_MM)
        + VESSEL_CLEARANCE_COST_MM * np.exp(-vessel_clearances_mm / CLEARANCE_DECAY_MM)
        + COST_PER_DEGREE_MM * bends_deg
        + BORDER_COST_PER_MM * check.measure_lengths_in(obstacle_map.border_mask)
        + TIGHT_COST_MM * check.is_tight
        + BRIDGE_COST_MM * is_beyond_bridge
    )
    costs[~check.is_clear] = np.inf
    reachable_ras = candidates.entries_ras[np.isfinite(costs)]

    wall_values = route.organ_ids[candidates.route_indices]
    is_eligible = costs <= costs.min() + MAX_EXTRA_COST_MM
    costs += procedure.compute_preference_costs(candidates)
    is_eligible |= costs <= costs.min() + MAX_EXTRA_COST_MM
    rows = _select_sites(
        np.where(is_eligible, costs, np.inf), candidates.entries_ras, wall_values, check.is_tight
    )
    wall_names = {structure.id: structure.name for structure in GUT}
    walls = [wall_names[value] for value in wall_values[rows].tolist()]
    is_tied = costs[rows] <= costs.min(initial=np.inf) + TIE_COST_MM
    paths = []
    for rank, clearances in enumerate(check.measure_clearances(np.array(rows, int), walls)):
        row = rows[rank]
        site = Site(
            row,
            walls[rank],
            angles_deg[row],
            bends_deg[row],
            bool(is_beyond_bridge[row]),
            bool(is_tied[rank] and is_tied.sum() > 1),
        )
        paths.append(procedure.annotate_path(_create_path(check, route, site, clearances)))
    return Ranking(tuple(paths), reachable_ras)


def _select_sites(
    costs: Array, entries_ras: Array, wall_values: Array, is_tight: Array
) -> list[int]:
    """Return the rows of the cheapest sites, with non-maximum suppression within each wall.

    A tight path is selected only if it is the best, since unlabelled tissue may be a vessel.
    """
    is_available = np.isfinite(costs)
    rows: list[int] = []
    while len(rows) < MAX_PATH_COUNT and is_available.any():
        rows.append(row := int(np.where(is_available, costs, np.inf).argmin()))
        is_distant = np.linalg.norm(entries_ras - entries_ras[row], axis=1) >= NMS_RADIUS_MM
        is_available &= (is_distant | (wall_values != wall_values[row])) & ~is_tight
    return rows


def _get_display_name(obstacle_map: ObstacleMap, name: str) -> str:
    segmentation = obstacle_map.segmentation
    structures = (*segmentation.structures, *segmentation.metadata.predicted_structures)
    return next(
        (structure.display_name for structure in structures if structure.name == name), name
    )


def _describe_blockers(check: CollisionCheck) -> str:
    names = check.name_blockers(np.argsort(check.candidates.lengths_mm))
    listing = ", ".join(_get_display_name(check.obstacle_map, name) for name in names[:4])
    return (
        f"No path is clear: each crosses an obstacle or passes within {MIN_VESSEL_CLEARANCE_MM} mm "
        f"of a vessel. The nearest ones are blocked by: {listing}."
    )


def _create_path(
    check: CollisionCheck, route: Route, site: Site, clearances: list[tuple[float, Obstacle]]
) -> NeedlePath:
    row = site.row
    obstacle_map, candidates = check.obstacle_map, check.candidates
    entry_ras, length_mm = candidates.entries_ras[row], candidates.lengths_mm[row]
    clearance_mm, obstacle = next(iter(clearances), (MAX_CLEARANCE_MM, None))
    vessel_mm, vessel = next((c for c in clearances if c[1].is_vessel), (MAX_CLEARANCE_MM, None))
    target_ras, route_index = candidates.ends_ras[row], int(candidates.route_indices[row])
    if np.allclose(target_ras, obstacle_map.target_ras, rtol=0, atol=1e-6):
        target_ras = obstacle_map.target_ras
    passes_through = _measure_tissues(obstacle_map, entry_ras, target_ras)
    nearby_names = [
        item.name for distance_mm, item in clearances if distance_mm < NEARBY_DISTANCE_MM
    ]

    cautions = []
    if vessel and vessel_mm < CAUTION_CLEARANCE_MM:
        display_name = _get_display_name(obstacle_map, vessel.name)
        cautions.append(f"passes {int(vessel_mm)} mm from a vessel ({display_name})")
    cautions += [
        f"crosses an organ that bleeds easily ({structure.display_name})"
        for structure in obstacle_map.region.crossable_structures
        if structure.role is Role.OBSTACLE and structure.name in passes_through
    ]
    if obstacle_map.thresholds.is_enhanced is False:
        cautions.append("vessels inside organs cannot be seen on this unenhanced scan")
    if bend_deg := round(site.bend_deg):
        cautions.append(f"lies {bend_deg}° outside the scope's needle angles")
    if site.is_beyond_bridge:
        cautions.append(BRIDGE_CAUTION)
    ct_findings = {
        item.name: check.measure_length_near(row, item, CAUTION_CLEARANCE_MM)
        for distance_mm, item in clearances
        if item.name in (ENHANCING_VESSEL, GAS, BONE) and distance_mm < CAUTION_CLEARANCE_MM
    }
    return NeedlePath(
        entry_ras,
        target_ras,
        route_index,
        site.wall,
        round(length_mm),
        round(site.angle_deg),
        int(clearance_mm),
        obstacle.name if obstacle else None,
        int(vessel_mm),
        vessel.name if vessel else None,
        passes_through,
        ct_findings,
        site.is_beyond_bridge,
        tuple(cautions),
        site.is_tied,
        *locate_wall_point(route, route_index, entry_ras),
        tuple(dict.fromkeys((site.wall, *passes_through, *nearby_names))),
    )


def _measure_tissues(
    obstacle_map: ObstacleMap, entry_ras: Array, target_ras: Array
) -> dict[str, int]:
    """Return the millimetres of a path in each tissue, in the order in which it enters them."""
    neighborhood, segmentation = obstacle_map.neighborhood, obstacle_map.segmentation
    length_mm = float(np.linalg.norm(target_ras - entry_ras))
    sample_count = int(length_mm / TISSUE_STEP_MM) + 2
    points_ras = np.linspace(entry_ras, target_ras, sample_count)
    voxels = tuple(np.rint(neighborhood.grid.to_index(points_ras)).astype(int).T)
    unlabelled_names = np.select(
        [
            obstacle_map.region.mass_mask[voxels],
            neighborhood.intensities_hu[voxels] > SOFT_TISSUE_HU,
        ],
        [UNLABELLED_MASS, ORGAN_BORDER],
        FAT,
    )
    structure_names = {structure.id: structure.name for structure in segmentation.structures}
    label_values = segmentation.labels.sample_nearest(points_ras).tolist()
    names = [
        structure_names.get(label_value, name)
        for label_value, name in zip(label_values, unlabelled_names.tolist(), strict=True)
    ]
    return {
        name: max(round(names.count(name) * length_mm / sample_count), 1)
        for name in dict.fromkeys(names)
    }
