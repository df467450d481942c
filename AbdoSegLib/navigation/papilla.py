"""The major papilla: a user's mark on the duodenal wall, or a proposal from the anatomy."""

from dataclasses import dataclass

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import BILE_DUCT, DUODENUM
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Box
from AbdoSegLib.navigation.gut_parts import Part, find_route_parts
from AbdoSegLib.navigation.route import Route, normalize_vectors
from AbdoSegLib.navigation.sampling import sample_structure, sample_surface
from AbdoSegLib.segmentation import Segmentation

MAX_SNAP_MM = 15.0
# The papilla lies about this fraction of the way down the pancreatic head, on the medial wall of
# the second part and slightly behind its axis.
HEAD_HEIGHT_FRACTION = 0.7
HEAD_RADIUS_MM = 35.0
POSTERIOR_WEIGHT = 0.3
# A labelled duct decides the position if its lower end is this close to the second part.
MAX_DUCT_GAP_MM = 20.0


@dataclass(frozen=True, eq=False)
class Papilla:
    """`position_ras` lies on the duodenal wall."""

    position_ras: Array
    is_proposed: bool


def snap_papilla(segmentation: Segmentation, boxes: dict[int, Box], mark_ras: Array) -> Papilla:
    """Move `mark_ras` to the duodenal wall, or raise `InputError` if it is too far from it."""
    wall_ras = sample_surface(segmentation, DUODENUM, boxes)
    if not len(wall_ras):
        raise InputError("The papilla is marked, but no duodenum is labelled; draw the duodenum.")
    distances_mm = np.linalg.norm(wall_ras - mark_ras, axis=1)
    if distances_mm.min() > MAX_SNAP_MM:
        raise InputError(
            f"The papilla is marked {distances_mm.min():.0f} mm from the duodenum's wall; mark it "
            f"within {MAX_SNAP_MM:g} mm of that wall."
        )
    return Papilla(wall_ras[distances_mm.argmin()], is_proposed=False)


def propose_papilla(
    segmentation: Segmentation, boxes: dict[int, Box], route: Route, pancreas_ras: Array
) -> Papilla:
    """Use the lower end of a labelled bile duct, or else the pancreatic head."""
    (section,) = np.nonzero(find_route_parts(route) == Part.SECOND)
    if not len(section):
        raise InputError(
            "The route does not reach the second part of the duodenum; correct the labels, or add "
            "waypoints."
        )
    right, anterior, superior = route.patient_rotation.T
    wall_ras = sample_surface(segmentation, DUODENUM, boxes)
    _, nearest = spatial.KDTree(route.points_ras).query(wall_ras)
    if (is_in_section := np.isin(nearest, section)).any():
        wall_ras = wall_ras[is_in_section]
    if len(duct_ras := sample_structure(segmentation, BILE_DUCT, boxes, 1)):
        distances_mm = np.linalg.norm(wall_ras - duct_ras[(duct_ras @ superior).argmin()], axis=1)
        if distances_mm.min() <= MAX_DUCT_GAP_MM:
            return Papilla(wall_ras[distances_mm.argmin()], is_proposed=True)

    centers_ras = route.points_ras[section]
    center_ras, medial = centers_ras[len(centers_ras) * 3 // 5], -right
    head_ras = pancreas_ras[spatial.KDTree(centers_ras).query(pancreas_ras)[0] <= HEAD_RADIUS_MM]
    if len(head_ras):
        bottom_mm, top_mm = np.percentile(head_ras @ superior, (2, 98))
        offsets_mm = centers_ras @ superior - top_mm + HEAD_HEIGHT_FRACTION * (top_mm - bottom_mm)
        center_ras = centers_ras[np.abs(offsets_mm).argmin()]
        medial = head_ras.mean(axis=0) - center_ras
        medial = normalize_vectors(medial - superior * (medial @ superior))
    offsets = wall_ras - center_ras
    scores = normalize_vectors(offsets) @ normalize_vectors(medial - POSTERIOR_WEIGHT * anterior)
    scores -= np.linalg.norm(offsets, axis=1) / 100
    return Papilla(wall_ras[scores.argmax()], is_proposed=True)
