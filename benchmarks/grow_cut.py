"""Slicer's grow-cut filter, seeded from an automatic result, as the baseline for strokes."""

from typing import Any

import numpy as np
import slicer
from scipy import ndimage
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData

from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box, pad_box

MARGIN_MM = 15


class GrowCut:
    """Runs in a box around the structure in both `labels` and `reference`.

    Voxels are seeds unless they are within `unseeded_margin_mm` of the structure's boundary.
    """

    def __init__(
        self,
        scan: Volume,
        labels: Array,
        reference: Array,
        label_value: int,
        unseeded_margin_mm: float,
    ) -> None:
        spacing = self._spacing = scan.grid.spacing
        bounding_box = compute_bounding_box((labels == label_value) | (reference == label_value))
        assert bounding_box is not None
        self.box = pad_box(bounding_box, np.ceil(MARGIN_MM / spacing), labels.shape)
        self.labels, self._label_value = labels.copy(), label_value
        mask = labels[self.box] == label_value
        inward, outward = (ndimage.distance_transform_edt(side, spacing) for side in (mask, ~mask))
        self._seeds = np.select(
            [inward > unseeded_margin_mm, outward > unseeded_margin_mm], [2, 1]
        ).astype(np.uint8)
        self._filter = slicer.vtkImageGrowCutSegment()
        self._filter.SetIntensityVolume(self._create_image(scan.array[self.box]))

    def _create_image(self, array: Array) -> Any:
        image = vtkImageData()
        image.SetDimensions(array.shape[::-1])
        image.SetSpacing(self._spacing[::-1].tolist())
        image.GetPointData().SetScalars(numpy_to_vtk(array.ravel(), deep=True))
        return image

    def draw(self, strokes: list[Stroke]) -> None:
        for stroke in strokes:
            local = stroke.voxels - [span.start for span in self.box]
            local = local[((local >= 0) & (local < self._seeds.shape)).all(axis=1)]
            self._seeds[tuple(local.T)] = 2 if stroke.label == self._label_value else 1
        self._filter.SetSeedLabelVolume(self._create_image(self._seeds))
        self._filter.Update()
        grown = vtk_to_numpy(self._filter.GetOutput().GetPointData().GetScalars())
        self.labels[self.box] = np.where(
            grown.reshape(self._seeds.shape) == 2, self._label_value, 0
        )
