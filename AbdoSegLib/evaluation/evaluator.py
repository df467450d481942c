"""Scoring of a method on labelled cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import FIRST_CUSTOM_LABEL, REGISTRY, Structure, StructureTable
from AbdoSegLib.anatomy.terminology import map_label_values
from AbdoSegLib.dataset.cases import (
    IGNORE_LABEL,
    UNTRACED_VESSEL_NAMES,
    VESSEL_OR_BACKGROUND_LABEL,
    LabelledCase,
)
from AbdoSegLib.dataset.layout import LABELS_SUFFIX
from AbdoSegLib.errors import InputError, LabelAlignmentError, ScanRefusedError
from AbdoSegLib.evaluation.metrics import SegmentationMetrics, compare_masks
from AbdoSegLib.imaging.resampling import reindex_to_grid
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_boxes, compute_box_union
from AbdoSegLib.methods.registry import Options, load_method
from AbdoSegLib.pipeline import predict_segmentation
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.files import apply_label_scheme, read_named_segmentation
from AbdoSegLib.segmentation.layers import relabel_array
from AbdoSegLib.segmentation.schemes import validate_default_scheme

TOLERANCE_MM = 3.0
# Returns a label map on the scan's grid, with the dataset's values, and any reason for refusal.
PredictionSource = Callable[[LabelledCase, Volume], tuple[Array, str]]


@dataclass(frozen=True)
class Score:
    """A structure that the reference lacks has no `metrics`; its `prediction_ml` should be 0."""

    case: LabelledCase
    structure: Structure
    metrics: SegmentationMetrics | None
    reference_ml: float
    prediction_ml: float
    refusal: str


def create_method_source(options: Options, structures: StructureTable) -> PredictionSource:
    """Return a source that runs a method, and maps its labels to `structures` by name.

    A scan that the method refuses gets an empty label map. Other errors propagate.

        source = create_method_source(Options(method="atlas"), ORGANS)
    """
    label_values = map_label_values(load_method(options).structures, structures)
    if not label_values:
        raise InputError(
            "The method labels none of the dataset's structures "
            f"({', '.join(s.name for s in structures)}); check their names."
        )

    def predict(case: LabelledCase, scan: Volume) -> tuple[Array, str]:
        try:
            return relabel_array(predict_segmentation(scan, options).labels.array, label_values), ""
        except ScanRefusedError as error:
            return np.zeros(scan.array.shape, np.uint8), str(error)

    return predict


def create_directory_source(
    directory: Path, structures: StructureTable, label_scheme: str | None = None
) -> PredictionSource:
    """Read the results that `abdoseg batch` or another program has written to `directory`.

    A file's own label table, or else `label_scheme`, is matched to `structures` by name. With
    neither, the values are those of `structures`; if those are standard, the anatomy must agree.
    """
    has_standard_values = all(
        REGISTRY.get(s.name) == s for s in structures if s.id < FIRST_CUSTOM_LABEL
    )

    def read_prediction(case: LabelledCase, scan: Volume) -> tuple[Array, str]:
        names = (f"{case.name}.nii.gz", case.name + LABELS_SUFFIX, f"{case.name}/labels.nii.gz")
        paths = [directory / name for name in names]
        path = next(filter(Path.exists, paths), paths[0])
        stored = read_named_segmentation(path, use_dataset_table=label_scheme is None)
        if isinstance(stored, Volume) and label_scheme:
            stored = apply_label_scheme(stored, label_scheme)
        elif isinstance(stored, Volume) and has_standard_values:
            validate_default_scheme(stored, path)
        if isinstance(stored, Segmentation):
            label_values = map_label_values(stored.structures, structures)
            stored = stored.labels.with_array(stored.create_label_map(label_values))
        if (labels := reindex_to_grid(stored, scan.grid)) is None:
            raise LabelAlignmentError(
                f"{path} ({stored.grid.describe()}) is on another grid than its CT "
                f"({scan.grid.describe()}); resample it first."
            )
        return labels.array, ""

    return read_prediction


def score_case(
    case: LabelledCase, source: PredictionSource, structures: StructureTable, tolerance_mm: float
) -> Iterator[Score]:
    """Yield the score of each of `structures` on `case`. `tolerance_mm` is for surface Dice.

    Distances are in mm and volumes in ml. Voxels that the reference marks as unknown are ignored.

        scores = list(score_case(case, source, ORGANS, tolerance_mm=3))
    """
    scan, reference = case.read()
    prediction, refusal = source(case, scan)
    prediction[reference.array == IGNORE_LABEL] = 0
    if all(structure.id != VESSEL_OR_BACKGROUND_LABEL for structure in structures):
        vessel_ids = [entry.id for entry in structures if entry.name in UNTRACED_VESSEL_NAMES]
        is_ambiguous = reference.array == VESSEL_OR_BACKGROUND_LABEL
        prediction[is_ambiguous] *= ~np.isin(prediction[is_ambiguous], vessel_ids)
    boxes = compute_bounding_boxes(prediction), compute_bounding_boxes(reference.array)
    for structure in structures:
        present = [entry[structure.id] for entry in boxes if structure.id in entry]
        box = compute_box_union(*present) if present else (slice(0, 0),) * 3
        predicted, expected = prediction[box] == structure.id, reference.array[box] == structure.id
        metrics = (
            compare_masks(predicted, expected, scan.grid, tolerance_mm) if expected.any() else None
        )
        reference_ml, prediction_ml = (
            int(entry.sum()) * scan.grid.voxel_ml for entry in (expected, predicted)
        )
        yield Score(case, structure, metrics, reference_ml, prediction_ml, refusal)


def compute_mean_dice(
    model: Path, cases: list[LabelledCase], structures: StructureTable, device: str
) -> dict[str, float]:
    """Return the mean Dice of each structure that some case labels, by name."""
    source = create_method_source(Options(model=model, device=device), structures)
    dice_values: dict[str, list[float]] = {structure.name: [] for structure in structures}
    for case in cases:
        for score in score_case(case, source, structures, TOLERANCE_MM):
            if score.metrics:
                dice_values[score.structure.name].append(score.metrics.dice)
    return {name: float(np.mean(values)) for name, values in dice_values.items() if values}


def assign_folds(cases: list[LabelledCase], count: int) -> dict[str, int]:
    """Return each subject's fold, from 1."""
    subjects = sorted({case.subject for case in cases})
    if not 2 <= count <= len(subjects):
        raise InputError(f"--folds is {count}; give 2 to {len(subjects)}, the number of subjects.")
    order = np.random.default_rng(0).permutation(len(subjects)).tolist()
    return {subject: index % count + 1 for subject, index in zip(subjects, order, strict=True)}
