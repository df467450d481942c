"""The module's state: the selected scan, the open results and the jobs. It advances in ticks."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from AbdoSegLib.dataset.adding import add_case
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.bundle import ExportOptions, export_bundle
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.methods.localization import find_abdomen
from AbdoSegLib.pipeline import Options
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.runtime.requirements import require_packages
from AbdoSegScene import operations, rois, views
from AbdoSegScene.frames import FRAME_ATTRIBUTE
from AbdoSegScene.jobs import EXPECTED_ERRORS, Call, Job, JobQueue, Steps
from AbdoSegScene.models import DISPLAY_STYLES, apply_display_style
from AbdoSegScene.node_references import ReferencedNodes
from AbdoSegScene.observing import Observers
from AbdoSegScene.plan_controller import PlanController
from AbdoSegScene.segmentation_controller import SegmentationController
from AbdoSegScene.segmentations import SEGMENTATION_CLASS, Layers, get_reference_volume
from AbdoSegScene.volumes import VOLUME_CLASS, create_change_detector, get_world_volume, is_warped

INTERRUPTED_MESSAGE = "The scan was closed or changed meanwhile, so the work was stopped."
UNEXPECTED_ERROR_MESSAGE = "AbdoSeg failed; Slicer's error log has the details."
WAIT_INTERVAL_S = 0.005
# After this much CPU time, a tick leaves the remaining work to the next one.
TICK_BUDGET_S = 0.05


@dataclass(frozen=True, eq=False)
class CaseSession:
    segmentation_controller: SegmentationController
    plan_controller: PlanController


class ModuleController:
    """`volume_node` and `segmentation_node` are the selection, and `message` is for the user.

    The selection is kept here, because Slicer's node selectors change by themselves.
    """

    def __init__(self) -> None:
        self.jobs = JobQueue()
        self.jobs.listeners.append(self._on_job_event)
        self.volume_node: Any = None
        self.segmentation_node: Any = None
        self.current_session: CaseSession | None = None
        self.message = ""
        self._sessions: list[CaseSession] = []
        self._orphans: list[ReferencedNodes] = []
        self._background_node: Any = None
        self._known_volume_nodes: list[Any] = []
        self._searched_state: object = None
        self._view_state: object = None
        self._observers = Observers()
        scene = slicer.mrmlScene
        self._observers.add_node_observer(scene, scene.NodeAboutToBeRemovedEvent, self._on_removed)

    def close(self) -> None:
        self._observers.remove_all()
        for session in self._sessions.copy():
            self._close_session(session)
        self.jobs.cancel_jobs(lambda job: True)
        self.jobs.stop_worker()

    def cancel(self) -> None:
        self.jobs.cancel_jobs(lambda job: job.display_name, "Cancelled.")

    def report_error(self, error: Exception) -> None:
        is_expected = isinstance(error, EXPECTED_ERRORS)
        self.message = str(error) if is_expected else UNEXPECTED_ERROR_MESSAGE

    def _on_job_event(self, job: Job) -> None:
        if job.error:
            self.report_error(job.error)
        elif job.is_active and job.display_name:
            self.message = ""

    @property
    def session(self) -> CaseSession:
        if self.current_session is None:
            raise InputError("There is no segmentation yet; segment a scan first.")
        return self.current_session

    @property
    def is_idle(self) -> bool:
        """Whether no job that the user started is active."""
        return self.jobs.foreground_job is None

    @property
    def is_up_to_date(self) -> bool:
        return not self.jobs.active_jobs and all(
            session.segmentation_controller.is_up_to_date and session.plan_controller.is_up_to_date
            for session in self._sessions
        )

    def wait_until_idle(self) -> None:
        """Tick without an event loop, as a script must. Raise the first error of a job."""
        events: list[Job] = []
        self.jobs.listeners.append(events.append)
        try:
            self.process_pending_work()
            while not self.is_up_to_date:
                time.sleep(WAIT_INTERVAL_S)
                self.process_pending_work()
            # A tick may have run out of its budget before it updated the plan's models.
            self.process_pending_work()
        finally:
            self.jobs.listeners.remove(events.append)
        if error := next((job.error for job in events if job.error), None):
            raise error

    def process_pending_work(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        for session in self._sessions.copy():
            self._validate_session(session)
        while self._orphans:
            self._orphans.pop().remove_all()
        self._follow_volumes()
        self._open_latest_result()
        self._restrict_views()
        deadline = time.thread_time() + TICK_BUDGET_S
        self.jobs.process_pending_work()
        for session in self._sessions:
            for controller in (session.segmentation_controller, session.plan_controller):
                if time.thread_time() < deadline:
                    controller.process_pending_work()

    def select_volume(self, volume_node: Any) -> None:
        """Select a scan or None. The results of other scans are hidden."""
        if volume_node is self.volume_node:
            return
        self.volume_node = volume_node
        self.segmentation_node = self.current_session = None
        if volume_node:
            views.hide_results_of_other_volumes(volume_node)
            if views.find_views_of_other_volumes(volume_node):
                views.show_scan(volume_node)

    def find_abdomen(self, volume_node: Any, on_found: Callable[[Any], None]) -> Job:
        """`on_found` receives the new ROI node."""

        def on_done(crop: RegionOfInterest) -> None:
            views.show_scan(volume_node, crop.center_ras)
            self.message = "Drag the crop's handles if needed, then press Segment."
            on_found(rois.add_roi_at(crop))

        call = (find_abdomen, get_world_volume(volume_node))
        return self._submit_scan_job(volume_node, call, on_done, "Finding the abdomen")

    def segment(
        self, volume_node: Any, roi_node: Any = None, options: Options | None = None
    ) -> Job:
        """Add a new result. Earlier results are hidden, and not changed."""
        options = replace(options or Options(), crop=rois.get_roi(roi_node) if roi_node else None)
        require_packages(*options.packages)

        def on_done(output: tuple[Any, Any, SegmentationResult]) -> None:
            node, scan_node, result = output
            if roi_node and roi_node.GetDisplayNode():
                roi_node.SetDisplayVisibility(False)
            segments = self._open_session(*output).segmentation_controller.segments
            apply_display_style(node, segments, next(iter(DISPLAY_STYLES)))
            views.show_organs(scan_node, result)
            self.message = "Done. Check the outlines in the slices."

        steps = operations.segment_volume(volume_node, options)
        return self._submit_scan_job(volume_node, steps, on_done, "Segmenting")

    def open_segmentation(
        self, node: Any, volume_node: Any = None, label_scheme: str | None = None
    ) -> None:
        """Select a segmentation or None. One that is off the scan's grid is copied onto it."""
        self._follow_volumes()
        if node:
            self.select_volume(volume_node or get_reference_volume(node) or self.volume_node)
        self.segmentation_node, self.current_session = node, None
        self._searched_state = self._get_search_state()
        if node is None:
            return
        if (volume_node := self.volume_node) is None:
            raise InputError("The segmentation has no scan; load its CT first.")
        for session in self._sessions:
            controller = session.segmentation_controller
            if controller.node is node and controller.volume_node is volume_node:
                self._activate_session(session)
                return

        def on_done(output: tuple[Any, Any, str]) -> None:
            opened_node, scan_node, self.message = output
            node.SetDisplayVisibility(False)
            self._open_session(opened_node, scan_node)

        def get_cancellation_reason() -> str | None:
            is_obsolete = has_changed() or self.segmentation_node is not node
            return INTERRUPTED_MESSAGE if is_obsolete else None

        has_changed = create_change_detector(volume_node)
        steps = operations.import_segmentation(node, volume_node, label_scheme)
        self.jobs.submit(
            Job(self, steps, on_done, "Opening the segmentation", get_cancellation_reason)
        )

    def export(self, options: ExportOptions) -> Job:
        _validate_directory(options.folder)
        return self._submit_write_job(self._export_session(self.session, options), "Exporting")

    def add_to_dataset(self, dataset_directory: Path) -> Job:
        _validate_directory(dataset_directory)
        controller = self.session.segmentation_controller
        call = (add_case, controller.scan, controller.create_snapshot(), dataset_directory)
        return self._submit_write_job(call, "Adding the case")

    def _submit_write_job(self, work: Call | Steps[str], display_name: str) -> Job:
        job = Job(self, work, lambda message: setattr(self, "message", message), display_name)
        return self.jobs.submit(job)

    def _submit_scan_job(
        self,
        volume_node: Any,
        work: Call | Steps[Any],
        on_done: Callable[[Any], None],
        display_name: str,
    ) -> Job:
        has_changed = create_change_detector(volume_node)
        job = Job(
            self,
            work,
            on_done,
            display_name,
            lambda: INTERRUPTED_MESSAGE if has_changed() else None,
        )
        return self.jobs.submit(job)

    def _export_session(self, session: CaseSession, options: ExportOptions) -> Steps[str]:
        controller, plan_controller = session.segmentation_controller, session.plan_controller
        if controller.surfaces.error:
            controller.surfaces.rebuild_in_worker()
        while session in self._sessions and not controller.is_up_to_date:
            yield None
        if session not in self._sessions:
            raise InputError(INTERRUPTED_MESSAGE)
        if error := controller.surfaces.error:
            raise error
        if plan_controller.is_stale:
            raise InputError("The plan is out of date; press Update plan before you export.")
        message: str = yield (
            export_bundle,
            controller.scan,
            controller.create_snapshot(),
            controller.surfaces.meshes,
            plan_controller.plan,
            options,
            controller.layers.grid.affine,
        )
        if np.allclose(controller.frame.local_to_frame, np.eye(4), atol=1e-4):
            if np.allclose(controller.frame_to_world, np.eye(4), atol=1e-4):
                return message
            return f"{message} The coordinates are the scan's own, without its transform."
        return f"{message} The coordinates include the transform that the scan was segmented with."

    def _open_session(
        self, node: Any, volume_node: Any, result: SegmentationResult | None = None
    ) -> CaseSession:
        for session in self._sessions.copy():
            if session.segmentation_controller.node is node:
                self._close_session(session)
        if get_reference_volume(node) is None:
            # A saved scene then reopens the result on this scan.
            node.SetReferenceImageGeometryParameterFromVolumeNode(volume_node)
        controller = SegmentationController(node, volume_node, self.jobs, result)
        try:
            session = CaseSession(controller, PlanController(controller))
        except Exception:
            controller.close()
            raise
        self._sessions.append(session)
        self._activate_session(session)
        return session

    def _activate_session(self, session: CaseSession) -> None:
        controller = session.segmentation_controller
        self.select_volume(controller.volume_node)
        self.segmentation_node, self.current_session = controller.node, session
        views.hide_other_results(controller.node)

    def _close_session(self, session: CaseSession) -> None:
        session.segmentation_controller.close()
        session.plan_controller.close()
        self._sessions.remove(session)
        if self.current_session is session:
            self.current_session = self.segmentation_node = None

    def _validate_session(self, session: CaseSession) -> None:
        """Close a session whose nodes are gone, and reopen one whose scan has changed."""
        controller, scene = session.segmentation_controller, slicer.mrmlScene
        node, volume_node = controller.node, controller.volume_node
        if not scene.IsNodePresent(node):
            self._close_session(session)
            return
        controller.follow_scan()
        if not controller.is_outdated:
            return
        was_current = session is self.current_session
        self._close_session(session)
        if not was_current:
            return
        is_usable = scene.IsNodePresent(volume_node) and not is_warped(volume_node)
        if is_usable and Layers(node, volume_node).is_on_scan_grid():
            self._open_session(node, volume_node)
        else:
            self._searched_state = self._get_search_state()
            self.message = "The scan was removed, or no longer lines up with its result."

    def _on_removed(self, node: Any) -> None:
        if node.IsA(SEGMENTATION_CLASS) and not slicer.mrmlScene.IsClosing():
            self._orphans.append(ReferencedNodes(node))

    def _follow_volumes(self) -> None:
        """Select the scan that the user loads or shows, and deselect removed nodes."""
        volume_nodes = [
            node
            for node in slicer.util.getNodesByClass(VOLUME_CLASS)
            if node.GetClassName() == VOLUME_CLASS
            and not node.GetHideFromEditors()
            # A registered second phase belongs to a result, and is not another scan.
            and not node.GetAttribute(FRAME_ATTRIBUTE)
        ]
        new_nodes = [node for node in volume_nodes if node not in self._known_volume_nodes]
        self._known_volume_nodes = volume_nodes
        if self.volume_node and not slicer.mrmlScene.IsNodePresent(self.volume_node):
            self.select_volume(None)
        if self.segmentation_node and not slicer.mrmlScene.IsNodePresent(self.segmentation_node):
            self.segmentation_node = None
        background_node = views.get_background_volume()
        if background_node is not self._background_node and background_node in volume_nodes:
            self.select_volume(background_node)
        elif self.volume_node is None and len(new_nodes) == 1:
            self.select_volume(new_nodes[0])
        self._background_node = background_node

    def _open_latest_result(self) -> None:
        if self.is_idle and (state := self._get_search_state()) != self._searched_state:
            self._searched_state = state
            needs_result = self.volume_node and self.current_session is None
            if needs_result and (node := views.find_latest_result(self.volume_node)):
                self.open_segmentation(node)

    def _get_search_state(self) -> object:
        """Return a value that changes when another result may fit the selected scan."""
        nodes = (self.volume_node, *slicer.util.getNodesByClass(SEGMENTATION_CLASS))
        return [node and (node, node.GetTransformNodeID()) for node in nodes]

    def _restrict_views(self) -> None:
        """Exclude the current result from the slice views that show another volume."""
        if self.current_session is None:
            return
        view_ids = views.find_views_of_other_volumes(self.volume_node)
        node_count = slicer.mrmlScene.GetNumberOfNodes() if view_ids else 0
        if (state := (self.segmentation_node, view_ids, node_count)) != self._view_state:
            self._view_state = state
            views.exclude_from_views(self.segmentation_node, view_ids)


def _validate_directory(directory: Path) -> None:
    if not directory.is_absolute() or not directory.is_dir():
        raise InputError(f"The folder {directory} does not exist; choose an existing one.")
