import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.volume import Volume, get_box_shape, paste_box

spans = st.lists(st.integers(0, 9), min_size=2, max_size=2).map(lambda ends: slice(*sorted(ends)))
boxes = st.tuples(spans, spans, spans)


@pytest.mark.parametrize(
    ("shape", "affine", "cause"),
    [
        ((4, 5), np.eye(4), r"shape \(4, 5\)"),
        ((1, 2, 3, 4, 5), np.eye(4), "three axes"),
        ((3, 4, 5), np.eye(3), "4 x 4"),
        ((3, 4, 5), np.diag([1, 0, 1, 1]), "invertible"),
        ((3, 4, 5), np.diag([1, np.nan, 1, 1]), "finite"),
        ((3, 4, 5), np.eye(4) + np.eye(4, k=-3), "last row"),
    ],
)
def test_an_invalid_volume_cannot_be_constructed(shape, affine, cause):
    with pytest.raises(InputError, match=cause):
        Volume(np.zeros(shape), affine)


def test_a_volume_copies_its_affine_and_shares_its_array():
    array, affine = np.zeros((3, 4, 5)), np.eye(4)
    volume = Volume(array, affine)
    affine[0, 0] = -1
    assert volume.affine[0, 0] == 1
    assert volume.array is array


@given(boxes, boxes)
def test_pasting_a_box_equals_cropping_the_whole_array(source_box, target_box):
    whole = np.zeros((9, 9, 9), int)
    whole[source_box] = np.arange(1, 730).reshape(9, 9, 9)[source_box]
    target = np.zeros(get_box_shape(target_box), int)
    assert np.array_equal(
        paste_box(whole[source_box], source_box, target, target_box), whole[target_box]
    )
