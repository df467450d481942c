"""Volumes to and from SimpleITK images, which are LPS and count their axes in reverse."""

import numpy as np
import SimpleITK as sitk

from AbdoSegLib.imaging.volume import RAS_TO_LPS, REVERSE_INDEX, Grid, Volume, make_affine

Triple = list[float]


def get_itk_geometry(grid: Grid) -> tuple[Triple, Triple, list[float]]:
    """Origin, spacing and direction, in the order that `sitk.Resample` takes them."""
    affine = RAS_TO_LPS @ grid.affine @ REVERSE_INDEX
    spacing = grid.spacing[::-1]
    return affine[:3, 3].tolist(), spacing.tolist(), (affine[:3, :3] / spacing).ravel().tolist()


def to_itk(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.array, isVector=False)
    origin, spacing, direction = get_itk_geometry(volume.grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def from_itk(image: sitk.Image) -> Volume:
    linear = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine = RAS_TO_LPS @ make_affine(linear, image.GetOrigin()) @ REVERSE_INDEX
    return Volume(sitk.GetArrayFromImage(image), affine)
