"""Each feature through each interface, beside its baseline.

PYTHONPATH=. .venv-slicer/bin/python benchmarks/speed.py DATA [SCAN...]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

REPEATS = int(os.environ.get("REPEATS", 3))
# The source, slices and their thickness. The shipped methods have seen none of these subjects.
SCANS = {
    "small": ("crlm_1006_portal", 41, 5.0),
    "usual": ("msdliver_011_contrast", 130, 2.1),
    "thin": ("acrinflt_001_noncontrast", 600, 0.8),
    "long": ("acrinflt_001_noncontrast", 1300, 0.6),
}
AS_DICOM = ("small", "thin")
# What any program on these libraries must spend before it can begin.
BASELINE = """
import os, sys, AbdoSegLib.networks.onnx_engine, SimpleITK as sitk
path = sys.argv[1]
sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if os.path.isdir(path) else path)
"""
Column = dict[str, str]


def run_in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process must stay small, because its children inherit its peak memory."""
    with multiprocessing.Pool(1) as pool:
        return pool.apply(function, arguments)


def prepare_scan(data: Path, name: str, directory: Path) -> Path:
    from speed_scans import write_case

    source, slices, slice_mm = SCANS[name]
    return write_case(data / "ct", source, slices, slice_mm, directory, as_dicom=name in AS_DICOM)


def measure_process(*arguments: str | Path) -> tuple[float, float]:
    """Seconds and peak gigabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def time_commands(ct: Path) -> Column:
    directory = ct.parent
    labels, strokes = directory / "segment" / "labels.nii.gz", directory / "strokes.nii.gz"
    (cohort := directory / "scans.csv").write_text(
        "case,scan\n" + "".join(f"{number},{ct.name}\n" for number in range(4))
    )

    def abdoseg(output: str, *arguments: str | Path) -> tuple[str | Path, ...]:
        return "-m", "AbdoSegLib", *arguments, "-o", directory / output, "--overwrite"

    commands = {
        "Baseline: import ONNX Runtime, and read": ("-c", BASELINE, ct),
        "`segment`": abdoseg("segment", "segment", ct),
        "`segment --method atlas`": abdoseg("atlas", "segment", ct, "--method", "atlas"),
        "`batch`, four scans": abdoseg("batch", "batch", cohort),
        "`correct`, 25 strokes": abdoseg("fixed.nii.gz", "correct", ct, labels, strokes),
        "`plan`, with report": abdoseg("plan", "plan", ct, labels, "--target-in", "pancreas"),
        "`export --format glb`": abdoseg("models", "export", labels, "--format", "glb"),
        "`--help`": ("-m", "AbdoSegLib", "--help"),
    }
    column = {}
    for title, command in commands.items():
        seconds, memory = map(
            median, zip(*(measure_process(*command) for _ in range(REPEATS)), strict=True)
        )
        column[title] = f"{seconds:.2f} ({memory:.1f})"
    return column


def time_library_calls(ct: Path) -> Column:
    from speed_library import time_library

    return time_library(ct, REPEATS)


def time_module(ct: Path) -> Column:
    walk = ("-m", "Testing.host.walkthrough", ct, ct.parent / "truth.nii.gz", ct.parent / "walk")
    table = subprocess.check_output([sys.executable, *walk], text=True).splitlines()
    rows = [line.strip("| ").split(" | ") for line in table if line.startswith("| ")]
    return {step: f"{seconds} ({freeze})" for step, seconds, freeze in rows[1:]}


def main(data: Path, names: list[str]) -> None:
    tables: dict[str, list[Column]] = {}
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            ct = run_in_child(prepare_scan, data, name, Path(directory))
            columns = {
                "Library, s": run_in_child(time_library_calls, ct),
                "Command, s (peak GB)": time_commands(ct),
                "Slicer, s (longest freeze)": time_module(ct),
            }
        for title, column in columns.items():
            tables.setdefault(title, []).append(column)
    for title, table_columns in tables.items():
        print(f"\n| {title} |", " | ".join(map(str.capitalize, names)), "|")
        print("|---" * (len(names) + 1) + "|")
        for row in table_columns[0]:
            print(f"| {row} |", " | ".join(column[row] for column in table_columns), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(SCANS))
