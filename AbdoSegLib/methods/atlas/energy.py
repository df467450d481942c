"""The paper's Markov random field of intensity, location and adjacency terms."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph

from AbdoSegLib.graphcut.expansion import Energy
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.methods.atlas.clustering import compute_shared_surfaces, compute_supervoxels
from AbdoSegLib.methods.atlas.store import BIN_COUNT, FIRST_ORGAN, Atlas, compute_intensity_bins

# The paper's temperatures t1 and t2, for a voxel, where a face between voxels costs up to 1.
INTENSITY_WEIGHT = 0.5
LOCATION_WEIGHT = 0.4
# A class's confidence region is where it has this fraction of its maximum probability.
CONFIDENCE_REGION_FRACTION = 0.75
# The atlas histogram's weight, which keeps an absent organ from modelling fat.
ATLAS_WEIGHT = 0.15
LIKELIHOOD_FLOOR = 1e-4
# An organ's cost is infinite where its probability is below this.
MIN_CLASS_PROBABILITY = 0.002
# Registration errors lower an organ's peak probability, which this factor compensates.
ORGAN_PRIOR_WEIGHT = 1.5
# Without a higher weight, an adrenal gland's boundary cost would remove it.
SMALL_ORGAN_VOXELS, SMALL_ORGAN_PRIOR_WEIGHT = 300, 4.5
# An extension of the paper: an intensity difference of this size halves a face's cost.
EDGE_CONTRAST = 0.035
MIN_FACE_WEIGHT = 0.08
PRIOR_BLUR_VOXELS = 2.0
PRIOR_BLUR_WEIGHT = 0.1
BAND_VOXELS = 1
DENOISING_SIGMA_VOXELS = 0.5
MAX_SWEEPS = 2


def compute_adjacency_distances(adjacency: Array) -> Array:
    """Return the shortest-path prior: the distance between classes in the adjacency graph."""
    distances: Array = csgraph.shortest_path(adjacency, directed=False, unweighted=True)
    return np.minimum(distances, len(adjacency))


def compute_intensity_costs(bins: Array, confident: Array, atlas_histogram: Array) -> Array:
    """Return each bin's negative log likelihood, estimated within the mask `confident`."""
    histogram = np.bincount(bins[confident], minlength=BIN_COUNT) / max(int(confident.sum()), 1)
    mixed = (1 - ATLAS_WEIGHT) * histogram + ATLAS_WEIGHT * atlas_histogram
    smooth = ndimage.gaussian_filter1d(mixed, 0.8)
    costs: Array = -np.log(smooth + LIKELIHOOD_FLOOR).astype(np.float32)
    return costs


def compute_prior_weights(atlas: Atlas) -> list[float]:
    """Return a factor for each class, by its mean voxel count in the subjects."""
    sizes = [np.bincount(subject.classes.ravel(), minlength=256) for subject in atlas.subjects]
    means = np.mean(sizes, axis=0)
    return [
        SMALL_ORGAN_PRIOR_WEIGHT if size < SMALL_ORGAN_VOXELS else ORGAN_PRIOR_WEIGHT
        for size in means
    ]


class MrfSolver:
    """`image` may be finer than `probabilities`, which has a volume for each class."""

    def __init__(self, image: Volume, probabilities: list[Volume], atlas: Atlas) -> None:
        self.atlas = atlas
        self.image = ndimage.gaussian_filter(image.array, DENOISING_SIGMA_VOXELS)
        self.bins = compute_intensity_bins(self.image)
        self.distances = compute_adjacency_distances(atlas.adjacency)
        self.face_weights = [
            MIN_FACE_WEIGHT
            + (1 - MIN_FACE_WEIGHT)
            / (1 + np.square(np.diff(self.image, axis=axis) / EDGE_CONTRAST))
            for axis in range(3)
        ]
        self.priors = {}
        prior_weights = compute_prior_weights(atlas)
        for class_index, coarse in enumerate(probabilities):
            blurred = ndimage.gaussian_filter(coarse.array, PRIOR_BLUR_VOXELS, truncate=3)
            coarse = coarse.with_array(coarse.array + PRIOR_BLUR_WEIGHT * (blurred - coarse.array))
            if class_index < FIRST_ORGAN:
                box = tuple(map(slice, (0, 0, 0), self.image.shape))
                self.priors[class_index] = (
                    box,
                    resample(coarse, image.grid) + MIN_CLASS_PROBABILITY * 1.01,
                )
            elif bounding_box := compute_bounding_box(coarse.array > MIN_CLASS_PROBABILITY):
                box = image.grid.find_enclosing_box(
                    coarse.crop_to_box(bounding_box).grid.corners_ras()
                )
                if self.image[box].size:
                    self.priors[class_index] = (
                        box,
                        prior_weights[class_index] * resample(coarse, image.grid.crop_to_box(box)),
                    )

    def build_energy(self, clusters: Array, previous_classes: Array | None = None) -> Energy:
        """With `previous_classes`, the organs' likelihoods are estimated from those regions."""
        count = int(clusters.max()) + 1
        sizes = np.bincount(clusters.ravel())
        costs = np.full((len(self.distances), count), np.inf, np.float32)
        for class_index, (box, prior) in self.priors.items():
            confident = prior >= CONFIDENCE_REGION_FRACTION * prior.max()
            if previous_classes is not None and class_index >= FIRST_ORGAN:
                confident = previous_classes[box] == class_index
            bin_costs = compute_intensity_costs(
                self.bins[box], confident, self.atlas.histograms[class_index]
            )
            possible = prior > MIN_CLASS_PROBABILITY
            voxel_costs = INTENSITY_WEIGHT * bin_costs[self.bins[box][possible]]
            voxel_costs -= LOCATION_WEIGHT * np.log(prior[possible])
            cluster_indices = clusters[box][possible]
            is_allowed = np.bincount(cluster_indices, minlength=count) == sizes
            costs[class_index, is_allowed] = np.bincount(cluster_indices, voxel_costs, count)[
                is_allowed
            ]
        return Energy(costs, compute_shared_surfaces(clusters, self.face_weights), self.distances)

    def label_clusters(self) -> Array:
        clusters = compute_supervoxels(self.image)
        classes: Array = self.build_energy(clusters).minimize(MAX_SWEEPS).astype(np.uint8)[clusters]
        return classes

    def refine(self, classes: Array) -> Array:
        """An extension of the paper: minimize the energy per voxel, in a band around the organs."""
        organs = np.where(classes >= FIRST_ORGAN, classes, 0)
        size = 2 * BAND_VOXELS + 1
        band = ndimage.maximum_filter(organs, size) != ndimage.minimum_filter(organs, size)
        # Outside the band, each class is one node with a fixed label.
        class_count = len(self.distances)
        nodes = classes.astype(np.int32)
        nodes[band] = class_count + np.arange(np.count_nonzero(band))
        if not band.any():
            return classes
        energy = self.build_energy(nodes, classes)
        energy.costs[:, :class_count] = np.where(np.eye(class_count), 0, np.inf)
        refined: Array = energy.minimize(1).astype(np.uint8)[nodes]
        return refined
