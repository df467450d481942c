"""Segmentation nodes, read and written as flattened labels and hidden keys on their scan's grid."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from AbdoSegLib.anatomy import Structure, terminology
from AbdoSegLib.anatomy.terminology import SegmentDescription, format_terminology_entry
from AbdoSegLib.correction.local_graph_cut import LabelDiff
from AbdoSegLib.imaging.reading import get_image_reader
from AbdoSegLib.imaging.volume import (
    REVERSE_INDEX,
    Array,
    Box,
    Grid,
    Volume,
    compute_bounding_box,
    compute_box_union,
    compute_local_intersection,
    get_box_shape,
    offset_box,
    paste_box,
)
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata
from AbdoSegLib.segmentation.files import read_metadata
from AbdoSegLib.segmentation.layers import convert_layers, flatten_layers
from AbdoSegLib.segmentation.overlaps import decode_keys, find_hidden_keys
from AbdoSegScene.node_references import ReferencedNodes, copy_subject_hierarchy_parent
from AbdoSegScene.volumes import get_local_volume

SEGMENTATION_CLASS = "vtkMRMLSegmentationNode"
LABELMAP = "Binary labelmap"
MODEL_ATTRIBUTE = "AbdoSeg.Model"
ENTRY_TAG = "TerminologyEntry"
ID_TAG = "AbdoSegId"
EMPTY_BOX = (slice(0, 1),) * 3
NO_VOXELS = (EMPTY_BOX, np.zeros((1, 1, 1), np.uint8))


def _add_node(name: str, volume_node: Any) -> Any:
    """Add an empty node with the subject hierarchy parent and the transform of `volume_node`."""
    scene = slicer.mrmlScene
    node = scene.AddNewNodeByClass(SEGMENTATION_CLASS, scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetOpacity2DFill(0.2)
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume_node)
    node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())
    copy_subject_hierarchy_parent(node, volume_node)
    return node


def add_segmentation(
    segmentation: Segmentation, volume_node: Any, name: str, model_name: str
) -> Any:
    node = _add_node(name, volume_node)
    node.SetAttribute(MODEL_ATTRIBUTE, model_name)
    labelmaps = []
    for layer in segmentation.layers:
        box = compute_bounding_box(layer.array) or EMPTY_BOX
        labelmaps.append(slicer.vtkOrientedImageData())
        _set_labelmap_voxels(
            labelmaps[-1], layer.array[box], box, get_local_volume(volume_node).grid
        )
    with slicer.util.NodeModify(node):
        for structure in segmentation.structures:
            labelmap = labelmaps[segmentation.layer_indices[structure.id]]
            _add_segment(node, structure, labelmap, structure.id)
    return node


def is_abdoseg_result(node: Any) -> bool:
    return bool(node.GetAttribute(MODEL_ATTRIBUTE) or ReferencedNodes(node).get_roles())


def get_reference_volume(node: Any) -> Any:
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())


def _get_file_path(node: Any) -> Path:
    storage = node.GetStorageNode()
    return Path((storage and storage.GetFileName()) or "")


def find_unnamed_source(node: Any) -> Path | None:
    """Return the label image that `node` was loaded from, if Slicer ignored its label table."""
    path, names = _get_file_path(node), [d.name for d in describe_segments(node)]
    is_unnamed = names and all(re.fullmatch(r"Segment_\d+", name) for name in names)
    is_unedited = not is_abdoseg_result(node) and not node.GetModifiedSinceRead()
    is_label_image = (
        get_image_reader(path) and not path.name.endswith(".seg.nrrd") and path.is_file()
    )
    return path if is_unnamed and is_label_image and is_unedited else None


def read_flattened_labels(node: Any, volume_node: Any) -> Segmentation:
    """Return the labels in their bounding box. `node` must be on the grid of `volume_node`."""
    structures, scan = identify_segments(node), get_local_volume(volume_node)
    box, labels, _ = Layers(node, volume_node).read(structures)
    volume = Volume(labels, scan.grid.crop_to_box(box).affine)
    return Segmentation(volume, tuple(structures.values()))


def read_file_metadata(node: Any) -> SegmentationMetadata | None:
    """Return the metadata in the file that `node` was loaded from, which Slicer ignores."""
    path = _get_file_path(node)
    return read_metadata(path) if path.suffix == ".nrrd" and path.is_file() else None


def _add_segment(node: Any, structure: Structure, labelmap: Any, value: int) -> None:
    segment = slicer.vtkSegment()
    segment.SetName(structure.display_name)
    segment.SetColor([channel / 255 for channel in structure.color])
    segment.SetLabelValue(value)
    segment.SetTag(ENTRY_TAG, format_terminology_entry(structure))
    segment.SetTag(ID_TAG, str(structure.id))
    segment.AddRepresentation(LABELMAP, labelmap)
    is_taken = node.GetSegmentation().GetSegment(structure.name) is not None
    node.GetSegmentation().AddSegment(segment, "" if is_taken else structure.name)


def _set_labelmap_voxels(labelmap: Any, values: Array, box: Box, grid: Grid) -> None:
    labelmap.SetExtent([end for span in reversed(box) for end in (span.start, span.stop - 1)])
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(grid.affine @ REVERSE_INDEX))
    labelmap.GetPointData().SetScalars(numpy_to_vtk(values.ravel(), deep=True))


def _get_tag(segment: Any, name: str) -> str:
    value = reference("")
    return str(value) if segment.GetTag(name, value) else ""


def describe_segments(node: Any) -> list[SegmentDescription]:
    segmentation, descriptions = node.GetSegmentation(), []
    for segment_id in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(segment_id)
        red, green, blue = (round(255 * channel) for channel in segment.GetColor())
        tagged_value = _get_tag(segment, ID_TAG)
        descriptions.append(
            SegmentDescription(
                segment.GetName() or "",
                _get_tag(segment, ENTRY_TAG),
                (red, green, blue),
                int(tagged_value) if tagged_value.isdecimal() else 0,
                segment_id,
            )
        )
    return descriptions


def identify_segments(node: Any) -> dict[str, Structure]:
    """Return the structure for each segment ID. A tag keeps its label value stable."""
    descriptions = describe_segments(node)
    structures = terminology.identify_segments(descriptions)
    for description, structure in zip(descriptions, structures, strict=True):
        if description.label_value != structure.id:
            segment = node.GetSegmentation().GetSegment(description.identifier)
            segment.SetTag(ID_TAG, str(structure.id))
    return {d.identifier: s for d, s in zip(descriptions, structures, strict=True)}


class Layers:
    """A node's labelmaps. Their extents may differ, and start at any voxel of the scan's grid."""

    def __init__(self, node: Any, volume_node: Any) -> None:
        self.node, self.volume_node = node, volume_node
        self.segmentation = node.GetSegmentation()
        self.grid = get_local_volume(volume_node).grid

    def _get_labelmaps(self) -> list[Any]:
        layer_count = self.segmentation.GetNumberOfLayers()
        return [self.segmentation.GetLayerDataObject(index) for index in range(layer_count)]

    def _get_voxels(self, labelmap: Any) -> tuple[Box, Array] | None:
        """Return the labelmap's box on the scan's grid and its voxels, or None if it is off it."""
        scalars = labelmap.GetPointData().GetScalars()
        if labelmap.IsEmpty() or scalars is None:
            return NO_VOXELS
        labelmap.GetImageToWorldMatrix(matrix := vtkMatrix4x4())
        to_scan = np.linalg.solve(
            self.grid.affine, slicer.util.arrayFromVTKMatrix(matrix) @ REVERSE_INDEX
        )
        shift = np.rint(to_scan[:3, 3])
        if (
            not np.allclose(to_scan[:3, :3], np.eye(3), atol=1e-4)
            or abs(to_scan[:3, 3] - shift).max() > 0.05
        ):
            return None
        shape, starts = (
            labelmap.GetDimensions()[::-1],
            labelmap.GetExtent()[4::-2] + shift.astype(int),
        )
        box = tuple(
            slice(start, start + size) for start, size in zip(starts.tolist(), shape, strict=True)
        )
        return box, vtk_to_numpy(scalars).reshape(shape)

    def is_on_scan_grid(self) -> bool:
        return (
            self.segmentation.GetSourceRepresentationName() == LABELMAP
            and self.node.GetParentTransformNode() is self.volume_node.GetParentTransformNode()
            and all(self._get_voxels(labelmap) for labelmap in self._get_labelmaps())
        )

    def read(self, structures: dict[str, Structure], *boxes: Box) -> tuple[Box, Array, Array]:
        """Return a box around `boxes` and all segments, its labels, and the hidden keys."""
        parts = list(filter(None, map(self._get_voxels, self._get_labelmaps()))) or [NO_VOXELS]
        # Other modules may leave a layer as large as the scan, which is slow to convert.
        parts = [_crop_to_nonzero(*part) for part in parts]
        extents = [part[0] for part in parts if part is not NO_VOXELS]
        scan_box = tuple(slice(0, size) for size in self.grid.shape)
        box = compute_local_intersection(
            scan_box, compute_box_union(*([*boxes, *extents] or [EMPTY_BOX]))
        )
        box = box if all(span.stop > span.start for span in box) else EMPTY_BOX
        layers = [_paste_into_box(values, extent, box) for extent, values in parts]
        members = [
            (
                self.segmentation.GetLayerIndex(segment_id),
                self.segmentation.GetSegment(segment_id).GetLabelValue(),
                structure,
            )
            for segment_id, structure in structures.items()
        ]
        layers = convert_layers(layers, members)
        labels = flatten_layers(layers, tuple(structures.values()))
        return box, labels, find_hidden_keys(layers, labels, box, self.grid.shape)

    def add_segment(self, structure: Structure) -> None:
        """It shares the first layer until it overlaps a segment there."""
        if not (labelmaps := self._get_labelmaps()):
            _set_labelmap_voxels(
                labelmap := slicer.vtkOrientedImageData(), NO_VOXELS[1], EMPTY_BOX, self.grid
            )
            labelmaps = [labelmap]
        used_values = {
            self.segmentation.GetSegment(segment_id).GetLabelValue()
            for segment_id in self.segmentation.GetSegmentIDs()
        }
        value = next(value for value in (structure.id, *range(1, 256)) if value not in used_values)
        _add_segment(self.node, structure, labelmaps[0], value)

    def write(self, change: LabelDiff, structures: dict[str, Structure]) -> None:
        """Apply `change`. A segment moves to a layer of its own when it overlaps another."""
        segment_ids = {structure.id: segment_id for segment_id, structure in structures.items()}
        added_keys, removed_keys = change.compute_key_differences(self.grid.shape)
        labelmaps = []
        for keys in (removed_keys, added_keys):
            indices, values = decode_keys(keys, self.grid.shape)
            for value in np.unique(values).tolist():
                local_indices = tuple(
                    axis[values == value] - span.start
                    for axis, span in zip(indices, change.box, strict=True)
                )
                segment = self.segmentation.GetSegment(segment_ids[value])
                voxels = self._get_writable_voxels(segment, change.box)
                if keys is added_keys and voxels[local_indices].any():
                    self.segmentation.SeparateSegmentLabelmap(segment_ids[value])
                    voxels = self._get_writable_voxels(segment, change.box)
                voxels[local_indices] = segment.GetLabelValue() if keys is added_keys else 0
                labelmaps.append(segment.GetRepresentation(LABELMAP))
        for labelmap in dict.fromkeys(labelmaps):
            labelmap.GetPointData().GetScalars().Modified()
            labelmap.Modified()

    def _get_writable_voxels(self, segment: Any, box: Box) -> Array:
        """Return a view of the segment's layer in `box`, extending the layer if needed."""
        labelmap = segment.GetRepresentation(LABELMAP)
        contents = self._get_voxels(labelmap)
        assert contents is not None
        extent, voxels = contents
        if contents is NO_VOXELS or compute_box_union(extent, box) != extent:
            extended = box if contents is NO_VOXELS else compute_box_union(extent, box)
            _set_labelmap_voxels(
                labelmap, _paste_into_box(voxels, extent, extended), extended, self.grid
            )
            extent, voxels = extended, vtk_to_numpy(labelmap.GetPointData().GetScalars())
        return voxels.reshape([span.stop - span.start for span in extent])[
            compute_local_intersection(extent, box)
        ]


def _crop_to_nonzero(extent: Box, values: Array) -> tuple[Box, Array]:
    box = compute_bounding_box(values)
    return (offset_box(extent, box), values[box]) if box else NO_VOXELS


def _paste_into_box(values: Array, extent: Box, box: Box) -> Array:
    if extent == box:
        return values
    return paste_box(values, extent, np.zeros(get_box_shape(box), values.dtype), box)


def resample_segments(node: Any, volume_node: Any) -> Generator[None, None, Segmentation]:
    """Resample `node` to the grid of `volume_node`, one segment per step."""
    structures, masks = identify_segments(node), []
    for segment_id in structures:
        mask = slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id, volume_node)
        box = compute_bounding_box(mask) or EMPTY_BOX
        masks.append((box, mask[box] > 0))
        yield None
    scan = get_local_volume(volume_node)
    layers = [np.zeros(scan.array.shape, np.uint8)]
    for structure, (box, mask) in zip(structures.values(), masks, strict=True):
        layer = next((layer for layer in layers if not layer[box][mask].any()), None)
        if layer is None:
            layers.append(layer := np.zeros(scan.array.shape, np.uint8))
        layer[box][mask] = structure.id
    volumes = list(map(scan.with_array, layers))
    return Segmentation.from_layers(volumes, tuple(structures.values()))
