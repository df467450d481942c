"""The centerline from the esophagus through cardia and pylorus to the duodenum's far end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.anatomy import DUODENUM, ESOPHAGUS, STOMACH, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Box, Volume, compute_bounding_boxes, make_affine
from AbdoSegLib.navigation.gut_parts import ANTERIOR, RIGHT, SUPERIOR
from AbdoSegLib.navigation.lumen import (
    MAX_BRIDGE_MM,
    MIN_REPORTED_VOLUME_ML,
    VOXEL_MM,
    LumenGraph,
    compute_gap_lengths,
)
from AbdoSegLib.navigation.route import GUT, resample_polyline

# How far from an organ's end its junction with the next may lie.
END_ZONE_MM = 40.0
CAP_MM = 6.0
# A collapsed antrum and bulb are often missed together, which leaves a longer gap.
MAX_PYLORUS_BRIDGE_MM = 60.0
MAX_DETOUR_MM = 95.0
DETOUR_OFFSETS_MM = range(-30, 31, 6)
BULB_RIGHT_MM = 30.0
SMOOTHING_STEP_MM = 2.0
SMOOTHING_ITERATIONS = 60


@dataclass
class CenterlineSection:
    """The centerline of one organ. The distance arrays have an entry for each node."""

    lumen: LumenGraph
    entry_distances_mm: Array
    exit_distances_mm: Array
    entry: int
    exit: int
    waypoints: Array
    detour_point: Array | None = None

    def compute_path(self) -> tuple[Array, Array]:
        """Return the points, and the maximum displacement of each during smoothing."""
        lumen = self.lumen
        fixed_points = {lumen.find_nearest_index(point): point for point in self.waypoints}
        waypoint_nodes = sorted(fixed_points, key=lambda node: self.entry_distances_mm[node])
        fixed_nodes = [self.entry, *waypoint_nodes, self.exit]
        nodes = np.concatenate([lumen.find_centered_path(*pair) for pair in pairwise(fixed_nodes)])
        points, max_displacements_mm = (
            lumen.points_ras[nodes],
            np.maximum(0.6 * lumen.depths_mm[nodes] - 0.6, 0.8),
        )
        for node, point in fixed_points.items():
            points[nodes == node], max_displacements_mm[nodes == node] = point, 0
        if self.detour_point is not None:
            return np.vstack([points, self.detour_point]), np.append(max_displacements_mm, 3)
        return points, max_displacements_mm


def find_centerline(
    labels: Volume,
    waypoints: Sequence[Array] = (),
    patient_rotation: Array | None = None,
    boxes: dict[int, Box] | None = None,
) -> tuple[Array, list[str]]:
    """Return RAS points along the gut, and the reason for each part that they leave out.

    The search runs in the patient's frame, whose axes are the columns of `patient_rotation`.
    `boxes` are the bounding boxes of the label values, if they are known.
    """
    rotation = np.eye(3) if patient_rotation is None else patient_rotation
    labels = Volume(labels.array, make_affine(rotation.T, np.zeros(3)) @ labels.affine)
    boxes = boxes or compute_bounding_boxes(labels.array)
    notes = [
        f"The {s.name} is not labelled, so the route leaves it out."
        for s in GUT
        if s.id not in boxes
    ]
    present = [structure for structure in GUT if structure.id in boxes]
    if not present:
        raise InputError("The labels hold no esophagus, stomach or duodenum; segment those first.")
    fixed_points = np.reshape(waypoints, (-1, 3)) @ rotation
    organ_indices = np.argmin(
        [_measure_distances_to(labels, s, boxes[s.id], fixed_points) for s in present], axis=0
    )

    sections: list[CenterlineSection] = []
    for index, structure in enumerate(present):
        section_waypoints = fixed_points[organ_indices == index]
        entry = (
            sections[-1].lumen.points_ras[sections[-1].exit]
            if sections and structure is DUODENUM
            else None
        )
        lumen = LumenGraph(labels, structure, boxes[structure.id], section_waypoints, entry)
        if lumen.unreachable_ml >= MIN_REPORTED_VOLUME_ML:
            notes.append(
                f"{lumen.unreachable_ml:.0f} ml of the {lumen.structure.name} lies beyond a gap "
                "too long to bridge."
            )
        sections.append(
            _create_section(lumen, sections[-1] if sections else None, section_waypoints)
        )

    chains = [[sections[0]]]
    for previous, following in pairwise(sections):
        if _join_sections(previous, following, labels):
            chains[-1].append(following)
        else:
            chains.append([following])
            notes.append(
                f"The {following.lumen.structure.name} cannot be reached from the "
                f"{previous.lumen.structure.name}: their ends are too far apart to bridge. "
                "Correct the labels, or add waypoints."
            )
    chain = max(chains, key=lambda chain: sum(len(section.lumen.points_ras) for section in chain))
    points, max_displacements_mm = map(
        np.concatenate, zip(*(section.compute_path() for section in chain), strict=True)
    )
    return _smooth_polyline(points, max_displacements_mm) @ rotation.T, notes


def _measure_distances_to(labels: Volume, structure: Structure, box: Box, points: Array) -> Array:
    part = labels.crop_to_box(box)
    organ_ras = part.grid.to_ras(np.argwhere(part.array == structure.id)) if len(points) else points
    return np.array([np.linalg.norm(organ_ras - point, axis=1).min() for point in points])


def _create_section(
    lumen: LumenGraph, previous: CenterlineSection | None, waypoints: Array
) -> CenterlineSection:
    points = lumen.points_ras
    if lumen.structure is STOMACH:
        entry_distances_mm, exit_distances_mm = _find_stomach_ends(lumen, previous)
    else:
        if lumen.structure is DUODENUM:
            entry_distances_mm = _find_duodenum_start(lumen, previous)
        else:
            top = np.flatnonzero(points[:, 2] > points[:, 2].max() - VOXEL_MM / 2)
            entry_distances_mm = lumen.compute_geodesic_distances(lumen.find_central_node(top))
        exit_distances_mm = entry_distances_mm.max() - entry_distances_mm
    entry, exit = (
        lumen.find_central_node(np.flatnonzero(d <= CAP_MM))
        for d in (entry_distances_mm, exit_distances_mm)
    )
    if lumen.structure is ESOPHAGUS:
        entry = int(entry_distances_mm.argmin())
    return CenterlineSection(lumen, entry_distances_mm, exit_distances_mm, entry, exit, waypoints)


def _find_stomach_ends(
    stomach: LumenGraph, esophagus: CenterlineSection | None
) -> tuple[Array, Array]:
    """The pylorus is far from the cardia, and to the right of the stomach's lowest sag."""
    if esophagus:
        cardia = stomach.find_nearest_index(esophagus.lumen.points_ras[esophagus.exit])
    else:
        cardia = int((stomach.points_ras @ (SUPERIOR + 0.6 * RIGHT - 0.4 * ANTERIOR)).argmax())
    cardia_distances_mm = stomach.compute_geodesic_distances(cardia)
    progress = cardia_distances_mm + 1.2 * stomach.points_ras @ RIGHT
    return cardia_distances_mm, (progress.max() - progress) / 2


def _find_duodenum_start(duodenum: LumenGraph, previous: CenterlineSection | None) -> Array:
    """The distances from the bulb: the end near the pylorus, to the front, right and top."""
    first_end = int(duodenum.compute_geodesic_distances(0).argmax())
    first_distances_mm = duodenum.compute_geodesic_distances(first_end)
    second_distances_mm = duodenum.compute_geodesic_distances(int(first_distances_mm.argmax()))

    def score_bulb_end(distances: Array) -> float:
        end = duodenum.points_ras[distances <= 2 * CAP_MM].mean(axis=0)
        score = float(end @ (ANTERIOR + 0.5 * RIGHT + 0.5 * SUPERIOR))
        if previous is None:
            return score
        gap_mm = float(np.linalg.norm(end - previous.lumen.points_ras[previous.exit]))
        # The far end lies under the cardia, and is no bulb just because the bulb was missed.
        leftward = max(previous.lumen.points_ras[previous.entry, 0] + BULB_RIGHT_MM - end[0], 0)
        return score - gap_mm - (8 * float(leftward) if gap_mm > 4 * CAP_MM else 0)

    return max(first_distances_mm, second_distances_mm, key=score_bulb_end)


def _join_sections(
    previous: CenterlineSection, following: CenterlineSection, labels: Volume
) -> bool:
    """Move both sections' ends to their junction. Contacts far from those ends do not count."""
    max_gap_mm = MAX_PYLORUS_BRIDGE_MM if following.lumen.structure is DUODENUM else MAX_BRIDGE_MM
    (exits,) = np.nonzero(previous.exit_distances_mm <= END_ZONE_MM)
    (entries,) = np.nonzero(following.entry_distances_mm <= END_ZONE_MM)
    distances, nearest = spatial.KDTree(
        previous.lumen.points_ras[exits], balanced_tree=False
    ).query(following.lumen.points_ras[entries], distance_upper_bound=max_gap_mm)
    is_near = np.isfinite(distances)
    exits, entries = exits[nearest[is_near]], entries[is_near]
    starts, ends = previous.lumen.points_ras[exits], following.lumen.points_ras[entries]
    gaps = compute_gap_lengths(labels, starts, ends)
    end_distances_mm = previous.exit_distances_mm[exits] + following.entry_distances_mm[entries]
    # The longer a bridge, the nearer to the ends it must be, or it could skip part of an organ.
    is_allowed = (gaps <= max_gap_mm) & (gaps + end_distances_mm <= 2 * END_ZONE_MM)
    if not is_allowed.any():
        return following.lumen.structure is DUODENUM and _add_detour(previous, following, labels)
    best = np.where(
        is_allowed, 5 * np.maximum(gaps, 1.5 * VOXEL_MM) + end_distances_mm, np.inf
    ).argmin()
    # The middle of the contact around the best pair.
    (contact,) = np.nonzero(
        (gaps <= gaps[best] + VOXEL_MM / 2) & (np.linalg.norm(ends - ends[best], axis=1) <= 15)
    )
    middle = contact[np.linalg.norm(ends[contact] - ends[contact].mean(axis=0), axis=1).argmin()]
    previous.exit, following.entry = int(exits[middle]), int(entries[middle])
    if following.lumen.structure is DUODENUM:
        following.entry_distances_mm = following.lumen.compute_geodesic_distances(following.entry)
        following.exit = following.lumen.find_central_node(
            np.flatnonzero(
                following.entry_distances_mm >= following.entry_distances_mm.max() - CAP_MM
            )
        )
    return True


def _add_detour(stomach: CenterlineSection, duodenum: CenterlineSection, labels: Volume) -> bool:
    """Bridge a missing bulb through one more point, if solid organs block the straight line."""
    start = stomach.lumen.points_ras[stomach.exit]
    end = duodenum.lumen.points_ras[duodenum.entry]
    # The descending part lies to the right of the pylorus, and the far end does not.
    if (end - start) @ RIGHT < 0:
        return False
    offsets = np.array(list(product(DETOUR_OFFSETS_MM, repeat=3)))
    candidates = (start + end) / 2 + offsets
    gaps_mm = sum(compute_gap_lengths(labels, candidates, point[None]) for point in (start, end))
    if np.min(gaps_mm) > MAX_DETOUR_MM:
        return False
    stomach.detour_point = candidates[np.argmin(gaps_mm)]
    return True


def _smooth_polyline(points: Array, max_displacements_mm: Array) -> Array:
    """Smooth an (N, 3) polyline iteratively, clamping each point's displacement."""
    resampled = resample_polyline(
        np.column_stack([points, max_displacements_mm]), SMOOTHING_STEP_MM
    )
    anchors, limits_mm = resampled[:, :3], resampled[:, 3:]
    limits_mm[[0, -1]] = 0
    smooth = anchors
    for _ in range(SMOOTHING_ITERATIONS):
        displacements = ndimage.gaussian_filter1d(smooth, 1, axis=0, mode="nearest") - anchors
        lengths = np.linalg.norm(displacements, axis=1, keepdims=True)
        smooth = anchors + displacements * np.minimum(1, limits_mm / np.maximum(lengths, 1e-9))
    rounded: Array = ndimage.gaussian_filter1d(smooth, 1.2, axis=0, mode="nearest")
    return rounded
