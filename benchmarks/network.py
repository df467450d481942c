"""The two engines' speed and agreement on the CPU: `python benchmarks/network.py DATA [MODEL]`."""

import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.methods.localization import AbdomenLocalizer
from AbdoSegLib.methods.neural.inference import Predictor
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.networks.model_file import StoredModel, read_model
from AbdoSegLib.networks.onnx_engine import OnnxEngine
from AbdoSegLib.networks.torch_engine import TorchEngine

IMAGE_SHAPE = (112, 144, 192)
MATRIX_SIZE = 2048
REPEAT_COUNT = 5


def measure_seconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=REPEAT_COUNT))


def print_speed(model: StoredModel) -> None:
    image = np.random.default_rng(0).standard_normal(IMAGE_SHAPE, np.float32)
    onnx_engine, torch_engine = OnnxEngine(model), TorchEngine(model, "cpu", 0)
    with FlopCounterMode(display=False) as counter:
        torch_engine.compute_logits(image)
    matrix = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    seconds_per_operation = measure_seconds(lambda: matrix @ matrix) / (2 * MATRIX_SIZE**3)
    print(f"ONNX Runtime: {measure_seconds(lambda: onnx_engine.compute_logits(image)):.2f} s")
    print(f"torch: {measure_seconds(lambda: torch_engine.compute_logits(image)):.2f} s")
    print(f"At the matrix-multiply peak: {counter.get_total_flops() * seconds_per_operation:.2f} s")


def print_agreement(model: StoredModel, dataset_directory: Path) -> None:
    # Without its graph, a model runs in torch.
    predictors = [Predictor(model, "cpu"), Predictor(replace(model, graph=None), "cpu")]
    for case in list_cases(dataset_directory, "validation"):
        scan = case.read()[0]
        region = AbdomenLocalizer(scan).find_crop()
        actual, expected = (item.predict(scan, region).labels.array for item in predictors)
        lowest = min(compute_dice_scores(actual, expected, model.structures).values())
        print(f"{case.name}: lowest Dice between the engines {lowest:.5f}", flush=True)


if __name__ == "__main__":
    stored_model = read_model(Path(sys.argv[2]) if sys.argv[2:] else DEFAULT_MODEL_PATH)
    print_speed(stored_model)
    print_agreement(stored_model, Path(sys.argv[1]))
