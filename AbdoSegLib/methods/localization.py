"""Abdomen localization by normalised cross-correlation with a population-average template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product
from operator import attrgetter, itemgetter

import numpy as np
from scipy import fft, ndimage

from AbdoSegLib.errors import ScanRefusedError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.resampling import resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Volume, make_affine
from AbdoSegLib.storage.archives import open_archive
from AbdoSegLib.storage.formats import FileFormat
from AbdoSegLib.storage.paths import DATA_DIRECTORY

VOXEL_MM = 10.0
TEMPLATE_PATH = DATA_DIRECTORY / "localizer_template.npz"
TEMPLATE_FORMAT = FileFormat("localizer_template", "reinstall AbdoSeg")
MIN_SCORE = 0.33
# The best of many angles matches by chance more easily than one does.
MIN_ROLLED_SCORE, MIN_ROLL_GAIN = 0.44, 0.02
# A scan with this score as it lies is within a local search of supine.
NEARLY_SUPINE_SCORE = 0.55
ROLL_STEP_DEGREES = 10
# Supine patients vary by this much, and the methods tolerate it.
SUPINE_TOLERANCE_DEGREES = 12
COSINE_30_DEGREES = 0.866
# (-1, -1, 1) is no error in the header, but a prone patient.
AXIS_FLIPS = [s for s in product((1, -1), repeat=3) if s not in ((1, 1, 1), (-1, -1, 1))]
# Margin around the average organs: right and left, front and back, below and above.
MARGIN_MM = np.array([30, 30, 50])
ESOPHAGUS_ABOVE_MM = 40
NO_ABDOMEN = "No upper abdomen was found; give a CT that shows the liver, and a crop around it."


@dataclass(frozen=True, eq=False)
class Template:
    """The average CT around the organs at one body size. `weight` falls to 0 at its edges."""

    features: Array
    weight: Array
    organ_extent_mm: Array


@dataclass(frozen=True, eq=False)
class Match:
    """The columns of `axes` are the template's right, anterior and superior directions in RAS."""

    score: float
    center_ras: Array
    template: Template
    axes: Array


class AbdomenLocalizer:
    """Matches the template to a whole scan, downsampled to `VOXEL_MM`, in any roll angle.

    Results are in the canonical frame, in which the patient is supine. `patient_rotation` maps
    that frame to RAS, and is exactly the identity for a supine patient.
    """

    def __init__(self, scan: Volume) -> None:
        self._grid = RegionOfInterest.from_points(scan.grid.corners_ras()).create_grid(VOXEL_MM)
        self._features = _compute_features(
            resample_windowed(scan, self._grid, SOFT_TISSUE_WINDOW_HU)
        )
        self._supine_match = self._match_axes(np.eye(3), _load_templates())
        self._match = self._estimate_roll()
        self.patient_rotation = self._match.axes
        self.canonical_scan = transform_volume(scan, self.patient_rotation.T)

    @property
    def score(self) -> float:
        return self._match.score

    def find_crop(self) -> RegionOfInterest:
        """Return the ROI that holds the organs and the lower esophagus."""
        match = self._match
        if match.score < MIN_SCORE:
            raise ScanRefusedError(NO_ABDOMEN)
        above = np.array([0, 0, ESOPHAGUS_ABOVE_MM])
        crop = RegionOfInterest(
            match.axes.T @ match.center_ras + above / 2, match.template.organ_extent_mm + above
        )
        return crop.pad(MARGIN_MM).clip_to_grid(self.canonical_scan.grid)

    @cached_property
    def axis_flips(self) -> Array | None:
        """The signs for R, A and S that raise the scan's score, if any do."""
        matches = [self._match_axes(np.diag(signs), [self._match.template]) for signs in AXIS_FLIPS]
        if self._match is not self._supine_match:
            mirrored_axes = self.patient_rotation * (-1, 1, 1)
            matches.append(self._match_axes(mirrored_axes, [self._match.template]))
        best = max(matches, key=attrgetter("score"))
        if best.score <= max(self.score, MIN_SCORE):
            return None
        if np.count_nonzero(best.axes) == 3:
            return np.diag(best.axes).copy()
        return np.array([1, -1, 1] if best.axes[1, 1] < -COSINE_30_DEGREES else [-1, 1, 1])

    def _estimate_roll(self) -> Match:
        supine = self._supine_match
        is_nearly_supine = supine.score >= NEARLY_SUPINE_SCORE
        templates = _load_templates()
        template = supine.template if is_nearly_supine else templates[len(templates) // 2]

        @cache
        def compute_score(degrees: float) -> float:
            return self._match_axes(create_roll_matrix(degrees), [template]).score

        degrees = 0.0 if is_nearly_supine else max(range(0, 360, 30), key=compute_score)
        step = ROLL_STEP_DEGREES
        while (best := max(degrees, degrees - step, degrees + step, key=compute_score)) != degrees:
            degrees = best
        # The vertex of the parabola through the best score and its neighbours.
        left, middle, right = (compute_score(degrees + offset) for offset in (-step, 0, step))
        degrees += step / 2 * (right - left) / max(2 * middle - left - right, 1e-6)
        if abs((degrees + 180) % 360 - 180) <= SUPINE_TOLERANCE_DEGREES:
            return supine
        rolled = self._match_axes(create_roll_matrix(degrees), templates)
        min_score = max(supine.score + MIN_ROLL_GAIN, MIN_ROLLED_SCORE)
        return rolled if rolled.score >= min_score else supine

    def _match_axes(self, axes: Array, templates: Sequence[Template]) -> Match:
        """`axes` is orthogonal, and keeps the S axis or reverses it."""
        shape = np.array(self._grid.shape)
        to_indices = axes[::-1, ::-1]
        if np.count_nonzero(axes) == 3 and axes[0, 0]:
            box = tuple(slice(None, None, int(sign)) for sign in np.diag(to_indices))
            features, extent = self._features[:, *box], np.ones(self._grid.shape, np.float32)
        else:
            features, extent = _rotate_planes(self._features, to_indices)
        score, index, template = _find_best_match(features, extent, templates)
        offset = to_indices @ (index - (np.array(extent.shape) - 1) / 2)
        return Match(score, self._grid.to_ras((shape - 1) / 2 + offset), template, axes)


def create_roll_matrix(degrees: float) -> Array:
    """Return the rotation about the S axis."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def transform_volume(volume: Volume, linear: Array) -> Volume:
    """Apply a 3 x 3 matrix to the voxels' positions, without resampling."""
    return Volume(volume.array, make_affine(linear, 0) @ volume.affine)


def transform_roi(roi: RegionOfInterest, rotation: Array) -> RegionOfInterest:
    return RegionOfInterest(rotation @ roi.center_ras, roi.size_mm, rotation @ roi.axes)


def _rotate_planes(features: Array, to_indices: Array) -> tuple[Array, Array]:
    """Resample each axial plane about its centre. Also return the mask of the voxels in range."""
    shape, side = np.reshape(features.shape[2:], (2, 1, 1)), max(features.shape[2:])
    offsets = np.tensordot(to_indices[1:, 1:], np.indices((side, side)) - (side - 1) / 2, 1)
    is_inside = (np.abs(offsets) <= shape / 2).all(axis=0).astype(np.float32)
    # Bilinear interpolation, with one set of weights for all planes and channels.
    indices = np.clip(offsets + (shape - 1) / 2, 0, shape - 1)
    rotated = np.zeros((*features.shape[:2], side, side), np.float32)
    for corner in product((0, 1), repeat=2):
        neighbors = np.floor(indices) + np.reshape(corner, (2, 1, 1))
        weights = (1 - np.abs(neighbors - indices)).prod(axis=0).astype(np.float32) * is_inside
        rotated += weights * features[..., *np.minimum(neighbors, shape - 1).astype(int)]
    return rotated, np.broadcast_to(is_inside, rotated.shape[1:])


def find_abdomen(scan: Volume) -> RegionOfInterest:
    """Return an ROI with the axes of RAS that holds the organs, however the patient lies."""
    validate_ct(scan)
    localizer = AbdomenLocalizer(scan)
    return transform_roi(localizer.find_crop(), localizer.patient_rotation).clip_to_grid(scan.grid)


def _compute_features(hounsfield: Array) -> Array:
    """Local contrast in air, in soft tissue and in bone."""
    ramps = ((-125, -105), (-20, 50), (120, 220))
    channels = np.array([np.clip((hounsfield - low) / (high - low), 0, 1) for low, high in ramps])
    fine = ndimage.gaussian_filter(channels, (0, 1, 1, 1), mode="nearest")
    contrast: Array = fine - ndimage.gaussian_filter(channels, (0, 4, 4, 4), mode="nearest")
    return contrast


@cache
def _load_templates() -> list[Template]:
    name = f"The localizer template {TEMPLATE_PATH}"
    templates = []
    with open_archive(TEMPLATE_PATH, TEMPLATE_FORMAT, name) as contents:
        description, arrays = contents
        for index, scale in enumerate(description["body_scales"]):
            distance = ndimage.distance_transform_edt(arrays[f"organ_mask_{index}"] == 0)
            weight = np.clip((60 - distance * VOXEL_MM / scale) / 30, 0, 1).astype(np.float32)
            features = _compute_features(arrays[f"hounsfield_{index}"].astype(np.float32))
            extent_mm = scale * np.array(description["organ_extent_mm"])
            templates.append(Template(features, weight, extent_mm))
    return templates


def _compute_spectrum(array: Array, padded: tuple[int, ...]) -> Array:
    transformed: Array = fft.rfftn(array, padded, axes=(-3, -2, -1))
    return transformed


# Each of the template's body scales, for a supine and for a rotated grid.
@lru_cache(8)
def _compute_template_spectra(
    template: Template, padded: tuple[int, ...]
) -> tuple[Array, Array, Array, float]:
    """Conjugate spectra of the features, their extent and their energy, and the total energy."""
    weighted = template.features * template.weight
    energy = (weighted * template.features).sum(axis=0)
    features, extent, energies = (
        _compute_spectrum(item, padded).conj() for item in (weighted, template.weight, energy)
    )
    return features, extent, energies, float(energy.sum())


def _find_best_match(
    features: Array, extent: Array, templates: Sequence[Template]
) -> tuple[float, Array, Template]:
    """Normalised correlation at every shift, over the part of the template that is in the scan."""
    template_shape = np.array(_load_templates()[-1].weight.shape)
    lengths = np.maximum(extent.shape + template_shape // 2, template_shape)
    padded = tuple(fft.next_fast_len(int(length), real=True) for length in lengths)
    scan_features = _compute_spectrum(features, padded)
    scan_energy = _compute_spectrum(np.square(features).sum(axis=0), padded)
    scan_extent = _compute_spectrum(extent, padded)
    matches = []
    for template in templates:
        template_features, template_extent, template_energy, energy = _compute_template_spectra(
            template, padded
        )
        products = (
            (scan_features * template_features).sum(axis=0),
            scan_energy * template_extent,
            scan_extent * template_energy,
        )
        middle = np.array(template.weight.shape) // 2
        correlation, in_scan, in_template = (
            np.roll(fft.irfftn(item, padded), middle, (0, 1, 2))[tuple(map(slice, extent.shape))]
            for item in products
        )
        # A small overlap matches by chance, so it counts for less.
        overlap = np.clip(in_template / energy, 1e-3, 1)
        floor = 0.05 * energy
        scores = correlation / np.sqrt((in_scan + floor) * (in_template + floor)) * overlap**0.25
        best = np.unravel_index(scores.argmax(), scores.shape)
        matches.append((float(scores[best]), np.array(best), template))
    return max(matches, key=itemgetter(0))
