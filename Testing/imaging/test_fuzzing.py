"""A corrupted input is either read, or refused with an `InputError`."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from AbdoSegLib.anatomy import PANCREAS
from AbdoSegLib.cohort.listing import list_cohort
from AbdoSegLib.errors import InputError
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.roi import read_roi
from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.navigation.scopes import DEFAULT_SCOPES_PATH, read_scopes
from AbdoSegLib.segmentation import Segmentation, read_segmentation, write_segmentation
from AbdoSegLib.segmentation.schemes import load_scheme
from Testing.dicom_series import write_series

GRID = Grid.create_axis_aligned((5, 20, -300), (8, 8, 8), (2.5, 0.7, 0.9))
LABELS = Volume(np.full(GRID.shape, PANCREAS.id, np.uint8), GRID.affine)
TOKENS = (
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"NaN",
    b"null",
    b'"',
    b"[]",
    b"\0",
    b"\xff\xff",
    b"\n",
    b"99",
)
ROI = {"markups": [{"type": "ROI", "center": [1, 2, 3], "size": [4, 5, 6]}]}
MUTATION_COUNT = 100
HEADER_BYTES = 1200


def write_labels(path):
    write_segmentation(Segmentation.from_ids(LABELS), path)


def write_zip(path):
    write_series(LABELS.with_array(LABELS.array.astype(int)), path.parent / "series", uid="1.2.3")
    shutil.make_archive(path.with_suffix(""), "zip", path.parent / "series")


def create_text_writer(text):
    return lambda path: path.write_text(text)


PARSERS = {
    "labels.nii": (write_labels, read_segmentation),
    "labels.seg.nrrd": (write_labels, read_segmentation),
    "labels.mha": (write_labels, read_segmentation),
    "series.zip": (write_zip, read_scan),
    "roi.json": (create_text_writer(json.dumps(ROI)), read_roi),
    "scopes.json": (create_text_writer(DEFAULT_SCOPES_PATH.read_text("utf-8")), read_scopes),
    "scheme.csv": (create_text_writer("id,name\n1,liver\n2,spleen\n"), load_scheme),
    "cohort.csv": (
        create_text_writer("scan,case,series,target\na.nii,a,3,1 2 3\n~/b.zip,,,liver\n"),
        lambda path: list_cohort(path, Path("output")),
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_a_corrupted_file_raises_only_input_errors(tmp_path, name):
    (write, read), path, rng = PARSERS[name], tmp_path / name, np.random.default_rng(0)
    write(path)
    assert read(path)
    original = path.read_bytes()
    for _ in range(MUTATION_COUNT):
        contents, token = bytearray(original), TOKENS[rng.integers(len(TOKENS))]
        start = rng.integers(min(len(contents), HEADER_BYTES))
        contents[start : start + rng.choice([len(token), 1, 3])] = token
        path.write_bytes(contents)
        with suppress(InputError):
            read(path)
