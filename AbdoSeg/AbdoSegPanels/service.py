"""The application's one `ModuleController`, and the timer that ticks it.

The panel and scripts share it, and it runs without the panel once a scene has a result.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import qt
import slicer

from AbdoSegScene.jobs import EXPECTED_ERRORS
from AbdoSegScene.module_controller import ModuleController

TICK_INTERVAL_MS = 15


def call_with_error_handling(
    controller: ModuleController, action: Callable[..., Any], *arguments: Any
) -> None:
    """Report a failure of `action` in `controller.message`. An unexpected one is raised again."""
    try:
        action(*arguments)
    except Exception as error:
        controller.report_error(error)
        if not isinstance(error, EXPECTED_ERRORS):
            raise


class Service:
    """`tick_listeners` are called after each tick."""

    def __init__(self) -> None:
        self.controller = ModuleController()
        self.tick_listeners: list[Callable[[], None]] = []
        self._is_ticking = False
        self._timer = qt.QTimer()
        self._timer.interval = TICK_INTERVAL_MS
        self._timer.connect("timeout()", self._tick)
        self._timer.start()

    def close(self) -> None:
        get_service.cache_clear()
        self._timer.stop()
        self.tick_listeners.clear()
        self.controller.close()

    def _tick(self) -> None:
        # Slicer runs the event loop within loading, and within some of its own functions.
        if self._is_ticking or slicer.mrmlScene.IsBatchProcessing():
            return
        self._is_ticking = True
        try:
            call_with_error_handling(self.controller, self.controller.process_pending_work)
            for listener in self.tick_listeners:
                listener()
        finally:
            self._is_ticking = False


@cache
def get_service() -> Service:
    return Service()
