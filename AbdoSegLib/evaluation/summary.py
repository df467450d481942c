"""The tables and box plots of an evaluation."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from AbdoSegLib.anatomy import Structure
from AbdoSegLib.evaluation.evaluator import Score
from AbdoSegLib.evaluation.metrics import SegmentationMetrics
from AbdoSegLib.evaluation.significance import run_sign_test
from AbdoSegLib.storage.tables import write_table

SCORES, SUMMARY, COMPARISON, PLOTS = FILES = (
    "scores.csv",
    "summary.csv",
    "comparison.csv",
    "plots.png",
)
METRICS = [field.name for field in fields(SegmentationMetrics)]
METRIC_TITLES = ("Dice", "Mean boundary distance, mm", "95% Hausdorff distance, mm", "Surface Dice")
FALSE_DISCOVERY_RATE = 0.05
Row = dict[str, Any]


class Summary:
    """`scores` has the same cases, in the same order, for each method.

    `folds` has each subject's fold, if there was a cross-validation. `training_cases` has the
    names of the cases that each method was trained on.
    """

    def __init__(
        self,
        scores: Mapping[str, list[Score]],
        folds: Mapping[str, int],
        training_cases: Mapping[str, set[str]],
    ) -> None:
        self.scores, self.folds, self.training_cases = scores, folds, training_cases
        first = next(iter(scores.values()))
        self.structures = list(dict.fromkeys(score.structure for score in first if score.metrics))

    def _get_scores(self, method: str, structure: Structure) -> list[Score]:
        return [
            score for score in self.scores[method] if score.structure == structure and score.metrics
        ]

    def get_values(self, method: str, structure: Structure, metric: str) -> list[float]:
        return [getattr(score.metrics, metric) for score in self._get_scores(method, structure)]

    def write(self, output_directory: Path) -> None:
        tables = {SCORES: self._iterate_score_rows(), SUMMARY: self._iterate_summary_rows()}
        if len(self.scores) > 1:
            tables[COMPARISON] = iter(self.compare_methods())
        for name, rows in tables.items():
            write_table(
                output_directory / name,
                ({k: _format_value(v) for k, v in row.items()} for row in rows),
            )
        self._create_figure().savefig(output_directory / PLOTS, dpi=100)

    def _iterate_score_rows(self) -> Iterator[Row]:
        for method, scores in self.scores.items():
            for score in scores:
                is_missed = score.metrics and not score.prediction_ml
                yield {
                    "method": method,
                    "case": score.case.name,
                    "subject": score.case.subject,
                    "fold": self.folds.get(score.case.subject),
                    "trained_on": score.case.name in self.training_cases[method],
                    "structure": score.structure.name,
                    **(asdict(score.metrics) if score.metrics else dict.fromkeys(METRICS)),
                    "reference_ml": score.reference_ml,
                    "result_ml": score.prediction_ml,
                    "note": score.refusal
                    or ("missed" if is_missed else "" if score.metrics else "absent"),
                }

    def _iterate_summary_rows(self) -> Iterator[Row]:
        for method in self.scores:
            for structure in self.structures:
                dice = self.get_values(method, structure, "dice")
                row = {"method": method, "structure": structure.name, "scans": len(dice)}
                yield (
                    row
                    | {"mean_dice": np.mean(dice)}
                    | {
                        f"median_{name}": np.median(self.get_values(method, structure, name))
                        for name in METRICS
                    }
                )

    def compare_methods(self) -> list[Row]:
        """Run sign tests, clustered by fold (a shared model) or else by subject."""
        rows: list[Row] = []
        for first, second in combinations(self.scores, 2):
            for structure in self.structures:
                subjects = [score.case.subject for score in self._get_scores(first, structure)]
                clusters = [self.folds.get(subject, subject) for subject in subjects]
                for metric in METRICS:
                    first_values, second_values = (
                        np.array(self.get_values(m, structure, metric)) for m in (first, second)
                    )
                    signs = (
                        (first_values > second_values) * 1 - (first_values < second_values)
                    ) * (1 if "dice" in metric else -1)
                    rows.append(
                        {
                            "first": first,
                            "second": second,
                            "structure": structure.name,
                            "metric": metric,
                            "first_better": int((signs > 0).sum()),
                            "second_better": int((signs < 0).sum()),
                            "p": run_sign_test(signs.tolist(), clusters),
                        }
                    )
        adjusted = stats.false_discovery_control([row["p"] for row in rows]).tolist()
        return [
            row | {"adjusted_p": p_value, "significant": p_value < FALSE_DISCOVERY_RATE}
            for row, p_value in zip(rows, adjusted, strict=True)
        ]

    def _create_figure(self) -> Figure:
        width = 0.8 / len(self.scores)
        figure = Figure((max(6, 0.85 * len(self.structures)), 10), layout="constrained")
        for metric, title, panel in zip(
            METRICS, METRIC_TITLES, figure.subplots(len(METRICS), sharex=True), strict=True
        ):
            handles = []
            for index, method in enumerate(self.scores):
                groups = [
                    np.array(self.get_values(method, item, metric)) for item in self.structures
                ]
                artists = panel.boxplot(
                    [item[np.isfinite(item)] for item in groups],
                    positions=np.arange(len(groups)) - 0.4 + width * (index + 0.5),
                    widths=0.85 * width,
                    patch_artist=True,
                    manage_ticks=False,
                    boxprops={"facecolor": f"C{index}", "alpha": 0.7},
                    medianprops={"color": "black"},
                    flierprops={"markersize": 3},
                )
                handles.append(artists["boxes"][0])
            panel.set_title(title)
            panel.set_ylim(bottom=0)
            panel.grid(axis="y", alpha=0.3)
        titles = [item.display_name for item in self.structures]
        panel.set_xticks(range(len(titles)), titles, rotation=35, ha="right", parse_math=False)
        legend = figure.legend(handles, list(self.scores), loc="outside upper center", ncols=3)
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure


def _format_value(value: Any) -> Any:
    """Round a float. An infinite distance, as a missed organ has, becomes an empty cell."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.5g}") if np.isfinite(value) else None
