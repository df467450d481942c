import json

import numpy as np
import pytest
import torch

from AbdoSegLib.anatomy import ORGANS, OTHER_ARTERY, PORTAL_VEIN
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.methods.neural.inference import Predictor
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.networks import devices
from AbdoSegLib.networks.densevnet import DenseVNet
from AbdoSegLib.networks.model_file import read_model

REGION = RegionOfInterest(np.zeros(3), np.full(3, 130.0))


@pytest.fixture(scope="module")
def model():
    return read_model(DEFAULT_MODEL_PATH)


def test_the_shipped_model_has_the_current_structure_table(model):
    assert model.structures == (*ORGANS, PORTAL_VEIN, OTHER_ARTERY)


def test_monte_carlo_is_repeatable_and_close_to_the_single_pass(model, sample_scan):
    single, again, sampled, resampled = (
        Predictor(model, "cpu", samples).predict(sample_scan, REGION).labels.array
        for samples in (0, 0, 3, 3)
    )
    assert np.array_equal(single, again)
    assert np.array_equal(sampled, resampled)
    assert 0 < (single != sampled).mean() < 0.02


@pytest.fixture
def cuda_gpu(monkeypatch):
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def run_out_of_memory(network, device):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory\nmore detail")


def corrupt_weights(network, device):
    network.stem.kernel.neg_()
    return network


@pytest.mark.usefixtures("cuda_gpu")
@pytest.mark.parametrize(
    ("move_to_gpu", "cause"),
    [
        (run_out_of_memory, "CUDA out of memory"),
        (corrupt_weights, "its output differs from the CPU's"),
    ],
)
def test_a_failing_gpu_falls_back_to_the_cpu_and_says_so(
    model, sample_scan, monkeypatch, move_to_gpu, cause
):
    expected = Predictor(model, "cpu").predict(sample_scan, REGION)
    predictor = Predictor(model)
    monkeypatch.setattr(DenseVNet, "to", move_to_gpu)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
    result = predictor.predict(sample_scan, REGION)
    assert predictor.device == "cpu"
    assert predictor.warnings == [f"The cuda device failed, so the CPU was used ({cause})."]
    assert np.array_equal(result.labels.array, expected.labels.array)


@pytest.mark.usefixtures("cuda_gpu")
def test_auto_chooses_cuda_but_never_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.choose_device("auto") == "cuda"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device("auto") == "cpu"
    assert devices.choose_device("mps") == "mps"


@pytest.mark.parametrize("size", [0, 100, 1_000_000])
def test_a_damaged_model_is_refused_by_name(tmp_path, size):
    (tmp_path / "mine.npz").write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:size])
    with pytest.raises(InputError, match=r"mine\.npz is missing or damaged"):
        read_model(tmp_path / "mine.npz")


def test_a_newer_model_is_refused(tmp_path):
    np.savez(tmp_path / "new.npz", description=json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="newer AbdoSeg"):
        read_model(tmp_path / "new.npz")


def test_a_structure_name_cannot_be_a_path(tmp_path):
    arrays = dict(np.load(DEFAULT_MODEL_PATH))
    arrays["description"] = arrays["description"].item().replace('"liver"', '"../liver"')
    np.savez(tmp_path / "odd.npz", **arrays)
    with pytest.raises(InputError, match="damaged"):
        read_model(tmp_path / "odd.npz")
