"""`abdoseg correct`."""

from argparse import Namespace

import numpy as np

from AbdoSegLib.correction.corrector import correct
from AbdoSegLib.correction.stroke_files import read_stroke_image
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import compute_bounding_box
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.segmentation import read_segmentation, write_segmentation
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths

SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")


def run(arguments: Namespace) -> None:
    output_directory, name = arguments.output.parent, arguments.output.name
    if not name.endswith(SUFFIXES):
        raise InputError(f"{name} cannot be written; end its name with {', '.join(SUFFIXES)}.")
    validate_output_paths(output_directory, [name], overwrite=arguments.overwrite)
    with suppress_native_stderr():
        scan = read_scan(arguments.ct, arguments.series)
        before = read_segmentation(arguments.labels, scan.grid, arguments.label_scheme)
        strokes = read_stroke_image(arguments.strokes, before)
    after = correct(scan, before, strokes)
    with stage_output_directory(output_directory, [name], overwrite=arguments.overwrite) as staging:
        write_segmentation(after, staging / name)

    box = compute_bounding_box(before.labels.array | after.labels.array) or ()
    for structure in after.structures:
        old_mask, new_mask = before.get_mask(structure, box), after.get_mask(structure, box)
        gained_ml = np.count_nonzero(new_mask > old_mask) * scan.grid.voxel_ml
        lost_ml = np.count_nonzero(new_mask < old_mask) * scan.grid.voxel_ml
        if gained_ml or lost_ml:
            print(f"{structure.display_name:<26}{gained_ml:>+8.1f} ml{-lost_ml:>+8.1f} ml")
    print(f"The corrected labels are in {arguments.output}.")
