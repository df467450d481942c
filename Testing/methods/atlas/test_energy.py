import numpy as np
import pytest

from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.methods.atlas.energy import MrfSolver
from AbdoSegLib.methods.atlas.inference import AtlasPredictor
from AbdoSegLib.methods.atlas.store import (
    BIN_COUNT,
    CAVITY,
    FIRST_ORGAN,
    Atlas,
    AtlasSubject,
    Sampling,
)
from AbdoSegLib.methods.protocol import BodyRegion
from Testing.shapes import compute_voxel_positions

GRID = Grid.create_axis_aligned((0, 0, 0), (24, 24, 24), 1)
HOST, FIRST_CANDIDATE, SECOND_CANDIDATE, CLASS_COUNT = range(FIRST_ORGAN, FIRST_ORGAN + 4)


def create_atlas(adjacent_pairs):
    adjacency = np.zeros((CLASS_COUNT, CLASS_COUNT), bool)
    adjacency[tuple(np.transpose(adjacent_pairs))] = True
    histograms = np.full((CLASS_COUNT, BIN_COUNT), 1 / BIN_COUNT)
    subject = AtlasSubject(np.arange(CLASS_COUNT, dtype=np.uint8).repeat(1000), ())
    sampling = Sampling(1, (0, 1))
    return Atlas("", BodyRegion.OTHER, (), sampling, None, histograms, adjacency, (subject,))


def create_sphere(grid, radius_mm):
    return np.linalg.norm(compute_voxel_positions(grid) - [0.3, 0.6, -0.4], axis=-1) < radius_mm


@pytest.mark.parametrize("expected", [FIRST_CANDIDATE, SECOND_CANDIDATE])
def test_the_shortest_path_prior_selects_the_class_that_is_adjacent_in_the_atlas(expected):
    """The candidates have the same location and intensity, and only one touches the host."""
    sphere = create_sphere(GRID, 6)
    probabilities = np.zeros((CLASS_COUNT, *GRID.shape), np.float32)
    probabilities[HOST], probabilities[FIRST_CANDIDATE:] = ~sphere, sphere / 2
    atlas = create_atlas([*((CAVITY, index) for index in range(CLASS_COUNT)), (HOST, expected)])
    image = Volume(np.where(sphere, 0.6, 0.4).astype(np.float32), GRID.affine)
    classes = MrfSolver(image, list(map(image.with_array, probabilities)), atlas).label_clusters()
    assert (classes[create_sphere(GRID, 4)] == expected).all()
    assert (classes[~create_sphere(GRID, 8)] == HOST).all()


def test_refinement_corrects_boundaries_that_supervoxels_cannot_follow(monkeypatch):
    """The noise exceeds the contrast, so supervoxels straddle the edge."""
    fine_grid = Grid.create_axis_aligned((0, 0, 0), (48, 48, 48), 0.5)
    noise = np.random.default_rng(0).normal(0, 0.05, fine_grid.shape)
    scan = Volume(0.5 + 0.04 * create_sphere(fine_grid, 7) + noise, fine_grid.affine)
    probabilities = np.zeros((CLASS_COUNT, *GRID.shape), np.float32)
    probabilities[HOST] = create_sphere(GRID, 7)
    probabilities[CAVITY] = 1 - probabilities[HOST]
    predictor = AtlasPredictor(create_atlas([(CAVITY, index) for index in range(CLASS_COUNT)]))

    def count_errors():
        classes = predictor._solve_classes(scan, probabilities, GRID)
        return np.count_nonzero((classes.array == HOST) != create_sphere(classes.grid, 7))

    refined_count = count_errors()
    monkeypatch.setattr(MrfSolver, "refine", lambda self, classes: classes)
    assert refined_count < 0.6 * count_errors()
