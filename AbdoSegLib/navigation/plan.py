"""A plan: the route, its stations and the needle paths to a target."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from AbdoSegLib.anatomy import PANCREAS, Structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.navigation.centerline import find_centerline
from AbdoSegLib.navigation.coverage import describe_coverage
from AbdoSegLib.navigation.flags import attach_flags
from AbdoSegLib.navigation.input_signature import InputSignature, compute_layer_boxes
from AbdoSegLib.navigation.label_fit import validate_label_fit
from AbdoSegLib.navigation.needles import NeedleProcedure, Ranking, rank_paths
from AbdoSegLib.navigation.obstacle_map import ObstacleMap
from AbdoSegLib.navigation.papilla import Papilla, propose_papilla, snap_papilla
from AbdoSegLib.navigation.procedures import Procedure
from AbdoSegLib.navigation.procedures.biopsy import Biopsy
from AbdoSegLib.navigation.procedures.drainage import Drainage, select_cavity
from AbdoSegLib.navigation.procedures.ercp import ErcpPlan, plan_ercp, truncate_route
from AbdoSegLib.navigation.route import Route
from AbdoSegLib.navigation.sampling import sample_structure
from AbdoSegLib.navigation.scopes import DUODENOSCOPE, Scope, read_scopes
from AbdoSegLib.navigation.second_phase import SecondPhase
from AbdoSegLib.navigation.stations import Station, find_stations
from AbdoSegLib.navigation.stents import Stent, read_stents
from AbdoSegLib.navigation.target_region import TargetRefusedError
from AbdoSegLib.navigation.tissue_thresholds import subsample_inputs
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment

PANCREAS_SAMPLE_MM = 5.0


@dataclass(frozen=True, eq=False)
class Request:
    """What to plan, such as `Request(np.array([12.0, 40, -95]), procedure="drainage")`.

    Points are RAS millimetres. A `route_ras` is followed as it is, in place of finding one.
    `procedure` is "biopsy", "drainage" or "ercp". For drainage, `target_ras` only selects the
    cavity, and `stents` defaults to the built-in table. For ERCP, `duct_points_ras` lie in the bile
    duct, and a `scope` that is no duodenoscope is replaced by the built-in one. With a
    `second_phase`, a path must be clear in both phases.
    """

    target_ras: Array | None = None
    papilla_ras: Array | None = None
    waypoints_ras: tuple[Array, ...] = ()
    route_ras: Array | None = None
    bridges_accepted: bool = False
    scope: Scope = field(default_factory=lambda: read_scopes()[0])
    procedure: str = Procedure.BIOPSY.value
    stents: tuple[Stent, ...] = ()
    duct_points_ras: tuple[Array, ...] = ()
    second_phase: SecondPhase | None = None

    def __post_init__(self) -> None:
        if self.procedure not in list(Procedure):
            raise InputError(
                f"There is no procedure {self.procedure!r}; use {', '.join(Procedure)}."
            )


@dataclass(frozen=True, eq=False)
class Plan:
    """`notes` say what the route leaves out. `checked` and `unknown` hold for every needle path.

    `display_names` has the display name of each structure name that the plan uses.
    `registration_error_mm` is set if the paths were checked in a second phase too.
    """

    request: Request
    route: Route
    stations: tuple[Station, ...]
    notes: tuple[str, ...]
    ranking: Ranking
    checked: tuple[str, ...]
    unknown: tuple[str, ...]
    display_names: dict[str, str]
    signature: InputSignature
    papilla: Papilla | None = None
    ercp: ErcpPlan | None = None
    registration_error_mm: float | None = None

    @property
    def scope(self) -> Scope:
        return select_scope(self.request)

    def get_display_name(self, name: str) -> str:
        return self.display_names.get(name, name)

    def find_stale_reason(
        self, segmentation: Segmentation, scan: Volume | None = None
    ) -> str | None:
        """Return why the plan does not hold for these inputs, or None if it does.

        The CT is compared only if `scan` is given. A reason reads like "the labels have changed".
        """
        return self.signature.find_difference(segmentation, scan)

    def check_current(self, segmentation: Segmentation, scan: Volume | None = None) -> None:
        """Raise `InputError` if the plan is stale for these inputs."""
        if reason := self.find_stale_reason(segmentation, scan):
            raise InputError(f"The plan is out of date: {reason}; make the plan again.")

    @property
    def open_bridges(self) -> list[tuple[int, int]]:
        return [] if self.request.bridges_accepted else self.route.bridges

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.notes)
        if bridges := self.open_bridges:
            distances = self.route.distances_mm
            lengths = ", ".join(
                f"{distances[b] - distances[a] + distances[1]:.0f}" for a, b in bridges
            )
            warnings.append(
                f"The route bridges gaps in the labels ({lengths} mm). After surgery a gap may be "
                "real; check them before you accept them."
            )
        warnings += self.ercp.warnings if self.ercp else []
        return [*warnings, *filter(None, [self.ranking.reason])]


def make_plan(scan: Volume, segmentation: Segmentation, request: Request | None = None) -> Plan:
    """Plan the route through the gut, and the procedure that `request` names.

    `make_plan(scan, segmentation, Request(target_ras)).ranking.paths` are the clear biopsy paths,
    best first, with lengths in millimetres. If there is none, `ranking.reason` says why.
    """
    request, labels = request or Request(), segmentation.labels
    validate_ct(scan)
    if not labels.grid.matches(scan.grid):
        raise InputError(
            f"The labels (shape {labels.grid.shape}, origin {labels.affine[:3, 3].round(1)}) are "
            f"on another grid than the CT (shape {scan.grid.shape}, origin "
            f"{scan.affine[:3, 3].round(1)}); give labels made for this CT."
        )
    validate_alignment(scan, segmentation)
    validate_label_fit(*subsample_inputs(scan, segmentation))
    _validate_points(scan, request)

    layer_boxes = compute_layer_boxes(segmentation)
    boxes = {label_value: box for layer in layer_boxes for label_value, box in layer.items()}
    rotation, scope = segmentation.metadata.patient_rotation, select_scope(request)
    points_ras, notes = request.route_ras, ["The route was edited by the user."]
    if points_ras is None:
        points_ras, notes = find_centerline(labels, request.waypoints_ras, rotation, boxes)
    route = Route.from_points(points_ras, labels, rotation)
    pancreas_ras = sample_structure(segmentation, PANCREAS, boxes, PANCREAS_SAMPLE_MM)

    papilla = ercp = None
    if request.papilla_ras is not None:
        papilla = snap_papilla(segmentation, boxes, request.papilla_ras)
    if request.procedure == Procedure.ERCP:
        papilla = papilla or propose_papilla(segmentation, boxes, route, pancreas_ras)
        route = truncate_route(route, papilla.position_ras)
        ercp = plan_ercp(scan, segmentation, boxes, route, scope, papilla, request.duct_points_ras)
    papilla_ras = papilla.position_ras if papilla else None
    stations = find_stations(route, segmentation, scope, pancreas_ras, papilla_ras)

    ranking, obstacle_map = plan_needles(scan, segmentation, route, request)
    ranking = replace(ranking, paths=attach_flags(ranking.paths, segmentation, boxes))
    checked, unknown = describe_coverage(obstacle_map, boxes) if obstacle_map else ((), ())
    phase = request.second_phase if obstacle_map else None
    if phase:
        checked += (
            "A second phase, with its own vessels. Its obstacles are widened by the residual "
            f"error of the registration, {phase.residual_mm:.1f} mm.",
        )
    structures = [*segmentation.metadata.predicted_structures, *segmentation.structures]
    structures[:0] = phase.segmentation.structures if phase else ()
    return Plan(
        # A plan outlives the second phase's voxels, and does not need them.
        replace(request, second_phase=None),
        route,
        stations,
        tuple(notes),
        ranking,
        checked,
        unknown,
        {structure.name: structure.display_name for structure in structures},
        InputSignature.from_inputs(segmentation, scan, layer_boxes),
        papilla,
        ercp,
        phase.residual_mm if phase else None,
    )


def select_scope(request: Request) -> Scope:
    if request.procedure != Procedure.ERCP or request.scope.kind == DUODENOSCOPE:
        return request.scope
    return next(scope for scope in read_scopes() if scope.kind == DUODENOSCOPE)


def _validate_points(scan: Volume, request: Request) -> None:
    named_points = [
        ("target", request.target_ras),
        ("papilla", request.papilla_ras),
        *(("waypoint", point) for point in request.waypoints_ras),
        *(("duct point", point) for point in request.duct_points_ras),
    ]
    for name, point in named_points:
        if point is not None and not scan.grid.contains(point):
            raise InputError(
                f"The {name} lies outside the scan; give RAS millimetres, as Slicer does."
            )


def plan_needles(
    scan: Volume, segmentation: Segmentation, route: Route, request: Request
) -> tuple[Ranking, ObstacleMap | None]:
    """Return the ranking and, if there is a valid target, the obstacles around it."""
    target_ras = None if request.target_ras is None else np.asarray(request.target_ras, float)
    is_drainage, scope = request.procedure == Procedure.DRAINAGE, request.scope
    if request.procedure == Procedure.ERCP or (target_ras is None and not is_drainage):
        return Ranking(), None
    if not scope.has_needle:
        return Ranking(reason=f"The scope {scope.name} has no needle; choose a linear scope."), None
    bridges = [] if request.bridges_accepted else route.bridges
    try:
        procedure: NeedleProcedure
        if is_drainage or target_ras is None:
            cavity, stents = (
                select_cavity(segmentation, target_ras),
                request.stents or read_stents(),
            )
            procedure = Drainage(scan, segmentation, route, scope, cavity, stents)
        else:
            procedure = Biopsy(scan, segmentation, route, scope, target_ras)
        if request.second_phase:
            procedure.obstacle_map.merge_phase(request.second_phase)
        ranking = rank_paths(procedure, route, scope, bridges[0][0] if bridges else None)
    except TargetRefusedError as error:
        return Ranking(reason=str(error)), None
    return ranking, procedure.obstacle_map


def middle_of(labels: Volume, structure: Structure) -> Array:
    """Return the RAS point that lies deepest in a structure: `middle_of(labels, PANCREAS)`."""
    box = compute_bounding_box(labels.array == structure.id)
    if box is None:
        raise InputError(
            f"No {structure.display_name.lower()} is labelled; draw it, or place a target."
        )
    part = labels.crop_to_box(box)
    depth = ndimage.distance_transform_edt(np.pad(part.array == structure.id, 1), part.grid.spacing)
    return part.grid.to_ras(np.subtract(np.unravel_index(depth.argmax(), depth.shape), 1))


def find_target_in(segmentation: Segmentation, structure: Structure) -> Array:
    """Return the deepest point of a segment's whole mask, apart from the vessels in it."""
    mask = segmentation.get_mask(structure)
    if not structure.is_vessel and (box := compute_bounding_box(mask)):
        for vessel in segmentation.structures:
            if vessel.is_vessel:
                mask[box] &= ~segmentation.get_mask(vessel, box)
    return middle_of(segmentation.labels.with_array(mask * np.uint8(structure.id)), structure)
