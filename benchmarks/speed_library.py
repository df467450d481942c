"""The library's steps on one scan, each beside its baseline, for `speed.py`."""

import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import SimpleITK as sitk
import slicer

from AbdoSegLib.anatomy import HARD_ORGANS, PANCREAS
from AbdoSegLib.correction.corrector import Corrector, correct
from AbdoSegLib.correction.strokes import BACKGROUND_STROKE_LABEL
from AbdoSegLib.evaluation.simulated_user import StrokeSimulationConfig, simulate_strokes
from AbdoSegLib.export.results import write_results
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.navigation.plan import Request, make_plan, middle_of
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.segmentation import write_segmentation
from AbdoSegLib.surfaces.extraction import build_meshes

CLOSED_SURFACE = "Closed surface"
Timer = Callable[[Callable[[], object]], float]


def time_library(ct: Path, repeats: int) -> dict[str, str]:
    def timed(action: Callable[[], object]) -> float:
        return median(timeit.repeat(action, number=1, repeat=repeats))

    def format_comparison(seconds: float, baseline: float) -> str:
        return f"{seconds:.2f} ({baseline:.2f})"

    source = sitk.ImageSeriesReader.GetGDCMSeriesFileNames
    bare = timed(lambda: sitk.ReadImage(source(str(ct)) if ct.is_dir() else str(ct)))
    scan = read_scan(ct)
    case, directory = segment(scan), ct.parent
    strokes = create_stroke_image(scan, case, read_labels(directory / "truth.nii.gz").array)
    write_volume(strokes, directory / "strokes.nii.gz")
    request = Request(middle_of(case.labels, PANCREAS))
    steps: dict[str, Callable[[], object]] = {
        "Segment, with meshes": lambda: segment(scan),
        "The same by the atlas": lambda: segment(scan, Options(method="atlas")),
        "Write the results": lambda: write_results(scan, case, directory / "out", overwrite=True),
        "Correct, 25 strokes": lambda: correct(scan, case.segmentation, strokes),
        "Plan, with a target": lambda: make_plan(scan, case.segmentation, request),
    }
    meshes = (
        timed(lambda: build_meshes(case.labels)),
        time_slicer_conversion(directory, case, timed),
    )
    return {
        "Read (bare SimpleITK)": format_comparison(timed(lambda: read_scan(ct)), bare),
        **{title: f"{timed(step):.2f}" for title, step in steps.items()},
        "Meshes (Slicer's conversion)": format_comparison(*meshes),
    }


def create_stroke_image(scan: Volume, case: SegmentationResult, reference: Array) -> Volume:
    corrector, drawn = Corrector(scan, case.labels.array.copy()), np.zeros_like(reference)
    for organ in HARD_ORGANS * 5:
        for stroke in simulate_strokes(
            scan.with_array(corrector.labels), reference, organ.id, StrokeSimulationConfig()
        ):
            corrector.draw(stroke)
            drawn[tuple(stroke.voxels.T)] = stroke.label or BACKGROUND_STROKE_LABEL
    return scan.with_array(drawn)


def time_slicer_conversion(directory: Path, case: SegmentationResult, timed: Timer) -> float:
    """With Slicer's default settings, as its Show 3D button does it."""
    slicer.vtkSegmentationConverterFactory.GetInstance().RegisterConverterRule(
        slicer.vtkBinaryLabelmapToClosedSurfaceConversionRule()
    )
    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    write_segmentation(case.segmentation, path := directory / "for_slicer.seg.nrrd")
    storage.SetFileName(str(path))
    storage.ReadData(node)

    def convert() -> None:
        node.GetSegmentation().RemoveRepresentation(CLOSED_SURFACE)
        node.GetSegmentation().CreateRepresentation(CLOSED_SURFACE)

    seconds = timed(convert)
    assert node.GetClosedSurfaceInternalRepresentation(PANCREAS.name).GetNumberOfCells()
    return seconds
