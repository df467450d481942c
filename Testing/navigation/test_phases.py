import numpy as np
import pytest
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.navigation.label_fit import validate_label_fit
from AbdoSegLib.pipeline.phases import register_second_phase
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import TARGET, create_tube_mask
from Testing.navigation.test_needles import (
    add_structure,
    assert_paths_avoid,
    create_crossing_tube,
    plan_target,
)


@pytest.fixture(autouse=True)
def _pancreas(scan, gut):
    mask = create_tube_mask([(30, -12, -45), TARGET, (-40, -22, 5)], 11)
    add_structure(scan, gut, mask, anatomy.PANCREAS.id, 80)


def deform_volume(volume, order):
    """Bend the anatomy by up to 6 mm, and move it by 20 mm."""
    indices = np.indices(volume.array.shape, np.float32)
    indices[1] += 3 * np.sin(indices[2] / 18)
    array = ndimage.map_coordinates(volume.array, indices, order=order, mode="nearest")
    return Volume(array, make_affine(np.eye(3), [4, 0, 20]) @ volume.affine)


def test_an_artery_that_only_the_second_phase_shows_is_avoided(scan, gut):
    mask = create_crossing_tube(plan_target(scan, gut).ranking.paths[0], 3.5, 8) & (gut.array == 0)
    arterial_scan = scan.with_array(np.where(mask, 260, scan.array))
    second = deform_volume(arterial_scan, 1), Segmentation.from_ids(deform_volume(gut, 0))
    phase = register_second_phase(scan, Segmentation.from_ids(gut), *second)
    assert phase.residual_mm < 1.5
    plan = plan_target(scan, gut, second_phase=phase)
    assert_paths_avoid(plan, mask, 2 + phase.residual_mm)
    assert plan.registration_error_mm == phase.residual_mm


def test_a_scan_that_does_not_register_is_refused(scan, gut):
    other_scan, other_labels = (v.with_array(v.array[::-1, :, ::-1].copy()) for v in (scan, gut))
    with pytest.raises(InputError, match="does not register"):
        register_second_phase(
            scan, Segmentation.from_ids(gut), other_scan, Segmentation.from_ids(other_labels)
        )


def test_labels_of_another_phase_are_refused(scan, gut):
    organ_mask = np.isin(gut.array, (6, 7, 8))
    scan.array[organ_mask & ~np.roll(organ_mask, 5, axis=1)] = -90
    with pytest.raises(InputError, match=r"another phase.*stomach, duodenum, pancreas"):
        validate_label_fit(scan, gut)
