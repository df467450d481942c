import subprocess
import sys

import numpy as np
import pytest

from AbdoSegLib.cli.main import main
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume

# Past RLIMIT_FSIZE, write() fails as it does on a full disk.
CORRECT_WITH_SIZE_LIMITS = """
import os, resource, sys
from AbdoSegLib.cli.main import main
scan, labels, strokes = sys.argv[1:]
size = os.path.getsize(labels)
for limit in (0, size // 2, size - 3):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    print(main(["correct", scan, labels, strokes, "-o", labels, "--overwrite"]))
"""


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".seg.nrrd", ".mha"])
def test_correcting_in_place_on_a_full_disk_keeps_the_labels(
    tmp_path, sample_scan, sample_labels, suffix
):
    box = np.s_[50:62, 40:90, 60:120]
    strokes = np.zeros(sample_labels.array[box].shape, np.uint8)
    strokes[6, 25, 30] = sample_labels.array[box][6, 25, 30] or 255
    paths = [tmp_path / name for name in ("ct.nii.gz", "labels.nii.gz", "strokes.nii.gz")]
    for array, path in zip(
        (sample_scan.array[box], sample_labels.array[box], strokes), paths, strict=True
    ):
        write_volume(Volume(array, sample_scan.affine), path)
    labels_path = tmp_path / f"corrected{suffix}"
    assert main(["correct", *map(str, paths), "-o", str(labels_path)]) == 0
    expected = labels_path.read_bytes()

    command = [
        sys.executable,
        "-B",
        "-c",
        CORRECT_WITH_SIZE_LIMITS,
        paths[0],
        labels_path,
        paths[2],
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["2"] * 3
    assert "free space" in result.stderr
    assert labels_path.read_bytes() == expected
    assert set(tmp_path.iterdir()) == {*paths, labels_path}
