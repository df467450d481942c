import numpy as np
import pytest
import trimesh

from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.surfaces.extraction import build_meshes
from AbdoSegLib.surfaces.mesh import Mesh
from AbdoSegLib.surfaces.shells import remove_small_shells
from Testing.mesh_checks import count_components, is_closed_oriented_manifold


def create_cubes(*sizes_mm):
    """A negative size gives a cavity."""
    cubes = [trimesh.creation.box() for _ in sizes_mm]
    points = [c.vertices * sizes_mm[i] + 30 * i for i, c in enumerate(cubes)]
    triangles = [cube.faces + 8 * index for index, cube in enumerate(cubes)]
    return Mesh(np.concatenate(points), np.concatenate(triangles))


@pytest.mark.parametrize(
    ("sizes_mm", "expected_mm3"), [((1, 10, -1, 4, -3), 1000 + 64 - 27), ((1, 2), 8)]
)
def test_only_small_islands_and_cavities_are_removed(sizes_mm, expected_mm3):
    mesh = remove_small_shells(create_cubes(*sizes_mm))
    assert is_closed_oriented_manifold(mesh)
    assert mesh.volume == pytest.approx(expected_mm3)


def test_an_isolated_voxel_gives_no_shell():
    labels = np.zeros((40, 20, 20), np.uint8)
    labels[2:18, 2:18, 2:18] = labels[32, 10, 10] = 1
    assert count_components(build_meshes(Volume(labels, np.diag([1.5, 1.5, 1.5, 1])))[1]) == 1
