"""Deformable registration of two CT scans of one patient, whatever their contrast phases."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from AbdoSegLib.imaging.itk import get_itk_geometry, to_itk
from AbdoSegLib.imaging.resampling import resample_windowed
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Array, Grid, Volume

# This window shows fat against soft tissue, and saturates wherever contrast agent could be.
WINDOW_HU = (-100.0, 30.0)
# The voxel size and the number of iterations at each level.
LEVELS = ((10.0, 40), (5.0, 30), (3.0, 12))
FIELD_SIGMA_VOXELS = 1.6


@dataclass(frozen=True, eq=False)
class Registration:
    """`initial_affine` moves the moving scan rigidly, and `transform` then deforms it.

    `correlation` is that of the two windowed scans afterwards, where they overlap.
    """

    initial_affine: Array
    transform: sitk.Transform
    correlation: float

    def warp_volume(
        self, moving: Volume, grid: Grid, *, nearest: bool = False, fill: float | None = None
    ) -> Volume:
        """Resample `moving` to `grid`. Beyond it, values are `fill`, or else its edge's."""
        image = to_itk(Volume(moving.array, self.initial_affine @ moving.affine))
        warped = sitk.Resample(
            image,
            grid.shape[::-1],
            self.transform,
            sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear,
            *get_itk_geometry(grid),
            fill or 0,
            image.GetPixelID(),
            fill is None,
        )
        return Volume(sitk.GetArrayFromImage(warped), grid.affine)


def register_scans(
    fixed: Volume, moving: Volume, roi: RegionOfInterest, initial_affine: Array
) -> Registration:
    """Run multi-resolution demons in `roi`. `initial_affine` takes moving RAS to fixed RAS."""
    moving = Volume(moving.array, initial_affine @ moving.affine)
    roi = roi.clip_to_grid(fixed.grid).clip_to_grid(moving.grid)
    finest_grid = roi.create_grid(LEVELS[-1][0])
    scans = [
        Volume(resample_windowed(scan, finest_grid, WINDOW_HU), finest_grid.affine)
        for scan in (fixed, moving)
    ]
    field = None
    for voxel_mm, iteration_count in LEVELS:
        grid, sigma = roi.create_grid(voxel_mm), 0.4 * voxel_mm / LEVELS[-1][0]
        smoothed = (scan.with_array(ndimage.gaussian_filter(scan.array, sigma)) for scan in scans)
        fixed_image, moving_image = (
            to_itk(Volume(resample_windowed(scan, grid, WINDOW_HU), grid.affine))
            for scan in smoothed
        )
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iteration_count)
        demons.SetStandardDeviations(FIELD_SIGMA_VOXELS)
        initial_fields: list[sitk.Image] = (
            []
            if field is None
            else [sitk.Resample(field, fixed_image, useNearestNeighborExtrapolator=True)]
        )
        field = demons.Execute(fixed_image, moving_image, *initial_fields)
    transform = sitk.DisplacementFieldTransform(field)
    warped = sitk.Resample(moving_image, transform, useNearestNeighborExtrapolator=True)
    values = [sitk.GetArrayFromImage(image).ravel() for image in (fixed_image, warped)]
    return Registration(initial_affine, transform, float(np.corrcoef(values)[0, 1]))
