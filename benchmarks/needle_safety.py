"""Needle paths against complete labels: `python benchmarks/needle_safety.py DATA PICTURE [SPLIT]`.

It plans to the head, body and tail of the pancreas, with labels withheld, with a stretch of vein
relabelled, and on the result of `segment`. DATA has `ct/`, `labels/` and `references/`. PICTURE
shows the reference labels in the plane of each path offered on the result of `segment`.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from AbdoSegLib.anatomy import KNOWN_STRUCTURES, OTHER_ARTERY, PORTAL_VEIN
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.imaging.outlines import find_outlines
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.navigation.needles import MAX_PATH_COUNT, NeedlePath
from AbdoSegLib.navigation.plan import Request, make_plan, plan_needles
from AbdoSegLib.navigation.route import normalize_vectors
from AbdoSegLib.pipeline import segment
from AbdoSegLib.segmentation import Segmentation
from Testing.navigation import scoring

TILE_PIXELS, TILE_MM = 160, 90
SEGMENTED = "result of `segment`"
# The label values of `references/*_vessels.nii.gz`, and ours.
EXTERNAL_VESSELS = {2: PORTAL_VEIN.id, 3: OTHER_ARTERY.id}


def draw_path(scan: Volume, labels: Volume, path: NeedlePath, caption: str) -> Image.Image:
    along = normalize_vectors(path.target_ras - path.entry_ras)
    across = normalize_vectors(np.cross(along, [0.01, 0, 1]))
    offsets_mm = np.linspace(-TILE_MM / 2, TILE_MM / 2, TILE_PIXELS)
    center_ras = (path.entry_ras + path.target_ras) / 2
    points_ras = center_ras + offsets_mm[:, None, None] * along + offsets_mm[:, None] * across
    indices = np.moveaxis(scan.grid.to_index(points_ras), -1, 0)
    intensities = ndimage.map_coordinates(scan.array, indices, order=1, cval=-1000)
    gray = np.interp(intensities, scoring.CLIP_RANGE_HU, (0, 255)).astype(np.uint8)
    pixels, label_map = (
        np.repeat(gray[..., None], 3, axis=2),
        find_outlines(labels.sample_nearest(points_ras)),
    )
    for structure in KNOWN_STRUCTURES:
        pixels[label_map == structure.id] = structure.color
    tile = Image.fromarray(pixels)
    middle, half_length = TILE_PIXELS / 2, path.length_mm * TILE_PIXELS / TILE_MM / 2
    draw = ImageDraw.Draw(tile)
    draw.line((middle, middle - half_length, middle, middle + half_length), "lime")
    draw.text((2, 1), caption, "white", stroke_width=1, stroke_fill="black")
    return tile


def load_references(data_directory: Path, name: str, labels: Volume) -> dict[str, Volume]:
    """Return the complete labels, and variants of them, by a suffix for the table's rows."""
    references = {"": labels, ", vein widened": scoring.widen_vein(labels)}
    if (path := data_directory / "references" / f"{name}_vessels.nii.gz").exists():
        lookup_table = np.zeros(256, np.uint8)
        lookup_table[list(EXTERNAL_VESSELS)] = list(EXTERNAL_VESSELS.values())
        vessels = labels.with_array(lookup_table[read_labels(path).array])
        references[", PANORAMA's vessels"] = vessels
    return references


def main(data_directory: Path, picture_path: Path, split: str = "validation") -> None:
    cases = list_cases(data_directory, split)
    scores: dict[str, scoring.Scores] = defaultdict(scoring.Scores)
    row_count = len(cases) * len(scoring.TARGET_FRACTIONS)
    sheet = Image.new("RGB", (MAX_PATH_COUNT * TILE_PIXELS, row_count * TILE_PIXELS))
    row = 0
    for case in cases:
        full_scan = read_scan(case.scan_path)
        clipped_scan = full_scan.with_array(full_scan.array.clip(*scoring.CLIP_RANGE_HU))
        labels = read_labels(data_directory / "labels" / f"{case.name}_labels.nii.gz")
        references = {
            suffix: scoring.ReferenceObstacles(reference_labels)
            for suffix, reference_labels in load_references(
                data_directory, case.name, labels
            ).items()
        }
        complete = Segmentation(scoring.degrade_labels(labels, "all labels"), KNOWN_STRUCTURES)
        predicted = segment(clipped_scan).segmentation
        route, predicted_route = (make_plan(full_scan, s).route for s in (complete, predicted))
        for part, target_ras in scoring.find_targets(labels).items():
            request = Request(target_ras)
            for condition in (*scoring.CONDITIONS, SEGMENTED):
                inputs = predicted, predicted_route
                if condition != SEGMENTED:
                    degraded = scoring.degrade_labels(labels, condition, target_ras)
                    inputs = Segmentation(degraded, KNOWN_STRUCTURES), route
                for scan in (full_scan, clipped_scan):
                    ranking, _ = plan_needles(scan, *inputs, request)
                    for suffix, reference in references.items():
                        scores[condition + suffix].add_paths(ranking.paths, reference)
                if not ranking.paths:
                    print(case.name, part, condition, ranking.reason, sep="; ", file=sys.stderr)
            for column, path in enumerate(ranking.paths):
                clearance_mm = references[""].measure_path(path)[1]
                caption = f"{case.name[:15]} {part}\n{path.clearance_mm} ({clearance_mm:.0f}) mm"
                tile = draw_path(full_scan, labels, path, caption)
                sheet.paste(tile, (column * TILE_PIXELS, row * TILE_PIXELS))
            row += 1
    sheet.save(picture_path)
    print("| Input | Targets with a site | Paths | Enter an obstacle | Overstated | Median error |")
    print("|---|---|---|---|---|---|")
    for name, entry in scores.items():
        print(f"| {name} | {entry.format_cells()} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
