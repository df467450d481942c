"""The portal and splenic veins from five strokes: `python benchmarks/veins.py DATA PICTURE`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from AbdoSegLib.anatomy import AORTA, LIVER, OTHER_ARTERY, PANCREAS, PORTAL_VEIN, SPLEEN
from AbdoSegLib.correction.corrector import Corrector
from AbdoSegLib.correction.strokes import Stroke, rasterize_brush
from AbdoSegLib.export.reports.rendering import Actor, render_scene
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.pipeline import segment
from AbdoSegLib.surfaces.extraction import build_meshes

CASE = "pancreasct_0002_portal"
# Each is an axial slice, and the rows and columns that the stroke passes through.
STROKES = {
    "Confluence": (46, [(78, 132), (75, 142), (82, 152)]),
    "Into the liver": (55, [(80, 100), (81, 125)]),
    "Splenic vein": (53, [(88, 153), (93, 153)]),
    "Behind the pancreas": (60, [(95, 153), (105, 161), (110, 168)]),
    "Toward the spleen": (56, [(111, 176), (107, 188), (99, 197)]),
}
OPACITIES = {PORTAL_VEIN: 1, PANCREAS: 0.25, LIVER: 0.1, SPLEEN: 0.2, AORTA: 0.2}


def main(dataset_directory: Path, image_path: Path) -> None:
    scan = read_scan(dataset_directory / "ct" / f"{CASE}_ct.nii.gz")
    labels = segment(scan).labels
    # The strokes draw the veins from nothing.
    labels.array[np.isin(labels.array, (PORTAL_VEIN.id, OTHER_ARTERY.id))] = 0
    corrector = Corrector(scan, labels.array)
    for slice_index, points in STROKES.values():
        path = scan.grid.to_ras([(slice_index, *point) for point in points])
        corrector.draw(Stroke(PORTAL_VEIN.id, rasterize_brush(scan.grid, path, np.eye(3)[2], 1.5)))
    is_vein = labels.array == PORTAL_VEIN.id
    print(f"{is_vein.sum() * scan.grid.voxel_ml:.0f} ml")

    figure, panels = plt.subplots(2, 3, figsize=(12, 6.4), layout="constrained")
    color = np.divide(PORTAL_VEIN.color, 255)
    for panel, (title, (slice_index, points)) in zip(panels.flat, STROKES.items(), strict=False):
        panel.imshow(scan.array[slice_index], "gray", vmin=-60, vmax=280, interpolation="bilinear")
        panel.contour(is_vein[slice_index], [0.5], colors=[color], linewidths=1.2)
        panel.plot(*np.transpose(points)[::-1], color="orange", linewidth=2)
        panel.set(xlim=(80, 215), ylim=(140, 40), title=title)
    meshes = build_meshes(labels)
    actors = [Actor(meshes[s.id], s.color, opacity) for s, opacity in OPACITIES.items()]
    panels.flat[-1].imshow(render_scene(actors, 700, (255, 255, 255))[90:610])
    panels.flat[-1].set(title="From the front")
    for panel in panels.flat:
        panel.set_axis_off()
    figure.savefig(image_path, dpi=90)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
