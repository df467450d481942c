"""The whole workflow on a real scan, with the mouse: timings, and screenshots for the guide.

python -m Testing.host.walkthrough CT LABELS OUTPUT_DIRECTORY

LABELS is the reference that tells the scripted user where to draw.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt

from AbdoSegLib import anatomy
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.evaluation.simulated_user import StrokeSimulationConfig, simulate_strokes
from AbdoSegLib.imaging.reading import read_labels, read_scan
from Testing.host.application import Application
from Testing.host.pythonqt import faults


class Walkthrough:
    def __init__(self, app, scan, reference, output_directory):
        self.app, self.scan, self.reference, self.output_directory = (
            app,
            scan,
            reference,
            output_directory,
        )
        self.timings = {}

    def measure_step(self, name, action, is_done=None):
        """Record the time to the result, and the most main-thread CPU time between two polls."""
        start, ticks = time.perf_counter(), [self.app.get_module_cpu_time()]
        action()

        def has_ended():
            ticks.append(self.app.get_module_cpu_time())
            return is_done() if is_done else self.app.controller.is_up_to_date

        self.app.wait_until(has_ended)
        self.timings.setdefault(name, []).append(
            (time.perf_counter() - start, np.diff(ticks).max())
        )
        return self.app.wait_until_idle()

    def save_screenshot(self, name):
        self.app.save_screenshot(self.output_directory / f"{name}.png")

    def run(self):
        self.segment()
        self.correct()
        self.plan()
        self.export()

    def segment(self):
        from AbdoSegScene.volumes import add_volume

        app = self.app
        add_volume(self.scan, "CT")
        app.wait_until_idle()
        self.measure_step("Find abdomen", lambda: app.click("findButton"))
        self.save_screenshot("crop")
        assert self.measure_step("Segment", lambda: app.click("segmentButton")).startswith("Done")

    def correct(self):
        from AbdoSegScene.views import jump_to

        app, segmentation_controller = self.app, self.app.controller.session.segmentation_controller

        def compute_pancreas_dice():
            return compute_dice_scores(
                segmentation_controller.labels.array, self.reference, (anatomy.PANCREAS,)
            )[anatomy.PANCREAS]

        before = compute_pancreas_dice()
        app.select_item("structureChoice", "Pancreas")
        for _ in range(5):
            strokes = simulate_strokes(
                segmentation_controller.labels,
                self.reference,
                anatomy.PANCREAS.id,
                StrokeSimulationConfig(),
            )
            stroke = max(strokes, key=lambda candidate: len(candidate.voxels))
            points = self.scan.grid.to_ras(order_voxels(stroke.voxels))
            jump_to(points[0])
            app.press_key(Qt.Key_Escape)
            app.press_key(Qt.Key_A if stroke.label == anatomy.PANCREAS.id else Qt.Key_X)
            app.views["Red"].drag(*points[:-1], release=False)
            self.measure_step(
                "Stroke to surface",
                lambda points=points: app.views["Red"].release(points[-1]),
                lambda: segmentation_controller.is_up_to_date,
            )
        assert compute_pancreas_dice() > before
        self.save_screenshot("review")

    def plan(self):
        app, labels = self.app, self.app.controller.session.segmentation_controller.labels
        self.measure_step(
            "Route",
            lambda: app.click("toPlanButton"),
            lambda: app.controller.session.plan_controller.plan,
        )
        plan_controller = app.controller.session.plan_controller
        # A point well inside the pancreas's head, which is its right end.
        points = labels.grid.to_ras(np.argwhere(labels.array == anatomy.PANCREAS.id))
        head = np.median(points[points[:, 0] > np.percentile(points[:, 0], 70)], axis=0)
        from AbdoSegScene.views import jump_to

        jump_to(head)
        app.click("targetButton")
        self.measure_step(
            "Target to sites",
            lambda: app.views["Red"].drag(head),
            lambda: plan_controller.plan.ranking.paths,
        )
        self.save_screenshot("plan")
        slider = app.find_widget("routeSlider")
        for index in range(0, slider.maximum(), 10):
            start = time.thread_time()
            slider.setValue(index)
            app.module_widget.panel.plan.views.refresh()
            self.timings.setdefault("Scope's views", []).append((time.thread_time() - start,) * 2)

    def export(self):
        app = self.app
        app.click("toExportButton")
        app.find_widget("caseLabel").setText("Example case")
        app.find_widget("exportDirectory").setText(str(self.output_directory))
        assert self.measure_step("Export", lambda: app.click("exportButton")).startswith("Exported")
        self.save_screenshot("export")


def order_voxels(voxels):
    """Order the voxels from one end of the line to the other."""
    remaining = voxels.tolist()
    line = [remaining.pop(np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmax())]
    while remaining:
        line.append(
            remaining.pop(np.linalg.norm(np.subtract(remaining, line[-1]), axis=1).argmin())
        )
    return np.array([line[0], *line])


def main(scan_path, labels_path, output_directory, temporary_directory):
    app = Application(temporary_directory)
    app.open_module()
    Path(output_directory).mkdir(exist_ok=True)
    walkthrough = Walkthrough(
        app, read_scan(scan_path), read_labels(labels_path).array, Path(output_directory).resolve()
    )
    try:
        walkthrough.run()
    finally:
        app.close_module()
        if faults:
            raise faults[0]
    print("| Step | Median, s | Longest freeze, s |\n|---|---|---|")
    for name, times in walkthrough.timings.items():
        print(f"| {name} | {np.median(times, axis=0)[0]:.2f} | {np.max(times, axis=0)[1]:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(*sys.argv[1:], Path(temporary))
