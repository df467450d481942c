"""The parts of a plan in words, for the command line, the panel and the report alike."""

from collections.abc import Iterable

import numpy as np

from AbdoSegLib.anatomy import DUODENUM
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.duct_tracing import MIN_DIAMETER_MM
from AbdoSegLib.navigation.gut_parts import locate_wall_point
from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.obstacle_map import MAX_CLEARANCE_MM
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.procedures.ercp import ErcpPlan
from AbdoSegLib.navigation.route import Route
from AbdoSegLib.navigation.stations import Station

INCISORS_TO_JUNCTION_MM = 400
# The duct's diameter is listed at every this many of its points.
PROFILE_STRIDE = 5


def format_route_position(route: Route, index: int) -> str:
    distance_mm = route.measure_from_junction(index)
    if distance_mm is None:
        return f"{route.distances_mm[index] / 10:.0f} cm from the route's start"
    if abs(distance_mm) < 5:
        return "at the junction"
    return f"{abs(distance_mm) / 10:.0f} cm {'past' if distance_mm > 0 else 'before'} the junction"


def format_site_name(rank: int, path: NeedlePath) -> str:
    """The part implies the organ, as in "2. Second part, medial wall"."""
    part = (path.part or path.wall).removesuffix(" of the duodenum").removeprefix("duodenal ")
    name = ", ".join(filter(None, [part.capitalize(), path.side]))
    return f"{rank}. {name}{' (tied)' if path.is_tied else ''}"


def format_scope_position(route: Route, index: int, direction: Array) -> str:
    """Give the insertion depth, and the turn that makes the probe face `direction`."""
    turn_deg = 5 * round(route.compute_turn_angle(index, direction) / 5)
    turn = f"turned {abs(turn_deg)}° {'clockwise' if turn_deg > 0 else 'counterclockwise'}"
    position = format_route_position(route, index)
    if (distance_mm := route.measure_from_junction(index)) is not None:
        estimate_cm = 5 * round((INCISORS_TO_JUNCTION_MM + distance_mm) / 50)
        position += f", about {estimate_cm} cm from the incisors (estimate)"
    return f"{position}; {turn if turn_deg else 'not turned'}"


def describe_site(plan: Plan, path: NeedlePath) -> dict[str, str]:
    """Return the facts of a puncture site by heading, apart from its cautions."""
    direction = path.target_ras - path.entry_ras
    facts = {
        "Scope": format_scope_position(plan.route, path.route_index, direction),
        "Needle": f"{path.length_mm} mm, at {path.angle_deg}° to the shaft",
        "In the lesion": f"{path.lesion_run_mm} mm, up to the target" if path.lesion_run_mm else "",
    }
    if fit := path.drainage:
        facts["Wall to wall"] = f"{fit.wall_distance_mm} mm"
        facts["Cavity"] = f"{fit.depth_mm} mm deep beyond the entry, {fit.diameter_mm} mm across"
        facts["Stents"] = ", ".join(fit.stents) or "none"
    facts |= {
        "Clearance": format_clearance(plan, path),
        "Through": format_tissues(plan, path),
        "Flagged": "; ".join(
            f"{plan.get_display_name(name)}: {', '.join(remarks)}"
            for name, remarks in path.flags.items()
        ),
        "Note": " ".join(path.notes),
    }
    return {heading: text for heading, text in facts.items() if text}


def format_view_angles(ercp: ErcpPlan) -> str:
    angles = [
        f"{names[angle_deg > 0]} {abs(angle_deg)}°"
        for angle_deg, names in (
            (ercp.oblique_deg, ("RAO", "LAO")),
            (ercp.cranial_deg, ("caudal", "cranial")),
        )
        if angle_deg
    ]
    return ", ".join(angles) or "Frontal"


def describe_ercp(plan: Plan) -> dict[str, str]:
    """Return the facts of an ERCP plan by heading; there are none for another procedure."""
    ercp, papilla, route = plan.ercp, plan.papilla, plan.route
    if ercp is None or papilla is None:
        return {}
    index = route.find_nearest_index(papilla.position_ras, DUODENUM)
    location = ", ".join(locate_wall_point(route, index, papilla.position_ras))
    facts = {
        "Papilla": f"{'proposed' if papilla.is_proposed else 'marked'}; {location}",
        "Scope": format_scope_position(
            route, index, papilla.position_ras - route.points_ras[index]
        ),
    }
    if (duct := ercp.duct) is None:
        return facts | {"Bile duct": "not traced; give a point in its upper part"}
    gap_mm = np.linalg.norm(duct.points_ras[-1] - papilla.position_ras)
    heights_mm = gap_mm + duct.distances_mm[-1] - duct.distances_mm

    def format_diameter(point_index: int) -> str:
        diameter_mm = duct.diameters_mm[point_index]
        diameter = f"{diameter_mm:.0f}" if diameter_mm else f"under {MIN_DIAMETER_MM:g}"
        return f"{diameter} mm at {heights_mm[point_index]:.0f} mm"

    profile_indices = range(len(heights_mm) - 1, -1, -PROFILE_STRIDE)
    return facts | {
        "Bile duct": f"{duct.distances_mm[-1]:.0f} mm traced, to {gap_mm:.0f} mm from the papilla",
        "Widest": f"{format_diameter(int(duct.diameters_mm.argmax()))} from the papilla",
        "Narrowest": f"{format_diameter(duct.narrowest_index)} from the papilla",
        "Diameters": ", ".join(map(format_diameter, profile_indices)),
        "Angle": f"{ercp.duct_angle_deg}° between the lower duct and the duodenum",
        "C-arm": format_view_angles(ercp),
    }


def format_station_view(plan: Plan, station: Station) -> str:
    landmarks = format_names(plan, station.landmarks)
    return f"Look for: {landmarks}." if landmarks else ""


def format_clearance(plan: Plan, path: NeedlePath) -> str:
    """Name the nearest obstacle, and the nearest vessel if that is another."""
    if path.nearest_obstacle is None:
        return f"{MAX_CLEARANCE_MM} mm or more from any obstacle"
    distances_mm = {path.nearest_obstacle: path.clearance_mm}
    if path.nearest_vessel and path.vessel_clearance_mm is not None:
        distances_mm[path.nearest_vessel] = path.vessel_clearance_mm
    return ", ".join(
        f"{distance_mm} mm from {plan.get_display_name(name)}"
        for name, distance_mm in distances_mm.items()
    )


def format_tissues(plan: Plan, path: NeedlePath) -> str:
    return ", ".join(
        f"{plan.get_display_name(name)} {length_mm} mm"
        for name, length_mm in path.passes_through.items()
    )


def format_names(plan: Plan, names: Iterable[str]) -> str:
    return ", ".join(map(plan.get_display_name, names))
