import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.methods.atlas.store import load_atlas
from AbdoSegLib.methods.registry import DEFAULT_ATLAS_PATH
from AbdoSegLib.pipeline import Options, segment

ATLAS = Options(method="atlas")
WITHOUT_ONNX_RUNTIME = """
import sys
sys.modules["onnxruntime"] = None
from AbdoSegLib.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def create_phantom(seed):
    """A textured body with two parts, in arbitrary units, deformed differently for each seed."""
    shape, rng = (56, 64, 72), np.random.default_rng(seed)
    texture = ndimage.gaussian_filter(np.random.default_rng(99).normal(size=shape), 2.5)
    z, y, x = np.indices(shape)
    labels = np.zeros(shape, np.uint8)
    labels[((z - 28) / 12) ** 2 + ((y - 24) / 9) ** 2 + ((x - 24) / 11) ** 2 < 1] = 40
    labels[(abs(z - 26) < 9) & (abs(y - 42) < 6) & (abs(x - 48) < 8)] = 2
    image = 400 + 90 * texture / texture.std() + 450 * (labels == 40) - 280 * (labels == 2)
    warp = ndimage.gaussian_filter(rng.normal(size=(3, *shape)), (0, 9, 9, 9))
    coordinates = np.indices(shape) + 1.2 * warp / warp.std() + rng.uniform(-3, 3, (3, 1, 1, 1))
    image = ndimage.map_coordinates(image, coordinates, order=1, mode="nearest") + rng.normal(
        0, 8, shape
    )
    affine = make_affine(np.eye(3)[::-1], rng.uniform(-200, 200, 3))
    scan = Volume((image.clip(0) * rng.uniform(0.5, 3)).astype(np.float32), affine)
    return scan, scan.with_array(ndimage.map_coordinates(labels, coordinates, order=0))


def test_a_custom_atlas_works_on_other_labels_and_intensities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        for volume, kind in zip(create_phantom(seed), ("ct", "labels"), strict=True):
            write_volume(volume, tmp_path / f"case{seed}_{kind}.nii.gz")
    (tmp_path / "parts.csv").write_text(
        "Our parts\n\nID;Name\n0;background\n40;Bright core\n2,0;Dark box\n"
    )
    assert (
        main(
            ["atlas", "build", ".", "-o", "custom.npz", "--structures", "parts.csv", "--voxel", "1"]
        )
        == 0
    )

    scan, reference = create_phantom(7)
    write_volume(scan, tmp_path / "new.nii.gz")
    assert main(["segment", "new.nii.gz", "-o", "out", "--atlas", "custom.npz"]) == 0
    structures = load_atlas(tmp_path / "custom.npz").structures
    assert [(structure.id, structure.name) for structure in structures] == [
        (40, "bright_core"),
        (2, "dark_box"),
    ]
    scores = compute_dice_scores(
        read_labels("out/labels.nii.gz").array, reference.array, structures
    )
    assert min(scores.values()) > 0.9
    assert (tmp_path / "out" / "meshes" / "dark_box.stl").exists()

    noise = ndimage.gaussian_filter(np.random.default_rng(1).uniform(0, 900, scan.array.shape), 2)
    with pytest.raises(InputError, match="could be registered"):
        segment(scan.with_array(noise), Options(atlas=tmp_path / "custom.npz"))


def test_without_onnx_runtime_the_command_uses_the_atlas(tmp_path, sample_labels):
    command = [sys.executable, "-c", WITHOUT_ONNX_RUNTIME, "demo", "-o", tmp_path]
    refused = subprocess.run([*command, "--method", "densevnet"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "onnxruntime must be installed" in refused.stderr
    subprocess.run(command, check=True)
    assert json.loads((tmp_path / "report.json").read_text())["method"] == "atlas"
    labels = read_labels(tmp_path / "labels.nii.gz").array
    assert (
        min(compute_dice_scores(labels, sample_labels.array, anatomy.PAPER_STRUCTURES).values())
        > 0.6
    )


def test_the_shipped_atlas_is_small_and_a_damaged_one_is_named(tmp_path):
    assert DEFAULT_ATLAS_PATH.stat().st_size < 15_000_000
    (tmp_path / "cut.npz").write_bytes(DEFAULT_ATLAS_PATH.read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"cut\.npz is missing or damaged"):
        load_atlas(tmp_path / "cut.npz")


def test_settings_of_both_methods_are_refused(sample_scan):
    with pytest.raises(InputError, match="choose one"):
        segment(sample_scan, Options(method="atlas", monte_carlo_samples=2))


@pytest.mark.real_data
def test_an_unseen_clipped_scan_is_segmented_and_its_mirror_image_refused(real_data):
    (case,) = (case for case in list_cases(real_data, "validation") if "crlm" in case.name)
    scan, reference = case.read()
    clipped = scan.with_array(scan.array.clip(-125, 275))
    scores = compute_dice_scores(
        segment(clipped, ATLAS).labels.array, reference.array, anatomy.ORGANS
    )
    for organ in (anatomy.LIVER, anatomy.SPLEEN, anatomy.KIDNEY_LEFT, anatomy.KIDNEY_RIGHT):
        assert scores[organ] > 0.9, organ.name
    assert scores[anatomy.PANCREAS] > 0.6
    with pytest.raises(InputError, match="mirrored left to right"):
        segment(Volume(scan.array, np.diag([-1, 1, 1, 1]) @ scan.affine), ATLAS)
