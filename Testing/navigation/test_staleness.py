from dataclasses import replace

import numpy as np
import pytest

from AbdoSegLib.anatomy import AORTA, Role
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.plans import write_plan
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.navigation.plan import Request, make_plan
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation.conftest import TARGET


@pytest.fixture
def plan(scan, gut):
    return make_plan(scan, Segmentation.from_ids(gut), Request(TARGET))


def replace_aorta(gut, **changes):
    structures = Segmentation.from_ids(gut).structures
    return Segmentation(gut, tuple(replace(s, **changes) if s == AORTA else s for s in structures))


def test_storage_order_extent_and_display_names_do_not_make_a_plan_stale(plan, scan, gut):
    # Swap the first and last axes, reverse the middle one, and pad.
    size = gut.array.shape[1]
    to_old_index = make_affine([[0, 0, 1], [0, -1, 0], [1, 0, 0]], [-2, size + 1, -2])
    array = np.pad(gut.array.transpose(2, 1, 0)[:, ::-1], 2)
    reordered = Segmentation.from_ids(Volume(array, gut.affine @ to_old_index))
    assert plan.find_stale_reason(reordered) is None
    assert (
        plan.find_stale_reason(replace_aorta(gut, display_name="Ao", color=(1, 2, 3)), scan) is None
    )


def test_any_change_of_voxels_roles_position_ct_or_planner_makes_a_plan_stale(plan, scan, gut):
    segmentation = Segmentation.from_ids(gut)
    assert "labels have changed" in plan.find_stale_reason(replace_aorta(gut, role=Role.CROSSABLE))
    moved = segmentation.with_affine(make_affine(np.eye(3), [0, 0.5, 0]) @ gut.affine)
    assert "moved" in plan.find_stale_reason(moved)
    assert "CT" in plan.find_stale_reason(segmentation, scan.with_array(scan.array + 1))
    old_plan = replace(plan, signature=replace(plan.signature, planner_version=1))
    assert "version" in old_plan.find_stale_reason(segmentation)
    gut.array[50, 30, 50] = 14
    assert "labels have changed" in plan.find_stale_reason(Segmentation.from_ids(gut))


def test_a_stale_plan_is_not_written(plan, scan, gut, tmp_path):
    gut.array[50, 30, 50] = 14
    with pytest.raises(InputError, match="out of date"):
        write_plan(scan, Segmentation.from_ids(gut), plan, tmp_path)
    assert not list(tmp_path.iterdir())
