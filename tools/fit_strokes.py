"""Fit the stroke classifier: `python tools/fit_strokes.py DATA MODEL...`.

Simulated strokes correct the MODELs' predictions on the training scans, and synthetic errors. Each
round uses the previous round's classifier, so that it trains on the errors that strokes leave.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from AbdoSegLib.anatomy import HARD_ORGANS
from AbdoSegLib.correction.classifier import WEIGHTS_PATH, apply_classifier
from AbdoSegLib.correction.features import extract_auto_context_features, extract_features
from AbdoSegLib.correction.local_graph_cut import compute_stroke_diff
from AbdoSegLib.correction.stroke_context import StrokeContext
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.evaluation.simulated_user import StrokeSimulationConfig, simulate_strokes
from AbdoSegLib.imaging.volume import Array
from stroke_practice import CorrectionSample, corrupt_labels, generate_samples

# The number of recorded strokes at the end of each round.
STROKE_COUNTS = (400, 2500, 22_000)
CORRUPTION_PROBABILITY = 0.2
SAMPLES_PER_STROKE = 350
HIDDEN_WIDTH = 64
EPOCHS = 4
AUTO_CONTEXT_FEATURE_COUNT = 8


@dataclass
class SampleRecorder:
    """Predicts logits with `layers`, and records a weighted sample of features and targets."""

    rng: np.random.Generator
    layers: list[Array] = field(default_factory=list)
    samples: list[Array] = field(default_factory=list)
    reference: Array = field(default_factory=lambda: np.empty(0))
    labels: Array = field(default_factory=lambda: np.empty(0))

    def __call__(self, context: StrokeContext, candidates: Array) -> Array:
        if self.layers:
            logits, features = apply_classifier(self.layers, context, candidates)
        else:
            logits = 2 - context.seed_distance_mm[candidates] / 2
            features = np.vstack(
                [
                    extract_features(context, candidates),
                    extract_auto_context_features(context, candidates, logits),
                ]
            )
        is_inside, should_be_inside = (
            context.is_inside[np.array(list(context.patch.iterate_samples(labels)))]
            for labels in (self.labels, self.reference)
        )
        # The target is the fraction that should join the inside, where it connects to a seed.
        target = (should_be_inside & ~is_inside).sum(axis=0) / np.maximum(
            (~is_inside).sum(axis=0), 1
        )
        components, _ = ndimage.label((target > 0.3) | context.seeds, np.ones((3, 3, 3)))
        target *= np.isin(components, components[context.seeds])
        probability = (
            np.exp(-context.seed_distance_mm[candidates] / 9) + 0.02 + 0.1 * target[candidates]
        )
        probability = np.minimum(probability * SAMPLES_PER_STROKE / probability.sum(), 1)
        kept = self.rng.random(len(probability)) < probability
        weight = np.sqrt(context.patch.grid.voxel_ml / np.sqrt(target.sum() + 20)) / probability
        self.samples.append(
            np.vstack([features, target[candidates], weight], dtype=np.float32)[:, kept]
        )
        return logits

    def simulate_corrections(self, sample: CorrectionSample) -> None:
        rng, self.reference, self.labels = self.rng, sample.reference, sample.labels.copy()
        sizes = np.bincount(sample.reference.ravel(), minlength=20) * sample.scan.grid.voxel_ml
        candidate_values = [*(item.id for item in HARD_ORGANS), int(rng.integers(1, 14))]
        label_values = [item for item in candidate_values if sizes[item] > 3]
        strokes: list[Stroke] = []
        for label_value in rng.permutation(label_values).tolist():
            probabilities = sample.probabilities if rng.random() < 0.5 else {}
            if rng.random() < CORRUPTION_PROBABILITY:
                corrupt_labels(rng, sample.scan.with_array(self.labels), label_value)
                probabilities = {}
            for _ in range(rng.integers(3, 6)):
                axis = int(rng.choice(3, p=(0.7, 0.15, 0.15)))
                config = StrokeSimulationConfig(
                    axis, rng.uniform(0.5, 1), rng.choice([0, 0, 2.0]), rng.random() < 0.4
                )
                for stroke in simulate_strokes(
                    sample.scan.with_array(self.labels), self.reference, label_value, config
                ):
                    change = compute_stroke_diff(
                        sample.scan, self.labels, stroke, strokes, probabilities, self
                    )
                    change.apply(self.labels)
                    strokes.append(stroke)


def fit_mlp(samples: Array) -> list[Array]:
    torch.manual_seed(0)
    features, targets, weights = torch.from_numpy(samples.T).split([len(samples) - 2, 1, 1], dim=1)
    mean, deviation = features.mean(dim=0), features.std(dim=0) + 1e-3
    features = (features - mean) / deviation
    sizes = (len(mean), HIDDEN_WIDTH, HIDDEN_WIDTH, 1)
    linears = list(map(torch.nn.Linear, sizes, sizes[1:]))
    relu = torch.nn.ReLU()
    network = torch.nn.Sequential(linears[0], relu, linears[1], relu, linears[2])
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(features)).split(2048)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        # Input noise prevents memorizing single strokes.
        noisy = features[rows] + 0.1 * torch.randn(len(rows), len(mean))
        torch.nn.functional.binary_cross_entropy_with_logits(
            network(noisy), targets[rows], weights[rows] / weights[rows].mean()
        ).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        linears[0].weight.div_(deviation)
        linears[0].bias.sub_(linears[0].weight @ mean)
        return [torch.column_stack([layer.weight, layer.bias]).numpy() for layer in linears]


def fit_both_stages(samples: list[Array]) -> list[Array]:
    rows = np.hstack(samples)
    return fit_mlp(np.delete(rows, np.s_[-2 - AUTO_CONTEXT_FEATURE_COUNT : -2], axis=0)) + fit_mlp(
        rows
    )


def main(dataset_directory: Path, *models: Path) -> None:
    recorder = SampleRecorder(np.random.default_rng(0))
    samples = generate_samples(recorder.rng, dataset_directory, models)
    for stroke_count in STROKE_COUNTS:
        is_bootstrap = not recorder.layers
        while len(recorder.samples) < stroke_count:
            recorder.simulate_corrections(next(samples))
        recorder.layers = fit_both_stages(recorder.samples)
        np.savez(WEIGHTS_PATH, *recorder.layers)
        print(f"Fitted to {len(recorder.samples)} strokes", flush=True)
        if is_bootstrap:
            recorder.samples.clear()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
