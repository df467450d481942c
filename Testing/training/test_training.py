import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.methods.neural.inference import Predictor
from AbdoSegLib.methods.registry import DEFAULT_MODEL_PATH
from AbdoSegLib.networks.model import Preprocessing, load_model
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.pipeline import Options, segment
from AbdoSegLib.storage.tables import read_table
from AbdoSegLib.training import loop
from AbdoSegLib.training.ablations import ABLATIONS, apply_ablations
from AbdoSegLib.training.batches import BatchDataset
from AbdoSegLib.training.checkpoints import MODEL_FILE
from AbdoSegLib.training.fine_tuning import adapt_preset, compute_weights_hash
from AbdoSegLib.training.presets import COMPACT, PAPER, Stage
from AbdoSegLib.training.run import TrainingOptions, read_training_scans, train_model

TINY = replace(
    COMPACT, steps=6, stages=(Stage(0.6, 2, (16, 16, 24)), Stage(1, 1, (16, 24, 24), True))
)


def train(cases, run_directory, preset, **options):
    train_model(cases, run_directory, preset, TrainingOptions(**options))
    return run_directory / MODEL_FILE


def create_dataset(cases, preset, **options):
    return BatchDataset(read_training_scans(cases, preset, TrainingOptions(**options)), preset, 0)


def write_case(dataset_directory, scan, labels):
    write_volume(scan, dataset_directory / "a_ct.nii.gz")
    write_volume(scan.with_array(labels), dataset_directory / "a_labels.nii.gz")


@pytest.fixture(scope="module")
def data(tmp_path_factory, sample_scan, sample_labels):
    dataset_directory = tmp_path_factory.mktemp("data")
    write_volume(sample_scan, dataset_directory / "average_ct.nii.gz")
    write_volume(sample_labels, dataset_directory / "average_labels.nii.gz")
    return dataset_directory


@pytest.fixture
def cases(data):
    return list_cases(data, "train")


def test_an_interrupted_run_resumes_exactly(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 2)
    straight = load_model(train(cases, tmp_path / "straight", TINY))

    def interrupt(step, loss, dice):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(cases, tmp_path / "broken", TINY, report_progress=interrupt)
    reported = []
    path = train(
        cases, tmp_path / "broken", TINY, report_progress=lambda step, *_: reported.append(step)
    )
    assert reported == [4, 6]
    torch.testing.assert_close(
        load_model(path).network.state_dict(), straight.network.state_dict(), rtol=0, atol=0
    )


def test_another_run_is_not_overwritten(cases, tmp_path):
    before = train(cases, tmp_path, TINY).read_bytes()
    with pytest.raises(InputError, match="seed"):
        train(cases, tmp_path, TINY, seed=1)
    assert (tmp_path / MODEL_FILE).read_bytes() == before


def test_the_papers_recipe_learns_the_liver(cases, tmp_path, sample_scan, sample_labels):
    shape = (32, 32, 32)
    small = replace(
        PAPER,
        steps=60,
        learning_rate=5e-3,
        stages=(Stage(1, 1, shape),),
        preprocessing=Preprocessing(PAPER.preprocessing.window_hu, shape=shape),
    )
    model = read_model(train(cases, tmp_path, small))
    organs = np.argwhere(np.isin(sample_labels.array, range(1, 9)))
    region = (
        RegionOfInterest.from_points(sample_labels.grid.to_ras(organs))
        .pad(15)
        .clip_to_grid(sample_scan.grid)
    )
    labels = Predictor(model, "cpu").predict(sample_scan, region).labels
    reference = sample_labels.array[
        sample_labels.grid.find_enclosing_box(labels.grid.corners_ras())
    ]
    assert compute_dice_scores(labels.array, reference, model.structures)[anatomy.LIVER] > 0.6


def test_patches_are_never_mirrored(cases):
    batches = create_dataset(cases, replace(COMPACT, stages=(Stage(1, 1, (48, 64, 128)),)))
    gaps = []
    for step in range(20):
        labels = batches[step][1][0].numpy()
        right, left = (
            np.argwhere(labels == s.id) for s in (anatomy.KIDNEY_RIGHT, anatomy.KIDNEY_LEFT)
        )
        if len(right) and len(left):
            gaps.append(right[:, 2].mean() - left[:, 2].mean())
    assert len(gaps) > 3
    assert min(gaps) > 0


@pytest.mark.parametrize("preset", ["compact", "thorough"])
def test_the_command_writes_a_model(data, tmp_path, preset):
    command = ["train", str(data), "-o", str(tmp_path), "--steps", "1", "--workers", "0"]
    assert main([*command, "--preset", preset, "--mixed-precision"]) == 0
    assert load_model(tmp_path / MODEL_FILE).structures[:13] == anatomy.ORGANS


def test_a_site_fine_tunes_on_its_own_ids_in_nnunets_layout(tmp_path, sample_scan, sample_labels):
    names = {"background": 0, "Liver": 1, "left kidney": 2, "Stent": 3, "ignore": 4}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": names, "file_ending": ".nrrd"}))
    (tmp_path / "cases.csv").write_text("case,split\na,train\nb,validation\n")
    ids = np.zeros(256, np.uint8)
    ids[[anatomy.LIVER.id, anatomy.KIDNEY_LEFT.id, anatomy.SPLEEN.id]] = 1, 2, 4
    labels = sample_labels.with_array(ids[sample_labels.array])
    for file, volume in {"imagesTr/{}_0000.nrrd": sample_scan, "labelsTr/{}.nrrd": labels}.items():
        (tmp_path / file).parent.mkdir()
        for case in "ab":
            write_volume(volume, tmp_path / file.format(case))
    run = tmp_path / "run"
    assert main(["train", str(tmp_path), "-o", str(run), "--steps", "2", "--fine-tune"]) == 0

    case = segment(sample_scan, Options(model=run / "model.npz"))
    structures = load_model(run / "model.npz").structures[:3]
    scores = compute_dice_scores(case.labels.array, labels.array, structures)
    assert [structure.name for structure in scores] == ["liver", "kidney_left"]
    assert min(scores.values()) > 0.75
    assert anatomy.PANCREAS in case.meshes
    (row,) = read_table(run / "curves.csv", ["dice"])
    assert float(row["dice"]) == pytest.approx(np.mean(list(scores.values())), abs=0.05)
    assert Image.open(run / "curves.png").width > 900


@pytest.mark.parametrize(
    ("unlabelled_names", "fully_labelled", "expected"),
    [
        (None, False, {"liver", "gallbladder"}),
        (None, True, set()),
        ("Liver", False, {"liver"}),
        ("", False, set()),
    ],
)
def test_each_case_says_which_structures_it_leaves_unlabelled(
    tmp_path, sample_scan, sample_labels, unlabelled_names, fully_labelled, expected
):
    is_kept = ~np.isin(sample_labels.array, [anatomy.LIVER.id, anatomy.GALLBLADDER.id])
    write_case(tmp_path, sample_scan, sample_labels.array * is_kept)
    if unlabelled_names is not None:
        (tmp_path / "cases.csv").write_text(f"case,split,unlabelled\na,train,{unlabelled_names}\n")
    dataset = create_dataset(list_cases(tmp_path, "train"), TINY, fully_labelled=fully_labelled)
    background_row = dataset[0][2][0, 0]
    assert {item.name for item in TINY.structures if background_row[item.id]} == expected


def test_a_standard_lesion_is_trained_and_the_other_organs_are_kept(
    tmp_path, sample_scan, sample_labels, capsys
):
    labels = sample_labels.array * (sample_labels.array == anatomy.PANCREAS.id)
    labels[sample_labels.array == anatomy.GALLBLADDER.id] = anatomy.LESION.id
    write_case(tmp_path, sample_scan, labels)
    command = ["train", str(tmp_path), "-o", str(tmp_path / "run"), "--steps", "2", "--fine-tune"]
    assert main([*command, "--workers", "0", "--fully-labelled"]) == 0
    model = load_model(tmp_path / "run" / MODEL_FILE)
    assert {anatomy.LESION, anatomy.LIVER, anatomy.PORTAL_VEIN} <= set(model.structures)
    assert model.lineage["parent"]["name"] == load_model(DEFAULT_MODEL_PATH).name
    assert re.search(
        r"Before +After\npancreas +0\.[6-9].*\nlesion +0\.000", capsys.readouterr().out
    )


def test_retained_structures_are_taught_from_the_parent(tmp_path, sample_scan, sample_labels):
    is_liver = sample_labels.array == anatomy.LIVER.id
    write_case(tmp_path, sample_scan, sample_labels.array * (sample_labels.array == 7))
    options = TrainingOptions(
        retained_names=frozenset({"liver", "spleen"}),
        predict_retained=lambda case, scan: sample_labels.array * is_liver,
        fully_labelled=True,
    )
    (scan,) = read_training_scans(list_cases(tmp_path, "train"), TINY, options)
    np.testing.assert_array_equal(scan.label_map.array == anatomy.LIVER.id, is_liver)
    assert scan.unlabelled == {"spleen"}


@pytest.mark.parametrize(("scores", "best_step"), [((9, 5, 6, 7), 0), ((5, 6, 9, 7), 4)])
def test_the_best_model_is_kept(cases, tmp_path, monkeypatch, scores, best_step):
    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 2)
    parent = load_model(train(cases, tmp_path / "parent", TINY))
    remaining = iter(scores)
    options = TrainingOptions(parent, score_model=lambda _: {"liver": next(remaining) / 10})
    checkpoint = train_model(cases, tmp_path / "run", adapt_preset(TINY, parent), options)
    assert checkpoint.initial_scores == {"liver": scores[0] / 10}
    assert checkpoint.best_scores == {"liver": 0.9}
    model = load_model(tmp_path / "run" / MODEL_FILE)
    assert model.name == f"compact-{best_step}"
    assert (compute_weights_hash(model) == compute_weights_hash(parent)) == (best_step == 0)


def test_a_changed_label_file_does_not_return_the_old_model(tmp_path, sample_scan, sample_labels):
    write_case(tmp_path, sample_scan, sample_labels.array)
    train(list_cases(tmp_path, "train"), tmp_path / "run", TINY)
    write_case(tmp_path, sample_scan, sample_labels.array * (sample_labels.array != 3))
    with pytest.raises(InputError, match="case files"):
        train(list_cases(tmp_path, "train"), tmp_path / "run", TINY)


@pytest.mark.parametrize("feature", ABLATIONS)
def test_each_ablation_trains_and_loads(cases, tmp_path, feature):
    small = replace(PAPER, steps=1, stages=(Stage(1, 2, (16, 16, 16)),))
    preset = apply_ablations(small, feature)
    assert load_model(train(cases, tmp_path, preset)).network.architecture == preset.architecture
    assert (preset.architecture, preset.loss) != (small.architecture, small.loss)


TWO_PROCESSES = """
import os, sys, pathlib, torch
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.training import loop
from Testing.training.test_training import TINY, train
dataset_directory, output_directory = map(pathlib.Path, sys.argv[1:])
run_optimizer_step = loop._run_optimizer_step
def record_step(network, optimizers, loss, learning_rate):
    run_optimizer_step(network, optimizers, loss, learning_rate)
    record = (list(network.parameters()), loss.item())
    torch.save(record, output_directory / f"rank{os.environ['RANK']}.pt")
loop._run_optimizer_step = record_step
train(list_cases(dataset_directory, "train"), output_directory / "run", TINY, thread_count=1)
"""


def test_two_processes_see_other_batches_and_keep_the_same_weights(data, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    subprocess.run([*torchrun, tmp_path / "script.py", data, tmp_path], env=environment, check=True)
    (first, loss), (second, other_loss) = (torch.load(tmp_path / f"rank{n}.pt") for n in (0, 1))
    assert loss != other_loss
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(
        list(load_model(tmp_path / "run" / "model.npz").network.parameters()), first
    )
