"""The commands and their arguments."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from AbdoSegLib import NOTICE, __version__

CT_HELP = "NIfTI, NRRD or MHA file, or DICOM directory or zip"
LABELS_HELP = "label image, .seg.nrrd, DICOM SEG, or directory with a mask for each structure"
DATA_HELP = "directory of <case>_ct.nii.gz and <case>_add_labels.nii.gz, or in nnU-Net's layout"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="abdoseg", description="Segment an abdominal CT and plan endoscopy.", epilog=NOTICE
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (
        _add_demo_command,
        _add_segment_command,
        _add_correct_command,
        _add_lesion_command,
        _add_plan_command,
        _add_export_command,
        _add_batch_command,
        _add_train_command,
        _add_evaluate_command,
        _add_atlas_command,
        _add_migrate_command,
        _add_doctor_command,
    ):
        add(commands)
    return parser


def _create_integer_parser(minimum: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < minimum:
            raise ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return number


def number(text: str) -> float:
    """A comma may follow, as in coordinates that are copied from Slicer."""
    if not math.isfinite(value := float(text.rstrip(","))):
        raise ArgumentTypeError("must be finite")
    return value


def _add_command(commands: Any, name: str, summary: str, module: str = "") -> ArgumentParser:
    command: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(module=module or name)
    return command


def _add_path(command: Any, name: str, summary: str, metavar: str = "") -> None:
    command.add_argument(name, type=Path, metavar=metavar or name.upper(), help=summary)


def _add_output(command: ArgumentParser, metavar: str, summary: str, default: str = "") -> None:
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar=metavar,
        required=not default,
        default=default,
        help=summary,
    )


def _add_overwrite(command: ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace earlier results")


def _add_labels(command: ArgumentParser) -> None:
    _add_path(command, "labels", LABELS_HELP)
    _add_label_scheme(command, "LABELS")


def _add_label_scheme(command: ArgumentParser, source: str) -> None:
    command.add_argument(
        "--label-scheme",
        metavar="SCHEME",
        help=f"what the values mean if {source} does not name them: abdoseg, totalsegmentator, "
        "amos, btcv, flare, or a CSV file with the columns id and name",
    )


def _add_series(command: ArgumentParser) -> None:
    summary = "DICOM series, such as 3 or 3.2, where there are several"
    command.add_argument("--series", metavar="NUMBER", help=summary)


def _add_device(command: ArgumentParser) -> None:
    command.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto")


def _add_method(command: ArgumentParser) -> None:
    command.add_argument(
        "--method",
        metavar="NAME",
        default="auto",
        help="densevnet, atlas or auto (the default: densevnet if onnxruntime is installed)",
    )
    _add_path(command, "--model", "model written by `abdoseg train`", "FILE")
    _add_path(command, "--atlas", "atlas written by `abdoseg atlas build`", "FILE")
    command.add_argument(
        "--monte-carlo",
        type=_create_integer_parser(1),
        default=0,
        metavar="N",
        help="average N passes with dropout (default: one pass without)",
    )
    _add_device(command)
    _add_overwrite(command)


def _add_demo_command(commands: Any) -> None:
    command = _add_command(commands, "demo", "segment the built-in synthetic CT", "segment")
    _add_output(command, "DIR", "results directory (default: %(default)s)", "abdoseg-demo")
    command.set_defaults(ct=None, series=None, crop=None)
    _add_method(command)


def _add_segment_command(commands: Any) -> None:
    command = _add_command(commands, "segment", "write a CT's labels, meshes, report and preview")
    _add_path(command, "ct", CT_HELP)
    _add_output(command, "DIR", "results directory")
    _add_path(command, "--crop", "ROI saved by Slicer (default: find the abdomen)", "ROI.mrk.json")
    _add_series(command)
    _add_method(command)


def _add_correct_command(commands: Any) -> None:
    command = _add_command(commands, "correct", "correct labels with strokes")
    _add_path(command, "ct", CT_HELP)
    _add_labels(command)
    _add_path(command, "strokes", "label image on the CT's grid: k is structure k, and 255 is none")
    _add_output(command, "FILE", "corrected labels: .nii.gz, .nii, .nrrd, .seg.nrrd or .mha")
    _add_series(command)
    _add_overwrite(command)


def _add_lesion_command(commands: Any) -> None:
    command = _add_command(commands, "lesion", "add a lesion or collection from one diameter")
    _add_path(command, "ct", CT_HELP)
    _add_labels(command)
    _add_output(command, "FILE", "the labels with the new segment, as .seg.nrrd")
    command.add_argument(
        "--diameter",
        type=number,
        nargs=6,
        metavar=("R", "A", "S") * 2,
        required=True,
        help="the two ends of its longest diameter in a slice",
    )
    command.add_argument("--type", choices=["lesion", "collection"], default="lesion")
    _add_series(command)
    _add_overwrite(command)


def _add_plan_command(commands: Any) -> None:
    command = _add_command(commands, "plan", "plan the scope's route, and needle paths to a target")
    _add_path(command, "ct", CT_HELP)
    _add_labels(command)
    _add_output(command, "DIR", "directory for plan.pdf and the plan's other files")
    point: dict[str, Any] = {"type": number, "nargs": 3, "metavar": ("R", "A", "S")}
    target = command.add_mutually_exclusive_group()
    target.add_argument("--target", **point, help="in millimetres, as Slicer shows them")
    target.add_argument("--target-in", metavar="NAME", help="aim at a structure, such as lesion")
    command.add_argument("--procedure", choices=["biopsy", "drainage", "ercp"], default="biopsy")
    _add_path(command, "--second-phase", "another phase; a path must be clear in both", "CT")
    command.add_argument("--second-series", metavar="SERIES", help="--series, for the second phase")
    _add_path(command, "--stents", "your own table of stents, for drainage", "FILE")
    command.add_argument("--papilla", **point, help="mark it; for ercp, it is otherwise proposed")
    command.add_argument(
        "--duct", **point, action="append", default=[], help="a point in the bile duct; may repeat"
    )
    command.add_argument(
        "--waypoint", **point, action="append", default=[], help="lead the route here; may repeat"
    )
    command.add_argument("--accept-bridges", action="store_true", help="the bridged gaps are gut")
    command.add_argument("--reach", type=number, metavar="MM", help="default: the scope's, 60")
    command.add_argument("--scope", metavar="NAME", help="preset (default: the first)")
    _add_path(command, "--scopes", "your own presets", "FILE")
    command.add_argument("--label", default="", metavar="TEXT", help="case label for the report")
    _add_series(command)
    _add_overwrite(command)


def _add_export_command(commands: Any) -> None:
    command = _add_command(commands, "export", "write 3D models or a DICOM SEG")
    _add_labels(command)
    _add_output(command, "DIR", "directory for the files")
    command.add_argument(
        "--format", choices=["stl", "obj", "glb", "3mf", "dicom-seg"], required=True
    )
    _add_path(command, "--ct", "the source DICOM directory, which dicom-seg needs", "CT")
    _add_path(command, "--plan", "add its route and needle paths as models", "plan.json")
    command.add_argument(
        "--triangles",
        type=_create_integer_parser(1),
        metavar="N",
        help="budget for all organs together",
    )
    command.add_argument(
        "--hollow", action="store_true", help="write the gut as one printable body, in stl or 3mf"
    )
    command.add_argument(
        "--wall-thickness", type=number, metavar="MM", help="for --hollow (default: 2)"
    )
    command.add_argument(
        "--scope-diameter", type=number, metavar="MM", help="for --hollow (default: 15)"
    )
    _add_series(command)
    _add_overwrite(command)


def _add_batch_command(commands: Any) -> None:
    command = _add_command(commands, "batch", "segment many scans, or resume doing so")
    _add_path(command, "scans", "directory of scans, or CSV with a column `scan`")
    _add_output(command, "DIR", "directory for each scan's results and the overview")
    where = command.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=_create_integer_parser(1), metavar="N", help="default: the cores, up to 4"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    command.add_argument("--plan", action="store_true", help="also plan each case's route")
    command.add_argument(
        "--target-in", metavar="NAME", help="also plan needle paths to a structure"
    )
    command.add_argument(
        "--export",
        choices=["stl", "obj", "glb", "3mf", "dicom-seg"],
        action="append",
        default=[],
        help="also export each case; may repeat",
    )
    _add_method(command)


def _add_data(command: ArgumentParser) -> None:
    _add_path(command, "data", DATA_HELP)
    summary = "CSV with columns id and name (default: the dataset's, or the standard ids)"
    _add_path(command, "--structures", summary, "FILE")


def _add_training_options(command: Any) -> None:
    command.add_argument(
        "--preset", choices=["compact", "thorough", "wide", "paper"], default="compact"
    )
    command.add_argument(
        "--fine-tune",
        type=Path,
        nargs="?",
        const=True,
        metavar="MODEL",
        help="start from this model, or from the built-in one",
    )
    command.add_argument(
        "--without",
        action="append",
        default=[],
        help="one of the paper's ablations; may repeat",
        choices=["dilation", "prior", "hinge", "dense", "dropout", "depth"],
    )
    command.add_argument(
        "--fully-labelled",
        action="store_true",
        help="a structure that a scan's labels lack is absent (default: it was not labelled)",
    )
    command.add_argument(
        "--steps", type=_create_integer_parser(1), metavar="N", help="default: the preset's"
    )
    command.add_argument("--seed", type=_create_integer_parser(0), default=0)
    command.add_argument(
        "--mixed-precision", action="store_true", help="use bfloat16 (default: on a recent GPU)"
    )
    command.add_argument(
        "--threads", type=_create_integer_parser(1), metavar="N", help="CPU threads for the network"
    )
    command.add_argument(
        "--workers",
        type=_create_integer_parser(0),
        default=1,
        metavar="N",
        help="processes that prepare batches (default: %(default)s)",
    )


def _add_sampling_options(command: Any) -> None:
    command.add_argument(
        "--window",
        type=number,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="default: -125 275 for CT, and else each scan's own range",
    )
    command.add_argument(
        "--voxel", type=number, default=3.0, metavar="MM", help="default: 3, for an abdomen"
    )


def _add_train_command(commands: Any) -> None:
    command = _add_command(commands, "train", "train a model, or resume its training")
    _add_data(command)
    _add_output(command, "DIR", "directory for model, checkpoint and curves")
    _add_training_options(command)
    _add_device(command)


def _add_evaluate_command(commands: Any) -> None:
    command = _add_command(commands, "evaluate", "score methods against reference labels")
    _add_data(command)
    _add_output(command, "DIR", "directory for tables and plots")
    command.add_argument(
        "--method",
        action="append",
        metavar="METHOD",
        help="densevnet (default), atlas, a model, an atlas, or a results directory; may repeat",
    )
    _add_label_scheme(command, "a file in a results directory")
    command.add_argument(
        "--split",
        action="append",
        choices=["train", "validation", "test"],
        help="default: validation and test, or all if there are none; may repeat",
    )
    command.add_argument(
        "--folds", type=_create_integer_parser(2), metavar="K", help="cross-validate by subject"
    )
    command.add_argument(
        "--tolerance", type=number, default=3.0, metavar="MM", help="of surface Dice (default: 3)"
    )
    _add_device(command)
    _add_overwrite(command)
    _add_training_options(command.add_argument_group("for each fold's network"))
    _add_sampling_options(command.add_argument_group("for each fold's atlas"))


def _add_atlas_command(commands: Any) -> None:
    group = _add_command(commands, "atlas", "build an atlas from labelled scans")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    command = _add_command(actions, "build", "build an atlas from labelled scans", "atlas")
    _add_data(command)
    _add_output(command, "FILE", "the atlas, an .npz file")
    _add_sampling_options(command)
    _add_overwrite(command)


def _add_migrate_command(commands: Any) -> None:
    command = _add_command(commands, "migrate", "convert an older model to run without PyTorch")
    _add_path(command, "model", "model written by AbdoSeg 0.2.0 or earlier")
    _add_output(command, "FILE", "the converted model, an .npz file")
    _add_overwrite(command)


def _add_doctor_command(commands: Any) -> None:
    _add_command(commands, "doctor", "say what works here, and how to get what is missing")
