"""`abdoseg plan`."""

import sys
from argparse import Namespace
from dataclasses import replace

import numpy as np

from AbdoSegLib.anatomy.terminology import recognize_structure
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.plans import PLAN_FILES, write_plan
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import Array, Volume
from AbdoSegLib.navigation import formatting
from AbdoSegLib.navigation.plan import Plan, Request, find_target_in, make_plan
from AbdoSegLib.navigation.procedures import Procedure
from AbdoSegLib.navigation.scopes import DEFAULT_SCOPES_PATH, Scope, read_scopes
from AbdoSegLib.navigation.second_phase import SecondPhase
from AbdoSegLib.navigation.stents import read_stents
from AbdoSegLib.runtime.stderr import suppress_native_stderr
from AbdoSegLib.segmentation import Segmentation, read_segmentation
from AbdoSegLib.storage.atomic_write import validate_output_paths

OPTION_PROCEDURES = {
    "stents": [Procedure.DRAINAGE],
    "duct": [Procedure.ERCP],
    "second_phase": [Procedure.BIOPSY, Procedure.DRAINAGE],
}


def run(arguments: Namespace) -> None:
    validate_output_paths(arguments.output, PLAN_FILES, overwrite=arguments.overwrite)
    _validate_options(arguments)
    scope = _select_scope(arguments)
    stents = read_stents(arguments.stents) if arguments.stents else ()
    with suppress_native_stderr():
        scan = read_scan(arguments.ct, arguments.series)
        segmentation = read_segmentation(arguments.labels, scan.grid, arguments.label_scheme)
    request = Request(
        _select_target(arguments, segmentation),
        np.array(arguments.papilla) if arguments.papilla else None,
        tuple(map(np.array, arguments.waypoint)),
        bridges_accepted=arguments.accept_bridges,
        scope=scope,
        procedure=arguments.procedure,
        stents=stents,
        duct_points_ras=tuple(map(np.array, arguments.duct)),
        second_phase=_register_second_phase(arguments, scan, segmentation),
    )
    plan = make_plan(scan, segmentation, request)
    write_plan(
        scan,
        segmentation,
        plan,
        arguments.output,
        case_label=arguments.label,
        overwrite=arguments.overwrite,
    )
    _print_summary(plan)
    print(f"The plan is in {arguments.output}; open plan.pdf first.")


def _validate_options(arguments: Namespace) -> None:
    """Refuse an option that the procedure would ignore."""
    for name, procedures in OPTION_PROCEDURES.items():
        if getattr(arguments, name) and arguments.procedure not in procedures:
            raise InputError(
                f"--{name.replace('_', '-')} has no effect on {arguments.procedure}; leave it out, "
                f"or give --procedure {' or '.join(procedures)}."
            )
    has_target = arguments.target or arguments.target_in
    if arguments.second_phase and arguments.procedure == Procedure.BIOPSY and not has_target:
        raise InputError("--second-phase checks needle paths; give --target or --target-in too.")


def _register_second_phase(
    arguments: Namespace, scan: Volume, segmentation: Segmentation
) -> SecondPhase | None:
    if arguments.second_phase is None:
        return None
    # Imported late, because it is slow.
    from AbdoSegLib.pipeline.phases import register_second_phase

    with suppress_native_stderr():
        second_scan = read_scan(arguments.second_phase, arguments.second_series)
    return register_second_phase(scan, segmentation, second_scan)


def _select_scope(arguments: Namespace) -> Scope:
    scopes = read_scopes(arguments.scopes or DEFAULT_SCOPES_PATH)
    requested = (arguments.scope or scopes[0].name).casefold()
    scope = next((s for s in scopes if s.name.casefold() == requested), None)
    if scope is None:
        raise InputError(f"No scope is named so; choose {', '.join(repr(s.name) for s in scopes)}.")
    return scope if arguments.reach is None else replace(scope, reach_mm=arguments.reach)


def _select_target(arguments: Namespace, segmentation: Segmentation) -> Array | None:
    if arguments.target_in is None:
        return np.array(arguments.target) if arguments.target else None
    requested = arguments.target_in.casefold()
    named = (s for s in segmentation.structures if requested in (s.display_name.casefold(), s.name))
    structure = next(named, None) or recognize_structure(requested)
    if structure is None:
        listing = ", ".join(s.display_name for s in segmentation.structures)
        raise InputError(
            f"No structure is named {arguments.target_in!r}; the labels hold {listing}."
        )
    return find_target_in(segmentation, structure)


def _print_summary(plan: Plan) -> None:
    route = plan.route
    for station in plan.stations:
        print(f"{station.name:<28}{formatting.format_route_position(route, station.index)}")
    sections = {"ERCP": formatting.describe_ercp(plan)} if plan.ercp else {}
    for rank, path in enumerate(plan.ranking.paths, start=1):
        cautions = {"Caution": "; ".join(path.cautions)} if path.cautions else {}
        title = f"Site {formatting.format_site_name(rank, path)}"
        sections[title] = formatting.describe_site(plan, path) | cautions
    for title, facts in sections.items():
        print(title, *(f"  {heading:<19}{text}" for heading, text in facts.items()), sep="\n")
    if (error_mm := plan.registration_error_mm) is not None:
        print(f"Checked in both phases, with a residual error of {error_mm:.1f} mm.")
    if plan.ranking.paths:
        print("Not known:", *plan.unknown)
    for warning in plan.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
