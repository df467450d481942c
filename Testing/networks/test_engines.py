import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from AbdoSegLib.anatomy import PAPER_STRUCTURES
from AbdoSegLib.errors import InputError
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.networks.densevnet import Architecture, DenseVNet
from AbdoSegLib.networks.layers import DenseStackConfig
from AbdoSegLib.networks.model import Preprocessing, TrainedModel, load_model, save_model
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.networks.onnx_engine import OnnxEngine
from AbdoSegLib.networks.torch_engine import TorchEngine

STACKS = (
    DenseStackConfig(9, 16, (1, 3, 9), skip=12),
    DenseStackConfig(8, 24, (2, 1), skip=16),
    DenseStackConfig(16, 32, (1, 9, 1), skip=16, keep_probability=0.5),
)
LINEAR_HEAD = Architecture(5, STACKS, skip_kernel=3, image_branch=True, prior_size=12)
ARCHITECTURES = {
    "linear head": LINEAR_HEAD,
    "merging head": Architecture(4, STACKS, 1, False, None, merge_widths=(8, 12)),
    "not dense": replace(LINEAR_HEAD, stacks=tuple(replace(s, dense=False) for s in STACKS)),
    "one level": replace(LINEAR_HEAD, stacks=STACKS[:1], prior_size=None),
}
SEGMENT_WITHOUT_TORCH = """
import os, sys
sys.modules["torch"] = sys.modules["onnx"] = None
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def refuse_telemetry(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(3)
sys.addaudithook(refuse_telemetry)
from AbdoSegLib.cli.main import main
sys.exit(main(["demo", "-o", sys.argv[1]]))
"""


def create_model(architecture):
    torch.manual_seed(0)
    network = DenseVNet(architecture, len(PAPER_STRUCTURES) + 1)
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    if network.prior is not None:
        network.prior.data.normal_()
    preprocessing = Preprocessing((-125, 275), spacing_mm=(2.0, 1.5, 1.5))
    return TrainedModel("test", network, preprocessing, PAPER_STRUCTURES, {"parent": None})


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_the_exported_graph_computes_what_torch_does_for_any_shape(architecture, tmp_path):
    save_model(create_model(architecture), tmp_path / "model.npz")
    stored = read_model(tmp_path / "model.npz")
    onnx_engine, torch_engine = OnnxEngine(stored), TorchEngine(stored, "cpu", 0)
    for shape in [(8, 8, 8), (24, 16, 40), (104, 24, 8)]:
        image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        expected = torch_engine.compute_logits(image)
        actual = onnx_engine.compute_logits(image)
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_saving_loses_nothing_and_leaves_the_network_training(tmp_path):
    model = create_model(LINEAR_HEAD)
    save_model(model, tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    assert model.network.training
    assert replace(loaded, network=model.network) == model
    assert loaded.network.architecture == LINEAR_HEAD
    torch.testing.assert_close(
        loaded.network.state_dict(), model.network.state_dict(), rtol=0, atol=0
    )


def test_the_shipped_graph_matches_the_weights_and_holds_no_copy_of_them(sample_scan):
    stored = read_model(DEFAULT_MODEL_PATH)
    assert not any(t.raw_data for t in onnx.load_from_string(stored.graph).graph.initializer)
    assert len(stored.graph) < 0.1 * sum(array.nbytes for array in stored.weights.values())
    image = stored.preprocessing.normalize(sample_scan.array[30:78, 24:104, 40:136])
    expected = TorchEngine(stored, "cpu", 0).compute_logits(image)
    np.testing.assert_allclose(OnnxEngine(stored).compute_logits(image), expected, atol=2e-3)


@pytest.mark.parametrize("field", ["graph", "weights"])
def test_a_damaged_graph_is_refused_by_name(field):
    stored = read_model(DEFAULT_MODEL_PATH)
    damaged = {"graph": stored.graph[:999], "weights": {"other": np.zeros(1, np.float32)}}
    with pytest.raises(InputError, match=r"densevnet\.npz is missing or damaged"):
        OnnxEngine(replace(stored, **{field: damaged[field]}))


def test_segmenting_needs_no_torch_and_turns_telemetry_off(tmp_path):
    subprocess.run([sys.executable, "-c", SEGMENT_WITHOUT_TORCH, tmp_path], check=True)
    assert json.loads((tmp_path / "report.json").read_text())["method"] == "densevnet"
