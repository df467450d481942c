"""`abdoseg atlas build`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.dataset.cases import LabelledCase, list_cases
from AbdoSegLib.dataset.structures import read_dataset_structures
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.imaging.limits import compute_non_ct_window, validate_volume
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.runtime.requirements import FOR_ATLAS, require_packages
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.storage.atomic_write import stage_output_directory

VOXEL_RANGE_MM = (0.2, 10)


def run(arguments: Namespace) -> None:
    cases = list_cases(arguments.data, "train")
    write_atlas(arguments, cases, arguments.output, overwrite=arguments.overwrite)
    print(f"The atlas is {arguments.output}; use it with `abdoseg segment --atlas`.")


def write_atlas(
    arguments: Namespace, cases: list[LabelledCase], path: Path, *, overwrite: bool
) -> None:
    require_packages(*FOR_ATLAS)
    from AbdoSegLib.methods.atlas.building import build_atlas
    from AbdoSegLib.methods.atlas.store import Sampling, save_atlas

    structures = read_dataset_structures(arguments.data, arguments.structures) or ORGANS
    if not VOXEL_RANGE_MM[0] <= arguments.voxel <= VOXEL_RANGE_MM[1]:
        raise InputError(
            "--voxel is {:g}; give a size from {} to {} mm.".format(
                arguments.voxel, *VOXEL_RANGE_MM
            )
        )
    if arguments.window and arguments.window[0] >= arguments.window[1]:
        raise InputError(
            "--window {:g} {:g} is empty; give its lower end first.".format(*arguments.window)
        )
    with stage_output_directory(path.parent, [path.name], overwrite=overwrite) as staging:
        with suppress_native_stderr():
            is_ct = compute_non_ct_window(cases[0].read()[0]) is None
        window = tuple(arguments.window or ()) or (SOFT_TISSUE_WINDOW_HU if is_ct else None)
        sampling = Sampling(arguments.voxel, window)
        atlas = build_atlas(f"atlas-{len(cases)}", _read_cases(cases), structures, sampling)
        save_atlas(atlas, staging / path.name)


def _read_cases(cases: list[LabelledCase]) -> Iterator[tuple[Volume, Volume]]:
    for index, case in enumerate(cases, start=1):
        print(f"Scan {index} of {len(cases)}: {case.name}", file=sys.stderr)
        with suppress_native_stderr():
            scan, labels = case.read()
        validate_volume(scan)
        yield scan, labels
