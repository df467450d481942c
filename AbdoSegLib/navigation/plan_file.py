"""A plan as JSON. It names no file and no patient."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib import NOTICE, __version__
from AbdoSegLib.anatomy import KNOWN_STRUCTURES
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.duct_tracing import Duct
from AbdoSegLib.navigation.input_signature import InputSignature
from AbdoSegLib.navigation.needles import BRIDGE_CAUTION, DrainageFit, NeedlePath, Ranking
from AbdoSegLib.navigation.papilla import Papilla
from AbdoSegLib.navigation.plan import Plan, Request
from AbdoSegLib.navigation.procedures.ercp import ErcpPlan
from AbdoSegLib.navigation.route import Route
from AbdoSegLib.navigation.scopes import Scope
from AbdoSegLib.navigation.stations import Station
from AbdoSegLib.navigation.stents import SIZE_COLUMNS, Stent
from AbdoSegLib.storage.formats import FileFormat, translate_read_errors


def _serialize_points(points: Array | None) -> Any:
    return None if points is None else np.round(points, 3).tolist()


def _parse_points(values: Any) -> Array:
    points = np.array(values, float).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("a point is not finite")
    return points


def _parse_optional_point(values: Any) -> Array | None:
    return None if values is None else _parse_points(values).reshape(3)


def plan_to_dict(plan: Plan) -> dict[str, Any]:
    request, route, signature = plan.request, plan.route, plan.signature

    def get_junction_distance(index: int) -> int | None:
        distance = route.measure_from_junction(index)
        return None if distance is None else round(distance)

    return {
        "format_version": PLAN_FORMAT.version,
        "abdoseg_version": __version__,
        "notice": NOTICE,
        "warnings": plan.warnings,
        "planner_version": signature.planner_version,
        "inputs": {
            "labels_hash": signature.labels_hash,
            "corners_ras": _serialize_points(signature.corners_ras),
            "scan_checksum": signature.scan_checksum,
        },
        "display_names": plan.display_names,
        "scope": request.scope.to_dict(),
        "procedure": str(request.procedure),
        "patient_rotation": route.patient_rotation.tolist(),
        "stents": [
            {"name": stent.name} | {key: getattr(stent, key) for key in SIZE_COLUMNS}
            for stent in request.stents
        ],
        "duct_points_ras": [_serialize_points(point) for point in request.duct_points_ras],
        "papilla": plan.papilla
        and {
            "position_ras": _serialize_points(plan.papilla.position_ras),
            "proposed": plan.papilla.is_proposed,
        },
        "ercp": plan.ercp and _serialize_ercp(plan.ercp),
        "registration_error_mm": plan.registration_error_mm,
        "target_ras": _serialize_points(request.target_ras),
        "papilla_ras": _serialize_points(request.papilla_ras),
        "stations": [
            {
                "name": station.name,
                "index": station.index,
                "turn_deg": station.turn_deg,
                "in_view": station.in_view,
                "position_ras": _serialize_points(route.points_ras[station.index]),
                "from_junction_mm": get_junction_distance(station.index),
            }
            for station in plan.stations
        ],
        "needle_paths": [
            {
                "entry_ras": _serialize_points(path.entry_ras),
                "target_ras": _serialize_points(path.target_ras),
                "wall": path.wall,
                "route_index": path.route_index,
                "from_junction_mm": get_junction_distance(path.route_index),
                "length_mm": path.length_mm,
                "angle_deg": path.angle_deg,
                "clearance_mm": path.clearance_mm,
                "nearest_obstacle": path.nearest_obstacle,
                "vessel_clearance_mm": path.vessel_clearance_mm,
                "nearest_vessel": path.nearest_vessel,
                "passes_through": path.passes_through,
                "ct_findings": path.ct_findings,
                "beyond_bridge": path.beyond_bridge,
                "cautions": path.cautions,
                "tied": path.is_tied,
                "part": path.part,
                "side": path.side,
                "flags": path.flags,
                "notes": path.notes,
                "lesion_run_mm": path.lesion_run_mm,
                **(_serialize_drainage(path.drainage) if path.drainage else {}),
                "checked": plan.checked,
                "unknown": plan.unknown,
            }
            for path in plan.ranking.paths
        ],
        "no_path_reason": plan.ranking.reason,
        "route": {
            "length_mm": round(route.length_mm),
            "notes": plan.notes,
            "edited": request.route_ras is not None,
            "waypoints_ras": [_serialize_points(point) for point in request.waypoints_ras],
            "bridges": route.bridges,
            "bridges_accepted": request.bridges_accepted,
            "points_ras": _serialize_points(route.points_ras),
            "organ_ids": route.organ_ids.tolist(),
        },
        "reachable_wall_ras": _serialize_points(plan.ranking.reachable_ras),
    }


def _serialize_drainage(fit: DrainageFit) -> dict[str, Any]:
    return {
        "cavity": fit.cavity,
        "wall_distance_mm": fit.wall_distance_mm,
        "cavity_depth_mm": fit.depth_mm,
        "cavity_diameter_mm": fit.diameter_mm,
        "stents": fit.stents,
    }


def _parse_drainage(entry: dict[str, Any]) -> DrainageFit:
    sizes_mm = (entry[key] for key in ("wall_distance_mm", "cavity_depth_mm", "cavity_diameter_mm"))
    wall_distance_mm, depth_mm, diameter_mm = sizes_mm
    return DrainageFit(
        entry["cavity"], wall_distance_mm, depth_mm, diameter_mm, tuple(entry["stents"])
    )


def _serialize_ercp(ercp: ErcpPlan) -> dict[str, Any]:
    return {
        "duct": ercp.duct
        and {
            "points_ras": _serialize_points(ercp.duct.points_ras),
            "diameters_mm": ercp.duct.diameters_mm.tolist(),
            "narrowest_index": ercp.duct.narrowest_index,
        },
        "duct_angle_deg": ercp.duct_angle_deg,
        "oblique_deg": ercp.oblique_deg,
        "cranial_deg": ercp.cranial_deg,
        "stent_ras": _serialize_points(ercp.stent_ras),
        "warnings": ercp.warnings,
    }


def _parse_ercp(entry: dict[str, Any]) -> ErcpPlan:
    duct = entry["duct"]
    return ErcpPlan(
        duct and Duct(_parse_points(duct["points_ras"]), np.array(duct["diameters_mm"], float)),
        entry["duct_angle_deg"],
        entry["oblique_deg"],
        entry["cranial_deg"],
        entry["stent_ras"] and _parse_points(entry["stent_ras"]),
        tuple(entry["warnings"]),
    )


def parse_plan(text: str | bytes, name: str) -> Plan:
    with translate_read_errors(f"The plan {name}", PLAN_FORMAT.remedy):
        return _parse_current_format(
            PLAN_FORMAT.migrate_document(json.loads(text), f"The plan {name}")
        )


def read_plan(path: Path) -> Plan:
    try:
        return parse_plan(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"The plan {path} cannot be opened; check the path.") from error


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has display names for keys, and no record of its inputs, so it is always stale."""
    names = {structure.display_name: structure.name for structure in KNOWN_STRUCTURES}
    display_names = {name: title for title, name in names.items()}
    for station in stored["stations"]:
        station["in_view"] = [names.get(title, title) for title in station["in_view"]]
    for path in stored["needle_paths"]:
        cautions = [f"the CT suggests {k} along {mm} mm" for k, mm in path["ct_findings"].items()]
        path |= {
            "nearest_obstacle": names.get(path["nearest_obstacle"], path["nearest_obstacle"]),
            "passes_through": {names.get(k, k): mm for k, mm in path["passes_through"].items()},
            "vessel_clearance_mm": None,
            "nearest_vessel": None,
            "tied": False,
            "cautions": cautions + [BRIDGE_CAUTION] * path["beyond_bridge"],
        }
    inputs: dict[str, Any] = {"labels_hash": "", "corners_ras": [], "scan_checksum": None}
    return stored | {"planner_version": 1, "inputs": inputs, "display_names": display_names}


def _migrate_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has biopsies only, and names no site."""
    for path in stored["needle_paths"]:
        path |= {"part": "", "side": "", "flags": {}, "notes": [], "lesion_run_mm": None}
    return stored | {
        "procedure": "biopsy",
        "patient_rotation": np.eye(3).tolist(),
        "stents": [],
        "duct_points_ras": [],
        "papilla": None,
        "ercp": None,
        "registration_error_mm": None,
    }


PLAN_FORMAT = FileFormat("plan", "make the plan again", (_migrate_format_1, _migrate_format_2))


def _parse_current_format(stored: dict[str, Any]) -> Plan:
    route_fields, path_entries, inputs = stored["route"], stored["needle_paths"], stored["inputs"]
    route = Route(
        _parse_points(route_fields["points_ras"]),
        np.array(route_fields["organ_ids"], np.uint8),
        _parse_points(stored["patient_rotation"]).reshape(3, 3),
    )
    if not 1 < len(route.points_ras) == len(route.organ_ids):
        raise ValueError("route.points_ras and route.organ_ids need equal lengths over 1")
    request = Request(
        _parse_optional_point(stored["target_ras"]),
        _parse_optional_point(stored["papilla_ras"]),
        tuple(_parse_points(route_fields["waypoints_ras"])),
        route.points_ras if route_fields["edited"] else None,
        route_fields["bridges_accepted"],
        Scope.from_dict(stored["scope"]),
        stored["procedure"],
        tuple(Stent(row["name"], *(row[key] for key in SIZE_COLUMNS)) for row in stored["stents"]),
        tuple(_parse_points(stored["duct_points_ras"])),
    )
    stations = tuple(
        Station(entry["name"], entry["index"], entry["turn_deg"], tuple(entry["in_view"]))
        for entry in stored["stations"]
    )
    ranking = Ranking(
        tuple(map(_parse_path, path_entries)),
        _parse_points(stored["reachable_wall_ras"]),
        stored["no_path_reason"],
    )
    checked, unknown = (
        tuple(path_entries[0][key]) if path_entries else () for key in ("checked", "unknown")
    )
    signature = InputSignature(
        inputs["labels_hash"],
        _parse_points(inputs["corners_ras"]),
        inputs["scan_checksum"],
        stored["planner_version"],
    )
    papilla = stored["papilla"]
    notes, display_names = tuple(route_fields["notes"]), dict(stored["display_names"])
    return Plan(
        request,
        route,
        stations,
        notes,
        ranking,
        checked,
        unknown,
        display_names,
        signature,
        papilla and Papilla(_parse_points(papilla["position_ras"]).reshape(3), papilla["proposed"]),
        stored["ercp"] and _parse_ercp(stored["ercp"]),
        stored["registration_error_mm"],
    )


def _parse_path(entry: dict[str, Any]) -> NeedlePath:
    return NeedlePath(
        entry_ras=_parse_points(entry["entry_ras"]).reshape(3),
        target_ras=_parse_points(entry["target_ras"]).reshape(3),
        route_index=entry["route_index"],
        wall=entry["wall"],
        length_mm=entry["length_mm"],
        angle_deg=entry["angle_deg"],
        clearance_mm=entry["clearance_mm"],
        nearest_obstacle=entry["nearest_obstacle"],
        vessel_clearance_mm=entry["vessel_clearance_mm"],
        nearest_vessel=entry["nearest_vessel"],
        passes_through=entry["passes_through"],
        ct_findings=entry["ct_findings"],
        beyond_bridge=entry["beyond_bridge"],
        cautions=tuple(entry["cautions"]),
        is_tied=entry["tied"],
        part=entry["part"],
        side=entry["side"],
        flags={name: tuple(remarks) for name, remarks in entry["flags"].items()},
        notes=tuple(entry["notes"]),
        lesion_run_mm=entry["lesion_run_mm"],
        drainage=_parse_drainage(entry) if "wall_distance_mm" in entry else None,
    )
