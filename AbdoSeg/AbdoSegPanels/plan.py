"""Step 5: the route, the target and the puncture sites."""

from functools import partial

import qt

from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.plan import Plan, select_scope
from AbdoSegLib.navigation.scopes import DEFAULT_SCOPES_PATH, read_scopes
from AbdoSegPanels.page import Page
from AbdoSegPanels.procedure import ProcedureControls
from AbdoSegPanels.scope import ScopeViews
from AbdoSegPanels.widgets import (
    FOOTNOTE_STYLE,
    WARNING_STYLE,
    Action,
    PathPicker,
    create_button,
    create_collapsible_section,
    create_column,
    create_combo_box,
    create_label,
    create_row,
    create_table,
    set_message,
)
from AbdoSegScene import views
from AbdoSegScene.models import TRANSLUCENT_GUT_STYLE, apply_display_style
from AbdoSegScene.module_controller import ModuleController

HEADER_HEIGHT, ROW_HEIGHT = 28, 20


def _format_facts(facts: dict[str, str]) -> str:
    return "\n".join(f"{heading}: {text}" for heading, text in facts.items() if text)


class PlanPage(Page):
    def __init__(self, controller: ModuleController, on_next: Action) -> None:
        super().__init__(controller)
        create_slot = self.create_slot
        self.views = ScopeViews(controller)
        self._scopes = read_scopes()
        self._controls = ProcedureControls(controller)
        self._warnings = create_label("planWarnings", style=WARNING_STYLE)
        self._update = create_button(
            "updateButton",
            "Update plan",
            "Plan on the present labels.",
            create_slot(self._replan),
            primary=True,
        )
        self._accept = create_button(
            "acceptButton",
            "Accept the bridges",
            "The red stretches are gut that the labels missed.",
            create_slot(partial(self._replan, bridges_accepted=True)),
        )
        self._sites = create_table("siteTable", ["Site", "Needle", "Clear", "Caution"])
        self._sites.connect("cellClicked(int,int)", lambda rank, _: self._go_to_site(rank))
        self._details = create_label("siteDetails")
        self._limits = create_label("siteLimits", style=f"{WARNING_STYLE}; {FOOTNOTE_STYLE}")
        self._checks = create_label("siteChecks", style=FOOTNOTE_STYLE)
        self._scope = create_combo_box(
            "scopeChoice",
            "The endoscope.",
            [scope.name for scope in self._scopes],
            create_slot(self._select_scope),
        )
        self._scope_facts = create_label("scopeFacts")
        self._presets = PathPicker("scopesPath", "The built-in presets", "Scope presets (*.json)")
        self._presets.line_edit.connect(
            "textChanged(QString)", lambda _: create_slot(self._load_presets)()
        )
        self._on_next = create_button(
            "toExportButton", "Export", "Go on to the report and the models.", on_next, primary=True
        )
        self._plan_widgets = create_column(
            self.views.widget,
            self._controls.widget,
            self._sites,
            self._details,
            self._limits,
        )
        self.widget = create_column(
            self._controls.choice_widget,
            self._warnings,
            self._accept,
            self._update,
            self._plan_widgets,
            create_collapsible_section(
                "planAdvanced",
                self._checks,
                create_row(
                    self._controls.papilla_button,
                    create_button(
                        "resetButton",
                        "Reset route",
                        "Undo your edits of the curve.",
                        create_slot(partial(self._replan, route_ras=None)),
                    ),
                ),
                create_row("Scope:", self._scope, stretch=self._scope),
                self._scope_facts,
                create_row("Own presets:", self._presets.widget, stretch=self._presets.widget),
                self._controls.advanced_widget,
            ),
            self._on_next,
        )

    @property
    def hint(self) -> str:
        plan = self.controller.current_session and self.session.plan_controller.plan
        if plan and plan.ercp:
            return "Check the papilla, and add a point in the upper part of the bile duct."
        if plan and plan.ranking.paths:
            return "Click a site to see it. Confirm every site with ultrasound and Doppler."
        return "Slide along the route, and place a target. Drag the route's points to change it."

    def enter(self) -> None:
        """The first visit plans without being asked."""
        if self.session.plan_controller.plan is None:
            segmentation_controller = self.session.segmentation_controller
            apply_display_style(
                segmentation_controller.node,
                segmentation_controller.segments,
                TRANSLUCENT_GUT_STYLE,
            )
            self._replan()

    def leave(self) -> None:
        self.views.leave()

    def refresh(self) -> None:
        plan_controller, is_busy = (
            self.session.plan_controller,
            self.controller.jobs.foreground_job is not None,
        )
        plan, stale_reason = plan_controller.plan, plan_controller.stale_reason
        is_stale = stale_reason is not None
        if self.has_changed("plan", plan, stale_reason, is_busy):
            needs_update = (plan is None or is_stale) and not is_busy
            self._update.visible = needs_update
            self._plan_widgets.visible = plan is not None
            self._on_next.visible = plan is not None and not is_stale
            self._accept.visible = bool(plan and plan.open_bridges and not is_stale)
            warnings = " ".join(plan.warnings) if plan else ""
            set_message(
                self._warnings,
                f"The plan is out of date: {stale_reason}." if needs_update and plan else warnings,
            )
            self._scope_facts.text = select_scope(plan_controller.request).summary
            self._populate_site_table(None if is_stale else plan)
        self._controls.refresh()
        if plan:
            self.views.refresh()

    def _replan(self, **changes: object) -> None:
        self.session.plan_controller.update(**changes)

    def _select_scope(self) -> None:
        self._replan(scope=self._scopes[self._scope.currentIndex])

    def _load_presets(self) -> None:
        path = self._presets.path or DEFAULT_SCOPES_PATH
        if path.is_file():
            self._scopes = read_scopes(path)
            self._scope.clear()
            self._scope.addItems([scope.name for scope in self._scopes])
            self._select_scope()

    def _populate_site_table(self, plan: Plan | None) -> None:
        paths = plan.ranking.paths if plan else ()
        self._sites.rowCount = len(paths)
        self._sites.visible = self._details.visible = self._limits.visible = bool(paths)
        self.views.path = None
        set_message(self._checks, f"Checked. {' '.join(plan.checked)}" if plan and paths else "")
        self._sites.setFixedHeight(HEADER_HEIGHT + ROW_HEIGHT * len(paths))
        if plan and plan.ercp:
            set_message(self._details, _format_facts(formatting.describe_ercp(plan)))
        for rank, path in enumerate(paths):
            cells = (
                formatting.format_site_name(rank + 1, path),
                f"{path.length_mm} mm, {path.angle_deg}°",
                f"{path.clearance_mm}{'' if path.nearest_obstacle else '+'} mm",
                "; ".join([*path.cautions, *(["flagged"] if path.flags else [])]),
            )
            for column_index, text in enumerate(cells):
                self._sites.setItem(rank, column_index, qt.QTableWidgetItem(text))
        if paths:
            for column_index in range(3):
                self._sites.resizeColumnToContents(column_index)
            self._sites.selectRow(0)
            self._go_to_site(0)

    def _go_to_site(self, rank: int) -> None:
        plan = self.session.plan_controller.plan
        assert plan is not None
        path = plan.ranking.paths[rank]
        self.views.go_to_site(path)
        views.jump_to(self.session.segmentation_controller.to_world(path.target_ras))
        cautions = "; ".join(path.cautions)
        facts = formatting.describe_site(plan, path) | {"Caution": cautions}
        if (error_mm := plan.registration_error_mm) is not None:
            facts["Both phases"] = f"checked, with a residual error of {error_mm:.1f} mm"
        # The table shows the needle.
        self._details.text = _format_facts(facts | {"Needle": ""})
        self._limits.text = f"Not known. {' '.join(plan.unknown)}"
