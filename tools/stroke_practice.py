"""An endless stream of predictions with errors, for simulated strokes to correct."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import HARD_ORGANS, ORGANS
from AbdoSegLib.dataset.cases import IGNORE_LABEL, list_cases
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume
from AbdoSegLib.methods.neural.inference import Predictor
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.quality.components import remove_small_components
from AbdoSegLib.quality.probabilities import Probabilities
from AbdoSegLib.training.augmentation.fields import RandomSource
from AbdoSegLib.training.presets import COMPACT
from AbdoSegLib.training.samplers import sample_patch
from AbdoSegLib.training.subjects import TrainingSubject

EXTENT_MM = np.array([150, 160, 200])
ORIGINAL_PROBABILITY = 0.35


@dataclass(frozen=True)
class CorrectionSample:
    scan: Volume
    reference: Array
    labels: Array
    probabilities: Probabilities


def generate_samples(
    rng: np.random.Generator, dataset_directory: Path, models: Sequence[Path]
) -> Iterator[CorrectionSample]:
    """Yield crops of the training scans, most of them augmented, with the models' predictions."""
    window = COMPACT.preprocessing.window_hu
    subjects = [
        TrainingSubject.from_volumes(*c.read(), window)
        for c in list_cases(dataset_directory, "train")
    ]
    predictors = [Predictor(read_model(model), "cpu") for model in models]
    while True:
        scan, reference = (
            _crop_original if rng.random() < ORIGINAL_PROBABILITY else _sample_augmented
        )(rng, subjects)
        predictor = predictors[rng.integers(len(predictors))]
        prediction = predictor.predict(scan, RegionOfInterest.from_points(scan.grid.corners_ras()))
        labels = remove_small_components(prediction.labels, ORGANS).array
        yield CorrectionSample(
            scan,
            np.where(reference == IGNORE_LABEL, labels, reference),
            labels,
            prediction.probabilities,
        )


def _crop_original(
    rng: np.random.Generator, subjects: list[TrainingSubject]
) -> tuple[Volume, Array]:
    subject = subjects[rng.integers(len(subjects))]
    label_value = int(
        rng.choice(
            [structure.id for structure in HARD_ORGANS if structure.id in subject.points_ras]
        )
    )
    crop = RegionOfInterest(
        subject.points_ras[label_value].mean(axis=0) + rng.normal(0, 10, 3), 1.15 * EXTENT_MM[::-1]
    )
    box = subject.grid.find_enclosing_box(crop.corners_ras())
    steps = np.array(subject.labels.shape) // subject.grid.shape
    labels = subject.labels.numpy()[tuple(slice(step // 2, None, step) for step in steps)]
    return Volume(subject.image.numpy(), subject.grid.affine).crop_to_box(box), labels[box]


def _sample_augmented(
    rng: np.random.Generator, subjects: list[TrainingSubject]
) -> tuple[Volume, Array]:
    pixel_mm = rng.uniform(1.3, 1.9)
    spacing = (rng.uniform(1.5, 5), pixel_mm, pixel_mm)
    shape = tuple((EXTENT_MM / spacing).astype(int).tolist())
    preprocessing = replace(COMPACT.preprocessing, spacing_mm=spacing)
    image, reference = sample_patch(
        RandomSource(int(rng.integers(2**62))),
        subjects[rng.integers(len(subjects))],
        subjects,
        shape,
        preprocessing,
        splice_probability=0,
        appearance_probability=0.7,
    )
    return Volume(
        image.numpy(), Grid.create_axis_aligned(np.zeros(3), shape, spacing).affine
    ), reference.numpy()


def corrupt_labels(rng: np.random.Generator, labels: Volume, label_value: int) -> None:
    """Remove part of a structure, or add a false island or protrusion, in place."""
    points = labels.grid.to_ras(np.argwhere(labels.array == label_value))
    if not len(points):
        return
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    extreme_point = points[(points @ direction).argmax()]
    adds = rng.random() < 0.4
    radius = rng.uniform(6, 22) if adds else rng.uniform(0.2, 0.5) * np.ptp(points @ direction)
    center = extreme_point + direction * radius * rng.uniform(0, 3) * adds
    box = labels.grid.find_enclosing_box([center - 2 * radius, center + 2 * radius])
    offsets = labels.grid.to_ras(np.moveaxis(np.mgrid[box], 0, -1)) - center
    if adds or rng.random() < 0.5:
        region = np.linalg.norm(offsets * rng.uniform(0.75, 1.3, 3), axis=-1) < radius
    else:
        region = offsets @ direction > -radius
    voxels = labels.array[box]
    voxels[region & (voxels == (0 if adds else label_value))] = label_value if adds else 0
