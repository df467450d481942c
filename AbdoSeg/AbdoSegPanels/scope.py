"""The sliders that move and turn the scope, and its two images."""

from typing import Any

import qt

from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.needles import NeedlePath
from AbdoSegLib.navigation.stations import find_station_at
from AbdoSegPanels.page import Page
from AbdoSegPanels.widgets import (
    FOOTNOTE_STYLE,
    block_signals,
    create_column,
    create_combo_box,
    create_label,
    create_row,
    set_message,
    set_object_name,
    show_image,
)
from AbdoSegScene.module_controller import ModuleController
from AbdoSegScene.plan_controller import PlanController
from AbdoSegScene.scope import hide_scope, show_scope

FAN_WIDTH, INSIDE_WIDTH = 300, 130


def _create_slider(name: str, tooltip: str) -> Any:
    return set_object_name(qt.QSlider(qt.Qt.Horizontal), name, tooltip)


class ScopeViews(Page):
    """With a `path`, the probe is at that puncture site, until a slider moves."""

    def __init__(self, controller: ModuleController) -> None:
        super().__init__(controller)
        self.path: NeedlePath | None = None
        self._displayed_controller: PlanController | None = None
        self._station_choice = create_combo_box(
            "stationChoice", "Go to a station.", action=self._go_to_station
        )
        self._position_slider = _create_slider("routeSlider", "Move the scope along the route.")
        self._turn_slider = _create_slider(
            "turnSlider", "Turn the scope about its shaft; right is clockwise."
        )
        self._turn_slider.setRange(-180, 180)
        for slider in (self._position_slider, self._turn_slider):
            slider.connect("valueChanged(int)", lambda _: setattr(self, "path", None))
        self._station_choice.minimumContentsLength = 22
        self._landmarks_label = create_label("inViewLabel", style=FOOTNOTE_STYLE)
        self._position_label = create_label("placeLabel")
        self._fan = set_object_name(
            qt.QLabel(), "fanView", "The CT in the ultrasound plane, or from the C-arm."
        )
        self._inside = set_object_name(
            qt.QLabel(), "insideView", "Looking ahead from inside the gut."
        )
        for view in (self._fan, self._inside):
            view.setAlignment(qt.Qt.AlignCenter)
        screen = create_row(self._fan, self._inside, stretch=self._fan)
        screen.objectName = "screen"
        screen.styleSheet = "#screen, QLabel { background: black }"
        self.widget = create_column(
            create_row(self._station_choice, self._position_label, stretch=self._position_label),
            screen,
            create_row("Move", self._position_slider, "Turn", self._turn_slider),
            self._landmarks_label,
        )

    def refresh(self) -> None:
        plan_controller = self.session.plan_controller
        plan = plan_controller.plan
        assert plan is not None
        if self._update_controls(plan_controller) and self.path is None:
            self._go_to_station()
        index, turn = self._position_slider.value, self._turn_slider.value
        if self.has_changed(
            "pose",
            plan,
            plan_controller.revision,
            plan_controller.segmentation_controller.revision,
            index,
            turn,
            self.path,
        ):
            fan, inside = show_scope(
                plan_controller, index, turn, self.path, (FAN_WIDTH, INSIDE_WIDTH)
            )
            self._displayed_controller = plan_controller
            show_image(self._fan, fan)
            self._inside.visible = inside is not None
            if inside:
                show_image(self._inside, inside)
            self._position_label.text = formatting.format_route_position(
                plan.route, index
            ).capitalize()
            station_index = find_station_at(plan.route, plan.stations, index)
            self._station_choice.currentIndex = -1 if station_index is None else station_index
            caption = ""
            if station_index is not None and not self.path and not plan.ercp:
                caption = formatting.format_station_view(plan, plan.stations[station_index])
            set_message(self._landmarks_label, caption)

    def leave(self) -> None:
        if self._displayed_controller:
            hide_scope(self._displayed_controller)
        self._displayed_controller = None
        self.has_changed("pose")

    def go_to_site(self, path: NeedlePath) -> None:
        plan_controller = self.session.plan_controller
        assert plan_controller.plan is not None
        self._update_controls(plan_controller)
        turn = plan_controller.plan.route.compute_turn_angle(
            path.route_index, path.target_ras - path.entry_ras
        )
        self._set_sliders(path.route_index, turn)
        self.path = path

    def _update_controls(self, plan_controller: PlanController) -> bool:
        """Fit the controls to a new plan, and say whether it is new."""
        plan = plan_controller.plan
        if plan is None or not self.has_changed("plan", plan):
            return False
        with block_signals(self._position_slider):
            self._position_slider.maximum = len(plan.route.points_ras) - 1
        selected_index = self._station_choice.currentIndex if self._station_choice.count else 1
        self._station_choice.clear()
        self._station_choice.addItems(
            [f"{n}. {station.name}" for n, station in enumerate(plan.stations, 1)]
        )
        self._station_choice.currentIndex = min(max(selected_index, 0), len(plan.stations) - 1)
        return True

    def _go_to_station(self) -> None:
        plan = self.session.plan_controller.plan
        if plan and plan.stations:
            station = plan.stations[self._station_choice.currentIndex]
            self._set_sliders(station.index, station.turn_deg)

    def _set_sliders(self, index: int, turn_deg: float) -> None:
        self.path = None
        self._position_slider.value, self._turn_slider.value = index, round(turn_deg)
