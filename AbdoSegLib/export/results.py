"""The results directory. Files appear only once all are written, and `report.json` appears last."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from AbdoSegLib.errors import InputError
from AbdoSegLib.export.formats.stl import list_exported_files, write_stl
from AbdoSegLib.export.reports.preview import draw_preview
from AbdoSegLib.export.reports.result_report import build_report
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.runtime.progress import Progress
from AbdoSegLib.segmentation import write_segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths
from AbdoSegLib.storage.formats import Document, FileFormat, translate_read_errors

LABELS = "labels.nii.gz"
SEGMENTATION = "segmentation.seg.nrrd"
PREVIEW = "preview.png"
REPORT = "report.json"
MESHES = "meshes"
SOURCE_DIGEST = ".source"
REPORT_FORMAT = FileFormat("report", "segment the scan again with --overwrite")


def validate_result_directory(directory: Path, *, overwrite: bool = False) -> None:
    """Refuse a directory that cannot take results, before any work is spent on them."""
    validate_output_paths(directory, _list_earlier_files(directory), overwrite=overwrite)


def write_results(
    scan: Volume,
    case: SegmentationResult,
    folder: Path | str,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    source_digest: str | None = None,
) -> None:
    """Write the labels, meshes, preview and report of `case` to the directory `folder`.

    Label files are on the grid of `scan`, and meshes in LPS millimetres. `source_digest` is stored
    with them, for a batch to resume by.

        write_results(scan, segment(scan), "results")
    """
    directory, progress = Path(folder), progress or Progress()
    replaced = _list_earlier_files(directory)
    with stage_output_directory(directory, replaced, overwrite=overwrite) as staging:
        with progress.step("write"):
            _write_images_and_meshes(scan, case, staging)
        report = json.dumps(build_report(case.metadata, case.findings, progress.seconds), indent=2)
        (staging / REPORT).write_text(report + "\n", encoding="utf-8")
        if source_digest:
            (staging / SOURCE_DIGEST).write_text(source_digest)


def read_report(directory: Path) -> Document:
    """Read `report.json`, and check its format version."""
    path = directory / REPORT
    with translate_read_errors(str(path), REPORT_FORMAT.remedy):
        return REPORT_FORMAT.migrate_document(json.loads(path.read_bytes()), str(path))


def list_reported_structures(directory: Path) -> list[str]:
    try:
        return list(filter(str.isidentifier, read_report(directory)["structures"]))
    except (InputError, KeyError, TypeError):
        return []


def _write_images_and_meshes(scan: Volume, result: SegmentationResult, directory: Path) -> None:
    def write_preview() -> None:
        draw_preview(scan, result).save(directory / PREVIEW, compress_level=2)

    (directory / MESHES).mkdir()
    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(write_preview),
            pool.submit(write_segmentation, result.stored_segmentation, directory / LABELS),
            pool.submit(write_segmentation, result.stored_segmentation, directory / SEGMENTATION),
            *(
                pool.submit(write_stl, mesh, directory / MESHES / f"{structure.name}.stl")
                for structure, mesh in result.meshes.items()
            ),
        ]
    for future in futures:
        future.result()


def _list_earlier_files(directory: Path) -> list[str]:
    """Include the meshes that we wrote, so that none of an organ that is now absent remains."""
    paths = list_exported_files(directory / MESHES, list_reported_structures(directory))
    meshes = (f"{MESHES}/{path.name}" for path in paths)
    return [REPORT, LABELS, SEGMENTATION, PREVIEW, *meshes, SOURCE_DIGEST]
