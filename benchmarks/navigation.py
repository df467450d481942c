"""Routes, ranking and the EUS view: `python benchmarks/navigation.py DATA PICTURE`.

The picture shows the route on every label map. The scanner-sized rows plan on the result of
`segment`, with its vessels and probabilities.
"""

import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from PIL import Image, ImageDraw

from AbdoSegLib.anatomy import PANCREAS
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.export.reports.rendering import Actor, render_scene
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.plan import Plan, Request, make_plan, middle_of, plan_needles
from AbdoSegLib.navigation.probe import Pose
from AbdoSegLib.navigation.rendering import plan_meshes
from AbdoSegLib.navigation.rendering.ultrasound import draw_ultrasound
from AbdoSegLib.navigation.route import GUT, GUT_IDS
from AbdoSegLib.pipeline import segment
from AbdoSegLib.segmentation import Segmentation
from scanner import resample_to_scanner_grid
from Testing.navigation.scoring import measure_route_coverage

TILE, COLUMNS = 300, 6
FAN_WIDTH = 512
COLUMN_TITLES = ("Route and stations", "Biopsy", "Drainage", "ERCP with its route", "EUS frame")


def measure_timings(scan: Volume, segmentation: Segmentation) -> tuple[Plan, list[float]]:
    labels = segmentation.labels
    start = time.process_time()
    plan = make_plan(scan, segmentation)
    seconds, route = [time.process_time() - start], plan.route
    request = Request(middle_of(labels, PANCREAS))
    for work in (
        partial(plan_needles, scan, segmentation, route, request),
        partial(plan_needles, scan, segmentation, route, Request(procedure="drainage")),
        partial(make_plan, scan, segmentation, Request(procedure="ercp")),
    ):
        start = time.process_time()
        # A route that stops before the papilla is refused.
        with suppress(InputError):
            work()
        seconds.append(time.process_time() - start)
    indices = iter(np.linspace(0, len(route.points_ras) - 1, 20).astype(int))

    def render_frame() -> None:
        pose = Pose.from_route(route, next(indices), 0, labels)
        draw_ultrasound(scan, segmentation, pose, request.scope, FAN_WIDTH)

    return plan, [*seconds, timeit(render_frame, timer=time.process_time, number=20) / 20]


def draw_route(name: str, labels: Volume, plan: Plan) -> Image.Image:
    gut = Segmentation(labels.with_array(labels.array * np.isin(labels.array, GUT_IDS)), GUT)
    actors = [Actor(mesh, structure.color, 0.4) for structure, mesh in gut.build_meshes().items()]
    actors += [Actor(model.mesh, model.color) for model in plan_meshes.create_plan_models(plan)]
    tile = Image.fromarray(render_scene(actors, TILE, (20, 24, 32)))
    ImageDraw.Draw(tile).text((4, 2), name + "*" * len(plan.notes))
    return tile


def main(data_directory: Path, path: Path) -> None:
    cases, fractions = list_cases(data_directory, "train", "validation"), []
    times: dict[str, list[list[float]]] = {"As stored": [], "512 x 512 x 130": [], "x 600": []}
    sheet = Image.new("RGB", (COLUMNS * TILE, -(-len(cases) // COLUMNS) * TILE))
    for index, case in enumerate(cases):
        scan, labels = case.read()
        plan, seconds = measure_timings(scan, Segmentation.from_ids(labels))
        times["As stored"].append(seconds)
        fractions.append(measure_route_coverage(plan.route))
        print(case.name, f"{len(plan.route.bridges)} bridges.", *plan.notes)
        row, column = divmod(index, COLUMNS)
        sheet.paste(draw_route(case.name, labels, plan), (column * TILE, row * TILE))
    sheet.save(path)
    for case in list_cases(data_directory, "validation"):
        scan, labels = case.read()
        for name, size in (("512 x 512 x 130", (130, 2.5)), ("x 600", (600, 0.8))):
            sized = resample_to_scanner_grid(scan, *size)
            times[name].append(measure_timings(sized, segment(sized).segmentation)[1])

    print(f"At least {min(fractions):.1%} of each route lies in the gut or in bridges.")
    print("| Median (longest) CPU time, s |", " | ".join(COLUMN_TITLES), "|\n" + "|---" * 6 + "|")
    for name, rows in times.items():
        cells = (
            f"{np.median(values):.3f} ({max(values):.3f})" for values in zip(*rows, strict=True)
        )
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
