"""Volume nodes: their voxels, their transforms and their DICOM files."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkCommonTransforms import vtkGeneralTransform

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.regridding import create_sample_indices, fit_affine
from AbdoSegLib.imaging.volume import REVERSE_INDEX, Array, Volume, transform_points

VOLUME_CLASS = "vtkMRMLScalarVolumeNode"
# From a resampled copy to the volume whose DICOM files it was read from.
DICOM_SOURCE_ROLE = "AbdoSegDicomSource"
# Slicer's DICOM reader adds a grid transform for errors over 0.001 mm, such as rounded positions.
WARP_TOLERANCE_MM = 0.1

# For each volume's ID: the state that was fitted, the closest matrix, and the largest residual.
_warp_fits: dict[str, tuple[object, Array, float]] = {}


def add_volume(volume: Volume, name: str) -> Any:
    return slicer.util.addVolumeFromArray(volume.array, volume.affine @ REVERSE_INDEX, name)


def get_local_volume(node: Any) -> Volume:
    """Return a view of the voxels, with their affine before any parent transform."""
    image = node.GetImageData()
    if image is None or not image.GetNumberOfPoints() or image.GetNumberOfScalarComponents() != 1:
        raise InputError("The chosen volume is empty or in colour; choose a CT.")
    return Volume(slicer.util.arrayFromVolume(node), _get_local_affine(node))


def _get_local_affine(node: Any) -> Array:
    node.GetIJKToRASMatrix(ijk_to_ras := vtkMatrix4x4())
    affine: Array = slicer.util.arrayFromVTKMatrix(ijk_to_ras) @ REVERSE_INDEX
    return affine


def get_world_volume(node: Any) -> Volume:
    local = get_local_volume(node)
    return Volume(local.array, get_world_matrix(node) @ local.affine)


def get_world_matrix(node: Any) -> Array:
    """Return the local-to-world matrix, or the closest one to a non-linear transform."""
    return _fit_transform(node)[0]


def is_warped(node: Any) -> bool:
    return _fit_transform(node)[1] > WARP_TOLERANCE_MM


def _fit_transform(node: Any) -> tuple[Array, float]:
    transform = node.GetParentTransformNode()
    if transform is None:
        return np.eye(4), 0
    if transform.IsTransformToWorldLinear():
        transform.GetMatrixTransformToWorld(to_world := vtkMatrix4x4())
        return slicer.util.arrayFromVTKMatrix(to_world), 0
    state = (get_voxel_state(node), get_transform_state(node))
    if (fit := _warp_fits.get(node.GetID())) is None or fit[0] != state:
        grid, positions = get_local_volume(node).grid, sample_warp(node)
        local_positions = grid.to_ras(create_sample_indices(grid.shape))
        fitted = fit_affine(grid.shape, positions) @ np.linalg.inv(grid.affine)
        for matrix in (np.eye(4), fitted):
            residuals = positions - transform_points(matrix, local_positions)
            if (residual_mm := float(np.linalg.norm(residuals, axis=-1).max())) < WARP_TOLERANCE_MM:
                break
        fit = _warp_fits[node.GetID()] = (state, matrix, residual_mm)
    return fit[1:]


def sample_warp(node: Any) -> Array:
    """Return the world positions of the voxels at `create_sample_indices`."""
    grid, to_world = get_local_volume(node).grid, vtkGeneralTransform()
    node.GetParentTransformNode().GetTransformToWorld(to_world)
    local_positions = grid.to_ras(create_sample_indices(grid.shape))
    local_points, world_points = vtkPoints(), vtkPoints()
    local_points.SetData(numpy_to_vtk(local_positions.reshape(-1, 3), deep=True))
    to_world.TransformPoints(local_points, world_points)
    positions: Array = vtk_to_numpy(world_points.GetData()).astype(float)
    return positions.reshape(local_positions.shape)


def get_voxel_state(node: Any) -> object:
    """Return a value that changes when the volume is removed, or its voxels or affine change."""
    image = node.GetImageData()
    is_present = bool(slicer.mrmlScene.IsNodePresent(node))
    return is_present, image and image.GetMTime(), _get_local_affine(node).tobytes()


def get_transform_state(node: Any) -> object:
    """Return a value that changes when the node's transform to the world does."""
    chain, transform = [], node.GetParentTransformNode()
    while transform:
        chain.append((transform.GetID(), transform.GetTransformToWorldMTime()))
        transform = transform.GetParentTransformNode()
    return chain


def create_change_detector(node: Any) -> Callable[[], bool]:
    """Return a function that tells whether the volume has since been removed, edited or moved."""
    initial_state = (get_voxel_state(node), get_transform_state(node))
    return lambda: (get_voxel_state(node), get_transform_state(node)) != initial_state


def has_acquisition_transform(node: Any) -> bool:
    """Whether the only transform is the one that Slicer's DICOM reader adds for gantry tilt."""
    transform = node.GetParentTransformNode()
    return bool(
        transform
        and not transform.GetParentTransformNode()
        and re.search(r" acquisition transform(_\d+)?$", transform.GetName() or "")
    )


def get_instance_uids(node: Any) -> list[str]:
    source = node.GetNodeReference(DICOM_SOURCE_ROLE) or node
    return list((source.GetAttribute("DICOM.instanceUIDs") or "").split())


def get_source_files(node: Any) -> list[Path]:
    """Return the volume's DICOM files, or none unless Slicer's database has all of them."""
    database = getattr(slicer, "dicomDatabase", None)
    names = [database.fileForInstance(uid) for uid in get_instance_uids(node)] if database else []
    return [Path(name) for name in names] if all(names) else []
