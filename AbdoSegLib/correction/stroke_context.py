"""The inputs of the classifier and the graph cut for one stroke.

Every stroke grows a region, the *inside*: the structure that it adds, or the complement of the one
that it removes. Its *seeds* are the stroked voxels that are not yet inside.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from AbdoSegLib.correction.patch import DownsampledPatch
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.quality.probabilities import PROBABILITY_SCALE, Probabilities

BIN_HU = 10
BIN_COUNT = (SOFT_TISSUE_WINDOW_HU[1] - SOFT_TISSUE_WINDOW_HU[0]) // BIN_HU + 1
# The search radius starts at the minimum, and grows with the stroke's length.
SEARCH_RADIUS_RANGE_MM = (22.0, 60.0)
SEARCH_RADIUS_PER_LENGTH = 0.5
MAX_DISTANCE_MM = 60.0
BARRIER_COST = 300.0


def compute_geodesic_distances(seeds: Array, edge_costs: Sequence[Array]) -> Array:
    """Approximate each voxel's geodesic distance from the mask `seeds` by raster scans.

    `edge_costs[axis]` has the costs between neighbours along that axis.
    """
    distance = np.where(seeds, np.float32(0), np.float32(1e5))
    cumulative_costs = [
        np.insert(np.cumsum(costs, axis, np.float32), 0, 0, axis)
        for axis, costs in enumerate(edge_costs)
    ]
    for _ in range(2):
        for axis, cumulative in enumerate(cumulative_costs):
            # Along a line, the distance is a running minimum minus the cumulative cost.
            forward = np.minimum.accumulate(distance - cumulative, axis) + cumulative
            backward = np.flip(
                np.minimum.accumulate(np.flip(distance + cumulative, axis), axis), axis
            )
            distance = np.minimum(forward, backward - cumulative)
    return np.maximum(distance, 0)


def get_neighbor_pairs(array: Array, axis: int) -> tuple[Array, Array]:
    """Return views of the first and the second voxel of each adjacent pair along `axis`."""
    leading_axes = (slice(None),) * axis
    return array[(*leading_axes, slice(-1))], array[(*leading_axes, slice(1, None))]


class StrokeContext:
    """Downsampled intensities, labels and distance maps around one stroke.

    `negative_constraints` and `positive_constraints` are (N, 3) voxel indices that other strokes
    exclude from, or assign to, the inside. The attributes of those names are masks on the patch.
    """

    def __init__(
        self,
        scan: Volume,
        labels: Array,
        stroke: Stroke,
        negative_constraints: Array,
        positive_constraints: Array,
        probabilities: Probabilities,
    ) -> None:
        self.stroke, self.probabilities = stroke, probabilities
        self.seed_voxels = stroke.voxels[stroke.disagrees_with(labels)]
        seeds = Stroke(stroke.label, self.seed_voxels)
        self.length_mm = float(np.linalg.norm((np.ptp(seeds.voxels, 0) + 1) * scan.grid.spacing))
        self.search_radius_mm = min(
            SEARCH_RADIUS_RANGE_MM[0] + SEARCH_RADIUS_PER_LENGTH * self.length_mm,
            SEARCH_RADIUS_RANGE_MM[1],
        )
        self.patch = patch = DownsampledPatch(scan.grid, seeds.box, self.search_radius_mm)

        self.erases = stroke.removes or stroke.label == 0
        self.is_stroked = np.zeros(256, bool)
        self.is_stroked[labels[tuple(self.seed_voxels.T)]] = True
        self.is_inside = ~self.is_stroked if self.erases else np.arange(256) == stroke.label
        # The label values of the structures whose boundary the stroke moves.
        self.affected_values: list[int] = (
            np.flatnonzero(self.is_stroked).tolist() if self.erases else [stroke.label]
        )

        self.image = self._average_samples(
            [sample.clip(*SOFT_TISSUE_WINDOW_HU) for sample in patch.iterate_samples(scan.array)]
        )
        label_samples = list(patch.iterate_samples(labels))
        self.labels = label_samples[0]
        self.inside_fraction = self._average_samples(
            [self.is_inside[sample] for sample in label_samples]
        )
        self.inside = self.inside_fraction > 0.5
        self.stroked_fraction = self._average_samples(
            [self.is_stroked[sample] for sample in label_samples]
        )
        self.seeds, self.negative_constraints, self.positive_constraints = map(
            patch.create_mask, (self.seed_voxels, negative_constraints, positive_constraints)
        )
        self.seed_hu = (
            scan.array[tuple(self.seed_voxels.T)].clip(*SOFT_TISSUE_WINDOW_HU).astype(np.float32)
        )
        self.bins = ((self.image - SOFT_TISSUE_WINDOW_HU[0]) / BIN_HU + 0.5).astype(np.intp)
        self.seed_distance_mm, self.nearest_seed = ndimage.distance_transform_edt(
            ~self.seeds, patch.spacing, return_indices=True
        )

    @staticmethod
    def _average_samples(samples: list[Array]) -> Array:
        return np.asarray(np.mean(samples, axis=0, dtype=np.float32))

    def blur(self, values: Array, sigma_mm: float) -> Array:
        """Apply a Gaussian by matrix products, which are faster than a filter on a small patch."""
        result = values.astype(np.float32)
        for size, spacing in zip(values.shape, self.patch.spacing, strict=True):
            positions = np.arange(size, dtype=np.float32) * np.float32(spacing / sigma_mm)
            kernel = np.exp(-np.minimum(np.square(positions - positions[:, None]) / 2, 20))
            result = np.tensordot(result, kernel / kernel.sum(axis=0), (0, 0))
        return result

    def compute_distance_map(self, mask: Array) -> Array:
        if not mask.any():
            return np.full(mask.shape, MAX_DISTANCE_MM)
        distance: Array = ndimage.distance_transform_edt(~mask, self.patch.spacing)
        return distance.clip(0, MAX_DISTANCE_MM)

    def compute_log_likelihood(self, hounsfield: Array, weights: Array | None = None) -> Array:
        """Return the log density of each intensity bin, estimated from the sample `hounsfield`."""
        bins = ((hounsfield.ravel() - SOFT_TISSUE_WINDOW_HU[0]) / BIN_HU + 0.5).astype(np.intp)
        counts = np.bincount(bins, None if weights is None else weights.ravel(), BIN_COUNT)
        density = ndimage.gaussian_filter1d(counts / max(counts.sum(), 1e-6), 1.0)
        log_density: Array = np.log(density + 2e-3).astype(np.float32)
        return log_density

    @cached_property
    def differences_hu(self) -> list[Array]:
        return [np.abs(np.diff(self.image, axis=axis)) for axis in range(3)]

    def compute_path_cost(self, cost_per_mm: Array, blocked: Array) -> Array:
        """Return the geodesic distance from the seeds. `blocked` voxels cost `BARRIER_COST`."""
        costs = np.where(blocked & ~self.seeds, np.float32(BARRIER_COST), cost_per_mm)
        edge_costs = [
            np.add(*get_neighbor_pairs(costs, axis)) * (spacing / 2)
            for axis, spacing in enumerate(self.patch.spacing.tolist())
        ]
        return compute_geodesic_distances(self.seeds, edge_costs)

    @cached_property
    def inside_probability(self) -> Array | None:
        """The method's probability of the inside, or None if it has none for these structures."""
        probability_maps = [
            self.probabilities[value]
            for value in self.affected_values
            if value in self.probabilities
        ]
        if not probability_maps:
            return None
        total = sum(
            resample(
                probability_map.with_array(probability_map.array / np.float32(PROBABILITY_SCALE)),
                self.patch.grid,
                fill=0,
            )
            for probability_map in probability_maps
        )
        probability: Array = np.clip(1 - total if self.erases else total, 0, 1)
        return probability
