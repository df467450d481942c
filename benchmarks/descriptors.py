"""Keypoints on axial slices, by how well they register: `python benchmarks/descriptors.py DATA`."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from skimage import feature

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.methods.atlas.keypoints import (
    LEVEL_STEPS,
    Keypoints,
    PyramidLevel,
    compute_descriptors,
)
from AbdoSegLib.methods.atlas.similarity_registration import (
    fit_similarity_transform,
    match_descriptors,
)
from AbdoSegLib.methods.atlas.store import load_atlas
from AbdoSegLib.methods.localization import find_abdomen
from AbdoSegLib.methods.registry import DEFAULT_ATLAS_PATH

ATLAS = load_atlas(DEFAULT_ATLAS_PATH)
ORGAN_IDS = [organ.id for organ in ORGANS if not organ.leaves_abdomen]


def extract_keypoints(image: Array) -> Keypoints:
    level = PyramidLevel(image, LEVEL_STEPS[0])
    indices = level.detect_keypoints()
    return Keypoints(
        level.to_position(indices),
        compute_descriptors(level.extract_features(indices), ATLAS.projections[0]),
    )


def extract_slice_keypoints(create_extractor: Callable[[], Any], image: Array) -> Keypoints:
    positions, rows = [], []
    for index, plane in enumerate(image):
        # A slice may have no keypoints.
        with suppress(RuntimeError, IndexError):
            (extractor := create_extractor()).detect_and_extract(plane)
            positions.append(np.insert(extractor.keypoints, 0, index, axis=1))
            rows.append(extractor.descriptors)
    descriptors = np.concatenate(rows).astype(np.float32)
    descriptors -= descriptors.mean(axis=0)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    return Keypoints(np.concatenate(positions), descriptors)


def main(dataset_directory: Path) -> None:
    images, centres = [], []
    for case in list_cases(dataset_directory, "validation"):
        scan, labels = case.read()
        grid = find_abdomen(scan).create_grid(ATLAS.sampling.voxel_mm)
        images.append(ATLAS.sampling.sample(scan, grid))
        label_map = resample(labels, grid, nearest=True, fill=0)
        centres.append(np.array(ndimage.center_of_mass(label_map > 0, label_map, ORGAN_IDS)))
    extractors: dict[str, Callable[[Array], Keypoints]] = {
        "AbdoSeg": extract_keypoints,
        "SIFT": partial(extract_slice_keypoints, feature.SIFT),
        "ORB": partial(extract_slice_keypoints, partial(feature.ORB, n_keypoints=150, n_scales=2)),
    }
    print("| Keypoints | Pairs registered | Inliers | Organ centres apart, mm | Seconds a scan |")
    print("|---" * 5 + "|")
    pairs = list(permutations(range(len(images)), 2))
    for name, extract in extractors.items():
        start = time.process_time()
        keypoints = list(map(extract, images))
        seconds = (time.process_time() - start) / len(images)
        fits = [
            (fit, a, b)
            for a, b in pairs
            if (fit := fit_similarity_transform(match_descriptors(keypoints[a], keypoints[b])))
        ]
        errors = [
            np.nanmean(np.linalg.norm(fit(centres[a]) - centres[b], axis=1)) for fit, a, b in fits
        ]
        inliers = np.median([fit.inliers for fit, *_ in fits])
        error_mm = np.median(errors) * ATLAS.sampling.voxel_mm
        print(
            f"| {name} | {len(fits)} of {len(pairs)} | {inliers:.0f} | "
            f"{error_mm:.0f} | {seconds:.2f} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
