"""A plan as Slicer markups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from AbdoSegLib.anatomy import BILE_DUCT
from AbdoSegLib.imaging.volume import RAS_TO_LPS, Array, transform_points
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.rendering.plan_meshes import BRIDGE_COLOR, NEEDLE_COLOR, ROUTE_COLOR

# Slicer reads the format's version from this name. Nothing is fetched.
SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)


def _create_markup(
    markup_type: str, name: str, color: tuple[int, int, int], points: Mapping[str, Array]
) -> Any:
    return {
        "type": markup_type,
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "controlPoints": [
            {"label": label, "position": transform_points(RAS_TO_LPS, point).round(3).tolist()}
            for label, point in points.items()
        ],
        "display": {"selectedColor": np.divide(color, 255).tolist()},
    }


def create_plan_markups(plan: Plan) -> dict[str, Any]:
    route, target = plan.route, plan.request.target_ras
    control_points = {
        str(index): point for index, point in enumerate(route.control_points_ras, start=1)
    }
    fiducials = {station.name: route.points_ras[station.index] for station in plan.stations}
    fiducials |= {} if target is None else {"Target": target}
    if papilla := plan.papilla:
        fiducials["Papilla, proposed" if papilla.is_proposed else "Papilla, marked"] = (
            papilla.position_ras
        )
    markups = [
        _create_markup("Curve", "Route", ROUTE_COLOR, control_points),
        _create_markup("Fiducial", "Stations", ROUTE_COLOR, fiducials),
    ]
    for index, (first, last) in enumerate(plan.open_bridges, start=1):
        ends = {"Start": route.points_ras[first], "End": route.points_ras[last]}
        markups.append(_create_markup("Line", f"Bridge {index}", BRIDGE_COLOR, ends))
    for rank, path in enumerate(plan.ranking.paths, start=1):
        ends = {"Entry": path.entry_ras, "Target": path.target_ras}
        markups.append(_create_markup("Line", f"Needle {rank}", NEEDLE_COLOR, ends))
    if duct := plan.ercp and plan.ercp.duct:
        points = {str(index): point for index, point in enumerate(duct.points_ras[::2], start=1)}
        markups.append(_create_markup("Curve", "Bile duct", BILE_DUCT.color, points))
    return {"@schema": SCHEMA, "markups": markups}
