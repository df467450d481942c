"""Region-of-interest nodes."""

from typing import Any

import numpy as np
import slicer

from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.roi import RegionOfInterest

ROI_CLASS = "vtkMRMLMarkupsROINode"


def add_roi() -> Any:
    name = slicer.mrmlScene.GenerateUniqueName("Abdomen crop")
    node = slicer.mrmlScene.AddNewNodeByClass(ROI_CLASS, name)
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetFillVisibility(False)
    display.SetPropertiesLabelVisibility(False)
    display.SetSelectedColor(1.0, 0.8, 0.2)
    return node


def add_roi_at(crop: RegionOfInterest) -> Any:
    """Add an ROI node for an axis-aligned `crop`."""
    node = add_roi()
    node.SetCenter(*crop.center_ras.tolist())
    node.SetSize(*crop.size_mm.tolist())
    return node


def get_roi(node: Any) -> RegionOfInterest:
    to_world = slicer.util.arrayFromVTKMatrix(node.GetObjectToWorldMatrix())
    scale = np.linalg.norm(to_world[:3, :3], axis=0)
    size = np.array(node.GetSize()) * scale
    if size.min() <= 0:
        raise InputError("The crop has no volume yet; finish drawing it, or choose Automatic.")
    return RegionOfInterest(to_world[:3, 3], size, to_world[:3, :3] / scale)
