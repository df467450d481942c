"""Labelled scans held as tensors, and sampling them at arbitrary positions."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from AbdoSegLib.dataset.cases import IGNORE_LABEL, VESSEL_OR_BACKGROUND_LABEL
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.resampling import resample, resample_windowed
from AbdoSegLib.imaging.volume import Array, Grid, Volume, make_affine
from AbdoSegLib.training.augmentation.fields import copy_to_device

POINTS_PER_STRUCTURE = 500
# Finer voxels are averaged, as they are for inference, which also saves memory.
MIN_SPACING_MM = 1.7
# Labels of thicker slices are interpolated, so that the network learns no stair-steps.
MAX_LABEL_SPACING_MM = 2.1


@dataclass(frozen=True, eq=False)
class TrainingSubject:
    """`image` is on `grid`, and `labels` covers the same extent, possibly with thinner slices.

    `points_ras` holds random positions inside each structure that is present, by label value.
    """

    grid: Grid
    image: Tensor
    labels: Tensor
    points_ras: dict[int, Array]

    @classmethod
    def from_volumes(
        cls, scan: Volume, label_map: Volume, window_hu: tuple[float, float], device: str = "cpu"
    ) -> "TrainingSubject":
        """Preprocess on `device`, and return tensors on the CPU."""
        if (factors := np.maximum(MIN_SPACING_MM // scan.grid.spacing, 1)).max() > 1:
            shape = tuple((scan.array.shape // factors).astype(int).tolist())
            grid = Grid(shape, scan.affine @ make_affine(np.diag(factors), (factors - 1) / 2))
            scan = Volume(resample_windowed(scan, grid, window_hu), grid.affine)
            label_map = scan.with_array(resample(label_map, grid, nearest=True))
        rng = np.random.default_rng(0)
        voxels = ndimage.value_indices(label_map.array, ignore_value=0)
        points_ras = {
            int(value): scan.grid.to_ras(rng.choice(np.column_stack(indices), POINTS_PER_STRUCTURE))
            for value, indices in voxels.items()
            if value not in (IGNORE_LABEL, VESSEL_OR_BACKGROUND_LABEL)
        }
        if not points_ras:
            raise InputError("The label map holds none of the structures; check its ids.")
        image = torch.from_numpy(np.clip(scan.array, *window_hu).astype(np.float32))
        labels = torch.from_numpy(label_map.array.astype(np.uint8)).to(device)
        upsampling = np.ceil(scan.grid.spacing / MAX_LABEL_SPACING_MM)
        label_shape = (scan.array.shape * upsampling).astype(int).tolist()
        return cls(scan.grid, image, _upsample_labels(labels, label_shape).cpu(), points_ras)

    @property
    def byte_count(self) -> int:
        return self.image.nbytes + self.labels.nbytes

    def move_to(self, device: str | torch.device) -> "TrainingSubject":
        return replace(self, image=self.image.to(device), labels=self.labels.to(device))

    def sample_at(self, positions_ras: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return the image and labels of `shape` on a coarse (..., 3) grid of positions.

        Labels outside the scan are `IGNORE_LABEL`.
        """
        device, sizes = positions_ras.device, np.array(self.grid.shape)
        subject = self.move_to(device)
        to_unit_cube = make_affine(np.diag(2 / sizes), 1 / sizes - 1) @ np.linalg.inv(
            self.grid.affine
        )
        # grid_sample takes its coordinates in reverse axis order.
        matrix = copy_to_device(to_unit_cube[2::-1].T, device)
        coarse = (positions_ras @ matrix[:3] + matrix[3]).movedim(-1, 0).contiguous()
        fine = functional.interpolate(coarse[None], shape, mode="trilinear", align_corners=True)
        image = functional.grid_sample(
            subject.image[None, None], fine.movedim(1, -1), "bilinear", "border", False
        )[0, 0]
        flat_indices = torch.zeros(shape, dtype=torch.int64, device=device)
        for coordinates, size in zip(fine[0].unbind()[::-1], subject.labels.shape, strict=True):
            indices = (coordinates + 1).mul_(size / 2).clamp_(0, size - 1).long()
            flat_indices = indices.add_(flat_indices, alpha=size)
        labels = subject.labels.take(flat_indices)
        return image, labels.masked_fill_(fine[0].abs().amax(0) > 1, IGNORE_LABEL)


def _upsample_labels(labels: Tensor, shape: list[int]) -> Tensor:
    """Give each voxel of `shape` the label whose linearly interpolated mask is largest."""
    if list(labels.shape) == shape:
        return labels
    upsampled = labels.new_zeros(shape)
    best_weights = torch.zeros(shape, device=labels.device)
    for value in labels.flatten().bincount().nonzero().flatten().tolist():
        mask = (labels == value).float()[None, None]
        weights = functional.interpolate(mask, shape, mode="trilinear")[0, 0]
        upsampled.masked_fill_(weights > best_weights, value)
        torch.maximum(best_weights, weights, out=best_weights)
    return upsampled
