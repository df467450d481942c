"""A result's plan: its markups, its models and its record in a saved scene."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from AbdoSegLib.anatomy import BILE_DUCT, Structure
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.input_signature import LABELS_CHANGED
from AbdoSegLib.navigation.plan import Plan, Request, find_target_in, make_plan
from AbdoSegLib.navigation.plan_file import parse_plan, plan_to_dict
from AbdoSegLib.navigation.procedures import Procedure
from AbdoSegLib.navigation.rendering import plan_meshes
from AbdoSegLib.navigation.rendering.fluoroscopy import draw_fluoroscopy
from AbdoSegLib.navigation.rendering.virtual_endoscopy import VirtualEndoscopyRenderer
from AbdoSegLib.segmentation import Segmentation
from AbdoSegScene import markups
from AbdoSegScene.jobs import Job, Steps
from AbdoSegScene.lesions import LesionController
from AbdoSegScene.models import show_mesh, tint_model
from AbdoSegScene.observing import Observers
from AbdoSegScene.second_phase import SecondPhaseController
from AbdoSegScene.segmentation_controller import SegmentationController

PLAN, ROUTE, STATIONS, TUBE = "Plan", "Route", "Stations", "Tube."
TARGET, PAPILLA, DUCT = "Target", "Papilla", "Duct"
FLUOROSCOPY_PIXELS = 300
PLANNED_POINTS_ATTRIBUTE = "AbdoSeg.MadeFor"
MARK_COLORS = {TARGET: plan_meshes.NEEDLE_COLOR, PAPILLA: (255, 255, 255), DUCT: BILE_DUCT.color}
POSITION_TOLERANCE_MM = 0.05
MARKS_CHANGED = "the marks or the settings have changed"


class PlanController:
    """A plan that no longer fits the labels or the marks is stale, and its needles are hidden."""

    def __init__(self, segmentation_controller: SegmentationController) -> None:
        self.segmentation_controller, self.referenced_nodes = (
            segmentation_controller,
            segmentation_controller.referenced_nodes,
        )
        self.plan: Plan | None = None
        self.renderer: VirtualEndoscopyRenderer | None = None
        self.fluoroscopy: Image.Image | None = None
        self.lesions = LesionController(segmentation_controller)
        self.phases = SecondPhaseController(segmentation_controller)
        self.request = Request()
        self.revision = 0
        self._observers = Observers()
        self._has_moved_marks = self._is_writing = False
        self._displayed_state: Any = None
        # The result of the staleness check for each fingerprint of the labels.
        self._stale_reasons: dict[str, str | None] = {}
        if text := self.referenced_nodes.get_text(PLAN):
            self.plan = parse_plan(text, "in this scene")
            self.request = self.plan.request
            self._request_renderings(self.plan)
        self._observe_marks()

    def close(self) -> None:
        self._observers.remove_all()

    def _find_input_change(self) -> str | None:
        """Run the library's staleness check, unless the labels' fingerprint decides it."""
        segmentation_controller, reasons = self.segmentation_controller, self._stale_reasons
        if self.plan is None:
            return None
        if (fingerprint := segmentation_controller.fingerprint) not in reasons:
            if None in reasons.values():
                return LABELS_CHANGED
            reason = self.plan.find_stale_reason(
                segmentation_controller.create_snapshot(), segmentation_controller.scan
            )
            # Taking the snapshot reads pending edits, which can change the fingerprint.
            reasons[fingerprint := segmentation_controller.fingerprint] = reason
        return reasons[fingerprint]

    @property
    def stale_reason(self) -> str | None:
        if self.plan is None:
            return None
        planned, current = self.plan.request, self._read_request()
        is_unchanged = (
            _are_points_equal(planned.target_ras, current.target_ras)
            and _are_points_equal(planned.papilla_ras, current.papilla_ras)
            and self._find_edited_route() is None
            and _are_points_equal(
                np.array(planned.duct_points_ras), np.array(current.duct_points_ras)
            )
            and (planned.procedure, planned.stents) == (current.procedure, current.stents)
            and self._is_second_phase_checked(self.plan)
            and planned.scope == current.scope
            and planned.bridges_accepted == current.bridges_accepted
        )
        return self._find_input_change() or (None if is_unchanged else MARKS_CHANGED)

    def _is_second_phase_checked(self, plan: Plan) -> bool:
        if self.phases.volume_node is None or not plan.ranking.paths:
            return True
        return self.phases.is_registered and plan.registration_error_mm is not None

    @property
    def is_stale(self) -> bool:
        return self.stale_reason is not None

    def update(self, **changes: Any) -> None:
        """Plan anew, with these changes to the request."""
        segmentation_controller, edited = self.segmentation_controller, self._find_edited_route()
        segmentation = segmentation_controller.create_snapshot()
        request = self._read_request()
        if edited is not None:
            request = replace(request, route_ras=edited)
        # Bridges were accepted on one route, and say nothing of another.
        if edited is not None or self._find_input_change() or "route_ras" in changes:
            request = replace(request, bridges_accepted=False)
        self.request = replace(request, **changes)
        fingerprint, control_points_ras = (
            segmentation_controller.fingerprint,
            self._get_route_control_points(),
        )

        def on_done(plan: Plan) -> None:
            self._set_plan(
                plan,
                fingerprint,
                keeps_curve=plan.request.route_ras is not None
                or not _are_points_equal(control_points_ras, self._get_route_control_points()),
            )

        steps = self._make_plan(segmentation, self.request)
        segmentation_controller.jobs.submit(
            Job(segmentation_controller, steps, on_done, "Planning")
        )

    def _make_plan(self, segmentation: Segmentation, request: Request) -> Steps[Plan]:
        if request.procedure != Procedure.ERCP:
            request = replace(request, second_phase=(yield from self.phases.register()))
        plan: Plan = yield (make_plan, self.segmentation_controller.scan, segmentation, request)
        return plan

    def start_placing(self, role: str) -> None:
        """Let the next click in a view move the target or the papilla, or add a duct point."""
        node = self._ensure_mark_node(role)
        if role != DUCT:
            self._is_writing = True
            node.RemoveAllControlPoints()
            self._is_writing = False
        markups.start_placing(node)

    def clear_marks(self, *roles: str) -> None:
        for role in roles:
            self.referenced_nodes.remove(role)
        self._observe_marks()
        self._has_moved_marks = True

    def put(self, role: str, point_ras: Array) -> None:
        markups.set_points(self._ensure_mark_node(role), [point_ras], [role])
        self._has_moved_marks = True

    def aim_at(self, structure: Structure) -> None:
        call = (find_target_in, self.segmentation_controller.create_snapshot(), structure)
        self.segmentation_controller.jobs.submit(
            Job(self.segmentation_controller, call, lambda point: self.put(TARGET, point), "Aiming")
        )

    def process_pending_work(self) -> None:
        if self.lesions.has_diameter:
            self.aim_at(self.lesions.add_lesion())
        if self._has_moved_marks and not self.segmentation_controller.jobs.foreground_job:
            self._has_moved_marks = False
            if self.plan is None or self.is_stale:
                self.update()
        segmentation_controller = self.segmentation_controller
        is_visible = bool(segmentation_controller.node.GetDisplayVisibility())
        if self.plan and segmentation_controller.is_up_to_date:
            state = (
                self.plan,
                self.is_stale,
                is_visible,
                segmentation_controller.surfaces.revision,
            )
            if state != self._displayed_state:
                self._displayed_state = state
                self._update_display(self.plan, is_visible, is_stale=state[1])
                self.revision += 1

    @property
    def is_up_to_date(self) -> bool:
        return not self._has_moved_marks and not self.lesions.has_diameter

    def _ensure_mark_node(self, role: str) -> Any:
        if (node := self.referenced_nodes.get(role)) is None:
            node = self.referenced_nodes.ensure_node(role, markups.POINTS_CLASS, role)
            node.SetMaximumNumberOfControlPoints(-1 if role == DUCT else 1)
            node.SetControlPointLabelFormat(role)
            markups.style_markup(node, MARK_COLORS[role], glyph_mm=4)
            self._observe_marks()
        return node

    def _observe_marks(self) -> None:
        def on_moved() -> None:
            self._has_moved_marks |= not self._is_writing

        self._observers.remove_all()
        for node in filter(None, map(self.referenced_nodes.get, (ROUTE, *MARK_COLORS))):
            for event in (
                node.PointEndInteractionEvent,
                node.PointPositionDefinedEvent,
                node.PointRemovedEvent,
            ):
                self._observers.add(node, event, on_moved)

    def _read_request(self) -> Request:
        target, papilla = (
            markups.get_first_point(self.referenced_nodes.get(role)) for role in (TARGET, PAPILLA)
        )
        duct_points_ras: tuple[Array, ...] = ()
        if node := self.referenced_nodes.get(DUCT):
            # The point that follows the mouse during placement is the last, and is not defined.
            duct_points_ras = tuple(
                markups.get_control_points(node)[: node.GetNumberOfDefinedControlPoints()]
            )
        return replace(
            self.request, target_ras=target, papilla_ras=papilla, duct_points_ras=duct_points_ras
        )

    def _get_route_control_points(self) -> Array | None:
        curve = self.referenced_nodes.get(ROUTE)
        return markups.get_control_points(curve) if curve else None

    def _find_edited_route(self) -> Array | None:
        """The curve, if the user has changed it since the plan was made."""
        curve, plan = self.referenced_nodes.get(ROUTE), self.plan
        if plan is None or curve is None or curve.GetNumberOfControlPoints() < 2:
            return None
        planned = np.reshape(
            json.loads(curve.GetAttribute(PLANNED_POINTS_ATTRIBUTE) or "[]"), (-1, 3)
        )
        return (
            None
            if _are_points_equal(planned, self._get_route_control_points())
            else markups.get_curve_points(curve)
        )

    def _set_plan(self, plan: Plan, fingerprint: str, *, keeps_curve: bool) -> None:
        self.plan, route = plan, plan.route
        self.referenced_nodes.set_text(PLAN, json.dumps(plan_to_dict(plan)))
        self._stale_reasons = {fingerprint: None}
        self._is_writing = True
        curve = self.referenced_nodes.ensure_node(ROUTE, markups.CURVE_CLASS, ROUTE)
        if not keeps_curve or curve.GetNumberOfControlPoints() < 2:
            markups.set_points(curve, route.control_points_ras)
            markups.style_markup(curve, plan_meshes.ROUTE_COLOR, glyph_mm=2.5)
        curve.SetAttribute(
            PLANNED_POINTS_ATTRIBUTE,
            json.dumps(markups.get_control_points(curve).round(3).tolist()),
        )
        stations = self.referenced_nodes.ensure_node(STATIONS, markups.POINTS_CLASS, STATIONS)
        positions_ras = route.points_ras[[station.index for station in plan.stations]]
        # Names would pile up around the duodenum, so the views show numbers.
        markups.set_points(
            stations, positions_ras, [str(index + 1) for index in range(len(positions_ras))]
        )
        for index, station in enumerate(plan.stations):
            stations.SetNthControlPointDescription(index, station.name)
        markups.style_markup(stations, (255, 255, 255), glyph_mm=4)
        stations.SetLocked(True)
        self._is_writing = False
        self._observe_marks()
        self._request_renderings(plan)
        self.revision += 1

    def _request_renderings(self, plan: Plan) -> None:
        def on_done(renderer: VirtualEndoscopyRenderer) -> None:
            self.renderer = renderer
            self.revision += 1

        call = (
            VirtualEndoscopyRenderer.from_labels,
            self.segmentation_controller.create_snapshot().labels,
            plan.route,
        )
        self.segmentation_controller.jobs.submit(Job(self.segmentation_controller, call, on_done))

        def on_drawn(image: Image.Image) -> None:
            self.fluoroscopy = image
            self.revision += 1

        self.fluoroscopy, controller = None, self.segmentation_controller
        if plan.ercp:
            drawing = (draw_fluoroscopy, controller.scan, plan, FLUOROSCOPY_PIXELS)
            controller.jobs.submit(Job(controller, drawing, on_drawn))

    def _update_display(self, plan: Plan, is_visible: bool, *, is_stale: bool) -> None:
        models = [
            *plan_meshes.create_bridge_models(plan),
            *([] if is_stale else plan_meshes.create_needle_models(plan)),
            *([] if is_stale else plan_meshes.create_ercp_models(plan)),
        ]
        for role in set(self.referenced_nodes.get_roles(TUBE)) - {
            TUBE + model.name for model in models
        }:
            self.referenced_nodes.remove(role)
        for model in models:
            title = model.name.replace("_", " ").capitalize()
            node = show_mesh(
                self.referenced_nodes, TUBE + model.name, title, model.mesh, model.color
            )
            node.GetDisplayNode().SetVisibility2D(True)
        for role in (ROUTE, STATIONS, *MARK_COLORS, *self.referenced_nodes.get_roles(TUBE)):
            if node := self.referenced_nodes.get(role):
                node.SetDisplayVisibility(is_visible)
        if self.referenced_nodes.get(ROUTE):
            self.referenced_nodes.set_name(ROUTE, "Route, out of date" if is_stale else ROUTE)
        surfaces = self.segmentation_controller.surfaces
        for structure, mesh in surfaces.meshes.items():
            if node := surfaces.models.get(
                self.segmentation_controller.find_segment_id(structure.id) or ""
            ):
                tint_model(
                    node,
                    None if is_stale else plan_meshes.compute_reach_colors(plan, structure, mesh),
                )


def _are_points_equal(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and np.allclose(
        first, second, rtol=0, atol=POSITION_TOLERANCE_MM
    )
