"""`abdoseg export`."""

import sys
from argparse import Namespace

from AbdoSegLib.errors import InputError
from AbdoSegLib.export.models import export_models
from AbdoSegLib.export.printing.files import MODEL_NAME, export_hollow_gut
from AbdoSegLib.imaging.reading import is_dicom
from AbdoSegLib.navigation.plan_file import read_plan
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.segmentation import read_segmentation


def run(arguments: Namespace) -> None:
    if arguments.hollow:
        _export_hollow_gut(arguments)
        return
    if arguments.wall_thickness is not None or arguments.scope_diameter is not None:
        raise InputError("--wall-thickness and --scope-diameter have no effect without --hollow.")
    if arguments.format == "dicom-seg":
        _export_dicom_seg(arguments)
        return
    plan = arguments.plan and read_plan(arguments.plan)
    with suppress_native_stderr():
        segmentation = read_segmentation(arguments.labels, None, arguments.label_scheme)
    if plan:
        plan.check_current(segmentation)
    models = export_models(
        segmentation.build_meshes(),
        arguments.output,
        arguments.format,
        plan=plan,
        segmentation=segmentation,
        triangle_budget=arguments.triangles,
        overwrite=arguments.overwrite,
    )
    for model in models:
        error = f", at most {model.error_mm:.1f} mm from the full surface" if model.error_mm else ""
        print(f"{model.name:<22}{model.triangles:>8} triangles{error}")
    if any(model.over_budget for model in models):
        print("Warning: Some models need more than their share to stay closed.", file=sys.stderr)
    print(f"The models are in {arguments.output}.")


def _export_hollow_gut(arguments: Namespace) -> None:
    if arguments.triangles:
        raise InputError("Decimation would make the wall uneven; leave out --triangles.")
    with suppress_native_stderr():
        segmentation = read_segmentation(arguments.labels, None, arguments.label_scheme)
    dimensions = {
        "wall_thickness_mm": arguments.wall_thickness,
        "scope_diameter_mm": arguments.scope_diameter,
    }
    body = export_hollow_gut(
        segmentation,
        arguments.output,
        arguments.format,
        plan=arguments.plan and read_plan(arguments.plan),
        overwrite=arguments.overwrite,
        **{name: value for name, value in dimensions.items() if value is not None},
    )
    print(
        f"The wall is {body.wall_thickness_mm:g} mm thick, and the lumen is about "
        f"{body.min_lumen_diameter_mm:g} mm wide at its narrowest."
    )
    for change in body.modifications:
        amount = "a gap of" if change.kind == "bridged" else "by up to"
        print(
            f"{change.kind.capitalize():<10}{change.start_mm:>4.0f} to {change.end_mm:>3.0f} mm "
            f"along the route ({', '.join(change.organ_names)}): {amount} {change.amount_mm:.1f} mm"
        )
    for warning in body.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"The model is {arguments.output / MODEL_NAME}.{arguments.format}.")


def _export_dicom_seg(arguments: Namespace) -> None:
    # Imported late, because it is slow.
    from AbdoSegLib.export.dicom_seg import export_dicom_seg

    if arguments.ct is None or not is_dicom(arguments.ct):
        raise InputError("A DICOM SEG refers to its source; give that DICOM folder with --ct.")
    if arguments.plan or arguments.triangles:
        raise InputError("A DICOM SEG holds no meshes; leave out --plan and --triangles.")
    with suppress_native_stderr():
        path = export_dicom_seg(
            read_segmentation(arguments.labels, None, arguments.label_scheme),
            arguments.ct,
            arguments.output,
            series=arguments.series,
            overwrite=arguments.overwrite,
        )
    print(f"The segmentation is {path}. Like its source, it names the patient.")
