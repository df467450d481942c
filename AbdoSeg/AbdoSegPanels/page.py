"""The base class of the panel's pages."""

from collections.abc import Callable
from typing import Any

from AbdoSegPanels.service import call_with_error_handling
from AbdoSegScene.module_controller import CaseSession, ModuleController


class Page:
    """`refresh` is called at each tick while the page is open. It redraws what has changed."""

    widget: Any

    def __init__(self, controller: ModuleController) -> None:
        self.controller = controller
        self._states: dict[str, Any] = {}

    @property
    def session(self) -> CaseSession:
        return self.controller.session

    def create_slot(self, action: Callable[[], Any]) -> Callable[[], None]:
        """Return a slot that clears the message, calls `action` and reports its failure."""

        def slot() -> None:
            self.controller.message = ""
            call_with_error_handling(self.controller, action)

        return slot

    def has_changed(self, name: str, *state: Any) -> bool:
        """Return whether `state` differs from that of the previous call with this `name`."""
        previous_state, self._states[name] = self._states.get(name), state
        return previous_state != state

    def refresh(self) -> None:
        """Show the controller's current state."""

    def set_busy(self, is_busy: bool) -> None:
        """Called when a job that the user started begins or ends."""

    def leave(self) -> None:
        """Revert the page's changes to the views."""
