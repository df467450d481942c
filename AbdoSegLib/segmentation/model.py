"""The in-memory label model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from AbdoSegLib.anatomy import (
    FIRST_CUSTOM_LABEL,
    KNOWN_STRUCTURES,
    MAX_LABEL,
    Structure,
    StructureTable,
    create_custom_structure,
)
from AbdoSegLib.anatomy.terminology import SegmentDescription, describe_conflicts, identify_segments
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Array, Box, Volume, compute_bounding_boxes
from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.quality.statistics import StructureStatistics, compute_structure_statistics
from AbdoSegLib.segmentation.layers import convert_layers, flatten_layers, relabel_array
from AbdoSegLib.segmentation.overlaps import find_hidden_keys, restore_layers
from AbdoSegLib.surfaces.extraction import build_meshes
from AbdoSegLib.surfaces.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Segments on one grid. They may overlap.

    `structures` is the label table: it has a segment for each label value, and may have empty
    ones. `layers` holds every segment's whole mask, and `labels` is their flattened label map.
    Use `from_layers` to create overlapping segments.
    """

    labels: Volume
    structures: StructureTable
    metadata: SegmentationMetadata = field(default_factory=SegmentationMetadata)
    overlapping_layers: tuple[Volume, ...] = ()

    @classmethod
    def from_ids(cls, labels: Volume) -> "Segmentation":
        """Interpret a label map that has no label table."""
        return cls(labels, cls.create_default_table(compute_bounding_boxes(labels.array)))

    @staticmethod
    def create_default_table(label_values: Collection[int]) -> StructureTable:
        """The values 1 to 19 are standard structures, and the rest custom ones."""
        if max(label_values, default=0) > MAX_LABEL:
            raise InputError(
                f"The labels hold the id {max(label_values)}; use ids up to {MAX_LABEL}."
            )
        standard = {s.id: s for s in KNOWN_STRUCTURES if s.id < FIRST_CUSTOM_LABEL}
        return tuple(
            standard.get(value) or create_custom_structure(value) for value in label_values
        )

    @classmethod
    def from_segments(
        cls,
        layers: Sequence[Volume],
        segments: Sequence[tuple[int, SegmentDescription]],
        metadata: SegmentationMetadata,
    ) -> "Segmentation":
        """Convert stored layers to the registry's values. A segment comes with its layer index."""
        descriptions = [description for _, description in segments]
        structures = identify_segments(descriptions)
        pairs = list(zip(segments, structures, strict=True))
        if any(description.label_value != s.id for (_, description), s in pairs) or not _is_covered(
            layers, segments
        ):
            arrays = convert_layers(
                [layer.array for layer in layers],
                [(index, description.label_value, s) for (index, description), s in pairs],
            )
            layers = [layers[0].with_array(array) for array in arrays]
        metadata = metadata.match_segments({d.identifier: s for (_, d), s in pairs})
        return cls.from_layers(
            layers, structures, metadata.add_warnings(describe_conflicts(descriptions))
        )

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[Volume],
        structures: StructureTable,
        metadata: SegmentationMetadata | None = None,
    ) -> "Segmentation":
        """`layers` hold the ids of `structures`, each id in at most one layer."""
        labels = layers[0].with_array(flatten_layers([v.array for v in layers], structures))
        overlapping_layers = tuple(layers) if len(layers) > 1 else ()
        return cls(labels, structures, metadata or SegmentationMetadata(), overlapping_layers)

    @classmethod
    def from_hidden_keys(
        cls,
        labels: Volume,
        hidden_keys: Array,
        structures: StructureTable,
        metadata: SegmentationMetadata,
    ) -> "Segmentation":
        arrays = restore_layers(labels.array, hidden_keys) if len(hidden_keys) else []
        return cls(labels, structures, metadata, tuple(map(labels.with_array, arrays)))

    @property
    def layers(self) -> tuple[Volume, ...]:
        return self.overlapping_layers or (self.labels,)

    @cached_property
    def layer_indices(self) -> dict[int, int]:
        """The index in `layers` for each label value. Empty segments are in layer 0."""
        indices = dict.fromkeys((structure.id for structure in self.structures), 0)
        for index, layer in enumerate(self.layers[1:], start=1):
            indices |= dict.fromkeys(compute_bounding_boxes(layer.array), index)
        return indices

    def get_layer(self, structure: Structure) -> Volume:
        return self.layers[self.layer_indices.get(structure.id, 0)]

    def get_mask(self, structure: Structure, box: Box = ()) -> Array:
        """Return the whole boolean mask of `structure`, within `box` if one is given.

        volume_ml = segmentation.get_mask(PANCREAS).sum() * scan.grid.voxel_ml
        """
        return np.asarray(self.get_layer(structure).array[box] == structure.id)

    def get_structures_at(self, point_ras: Array) -> StructureTable:
        label_values = {int(layer.sample_nearest(point_ras)) for layer in self.layers}
        return tuple(structure for structure in self.structures if structure.id in label_values)

    @cached_property
    def statistics(self) -> tuple[StructureStatistics, ...]:
        """The volume and flags of each segment and each predicted structure, by label value."""
        metadata = self.metadata
        table = {s.id: s for s in (*metadata.predicted_structures, *self.structures)}
        statistics = [
            entry
            for index, layer in enumerate(self.layers)
            for entry in compute_structure_statistics(
                layer,
                tuple(s for s in table.values() if self.layer_indices.get(s.id, 0) == index),
                set(metadata.cut_by_crop),
                set(metadata.uncertain),
            )
        ]
        return tuple(sorted(statistics, key=lambda entry: entry.structure.id))

    def with_affine(self, affine: Array) -> "Segmentation":
        """Return the same voxels at another position. Positions in `metadata` do not move."""
        layers = tuple(Volume(layer.array, affine) for layer in self.overlapping_layers)
        return replace(self, labels=Volume(self.labels.array, affine), overlapping_layers=layers)

    def standardize(self) -> "Segmentation":
        """Convert from a site's own label values to the registry's."""
        segments = [
            (self.layer_indices[s.id], SegmentDescription.from_structure(s))
            for s in self.structures
        ]
        return self.from_segments(self.layers, segments, self.metadata)

    def create_label_map(self, label_values: Mapping[int, int]) -> Array:
        """Flatten only the segments in `label_values`, and give them those new values."""
        if not self.overlapping_layers:
            return relabel_array(self.labels.array, label_values)
        structures = tuple(s for s in self.structures if s.id in label_values)
        flattened = flatten_layers([layer.array for layer in self.layers], structures)
        return relabel_array(flattened, label_values)

    def find_hidden_keys(self) -> Array:
        """Return the segment voxels that `labels` hides, as `overlaps` encodes them."""
        shape = self.labels.array.shape
        layers, box = [v.array for v in self.layers], tuple(slice(0, size) for size in shape)
        return find_hidden_keys(layers, self.labels.array, box, shape)

    def build_meshes(self) -> dict[Structure, Mesh]:
        """Return a closed mesh, in RAS mm, for each segment that is not empty.

        points = segmentation.build_meshes()[PANCREAS].points
        """
        meshes = {v: mesh for layer in self.layers for v, mesh in build_meshes(layer).items()}
        return {s: meshes[s.id] for s in self.structures if s.id in meshes}


def _is_covered(
    layers: Sequence[Volume], segments: Sequence[tuple[int, SegmentDescription]]
) -> bool:
    """Whether every value in `layers` belongs to a segment."""
    described = {(index, description.label_value) for index, description in segments}
    return all(
        (i, v) in described
        for i, layer in enumerate(layers)
        for v in compute_bounding_boxes(layer.array)
    )
