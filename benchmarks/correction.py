"""Five strokes an organ, on unseen subjects: `python benchmarks/correction.py DATA PLOT`."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from AbdoSegLib.anatomy import HARD_ORGANS, Structure
from AbdoSegLib.correction.corrector import Corrector, correct
from AbdoSegLib.correction.strokes import BACKGROUND_STROKE_LABEL, Stroke
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.evaluation.simulated_user import StrokeSimulationConfig, simulate_strokes
from AbdoSegLib.imaging.volume import Array, Volume, compute_bounding_box
from AbdoSegLib.pipeline import segment
from AbdoSegLib.pipeline.result import SegmentationResult
from AbdoSegLib.surfaces.extraction import Surfaces
from grow_cut import GrowCut
from scanner import resample_labels, resample_to_scanner_grid

STROKE_COUNT = 5
UNSEEDED_MARGINS_MM = (2, 4, 8)
SEQUENTIAL, SIMULTANEOUS, PAINTED = "AbdoSeg", "AbdoSeg, all at once", "Painting alone"


class Trial:
    """`dice[method][organ]` has a row for each scan, from no stroke to the last."""

    def __init__(self) -> None:
        self.dice: dict[str, dict[Structure, list[list[float]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def _measure(self, name: str, action: Callable[[], object]) -> None:
        start = time.perf_counter()
        action()
        self.seconds[name].append(time.perf_counter() - start)

    def run(self, scan: Volume, reference: Array, unseeded_margins_mm: tuple[int, ...]) -> None:
        result = segment(scan)
        for organ in HARD_ORGANS:
            if (reference == organ.id).any():
                self._correct_organ(scan, reference, result, organ, unseeded_margins_mm)

    def _correct_organ(
        self,
        scan: Volume,
        reference: Array,
        result: SegmentationResult,
        organ: Structure,
        unseeded_margins_mm: tuple[int, ...],
    ) -> None:
        initial = result.labels.array
        box = compute_bounding_box((initial > 0) | (reference > 0))
        assert box is not None
        corrector = Corrector(scan, initial.copy(), result.probabilities)
        surfaces = Surfaces(result.labels)
        cuts = {
            f"Grow-cut, {mm} mm": GrowCut(scan, initial, reference, organ.id, mm)
            for mm in unseeded_margins_mm
        }
        painted, stroke_image = initial.copy(), np.zeros_like(initial)
        results = {SEQUENTIAL: corrector.labels, PAINTED: painted} | {
            n: c.labels for n, c in cuts.items()
        }

        def score_labels(labels: Array) -> float:
            return compute_dice_scores(labels[box], reference[box], (organ,))[organ]

        rows = {name: [score_labels(initial)] for name in (*results, SIMULTANEOUS)}
        for stroke_index in range(STROKE_COUNT):
            strokes = simulate_strokes(
                scan.with_array(corrector.labels), reference, organ.id, StrokeSimulationConfig()
            )
            self._draw_strokes(corrector, surfaces, strokes)
            for name, cut in cuts.items():
                self._measure(
                    f"{name}, {'later' if stroke_index else 'first'}", partial(cut.draw, strokes)
                )
            for stroke in strokes:
                painted[tuple(stroke.voxels.T)] = stroke.label
                stroke_image[tuple(stroke.voxels.T)] = stroke.label or BACKGROUND_STROKE_LABEL
            for name, labels in results.items():
                rows[name].append(score_labels(labels))
        rows[SIMULTANEOUS].append(
            score_labels(
                correct(scan, result.segmentation, scan.with_array(stroke_image)).labels.array
            )
        )
        for name, row in rows.items():
            self.dice[name][organ].append(row)

    def _draw_strokes(
        self, corrector: Corrector, surfaces: Surfaces, strokes: list[Stroke]
    ) -> None:
        for stroke in strokes:
            self._measure("AbdoSeg, to labels", partial(corrector.draw, stroke))
            change = corrector.steps[-1].change
            update = surfaces.iterate_update(corrector.labels, change.box, change.label_values)
            self._measure("AbdoSeg, to surfaces", partial(list, update))
            self.seconds["AbdoSeg, to surfaces"][-1] += self.seconds["AbdoSeg, to labels"][-1]

    def print_accuracy(self) -> None:
        print(
            "| Error removed |",
            " | ".join(o.display_name for o in HARD_ORGANS),
            "| All | Worst change |",
        )
        print("|---" * (len(HARD_ORGANS) + 3) + "|")
        for name, by_organ in self.dice.items():
            groups = [np.array(by_organ[organ]) for organ in HARD_ORGANS]
            groups.append(np.concatenate(groups))
            removed = [1 - (1 - item[:, -1]).sum() / (1 - item[:, 0]).sum() for item in groups]
            worst = (groups[-1][:, -1] - groups[-1][:, 0]).min()
            print(f"| {name} |", " | ".join(f"{item:.0%}" for item in removed), f"| {worst:+.3f} |")

    def print_speed(self) -> None:
        print("| Milliseconds | Median | 95th percentile |\n|---|---|---|")
        for name, times in sorted(self.seconds.items()):
            median, percentile_95 = 1000 * np.percentile(times, (50, 95))
            print(f"| {name} | {median:.0f} | {percentile_95:.0f} |")

    def save_plot(self, path: Path) -> None:
        figure, panels = plt.subplots(1, len(HARD_ORGANS), figsize=(13, 3.3), layout="constrained")
        for organ, panel in zip(HARD_ORGANS, panels, strict=True):
            for name in (item for item in self.dice if item != SIMULTANEOUS):
                width = 2.5 if name == SEQUENTIAL else 1
                panel.plot(
                    np.mean(self.dice[name][organ], axis=0), "o-", label=name, lw=width, ms=3
                )
            panel.set(title=organ.display_name, xlabel="Strokes", xticks=range(STROKE_COUNT + 1))
        panels[0].set(ylabel="Mean Dice")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        figure.savefig(path, dpi=90)


def main(dataset_directory: Path, plot_path: Path) -> None:
    stored, typical, long = Trial(), Trial(), Trial()
    for index, case in enumerate(list_cases(dataset_directory, "validation")):
        scan, reference = case.read()
        stored.run(scan, reference.array, UNSEEDED_MARGINS_MM)
        resampled = resample_to_scanner_grid(scan, 130, 2.5)
        typical.run(
            resampled, resample_labels(resampled, reference).array, UNSEEDED_MARGINS_MM[1:2]
        )
        if index == 0:
            resampled = resample_to_scanner_grid(scan, 600, 0.8)
            long.run(
                resampled, resample_labels(resampled, reference).array, UNSEEDED_MARGINS_MM[1:2]
            )
    for title, trial in {"As stored": stored, "512 x 512 x 130": typical, "x 600": long}.items():
        print(f"\n{title}\n")
        trial.print_accuracy()
        trial.print_speed()
    stored.save_plot(plot_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
