"""The standard stations of an examination, and what is in view from each."""

from dataclasses import dataclass

import numpy as np

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import AORTA, BILE_DUCT, GALLBLADDER, LIVER, PANCREAS, PORTAL_VEIN, Role
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.gut_parts import Part, find_route_parts
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.route import Route
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.segmentation import Segmentation

JUNCTION, PAPILLA = "Gastro-esophageal junction", "Papilla"
BODY, ANTRUM, BULB, DESCENDING = "Gastric body", "Antrum", "Duodenal bulb", "Descending duodenum"
STATION_NAMES = {Part.BODY: BODY, Part.ANTRUM: ANTRUM, Part.BULB: BULB, Part.SECOND: DESCENDING}
# The structures by which an operator recognizes each station, in order of importance.
LANDMARKS = {
    JUNCTION: (AORTA, LIVER, anatomy.OTHER_ARTERY),
    BODY: (PANCREAS, PORTAL_VEIN, anatomy.KIDNEY_LEFT, anatomy.SPLEEN),
    ANTRUM: (PANCREAS, GALLBLADDER, PORTAL_VEIN, LIVER),
    BULB: (BILE_DUCT, PORTAL_VEIN, GALLBLADDER, PANCREAS),
    DESCENDING: (PANCREAS, AORTA, anatomy.VENA_CAVA),
    PAPILLA: (BILE_DUCT, anatomy.PANCREATIC_DUCT, PANCREAS),
}
MAX_LANDMARK_COUNT = 3
TURNS_DEG = np.arange(-180, 180, 15)
RAY_COUNT = 25
DEPTH_STEP_MM = 2.5
MIN_SAMPLES_IN_VIEW = 2
LESION_WEIGHT, OTHER_WEIGHT = 3.0, 0.02
# A station lies at least this fraction of its part's length from both ends of the part.
END_MARGIN_FRACTION = 0.25


@dataclass(frozen=True)
class Station:
    """`in_view` has the names of all that a full turn shows, nearest first.

    `turn_deg` is the turn that best shows the station's landmarks and any lesion.
    """

    name: str
    index: int
    turn_deg: float
    in_view: tuple[str, ...]

    @property
    def landmarks(self) -> list[str]:
        names = [s.name for s in LANDMARKS.get(self.name, ()) if s.name in self.in_view]
        return names[:MAX_LANDMARK_COUNT]


def find_stations(
    route: Route,
    segmentation: Segmentation,
    scope: Scope,
    pancreas_ras: Array,
    papilla_ras: Array | None,
) -> tuple[Station, ...]:
    """`pancreas_ras` (N, 3) samples the pancreas, and may be empty."""
    indices = {} if route.junction_index is None else {JUNCTION: route.junction_index}
    parts = find_route_parts(route)
    for part, name in STATION_NAMES.items():
        if len(section := np.flatnonzero(parts == part)):
            indices[name] = int(section[len(section) // 2])
            if part in (Part.BODY, Part.SECOND) and len(pancreas_ras):
                margin = int(END_MARGIN_FRACTION * len(section))
                section = section[margin : len(section) - margin]
                offsets = route.points_ras[section, None] - pancreas_ras
                proximities = np.exp(-np.linalg.norm(offsets, axis=2) / 20).sum(axis=1)
                indices[name] = int(section[proximities.argmax()])
    if papilla_ras is not None:
        indices[PAPILLA] = route.find_nearest_index(papilla_ras, anatomy.DUODENUM)
    stations = []
    for name, index in sorted(indices.items(), key=lambda item: item[1]):
        turn_deg, in_view = _find_best_view(route, index, name, segmentation, scope)
        if papilla_ras is not None and name == PAPILLA:
            turn_deg = round(route.compute_turn_angle(index, papilla_ras - route.points_ras[index]))
        stations.append(Station(name, index, turn_deg, in_view))
    return tuple(stations)


def find_station_at(route: Route, stations: tuple[Station, ...], index: int) -> int | None:
    """Return the index in `stations` of the nearest one in the part of route point `index`."""
    name = STATION_NAMES.get(find_route_parts(route)[index])
    ranks = [
        (name is not None and s.name not in (name, PAPILLA), abs(s.index - index)) for s in stations
    ]
    return ranks.index(min(ranks)) if ranks else None


def _find_best_view(
    route: Route, index: int, name: str, segmentation: Segmentation, scope: Scope
) -> tuple[float, tuple[str, ...]]:
    labels, depths_mm = segmentation.labels, np.arange(1, scope.depth_mm, DEPTH_STEP_MM)
    poses = Pose.from_turns(route, index, TURNS_DEG, labels)
    samples = labels.sample_nearest(
        np.array([pose.sample_sector(scope, RAY_COUNT, depths_mm) for pose in poses])
    )
    landmark_weights = {s.name: 0.5**rank for rank, s in enumerate(LANDMARKS[name])}
    landmark_weights[anatomy.LESION.name] = LESION_WEIGHT
    scores, first_depths = np.zeros(len(poses)), {}
    for structure in segmentation.structures:
        mask = samples == structure.id
        counts = np.count_nonzero(mask, axis=(1, 2))
        if structure.role is not Role.LUMEN and counts.sum() >= MIN_SAMPLES_IN_VIEW:
            first_depths[structure.name] = int(mask.any(axis=(0, 1)).argmax())
            # Each structure counts by its visible fraction, so the liver does not outweigh a duct.
            scores += (
                landmark_weights.get(structure.type_name, OTHER_WEIGHT) * counts / counts.max()
            )
    return int(TURNS_DEG[scores.argmax()]), tuple(
        sorted(first_depths, key=first_depths.__getitem__)
    )
