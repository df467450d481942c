"""The files that `speed.py` times."""

from pathlib import Path

from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.writing import write_volume
from scanner import resample_labels, resample_to_scanner_grid
from Testing.dicom_series import write_series


def write_case(
    cases: Path, name: str, slices: int, slice_mm: float, directory: Path, *, as_dicom: bool
) -> Path:
    """Returns the CT's path. Its labels are `truth.nii.gz` beside it."""
    scan = resample_to_scanner_grid(read_scan(cases / f"{name}_ct.nii.gz"), slices, slice_mm)
    reference = resample_labels(scan, read_labels(cases / f"{name}_labels.nii.gz"))
    write_volume(reference, directory / "truth.nii.gz")
    if as_dicom:
        write_series(scan.with_array(scan.array.clip(-1024)), path := directory / "series")
    else:
        write_volume(scan, path := directory / "ct.nii.gz")
    return path
