"""The axis of the channel that is kept clear for the scope: the route, and a port at each end."""

import numpy as np
from scipy import ndimage, spatial

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.route import STEP_MM, compute_normal_directions, normalize_vectors

# Points belong to different loops if the axis between them is this many separations long.
LOOP_LENGTH_RATIO = 2
MAX_SEPARATION_STEPS = 300
PORT_LENGTHS_MM = np.arange(STEP_MM, 90, STEP_MM)
PORT_ANGLES_DEG = np.arange(0, 121, 15)
# A port that turns by one more degree must be this much shorter to be preferred.
PORT_MM_PER_DEGREE = 0.3
# The free space in front of an opening.
APPROACH_STEPS = 10


def separate_loops(points_ras: Array, separation_mm: float) -> Array:
    """Displace a route's points smoothly until its loops are `separation_mm` apart."""
    indices = np.arange(len(points_ras))
    is_other_loop = np.abs(indices[:, None] - indices) * STEP_MM > LOOP_LENGTH_RATIO * separation_mm
    points = points_ras.copy()
    for _ in range(MAX_SEPARATION_STEPS):
        distances_mm = np.where(is_other_loop, spatial.distance.cdist(points, points), np.inf)
        overlaps_mm = np.maximum(separation_mm - distances_mm.min(axis=1), 0)
        if overlaps_mm.max() < 0.2:
            return points
        directions = normalize_vectors(points - points[distances_mm.argmin(axis=1)])
        points += ndimage.gaussian_filter1d(
            directions * overlaps_mm[:, None] / 2, 5, axis=0, mode="nearest"
        )
    raise InputError(
        f"The route's loops cannot be kept {separation_mm:g} mm apart; correct the labels, or "
        "reduce the scope diameter or the wall thickness."
    )


def find_port(axis_ras: Array, lumen_ras: Array, separation_mm: float, margin_mm: float) -> Array:
    """Return the points of a straight extension of the last point of `axis_ras`.

    It stays `separation_mm` from the other loops. Its end, and the space in front of that, are
    `margin_mm` from `lumen_ras`.
    """
    tangent = normalize_vectors(axis_ras[-1] - axis_ras[-min(6, len(axis_ras))])
    normals = compute_normal_directions(tangent[None], 16)[0]
    angles_deg = np.repeat(PORT_ANGLES_DEG, len(normals))
    angles = np.radians(angles_deg)[:, None]
    directions = np.cos(angles) * tangent + np.sin(angles) * np.tile(
        normals, (len(PORT_ANGLES_DEG), 1)
    )
    rays = axis_ras[-1] + directions[:, None] * PORT_LENGTHS_MM[:, None]

    lumen_distances_mm, _ = spatial.KDTree(lumen_ras).query(rays, distance_upper_bound=margin_mm)
    is_free = np.isinf(lumen_distances_mm)
    is_valid = ndimage.minimum_filter1d(
        is_free, APPROACH_STEPS, axis=1, mode="constant", origin=-(APPROACH_STEPS // 2)
    )
    remaining_mm = np.arange(len(axis_ras))[::-1] * STEP_MM
    for step, length_mm in enumerate(PORT_LENGTHS_MM):
        distances_mm = spatial.distance.cdist(rays[:, step], axis_ras)
        is_other_loop = remaining_mm + length_mm > LOOP_LENGTH_RATIO * separation_mm
        is_valid[(distances_mm[:, is_other_loop] < separation_mm - 0.5).any(axis=1), step:] = False
        is_valid[distances_mm.min(axis=1) < separation_mm / 2 + 2, step] = False
    if not is_valid.any():
        raise InputError(
            "An end of the route is enclosed by the gut, so it cannot be opened; correct the "
            "labels, or reduce the scope diameter or the wall thickness."
        )
    costs = np.where(is_valid, PORT_LENGTHS_MM + PORT_MM_PER_DEGREE * angles_deg[:, None], np.inf)
    ray_index, last_step = divmod(int(costs.argmin()), len(PORT_LENGTHS_MM))
    port: Array = rays[ray_index, : last_step + 1]
    return port
