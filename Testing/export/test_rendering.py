import numpy as np
import pytest

from AbdoSegLib.export.reports.rendering import ANTERIOR_VIEW, POSTERIOR_VIEW, Actor, render_scene
from AbdoSegLib.imaging.outlines import find_outlines
from AbdoSegLib.surfaces.tubes import create_tube

RED, BLUE = (255, 0, 0), (0, 0, 255)


def create_actor(center_ras, color, opacity=1):
    points = np.add(center_ras, [[0.0, 0, -10], [0, 0, 10]])
    return Actor(create_tube(points, 8), color, opacity)


def test_the_anterior_view_shows_the_patients_right_and_head_at_the_top_left():
    actors = [create_actor((20, 0, 20), RED), create_actor((-20, 0, -20), BLUE)]
    image = render_scene(actors, 60, (0, 0, 0))
    assert (image[11, 11].argmax(), image[49, 49].argmax()) == (0, 2)
    assert image[11, 11].any()
    assert not image[11, 49].any()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("view", "expected"), [(ANTERIOR_VIEW, 0), (POSTERIOR_VIEW, 2)])
def test_the_nearer_mesh_occludes_the_other(view, expected, step):
    actors = [create_actor((0, 20, 0), RED), create_actor((0, -20, 0), BLUE)]
    assert render_scene(actors[::step], 40, (0, 0, 0), view)[20, 20].argmax() == expected


def test_a_translucent_mesh_is_blended():
    actors = [create_actor((0, 20, 0), RED, 0.5), create_actor((0, -20, 0), BLUE)]
    red, green, blue = render_scene(actors, 40, (0, 0, 0))[20, 20].tolist()
    assert red == pytest.approx(blue, abs=2)
    assert red > green + 50


def test_an_outline_is_a_labels_boundary_pixels():
    labels = np.pad(np.full((3, 4), 7), 1)
    expected = labels.copy()
    expected[2, 2:4] = 0
    assert np.array_equal(find_outlines(labels), expected)
