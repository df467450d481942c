"""`abdoseg lesion`."""

from argparse import Namespace

import numpy as np

from AbdoSegLib.anatomy import REGISTRY
from AbdoSegLib.correction.diameter import add_lesion, create_instance, segment_lesion
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.limits import validate_ct
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.segmentation import read_segmentation, write_segmentation
from AbdoSegLib.segmentation.alignment import validate_alignment
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths

SUFFIX = ".seg.nrrd"


def run(arguments: Namespace) -> None:
    output_directory, name = arguments.output.parent, arguments.output.name
    if not name.endswith(SUFFIX):
        raise InputError(f"A lesion overlaps its organ, which {name} cannot store; use {SUFFIX}.")
    validate_output_paths(output_directory, [name], overwrite=arguments.overwrite)
    with suppress_native_stderr():
        scan = read_scan(arguments.ct, arguments.series)
        segmentation = read_segmentation(arguments.labels, scan.grid, arguments.label_scheme)
    validate_ct(scan)
    validate_alignment(scan, segmentation)
    structure = create_instance(REGISTRY[arguments.type], segmentation.structures)
    lesion = segment_lesion(scan, *np.reshape(arguments.diameter, (2, 3)))
    with stage_output_directory(output_directory, [name], overwrite=arguments.overwrite) as staging:
        write_segmentation(add_lesion(segmentation, lesion, structure), staging / name)
    print(f"{structure.display_name}: {lesion.summary}.")
    print(f"The labels are in {arguments.output}.")
