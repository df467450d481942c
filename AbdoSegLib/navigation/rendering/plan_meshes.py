"""What a plan adds to a 3D view: tubes for the route and the needles, and the map of reach."""

import numpy as np
from scipy import spatial

from AbdoSegLib.anatomy import BILE_DUCT, Structure
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.collision import MAX_ROUTE_DISTANCE_MM
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.route import STEP_MM, Route
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.surfaces.mesh import Mesh, SurfaceModel
from AbdoSegLib.surfaces.tubes import create_tube

ROUTE_COLOR = (30, 110, 255)
BRIDGE_COLOR = (255, 30, 30)
NEEDLE_COLOR = (20, 220, 110)
PAPILLA_COLOR = (150, 0, 200)
SCOPE_COLOR = (35, 38, 45)
FAN_COLOR = (255, 255, 255)
SHAFT_POINT_COUNT = 28
FAN_RAY_COUNT = 37
TINT_RADIUS_MM = 3.0
# From the shortest needle to the longest.
REACH_COLORS = np.array([(0, 200, 90), (0, 200, 220), (60, 70, 230)])


def create_route_model(plan: Plan) -> SurfaceModel:
    return SurfaceModel("route", ROUTE_COLOR, create_tube(plan.route.points_ras, 1.2))


def create_bridge_models(plan: Plan) -> list[SurfaceModel]:
    points = plan.route.points_ras
    return [
        SurfaceModel(
            f"bridge_{index}", BRIDGE_COLOR, create_tube(points[max(first - 1, 0) : last + 2], 2.4)
        )
        for index, (first, last) in enumerate(plan.open_bridges, start=1)
    ]


def create_needle_models(plan: Plan) -> list[SurfaceModel]:
    return [
        SurfaceModel(
            f"needle_{rank}",
            NEEDLE_COLOR,
            create_tube(np.array([path.entry_ras, path.target_ras]), 0.8),
        )
        for rank, path in enumerate(plan.ranking.paths, start=1)
    ]


def create_ercp_models(plan: Plan) -> list[SurfaceModel]:
    """Return a marker for the papilla, and a tube of the duct's median diameter along its axis."""
    if plan.ercp is None or plan.papilla is None:
        return []
    marker = create_tube(plan.papilla.position_ras + np.outer([-3, 3], [0, 0.1, 1]), 3)
    models = [SurfaceModel("papilla_marker", PAPILLA_COLOR, marker)]
    if duct := plan.ercp.duct:
        tube = create_tube(duct.points_ras, max(float(np.median(duct.diameters_mm)) / 2, 1))
        models.append(SurfaceModel("duct_axis", BILE_DUCT.color, tube))
    return models


def create_plan_models(plan: Plan) -> list[SurfaceModel]:
    return [
        create_route_model(plan),
        *create_bridge_models(plan),
        *create_needle_models(plan),
        *create_ercp_models(plan),
    ]


def compute_reach_colors(plan: Plan, structure: Structure, mesh: Mesh) -> Array | None:
    """A colour for each point of a wall: by needle length where the way is open, else its own."""
    reachable = plan.ranking.reachable_ras
    if structure not in MAX_ROUTE_DISTANCE_MM or not plan.ranking.paths:
        return None
    distances, _ = spatial.KDTree(reachable).query(mesh.points, distance_upper_bound=TINT_RADIUS_MM)
    fractions = (
        np.linalg.norm(mesh.points - plan.ranking.paths[0].target_ras, axis=1)
        / plan.request.scope.reach_mm
    )
    steps = np.linspace(0.2, 1, len(REACH_COLORS))
    ramp = np.column_stack([np.interp(fractions, steps, channel) for channel in REACH_COLORS.T])
    return np.where(np.isfinite(distances)[:, None], ramp, structure.color).astype(np.uint8)


def create_scope_models(
    route: Route, index: int, pose: Pose, scope: Scope
) -> tuple[SurfaceModel, SurfaceModel]:
    """The last stretch of the shaft, bent over to the wall, and the fan, which is not closed."""
    shaft_ras = route.points_ras[max(index - SHAFT_POINT_COUNT, 0) : index + 1]
    if len(shaft_ras) < 2:
        shaft_ras = route.points_ras[index] - np.outer([STEP_MM, 0], pose.tangent)
    bend = np.linspace(0, 1, len(shaft_ras))[:, None] ** 2 * (pose.contact_ras - shaft_ras[-1])
    arc_ras = pose.sample_sector(scope, FAN_RAY_COUNT, np.array([scope.depth_mm]))[:, 0]
    arc_indices = np.arange(1, FAN_RAY_COUNT)
    fan = Mesh(
        np.vstack([pose.contact_ras, arc_ras]),
        np.column_stack([0 * arc_indices, arc_indices, arc_indices + 1]),
    )
    return SurfaceModel("scope", SCOPE_COLOR, create_tube(shaft_ras + bend, 4)), SurfaceModel(
        "fan", FAN_COLOR, fan
    )
