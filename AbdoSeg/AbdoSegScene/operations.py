"""The steps of the jobs that create a segmentation node."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.dicom.file_list import read_series_files
from AbdoSegLib.imaging.regridding import resample_warped_volume
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.runtime.progress import Progress
from AbdoSegLib.runtime.worker import report_progress
from AbdoSegLib.segmentation import Segmentation, read_segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.segmentation.record import Record, serialize_record
from AbdoSegScene import segmentations, volumes
from AbdoSegScene.frames import restore_scan_transform
from AbdoSegScene.jobs import Steps
from AbdoSegScene.node_references import ReferencedNodes, copy_subject_hierarchy_parent
from AbdoSegScene.segmentation_controller import RECORD_ROLE

# From a warped volume to its resampled copy, which has the attribute.
RESAMPLED_ROLE = "AbdoSegResampled"
SOURCE_SIGNATURE_ATTRIBUTE = "AbdoSeg.SourceSignature"
SIGNATURE_TOLERANCE = 0.01
IMPORTED_MODEL_NAME = "imported"


class LinearScan:
    """The scan of a volume node as it is shown, resampled if its transform is non-linear."""

    def __init__(self, source_node: Any) -> None:
        self._source_node, self._node = source_node, source_node
        self._signature: list[float] = []
        self._is_from_dicom = False

    def load_volume(self) -> Steps[Volume]:
        source = self._source_node
        if not volumes.is_warped(source):
            return volumes.get_world_volume(source)
        array, positions = volumes.get_local_volume(source).array, volumes.sample_warp(source)
        self._signature = [
            *positions.mean(axis=(1, 2)).ravel().tolist(),
            *positions.mean(axis=0).ravel().tolist(),
            float(array[:, ::4, ::4].sum(dtype=float)),
        ]
        self._node = source.GetNodeReference(RESAMPLED_ROLE)
        if self._node and self._has_current_copy():
            return volumes.get_world_volume(self._node)
        self._node = None
        if volumes.has_acquisition_transform(source) and (
            paths := volumes.get_source_files(source)
        ):
            # On the grid of the library's reader, a DICOM SEG can refer to the series.
            try:
                volume: Volume = yield (read_series_files, paths)
            except InputError:
                pass
            else:
                self._is_from_dicom = True
                return volume
        resampled: Volume = yield (resample_warped_volume, array, positions)
        return resampled

    def _has_current_copy(self) -> bool:
        stored = json.loads(self._node.GetAttribute(SOURCE_SIGNATURE_ATTRIBUTE) or "[]")
        return (
            not self._node.GetParentTransformNode()
            and len(stored) == len(self._signature)
            and np.allclose(stored, self._signature, rtol=0, atol=SIGNATURE_TOLERANCE)
        )

    def ensure_node(self, volume: Volume) -> Any:
        """Return the node for the result of `load_volume`, adding it if it is a new copy."""
        source = self._source_node
        if self._node is None or not slicer.mrmlScene.IsNodePresent(self._node):
            self._node = volumes.add_volume(volume, f"{source.GetName()} straightened")
            self._node.SetAttribute(SOURCE_SIGNATURE_ATTRIBUTE, json.dumps(self._signature))
            copy_subject_hierarchy_parent(self._node, source)
            source.SetNodeReferenceID(RESAMPLED_ROLE, self._node.GetID())
            if self._is_from_dicom:
                self._node.SetNodeReferenceID(volumes.DICOM_SOURCE_ROLE, source.GetID())
        return self._node


def segment_volume(
    source_node: Any, options: Options
) -> Steps[tuple[Any, Any, SegmentationResult]]:
    """Return the new segmentation node, its volume node and the result.

    No node is added before the last step, so a cancelled job leaves the scene unchanged.
    """
    linear_scan = LinearScan(source_node)
    scan = yield from linear_scan.load_volume()
    result: SegmentationResult = yield (segment, scan, options, Progress(report_progress))
    yield None
    volume_node = linear_scan.ensure_node(scan)
    name, model_name = f"{volume_node.GetName()} organs", result.provenance.model
    node = segmentations.add_segmentation(result.segmentation, volume_node, name, model_name)
    return node, volume_node, result


def import_segmentation(
    node: Any, volume_node: Any, label_scheme: str | None
) -> Steps[tuple[Any, Any, str]]:
    """Return a validated segmentation node on the scan's grid, its volume node and a message."""
    if not volumes.is_warped(volume_node):
        if segmentations.get_reference_volume(node) is volume_node:
            restore_scan_transform(node, volume_node)
        if path := segmentations.find_unnamed_source(node):
            copy = yield from _import_file(path, node.GetName(), volume_node, label_scheme)
            message = "This is a copy of the file with named segments. The original is unchanged."
            return copy, volume_node, message
        if segmentations.Layers(node, volume_node).is_on_scan_grid():
            if not segmentations.is_abdoseg_result(node):
                segmentation = segmentations.read_flattened_labels(node, volume_node)
                yield (validate_alignment, volumes.get_local_volume(volume_node), segmentation)
            return node, volume_node, ""
    linear_scan = LinearScan(volume_node)
    volume_node = linear_scan.ensure_node((yield from linear_scan.load_volume()))
    segmentation = yield from segmentations.resample_segments(node, volume_node)
    yield (validate_alignment, volumes.get_local_volume(volume_node), segmentation)
    name = f"{node.GetName()} on the scan"
    copy = segmentations.add_segmentation(segmentation, volume_node, name, IMPORTED_MODEL_NAME)
    return copy, volume_node, "This is a copy on the scan's grid. The original is unchanged."


def _import_file(path: Path, name: str, volume_node: Any, label_scheme: str | None) -> Steps[Any]:
    scan = volumes.get_local_volume(volume_node)
    # The worker has another working directory.
    segmentation: Segmentation = yield (read_segmentation, path.resolve(), scan.grid, label_scheme)
    yield (validate_alignment, scan, segmentation)
    node = segmentations.add_segmentation(
        segmentation, volume_node, f"{name} named", IMPORTED_MODEL_NAME
    )
    record = serialize_record(Record(segmentation.metadata), scan.affine)
    ReferencedNodes(node).set_text(RECORD_ROLE, record)
    return node
