"""ERCP: the route to the papilla, the bile duct, and the angle of the C-arm."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import BILE_DUCT, DUODENUM
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Box, Volume
from AbdoSegLib.navigation.duct_tracing import Duct, trace_duct
from AbdoSegLib.navigation.papilla import Papilla
from AbdoSegLib.navigation.route import STEP_MM, Route, normalize_vectors
from AbdoSegLib.navigation.sampling import sample_structure
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.navigation.stent_detection import find_stent
from AbdoSegLib.segmentation import Segmentation

# The tip of a side-viewing scope lies this far past the papilla.
TIP_OVERSHOOT_MM = 12.0
MAX_ROUTE_DISTANCE_MM = 30.0
# The duct's angle is that of this length of its lower end.
LOWER_DUCT_MM = 20.0
OBLIQUE_ANGLES_DEG, CRANIAL_ANGLES_DEG = range(-40, 41, 5), range(-20, 21, 5)
SCOPE_RADIUS_MM = 7.0
# Costs of a view, against the fraction of the duct's length that it loses to foreshortening.
OVERLAP_COST, COST_PER_DEGREE = 0.5, 0.001
SEED_COUNT = 4


@dataclass(frozen=True, eq=False)
class ErcpPlan:
    """`duct_angle_deg` is between the lower duct, toward the liver, and the oral direction.

    Positive `oblique_deg` turn the C-arm's detector from anterior to the patient's left (LAO), and
    positive `cranial_deg` toward the head. `stent_ras` (2, 3) are the ends of a stent in place.
    """

    duct: Duct | None
    duct_angle_deg: int | None
    oblique_deg: int
    cranial_deg: int
    stent_ras: Array | None
    warnings: tuple[str, ...]


def truncate_route(route: Route, papilla_ras: Array) -> Route:
    index = route.find_nearest_index(papilla_ras, DUODENUM)
    distance_mm = np.linalg.norm(route.points_ras[index] - papilla_ras)
    if route.organ_ids[index] != DUODENUM.id or distance_mm > MAX_ROUTE_DISTANCE_MM:
        raise InputError(
            "The route does not reach the papilla; correct the labels, or add waypoints."
        )
    stop = index + 1 + round(TIP_OVERSHOOT_MM / STEP_MM)
    return replace(route, points_ras=route.points_ras[:stop], organ_ids=route.organ_ids[:stop])


def compute_view_axes(patient_rotation: Array, oblique_deg: float, cranial_deg: float) -> Array:
    """Return the RAS directions of the image's x and y, and from the detector to the tube."""
    oblique, cranial = np.radians([oblique_deg, cranial_deg])
    detector = np.array([-np.sin(oblique), np.cos(oblique), np.tan(cranial)]) * np.cos(cranial)
    x_axis = np.array([-np.cos(oblique), -np.sin(oblique), 0])
    return np.asarray(
        np.array([x_axis, np.cross(x_axis, detector), -detector]) @ patient_rotation.T
    )


def plan_ercp(
    scan: Volume,
    segmentation: Segmentation,
    boxes: dict[int, Box],
    route: Route,
    scope: Scope,
    papilla: Papilla,
    duct_points_ras: tuple[Array, ...],
) -> ErcpPlan:
    """Without `duct_points_ras`, the duct is traced from its label, if it has one."""
    papilla_ras, warnings = papilla.position_ras, []
    index = route.find_nearest_index(papilla_ras, DUODENUM)
    if papilla.is_proposed:
        warnings.append(
            "The papilla is a proposal from the anatomy; check it, and mark it if it is off."
        )
    if route.duodenal_depths_mm[index] > scope.insertion_limit_mm:
        warnings.append(f"The papilla lies beyond the insertion limit of {scope.name}.")
    if (stent_ras := find_stent(scan, segmentation, papilla_ras)) is not None:
        length_mm = np.linalg.norm(stent_ras[1] - stent_ras[0])
        warnings.append(
            f"A stent seems to be in place: a dense, thin object of {length_mm:.0f} mm leads to "
            "the papilla."
        )

    duct = None
    if duct_points_ras:
        duct = trace_duct(scan, segmentation, np.array(duct_points_ras), papilla_ras)
    elif len(label_ras := sample_structure(segmentation, BILE_DUCT, boxes, 1)):
        try:
            duct = trace_duct(
                scan, segmentation, _select_seeds(label_ras, papilla_ras), papilla_ras
            )
        except InputError as error:
            warnings.append(f"The labelled bile duct could not be traced. {error}")
    if duct is None:
        return ErcpPlan(None, None, 0, 0, stent_ras, tuple(warnings))
    lower_ras = duct.points_ras[duct.distances_mm >= duct.distances_mm[-1] - LOWER_DUCT_MM]
    cosine = normalize_vectors(lower_ras[-1] - lower_ras[0]) @ route.tangents[index]
    angle_deg = round(float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))))
    return ErcpPlan(duct, angle_deg, *_select_view(route, duct), stent_ras, tuple(warnings))


def _select_seeds(label_ras: Array, papilla_ras: Array) -> Array:
    """Return a central label voxel in each of several ranges of distance from the papilla."""
    order = np.argsort(np.linalg.norm(label_ras - papilla_ras, axis=1))
    groups = np.array_split(label_ras[order], min(3 * SEED_COUNT, len(order)))[::-3]
    return np.array([g[np.linalg.norm(g - g.mean(axis=0), axis=1).argmin()] for g in groups])


def _select_view(route: Route, duct: Duct) -> tuple[int, int]:
    """Return the angles at which the duct is least foreshortened and least hidden by the scope."""

    def compute_cost(angles_deg: tuple[int, int]) -> float:
        projection = compute_view_axes(route.patient_rotation, *angles_deg)[:2].T
        points = duct.points_ras @ projection
        length_mm = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
        distances_mm = spatial.distance.cdist(points, route.points_ras @ projection).min(axis=1)
        overlap = np.mean(distances_mm < SCOPE_RADIUS_MM + duct.diameters_mm / 2)
        tilt_cost = COST_PER_DEGREE * np.abs(angles_deg).sum()
        return float(OVERLAP_COST * overlap + tilt_cost - length_mm / duct.distances_mm[-1])

    return min(product(OBLIQUE_ANGLES_DEG, CRANIAL_ANGLES_DEG), key=compute_cost)
