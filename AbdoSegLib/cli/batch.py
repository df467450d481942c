"""`abdoseg batch`."""

import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

from AbdoSegLib.cli.segment import create_method_options
from AbdoSegLib.cohort.listing import list_cohort
from AbdoSegLib.cohort.overview import TABLE, create_status_row, read_overview, update_overview
from AbdoSegLib.cohort.runners import run_locally, run_on_cluster
from AbdoSegLib.cohort.tasks import Task
from AbdoSegLib.errors import InputError
from AbdoSegLib.methods.registry import create_options_for_file, select_method
from AbdoSegLib.runtime.requirements import require_packages
from AbdoSegLib.storage.atomic_write import translate_write_errors

UNFINISHED_MESSAGE = "The run ended before this scan; repeat the command."


def run(arguments: Namespace) -> None:
    output_directory, options = arguments.output.resolve(), create_method_options(arguments)
    options = replace(options, model=options.model.resolve(), atlas=options.atlas.resolve())
    require_packages(*options.packages)
    if method_file := select_method(options).get_file(options):
        create_options_for_file(method_file, options.device)
    entries = list_cohort(arguments.scans, output_directory)
    read_overview(output_directory)
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    tasks = [
        Task(
            replace(entry, target=entry.target or arguments.target_in),
            output_directory / entry.case,
            options,
            arguments.overwrite,
            should_plan=bool(arguments.plan or entry.target or arguments.target_in),
            export_formats=tuple(dict.fromkeys(arguments.export)),
        )
        for entry in entries
        if not entry.skip_reason
    ]

    rows, resumed_count = {}, 0
    scheduler = arguments.scheduler
    outcomes = (
        run_on_cluster(tasks, scheduler) if scheduler else run_locally(tasks, arguments.workers)
    )
    try:
        with closing(outcomes):
            for outcome in outcomes:
                case, status = outcome.row["case"], outcome.row["status"]
                rows[case] = outcome.row
                resumed_count += outcome.was_resumed
                summary = outcome.row["message"] if status == "failed" else status
                print(f"{len(rows)} of {len(tasks)}, {case}: {summary}", file=sys.stderr)
    finally:
        update_overview(
            output_directory,
            [rows[entry.case] for entry in entries if entry.case in rows],
            [
                create_status_row(entry.case, "skipped", entry.skip_reason or UNFINISHED_MESSAGE)
                for entry in entries
                if entry.case not in rows
            ],
        )
    if resumed_count:
        print(f"{resumed_count} of {len(tasks)} scans were done before.", file=sys.stderr)
    if skipped_count := len(entries) - len(tasks):
        print(f"Files skipped: {skipped_count}; {TABLE} gives each reason.", file=sys.stderr)
    print(f"Results are in {arguments.output}; look at {TABLE} and the contact sheets.")
    if failed_count := sum(row["status"] == "failed" for row in rows.values()):
        raise InputError(f"{failed_count} of {len(tasks)} scans failed; {TABLE} gives each reason.")
