import numpy as np
import pytest

from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.surfaces.extraction import build_meshes
from Testing import mesh_checks


@pytest.mark.parametrize("spacing", [(1, 0.7, 0.7), (0.5, 0.5, 0.5), (2, 1.5, 1.5)])
@pytest.mark.parametrize(("diameter_mm", "slope"), [(2, 1 / 6), (2, 0), (3, 0.25)])
def test_a_thin_duct_inside_an_organ_stays_whole(spacing, diameter_mm, slope):
    shape = np.divide((26, 30, 60), spacing).astype(int)
    z, y, x = np.indices(shape) * np.reshape(spacing, (3, 1, 1, 1))
    is_duct = np.hypot(y - 9 - x * slope, z - 10 - x * slope / 1.5) <= diameter_mm / 2
    is_duct &= abs(x - 30) <= 24
    labels = Volume(np.where(is_duct, 2, 1).astype(np.uint8), np.diag([*spacing, 1.0]))
    meshes = build_meshes(labels)
    assert mesh_checks.count_components(meshes[2]) == 1
    expected_ml = is_duct.sum() * labels.grid.voxel_ml
    assert mesh_checks.compute_signed_volume_ml(meshes[2]) == pytest.approx(expected_ml, rel=0.15)
    assert mesh_checks.count_intersections(meshes.values()) == 0
