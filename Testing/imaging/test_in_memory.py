import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.in_memory import create_image, create_scan
from AbdoSegLib.imaging.volume import make_affine, transform_points

VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


@given(st.integers(0, 99), st.sampled_from([">i2", "f2", "f8"]), st.sampled_from([1, -1]))
def test_a_voxel_keeps_its_position_in_an_array_and_in_an_image(seed, dtype, handedness):
    linear = Rotation.random(rng=seed).as_matrix() * [0.7 * handedness, 0.9, 2.5]
    affine = make_affine(linear, [10, -20, 300])
    scan = create_scan(np.asfortranarray(VOXELS, dtype), affine)
    position_ras = transform_points(affine, [1, 2, 3])
    image = create_image(scan)
    index = image.TransformPhysicalPointToIndex((position_ras * [-1, -1, 1]).tolist())
    assert image[index] == VOXELS[1, 2, 3]
    assert create_scan(image).sample_nearest(position_ras) == VOXELS[1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((VOXELS,), "no geometry"),
        ((VOXELS, np.eye(3)), "affine"),
        ((VOXELS[..., None], np.eye(4)), "one 3D volume"),
        ((VOXELS > 0, np.eye(4)), "Hounsfield"),
        ((sitk.Image(4, 4, sitk.sitkInt16),), "one 3D volume"),
        ((sitk.Image((4, 4, 4), sitk.sitkVectorUInt8, 3),), "one 3D volume"),
        ((sitk.GetImageFromArray(VOXELS), np.eye(4)), "own geometry"),
    ],
)
def test_an_input_that_is_no_positioned_volume_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        create_scan(*arguments)
