"""The anatomical parts and walls of the stomach and duodenum, from the bends of the route."""

from enum import StrEnum

import numpy as np

from AbdoSegLib.anatomy import DUODENUM, ESOPHAGUS, STOMACH
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.route import Route, normalize_vectors

RIGHT, ANTERIOR, SUPERIOR = np.eye(3)
CARDIA_RADIUS_MM = 25.0
# The angular notch is sought within this range of distances before the pylorus.
ANTRUM_LENGTH_RANGE_MM = (35.0, 90.0)
# The superior and inferior flexures are sought within these distances past the duodenum's start.
BULB_LENGTH_RANGE_MM = (20.0, 50.0)
INFERIOR_FLEXURE_RANGE_MM = (60.0, 150.0)
# The route runs in a direction if its tangent has this component along it.
MIN_COMPONENT = 0.6
DUODENAL_WALLS = (
    ("medial wall", "lateral wall"),
    ("posterior wall", "anterior wall"),
    ("inferior wall", "superior wall"),
)


class Part(StrEnum):
    ESOPHAGUS = "esophagus"
    CARDIA = "cardia"
    FUNDUS = "fundus"
    BODY = "gastric body"
    ANTRUM = "antrum"
    BULB = "duodenal bulb"
    SECOND = "second part of the duodenum"
    THIRD = "third part of the duodenum"


def find_route_parts(route: Route) -> Array:
    """Return the `Part` of each route point as a string, which is empty in a bridge."""
    tangents = route.tangents @ route.patient_rotation
    parts = np.full(len(tangents), "", "U32")
    parts[route.organ_ids == ESOPHAGUS.id] = Part.ESOPHAGUS
    if (in_stomach := route.organ_ids == STOMACH.id).any():
        remaining_mm = route.distances_mm[in_stomach][-1] - route.distances_mm
        shortest_mm, longest_mm = ANTRUM_LENGTH_RANGE_MM
        # The stomach turns to the right at the angular notch.
        is_rightward = (tangents @ RIGHT > MIN_COMPONENT) & (remaining_mm <= longest_mm)
        length_mm = remaining_mm[in_stomach & is_rightward].max(initial=shortest_mm)
        length_mm = min(length_mm, remaining_mm[in_stomach][0] / 2)
        parts[in_stomach] = np.where(remaining_mm <= length_mm, Part.ANTRUM, Part.BODY)[in_stomach]
    if (in_duodenum := route.organ_ids == DUODENUM.id).any():
        depths_mm = route.duodenal_depths_mm[in_duodenum]
        descents = -tangents[in_duodenum] @ SUPERIOR
        shortest_mm, longest_mm = BULB_LENGTH_RANGE_MM
        bulb_mm = max(depths_mm[descents > MIN_COMPONENT].min(initial=longest_mm), shortest_mm)
        shortest_mm, longest_mm = INFERIOR_FLEXURE_RANGE_MM
        is_leftward = (-tangents[in_duodenum] @ RIGHT > descents) & (descents < MIN_COMPONENT)
        is_leftward &= depths_mm >= max(shortest_mm, bulb_mm + 30)
        flexure_mm = depths_mm[is_leftward].min(initial=longest_mm)
        parts[in_duodenum] = np.select(
            [depths_mm < bulb_mm, depths_mm < flexure_mm], [Part.BULB, Part.SECOND], Part.THIRD
        )
    return parts


def locate_wall_point(route: Route, index: int, point_ras: Array) -> tuple[str, str]:
    """Return the part and the wall of `point_ras`, which is reached from route point `index`."""
    part, rotation = str(find_route_parts(route)[index]), route.patient_rotation
    direction = normalize_vectors((point_ras - route.points_ras[index]) @ rotation)
    if route.organ_ids[index] == DUODENUM.id:
        axis = int(np.abs(direction).argmax())
        return part, DUODENAL_WALLS[axis][int(direction[axis] > 0)]
    if part == Part.BODY and route.junction_index is not None:
        offset = (point_ras - route.points_ras[route.junction_index]) @ rotation
        if np.linalg.norm(offset) <= CARDIA_RADIUS_MM:
            part = Part.CARDIA.value
        elif offset @ SUPERIOR > 0:
            part = Part.FUNDUS.value
    # From the front, the lesser curvature is on the inside of the stomach's turn to the right.
    inward = normalize_vectors(np.cross(route.tangents[index] @ rotation, ANTERIOR) + 0.3 * RIGHT)
    if abs(direction @ ANTERIOR) > abs(direction @ inward):
        return part, "anterior wall" if direction @ ANTERIOR > 0 else "posterior wall"
    return part, "lesser curvature" if direction @ inward > 0 else "greater curvature"
