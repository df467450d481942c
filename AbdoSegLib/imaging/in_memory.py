"""Scans that a program already holds: SimpleITK images, and arrays with their affine."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.itk import from_itk, to_itk
from AbdoSegLib.imaging.limits import validate_size
from AbdoSegLib.imaging.regridding import resample_to_orthogonal_grid
from AbdoSegLib.imaging.volume import Volume


def create_scan(image: sitk.Image | ArrayLike, affine: ArrayLike | None = None) -> Volume:
    """Return the scan of a SimpleITK image, or of an array in Hounsfield units and its `affine`.

    `affine` maps an index of the array, in the array's own axis order, to RAS millimetres, as
    nibabel's does. Skewed axes are resampled to an orthogonal grid, as `read_scan` does.

        scan = create_scan(nifti.get_fdata(), nifti.affine)
    """
    if isinstance(image, sitk.Image):
        if affine is not None:
            raise InputError("A SimpleITK image has its own geometry; leave out `affine`.")
        if image.GetDimension() != 3:
            raise InputError(f"The image has size {image.GetSize()}; give one 3D volume.")
        volume = from_itk(image)
    elif affine is None:
        raise InputError("An array has no geometry; give its 4 x 4 `affine` to RAS millimetres.")
    else:
        volume = Volume(np.asarray(image), np.asarray(affine))
    array = volume.array
    if array.ndim != 3 or array.dtype.kind not in "iuf":
        raise InputError(
            f"The voxels have shape {array.shape} and type {array.dtype}; give one 3D volume of "
            "Hounsfield units."
        )
    validate_size(array.shape)
    # SciPy and SimpleITK take neither 16-bit floats nor the other byte order.
    dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    return resample_to_orthogonal_grid(volume.with_array(np.ascontiguousarray(array, dtype)))


def create_image(volume: Volume) -> sitk.Image:
    """Return a scan or a label map as a SimpleITK image at the same position."""
    return to_itk(volume)
