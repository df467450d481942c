"""Statements of what the collision check covered in one case, and of what it could not know."""

import numpy as np

from AbdoSegLib.anatomy import KNOWN_STRUCTURES, Category, Role, Structure
from AbdoSegLib.imaging.volume import Box, get_box_shape
from AbdoSegLib.navigation.obstacle_map import ObstacleMap

# The label of a vessel or duct that spans less than this is a fragment of it.
MIN_TUBE_EXTENT_MM = 60.0
GENERAL_LIMITATION = (
    "Vessels too small or too faint for the CT, and pleura, cannot be seen. Organs move with "
    "breathing and with the scope."
)


def describe_coverage(
    obstacle_map: ObstacleMap, boxes: dict[int, Box]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the sentences for `Plan.checked` and `Plan.unknown`. `boxes` are by label value."""
    segmentation, thresholds = obstacle_map.segmentation, obstacle_map.thresholds
    spacing = segmentation.labels.grid.spacing
    extents_mm = {
        label_value: np.linalg.norm(get_box_shape(box) * spacing)
        for label_value, box in boxes.items()
    }
    labelled = [structure for structure in segmentation.structures if structure.id in extents_mm]
    obstacles = [
        structure
        for structure in labelled
        if obstacle_map.is_obstacle(structure)
        and structure not in obstacle_map.region.puncture_radii_mm
    ]
    fragments = [s for s in obstacles if s.is_tubular and extents_mm[s.id] < MIN_TUBE_EXTENT_MM]
    uncertain = [s for s in obstacles if s.id in segmentation.metadata.uncertain]
    labelled_types = {structure.type_name for structure in labelled}
    unlabelled = [
        structure
        for structure in KNOWN_STRUCTURES
        if structure.role is Role.OBSTACLE
        and structure.name not in labelled_types
        and (structure.removable or structure.category is not Category.CAVITY)
    ]

    in_organs = "" if thresholds.is_enhanced is False else ", and for vessels in crossed organs"
    checked = [
        _list_structures(
            "Avoided as far as they are labelled", [s for s in obstacles if s not in fragments]
        ),
        f"The CT, for unlabelled soft tissue, gas and bone{in_organs}.",
        _list_structures("Assumed to continue beyond the label", obstacle_map.continued_vessels),
    ]
    unknown = [
        "The scan is unenhanced, so unlabelled vessels inside organs and masses cannot be seen."
        if thresholds.is_enhanced is False
        else "",
        "No vessel is labelled, so it is not known whether vessels are enhanced."
        if thresholds.is_enhanced is None
        else "",
        "The scan's values are clipped, so small pockets of gas look like fat."
        if thresholds.is_clipped
        else "",
        _list_structures("Labelled only in part, so the rest of the course is unknown", fragments),
        _list_structures("Labelled with low confidence", uncertain),
        _list_structures("Not labelled, so avoided only where the CT shows them", unlabelled),
        GENERAL_LIMITATION,
    ]
    return tuple(filter(None, checked)), tuple(filter(None, unknown))


def _list_structures(heading: str, structures: list[Structure]) -> str:
    return f"{heading}: {', '.join(s.display_name for s in structures)}." if structures else ""
