"""An open segmentation node: its labels, strokes and surfaces, synchronized with the scene."""

import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import slicer
from numpy.typing import ArrayLike

from AbdoSegLib.anatomy import KNOWN_STRUCTURES, Structure, create_custom_structure
from AbdoSegLib.anatomy.terminology import describe_conflicts
from AbdoSegLib.correction.corrector import Corrector
from AbdoSegLib.correction.history_text import HistoryWriter, parse_history
from AbdoSegLib.correction.local_graph_cut import LabelDiff
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import (
    Array,
    Box,
    Volume,
    compute_bounding_box,
    compute_bounding_boxes,
    compute_box_union,
    pad_box,
    transform_points,
)
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.quality.statistics import StructureStatistics
from AbdoSegLib.quality.uncertainty import UncertaintyPeak
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata
from AbdoSegLib.segmentation.overlaps import NO_KEYS
from AbdoSegLib.segmentation.record import Record, parse_record, serialize_record
from AbdoSegScene import markups
from AbdoSegScene.frames import Frame, attach_to_scan, write_frame
from AbdoSegScene.jobs import Job, JobQueue
from AbdoSegScene.models import OrganModels
from AbdoSegScene.node_references import ReferencedNodes
from AbdoSegScene.observing import Observers
from AbdoSegScene.segmentations import (
    EMPTY_BOX,
    Layers,
    describe_segments,
    identify_segments,
    read_file_metadata,
)
from AbdoSegScene.surfaces import LiveSurfaces
from AbdoSegScene.volumes import get_local_volume, get_transform_state, get_voxel_state, is_warped

RECORD_ROLE, HISTORY_ROLE = "Review", "Strokes"
# Edits from other modules are read after this long without another one.
EDIT_DEBOUNCE_S = 0.25
STRUCTURES_BY_LABEL = {structure.id: structure for structure in KNOWN_STRUCTURES}


class SegmentationController:
    """The node is authoritative, and `labels` is its flattened copy on the grid of `scan`.

    Positions are in `frame`. Convert them with `to_world` and `from_world` for the views.
    """

    def __init__(
        self, node: Any, volume_node: Any, jobs: JobQueue, result: SegmentationResult | None = None
    ) -> None:
        self.node, self.volume_node, self.jobs = node, volume_node, jobs
        self.referenced_nodes, self.layers = ReferencedNodes(node), Layers(node, volume_node)
        self.frame, local = Frame.from_nodes(node, volume_node), get_local_volume(volume_node)
        self.scan = Volume(local.array, self.frame.local_to_frame @ local.affine)
        self._voxel_state = get_voxel_state(volume_node)
        self._transform_state: object = None
        self._node_name: str | None = None
        self._is_frame_valid = True
        self.follow_scan()
        for referenced_node in self.referenced_nodes.get_displayable_nodes().values():
            markups.disable_snapping(referenced_node)
        self.segments = identify_segments(node)
        self._conflicts = describe_conflicts(describe_segments(node))

        metadata = self._load_metadata(result)
        self._initial_metadata = metadata.match_segments(self.segments)
        # A site's model may use other label values, and then its arrays cannot be reused.
        is_standard = self._initial_metadata.predicted_structures == metadata.predicted_structures
        reusable = result if is_standard else None
        self._box, labels, hidden_keys = self._load_labels(reusable)
        self.labels = self.scan.with_array(labels)
        steps = parse_history(self.referenced_nodes.get_text(HISTORY_ROLE))
        if any(
            compute_box_union(step.change.box, self._scan_box) != self._scan_box for step in steps
        ):
            steps = ()
        self.corrector = Corrector(
            self.scan,
            self.labels.array,
            self._initial_metadata.probabilities,
            steps,
            structures=self.segments.values(),
            hidden_keys=hidden_keys,
        )
        self._history_writer = HistoryWriter()

        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetVisibility3D(False)
        self.surfaces = LiveSurfaces(
            self.labels,
            lambda: self.segments,
            OrganModels(self.referenced_nodes),
            jobs,
            reusable.surfaces if reusable else None,
        )
        self.findings: tuple[StructureStatistics, ...] = ()
        self.revision = 0
        self._fingerprint: str | None = None
        self._replay: Iterator[LabelDiff] | None = None
        self._edited_at: float | None = None
        self._edited_layers: tuple[Box, Array, Array] | None = None
        self._is_writing = False
        self._observers = Observers()
        for event in (
            "SourceRepresentationModified",
            "SegmentAdded",
            "SegmentRemoved",
            "SegmentModified",
        ):
            self._observers.add(node, getattr(slicer.vtkSegmentation, event), self._on_edited)
        self._observers.add(node, node.DisplayModifiedEvent, self._follow_display)
        self._request_statistics()

    def _load_metadata(self, result: SegmentationResult | None) -> SegmentationMetadata:
        """Load the scene's record, creating it from `result` or from the node's file."""
        if result:
            self.referenced_nodes.set_text(
                RECORD_ROLE, serialize_record(Record(result.metadata), self.scan.affine)
            )
            return result.metadata
        if not self.referenced_nodes.get_text(RECORD_ROLE) and (
            stored := read_file_metadata(self.node)
        ):
            # A file's positions are those of the scan without its transform.
            self.referenced_nodes.set_text(
                RECORD_ROLE, serialize_record(Record(stored), self.layers.grid.affine)
            )
        if text := self.referenced_nodes.get_text(RECORD_ROLE):
            return parse_record(text, "this result", self.scan.affine).metadata
        return SegmentationMetadata()

    def _load_labels(self, result: SegmentationResult | None) -> tuple[Box, Array, Array]:
        """Return the box, labels and hidden keys. Reusing those of `result` saves a copy."""
        if result:
            return (
                compute_bounding_box(result.labels.array) or EMPTY_BOX,
                result.labels.array,
                NO_KEYS,
            )
        labels = np.zeros(self.scan.array.shape, np.uint8)
        box, cropped_labels, hidden_keys = self.layers.read(self.segments)
        labels[box] = cropped_labels
        return box, labels, hidden_keys

    @property
    def _scan_box(self) -> Box:
        return tuple(slice(0, size) for size in self.labels.array.shape)

    def close(self) -> None:
        self._observers.remove_all()
        self.jobs.cancel_jobs(lambda job: job.owner in (self, self.surfaces))

    @property
    def is_outdated(self) -> bool:
        """Whether the scan or the node has changed so that this controller must be replaced."""
        return (
            get_voxel_state(self.volume_node) != self._voxel_state
            or not self._is_frame_valid
            or self.node.GetTransformNodeID() != self.volume_node.GetTransformNodeID()
            or (self._edited_at is not None and not self.layers.is_on_scan_grid())
        )

    def follow_scan(self) -> None:
        """Move all nodes of the result with the scan's transform, and update their names."""
        volume_node = self.volume_node
        if self.node.GetName() != self._node_name:
            self._node_name = self.node.GetName()
            self.referenced_nodes.update_names()
        state = get_transform_state(volume_node)
        if state == self._transform_state or get_voxel_state(volume_node) != self._voxel_state:
            return
        self._transform_state = state
        self._is_frame_valid = not is_warped(volume_node) and self.frame.is_rigid_to_world(
            volume_node
        )
        frame = replace(self.frame, has_transform=bool(state))
        write_frame(self.node, frame)
        self.node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())
        for node in self.referenced_nodes.get_displayable_nodes().values():
            attach_to_scan(node, volume_node, frame)

    @property
    def frame_to_world(self) -> Array:
        return self.frame.get_frame_to_world(self.volume_node)

    def to_world(self, points_ras: ArrayLike) -> Array:
        return transform_points(self.frame_to_world, points_ras)

    def from_world(self, world_points: ArrayLike) -> Array:
        return transform_points(np.linalg.inv(self.frame_to_world), world_points)

    def _follow_display(self) -> None:
        if self.node.GetDisplayNode():
            self.surfaces.models.follow_display(self.segments)

    @property
    def is_up_to_date(self) -> bool:
        return self._edited_at is None and self._replay is None and self.surfaces.is_up_to_date

    def create_snapshot(self) -> Segmentation:
        """Return a copy, which later edits do not change while it is sent to the worker."""
        self.flush_pending_edits()
        return self._copy_segmentation()

    def _copy_segmentation(self) -> Segmentation:
        labels = np.zeros_like(self.labels.array)
        labels[self._box] = self.labels.array[self._box]
        return Segmentation.from_hidden_keys(
            self.labels.with_array(labels),
            self.corrector.hidden_keys,
            tuple(self.segments.values()),
            self.metadata,
        )

    @property
    def metadata(self) -> SegmentationMetadata:
        """The stored record, updated for the history of edits and the current segments."""
        metadata, steps = self._initial_metadata, self.corrector.steps
        if steps:
            strokes = [step.stroke.voxels for step in steps if step.stroke]
            metadata = metadata.apply_edits(self.scan.grid, strokes)
        return metadata.add_warnings(self._conflicts)

    @property
    def fingerprint(self) -> str:
        """A checksum of the masks, their position and their meaning. Saving preserves it."""
        if self._fingerprint is None:
            part = self.labels.crop_to_box(self._box)
            part = part.crop_to_box(compute_bounding_box(part.array) or EMPTY_BOX)
            hidden_keys = self.corrector.hidden_keys
            present = {*compute_bounding_boxes(part.array), *np.unique(hidden_keys & 255).tolist()}
            position = np.rint(part.grid.corners_ras() + 0.123).astype(np.int32).tobytes()
            meanings = sorted(
                f"{s.id} {s.type_name} {s.role}" for s in self.segments.values() if s.id in present
            )
            contents = (
                position,
                part.array.tobytes(),
                hidden_keys.tobytes(),
                repr(meanings).encode(),
            )
            self._fingerprint = f"{zlib.crc32(b''.join(contents)):08x}"
        return self._fingerprint

    @property
    def uncertainty_peaks(self) -> list[UncertaintyPeak]:
        return list(self.metadata.uncertainty_peaks)

    def get_structure(self, label_value: int) -> Structure:
        matches = (s for s in self.segments.values() if s.id == label_value)
        return (
            next(matches, None)
            or STRUCTURES_BY_LABEL.get(label_value)
            or create_custom_structure(label_value)
        )

    def find_segment_id(self, label_value: int) -> str | None:
        return next(
            (
                segment_id
                for segment_id, structure in self.segments.items()
                if structure.id == label_value
            ),
            None,
        )

    def find_point_in(self, structure: Structure, near_ras: Array) -> Array:
        """Return a voxel of `structure` near `near_ras`, which may lie outside a curved organ."""
        strided_box = tuple(slice(span.start, span.stop, 3) for span in self._box)
        voxels = 3 * np.argwhere(self.labels.array[strided_box] == structure.id)
        points = self.labels.crop_to_box(self._box).grid.to_ras(voxels)
        return (
            points[np.linalg.norm(points - near_ras, axis=1).argmin()] if len(points) else near_ras
        )

    def draw(self, stroke: Stroke) -> None:
        self.flush_pending_edits()
        self._write_changes([self.corrector.draw(stroke)])

    def undo(self) -> None:
        self.flush_pending_edits()
        self._write_changes(self.corrector.undo())

    def redo(self) -> None:
        self.flush_pending_edits()
        self._write_changes(self.corrector.redo())

    def delete_step(self, index: int) -> None:
        """Delete a history entry. The later strokes are replayed, one per tick."""
        self.flush_pending_edits()
        self._replay = self.corrector.iterate_delete(index)

    def process_pending_work(self) -> None:
        if self._replay:
            self._replay_next_change()
        elif self._edited_at is not None and time.monotonic() > self._edited_at + EDIT_DEBOUNCE_S:
            # Together, the two would block the main thread for too long.
            if self._edited_layers is None:
                self._edited_layers = self._read_layers()
            else:
                self._record_edits()
        else:
            self.surfaces.process_pending_work()

    def flush_pending_edits(self) -> None:
        while self._replay:
            self._replay_next_change()
        if self._edited_at is not None:
            self._record_edits()

    def _replay_next_change(self) -> None:
        replay, self._replay = self._replay, None
        if replay and (change := next(replay, None)):
            self._replay = replay
            self._write_changes([change])

    def _on_edited(self) -> None:
        if not self._is_writing:
            self._edited_at, self._edited_layers = time.monotonic(), None

    def _read_layers(self) -> tuple[Box, Array, Array]:
        if not self.layers.is_on_scan_grid():
            raise InputError("The segmentation has left its scan's grid; choose it again.")
        self.segments = identify_segments(self.node)
        self._conflicts = describe_conflicts(describe_segments(self.node))
        self.corrector.set_structures(self.segments.values())
        return self.layers.read(self.segments, self._box)

    def _record_edits(self) -> None:
        layers = self._edited_layers or self._read_layers()
        self._edited_at = self._edited_layers = None
        change = self.corrector.record_edit(*layers)
        self._on_labels_changed([change] if change else [])
        self._follow_display()

    def _write_changes(self, changes: list[LabelDiff]) -> None:
        self._is_writing = True
        try:
            for change in changes:
                for label_value in change.label_values:
                    if self.find_segment_id(label_value) is None:
                        self.layers.add_segment(self.get_structure(label_value))
                        self.segments = identify_segments(self.node)
                self.layers.write(change, self.segments)
        finally:
            self._is_writing = False
        self._on_labels_changed(changes)

    def _on_labels_changed(self, changes: list[LabelDiff]) -> None:
        for change in changes:
            self._box = compute_box_union(self._box, change.box)
            self.surfaces.invalidate(change.box, change.label_values)
        self._fingerprint = None
        self.referenced_nodes.set_text(
            HISTORY_ROLE, self._history_writer.format_history(self.corrector.steps)
        )
        self._request_statistics()

    def _request_statistics(self) -> None:
        """The crop is padded, so that only the scan's boundary counts as cutting a structure."""

        def on_done(findings: tuple[StructureStatistics, ...]) -> None:
            self.findings = findings
            self.revision += 1

        if len(self.corrector.hidden_keys):
            segmentation = self._copy_segmentation()
        else:
            part = self.labels.crop_to_box(pad_box(self._box, 1, self.labels.array.shape))
            segmentation = Segmentation(
                part.with_array(part.array.copy()), tuple(self.segments.values())
            )
        metadata = replace(self.metadata, probabilities={})
        call = (attrgetter("statistics"), replace(segmentation, metadata=metadata))
        self.jobs.submit(Job(self, call, on_done))
        self.revision += 1
