"""A gut of tubes, whose true route is known."""

import numpy as np
import pytest
from scipy import spatial

from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.navigation.route import resample_polyline
from Testing.shapes import compute_voxel_positions

GRID = Grid.create_axis_aligned([0, 0, 0], (110, 70, 110), (2.5, 2, 2))
CARDIA, PYLORUS = (-10, 0, 60), (40, 20, -20)
# The duodenum ends against the stomach's back wall, as it often does.
TUBES = {
    4: (6, [(0, -10, 130), (0, -10, 85), CARDIA]),
    6: (19, [(-22, 5, 48), (-50, 15, 20), (-40, 25, -20), (0, 30, -35), (25, 24, -27)]),
    8: (8, [PYLORUS, (60, 0, -20), (65, -15, -75), (20, -15, -90), (-30, -10, -70), (-40, 2, -25)]),
}
TARGET = np.array([-5.0, -25, -15])


def create_tube_mask(points, radius):
    line = resample_polyline(np.array(points, float), 1)
    mask = np.zeros(GRID.shape, bool)
    box = GRID.find_enclosing_box([line.min(axis=0) - radius, line.max(axis=0) + radius])
    distances, _ = spatial.KDTree(line).query(
        compute_voxel_positions(GRID.crop_to_box(box)), distance_upper_bound=radius
    )
    mask[box] = distances < radius
    return mask


@pytest.fixture(scope="session")
def whole_gut():
    labels = np.zeros(GRID.shape, np.uint8)
    for label in (4, 8, 6):
        labels[create_tube_mask(TUBES[label][1], TUBES[label][0])] = label
    labels[create_tube_mask([(10, -60, -130), (10, -60, 130)], 9)] = 10
    return labels


@pytest.fixture
def gut(whole_gut):
    return Volume(whole_gut.copy(), GRID.affine)


@pytest.fixture
def scan(whole_gut):
    intensities_hu = np.select([whole_gut == 10, whole_gut > 0], [200, 30], -90).astype(np.int16)
    intensities_hu[:, 0], intensities_hu[:, -1] = -1000, 900
    return Volume(intensities_hu, GRID.affine)
