"""The segmentation pipeline, which the command line and Slicer share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from AbdoSegLib.errors import InputError, ScanRefusedError
from AbdoSegLib.imaging.limits import validate_ct, validate_volume
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.methods.localization import AbdomenLocalizer, transform_roi, transform_volume
from AbdoSegLib.methods.postprocessors import apply_postprocessors
from AbdoSegLib.methods.protocol import BodyRegion
from AbdoSegLib.methods.registry import (
    DEFAULT_MODEL_PATH,
    Options,
    load_method,
    preload_method_in_background,
    select_method,
)
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.pipeline.validation import (
    describe_missing_coverage,
    validate_anatomy,
    validate_organ_count,
    validate_prediction,
)
from AbdoSegLib.quality.components import erase_outside_roi, remove_small_components
from AbdoSegLib.quality.estimation import find_low_quality_structures, read_calibration
from AbdoSegLib.quality.statistics import compute_structure_statistics
from AbdoSegLib.quality.uncertainty import find_uncertainty_peaks
from AbdoSegLib.runtime.progress import Progress
from AbdoSegLib.segmentation import Segmentation, SegmentationMetadata
from AbdoSegLib.surfaces.extraction import Surfaces

__all__ = ["Options", "predict_segmentation", "segment"]

# A method looks beyond the crop, both for context and to see what the crop cuts off.
CONTEXT_MM = 12
WIDENING_MM = 40
MAX_WIDENINGS = 3


def segment(
    scan: Volume, options: Options | None = None, progress: Progress | None = None
) -> SegmentationResult:
    """Segment a CT in Hounsfield units. The labels are on its grid, and meshes in RAS millimetres.

    Raises `ScanRefusedError` if it shows no upper abdomen, or if the result is impossible.

        result = segment(read_scan("ct.nii.gz"), Options(method="atlas"))
    """
    options, progress = options or Options(), progress or Progress()
    segmentation = predict_segmentation(scan, options, progress)
    labels, metadata = segmentation.labels, segmentation.metadata
    assert metadata.crop is not None
    assert metadata.provenance is not None
    with progress.step("surfaces"), ThreadPoolExecutor(1) as pool:
        uncertain = find_low_quality_structures(
            segmentation.structures,
            metadata.probabilities,
            read_calibration(metadata.provenance.method),
        )
        peaks = find_uncertainty_peaks(metadata.probabilities, metadata.crop, uncertain)
        statistics = pool.submit(
            compute_structure_statistics,
            labels,
            segmentation.structures,
            set(metadata.cut_by_crop),
            uncertain | metadata.uncertain,
        )
        surfaces = Surfaces(labels)
    return SegmentationResult(
        labels,
        surfaces,
        statistics.result(),
        metadata.crop,
        metadata.crop_is_automatic,
        metadata.provenance,
        metadata.warnings,
        metadata.probabilities,
        peaks,
        metadata.unenhanced,
        metadata.patient_rotation,
    )


def predict_segmentation(
    scan: Volume, options: Options | None = None, progress: Progress | None = None
) -> Segmentation:
    """Return the labels of `segment`, without its meshes, statistics and uncertainty peaks.

    Methods and postprocessors see the scan in the canonical frame, in which the patient is supine.
    """
    options, progress = options or Options(), progress or Progress()
    with progress.step("crop"):
        spec = select_method(options)
        body_region = spec.body_region
        if body_region is None:
            is_abdominal = load_method(options).needs_abdominal_ct
            body_region = BodyRegion.ABDOMEN if is_abdominal else BodyRegion.OTHER
        else:
            preload_method_in_background(options)
        is_abdominal = body_region is BodyRegion.ABDOMEN
        (validate_ct if is_abdominal or spec.modality == "CT" else validate_volume)(scan)
        if options.crop:
            options.crop.check_overlaps(scan.grid)
        localizer = AbdomenLocalizer(scan) if is_abdominal else None
        rotation = localizer.patient_rotation if localizer else np.eye(3)
        canonical_scan = localizer.canonical_scan if localizer else scan
        user_crop = options.crop and transform_roi(options.crop, rotation.T)
        crop, region = _select_regions(canonical_scan.grid, user_crop, localizer)
    with progress.step("load"):
        method = load_method(options)
    structures, grid = method.structures, canonical_scan.grid
    is_calibrated = spec.is_calibrated and options.model == DEFAULT_MODEL_PATH

    validation_warnings = None
    for widenings_left in range(MAX_WIDENINGS, -1, -1):
        with progress.step("segment"):
            prediction = method.predict(canonical_scan, region.pad(CONTEXT_MM).clip_to_grid(grid))
            if validation_warnings is None:
                validation_warnings = validate_prediction(
                    scan,
                    localizer,
                    prediction.confidence,
                    method.compute_confidence,
                    calibrated=is_calibrated,
                )
        with progress.step("clean_up"):
            labels = remove_small_components(prediction.labels, structures)
            if localizer:
                validate_organ_count(Segmentation(labels, structures), localizer)
                validate_anatomy(Segmentation(labels, structures))
        with progress.step("postprocess"):
            metadata = SegmentationMetadata(
                uncertain=prediction.uncertain, probabilities=prediction.probabilities
            )
            segmentation = apply_postprocessors(
                canonical_scan.crop_to_box(grid.find_enclosing_box(labels.grid.corners_ras())),
                Segmentation(labels, structures, metadata),
                body_region,
            )
            labels, metadata = segmentation.labels, segmentation.metadata
            cut_off = erase_outside_roi(crop, labels)
        # Vessels continue past any crop.
        cut_organs = [
            s for s in structures if s.id in cut_off and not (s.leaves_abdomen or s.is_vessel)
        ]
        if options.crop or not cut_organs or not widenings_left:
            break
        region = crop = _widen_crop(crop, [cut_off[s.id] for s in cut_organs]).clip_to_grid(grid)

    if not labels.array.any():
        raise ScanRefusedError("No organ was found in the crop; draw it around the upper abdomen.")
    segmentation = Segmentation(
        scan.with_array(_pad_to_grid(labels, grid)), segmentation.structures
    )
    warnings = [*method.warnings, *(validation_warnings or []), *metadata.warnings]
    if cut_organs:
        listing = ", ".join(organ.display_name.lower() for organ in cut_organs)
        warnings.append(f"The crop cuts off {listing}; widen it to get them whole.")
    if is_abdominal:
        warnings += describe_missing_coverage(segmentation, frozenset(cut_off))
    metadata = replace(
        metadata,
        provenance=method.provenance,
        warnings=tuple(warnings),
        predicted_structures=segmentation.structures,
        cut_by_crop=frozenset(cut_off),
        probabilities={
            label_value: transform_volume(volume, rotation)
            for label_value, volume in metadata.probabilities.items()
        },
        crop=options.crop or transform_roi(crop, rotation),
        crop_is_automatic=options.crop is None,
        patient_rotation=rotation,
    )
    return replace(segmentation, metadata=metadata)


def preload_default_method() -> None:
    """A `Worker` initializer, which makes the first `segment` call as fast as later ones."""
    preload_method_in_background(Options())


def _select_regions(
    grid: Grid, user_crop: RegionOfInterest | None, localizer: AbdomenLocalizer | None
) -> tuple[RegionOfInterest, RegionOfInterest]:
    """Return the crop, and the region that the method sees."""
    if localizer is None:
        whole = RegionOfInterest.from_points(grid.corners_ras())
        return user_crop or whole, whole
    if user_crop:
        return user_crop, _extend_to_abdomen(user_crop, localizer)
    crop = localizer.find_crop()
    return crop, crop


def _extend_to_abdomen(crop: RegionOfInterest, localizer: AbdomenLocalizer) -> RegionOfInterest:
    """A tight `crop` would deprive the method of context, and report the organs outside absent."""
    with suppress(InputError):
        abdomen = localizer.find_crop()
        # Where the two disagree, the user is right.
        if abdomen.contains(crop.clip_to_grid(localizer.canonical_scan.grid).center_ras):
            return RegionOfInterest.from_points([*crop.corners_ras(), *abdomen.corners_ras()])
    return crop


def _widen_crop(crop: RegionOfInterest, missed_points: list[Array]) -> RegionOfInterest:
    missed = RegionOfInterest.from_points(np.concatenate(missed_points)).pad(WIDENING_MM)
    return RegionOfInterest.from_points([*crop.corners_ras(), *missed.corners_ras()])


def _pad_to_grid(labels: Volume, grid: Grid) -> Array:
    label_map = np.zeros(grid.shape, np.uint8)
    label_map[grid.find_enclosing_box(labels.grid.corners_ras())] = labels.array
    return label_map
