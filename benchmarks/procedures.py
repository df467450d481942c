"""Biopsy, drainage and ERCP: `python benchmarks/procedures.py DATA PICTURE [SPLIT ...]`.

It plans on the labels in DATA/labels, at full range and clipped. PICTURE shows the best drainage
site and the C-arm's view for each scan.
"""

import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import spatial

from AbdoSegLib.anatomy import DUODENUM, GALLBLADDER, STOMACH
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.morphology import find_boundary_voxels
from AbdoSegLib.navigation.plan import Request, make_plan, plan_needles
from AbdoSegLib.navigation.procedures.drainage import GALLBLADDER_PARTS, MAX_WALL_DISTANCE_MM
from AbdoSegLib.navigation.rendering.fluoroscopy import draw_fluoroscopy
from AbdoSegLib.segmentation import Segmentation
from needle_safety import TILE_PIXELS, draw_path
from Testing.navigation import scoring

COLUMN_COUNT = 10


def measure_gallbladder_distance(labels: Volume) -> float:
    """Return the least distance between voxel centres of the gallbladder and of the gut."""
    gallbladder_ras, gut_ras = (
        labels.grid.to_ras(find_boundary_voxels(np.isin(labels.array, values)))
        for values in ([GALLBLADDER.id], [STOMACH.id, DUODENUM.id])
    )
    return float(spatial.KDTree(gut_ras).query(gallbladder_ras)[0].min(initial=np.inf))


def main(data_directory: Path, picture_path: Path, *splits: str) -> None:
    counts: Counter[str] = Counter()
    seconds, tiles = defaultdict(list), []
    for case in list_cases(data_directory, *(splits or ["validation"])):
        scan = read_scan(case.scan_path)
        stored = read_labels(data_directory / "labels" / f"{case.name}_labels.nii.gz")
        labels = scoring.degrade_labels(stored, "all labels")
        segmentation = Segmentation.from_ids(labels)
        route = make_plan(scan, segmentation).route
        requests = {name: Request(point) for name, point in scoring.find_targets(labels).items()}
        if measure_gallbladder_distance(labels) <= MAX_WALL_DISTANCE_MM:
            requests["gallbladder"] = Request(procedure="drainage")
        other_labels = labels.with_array(labels.array * (labels.array != GALLBLADDER.id))
        reference = scoring.ReferenceObstacles(other_labels)
        for variant in (scan.with_array(scan.array.clip(*scoring.CLIP_RANGE_HU)), scan):
            for name, request in requests.items():
                start = time.process_time()
                ranking, _ = plan_needles(variant, segmentation, route, request)
                seconds[procedure := request.procedure].append(time.process_time() - start)
                counts[f"{procedure}: targets"] += 1
                if not ranking.paths:
                    print(case.name, name, ranking.reason, sep="; ", file=sys.stderr)
                    continue
                best = ranking.paths[0]
                counts[f"{procedure}: with a site"] += 1
                counts[f"{procedure}: first site on the usual wall"] += (
                    best.part in GALLBLADDER_PARTS
                    if best.drainage
                    else (best.wall == DUODENUM.name) == (name == "head")
                )
                for path in ranking.paths:
                    collides, clearance_mm = reference.measure_path(path)
                    counts[f"{procedure}: paths"] += 1
                    counts[f"{procedure}: paths that enter an obstacle"] += collides
                    counts[f"{procedure}: clearance overstated"] += (
                        path.clearance_mm > clearance_mm + scoring.OVERSTATEMENT_MM
                    )
                if best.drainage and variant is scan:
                    tiles.append(draw_path(scan, labels, best, f"{case.name[:15]}\n{best.part}"))
            try:
                start = time.process_time()
                plan = make_plan(variant, segmentation, Request(procedure="ercp"))
                seconds["ercp, with the route"].append(time.process_time() - start)
            except InputError as error:
                print(case.name, "ercp", error, sep="; ", file=sys.stderr)
                continue
            counts["ercp: plans"] += 1
            if plan.ercp and plan.ercp.stent_ras is not None:
                print(case.name, plan.ercp.warnings[-1], sep="; ", file=sys.stderr)
            if variant is scan:
                tiles.append(tile := draw_fluoroscopy(scan, plan, TILE_PIXELS))
                ImageDraw.Draw(tile).text((2, 14), case.name[:15], "blue")

    row_count = -(-len(tiles) // COLUMN_COUNT)
    sheet = Image.new("RGB", (COLUMN_COUNT * TILE_PIXELS, row_count * TILE_PIXELS))
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMN_COUNT)
        sheet.paste(tile, (column * TILE_PIXELS, row * TILE_PIXELS))
    sheet.save(picture_path)
    for name, count in sorted(counts.items()):
        print(f"{name}: {count}")
    for name, values in seconds.items():
        print(f"{name}: median {np.median(values):.2f} s, at most {max(values):.2f} s of CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
