"""The work on one case, which any process can do. Steps that are up to date are not repeated."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy.terminology import recognize_structure
from AbdoSegLib.cohort.listing import CohortEntry
from AbdoSegLib.cohort.overview import Row, create_result_row, create_status_row
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.results import (
    LABELS,
    REPORT,
    SOURCE_DIGEST,
    read_report,
    validate_result_directory,
    write_results,
)
from AbdoSegLib.imaging.dicom.series import open_series
from AbdoSegLib.imaging.reading import is_dicom, read_scan, translate_open_errors
from AbdoSegLib.imaging.roi import read_roi
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.methods.registry import select_method
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.runtime.progress import Progress
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.runtime.tracebacks import format_redacted_traceback
from AbdoSegLib.segmentation import Segmentation, read_segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory

logger = logging.getLogger(__name__)

PLAN_DIRECTORY = "plan"
EXPORT_FORMATS = ("stl", "obj", "glb", "3mf", "dicom-seg")
# In the directory of a plan or an export: the digest of its inputs, and the files written.
MANIFEST = ".manifest.json"


@dataclass(frozen=True)
class Outcome:
    row: Row
    was_resumed: bool = False


@dataclass(frozen=True)
class Task:
    entry: CohortEntry
    output_directory: Path
    options: Options = field(default_factory=Options)
    overwrite: bool = False
    should_plan: bool = False
    export_formats: Sequence[str] = ()

    def run(self) -> Outcome:
        """A failure becomes the row's message, with no path in it."""
        try:
            with translate_open_errors():
                return self._run_steps()
        except InputError as error:
            return self.create_failure(self._redact_paths(str(error)))
        except Exception as error:
            logger.error("A case failed.\n%s", format_redacted_traceback(error))
            return self.create_failure(f"The work stopped unexpectedly ({type(error).__name__}).")

    def create_failure(self, message: str) -> Outcome:
        return Outcome(create_status_row(self.entry.case, "failed", message))

    def _run_steps(self) -> Outcome:
        entry, directory, progress = self.entry, self.output_directory, Progress()
        options = replace(self.options, crop=read_roi(entry.crop) if entry.crop else None)
        with progress.step("read"), suppress_native_stderr():
            scan = self._read_scan()
        digest, digest_path = _compute_source_digest(scan, options), directory / SOURCE_DIGEST
        is_same_source = digest_path.is_file() and digest_path.read_bytes() == digest.encode()
        is_complete = all((directory / name).is_file() for name in (REPORT, LABELS))
        if was_resumed := is_same_source and is_complete and not self.overwrite:
            read_report(directory)
            segmentation = read_segmentation(directory / LABELS, scan.grid)
            row = create_result_row(entry.case, segmentation.metadata, segmentation.statistics)
        else:
            overwrite = self.overwrite or is_same_source
            validate_result_directory(directory, overwrite=overwrite)
            result = segment(scan, options, progress)
            write_results(
                scan,
                result,
                directory,
                overwrite=overwrite,
                progress=progress,
                source_digest=digest,
            )
            segmentation = result.segmentation
            row = create_result_row(entry.case, result.metadata, result.findings)
            for name in (PLAN_DIRECTORY, *EXPORT_FORMATS):
                _remove_recorded_files(directory / name)
        try:
            self._write_derived_files(scan, segmentation, digest)
        except InputError as error:
            row |= {"status": "failed", "message": self._redact_paths(str(error))}
        return Outcome(row, was_resumed)

    def _read_scan(self) -> Volume:
        if not self.entry.dicom_files:
            return read_scan(self.entry.scan, self.entry.series)
        with open_series(self.entry.dicom_files, self.entry.series) as stack:
            return stack.read_volume()

    def _write_derived_files(self, scan: Volume, segmentation: Segmentation, digest: str) -> None:
        if not (self.export_formats or self.should_plan):
            return
        # The user may have corrected the labels since.
        digest += hashlib.sha256((self.output_directory / LABELS).read_bytes()).hexdigest()
        for name in self.export_formats:
            self._run_step(name, digest, partial(self._export, segmentation, name))
        if self.should_plan:
            write = partial(self._write_plan, scan, segmentation)
            self._run_step(PLAN_DIRECTORY, f"{digest} {self.entry.target}", write)

    def _run_step(self, name: str, digest: str, write: Callable[[Path], None]) -> None:
        directory = self.output_directory / name
        recorded_digest, recorded_names = _read_manifest(directory)
        is_complete = all((directory / name).is_file() for name in recorded_names)
        if recorded_digest == digest and is_complete:
            return
        overwrite = self.overwrite or bool(recorded_names)
        with stage_output_directory(directory, recorded_names, overwrite=overwrite) as staging:
            write(staging)
            names = sorted(path.name for path in staging.iterdir())
            (staging / MANIFEST).write_text(json.dumps({"digest": digest, "files": names}))

    def _export(self, segmentation: Segmentation, export_format: str, directory: Path) -> None:
        # Imported late, because they are slow.
        if export_format != "dicom-seg":
            from AbdoSegLib.export.models import export_models

            export_models(segmentation.build_meshes(), directory, export_format)
            return
        from AbdoSegLib.export.dicom_seg import export_dicom_seg

        entry = self.entry
        if not is_dicom(entry.scan):
            raise InputError("A DICOM SEG refers to its source, and this scan is not DICOM.")
        source = entry.dicom_files or entry.scan
        with suppress_native_stderr():
            export_dicom_seg(segmentation, source, directory, series=entry.series)

    def _write_plan(self, scan: Volume, segmentation: Segmentation, directory: Path) -> None:
        from AbdoSegLib.export.plans import write_plan
        from AbdoSegLib.navigation.plan import Request, find_target_in, make_plan

        target = self.entry.target
        if isinstance(target, str):
            if (structure := recognize_structure(target)) is None:
                raise InputError(f"The target {target!r} is not the name of a structure.")
            request = Request(find_target_in(segmentation, structure))
        else:
            request = Request(None if target is None else np.array(target))
        plan = make_plan(scan, segmentation, request)
        write_plan(scan, segmentation, plan, directory, case_label=self.entry.case)

    def _redact_paths(self, message: str) -> str:
        """Any part of a path, down to a file's name in a zip, can identify the patient."""
        scan_path = self.entry.scan
        file_paths = []
        with suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile):
            if scan_path.is_dir():
                file_paths = list(scan_path.rglob("*"))
            else:
                with zipfile.ZipFile(scan_path) as archive:
                    file_paths = [scan_path / name for name in archive.namelist()]
        replacements = {str(path): "A file of the scan" for path in file_paths}
        replacements[str(scan_path)] = "The scan"
        replacements[str(self.output_directory)] = self.entry.case
        if self.entry.crop:
            replacements[str(self.entry.crop)] = "<crop file>"
        for path in sorted(replacements, key=len, reverse=True):
            message = message.replace(path, replacements[path])
        return message


def _compute_source_digest(scan: Volume, options: Options) -> str:
    """Hash the voxels, geometry and settings, so that no name, path or date matters."""
    spec = select_method(options)
    method_file = spec.get_file(options)
    digest = hashlib.sha256(method_file.read_bytes() if method_file else spec.name.encode())
    crop_corners = options.crop and options.crop.corners_ras().round(3).tolist()
    affine = (scan.affine.round(3) + 0.0).tolist()
    settings = (scan.array.shape, affine, crop_corners, options.monte_carlo_samples)
    digest.update(repr(settings).encode())
    digest.update(np.ascontiguousarray(scan.array).data)
    return digest.hexdigest()


def _read_manifest(directory: Path) -> tuple[str, list[str]]:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        return manifest["digest"], [MANIFEST, *(Path(name).name for name in manifest["files"])]
    except (OSError, ValueError, KeyError, TypeError):
        return "", []


def _remove_recorded_files(directory: Path) -> None:
    """A plan or an export of earlier labels must not stay beside new ones."""
    for name in reversed(_read_manifest(directory)[1]):
        (directory / name).unlink(missing_ok=True)
