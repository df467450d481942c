"""Connected components of a label map, and the removal of spurious ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from AbdoSegLib.anatomy import Role, Structure, StructureTable
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import (
    Array,
    Box,
    Volume,
    compute_bounding_boxes,
    offset_box,
    pad_box,
    paste_box,
)
from AbdoSegLib.runtime.threads import map_in_threads

MIN_COMPONENT_FRACTION = 0.1
# A collapsed length of gut is often missed, which disconnects the gut beyond it.
MAX_GAP_MM = 15.0
MIN_FRAGMENT_ML = 0.2
# A 3 mm artery has 0.07 ml per centimetre, and partial volume hides longer stretches of it.
MAX_TUBE_GAP_MM = 25.0
MIN_TUBE_FRAGMENT_ML = 0.05
CONNECTIVITY_26 = np.ones((3, 3, 3), bool)


@dataclass(eq=False)
class ConnectedComponent:
    """One connected component of a structure: `mask` within `box` of the label image."""

    labels: Volume
    structure: Structure
    box: Box
    mask: Array

    @cached_property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.labels.grid.voxel_ml

    @cached_property
    def boundary_tree(self) -> KDTree:
        """The boundary voxels' positions, in mm along the grid's axes."""
        indices = np.argwhere(self.mask & ~ndimage.binary_erosion(self.mask))
        return KDTree((indices + [span.start for span in self.box]) * self.labels.grid.spacing)

    def is_near(self, other: "ConnectedComponent") -> bool:
        """Whether the gap to `other` is at most `MAX_GAP_MM`, or `MAX_TUBE_GAP_MM` for a tube."""
        max_gap_mm = MAX_TUBE_GAP_MM if self.structure.is_tubular else MAX_GAP_MM
        distances_mm, _ = other.boundary_tree.query(
            self.boundary_tree.data, distance_upper_bound=max_gap_mm + 1e-6
        )
        return bool(np.isfinite(distances_mm).any())

    def get_mask(self, box: Box) -> Array:
        return paste_box(self.mask, self.box, np.zeros(self.labels.array[box].shape, bool), box)


def find_connected_components(
    labels: Volume, structures: StructureTable
) -> dict[Structure, list[ConnectedComponent]]:
    boxes = compute_bounding_boxes(labels.array)

    def find_components(structure: Structure) -> list[ConnectedComponent]:
        if (outer := boxes.get(structure.id)) is None:
            return []
        mask = labels.array[outer] == structure.id
        component_map, count = ndimage.label(mask, CONNECTIVITY_26)
        if count == 1:
            return [ConnectedComponent(labels, structure, outer, mask)]
        return [
            ConnectedComponent(
                labels, structure, offset_box(outer, inner), component_map[inner] == index
            )
            for index, inner in enumerate(ndimage.find_objects(component_map), start=1)
        ]

    return dict(zip(structures, map_in_threads(find_components, structures), strict=True))


def find_reachable_components(
    seeds: list[ConnectedComponent], components: list[ConnectedComponent]
) -> list[ConnectedComponent]:
    """Return `seeds` and the components that a chain of short gaps connects to them."""
    reached = list(seeds)
    # Breadth-first search: the list grows during the iteration.
    for source in reached:
        min_volume_ml = MIN_TUBE_FRAGMENT_ML if source.structure.is_tubular else MIN_FRAGMENT_ML
        reached += [
            component
            for component in components
            if component not in reached
            and component.volume_ml >= min_volume_ml
            and component.is_near(source)
        ]
    return reached


def remove_components(components: list[ConnectedComponent]) -> None:
    """Give each component the most frequent label on its border, so that it leaves no hole."""
    # Clear all first, so that no component takes the label of another removed one.
    for component in components:
        component.labels.array[component.box][component.mask] = 0
    for component in components:
        box = pad_box(component.box, 1, component.labels.array.shape)
        mask, voxels = component.get_mask(box), component.labels.array[box]
        border = voxels[ndimage.binary_dilation(mask) & ~mask]
        voxels[mask] = np.bincount(border, minlength=1).argmax()


def remove_small_components(labels: Volume, structures: StructureTable) -> Volume:
    """Remove components under `MIN_COMPONENT_FRACTION` of their structure's volume.

    Those that continue the gut, a vessel or a duct stay. A structure under its `min_volume_ml` is
    removed whole.
    """
    labels = labels.with_array(labels.array.copy())
    spurious: list[ConnectedComponent] = []
    for structure, components in find_connected_components(labels, structures).items():
        total_ml = sum(component.volume_ml for component in components)
        kept = [c for c in components if c.volume_ml >= MIN_COMPONENT_FRACTION * total_ml]
        if sum(component.volume_ml for component in kept) < structure.min_volume_ml:
            kept = []
        if structure.role is Role.LUMEN or structure.is_tubular:
            kept = find_reachable_components(kept, components)
        spurious += [component for component in components if component not in kept]
    remove_components(spurious)
    return labels


def erase_outside_roi(crop: RegionOfInterest, labels: Volume) -> dict[int, Array]:
    """Clear the labels outside `crop` in place. Return the erased RAS points by label value."""
    erased_points = {}
    for value, box in compute_bounding_boxes(labels.array).items():
        cropped = labels.crop_to_box(box)
        if crop.contains(cropped.grid.corners_ras()).all():
            continue
        outside = np.argwhere((cropped.array == value) & ~crop.create_mask(cropped.grid))
        cropped.array[tuple(outside.T)] = 0
        if len(outside) * labels.grid.voxel_ml >= MIN_FRAGMENT_ML:
            erased_points[value] = cropped.grid.to_ras(outside)
    return erased_points
