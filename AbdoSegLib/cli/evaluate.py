"""`abdoseg evaluate`."""

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from AbdoSegLib.anatomy import ORGANS
from AbdoSegLib.cli.atlas import write_atlas
from AbdoSegLib.cli.train import train_from_arguments
from AbdoSegLib.dataset.cases import SPLITS, LabelledCase, find_labelled_structures, list_cases
from AbdoSegLib.dataset.lineage import find_training_cases
from AbdoSegLib.dataset.structures import read_dataset_structures
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation import evaluator
from AbdoSegLib.evaluation.summary import FILES, Summary
from AbdoSegLib.methods.registry import (
    AUTOMATIC,
    METHODS,
    Options,
    create_options_for_file,
    select_method,
)
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.storage.atomic_write import stage_output_directory, validate_output_paths


def run(arguments: Namespace) -> None:
    validate_output_paths(arguments.output, FILES, overwrite=arguments.overwrite)
    methods = list(dict.fromkeys(arguments.method or ["densevnet"]))
    cases = _select_cases(arguments)
    structures = read_dataset_structures(arguments.data, arguments.structures) or tuple(
        dict.fromkeys((*ORGANS, *find_labelled_structures(cases, None)))
    )
    folds = evaluator.assign_folds(cases, arguments.folds) if arguments.folds else {}
    if folds and not set(methods) <= {"densevnet", "atlas"}:
        raise InputError(
            f"--folds trains a model or atlas for each fold, so --method cannot be "
            f"{', '.join(methods)}; give densevnet or atlas."
        )
    fixed_options = {} if folds else {method: _get_options(method, arguments) for method in methods}
    if arguments.label_scheme and None not in fixed_options.values():
        raise InputError(
            f"--label-scheme {arguments.label_scheme} describes a directory of results; give one "
            "with --method, or describe the reference labels with --structures."
        )

    scores: dict[str, list[evaluator.Score]] = {method: [] for method in methods}
    training_cases: dict[str, set[str]] = {method: set() for method in methods}
    for fold in sorted(set(folds.values())) or [0]:
        test_cases = [case for case in cases if folds.get(case.subject, 0) == fold]
        fold_training_cases = [case for case in cases if case not in test_cases]
        for method in methods:
            fold_directory = arguments.output / f"fold_{fold}"
            options = (
                _train_fold(method, fold_training_cases, arguments, fold_directory)
                if folds
                else fixed_options[method]
            )
            source = (
                evaluator.create_method_source(options, structures)
                if options
                else evaluator.create_directory_source(
                    Path(method), structures, arguments.label_scheme
                )
            )
            if options and select_method(options).file_setting == "model":
                lineage = read_model(options.model).lineage
                training_cases[method] |= find_training_cases(test_cases, lineage)
            for case in test_cases:
                print(f"{method}: {case.name}", file=sys.stderr)
                with suppress_native_stderr():
                    scores[method] += evaluator.score_case(
                        case, source, structures, arguments.tolerance
                    )

    summary = Summary(scores, folds, training_cases)
    if not summary.structures:
        raise InputError("The reference labels hold none of the structures; check their ids.")
    with stage_output_directory(arguments.output, FILES, overwrite=arguments.overwrite) as staging:
        summary.write(staging)
    print(f"{'Mean Dice':<24}", *(f"{method:>10}" for method in methods))
    for structure in summary.structures:
        means = (np.mean(summary.get_values(method, structure, "dice")) for method in methods)
        print(f"{structure.display_name:<24}", *(f"{mean:>10.3f}" for mean in means))
    for method, names in training_cases.items():
        if names:
            print(
                f"{method} was trained on {len(names)} of the {len(cases)} scored cases, so its "
                "scores are optimistic; see trained_on in scores.csv."
            )
    print(f"The tables and plots are in {arguments.output}.")


def _select_cases(arguments: Namespace) -> list[LabelledCase]:
    if arguments.split or arguments.folds:
        return list_cases(arguments.data, *arguments.split or SPLITS[:2])
    cases = list_cases(arguments.data, *SPLITS)
    return [case for case in cases if case.split != "train"] or cases


def _get_options(method: str, arguments: Namespace) -> Options | None:
    """Return None for a directory of results."""
    if method in (AUTOMATIC, *METHODS):
        return Options(method=method, device="auto" if method == "atlas" else arguments.device)
    return (
        None if Path(method).is_dir() else create_options_for_file(Path(method), arguments.device)
    )


def _train_fold(
    method: str, cases: list[LabelledCase], arguments: Namespace, fold_directory: Path
) -> Options:
    if method == "densevnet":
        return Options(
            model=train_from_arguments(arguments, cases, [], fold_directory)[0],
            device=arguments.device,
        )
    write_atlas(arguments, cases, fold_directory / "atlas.npz", overwrite=True)
    return Options(atlas=fold_directory / "atlas.npz")
