"""The module's panel: a status line, and the pages of the workflow, of which one is open."""

from functools import partial
from typing import Any

import qt

from AbdoSegLib import NOTICE
from AbdoSegLib.runtime.progress import STEPS
from AbdoSegLib.runtime.requirements import MAXFLOW, PACKAGES, find_missing_packages
from AbdoSegPanels.export import ExportPage
from AbdoSegPanels.plan import PlanPage
from AbdoSegPanels.review import ReviewPage
from AbdoSegPanels.segment import SegmentPage
from AbdoSegPanels.service import call_with_error_handling, get_service
from AbdoSegPanels.widgets import (
    WARNING_STYLE,
    create_button,
    create_column,
    create_label,
    create_row,
    set_object_name,
)
from AbdoSegScene.installing import install_packages
from AbdoSegScene.jobs import Job
from AbdoSegScene.module_controller import CaseSession

SEGMENT, REVIEW, PLAN, EXPORT = range(4)
PAGE_HEADINGS = ("1-3   Scan, crop and segment", "4   Review and correct", "5   Plan", "6   Export")
HEADER_STYLE = (
    "QPushButton { text-align: left; font-weight: bold; padding: 5px 8px; border: none;"
    " border-radius: 4px; background: rgba(128, 128, 128, 45) }"
    "QPushButton:checked { background: rgba(31, 111, 214, 60) }"
)


class Panel:
    def __init__(self) -> None:
        self._service = get_service()
        controller = self.controller = self._service.controller
        self.segment = SegmentPage(controller)
        self.review = ReviewPage(controller, partial(self.open_page, PLAN))
        self.plan = PlanPage(controller, partial(self.open_page, EXPORT))
        self._pages = (self.segment, self.review, self.plan, ExportPage(controller))
        self._page_index = SEGMENT
        self._session: CaseSession | None = None
        self._job_text = ""

        self._missing_label = create_label("missingLabel", style=WARNING_STYLE)
        install_button = create_button(
            "installButton",
            "Install",
            "Slicer asks first.",
            partial(call_with_error_handling, controller, self._install_packages),
        )
        self._banner = create_row(self._missing_label, install_button, stretch=self._missing_label)
        self._status = create_label("statusLabel")
        self._status.minimumHeight = 34
        self._progress = set_object_name(qt.QProgressBar(), "progressBar")
        self._progress.textVisible = False
        cancel_button = create_button("cancelButton", "Cancel", "Stop this.", controller.cancel)
        self._progress_row = create_row(self._progress, cancel_button, stretch=self._progress)
        self._headers = []
        self.widget = create_column(self._banner, self._status, self._progress_row)
        layout = self.widget.layout()
        for index, (heading, page) in enumerate(zip(PAGE_HEADINGS, self._pages, strict=True)):
            header = create_button(f"step{index}", heading, "", partial(self.open_page, index))
            header.styleSheet, header.checkable = HEADER_STYLE, True
            self._headers.append(header)
            layout.addWidget(header)
            layout.addWidget(page.widget, 100 * (page is self.review))
        layout.addStretch(1)
        layout.addWidget(create_label("noticeLabel", NOTICE, "color: gray"))

        self.open_page(SEGMENT)
        self._on_job_event()
        controller.jobs.listeners.append(self._on_job_event)
        self._service.tick_listeners.append(self._refresh)

    def leave(self) -> None:
        """Release the views to another module. The surfaces still follow its edits."""
        self._pages[self._page_index].leave()

    def close(self) -> None:
        self.leave()
        self._service.close()

    def open_page(self, index: int) -> None:
        self.controller.message = ""
        self._show_missing_packages()
        self._show_page(index)
        if index == PLAN:
            call_with_error_handling(self.controller, self.plan.enter)
        self._refresh()

    def _show_page(self, index: int) -> None:
        self.leave()
        self._page_index = index
        for page_index, (header, page) in enumerate(zip(self._headers, self._pages, strict=True)):
            header.checked = page.widget.visible = page_index == index

    def _on_job_event(self, _job: Job | None = None) -> None:
        job = self.controller.jobs.foreground_job
        step = job.progress_step if job else None
        self._progress_row.visible = job is not None
        self._progress.maximum = len(STEPS) - 1 if step in STEPS else 0
        self._progress.value = list(STEPS).index(step) if step in STEPS else 0
        self._job_text = f"{STEPS.get(step or '', job.display_name)}..." if job else ""
        for page in self._pages:
            page.set_busy(job is not None)

    def _refresh(self) -> None:
        session, previous = self.controller.current_session, self._session
        if session is not previous:
            self._session = session
            is_same_node = (
                session
                and previous
                and session.segmentation_controller.node is previous.segmentation_controller.node
            )
            if not is_same_node:
                self._show_missing_packages()
                self._show_page(REVIEW if session else SEGMENT)
        for header in self._headers[REVIEW:]:
            header.enabled = session is not None
        self.segment.update_selectors()
        page: Any = self._pages[self._page_index]
        if self.widget.visible:
            page.refresh()
        self._status.text = self._job_text or self.controller.message or page.hint

    def _show_missing_packages(self) -> None:
        missing_packages = find_missing_packages(*PACKAGES)
        self._banner.visible = bool(missing_packages)
        listing = "; ".join(
            f"{package.name}, for {package.purpose}" for package in missing_packages
        )
        self._missing_label.text = (
            f"Not installed: {listing}. PyMaxflow is under the GPL."
            if MAXFLOW in missing_packages
            else f"Not installed: {listing}."
        )

    def _install_packages(self) -> None:
        try:
            install_packages(find_missing_packages(*PACKAGES))
        finally:
            self._show_missing_packages()
            # The worker's imports of these packages have already failed.
            self.controller.jobs.stop_worker()
