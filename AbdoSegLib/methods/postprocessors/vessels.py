"""Completing the peripancreatic vessels from the CT: trace their course, then place their walls."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.postprocessors.tracing import find_vessel_courses
from AbdoSegLib.methods.postprocessors.vessel_region import create_vessel_region
from AbdoSegLib.methods.postprocessors.walls import place_walls
from AbdoSegLib.segmentation import Segmentation


def trace_vessels(scan: Volume, segmentation: Segmentation) -> Segmentation:
    """Refine the portal vein and the arteries, if they are present and enhanced.

    A segmentation with overlapping segments has been edited, and is returned unchanged.
    """
    if segmentation.metadata.unenhanced or len(segmentation.layers) > 1:
        return segmentation
    region = create_vessel_region(scan, segmentation)
    if region is None:
        return segmentation
    with ThreadPoolExecutor(2) as pool:
        courses = find_vessel_courses(region, pool)
        labels = place_walls(scan, segmentation, region, courses, pool)
    return replace(segmentation, labels=labels)
