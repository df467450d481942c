import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from AbdoSegLib.cli.main import main
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.methods.neural.inference import Predictor
from AbdoSegLib.networks.layers import DenseStackConfig
from AbdoSegLib.networks.model import Preprocessing, load_model
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.networks.onnx_engine import OnnxEngine
from AbdoSegLib.training.presets import COMPACT, Stage
from AbdoSegLib.training.run import train_model
from Testing.released import LABELS_PATH, RELEASED_DIRECTORY, RELEASES, SCAN_PATH

IMAGE = np.sin(np.arange(8 * 8 * 16, dtype=np.float32)).reshape(8, 8, 16)
pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_a_model_gives_the_logits_that_its_release_gave(release):
    model = load_model(RELEASED_DIRECTORY / release / "run" / "model.npz")
    assert model.name == "compact-2"
    assert model.preprocessing == Preprocessing((-125, 275), spacing_mm=(2.4, 1.8, 1.8))
    assert [structure.id for structure in model.structures] == list(range(1, 14))
    assert model.structures[6].name == "pancreas"
    assert model.network.architecture.stacks[2] == DenseStackConfig(4, 4, (2,), 4, 0.75)
    with torch.no_grad():
        actual = model.network(torch.from_numpy(IMAGE)[None, None])[0].numpy()
    expected = np.load(RELEASED_DIRECTORY / release / "logits.npy")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_model_needs_torch_only_until_it_is_migrated(release, tmp_path, monkeypatch):
    path = RELEASED_DIRECTORY / release / "run" / "model.npz"
    assert Predictor(read_model(path), "cpu").provenance.model == "compact-2"
    assert main(["migrate", str(path), "-o", str(tmp_path / "new.npz")]) == 0
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="abdoseg migrate"):
        Predictor(read_model(path))
    actual = OnnxEngine(read_model(tmp_path / "new.npz")).compute_logits(IMAGE)
    expected = np.load(RELEASED_DIRECTORY / release / "logits.npy")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_checkpoint_resumes(release, tmp_path, request):
    optimizer_steps = []
    hook = register_optimizer_step_post_hook(lambda *_: optimizer_steps.append(None))
    request.addfinalizer(hook.remove)
    run_directory = shutil.copytree(RELEASED_DIRECTORY / release / "run", tmp_path / "run")
    (dataset_directory := tmp_path / "data").mkdir()
    for path in (SCAN_PATH, LABELS_PATH):
        shutil.copy(path, dataset_directory)
    model = load_model(run_directory / "model.npz")
    preset = replace(
        COMPACT,
        architecture=model.network.architecture,
        preprocessing=model.preprocessing,
        structures=model.structures,
        steps=4,
        stages=(Stage(1, 1, (16, 16, 24)),),
    )
    train_model(list_cases(dataset_directory, "train"), run_directory, preset)
    assert load_model(run_directory / "model.npz").name == "compact-4"
    assert len(optimizer_steps) == 2 * len(preset.optimizers(model.network, 1))
    optimizer_state = torch.load(run_directory / "checkpoint.pt")["states"][-1]["state"]
    assert {int(state["step"]) for state in optimizer_state.values()} == {4}
