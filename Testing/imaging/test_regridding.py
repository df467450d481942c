import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from AbdoSegLib.imaging.regridding import create_sample_indices, resample_warped_volume
from AbdoSegLib.imaging.volume import transform_points
from Testing.shapes import affines, compute_voxel_positions


@settings(max_examples=10)
@given(affines(), st.floats(-0.5, 0.5), st.floats(0.4, 2.5))
def test_tilted_and_uneven_slices_end_up_where_the_warp_shows_them(affine, tilt, later_step):
    def warp(indices):
        depth = np.interp(indices[..., 0], [0, 12, 23], [0, 12, 12 + 11 * later_step])
        return transform_points(
            affine, np.stack([depth, indices[..., 1] + tilt * depth, indices[..., 2]], -1)
        )

    shape, slope = (24, 30, 34), np.array([0.5, -0.7, 0.3])
    # Each voxel's value tells where it is.
    values = warp(np.moveaxis(np.indices(shape), 0, -1)) @ slope
    resampled = resample_warped_volume(values, warp(create_sample_indices(shape)))
    linear = resampled.affine[:3, :3] / resampled.grid.spacing
    assert np.allclose(linear.T @ linear, np.eye(3), atol=1e-6)
    errors = np.abs(resampled.array - compute_voxel_positions(resampled.grid) @ slope)[
        resampled.array > values.min()
    ]
    assert len(errors) > 0.5 * values.size
    assert np.percentile(errors, 85) < 0.05
