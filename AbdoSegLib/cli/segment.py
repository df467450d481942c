"""`abdoseg segment` and `abdoseg demo`."""

import sys
from argparse import Namespace
from dataclasses import replace

from AbdoSegLib.export.results import validate_result_directory, write_results
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.roi import read_roi
from AbdoSegLib.imaging.sample import SAMPLE_CT
from AbdoSegLib.methods.registry import DEFAULT_ATLAS_PATH, DEFAULT_MODEL_PATH, select_method
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.runtime.progress import STEPS, Progress
from AbdoSegLib.runtime.stderr import suppress_native_stderr


def run(arguments: Namespace) -> None:
    validate_result_directory(arguments.output, overwrite=arguments.overwrite)
    options = replace(
        create_method_options(arguments), crop=arguments.crop and read_roi(arguments.crop)
    )
    progress = Progress(_print_step)
    with progress.step("read"), suppress_native_stderr():
        scan = read_scan(arguments.ct or SAMPLE_CT, arguments.series)
    result = segment(scan, options, progress)
    write_results(scan, result, arguments.output, overwrite=arguments.overwrite, progress=progress)

    if (
        select_method(options).name == "atlas"
        and arguments.method == "auto"
        and not arguments.atlas
    ):
        print("onnxruntime is not installed, so the atlas was used.", file=sys.stderr)
    for entry in result.findings:
        remarks = ", ".join(entry.remarks)
        print(f"{entry.structure.display_name:<24}{entry.volume_ml:>8.1f} ml  {remarks}".rstrip())
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    source = "" if arguments.ct else " for the synthetic sample"
    print(f"Results{source} are in {arguments.output}; look at preview.png first.")


def create_method_options(arguments: Namespace) -> Options:
    return Options(
        model=arguments.model or DEFAULT_MODEL_PATH,
        device=arguments.device,
        monte_carlo_samples=arguments.monte_carlo,
        method=arguments.method,
        atlas=arguments.atlas or DEFAULT_ATLAS_PATH,
    )


def _print_step(step: str) -> None:
    # These steps print nothing, so that unusable input gives a single line.
    if step not in ("read", "crop", "load"):
        print(f"{STEPS[step]}...", file=sys.stderr)
