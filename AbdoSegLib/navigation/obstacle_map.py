"""Everything around a target that a needle must avoid, from the labels and from the CT."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from AbdoSegLib.anatomy import Role, Structure
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.navigation.morphology import (
    dilate_mask,
    find_boundary_voxels,
    find_voxel_indices,
)
from AbdoSegLib.navigation.neighborhood import Neighborhood
from AbdoSegLib.navigation.route import GUT
from AbdoSegLib.navigation.second_phase import SecondPhase
from AbdoSegLib.navigation.target_region import TargetRegion, check_target, find_target_region
from AbdoSegLib.navigation.tissue_classification import classify_tissue
from AbdoSegLib.navigation.tissue_thresholds import (
    SOFT_TISSUE_HU,
    TissueThresholds,
    subsample_inputs,
)
from AbdoSegLib.navigation.vessel_continuation import VESSEL_DESTINATIONS, trace_vessel_continuation
from AbdoSegLib.segmentation import Segmentation

# Names of the obstacles that have no label. Most contain a space, which no structure name does.
UNLABELLED_TISSUE = "unlabelled tissue"
ENHANCING_VESSEL = "enhancing vessel"
GAS = "gas"
BONE = "bone or dense contrast"
SCAN_EDGE = "edge of the scan"
# Clearance is measured up to this distance.
MAX_CLEARANCE_MM = 20
MIN_VESSEL_PROBABILITY = 0.2
MIN_ORGAN_PROBABILITY = 0.3
CONTINUATION_RADIUS_VOXELS = 3
# The structure that holds the target counts for clearance this far beyond its puncture radius.
PUNCTURE_CLEARANCE_MARGIN_MM = 10.0


@dataclass(frozen=True, eq=False)
class Obstacle:
    """The boundary voxels of one obstacle: centres `points_ras` (N, 3) of voxels of `grid`.

    Distances to it are reduced by `position_error_mm`.
    """

    name: str
    is_vessel: bool
    points_ras: Array
    grid: Grid
    position_error_mm: float = 0.0


class ObstacleMap:
    """A needle may cross the gut wall, fat, the target's region and the `transit_organs`.

    `obstacles` has everything else for exact distances. `blocking_masks` has the same by name, on
    `neighborhood.grid`. `border_mask` is the crossable unlabelled tissue along the labels.
    """

    def __init__(
        self,
        scan: Volume,
        segmentation: Segmentation,
        coarse_inputs: tuple[Volume, Volume],
        target_ras: Array,
        extent_ras: Array,
        *,
        transit_organs: Collection[str] = (),
        drained_cavity: Structure | None = None,
    ) -> None:
        """The map covers `target_ras`, the (N, 3) `extent_ras` and a margin.

        `coarse_inputs` is the result of `subsample_inputs`. A needle may be anywhere inside
        `drained_cavity`, which then takes the place of the target's region.
        """
        self.segmentation, self.target_ras = segmentation, target_ras
        self.extent_ras = np.vstack([target_ras, extent_ras])
        self.transit_organs, self.drained_cavity = transit_organs, drained_cavity
        coarse_scan, coarse_labels = coarse_inputs
        self.thresholds = TissueThresholds.from_scan(coarse_scan, coarse_labels, segmentation)
        self.neighborhood = neighborhood = Neighborhood(
            scan, segmentation, self.extent_ras, MAX_CLEARANCE_MM + 2
        )
        self.region: TargetRegion = (
            TargetRegion(target_ras, (), neighborhood.create_empty_mask(), {drained_cavity: np.inf})
            if drained_cavity
            else find_target_region(neighborhood, segmentation, self.thresholds, target_ras)
        )
        self.transit_structures = [
            structure
            for structure in segmentation.structures
            if structure.type_name in transit_organs
            and structure.role is Role.CROSSABLE
            and structure not in self.region.crossable_structures
        ]
        self.crossable_structures = [*self.region.crossable_structures, *self.transit_structures]
        self.gut_mask = neighborhood.merge_masks(GUT)
        self.gut_mask &= ~neighborhood.merge_masks(self.region.crossable_structures)

        self.obstacles: list[Obstacle] = []
        self.blocking_masks: dict[str, Array] = {}
        self.vessel_mask = neighborhood.create_empty_mask()
        self._add_labelled_obstacles()
        self._add_probable_structures()
        self.continued_vessels = [
            vessel
            for vessel in segmentation.structures
            if vessel.type_name in VESSEL_DESTINATIONS
            and self._add_continuation(coarse_scan, coarse_labels, vessel)
        ]
        self.border_mask = self._add_ct_obstacles()
        self._add_mask(SCAN_EDGE, neighborhood.outside_scan_mask)

    def merge_phase(self, phase: SecondPhase) -> None:
        """Add all obstacles of a registered second phase, each widened by its residual error."""
        segmentation = phase.adopt_targets(self.segmentation)
        if self.drained_cavity is None:
            check_target(segmentation, self.target_ras)
        other = ObstacleMap(
            phase.scan,
            segmentation,
            subsample_inputs(phase.scan, segmentation),
            self.target_ras,
            self.extent_ras,
            transit_organs=self.transit_organs,
            drained_cavity=self.drained_cavity,
        )
        # The grids share their voxel positions, and may differ in extent.
        masks = {
            name: self.neighborhood.create_point_mask(
                other.neighborhood.grid.to_ras(find_voxel_indices(mask))
            )
            for name, mask in other.blocking_masks.items()
        }
        for obstacle in other.obstacles:
            widened = replace(obstacle, position_error_mm=phase.residual_mm)
            self._add_obstacle(widened, masks[obstacle.name])

    def _add_mask(self, name: str, mask: Array, *, is_vessel: bool = False) -> None:
        if mask.any():
            grid = self.neighborhood.grid
            points_ras = grid.to_ras(find_boundary_voxels(mask))
            self._add_obstacle(Obstacle(name, is_vessel, points_ras, grid), mask)

    def _add_obstacle(self, obstacle: Obstacle, mask: Array) -> None:
        self.obstacles.append(obstacle)
        previous_mask = self.blocking_masks.get(obstacle.name)
        self.blocking_masks[obstacle.name] = mask if previous_mask is None else mask | previous_mask
        if obstacle.is_vessel:
            self.vessel_mask |= mask

    def is_obstacle(self, structure: Structure) -> bool:
        return structure not in GUT and structure not in self.crossable_structures

    def _add_labelled_obstacles(self) -> None:
        """Boundaries are taken at the scan's resolution, so that no thin label is lost."""
        neighborhood = self.neighborhood
        structures = {s.id: s for s in self.segmentation.structures if self.is_obstacle(s)}
        for layer in neighborhood.native_layers:
            voxels = _find_label_boundaries(layer.array)
            label_values = layer.array[tuple(voxels.T)]
            for label_value in structures.keys() & set(np.unique(label_values).tolist()):
                structure = structures[label_value]
                points_ras = layer.grid.to_ras(voxels[label_values == label_value])
                mask = neighborhood.merge_masks([structure])
                mask |= neighborhood.create_point_mask(points_ras)
                if radius_mm := self.region.puncture_radii_mm.get(structure):
                    mask &= ~neighborhood.create_ball_mask(self.target_ras, radius_mm)
                    distances_mm = np.linalg.norm(points_ras - self.target_ras, axis=1)
                    # The wall of a cavity is all part of the target; a duct can loop back.
                    is_remote = distances_mm > radius_mm + PUNCTURE_CLEARANCE_MARGIN_MM
                    points_ras = points_ras[is_remote & structure.is_tubular]
                obstacle = Obstacle(structure.name, structure.is_vessel, points_ras, layer.grid)
                self._add_obstacle(obstacle, mask)

    def _add_probable_structures(self) -> None:
        """Widen unsure vessels, and keep unsure organs that were left without a label."""
        neighborhood, metadata = self.neighborhood, self.segmentation.metadata
        for structure in metadata.predicted_structures:
            probabilities = metadata.probabilities.get(structure.id)
            is_unsure = structure.id in metadata.uncertain
            if probabilities is None or structure in self.region.puncture_radii_mm:
                continue
            if structure.is_vessel:
                mask = neighborhood.threshold_probabilities(
                    probabilities, MIN_VESSEL_PROBABILITY, ~self.vessel_mask
                )
                self._add_mask(structure.name, mask, is_vessel=True)
            elif is_unsure and self.is_obstacle(structure):
                mask = neighborhood.threshold_probabilities(
                    probabilities, MIN_ORGAN_PROBABILITY, neighborhood.unlabelled_mask
                )
                self._add_mask(structure.name, mask)

    def _add_continuation(
        self, coarse_scan: Volume, coarse_labels: Volume, vessel: Structure
    ) -> bool:
        """Return whether a continuation of `vessel` passes through the neighborhood."""
        structures, neighborhood = self.segmentation.structures, self.neighborhood
        points_ras = trace_vessel_continuation(coarse_scan, coarse_labels, structures, vessel)
        mask = dilate_mask(neighborhood.create_point_mask(points_ras), CONTINUATION_RADIUS_VOXELS)
        mask &= (neighborhood.intensities_hu > SOFT_TISSUE_HU) & ~self.gut_mask
        self._add_mask(vessel.name, mask, is_vessel=True)
        return bool(mask.any())

    def _add_ct_obstacles(self) -> Array:
        """Return the mask of the unlabelled tissue that stays crossable as a seam."""
        classes = classify_tissue(
            self.neighborhood,
            self.thresholds,
            self.region,
            self.crossable_structures,
            self.gut_mask,
        )
        self._add_mask(BONE, classes.bone_mask)
        self._add_mask(GAS, classes.gas_mask)
        self._add_mask(ENHANCING_VESSEL, classes.vessel_mask & ~self.vessel_mask, is_vessel=True)
        self._add_mask(UNLABELLED_TISSUE, classes.soft_tissue_mask)
        return classes.seam_mask


def _find_label_boundaries(label_map: Array) -> Array:
    """Return the indices of labelled voxels that share a face with another label value."""
    is_boundary = np.zeros(label_map.shape, bool)
    for axis in range(3):
        values, output = np.moveaxis(label_map, axis, 0), np.moveaxis(is_boundary, axis, 0)
        differs = values[1:] != values[:-1]
        output[1:] |= differs
        output[:-1] |= differs
    return find_voxel_indices(is_boundary & (label_map > 0))
